"""Differential testing: records calls, and repeats some with nearby arguments.

Tests assert only part of what they compute, and try few inputs. So the calls of the changed
functions, and those that the targets make themselves, are recorded. A few become seeds, and each
probe repeats a seed with one argument varied. The host compares runs with and without a patch.
"""

from __future__ import annotations

import collections.abc
import copy
import dis
import inspect
import sys
import types
from collections import Counter, defaultdict, deque
from contextlib import suppress
from itertools import islice
from typing import Any, Dict, Iterator, NamedTuple

from .file_access import AccessMonitor
from .originals import setprofile, settrace, signal, time, traceback
from .paths import Repository
from .process_state import are_same
from .reprs import SCALARS, attributes
from .requests import ProbeRequest
from .values import Copier, checksum, describe, interleaved, is_plain, nearby_values
from .wire import JsonObject

_MAX_CALLS_PER_TARGET = 40
_MAX_CALLS_AT_FAILURE = 100  # Besides those, from the line at which the target failed.
_MAX_CALLS_PER_TEST = 10
_MAX_CALLS = 1000
_MAX_EVENTS = 200_000  # For each test.
_MAX_ITEMS = 1000
_LAST_CALLS = 3  # A test fails soon after the call that shows the bug.
_TARGET_SEEDS = 8
_OTHER_SEEDS = 4
_MAX_PROBES_PER_SEED = 40
_MAX_YIELDED = 50
_READABLE_CHARS = 120
_PROBE_SECONDS = 0.05  # CPU time.
_ALL_PROBES_SECONDS = 0.18  # CPU time.
_WAIT_SECONDS = 0.3  # Wall time, for a call that blocks. Load can cause that too.
_MAX_WAITS = 3
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_RECEIVERS = ("self", "cls")

Arguments = Dict[str, Any]
"""A call's arguments by name. Those of `*args` are named `*0`, `*1` and so on."""


class _OutOfTime(BaseException):
    """Raised in a probe. Its argument is the timer's signal."""


class _Variation(NamedTuple):
    """A seed's arguments with one of them, or one attribute of one, changed."""

    parameter: str
    number: int
    arguments: Arguments


class _Call:
    """A call that a test made."""

    def __init__(self, frame: types.FrameType, test: str, path: str, accesses: int) -> None:
        self.code = code = frame.f_code
        self.test, self.path = test, path
        self.globals = frame.f_globals
        self.arguments = _arguments_of(frame)
        self.text = _format_call(code, self.arguments)
        self.key = ""  # The same in a run with another patch.
        self.is_direct = self.is_changed = False
        self.outcome: JsonObject | None = None
        self.function: Any = None  # Set if the call can be repeated.
        self._containers = _container_items(self.arguments)
        self._accesses_before = accesses
        self._reaches_outside = False

    def end(self, frame: types.FrameType, result: object, accesses: int) -> None:
        """Record the outcome, unless that would take iterating over the result."""
        self._reaches_outside = accesses > self._accesses_before
        if self.code.co_flags & _RESUMABLE or _is_iterator(result):
            return
        if _instruction(frame.f_code, frame.f_lasti).startswith("RETURN"):
            self.outcome = _returned(self.code, result, self._containers)
        else:
            self.outcome = {"end": "raised"}

    def to_json(self) -> JsonObject:
        return {
            "text": self.text,
            "test": self.test,
            "path": self.path,
            "module": str(self.globals.get("__name__")),
            "function": self.code.co_name,
            "literals": [describe(v) for v in self.arguments.values() if is_plain(v)],
            "is_plain": all(map(is_plain, self.arguments.values())),
            "is_direct": self.is_direct,
            "is_changed": self.is_changed,
            "is_readable": _is_readable(self.text, self.arguments),
            "outcome": self.outcome,
            "reaches_outside": self._reaches_outside,
        }


