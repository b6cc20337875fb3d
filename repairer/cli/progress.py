"""What a run writes to standard error: its progress and, with --verbose, a debug log."""

import logging
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self

from msgspec.structs import replace

from repairer.cli.output import say
from repairer.cli.question import ask
from repairer.masking import SecretMasker, without_login
from repairer.record.events import Event, Noted, ProposerRetired, Result
from repairer.report.progress import event_line, status_line
from repairer.run.run import Run, secrets

_LIVE_SECONDS = 0.1
_PLAIN_SECONDS = 5.0  # After this long without output, a log gets a status line.
_USUAL_COLUMNS = 80
_ERASE_LINE = "\r\x1b[K"
# Not the root logger: other libraries log whole requests and command lines.
_LOGGER_NAMES = ("repairer", "repairer_sandboxes")
_LOG_FORMAT = "%(asctime)s.%(msecs)03d %(name)s [%(threadName)s] %(message)s"


class PrintedWarnings:
    """The warnings that a command has printed as progress, so that it prints none twice."""

    def __init__(self) -> None:
        self._texts: set[str] = set()

    def add(self, event: Event) -> bool:
        """Remember the event's warning, if it has one. Return False if it was printed before."""
        if isinstance(event, Noted) and event.warning:
            text = event.text
        elif isinstance(event, ProposerRetired):
            text = event.message
        else:
            return True
        is_new = text not in self._texts
        self._texts.add(text)
        return is_new

    def removed_from(self, result: Result) -> Result:
        """Return the result without the warnings that were printed already."""
        return replace(result, warnings=tuple(w for w in result.warnings if w not in self._texts))


class ProgressDisplay:
    """Shows a run's progress in a `with` block: live on a terminal, else as plain lines.

    It also asks the search's question.
    """

    def __init__(self, run: Run, printed: PrintedWarnings) -> None:
        self._recorder = run.recorder
        self._send = run.send
        self._printed = printed
        is_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        # The debug log would write into the middle of a live line.
        self._live = is_terminal and not logging.getLogger("repairer").isEnabledFor(logging.DEBUG)
        self._lock = threading.Lock()
        self._done = threading.Event()
        self._ticker = threading.Thread(target=self._tick, daemon=True)
        self._last_line_at = time.monotonic()

    def __enter__(self) -> Self:
        self._recorder.listeners.append(self._on_event)
        self._ticker.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._recorder.listeners.remove(self._on_event)
        self._done.set()
        self._ticker.join()
        self._write(None)

    def _on_event(self, event: Event) -> None:
        if isinstance(event, Noted | ProposerRetired):
            event = self._recorder.redact(event)  # As the result will have it.
        line = event_line(event, self._recorder.state)
        if line and self._printed.add(event):
            self._write(line)

    def _tick(self) -> None:
        state, asked = self._recorder.state, False
        while not self._done.wait(_LIVE_SECONDS):
            if state.question and state.awaits_answer and not asked:
                asked = True
                self._write(None)
                question = self._recorder.redact(state.question)
                self._send(ask(question, lambda: state.awaits_answer and not self._done.is_set()))
            status = status_line(state, self._recorder.seconds)
            if self._live:
                self._write(None, status[: _columns() - 1])
            elif time.monotonic() - self._last_line_at >= _PLAIN_SECONDS:
                self._write(status)

    def _write(self, line: str | None, status: str = "") -> None:
        with self._lock, suppress(OSError):  # A closed log is no reason to lose the run.
            if self._live:
                sys.stderr.write(_ERASE_LINE + status)
                sys.stderr.flush()
            if line is not None:
                say(line, err=True)
                self._last_line_at = time.monotonic()


@contextmanager
def debug_log() -> Iterator[None]:
    """Write repairer's own debug log to standard error, within the block."""
    handler = _MaskingHandler()
    handler.setFormatter(logging.Formatter(_LOG_FORMAT, "%H:%M:%S"))
    loggers = [logging.getLogger(name) for name in _LOGGER_NAMES]
    for logger in loggers:
        logger.addHandler(handler)
        logger.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
            logger.setLevel(logging.NOTSET)


class _MaskingHandler(logging.Handler):
    """Prints each log record with keys, tokens and the logins in URLs masked."""

    def __init__(self) -> None:
        super().__init__()
        self._mask = SecretMasker(secrets())

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # A closed log is no reason to lose the run.
            say(without_login(self._mask(self.format(record))), "faint", err=True)


def _columns() -> int:
    """Return the width of standard error. `shutil` asks standard output, often a pipe."""
    try:
        return os.get_terminal_size(sys.stderr.fileno()).columns or _USUAL_COLUMNS
    except OSError:
        return _USUAL_COLUMNS
