"""A snapshot: the project's files as they were when a run began."""

import json
import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import msgspec
from msgspec.structs import replace

from repairer.patch.patch import Patch
from repairer.stops import Stop, StopReason, bad_input
from repairer.text import some_of
from repairer.workspace.git import head_branch, head_commit, list_with_git, repo_prefix
from repairer.workspace.scan import Scan, scan
from repairer.workspace.store import HASH, ObjectStore, content_hash, write_atomically

MANIFEST_NAME = "snapshot.json"
CHANGED_NAME = "changed.json"  # The manifest of the files after a change that `verify` judges.
FORMAT = 1
# In a run's directory: a second run, which verifies the patch on the commit.
ON_COMMIT_NAME = "on-commit"
# In a run's directory: a scratch repository with the commits that a shallow checkout lacks.
FETCHED_NAME = "git"

# A search reads the same few source files for every candidate.
_CACHED_FILES = 256
_CACHED_FILE_BYTES = 2 << 20


class Manifest(msgspec.Struct, kw_only=True):
    """The contents of `snapshot.json`. Its field names are a stored format."""

    format: int
    root: str
    commit: str | None
    prefix: str
    files: dict[str, tuple[str, int]]  # The hash and the size.
    links: dict[str, str]
    executables: list[str]
    empty_folders: list[str]
    notes: list[str]
    ignored: list[str] = []
    branch: str | None = None
    since: str | None = None  # The last good commit, where a CI event names one.


class Snapshot(Mapping[str, bytes]):
    """Regular files by relative POSIX path. Names that are not UTF-8 are as in `os.fsdecode`."""

    def __init__(self, manifest: Manifest, run_dir: Path) -> None:
        self.manifest = manifest
        self.run_dir = run_dir
        self.root = Path(manifest.root)
        self.commit = manifest.commit
        self.prefix = manifest.prefix  # The directory's path in its repository: `lib/`, or "".
        self.links: Mapping[str, str] = manifest.links
        self.executables = frozenset(manifest.executables)
        self.empty_folders = tuple(manifest.empty_folders)
        self.notes = tuple(manifest.notes)
        self.size_bytes = sum(size for _, size in manifest.files.values())
        contents = [manifest.files, manifest.links, manifest.executables, manifest.empty_folders]
        self.digest = content_hash(json.dumps(contents, sort_keys=True).encode())
        self._files = manifest.files
        self._store = _store_of(run_dir)
        self._unstored: dict[str, bytes] = {}  # By hash: contents that only `patched` made.
        self._read_cached = lru_cache(_CACHED_FILES)(self._read)

    def __getitem__(self, path: str) -> bytes:
        _, size = self._files[path]
        return self._read_cached(path) if size <= _CACHED_FILE_BYTES else self._read(path)

    def __contains__(self, path: object) -> bool:
        return path in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)

    def holds(self, path: str, data: bytes | None) -> bool:
        """Return whether the file had these bytes (None: was absent), by its hash alone."""
        if data is None or path not in self._files:
            return data is None and path not in self._files
        return self._files[path][0] == content_hash(data)

    def patched(self, patch: Patch) -> "Snapshot":
        """Return this snapshot with the patch applied. The new contents are kept in memory."""
        files, unstored = dict(self._files), dict(self._unstored)
        for path, data in patch.contents(self).items():
            if data is None:
                del files[path]
            else:
                files[path] = (content_hash(data), len(data))
                unstored[files[path][0]] = data
        executables = sorted(self.executables.intersection(files))
        manifest = replace(
            self.manifest, files=dict(sorted(files.items())), executables=executables
        )
        snapshot = Snapshot(manifest, self.run_dir)
        snapshot._unstored = unstored
        return snapshot

    def with_fields(self, **fields: object) -> "Snapshot":
        """Return a snapshot of the same contents, with these fields of its manifest replaced."""
        snapshot = Snapshot(replace(self.manifest, **fields), self.run_dir)
        snapshot._unstored = self._unstored
        return snapshot

    def _read(self, path: str) -> bytes:
        name, _ = self._files[path]
        data = self._unstored[name] if name in self._unstored else self._store.read(name)
        if data is None:
            raise bad_input(
                f"This run's copy of {path} is missing or damaged in {self._store.directory}; "
                "start a new run."
            )
        return data


def take_snapshot(root: Path, run_dir: Path) -> Snapshot:
    """Store the files of the project at `root` for the run in `run_dir`. Raises Stop."""
    root = _readable_dir(root)
    run_dir = run_dir.resolve()
    listing = list_with_git(root)
    found = scan(root, listing, run_dir)
    commit = head_commit(root) if listing else None
    with storing(run_dir) as store:
        files, executables = _store_files(root, found, store)
        manifest = Manifest(
            format=FORMAT,
            root=str(root),
            commit=commit,
            prefix=repo_prefix(root),
            files=files,
            links=dict(sorted(found.links.items())),
            executables=executables,
            empty_folders=sorted(found.empty_directories),
            notes=list(_warnings(found)),
            ignored=sorted(found.ignored & {*files, *found.links, *found.empty_directories}),
            branch=head_branch(root) if commit else None,
        )
        return save_snapshot(manifest, run_dir)


