"""Traces tests: the lines that run, also in child processes, and the types of variables.

This does not use coverage.py, which the project's environment may lack and its tests may use.
"""

from __future__ import annotations

import functools
import inspect
import subprocess
import sys
import threading
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from contextlib import suppress
from types import CodeType, FrameType
from typing import Any, Callable

from . import child_tracer
from .originals import os, setprofile, settrace
from .paths import Repository
from .reprs import attributes
from .wire import JsonObject

_trace_new_threads = threading.settrace  # Bound now, because tests replace it.

_MAX_CALLS_PER_FUNCTION = 12  # Later calls seldom show a new type.
_MAX_EVENTS = 500_000  # Then a long test runs on unobserved.
_MAX_MEMBERS = 200
_METHODS = (classmethod, staticmethod)

# Valid in any Python, since a test may start one that is older than its own.
_SITECUSTOMIZE = """\
import sys
sys.path[:] = [entry for entry in sys.path if entry != {directory!a}]
if sys.version_info >= (3, 8):
    sys.path.append({directory!a})
    try:
        __import__("_repairer_tracer").ChildTracer({logs!a}, {prefixes!a}).start()
    finally:
        sys.path.pop()
this = sys.modules.pop("sitecustomize")
try:
    import sitecustomize  # The one that this file hides.
except ImportError:
    sys.modules["sitecustomize"] = this
"""


class Coverage(ABC):
    """A record of the repository's lines that have run, and of its functions that were called."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._lines_by_filename: dict[str, set[int]] = defaultdict(set)
        self._filenames_run: set[str] = set()  # Those with any line, which are few of them all.
        self.called: set[tuple[str, int, str]] = set()  # Path, first line and name.
        self.children: ChildCoverage | None = None

    @abstractmethod
    def start(self, max_idle_events: float) -> None:
        """Start tracing. A slow tracer may stop after this many events without a new line."""

    @abstractmethod
    def stop(self) -> None: ...

    def take(self) -> dict[str, str]:
        """Return what `peek` returns, and clear it."""
        lines_by_path = self.peek()
        while self._filenames_run:
            self._lines_by_filename[self._filenames_run.pop()].clear()
        if self.children:
            self.children.forget_ended()
        return lines_by_path

    def peek(self) -> dict[str, str]:
        """Return the lines since the last `take`, as a hexadecimal bit mask for each file."""
        masks: dict[str, int] = defaultdict(int, self.children.peek() if self.children else {})
        for filename in list(self._filenames_run):
            lines = self._lines_by_filename[filename]
            if lines and (path := self._repository.relative(filename)):
                masks[path] |= sum(1 << line for line in tuple(lines) if line and line > 0)
        return {path: format(mask, "x") for path, mask in masks.items()}

    def _record_call(self, code: CodeType) -> bool:
        """Record a call, and return whether the code is the repository's."""
        path = self._repository.relative(code.co_filename)
        if path:
            self.called.add((path, code.co_firstlineno, code.co_name))
        return bool(path)


def make_coverage(repository: Repository) -> Coverage:
    """Return the fastest kind of coverage that this Python supports."""
    monitoring = getattr(sys, "monitoring", None)
    for tool in (4, 3):  # The ids that Python has not reserved.
        if monitoring and monitoring.get_tool(tool) is None:
            return _MonitoringCoverage(repository, monitoring, tool)
    return _SettraceCoverage(repository)


class _MonitoringCoverage(Coverage):
    """Coverage for Python 3.12 and later: each line reports once, then runs at full speed."""

    def __init__(self, repository: Repository, monitoring: Any, tool: int) -> None:
        super().__init__(repository)
        self._monitoring, self._tool = monitoring, tool
        monitoring.use_tool_id(tool, "repairer")
        monitoring.register_callback(tool, monitoring.events.PY_START, self._on_start)

    def start(self, max_idle_events: float) -> None:
        events = self._monitoring.events
        self._monitoring.register_callback(self._tool, events.LINE, self._on_line)
        self._monitoring.set_events(self._tool, events.PY_START)
        self._monitoring.restart_events()

    def stop(self) -> None:
        self._monitoring.set_events(self._tool, 0)

    def _on_start(self, code: CodeType, offset: int) -> object:
        if self._record_call(code):
            self._monitoring.set_local_events(self._tool, code, self._monitoring.events.LINE)
        return self._monitoring.DISABLE

    def _on_line(self, code: CodeType, line: int) -> object:
        self._lines_by_filename[code.co_filename].add(line)
        self._filenames_run.add(code.co_filename)
        return self._monitoring.DISABLE


