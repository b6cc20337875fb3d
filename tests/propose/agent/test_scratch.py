import os
import subprocess

import pytest

from repairer.patch.patch import Patch, PatchedFiles
from repairer.propose.agent.scratch import ScratchCopy
from repairer.workspace.snapshot import take_snapshot


@pytest.fixture
def project(tmp_path):
    return tmp_path / "project"


@pytest.fixture
def copy_of(tmp_path, project):
    def copy_of(files, links=None, patched=None):
        write(project, files)
        for path, target in (links or {}).items():
            (project / path).symlink_to(target)
        subprocess.run("git init -q && git add -Af", shell=True, cwd=project, check=True)
        snapshot = take_snapshot(project, tmp_path / "runs" / "run")
        (tmp_path / "copy").mkdir()
        patch = Patch.between(snapshot, patched or {})
        return ScratchCopy(tmp_path / "copy", PatchedFiles(snapshot, patch), snapshot)

    return copy_of


def write(directory, files):
    for path, text in files.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_text(text)


def test_secrets_and_settings_for_agents_are_neither_copied_nor_seen_as_deleted(copy_of):
    withheld = (".claude/settings.json", "lib/.Codex/hooks.json", ".mcp.json", "CLAUDE.md", ".env")
    copy = copy_of(
        {"a.py": "", "hooks/x": "", **dict.fromkeys(withheld, "x")}, {".gemini": "hooks"}
    )
    found = {str(path.relative_to(copy.directory)) for path in copy.directory.glob("*")}
    assert found == {".git", "a.py", "hooks"}
    assert copy.changes() == {}


def test_edits_additions_and_deletions_count_and_leftovers_do_not(copy_of):
    copy = copy_of({"a.py": "a", "b.py": "b", "c.py": "c", ".gitignore": "*.out\n"})
    leftovers = ("run.out", "__pycache__/a.pyc", ".aider.chat.history.md", ".claude/x.json", ".env")
    write(copy.directory, {"a.py": "new", "new/d.py": "d", **dict.fromkeys(leftovers, "x")})
    (copy.directory / "b.py").unlink()
    assert copy.changes() == {"a.py": b"new", "b.py": None, "new/d.py": b"d"}


def test_the_copy_has_the_nodes_patch_as_a_clean_commit(copy_of):
    copy = copy_of({"a.py": "a"}, patched={"a.py": b"patched"})
    shown = subprocess.check_output(["git", "show", "HEAD:a.py"], cwd=copy.directory)
    assert (shown, copy.changes()) == (b"patched", {})


def test_nothing_leads_out_of_the_copy(copy_of, tmp_path):
    write(tmp_path / "outside", {"b.py": "private"})
    links = {"in": "a.py", "out": tmp_path / "outside", "via": "out/b.py", "up": "../outside"}
    patched = {"up/planted.py": b"x", "../escaped.py": b"x"}
    copy = copy_of({"a.py": "a", "lib/b.py": "b"}, links, patched)
    assert [path.name for path in copy.directory.iterdir() if path.is_symlink()] == ["in"]
    assert os.listdir(tmp_path / "outside") == ["b.py"]
    assert not (tmp_path / "escaped.py").exists()

    (copy.directory / "lib/b.py").unlink()
    (copy.directory / "lib").rmdir()
    (copy.directory / "lib").symlink_to(tmp_path / "outside")
    assert copy.changes() == {"lib/b.py": None}
