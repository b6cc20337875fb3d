"""The values in differential testing: describing them, copying them and finding others nearby."""

from __future__ import annotations

import collections
import copy
import datetime
import decimal
import gc
import io
import re
import sys
import zlib
from contextlib import suppress
from itertools import islice, zip_longest
from typing import Any, Iterable, Iterator, TypeVar

from .paths import Repository
from .reprs import SCALARS, BoundedRepr, attributes

T = TypeVar("T")

_SHOWN_CHARS = 240
_MAX_COPIED_OBJECTS = 300  # Any more are shared with the original.
_MAX_VARIED_ITEMS = 4
_MAX_NESTING = 2
_MAX_PLAIN_NESTING = 6
_MAX_PLAIN_ITEMS = 100
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_SEQUENCES = (list, tuple, set, frozenset)
_COPIED_TYPES = frozenset(
    (
        *_SEQUENCES,
        dict,
        bytearray,
        collections.Counter,
        collections.OrderedDict,
        collections.defaultdict,
        collections.deque,
        io.BytesIO,
        io.StringIO,
        *(type(iter(each)) for each in ([0], (0,), "", range(0))),
    )
)


class _Describer(BoundedRepr):
    """Makes reprs that are the same in every run, and may show objects' attributes."""

    def __init__(self, shows_state: bool) -> None:
        super().__init__()
        self._shows_state = shows_state
        self.maxlevel = 3
        self.maxstring = self.maxother = self.maxlong = 2000
        self.maxlist = self.maxtuple = self.maxdict = self.maxset = self.maxfrozenset = 30

    def repr_instance(self, value: Any, level: int) -> str:
        kind: Any = type(value)
        if kind.__repr__ is not object.__repr__:
            return super().repr_instance(value, level)
        shown = attributes(value) if self._shows_state and level > 0 else {}
        state = (f" {name}={self.repr1(item, level - 1)}" for name, item in shown.items())
        return f"<{kind.__name__}{''.join(islice(state, self.maxdict))}>"


def describe(value: object, with_state: bool = False) -> str:
    """Return a short repr. One that is cut short ends in a checksum, so that it can be compared."""
    try:
        text = _ADDRESS.sub("", _Describer(with_state).repr(value))
    except Exception:
        return f"<{type(value).__name__}>"
    return text if len(text) <= _SHOWN_CHARS else f"{text[:_SHOWN_CHARS]}… {checksum(text)}"


def checksum(text: str) -> str:
    return format(zlib.crc32(text.encode(errors="replace")), "08x")


def is_plain(value: Any, depth: int = 0) -> bool:
    """Return whether the value could be written as a literal."""
    kind = type(value)
    is_container = kind in _SEQUENCES or kind is dict
    if is_container and depth < _MAX_PLAIN_NESTING and len(value) <= _MAX_PLAIN_ITEMS:
        items = value.items() if kind is dict else value
        return all(is_plain(item, depth + 1) for item in items)
    return kind in SCALARS


class Copier:
    """Copies containers and the project's own objects, and shares everything else.

    A copy of a lock, a file or a sentinel would not behave like the original.
    """

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._is_ours_by_type: dict[type, bool] = {}
        self._singletons_by_module: dict[int, dict[int, object]] = {}

    def is_project_object(self, value: object) -> bool:
        """Return whether the project defines the value's class, and a copy would be harmless."""
        kind = type(value)
        if kind not in self._is_ours_by_type:
            file = attributes(sys.modules.get(kind.__module__)).get("__file__")
            is_ours = isinstance(file, str) and bool(self._repository.relative(file))
            is_harmless = not hasattr(kind, "__del__") and not issubclass(kind, type)
            self._is_ours_by_type[kind] = is_ours and is_harmless
        return self._is_ours_by_type[kind]

    def copied(self, value: T, module_globals: dict[str, Any]) -> T:
        """Return a copy that shares the module's own objects. It may raise any exception."""
        key = id(module_globals)
        if key not in self._singletons_by_module:
            objects = (each for each in module_globals.values() if type(each) not in _COPIED_TYPES)
            self._singletons_by_module[key] = {id(each): each for each in objects}
        shared = dict(self._singletons_by_module[key])
        seen: set[int] = set()
        queue: list[object] = [value]
        for item in queue:
            if type(item) in SCALARS or id(item) in seen or id(item) in shared:
                continue
            is_copied = type(item) in _COPIED_TYPES or self.is_project_object(item)
            if is_copied and len(seen) < _MAX_COPIED_OBJECTS:
                seen.add(id(item))
                queue += gc.get_referents(item)
                if type(item).__new__ is object.__new__ and not attributes(item):
                    # It may be under construction, which its own `__getstate__` does not expect.
                    shared[id(item)] = object.__new__(type(item))
            else:
                shared[id(item)] = item
        return copy.deepcopy(value, shared)


