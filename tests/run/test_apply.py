"""After any accepted run, `apply` gives what `git apply fix.patch` gives."""

import shutil
from pathlib import Path

import pytest

from repairer.patch.patch import Patch
from repairer.patch.render import render
from repairer.record.log import UNMASKED_NAME
from tests.run.project import BUGGY, FILES, FIXED, PATCH, TESTS
from tests.support.repos import git, make_repo, read_files, write_files

SECRET = "not-a-real-token"
ENV = {"GITLAB_TOKEN": SECRET}
WITH_SECRET = BUGGY.replace("height\n", f"height  # {SECRET}\n")


def apply_both_ways(repairer, done, top, directory="."):
    """Return the files after `apply`, which must be those after `git apply`."""
    assert done.reason == "accepted", done.result
    assert SECRET not in Path(done.result["record"]).read_text()
    copy = shutil.copytree(top, top.with_name("copy"))
    git(copy / directory, "apply", done.result["patch_file"])
    applied = repairer("apply", done.result["run_id"])
    assert applied.status == 0, applied.stderr
    assert read_files(top) == read_files(copy)
    return read_files(top / directory)


@pytest.mark.parametrize(
    "source",
    [
        WITH_SECRET.encode(),
        ("\ufeff" + WITH_SECRET).replace("\n", "\r\n").rstrip().encode(),
        f"# coding: latin-1\n{WITH_SECRET.rstrip()} é [secret]\n".encode("latin-1"),
    ],
    ids=["plain", "BOM, CRLF and no last newline", "Latin-1"],
)
def test_after_fix(repairer, tmp_path, source):
    top = make_repo(tmp_path / "project", {"calc.py": source, "test_calc.py": TESTS})
    files = apply_both_ways(repairer, repairer.fix(top, env=ENV), top)
    assert files["calc.py"] == source.replace(b"+", b"*")


@pytest.mark.parametrize("directory", [".", "lib"])
def test_after_verify_of_every_kind_of_change(repairer, tmp_path, directory):
    before = {path: text.encode() for path, text in FILES.items()} | {"old/é x.txt": b"gone\n"}
    changes = {
        "calc.py": f"{FIXED}# {SECRET}\n".encode(),
        "old/é x.txt": None,
        "new/__init__.py": b"",
        f"new/{SECRET}.txt": b"caf\xe9\r\nno end",
    }
    write_files(tmp_path / "project" / directory, before)
    top = make_repo(tmp_path / "project", {})
    given = render(Patch.between(before, changes), before, "" if directory == "." else "lib/")
    files = apply_both_ways(
        repairer, repairer.verify(given, top / directory, env=ENV), top, directory
    )
    assert {path: files.get(path) for path in changes} == changes


def test_after_resume(repairer, tmp_path):
    top = make_repo(tmp_path / "project", {"calc.py": WITH_SECRET, "test_calc.py": TESTS})
    record = Path(repairer.fix(top, env=ENV).result["record"])
    # As if the run had been killed just before it chose its patch.
    record.write_text(record.read_text().partition('{"event":"node_selected"')[0])
    record.with_name("fix.patch").unlink()

    unmasked = record.with_name(UNMASKED_NAME).rename(tmp_path / UNMASKED_NAME)
    refused = repairer("resume", "--json")
    assert refused.reason == "bad_input" and "a secret masked" in refused.result["message"]

    unmasked.rename(record.with_name(UNMASKED_NAME))
    files = apply_both_ways(repairer, repairer("resume", "--json", env=ENV), top)
    assert files["calc.py"].decode() == WITH_SECRET.replace("+", "*")


def test_an_edited_patch_file_is_refused_and_a_moved_one_is_not_needed(repairer, project):
    patch_file = Path(repairer.verify(PATCH, project).result["patch_file"])
    write_files(patch_file.parent, {patch_file.name: PATCH.replace("width * height", "15")})
    assert "not the patch that was verified" in repairer("apply").stderr
    assert (project / "calc.py").read_text() == BUGGY

    patch_file.unlink()
    assert repairer("apply").status == 0
    assert (project / "calc.py").read_text() == FIXED
