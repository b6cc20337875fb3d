"""Comparing a snapshot with its commit, without git's filters."""

import hashlib

from repairer.patch.patch import Patch
from repairer.workspace.committed import CommittedFiles
from repairer.workspace.git import ScratchRepository
from repairer.workspace.snapshot import take_snapshot
from tests.support.repos import git, make_repo, write_files

LARGE = b"\0weights"
POINTER = (
    f"version https://git-lfs.github.com/spec/v1\noid sha256:{hashlib.sha256(LARGE).hexdigest()}\n"
)


def test_only_what_a_fresh_checkout_would_lack_is_a_difference(tmp_path):
    committed = {"a.py": "1\n", "b.py": "2\n", "c.sh": "", "dos.py": "3\n", "model.bin": POINTER}
    root = make_repo(tmp_path / "repo", committed | {".gitignore": "_version.py\n"})
    make_repo(root / "vendor", {"v.py": ""})
    git(root, "add", "--no-warn-embedded-repo", "vendor")
    git(root, "commit", "--quiet", "--message=Add a submodule")

    def compare():
        snapshot = take_snapshot(root, tmp_path / "runs/run")
        return CommittedFiles(ScratchRepository(tmp_path / "git", root), snapshot.commit, snapshot)

    write_files(root, {"dos.py": "3\r\n", "model.bin": LARGE, "_version.py": ""})
    clean = compare()
    assert clean.differences() == []
    assert (clean["dos.py"], clean.as_stored("dos.py", b"4\r\n")) == (b"3\r\n", b"4\n")
    as_built = dict(clean.snapshot(tmp_path / "runs/run"))
    assert as_built["model.bin"] == LARGE and {"_version.py", "vendor/v.py"} < as_built.keys()

    write_files(root, {"a.py": "one\n", "b.py": None, "new.py": ""})
    (root / "c.sh").chmod(0o755)
    (root / "link").symlink_to("a.py")
    (root / "empty").mkdir()
    dirty = compare()
    assert dirty.differences() == ["a.py", "b.py", "c.sh", "empty", "link", "new.py"]
    edit = Patch.between({"a.py": b"one\n"}, {"a.py": b"two\n"})
    assert dirty.carry_over(edit) is None
    restored = dirty.snapshot(tmp_path / "runs/run")
    assert dict(restored) == as_built
    assert not (restored.links or restored.executables or restored.empty_folders)
