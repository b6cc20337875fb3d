"""Records what failed assertions compared, so that the host can update their expected values.

The host wraps each assertion in calls to the built-in name `RECORDER_NAME`. A failed one is then
recorded and the test continues, so one run finds all of its outdated values.
"""

from __future__ import annotations

import ast
import builtins
import enum
import re
import sys
from collections import Counter
from contextlib import suppress
from http import HTTPStatus
from types import TracebackType
from typing import Any, Callable, Iterator

import pytest

from . import pytest_compat, wire
from .fork_server import SupervisorLink
from .originals import traceback
from .paths import Repository
from .pytest_reports import HookWrapper, Reporter
from .reprs import SCALARS, can_write_out
from .requests import RECORDER_NAME
from .wire import JsonObject

_MAX_MISMATCHES_PER_TEST = 500
_MAX_VALUE_CHARS = 200_000
_MAX_VARIABLE_CHARS = 5_000
_MAX_DEPTH = 30
_CONVERTIBLE_TYPES = (int, float, str, bytes, list, tuple, dict, set, frozenset)
_BRACKETS_BY_TYPE: dict[type, tuple[str, str]] = {list: ("[", "]"), tuple: ("(", ")")}
_UNKNOWN = "__unknown__"  # Stands for a value that no expression describes.


