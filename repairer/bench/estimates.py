"""Estimates with 95% intervals.

Seeds of one task are not independent: a task is mostly easy or hard for all of them. So the task
is the unit, and more seeds sharpen its value without narrowing an interval unduly.
"""

import math
import random
from collections.abc import Mapping, Sequence
from statistics import fmean

from msgspec import Struct

_Z = 1.959964
_RESAMPLES = 2000


class Estimate(Struct, frozen=True):
    value: float
    low: float
    high: float


def estimate_rate(shares: Sequence[float]) -> Estimate:
    """Wilson's interval, from each task's share of successes."""
    n, p = len(shares), fmean(shares)
    centre = (p + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
    half = _Z * math.sqrt(p * (1 - p) / n + _Z**2 / (4 * n * n)) / (1 + _Z**2 / n)
    return Estimate(*(round(x, 4) for x in (p, max(centre - half, 0), min(centre + half, 1))))


def paired_gain(ours: Mapping[str, float], theirs: Mapping[str, float]) -> Estimate | None:
    """In points, by a bootstrap over the tasks that both have."""
    gains = [100 * (ours[task] - theirs[task]) for task in ours if task in theirs]
    if not gains:
        return None
    # One imagined loss and one win, or a few tasks that agree would give no width at all.
    padded, dice = [*gains, -100, 100], random.Random(0)
    means = sorted(fmean(dice.choices(padded, k=len(padded))) for _ in range(_RESAMPLES))
    gain, low, high = fmean(gains), means[_RESAMPLES // 40], means[-_RESAMPLES // 40 - 1]
    return Estimate(*(round(x, 2) for x in (gain, min(low, gain), max(high, gain))))


def any_of(p: float, k: int) -> float:
    """The chance that a verifier finds a right draft among k."""
    return 1 - (1 - p) ** k


def majority_of(p: float, k: int) -> float:
    """The chance that most of k drafts are right."""
    return sum(math.comb(k, i) * p**i * (1 - p) ** (k - i) for i in range(k // 2 + 1, k + 1))


def percentile(values: Sequence[float], percent: int) -> float:
    """By the nearest rank, so it is a value that occurred."""
    return sorted(values)[max(math.ceil(len(values) * percent / 100) - 1, 0)]
