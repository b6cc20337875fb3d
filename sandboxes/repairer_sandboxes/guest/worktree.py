"""A directory in the sandbox that is restored after each request."""

from __future__ import annotations

import os
import stat
import time
from contextlib import suppress
from typing import Collection, Dict, Iterable, Iterator, NamedTuple, Optional

from .system import ChangeWatcher
from .wire import EntryKind, write_all

Contents = Dict[str, Optional[bytes]]
"""The new contents of the files that a patch changes. None deletes a file."""

# Bytecode is matched to source by size and whole seconds. A patched file, written now, must
# never share both with the snapshot's.
_SNAPSHOT_MTIME = int(time.time()) - 3600
# A binary in the snapshot may be stale, so a build must find it older than every source.
_BINARY_MTIME = _SNAPSHOT_MTIME - 60
_BINARY_MAGIC = (b"\x7fELF", b"!<ar", b"\xca\xfe\xba\xbe", b"\xcf\xfa\xed\xfe")


class RestoreResult(NamedTuple):
    lost: list[str]  # The names that the host must send again.
    server_file_lost: bool  # Whether a file that the fork server made is gone.


class Worktree:
    """The project's directory or a scratch directory, with a record of what belongs in it.

    The paths in that record are "tracked". `mounts` are left alone. A `watched` tree is scanned
    only if the kernel has reported a change.
    """

    def __init__(self, root: str, mounts: Collection[str], watched: bool = False) -> None:
        self.root = root
        self._mounts = frozenset(mounts)
        self._watcher = ChangeWatcher() if watched else None
        self._mounted_prefixes = tuple(f"{m}/" for m in mounts if m.startswith(f"{root}/"))
        self._tracked: dict[str, object] = {}  # Each path's `_signature`.
        self.was_modified = False  # Whether the last `restore` found a change by a test.
        self.executables: set[str] = set()  # The names that a patch creates as executable files.
        self._server_files: set[str] = set()
        # The original contents and mode of each patched path, or None if the patch created it.
        self._overlaid: dict[str, tuple[bytes, int] | None] = {}
        self._track_path(root)
        self.track(self.untracked())

    def put(self, name: str, kind: EntryKind, data: bytes) -> None:
        """Add a file, link or directory of the snapshot."""
        path = os.path.join(self.root, name)
        if f"{path}/".startswith(self._mounted_prefixes):
            return  # A mount provides the user's own copy.
        if kind is EntryKind.DIRECTORY:
            self._make_dir(path)
            return
        self._make_dir(os.path.dirname(path))
        if kind is EntryKind.LINK:
            if not os.path.lexists(path):  # It may be a mount point.
                os.symlink(data, os.fsencode(path))
                self._track_path(path)
        else:
            self._write(path, data, 0o755 if kind is EntryKind.EXECUTABLE else 0o644, _mtime(data))

    def overlay(self, contents: Contents, force_scan: bool = False) -> None:
        """Apply a patch until the next `restore`."""
        for name, data in contents.items():
            path = os.path.join(self.root, name)
            original = self._overlaid[path] = _read(path) if path in self._tracked else None
            if data is None:
                self._delete(path)
            else:
                self._make_dir(os.path.dirname(path), temporary=True)
                new_mode = 0o755 if name in self.executables else 0o644
                self._write(path, data, original[1] if original else new_mode, time.time())
        if self._watcher and not force_scan:
            self._watcher.take_changes()  # Our own writes are no reason to scan.

    def touch(self, names: Iterable[str]) -> None:
        """Make files look newly written, until the next `restore`."""
        paths = {name: os.path.join(self.root, name) for name in names}
        contents: Contents = {
            name: _read(path)[0] for name, path in paths.items() if path in self._tracked
        }
        self.overlay(contents, force_scan=True)

    def changed(self) -> Iterator[str]:
        """Yield the tracked files that were written to, other than the patch's."""
        for path, signature in self._tracked.items():
            with suppress(OSError):
                if path not in self._overlaid and _signature(os.lstat(path)) != signature:
                    yield path

    def is_binary(self, path: str) -> bool:
        """Return whether the snapshot has a compiled file here."""
        signature = self._tracked.get(path)
        return isinstance(signature, tuple) and signature[3] == _BINARY_MTIME * 10**9

    def track(self, paths: Iterable[str]) -> None:
        """Count these paths, as they are now, as part of the snapshot."""
        for path in paths:
            self._track_path(path)

    def discard_build(self, created: Iterable[str], replaced: Iterable[str]) -> None:
        """Delete or backdate a build's output. `restore` then reports all of it as lost."""
        for path in created:
            remove(path)
        for path in replaced:
            os.utime(path, (_BINARY_MTIME, _BINARY_MTIME), follow_symlinks=False)

    def keep_bytecode(self) -> None:
        """Track new bytecode, to speed up later imports. Call this only after an unpatched job."""
        for path in self.untracked():
            directory, name = os.path.split(path)
            in_cache = directory.endswith("/__pycache__") and name.endswith(".pyc")
            if directory in self._tracked and (in_cache or name == "__pycache__"):
                self._track_path(path)

    def keep_server_files(self) -> None:
        """Track what the fork server made while collecting, for as long as the server lives."""
        for path in self.untracked():
            self._track_path(path)
            self._server_files.add(path)

    def remove_server_files(self) -> None:
        for path in sorted(self._server_files, reverse=True):
            self._delete(path)
        self._server_files.clear()

    def restore(self) -> RestoreResult:
        """Undo the patch, and delete whatever else is new or changed."""
        lost: set[str] = set()
        self.was_modified = False
        if self._watcher is None or self._watcher.take_changes():
            lost = self._delete_changes()
        for path, original in self._overlaid.items():
            lost.discard(path)
            if original is None:
                self._delete(path)
            else:
                self._make_dir(os.path.dirname(path))
                self._write(path, *original, _mtime(original[0]))
        self._overlaid.clear()
        names = [os.path.relpath(path, self.root) for path in lost - self._server_files]
        return RestoreResult(names, server_file_lost=not lost.isdisjoint(self._server_files))

    def _delete_changes(self) -> set[str]:
        """Delete whatever is new or changed, and return the tracked paths that are now missing."""
        missing = set(self._tracked)
        directories = [self.root]
        for directory in directories:
            missing.discard(directory)
            mode = self._tracked.get(directory)
            if isinstance(mode, int) and os.lstat(directory).st_mode != mode:
                os.chmod(directory, mode)
            for entry in self._entries(directory):
                signature = self._tracked.get(entry.path)
                if isinstance(signature, int) and entry.is_dir(follow_symlinks=False):
                    directories.append(entry.path)
                elif signature == _signature(entry.stat(follow_symlinks=False)):
                    missing.discard(entry.path)
                else:
                    remove(entry.path)
                    self.was_modified = True
        for path in missing:
            del self._tracked[path]
            self.was_modified = True
        return missing

    def untracked(self) -> Iterator[str]:
        directories = [self.root]
        for directory in directories:
            with suppress(OSError):  # What cannot be listed is left for `restore`.
                for entry in self._entries(directory):
                    if entry.path not in self._tracked:
                        yield entry.path
                    if entry.is_dir(follow_symlinks=False):
                        directories.append(entry.path)

    def _entries(self, directory: str) -> list[os.DirEntry[str]]:
        with os.scandir(directory) as entries:
            return [entry for entry in entries if entry.path not in self._mounts]

    def _make_dir(self, path: str, temporary: bool = False) -> None:
        if path not in self._tracked and not os.path.isdir(path):
            self._make_dir(os.path.dirname(path), temporary)
            os.mkdir(path)
            self._track_path(path)
            if temporary:
                self._overlaid[path] = None

    def _write(self, path: str, data: bytes, mode: int, mtime: float) -> None:
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, mode)
        try:
            write_all(fd, data)
            os.ftruncate(fd, len(data))
            os.utime(fd, (mtime, mtime))
            self._tracked[path] = _signature(os.fstat(fd))
        finally:
            os.close(fd)

    def _track_path(self, path: str) -> None:
        status = os.lstat(path)
        self._tracked[path] = _signature(status)
        if self._watcher and stat.S_ISDIR(status.st_mode):
            self._watcher.watch(path)

    def _delete(self, path: str) -> None:
        if self._tracked.pop(path, None) is not None:
            remove(path)


