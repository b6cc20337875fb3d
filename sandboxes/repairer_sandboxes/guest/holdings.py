"""Finding every object in which the project could keep something from one test to the next."""

from __future__ import annotations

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

from .holders import Holder
from .paths import Repository

_MOST_OBJECTS = 100_000  # To compare more takes as long as a fork.
_HEAP_TYPE = 1 << 9
_CACHE = type(functools.lru_cache()(id))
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
_MACHINERY = ("_pytest", "pluggy", "logging", "_abc")  # Their caches change, and do no harm.


class Holdings:
    """It does not enter the modules, classes and functions of other packages."""

    def __init__(self, repository: Repository, roots: Iterable[object]) -> None:
        self.holders: list[Holder] = []
        self.caches: list[Any] = []
        self.loggers: list[logging.Logger] = []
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
            self.holders.append(Holder(each, restorable, self._class_by_namespace.get(id(each))))

    def _visit(self, each: Any, mutable: list[object]) -> list[Any]:
        """Notes one object, and gives those that it leads to."""
        kind = type(each)  # Not isinstance, which asks a proxy for its class and so runs its code.
        if issubclass(kind, (types.ModuleType, type)):
            return self._visit_namespace(each, mutable)
        if kind is types.FunctionType:
            ours = self._repository.relative(each.__code__.co_filename)
            own = [each.__globals__, each.__defaults__, each.__kwdefaults__] if ours else []
            return [each.__closure__, vars(each), *own]
        if issubclass(kind, logging.Logger):
            self.loggers.append(each)
        if str(kind.__module__).partition(".")[0] in _MACHINERY:
            return []
        _attributes(each)  # Asking makes the dictionary, which would later look like a change.
        base, referents = _native_base(kind), gc.get_referents(each)
        if base is _CACHE:
            self.caches.append(each)
            self._unrestorable.update(map(id, referents))  # Its table has a twin in C.
        elif base in _OPEN or issubclass(base, BaseException):
            mutable.append(each)
        elif not (base in _ATOMS or base in _FIXED or base.__module__ in _FIXED_MODULES):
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
        file = _attributes(module).get("__file__")
        if isinstance(file, str) and self._repository.relative(file):
            return within
        mutable.append(names)  # To see a name that is bound anew, and no deeper.
        if module is each:
            self._unrestorable.add(id(names))
        return []


def _attributes(each: object) -> dict[str, Any]:
    try:
        return object.__getattribute__(each, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return {}


def _native_base(kind: type) -> type:
    """The type, written in C, that decides what such an object can hold."""
    return next(base for base in kind.__mro__ if _is_native(base))


def _is_native(kind: type) -> bool:
    own = (value.__objclass__ for value in vars(kind).values() if type(value) in _NATIVE_METHODS)
    return not kind.__flags__ & _HEAP_TYPE or any(owner is kind for owner in own)
