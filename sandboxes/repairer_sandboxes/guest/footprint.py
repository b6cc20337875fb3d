"""What a test could leave behind in its process, noted so that a change is undone or else shows."""

from __future__ import annotations

import abc
import builtins
import gc
import os
import sys
import types
from itertools import chain
from operator import attrgetter
from typing import Any, Iterable

from .holders import SavedObject, are_same, is_dict
from .holdings import ObjectGraph
from .paths import Repository
from .settings import current_settings, loggers

_LABELS = attrgetter("__name__", "__doc__", "__defaults__")  # What decorators set on a function.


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
