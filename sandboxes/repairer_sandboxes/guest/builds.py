"""Runs the project's build, and caches build outputs in ways that cannot hide a patch."""

from __future__ import annotations

import os
import stat
import time
from contextlib import suppress
from typing import Callable, Iterable, NamedTuple

from .requests import BuildMode, CommandRequest
from .worktree import Contents, Worktree, remove

_MAX_CACHE_BYTES = 768 << 20
# A run that built more replaces the cache, but files that tests leave must not pile up in it.
_MAX_SAVES = 3


class _SavedFiles:
    """Files that are kept in the supervisor's memory, where no candidate can change them."""

    def __init__(self, paths: Iterable[str], max_bytes: float = float("inf")) -> None:
        """Save the files, or none of them if together they are larger than `max_bytes`."""
        self.by_path: dict[str, tuple[os.stat_result, bytes]] = {}
        self._saved_at = time.time()
        found = []
        for path in paths:
            with suppress(OSError):
                found.append((path, os.lstat(path)))
        if sum(status.st_size for _, status in found) > max_bytes:
            return
        for path, status in found:
            with suppress(OSError):
                if stat.S_ISREG(status.st_mode):
                    with open(path, "rb") as file:
                        self.by_path[path] = status, file.read()
                elif stat.S_ISLNK(status.st_mode):
                    self.by_path[path] = status, os.fsencode(os.readlink(path))
                elif stat.S_ISDIR(status.st_mode):
                    self.by_path[path] = status, b""

    def restore(self, paths: Iterable[str]) -> None:
        """Write these files back with their times, by which a build tells what is up to date."""
        for path in sorted(paths):
            status, data = self.by_path[path]
            directory = path if stat.S_ISDIR(status.st_mode) else os.path.dirname(path)
            os.makedirs(directory, 0o755, exist_ok=True)
            if stat.S_ISLNK(status.st_mode):
                remove(path)
                os.symlink(data, os.fsencode(path))
            elif stat.S_ISREG(status.st_mode):
                remove(path)
                with open(path, "wb") as file:
                    file.write(data)
                os.chmod(path, stat.S_IMODE(status.st_mode))
                os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    def wait_until_older(self) -> None:
        """Wait for the next second, so that tools which compare seconds see a patch as newer."""
        if self.by_path:
            time.sleep(min(max(int(self._saved_at) + 1 - time.time(), 0), 1))


class _CacheEntry(NamedTuple):
    outputs: _SavedFiles
    patched: set[str]  # It was built from other versions of these files, so each counts as changed.
    saves: int


class CommandCache:
    """What each command has built. Every run starts from the saved output, not the last run's."""

    def __init__(self, tree: Worktree, scratch: Worktree) -> None:
        self._tree = tree
        self._scratch = scratch
        self._entry_by_command: dict[str, _CacheEntry] = {}

    def restore(self, request: CommandRequest, contents: Contents) -> None:
        """Write the command's saved output into the patched tree, if the request allows it."""
        entry = self._entry_by_command.get(request.command)
        if entry is None or not request.reuse_outputs:
            return
        if contents or entry.patched:
            entry.outputs.wait_until_older()
        paths = entry.outputs.by_path
        entry.outputs.restore(p for p in paths if self._tree.is_binary(p) or not os.path.lexists(p))
        self._tree.touch(entry.patched - set(contents))

    def save(self, request: CommandRequest, contents: Contents) -> None:
        """Save what the command has just built, if that is more than the cache holds."""
        old = self._entry_by_command.get(request.command) or _CacheEntry(_SavedFiles(()), set(), 0)
        if not request.keep_outputs or old.saves >= _MAX_SAVES:
            return
        paths = list(self._tree.untracked())
        paths += filter(self._tree.is_binary, self._tree.changed())
        paths += [path for path in self._scratch.untracked() if "/.home/" in f"{path}/"]
        if len(paths) > len(old.outputs.by_path):
            self._entry_by_command[request.command] = _CacheEntry(
                _SavedFiles(paths, _MAX_CACHE_BYTES), old.patched | set(contents), old.saves + 1
            )


class Builder:
    """The build that precedes the tests. The unpatched snapshot's output stays in the tree."""

    def __init__(self, tree: Worktree, build: Callable[[], bool]) -> None:
        self._tree = tree
        self._build = build
        self._unpatched: _SavedFiles | None = None
        self._created: list[str] = []  # The unpatched build's files that the snapshot lacks.
        self._last_clean: tuple[Contents, _SavedFiles] | None = None

    def build_unpatched(self) -> bool:
        """Build the snapshot, unless that is done. Return whether it succeeded."""
        if self._unpatched is None and self._build():
            self._created = list(self._tree.untracked())
            self._unpatched = _SavedFiles([*self._created, *self._tree.changed()])
            self._tree.track(self._unpatched.by_path)
        return self._unpatched is not None

    def overlay_and_build(self, mode: BuildMode, contents: Contents) -> bool:
        """Apply a patch and build it as the mode says. Return whether that succeeded."""
        if mode is BuildMode.UNPATCHED:
            self._tree.overlay(contents)
            return True
        is_clean = mode is BuildMode.CLEAN
        if self._unpatched:
            self._unpatched.wait_until_older()
            if is_clean:
                replaced = set(self._unpatched.by_path) - set(self._created)
                self._tree.discard_build(self._created, replaced)
        self._tree.overlay(contents, force_scan=True)
        if is_clean and self._last_clean:
            built_from, outputs = self._last_clean
            if built_from == contents:
                outputs.restore(outputs.by_path)
                return True
        if not self._build():
            return False
        if is_clean and self._unpatched is None:
            outputs = _SavedFiles([*self._tree.untracked(), *self._tree.changed()])
            self._last_clean = contents, outputs
        return True

    def restore_outputs(self, lost: list[str]) -> list[str]:
        """Write back the lost files that the unpatched build made, and return the other names."""
        if self._unpatched is None:
            return lost
        name_by_path = {os.path.join(self._tree.root, name): name for name in lost}
        built = [path for path in name_by_path if path in self._unpatched.by_path]
        self._unpatched.restore(built)
        self._tree.track(built)
        return [name for path, name in name_by_path.items() if path not in self._unpatched.by_path]
