"""Ending cleanly when the terminal is closed, or the process is told to go."""

import io
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from textual.drivers.linux_driver import LinuxDriver


class _Output(io.FileIO):
    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


class ForgivingDriver(LinuxDriver):
    """Textual's writing thread dies with the terminal, and then the app blocks on its queue."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        assert self._file
        output = io.BufferedWriter(_Output(self._file.fileno(), "w", closefd=False))
        self._file = io.TextIOWrapper(output, self._file.encoding, errors="replace")


@contextmanager
def closing_on_signals(close: Callable[[], None]) -> Iterator[None]:
    """Else SIGTERM leaves the terminal raw, and a caller that catches SIGHUP never returns."""
    before = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
    for number, handler in before.items():
        if handler is not signal.SIG_IGN:
            signal.signal(number, lambda *_: close())
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
