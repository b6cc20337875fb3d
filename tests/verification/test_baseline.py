"""Suites as they really are: flaky, order-dependent, with ids that change."""

import pytest

from repairer.record.events import Stage
from repairer.stops import Stop
from tests.verification.rig import names

BUGGY = "def double(n):\n    return n + 2\n"
FIXED = "def double(n):\n    return n * 2\n"
TARGET = "from calc import double\n\ndef test_double():\n    assert double(5) == 10\n"


def script(path, outcomes):
    """Source of `due()`, which gives these outcomes in turn, across runs, and then the last."""
    return (
        "def due():\n"
        f"    with open({str(path)!r}, 'a') as calls:\n"
        "        calls.write('.')\n"
        f"        return {outcomes!r}[min(calls.tell(), {len(outcomes)}) - 1] == '+'\n"
    )


def scripted_test(path, outcomes):
    return f"{script(path, outcomes)}\ndef test_{path.name}():\n    assert due()\n"


def test_flaky_tests_are_set_aside_and_do_not_sink_a_good_patch(judge_of, tmp_path):
    files = {
        "calc.py": BUGGY,
        "test_calc.py": TARGET,
        "test_soon.py": scripted_test(tmp_path / "soon", "--+-"),
        "test_late.py": scripted_test(tmp_path / "late", "-----+-"),
        "test_once.py": scripted_test(tmp_path / "once", "+-+"),
        "test_often.py": scripted_test(tmp_path / "often", "+----+"),
    }
    judge = judge_of(files, sandbox="process")  # The scripts need a file that outlives a run.
    assert names(judge.baseline.flaky) == {"test_soon", "test_late"}
    assert names(judge.baseline.targets) == {"test_double"}
    assert any("flaky" in note.text and "test_late" in note.text for note in judge.run.state.notes)

    validation = judge.run_final_verification({"calc.py": FIXED})
    assert validation.passed, validation.critique
    assert all(test in " ".join(validation.warnings) for test in ("test_once", "test_often"))


def test_a_patch_that_passes_only_sometimes_is_refused(judge_of, tmp_path):
    judge = judge_of({"calc.py": BUGGY, "test_calc.py": TARGET}, sandbox="process")
    for number, outcomes in enumerate(["+-+", "++-+"]):
        moody = "def double(n):\n    return n * 2 if due() else n\n"
        validation = judge.run_final_verification(
            {"calc.py": script(tmp_path / str(number), outcomes) + moody}
        )
        assert validation.failed_stage is Stage.REPEAT
        assert "only some of the time" in validation.critique.text


ORDERED = """\
import os
import pytest
from calc import double

seen = []


def test_first():
    seen.append(5)


def test_passes_only_after_the_first():
    assert double(2) == 4 and seen


def test_needs_the_first_and_the_fix():
    assert double(seen[0]) == 10


def test_needs_the_first_once_it_gets_further():
    assert double(5) == 10
    assert seen


def test_fails_only_after_the_first():
    assert not seen or double(3) == 6


@pytest.mark.parametrize("n", [2, 7], ids=lambda n: os.urandom(4).hex())
def test_new_name_each_time(n):
    assert double(n) == n + n
"""


def test_suite_order_and_changing_ids_do_not_sink_a_good_patch(judge_of):
    judge = judge_of({"calc.py": BUGGY, "test_calc.py": ORDERED})
    assert (len(judge.baseline.targets), judge.baseline.flaky) == (4, ())
    validation = judge.run_final_verification({"calc.py": FIXED})
    assert validation.passed, validation.critique
    assert (len(validation.fixed), validation.warnings) == (4, ())


def test_only_the_named_targets_have_to_be_fixed(judge_of):
    others = "import os\n\ndef test_old():\n    assert False\n\ndef test_dies():\n    os._exit(1)\n"
    files = {"calc.py": BUGGY, "test_b.py": others, "test_c.py": TARGET, "test_d.py": "import gone"}
    judge = judge_of(files, target=("test_double",))
    assert names(judge.baseline.ignored) == {"test_old", "test_dies", "test_d.py"}
    assert judge.run_final_verification({"calc.py": FIXED}).passed


