import errno
import itertools
import os
import shutil
import signal
from pathlib import Path

import pytest

from repairer.patch.patch import FileChange, Hunk, Patch
from repairer.stops import Stop, StopReason
from repairer.workspace import apply
from repairer.workspace.apply import apply_patch
from repairer.workspace.snapshot import load_snapshot, take_snapshot
from tests.support.repos import read_files, write_files

BEFORE = {
    "a.py": b"x = 1\r\ny = 2",
    "pkg/b.py": b"one\n",
    "old/only.py": b"gone\n",
    "becomes_folder": b"file\n",
    "becomes_file/inner": b"inner\n",
}
CHANGED = {
    "a.py": b"x = 3\r\ny = 2",
    "pkg/b.py": b"two\n",
    "old/only.py": None,
    "becomes_folder": None,
    "becomes_folder/deep/new.py": b"",
    "becomes_file/inner": None,
    "becomes_file": b"file\n",
}
AFTER = {path: data for path, data in (BEFORE | CHANGED).items() if data is not None}
PATCH = Patch.between(BEFORE, CHANGED)


@pytest.fixture
def root(tmp_path):
    return write_files(tmp_path / "project", BEFORE)


@pytest.fixture
def snapshot(root, tmp_path):
    return take_snapshot(root, tmp_path / "runs" / "1")


def everything(root):
    return read_files(root), {path: path.lstat().st_mode for path in root.rglob("*")}


def refusal(patch, snapshot):
    before = everything(snapshot.root.parent)
    with pytest.raises(Stop) as caught:
        apply_patch(patch, snapshot)
    assert everything(snapshot.root.parent) == before
    assert caught.value.reason is StopReason.BAD_INPUT
    return caught.value.message


def adding(path):
    return Patch((FileChange(path, (Hunk(0, 0, "evil\n"),), "add"),))


def test_edits_adds_and_deletes(root, snapshot):
    apply_patch(PATCH, snapshot)
    assert read_files(root) == AFTER
    assert sorted(os.listdir(root)) == ["a.py", "becomes_file", "becomes_folder", "pkg"]


def test_applies_to_another_copy_of_the_directory(root, snapshot, tmp_path):
    copy = write_files(tmp_path / "copy", BEFORE)
    apply_patch(PATCH, snapshot, copy)
    assert (read_files(copy), read_files(root)) == (AFTER, BEFORE)


def test_other_files_may_have_changed(root, snapshot):
    write_files(root, {"notes.txt": b"mine"})
    apply_patch(PATCH, snapshot)
    assert read_files(root) == AFTER | {"notes.txt": b"mine"}


@pytest.mark.parametrize(
    "since", [{"pkg/b.py": "mine\n"}, {"pkg/b.py": None}, {"old/only.py": "mine\n"}]
)
def test_refuses_if_a_touched_file_changed(root, snapshot, since):
    write_files(root, since)
    assert refusal(PATCH, snapshot).startswith(f"{next(iter(since))} changed since the snapshot")


def test_never_overwrites_a_file_that_the_snapshot_left_out(root, snapshot):
    write_files(root, {".env": "KEY=1\n"})
    assert ".env changed" in refusal(adding(".env"), snapshot)


@pytest.mark.parametrize("store_is_gone", [False, True])
def test_says_when_the_patch_is_already_applied(root, snapshot, tmp_path, store_is_gone):
    if store_is_gone:
        shutil.rmtree(tmp_path / "runs" / "objects")
    snapshot = load_snapshot(tmp_path / "runs" / "1")
    apply_patch(PATCH, snapshot)
    assert read_files(root) == AFTER
    assert "already applied" in refusal(PATCH, snapshot)
    write_files(root, {"pkg/b.py": "three\n"})
    assert "changed since" in refusal(PATCH, snapshot)


def test_keeps_the_mode_and_renews_the_time(root, snapshot):
    (root / "a.py").chmod(0o750)
    os.utime(root / "a.py", (0, 0))
    apply_patch(PATCH, snapshot)
    status = (root / "a.py").stat()
    assert (status.st_mode & 0o777, status.st_mtime > 0) == (0o750, True)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
class TestOwnership:
    @pytest.fixture(autouse=True)
    def foreign(self, root):
        for path in (root, *root.rglob("*")):
            os.chown(path, 1234, 5678)

    def test_root_leaves_everything_to_the_owner(self, root, snapshot):
        apply_patch(PATCH, snapshot)
        assert {(p.stat().st_uid, p.stat().st_gid) for p in root.rglob("*")} == {(1234, 5678)}

    def test_one_who_cannot_give_files_away_writes_in_place(self, root, snapshot, monkeypatch):
        def refuse(*_):
            raise PermissionError

        monkeypatch.setattr(os, "chown", refuse)
        apply_patch(PATCH, snapshot)
        assert (read_files(root), (root / "a.py").stat().st_uid) == (AFTER, 1234)


