"""A pool of sandboxes for parallel requests: started on demand, and replaced when they die."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from repairer_sandboxes.cancel import Cancel, Cancelled
from repairer_sandboxes.client import Contents, ProgressListener, Project, SandboxClient
from repairer_sandboxes.messages import CommandRequest, Request, Response
from repairer_sandboxes.protocol import EnvironmentBroken, Sandbox, SandboxDied, SandboxUnavailable

_log = logging.getLogger(__name__)

# A request that kills its sandbox counts twice, because it is retried once.
_MAX_DEATHS_IN_A_ROW = 5
_MAX_DEATHS = 30


def _in_background(work: Callable[[], None]) -> None:
    threading.Thread(target=work, name="sandbox", daemon=True).start()


def _inputs(request: Request, contents: Contents, project: Project) -> object:
    """Return all that the response of a new process depends on, beside the snapshot."""
    without_fork_settings = replace(
        project, preload=(), costly_fixtures=(), prepared_tests=(), collected_files=()
    )
    return request, dict(contents), without_fork_settings.config


class _RunAhead:
    """A request that runs in the background, before its response is asked for."""

    def __init__(self, run: Callable[[Cancel, ProgressListener], Response], inputs: object) -> None:
        self.inputs = inputs
        self._cancel = Cancel()
        self._listener: ProgressListener | None = None
        thread = ThreadPoolExecutor(1, "sandbox")
        self._response = thread.submit(run, self._cancel, self._on_progress)
        thread.shutdown(wait=False)

    def wait(self, cancel: Cancel, on_progress: ProgressListener | None) -> Response:
        self._listener = on_progress
        with cancel.calling(self._cancel.set):
            return self._response.result()

    def abandon(self) -> None:
        self._cancel.set()
        self._response.exception()  # Waits for its end.

    def _on_progress(self, response: Response) -> None:
        if self._listener:
            self._listener(response)


class Pool:
    """Up to `size` sandboxes that hold the same project. Any thread may call `run` or `close`.

    Each sandbox has a number, which selects its database if the tests use services.
    """

    def __init__(self, sandbox: Sandbox, project: Project, size: int) -> None:
        self.sandbox = sandbox
        self.project = project
        self.size = size
        self.python_version = ""
        self._ahead: _RunAhead | None = None
        self._slots = threading.Semaphore(size)
        # The numbers whose services need the reset command. Only a number's holder changes it.
        self._needs_reset: set[int] = set()

        # This guards the fields below. It is never held while a sandbox starts, runs or closes.
        self._lock = threading.Condition()
        self._idle: list[SandboxClient] = []
        self._open: set[SandboxClient] = set()
        self._starting = 0
        self._free_numbers = list(range(size))
        self._children: list[Pool] = []
        self._spare: Pool | None = None  # A child that was started ahead of need.
        self._deaths = self._deaths_in_a_row = 0
        self._closed = False

    @property
    def is_isolated(self) -> bool:
        """Whether the sandboxes share no file, port or service that a test can change."""
        return not self.project.services and self.sandbox.name != "process"

    @property
    def can_overlap(self) -> bool:
        """Whether any two requests may run at once."""
        return self.size > 1 and self.is_isolated

    def start(self) -> None:
        """Start the first sandbox now, so that a failure to start is reported early.

        If requests can overlap, the sandbox that `new_sandbox` provides starts beside it, and a
        second one after it.
        """
        if self.can_overlap:
            self._spare = self._new_child()
            _in_background(self._spare._start_another)
        with self._slots:
            self._release(self._acquire())
        if self.can_overlap:
            _in_background(self._start_another)

    def run(
        self,
        request: Request,
        contents: Contents,
        cancel: Cancel,
        on_progress: ProgressListener | None = None,
    ) -> Response:
        """Run a request on the patched files, in the next available sandbox.

        Raise SandboxDied if the request kills two sandboxes, which shows that it is the cause.
        """
        ahead, self._ahead = self._ahead, None
        if ahead and ahead.inputs == _inputs(request, contents, self.project):
            return ahead.wait(cancel, on_progress)
        if ahead:
            ahead.abandon()
            self._discard_idle()  # The sandbox is no longer new.
        return self._run_with_retry(request, contents, cancel, on_progress)

    def run_ahead(self, request: Request, contents: Contents) -> None:
        """Begin a request for a new process, in the sandbox that `new_sandbox` will provide.

        If that sandbox's first request turns out to be another, it is replaced.
        """
        if spare := self._spare:
            spare.project, spare.python_version = self.project, self.python_version
            run = partial(spare._run_with_retry, request, contents)
            spare._ahead = _RunAhead(run, _inputs(request, contents, self.project))

    def update(self, **changes: Any) -> None:
        """Change fields of the project's configuration, for the requests that start from now on."""
        self.project = replace(self.project, **changes)

    @contextmanager
    def new_sandbox(self) -> Iterator["Pool"]:
        """Provide a pool of one new sandbox, in which nothing has run."""
        with self._lock:
            spare, self._spare = self._spare, None
        child = spare or self._new_child()
        child.project, child.python_version = self.project, self.python_version
        if self.project.services:  # Its database must be free before another sandbox uses it.
            with self._lend_slot(child), closing(child):
                yield child
        else:
            try:
                yield child
            finally:
                _in_background(child.close)

    def reset_on_close(self) -> None:
        """Run any reset command that is still due, as it is after a cancelled request."""
        with suppress(Cancelled, EnvironmentBroken, SandboxDied, SandboxUnavailable):
            for client in self._idle_clients():
                self._reset_services(client, Cancel())

    def close(self) -> None:
        """End every sandbox, including any that is still starting."""
        with self._lock:
            self._closed = True
            closers = [client.close for client in self._open]
            closers += [child.close for child in self._children]
        threads = [threading.Thread(target=close) for close in closers]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        with self._lock:
            # A thread that is starting a sandbox sees `_closed` afterwards, and closes it.
            self._lock.wait_for(lambda: not self._starting)
        _log.debug("Closed the pool's sandboxes")

    def _run_with_retry(
        self,
        request: Request,
        contents: Contents,
        cancel: Cancel,
        on_progress: ProgressListener | None,
    ) -> Response:
        with self._slots:
            try:
                return self._run_once(request, contents, cancel, on_progress)
            except SandboxDied:
                return self._run_once(request, contents, cancel, on_progress)

    def _discard_idle(self) -> None:
        with self._slots:
            with self._lock:
                idle, self._idle = self._idle, []
            for client in idle:
                self._discard(client)

    def _new_child(self) -> "Pool":
        child = Pool(self.sandbox, self.project, size=1)
        with self._lock:
            child._closed = self._closed
            self._children.append(child)
        return child

    def _start_another(self) -> None:
        """Start one more sandbox. A failure shows again when a request needs it."""
        with suppress(Cancelled, EnvironmentBroken, SandboxDied, SandboxUnavailable), self._slots:
            self._release(self._acquire(prefer_new=True))

    @contextmanager
    def _lend_slot(self, child: "Pool") -> Iterator[None]:
        """Lend one slot and its number, and so its database, to another pool."""
        with self._slots:
            with self._lock:
                replaced = None if self._free_numbers else self._idle.pop()
                number = replaced.number if replaced else self._free_numbers.pop(0)
            try:
                if replaced:
                    self._close_client(replaced)
                child._free_numbers = [number]
                child._needs_reset = self._needs_reset
                yield
            finally:
                self._free_number(number)

    def _run_once(
        self,
        request: Request,
        contents: Contents,
        cancel: Cancel,
        on_progress: ProgressListener | None,
    ) -> Response:
        cancel.check()
        client = self._acquire()
        try:
            client.configure(self.project)
            self._reset_services(client, cancel)
            if self.project.reset_command:
                self._needs_reset.add(client.number)
            response = client.run(request, contents, cancel, on_progress)
            if not response.exit_info.cut_short:
                self._needs_reset.discard(client.number)
            self._reset_services(client, cancel)
        except Cancelled:
            self._release(client)
            raise
        except SandboxDied as death:
            self._discard(client)
            self._record_death(client, death)
            raise
        except BaseException:
            self._discard(client)
            raise
        with self._lock:
            self._deaths_in_a_row = 0
        self._release(client)
        return response

    def _reset_services(self, client: SandboxClient, cancel: Cancel) -> None:
        """Run the reset command, if the last request with this number was cut short."""
        if client.number not in self._needs_reset:
            return
        request = CommandRequest(self.project.reset_command, self.project.command_seconds)
        response = client.run(request, {}, cancel)
        if response.exit_info.status != 0:
            output = "".join(result.output for result in response.command_results)
            last_line = output.strip().rpartition("\n")[2][:300]
            raise EnvironmentBroken(f"--reset-cmd failed ({last_line or 'silently'}); correct it.")
        self._needs_reset.discard(client.number)

    def _acquire(self, prefer_new: bool = False) -> SandboxClient:
        """Return an idle sandbox, or a new one that has the project loaded."""
        with self._lock:
            if self._closed:
                raise Cancelled
            if self._idle and not (prefer_new and self._free_numbers):
                return self._idle.pop()  # The last one used most likely has its fork servers up.
            number = self._free_numbers.pop(0)
            self._starting += 1
        began = time.monotonic()
        client = self._start_client(number)
        try:
            client.load()
        except SandboxDied as death:
            self._discard(client)
            if self.python_version:
                self._record_death(client, death)
                raise
            raise EnvironmentBroken(
                f"Python does not start in the sandbox from {self.sandbox.environment} ({death}); "
                "name a working interpreter with --python."
            ) from death
        self.python_version = client.python_version
        seconds = time.monotonic() - began
        _log.debug("Started %s sandbox %d in %.2f s", self.sandbox.name, number, seconds)
        return client

    def _start_client(self, number: int) -> SandboxClient:
        """Start a sandbox that is counted in `_starting`. Close it if the pool has closed."""
        try:
            client = SandboxClient(self.sandbox, self.project, number)
            with self._lock:
                if not self._closed:
                    self._open.add(client)
                    return client
            client.close()
            raise Cancelled
        except BaseException:
            self._free_number(number)
            raise
        finally:
            with self._lock:
                self._starting -= 1
                self._lock.notify_all()

    def _release(self, client: SandboxClient) -> None:
        with self._lock:
            self._idle.append(client)

    def _idle_clients(self) -> list[SandboxClient]:
        with self._lock:
            return list(self._idle)

    def _discard(self, client: SandboxClient) -> None:
        """Close a sandbox and free its number. Raise Cancelled if the pool has closed."""
        self._close_client(client)
        self._free_number(client.number)
        if self._closed:
            raise Cancelled

    def _close_client(self, client: SandboxClient) -> None:
        client.close()
        with self._lock:
            self._open.discard(client)

    def _free_number(self, number: int) -> None:
        with self._lock:
            self._free_numbers.append(number)

    def _record_death(self, client: SandboxClient, death: SandboxDied) -> None:
        """Count a sandbox's death. Raise SandboxUnavailable if there have been too many."""
        # Without the reason, which is the sandbox's output and may hold a variable's value.
        _log.debug("Sandbox %d died and will be replaced", client.number)
        with self._lock:
            self._deaths += 1
            self._deaths_in_a_row += 1
            too_many = self._deaths_in_a_row >= _MAX_DEATHS_IN_A_ROW or self._deaths >= _MAX_DEATHS
        if too_many:
            raise SandboxUnavailable(f"the sandbox keeps dying ({death})") from death
