"""Screening many candidates in one fork, since a new fork costs several times what a test does.

After a rejection the fork puts back the original code and the project's objects. It may take the
next job only if all that it can see is as it was, and the test fails exactly as in a new fork.
"""

from __future__ import annotations

import random
import re
import sys
import types
import warnings
from typing import Any

from . import direct, processes
from .failures import describe_error
from .footprint import ProcessCheckpoint
from .originals import gc, signal, time
from .paths import Repository
from .wire import Message

_MOST_JOBS = 100  # Bounds the harm of a change that neither check can see.
_SLOWEST_SECONDS = 0.008  # To run a slower test twice is dearer than to fork.
_ADDRESS = re.compile(r"0x[0-9a-f]+|[0-9a-fx]+>|\d{12,}")  # pytest may have cut off its start.


class ReusedFork:
    """Made in the server, for one test. Each fork gets its own copy."""

    def __init__(self, repository: Repository, item: Any, items: list[Any]) -> None:
        self._repository, self._item = repository, item
        self._jobs = 0
        self._random = random.getstate()
        self._ours, self._modules = repository.modules(), dict(sys.modules)
        self._attributes = dict(vars(item))
        parents = {each.parent for each in items}
        skipped = {id(getattr(each, "module", None)) for each in parents} - {id(item.module)}
        roots = [module for module in self._ours.values() if id(module) not in skipped]
        self._footprint = ProcessCheckpoint(repository, [*roots, *_inputs(item)])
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
        except BaseException:  # `pytest.fail` in a tear-down is no Exception.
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
        began = time.thread_time()
        failure = self._failure()
        quick = time.thread_time() - began < _SLOWEST_SECONDS
        self._tear_down()
        return quick and _signature(failure) == _signature(control) and self._is_restored()

    def _failure(self) -> Message | None:
        error = direct.call(self._item)
        return None if error is None else describe_error(error, self._repository, detail=False)

    def _tear_down(self) -> None:
        with warnings.catch_warnings(record=True):  # As pytest's hooks would.
            self._item.session._setupstate.teardown_exact(None)
        vars(self._item).clear()
        vars(self._item).update(self._attributes)
        self._item._initrequest()  # Its fixtures are made anew.
        random.setstate(self._random)

    def _is_restored(self) -> bool:
        alone = processes.reap_children(0)
        return alone and self._has_same_modules() and self._footprint.restore()

    def _has_same_modules(self) -> bool:
        """But for new ones of other packages. One of ours would keep the code of the patch."""
        if sys.modules == self._modules:
            return True
        known, now = self._modules, dict(sys.modules)
        self._modules = now
        new = [now[name] for name in now.keys() - known.keys()]
        return (
            all(name in now and now[name] is module for name, module in known.items())
            and all(type(module) is types.ModuleType and module.__spec__ for module in new)
            and self._repository.modules() == self._ours
        )


def _inputs(item: Any) -> list[object]:
    """What pytest keeps for the test, and so hides from a search through the modules."""
    parameters = getattr(getattr(item, "callspec", None), "params", {})
    marks = [mark for mark in item.iter_markers() if mark.name != "parametrize"]
    fixtures = [each for same in item._fixtureinfo.name2fixturedefs.values() for each in same]
    return [
        *parameters.values(),
        *map(vars(item).get, ("_obj", "_instance")),
        *((mark.args, mark.kwargs) for mark in marks),
        *(each.func for each in fixtures if not each.func.__module__.startswith("_pytest")),
    ]


def _signature(failure: object) -> str:
    return _ADDRESS.sub("", repr(failure))
