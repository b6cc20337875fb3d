"""Process limits, process cleanup and the Linux calls that the standard library lacks."""

from __future__ import annotations

import random
import resource
import sys
from contextlib import suppress
from typing import Any

from .originals import monotonic, os, signal, time

_PR_SET_DUMPABLE = 4
_PR_SET_CHILD_SUBREAPER = 36
# Modify, attributes, close after writing, move, create, delete, and the last two of itself.
_ANY_CHANGE = 0x2 | 0x4 | 0x8 | 0xC0 | 0x100 | 0x200 | 0xC00

_PATIENCE_SECONDS = 10


# The few Linux calls that the standard library lacks. Each does nothing elsewhere.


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


# Limiting processes, and ending all that a test left behind.


def limit_resources(limits: dict[str, int]) -> None:
    for name, value in limits.items():
        with suppress(ValueError, OSError):  # Already lower, or unknown to this system.
            resource.setrlimit(getattr(resource, name), (value, value))


def volunteer_for_memory_kill() -> None:
    """When memory runs out, the kernel should pick a worker and spare the supervisor."""
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")


def send_signal(pid: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def kill_group(leader: int) -> None:
    send_signal(-leader, signal.SIGKILL)
    send_signal(leader, signal.SIGKILL)


def describe_exit(status: int) -> int:
    """A wait status as `subprocess` gives it: negative for a signal."""
    return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def reap_children(seconds: float) -> bool:
    """Whether no child is left within that time."""
    deadline = monotonic() + seconds
    try:
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                if monotonic() >= deadline:
                    return False
                time.sleep(0.001)
    except ChildProcessError:
        return True


def kill_descendants(spare: frozenset[int] = frozenset()) -> None:
    """Stops them all before killing any: a fork bomb refills each slot that a kill frees."""
    deadline = monotonic() + _PATIENCE_SECONDS
    while doomed := _descendants() - spare:
        stopped: set[int] = set()
        while doomed - stopped:
            if monotonic() > deadline:
                raise RuntimeError("a test's processes cannot be ended")
            for pid in doomed - stopped:
                send_signal(pid, signal.SIGSTOP)
            stopped |= doomed
            doomed = _descendants() - spare
        for pid in stopped:
            send_signal(pid, signal.SIGKILL)
        time.sleep(0.002)
        for pid in stopped:
            with suppress(ChildProcessError):
                os.waitpid(pid, os.WNOHANG)


def _descendants() -> set[int]:
    children_by_parent: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else ()):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
            parent = int(stat.read().rpartition(b")")[2].split()[1])
            children_by_parent.setdefault(parent, []).append(int(name))
    found = list(children_by_parent.pop(os.getpid(), ()))
    for pid in found:
        found += children_by_parent.pop(pid, ())
    return set(found)
