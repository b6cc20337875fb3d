"""The git repository that tests find in the sandbox."""

import os
import shutil
from contextlib import closing

import pytest

from repairer.workspace import git_copy
from repairer.workspace.snapshot import take_snapshot
from repairer_sandboxes.client import Project
from repairer_sandboxes.docker import DockerSandbox
from repairer_sandboxes.local import BubblewrapSandbox, ProcessSandbox
from repairer_sandboxes.pool import Pool
from repairer_sandboxes.protocol import Access
from tests.sandboxes.helpers import LIMITS, snippet
from tests.support.repos import git, make_repo, write_files

QUESTIONS = [
    "ls-files --stage",
    "describe --tags --long --dirty",
    "log -1",
    "status --short --branch --untracked-files=all .",
    "rev-parse --show-prefix --is-shallow-repository",
    "rev-list --count HEAD",
    "diff HEAD",
]


def commit(repo, files):
    write_files(repo, files)
    git(repo, "add", "--all")
    git(repo, "commit", "--quiet", "--message=Change")


@pytest.fixture
def repo(tmp_path):
    files = {".gitignore": "*.gen.py\n", "old.txt": "a secret", "lib/shop.py": "price = 1\n"}
    repo = make_repo(tmp_path / "repo", files)
    git(repo, "tag", "--annotate", "--message=Release", "v1.0")
    commit(repo, {"old.txt": None, "README": "Shop\n", "lib/shop.py": "price = 2\n"})
    return repo


def start_work(directory):
    write_files(directory, {"staged.py": "a = 1\n", "untracked.py": "", "made.gen.py": ""})
    git(directory, "add", "staged.py")
    write_files(directory, {"staged.py": "a = 2\n"})


def pool_for(directory, sandbox, runs):
    snapshot = take_snapshot(directory, runs / "run")
    project = Project(snapshot, repository=git_copy.copy_repository(snapshot))
    return closing(Pool(sandbox, project, size=1))


@pytest.fixture
def plain_pool(host, tmp_path):
    return lambda directory: pool_for(directory, ProcessSandbox(host, LIMITS), tmp_path / "runs")


def shell(pool, script):
    return snippet(pool, f"import subprocess; subprocess.run({script!r}, shell=True)")


def assert_same_answers(pool, directory):
    expected = "".join(git(directory, *question.split()) for question in QUESTIONS)
    assert shell(pool, "; ".join(f"git {question}" for question in QUESTIONS)) == expected.strip()


@pytest.mark.parametrize("subdirectory", ["", "lib"])
@pytest.mark.parametrize("kind", ["docker", "bubblewrap", "process"])
def test_git_answers_as_in_the_checkout_whatever_an_earlier_test_did(
    request, kind, subdirectory, repo, host, tmp_path
):
    directory = repo / subdirectory
    start_work(directory)
    # As a `.venv` is. The engine then creates the directories above.
    (directory / "mounted").mkdir()
    access = Access(mounts=(directory / "mounted",))
    if kind == "docker":
        request.getfixturevalue("docker_client")
        sandbox = DockerSandbox.from_host(host, str(directory), LIMITS, access)
    elif kind == "bubblewrap":
        request.getfixturevalue("needs_bubblewrap")
        sandbox = BubblewrapSandbox(host, str(directory), LIMITS, access)
    else:
        sandbox = ProcessSandbox(host, LIMITS)
    with pool_for(directory, sandbox, tmp_path / "runs") as pool:
        assert_same_answers(pool, directory)
        change = "git add . && git tag v2 && echo done"
        assert shell(pool, change) == "done"
        assert shell(pool, 'rm -r "$(git rev-parse --git-dir)"') == ""
        assert_same_answers(pool, directory)


def test_files_outside_the_project_do_not_count_as_deleted(repo, plain_pool):
    with plain_pool(repo / "lib") as pool:
        assert shell(pool, "git status --short; git check-ignore new.gen.py") == "new.gen.py"


def test_a_shallow_clone(repo, tmp_path, plain_pool):
    git(repo, "tag", "v1.1")
    git(tmp_path, "clone", "--quiet", "--depth=1", repo.as_uri(), "clone")
    git(tmp_path / "clone", "checkout", "--quiet", "--detach")
    with plain_pool(tmp_path / "clone") as pool:
        assert_same_answers(pool, tmp_path / "clone")


def test_a_linked_worktree(repo, tmp_path, plain_pool):
    git(repo, "worktree", "add", "--quiet", "-b", "topic/one", "../linked", "v1.0")
    start_work(tmp_path / "linked")
    with plain_pool(tmp_path / "linked") as pool:
        assert_same_answers(pool, tmp_path / "linked")


def test_a_repository_of_sha256_objects(tmp_path, plain_pool):
    git(tmp_path, "init", "--quiet", "--object-format=sha256", "new")
    commit(tmp_path / "new", {"a.py": ""})
    git(tmp_path / "new", "tag", "v1")
    with plain_pool(tmp_path / "new") as pool:
        assert_same_answers(pool, tmp_path / "new")


def test_a_large_repository_becomes_shallow_and_keeps_its_status(repo, plain_pool, monkeypatch):
    monkeypatch.setattr(git_copy, "MAX_COMMITS", 1)
    monkeypatch.setattr(git_copy, "MAX_BLOB_BYTES", 0)
    with plain_pool(repo) as pool:
        answer = shell(pool, "git status --short; git tag; git log --format=%s")
        assert answer == "Change"


def test_it_has_no_remote_hook_deleted_file_or_later_commit(repo, tmp_path, plain_pool):
    git(repo, "remote", "add", "origin", "https://user:password@example.invalid/shop")
    commit(repo, {"later.py": ""})
    git(repo, "tag", "v2.0")
    git(repo, "reset", "--quiet", "--hard", "HEAD~")
    write_files(repo, {".git/hooks/pre-commit": "#!/bin/sh\n"})
    with plain_pool(repo) as pool:
        assert shell(pool, "git remote; git tag; grep -r password .git") == "v1.0"
        assert "hooks" not in shell(pool, "ls .git")
        assert "a secret" not in shell(pool, "git cat-file --batch-all-objects --batch")


def test_copying_runs_no_program_that_the_repository_names(repo, tmp_path):
    program = write_files(tmp_path, {"mark": f"#!/bin/sh\ntouch {tmp_path}/ran\n"}) / "mark"
    os.chmod(program, 0o755)
    for hook in ("post-index-change", "reference-transaction"):
        shutil.copy(program, repo / ".git/hooks" / hook)
    for setting in ("core.fsmonitor", "core.pager", "filter.x.clean", "diff.external"):
        git(repo, "config", setting, str(program))
    write_files(repo, {".gitattributes": "* filter=x\n", "README": "Changed\n"})
    copy = git_copy.copy_repository(take_snapshot(repo, tmp_path / "runs/run"))
    assert not (tmp_path / "ran").exists()
    assert b"mark" not in copy.files["config"]


def test_a_plain_directory_has_none(tmp_path):
    directory = write_files(tmp_path / "plain", {"a.py": ""})
    assert git_copy.copy_repository(take_snapshot(directory, tmp_path / "runs/run")) is None