class DifferentialTester:
    """Records calls while the tests run, and runs the probes afterwards."""

    def __init__(self, repository: Repository, request: ProbeRequest) -> None:
        self._repository = repository
        self._request = request
        self._monitor = AccessMonitor(repository)
        self._copier = Copier(repository)
        self._changed = set(request.functions)
        self._calls: dict[str, _Call] = {}
        self._active_calls: dict[types.FrameType, _Call] = {}
        self._call_counts: Counter[str] = Counter()
        self._requested_seeds: list[_Call] = []
        # By test, by whether the function is a changed one, and by whether it got plain values.
        self._target_seeds: dict[tuple[str, bool, bool], deque[_Call]] = defaultdict(
            lambda: deque(maxlen=_LAST_CALLS)
        )
        self._other_seeds: dict[str, _Call] = {}
        self._test = self._test_file = ""
        self._is_target = False
        self._events = 0
        self._failing_line: int | None = None
        self._calls_at_failure = 0

    def start(self, test_id: str, test_file: str) -> None:
        if test_id != self._test:
            self._call_counts.clear()
            self._calls_at_failure = 0
        self._test, self._test_file = test_id, test_file
        self._is_target = any(_is_within(test_id, target) for target in self._request.targets)
        self._failing_line = dict(self._request.failing_lines).get(test_id)
        self._events = 0
        setprofile(self._on_event)

    def stop(self) -> None:
        setprofile(None)
        self._active_calls.clear()

    def findings(self, may_probe: bool) -> JsonObject:
        """Run the probes, and return the fields of the host's `Behaviour`."""
        calls = {key: call.to_json() for key, call in self._calls.items()}
        prober = _Prober(self._repository, self._request, self._copier, self._monitor)
        return {
            "calls": calls,
            "reads": sorted(self._monitor.reads),
            "seeds": prober.run(self._seeds()) if may_probe and self._request.may_repeat else {},
            "probed_lines": {path: sorted(lines) for path, lines in prober.lines.items()},
        }

    def _seeds(self) -> list[_Call]:
        if self._requested_seeds:
            return self._requested_seeds
        latest = interleaved(reversed(calls) for calls in self._target_seeds.values())
        distinct: dict[str, _Call] = {}
        for call in latest:
            distinct.setdefault(call.text, call)
        return [*islice(distinct.values(), _TARGET_SEEDS), *self._other_seeds.values()]

    def _on_event(self, frame: types.FrameType, event: str, result: object) -> None:
        self._events += 1
        if self._events > _MAX_EVENTS:
            self.stop()
        if event == "return" and frame in self._active_calls:
            self._active_calls.pop(frame).end(frame, result, self._monitor.accesses)
            if not (self._active_calls or self._has_room() or self._has_room_at_failure()):
                self.stop()  # The rest of the test runs at full speed.
        elif event == "call" and (path := self._repository.relative(frame.f_code.co_filename)):
            code = frame.f_code
            is_changed = (path, code.co_name) in self._changed
            is_direct = self._is_target and self._is_called_by_test(frame)
            if (is_changed or is_direct) and _is_starting(frame) and self._take_room(frame):
                with suppress(Exception):  # The project's own `__repr__` or `__deepcopy__` failed.
                    self._record(frame, path, is_changed, is_direct)

    def _is_called_by_test(self, frame: types.FrameType) -> bool:
        caller = frame.f_back.f_code.co_filename if frame.f_back else ""
        if caller.startswith("<doctest"):
            return True
        return caller == self._test_file != frame.f_code.co_filename

    def _take_room(self, frame: types.FrameType) -> bool:
        """Return whether to record the call. A long test keeps room for where it failed."""
        if self._has_room_at_failure():
            stack = traceback.walk_stack(frame)
            lines = (line for each, line in stack if each.f_code.co_filename == self._test_file)
            if any(line == self._failing_line for line in lines):
                self._calls_at_failure += 1
                return True
        return self._has_room()

    def _has_room(self) -> bool:
        limit = _MAX_CALLS_PER_TARGET if self._is_target else _MAX_CALLS_PER_TEST
        elsewhere = sum(self._call_counts.values()) - self._calls_at_failure
        return elsewhere < limit and len(self._calls) < _MAX_CALLS

    def _has_room_at_failure(self) -> bool:
        is_full = self._calls_at_failure >= _MAX_CALLS_AT_FAILURE or len(self._calls) >= _MAX_CALLS
        return self._failing_line is not None and not is_full

    def _record(self, frame: types.FrameType, path: str, is_changed: bool, is_direct: bool) -> None:
        call = _Call(frame, self._test, path, self._monitor.accesses)
        call.is_changed, call.is_direct = is_changed, is_direct
        self._call_counts[call.text] += 1
        call.key = checksum(f"{self._test} {call.text} {self._call_counts[call.text]}")
        self._calls[call.key] = self._active_calls[frame] = call
        if not any(
            is_plain(v) or attributes(v) or nearby_values(v) for v in call.arguments.values()
        ):
            return
        if call.key in self._request.seeds:
            self._requested_seeds.append(self._as_seed(call, frame))
        elif self._is_target:
            has_values = any(map(is_plain, call.arguments.values()))
            seeds = self._target_seeds[self._test, is_changed, has_values]
            seeds.append(self._as_seed(call, frame))
        elif len(self._other_seeds) < _OTHER_SEEDS and call.text not in self._other_seeds:
            self._other_seeds[call.text] = self._as_seed(call, frame)

    def _as_seed(self, call: _Call, frame: types.FrameType) -> _Call:
        """Keep what it takes to repeat the call, before it changes its arguments."""
        cells = tuple(types.CellType(frame.f_locals[name]) for name in call.code.co_freevars)
        call.function = types.FunctionType(call.code, call.globals, None, None, cells)
        call.arguments = self._copier.copied(call.arguments, call.globals)
        return call


