"""The supervisor's end of a worker: starts it, monitors its jobs and allows fork reuse."""

from __future__ import annotations

import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any, Callable

from . import system, wire
from .failures import describe_exit
from .search_path import after_standard_library
from .wire import Message

TIMEOUT_SIGNAL = signal.SIGXCPU  # Tests use the alarm and the user signals themselves.

_OUTPUT_BYTES = 8192
_GRACE_SECONDS = 2.0  # For a test to unwind after the time-out signal, and for pytest to exit.
_FORWARDED = (wire.REPORT, wire.COLLECTED, wire.LEARNED, wire.NOT_COMPILING, wire.RAN)
_PROGRESS_SECONDS = 0.25  # Reports travel in batches: each write crosses the Docker daemon.
_SLOW_SECONDS = 2.0  # A test that has run for this long is named to the user.

_LONGEST_PAUSE = 256


# The supervisor's end of a worker: starting it, and following a job against its deadlines.


class Worker:
    """An interpreter of its own, which runs one job or forks for each of many."""

    def __init__(self, boot: str, sources: bytes, env: dict[str, str], start: Message) -> None:
        jobs_read, self._jobs = os.pipe()
        events_read, events_write = os.pipe()
        self.process = subprocess.Popen(
            [sys.executable, "-c", boot, "worker", str(jobs_read), str(events_write)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=start["root"],
            env={**env, "PYTHONPATH": after_standard_library(env.get("PYTHONPATH", ""))},
            pass_fds=(jobs_read, events_write),
            start_new_session=True,
        )
        os.close(jobs_read)
        os.close(events_write)
        assert self.process.stdout
        self.output = self.process.stdout
        self.events = wire.Reader(events_read)
        self.reused_fork: int | None = None  # A fork that has stayed, and waits for the next job.
        self.send(sources + wire.pack(b"", start))

    def send(self, data: bytes) -> None:
        with suppress(BrokenPipeError):  # Its death shows when the job is followed.
            wire.write_all(self._jobs, data)

    def close(self) -> None:
        if self.reused_fork:
            system.kill_group(self.reused_fork)
        if self.process.returncode is None:
            system.kill_group(self.process.pid)
            self.process.wait()
        self.output.close()
        os.close(self._jobs)
        os.close(self.events.fd)


class JobMonitor:
    """Follows one job until it ends, passing its reports on."""

    def __init__(self, worker: Worker, job: Message, tell_host: Callable[[bytes], None]) -> None:
        self.outbox: list[bytes] = []
        self.ended = self.ready = self.clean = self.tests_done = self.aborted = False
        self.declined = ""
        self.status: int | None = None
        self.output = b""
        self.database: bool | None = None
        self.stayed: bool | None = None  # None if the fork did not try.
        self._worker = worker
        self._reused_fork, worker.reused_fork = worker.reused_fork, None
        if self._reused_fork:
            self.outbox.append(wire.pack(wire.REUSED, True))
        self._slow_test = ""
        self._tell_host = tell_host
        self._gentle = job["detail"]
        self._pid = self._reused_fork or worker.process.pid
        self._current: Message | None = None
        self._stuck: bytes | None = None
        self._overdue = self._killed = self._hung = False
        self._flushed = self._began = time.monotonic()
        self._alarms = [self._began + job["startup_seconds"]]

    @property
    def cut_short(self) -> bool:
        """Whether something may have been stopped before it could clean up."""
        return self._killed or self._hung or self._current is not None

    def follow(self, host: wire.Reader) -> None:
        poller = select.poll()
        for fd in (host.fd, self._worker.events.fd, self._worker.output.fileno()):
            poller.register(fd, select.POLLIN)
        while not self.ended:
            if host.buffer and not self.aborted:  # During a job the host only ever says "abort".
                self.aborted = True
                self._kill()
            wait = min(self._alarms[0] - time.monotonic(), _PROGRESS_SECONDS)
            ready = [fd for fd, _ in poller.poll(max(wait, 0) * 1000)]
            for fd in ready:
                if not self._read(fd, host):
                    poller.unregister(fd)
            if self._worker.events.fd not in ready and self._worker.process.poll() is not None:
                self.ended = True
            self._keep_time()
        if not self.clean and not self.ready:
            self._await_exit()
        self._blame_current_test()

    @classmethod
    def end_reused_fork(cls, server: Worker, host: wire.Reader) -> bool:
        """Ends the fork that has stayed. Returns whether its server can go on."""
        follower = cls(server, {"detail": False, "startup_seconds": 0}, lambda _: None)
        follower._reused_fork = None
        follower._kill()
        follower.follow(host)
        return follower.clean

    def _read(self, fd: int, host: wire.Reader) -> bool:
        if fd == host.fd:
            if not host.fill():
                raise EOFError
            return True
        if fd == self._worker.events.fd:
            alive = self._worker.events.fill()
            for line in self._worker.events.whole_lines():
                # A killed process may leave half a line, and a test may write anything.
                with suppress(ValueError, KeyError, TypeError):
                    self._handle(line[:1], line)
            self.ended |= not alive
            return alive
        chunk = os.read(fd, 1 << 16)
        self.output = (self.output + chunk)[-_OUTPUT_BYTES:]
        return bool(chunk)

    def _handle(self, tag: bytes, line: bytes) -> None:
        if tag in _FORWARDED:
            self.outbox.append(line + b"\n")
            if tag == wire.REPORT:
                self._current = None
            return
        value: Any = wire.unpack(line[1:])
        now = time.monotonic()
        if tag == wire.STARTED and not self._killed:
            self._alarms = [now + float(seconds) for seconds in value["alarms"]] or [now]
            self._current, self._stuck, self._began, self._overdue = value, None, now, False
        elif tag == wire.COMMAND and not self._killed:
            self._alarms = [now + float(value)]
        elif tag == wire.RUNNING:
            self._pid, self._reused_fork = max(int(value), 2), None
        # It died waiting, so its server has the job.
        elif tag == wire.EXITED and self._reused_fork:
            self._pid, self._reused_fork, self.ended = self._worker.process.pid, None, self._killed
        else:
            self._note(tag, value, line)

    def _note(self, tag: bytes, value: Any, line: bytes) -> None:
        if tag == wire.STUCK:
            self._stuck, self._hung = wire.REPORT + line[1:] + b"\n", True
        elif tag == wire.TESTS_DONE:
            self.tests_done, self._current = True, None
            self._alarms, self._gentle = [time.monotonic() + _GRACE_SECONDS], False
        elif tag == wire.READY:
            self.ended = self.ready = True
        elif tag == wire.DECLINED:
            self.declined = str(value)
        elif tag == wire.DATABASE:
            self.database = bool(value)
        elif tag == wire.STAYING and not self._killed:
            self.stayed = bool(value)
            if value:
                self.ended, self.status, self.clean = True, 0, True
                self._worker.reused_fork = self._pid
        elif tag == wire.EXITED:
            self.ended, self.status, self.clean = True, int(value["status"]), bool(value["clean"])
            self._worker.reused_fork = None
            if self.tests_done and self.status and not self.aborted:
                self.stayed = False  # It hung or died in the attempt.

    def _keep_time(self) -> None:
        now = time.monotonic()
        self._name_slow_test(now)
        if self.outbox and now - self._flushed > _PROGRESS_SECONDS:
            self._tell_host(b"".join(self.outbox))
            self.outbox.clear()
            self._flushed = now
        if self.ended or now < self._alarms[0]:
            return
        del self._alarms[0]
        if self._killed:
            self.ended = True  # The fork server itself is stuck.
        elif self._alarms:
            system.send_signal(self._pid, TIMEOUT_SIGNAL)
        elif self._gentle and not self._overdue:
            system.send_signal(self._pid, TIMEOUT_SIGNAL)
            self._overdue, self._alarms = True, [now + _GRACE_SECONDS]
        else:
            self._overdue = True
            self._kill()

    def _name_slow_test(self, now: float) -> None:
        current = self._current if now - self._began > _SLOW_SECONDS else None
        name = str(current.get("id")) if current else ""
        if name != self._slow_test:
            self._slow_test = name
            self.outbox.append(wire.pack(wire.SLOW, name))

    def _kill(self) -> None:
        system.kill_group(self._pid)
        self._killed, self._alarms = True, [time.monotonic() + _GRACE_SECONDS]

    def _await_exit(self) -> None:
        if self.status is None:
            with suppress(subprocess.TimeoutExpired):
                self.status = self._worker.process.wait(0.5)
        fd = self._worker.output.fileno()
        if select.select([fd], [], [], 0)[0]:
            self.output = (self.output + os.read(fd, 1 << 16))[-_OUTPUT_BYTES:]

    def _blame_current_test(self) -> None:
        """A test that began and never reported has failed, whatever the exit status."""
        if self._current is None or self.aborted or self.ready:
            return
        seconds = time.monotonic() - self._began
        if self._overdue or self.status == -signal.SIGVTALRM:
            outcome, kind, message = "timeout", "Timeout", f"still running after {seconds:.1f} s"
        else:
            outcome, kind, message = "crashed", "Crash", f"the process {describe_exit(self.status)}"
        report = {
            "id": self._current.get("id"),
            "outcome": outcome,
            "seconds": seconds,
            "failure": {"kind": kind, "message": message},
            "collector": self._current.get("collector", False),
        }
        self.outbox.append(self._stuck or wire.pack(wire.REPORT, report))


# The supervisor's part in letting a fork stay for further jobs: see `staying`.


class ReusePolicy:
    """Decides when a fork may try to stay. A try that fails costs more than no try."""

    def __init__(self) -> None:
        self._control_by_test: dict[str, Message | None] = {}
        self._test: str | None = None  # The latest job's, if a fork may stay for it.
        self._pause = self._next_pause = 0

    def invite(self, job: Message, services: bool) -> bool:
        """Gives the job its `control`, the failure that its fork must reproduce to stay.

        Returns whether the fork that stayed after the last job may take this one.
        """
        select, previous = job["select"] or [], self._test
        screens = job["screen"] and job["mode"] == "warm" and len(select) == 1
        needs_more = services or job["build"] or job["detail"]
        self._test = select[0][0] if screens and not needs_more else None
        if self._test is None:
            return False
        self._pause -= 1
        job["control"] = self._control_by_test.get(self._test) if self._pause < 0 else None
        return bool(self._test == previous)

    @property
    def lacks_control(self) -> bool:
        return self._test is not None and self._test not in self._control_by_test

    def learn(self, lines: list[bytes]) -> None:
        """From what a new fork sent, when it ran the latest job's test without a patch."""
        assert self._test is not None
        self._control_by_test[self._test] = None
        for line in lines:
            with suppress(ValueError, KeyError, TypeError):
                report = wire.unpack(line[1:])
                if line[:1] == wire.REPORT and report["outcome"] == "failed":
                    self._control_by_test[self._test] = report["failure"]

    def note(self, stayed: bool) -> None:
        self._pause = 0 if stayed else self._next_pause // 2
        self._next_pause = 0 if stayed else min(2 * self._next_pause + 1, 2 * _LONGEST_PAUSE)
