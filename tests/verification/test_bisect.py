"""The search for the breaking commit, where some failures are flaky.

The tests count their runs in a file outside the project, which needs the process sandbox.
"""

import sys

import pytest

from tests.support.repos import commit, make_repo
from tests.verification.helpers import BUGGY, FIXED, TARGET, names, script

OLD_FAILURE = "def test_old():\n    assert False\n"
ALTERNATING = "-+" * 100
SETTINGS = {"sandbox": "process", "max_seconds": 2000}


def fails_at_random(counter):
    return script(counter, ALTERNATING) + "def double(n):\n    return n * 2 if due() else n\n"


def test_a_random_failure_is_a_target_if_a_commit_brought_it(harness_for, tmp_path):
    files = {"calc.py": FIXED, "test_calc.py": TARGET, "test_old.py": OLD_FAILURE}
    repo = make_repo(tmp_path / "project", files)
    breaking = commit(repo, {"calc.py": fails_at_random(tmp_path / "runs.txt")})
    harness = harness_for({}, **SETTINGS)
    assert harness.run.state.breakage.suspects == (breaking,)
    assert names(harness.baseline.targets) == {"test_double"}
    assert harness.baseline.reason_by_set_aside == {"test_old.py::test_old": "old"}


@pytest.mark.parametrize("kind", ["random", "hash seed"])
def test_a_commit_that_only_added_a_flaky_test_is_not_the_cause(harness_for, tmp_path, kind):
    flaky = "import os\ndef test_flaky():\n    assert os.environ['PYTHONHASHSEED'] != '0'\n"
    if kind == "random":
        flaky = script(tmp_path / "runs.txt", ALTERNATING) + "def test_flaky():\n    assert due()\n"
    repo = make_repo(tmp_path / "project", {"calc.py": BUGGY, "test_calc.py": TARGET})
    commit(repo, {"test_flaky.py": flaky})
    harness = harness_for({}, **SETTINGS)
    assert harness.run.state.breakage is None
    assert names(harness.baseline.targets) == {"test_double"}
    assert names(harness.baseline.flaky) == {"test_flaky"}


def test_a_test_command_is_really_repeated_on_an_earlier_commit(harness_for, tmp_path):
    check = "import os\nassert os.environ['PYTHONHASHSEED'] != '%d'\n"
    repo = make_repo(tmp_path / "project", {"check.py": check % 3})
    commit(repo, {"check.py": check % 0})
    harness = harness_for({}, test_cmd=f"{sys.executable} check.py", **SETTINGS)
    assert (harness.baseline.targets, len(harness.baseline.flaky)) == ((), 1)