class _SettraceCoverage(Coverage):
    """Coverage for earlier Pythons, where tracing slows code several times over."""

    def start(self, max_idle_events: float) -> None:
        tracers: dict[str, Callable[..., Any] | None] = {}
        records_calls = max_idle_events == float("inf")  # An incomplete list of calls is of no use.
        idle = 0

        def tracer_for(filename: str) -> Callable[..., Any]:
            lines, filenames_run = self._lines_by_filename[filename], self._filenames_run

            def on_line(frame: FrameType, event: str, argument: object) -> Callable[..., Any]:
                nonlocal idle
                if frame.f_lineno in lines:
                    idle += 1
                    if idle > max_idle_events:
                        settrace(None)
                elif event == "line":
                    lines.add(frame.f_lineno)
                    filenames_run.add(filename)
                    idle = 0
                return on_line

            return on_line

        def on_call(frame: FrameType, event: str, argument: object) -> Callable[..., Any] | None:
            nonlocal idle
            code = frame.f_code
            try:
                tracer = tracers[code.co_filename]
            except KeyError:
                tracer = None
                if self._record_call(code):
                    tracer = tracer_for(code.co_filename)
                tracers[code.co_filename] = tracer
            if tracer is None:
                idle += 1
                if idle > max_idle_events:
                    settrace(None)
            elif records_calls:
                self._record_call(code)
            return tracer

        _trace_new_threads(on_call)
        settrace(on_call)

    def stop(self) -> None:
        settrace(None)
        _trace_new_threads(None)


class ChildCoverage:
    """Coverage of every process that is started between this object's creation and `close`.

    A fork starts its tracer from a fork handler, and a new interpreter from a `sitecustomize`
    module on PYTHONPATH. Each process writes its own log. One that is started with `-I`, `-E` or
    `-S` does not import that module, and is not traced.
    """

    def __init__(self, repository: Repository, root: str, scratch: str) -> None:
        self._repository = repository
        self._directory = os.path.join(scratch, f".repairer-coverage-{os.getpid()}")
        self._logs = os.path.join(self._directory, "logs")
        self._log_by_pid: dict[int, _ChildLog] = {}
        self._closed = False
        prefixes = (os.path.join(root, ""), os.path.join(os.path.realpath(root), ""))
        self._write_startup_files(prefixes)
        self._tracer = child_tracer.ChildTracer(self._logs, prefixes)
        os.register_at_fork(after_in_child=self._on_fork)
        os.environ["PYTHONPATH"] = self._added_to(os.environ.get("PYTHONPATH", ""))
        self._wrap_popen()

    def peek(self) -> dict[str, int]:
        """Return a bit mask of lines for each file, over all processes not yet forgotten."""
        with suppress(OSError):
            for name in filter(str.isdigit, os.listdir(self._logs)):
                log = self._log_by_pid.setdefault(int(name), _ChildLog(f"{self._logs}/{name}"))
                log.read(self._repository)
        masks: dict[str, int] = defaultdict(int)
        for log in self._log_by_pid.values():
            for path, mask in log.mask_by_path.items():
                masks[path] |= mask
        return masks

    def forget_ended(self) -> None:
        """Forget the processes that have ended.

        A process logs a line only once. So one that lives on, such as a shared pool's worker,
        counts with all of its lines for each test that it may serve.
        """
        for pid in [pid for pid in self._log_by_pid if not _is_alive(pid)]:
            with suppress(OSError):
                os.unlink(self._log_by_pid.pop(pid).path)

    @property
    def any_alive(self) -> bool:
        return any(map(_is_alive, self._log_by_pid))

    def close(self) -> None:
        """End tracing, also for a child that is given a saved copy of the environment."""
        self._closed = True
        for directory, _, names in os.walk(self._directory, topdown=False):
            for name in names:
                os.unlink(os.path.join(directory, name))
            os.rmdir(directory)

    def _write_startup_files(self, prefixes: tuple[str, ...]) -> None:
        os.makedirs(self._logs, exist_ok=True)
        startup = _SITECUSTOMIZE.format(
            directory=self._directory, logs=self._logs, prefixes=prefixes
        )
        spec: Any = child_tracer.__spec__
        tracer = spec.loader.get_source(spec.name)
        for name, text in (("sitecustomize.py", startup), ("_repairer_tracer.py", tracer)):
            with open(os.path.join(self._directory, name), "w", encoding="utf-8") as file:
                file.write(text)

    def _on_fork(self) -> None:
        if not self._closed:
            self._tracer.start()

    def _added_to(self, python_path: str) -> str:
        if self._directory in python_path.split(os.pathsep):
            return python_path
        return os.pathsep.join(filter(None, (self._directory, python_path)))

    def _wrap_popen(self) -> None:
        """Trace a child even if its test replaces PYTHONPATH or the whole environment."""
        popen: Any = subprocess.Popen
        execute = popen._execute_child
        position = list(inspect.signature(execute).parameters).index("env")

        @functools.wraps(execute)
        def execute_traced(*args: Any, **kwargs: Any) -> Any:
            if not self._closed and len(args) > position:
                env = self._traced_environment(args[1], args[position])
                args = (*args[:position], env, *args[position + 1 :])
            return execute(*args, **kwargs)

        popen._execute_child = execute_traced

    def _traced_environment(self, command: Any, env: Any) -> Any:
        """Return `env` with tracing, or unchanged for another program, whose test may check it."""
        variables = os.environ if env is None else env
        if "PYTHONPATH" not in variables and not _runs_python(command):
            return env
        current = os.fsdecode(variables.get("PYTHONPATH", ""))
        traced = self._added_to(current)
        return env if traced == current else {**variables, "PYTHONPATH": traced}


