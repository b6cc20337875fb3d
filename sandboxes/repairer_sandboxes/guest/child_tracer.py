"""Logs the lines of the repository that a test's child process runs: see `tracing`.

A new interpreter imports a copy of this file as it starts. Tests may check what their program
imports, so this file imports nothing that Python has not loaded by then.
"""

from __future__ import annotations

import posix
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FrameType
    from typing import Any

# Before Python 3.12, tracing slows code several times over. It ends after this many events
# without a new line, which is far more than importing large packages takes.
_MAX_IDLE_EVENTS = 2_000_000


class ChildTracer:
    """A tracer that logs each line at once, since a pool's workers are killed and never exit."""

    def __init__(self, directory: str, prefixes: tuple[str, ...]) -> None:
        self._directory, self._prefixes = directory, prefixes
        self._started = False
        self._idle_events = 0
        self._lines_by_filename: dict[str, set[int] | None] = {}
        # Bound now, because tests replace them.
        self._open, self._write, self._close = posix.open, posix.write, posix.close
        self._getpid, self._getcwd, self._settrace = posix.getpid, posix.getcwd, sys.settrace

    def start(self) -> None:
        if self._started:  # A child's own forks inherit its tracer.
            return
        self._started = True
        monitoring = getattr(sys, "monitoring", None)
        for tool in (4, 3):
            if monitoring and monitoring.get_tool(tool) is None:
                self._disable = monitoring.DISABLE
                monitoring.use_tool_id(tool, "repairer")
                monitoring.register_callback(tool, monitoring.events.LINE, self._on_monitored_line)
                monitoring.set_events(tool, monitoring.events.LINE)
                return
        self._settrace(self._on_call)
        frame: FrameType | None = sys._getframe()
        while frame:  # A fork goes on in the functions that its parent had entered.
            frame.f_trace = self._on_call(frame, "call", None)
            frame = frame.f_back

    def _on_monitored_line(self, code: CodeType, line: int) -> object:
        if self._lines_of(code.co_filename) is not None:
            self._log(code.co_filename, line)
        return self._disable

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        code = frame.f_code
        if self._lines_of(code.co_filename) is not None:
            return self._on_line
        if code.co_name == "start" and frame.f_globals.get("__name__") == "threading":
            frame.f_globals["settrace"](self._on_call)
        self._count_idle_event()
        return None

    def _on_line(self, frame: FrameType, event: str, argument: object) -> Any:
        filename, line = frame.f_code.co_filename, frame.f_lineno
        lines = self._lines_by_filename[filename]
        if event == "line" and lines is not None and line not in lines:
            lines.add(line)
            self._idle_events = 0
            self._log(filename, line)
        else:
            self._count_idle_event()
        return self._on_line

    def _count_idle_event(self) -> None:
        self._idle_events += 1
        if self._idle_events > _MAX_IDLE_EVENTS:
            self._settrace(None)

    def _lines_of(self, filename: str) -> set[int] | None:
        """Return the lines seen in a file, or None if the file is not the repository's."""
        if filename not in self._lines_by_filename:
            outside = filename.startswith(("/", "<")) and not filename.startswith(self._prefixes)
            installed = "/site-packages/" in filename
            self._lines_by_filename[filename] = None if outside or installed else set()
        return self._lines_by_filename[filename]

    def _log(self, filename: str, line: int) -> None:
        """Log a line. Open the log each time, since the program may close any descriptor."""
        try:
            path = filename if filename.startswith("/") else f"{self._getcwd()}/{filename}"
            flags = posix.O_WRONLY | posix.O_CREAT | posix.O_APPEND
            fd = self._open(f"{self._directory}/{self._getpid()}", flags, 0o600)
            try:
                self._write(fd, f"{line or 0} {path}\0".encode(errors="surrogateescape"))
            finally:
                self._close(fd)
        except OSError:
            pass  # A full disk or a deleted log must not change what the program does.
