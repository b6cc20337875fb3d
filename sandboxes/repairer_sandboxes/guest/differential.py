"""Differential testing: records what chosen functions return.

Tests assert only some of what they compute. The rest tells apart patches that all pass.
"""

from __future__ import annotations

import copy
import inspect
import re
import types
from collections import Counter
from itertools import islice
from typing import Any, Iterator, NamedTuple

from .failures import safe_repr
from .originals import setprofile, signal
from .paths import Repository
from .process_state import are_same
from .wire import Message

_CALLS_FOR_EACH_TEST = 40
_MAX_CALLS = 4000
_MAX_EVENTS = 200_000  # For each test.
_MAX_ITEMS = 1000
_MAX_SEEDS = 16
_PROBES_FOR_EACH_SEED = 24
_PROBE_SECONDS = 0.05
_WAIT_SECONDS = 0.3  # By the clock, for a call that blocks. Load can cause that too.
_MAX_HANGS = 6
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class _Hung(BaseException):
    pass


class _Seed(NamedTuple):
    function: Any
    arguments: dict[str, Any]


class _Call:
    """One that is under way."""

    def __init__(self, name: str, arguments: dict[str, Any]) -> None:
        self.name = name
        self._containers = [
            (key, value, _items(value))
            for key, value in arguments.items()
            if type(value) in (list, dict, set) and len(value) <= _MAX_ITEMS
        ]

    def outcome(self, result: object) -> str:
        """To change its caller's container is as much a result as what it returns."""
        changed = [key for key, value, old in self._containers if not are_same(_items(value), old)]
        return _show(result) + "".join(f", changing `{key}`" for key in changed)


def _items(container: Any) -> list[object]:
    return [*container, *container.values()] if type(container) is dict else list(container)


class Prober:
    def __init__(self, repository: Repository, watched: list[list[str]]) -> None:
        self._repository = repository
        self._watched = {(path, name) for path, name in watched}
        self._calls: dict[str, str] = {}
        self._seeds: dict[str, _Seed] = {}
        self._open: dict[int, _Call] = {}
        self._seen: Counter[str] = Counter()
        self._test, self._test_file, self._events = "", "", 0

    def start(self, item: Any) -> None:
        self._test, self._events = item.nodeid, 0
        self._test_file = str(getattr(item, "path", None) or item.fspath)
        self._seen.clear()
        self._open.clear()  # A later frame may have the id of one whose return was never seen.
        setprofile(self._on_event)

    def stop(self) -> None:
        setprofile(None)

    def findings(self) -> Message:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, _interrupt)
        signal.signal(signal.SIGALRM, _interrupt)
        probes: dict[str, str] = {}
        hangs = 0
        for function, arguments in self._seeds.values():
            for varied in islice(_variations(arguments), _PROBES_FOR_EACH_SEED):
                if hangs < _MAX_HANGS:
                    if outcome := _try(function, varied):
                        probes[_spell(function.__name__, varied)] = outcome
                    hangs += outcome in (None, "never returns")
        return {"calls": self._calls, "probes": probes}

    def _on_event(self, frame: types.FrameType, event: str, result: object) -> None:
        self._events += 1
        if self._events > _MAX_EVENTS:
            self.stop()
        if event == "return" and id(frame) in self._open:
            call = self._open.pop(id(frame))
            self._calls[call.name] = call.outcome(result)
        elif event == "call" and (path := self._repository.relative(frame.f_code.co_filename)):
            code, caller = frame.f_code, frame.f_back
            watched = (path, code.co_name) in self._watched
            from_test = caller is not None and caller.f_code.co_filename == self._test_file
            if watched or (from_test and code.co_filename != self._test_file):
                self._on_call(frame, watched)

    def _on_call(self, frame: types.FrameType, watched: bool) -> None:
        if sum(self._seen.values()) >= _CALLS_FOR_EACH_TEST or len(self._calls) >= _MAX_CALLS:
            return
        code, local = frame.f_code, frame.f_locals
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        arguments = {name: local[name] for name in names if name in local}
        spelt = _spell(code.co_name, arguments)
        self._seen[spelt] += 1
        if watched:
            self._open[id(frame)] = _Call(f"{self._test}\n{spelt}\n{self._seen[spelt]}", arguments)
        resumed = code.co_flags & _RESUMABLE and frame.f_lineno != code.co_firstlineno
        if len(self._seeds) < _MAX_SEEDS and not resumed and any(_variations(arguments)):
            try:
                cells = tuple(types.CellType(local[name]) for name in code.co_freevars)
                function = types.FunctionType(code, frame.f_globals, None, None, cells)
                self._seeds.setdefault(spelt, _Seed(function, copy.deepcopy(arguments)))
            except Exception:
                pass  # Not everything can be copied.


def _variations(arguments: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """One argument changed at a time, each in turn, the smallest changes first."""
    choices = [(name, list(_near(value))) for name, value in arguments.items()]
    for rank in range(max((len(values) for _, values in choices), default=0)):
        yield from ({**arguments, name: values[rank]} for name, values in choices if values[rank:])


def _near(value: Any, depth: int = 0) -> Iterator[Any]:
    kind = type(value)
    if kind is bool:
        yield not value
    elif kind in (int, float):
        yield from (value + 1, value - 1, value // 2, value + 2, kind())
    elif kind in (str, bytes, list, tuple) and value:
        half = len(value) // 2
        yield from (value[:-1], value[1:], value + value[-1:], value[::-1], value[:half], kind())
        if kind in (list, tuple) and depth == 0:
            for item in islice(_near(value[half], depth + 1), 3):
                yield value[:half] + kind([item]) + value[half + 1 :]
    elif kind is dict and value:
        yield from (dict(list(value.items())[:-1]), dict(list(value.items())[1:]))


def _try(function: Any, arguments: dict[str, Any]) -> str | None:
    """None if it was still waiting for something."""
    count = function.__code__.co_argcount
    try:
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, _PROBE_SECONDS)
            signal.setitimer(signal.ITIMER_REAL, _WAIT_SECONDS)
            items = list(copy.deepcopy(arguments).items())
            result = function(*[value for _, value in items[:count]], **dict(items[count:]))
            if isinstance(result, types.GeneratorType):
                result = list(islice(result, 50))
            return f"gives {_show(result)}"
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            signal.setitimer(signal.ITIMER_REAL, 0)
    except _Hung as hung:
        return "never returns" if hung.args == (signal.SIGVTALRM,) else None
    except BaseException as error:
        return f"raises {type(error).__name__}"


def _interrupt(number: int, frame: object) -> None:
    raise _Hung(number)


def _spell(name: str, arguments: dict[str, Any]) -> str:
    return f"{name}({', '.join(f'{key}={_show(value)}' for key, value in arguments.items())})"


def _show(value: object) -> str:
    if type(value).__repr__ is object.__repr__:
        return f"<{type(value).__name__}>"
    return _ADDRESS.sub("", safe_repr(value))
