"""Cancellation of work that may be blocked on a sandbox or a network."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Cancelled(Exception):
    """The work was cancelled."""


class Cancel:
    """A cancellation token. Any thread may set it."""

    def __init__(self) -> None:
        self._event = threading.Event()
        self._callbacks: list[Callable[[], object]] = []
        self._lock = threading.RLock()  # A signal handler may call `set` during another `set`.

    def set(self) -> None:
        """Cancel the work, and call the functions that unblock it."""
        self._event.set()
        with self._lock:
            for callback in list(self._callbacks):
                callback()

    def is_set(self) -> bool:
        return self._event.is_set()

    def check(self) -> None:
        """Raise Cancelled if the token is set."""
        if self._event.is_set():
            raise Cancelled

    def sleep(self, seconds: float) -> None:
        """Sleep, but raise Cancelled as soon as the token is set."""
        self._event.wait(seconds)
        self.check()

    @contextmanager
    def calling(self, unblock: Callable[[], object]) -> Iterator[None]:
        """Call `unblock`, in the cancelling thread, if the token is set during the block."""
        self._callbacks.append(unblock)
        try:
            if self.is_set():
                unblock()
            yield
        finally:
            with self._lock:  # A late call would interrupt whatever comes after the block.
                self._callbacks.remove(unblock)