class _ChildLog:
    """One process's log: a line number, a space and a file name, ended by NUL, for each line."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.mask_by_path: dict[str, int] = defaultdict(int)
        self._offset = 0

    def read(self, repository: Repository) -> None:
        fd = os.open(self.path, os.O_RDONLY)
        try:
            data = os.pread(fd, max(os.fstat(fd).st_size - self._offset, 0), self._offset)
        finally:
            os.close(fd)
        self._offset += data.rfind(b"\0") + 1
        for entry in data.decode(errors="surrogateescape").split("\0")[:-1]:
            line, _, filename = entry.partition(" ")
            if line.isdecimal() and int(line) and (path := repository.relative(filename)):
                self.mask_by_path[path] |= 1 << int(line)


def _runs_python(command: Any) -> bool:
    """Return whether the program is an interpreter, or a console script beside this one."""
    program = command[0] if isinstance(command, (list, tuple)) and command else command
    if not isinstance(program, (str, bytes, os.PathLike)):
        return False
    directory, name = os.path.split(os.fsdecode(program))
    is_script = directory == os.path.dirname(sys.executable) and sys.prefix != sys.base_prefix
    return name.startswith("python") or is_script


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


class TypeObserver:
    """A record of the types that variables have, which tells a proposer what edits make sense."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._calls: Counter[CodeType] = Counter()
        self._events = 0
        self._types: dict[tuple[str, int], dict[str, set[str]]] = {}
        self._members: dict[str, set[str]] = {}

    def start(self) -> None:
        self._events = 0
        setprofile(self._on_event)

    def stop(self) -> None:
        setprofile(None)

    def findings(self) -> JsonObject:
        """Return the fields of the host's `Observations`."""
        functions = [
            {
                "path": path,
                "first_line": line,
                "types_by_name": {name: sorted(types) for name, types in by_name.items()},
            }
            for (path, line), by_name in self._types.items()
        ]
        members = {name: sorted(found)[:_MAX_MEMBERS] for name, found in self._members.items()}
        return {"functions": functions, "members_by_type": members}

    def _on_event(self, frame: FrameType, event: str, result: object) -> None:
        self._events += 1
        if self._events > _MAX_EVENTS:
            self.stop()
        if event not in ("call", "return"):
            return
        code = frame.f_code
        path = self._repository.relative(code.co_filename)
        if not path or code.co_name == "<module>":
            return
        self._calls[code] += 1
        if self._calls[code] > 2 * _MAX_CALLS_PER_FUNCTION:
            return
        values = dict(frame.f_locals)
        values.update({f"self.{k}": v for k, v in attributes(values.get("self")).items()})
        if event == "return":
            values["return"] = result
        by_name = self._types.setdefault((path, code.co_firstlineno), defaultdict(set))
        for name, value in values.items():
            by_name[str(name)].add(self._record_type(value))

    def _record_type(self, value: object) -> str:
        """Record the members of a value's type, and return the type's name."""
        kind = type(value)
        if kind.__name__ not in self._members:
            self._members[kind.__name__] = {
                name + ("()" if callable(member) or type(member) in _METHODS else "")
                for base in kind.__mro__
                for name, member in vars(base).items()
                if isinstance(name, str) and not name.startswith("__")
            }
        if not issubclass(kind, (type, type(sys))):
            self._members[kind.__name__].update(attributes(value))
        return kind.__name__
