"""A benchmark's statistics, tables and plot. Programs depend on the report's keys."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from html import escape
from statistics import fmean
from typing import Any

from msgspec import Struct

from repairer.bench.run import BASELINE, Omission, Trial
from repairer.text import count, printable

_Z = 1.959964  # The normal quantile for a 95% interval.
_RESAMPLES = 2000

_VOTES = (3, 5, 9)
_PERCENT_BY_NAME = {"min": 0, "p25": 25, "median": 50, "p75": 75, "p90": 90, "max": 100}
_SEARCH_COUNTS = ("candidates", "revisions", "expanded", "pruned")
_COUNTS = (*_SEARCH_COUNTS, "drafting_tokens", "revising_tokens", "tool_calls")

_WIDTH, _HEIGHT = 760, 420
_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 540, 50, 365
_LEGEND_ROW = 20
_COLOUR = "#0b62a4"


class Estimate(Struct, frozen=True):
    """A value with its 95% interval.

    The unit of sampling is the task, because the seeds of one task are not independent. More seeds
    make a task's value more precise, without narrowing the interval unduly.
    """

    value: float
    low: float
    high: float


def estimate_rate(shares: Sequence[float]) -> Estimate:
    """Return the mean of the tasks' success rates, with Wilson's interval."""
    n, p = len(shares), fmean(shares)
    centre = (p + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
    half = _Z * math.sqrt(p * (1 - p) / n + _Z**2 / (4 * n * n)) / (1 + _Z**2 / n)
    return Estimate(*(round(x, 4) for x in (p, max(centre - half, 0), min(centre + half, 1))))


def paired_gain(ours: Mapping[str, float], theirs: Mapping[str, float]) -> Estimate | None:
    """Return the gain in percentage points, bootstrapped over the tasks that both have."""
    gains = [100 * (ours[task] - theirs[task]) for task in ours if task in theirs]
    if not gains:
        return None
    # Add one loss and one win, or a few tasks that agree would give an interval of zero width.
    padded = [*gains, -100, 100]
    rng = random.Random(0)
    means = sorted(fmean(rng.choices(padded, k=len(padded))) for _ in range(_RESAMPLES))
    gain, low, high = fmean(gains), means[_RESAMPLES // 40], means[-_RESAMPLES // 40 - 1]
    return Estimate(*(round(x, 2) for x in (gain, min(low, gain), max(high, gain))))


def any_of(p: float, k: int) -> float:
    """Return the chance that at least one of k drafts is correct."""
    return 1 - (1 - p) ** k


def majority_of(p: float, k: int) -> float:
    """Return the chance that most of k drafts are correct."""
    return sum(math.comb(k, i) * p**i * (1 - p) ** (k - i) for i in range(k // 2 + 1, k + 1))


def percentile(values: Sequence[float], percent: int) -> float:
    """Return the nearest-rank percentile, which is always one of the values."""
    return sorted(values)[max(math.ceil(len(values) * percent / 100) - 1, 0)]


class MethodSummary(Struct, frozen=True, kw_only=True):
    """One method's results over all tasks and seeds."""

    name: str
    runs: int
    success: Estimate
    accepted: Estimate
    equal: Estimate
    held_back: Estimate | None  # The pass rate on held-out tests, of the tasks that have any.
    wrong: Estimate  # How often it returned a patch that was not a success.
    means: dict[str, float]
    cost_usd: float | None  # The mean.
    seconds: dict[str, float]
    stop_reasons: dict[str, int]
    findings: dict[str, int]
    gain: Estimate | None  # Points of success over the baseline.
    usd_per_point: float | None  # The extra cost per task, for each point gained.
    tokens_per_point: float | None


class Votes(Struct, frozen=True):
    """The predicted success rate with k drafts, by majority vote and if any may be chosen."""

    k: int
    majority: float
    any: float


class DraftSummary(Struct, frozen=True):
    """How often a single draft passes, and what more drafts would gain."""

    number: int
    p: Estimate
    votes: list[Votes]


class Report(Struct, frozen=True, kw_only=True):
    """The result of `repairer bench`. Programs depend on its keys, so none may be renamed."""

    schema: int = 1
    suite: str
    sha256: str
    tasks: int
    seeds: int
    settings: dict[str, Any]
    baseline: str
    spent_usd: float
    arms: list[MethodSummary]  # The methods.
    drafts: DraftSummary | None
    invalid: list[Omission]
    unfinished: list[Omission]
    trials: list[Trial]


def baseline_of(names: Sequence[str]) -> str:
    """Return the method to compare the others with: a one-pass method, or else the first."""
    return next((name for name in names if name.startswith(BASELINE)), names[0])


def mean_by_task(
    trials: Sequence[Trial], measure: Callable[[Trial], float | None]
) -> dict[str, float]:
    """Return each task's mean of the measure over its trials, ignoring None."""
    values = defaultdict(list)
    for trial in trials:
        if (value := measure(trial)) is not None:
            values[trial.task].append(value)
    return {task: fmean(each) for task, each in values.items()}


