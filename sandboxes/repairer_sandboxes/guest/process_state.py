"""Checkpoints the Python state that a test can change, for `fork_reuse`.

Each change is either undone or detected. Objects are examined through the garbage collector and
the built-in types' own methods, so that none of the project's code runs.
"""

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

_MAX_OBJECTS = 100_000  # Comparing more takes as long as a fork.
_MAX_SETTING_ITEMS = 256  # Another package's container that is longer holds constants.
_HEAP_TYPE = 1 << 9
_CACHE = type(functools.lru_cache()(id))
_ABC_CACHES = type(vars(abc.ABC)["_abc_impl"])
_NATIVE_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType)

# These hold no state that a test could change.
_ATOMS = (
    str,
    bytes,
    int,
    bool,
    float,
    complex,
    range,
    type(None),
    type(...),
    type(NotImplemented),
    re.Pattern,
    types.CodeType,
    types.GetSetDescriptorType,
    types.MemberDescriptorType,
    types.WrapperDescriptorType,
    types.MethodDescriptorType,
    types.ClassMethodDescriptorType,
)
# These always hold the same objects, though those may change.
_FIXED = (
    tuple,
    frozenset,
    slice,
    property,
    classmethod,
    staticmethod,
    functools.partial,
    weakref.ref,
    types.MethodType,
    types.BuiltinFunctionType,
    types.MethodWrapperType,
    types.MappingProxyType,
)
_FIXED_MODULES = ("datetime", "decimal", "zoneinfo", "_struct", "operator", "typing", "types")
# The garbage collector can list all that these hold.
_TRANSPARENT = (
    object,
    dict,
    list,
    set,
    collections.deque,
    collections.defaultdict,
    collections.OrderedDict,
    types.CellType,
    types.SimpleNamespace,
    threading.local,
)
_LOGGERS = (logging.Logger, logging.RootLogger)  # `_process_settings` covers these.
_IGNORED_PACKAGES = ("_pytest", "pluggy")  # Their caches change, and do no harm.

_get_handler = sys.modules["_signal"].getsignal  # The public one is slowed by making enums.

# What decorators set on a function.
_FUNCTION_METADATA = attrgetter("__name__", "__doc__", "__defaults__")


class _SavedObject:
    """An object that holds others, as it was at the checkpoint."""

    def __init__(self, value: object, restorable: bool, of_class: type | None = None) -> None:
        self.value = value
        self._saved_referents = self._current_referents()
        self._undo = _make_undo(value, of_class) if restorable else None

    def has_changed(self) -> bool:
        return not are_same(self._current_referents(), self._saved_referents)

    def restore(self) -> None:
        if self._undo and self.has_changed():
            self._undo()

    def _current_referents(self) -> list[object]:
        value: Any = self.value
        referents = gc.get_referents(value)
        if _is_dict(value):  # The garbage collector does not list string keys.
            referents += dict.keys(value)
        return referents


def are_same(these: list[object], those: list[object]) -> bool:
    """Return whether the lists hold identical objects in the same order."""
    return len(these) == len(those) and all(map(is_, these, those))


def _is_dict(value: object) -> bool:
    return issubclass(type(value), dict)


def _make_undo(value: Any, of_class: type | None) -> Callable[[], None] | None:
    """Return a function that gives the value its present contents again, if that is possible."""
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
    """Restore a class's attributes one by one, because the interpreter caches its dictionary."""
    for name in vars(kind).keys() - names.keys():
        type.__delattr__(kind, name)
    for name, value in names.items():
        if vars(kind).get(name, _MISSING) is not value:
            type.__setattr__(kind, name, value)