class _Prober:
    """Repeats seeds within time limits, and with side effects blocked.

    A varied argument may be the path of a directory to delete.
    """

    def __init__(
        self,
        repository: Repository,
        request: ProbeRequest,
        copier: Copier,
        monitor: AccessMonitor,
    ) -> None:
        self.lines: dict[str, set[int]] = defaultdict(set)  # Those of the changed functions.
        self._repository = repository
        self._changed = set(request.functions)
        self._copier = copier
        self._monitor = monitor
        self._waits = 0

    def run(self, seeds: list[_Call]) -> JsonObject:
        """Return the fields of the host's `Seed` for each call, by its key."""
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, _interrupt)
        signal.signal(signal.SIGALRM, _interrupt)
        sys.dont_write_bytecode = True  # Or a lazy import would count as a side effect.
        found: JsonObject = {}
        for seed in seeds:
            outcome = self._outcome(seed, seed.arguments)
            if outcome and outcome["end"] != "hung":
                found[seed.key] = {"outcome": outcome, "probes": {}}
        seeds = [seed for seed in seeds if seed.key in found]
        deadline = time.process_time() + _ALL_PROBES_SECONDS
        for seed, variation in interleaved(map(self._variations, seeds)):
            if time.process_time() > deadline:
                break
            if outcome := self._outcome(seed, variation.arguments):
                text = _format_call(seed.code, variation.arguments)
                is_shown = variation.parameter in seed.arguments  # An attribute is not.
                found[seed.key]["probes"][f"{variation.parameter} {variation.number}"] = {
                    "text": text,
                    "parameter": variation.parameter,
                    "is_readable": is_shown and _is_readable(text, variation.arguments),
                    "outcome": outcome,
                }
        for seed in seeds:
            found[seed.key]["repeated"] = self._outcome(seed, seed.arguments)
        return found

    def _variations(self, seed: _Call) -> list[tuple[_Call, _Variation]]:
        """Return the seed's variations, the smallest change to each parameter first."""
        arguments = seed.arguments
        groups = []
        with suppress(Exception):  # An item's `__eq__` or an object's `__copy__` failed.
            for name, value in arguments.items():
                if others := nearby_values(value):
                    numbered = enumerate(others)
                    groups.append(
                        [_Variation(name, n, {**arguments, name: v}) for n, v in numbered]
                    )
                elif self._copier.is_project_object(value):
                    groups.append(list(interleaved(_attribute_variations(arguments, name))))
        return [(seed, each) for each in islice(interleaved(groups), _MAX_PROBES_PER_SEED)]

    def _outcome(self, seed: _Call, arguments: Arguments) -> JsonObject | None:
        """Return the fields of the host's `CallOutcome`, or None if the call could not finish."""
        if self._waits >= _MAX_WAITS:
            return None
        monitor = self._monitor
        monitor.has_blocked = False
        try:
            try:
                monitor.blocks_effects = True
                signal.setitimer(signal.ITIMER_VIRTUAL, _PROBE_SECONDS)
                signal.setitimer(signal.ITIMER_REAL, _WAIT_SECONDS)
                outcome = self._call(seed, self._copier.copied(arguments, seed.globals))
            finally:
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
                signal.setitimer(signal.ITIMER_REAL, 0)
                monitor.blocks_effects = False
        except _OutOfTime as interrupt:
            if interrupt.args == (signal.SIGVTALRM,):
                return {"end": "hung"}
            self._waits += 1
            return None
        except BaseException:
            return None  # The arguments could not be copied.
        return None if monitor.has_blocked else outcome

    def _call(self, seed: _Call, arguments: Arguments) -> JsonObject:
        containers = _container_items(arguments)
        state_before = _state(arguments)
        positional, keywords = _split(seed.code, arguments)
        try:
            settrace(self._on_call)
            result = _finished(seed.function(*positional, **keywords))
        except _OutOfTime:
            raise
        except BaseException as error:
            return self._raised(error)
        finally:
            settrace(None)
        state = _state(arguments)
        outcome = _returned(seed.code, result, containers)
        return {**outcome, "state": "" if state == state_before else state}

    def _raised(self, error: BaseException) -> JsonObject:
        last: Any = error.__traceback__
        while last.tb_next:
            last = last.tb_next
        code = last.tb_frame.f_code
        is_raise = _instruction(code, last.tb_lasti) == "RAISE_VARARGS"
        frames = (frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__))
        ours = [each.co_name for each in frames if self._repository.relative(each.co_filename)]
        return {
            "end": "raised",
            "value": type(error).__name__,
            "is_deliberate": is_raise and bool(self._repository.relative(code.co_filename)),
            "raised_in": ours[-1] if ours else "",
        }

    def _on_call(self, frame: types.FrameType, event: str, argument: object) -> Any:
        code = frame.f_code
        path = self._repository.relative(code.co_filename)
        if path is None or (path, code.co_name) not in self._changed:
            return None
        lines = self.lines[path]

        def on_line(frame: types.FrameType, event: str, argument: object) -> Any:
            if event == "line":
                lines.add(frame.f_lineno)
            return on_line

        return on_line


