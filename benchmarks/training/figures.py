"""Words the measurements of the learned models, with 95% Wilson intervals."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean, median

from benchmarks.training.edits import MinedFix, cross_validated_ranks, rank_of_fix
from benchmarks.training.patches import Labels, Search, cross_validate
from benchmarks.training.tasks import TEXTBOOK
from repairer.bench.report import estimate_rate, with_interval
from repairer.bench.suite import Case
from repairer.record.state import Node, RunState

_THRESHOLDS = (0, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8)
_TOP = 10


def of_training(searches: Sequence[Search]) -> Iterator[str]:
    """Yield the cross-validated effect of each threshold, and the rules that were never right."""
    chosen = list(cross_validate(searches))
    for threshold in _THRESHOLDS:
        offered = [(search, is_right) for search, p, is_right in chosen if p >= threshold]
        real = [is_right for search, is_right in offered if not search.task.startswith(TEXTBOOK)]
        textbook = [is_right for search, is_right in offered if search.task.startswith(TEXTBOOK)]
        yield f"From {threshold:.2f}: real bugs {_share(real)}; textbook {_share(textbook)}"
    real_examples = [s.examples for s, _, _ in chosen if not s.task.startswith(TEXTBOOK)]
    by_hand = [max(each, key=lambda e: e.plausibility).is_right for each in real_examples]
    at_random = sum(fmean(e.is_right for e in each) for each in real_examples)
    yield f"Real bugs by the rules' own priors: {sum(by_hand)}; at random: {at_random:.1f}"
    passed: Counter[str] = Counter()
    right: Counter[str] = Counter()
    for example in (example for search in searches for example in search.examples):
        rules = [name for name in example.features if name.startswith("rule ")]
        passed.update(rules)
        right.update(rules if example.is_right else ())
    never = [f"{name} ({times})" for name, times in passed.most_common() if not right[name]]
    yield f"Passed but never right: {', '.join(never)}"


def of_runs(runs: Sequence[tuple[Case, RunState]], labels: Labels) -> Iterator[str]:
    """Yield how many offered and withheld patches are right, and what chance would have given."""
    offered, high, withheld, at_random = [], [], [], 0.0
    for case, state in runs:
        if state.accepted:
            offered.append(labels.is_right(case, state.nodes[state.accepted.node].patch))
            high += offered[-1:] if state.accepted.confidence == "high" else []
        elif state.clues:
            withheld.append(labels.is_right(case, state.clues[0].patch))
        if assessed := _assessed(state):
            at_random += fmean(labels.is_right(case, node.patch) for node in assessed)
    yield f"{len(runs)} tasks from {len({case.task.repo for case, _ in runs})} projects"
    yield f"Right of those offered: {_share(offered)}"
    yield f"Right of those marked high: {_share(high)}"
    yield f"Right of the likeliest clues: {_share(withheld)}"
    yield f"Right by a random choice among the assessed patches: {at_random:.1f}"


def of_order(fixes: list[MinedFix]) -> Iterator[str]:
    """Yield where the real fix ranks among the edits to its own statement."""
    real = [fix for fix in fixes if fix.project != TEXTBOOK]
    by_hand = [rank_of_fix(fix, {}) for fix in real if fix.candidates]
    projects = len({fix.project for fix in real})
    yield f"A rule gives the real fix for {len(by_hand)} of {len(real)}, from {projects} projects"
    learned = list(cross_validated_ranks(fixes))
    for name, ranks in (("the rules' own priors", by_hand), ("the weights", learned)):
        top = _share([rank <= _TOP for rank in ranks])
        yield f"By {name}: median rank {median(ranks)}; among the first {_TOP}: {top}"


def _assessed(state: RunState) -> list[Node]:
    return [n for n in state.live.values() if n.passing and n.assessed and n.is_rule_based]


def _share(outcomes: Sequence[bool]) -> str:
    if not outcomes:
        return "none"
    return f"{sum(outcomes)} of {len(outcomes)}, {with_interval(estimate_rate(outcomes))}"
