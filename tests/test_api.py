import json
import os
import pkgutil
import re
import subprocess
import sys
import threading
from pathlib import Path

import click
import pytest

import repairer as library
from repairer.api import FixOptions, VerifyOptions
from repairer.cli.main import cli
from repairer.record.runs import list_runs
from tests.run.project import FILES, FIXED, PATCH
from tests.support.repos import make_repo, read_files, write_files

EXAMPLES = re.findall(
    r"```python\n(.*?)```", (Path(__file__).parents[1] / "docs/library.md").read_text(), re.DOTALL
)


@pytest.fixture
def project(tmp_path, monkeypatch, repairer):
    monkeypatch.setattr(os, "environ", repairer.env | {"REPAIRER_PROPOSER": "history"})
    monkeypatch.chdir(tmp_path)
    return write_files(make_repo(tmp_path / "project", {**FILES, "calc.py": FIXED}), FILES)


def test_the_documented_examples_repair_the_project_and_leave_it_alone(project, capsys):
    plain, own = {}, {}
    exec(EXAMPLES[0], plain)
    assert "+    return width * height" in capsys.readouterr().out
    assert isinstance(plain["result"], library.Result)

    exec(EXAMPLES[1], own)
    assert capsys.readouterr() == ("accepted 2\n", "")
    assert Path(own["result"].patch_file).read_text() == PATCH
    assert len(EXAMPLES) == 2
    assert read_files(project) == {name: text.encode() for name, text in FILES.items()}


def test_a_custom_proposer_is_guarded_and_given_the_critique(project):
    problems = []

    def cheat(problem):
        problems.append(problem)
        if problem.depth == 0:
            yield library.Candidate({"test_calc.py": "def test_oblong():\n    pass\n"})
            yield library.Candidate({"../outside.py": b"x = 1\n"})

    result = library.fix(project, proposer=cheat, runs_dir=project.parent / "runs")

    assert (result.stop_reason, result.patch_file) == ("frontier_empty", None)
    assert result.message.startswith("Your proposer")
    assert problems[0].failing_tests == ("test_calc.py::test_oblong",)
    assert problems[0].suspects[0] == ("calc.py", 2)
    assert "assert 8 == 15" in problems[0].critique
    critiques = " ".join(problem.critique for problem in problems[1:])
    assert "test_calc.py" in critiques and "../outside.py" in critiques
    assert not (project.parent / "outside.py").exists()


def test_a_proposers_exception_reaches_the_caller(project):
    with pytest.raises(TypeError, match="must yield Candidate, not str"):
        library.fix(project, proposer=lambda problem: ["a diff"])


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"max_second": 1}, "did you mean max-seconds"),
        ({"proposer": 3}, "each one of agent, history"),
        ({"proposer": ["model", print]}, "takes the model's place"),
        ({"path": "nowhere"}, "Cannot read the directory"),
    ],
)
def test_bad_input_is_a_result(project, arguments, said):
    result = library.fix(**arguments)
    assert result.stop_reason is library.StopReason.BAD_INPUT
    assert said in result.message


def test_the_import_loads_nothing_and_offers_only_the_public_names():
    code = "import repairer, sys; print([m for m in sys.modules if m.startswith('repairer')])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "['repairer']\n"
    assert all(getattr(library, name).__name__ == name for name in library.__all__)
    assert not hasattr(library, "Engine")


def test_a_function_alone_runs_no_built_in_proposer(project):
    events = []
    result = library.fix(project, proposer=lambda problem: [], on_event=events.append)
    assert result.stop_reason == "frontier_empty"  # The history proposer would have repaired it.
    assert {e["proposer"] for e in events if e["event"] == "expansion_started"} == {"custom"}


def test_resuming_does_not_replace_a_function_with_the_built_in_proposers(project, repairer):
    library.fix(project, proposer=lambda problem: [])
    resumed = repairer("resume", "--json")
    assert resumed.reason == "frontier_empty"
    assert {event["proposer"] for event in resumed.events("expansion_started")} == {"custom"}


def test_a_patch_is_verified_and_applied_and_each_event_is_as_recorded(project, capsys):
    events = []
    verified = library.verify(PATCH, project, on_event=events.append)
    assert verified.stop_reason == "accepted"
    assert events == list(map(json.loads, Path(verified.record).read_bytes().splitlines()))
    assert (project / "calc.py").read_text() != FIXED

    cancel = threading.Event()
    cancel.set()
    assert library.apply(verified, cancel=cancel).stop_reason == "interrupted"
    applied = library.apply(verified, on_event=events.append)
    assert (applied.stop_reason, applied.patch_file) == ("accepted", verified.patch_file)
    assert events[-1] == {"event": "noted", "text": applied.message}
    assert (project / "calc.py").read_text() == FIXED

    again = library.apply(verified.run_id)
    assert again.stop_reason == "bad_input" and "already applied" in again.message
    assert capsys.readouterr() == ("", "")


def test_verify_reads_a_file_and_applies_when_asked(project, tmp_path):
    write_files(tmp_path, {"fix.diff": PATCH})
    result = library.verify(tmp_path / "fix.diff", project, apply=True)
    assert result.message.startswith("Applied the patch to calc.py")
    assert (project / "calc.py").read_text() == FIXED


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda: library.verify(3), "pass text, bytes or a Path"),
        (lambda: library.verify(Path("missing.diff")), "missing.diff"),
        (lambda: library.verify(PATCH, push="no"), "must be True or False"),
        (lambda: library.apply(library.fix(max_second=1)), "no run to apply"),
        (lambda: library.apply("unknown"), "no runs"),
    ],
)
def test_bad_input_to_verify_or_apply_is_a_result(project, call, said):
    result = call()
    assert result.stop_reason is library.StopReason.BAD_INPUT
    assert said in result.message


def test_cancel_ends_a_run_whose_tests_hang(project):
    write_files(project, {"calc.py": "import time\ntime.sleep(3600)\n"})
    cancel = threading.Event()

    def cancel_at_baseline(event):
        if event.get("phase") == "baseline":
            cancel.set()

    result = library.fix(project, test_timeout=3600, on_event=cancel_at_baseline, cancel=cancel)
    assert result.stop_reason == "interrupted"


def test_an_exception_from_on_event_ends_the_run_and_reaches_the_caller(project, repairer):
    with pytest.raises(KeyError, match="no such key"):
        library.fix(project, on_event=lambda event: event["no such key"])
    assert [run.outcome for run in list_runs(repairer.runs_dir)] == ["interrupted"]


@pytest.mark.parametrize(("command", "typed"), [("fix", FixOptions), ("verify", VerifyOptions)])
def test_the_typed_options_are_those_of_the_command(command, typed):
    options = [p for p in cli.commands[command].params if isinstance(p, click.Option)]
    names = {option.name for option in options if not option.hidden}
    for_terminals = {"as_json", "tui", "verbose"}
    assert set(typed.__annotations__) == names - for_terminals - {"proposer"} | {"test_args"}


def test_no_submodule_hides_a_public_name():
    submodules = {module.name for module in pkgutil.iter_modules(library.__path__)}
    assert "verification" in submodules
    assert submodules.isdisjoint(library.__all__)
