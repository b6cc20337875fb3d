"""Differential testing: records what chosen functions return.

Tests assert only part of what they compute, and the rest can tell plausible patches apart. The
calls that the tests make are recorded, then repeated with slightly different arguments (probes).
"""

from __future__ import annotations

import copy
import inspect
import re
import types
from collections import Counter
from itertools import islice
from typing import Any, Iterable, Iterator, NamedTuple

from .failures import safe_repr
from .originals import setprofile, signal
from .paths import Repository
from .process_state import are_same
from .wire import JsonObject

_MAX_CALLS_PER_TEST = 40
_MAX_CALLS = 4000
_MAX_EVENTS = 200_000  # For each test.
_MAX_ITEMS = 1000
_MAX_SEEDS = 16
_MAX_PROBES_PER_SEED = 24
_PROBE_SECONDS = 0.05  # CPU time.
_WAIT_SECONDS = 0.3  # Wall time, for a call that blocks. Load can cause that too.
_MAX_HANGS = 6
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class _Hung(BaseException):
    """Raised in a probe that is out of time. Its argument is the timer's signal."""


class _Seed(NamedTuple):
    """A call that a test made, from which probes are derived."""

    function: Any
    arguments: dict[str, Any]


class _Call:
    """A call that has not returned yet."""

    def __init__(self, name: str, arguments: dict[str, Any]) -> None:
        self.name = name
        self._containers = [
            (key, value, _items(value))
            for key, value in arguments.items()
            if type(value) in (list, dict, set) and len(value) <= _MAX_ITEMS
        ]

    def outcome(self, result: object) -> str:
        """Describe the returned value, and any argument that the call has mutated."""
        changed = [key for key, value, old in self._containers if not are_same(_items(value), old)]
        return _stable_repr(result) + "".join(f", changing `{key}`" for key in changed)


def _items(container: Any) -> list[object]:
    return [*container, *container.values()] if type(container) is dict else list(container)


class DifferentialTester:
    """A recorder and prober of the functions in `watched`, given by path and name."""

    def __init__(self, repository: Repository, watched: Iterable[tuple[str, str]]) -> None:
        self._repository = repository
        self._watched = set(watched)
        self._calls: dict[str, str] = {}
        self._seeds: dict[str, _Seed] = {}
        self._active_calls: dict[int, _Call] = {}
        self._call_counts: Counter[str] = Counter()
        self._test = self._test_file = ""
        self._events = 0

    def start(self, test_id: str, test_file: str) -> None:
        self._test, self._test_file = test_id, test_file
        self._events = 0
        self._call_counts.clear()
        # A later frame may have the id of one whose return was never seen.
        self._active_calls.clear()
        setprofile(self._on_event)

    def stop(self) -> None:
        setprofile(None)

    def findings(self) -> JsonObject:
        """Run the probes, and return the fields of the host's `Behaviour`."""
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, _interrupt)
        signal.signal(signal.SIGALRM, _interrupt)
        probes: dict[str, str] = {}
        hangs = 0
        for function, arguments in self._seeds.values():
            for varied in islice(_variations(arguments), _MAX_PROBES_PER_SEED):
                if hangs >= _MAX_HANGS:
                    break
                outcome = _probe(function, varied)
                if outcome:
                    probes[_format_call(function.__name__, varied)] = outcome
                if outcome in (None, "never returns"):
                    hangs += 1
        return {"calls": self._calls, "probes": probes}

    def _on_event(self, frame: types.FrameType, event: str, result: object) -> None:
        self._events += 1
        if self._events > _MAX_EVENTS:
            self.stop()
        if event == "return" and id(frame) in self._active_calls:
            call = self._active_calls.pop(id(frame))
            self._calls[call.name] = call.outcome(result)
        elif event == "call" and (path := self._repository.relative(frame.f_code.co_filename)):
            code, caller = frame.f_code, frame.f_back
            watched = (path, code.co_name) in self._watched
            from_test = caller is not None and caller.f_code.co_filename == self._test_file
            if watched or (from_test and code.co_filename != self._test_file):
                self._on_call(frame, watched)

    def _on_call(self, frame: types.FrameType, watched: bool) -> None:
        if sum(self._call_counts.values()) >= _MAX_CALLS_PER_TEST or len(self._calls) >= _MAX_CALLS:
            return
        code, local = frame.f_code, frame.f_locals
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        arguments = {name: local[name] for name in names if name in local}
        call_text = _format_call(code.co_name, arguments)
        self._call_counts[call_text] += 1
        if watched:
            self._active_calls[id(frame)] = _Call(
                f"{self._test}\n{call_text}\n{self._call_counts[call_text]}", arguments
            )
        resumed = code.co_flags & _RESUMABLE and frame.f_lineno != code.co_firstlineno
        if len(self._seeds) < _MAX_SEEDS and not resumed and any(_variations(arguments)):
            try:
                cells = tuple(types.CellType(local[name]) for name in code.co_freevars)
                function = types.FunctionType(code, frame.f_globals, None, None, cells)
                self._seeds.setdefault(call_text, _Seed(function, copy.deepcopy(arguments)))
            except Exception:
                pass  # Not everything can be copied.


def _variations(arguments: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the arguments with one changed at a time, the smallest changes first."""
    choices = [(name, list(_nearby_values(value))) for name, value in arguments.items()]
    for rank in range(max((len(values) for _, values in choices), default=0)):
        for name, values in choices:
            if rank < len(values):
                yield {**arguments, name: values[rank]}


def _nearby_values(value: Any, depth: int = 0) -> Iterator[Any]:
    kind = type(value)
    if kind is bool:
        yield not value
    elif kind in (int, float):
        yield from (value + 1, value - 1, value // 2, value + 2, kind())
    elif kind in (str, bytes, list, tuple) and value:
        half = len(value) // 2
        yield from (value[:-1], value[1:], value + value[-1:], value[::-1], value[:half], kind())
        if kind in (list, tuple) and depth == 0:
            for item in islice(_nearby_values(value[half], depth + 1), 3):
                yield value[:half] + kind([item]) + value[half + 1 :]
    elif kind is dict and value:
        yield from (dict(list(value.items())[:-1]), dict(list(value.items())[1:]))


def _probe(function: Any, arguments: dict[str, Any]) -> str | None:
    """Call the function and describe the outcome. Return None if it blocked."""
    count = function.__code__.co_argcount
    try:
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, _PROBE_SECONDS)
            signal.setitimer(signal.ITIMER_REAL, _WAIT_SECONDS)
            items = list(copy.deepcopy(arguments).items())
            result = function(*[value for _, value in items[:count]], **dict(items[count:]))
            if isinstance(result, types.GeneratorType):
                result = list(islice(result, 50))
            return f"gives {_stable_repr(result)}"
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            signal.setitimer(signal.ITIMER_REAL, 0)
    except _Hung as hung:
        return "never returns" if hung.args == (signal.SIGVTALRM,) else None
    except BaseException as error:
        return f"raises {type(error).__name__}"


def _interrupt(number: int, frame: object) -> None:
    raise _Hung(number)


def _format_call(name: str, arguments: dict[str, Any]) -> str:
    return (
        f"{name}({', '.join(f'{key}={_stable_repr(value)}' for key, value in arguments.items())})"
    )


def _stable_repr(value: object) -> str:
    if type(value).__repr__ is object.__repr__:
        return f"<{type(value).__name__}>"
    return _ADDRESS.sub("", safe_repr(value))
