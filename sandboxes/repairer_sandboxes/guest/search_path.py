"""Keeps a project's `types.py` or `profile.py` from hiding the standard module of that name."""

from __future__ import annotations

import os
import pkgutil
import sys
from functools import lru_cache


def after_standard_library(python_path: str) -> str:
    """Returns PYTHONPATH, with the standard library put before a folder that would hide a part.

    The folder still comes before installed packages. Only the supervisor may call this: it runs
    isolated and without `site`, so its `sys.path` is the standard library alone.
    """
    folders = python_path.split(os.pathsep)
    for index, folder in enumerate(folders):
        if _hides_standard_module(folder):
            return os.pathsep.join([*folders[:index], *sys.path, *folders[index:]])
    return python_path


def _hides_standard_module(folder: str) -> bool:
    if not os.path.isdir(folder):
        return False
    names = _standard_modules().intersection(os.path.splitext(n)[0] for n in os.listdir(folder))
    paths = (os.path.join(folder, name) for name in names)
    return any(os.path.isfile(f"{p}.py") or os.path.isfile(f"{p}/__init__.py") for p in paths)


@lru_cache(maxsize=None)
def _standard_modules() -> frozenset[str]:
    # `test` holds Python's own tests, and is a usual name for a project's.
    return frozenset(module.name for module in pkgutil.iter_modules(sys.path)) - {"test"}
