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
_GRACE_POLLS = 40  # For an interrupted task to close its sandboxes.

_CONNECT_SECONDS = 10
_CENSUS_SECONDS = 1.0


# Who does the work. Either crew runs each task through `attend`.


class WorkerLost(Exception):
    """The task gave no outcome, and what it spent is not known."""


class Executor(Protocol):
    sees_dirs: bool  # Whether workers can read the caller's paths.
    writes_runs: bool  # Whether they write to the caller's runs folder.

    def slots(self) -> int:
        """How many tasks can run at once just now."""

    def submit(self, assignment: bytes) -> Future[bytes]:
        """The outcome, or an exception if it was lost."""

    def stop(self) -> None:
        """Interrupts the running tasks, which still give their outcomes."""


def run_task(assignment: bytes, stopped: Callable[[], bool]) -> bytes:
    """Runs one task in a new process, so that no task's crash or leak reaches another."""
    # -P, because the current folder may be a repository with a `repairer` of its own.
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
                while not _has_ended(process) and not stopped():
                    pass
        finally:
            if not any(_has_ended(process) for _ in range(_GRACE_POLLS)):
                process.kill()
                process.wait()
        output.seek(0)
        errors.seek(0)
        if process.returncode == 0:
            return output.read()
        last_words = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
    raise WorkerLost(one_line(last_words, 200) or f"its process ended with {process.returncode}")


def _has_ended(process: subprocess.Popen[bytes]) -> bool:
    with suppress(subprocess.TimeoutExpired):
        process.wait(_POLL_SECONDS)
    return process.returncode is not None


class LocalExecutor:
    sees_dirs = writes_runs = True

    def __init__(self, pool: ThreadPoolExecutor, workers: int) -> None:
        self._pool, self._workers, self._stopped = pool, workers, threading.Event()

    def slots(self) -> int:
        return self._workers

    def submit(self, assignment: bytes) -> Future[bytes]:
        return self._pool.submit(run_task, assignment, self._stopped.is_set)

    def stop(self) -> None:
        self._stopped.set()


@contextmanager
def local_executor(workers: int) -> Iterator[Executor]:
    with ThreadPoolExecutor(workers) as pool:
        executor = LocalExecutor(pool, workers)
        try:
            yield executor
        finally:
            executor.stop()


# A Dask distributed cluster as the crew. Dask places the tasks, and notices lost workers.
#
# Each task has a mark on the scheduler, which it sets when it begins. The caller clears the mark to
# interrupt it, as Dask cannot cancel what has begun.


def repair(assignment: bytes, mark_name: str) -> bytes:
    """Runs on a worker."""
    mark = _dask().Event(mark_name)
    if mark.is_set():  # Dask is running it again. That needs a new allowance from the caller.
        raise WorkerLost("its worker was lost")
    mark.set()
    return run_task(assignment, lambda: not mark.is_set())


class DaskExecutor:
    writes_runs = False

    def __init__(self, client: Any, sees_dirs: bool, most: int | None) -> None:
        self.sees_dirs = sees_dirs
        self._client, self._most = client, most
        self._executor = client.get_executor(pure=False)
        self._mark_by_future: dict[Future[bytes], Any] = {}
        self._threads, self._counted_at = 0, -_CENSUS_SECONDS

    def slots(self) -> int:
        if time.monotonic() - self._counted_at >= _CENSUS_SECONDS:
            with _needing_the_scheduler():
                self._threads = sum(self._client.nthreads().values())
                for future in [future for future in self._mark_by_future if future.done()]:
                    self._mark_by_future.pop(future).clear()
            self._counted_at = time.monotonic()
        return min(self._threads, self._most or self._threads)

    def submit(self, assignment: bytes) -> Future[bytes]:
        mark = _dask().Event(f"repairer-{uuid.uuid4().hex}", self._client)
        with _needing_the_scheduler():
            future: Future[bytes] = self._executor.submit(repair, assignment, mark.name)
        self._mark_by_future[future] = mark
        return future

    def stop(self) -> None:
        with suppress(Stop), _needing_the_scheduler():
            for mark in self._mark_by_future.values():
                mark.clear()


@contextmanager
def dask_executor(address: str, workers: int | None, default_workers: int) -> Iterator[Executor]:
    dask, local = _dask(), address == "local"
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # A lost task is our news to tell.
    with ExitStack() as stack:
        if local:
            address = stack.enter_context(_loopback(workers or default_workers)).scheduler_address
        try:
            dask.comm.get_address_host_port(address)  # A client would hang on a bad one's clean-up.
            client = dask.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise bad_input(
                f"No Dask scheduler answers at {address} ({one_line(str(error))}); "
                "start one with `dask scheduler`, or use --scheduler local."
            ) from error
        stack.callback(client.close)
        executor = DaskExecutor(client, sees_dirs=local, most=workers)
        stack.callback(executor.stop)
        yield executor


def _loopback(workers: int) -> Any:
    """Each task has a process of its own, so the workers that wait on them need none."""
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
def _needing_the_scheduler() -> Iterator[None]:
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
