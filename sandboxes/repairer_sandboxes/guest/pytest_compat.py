"""Every use of pytest's private API, and the differences between versions from pytest 6 on.

A test keeps the other modules to the public API, so a new pytest can break only this one.
"""

from __future__ import annotations

import os
from contextlib import contextmanager, suppress
from operator import itemgetter
from typing import Any, Callable, ContextManager, Iterator, Mapping, Sequence

import _pytest.config
import pytest
from _pytest._code import ExceptionInfo
from _pytest.assertion import rewrite, util
from _pytest.monkeypatch import MonkeyPatch as MonkeyPatch  # Public only from pytest 6.2.
from _pytest.warnings import catch_warnings_for_item

from .bytecode import BytecodeCache, key_of

PYTEST_MAJOR = int(pytest.__version__.partition(".")[0])

_PACKAGE_DIRECTORY = f"{os.sep}_pytest{os.sep}"


# Telling pytest's own code from the project's and the plugins'


def builtin_plugin_modules() -> list[str]:
    return [f"_pytest.{name}" for name in _pytest.config.default_plugins]


def is_pytest_module(name: str) -> bool:
    return name.startswith("_pytest")


def is_pytest_file(filename: str) -> bool:
    return _PACKAGE_DIRECTORY in filename


def is_function_item(item: Any) -> bool:
    """Return whether the item is pytest's own kind of test function or unittest method."""
    return type(item).__module__ in ("_pytest.python", "_pytest.unittest")


def is_doctest_error(error: BaseException) -> bool:
    return type(error).__module__ in ("doctest", "_pytest.doctest")


def is_approx(value: object) -> bool:
    """Return whether `pytest.approx` made the value."""
    return type(value).__name__.startswith("Approx") and is_pytest_module(type(value).__module__)


def is_import_failure(error: BaseException) -> bool:
    """Return whether it wraps the error of a conftest or a plugin, which pytest only prints."""
    return type(error).__name__ in ("ConftestImportFailure", "PluginImportFailure")


# Skipping slow work whose result nobody reads


def skip_plugin_rewriting() -> None:
    """Leave installed plugins' assertions alone: a read-only venv cannot cache the rewriting."""
    _pytest.config._iter_rewritable_modules = lambda files: ()  # type: ignore


def wrap_assertion_rewriting(decorator: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
    """Decorate the function that rewrites a test module's assertions."""
    with suppress(AttributeError):
        rewrite._rewrite_test = decorator(rewrite._rewrite_test)


def cache_assertion_rewriting(cache: BytecodeCache) -> None:
    """Take a test module's rewritten code from the cache, and let the cache see new code."""
    with suppress(AttributeError):
        read_pyc: Any = rewrite._read_pyc
        rewrite_test = rewrite._rewrite_test

        def key(path: Any) -> str:
            return key_of(path, path.read_bytes(), f"pytest {pytest.__version__}")

        def read(path: Any, *args: Any) -> Any:
            return cache.find(key(path)) or read_pyc(path, *args)

        def rewrite_and_note(path: Any, config: Any) -> Any:
            return cache.compile(key(path), path, lambda: rewrite_test(path, config), itemgetter(1))

        rewrite._read_pyc, rewrite._rewrite_test = read, rewrite_and_note  # type: ignore[assignment]


def skip_comparison_explanations() -> None:
    """Do not explain a failed comparison in the current test, which can take seconds."""
    util._reprcompare = None


def skip_traceback_formatting(item: Any) -> None:
    """Do not format the item's traceback, which takes longer than most tests."""
    item.repr_failure = item._repr_failure_py = lambda *args, **kwargs: "failed"


@contextmanager
def without_formatted_tracebacks() -> Iterator[None]:
    """Describe each error by its last line. Formatting a traceback parses each of its files."""
    original = ExceptionInfo.getrepr

    def getrepr(info: Any, *args: Any, **options: Any) -> Any:
        # pytest asks for this style to find where a whole file was skipped.
        is_skip = options.get("style") == "line"
        return original(info, *args, **options) if is_skip else info.exconly()

    with MonkeyPatch().context() as patcher:
        patcher.setattr(ExceptionInfo, "getrepr", getrepr)
        yield


# Running a test without pytest's hooks


def can_set_up_directly(session: Any) -> bool:
    """Return whether `set_up` and `tear_down` work, which they do from pytest 7 on."""
    return hasattr(session._setupstate, "setup")


def set_up(node: Any) -> None:
    """Set up a test, with its fixtures and its parents, or the session alone."""
    node.session._setupstate.setup(node)


def tear_down(session: Any) -> None:
    """Tear down everything that is set up."""
    session._setupstate.teardown_exact(None)


def warning_filters(item: Any) -> ContextManager[None]:
    """Return a context with the warning filters that pytest applies to the test."""
    return catch_warnings_for_item(item.config, item.ihook, "runtest", item)


def unittest_error(item: Any) -> BaseException | None:
    """Return the first failure of a unittest method, which `runtest` stores and does not raise."""
    stored = getattr(item, "_excinfo", None)
    return stored[0].value if stored else None


# Items and their fixtures


def item_path(item: Any) -> str:
    return str(getattr(item, "path", None) or item.fspath)  # `path` is new in pytest 7.


def item_parameters(item: Any) -> Mapping[str, object]:
    return getattr(getattr(item, "callspec", None), "params", {})


def cached_test_objects(item: Any) -> list[object]:
    """Return the function and the class instance that the item has cached, or None for each."""
    return [vars(item).get("_obj"), vars(item).get("_instance")]


def item_fixtures(item: Any) -> Mapping[str, Sequence[Any]]:
    """Return the definitions of the test's fixtures, by name. The last of each is in effect."""
    return item._fixtureinfo.name2fixturedefs  # type: ignore[no-any-return]


def all_fixtures(session: Any) -> list[Any]:
    """Return the definition of every fixture."""
    by_name = session._fixturemanager._arg2fixturedefs
    return [definition for definitions in by_name.values() for definition in definitions]


def set_up_fixture(item: Any, name: str) -> None:
    item._request.getfixturevalue(name)


def forget_fixture_values(item: Any) -> None:
    """Make the test's next run request its fixtures again."""
    item._initrequest()
