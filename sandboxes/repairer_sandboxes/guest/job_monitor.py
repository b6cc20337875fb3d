"""The supervisor's end of a worker: its process, and the time limits and messages of a job."""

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
from .wire import JsonObject

_OUTPUT_BYTES = 8192
_GRACE_SECONDS = 2.0  # For a test to unwind after the timeout signal, and for pytest to exit.
_FORWARDED = (wire.REPORT, wire.COLLECTED, wire.FINDINGS, wire.NOT_COMPILING, wire.COMMAND_RESULT)
_PROGRESS_SECONDS = 0.25  # Reports travel in batches, since each write crosses the Docker daemon.
# Waking for each message of a quick test slows both processes, so it lets some gather.
_MANY_MESSAGES = 16
_GATHER_SECONDS = 0.005
_SLOW_SECONDS = 2.0  # A test that has run for this long is named to the user.


class WorkerProcess:
    """A new interpreter that runs `worker`: for one job, or as a fork server for many."""

    def __init__(self, boot: str, directory: str, env: dict[str, str]) -> None:
        jobs_read, self._jobs = os.pipe()
        events_read, events_write = os.pipe()
        self.process = subprocess.Popen(
            [sys.executable, "-c", boot, "worker", str(jobs_read), str(events_write)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=directory,
            env=env,
            pass_fds=(jobs_read, events_write),
            start_new_session=True,
        )
        os.close(jobs_read)
        os.close(events_write)
        assert self.process.stdout
        self.output = self.process.stdout
        self.events = wire.Reader(events_read)
        self.reused_fork: int | None = None  # The id of a fork that is waiting for the next job.

    def send(self, data: bytes) -> None:
        with suppress(BrokenPipeError):  # The job's monitor will notice that the worker has died.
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
    """The state of one job in a worker. It enforces the deadlines and forwards the reports.

    `seconds` is the time limit until the worker announces a test or a command with its own. With
    `interrupt_first`, an overdue job gets a signal before it is killed, to report where it hung.
    """

    def __init__(
        self,
        worker: WorkerProcess,
        seconds: float,
        forward: Callable[[bytes], None] = lambda messages: None,
        interrupt_first: bool = False,
    ) -> None:
        self.unsent: list[bytes] = []  # Messages for the host that have not been forwarded yet.
        self.status: int | None = None
        self.output = b""
        self.tests_done = False
        self.aborted = False
        self.declined = ""
        self.server_is_ready = False
        self.server_is_clean = False  # The fork left no process behind, so its server can go on.
        self.database_kept: bool | None = None  # None if the job did not touch the database.
        self.fork_is_reusable: bool | None = None  # None if the fork did not try to be reused.

        self._worker = worker
        self._forward = forward
        self._interrupt_first = interrupt_first
        # The waiting fork that is expected to take this job, until some process has taken it.
        self._waiting_fork = worker.reused_fork
        worker.reused_fork = None
        if self._waiting_fork:
            self.unsent.append(wire.pack(wire.REUSED_FORK, True))
        self._pid = self._waiting_fork or worker.process.pid

        self._current_test: JsonObject | None = None
        self._timeout_report: bytes | None = None
        self._slow_test = ""
        self._ended = self._overdue = self._killed = self._hung = False
        self._last_forwarded = self._test_began = time.monotonic()
        # Each deadline but the last sends the timeout signal. The last one ends the job.
        self._deadlines = [self._test_began + seconds]

    @property
    def cut_short(self) -> bool:
        """Whether something may have been stopped before it could clean up."""
        return self._killed or self._hung or self._current_test is not None

    def follow(self, host: wire.Reader) -> None:
        """Wait until the job ends, runs out of time or is aborted by the host."""
        poller = select.poll()
        for fd in (host.fd, self._worker.events.fd, self._worker.output.fileno()):
            poller.register(fd, select.POLLIN)
        while not self._ended:
            if host.buffer and not self.aborted:  # During a job the host can only send an abort.
                self.aborted = True
                self._kill()
            wait = min(self._deadlines[0] - time.monotonic(), _PROGRESS_SECONDS)
            ready = [fd for fd, _ in poller.poll(max(wait, 0) * 1000)]
            for fd in ready:
                if not self._read(fd, host):
                    poller.unregister(fd)
            if self._worker.events.fd not in ready and self._worker.process.poll() is not None:
                self._ended = True
            now = time.monotonic()
            self._report_progress(now)
            self._enforce_deadline(now)
            if self._current_test and len(self.unsent) >= _MANY_MESSAGES:
                time.sleep(_GATHER_SECONDS)
        if not self.server_is_clean and not self.server_is_ready:
            self._await_exit()
        self._fail_unfinished_test()

    def kill_reused_fork(self) -> None:
        """Kill the fork that is waiting for a job. `follow` then waits for its server's reply."""
        self._waiting_fork = None
        self._kill()

    def _read(self, fd: int, host: wire.Reader) -> bool:
        """Read once from a descriptor that is ready. Return False at the end of its stream."""
        if fd == host.fd:
            if not host.fill():
                raise EOFError
            return True
        if fd == self._worker.events.fd:
            is_open = self._worker.events.fill()
            for line in self._worker.events.whole_lines():
                # A killed process may leave half a line, and a test may write anything.
                with suppress(ValueError, KeyError, TypeError):
                    self._handle(line[:1], line)
            self._ended |= not is_open
            return is_open
        return self._read_output()

    def _read_output(self) -> bool:
        chunk = os.read(self._worker.output.fileno(), 1 << 16)
        self.output = (self.output + chunk)[-_OUTPUT_BYTES:]
        return bool(chunk)

    def _handle(self, tag: bytes, line: bytes) -> None:
        if tag in _FORWARDED:
            self.unsent.append(line + b"\n")
            if tag == wire.REPORT:
                self._current_test = None
            return
        value = wire.unpack(line[1:])
        now = time.monotonic()
        if tag == wire.TEST_STARTED and not self._killed:
            self._deadlines = [now + float(seconds) for seconds in value["deadlines"]] or [now]
            self._current_test, self._test_began = value, now
            self._timeout_report = None
            self._overdue = False
        elif tag == wire.COMMAND_STARTED and not self._killed:
            self._deadlines = [now + float(value)]
        elif tag == wire.TIMEOUT_REPORT:
            self._timeout_report = wire.REPORT + line[1:] + b"\n"
            self._hung = True
        elif tag == wire.TESTS_DONE:
            self.tests_done = True
            self._current_test = None
            self._deadlines = [now + _GRACE_SECONDS]
            self._interrupt_first = False
        elif tag == wire.DECLINED:
            self.declined = str(value)
        elif tag == wire.DATABASE_KEPT:
            self.database_kept = bool(value)
        else:
            self._handle_fork_event(tag, value)

    def _handle_fork_event(self, tag: bytes, value: Any) -> None:
        if tag == wire.READY:
            self._ended = self.server_is_ready = True
        elif tag == wire.RUNNING:
            self._pid = max(int(value), 2)  # To signal a lower id would reach other processes.
            self._waiting_fork = None
        elif tag == wire.REUSABLE and not self._killed:
            self.fork_is_reusable = bool(value)
            if value:
                self.status = 0
                self._ended = self.server_is_clean = True
                self._worker.reused_fork = self._pid
        elif tag == wire.EXITED and self._waiting_fork:
            # The fork died while it waited, so its server takes the job.
            self._waiting_fork = None
            self._pid = self._worker.process.pid
            self._ended = self._killed
        elif tag == wire.EXITED:
            self.status, self.server_is_clean = int(value["status"]), bool(value["clean"])
            self._ended = True
            self._worker.reused_fork = None
            if self.tests_done and self.status and not self.aborted:
                self.fork_is_reusable = False  # It hung or died while it tried to reset itself.

    def _report_progress(self, now: float) -> None:
        slow_test = ""
        if self._current_test and now - self._test_began > _SLOW_SECONDS:
            slow_test = str(self._current_test.get("id"))
        if slow_test != self._slow_test:
            self._slow_test = slow_test
            self.unsent.append(wire.pack(wire.SLOW_TEST, slow_test))
        if self.unsent and now - self._last_forwarded > _PROGRESS_SECONDS:
            self._forward(b"".join(self.unsent))
            self.unsent.clear()
            self._last_forwarded = now

    def _enforce_deadline(self, now: float) -> None:
        if self._ended or now < self._deadlines[0]:
            return
        del self._deadlines[0]
        if self._killed:
            self._ended = True  # The fork server itself is stuck.
        elif self._deadlines:
            system.send_signal(self._pid, wire.TIMEOUT_SIGNAL)
        elif self._interrupt_first and not self._overdue:
            system.send_signal(self._pid, wire.TIMEOUT_SIGNAL)
            self._overdue = True
            self._deadlines = [now + _GRACE_SECONDS]
        else:
            self._overdue = True
            self._kill()

    def _kill(self) -> None:
        system.kill_group(self._pid)
        self._killed = True
        self._deadlines = [time.monotonic() + _GRACE_SECONDS]

    def _await_exit(self) -> None:
        if self.status is None:
            with suppress(subprocess.TimeoutExpired):
                self.status = self._worker.process.wait(0.5)
        if select.select([self._worker.output], [], [], 0)[0]:
            self._read_output()

    def _fail_unfinished_test(self) -> None:
        """Report a test that began and never reported as failed, whatever the exit status."""
        if self._current_test is None or self.aborted or self.server_is_ready:
            return
        seconds = time.monotonic() - self._test_began
        if self._overdue or self.status == -signal.SIGVTALRM:
            outcome = "timeout"
            failure = {"kind": "Timeout", "message": f"still running after {seconds:.1f} s"}
        else:
            outcome = "crashed"
            failure = {"kind": "Crash", "message": f"the process {describe_exit(self.status)}"}
        report = {
            "id": self._current_test.get("id"),
            "outcome": outcome,
            "seconds": seconds,
            "failure": failure,
            "collector": self._current_test.get("collector", False),
        }
        self.unsent.append(self._timeout_report or wire.pack(wire.REPORT, report))
