"""Finding every object in which the project could keep something from one test to the next."""

from __future__ import annotations

import abc
import collections
import functools
import gc
import logging
import os
import re
import sys
import threading
import types
import weakref
from typing import Any, Iterable

from .holders import SavedObject
from .paths import Repository

_MOST_OBJECTS = 100_000  # To compare more takes as long as a fork.
_LARGEST_SETTING = 256  # Another package's table that is longer holds constants.
_HEAP_TYPE = 1 << 9
_CACHE = type(functools.lru_cache()(id))
_ABC_CACHES = type(vars(abc.ABC)["_abc_impl"])
_NATIVE_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType)

_ATOMS = (
    *(str, bytes, int, bool, float, complex, range, type(None), type(...), type(NotImplemented)),
    *(re.Pattern, types.CodeType, types.GetSetDescriptorType, types.MemberDescriptorType),
    *(types.WrapperDescriptorType, types.MethodDescriptorType, types.ClassMethodDescriptorType),
)
# These always hold the same objects, though those may change.
_FIXED = (
    *(tuple, frozenset, slice, property, classmethod, staticmethod, functools.partial, weakref.ref),
    *(types.MethodType, types.BuiltinFunctionType, types.MethodWrapperType, types.MappingProxyType),
)
_FIXED_MODULES = ("datetime", "decimal", "zoneinfo", "_struct", "operator", "typing", "types")
# The garbage collector can list all that these hold.
_OPEN = (
    *(object, dict, list, set, collections.deque, collections.defaultdict, collections.OrderedDict),
    *(types.CellType, types.SimpleNamespace, threading.local),
)
_LOGGERS = (logging.Logger, logging.RootLogger)  # They count among the process's settings.
_MACHINERY = ("_pytest", "pluggy")  # Their caches change, and do no harm.


class ObjectGraph:
    """It does not enter the modules, classes and functions of other packages."""

    def __init__(self, repository: Repository, roots: Iterable[object]) -> None:
        self.holders: list[SavedObject] = []
        self.caches: list[Any] = []
        self.classes: list[type] = []  # The project's own, like the functions.
        self.functions: list[object] = []
        self.opaque: list[object] = []  # Their state is no Python object.
        self._repository = repository
        left_out = (sys.modules, os.environ, sys.stdin, sys.stdout, sys.stderr)
        self._seen = {id(each): each for each in left_out}  # Kept alive, so that no id is reused.
        self._class_by_namespace: dict[int, type] = {}
        self._unrestorable: set[int] = set()
        mutable: list[object] = []
        waiting = list(roots)
        while waiting:
            each = waiting.pop()
            if type(each) not in _ATOMS and id(each) not in self._seen:
                self._seen[id(each)] = each
                waiting += self._visit(each, mutable)
                if len(self._seen) > _MOST_OBJECTS:
                    raise MemoryError("too many objects to watch")
        for each in mutable:
            restorable = id(each) not in self._unrestorable
            self.holders.append(
                SavedObject(each, restorable, self._class_by_namespace.get(id(each)))
            )

    def _visit(self, each: Any, mutable: list[object]) -> list[Any]:
        """Notes one object, and gives those that it leads to."""
        kind = type(each)  # Not isinstance, which asks a proxy for its class and so runs its code.
        if issubclass(kind, (types.ModuleType, type)):
            return self._visit_namespace(each, mutable)
        if kind is types.FunctionType:
            if not self._repository.relative(each.__code__.co_filename):
                return [each.__closure__, vars(each)]
            self.functions.append(each)
            defaults = each.__defaults__, each.__kwdefaults__
            return [each.__closure__, vars(each), each.__globals__, *defaults]
        if kind in (*_LOGGERS, _ABC_CACHES) or str(kind.__module__).partition(".")[0] in _MACHINERY:
            return []
        if self._death_would_show(each):
            raise ValueError("to watch an object keeps it alive")
        _settle_attributes(each)
        base, referents = _native_base(kind), gc.get_referents(each)
        if base is _CACHE:
            self.caches.append(each)
            self._unrestorable.update(map(id, referents))  # Its table has a twin in C.
        elif base in _OPEN or issubclass(base, BaseException):
            mutable.append(each)
        elif not _is_fixed(base):
            self.opaque.append(each)
        return referents

    def _visit_namespace(self, each: Any, mutable: list[object]) -> list[Any]:
        if issubclass(type(each), type):
            if not each.__flags__ & _HEAP_TYPE:
                return []
            [names] = gc.get_referents(vars(each))
            self._class_by_namespace[id(names)] = each
            module, within = sys.modules.get(str(names.get("__module__"))), gc.get_referents(each)
        else:
            names = _attributes(each)
            module, within = each, [names]
        if self._is_ours(module):
            self.classes += [] if module is each else [each]
            return within
        mutable.append(names)  # To see a name that is bound anew, and no deeper.
        if module is each:
            settings = [value for name, value in names.items() if _is_setting(name, value)]
            mutable += settings
            self._unrestorable.update(map(id, (names, *settings)))
        return []

    def _is_ours(self, module: object) -> bool:
        file = _attributes(module).get("__file__")
        return isinstance(file, str) and bool(self._repository.relative(file))

    def _death_would_show(self, each: object) -> bool:
        kind = type(each)
        noticed = weakref.getweakrefcount(each) or any("__del__" in vars(k) for k in kind.__mro__)
        if not noticed or issubclass(kind, logging.Handler):
            return False
        return self._is_ours(sys.modules.get(str(kind.__module__)))


def _is_setting(name: str, value: Any) -> bool:
    """Such as `sys.argv`."""
    small = type(value) in (list, dict, set) and len(value) <= _LARGEST_SETTING
    return small and not name.startswith("_") and name not in ("modules", "path_importer_cache")


def _is_fixed(base: type) -> bool:
    by_module = base.__module__ in _FIXED_MODULES and base.__name__ != "Context"
    return by_module or base in _ATOMS or base in _FIXED


def _attributes(each: object) -> dict[str, Any]:
    try:
        return object.__getattribute__(each, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return {}


def _settle_attributes(each: object) -> None:
    """Makes its dictionary, which would later look like a change."""
    names = _attributes(each)
    if sys.version_info >= (3, 13) and type(names) is dict:
        # The values lie within the object, and cannot be restored, until an odd key moves them.
        items = dict(names)
        names[None] = None
        names.clear()
        names.update(items)


def _native_base(kind: type) -> type:
    """The type, written in C, that decides what such an object can hold."""
    return next(base for base in kind.__mro__ if _is_native(base))


def _is_native(kind: type) -> bool:
    own = (value.__objclass__ for value in vars(kind).values() if type(value) in _NATIVE_METHODS)
    return not kind.__flags__ & _HEAP_TYPE or any(owner is kind for owner in own)
