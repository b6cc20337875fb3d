"""`audit --recheck` and `export`, on the records of real searches."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

import repairer as library
from repairer.cli import bench, main
from tests.run.project import FILES, FIXED, PATCH, RIGHT, WRONG
from tests.support.messages_server import MessagesServer, call
from tests.support.repos import write_files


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