@pytest.mark.parametrize("path", ["../evil", "pkg/../../evil", ".git/hooks/x", "p/.GIT/config", ""])
def test_a_tampered_patch_stays_in_the_directory(snapshot, path):
    assert "The path" in refusal(adding(path), snapshot)


def test_refuses_an_absolute_path(snapshot, tmp_path):
    assert "leaves the directory" in refusal(adding(str(tmp_path / "evil")), snapshot)


@pytest.mark.parametrize("path", ["link/evil", "dangling", "loop", "loop/evil"])
def test_never_writes_through_a_symlink(root, snapshot, tmp_path, path):
    (root / "link").symlink_to(tmp_path)
    (root / "dangling").symlink_to(tmp_path / "evil")
    (root / "loop").symlink_to("loop")
    assert "nothing was applied" in refusal(adding(path), snapshot)


def test_a_directory_swapped_for_a_link_to_the_same_files_is_refused(root, snapshot, tmp_path):
    (root / "pkg").rename(tmp_path / "outside")
    (root / "pkg").symlink_to(tmp_path / "outside")
    assert "symlink" in refusal(PATCH, snapshot)


def test_a_missing_directory_is_named(root, snapshot):
    shutil.rmtree(root)
    assert "is gone" in refusal(PATCH, snapshot)


@pytest.mark.parametrize("after_the_call", [False, True])
@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
def test_a_fault_at_any_step_leaves_the_directory_as_it_was(root, snapshot, fault, after_the_call):
    before = everything(root)
    for step in itertools.count():
        calls = itertools.count()

        def failing(real, calls=calls, step=step):
            def call(*args, **kwargs):
                due = next(calls) == step
                if not due or after_the_call:
                    real(*args, **kwargs)
                if due:
                    raise fault

            return call

        with pytest.MonkeyPatch.context() as patcher:
            for name in ("rename", "replace", "utime"):
                patcher.setattr(os, name, failing(getattr(os, name)))
            try:
                apply_patch(PATCH, snapshot)
                break
            except (KeyboardInterrupt, Stop):
                assert everything(root) == before
    assert step >= len(CHANGED)
    assert read_files(root) == AFTER


def test_originals_survive_even_a_failed_undo(root, snapshot, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(os, "replace", refuse)
    with pytest.raises(Stop, match="restore the originals"):
        apply_patch(PATCH, snapshot)
    assert set(BEFORE.values()) <= set(read_files(root).values())


def apply_until_killed(snapshot, step, prepare):
    """Return whether the apply, in a child process, was killed at its `step`th change."""
    if (child := os.fork()) == 0:
        calls = itertools.count()

        def killing(real):
            def call(*args, **kwargs):
                if next(calls) == step:
                    os.kill(os.getpid(), signal.SIGKILL)
                return real(*args, **kwargs)

            return call

        try:
            prepare()
            for name in ("rename", "replace", "rmdir", "mkdir", "unlink"):
                setattr(os, name, killing(getattr(os, name)))
            apply_patch(PATCH, snapshot)
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])


def without_hard_links():
    def refuse(*_):
        raise PermissionError

    os.link = refuse


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("prepare", [lambda: None, without_hard_links])
def test_a_killed_apply_is_finished_by_another(root, snapshot, prepare):
    for step in itertools.count():
        if not apply_until_killed(snapshot, step, prepare):
            break
        apply_patch(PATCH, snapshot)
        assert read_files(root) == AFTER
        assert sorted(os.listdir(root)) == ["a.py", "becomes_file", "becomes_folder", "pkg"]
        shutil.rmtree(root)
        write_files(root, BEFORE)
    assert step > len(CHANGED)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_file_that_a_kill_left_half_written_is_finished(root, snapshot):
    def write_in_place_and_die():
        write_bytes = Path.write_bytes

        def write_half(path, data):
            if path == root / "a.py":
                write_bytes(path, data[:3])
                os.kill(os.getpid(), signal.SIGKILL)
            write_bytes(path, data)

        Path.write_bytes = write_half
        apply._copy_owner = lambda *_: False  # As for a file that is someone else's.

    assert apply_until_killed(snapshot, None, write_in_place_and_die)
    apply_patch(PATCH, snapshot)
    assert read_files(root) == AFTER