def _attribute_variations(arguments: Arguments, name: str) -> Iterator[list[_Variation]]:
    """Yield the variations of each attribute of an argument, which holds a method's real input."""
    for attribute, value in attributes(arguments[name]).items():
        group = []
        for number, other in enumerate(nearby_values(value, depth=1)[:6]):
            varied = copy.copy(arguments[name])
            if varied is not arguments[name]:
                object.__setattr__(varied, attribute, other)
                group.append(_Variation(f"{name}.{attribute}", number, {**arguments, name: varied}))
        yield group


def _interrupt(number: int, frame: object) -> None:
    raise _OutOfTime(number)


def _is_within(test: str, target: str) -> bool:
    return test == target or test.startswith((f"{target}::", f"{target}[", f"{target}/"))


def _instruction(code: types.CodeType, offset: int) -> str:
    return dis.opname[code.co_code[max(offset, 0)]]


def _is_starting(frame: types.FrameType) -> bool:
    """Return False for a generator that is being resumed, and for a module or a comprehension."""
    code = frame.f_code
    is_resumed = code.co_flags & _RESUMABLE and frame.f_lineno != code.co_firstlineno
    return not is_resumed and not code.co_name.startswith("<")


def _is_iterator(value: object) -> bool:
    return issubclass(type(value), collections.abc.Iterator)


