"""A benchmark's report as text. The tables are Markdown, aligned for a terminal."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from repairer.bench.estimates import Estimate
from repairer.bench.summary import DraftSummary, MethodSummary, Report
from repairer.text import count

_Columns = Mapping[str, Callable[[MethodSummary], str]]


def _percent(estimate: Estimate | None) -> str:
    return f"{estimate.value:.0%}" if estimate else ""


def with_interval(estimate: Estimate) -> str:
    return f"{estimate.value:.0%} ({100 * estimate.low:.0f} to {100 * estimate.high:.0f})"


def _gain(arm: MethodSummary) -> str:
    gain = arm.gain
    return f"{gain.value:+.0f} ({gain.low:+.0f} to {gain.high:+.0f})" if gain else ""


def _per_point(arm: MethodSummary) -> str:
    if arm.usd_per_point:
        return f"${arm.usd_per_point:.5f}"
    return f"{arm.tokens_per_point:,.0f} tokens" if arm.tokens_per_point else ""


def _mean(name: str) -> Callable[[MethodSummary], str]:
    return lambda arm: f"{arm.means[name]:,.{int(arm.means[name] < 100)}f}"


def _tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {number}" for name, number in counts.items())


_RESULTS: _Columns = {
    "Runs": lambda arm: str(arm.runs),
    "Success": lambda arm: with_interval(arm.success),
    "Accepted": lambda arm: _percent(arm.accepted),
    "Equal": lambda arm: _percent(arm.equal),
    "Held back": lambda arm: _percent(arm.held_back),
    "Wrong": lambda arm: _percent(arm.wrong),
    "Gain": _gain,
}
_WORK: _Columns = {
    **{
        name.capitalize(): _mean(name) for name in ("candidates", "revisions", "expanded", "pruned")
    },
    "Seconds: median, p90, max": lambda arm: ", ".join(
        f"{arm.seconds[name]:.1f}" for name in ("median", "p90", "max")
    ),
}
_SPENDING: _Columns = {
    "Drafting tokens": _mean("drafting_tokens"),
    "Revising tokens": _mean("revising_tokens"),
    "Tool calls": _mean("tool_calls"),
    "Cost": lambda arm: "" if arm.cost_usd is None else f"${arm.cost_usd:.4f}",
    "Extra for a point": _per_point,
}
_ENDINGS: _Columns = {
    "Stop reasons": lambda arm: _tally(arm.stop_reasons),
    "Audit": lambda arm: _tally(arm.findings),
}


def report_lines(report: Report) -> Iterator[str]:
    yield f"{report.suite}: {count(report.tasks, 'task')}, {count(report.seeds, 'seed')}."
    gain = f" Gain is in points over {report.baseline}." * any(arm.gain for arm in report.arms)
    yield f"Intervals are 95%.{gain} Counts are a run's mean."
    for columns in (_RESULTS, _WORK, *[_SPENDING] * bool(report.drafts), _ENDINGS):
        if report.arms:
            yield ""
            yield from _table(report.arms, columns)
    if report.drafts:
        yield ""
        yield from _draft_lines(report.drafts)
    yield f"\nSpent: ${report.spent_usd:.2f}."
    for task in report.invalid:
        yield f"Not counted: {task.id}. {task.message}"
    if report.unfinished:
        runs, first = count(len(report.unfinished), "run"), report.unfinished[0]
        yield f"Not finished, so the arms are not matched: {runs}. {first.message}"


def _table(arms: Sequence[MethodSummary], columns: _Columns) -> Iterator[str]:
    cells = [["Arm", *(arm.name for arm in arms)]]
    cells += [[title, *map(cell, arms)] for title, cell in columns.items() if any(map(cell, arms))]
    widths = [max(map(len, column)) for column in cells]
    head, *rows = zip(*cells, strict=True)
    for row in (head, ["-" * width for width in widths], *rows):
        yield f"| {' | '.join(map(str.ljust, row, widths))} |"


def _draft_lines(drafts: DraftSummary) -> Iterator[str]:
    p = drafts.p.value
    yield f"A single draft passes with p = {with_interval(drafts.p)}, from {drafts.number} drafts."
    for votes in drafts.votes:
        majority, verified = 100 * (votes.majority - p), 100 * (votes.any - p)
        yield (
            f"  {votes.k} votes would gain {majority:+.0f} points by a majority, "
            f"and {verified:+.0f} with the verifier to choose."
        )
