"""Learns how likely a passing patch is to be right, from labelled searches."""

import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.training.regression import Choice, Option, fit
from repairer.bench.suite import Case, digest
from repairer.patch.patch import Patch
from repairer.patch.render import render
from repairer.propose.templates.probability import BIAS, LOW_CHANCE, SHARE, logistic, patch_features
from repairer.record.state import RunState
from repairer.search.ranking import plausibility

# Whether a patch that differs from the maintainers' is right, by `label_key`. Model-labelled.
LABELS_FILE = Path(__file__).with_name("labels.json")

_FOLDS = 8
_ROUNDS = 100
_PENALTY = 2.0
# There are few labelled patches, so the fit is drawn towards these estimates instead of zero.
_STARTING_WEIGHTS = {
    LOW_CHANCE: 1.0,
    SHARE: 0.3,
    "further edits": -0.7,
    "has a warning": -1.0,
    "has evidence against it": -1.0,
    "evidence dead_code": -0.7,
    "evidence test_literal": -0.7,
}
# A short search sees few unlikely edits, so it says little of how much their chance matters.
_PENALTY_BY_FEATURE = {BIAS: 0, LOW_CHANCE: 100, SHARE: 100}


class Example(NamedTuple):
    """A passing patch that was assessed."""

    features: dict[str, float]
    is_right: bool
    plausibility: float  # Its score without the learned model.


class Search(NamedTuple):
    """One task's passing patches."""

    task: str
    examples: list[Example]

    @property
    def project(self) -> str:
        return self.task.rpartition("-")[0]


class Labels:
    """Says whether patches are right, and collects those that nobody has judged yet."""

    def __init__(self) -> None:
        self._known: dict[str, bool] = json.loads(LABELS_FILE.read_text())
        self.missing: dict[str, tuple[Case, Patch]] = {}

    def is_right(self, case: Case, patch: Patch) -> bool:
        """Return whether the patch is right. One without a label counts as wrong."""
        key = f"{case.task.id} {digest(patch)[:8]}"
        if key in self._known:
            return self._known[key]
        if case.equals_reference(patch):
            return True
        self.missing[key] = case, patch
        return False

    def write_missing(self, file: Path) -> None:
        """Write each unlabelled patch after the maintainers' fix, for whoever labels them."""
        with file.open("wb") as out:
            for key, (case, patch) in self.missing.items():
                out.write(f"# {key}\n## The real fix\n".encode() + case.reference_file.read_bytes())
                out.write(b"## The patch\n" + render(patch, case.files))


def labelled_search(case: Case, state: RunState, labels: Labels) -> Search:
    """Return the run's assessed template patches, with their features and labels."""
    assessed = (node for node in state.live.values() if node.passing and node.assessed)
    examples = [
        Example(features, labels.is_right(case, node.patch), plausibility(node))
        for node in assessed
        if (features := patch_features(node, state))
    ]
    return Search(case.task.id, examples)


def fit_patches(searches: Sequence[Search]) -> dict[str, float]:
    """Return the weights of a logistic regression. A task's similar patches count for less."""
    choices = [
        Choice(_right_or_wrong(example), 1 / math.sqrt(len(search.examples)))
        for search in searches
        for example in search.examples
    ]
    changes = fit(choices, lambda feature: _PENALTY_BY_FEATURE.get(feature, _PENALTY), _ROUNDS)
    return {
        name: _STARTING_WEIGHTS.get(name, 0) + changes.get(name, 0)
        for name in _STARTING_WEIGHTS | changes
    }


def _right_or_wrong(example: Example) -> list[Option]:
    right = Option(example.features, example.is_right)
    return [right._replace(offset=right.score(_STARTING_WEIGHTS)), Option({}, not example.is_right)]


def cross_validate(searches: Sequence[Search]) -> Iterator[tuple[Search, float, bool]]:
    """Yield each task with its highest probability, and whether that patch is right.

    The weights for a task are fitted without its project.
    """
    projects = sorted({search.project for search in searches})
    for fold in range(_FOLDS):
        left_out = projects[fold::_FOLDS]
        weights = fit_patches([each for each in searches if each.project not in left_out])
        for search in searches:
            if search.project in left_out and search.examples:
                best = max(search.examples, key=lambda each: logistic(each.features, weights))
                yield search, logistic(best.features, weights), best.is_right
