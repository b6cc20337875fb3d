"""Jobs that run side by side, and the one queue through which the engine hears of anything."""

import queue
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from repairer.record.events import CommandReceived
from repairer_sandboxes.cancel import Cancel, Cancelled

T = TypeVar("T")


@dataclass(eq=False)
class Job:
    kind: str
    node: int
    on_end: Callable[[Any], None]  # Gets the result, or the exception that the work raised.
    cancel: Cancel = field(default_factory=Cancel)


class Inbox:
    """Work happens on other threads; its results are handled on the engine's, one at a time."""

    def __init__(self) -> None:
        self.running: set[Job] = set()
        self.count_by_kind: Counter[str] = Counter()
        self._queue: queue.SimpleQueue[CommandReceived | tuple[Job, object]] = queue.SimpleQueue()

    def post(self, command: CommandReceived) -> None:
        """From any thread."""
        self._queue.put(command)

    def start(
        self,
        kind: str,
        node: int,
        work: Callable[[Cancel], T],
        on_end: Callable[[T | Exception], None],
    ) -> None:
        job = Job(kind, node, on_end)
        self.running.add(job)
        self.count_by_kind[kind] += 1

        def run() -> None:
            try:
                self._queue.put((job, work(job.cancel)))
            except Exception as error:
                self._queue.put((job, Cancelled() if job.cancel.is_set() else error))

        threading.Thread(target=run, name=f"{kind} {node}", daemon=True).start()

    def next(self, seconds: float) -> CommandReceived | None:
        """Waits for one thing: it ends a finished job, or gives a command."""
        try:
            message = self._queue.get(timeout=max(seconds, 0))
        except queue.Empty:
            return None
        if isinstance(message, CommandReceived):
            return message
        job, result = message
        self.running.remove(job)
        self.count_by_kind[job.kind] -= 1
        job.on_end(result)
        return None

    def cancel(self, which: Callable[[Job], bool] = lambda job: True) -> None:
        for job in list(self.running):
            if which(job):
                job.cancel.set()
