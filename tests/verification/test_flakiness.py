"""Suites with flaky tests, order-dependent tests and ids that change."""

import pytest

from repairer.record.events import Stage
from repairer.verification.execution import TestMode
from tests.verification.helpers import BUGGY, FIXED, TARGET, names, script, scripted_test


def test_flaky_tests_are_set_aside_and_do_not_block_a_good_patch(harness_for, tmp_path):
    files = {
        "calc.py": BUGGY,
        "test_calc.py": TARGET,
        "test_soon.py": scripted_test(tmp_path / "soon", "--+-"),
        "test_late.py": scripted_test(tmp_path / "late", "-----+-"),
        "test_once.py": scripted_test(tmp_path / "once", "+-+"),
        "test_often.py": scripted_test(tmp_path / "often", "+----+"),
    }
    harness = harness_for(files, sandbox="process")  # The scripts need a file that outlives a run.
    assert names(harness.baseline.flaky) == {"test_soon", "test_late"}
    assert names(harness.baseline.targets) == {"test_double"}
    assert any(
        "flaky" in note.text and "test_late" in note.text for note in harness.run.state.notes
    )

    validation = harness.run_final_verification({"calc.py": FIXED})
    assert validation.passed, validation.critique
    assert all(test in " ".join(validation.warnings) for test in ("test_once", "test_often"))


def test_a_test_that_now_fails_without_the_patch_too_is_no_regression(
    harness_for, tmp_path, needs_bubblewrap
):
    outside = tmp_path / "outside"
    outside.mkdir(mode=0o755)
    test = f"import os\n\ndef test_outside():\n    assert not os.listdir({str(outside)!r})\n"
    files = {"calc.py": BUGGY, "test_calc.py": TARGET, "test_outside.py": test}
    harness = harness_for(files, mount=(str(outside),))
    (outside / "new").touch()
    validation = harness.run_final_verification({"calc.py": FIXED})
    assert validation.passed, validation.critique
    assert "test_outside" in " ".join(validation.warnings)


def test_a_test_that_fails_on_a_file_that_the_patch_left_is_a_regression(harness_for, tmp_path):
    left = repr(str(tmp_path / "left"))
    test = f"import os\n\ndef test_no_file():\n    assert not os.path.exists({left})\n"
    files = {"calc.py": BUGGY, "test_calc.py": TARGET, "test_file.py": test}
    harness = harness_for(files, sandbox="process")
    validation = harness.run_final_verification({"calc.py": f"{FIXED}open({left}, 'w').close()\n"})
    assert names(validation.broken) == {"test_no_file"}


def test_a_broken_test_that_needs_the_suites_order_is_a_regression(harness_for):
    ordered = (
        "from calc import double\nseen = []\ndef test_first():\n    seen.append(1)\n"
        "def test_second():\n    assert seen and double(-1) is not None\n"
    )
    harness = harness_for({"calc.py": BUGGY, "test_calc.py": TARGET, "test_order.py": ordered})
    breaking = "def double(n):\n    return n * 2 if n > 0 else None\n"
    assert names(harness.run_final_verification({"calc.py": breaking}).broken) == {"test_second"}


def test_a_patch_that_passes_only_sometimes_is_refused(harness_for, tmp_path):
    harness = harness_for({"calc.py": BUGGY, "test_calc.py": TARGET}, sandbox="process")
    for number, outcomes in enumerate(["+-+", "++-+"]):
        unreliable = "def double(n):\n    return n * 2 if due() else n\n"
        validation = harness.run_final_verification(
            {"calc.py": script(tmp_path / str(number), outcomes) + unreliable}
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


def test_suite_order_and_changing_ids_do_not_block_a_good_patch(harness_for):
    harness = harness_for({"calc.py": BUGGY, "test_calc.py": ORDERED})
    assert (len(harness.baseline.targets), harness.baseline.flaky) == (4, ())
    validation = harness.run_final_verification({"calc.py": FIXED})
    assert validation.passed, validation.critique
    assert (len(validation.fixed), validation.warnings) == (4, ())


def test_a_retest_finds_the_tests_that_a_target_needs_before_it(harness_for):
    harness = harness_for(
        {"calc.py": BUGGY, "test_calc.py": ORDERED},
        target=("test_calc.py::test_needs_the_first_once_it_gets_further",),
    )
    first = harness.validate({"calc.py": FIXED}, TestMode.FAIL_FAST)
    assert (first.passed, first.inconclusive) == (False, True)
    assert harness.validate({"calc.py": FIXED}, TestMode.RETEST_LONG).passed


EXAMPLES = """\
import itertools, random, string
from calc import double

ids = itertools.count()
defined = {}

def test_first():
    defined["n"] = 5
    next(ids)

def test_other_message_alone():
    assert double(defined["n"]) == 10

def test_other_number_alone():
    assert double(5) == 10, f"row {next(ids)}"

def test_new_message_each_time():
    assert double(5) == 10, "".join(random.choices(string.ascii_letters, k=40))
"""


def test_a_target_that_fails_on_its_line_for_another_reason_alone_gets_its_order(harness_for):
    harness = harness_for({"calc.py": BUGGY, "test_calc.py": EXAMPLES})
    assert names(harness.baseline.prerequisites) == {"test_other_message_alone"}
    assert harness.validate({"calc.py": FIXED}).passed


@pytest.mark.parametrize("seed", ["1", "2"])
def test_a_patch_that_fails_under_another_hash_seed_is_refused(harness_for, seed):
    harness = harness_for({"calc.py": BUGGY, "test_calc.py": TARGET})
    unlucky = (
        "import os\ndef double(n):\n"
        f"    return n if os.getenv('PYTHONHASHSEED') == {seed!r} else n * 2\n"
    )
    assert harness.run_final_verification({"calc.py": unlucky}).failed_stage is Stage.REPEAT


@pytest.mark.parametrize("ids", ["lambda case: os.urandom(4).hex()", "lambda case: None"])
def test_cases_that_change_their_order_count_as_one_steady_test(harness_for, tmp_path, ids):
    # Each import moves the failing case on. A shuffle could leave it in place in every run.
    shuffled = f"""\
import os
import pytest
from calc import double

with open({str(tmp_path / "imports")!r}, "a") as imports:
    imports.write(".")
    cases = [[2], [2], [2]]
    cases.insert(imports.tell() % 4, [7])

@pytest.mark.parametrize("case", cases, ids={ids})
def test_shuffled(case):
    assert double(case[0]) == 2 * case[0]
"""
    harness = harness_for({"calc.py": BUGGY, "test_calc.py": shuffled}, sandbox="process")
    assert (harness.baseline.targets, harness.baseline.flaky) == (
        ("test_calc.py::test_shuffled",),
        (),
    )
    assert not harness.run_final_verification({"calc.py": "def double(n):\n    return 14\n"}).passed
    assert harness.run_final_verification({"calc.py": FIXED}).passed


def test_a_target_that_passes_without_the_patch_is_set_aside_in_the_record(harness_for, tmp_path):
    files = {
        "calc.py": BUGGY,
        "test_calc.py": TARGET,
        "test_late.py": scripted_test(tmp_path / "late", "------+"),
    }
    harness = harness_for(files, sandbox="process")
    assert names(harness.run.state.targets) == {"test_double", "test_late"}
    validation = harness.run_final_verification({"calc.py": FIXED})
    assert validation.passed, validation.critique
    assert names(validation.fixed) == names(harness.run.state.targets) == {"test_double"}
    assert names(harness.run.state.set_aside) == {"test_late"}
    assert any(note.warning and "test_late" in note.text for note in harness.run.state.notes)
