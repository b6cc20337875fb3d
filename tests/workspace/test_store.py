"""Keeping snapshots with their runs."""

import errno
import json
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from repairer.stops import Stop
from repairer.workspace import snapshot as snapshot_module
from repairer.workspace.snapshot import load_snapshot, remove_unused_objects, take_snapshot
from tests.support.repos import read_files, write_files

FILES = {"a.py": b"one\n", "copy.py": b"one\n", os.fsdecode(b"\xff.txt"): b"other\n"}


@pytest.fixture
def root(tmp_path):
    return write_files(tmp_path / "project", FILES)


@pytest.fixture
def runs(tmp_path):
    return tmp_path / "runs"


def test_a_snapshot_outlives_its_directory(root, runs):
    (root / "link").symlink_to("a.py")
    taken = take_snapshot(root, runs / "1")
    shutil.rmtree(root)
    loaded = load_snapshot(runs / "1")
    assert (dict(loaded), loaded.links, loaded.digest) == (FILES, {"link": "a.py"}, taken.digest)
    assert loaded["a.py"] is loaded["a.py"]
    assert (loaded.get("absent"), "absent" in loaded) == (None, False)


def test_the_digest_follows_contents_and_modes_but_not_the_place(root, runs, tmp_path):
    def digest(directory):
        return take_snapshot(directory, runs / "1").digest

    first = digest(root)
    assert digest(write_files(tmp_path / "copy", FILES)) == first
    (root / "a.py").chmod(0o755)
    assert len({first, digest(root), digest(write_files(root, {"a.py": "two\n"}))}) == 3


def test_runs_at_once_share_private_objects(root, runs):
    with ThreadPoolExecutor(3) as pool:
        snapshots = list(pool.map(lambda name: take_snapshot(root, runs / name), "123"))
    assert [dict(snapshot) for snapshot in snapshots] == [FILES] * 3
    assert sorted(read_files(runs / "objects").values()) == [b"one\n", b"other\n"]
    assert not [path for path in runs.rglob("*") if path.stat().st_mode & 0o077]


@pytest.mark.parametrize("spoil", [os.remove, lambda path: path.write_bytes(b"bad\n")])
def test_a_damaged_object_stops_its_reader_until_a_snapshot_repairs_it(root, runs, spoil):
    snapshot = take_snapshot(root, runs / "1")
    for path in list((runs / "objects").iterdir()):
        spoil(path)
    with pytest.raises(Stop, match=r"a\.py is missing or damaged"):
        snapshot.get("a.py")
    take_snapshot(root, runs / "2")
    assert dict(snapshot) == FILES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "has no snapshot"),
        ('{"format": 1', "not a readable"),
        ("[]", "not a readable"),
        ('{"format": 1}', "not a readable"),
        (json.dumps({"format": 2}), "upgrade repairer"),
    ],
)
def test_a_bad_manifest_is_named(root, runs, text, message):
    take_snapshot(root, runs / "1")
    write_files(runs, {"1/snapshot.json": text})
    with pytest.raises(Stop, match=message):
        load_snapshot(runs / "1")


def test_a_full_disk_is_a_clear_stop_that_leaves_no_fragment(root, runs, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "replace", full)
    with pytest.raises(Stop, match=r"No space left on device.*--runs-dir"):
        take_snapshot(root, runs / "1")
    assert read_files(runs) == {}


def test_cleaning_removes_only_our_objects_that_no_run_names(root, runs):
    assert remove_unused_objects(runs) == 0
    take_snapshot(root, runs / "1")
    kept = take_snapshot(write_files(root, {"a.py": "2", "copy.py": None}), runs / "2")
    write_files(runs, {"objects/notes.txt": "mine"})
    shutil.rmtree(runs / "1")
    assert remove_unused_objects(runs) == len(b"one\n")
    assert dict(kept) == read_files(root)
    assert (runs / "objects" / "notes.txt").exists()


def test_cleaning_waits_for_a_snapshot_that_is_being_taken(root, runs, monkeypatch):
    cleaner = threading.Thread(target=remove_unused_objects, args=(runs,))
    write_manifest = snapshot_module.write_atomically

    def clean_first(path, data):
        cleaner.start()
        cleaner.join(0.1)
        write_manifest(path, data)

    monkeypatch.setattr(snapshot_module, "write_atomically", clean_first)
    snapshot = take_snapshot(root, runs / "1")
    cleaner.join()
    assert dict(snapshot) == FILES
