"""Process limits, process cleanup and the Linux calls that the standard library lacks."""

from __future__ import annotations

import random
import resource
import sys
from contextlib import suppress
from typing import Any, Mapping, NamedTuple

from .originals import monotonic, os, signal, time

_PR_SET_DUMPABLE = 4
_PR_SET_CHILD_SUBREAPER = 36
# IN_MODIFY, IN_ATTRIB, IN_CLOSE_WRITE, IN_MOVE, IN_CREATE, IN_DELETE, IN_DELETE_SELF, IN_MOVE_SELF
_ANY_CHANGE = 0x2 | 0x4 | 0x8 | 0xC0 | 0x100 | 0x200 | 0xC00

_KILL_SECONDS = 10


def _load_libc() -> Any:
    """Return the C library on Linux. Without it, the calls that need it do nothing."""
    try:
        import ctypes

        return ctypes.PyDLL(None) if sys.platform == "linux" else None
    except (ImportError, OSError):
        return None


_libc = _load_libc()


def fork() -> int:
    """Fork without running Python's fork handlers. This is safe only with a single thread.

    `os.fork` would run them, which reseeds `random` and doubles the cost of a fork.
    """
    pid = _libc.fork() if _libc else -1
    if pid >= 0:
        return int(pid)
    random_state = random.getstate()
    pid = os.fork()
    random.setstate(random_state)
    return int(pid)


def adopt_orphans() -> None:
    """Become the parent of each descendant that loses its own, so that none can hide."""
    if _libc:
        _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def hide_descriptors() -> None:
    """Keep tests, which run as the same user, from opening our pipes through /proc."""
    if _libc:
        _libc.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)


class ChangeWatcher:
    """An inotify watch on directories, which spares a scan of a large tree."""

    def __init__(self) -> None:
        self._fd: int = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if _libc else -1
        self._reliable = self._fd >= 0

    def watch(self, directory: str) -> None:
        if self._reliable:
            watch = _libc.inotify_add_watch(self._fd, os.fsencode(directory), _ANY_CHANGE)
            self._reliable = watch >= 0

    def take_changes(self) -> bool:
        """Discard the pending events, and return whether anything may have changed."""
        changed = not self._reliable
        try:
            while self._reliable and os.read(self._fd, 1 << 16):
                changed = True
        except BlockingIOError:
            pass
        return changed


class ConnectionCounts(NamedTuple):
    """The kernel's totals for this network namespace, which child processes add to as well."""

    accepted: int = 0
    failed: int = 0  # Refused, without a route, or a name lookup that no server answered.


def read_network_counters() -> bytes:
    """Return the input of `count_connections`. Reading it takes less time than parsing it."""
    with suppress(OSError):
        descriptor = os.open("/proc/net/snmp", os.O_RDONLY)
        try:
            return os.read(descriptor, 1 << 16)
        finally:
            os.close(descriptor)
    return b""


def count_connections(counters: bytes) -> ConnectionCounts:
    """Return the totals for IPv4, or zeros where the kernel does not give them."""
    with suppress(KeyError, ValueError):
        rows = [line.split() for line in counters.decode().splitlines()]
        # Each protocol has a row of names and then a row of values.
        table = {names[0]: dict(zip(names, values)) for names, values in zip(rows[::2], rows[1::2])}
        ip, tcp, udp = table["Ip:"], table["Tcp:"], table["Udp:"]
        failed = int(ip["OutNoRoutes"]) + int(tcp["AttemptFails"]) + int(udp["NoPorts"])
        return ConnectionCounts(int(tcp["PassiveOpens"]), failed)
    return ConnectionCounts()


def limit_resources(limits: Mapping[str, int]) -> None:
    for name, value in limits.items():
        with suppress(ValueError, OSError):  # Already lower, or unknown to this system.
            resource.setrlimit(getattr(resource, name), (value, value))


def prefer_for_oom_kill() -> None:
    """Ask the kernel to kill this process, not the supervisor, when memory runs out."""
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")


def send_signal(pid: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def kill_group(leader: int) -> None:
    send_signal(-leader, signal.SIGKILL)
    send_signal(leader, signal.SIGKILL)


def exit_code(status: int) -> int:
    """Return a wait status in the form that `subprocess` uses: negative for a signal."""
    return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def reap_children(seconds: float) -> bool:
    """Reap the children that exit within the time limit. Return whether none is left."""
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
    """Kill every descendant but those in `spare`.

    All are stopped before any is killed, because a fork bomb refills each slot that a kill frees.
    """
    deadline = monotonic() + _KILL_SECONDS
    while remaining := _descendants() - spare:
        stopped: set[int] = set()
        while remaining - stopped:
            if monotonic() > deadline:
                raise RuntimeError("a test's processes cannot be ended")
            for pid in remaining - stopped:
                send_signal(pid, signal.SIGSTOP)
            stopped |= remaining
            remaining = _descendants() - spare
        for pid in stopped:
            send_signal(pid, signal.SIGKILL)
        time.sleep(0.002)
        for pid in stopped:
            with suppress(ChildProcessError):
                os.waitpid(pid, os.WNOHANG)


def _descendants() -> set[int]:
    if not os.path.isdir("/proc"):
        return set()
    children_by_parent: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
            parent = int(stat.read().rpartition(b")")[2].split()[1])
            children_by_parent.setdefault(parent, []).append(int(name))
    found = list(children_by_parent.pop(os.getpid(), ()))
    for pid in found:
        found += children_by_parent.pop(pid, ())
    return set(found)
