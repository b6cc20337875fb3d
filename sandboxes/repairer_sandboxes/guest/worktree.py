"""The project's directory in the sandbox, restored after each request."""

from __future__ import annotations

import os
import stat
import time
from contextlib import suppress
from typing import Collection, Iterable, Iterator

from .system import ChangeAlarm
from .wire import write_all

# Bytecode is matched to source by size and whole seconds. A patched file, written now, must
# never share both with the snapshot's.
_SNAPSHOT_MTIME = int(time.time()) - 3600
# A binary in the snapshot may be stale, so a build must find it older than every source.
_BINARY_MTIME = _SNAPSHOT_MTIME - 60
_BINARY_MARKS = (b"\x7fELF", b"!<ar", b"\xca\xfe\xba\xbe", b"\xcf\xfa\xed\xfe")


class Worktree:
    def __init__(self, root: str, mounts: Collection[str], watched: bool = False) -> None:
        self.root = root
        self._mounts = frozenset(mounts)
        self._alarm = ChangeAlarm() if watched else None
        self._covered = tuple(f"{m}/" for m in mounts if m.startswith(f"{root}/"))
        self._known: dict[str, object] = {}
        self.disturbed = False  # Whether the last `restore` found anything that a test had done.
        self._borrowed: set[str] = set()
        self._overlaid: dict[str, tuple[bytes, int] | None] = {}
        self._remember(root)
        for path in self.unknown():
            self._remember(path)

    def put(self, name: str, kind: str, data: bytes) -> None:
        """Adds a part of the snapshot: a file, an executable, a link or a folder."""
        path = os.path.join(self.root, name)
        if f"{path}/".startswith(self._covered):
            return  # A mount shows the user's own.
        if kind == "folder":
            self._make_dir(path)
            return
        self._make_dir(os.path.dirname(path))
        if kind == "link":
            if not os.path.lexists(path):  # It may be a mount point.
                os.symlink(data, os.fsencode(path))
                self._remember(path)
        else:
            self._write(path, data, 0o755 if kind == "executable" else 0o644, _mtime(data))

    def overlay(self, contents: dict[str, bytes | None], then_scan: bool = False) -> None:
        """Applies a patch until the next `restore`."""
        for name, data in contents.items():
            path = os.path.join(self.root, name)
            original = self._overlaid[path] = _read(path) if path in self._known else None
            if data is None:
                self._forget(path)
            else:
                self._make_dir(os.path.dirname(path), temporary=True)
                self._write(path, data, original[1] if original else 0o644, time.time())
        if self._alarm and not then_scan:
            self._alarm.rang()  # Our own writes are no reason to scan.

    def touch(self, names: Iterable[str]) -> None:
        """Makes files look just written, until the next `restore`."""
        paths = {name: os.path.join(self.root, name) for name in names}
        self.overlay({n: _read(p)[0] for n, p in paths.items() if p in self._known}, then_scan=True)

    def changed(self) -> Iterator[str]:
        """The known files that were written to, but for those of the patch."""
        for path, known in self._known.items():
            with suppress(OSError):
                if path not in self._overlaid and _signature(os.lstat(path)) != known:
                    yield path

    def is_binary(self, path: str) -> bool:
        """Whether the snapshot has a compiled file here."""
        known = self._known.get(path)
        return isinstance(known, tuple) and known[3] == _BINARY_MTIME * 10**9

    def adopt(self, paths: Iterable[str]) -> None:
        """Counts these, as they are now, as part of the snapshot."""
        for path in paths:
            self._remember(path)

    def outdate(self, made: Iterable[str], replaced: Iterable[str]) -> None:
        """Takes back a build: `restore` will then give all of its files as lost."""
        for path in made:
            remove(path)
        for path in replaced:
            os.utime(path, (_BINARY_MTIME, _BINARY_MTIME), follow_symlinks=False)

    def keep_bytecode(self) -> None:
        """Only after a job without a patch: its bytecode makes later imports quick."""
        for path in self.unknown():
            directory, name = os.path.split(path)
            in_cache = directory.endswith("/__pycache__") and name.endswith(".pyc")
            if directory in self._known and (in_cache or name == "__pycache__"):
                self._remember(path)

    def borrow(self) -> None:
        """Keeps what a fork server made while collecting, for as long as it lives."""
        for path in self.unknown():
            self._remember(path)
            self._borrowed.add(path)

    def release(self) -> None:
        for path in sorted(self._borrowed, reverse=True):
            self._forget(path)
        self._borrowed.clear()

    def restore(self) -> tuple[list[str], bool]:
        """Gives the names that the host must send again, and whether a borrowed one is lost."""
        lost: set[str] = set()
        self.disturbed = False
        if self._alarm is None or self._alarm.rang():
            lost = self._sweep()
        for path, original in self._overlaid.items():
            lost.discard(path)
            if original is None:
                self._forget(path)
            else:
                self._make_dir(os.path.dirname(path))
                self._write(path, *original, _mtime(original[0]))
        self._overlaid.clear()
        names = [os.path.relpath(path, self.root) for path in lost - self._borrowed]
        return names, not lost.isdisjoint(self._borrowed)

    def _sweep(self) -> set[str]:
        """Deletes whatever is new or changed, and gives the known paths that are now missing."""
        missing = set(self._known)
        directories = [self.root]
        for directory in directories:
            missing.discard(directory)
            mode = self._known.get(directory)
            if isinstance(mode, int) and os.lstat(directory).st_mode != mode:
                os.chmod(directory, mode)
            for entry in self._entries(directory):
                known = self._known.get(entry.path)
                if isinstance(known, int) and entry.is_dir(follow_symlinks=False):
                    directories.append(entry.path)
                elif known == _signature(entry.stat(follow_symlinks=False)):
                    missing.discard(entry.path)
                else:
                    remove(entry.path)
                    self.disturbed = True
        for path in missing:
            del self._known[path]
            self.disturbed = True
        return missing

    def unknown(self) -> Iterator[str]:
        directories = [self.root]
        for directory in directories:
            with suppress(OSError):  # What cannot be listed is left for the sweep.
                for entry in self._entries(directory):
                    if entry.path not in self._known:
                        yield entry.path
                    if entry.is_dir(follow_symlinks=False):
                        directories.append(entry.path)

    def _entries(self, directory: str) -> list[os.DirEntry[str]]:
        with os.scandir(directory) as entries:
            return [entry for entry in entries if entry.path not in self._mounts]

    def _make_dir(self, path: str, temporary: bool = False) -> None:
        if path not in self._known and not os.path.isdir(path):
            self._make_dir(os.path.dirname(path), temporary)
            os.mkdir(path)
            self._remember(path)
            if temporary:
                self._overlaid[path] = None

    def _write(self, path: str, data: bytes, mode: int, mtime: float) -> None:
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, mode)
        try:
            write_all(fd, data)
            os.ftruncate(fd, len(data))
            os.utime(fd, (mtime, mtime))
            self._known[path] = _signature(os.fstat(fd))
        finally:
            os.close(fd)

    def _remember(self, path: str) -> None:
        status = os.lstat(path)
        self._known[path] = _signature(status)
        if self._alarm and stat.S_ISDIR(status.st_mode):
            self._alarm.watch(path)

    def _forget(self, path: str) -> None:
        if self._known.pop(path, None) is not None:
            remove(path)


def remove(path: str) -> None:
    """Whatever its permissions and however deep: subfolders are hoisted, never entered."""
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
    return _BINARY_MTIME if data.startswith(_BINARY_MARKS) else _SNAPSHOT_MTIME


def _signature(status: os.stat_result) -> object:
    """A folder's mode, or what changes with a file. No process can set the change time."""
    if stat.S_ISDIR(status.st_mode):
        return status.st_mode
    return status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _read(path: str) -> tuple[bytes, int]:
    with open(path, "rb") as file:
        return file.read(), stat.S_IMODE(os.fstat(file.fileno()).st_mode)
