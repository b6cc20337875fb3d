"""Inconclusive candidates are retested when the search can afford it."""

import pytest
from msgspec.structs import replace

from repairer.patch.patch import Patch
from repairer.propose.protocol import RULE_BASED, Batch, Proposal
from repairer.record.events import Critique, NodeJudged, NodeProposed, Score, ValidationResult
from repairer.record.state import Node
from repairer.run.fix import search
from repairer.run.run import Run
from repairer.search.validation import RetestQueue
from repairer.verification.execution import TestMode
from tests.verification.helpers import open_harness

ROOT = Node(NodeProposed(0, 0, "", "", Patch(), ""), None, 0)


def node(fixed=0):
    validation = ValidationResult((), Score(fixed), inconclusive=True)
    return Node(NodeProposed(1, 0, "templates", "", Patch(), ""), ROOT, 1, validation=validation)


def test_a_hang_is_waited_for_only_late_or_when_nothing_else_is_left():
    retests = RetestQueue([hanging := node()], 100)
    assert retests.next(1, idle=False) is None
    assert retests.next(4, idle=False).test_mode is TestMode.RETEST
    retests.add(hanging, retested=True)
    assert retests.next(5, idle=False) is None
    retest = retests.next(5, idle=True)
    assert (retest.node, retest.test_mode) == (hanging, TestMode.RETEST_LONG)
    retests.put_back(retest)
    assert retests.next(30, idle=False).node is hanging


def test_a_gain_that_ran_out_of_time_goes_first_but_cannot_take_all_the_time():
    retests = RetestQueue([node(), promising := node(fixed=1), node(fixed=1)], 100)
    retest = retests.next(0.5, idle=False)
    assert (retest.node, retest.test_mode) == (promising, TestMode.RETEST_LONG)
    retests.charge(retest, 5)
    assert retests.next(6, idle=False).test_mode is TestMode.RETEST


def rejected_in_reused_fork(failure):
    rejected = node()
    rejected.validation = ValidationResult(
        (), Score(), Critique("tests", failure), reused_fork=True
    )
    return rejected


def test_rejections_by_a_reused_fork_get_a_share_of_the_last_seconds_and_rare_ones_go_first():
    nodes = [rejected_in_reused_fork(failure) for failure in ("usual", "usual", "rare")]
    retests = RetestQueue(nodes, 100)
    assert retests.next(90, idle=True) is None
    assert retests.next_from_reused_fork(70, idle=False) is None
    retest = retests.next_from_reused_fork(90, idle=False)
    assert retest.node is nodes[0]
    retests.charge(retest, 10)
    assert retests.next_from_reused_fork(99, idle=False) is None
    assert retests.next_from_reused_fork(99, idle=True).node is nodes[2]


# A candidate that gives more than 100 leaves a dialect behind, where the fork cannot see it.
SHOP = """\
import csv

def price():
    value = {}
    if value > 100:
        csv.register_dialect(f"d{{value}}")
    return value
"""
TEST = """\
import csv, shop

def test_price():
    assert shop.price() == 2 and len(csv.list_dialects()) == 3
"""
VALUES = (101, 102, 103, 2)


class Values:
    name = "templates"
    traits = RULE_BASED

    def propose(self, request):
        if request.node.parent:
            return Batch(exhausted=True)
        files = request.examine(request.node).evidence.files
        patches = (files.edited({"shop.py": SHOP.format(n).encode()}) for n in VALUES)
        return Batch(tuple(Proposal(patch, "value", "rule") for patch in patches), exhausted=True)


@pytest.mark.parametrize("candidates", [len(VALUES), 1000])
def test_a_fix_that_a_reused_fork_rejects_is_found_even_after_a_resume(
    candidates, tmp_path, lean_python, quickest_sandbox
):
    files = {"shop.py": SHOP.format(1), "test_shop.py": TEST}
    with open_harness(tmp_path, files, lean_python, quickest_sandbox) as harness:
        settings = replace(harness.run.settings, max_candidates=candidates)
        run = Run.create("fix", tmp_path / "project", settings)
        run.emit(replace(harness.run.state.baseline))

        def stop_at_last_validation(event):
            if isinstance(event, NodeJudged) and event.node == len(VALUES):
                run.cancel.set()

        run.recorder.listeners.append(stop_at_last_validation)
        first = run.execute(lambda run: search(run, harness.verifier, [Values()]))
        assert first.stop_reason.value == "interrupted"
        assert run.state.nodes[len(VALUES)].validation.reused_fork

        resumed = Run.reopen(run.recorder.path, settings)
        result = resumed.execute(lambda run: search(run, harness.verifier, [Values()]))
    assert result.stop_reason.value == "accepted"
    assert resumed.state.accepted.node == len(VALUES)
