"""The top of the screen: the status bar, and the banner that says how the run ended."""

from bisect import bisect_right
from fractions import Fraction
from pathlib import PurePath
from textwrap import wrap
from typing import NamedTuple

from rich.text import Text
from textual.widgets import Static

from repairer.record.events import Result
from repairer.record.state import RunState
from repairer.stops import StopReason
from repairer.text import count, one_line
from repairer_tui.canvas import Canvas
from repairer_tui.event_source import EventSource, Replay
from repairer_tui.text import (
    ACTIVITY_BY_PHASE,
    HEADLINE_BY_REASON,
    dollars,
    duration,
    escaped,
    score_text,
    spread,
    stop_appearance,
    styled,
)

_SPARKLINE_BLOCKS = "▁▂▃▄▅▆▇█"
_NEARLY_SPENT = 0.85
_BANNER_STYLES = ("good", "warn", "bad")


class StatusBar(Canvas):
    """Shows what the run is doing, and how much of each budget it has used."""

    def __init__(self, event_source: EventSource) -> None:
        super().__init__()
        self.event_source = event_source
        self._lines: list[Text] = []

    def show(self) -> None:
        event_source, width = self.event_source, self.size.width
        lines = [
            spread(_status(event_source, width), _rate_and_best(event_source, width), width),
            _budgets(event_source, width),
        ]
        if event_source.replay:
            lines.append(_replay_bar(event_source.replay, width))
        if lines != self._lines:
            if len(lines) != len(self._lines):
                self.styles.height = len(lines)
            self._lines = lines
            self.repaint()

    def on_resize(self) -> None:
        self.show()

    def row_at(self, index: int, width: int) -> tuple[Text, str]:
        return self._lines[index] if index < len(self._lines) else Text(), ""


