"""Limits the work of writing out values that contain themselves, or share their parts.

A repr writes a part once for each path to it, and a small graph can have billions of paths.
"""

from __future__ import annotations

import collections
import reprlib
import types
from contextlib import suppress
from typing import Any, Iterator

_MAX_REPEATED_ITEMS = 100_000
_MAX_SHOWN_VALUES = 30_000
_COLLECTIONS: tuple[Any, ...] = (list, tuple, set, frozenset, collections.deque)
SCALARS = (type(None), bool, int, float, complex, str, bytes)


class BoundedRepr(reprlib.Repr):
    """A `Repr` that stops at cycles, and limits its total work. Use a new one for each value."""

    def __init__(self) -> None:
        super().__init__()
        self._ancestors: list[int] = []
        self._values_left = _MAX_SHOWN_VALUES
        self._shows_objects = True

    def repr1(self, value: Any, level: int) -> str:
        self._values_left -= 1
        is_cut = self._values_left < 0 or id(value) in self._ancestors
        self._ancestors.append(id(value))
        try:
            return super().repr1(value, 0 if is_cut else level)
        finally:
            self._ancestors.pop()

    def repr_instance(self, value: Any, level: int) -> str:
        if _shown_parts(value):
            # Finding one that is too large takes time, and the rest usually share its graph.
            self._shows_objects = self._shows_objects and can_write_out(value, allow_cycles=True)
            if not self._shows_objects:
                return f"<{type(value).__name__}>"
        return super().repr_instance(value, level)


def can_write_out(value: object, allow_cycles: bool = False) -> bool:
    """Return whether the value's whole repr would repeat only a moderate number of items."""
    seen: set[int] = set()
    repeated = 0
    # The path to the current part, by id. Not recursion: values may nest deeper than the stack.
    path: dict[int, None] = {}
    pending: list[Iterator[object]] = [iter([value])]
    while pending:
        for item in pending[-1]:
            if id(item) in path:
                if not allow_cycles:
                    return False
            elif parts := _shown_parts(item):
                repeated += len(parts) if id(item) in seen else 0
                if repeated > _MAX_REPEATED_ITEMS:
                    return False
                seen.add(id(item))
                path[id(item)] = None
                pending.append(iter(parts))
                break
        else:
            pending.pop()
            if path:
                path.popitem()
    return True


def _shown_parts(value: Any) -> list[object]:
    """Return the values that the repr of a container, a dataclass or the like includes."""
    kind = type(value)
    if kind in SCALARS:
        return []
    # The base types' methods run none of a subclass's code.
    if issubclass(kind, dict):
        return [*dict.keys(value), *dict.values(value)]
    for base in _COLLECTIONS:
        if issubclass(kind, base):
            return list(base.__iter__(value))
    if issubclass(kind, types.SimpleNamespace):
        return list(attributes(value).values())
    method = getattr(kind.__repr__, "__wrapped__", kind.__repr__)
    code = getattr(method, "__code__", None)
    if code and code.co_filename.startswith("<"):  # Generated code names each field that it shows.
        return [item for name, item in attributes(value).items() if name in code.co_names]
    return []


def attributes(value: object) -> dict[str, Any]:
    """Return an object's attributes without running any of its code."""
    found = {}
    for kind in type(value).__mro__:
        for name, slot in vars(kind).items() if "__slots__" in vars(kind) else ():
            if isinstance(slot, types.MemberDescriptorType):
                with suppress(AttributeError):  # It is not set.
                    found[name] = slot.__get__(value)
    with suppress(Exception):
        found.update(object.__getattribute__(value, "__dict__"))
    return {name: item for name, item in found.items() if isinstance(name, str)}
