"""A benchmark's report. Programs depend on its keys: add freely, rename nothing."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

from msgspec import Struct

from repairer.bench import estimates
from repairer.bench.arms import BASELINE
from repairer.bench.estimates import Estimate
from repairer.bench.running import Omission
from repairer.bench.trials import Trial

_VOTES = (3, 5, 9)
_PERCENT_BY_NAME = {"min": 0, "p25": 25, "median": 50, "p75": 75, "p90": 90, "max": 100}
_COUNTS = (
    *("candidates", "revisions", "expanded", "pruned"),
    *("drafting_tokens", "revising_tokens", "tool_calls"),
)


class MethodSummary(Struct, frozen=True, kw_only=True):
    name: str
    runs: int
    success: Estimate
    accepted: Estimate
    equal: Estimate
    held_back: Estimate | None  # Over the tasks that have such tests.
    wrong: Estimate  # It handed over a patch that was no success.
    means: dict[str, float]
    cost_usd: float | None  # The mean.
    seconds: dict[str, float]
    stop_reasons: dict[str, int]
    findings: dict[str, int]
    gain: Estimate | None  # Points of success over the baseline.
    usd_per_point: float | None  # Extra cost for a task.
    tokens_per_point: float | None


class Votes(Struct, frozen=True):
    k: int
    majority: float
    any: float


class DraftSummary(Struct, frozen=True):
    number: int
    p: Estimate
    votes: list[Votes]


class Report(Struct, frozen=True, kw_only=True):
    schema: int = 1
    suite: str
    sha256: str
    tasks: int
    seeds: int
    settings: dict[str, Any]
    baseline: str
    spent_usd: float
    arms: list[MethodSummary]
    drafts: DraftSummary | None
    invalid: list[Omission]
    unfinished: list[Omission]
    trials: list[Trial]


def baseline_of(names: Sequence[str]) -> str:
    return next((name for name in names if name.startswith(BASELINE)), names[0])


def by_task(trials: Sequence[Trial], measure: Callable[[Trial], float | None]) -> dict[str, float]:
    values = defaultdict(list)
    for trial in trials:
        if (value := measure(trial)) is not None:
            values[trial.task].append(value)
    return {task: fmean(each) for task, each in values.items()}


def summarise(trials: Sequence[Trial], baseline: Sequence[Trial]) -> MethodSummary:
    def rate(measure: Callable[[Trial], float | None]) -> Estimate:
        return estimates.estimate_rate(list(by_task(trials, measure).values()))

    def difference(measure: Callable[[Trial], float | None]) -> Estimate | None:
        return estimates.paired_gain(by_task(trials, measure), by_task(baseline, measure))

    def per_point(measure: Callable[[Trial], float | None]) -> float | None:
        ours, theirs = by_task(trials, measure), by_task(baseline, measure)
        extra = [ours[task] - theirs[task] for task in ours if task in theirs]
        return round(fmean(extra) / gain.value, 8) if extra and gain and gain.value > 0 else None

    gain = None if trials is baseline else difference(lambda t: t.success)
    costs = [trial.cost_usd for trial in trials if trial.cost_usd is not None]
    times = [trial.seconds for trial in trials]
    holds_back = any(trial.held_back is not None for trial in trials)
    return MethodSummary(
        name=trials[0].arm,
        runs=len(trials),
        success=rate(lambda t: t.success),
        accepted=rate(lambda t: t.accepted),
        equal=rate(lambda t: t.equal),
        held_back=rate(lambda t: t.held_back) if holds_back else None,
        wrong=rate(lambda t: t.delivered and not t.success),
        means={name: round(fmean(getattr(t, name) for t in trials), 2) for name in _COUNTS},
        cost_usd=round(fmean(costs), 6) if len(costs) == len(trials) else None,
        seconds={name: estimates.percentile(times, p) for name, p in _PERCENT_BY_NAME.items()},
        stop_reasons=dict(Counter(t.stop_reason.value for t in trials).most_common()),
        findings=dict(Counter(kind for t in trials for kind in t.findings).most_common()),
        gain=gain,
        usd_per_point=per_point(lambda t: t.cost_usd),
        tokens_per_point=per_point(lambda t: t.drafting_tokens + t.revising_tokens),
    )


def single_drafts(trials: Sequence[Trial]) -> DraftSummary | None:
    """Votes are predicted for each task apart: on one that no draft solves they gain nothing."""
    widest: dict[tuple[str, int], tuple[bool, ...]] = {}  # Arms share their drafts.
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

    votes = [
        Votes(k, predicted(estimates.majority_of, k), predicted(estimates.any_of, k))
        for k in _VOTES
    ]
    return DraftSummary(
        sum(map(len, drafts_by_task.values())), estimates.estimate_rate(shares), votes
    )
