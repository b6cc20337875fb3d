from datetime import date

import pytest

from repairer.upgrades import runner
from repairer.upgrades.age import Age
from repairer.upgrades.bounds import find_bound, missing_module_advice
from repairer.upgrades.causes import Cause, find_causes
from repairer.upgrades.faults import Fault, Kind
from repairer.upgrades.installed import Note, Package
from repairer.upgrades.older_pythons import LastSeen
from repairer_sandboxes.messages import Failure, Frame
from repairer_sandboxes.messages import TestReport as Report
from tests.upgrades.fakes import Environment

LIB, PYTHON = Package("Lib", "5.2"), Package("Python", "3.13")
DORMANT = Age(unchanged_since=date(2018, 5, 31))
BOTH = "deprecated in 3.1 and removed in 4.0"


def advice(package=LIB, name="lib.old", specifiers=(), age=None, fault=None, **environment):
    cause = Cause(Fault(Kind.NAME, name, **(fault or {})), package, is_upgrade=True)
    installed = Environment(package=package, **environment)
    return find_bound(cause, installed, specifiers, age or Age()).advice


@pytest.mark.parametrize(
    ("known", "expected"),
    [
        ({"fault": {"message": BOTH}}, "`lib<4.0` should"),
        ({"fault": {"message": BOTH, "is_warning": True}}, "`lib<3.1` should"),
        ({"fault": {"message": "will be removed in 6.0"}}, "`lib<5.2`, and perhaps"),
        ({"package": Package("Lib", "5.2", (("2.4", "Removed `old`."),))}, "`lib<2.4` should"),
        ({"notes": [Note("lib", "3.0", "`old` was removed.")]}, "`lib<3.0` should"),
        ({"specifiers": ["==1.4"]}, "`lib<=1.4` should"),
        ({"specifiers": [">=2.1"]}, "`lib<3` would probably"),
        ({"specifiers": [">=2.1"], "age": DORMANT}, "--exclude-newer 2018-06-01"),
        ({"package": PYTHON, "name": "imp", "age": Age("3.6")}, "`python<3.12` should"),
        ({"package": PYTHON, "older": LastSeen(8, ("since 3.1",))}, "`python<3.9` should"),
        ({"package": PYTHON, "age": Age("3.6")}, "`python<3.7`, as the project lists"),
    ],
)
def test_the_bound_comes_from_the_best_source(known, expected):
    assert expected in advice(**known)


FRAMES = (Frame("t.py", 5, "test_a"),)


@pytest.mark.parametrize(
    ("failure", "version", "expected"),
    [
        (Failure("Failed", "No yield tests", raised_in="pluggy"), "9.0", "9.0 refuses the tests"),
        (
            Failure("AttributeError", "a does not have the attribute", raised_in="pluggy"),
            "9.0",
            None,
        ),
        (Failure("AttributeError", "has no attribute 'b'", FRAMES), "9.0", None),
        (Failure("ImportError", "No module named 'a'", raised_in="pytest_django"), "9.0", None),
        (Failure("Timeout", "It ran too long"), "9.0", None),
    ],
)
def test_pytest_is_named_only_for_its_own_failures(failure, version, expected):
    reports = [Report("t", "failed", failure=failure)]
    text = runner.advice(reports, Package("pytest", version), DORMANT)
    assert expected in text if expected else text is None


def test_a_removed_module_is_named_with_the_package_that_now_provides_it():
    fault = Fault(Kind.NAME, "asyncore", message="No module named 'asyncore'")
    assert "`standard-asyncore; python_version >= '3.12'`" in missing_module_advice(fault)


def test_a_name_that_is_refused_in_one_form_is_not_said_to_be_gone():
    fault = Fault(Kind.NAME, "lib.check", message="`check` is deprecated", path="app.py", line=2)
    installed = Environment("lib.check", package=Package("lib", "2.0"))
    [cause] = find_causes([fault], installed, Age())
    assert cause.finding == "app.py:2 fails in its use of `lib.check`, from lib 2.0"
