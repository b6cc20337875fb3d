"""The hook of `.pre-commit-hooks.yaml`, run by git and the real pre-commit."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.run.project import BUGGY, FIXED, TESTS
from tests.support.repos import commit, git, write_files

HOOKS = Path(__file__).parents[2] / ".pre-commit-hooks.yaml"


@pytest.fixture
def project(tmp_path):
    # As a local hook it uses this environment, where pre-commit would install another.
    (hook,) = yaml.safe_load(HOOKS.read_text())
    config = {"repos": [{"repo": "local", "hooks": [hook | {"language": "system"}]}]}
    files = {"calc.py": FIXED, "test_calc.py": TESTS, ".pre-commit-config.yaml": yaml.dump(config)}
    git(write_files(tmp_path / "project", files), "init", "--quiet", "--initial-branch=main")
    return tmp_path / "project"


@pytest.fixture
def shell(repairer, project, tmp_path):
    """Runs a command in the project, with the variables that pre-commit gives a Python hook."""
    env = {name: value for name, value in repairer.env.items() if not name.startswith("GIT_")}
    env |= {
        "PATH": f"{sys.prefix}/bin{os.pathsep}{env['PATH']}",
        "VIRTUAL_ENV": sys.prefix,
        "PRE_COMMIT_HOME": str(tmp_path / "pre-commit"),
        "GIT_CONFIG_GLOBAL": str(tmp_path / "gitconfig"),
    }
    write_files(tmp_path, {"gitconfig": "[user]\nname = Test\nemail = test@example.invalid\n"})

    def run(command):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.run(command, shell=True, cwd=project, env=env, text=True, **pipes)

    return run


def test_a_commit_is_judged_by_what_is_staged(shell, project):
    assert shell(f"pre-commit validate-manifest {HOOKS} && pre-commit install").returncode == 0
    first = shell("git add . && git commit -m Start")
    assert first.returncode == 0, first.stdout

    git(write_files(project, {"calc.py": BUGGY}), "add", "calc.py")
    write_files(project, {"calc.py": FIXED})
    refused = shell("git commit -m Break")
    assert refused.returncode == 1 and "test_oblong" in refused.stdout
    assert (project / "calc.py").read_text() == FIXED

    write_files(project, {"calc.py": FIXED + "\n\nUNIT = 1\n"})
    accepted = shell("git commit --all -m Extend")
    assert accepted.returncode == 0, accepted.stdout


def test_a_push_is_judged_by_its_commits(shell, project, tmp_path):
    git(tmp_path, "init", "--quiet", "--bare", "remote")
    git(project, "remote", "add", "origin", str(tmp_path / "remote"))
    commit(project, {})
    first = shell("pre-commit install --hook-type pre-push && git push origin main")
    assert first.returncode == 0, first.stdout

    commit(project, {"calc.py": BUGGY})
    commit(project, {"README.md": "Areas."})
    refused = shell("git push origin main")
    assert refused.returncode == 1 and "test_oblong" in refused.stdout