class MismatchRecorder:
    """The pytest plugin that sends each test's `Mismatch` and `DoctestMismatch` records."""

    def __init__(self, link: SupervisorLink, repository: Repository, reporter: Reporter) -> None:
        self._link = link
        self._repository = repository
        self._reporter = reporter
        self._item: Any = None
        self._operands: dict[tuple[int, int], object] = {}
        self._executions: Counter[int] = Counter()
        self._recorded = 0
        setattr(builtins, RECORDER_NAME, self)

    def pytest_runtest_setup(self, item: Any) -> None:
        self._item = item
        self._operands.clear()
        self._executions.clear()
        self._recorded = 0

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, call: Any) -> HookWrapper:
        error = call.excinfo.value if call.excinfo else None
        if error is not None and pytest_compat.is_doctest_error(error):
            failures = getattr(error, "failures", [error])
            found = [self._describe_example(each) for each in failures if hasattr(each, "got")]
            self._link.send(wire.FINDINGS, {"doctest_mismatches": found})
        yield

    # The instrumented tests call these three.

    def operand(self, assertion: int, side: int, value: object) -> object:
        """Remember one of an assertion's two operands, and return it."""
        self._operands[assertion, side] = value
        return value

    def condition(self, assertion: int, result: object) -> bool:
        """Record a mismatch if the result is false. Return True, so that the test continues."""
        self._executions[assertion] += 1
        if not result:
            self._record(assertion)
        return True

    def call(self, assertion: int, function: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap a function such as `assertEqual` or `raises`, to record its failure."""

        def record(error: BaseException | None) -> None:
            if (assertion, 0) not in self._operands:  # It compares with an exception's message.
                self._operands[assertion, 0] = str(error)
            self._record(assertion)

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            self._executions[assertion] += 1
            try:
                result = function(*args, **kwargs)
            except AssertionError as failure:
                if (assertion, 0) not in self._operands and failure.__context__ is None:
                    raise  # Nothing was raised.
                return record(failure.__context__)
            return _ExpectedError(result, record) if hasattr(result, "__exit__") else result

        return wrapper

    def _record(self, assertion: int) -> None:
        left, right = (self._operands.pop((assertion, side), None) for side in (0, 1))
        self._recorded += 1
        if self._item is None or self._recorded > _MAX_MISMATCHES_PER_TEST:
            raise AssertionError("the values differ")
        texts = describe_pair(left, right, set())
        mismatch = {
            "id": self._reporter.current_id,
            "assertion": assertion,
            "operands": [_UNKNOWN if len(text) > _MAX_VALUE_CHARS else text for text in texts],
            "repetition": self._executions[assertion] - 1,
            "frames": list(self._frames()),
            "row_by_parameter": _parameter_rows(self._item),
            "follows_crash": any(map(_reports_crash, self._test_variables())),
        }
        self._link.send(wire.FINDINGS, {"mismatches": [mismatch]})

    def _frames(self) -> Iterator[JsonObject]:
        """Yield the stack's frames in the repository, innermost first."""
        for frame, line in traceback.walk_stack(sys._getframe()):
            if path := self._repository.relative(frame.f_code.co_filename):
                texts = {str(name): _describe(value) for name, value in frame.f_locals.items()}
                values = {n: text for n, text in texts.items() if len(text) <= _MAX_VARIABLE_CHARS}
                name = frame.f_code.co_name
                yield {"path": path, "line": line, "function": name, "values": values}

    def _test_variables(self) -> Iterator[object]:
        for frame, _ in traceback.walk_stack(sys._getframe()):
            if self._repository.relative(frame.f_code.co_filename):
                yield from frame.f_locals.values()

    def _describe_example(self, failure: Any) -> JsonObject:
        example = failure.example
        return {
            "id": self._reporter.current_id,
            "path": self._repository.relative(failure.test.filename or "") or "",
            "line": (failure.test.lineno or 0) + example.lineno + 1,
            "source": example.source,
            "expected": example.want,
            "actual": failure.got,
        }


class _ExpectedError:
    """Wraps the context manager of `raises`, to record a message that does not match."""

    def __init__(self, manager: Any, record: Callable[[BaseException], None]) -> None:
        self._manager = manager
        self._record = record

    def __enter__(self) -> Any:
        return self._manager.__enter__()

    def __exit__(
        self, kind: type | None, error: BaseException | None, frames: TracebackType | None
    ) -> Any:
        try:
            return self._manager.__exit__(kind, error, frames)
        except AssertionError:
            if error is None:
                raise  # Nothing was raised.
            self._record(error)
            return True


def _reports_crash(result: Any) -> bool:
    """Return whether this is the result of a command or a request that ended in an exception."""
    with suppress(Exception):
        is_click_result = hasattr(result, "exit_code")
        return (
            (is_click_result and isinstance(result.exception, Exception))
            or getattr(result, "status_code", None) == HTTPStatus.INTERNAL_SERVER_ERROR
            or "Traceback (most recent call last)" in str(getattr(result, "stderr", ""))
        )
    return False


def _parameter_rows(item: Any) -> dict[str, int]:
    """Return, for each of the test's parameters, the index of its row in `parametrize`."""
    parameters = pytest_compat.item_parameters(item)
    row_by_name: dict[str, int] = {}
    for mark in item.iter_markers("parametrize"):
        with suppress(LookupError, TypeError, ValueError):
            names, rows = (*mark.args, mark.kwargs.get("argvalues"))[:2]
            if isinstance(names, str):
                names = names.replace(",", " ").split()
            wanted = [id(parameters[name]) for name in names]
            for index, row in enumerate(rows):
                values = row.values if hasattr(row, "marks") else row
                if [id(row)] == wanted or _identities(values) == wanted:
                    row_by_name.update(dict.fromkeys(names, index))
                    break
    return row_by_name


def _identities(values: object) -> list[int]:
    return list(map(id, values)) if isinstance(values, (list, tuple)) else []


# Values as Python expressions.


def describe_pair(
    left: Any, right: Any, seen: set[tuple[int, int]], depth: int = 0
) -> tuple[str, str]:
    """Return two compared values as expressions. Parts that are equal get the same text.

    So a part such as `mock.ANY` does not look like a difference. `seen` holds the ids of the pairs
    that have been taken apart, so that a cycle is followed only once.
    """
    if depth and _are_equal(left, right):
        text = _describe(left)
        return text, text
    if pytest_compat.is_approx(left):
        return describe_pair(right, left, seen, depth)[::-1]
    if pytest_compat.is_approx(right):
        if isinstance(left, float) and isinstance(right.expected, (int, float)):
            return _describe(_rounded(left, right)), _describe(right.expected)
        right = _approximate_parts(right)
    is_endless = (id(left), id(right)) in seen and not can_write_out(left)
    seen.add((id(left), id(right)))
    left, right = _as_type_of(left, right), _as_type_of(right, left)
    if depth < _MAX_DEPTH and not is_endless and type(left) is type(right):
        if type(left) is dict:
            common = {
                k: describe_pair(left[k], right[k], seen, depth + 1) for k in left if k in right
            }
            return _with_known_parts(left, common, 0), _with_known_parts(right, common, 1)
        if type(left) in (list, tuple):
            pairs = enumerate(zip(left, right))
            common = {index: describe_pair(*pair, seen, depth + 1) for index, pair in pairs}
            if len(left) == len(right):
                return _with_known_parts(left, common, 0), _with_known_parts(right, common, 1)
    return _describe(left), _describe(right)


def _with_known_parts(container: Any, pair_by_key: dict[Any, tuple[str, str]], side: int) -> str:
    if isinstance(container, dict):
        parts = [
            f"{_describe(key)}: {pair_by_key[key][side] if key in pair_by_key else _describe(item)}"
            for key, item in container.items()
        ]
    else:
        parts = [pair[side] for pair in pair_by_key.values()]
    return _in_brackets(container, parts)


def _describe(value: Any, depth: int = 0) -> str:
    try:
        if not depth and not can_write_out(value):
            return _UNKNOWN
        text = _expression(value, depth)
        ast.parse(text, mode="eval")
    except Exception:
        return _UNKNOWN
    return text


def _expression(value: Any, depth: int) -> str:
    if depth > _MAX_DEPTH:
        return _UNKNOWN
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, type):
        return value.__name__
    if isinstance(value, re.Pattern):
        return repr(value.pattern)
    if type(value) is dict:
        items = value.items()
        parts = [f"{_describe(key, depth + 1)}: {_describe(v, depth + 1)}" for key, v in items]
    elif type(value) in (list, tuple):
        parts = [_describe(item, depth + 1) for item in value]
    elif type(value) in (set, frozenset) and value:
        parts = sorted(_describe(item, depth + 1) for item in value)
    else:
        text = repr(value)
        # Any other object's repr may look like a literal that the object is not equal to.
        return text if type(value) in SCALARS or re.match(r"[\w.]+\(", text) else _UNKNOWN
    return _in_brackets(value, parts)


