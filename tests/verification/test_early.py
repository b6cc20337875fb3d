"""An early final verification counts only for the very same patch and targets."""

import threading

import pytest

from repairer.patch.patch import Patch
from repairer.verification.baseline import Baseline
from repairer.verification.early import EarlyVerification
from repairer_sandboxes.cancel import Cancel, Cancelled
from repairer_sandboxes.messages import Collection
from tests.verification.helpers import BUGGY, FIXED, TARGET

FILES = {"calc.py": b"old\n"}
ONE, OTHER = (Patch.between(FILES, {"calc.py": text}) for text in (b"one\n", b"other\n"))


@pytest.fixture
def baseline():
    return Baseline(collection=Collection(), reports={}, targets=("a", "b"))


@pytest.fixture
def early(baseline):
    """Its report is the patch that was verified."""
    return EarlyVerification(lambda code, cancel, progress: code, FILES, baseline, print)


def test_the_report_is_given_once(early):
    early.start(ONE, replace=False)
    assert early.take(ONE, Cancel()) == ONE
    assert early.take(ONE, Cancel()) is None


@pytest.mark.parametrize(("replace", "report"), [(False, None), (True, OTHER)])
def test_a_second_patch_takes_over_only_if_it_may(early, replace, report):
    early.start(ONE, replace=False)
    early.start(OTHER, replace)
    assert early.take(OTHER, Cancel()) == report


def test_a_change_of_the_targets_voids_it(early, baseline):
    early.start(ONE, replace=False)
    baseline.targets = ("a",)
    assert early.take(ONE, Cancel()) is None


def test_an_abandoned_verification_is_cancelled(baseline):
    ended = threading.Event()

    def verify(code, cancel, progress):
        with pytest.raises(Cancelled):
            cancel.sleep(60)
        ended.set()

    early = EarlyVerification(verify, FILES, baseline, print)
    early.start(ONE, replace=False)
    early.abandon(ONE)
    assert ended.wait(60)


def test_a_regression_that_only_the_whole_suite_shows_still_rejects(harness_for):
    reads_source = "def test_source():\n    assert '*' not in open('calc.py').read()\n"
    harness = harness_for({"calc.py": BUGGY, "test_calc.py": TARGET + reads_source}, jobs=2)
    assert harness.validate({"calc.py": FIXED}).passed
    assert harness.run_final_verification({"calc.py": FIXED}).broken == (
        "test_calc.py::test_source",
    )
    assert harness.run_final_verification({"calc.py": BUGGY.replace("+ 2", "+ n")}).passed
