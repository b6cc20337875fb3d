"""Runs the project's build, and caches its outputs in ways that cannot hide a patch."""

from __future__ import annotations

import os
import stat
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Callable, Dict, Iterable, Optional

from .wire import Message
from .worktree import Worktree, remove

_MAX_BYTES = 768 << 20

Contents = Dict[str, Optional[bytes]]

_MAX_CAPTURES = 3  # A run that built more replaces the last, but a test's litter must not pile up.


# What a build wrote, kept in the supervisor's memory, where no candidate can change it.


class Outputs:
    def __init__(self, paths: Iterable[str], optional: bool = False) -> None:
        """An optional set that is too large is kept empty, and the build starts from nothing."""
        self.saved: dict[str, tuple[os.stat_result, bytes]] = {}
        self._taken = time.time()
        found = []
        for path in paths:
            with suppress(OSError):
                found.append((path, os.lstat(path)))
        if optional and sum(status.st_size for _, status in found) > _MAX_BYTES:
            return
        for path, status in found:
            with suppress(OSError):
                if stat.S_ISREG(status.st_mode):
                    with open(path, "rb") as file:
                        self.saved[path] = status, file.read()
                elif stat.S_ISLNK(status.st_mode):
                    self.saved[path] = status, os.fsencode(os.readlink(path))
                elif stat.S_ISDIR(status.st_mode):
                    self.saved[path] = status, b""

    def lay(self, paths: Iterable[str]) -> None:
        """Puts these back with their times, by which builds tell what is up to date."""
        for path in sorted(paths):
            status, data = self.saved[path]
            os.makedirs(
                path if stat.S_ISDIR(status.st_mode) else os.path.dirname(path), 0o755, True
            )
            if stat.S_ISLNK(status.st_mode):
                remove(path)
                os.symlink(data, os.fsencode(path))
            elif stat.S_ISREG(status.st_mode):
                remove(path)
                with open(path, "wb") as file:
                    file.write(data)
                os.chmod(path, stat.S_IMODE(status.st_mode))
                os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    def age(self) -> None:
        """Some tools compare whole seconds, and must see a patched file as the newer."""
        if self.saved:
            time.sleep(min(max(int(self._taken) + 1 - time.time(), 0), 1))


# Reusing what commands build, in ways that cannot hide a patch from the tests.


@dataclass
class _Kept:
    outputs: Outputs
    patched: set[str]  # It was built from other versions of these files, so each counts as changed.
    captures: int


class CommandOutputs:
    """Each run of a command starts from the same earlier run's output, never from the last's."""

    def __init__(self, tree: Worktree, home: Worktree) -> None:
        self._tree, self._home = tree, home
        self._kept: dict[str, _Kept] = {}

    def lay(self, job: Message, contents: Contents) -> None:
        kept = self._kept.get(job["command"]) if job["reuse_outputs"] else None
        if kept:
            if contents or kept.patched:
                kept.outputs.age()
            paths = kept.outputs.saved
            kept.outputs.lay(
                [p for p in paths if self._tree.is_binary(p) or not os.path.lexists(p)]
            )
            self._tree.touch(kept.patched - set(contents))

    def keep(self, job: Message, contents: Contents) -> None:
        old = self._kept.get(job["command"]) or _Kept(Outputs(()), set(), 0)
        if job["keep_outputs"] and old.captures < _MAX_CAPTURES:
            cache = (path for path in self._home.unknown() if "/.home/" in f"{path}/")
            paths = [
                *self._tree.unknown(),
                *filter(self._tree.is_binary, self._tree.changed()),
                *cache,
            ]
            if len(paths) > len(old.outputs.saved):
                outputs, patched = Outputs(paths, optional=True), old.patched | set(contents)
                self._kept[job["command"]] = _Kept(outputs, patched, old.captures + 1)


class Builder:
    """The build that comes before the tests. The unpatched snapshot's output stays in the tree."""

    def __init__(self, tree: Worktree, build: Callable[[], bool]) -> None:
        self._tree, self._build = tree, build
        self._standing: Outputs | None = None
        self._new: list[str] = []
        self._last: tuple[Contents, Outputs] | None = None

    def stand(self) -> bool:
        """Builds the snapshot, unless that is done, and says whether it went well."""
        if self._standing is None and self._build():
            self._new = list(self._tree.unknown())
            self._standing = Outputs([*self._new, *self._tree.changed()])
            self._tree.adopt(self._standing.saved)
        return self._standing is not None

    def overlay_and_build(self, how: str, contents: Contents) -> bool:
        if self._standing and how != "standing":
            self._standing.age()
        if self._standing and how == "clean":
            self._tree.outdate(self._new, set(self._standing.saved) - set(self._new))
        self._tree.overlay(contents, then_scan=how != "standing")
        if how == "standing":
            return True
        if how == "clean" and self._last and self._last[0] == contents:
            self._last[1].lay(self._last[1].saved)  # Built here, from these very bytes.
            return True
        if not self._build():
            return False
        if how == "clean" and self._standing is None:
            self._last = contents, Outputs([*self._tree.unknown(), *self._tree.changed()])
        return True

    def mend(self, lost: list[str]) -> list[str]:
        """Puts back what it built, and gives the other names."""
        if self._standing is None:
            return lost
        name_by_path = {os.path.join(self._tree.root, name): name for name in lost}
        own = [path for path in name_by_path if path in self._standing.saved]
        self._standing.lay(own)
        self._tree.adopt(own)
        return [name for path, name in name_by_path.items() if path not in self._standing.saved]