def _in_brackets(container: object, parts: list[str]) -> str:
    opening, closing = _BRACKETS_BY_TYPE.get(type(container), ("{", "}"))
    return opening + "".join(f"{part}, " for part in parts) + closing


def _are_equal(left: object, right: object) -> bool:
    with suppress(Exception):
        return bool(left == right)
    return False


def _as_type_of(value: Any, other: Any) -> Any:
    """Convert a value such as a named tuple to the other's built-in type, if it stays equal."""
    if type(other) in _CONVERTIBLE_TYPES and type(value) not in SCALARS:
        with suppress(Exception):
            converted = type(other)(value)
            if _are_equal(converted, value):
                return converted
    return value


def _approximate_parts(approx: Any) -> Any:
    """Return `approx([a, b])` as `[approx(a), approx(b)]`, and likewise for a dict."""
    expected = approx.expected
    if isinstance(expected, dict):
        return {key: pytest.approx(item, approx.rel, approx.abs) for key, item in expected.items()}
    if isinstance(expected, (list, tuple)):
        return type(expected)(pytest.approx(item, approx.rel, approx.abs) for item in expected)
    return expected


def _rounded(actual: float, approx: Any) -> float:
    """Return the number with the fewest digits that is well within the tolerance."""
    for digits in range(1, 18):
        number = float(f"{actual:.{digits}g}")
        rounded: Any = pytest.approx(number, approx.rel, approx.abs)
        if abs(number - actual) <= rounded.tolerance / 2:
            return number
    return actual
