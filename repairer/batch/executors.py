"""Executors, which run tasks in local processes or on a Dask cluster."""

import logging
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from typing import Any, Protocol

from repairer.stops import Stop, StopReason, bad_input
from repairer.text import one_line

_POLL_SECONDS = 0.5
_GRACE_SECONDS = 20  # Time for an interrupted task to close its sandboxes.

_CONNECT_SECONDS = 10
_RECOUNT_SECONDS = 1.0  # How often to ask the scheduler for its number of threads.


class WorkerLost(Exception):
    """A task ended without an outcome, so what it spent is unknown."""


class Executor(Protocol):
    """Runs encoded assignments concurrently, each through `run_task`."""

    can_read_repos: bool  # Whether workers can read the paths in the tasks.
    shares_runs_dir: bool  # Whether they can write to this process's runs directory.

    def slots(self) -> int:
        """Return how many tasks can run at once now."""

    def submit(self, assignment: bytes) -> Future[bytes]:
        """Start a task. The future gives its encoded outcome, or raises if it was lost."""

    def stop(self) -> None:
        """Interrupt the running tasks. They still return their outcomes."""


def run_task(assignment: bytes, stopped: Callable[[], bool]) -> bytes:
    """Run one task in a new process, so that its crashes and leaks affect no other task.

    Once `stopped()` is true, the process's standard input is closed, which interrupts it.
    """
    # -P, because the current directory may be a repository with a `repairer` of its own.
    command = [sys.executable, "-P", "-m", "repairer.batch.worker"]
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=output, stderr=errors, start_new_session=True
        )
        assert process.stdin
        try:
            with suppress(BrokenPipeError), process.stdin:
                process.stdin.write(assignment + b"\n")
                process.stdin.flush()
                while not _wait_for_exit(process, _POLL_SECONDS) and not stopped():
                    pass
        finally:
            if not _wait_for_exit(process, _GRACE_SECONDS):
                process.kill()
                process.wait()
        output.seek(0)
        errors.seek(0)
        if process.returncode == 0:
            return output.read()
        last_line = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
    raise WorkerLost(one_line(last_line, 200) or f"its process ended with {process.returncode}")


def _wait_for_exit(process: subprocess.Popen[bytes], seconds: float) -> bool:
    """Wait up to `seconds` for the process, and return whether it has ended."""
    with suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
    return process.returncode is not None


class LocalExecutor:
    """Runs tasks on this machine."""

    can_read_repos = shares_runs_dir = True

    def __init__(self, pool: ThreadPoolExecutor, workers: int) -> None:
        self._pool = pool
        self._workers = workers
        self._stopped = threading.Event()

    def slots(self) -> int:
        return self._workers

    def submit(self, assignment: bytes) -> Future[bytes]:
        return self._pool.submit(run_task, assignment, self._stopped.is_set)

    def stop(self) -> None:
        self._stopped.set()


@contextmanager
def local_executor(workers: int) -> Iterator[Executor]:
    """Open a local executor, and interrupt its tasks on leaving."""
    with ThreadPoolExecutor(workers) as pool:
        executor = LocalExecutor(pool, workers)
        try:
            yield executor
        finally:
            executor.stop()


def _run_on_dask_worker(assignment: bytes, event_name: str) -> bytes:
    """Run one task, until it ends or the `batch` process clears its event."""
    running = _dask().Event(event_name)
    if running.is_set():  # Dask is retrying the task, but a retry needs a new allowance.
        raise WorkerLost("its worker was lost")
    running.set()
    return run_task(assignment, lambda: not running.is_set())


class DaskExecutor:
    """Runs tasks on a Dask cluster, which places them and notices lost workers.

    Dask cannot cancel a task that has started. So each task sets an event on the scheduler when it
    starts, and this process clears the event to interrupt it.
    """

    shares_runs_dir = False

    def __init__(self, client: Any, can_read_repos: bool, max_workers: int | None) -> None:
        self.can_read_repos = can_read_repos
        self._client = client
        self._max_workers = max_workers
        self._executor = client.get_executor(pure=False)
        self._event_by_future: dict[Future[bytes], Any] = {}
        self._threads = 0
        self._counted_at = -_RECOUNT_SECONDS

    def slots(self) -> int:
        if time.monotonic() - self._counted_at >= _RECOUNT_SECONDS:
            with _stop_if_scheduler_is_gone():
                self._threads = sum(self._client.nthreads().values())
                for future in [future for future in self._event_by_future if future.done()]:
                    self._event_by_future.pop(future).clear()
            self._counted_at = time.monotonic()
        return min(self._threads, self._max_workers or self._threads)

    def submit(self, assignment: bytes) -> Future[bytes]:
        running = _dask().Event(f"repairer-{uuid.uuid4().hex}", self._client)
        with _stop_if_scheduler_is_gone():
            future: Future[bytes] = self._executor.submit(
                _run_on_dask_worker, assignment, running.name
            )
        self._event_by_future[future] = running
        return future

    def stop(self) -> None:
        with suppress(Stop), _stop_if_scheduler_is_gone():
            for running in self._event_by_future.values():
                running.clear()


@contextmanager
def dask_executor(address: str, workers: int | None, default_workers: int) -> Iterator[Executor]:
    """Connect to the Dask scheduler at `address`, or start one if that is "local"."""
    dask = _dask()
    local = address == "local"
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # We report lost tasks ourselves.
    with ExitStack() as stack:
        if local:
            address = stack.enter_context(
                _local_cluster(workers or default_workers)
            ).scheduler_address
        try:
            dask.comm.get_address_host_port(address)  # A client hangs on a malformed address.
            client = dask.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise bad_input(
                f"No Dask scheduler answers at {address} ({one_line(str(error))}); "
                "start one with `dask scheduler`, or use --scheduler local."
            ) from error
        stack.callback(client.close)
        executor = DaskExecutor(client, can_read_repos=local, max_workers=workers)
        stack.callback(executor.stop)
        yield executor


def _local_cluster(workers: int) -> Any:
    """Start a cluster on loopback. Threads suffice, since each task starts its own process."""
    return _dask().LocalCluster(
        n_workers=1,
        threads_per_worker=workers,
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        memory_limit=None,
        silence_logs=logging.CRITICAL,
    )


@contextmanager
def _stop_if_scheduler_is_gone() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # A closed client fails in many ways.
        message = f"The scheduler is gone ({one_line(str(error))}); start it, and run this again."
        raise Stop(StopReason.ENVIRONMENT_BROKEN, message) from error


def _dask() -> Any:
    try:
        return import_module("distributed")
    except ImportError as error:
        raise bad_input("--scheduler needs Dask; run `pip install 'repairer[cluster]'`.") from error
