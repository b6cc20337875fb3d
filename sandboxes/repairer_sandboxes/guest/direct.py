"""Calling a plain test without pytest's hooks, which are half of what a rejection costs.

A fork pays for each page that it touches, and the hooks touch many. Only a failure found this
way is final: a test that passes is run again in the usual way.
"""

from __future__ import annotations

from typing import Any

import pytest
from _pytest.warnings import catch_warnings_for_item

from .originals import os, traceback
from .paths import Repository

_HOOKS = ("protocol", "setup", "call", "makereport")
_NEED_HOOKS = ("cap", "subtests", "pytester", "testdir", "record_")  # Fixtures, by prefix.
_OUTCOMES = (pytest.fail.Exception, pytest.skip.Exception)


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
