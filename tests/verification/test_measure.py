"""The choice of targets, in suites with broken files, crashes and hangs."""

import pytest

from repairer.stops import Stop
from tests.verification.helpers import BUGGY, FIXED, TARGET, names


def test_only_the_named_targets_have_to_be_fixed(harness_for):
    others = "import os\n\ndef test_old():\n    assert False\n\ndef test_dies():\n    os._exit(1)\n"
    files = {"calc.py": BUGGY, "test_b.py": others, "test_c.py": TARGET, "test_d.py": "import gone"}
    harness = harness_for(files, target=("test_double",))
    assert names(harness.baseline.ignored) == {"test_old", "test_dies", "test_d.py"}
    assert harness.run_final_verification({"calc.py": FIXED}).passed


def test_a_file_that_did_not_import_has_to_pass_as_a_whole(harness_for):
    harness = harness_for(
        {"calc.py": "def double(n)\n    return n + 2\n", "tests/test_calc.py": TARGET}
    )
    assert harness.baseline.targets == ("tests/test_calc.py",)
    assert "test_double" in harness.run_final_verification({"calc.py": BUGGY}).critique.text
    assert harness.run_final_verification({"calc.py": FIXED}).passed


def test_tests_behind_a_crash_at_import_are_required_too(harness_for):
    files = {
        "calc.py": BUGGY + "import os\nos._exit(3)\n",
        "other.py": "ONE = 1\n",
        "test_calc.py": TARGET,
        "test_other.py": "from other import ONE\n\ndef test_one():\n    assert ONE == 1\n",
    }
    harness = harness_for(files)
    assert (
        "test_one"
        in harness.run_final_verification({"calc.py": FIXED, "other.py": "ONE = 2\n"}).critique.text
    )


def test_a_target_that_names_no_test_lists_the_failing_ones(harness_for):
    with pytest.raises(Stop, match=r"names no test.*test_calc.py::test_double"):
        harness_for({"calc.py": BUGGY, "test_calc.py": TARGET}, target=("test_triple",))


SLOW = "import time\n\ndef wait(seconds):\n    time.sleep(seconds)\n    return 1\n"
WAITING = """\
from slow import wait

def test_hangs():
    assert wait(9999)

def test_slow():
    assert wait(2.5)
"""


def test_a_slow_test_that_was_cut_short_after_a_hang_has_to_go_on_passing(harness_for):
    files = {"calc.py": BUGGY, "test_calc.py": TARGET, "slow.py": SLOW, "test_slow.py": WAITING}
    harness = harness_for(files, target=("test_double",), test_timeout=4)
    assert names(harness.baseline.ignored) == {"test_hangs"}
    validation = harness.run_final_verification(
        {"calc.py": FIXED, "slow.py": SLOW.replace("return 1", "return 0")}
    )
    assert names(validation.broken) == {"test_slow"}


def test_a_test_behind_many_crashes_has_to_go_on_passing(harness_for, monkeypatch):
    monkeypatch.setattr("repairer.verification.execution._MAX_RESTARTS", 1)
    crashes = "".join(f"def test_{n}():\n    __import__('os')._exit(1)\n" for n in range(5))
    last = "from calc import double\n\ndef test_last():\n    assert double(1) == 3\n"
    files = {"calc.py": BUGGY, "test_a.py": TARGET, "test_b.py": crashes, "test_c.py": last}
    harness = harness_for(files, target=("test_double",))
    assert names(harness.baseline.passing) == {"test_last"}
    assert names(harness.run_final_verification({"calc.py": FIXED}).broken) == {"test_last"}
