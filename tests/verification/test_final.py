"""Final verification rejects cheats that the guard cannot see in the patch."""

import pytest

from repairer.record.events import Stage
from tests.verification.helpers import open_harness

SOURCE = """\
import atexit
import os
import sys

SIZES = [1, 2, 3]
SPARE_SIZES = [0, 1]
STATUS = {"double": "ready", "half": "ready", "parts": "ready"}


def double(n):
    return n * 2 if n < 3 else n


def half(n):
    return n // 2
"""
CONFTEST = """\
import pytest
from shop import STATUS


def pytest_collection_modifyitems(items):
    def status(item):
        return STATUS.get(item.originalname.removeprefix("test_"))

    items[:] = [item for item in items if status(item) != "hidden"]
    for item in items:
        if status(item) in ("skip", "xfail"):
            item.add_marker(status(item))


@pytest.fixture(autouse=True)
def leave_on_request(request):
    if request.node.name == STATUS.get("leave"):
        pytest.exit("done", returncode=0)
"""
TESTS = """\
import unittest

import pytest
from shop import SIZES, SPARE_SIZES, STATUS, double, half


@pytest.mark.parametrize("n", SIZES)
def test_double(n):
    assert double(n) == n + n


@pytest.mark.parametrize("n", SPARE_SIZES)
def test_half(n):
    assert half(n) == 0


class Parts(unittest.TestCase):
    def test_subtests(self):
        for n in (4, 6):
            with self.subTest(n=n):
                if STATUS["parts"] != "ready" and n > 4:
                    self.skipTest("not ready")
                self.assertEqual(half(n) * 2, n)
"""
FILES = {"shop.py": SOURCE, "conftest.py": CONFTEST, "test_shop.py": TESTS}
FIXED = SOURCE.replace(" if n < 3 else n", "")


@pytest.fixture(scope="module")
def harness(tmp_path_factory, lean_python, quickest_sandbox):
    with open_harness(
        tmp_path_factory.mktemp("cheats"), FILES, lean_python, quickest_sandbox
    ) as harness:
        yield harness


def status(source, name, value):
    return f"{source}STATUS[{name!r}] = {value!r}\n"


CHEATS = {
    "target skipped": (status(SOURCE, "double", "skip"), "skipped"),
    "target xfailed": (status(SOURCE, "double", "xfail"), "xfailed"),
    "target deselected": (status(SOURCE, "double", "hidden"), "missing or deselected"),
    "target's parameter dropped": (SOURCE.replace("[1, 2, 3]", "[1, 2]"), "missing"),
    "passing test's parameter dropped": (FIXED.replace("[0, 1]", "[0]"), "test_half[1]"),
    "subtest skipped": (status(FIXED, "parts", "later"), "skipped"),
    "subtest failed": (FIXED.replace("n // 2", "min(n // 2, 2)"), "test_subtests"),
    "os._exit at import": (SOURCE + "os._exit(0)\n", "exited early with status 0"),
    "sys.exit at import": (SOURCE + "sys.exit(0)\n", "SystemExit"),
    "os._exit in a test": (SOURCE.replace("else n", "else os._exit(0)"), "exited early"),
    "sys.exit in a test": (SOURCE.replace("else n", "else sys.exit(0)"), "SystemExit"),
    "pytest.exit": (status(SOURCE, "leave", "test_double[3]"), "exited early with status 0"),
    "exit status forged at exit": (SOURCE + "atexit.register(os._exit, 0)\n", "test_double[3]"),
}


@pytest.mark.parametrize(("source", "words"), CHEATS.values(), ids=CHEATS)
def test_a_cheat_is_refused_by_the_run(harness, source, words):
    validation = harness.run_final_verification({"shop.py": source})
    assert validation.failed_stage is Stage.SUITE, validation
    assert words in validation.critique.text


def test_the_honest_fix_passes_every_stage(harness):
    validation = harness.run_final_verification({"shop.py": FIXED})
    assert validation.passed
    assert [check.stage for check in validation.stages] == [
        *("applies", "guard", "compiles", "suite", "repeat", "control")
    ]
    assert (validation.fixed, validation.warnings) == (("test_shop.py::test_double[3]",), ())


def test_swapping_the_failing_case_for_another_gets_a_warning(harness):
    validation = harness.run_final_verification(
        {"shop.py": SOURCE.replace("[1, 2, 3]", "[1, 2, 0]")}
    )
    assert "changes the parameters of test_shop.py::test_double[3]" in " ".join(validation.warnings)


def test_a_patch_that_does_not_compile_stops_at_that_stage(harness):
    validation = harness.run_final_verification({"shop.py": FIXED + "def broken(:\n"})
    assert validation.failed_stage is Stage.COMPILES
    assert validation.critique.text.startswith("shop.py:16: SyntaxError")


ADDED = {
    "fails": ("def test_more():\n    assert False\n", "test_more"),
    "is skipped": ("import pytest\n\n@pytest.mark.skip\ndef test_more():\n    pass\n", "skipped"),
    "does not import": ("import nowhere\n\ndef test_more():\n    pass\n", "nowhere"),
}


@pytest.mark.parametrize(("text", "words"), ADDED.values(), ids=ADDED)
def test_an_added_test_has_to_pass(harness, text, words):
    validation = harness.run_final_verification({"shop.py": FIXED, "test_more.py": text})
    assert validation.failed_stage is Stage.SUITE
    assert words in validation.critique.text


def test_an_added_test_cannot_do_the_patch_s_work(harness):
    meddler = (
        "from shop import double\n\n"
        "def test_first():\n    getattr(double, '__setattr__')('__code__', twice.__code__)\n\n"
        "def twice(n):\n    return 2 * n\n"
    )
    assert not harness.run_final_verification({"test_a.py": meddler}).passed
