"""Screening many candidates in one fork, since a new fork costs several times what a test does.

After a rejection the fork puts back the original code and the project's objects. It may take the
next job only if all that it can see is as it was, and the test fails exactly as in a new fork.
"""

from __future__ import annotations

import gc
import random
import re
import signal
import sys
from time import thread_time  # Bound now, because tests freeze the clock.
from typing import Any

from . import direct, processes
from .failures import describe_error
from .footprint import Footprint
from .paths import Repository
from .wire import Message

_MOST_JOBS = 100  # Bounds the harm of a change that neither check can see.
_SLOWEST_SECONDS = 0.008  # To run a slower test twice is dearer than to fork.
_ADDRESS = re.compile(r"0x[0-9a-f]+|[0-9a-fx]+>|\d{12,}")  # pytest may have cut off its start.


class Stay:
    """Made in the server, for one test. Each fork gets its own copy."""

    def __init__(self, repository: Repository, item: Any, items: list[Any]) -> None:
        self._repository, self._item = repository, item
        self._jobs = 0
        self._random = random.getstate()
        self._ours, self._module_count = repository.modules(), len(sys.modules)
        self._attributes = dict(vars(item))
        parents = {each.parent for each in items}
        skipped = {id(getattr(each, "module", None)) for each in parents} - {id(item.module)}
        roots = [module for module in self._ours.values() if id(module) not in skipped]
        parameters = getattr(getattr(item, "callspec", None), "params", {})
        roots += [*parameters.values(), *map(self._attributes.get, ("_obj", "_instance"))]
        self._footprint = Footprint(repository, roots)
        gc.freeze()  # Else each of a fork's collections would walk through all of that.

    @property
    def is_worn_out(self) -> bool:
        return self._jobs >= _MOST_JOBS

    def is_as_new(self, control: Message, seconds: float) -> bool:
        """After a failure, and with the original code back in place."""
        self._jobs += 1
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
        try:
            return self._passes_checks(control)
        except Exception:
            return False
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    def _passes_checks(self, control: Message) -> bool:
        self._tear_down()
        # A full look costs as much as the test, and the one after the control misses nothing.
        if self._jobs > 1:
            self._footprint.restore_the_usual()
        elif not self._is_restored():
            return False
        began = thread_time()
        failure = self._failure()
        quick = thread_time() - began < _SLOWEST_SECONDS
        self._tear_down()
        return quick and _signature(failure) == _signature(control) and self._is_restored()

    def _failure(self) -> Message | None:
        error = direct.call(self._item)
        return None if error is None else describe_error(error, self._repository, detail=False)

    def _tear_down(self) -> None:
        self._item.session._setupstate.teardown_exact(None)
        vars(self._item).clear()
        vars(self._item).update(self._attributes)
        self._item._initrequest()  # Its fixtures are made anew.
        random.setstate(self._random)
        gc.collect()  # A dead subclass is listed until then.

    def _is_restored(self) -> bool:
        alone = processes.reap_children(0)
        return alone and self._imported_nothing_of_ours() and self._footprint.restore()

    def _imported_nothing_of_ours(self) -> bool:
        """Such a module would keep the code of the patch that was on disk."""
        known, self._module_count = self._module_count, len(sys.modules)
        return known == self._module_count or self._repository.modules() == self._ours


def _signature(failure: object) -> str:
    return _ADDRESS.sub("", repr(failure))
