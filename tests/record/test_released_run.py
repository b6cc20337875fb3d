"""A run directory that release a75ca63 wrote still opens whole.

In that run, a scripted model read a file, wrote a wrong patch, and revised it into the fix. Only
the absolute paths were changed afterwards. Never regenerate it.
"""

import json
import shutil
from pathlib import Path

import msgspec
import pytest

from repairer.record.events import Stage
from repairer.record.log import RecordReader, load_state
from repairer.record.runs import list_runs
from repairer.record.state import Status
from tests.support.repos import write_files

RUNS = Path(__file__).parent / "data/runs-a75ca63"
RUN_ID = "20261226-104648-74647a"
LOG = RUNS / RUN_ID / "events.jsonl"
STORED = [json.loads(line) for line in LOG.read_bytes().splitlines()]
FIX = "return price * quantity"


@pytest.fixture
def released(repairer):
    """The command line, with a copy of the run in its runs directory."""
    shutil.copytree(RUNS, repairer.runs_dir, dirs_exist_ok=True)
    return repairer


def assert_contains(actual, stored):
    """Assert that every stored value is there. Fields that were added since are allowed."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_contains(actual[key], value)
    elif isinstance(stored, list):
        for actual_item, stored_item in zip(actual, stored, strict=True):
            assert_contains(actual_item, stored_item)
    else:
        assert actual == stored


def test_every_event_and_field_is_read():
    assert_contains(json.loads(msgspec.json.encode(RecordReader(LOG).read())), STORED)


def test_the_state_is_replayed():
    state = load_state(LOG)
    _, draft, revision = state.nodes.values()
    assert state.targets == ("test_prices.py::test_total",)
    assert (draft.status, revision.status) == (Status.UNCHANGED, Status.ACCEPTED)
    assert (revision.parent, state.best) == (draft, revision)
    assert "assert -1 == 12" in draft.critique.text
    assert revision.validation.stages[-1].stage is Stage.CONTROL
    assert FIX.encode() in revision.patch.contents(state.sources)["prices.py"]
    calls = [(call.asked.purpose, call.tools[0].name) for call in state.calls.values()]
    assert calls == [("draft", "read_file"), ("draft", "submit_edits"), ("revise", "submit_edits")]
    assert (state.candidates, state.tokens) == (2, 3399)
    assert state.cost_usd == pytest.approx(0.008438, abs=1e-6)


def test_it_is_listed():
    assert [(run.directory.name, run.outcome) for run in list_runs(RUNS)] == [(RUN_ID, "accepted")]


@pytest.mark.parametrize("report_format", ["text", "markdown", "json", "html"])
def test_it_is_shown(released, report_format):
    shown = released("show", RUN_ID, "--format", report_format)
    assert shown.status == 0, shown.stderr
    assert FIX in shown.stdout
    assert "The total is a product." in shown.stdout


def test_its_result_is_shown(released):
    result = released("show", RUN_ID, "--json").result
    stored = dict(STORED[-1]["result"])
    for moved in ("patch_file", "record"):
        assert Path(result[moved]).name == Path(stored.pop(moved)).name
    assert_contains(result, stored)


def test_its_patch_is_applied(released, tmp_path):
    source = load_state(LOG).sources["prices.py"].decode()
    project = write_files(tmp_path / "shop", {"prices.py": source})
    applied = released("apply", RUN_ID, "--to", project)
    assert applied.status == 0, applied.stderr
    assert (project / "prices.py").read_text() == source.replace("return price + quantity", FIX)
