"""Ending a job that is blocked on a sandbox or a network."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Cancelled(Exception):
    """The job was told to end."""


class Cancel:
    def __init__(self) -> None:
        self._event = threading.Event()
        self._callbacks: list[Callable[[], object]] = []
        self._calling = threading.RLock()  # A signal's handler may cancel within a cancel.

    def set(self) -> None:
        self._event.set()
        with self._calling:
            for callback in list(self._callbacks):
                callback()

    def is_set(self) -> bool:
        return self._event.is_set()

    def check(self) -> None:
        if self._event.is_set():
            raise Cancelled

    def sleep(self, seconds: float) -> None:
        self._event.wait(seconds)
        self.check()

    @contextmanager
    def calling(self, unblock: Callable[[], object]) -> Iterator[None]:
        """Within the block, cancelling calls `unblock` from the canceller's thread."""
        self._callbacks.append(unblock)
        try:
            if self.is_set():
                unblock()
            yield
        finally:
            with self._calling:  # A late call would hit whatever comes after the block.
                self._callbacks.remove(unblock)