def interleaved(groups: Iterable[Iterable[T]]) -> Iterator[T]:
    """Yield the first item of each group, then the second of each, and so on."""
    missing: Any = object()
    rows = zip_longest(*groups, fillvalue=missing)
    return (item for row in rows for item in row if item is not missing)


def nearby_values(value: Any, depth: int = 0) -> list[Any]:
    """Return other values of the same type, the closest first."""
    found: list[Any] = []
    # The last date, an unhashable item of a set, or cycles that cannot be compared.
    with suppress(ArithmeticError, TypeError, RecursionError):
        for other in _nearby(value, depth):
            if other not in found and other != value:
                found.append(other)
    return found


def _nearby(value: Any, depth: int) -> Iterable[Any]:
    kind = type(value)
    if kind is bool:
        return [not value]
    if kind in (int, float, decimal.Decimal):
        steps = [value + 1, value - 1, value // 2, value + 2, value * 2, value - 2, kind(), -value]
        return [*steps, value + 10, value + 100, value * 10]
    if kind in (datetime.date, datetime.datetime, datetime.timedelta):
        return (value + datetime.timedelta(days) for days in (1, -1, 2, 7, 31, -31, 365))
    if kind is str:
        return _nearby_texts(value)
    if kind is bytes:
        return (
            text.encode("latin-1", "replace") for text in _nearby_texts(value.decode("latin-1"))
        )
    if depth < _MAX_NESTING and kind in _SEQUENCES:
        items = sorted(value, key=describe) if kind in (set, frozenset) else list(value)
        return map(kind, _nearby_lists(items, depth))
    if depth < _MAX_NESTING and kind is dict:
        return _nearby_dicts(value, depth)
    return ()


def _nearby_texts(text: str) -> Iterator[str]:
    """Yield edits of the text. Changing a letter or a digit tends to keep its format valid."""
    if not text:
        return iter(("a", " "))
    places = [index for index, character in enumerate(text[:1000]) if character.isalnum()]
    spread = places[:: -max(len(places) // 6, 1)]
    changed = [text[:i] + _next_character(text[i]) + text[i + 1 :] for i in spread]
    half = len(text) // 2
    resized = [text[:-1], text[1:], text + text[-1], text[0] + text, text[:half], text[half:], ""]
    malformed = [text + "x", text + "!"]  # Code that accepts anything shows only on these.
    return interleaved([changed, [*resized, text.swapcase(), text + text, text[::-1]], malformed])


def _next_character(character: str) -> str:
    following = chr(ord(character) + 1)
    return following if following.isalnum() else chr(ord(character) - 1)


def _nearby_lists(items: list[Any], depth: int) -> Iterator[list[Any]]:
    if not items:
        return iter(([1],))
    resized = [items[:-1], items[1:], items + items[-1:], items[::-1], items[:-2], items * 2, []]
    changed = (
        [[*items[:index], other, *items[index + 1 :]] for other in nearby_values(item, depth + 1)]
        for index, item in enumerate(items[:_MAX_VARIED_ITEMS])
    )
    return interleaved([resized, interleaved(changed)])


def _nearby_dicts(mapping: dict[Any, Any], depth: int) -> Iterator[dict[Any, Any]]:
    keys = list(mapping)[:_MAX_VARIED_ITEMS]
    smaller = [{k: item for k, item in mapping.items() if k is not key} for key in keys]
    changed = (
        [{**mapping, key: other} for other in nearby_values(mapping[key], depth + 1)]
        for key in keys
    )
    return interleaved([smaller, interleaved(changed)])