def summarise(trials: Sequence[Trial], baseline: Sequence[Trial]) -> MethodSummary:
    """Summarise one method's trials, and compare them with the baseline method's."""

    def rate(measure: Callable[[Trial], float | None]) -> Estimate:
        return estimate_rate(list(mean_by_task(trials, measure).values()))

    def difference(measure: Callable[[Trial], float | None]) -> Estimate | None:
        return paired_gain(mean_by_task(trials, measure), mean_by_task(baseline, measure))

    def per_point(measure: Callable[[Trial], float | None]) -> float | None:
        ours, theirs = mean_by_task(trials, measure), mean_by_task(baseline, measure)
        extra = [ours[task] - theirs[task] for task in ours if task in theirs]
        return round(fmean(extra) / gain.value, 8) if extra and gain and gain.value > 0 else None

    gain = None if trials is baseline else difference(lambda t: t.success)
    costs = [trial.cost_usd for trial in trials if trial.cost_usd is not None]
    times = [trial.seconds for trial in trials]
    has_held_out = any(trial.held_back is not None for trial in trials)
    return MethodSummary(
        name=trials[0].arm,
        runs=len(trials),
        success=rate(lambda t: t.success),
        accepted=rate(lambda t: t.accepted),
        equal=rate(lambda t: t.equal),
        held_back=rate(lambda t: t.held_back) if has_held_out else None,
        wrong=rate(lambda t: t.delivered and not t.success),
        means={name: round(fmean(getattr(t, name) for t in trials), 2) for name in _COUNTS},
        cost_usd=round(fmean(costs), 6) if len(costs) == len(trials) else None,
        seconds={name: percentile(times, p) for name, p in _PERCENT_BY_NAME.items()},
        stop_reasons=dict(Counter(t.stop_reason.value for t in trials).most_common()),
        findings=dict(Counter(kind for t in trials for kind in t.findings).most_common()),
        gain=gain,
        usd_per_point=per_point(lambda t: t.cost_usd),
        tokens_per_point=per_point(lambda t: t.drafting_tokens + t.revising_tokens),
    )


def single_drafts(trials: Sequence[Trial]) -> DraftSummary | None:
    """Estimate a draft's chance of passing, and predict the gain from voting.

    The prediction is made per task, since votes gain nothing on a task that no draft solves.
    """
    widest: dict[tuple[str, int], tuple[bool, ...]] = {}  # Methods share their drafts.
    for trial in trials:
        key = trial.task, trial.seed
        widest[key] = max(widest.get(key, ()), trial.drafts, key=len)
    drafts_by_task = defaultdict[str, list[bool]](list)
    for (task, _), drafts in widest.items():
        drafts_by_task[task] += drafts
    shares = [fmean(drafts) for drafts in drafts_by_task.values() if drafts]
    if not shares:
        return None

    def predicted(chance: Callable[[float, int], float], k: int) -> float:
        return round(fmean(chance(p, k) for p in shares), 4)

    votes = [Votes(k, predicted(majority_of, k), predicted(any_of, k)) for k in _VOTES]
    return DraftSummary(sum(map(len, drafts_by_task.values())), estimate_rate(shares), votes)


_Columns = Mapping[str, Callable[[MethodSummary], str]]


def _percent(estimate: Estimate | None) -> str:
    return f"{estimate.value:.0%}" if estimate else ""


def with_interval(estimate: Estimate) -> str:
    """Format a rate as in `80% (49 to 94)`."""
    return f"{estimate.value:.0%} ({100 * estimate.low:.0f} to {100 * estimate.high:.0f})"


def _gain(method: MethodSummary) -> str:
    gain = method.gain
    return f"{gain.value:+.0f} ({gain.low:+.0f} to {gain.high:+.0f})" if gain else ""


def _per_point(method: MethodSummary) -> str:
    if method.usd_per_point:
        return f"${method.usd_per_point:.5f}"
    return f"{method.tokens_per_point:,.0f} tokens" if method.tokens_per_point else ""


def _mean(name: str) -> Callable[[MethodSummary], str]:
    def cell(method: MethodSummary) -> str:
        mean = method.means[name]
        return f"{mean:,.1f}" if mean < 100 else f"{mean:,.0f}"

    return cell