class _ObjectGraph:
    """Every object that the roots lead to, in which the project could keep state between tests.

    The search does not enter the modules, classes and functions of other packages.
    """

    def __init__(self, repository: Repository, roots: Iterable[object]) -> None:
        self.saved_objects: list[_SavedObject] = []
        self.caches: list[Any] = []
        self.classes: list[type] = []  # Only the project's classes and functions.
        self.functions: list[object] = []
        self.opaque: list[object] = []  # Objects whose state is kept in C.
        self._repository = repository
        ignored = (sys.modules, os.environ, sys.stdin, sys.stdout, sys.stderr)
        self._seen = {id(obj): obj for obj in ignored}  # Kept alive, so that no id is reused.
        self._class_by_namespace: dict[int, type] = {}
        self._unrestorable: set[int] = set()
        mutable: list[object] = []
        pending = list(roots)
        while pending:
            obj = pending.pop()
            if type(obj) not in _ATOMS and id(obj) not in self._seen:
                self._seen[id(obj)] = obj
                pending += self._visit(obj, mutable)
                if len(self._seen) > _MAX_OBJECTS:
                    raise MemoryError("too many objects to track")
        for obj in mutable:
            restorable = id(obj) not in self._unrestorable
            self.saved_objects.append(
                _SavedObject(obj, restorable, self._class_by_namespace.get(id(obj)))
            )

    def _visit(self, obj: Any, mutable: list[object]) -> list[Any]:
        """Classify one object, and return the objects that it leads to."""
        kind = type(obj)  # Not isinstance, which asks a proxy for its class and so runs its code.
        if issubclass(kind, (types.ModuleType, type)):
            return self._visit_namespace(obj, mutable)
        if kind is types.FunctionType:
            if not self._repository.relative(obj.__code__.co_filename):
                return [obj.__closure__, vars(obj)]
            self.functions.append(obj)
            defaults = obj.__defaults__, obj.__kwdefaults__
            return [obj.__closure__, vars(obj), obj.__globals__, *defaults]
        if (
            kind in (*_LOGGERS, _ABC_CACHES)
            or str(kind.__module__).partition(".")[0] in _IGNORED_PACKAGES
        ):
            return []
        if self._has_observable_lifetime(obj):
            raise ValueError("tracking an object would keep it alive")
        _materialise_dict(obj)
        base, referents = _native_base(kind), gc.get_referents(obj)
        if base is _CACHE:
            self.caches.append(obj)
            self._unrestorable.update(map(id, referents))  # Its table mirrors a list in C.
        elif base in _TRANSPARENT or issubclass(base, BaseException):
            mutable.append(obj)
        elif not _is_fixed(base):
            self.opaque.append(obj)
        return referents

    def _visit_namespace(self, obj: Any, mutable: list[object]) -> list[Any]:
        if issubclass(type(obj), type):
            if not obj.__flags__ & _HEAP_TYPE:
                return []
            [names] = gc.get_referents(vars(obj))
            self._class_by_namespace[id(names)] = obj
            module, within = sys.modules.get(str(names.get("__module__"))), gc.get_referents(obj)
        else:
            names = _attributes(obj)
            module, within = obj, [names]
        if self._is_project_module(module):
            if module is not obj:
                self.classes.append(obj)
            return within
        mutable.append(names)  # To detect a name that is rebound, but nothing deeper.
        if module is obj:
            settings = [value for name, value in names.items() if _is_setting(name, value)]
            mutable += settings
            self._unrestorable.update(map(id, (names, *settings)))
        return []

    def _is_project_module(self, module: object) -> bool:
        file = _attributes(module).get("__file__")
        return isinstance(file, str) and bool(self._repository.relative(file))

    def _has_observable_lifetime(self, obj: object) -> bool:
        """Return whether the project would notice this object being freed."""
        kind = type(obj)
        noticed = weakref.getweakrefcount(obj) or any("__del__" in vars(k) for k in kind.__mro__)
        if not noticed or issubclass(kind, logging.Handler):
            return False
        return self._is_project_module(sys.modules.get(str(kind.__module__)))


def _is_setting(name: str, value: Any) -> bool:
    """Return whether a module's attribute is a small public container, such as `sys.argv`."""
    small = type(value) in (list, dict, set) and len(value) <= _MAX_SETTING_ITEMS
    return small and not name.startswith("_") and name not in ("modules", "path_importer_cache")


def _is_fixed(base: type) -> bool:
    by_module = base.__module__ in _FIXED_MODULES and base.__name__ != "Context"
    return by_module or base in _ATOMS or base in _FIXED


