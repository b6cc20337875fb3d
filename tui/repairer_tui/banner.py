"""The banner: how the run ended, and what to do next."""

from textwrap import wrap
from typing import NamedTuple

from rich.text import Text
from textual.widgets import Static

from repairer.record.events import Result
from repairer.stops import StopReason
from repairer.text import count, one_line
from repairer_tui.event_source import EventSource
from repairer_tui.text import HEADLINE_BY_REASON, inert, stop_look, styled

_STYLES = ("good", "warn", "bad")


class _News(NamedTuple):
    style: str
    headline: Text
    lines: list[Text]
    warnings: tuple[str, ...] = ()


class Banner(Static):
    def __init__(self, event_source: EventSource, *, can_apply: bool) -> None:
        super().__init__()
        self.event_source = event_source
        self._can_apply = can_apply
        self._shown: object = None

    def show(self) -> None:
        news = self._news()
        self.display = news is not None
        size = self.app.size
        if news is None or (news, size, self.app.theme) == self._shown:
            return
        self._shown = (news, size, self.app.theme)
        for style in _STYLES:
            self.set_class(style == news.style, style)
        warnings = _fitted(news.warnings, size.width - 3, max(2, (size.height - 15) // 3))
        self.update(Text("\n").join(filter(None, [news.headline, *news.lines, *warnings])))

    def _news(self) -> _News | None:
        event_source = self.event_source
        if event_source.problem:
            return _News(
                "bad",
                _headline("✕", "bad", "This record cannot be read"),
                [styled(event_source.problem)],
            )
        if result := event_source.state.result:
            return self._ending(result)
        if event_source.died and not event_source.replay:
            torn = " Its last line is torn, and is left out." if event_source.torn else ""
            headline = _headline("✕", "bad", "The run's process died before it finished.")
            resume = styled("Resume it with: ", (event_source.resume_command, "bold"))
            return _News("bad", styled(headline, (torn, "muted")), [resume])
        warnings = tuple(note.text for note in event_source.state.notes if note.warning)
        return _News("warn", Text(), [], warnings) if warnings else None

    def _ending(self, result: Result) -> _News:
        glyph, style = stop_look(result.stop_reason)
        headline = _headline(glyph, style, HEADLINE_BY_REASON[result.stop_reason])
        if result.confidence:
            sure = result.confidence == "high"
            headline += styled(
                " · ", (f"{result.confidence} confidence", "good" if sure else "warn")
            )
        if result.patch_file:
            apply = [("a", "key"), (" applies it, ", "muted")] if self._can_apply else []
            headline += styled(" · ", *apply, ("s", "key"), (" saves it", "muted"))
        elif result.partial_patch_file:
            headline += styled(" · ", ("s", "key"), (" saves a partial patch", "muted"))
        lines = [styled(one_line(result.message, self.app.size.width * 3 - 30))]
        if result.stop_reason is StopReason.INTERRUPTED and "resume" not in result.message:
            lines.append(styled("Resume it with: ", (self.event_source.resume_command, "bold")))
        return _News(
            "warn" if result.confidence == "low" else style, headline, lines, result.warnings
        )


def _fitted(warnings: tuple[str, ...], width: int, most: int) -> list[Text]:
    """In at most so many rows: the tree and the diff need room, and the Run tab has all."""
    rows = [
        styled((f"{'  ' if index else '! '}{row}", "warn"))
        for warning in warnings
        for index, row in enumerate(wrap(inert(one_line(warning, 1000)), max(10, width - 2)))
    ]
    if len(rows) > most:
        whole = f" shows the {count(len(warnings), 'warning')} in full"
        rows[most - 1 :] = [styled(("… ", "warn"), ("6", "key"), (whole, "warn"))]
    return rows


def _headline(glyph: str, style: str, words: str) -> Text:
    headline = styled((f"{glyph} {words}", style))
    headline.stylize("bold")
    return headline