def remove(path: str) -> None:
    """Delete a file or a directory, whatever its permissions and however deep it is.

    Subdirectories are moved up and never entered, so no path or recursion grows too long.
    """
    if os.path.islink(path) or not os.path.isdir(path):
        with suppress(FileNotFoundError):
            os.unlink(path)
        return
    os.chmod(path, 0o700)
    while names := os.listdir(path):
        for name in names:
            child = os.path.join(path, name)
            if not stat.S_ISDIR(os.lstat(child).st_mode):
                os.unlink(child)
                continue
            os.chmod(child, 0o700)
            for grandchild in (os.path.join(child, n) for n in os.listdir(child)):
                if stat.S_ISDIR(os.lstat(grandchild).st_mode):
                    os.chmod(grandchild, 0o700)
                os.rename(grandchild, os.path.join(path, os.urandom(8).hex()))
            os.rmdir(child)
    os.rmdir(path)


def _mtime(data: bytes) -> int:
    return _BINARY_MTIME if data.startswith(_BINARY_MAGIC) else _SNAPSHOT_MTIME


def _signature(status: os.stat_result) -> object:
    """Return a directory's mode, or what changes with a file. No process can set the ctime."""
    if stat.S_ISDIR(status.st_mode):
        return status.st_mode
    return status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _read(path: str) -> tuple[bytes, int]:
    """Return a file's contents and mode."""
    with open(path, "rb") as file:
        return file.read(), stat.S_IMODE(os.fstat(file.fileno()).st_mode)
