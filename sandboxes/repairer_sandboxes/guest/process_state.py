"""Checkpoints and restores the Python state that a test can change."""

from __future__ import annotations

import abc
import builtins
import collections
import contextvars
import functools
import gc
import locale
import logging
import os
import re
import signal
import sys
import threading
import types
import weakref
from collections import OrderedDict, deque
from functools import partial
from itertools import chain
from operator import attrgetter, is_
from typing import Any, Callable, Iterable

from .paths import Repository

_MISSING = object()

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

_get_handler = sys.modules["_signal"].getsignal  # The public one is slowed by making enums.

_LABELS = attrgetter("__name__", "__doc__", "__defaults__")  # What decorators set on a function.


# An object that holds others, as it was at one moment, with the means to make it so again.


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


# Finding every object in which the project could keep something from one test to the next.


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


# The state of the process as a whole. A test may change it, and no object of the project shows.


def current_settings() -> list[object]:
    umask = os.umask(0)
    os.umask(umask)
    decimal, socket = sys.modules.get("decimal"), sys.modules.get("socket")
    policy = getattr(sys.modules.get("asyncio.events"), "_event_loop_policy", None)
    mock = sys.modules.get("unittest.mock")
    return [
        {**vars(os.environ)["_data"], b"PYTEST_CURRENT_TEST": None},
        *(os.getcwd(), umask, os.listdir("/dev/fd"), list(sys.path), threading.active_count()),
        *(sys.getrecursionlimit(), sys.gettrace(), sys.getprofile(), gc.isenabled()),
        *map(_get_handler, range(1, 32)),
        signal.getitimer(signal.ITIMER_REAL),
        locale.setlocale(locale.LC_ALL),
        abc.get_cache_token(),  # It counts the calls of `register`.
        decimal and repr(decimal.getcontext()),
        dict(contextvars.copy_context()),
        socket and socket.getdefaulttimeout(),
        policy and (policy, dict(vars(getattr(policy, "_local", policy)))),
        mock and len(mock._patch._active_patches),
        logging.root.manager.disable,
        *(
            (log, log.level, log.disabled, log.propagate, *log.handlers, *log.filters)
            for log in loggers()
            if log.level or log.disabled or not log.propagate or log.handlers or log.filters
        ),
    ]


def loggers() -> list[Any]:
    named = logging.root.manager.loggerDict.values()
    return [logging.root, *(each for each in named if isinstance(each, logging.Logger))]


# What a test could leave behind in its process, noted so that a change is undone or else shows.


class ProcessCheckpoint:
    """The objects that the roots lead to, and the process's own settings."""

    def __init__(self, repository: Repository, roots: Iterable[object]) -> None:
        handlers = [each for log in loggers() for each in (*log.handlers, *log.filters)]
        self._found = found = ObjectGraph(repository, [*roots, *handlers, sys, builtins, os.path])
        self._abstract = [kind for kind in found.classes if issubclass(type(kind), abc.ABCMeta)]
        self._values = [holder.value for holder in found.holders]
        self._dicts: list[Any] = list(filter(is_dict, self._values))
        self._empty_caches = [cache for cache in found.caches if not any(cache.cache_info()[:2])]
        self._often_changed: list[SavedObject] = []
        self._held, self._facts = self._now_held(), self._now_facts()

    def restore_the_usual(self) -> None:
        """Only what has changed before."""
        for cache in self._empty_caches:
            cache.cache_clear()
        for kind in self._abstract:  # Each remembers what its `__subclasshook__` said.
            abc.ABCMeta._abc_caches_clear(kind)  # type: ignore[attr-defined]
        for holder in self._often_changed:
            holder.restore()
        gc.collect()  # What was dropped must not run its finaliser in the next test.

    def restore(self) -> bool:
        """Whether all is now as it was."""
        self.restore_the_usual()
        if not are_same(self._now_held(), self._held):
            self._often_changed += [each for each in self._found.holders if each.has_changed()]
            self.restore_the_usual()
            if not are_same(self._now_held(), self._held):
                return False
        return self._now_facts() == self._facts

    def _now_held(self) -> list[object]:
        """All holders at once, at a fraction of the cost of asking each."""
        held = gc.get_referents(*self._values)
        held += chain.from_iterable(map(dict.keys, self._dicts))
        return held

    def _now_facts(self) -> list[object]:
        found = self._found
        return [
            *current_settings(),
            *map(type.__subclasses__, found.classes),
            *map(_LABELS, found.functions),
            *(cache.cache_info() for cache in found.caches),
            *map(_contents, found.opaque),
        ]


def _contents(each: Any) -> object:
    """Of a counter, a buffer or the like. Raises for what will not tell, such as a connection."""
    if type(each).__module__ == "_thread":
        return repr(each)  # A lock says whether it is held.
    if type(each) in (types.GeneratorType, types.FrameType):
        frame = getattr(each, "gi_frame", each)
        return frame and (frame.f_lasti, *gc.get_referents(each))
    return repr(each.__reduce_ex__(2)[1:3])
