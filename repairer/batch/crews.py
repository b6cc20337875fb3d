"""Who does the work. Either crew runs each task through `attend`."""

import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Protocol

from repairer.text import one_line

_POLL_SECONDS = 0.5
_GRACE_POLLS = 40  # For an interrupted task to close its sandboxes.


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
