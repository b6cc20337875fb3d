"""Watches what the project's code does outside its process, through an audit hook."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

from .originals import os
from .paths import Repository

_MAX_READS = 200
_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_OS_EFFECTS = (
    "chmod chown exec fork kill link mkdir posix_spawn remove rename rmdir setxattr spawn symlink "
    "system truncate utime"
)
# Prefixes of the audit events that change something outside the process.
_EFFECTS = (
    *(f"os.{name}" for name in _OS_EFFECTS.split()),
    "_thread.start",
    "shutil.",
    "signal.",
    "socket.",
    "sqlite3.connect",
    "subprocess.",
)


class SideEffect(BaseException):
    """Raised in place of a side effect. It is no Exception, so that handlers let it through."""


class AccessMonitor:
    """Records which of the repository's files its code reads, and can block side effects.

    An audit hook cannot be removed, so this is only for a process that runs one job.
    """

    def __init__(self, repository: Repository) -> None:
        self.reads: set[tuple[str, str, int]] = set()  # The file, and the reader's path and line.
        self.accesses = 0  # How often the tests opened a file or had a side effect.
        self.blocks_effects = False
        self.has_blocked = False
        self._repository = repository
        sys.addaudithook(self._on_event)

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        is_open = event == "open"
        if self.blocks_effects:
            if event.startswith(_EFFECTS) or (is_open and arguments[2] & _WRITE_FLAGS):
                self.has_blocked = True
                raise SideEffect(event)
        elif is_open or event.startswith(_EFFECTS):
            self.accesses += 1
            if is_open and len(self.reads) < _MAX_READS and not isinstance(arguments[0], int):
                self._record_read(os.path.abspath(os.fsdecode(arguments[0])), sys._getframe(1))

    def _record_read(self, filename: str, frame: FrameType | None) -> None:
        file = self._repository.relative(filename)
        while file and frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
            if reader := self._repository.relative(frame.f_code.co_filename):
                self.reads.add((file, reader, frame.f_lineno))
                return
            frame = frame.f_back