def test_a_file_that_did_not_import_has_to_pass_as_a_whole(judge_of):
    judge = judge_of({"calc.py": "def double(n)\n    return n + 2\n", "tests/test_calc.py": TARGET})
    assert judge.baseline.targets == ("tests/test_calc.py",)
    assert "test_double" in judge.run_final_verification({"calc.py": BUGGY}).critique.text
    assert judge.run_final_verification({"calc.py": FIXED}).passed


def test_tests_behind_a_crash_at_import_are_required_too(judge_of):
    files = {
        "calc.py": BUGGY + "import os\nos._exit(3)\n",
        "other.py": "ONE = 1\n",
        "test_calc.py": TARGET,
        "test_other.py": "from other import ONE\n\ndef test_one():\n    assert ONE == 1\n",
    }
    judge = judge_of(files)
    assert (
        "test_one"
        in judge.run_final_verification({"calc.py": FIXED, "other.py": "ONE = 2\n"}).critique.text
    )


def test_a_target_that_names_no_test_lists_the_failing_ones(judge_of):
    with pytest.raises(Stop, match=r"names no test.*test_calc.py::test_double"):
        judge_of({"calc.py": BUGGY, "test_calc.py": TARGET}, target=("test_triple",))


@pytest.mark.parametrize("ids", ["lambda case: os.urandom(4).hex()", "lambda case: None"])
def test_cases_that_change_their_order_count_as_one_steady_test(judge_of, ids):
    shuffled = f"""\
import os, random
import pytest
from calc import double

@pytest.mark.parametrize("case", random.sample([[2], [2], [2], [7]], 4), ids={ids})
def test_shuffled(case):
    assert double(case[0]) == 2 * case[0]
"""
    judge = judge_of({"calc.py": BUGGY, "test_calc.py": shuffled})
    assert (judge.baseline.targets, judge.baseline.flaky) == (("test_calc.py::test_shuffled",), ())
    assert not judge.run_final_verification({"calc.py": "def double(n):\n    return 14\n"}).passed
    assert judge.run_final_verification({"calc.py": FIXED}).passed


SLOW = "import time\n\ndef wait(seconds):\n    time.sleep(seconds)\n    return 1\n"
WAITING = """\
from slow import wait

def test_hangs():
    assert wait(9999)

def test_slow():
    assert wait(2.5)
"""


def test_a_slow_test_that_was_cut_short_after_a_hang_has_to_go_on_passing(judge_of):
    files = {"calc.py": BUGGY, "test_calc.py": TARGET, "slow.py": SLOW, "test_slow.py": WAITING}
    judge = judge_of(files, target=("test_double",), test_timeout=4)
    assert names(judge.baseline.ignored) == {"test_hangs"}
    validation = judge.run_final_verification(
        {"calc.py": FIXED, "slow.py": SLOW.replace("return 1", "return 0")}
    )
    assert names(validation.broken) == {"test_slow"}


def test_a_test_behind_many_crashes_has_to_go_on_passing(judge_of, monkeypatch):
    monkeypatch.setattr("repairer.verification.execution._MAX_RESTARTS", 1)
    crashes = "".join(f"def test_{n}():\n    __import__('os')._exit(1)\n" for n in range(5))
    last = "from calc import double\n\ndef test_last():\n    assert double(1) == 3\n"
    files = {"calc.py": BUGGY, "test_a.py": TARGET, "test_b.py": crashes, "test_c.py": last}
    judge = judge_of(files, target=("test_double",))
    assert names(judge.baseline.passing) == {"test_last"}
    assert names(judge.run_final_verification({"calc.py": FIXED}).broken) == {"test_last"}


def test_a_target_that_passes_without_the_patch_is_set_aside_in_the_record(judge_of, tmp_path):
    files = {
        "calc.py": BUGGY,
        "test_calc.py": TARGET,
        "test_late.py": scripted_test(tmp_path / "late", "------+"),
    }
    judge = judge_of(files, sandbox="process")
    assert names(judge.run.state.targets) == {"test_double", "test_late"}
    validation = judge.run_final_verification({"calc.py": FIXED})
    assert validation.passed, validation.critique
    assert names(validation.fixed) == names(judge.run.state.targets) == {"test_double"}
    assert names(judge.run.state.set_aside) == {"test_late"}
    assert any(note.warning and "test_late" in note.text for note in judge.run.state.notes)
