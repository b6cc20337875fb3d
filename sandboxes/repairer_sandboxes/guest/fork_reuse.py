"""Tests several candidates in one forked process, and decides when that is safe."""

from __future__ import annotations

import random
import re
import sys
import types
import warnings
from typing import Any

import pytest
from _pytest.warnings import catch_warnings_for_item

from . import system
from .failures import describe_error
from .originals import gc, os, signal, time, traceback
from .paths import Repository
from .process_state import ProcessCheckpoint
from .wire import Message

_HOOKS = ("protocol", "setup", "call", "makereport")
_NEED_HOOKS = ("cap", "subtests", "pytester", "testdir", "record_")  # Fixtures, by prefix.
_OUTCOMES = (pytest.fail.Exception, pytest.skip.Exception)

_MOST_JOBS = 100  # Bounds the harm of a change that neither check can see.
_SLOWEST_SECONDS = 0.008  # To run a slower test twice is dearer than to fork.
_ADDRESS = re.compile(r"0x[0-9a-f]+|[0-9a-fx]+>|\d{12,}")  # pytest may have cut off its start.


# Calling a plain test without pytest's hooks, which are half of what a rejection costs.
#
# A fork pays for each page that it touches, and the hooks touch many. Only a failure found this
# way is final: a test that passes is run again in the usual way.


def is_plain_suite(session: Any) -> bool:
    """Whether only pytest itself takes part in running a test."""
    config = session.config
    hooks = (getattr(config.hook, f"pytest_runtest_{name}") for name in _HOOKS)
    modules = {str(impl.function.__module__) for hook in hooks for impl in hook.get_hookimpls()}
    sets_level = config.pluginmanager.has_plugin("logging") and any(
        config.getini(name) or config.getoption(name) for name in ("log_level", "log_cli_level")
    )
    own = all(module.partition(".")[0] in ("_pytest", __package__) for module in modules)
    return own and not sets_level and hasattr(session._setupstate, "setup")


def is_plain_test(item: Any) -> bool:
    """Whatever its marks: one that skips it or expects a failure cannot make it pass."""
    is_function = type(item).__module__ in ("_pytest.python", "_pytest.unittest")
    return is_function and not any(name.startswith(_NEED_HOOKS) for name in item.fixturenames)


def prepare(config: Any) -> None:
    """Before the forks, so that no child pays for it. The hooks do no harm by doing it again."""
    if capture := config.pluginmanager.getplugin("capturemanager"):
        capture.resume_global_capture()


def call(item: Any) -> BaseException | None:
    """What the test raised. Nothing is torn down."""
    os.environ["PYTEST_CURRENT_TEST"] = f"{item.nodeid} (call)"
    try:
        with catch_warnings_for_item(item.config, item.ihook, "runtest", item):
            item.session._setupstate.setup(item)
            item.runtest()
    except BaseException as error:
        return error
    kept = getattr(item, "_excinfo", None)  # unittest keeps its failures to itself.
    return kept[0].value if kept else None


def is_tests_own(error: BaseException, repository: Repository) -> bool:
    """False for an error that may come from the missing hooks."""
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
    in_pytest = bool(files) and f"{os.sep}_pytest{os.sep}" in files[-1]
    return any(map(repository.relative, files)) and (not in_pytest or isinstance(error, _OUTCOMES))


# Screening many candidates in one fork, since a new fork costs several times what a test does.
#
# After a rejection the fork puts back the original code and the project's objects. It may take the
# next job only if all that it can see is as it was, and the test fails exactly as in a new fork.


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
        error = call(self._item)
        return None if error is None else describe_error(error, self._repository, detail=False)

    def _tear_down(self) -> None:
        with warnings.catch_warnings(record=True):  # As pytest's hooks would.
            self._item.session._setupstate.teardown_exact(None)
        vars(self._item).clear()
        vars(self._item).update(self._attributes)
        self._item._initrequest()  # Its fixtures are made anew.
        random.setstate(self._random)

    def _is_restored(self) -> bool:
        alone = system.reap_children(0)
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
