"""Dividing a suite by package, so that no split can learn another's code."""

from collections.abc import Sequence

from repairer.bench.suite import BenchTask, digest
from repairer.stops import bad_input

_SHARE_BY_SPLIT = {"training": 0.5, "validation": 0.25, "test": 0.25}


def split(tasks: Sequence[BenchTask]) -> dict[str, list[BenchTask]]:
    """The same for the same tasks. Each package goes to the split that is furthest behind."""
    packages: dict[str, list[BenchTask]] = {}
    for task in tasks:
        packages.setdefault(task.package or task.repo or task.id, []).append(task)
    if len(packages) < len(_SHARE_BY_SPLIT):
        raise bad_input(
            f"Three splits need three packages, and these tasks have {len(packages)}; "
            "add tasks with another `package`."
        )
    splits: dict[str, list[BenchTask]] = {name: [] for name in _SHARE_BY_SPLIT}
    for members in sorted(packages.values(), key=lambda each: (-len(each), digest(each[0].id))):
        neediest = min(splits, key=lambda name: len(splits[name]) / _SHARE_BY_SPLIT[name])
        splits[neediest] += members
    return splits
