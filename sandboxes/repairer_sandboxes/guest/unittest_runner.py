"""The pytest plugin for suites that are written for unittest's loader."""

from __future__ import annotations

import unittest
from typing import Any

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[Any]) -> None:
    """Order the tests as unittest does, since some depend on that, and drop mixins.

    The tests of a mixin such as `TestCommon` can only run as part of a TestCase.
    """
    classes = {getattr(item, "cls", None) for item in items}
    cases = {cls for cls in classes if cls and issubclass(cls, unittest.TestCase)}
    mixins = {base for case in cases for base in case.__mro__} - cases
    items[:] = [item for item in items if getattr(item, "cls", None) not in mixins]
    items.sort(key=_file_and_class)


def _file_and_class(item: Any) -> tuple[list[str], str]:
    cls = getattr(item, "cls", None)
    return item.nodeid.partition("::")[0].split("/"), cls.__name__ if cls else ""
