"""Jobs on worker threads, and the one queue that brings their results to the scheduler."""

import queue
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from typing import TypeVar

from repairer.record.events import CommandReceived
from repairer_sandboxes.cancel import Cancel, Cancelled

T = TypeVar("T")


class JobKind(StrEnum):
    """What a job does."""

    CHEAP_EXPANSION = "cheap expansion"
    COSTLY_EXPANSION = "costly expansion"
    VALIDATION = "validation"
    RETEST = "retest"
    REVIEW = "review"


@dataclass(eq=False)
class Job:
    """Work on one node, running on a thread of its own."""

    kind: JobKind
    node: int
    cancel: Cancel = field(default_factory=Cancel)


class JobQueue:
    """Runs jobs on worker threads, and handles their results on the thread that calls `receive`."""

    def __init__(self) -> None:
        self.running: set[Job] = set()
        self._count_by_kind: Counter[JobKind] = Counter()
        self._queue: queue.SimpleQueue[CommandReceived | Callable[[], None]] = queue.SimpleQueue()

    def count(self, kind: JobKind) -> int:
        """Return how many jobs of this kind are running."""
        return self._count_by_kind[kind]

    def post(self, message: CommandReceived | Callable[[], None]) -> None:
        """Send the scheduler a command, or a function to call. Any thread may do this."""
        self._queue.put(message)

    def start(
        self,
        kind: JobKind,
        node: int,
        work: Callable[[Cancel], T],
        on_end: Callable[[T | Exception], None],
    ) -> None:
        """Run `work` on a new thread. `receive` later calls `on_end` with its result or error."""
        job = Job(kind, node)
        self.running.add(job)
        self._count_by_kind[kind] += 1

        def end(result: T | Exception) -> None:
            self.running.remove(job)
            self._count_by_kind[kind] -= 1
            on_end(result)

        def run() -> None:
            try:
                self.post(partial(end, work(job.cancel)))
            except Exception as error:
                self.post(partial(end, Cancelled() if job.cancel.is_set() else error))

        threading.Thread(target=run, name=f"{kind} {node}", daemon=True).start()

    def receive(self, seconds: float, on_command: Callable[[CommandReceived], None]) -> bool:
        """Wait for a message, handle all that have arrived, and return whether there were any."""
        received = False
        while True:
            try:
                message = self._queue.get(timeout=0 if received else seconds)
            except queue.Empty:
                return received
            received = True
            if isinstance(message, CommandReceived):
                on_command(message)
            else:
                message()

    def cancel(self, which: Callable[[Job], bool] = lambda job: True) -> None:
        """Ask jobs to end, without waiting for them. Any thread may do this."""
        for job in list(self.running):
            if which(job):
                job.cancel.set()
