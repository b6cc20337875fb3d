"""Traces tests: the lines that run, and the types that variables have."""

from __future__ import annotations

import sys
import threading
from collections import Counter, defaultdict
from types import CodeType, FrameType
from typing import Any, Callable

from .child_coverage import ChildCoverage
from .originals import setprofile, settrace
from .paths import Repository
from .wire import Message

_trace_new_threads = threading.settrace  # Bound now, because tests replace it.

_CALLS_FOR_EACH_FUNCTION = 12  # Later calls seldom show a new type.
_MAX_EVENTS = 500_000  # Then a long test runs on unobserved.
_MAX_MEMBERS = 200


# Which lines of the repository run.
#
# coverage.py may be absent from the project's environment, and in use by its tests if present.


class Coverage:
    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._lines_by_filename: dict[str, set[int]] = defaultdict(set)
        self.called: set[tuple[str, int, str]] = set()  # Path, first line and name.
        self.children: ChildCoverage | None = None

    def start(self, patience: float) -> None:
        """A slow tracer may give up after `patience` events that reach no new line."""
        raise NotImplementedError

    def stop(self) -> None:
        raise NotImplementedError

    def take(self) -> dict[str, str]:
        lines_by_path = self.peek()
        for lines in list(self._lines_by_filename.values()):
            lines.clear()
        if self.children:
            self.children.forget_ended()
        return lines_by_path

    def peek(self) -> dict[str, str]:
        """The lines since the last `take`, as a hexadecimal bit mask for each file."""
        masks: dict[str, int] = defaultdict(int, self.children.peek() if self.children else {})
        for filename, lines in list(self._lines_by_filename.items()):
            if lines and (path := self._repository.relative(filename)):
                masks[path] |= sum(1 << line for line in tuple(lines) if line and line > 0)
        return {path: format(mask, "x") for path, mask in masks.items()}

    def _note_call(self, code: CodeType) -> bool:
        path = self._repository.relative(code.co_filename)
        if path:
            self.called.add((path, code.co_firstlineno, code.co_name))
        return bool(path)


def best_coverage(repository: Repository) -> Coverage:
    monitoring = getattr(sys, "monitoring", None)
    free = [tool for tool in (4, 3) if monitoring and monitoring.get_tool(tool) is None]
    return _Monitor(repository, monitoring, free[0]) if free else _Tracer(repository)


class _Monitor(Coverage):
    """Python 3.12 and later: each line reports once and then runs at full speed."""

    def __init__(self, repository: Repository, monitoring: Any, tool: int) -> None:
        super().__init__(repository)
        self._monitoring, self._tool = monitoring, tool
        monitoring.use_tool_id(tool, "repairer")
        monitoring.register_callback(tool, monitoring.events.PY_START, self._on_start)

    def start(self, patience: float) -> None:
        events = self._monitoring.events
        self._monitoring.register_callback(self._tool, events.LINE, self._on_line)
        self._monitoring.set_events(self._tool, events.PY_START)
        self._monitoring.restart_events()

    def stop(self) -> None:
        self._monitoring.set_events(self._tool, 0)

    def _on_start(self, code: CodeType, offset: int) -> object:
        if self._note_call(code):
            self._monitoring.set_local_events(self._tool, code, self._monitoring.events.LINE)
        return self._monitoring.DISABLE

    def _on_line(self, code: CodeType, line: int) -> object:
        self._lines_by_filename[code.co_filename].add(line)
        return self._monitoring.DISABLE


class _Tracer(Coverage):
    """Earlier Pythons, where tracing slows code several times over."""

    def start(self, patience: float) -> None:
        tracers: dict[str, Callable[..., Any] | None] = {}
        exact = patience == float("inf")  # Only then is the list of calls complete, and of use.
        idle = 0

        def tracer_for(lines: set[int]) -> Callable[..., Any]:
            def on_line(frame: FrameType, event: str, argument: object) -> Callable[..., Any]:
                nonlocal idle
                if frame.f_lineno in lines:
                    idle += 1
                    if idle > patience:
                        settrace(None)
                elif event == "line":
                    lines.add(frame.f_lineno)
                    idle = 0
                return on_line

            return on_line

        def on_call(frame: FrameType, event: str, argument: object) -> Callable[..., Any] | None:
            nonlocal idle
            code = frame.f_code
            try:
                tracer = tracers[code.co_filename]
            except KeyError:
                lines = self._lines_by_filename[code.co_filename] if self._note_call(code) else None
                tracer = tracers[code.co_filename] = None if lines is None else tracer_for(lines)
            if tracer is None:
                idle += 1
                if idle > patience:
                    settrace(None)
            elif exact:
                self._note_call(code)
            return tracer

        _trace_new_threads(on_call)
        settrace(on_call)

    def stop(self) -> None:
        settrace(None)
        _trace_new_threads(None)


# The types that variables really have, which tell a proposer what edits make sense.


class TypeObserver:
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

    def findings(self) -> Message:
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
        if self._calls[code] > 2 * _CALLS_FOR_EACH_FUNCTION:
            return
        values = dict(frame.f_locals)
        values.update({f"self.{k}": v for k, v in _attributes(values.get("self")).items()})
        if event == "return":
            values["return"] = result
        by_name = self._types.setdefault((path, code.co_firstlineno), defaultdict(set))
        for name, value in values.items():
            by_name[str(name)].add(self._learn(value))

    def _learn(self, value: object) -> str:
        kind = type(value)
        if kind.__name__ not in self._members:
            self._members[kind.__name__] = {
                name + ("()" if callable(member) or type(member) in _METHODS else "")
                for base in kind.__mro__
                for name, member in vars(base).items()
                if isinstance(name, str) and not name.startswith("__")
            }
        if not issubclass(kind, (type, type(sys))):
            self._members[kind.__name__].update(_attributes(value))
        return kind.__name__


_METHODS = (classmethod, staticmethod)


def _attributes(value: object) -> dict[str, object]:
    """Read without running any of the object's own code."""
    try:
        found = object.__getattribute__(value, "__dict__")
        return {name: item for name, item in found.items() if isinstance(name, str)}
    except Exception:
        return {}
