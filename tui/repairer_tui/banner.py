"""The banner: how the run ended, and what to do next."""

from typing import NamedTuple

from rich.text import Text
from textual.widgets import Static

from repairer.record.result import Result
from repairer.stops import StopReason
from repairer.text import count, one_line
from repairer_tui.feed import Feed
from repairer_tui.lines import styled
from repairer_tui.words import HEADLINE_BY_REASON, stop_look

_STYLES = ("good", "warn", "bad")


class _News(NamedTuple):
    style: str
    headline: Text
    lines: list[Text]
    warnings: tuple[str, ...] = ()


class Banner(Static):
    def __init__(self, feed: Feed, *, can_apply: bool) -> None:
        super().__init__()
        self.feed = feed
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
        # A small screen must keep room for the tree and the diff; the Run tab has everything.
        most = max(1, (size.height - 16) // 4)
        warnings = [
            styled((f"! {one_line(w, size.width * most // 2 - 6)}", "warn")) for w in news.warnings
        ]
        if len(warnings) > most:
            more = f"! and {count(len(warnings) - most + 1, 'more warning')}: 6 shows all"
            warnings[most - 1 :] = [styled((more, "warn"))]
        self.update(Text("\n").join(filter(None, [news.headline, *news.lines, *warnings])))

    def _news(self) -> _News | None:
        feed = self.feed
        if feed.problem:
            return _News(
                "bad", _headline("✕", "bad", "This record cannot be read"), [styled(feed.problem)]
            )
        if result := feed.state.result:
            return self._ending(result)
        if feed.died and not feed.replay:
            torn = " Its last line is torn, and is left out." if feed.torn else ""
            headline = _headline("✕", "bad", "The run's process died before it finished.")
            resume = styled("Resume it with: ", (feed.resume_command, "bold"))
            return _News("bad", styled(headline, (torn, "muted")), [resume])
        warnings = tuple(note.text for note in feed.state.notes if note.warning)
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
            lines.append(styled("Resume it with: ", (self.feed.resume_command, "bold")))
        return _News(style, headline, lines, result.warnings)


def _headline(glyph: str, style: str, words: str) -> Text:
    headline = styled((f"{glyph} {words}", style))
    headline.stylize("bold")
    return headline
