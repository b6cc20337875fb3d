"""Finds the releases that broke the tests, by running them in the environments of earlier days.

The environments form one sequence, from the day of the last commit to today. Each has the packages
of its day, and a Python that was established by then. A bisection finds the first that fails. The
package or the Python that it upgrades is held back, and the search goes on until today's passes.
"""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

from repairer.upgrades.installed import PYTHON
from repairer_sandboxes.building.earlier import Versions
from repairer_sandboxes.manifests import name_in

_log = logging.getLogger(__name__)

_FIRST_DAY = date(2021, 9, 1)  # Before this, pytest is older than the sandbox supports.
_MAX_SUSPECTS = 6  # Of the packages that change in one step, as many are tried singly.

Resolve = Callable[[int, date, tuple[str, ...]], Versions | None]
"""Returns the versions for a minor version of Python, a day and some further requirements."""

RunTests = Callable[[int, Versions], Set[str]]
"""Returns the tests that fail with that Python and those versions."""


class Step(NamedTuple):
    """One environment in the sequence."""

    day: date
    minor: int


@dataclass(frozen=True)
class HeldBack:
    """What has to stay at an earlier version for the tests to pass."""

    requirements: tuple[str, ...] = ()
    last_minor: int | None = None  # Of Python 3, if a later one fails.
    # If the search was cut short: the last environment that passes, and what changes after it.
    unsearched_from: Step | None = None
    suspects: tuple[str, ...] = ()

    @property
    def unsearched(self) -> str:
        """The rest of the environment that passes, if that is not today's."""
        step = self.unsearched_from
        return f"the packages of {step.day} on Python 3.{step.minor}" if step else ""

    @property
    def bounds(self) -> list[str]:
        python = [f"python<3.{self.last_minor + 1}"] if self.last_minor else []
        return [*self.requirements, *python]

    def adding(self, requirements: Sequence[str]) -> "HeldBack":
        names = set(map(name_in, requirements))
        others = [each for each in self.requirements if name_in(each) not in names]
        return replace(self, requirements=(*others, *requirements))


class _OutOfTime(Exception):
    pass


def steps_since(day: date, minors: Iterable[int]) -> list[Step]:
    """Return the sequence of environments. The last has the newest of these Pythons."""
    first = max(day + timedelta(days=1), _FIRST_DAY)
    last = datetime.now(UTC).date() + timedelta(days=1)
    minor, *later = sorted(minors)
    steps: list[Step] = []
    for each in (first + timedelta(days=n) for n in range((last - first).days + 1)):
        steps.append(Step(each, minor))
        # Python 3.11 came out in October 2022, and most packages had wheels half a year later.
        while later and (each >= date(2012 + later[0], 4, 1) or each == last):
            minor = later.pop(0)
            steps = [Step(each, minor)] if each == first != last else [*steps, Step(each, minor)]
    return steps


