"""Fits a conditional logit model by maximum likelihood, with an L2 penalty."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

_ROUNDS = 60
_FIRST_STEP = 0.05
_FASTER, _SLOWER = 1.2, 0.5


class Option(NamedTuple):
    """One option of a choice. Its odds are `exp(offset + the weighted sum of its features)`."""

    features: Mapping[str, float]
    is_right: bool
    offset: float = 0.0

    def score(self, weights: Mapping[str, float]) -> float:
        return self.offset + sum(weights.get(name, 0) * x for name, x in self.features.items())


class Choice(NamedTuple):
    """Options of which at least one is right, and how much the choice counts."""

    options: Sequence[Option]
    importance: float = 1.0


def fit(
    choices: Sequence[Choice], penalty_of: Callable[[str], float], rounds: int = _ROUNDS
) -> dict[str, float]:
    """Return the weights under which the right options are likeliest, found with Rprop."""
    weights: dict[str, float] = defaultdict(float)
    steps: dict[str, float] = defaultdict(lambda: _FIRST_STEP)
    previous: dict[str, float] = {}
    for _ in range(rounds):
        for name, slope in _gradient(choices, weights).items():
            slope -= penalty_of(name) * weights[name]
            agreement = slope * previous.get(name, 0)
            if agreement < 0:
                steps[name] *= _SLOWER
                slope = 0
            elif agreement > 0:
                steps[name] *= _FASTER
            weights[name] += math.copysign(steps[name], slope) if slope else 0
            previous[name] = slope
    return dict(weights)


def _gradient(choices: Sequence[Choice], weights: Mapping[str, float]) -> dict[str, float]:
    gradient: dict[str, float] = defaultdict(float)
    for options, importance in choices:
        odds = [math.exp(option.score(weights)) for option in options]
        total = sum(odds)
        right = sum(each for each, option in zip(odds, options, strict=True) if option.is_right)
        for each, option in zip(odds, options, strict=True):
            error = importance * each * (option.is_right / right - 1 / total)
            for name, value in option.features.items():
                gradient[name] += error * value
    return gradient
