"""The commands that read a finished run."""

import json
import shutil
import signal
import subprocess
import sys

import pytest

from tests.cli.inline import inline
from tests.run.project import BUGGY, FILES, FIXED, PATCH
from tests.support.command import Repairer
from tests.support.repos import read_files, write_files

ESCAPE = "\x1b]0;owned\x07"
SECOND_FILE = f"--- /dev/null\n+++ b/notes.py\n@@ -0,0 +1 @@\n+# {ESCAPE}\n"


@pytest.fixture(scope="module")
def finished(tmp_path_factory, lean_python, quickest_sandbox):
    directory = tmp_path_factory.mktemp("records")
    repairer = Repairer(directory / "runs", lean_python, quickest_sandbox)
    files = {"calc.py": BUGGY, f"test_{ESCAPE}.py": FILES["test_calc.py"]}
    done = repairer.verify(PATCH + SECOND_FILE, write_files(directory / "project", files))
    assert done.reason == "accepted", done.result
    return repairer, done


def test_show_runs_and_watch_tell_the_same_story_as_plain_text(finished):
    repairer, done = finished
    shown, watched, listed = inline(repairer, "show"), repairer("watch"), inline(repairer, "runs")
    assert "+    return width * height" in shown.stdout
    assert watched.stdout.endswith(shown.stdout)
    assert done.result["run_id"] in listed.stdout and "accepted (high)" in listed.stdout
    assert inline(repairer, "show", done.result["run_id"][-6:], "--json").result == done.result
    runs = json.loads(inline(repairer, "runs", "--json").stdout)
    assert [run["result"] for run in runs] == [done.result]

    everything = done.stdout + done.stderr + watched.stdout
    assert "\x1b" not in everything and "\x07" not in everything
    assert r"test_\x1b]0;owned" in done.stderr


def test_apply_refuses_stale_files_and_applies_to_fresh_ones(finished, tmp_path):
    repairer, _ = finished
    edited = {"calc.py": BUGGY + "# Newer work.\n"}
    refused = inline(repairer, "apply", "--to", write_files(tmp_path, edited))
    assert refused.status == 2 and "calc.py changed since the snapshot" in refused.stderr
    assert read_files(tmp_path).keys() == {"calc.py"}

    write_files(tmp_path, {"calc.py": BUGGY})
    assert inline(repairer, "apply", "--to", tmp_path).status == 0
    assert (tmp_path / "calc.py").read_text() == FIXED


TERMINATED_AFTER_THE_FIRST_FILE = f"""
import os
from repairer.cli.main import main

def replace(*arguments, real=os.replace):
    real(*arguments)
    os.kill(os.getpid(), {signal.SIGTERM:d})

os.replace = replace
main()
"""


def test_a_signal_in_the_middle_of_an_apply_undoes_it(finished, tmp_path):
    repairer, _ = finished
    write_files(tmp_path, {"calc.py": BUGGY})
    command = [sys.executable, "-c", TERMINATED_AFTER_THE_FIRST_FILE, "apply", "--to", tmp_path]
    done = subprocess.run(command, env=repairer.env, capture_output=True, text=True)
    assert done.returncode == 130 and "undone" in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["calc.py"]
    assert (tmp_path / "calc.py").read_text() == BUGGY


def test_clean_removes_only_what_runs_made(finished, tmp_path):
    repairer, _ = finished
    runs = shutil.copytree(repairer.runs_dir, tmp_path / "runs")
    theirs = {"notes.txt": b"1", "logs/events.jsonl": b"{}\n", "objects/mine": b"2"}
    before = read_files(write_files(runs, theirs))
    env = {"REPAIRER_RUNS_DIR": str(runs), "DOCKER_HOST": f"unix://{tmp_path}/none"}

    assert "Skipped containers" in repairer("clean", env=env).stdout
    assert read_files(runs) == {p: data for p, data in before.items() if "baselines/" not in p}
    assert "Deleted 1 run." in repairer("clean", "--runs", env=env).stdout
    assert read_files(runs) == theirs


def test_an_empty_export_names_the_format_that_needs_no_model(finished):
    exported = inline(finished[0], "export")
    assert exported.stdout == "" and "--format rewards" in exported.stderr