def _counts_text(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {number}" for name, number in counts.items())


_RESULTS: _Columns = {
    "Runs": lambda method: str(method.runs),
    "Success": lambda method: with_interval(method.success),
    "Accepted": lambda method: _percent(method.accepted),
    "Equal": lambda method: _percent(method.equal),
    "Held out": lambda method: _percent(method.held_back),
    "Wrong": lambda method: _percent(method.wrong),
    "Gain": _gain,
}
_WORK: _Columns = {
    **{name.capitalize(): _mean(name) for name in _SEARCH_COUNTS},
    "Seconds: median, p90, max": lambda method: ", ".join(
        f"{method.seconds[name]:.1f}" for name in ("median", "p90", "max")
    ),
}
_SPENDING: _Columns = {
    "Drafting tokens": _mean("drafting_tokens"),
    "Revising tokens": _mean("revising_tokens"),
    "Tool calls": _mean("tool_calls"),
    "Cost": lambda method: "" if method.cost_usd is None else f"${method.cost_usd:.4f}",
    "Extra per point": _per_point,
}
_STOPS: _Columns = {
    "Stop reasons": lambda method: _counts_text(method.stop_reasons),
    "Audit": lambda method: _counts_text(method.findings),
}


def report_lines(report: Report) -> Iterator[str]:
    """Yield the report as text. The tables are Markdown, aligned for a terminal."""
    yield f"{report.suite}: {count(report.tasks, 'task')}, {count(report.seeds, 'seed')}."
    has_gain = any(method.gain for method in report.arms)
    gain = f" Gain is in points over {report.baseline}." if has_gain else ""
    yield f"Intervals are 95%.{gain} Counts are means per run."
    tables = [_RESULTS, _WORK, _SPENDING, _STOPS] if report.drafts else [_RESULTS, _WORK, _STOPS]
    if report.arms:
        for columns in tables:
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
        yield f"Not finished, so the methods are not comparable: {runs}. {first.message}"


def _table(methods: Sequence[MethodSummary], columns: _Columns) -> Iterator[str]:
    """Yield a table with a row for each method. Empty columns are left out."""
    cells = [["Method", *(method.name for method in methods)]]
    cells += [
        [title, *map(cell, methods)] for title, cell in columns.items() if any(map(cell, methods))
    ]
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
            f"and {verified:+.0f} if the verifier chooses."
        )


def plot(report: Report) -> str:
    """Return an SVG plot of success against cost.

    It is drawn by hand, since a plotting library would be larger than the rest of the install.
    """
    costs, unit = _costs(report.arms)
    step = _step(max(costs, default=0))
    ticks = math.floor(max(costs, default=0) / step) + 1

    def x(cost: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * cost / (step * ticks), 1)

    title = f"{report.suite}: {count(report.tasks, 'task')}, {count(report.seeds, 'seed')}"
    height = max(_HEIGHT, _TOP + _LEGEND_ROW * (len(report.arms) + 1))
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        _text(_LEFT, 28, f"Success with 95% intervals. {title}", "start"),
        _text((_LEFT + _RIGHT) / 2, _BOTTOM + 42, f"Mean {unit} per run"),
    ]
    for share in (0, 0.25, 0.5, 0.75, 1):
        parts.append(_line(_LEFT, _y(share), _RIGHT, _y(share), "#ddd"))
        parts.append(_text(_LEFT - 12, _y(share) + 4, f"{share:.0%}", "end"))
    for cost in (step * tick for tick in range(ticks + 1)):
        parts.append(_line(x(cost), _BOTTOM, x(cost), _BOTTOM + 5, "#666"))
        parts.append(_text(x(cost), _BOTTOM + 20, f"{cost:,.10g}"))
    parts += _points(report.arms, list(map(x, costs)))
    return "\n".join([*parts, "</svg>\n"])


def _points(methods: Sequence[MethodSummary], xs: Sequence[float]) -> Iterator[str]:
    """Yield the points and legend. Points are numbered, since several often coincide."""
    spots: list[tuple[float, float, list[str]]] = []
    for number, (method, x) in enumerate(zip(methods, xs, strict=True), 1):
        y = _y(method.success.value)
        yield _line(x, _y(method.success.low), x, _y(method.success.high), f"{_COLOUR}66")
        yield f'<circle cx="{x}" cy="{y}" r="4" fill="{_COLOUR}"/>'
        yield _text(
            _RIGHT + 30, _TOP + _LEGEND_ROW * (number - 0.8), f"{number}. {method.name}", "start"
        )
        near = next((s for s in spots if abs(s[0] - x) < 20 and abs(s[1] - y) < 12), None)
        if near:
            near[2].append(str(number))
        else:
            spots.append((x, y, [str(number)]))
    for x, y, numbers in spots:
        yield _text(x + 6, y - 6, ",".join(numbers), "start")


def _costs(methods: Sequence[MethodSummary]) -> tuple[list[float], str]:
    """Return each method's mean cost, and its unit: dollars, else tokens, else candidates."""
    dollars = [method.cost_usd for method in methods if method.cost_usd is not None]
    tokens = [
        method.means["drafting_tokens"] + method.means["revising_tokens"] for method in methods
    ]
    if len(dollars) == len(methods) and any(dollars):
        return dollars, "cost in US dollars"
    if any(tokens):
        return tokens, "tokens"
    return [method.means["candidates"] for method in methods], "candidates"


def _step(maximum: float) -> float:
    """Return a round distance between ticks that gives about five of them."""
    rough = (maximum or 1) / 5
    magnitude = 10.0 ** math.floor(math.log10(rough))
    return next(magnitude * size for size in (1, 2, 5, 10) if magnitude * size >= rough)


def _y(share: float) -> float:
    return round(_BOTTOM - (_BOTTOM - _TOP) * share, 1)


def _line(x1: float, y1: float, x2: float, y2: float, colour: str) -> str:
    return f'<line x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}" stroke="{colour}"/>'


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}">{escape(printable(text))}</text>'
