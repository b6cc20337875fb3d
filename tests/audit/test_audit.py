"""`audit --recheck` and `export`, on the records of real searches."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

import repairer as library
from repairer.audit.audit import Reference, audit, audit_lines
from repairer.cli import bench, main
from repairer.patch.patch import Patch
from repairer.record import events
from repairer.record.events import Critique, Score, Stage, StageResult, ValidationResult
from repairer.record.state import RunState
from repairer.stops import StopReason
from tests.record.samples import proposed, started, stopped
from tests.run.project import FILES, FIXED, PATCH, RIGHT, WRONG
from tests.support.messages_server import MessagesServer, call
from tests.support.repos import write_files

FAILURE = "Failing: 1 test\n\ntest_a\n  AssertionError: assert 8 == 15\n  at t.py:1 in test_a"
START = [
    started(),
    events.BaselineMeasured(("a", "b"), 3, 0, 1, Critique("tests", FAILURE)),
    events.Located(0, (events.SuspectLine("m.py", 1, 1.0),)),
    events.ExpansionStarted(0, 0, "model", ""),
]
HERE, ELSEWHERE = (Patch.between({}, {path: b"x\n"}) for path in ("m.py", "other.py"))


@pytest.fixture
def project(tmp_path, monkeypatch, repairer):
    monkeypatch.setattr("os.environ", dict(repairer.env))
    monkeypatch.setattr(bench, "on_ending_signal", lambda action: None)
    return write_files(tmp_path / "project", FILES)


def output(command, *arguments):
    done = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_a_recheck_finds_the_repair_that_the_budget_left_untested(project, tmp_path):
    def both(problem):
        return [library.Candidate({"calc.py": text}) for text in (FIXED.replace("*", "-"), FIXED)]

    record = Path(library.fix(project, proposer=both, max_candidates=1).record)
    before = record.read_bytes()
    write_files(tmp_path, {"right.patch": PATCH, "project/calc.py": None})

    (found,) = output(main.audit, "--json", "--recheck", "--reference", tmp_path / "right.patch")

    assert [each["kind"] for each in found["findings"]] == ["out_of_budget"]
    assert (found["recheck"]["cause"], found["recheck"]["unreached"]) == ("budget", [2])
    assert record.read_bytes() == before
    assert output(main.export) == []


def test_exports_the_winning_branch_and_every_trajectory(project, monkeypatch):
    def model(request):
        if "Do not edit yet" in request.last:
            return "1. It should be a power.\n2. It should be a product."
        if "a power" in request.text.split('of="your diagnosis">')[1].split("</data")[0]:
            return WRONG
        return call("read_file", path="calc.py") if len(request.body["messages"]) == 1 else RIGHT

    with MessagesServer(model) as server:
        for name, value in server.environ.items():
            monkeypatch.setenv(name, value)
        assert library.fix(project, proposer="model", branching=2).confidence == "high"

    (example,) = output(main.export, "--all")
    roles = [message["role"] for message in example["messages"]]
    assert roles == ["system", "user", "assistant", "tool", "assistant"]
    (last,) = example["messages"][-1]["tool_calls"]
    assert json.loads(last["function"]["arguments"])["edits"][0]["new"] == "width * height"
    assert "submit_edits" in [tool["function"]["name"] for tool in example["tools"]]

    lost, won = sorted(output(main.export, "--format", "rewards"), key=lambda t: t["reward"])
    assert [(t["reward"], t["accepted"]) for t in (lost, won)] == [(0, False), (1, True)]
    assert won["steps"][0]["diff"] == PATCH
    assert "width ** height" in json.dumps(lost["steps"][0]["messages"][-1])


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
