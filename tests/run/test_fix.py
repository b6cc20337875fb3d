from pathlib import Path

import pytest

from tests.run.project import FILES, FIXED, RIGHT, WRONG, containers_of
from tests.support.environments import make_venv, site_packages
from tests.support.messages_server import KEY, MessagesServer
from tests.support.repos import commit, git, make_repo, read_files, write_files

DEMO = Path(__file__).parents[2] / "tasks/demo"


def test_a_wrong_patch_s_failure_reaches_the_model_and_its_revision_is_accepted(repairer, project):
    with MessagesServer([WRONG, RIGHT]) as server:
        done = repairer.fix(project, "--proposer", "model", "--apply", env=server.environ)

    assert (done.status, done.reason, done.result["candidates"]) == (0, "accepted", 2)
    assert "243" not in server.requests[0].text
    assert "243" in server.requests[1].last  # What the wrong patch made of area(3, 5).
    assert (project / "calc.py").read_text() == FIXED
    assert done.result["cost_usd"] > 0
    assert done.events()[-1]["event"] == "run_stopped"
    kept = b"".join(read_files(repairer.runs_dir).values())
    assert KEY.encode() not in kept + done.stdout.encode() + done.stderr.encode()


def test_the_demo_is_repaired_in_docker(repairer, docker_client):
    process = repairer.start("fix", DEMO, "--json", "--sandbox", "docker")
    done = repairer.finish(process)
    assert b"+        if quantity >= minimum:" in done.patch
    assert "No ANTHROPIC_API_KEY" in done.stderr
    assert containers_of(docker_client, process) == []


def test_a_partial_fix_is_kept_and_plainly_marked(repairer, project):
    write_files(project, {"test_more.py": "def test_hopeless():\n    assert 1 == 2\n"})
    with MessagesServer([RIGHT]) as server:
        done = repairer.fix(
            project, "--proposer", "model", "--max-candidates", 1, env=server.environ
        )
    assert (done.status, done.reason, done.result["patch_file"]) == (1, "candidate_budget", None)
    assert "test_hopeless" in done.result["critique"]
    assert Path(done.result["partial_patch_file"]).read_text().startswith("NOT VERIFIED")
    assert repairer("apply").status == 2
    git(project, "apply", done.result["partial_patch_file"])
    assert (project / "calc.py").read_text() == FIXED


def test_a_missing_dependency_stops_the_run_before_any_model_call(repairer, project):
    write_files(project, {"conftest.py": "import leftpad\n"})
    with MessagesServer([RIGHT]) as server:
        done = repairer.fix(project, env=server.environ)
    assert (done.status, done.reason, server.requests) == (3, "environment_broken", [])
    assert "'leftpad'" in done.result["message"]


def test_a_dry_run_shows_the_first_prompt_and_spends_nothing(repairer, project):
    with MessagesServer([RIGHT]) as server:
        done = repairer("fix", project, "--dry-run", env=server.environ)
    assert (done.status, server.requests) == (0, [])
    assert "return width + height" in done.stdout
    assert "Plan: " in done.stderr


def test_nothing_to_repair_is_told_from_flakiness(repairer, project):
    write_files(project, {"calc.py": FIXED})
    done = repairer.fix(project)
    assert (done.status, done.reason) == (0, "already_passing")

    seeded = "import os\n\ndef test_moody():\n    assert os.environ['PYTHONHASHSEED'] != '0'\n"
    done = repairer.fix(write_files(project, {"test_moody.py": seeded}))
    assert (done.status, done.reason) == (1, "flaky_only")
    assert "test_moody" in done.result["message"]


@pytest.mark.parametrize(
    ("files", "options", "words"),
    [
        (FILES, ("--protect", "calc.py"), "protected. calc.py"),
        ({"test_a.py": "def test():\n    undefined\n"}, (), "raised in test code (test_a.py)"),
        (
            {
                "mode.py": "import os\ndef mode():\n    return os.environ['NO_SUCH_MODE']\n",
                "test_a.py": "import mode\ndef test():\n    assert len(mode.mode()) == 39\n",
            },
            ("--max-candidates", "2"),
            "pass --env NO_SUCH_MODE",
        ),
    ],
)
def test_the_obstacle_takes_the_place_of_general_advice(repairer, tmp_path, files, options, words):
    done = repairer.fix(write_files(tmp_path / "project", files), *options)
    assert done.status == 1
    assert words in done.result["message"]
    assert "ANTHROPIC_API_KEY" not in done.result["message"]


def test_a_breaking_change_to_a_protected_file_is_named(repairer, tmp_path):
    test = "import warnings\ndef test():\n    warnings.warn('old')\n"
    repo = make_repo(tmp_path / "repo", {"pytest.ini": "[pytest]\n", "test_a.py": test})
    commit(repo, {"pytest.ini": "[pytest]\nfilterwarnings = error\n"}, "Be strict")
    assert "(Be strict), which changed pytest.ini" in repairer.fix(repo).result["message"]


def test_a_command_without_a_report_is_told_to_write_one(repairer, tmp_path):
    done = repairer.fix(write_files(tmp_path / "project", FILES), "--test-cmd", "false")
    assert done.result["message"].endswith("pass --junit-xml.")


def test_a_namespace_package_that_a_pth_file_makes_keeps_its_installed_parts(repairer, tmp_path):
    test = "from space import ours, theirs\n\n\ndef test_it():\n    assert ours.A == theirs.A\n"
    repo = make_repo(tmp_path / "repo", {"space/ours.py": "A = 1\n", "test_space.py": test})
    python = make_venv(tmp_path / "venv")
    spec = f"importlib.machinery.PathFinder.find_spec('space', [{str(repo)!r}])"
    line = "import sys, importlib.util, importlib.machinery; "
    line += f"sys.modules['space'] = importlib.util.module_from_spec({spec})"
    write_files(
        site_packages(tmp_path / "venv"), {"space/theirs.py": "A = 1\n", "a-nspkg.pth": line}
    )
    assert repairer.fix(repo, "--python", python).reason == "already_passing"