def _finished(result: Any) -> object:
    """Return an iterator's first items, a coroutine's result, or else the value itself."""
    if isinstance(result, types.CoroutineType):
        try:
            result.send(None)
        except StopIteration as stop:
            return stop.value
        result.close()
        return None  # It waits for an event loop.
    return list(islice(result, _MAX_YIELDED)) if _is_iterator(result) else result


def _returned(
    code: types.CodeType, result: object, containers: list[tuple[str, Any, list[object]]]
) -> JsonObject:
    shown = "" if code.co_name == "__init__" else describe(result, with_state=True)
    mutated = [name for name, value, items in containers if not are_same(_items(value), items)]
    return {"end": "returned", "value": shown, "mutated": mutated}


def _state(arguments: Arguments) -> str:
    """Return a checksum of the arguments' contents, in which a method may leave its result."""
    mutable = (value for value in arguments.values() if type(value) not in SCALARS)
    contents = [attributes(value) or value for value in mutable]
    return checksum(" ".join(describe(each, with_state=True) for each in contents))


def _container_items(arguments: Arguments) -> list[tuple[str, Any, list[object]]]:
    return [
        (name, value, _items(value))
        for name, value in arguments.items()
        if type(value) in (list, dict, set) and len(value) <= _MAX_ITEMS
    ]


def _items(container: Any) -> list[object]:
    return [*container, *container.values()] if type(container) is dict else list(container)


def _arguments_of(frame: types.FrameType) -> Arguments:
    names, star, stars, values = inspect.getargvalues(frame)
    count = frame.f_code.co_argcount
    return {
        **{name: values[name] for name in names[:count]},
        **{f"*{index}": value for index, value in enumerate(values[star] if star else ())},
        **{name: values[name] for name in names[count:]},
        **(values[stars] if stars else {}),
    }


def _split(code: types.CodeType, arguments: Arguments) -> tuple[list[Any], Arguments]:
    """Return the positional arguments and the keyword arguments."""
    count = code.co_argcount + sum(name.startswith("*") for name in arguments)
    items = list(arguments.items())
    return [value for _, value in items[:count]], dict(items[count:])


def _format_call(code: types.CodeType, arguments: Arguments) -> str:
    """Return the call as it would be written, with its arguments named where Python allows it."""
    positional, _ = _split(code, arguments)
    unnamed = len(positional) if "*0" in arguments else code.co_posonlyargcount
    shown = [
        describe(value) if index < unnamed else f"{name}={describe(value)}"
        for index, (name, value) in enumerate(arguments.items())
        if index or name not in _RECEIVERS
    ]
    callee = code.co_name
    if len(shown) < len(arguments):
        receiver = next(iter(arguments.values()))
        kind = receiver if issubclass(type(receiver), type) else type(receiver)
        if callee in ("__init__", "__new__"):
            callee = kind.__name__
        else:
            callee = f"{kind.__name__ if kind is receiver else describe(receiver)}.{callee}"
    return f"{callee}({', '.join(shown)})"


def _is_readable(text: str, arguments: Arguments) -> bool:
    """Return whether the call is short, and shows the contents of each argument."""
    others = (value for name, value in arguments.items() if name not in _RECEIVERS)
    return len(text) <= _READABLE_CHARS and all(
        is_plain(value) or "<" not in describe(value) for value in others
    )
