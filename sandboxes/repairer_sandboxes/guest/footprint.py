"""What a test could leave behind in its process, noted so that a change is undone or else shows."""

from __future__ import annotations

import gc
import logging
import os
import sys
import threading
import types
from itertools import chain
from typing import Any, Iterable

from .holders import Holder, are_same, is_dict
from .holdings import Holdings
from .paths import Repository


class Footprint:
    """The objects that the roots lead to, and the process's own settings."""

    def __init__(self, repository: Repository, roots: Iterable[object]) -> None:
        self._found = found = Holdings(repository, roots)
        self._values = [holder.value for holder in found.holders]
        self._dicts: list[Any] = list(filter(is_dict, self._values))
        self._empty_caches = [cache for cache in found.caches if not any(cache.cache_info()[:2])]
        self._often_changed: list[Holder] = []
        self._held, self._facts = self._now_held(), self._now_facts()

    def restore_the_usual(self) -> None:
        """Only what has changed before."""
        for cache in self._empty_caches:
            cache.cache_clear()
        for holder in self._often_changed:
            holder.restore()

    def restore(self) -> bool:
        """Whether all is now as it was."""
        self.restore_the_usual()
        if not are_same(self._now_held(), self._held):
            changed = [holder for holder in self._found.holders if holder.has_changed()]
            self._often_changed += changed
            for holder in changed:
                holder.restore()
            if any(holder.has_changed() for holder in changed):
                return False
        return self._now_facts() == self._facts

    def _now_held(self) -> list[object]:
        """All holders at once, at a fraction of the cost of asking each."""
        held = gc.get_referents(*self._values)
        held += chain.from_iterable(map(dict.keys, self._dicts))
        return held

    def _now_facts(self) -> list[object]:
        found, decimal = self._found, sys.modules.get("decimal")
        context = decimal.getcontext() if decimal else None
        loggers = [logging.getLogger(), *found.loggers]
        return [
            {**vars(os.environ)["_data"], b"PYTEST_CURRENT_TEST": None},
            *(os.getcwd(), os.listdir("/dev/fd"), list(sys.path), threading.active_count()),
            *(sys.getrecursionlimit(), sys.gettrace(), gc.isenabled()),
            context and (context.prec, context.rounding, dict(context.traps)),
            *((log.level, log.disabled, log.propagate, *log.handlers) for log in loggers),
            *(cache.cache_info() for cache in found.caches),
            *map(_contents, found.opaque),
        ]


def _contents(each: Any) -> object:
    """Of a counter, a buffer or the like. Raises for what will not tell, such as a connection."""
    if type(each).__module__ == "_thread":
        return repr(each)  # A lock says whether it is held.
    if type(each) is types.GeneratorType:
        return each.gi_frame and (each.gi_frame.f_lasti, *map(id, gc.get_referents(each)))
    return repr(each.__reduce_ex__(2)[1:3])
