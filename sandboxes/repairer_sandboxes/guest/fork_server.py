"""Forking for each job, so that what is imported or collected is paid for once."""

from __future__ import annotations

import fcntl
import resource
import stat
import sys
from contextlib import suppress
from typing import Callable, NoReturn

from . import system, wire
from .originals import gc, os, signal
from .wire import Message

_STRAY_SECONDS = 0.05  # For the members of a killed process group to die.
_FIRST_HIGH_FD = 1025  # Code that closes every descriptor seldom counts past 1,024.


class Link:
    """A worker's pipes to the supervisor."""

    def __init__(self, jobs: wire.Reader, events: int) -> None:
        self.jobs = jobs
        self.owner = os.getpid()
        self._events = events

    def send(self, tag: bytes, value: object) -> None:
        if os.getpid() != self.owner:
            os._exit(0)  # A test forked, and its child fell back into pytest.
        # The leading line feed ends any line that a killed process left unfinished.
        wire.write_all(self._events, b"\n" + wire.pack(tag, value))

    def next_job(self) -> Message:
        try:
            return wire.unpack(self.jobs.line())  # type: ignore[no-any-return]
        except EOFError:
            exit_now(0)

    def decline(self, reason: str) -> NoReturn:
        self.send(wire.DECLINED, reason)
        exit_now(0)


class Server:
    def __init__(self, link: Link) -> None:
        self._link = link

    def next_child(self, prepare: Callable[[Message], bool] = lambda job: True) -> Message:
        """Serves for ever, and returns in each forked child with its job.

        `prepare` runs before the fork, and says whether there is anything to run.
        """
        system.adopt_orphans()
        flush_output()
        offsets = _file_offsets()
        gc.freeze()  # Else a child's first collection copies every page that holds an object.
        self._link.send(wire.READY, None)
        while True:
            job, status = self._link.next_job(), 0
            if prepare(job):
                pid = system.fork()
                if pid == 0:
                    self._become_child(may_stay=bool(job.get("control")))
                    return job
                status = system.describe_exit(os.waitpid(pid, 0)[1])
                system.send_signal(-pid, signal.SIGKILL)
                _rewind(offsets)
            clean = system.reap_children(_STRAY_SECONDS)
            self._link.send(wire.EXITED, {"status": status, "clean": clean})

    def _become_child(self, may_stay: bool) -> None:
        os.setpgid(0, 0)  # Not a session, which would also make a scheduler group.
        if may_stay:
            system.adopt_orphans()  # So that it sees every process that a test leaves.
        else:
            os.close(self._link.jobs.fd)
        self._link.owner = os.getpid()
        self._link.send(wire.RUNNING, self._link.owner)


def move_out_of_reach(fd: int) -> int:
    """Returns a descriptor in place of this one, with a number that tests are unlikely to close."""
    soft, hard = limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    os.set_inheritable(fd, False)
    with suppress(OSError, ValueError):  # The hard limit is too low.
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2 * _FIRST_HIGH_FD), hard))
        moved = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, _FIRST_HIGH_FD)
        os.close(fd)
        fd = moved
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    return fd


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__):
        with suppress(Exception):
            stream.flush()  # type: ignore[union-attr]


def exit_now(status: int) -> NoReturn:
    """Without waiting for the threads that a suite leaves running."""
    flush_output()
    os._exit(status)


def _file_offsets() -> dict[int, int]:
    offsets = {}
    for fd in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):
            if stat.S_ISREG(os.fstat(fd).st_mode):
                offsets[fd] = os.lseek(fd, 0, os.SEEK_CUR)
    return offsets


def _rewind(offsets: dict[int, int]) -> None:
    """Children share our open files, such as the nameless ones that capture their output."""
    for fd, offset in offsets.items():
        with suppress(OSError):
            os.lseek(fd, offset, os.SEEK_SET)
            if offset == 0 and (status := os.fstat(fd)).st_nlink == 0 and status.st_size:
                os.ftruncate(fd, 0)
