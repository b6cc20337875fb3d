"""The pytest plugin for suites that are written for unittest's loader."""

from __future__ import annotations

import unittest
from typing import Any


def pytest_collection_modifyitems(items: list[Any]) -> None:
    """Drops mixins such as `TestCommon`, whose tests can only run as part of a TestCase."""
    classes = {getattr(item, "cls", None) for item in items}
    cases = {cls for cls in classes if cls and issubclass(cls, unittest.TestCase)}
    mixins = {base for case in cases for base in case.__mro__} - cases
    items[:] = [item for item in items if getattr(item, "cls", None) not in mixins]
