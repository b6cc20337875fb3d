"""The status bar: what the run is doing, and how much of its budget is used."""

from bisect import bisect_right
from fractions import Fraction
from pathlib import PurePath

from rich.text import Text

from repairer.record.state import RunState
from repairer.text import one_line
from repairer_tui.canvas import Canvas
from repairer_tui.event_source import EventSource, Replay
from repairer_tui.text import (
    DOING_BY_PHASE,
    dollars,
    duration,
    score_text,
    spread,
    stop_look,
    styled,
)

_LEVELS = "▁▂▃▄▅▆▇█"
_NEARLY_SPENT = 0.85


class StatusBar(Canvas):
    def __init__(self, event_source: EventSource) -> None:
        super().__init__()
        self.event_source = event_source
        self._lines: list[Text] = []

    def show(self) -> None:
        event_source, width = self.event_source, self.size.width
        lines = [
            spread(_status(event_source, width), _pace(event_source, width), width),
            _budgets(event_source, width),
        ]
        if event_source.replay:
            lines.append(_transport(event_source.replay, width))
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
    doing = DOING_BY_PHASE[state.phase]
    if state.result:
        glyph, style = stop_look(state.result.stop_reason)
        status = (f"{glyph} finished", style)
    elif not event_source.moving:
        status = ("✕ unreadable" if event_source.problem else f"✕ died while {doing}", "bad")
    elif state.stop_requested:
        status = ("● stopping", "warn")
    else:
        status = (f"● {doing}{_detail(state)}", "warn")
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


def _pace(event_source: EventSource, width: int) -> Text:
    state = event_source.state
    if state.best is None or state.baseline is None:
        return Text()
    now = max(event_source.seconds, state.seconds)
    searching = 0 if state.first_candidate_at is None else now - state.first_candidate_at
    rate = state.candidates / searching if searching > 0 else 0
    return styled(
        f" {rate:,.0f}" if rate >= 10 or not rate else f" {rate:.2g}",
        (" candidates/s  best " if width >= 100 else "/s  best ", "muted"),
        (_plot(event_source.best_scores, state.baseline.at, now, max(6, width // 8)), "good"),
        " ",
        score_text(state.best, len(state.targets)),
        " ",
    )


def _plot(scores: list[tuple[float, float]], start: float, now: float, width: int) -> str:
    times = [start + (now - start) * column / width for column in range(1, width)] + [now]
    fractions = (scores[max(1, bisect_right(scores, (at, 2.0))) - 1][1] for at in times)
    top = len(_LEVELS) - 1
    # Any gain shows, and only a whole fix reaches the top.
    return "".join(_LEVELS[top if f >= 1 else int(f * (top - 1)) + (f > 0)] for f in fractions)


def _budgets(event_source: EventSource, width: int) -> Text:
    state = event_source.state
    if (budget := state.budget) is None:
        return Text()
    seconds = max(0, event_source.seconds - state.baseline.at) if state.baseline else 0
    spent, tried = state.cost_usd, state.candidates
    gauges = (
        ("time", duration(seconds), duration(budget.seconds), seconds, budget.seconds),
        ("cost", dollars(spent), dollars(budget.cost_usd), spent or 0, budget.cost_usd),
        ("candidates", f"{tried:,}", f"{budget.candidates:,}", tried, budget.candidates),
    )
    parts = [
        (styled((f" {name} ", "muted"), now, (f"/{most} ", "muted")), used, limit)
        for name, now, most, used, limit in gauges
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
    full = min(length, max(share > 0, round(min(share, 1) * length)))
    style = "warn" if warn and share >= _NEARLY_SPENT else "info"
    return styled(("━" * full, style), ("─" * (length - full), "faint"))


def _transport(replay: Replay, width: int) -> Text:
    mode = "‖ paused" if replay.paused else "▶ replay"
    left = styled((f" {mode} ", "path"), f"{Fraction(replay.speed)}x ")
    right = styled((f" event {replay.position:,}/{len(replay.history):,} ", "muted"))
    length = max(0, width - left.cell_len - right.cell_len)
    return styled(left, _bar(replay.position / len(replay.history), length), right)
