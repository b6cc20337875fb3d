"""An object that holds others, as it was at one moment, with the means to make it so again."""

from __future__ import annotations

import gc
import types
from collections import OrderedDict, deque
from functools import partial
from operator import is_
from typing import Any, Callable, Iterable

_MISSING = object()


class SavedObject:
    """It never calls a subclass's methods, which are the project's code."""

    def __init__(self, value: object, restorable: bool, of_class: type | None = None) -> None:
        self.value = value
        self._held = self._now_held()
        self._undo = _undoing(value, of_class) if restorable else None

    def has_changed(self) -> bool:
        return not are_same(self._now_held(), self._held)

    def restore(self) -> None:
        if self._undo and self.has_changed():
            self._undo()

    def _now_held(self) -> list[object]:
        value: Any = self.value
        return [*gc.get_referents(value), *(dict.keys(value) if is_dict(value) else ())]


def are_same(these: list[object], those: list[object]) -> bool:
    return len(these) == len(those) and all(map(is_, these, those))


def is_dict(value: object) -> bool:
    """The garbage collector does not list a dictionary's keys if they are strings."""
    return issubclass(type(value), dict)


def _undoing(value: Any, of_class: type | None) -> Callable[[], None] | None:
    kind = type(value)  # Not isinstance, which asks a proxy for its class and so runs its code.
    if of_class is not None:
        return partial(_restore_class, of_class, dict(value))
    for mapping in (OrderedDict, dict):
        if issubclass(kind, mapping):
            return partial(_restore_dict, mapping, value, list(mapping.items(value)))
    for base, fill in ((list, list.extend), (deque, deque.extend), (set, set.update)):
        if issubclass(kind, base):
            return partial(_refill, base, fill, value, list(base.__iter__(value)))
    if kind is types.CellType and (contents := gc.get_referents(value)):
        return partial(setattr, value, "cell_contents", contents[0])
    return None


def _refill(base: Any, fill: Any, value: object, items: Iterable[object]) -> None:
    base.clear(value)
    fill(value, items)


def _restore_dict(base: Any, value: object, items: list[tuple[object, object]]) -> None:
    dropped = list(base.items(value))  # So that no finaliser runs while a namespace is empty.
    base.clear(value)
    for key, item in items:
        base.__setitem__(value, key, item)
    del dropped


def _restore_class(kind: type, names: dict[str, object]) -> None:
    """Not through its dictionary, as the interpreter caches a class's attributes."""
    for name in vars(kind).keys() - names.keys():
        type.__delattr__(kind, name)
    for name, value in names.items():
        if vars(kind).get(name, _MISSING) is not value:
            type.__setattr__(kind, name, value)
