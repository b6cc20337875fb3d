"""A worker's pipes to the supervisor, and the loop that forks a process for each job."""

from __future__ import annotations

import fcntl
import marshal
import resource
import stat
import sys
from contextlib import suppress
from typing import Any, Callable, NoReturn

from . import system, wire
from .originals import gc, os, signal
from .requests import TestRequest, from_json
from .wire import Job, WorkerConfig

_REAP_SECONDS = 0.05  # For the members of a killed process group to die.
_FIRST_HIGH_FD = 1025  # Code that closes every descriptor seldom counts past 1,024.


class SupervisorLink:
    """A worker's pipes: jobs come from the supervisor, and events go to it."""

    def __init__(self, jobs_fd: int, events_fd: int) -> None:
        self._jobs = wire.Reader(_move_to_high_fd(jobs_fd))
        self._events = _move_to_high_fd(events_fd)
        self._owner = os.getpid()

    def send(self, tag: bytes, value: object) -> None:
        if os.getpid() != self._owner:
            os._exit(0)  # A test forked, and its child returned into pytest.
        # The leading line feed ends any line that a killed process left unfinished.
        wire.write_all(self._events, b"\n" + wire.pack(tag, value))

    def read_config(self) -> WorkerConfig:
        return from_json(WorkerConfig, wire.unpack(self._jobs.line()))

    def read_bytecode(self) -> dict[str, bytes]:
        """Return the compiled code that follows the first job."""
        return dict(marshal.loads(self._jobs.sized()))

    def next_job(self) -> Job[Any]:
        """Wait for a job. Exit if the supervisor has closed the pipe."""
        try:
            return from_json(Job, wire.unpack(self._jobs.line()))
        except EOFError:
            exit_now(0)

    def take_over(self) -> None:
        """Tell the supervisor that this process runs the current job."""
        self._owner = os.getpid()
        self.send(wire.RUNNING, self._owner)

    def close_jobs(self) -> None:
        os.close(self._jobs.fd)

    def decline(self, reason: str) -> NoReturn:
        """Tell the supervisor to fall back to a slower mode, and exit."""
        self.send(wire.DECLINED, reason)
        exit_now(0)


class ForkServer:
    """A process that forks for each job, so that imports and collection happen only once."""

    def __init__(self, link: SupervisorLink) -> None:
        self._link = link

    def fork_for_each_job(
        self, prepare: Callable[[Job[TestRequest]], bool] = lambda job: True
    ) -> Job[TestRequest]:
        """Serve for ever. Return only in each forked child, with its job.

        `prepare` runs before the fork, and returns whether there is anything to run.
        """
        system.adopt_orphans()
        _flush_output()
        offsets = _file_offsets()
        gc.freeze()  # Otherwise a child's first collection copies every page that has an object.
        self._link.send(wire.READY, None)
        while True:
            job = self._link.next_job()
            status = 0
            if prepare(job):
                pid = system.fork()
                if pid == 0:
                    self._become_child(may_be_reused=job.expected_failure is not None)
                    return job
                status = system.exit_code(os.waitpid(pid, 0)[1])
                system.send_signal(-pid, signal.SIGKILL)
                _rewind(offsets)
            clean = system.reap_children(_REAP_SECONDS)
            self._link.send(wire.EXITED, {"status": status, "clean": clean})

    def _become_child(self, may_be_reused: bool) -> None:
        os.setpgid(0, 0)  # Not a new session, which would also make a scheduler group.
        if may_be_reused:
            system.adopt_orphans()  # So that it sees every process that a test leaves behind.
        else:
            self._link.close_jobs()
        self._link.take_over()


def exit_now(status: int, flush: bool = True) -> NoReturn:
    """Exit without waiting for the threads that a suite leaves running."""
    if flush:
        _flush_output()
    os._exit(status)


def _flush_output() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__):
        with suppress(Exception):
            stream.flush()  # type: ignore[union-attr]


def _move_to_high_fd(fd: int) -> int:
    """Replace a descriptor by one whose number tests are unlikely to close, and return that."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    os.set_inheritable(fd, False)
    with suppress(OSError, ValueError):  # The hard limit is too low.
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2 * _FIRST_HIGH_FD), hard))
        moved = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, _FIRST_HIGH_FD)
        os.close(fd)
        fd = moved
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    return fd


def _file_offsets() -> dict[int, int]:
    """Return the position in each open regular file, by descriptor."""
    offsets = {}
    for fd in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):
            if stat.S_ISREG(os.fstat(fd).st_mode):
                offsets[fd] = os.lseek(fd, 0, os.SEEK_CUR)
    return offsets


def _rewind(offsets: dict[int, int]) -> None:
    """Reset the open files that a child shares, such as the unnamed ones that capture output."""
    for fd, offset in offsets.items():
        with suppress(OSError):
            os.lseek(fd, offset, os.SEEK_SET)
            if offset == 0:
                status = os.fstat(fd)
                if status.st_nlink == 0 and status.st_size:
                    os.ftruncate(fd, 0)
