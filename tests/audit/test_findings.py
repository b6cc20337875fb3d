"""Each kind of trajectory, as the smallest record that shows it."""

import pytest

from repairer.audit.audit import audit, audit_lines
from repairer.audit.findings import Reference
from repairer.patch.patch import Patch
from repairer.record import events
from repairer.record.events import Critique, Score, Stage, StageResult, ValidationResult
from repairer.record.state import RunState
from repairer.stops import StopReason
from tests.record.samples import proposed, started, stopped

FAILURE = "Failing: 1 test\n\ntest_a\n  AssertionError: assert 8 == 15\n  at t.py:1 in test_a"
START = [
    started(),
    events.BaselineMeasured(("a", "b"), 3, 0, 1, Critique("tests", FAILURE)),
    events.Located(0, (events.SuspectLine("m.py", 1, 1.0),)),
    events.ExpansionStarted(0, 0, "model", ""),
]
HERE, ELSEWHERE = (Patch.between({}, {path: b"x\n"}) for path in ("m.py", "other.py"))


def node(number, parent=0, fixed=0, stage=Stage.TARGETS, critique_text="test_a: KeyError: 1"):
    checks = (StageResult(stage or Stage.TARGETS, stage is None),)
    critique = Critique("tests", critique_text)
    validation = ValidationResult(checks, Score(fixed), critique if stage else None)
    return [proposed(number, parent), events.NodeJudged(number, validation)]


def passing(number, parent=0):
    return node(number, parent, fixed=2, stage=None)


def accepted(number, confidence="high"):
    return events.NodeAccepted(number, confidence, ("It fits the tests.",))


CASES = {
    "clean": ([*passing(1), accepted(1)], None, []),
    "screened unchanged": (
        node(1, critique_text="test_a: AssertionError: assert 8 == 15"),
        None,
        ["never_located?"],
    ),
    "unchanged in full": (node(1, critique_text=FAILURE), None, ["never_located?"]),
    "changed in full": (
        node(1, critique_text=FAILURE.replace("8", "9")),
        None,
        ["never_generated?"],
    ),
    "fix elsewhere": (node(1), Reference(ELSEWHERE, "x"), ["never_located"]),
    "fix here": (node(1), Reference(HERE, "x"), ["never_generated"]),
    "fix dropped": (
        [*node(1), events.NodePruned(1, "no gain")],
        Reference(HERE, "s1"),
        ["pruned_too_early"],
    ),
    "one failed draft": (
        [*node(1), stopped(StopReason.NO_IMPROVEMENT)],
        None,
        ["never_generated?"],
    ),
    "gain outside the beam": (
        [*node(1, fixed=1), events.NodePruned(1, "beam"), stopped(StopReason.REPEATED_STATES)],
        None,
        ["pruned_too_early?", "never_generated?", "stall"],
    ),
    "approving critic": (
        [*node(1), events.NodeReviewed(1, "feedback", "Fine.", 0.9), stopped()],
        None,
        ["never_generated?", "false_critique", "out_of_budget"],
    ),
    "vetoed reference": (
        [*passing(1), events.NodeReviewed(1, "review", "No.", veto=True), *passing(2), accepted(2)],
        Reference(HERE, "s1"),
        ["falsely_accepted?", "false_critique"],
    ),
    "revised for nothing": ([*passing(1), *node(2, 1), accepted(1)], None, ["needless_revision"]),
    "caught": ([*node(1, stage=Stage.SUITE), *passing(2), accepted(2)], None, ["falsely_accepted"]),
    "low confidence": ([*passing(1), accepted(1, "low")], None, ["falsely_accepted?"]),
    "low confidence but right": ([*passing(1), accepted(1, "low")], Reference(HERE, "s1"), []),
}


@pytest.mark.parametrize(("history", "reference", "kinds"), CASES.values(), ids=CASES)
def test_classifies(history, reference, kinds):
    found = audit(RunState.of([*START, *history]), reference, None)
    assert [each.kind if each.sure else f"{each.kind}?" for each in found.findings] == kinds


def test_reports_each_depth_and_a_winner_whose_parent_scored_low():
    history = [*node(1), *node(2, fixed=1), *node(3), events.NodePruned(3, "beam")]
    history += [events.ExpansionStarted(1, 1, "model", ""), *passing(4, 1), accepted(4)]
    lines = "\n".join(audit_lines(audit(RunState.of([*START, *history]), None, None))).split("\n")
    assert [line.split() for line in lines[5:7]] == [list("13321"), list("21110")]
    assert lines[-1] == "  #1: score 0.00, rank 2 of 3 at depth 1, scored low"


def test_a_spent_budget_points_to_a_recheck():
    found = audit(RunState.of([*START, *node(1), stopped()]), None, None)
    assert "`repairer audit --recheck`" in "\n".join(audit_lines(found))
