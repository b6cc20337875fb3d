"""What a build wrote, kept in the supervisor's memory, where no candidate can change it."""

from __future__ import annotations

import os
import stat
import time
from contextlib import suppress
from typing import Iterable

from .tree import remove

_MAX_BYTES = 768 << 20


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