def copy_snapshot(snapshot: Snapshot, run_dir: Path) -> Snapshot:
    """Store a snapshot from elsewhere for the run in `run_dir`. Raises Stop."""
    with storing(run_dir) as store:
        for data in snapshot.values():
            store.add(data)
        return save_snapshot(snapshot.manifest, run_dir)


def save_snapshot(manifest: Manifest, run_dir: Path, name: str = MANIFEST_NAME) -> Snapshot:
    # The standard library's JSON, unlike msgspec's, carries names that are not UTF-8.
    write_atomically(run_dir / name, json.dumps(msgspec.structs.asdict(manifest)).encode())
    return Snapshot(manifest, run_dir)


def _store_of(run_dir: Path) -> ObjectStore:
    if run_dir.name == ON_COMMIT_NAME:
        run_dir = run_dir.parent
    return ObjectStore(run_dir.parent)


@contextmanager
def storing(run_dir: Path) -> Iterator[ObjectStore]:
    """Yield the locked store. Save the manifest inside, or a sweep may remove its objects."""
    store = _store_of(run_dir)
    try:
        run_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        with store.locked(exclusive=False):
            yield store
    except OSError as error:
        raise Stop(
            StopReason.ENVIRONMENT_BROKEN,
            f"Cannot store the snapshot in {run_dir.parent} ({error.strerror}); "
            "free some space, try `repairer clean`, or name another --runs-dir.",
        ) from error


def load_snapshot(run_dir: Path, name: str = MANIFEST_NAME) -> Snapshot:
    """Load the snapshot that a run stored. Raises Stop."""
    path = run_dir.resolve() / name
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] > FORMAT:
            raise bad_input(f"{path} is from a later release; upgrade repairer.")
        manifest = msgspec.convert(stored, Manifest)
    except FileNotFoundError as error:
        raise bad_input(f"Run {run_dir.name} has no snapshot; start a new run.") from error
    except (OSError, ValueError, TypeError, KeyError, msgspec.ValidationError) as error:
        raise bad_input(f"{path} is not a readable snapshot; start a new run.") from error
    return Snapshot(manifest, path.parent)


def remove_unused_objects(runs_dir: Path) -> int:
    """Remove the contents that no run's snapshot names, and returns the bytes freed."""
    store = ObjectStore(runs_dir)
    if not store.directory.is_dir():
        return 0
    with store.locked(exclusive=True):
        used: set[str] = set()
        names = (MANIFEST_NAME, CHANGED_NAME, f"{ON_COMMIT_NAME}/{MANIFEST_NAME}")
        for manifest in (path for name in names for path in runs_dir.glob(f"*/{name}")):
            try:
                # Not parsed, so that a manifest of any format keeps its objects.
                used.update(HASH.findall(manifest.read_text("latin-1")))
            except FileNotFoundError:
                continue
            except OSError:
                return 0  # It may name any of them.
        return store.sweep(used)


def _readable_dir(root: Path) -> Path:
    file = str(root).partition("::")[0]  # The user may have given a test id.
    if os.path.isfile(file) and not os.path.isdir(root):
        raise bad_input(
            f"{file} is a file; name the project's directory, and any tests to run after `--`."
        )
    try:
        os.scandir(root).close()
    except OSError as error:
        raise bad_input(
            f"Cannot read the directory {root} ({error.strerror}); name the project's directory."
        ) from error
    return root.resolve()


def _store_files(
    root: Path, found: Scan, store: ObjectStore
) -> tuple[dict[str, tuple[str, int]], list[str]]:
    """Store the scanned files. Return each one's hash and size, and the executable paths."""
    files, executables = {}, []
    for path in sorted(found.size_by_path):
        try:
            data, status = read_regular_file(root / path)
        except FileNotFoundError:
            continue
        except OSError:
            found.unreadable.append(path)
            continue
        files[path] = (store.add(data), len(data))
        if status.st_mode & stat.S_IXUSR:
            executables.append(path)
    return files, executables


def read_regular_file(path: Path) -> tuple[bytes, os.stat_result]:
    """Read a file. Raise OSError for a symlink or a pipe, even one that has just replaced it."""
    flags = os.O_NOFOLLOW | os.O_NONBLOCK
    with open(path, "rb", opener=lambda name, mode: os.open(name, mode | flags)) as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode):
            raise OSError(0, "Not a regular file")
        return file.read(), status


def _warnings(found: Scan) -> Iterator[str]:
    if found.unreadable:
        yield f"The snapshot leaves out what cannot be read: {some_of(sorted(found.unreadable))}."
    if found.secret:
        yield (
            f"The snapshot leaves out what may be secret: {some_of(sorted(found.secret))}; "
            "`git add` any that the tests need."
        )
    if found.too_large:
        yield f"The snapshot leaves out large ignored data: {some_of(sorted(found.too_large))}."
