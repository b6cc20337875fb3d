"""The choice of targets, in suites with broken files, crashes and hangs."""

import pytest

from repairer.stops import Stop
from repairer.verification.baseline import as_lines
from repairer.verification.execution import TestMode
from tests.support.environments import make_venv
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


def test_a_testtools_case_reports_its_real_exception(harness_for, tmp_path_factory):
    tests = (
        "import testtools\n\nclass T(testtools.TestCase):\n"
        "    def test_a(self):\n        self.gone()\n"
        "    def test_b(self):\n        self.assertEqual(1, 2)\n"
    )
    python = make_venv(tmp_path_factory.mktemp("testtools") / "venv", "testtools")
    baseline = harness_for({"test_a.py": tests}, python).baseline
    failures = [baseline.reports[test].failure for test in baseline.targets]
    found = [(failure.kind, failure.frames[-1].line) for failure in failures]
    assert found == [("AttributeError", 5), ("AssertionError", 7)]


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


def test_a_slow_test_in_the_function_of_a_hang_is_no_target(harness_for):
    harness = harness_for({"slow.py": SLOW, "test_slow.py": WAITING}, test_timeout=6)
    assert names(harness.baseline.targets) == {"test_hangs"}


MANY_CASES = """\
import pytest
from calc import double

@pytest.mark.parametrize("n", range(2000))
def test_case(n):
    assert double(n) == 2 * n
"""


def test_a_large_suite_is_traced_in_part_but_its_failures_in_full(harness_for):
    calc = "def double(n):\n    if n == 1000:\n        return 0\n    return n * 2\n"
    baseline = harness_for({"calc.py": calc, "test_calc.py": MANY_CASES}).baseline
    (target,) = baseline.targets
    assert as_lines(baseline.reports[target].lines)["calc.py"] == {2, 3}
    assert [baseline.spectrum.count("calc.py", line) for line in (2, 3, 4)] == [1999, 0, 1999]
    traced = [report for report in baseline.reports.values() if not report.has_borrowed_lines]
    assert 100 < len(traced) < 200


def test_candidates_meet_the_tests_of_files_that_the_fork_server_leaves_out(harness_for):
    one = "def one():\n    return 1\n"
    files = {
        "calc.py": BUGGY + one,
        "test_calc.py": TARGET,
        "test_two.py": "from calc import double\n\ndef test_two():\n    assert double(2) == 4\n",
        "other/test_one.py": "from calc import one\n\ndef test_one():\n    assert one() == 1\n",
    }
    harness = harness_for(files)
    assert harness.verifier.project.collected_files == ("test_calc.py", "test_two.py")
    breaking = {"calc.py": FIXED + one.replace("1", "2")}
    assert names(harness.validate(breaking, TestMode.FAIL_FAST).broken) == {"test_one"}
    assert harness.validate({"calc.py": FIXED + one}, TestMode.FAIL_FAST).passed
