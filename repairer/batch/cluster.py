"""A Dask distributed cluster as the crew. Dask places the tasks, and notices lost workers.

Each task has a mark on the scheduler, which it sets when it begins. The caller clears the mark to
interrupt it, as Dask cannot cancel what has begun.
"""

import logging
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from typing import Any

from repairer.batch.crews import Executor, WorkerLost, run_task
from repairer.stops import Stop, StopReason, bad_input
from repairer.text import one_line

_CONNECT_SECONDS = 10
_CENSUS_SECONDS = 1.0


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
