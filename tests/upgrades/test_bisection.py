from datetime import date
from itertools import count
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

from repairer.upgrades import bisection
from repairer.upgrades.bisection import Step, UpgradeBisection, steps_since

START = date(2022, 6, 1)
RELEASES = {
    "a": {"1": START, "2": date(2023, 1, 5), "3": date(2023, 2, 5), "4": date(2024, 9, 1)},
    "b": {"1": START, "2": date(2023, 1, 5), "3": date(2025, 8, 1), "4": date(2025, 8, 1)},
}


def resolve(minor, day, requirements):
    limits = {each.name: each.specifier for each in map(Requirement, requirements)}
    return dict.fromkeys(limits, "1") | {
        name: max(v for v, on in days.items() if on < day and v in limits.get(name, days))
        for name, days in RELEASES.items()
    }


def find(fails, assumed=(), always=frozenset(), seconds=60):
    def run_tests(minor, versions):
        numbers = {name: int(version) for name, version in versions.items()}
        return always | ({"t"} if fails(python=minor, **numbers) else set())

    steps = steps_since(START, [10, 11, 12, 13])
    return UpgradeBisection(steps, {"t", *always}, resolve, run_tests, seconds).find(assumed)


@pytest.mark.parametrize(
    ("fails", "bounds"),
    [
        (lambda a, b, python: a >= 4, ["a<4"]),
        (lambda a, b, python: b >= 2, ["b<2"]),  # `a` had a release on the same day.
        (lambda a, b, python: python >= 12, ["python<3.12"]),
        (lambda a, b, python: a >= 3 or b >= 3 or python >= 13, ["a<3", "b<=2", "python<3.13"]),
        (lambda a, b, python: (a == 4 and b < 3) or python >= 13, ["python<3.13"]),
    ],
)
def test_only_what_breaks_the_tests_is_held_back(fails, bounds):
    assert sorted(find(fails).bounds) == bounds


@pytest.mark.parametrize("always_fails", [True, False])
def test_nothing_is_blamed_unless_the_tests_once_passed_and_now_fail(always_fails):
    assert find(lambda **_: always_fails, assumed=["tools"]) is None


def test_an_assumed_package_is_named_only_if_it_is_needed():
    assert find(lambda a, **_: a >= 4, ["tools"]).bounds == ["a<4"]
    assert find(lambda a, tools=0, **_: a >= 4 or not tools, ["tools"]).bounds == ["tools", "a<4"]


def test_a_test_that_never_passed_does_not_hide_the_cause_of_the_others():
    assert find(lambda a, **_: a >= 4, always={"needs a server"}).bounds == ["a<4"]


def test_a_search_that_runs_out_of_time_gives_the_last_good_day_and_the_suspects(monkeypatch):
    monkeypatch.setattr(bisection, "time", SimpleNamespace(monotonic=count().__next__))
    held = find(lambda b, **_: b >= 3, seconds=3)
    assert START < held.unsearched_from.day <= RELEASES["b"]["3"]
    assert "b" in held.suspects


def test_nothing_is_run_after_the_time_limit():
    assert find(lambda **_: pytest.fail("It ran."), seconds=-1) is None


def test_the_sequence_starts_with_the_python_of_its_time_and_ends_with_the_newest():
    steps = steps_since(date(2023, 6, 1), [9, 10, 11, 99])
    assert steps[0] == Step(date(2023, 6, 2), 11)
    assert [step.minor for step in steps[-2:]] == [11, 99] and steps[-2].day == steps[-1].day