def _status(event_source: EventSource, width: int) -> Text:
    state = event_source.state
    activity = ACTIVITY_BY_PHASE[state.phase]
    if state.result:
        glyph, style = stop_appearance(state.result.stop_reason)
        status = (f"{glyph} finished", style)
    elif not event_source.moving:
        status = ("✕ unreadable" if event_source.problem else f"✕ died while {activity}", "bad")
    elif state.stop_requested:
        status = ("● stopping", "warn")
    else:
        status = (f"● {activity}{_detail(state)}", "warn")
    name = styled((PurePath(state.started.path).name if state.started else "", "bold"))
    name.truncate(max(8, width // 7), overflow="ellipsis")
    run_id = state.started.run_id if state.started and width >= 120 else ""
    return styled(
        (" repairer ", "path"),
        name,
        "  ",
        status,
        (f"  {duration(event_source.seconds)}" if state.started else "", "muted"),
        (f"  {run_id}" if run_id else "", "faint"),
    )


def _detail(state: RunState) -> str:
    if (progress := state.progress) and progress.slow_test:
        return f": waiting for {one_line(progress.slow_test.rpartition('/')[2])}"
    if progress and progress.done < progress.total:
        return f" {progress.done:,}/{progress.total:,}"
    newest_call = next(reversed(state.calls.values()), None)
    return ": asking the model" if newest_call and newest_call.replied is None else ""


def _rate_and_best(event_source: EventSource, width: int) -> Text:
    """Return the candidates tested per second, and the best score with its history."""
    state = event_source.state
    if state.best is None or state.baseline is None:
        return Text()
    now = max(event_source.seconds, state.seconds)
    searching = 0 if state.first_candidate_at is None else now - state.first_candidate_at
    rate = state.candidates / searching if searching > 0 else 0
    return styled(
        f" {rate:,.0f}" if rate >= 10 or not rate else f" {rate:.2g}",
        (" candidates/s  best " if width >= 100 else "/s  best ", "muted"),
        (_sparkline(event_source.best_scores, state.baseline.at, now, max(6, width // 8)), "good"),
        " ",
        score_text(state.best, len(state.targets)),
        " ",
    )


def _sparkline(scores: list[tuple[float, float]], start: float, now: float, width: int) -> str:
    """Plot the best score over time. `scores` holds (seconds, fraction fixed) pairs."""
    top = len(_SPARKLINE_BLOCKS) - 1

    def block(at: float) -> str:
        known = bisect_right(scores, at, key=lambda score: score[0])
        _, fraction = scores[max(0, known - 1)]
        # Any improvement shows, and only a complete fix reaches the top.
        if fraction >= 1:
            return _SPARKLINE_BLOCKS[top]
        if fraction > 0:
            return _SPARKLINE_BLOCKS[1 + int(fraction * (top - 1))]
        return _SPARKLINE_BLOCKS[0]

    times = [start + (now - start) * column / width for column in range(1, width)] + [now]
    return "".join(map(block, times))


def _budgets(event_source: EventSource, width: int) -> Text:
    """Return a labelled bar for each of the time, cost and candidate budgets."""
    state = event_source.state
    if (budget := state.budget) is None:
        return Text()
    seconds = max(0, event_source.seconds - state.baseline.at) if state.baseline else 0
    spent, tried = state.cost_usd, state.candidates
    budgets = (
        ("time", duration(seconds), duration(budget.seconds), seconds, budget.seconds),
        ("cost", dollars(spent), dollars(budget.cost_usd), spent or 0, budget.cost_usd),
        ("candidates", f"{tried:,}", f"{budget.candidates:,}", tried, budget.candidates),
    )
    parts = [
        (styled((f" {name} ", "muted"), now, (f"/{limit_text} ", "muted")), used, limit)
        for name, now, limit_text, used, limit in budgets
    ]
    room = width - sum(label.cell_len + 1 for label, _, _ in parts)
    # In steps, so that the bars keep their length while the figures grow by a digit.
    length = max(0, min(24, room // 3 // 2 * 2))
    bars = [
        styled(label, _bar(used / limit if limit else 0, length, warn=True), " ")
        for label, used, limit in parts
    ]
    return styled(*bars)


def _bar(share: float, length: int, *, warn: bool = False) -> Text:
    min_filled = 1 if share > 0 else 0
    full = min(length, max(min_filled, round(min(share, 1) * length)))
    style = "warn" if warn and share >= _NEARLY_SPENT else "info"
    return styled(("━" * full, style), ("─" * (length - full), "faint"))


def _replay_bar(replay: Replay, width: int) -> Text:
    mode = "‖ paused" if replay.paused else "▶ replay"
    left = styled((f" {mode} ", "path"), f"{Fraction(replay.speed)}x ")
    right = styled((f" event {replay.position:,}/{len(replay.history):,} ", "muted"))
    length = max(0, width - left.cell_len - right.cell_len)
    return styled(left, _bar(replay.position / len(replay.history), length), right)


class _Content(NamedTuple):
    style: str
    headline: Text
    lines: list[Text]
    warnings: tuple[str, ...] = ()


class Banner(Static):
    """Shows how the run ended, its warnings, and what to do next."""

    def __init__(self, event_source: EventSource, *, can_apply: bool) -> None:
        super().__init__()
        self.event_source = event_source
        self._can_apply = can_apply
        self._shown: object = None

    def show(self) -> None:
        content = self._content()
        self.display = content is not None
        size = self.app.size
        if content is None or (content, size, self.app.theme) == self._shown:
            return
        self._shown = (content, size, self.app.theme)
        for style in _BANNER_STYLES:
            self.set_class(style == content.style, style)
        warnings = _warning_rows(content.warnings, size.width - 3, max(2, (size.height - 15) // 3))
        self.update(Text("\n").join(filter(None, [content.headline, *content.lines, *warnings])))

    def _content(self) -> _Content | None:
        event_source = self.event_source
        if event_source.problem:
            return _Content(
                "bad",
                _headline("✕", "bad", "This record cannot be read"),
                [styled(event_source.problem)],
            )
        if result := event_source.state.result:
            return self._result_content(result)
        if event_source.died and not event_source.replay:
            torn = " The record's last line is incomplete." if event_source.torn else ""
            headline = _headline("✕", "bad", "The run's process died before it finished.")
            resume = styled("Resume it with: ", (event_source.resume_command, "bold"))
            return _Content("bad", styled(headline, (torn, "muted")), [resume])
        warnings = tuple(note.text for note in event_source.state.notes if note.warning)
        return _Content("warn", Text(), [], warnings) if warnings else None

    def _result_content(self, result: Result) -> _Content:
        glyph, style = stop_appearance(result.stop_reason)
        headline = _headline(glyph, style, HEADLINE_BY_REASON[result.stop_reason])
        if result.confidence:
            is_high = result.confidence == "high"
            headline += styled(
                " · ", (f"{result.confidence} confidence", "good" if is_high else "warn")
            )
        if result.patch_file:
            apply = [("a", "key"), (" applies it, ", "muted")] if self._can_apply else []
            headline += styled(" · ", *apply, ("s", "key"), (" saves it", "muted"))
        elif result.partial_patch_file:
            headline += styled(" · ", ("s", "key"), (" saves a partial patch", "muted"))
        lines = [styled(one_line(result.message, self.app.size.width * 3 - 30))]
        if result.stop_reason is StopReason.INTERRUPTED and "resume" not in result.message:
            lines.append(styled("Resume it with: ", (self.event_source.resume_command, "bold")))
        return _Content(
            "warn" if result.confidence == "low" else style, headline, lines, result.warnings
        )


def _warning_rows(warnings: tuple[str, ...], width: int, max_rows: int) -> list[Text]:
    """Wrap the warnings into at most `max_rows` rows. The Run tab shows them in full."""
    rows = [
        styled((f"{'  ' if index else '! '}{row}", "warn"))
        for warning in warnings
        for index, row in enumerate(wrap(escaped(one_line(warning, 1000)), max(10, width - 2)))
    ]
    if len(rows) > max_rows:
        whole = f" shows the {count(len(warnings), 'warning')} in full"
        rows[max_rows - 1 :] = [styled(("… ", "warn"), ("6", "key"), (whole, "warn"))]
    return rows


def _headline(glyph: str, style: str, words: str) -> Text:
    headline = styled((f"{glyph} {words}", style))
    headline.stylize("bold")
    return headline
