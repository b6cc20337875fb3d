"""Sandboxes for parallel jobs: started when needed, replaced when they die, always closed."""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import Any

from repairer_sandboxes.cancel import Cancel, Cancelled
from repairer_sandboxes.client import Contents, Project, SandboxClient
from repairer_sandboxes.messages import CommandRequest, Request, Response
from repairer_sandboxes.protocol import EnvironmentBroken, Sandbox, SandboxDied, SandboxUnavailable

# One job that kills its sandbox costs two deaths, as it gets a second try.
_MAX_DEATHS_IN_A_ROW = 5
_MAX_DEATHS = 30


class Pool:
    def __init__(self, sandbox: Sandbox, project: Project, size: int) -> None:
        self.sandbox = sandbox
        self.project = project
        self.size = size
        self.python_version = ""
        self._slots = threading.Semaphore(size)
        self._lock = threading.Lock()
        self._idle: list[SandboxClient] = []
        self._open: set[SandboxClient] = set()
        self._others: list[Pool] = []
        self._deaths = self._deaths_in_a_row = 0
        self._closed = False
        self._free_numbers = list(range(size))  # Those that no open sandbox has.
        self._untidy: set[int] = set()  # Their services are due for the reset command.

    def start(self) -> None:
        """Starts the first sandbox now, so that one which cannot start says so early."""
        self._idle.append(self._take())

    def run(
        self,
        job: Request,
        contents: Contents,
        cancel: Cancel,
        on_progress: Callable[[Response], None] | None = None,
    ) -> Response:
        """Raises SandboxDied if the job kills two sandboxes: then it is the job's fault."""
        with self._slots:
            try:
                return self._attempt(job, contents, cancel, on_progress)
            except SandboxDied:
                return self._attempt(job, contents, cancel, on_progress)

    def update(self, **changes: Any) -> None:
        """Changes fields of the project. No job may be running."""
        self.project = replace(self.project, **changes)
        for runner in self._idle:
            runner.configure(self.project)

    @contextmanager
    def new_sandbox(self) -> Iterator["Pool"]:
        """A new sandbox in which nothing has run."""
        pool = Pool(self.sandbox, self.project, size=1)
        pool.python_version, pool._closed = self.python_version, self._closed
        self._others.append(pool)
        place = self._lending(pool) if self.project.services else nullcontext()
        try:
            with place, closing(pool):
                yield pool
        finally:
            self._others.remove(pool)

    @contextmanager
    def _lending(self, pool: "Pool") -> Iterator[None]:
        """Gives up one job's place, and so its database, to the other pool."""
        with self._slots:
            if not self._free_numbers:
                self._bury(self._idle.pop())
            with self._lock:
                number = self._free_numbers.pop(0)
            pool._free_numbers, pool._untidy = [number], self._untidy
            try:
                yield
            finally:
                self._free_numbers.append(number)

    def reset_on_close(self) -> None:
        """At the end: a job that was cancelled last has had no reset."""
        with suppress(Cancelled, EnvironmentBroken, SandboxDied, SandboxUnavailable):
            for runner in list(self._idle):
                self._reset(runner, Cancel())

    def close(self) -> None:
        with self._lock:
            self._closed = True
            closers = [runner.close for runner in self._open] + [p.close for p in self._others]
        threads = [threading.Thread(target=close) for close in closers]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    def _attempt(
        self,
        job: Request,
        contents: Contents,
        cancel: Cancel,
        on_progress: Callable[[Response], None] | None,
    ) -> Response:
        cancel.check()
        runner = self._take()
        try:
            self._reset(runner, cancel)
            if self.project.reset_command:
                self._untidy.add(runner.number)
            run = runner.run(job, contents, cancel, on_progress)
            if not run.exit_info.cut_short:
                self._untidy.discard(runner.number)
            self._reset(runner, cancel)
        except Cancelled:
            self._idle.append(runner)
            raise
        except SandboxDied as death:
            self._bury(runner)
            self._count(death)
            raise
        except BaseException:
            self._bury(runner)
            raise
        self._deaths_in_a_row = 0
        self._idle.append(runner)
        return run

    def _reset(self, runner: SandboxClient, cancel: Cancel) -> None:
        if runner.number not in self._untidy:
            return
        command, seconds = self.project.reset_command, self.project.command_seconds
        job = CommandRequest(command, seconds)
        run = runner.run(job, {}, cancel)
        if run.exit_info.status != 0:
            said = (
                "".join(ran.output for ran in run.command_results).strip().rpartition("\n")[2][:300]
            )
            raise EnvironmentBroken(f"--reset-cmd failed ({said or 'silently'}); correct it.")
        self._untidy.discard(runner.number)

    def _take(self) -> SandboxClient:
        with self._lock:
            if self._closed:
                raise Cancelled
            if self._idle:
                return self._idle.pop()  # The last one used is the likeliest to be warm.
            # Under the lock, so that `close` cannot miss a sandbox that is starting.
            runner = SandboxClient(self.sandbox, self.project, self._free_numbers[0])
            self._free_numbers.remove(runner.number)
            self._open.add(runner)
        try:
            runner.load()
        except SandboxDied as death:
            self._bury(runner)
            if self.python_version:
                self._count(death)
                raise
            raise EnvironmentBroken(
                f"Python does not start in the sandbox from {self.sandbox.environment} ({death}); "
                "name a working interpreter with --python."
            ) from death
        self.python_version = runner.python_version
        return runner

    def _bury(self, runner: SandboxClient) -> None:
        runner.close()
        with self._lock:
            self._open.discard(runner)
            self._free_numbers.append(runner.number)
        if self._closed:
            raise Cancelled

    def _count(self, death: SandboxDied) -> None:
        self._deaths += 1
        self._deaths_in_a_row += 1
        if self._deaths_in_a_row >= _MAX_DEATHS_IN_A_ROW or self._deaths >= _MAX_DEATHS:
            raise SandboxUnavailable(f"the sandbox keeps dying ({death})") from death
