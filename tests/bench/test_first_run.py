"""The benchmark that runs a bare `repairer fix` on local clones."""

import json
import os
import subprocess
import sys

import pytest

from benchmarks import first_run
from benchmarks.first_run import Blame, Match, Project
from tests.support.repos import git, make_repo, write_files

GOOD = "def low(a):\n    return a - 1\n\n\ndef high(a):\n    return a + 1\n"
BROKEN = GOOD.replace("- 1", "- 2").replace("+ 1", "+ 2")
TEST = "from bounds import *\n\n\ndef test_bounds():\n    assert (low(5), high(5)) == (4, 6)\n"


@pytest.fixture
def project(tmp_path):
    repo = make_repo(tmp_path / "bounds", {"bounds.py": GOOD, "test_bounds.py": TEST})
    write_files(repo, {"bounds.py": BROKEN})
    git(repo, "commit", "--all", "--message=Tidy up")
    breaking_commit = git(repo, "rev-parse", "HEAD").strip()
    write_files(repo, {"README": "Bounds\n"})
    git(repo, "add", "README")
    git(repo, "commit", "--message=Add a README")
    return Project(repo, breaking_commit)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"bounds.py": GOOD}, Match.EXACT),
        ({"bounds.py": GOOD.replace("a + 1", "(a+1)  # Next.")}, Match.SAME_AST),
        ({"bounds.py": BROKEN.replace("- 2", "- 1")}, Match.PART),
        ({"bounds.py": GOOD.replace("a + 1", "1 + a")}, Match.OTHER),
        ({"bounds.py": GOOD, "README": "More\n"}, Match.OTHER),
    ],
)
def test_compares_a_patch_with_the_revert(project, tmp_path, files, expected):
    write_files(project.path, files)
    patch_file = tmp_path / "fix.patch"
    patch_file.write_text(git(project.path, "diff"))
    assert first_run.compare_with_revert(project, patch_file) is expected


def test_checks_the_commit_that_the_result_blames(project):
    assert first_run.check_blame(project, {"commit": project.breaking_commit}) is Blame.RIGHT
    assert first_run.check_blame(project, {"commit": "0" * 40}) is Blame.WRONG
    assert first_run.check_blame(project, None) is Blame.NOT_GIVEN


def test_withholds_keys_settings_and_the_active_environment(monkeypatch):
    variables = {"ANTHROPIC_API_KEY": "fake", "REPAIRER_JOBS": "1", "VIRTUAL_ENV": "/venv"}
    monkeypatch.setattr(os, "environ", {**variables, "PATH": "/venv/bin:/bin", "LANG": "C"})
    assert first_run.bare_environment() == {"PATH": "/bin", "LANG": "C"}


def test_repairs_a_fresh_clone_and_keeps_the_run(project, tmp_path, lean_python, quickest_sandbox):
    (tmp_path / "bounds.json").write_text(json.dumps({"broken_by": project.breaking_commit}))
    out = tmp_path / "out"
    command = [sys.executable, first_run.__file__, project.path, "--out", out, "--"]
    command += ["--python", lean_python, "--sandbox", quickest_sandbox, "--since", "HEAD~2"]
    env = {**os.environ, "XDG_CACHE_HOME": str(tmp_path / "cache")}
    done = subprocess.run(command, capture_output=True, text=True, check=True, env=env)

    row = json.loads((out / "results.jsonl").read_text())
    assert (row["project"], row["stop_reason"], row["patch"]) == ("bounds", "accepted", "exact")
    assert "Patch: 1 exact" in done.stdout
    assert "+    return a + 1" in (out / "bounds/fix.patch").read_text()
    assert (out / "bounds/stderr.txt").exists()
    assert list((out / "bounds/runs").rglob("events.jsonl"))
