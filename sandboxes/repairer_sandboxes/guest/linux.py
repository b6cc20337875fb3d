"""The few Linux calls that the standard library lacks. Each does nothing elsewhere."""

from __future__ import annotations

import os
import random
import sys
from typing import Any

_PR_SET_DUMPABLE = 4
_PR_SET_CHILD_SUBREAPER = 36
# Modify, attributes, close after writing, move, create, delete, and the last two of itself.
_ANY_CHANGE = 0x2 | 0x4 | 0x8 | 0xC0 | 0x100 | 0x200 | 0xC00


def _load_libc() -> Any:
    try:
        import ctypes

        return ctypes.PyDLL(None) if sys.platform == "linux" else None
    except (ImportError, OSError):
        return None


_libc = _load_libc()


def fork() -> int:
    """For a process with one thread. The child goes on exactly where its parent was.

    `os.fork` would run the fork handlers, which reseed `random` and double a fork's cost.
    """
    if _libc and (pid := _libc.fork()) >= 0:
        return int(pid)
    random_state = random.getstate()
    pid = os.fork()
    random.setstate(random_state)
    return int(pid)


def adopt_orphans() -> None:
    """Descendants that lose their parent become our children, so none can hide."""
    if _libc:
        _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def hide_descriptors() -> None:
    """Keeps tests, which run as the same user, from opening our pipes through /proc."""
    if _libc:
        _libc.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)


class ChangeAlarm:
    """Tells whether any watched folder changed, which spares a scan of a large tree."""

    def __init__(self) -> None:
        self._fd: int = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if _libc else -1
        self._reliable = self._fd >= 0

    def watch(self, directory: str) -> None:
        if self._reliable:
            watch = _libc.inotify_add_watch(self._fd, os.fsencode(directory), _ANY_CHANGE)
            self._reliable = watch >= 0

    def rang(self) -> bool:
        """Also resets it."""
        rang = not self._reliable
        try:
            while self._reliable and os.read(self._fd, 1 << 16):
                rang = True
        except BlockingIOError:
            pass
        return rang