def _attributes(obj: object) -> dict[str, Any]:
    try:
        return object.__getattribute__(obj, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return {}


def _materialise_dict(obj: object) -> None:
    """Create an object's lazy `__dict__` now, since creating it later would look like a change."""
    names = _attributes(obj)
    if sys.version_info >= (3, 13) and type(names) is dict:
        # Values stored inside the object cannot be restored. A non-string key moves them out.
        items = dict(names)
        names[None] = None
        names.clear()
        names.update(items)


def _native_base(kind: type) -> type:
    """Return the type, written in C, that decides what such an object can hold."""
    return next(base for base in kind.__mro__ if _is_native(base))


def _is_native(kind: type) -> bool:
    own = (value.__objclass__ for value in vars(kind).values() if type(value) in _NATIVE_METHODS)
    return not kind.__flags__ & _HEAP_TYPE or any(owner is kind for owner in own)


def _process_settings() -> list[object]:
    """Return the process-wide state that a test may change."""
    umask = os.umask(0)
    os.umask(umask)
    decimal, socket = sys.modules.get("decimal"), sys.modules.get("socket")
    policy = getattr(sys.modules.get("asyncio.events"), "_event_loop_policy", None)
    mock = sys.modules.get("unittest.mock")
    return [
        {**vars(os.environ)["_data"], b"PYTEST_CURRENT_TEST": None},
        os.getcwd(),
        umask,
        os.listdir("/dev/fd"),
        list(sys.path),
        threading.active_count(),
        sys.getrecursionlimit(),
        sys.gettrace(),
        sys.getprofile(),
        gc.isenabled(),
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
            for log in _loggers()
            if log.level or log.disabled or not log.propagate or log.handlers or log.filters
        ),
    ]


def _loggers() -> list[Any]:
    named = logging.root.manager.loggerDict.values()
    return [logging.root, *(obj for obj in named if isinstance(obj, logging.Logger))]


class ProcessCheckpoint:
    """The saved state of the objects that the roots lead to, and of the process's settings."""

    def __init__(self, repository: Repository, roots: Iterable[object]) -> None:
        handlers = [obj for log in _loggers() for obj in (*log.handlers, *log.filters)]
        self._graph = graph = _ObjectGraph(repository, [*roots, *handlers, sys, builtins, os.path])
        self._abstract = [kind for kind in graph.classes if issubclass(type(kind), abc.ABCMeta)]
        self._values = [saved.value for saved in graph.saved_objects]
        self._dicts: list[Any] = list(filter(_is_dict, self._values))
        self._empty_caches = [cache for cache in graph.caches if not any(cache.cache_info()[:2])]
        self._changed_before: list[_SavedObject] = []
        self._saved_referents = self._current_referents()
        self._saved_state = self._unrestorable_state()

    def restore_known_changes(self) -> None:
        """Restore only the objects that have changed before, which is much faster."""
        for cache in self._empty_caches:
            cache.cache_clear()
        for kind in self._abstract:  # Each remembers what its `__subclasshook__` said.
            abc.ABCMeta._abc_caches_clear(kind)  # type: ignore[attr-defined]
        for saved in self._changed_before:
            saved.restore()
        gc.collect()  # What was dropped must not run its finaliser in the next test.

    def restore(self) -> bool:
        """Restore every object that can be, and return whether the state is now as saved."""
        self.restore_known_changes()
        if not are_same(self._current_referents(), self._saved_referents):
            self._changed_before += [obj for obj in self._graph.saved_objects if obj.has_changed()]
            self.restore_known_changes()
            if not are_same(self._current_referents(), self._saved_referents):
                return False
        return self._unrestorable_state() == self._saved_state

    def _current_referents(self) -> list[object]:
        """Return what all the saved objects hold, which is far faster than asking each one."""
        referents = gc.get_referents(*self._values)
        referents += chain.from_iterable(map(dict.keys, self._dicts))
        return referents

    def _unrestorable_state(self) -> list[object]:
        """Return the state that can be compared but not restored."""
        graph = self._graph
        return [
            *_process_settings(),
            *map(type.__subclasses__, graph.classes),
            *map(_FUNCTION_METADATA, graph.functions),
            *(cache.cache_info() for cache in graph.caches),
            *map(_opaque_state, graph.opaque),
        ]


def _opaque_state(obj: Any) -> object:
    """Return the state of a counter, a buffer or the like. Raise if it is hidden, as a socket's."""
    if type(obj).__module__ == "_thread":
        return repr(obj)  # A lock says whether it is held.
    if type(obj) in (types.GeneratorType, types.FrameType):
        frame = getattr(obj, "gi_frame", obj)
        return frame and (frame.f_lasti, *gc.get_referents(obj))
    return repr(obj.__reduce_ex__(2)[1:3])
