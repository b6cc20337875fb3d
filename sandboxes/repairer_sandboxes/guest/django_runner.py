"""The pytest plugin that runs a Django project's tests without pytest-django.

It starts the project's own test command, such as `manage.py test`, and stops it just before
Django would load the tests. The settings and the runner are then the ones that the project chose.
"""

from __future__ import annotations

import importlib.util
import os
import runpy
import shlex
import sys
import unittest
from typing import Any, Iterator

import pytest

from .pytest_compat import MonkeyPatch

_PLUGIN_NAME = "repairer-django-tests"


class _RunnerReady(BaseException):
    """Raised to stop the project's script. It is no Exception, so the script cannot catch it."""

    def __init__(self, runner: Any, labels: list[str]) -> None:
        self.runner, self.labels = runner, labels


def pytest_addoption(parser: Any) -> None:
    parser.addoption("--django-command", help="Python's arguments that start Django's test runner")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: Any) -> None:
    ready = _start_runner(shlex.split(early_config.known_args_namespace.django_command))
    early_config.pluginmanager.register(DjangoTests(ready.runner, ready.labels), _PLUGIN_NAME)


def _start_runner(command: list[str]) -> _RunnerReady:
    """Run the project's test command up to the point where it would load the tests."""
    import django  # type: ignore[import-untyped]

    def stop(runner: Any, test_labels: Any = None, *args: Any, **kwargs: Any) -> None:
        raise _RunnerReady(runner, list(test_labels or ()))

    def set_up_and_intercept(*args: Any, **kwargs: Any) -> None:
        set_up(*args, **kwargs)
        # No sooner: django.test's signal receivers have to follow those of the models.
        patches.setattr("django.test.runner.DiscoverRunner.build_suite", stop)

    set_up = django.setup
    patches = MonkeyPatch()
    patches.setattr(django, "setup", set_up_and_intercept)
    try:
        if command[0] == "-m":
            patches.setattr(sys, "argv", command[1:])
            runpy.run_module(command[1], run_name="__main__")
        else:
            patches.setattr(sys, "argv", command)
            _run_script(os.path.abspath(command[0]))
    except _RunnerReady as ready:
        return ready
    finally:
        patches.undo()
    raise RuntimeError(f"`{' '.join(command)}` ended without starting Django's test runner")


def _run_script(path: str) -> None:
    """Run a script as `__main__`. Unlike runpy, this keeps its names for the settings to use."""
    spec = importlib.util.spec_from_file_location("__main__", path)
    assert spec and spec.loader
    module = sys.modules["__main__"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


class DjangoTests:
    """The pytest plugin that selects and orders the tests as Django's runner does."""

    def __init__(self, runner: Any, labels: list[str]) -> None:
        self.runner, self._labels = runner, labels
        runner.interactive = False
        runner.keepdb = False
        runner.parallel = 0
        runner.verbosity = 0

    def pytest_configure(self, config: Any) -> None:
        paths = [_path_of(label) for label in self._labels]
        if paths and all(paths) and not config.option.file_or_dir:
            config.args = list(dict.fromkeys(paths))

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        from django.test import SimpleTestCase, TestCase  # type: ignore[import-untyped]

        def position(item: Any) -> tuple[bool, bool]:
            # The other kinds of test empty the database, with the rows that migrations added.
            cls = getattr(item, "cls", None) or object
            return not issubclass(cls, TestCase), not issubclass(cls, SimpleTestCase)

        excluded = set(getattr(self.runner, "exclude_tags", ()))
        items[:] = sorted((item for item in items if not excluded & _tags(item)), key=position)


@pytest.fixture(scope="session", autouse=True)
def django_test_databases(request: Any) -> Iterator[None]:
    """Create the databases that the tests declare."""
    runner = request.config.pluginmanager.get_plugin(_PLUGIN_NAME).runner
    classes = {getattr(item, "cls", None) for item in request.session.items}
    cases = [cls() for cls in classes if cls and issubclass(cls, unittest.TestCase)]
    aliases = runner.get_databases(unittest.TestSuite(cases))
    # Django 4.0 and later serialise only the databases that a test wants restored.
    serialized = {}
    if isinstance(aliases, dict):
        serialized["serialized_aliases"] = {alias for alias in aliases if aliases[alias]}
    _rename_server_databases()
    databases = runner.setup_databases(aliases=aliases, **serialized)
    yield
    runner.teardown_databases(databases)


def _path_of(label: str) -> str | None:
    """Return the file or directory that a test label, such as `shop.tests.Orders`, lies in."""
    if os.path.exists(label):
        return os.path.abspath(label)
    parts = label.split(".")
    while parts:
        for root in sys.path:
            stem = os.path.abspath(os.path.join(root, *parts))
            if os.path.isdir(stem):
                return stem
            if os.path.isfile(f"{stem}.py"):
                return f"{stem}.py"
        parts.pop()
    return None


def _tags(item: Any) -> set[str]:
    owners = (getattr(item, "cls", None), getattr(item, "function", None))
    return {tag for owner in owners for tag in getattr(owner, "tags", ())}


def _rename_server_databases() -> None:
    """Keep each sandbox out of the user's own test database, which Django would destroy."""
    from django.db import connections  # type: ignore[import-untyped]

    suffix = os.environ.get("TOX_PARALLEL_ENV")
    if not suffix:
        return
    for connection in connections.all():
        settings = connection.settings_dict
        if connection.vendor != "sqlite" and settings["NAME"]:
            name = settings["TEST"].get("NAME") or f"test_{settings['NAME']}"
            settings["TEST"]["NAME"] = f"{name}_{suffix}"
