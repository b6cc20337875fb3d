import json
from xml.etree import ElementTree

import pytest

from repairer.record.runs import find_record
from repairer.stops import Stop
from tests.bench.suites import EDIT, HELD_BACK, TASK, write_suite
from tests.run.project import FILES, FIXED, WRONG
from tests.support.messages_server import MessagesServer, submit


def model_that_needs_a_critique(request):
    """A model that finds the fix only after it sees the test results."""
    if "The tests were run with it" in request.last:
        return submit("calc.py", "width ** height", "width * height")
    return submit("calc.py", "**", "-") if "Revise the patch" in request.last else WRONG


def test_methods_share_their_first_draft_and_a_second_run_costs_nothing(
    command, repairer, tmp_path
):
    task = TASK | {"files": FILES | {"test_more.py": HELD_BACK}, "held_back": ["test_more.py"]}
    passing = {"files": FILES | {"calc.py": FIXED}, "edits": [EDIT | {"old": "width * height"}]}
    passing["edits"][0]["new"] = "height * width"
    suite = write_suite(tmp_path, task, {"id": "no bug", **passing})
    arguments = (suite, "--seeds", 1, "--max-candidates", 2, "--plot", tmp_path / "plot.svg")
    arguments += ("--arms", "one-pass,one-pass-verified,refine-blind,refine")
    with MessagesServer(model_that_needs_a_critique) as server:
        first = command("bench", *arguments, "--json", env=server.environ)
        again = command("bench", *arguments, env=server.environ)

    assert first.exit_code == 0, first.output
    report = json.loads(first.stdout)
    one_pass, verified, blind, refine = report["arms"]
    assert [(t["id"], t["message"][:13]) for t in report["invalid"]] == [
        ("no bug", "No test fails")
    ]
    assert len(server.requests) == 3  # One draft for all four methods, and two revisions.
    assert not any("test_other" in request.text for request in server.requests)
    assert len({method["means"]["drafting_tokens"] for method in report["arms"]}) == 1
    assert [method["wrong"]["value"] for method in report["arms"]] == [1, 0, 0, 0]
    assert [method["means"]["revisions"] for method in report["arms"]] == [0, 0, 1, 1]
    assert blind["success"]["value"] == verified["success"]["value"] == 0
    assert blind["stop_reasons"] == {"candidate_budget": 1}
    assert blind["findings"] == {"never_generated": 1, "out_of_budget": 1}
    assert [refine[key]["value"] for key in ("accepted", "equal", "held_back")] == [1, 1, 1]
    assert refine["gain"]["value"] == 100
    extra = refine["cost_usd"] - one_pass["cost_usd"]
    assert refine["usd_per_point"] == pytest.approx(extra / 100, rel=0.01)
    shared = one_pass["cost_usd"]
    assert report["spent_usd"] == pytest.approx(blind["cost_usd"] + extra, abs=shared / 100)
    assert report["drafts"]["number"] == 1
    runs = {trial["run_id"] for trial in report["trials"]}
    records = [find_record(run, repairer.runs_dir).read_text() for run in runs]
    assert ["the baseline is reused" in record for record in records] == [True] * 3

    assert "| refine            | 1    | 100% (21 to 100) |" in again.stdout
    assert "Spent: $0.00." in again.stdout and "points over one-pass." in again.stdout
    assert "4. refine" in "".join(ElementTree.parse(tmp_path / "plot.svg").getroot().itertext())


def test_a_dry_run_bounds_the_cost_and_runs_nothing(command, tmp_path):
    arms = "one-pass,one-pass-verified,beam:4,keyless/beam"
    suite = write_suite(tmp_path, TASK)
    dry = command("bench", suite, "--arms", arms, "--max-cost", 0.5, "--dry-run", "--json")
    plan = json.loads(dry.stdout)
    assert (plan["runs"], plan["most_usd"]) == (3 * 3, 2 * 3 * 0.5)
    capped = command("bench", suite, "--arms", "model", "--max-total-cost", 7, "--dry-run")
    assert "Most dollars: 7\n" in capped.stdout
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--arms", "keyless/refine"), "no method"),
        (("--arms", "refine:2"), "leave the width out"),
        (("--arms", "beam:0"), "from 1 to 32"),
        (("--arms", "vote"), "set ANTHROPIC_API_KEY"),
        (("--plot", "/no/directory/plot.svg"), "cannot be written"),
        (("--only", "other"), "No task's id matches"),
    ],
)
def test_refuses_before_any_work(command, tmp_path, arguments, message):
    with pytest.raises(Stop, match=message):
        command("bench", write_suite(tmp_path, TASK), *arguments)
