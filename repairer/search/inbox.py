"""Jobs that run side by side, and the one queue through which the engine hears of anything."""

import queue
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from repairer.record.events import CommandReceived
from repairer_sandboxes.cancel import Cancel, Cancelled

T = TypeVar("T")


@dataclass(eq=False)
class Job:
    kind: str
    node: int
    cancel: Cancel = field(default_factory=Cancel)


class JobQueue:
    """Work happens on other threads; its results are handled on the engine's, one at a time."""

    def __init__(self) -> None:
        self.running: set[Job] = set()
        self.count_by_kind: Counter[str] = Counter()
        self._queue: queue.SimpleQueue[CommandReceived | Callable[[], None]] = queue.SimpleQueue()

    def post(self, message: CommandReceived | Callable[[], None]) -> None:
        """From any thread: a command, or something to do on the engine's."""
        self._queue.put(message)

    def start(
        self,
        kind: str,
        node: int,
        work: Callable[[Cancel], T],
        on_end: Callable[[T | Exception], None],
    ) -> None:
        """`on_end` gets the result, or the exception that the work raised."""
        job = Job(kind, node)
        self.running.add(job)
        self.count_by_kind[kind] += 1

        def end(result: T | Exception) -> None:
            self.running.remove(job)
            self.count_by_kind[kind] -= 1
            on_end(result)

        def run() -> None:
            try:
                self.post(partial(end, work(job.cancel)))
            except Exception as error:
                self.post(partial(end, Cancelled() if job.cancel.is_set() else error))

        threading.Thread(target=run, name=f"{kind} {node}", daemon=True).start()

    def receive(self, seconds: float) -> Iterator[CommandReceived]:
        """Waits for news, and takes all there is: it ends finished jobs, and yields commands."""
        while True:
            try:
                message = self._queue.get(timeout=seconds)
            except queue.Empty:
                return
            seconds = 0
            if isinstance(message, CommandReceived):
                yield message
            else:
                message()

    def cancel(self, which: Callable[[Job], bool] = lambda job: True) -> None:
        for job in list(self.running):
            if which(job):
                job.cancel.set()