class UpgradeBisection:
    """One search. `targets` are the tests that fail today."""

    def __init__(
        self,
        steps: Sequence[Step],
        targets: Set[str],
        resolve: Resolve,
        run_tests: RunTests,
        seconds: float,
    ) -> None:
        self._steps = steps
        self._targets = targets
        self._resolve = resolve
        self._run_tests = run_tests
        self._deadline = time.monotonic() + seconds
        self._good = 0  # The latest step that is known to pass.
        self._bad = 0  # The step that was last seen to fail, once one has.
        self._failing_by_environment: dict[object, Set[str]] = {}
        self.always_failing: Set[str] = targets  # Even in the first environment.
        self.last_good: tuple[int, dict[str, str]] | None = None  # Its Python and its packages.

    def find(self, assumed: Sequence[str] = ()) -> HeldBack | None:
        """Return what restores the tests. `assumed` are packages that may have been there then."""
        held, last = HeldBack(tuple(assumed)), len(self._steps) - 1
        try:
            self.always_failing = self._failing(0, held)
            if self.always_failing >= self._targets:
                return None
            self._keep_as_good(0, held)
            while not self._passes(last, held):
                self._narrow(held)
                remedies = self._remedies(held)
                if not (more := next((h for h in remedies if self._passes(self._bad, h)), None)):
                    return self._unfinished(held)
                held, self._good = more, self._bad
        except _OutOfTime:
            return self._unfinished(held)
        with suppress(_OutOfTime):
            # A later release may have corrected the one that was found.
            for each in held.requirements:
                fewer = replace(held, requirements=tuple(r for r in held.requirements if r != each))
                if fewer.bounds and self._passes(last, fewer):
                    held = fewer
        return None if held == HeldBack(tuple(assumed)) else held

    def _narrow(self, held: HeldBack) -> None:
        """Bisect until the step that fails follows the one that passes."""
        self._bad = len(self._steps) - 1
        while self._bad - self._good > 1:
            middle = (self._good + self._bad) // 2
            if self._passes(middle, held):
                self._good = middle
            else:
                self._bad = middle

    def _unfinished(self, held: HeldBack) -> HeldBack | None:
        if not self._bad:
            return None
        good = Step(self._steps[self._good].day, self._minor(self._good, held))
        python = [PYTHON] if good.minor != self._minor(self._bad, held) else []
        suspects = (*python, *self._upgraded(self._good, self._bad, held))
        return replace(held, unsearched_from=good, suspects=suspects)

    def _upgraded(self, good: int, bad: int, held: HeldBack) -> dict[str, tuple[str, str]]:
        """Return the old and the new version of each package that differs between two steps."""
        before, after = self._versions(good, held) or {}, self._versions(bad, held) or {}
        return {
            name: (old, after[name]) for name, old in before.items() if after.get(name, old) != old
        }

    def _bound(self, name: str, old: str, new: str, held: HeldBack) -> str:
        """Return what keeps the old version in the failing step, which may skip some releases."""
        versions = self._versions(self._bad, held.adding([f"{name}<{new}"])) or {}
        return f"{name}<{new}" if versions.get(name) == old else f"{name}<={old}"

    def _remedies(self, held: HeldBack) -> Iterator[HeldBack]:
        """Yield the ways to undo part of the failing step, the smallest first."""
        good, bad = self._good, self._bad
        changes = self._upgraded(good, bad, held).items()
        upgraded = [self._bound(name, old, new, held) for name, (old, new) in changes]
        minor = self._minor(good, held)
        is_new_python = self._minor(bad, held) != minor
        if len(upgraded) > 1:
            if is_new_python and not self._passes(bad, held.adding(upgraded)):
                upgraded = []
            yield from (held.adding([each]) for each in upgraded[:_MAX_SUSPECTS])
        if upgraded:
            yield held.adding(upgraded)
        if is_new_python:
            yield replace(held, last_minor=minor)

    def _passes(self, index: int, held: HeldBack) -> bool:
        if passes := self._failing(index, held) <= self.always_failing:
            self._keep_as_good(index, held)
        return passes

    def _keep_as_good(self, index: int, held: HeldBack) -> None:
        self.last_good = self._minor(index, held), dict(self._versions(index, held) or {})

    def _failing(self, index: int, held: HeldBack) -> Set[str]:
        minor, versions = self._minor(index, held), self._versions(index, held)
        if versions is None:
            return self._targets
        key = (minor, *versions.items())
        if key not in self._failing_by_environment:
            if time.monotonic() > self._deadline:
                raise _OutOfTime
            self._failing_by_environment[key] = failing = self._run_tests(minor, versions)
            _log.debug("%d fail on %s with %s", len(failing), self._steps[index], held.bounds)
        return self._failing_by_environment[key]

    def _versions(self, index: int, held: HeldBack) -> Versions | None:
        return self._resolve(self._minor(index, held), self._steps[index].day, held.requirements)

    def _minor(self, index: int, held: HeldBack) -> int:
        minor = self._steps[index].minor
        return min(minor, held.last_minor or minor)
