"""Limiting processes, and ending all that a test left behind."""

from __future__ import annotations

import resource
from contextlib import suppress

from .originals import monotonic, os, signal, time

_PATIENCE_SECONDS = 10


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
