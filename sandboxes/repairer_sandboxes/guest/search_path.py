"""Keeps a project's `types.py` or `profile.py` from hiding the standard module of that name.

This runs in the supervisor, which is isolated and has no `site`: its `sys.path` is the standard
library alone.
"""

from __future__ import annotations

import os
import pkgutil
import re
import sys
from functools import lru_cache
from pathlib import Path

_DEFINITION = re.compile(r"^(?:(?:async +)?def|class) +(\w+)|^(\w+) *=", re.MULTILINE)


def after_standard_library(python_path: str) -> str:
    """Returns PYTHONPATH, with the standard library put before a folder that would hide a part.

    The folder still comes before installed packages.
    """
    directories = python_path.split(os.pathsep)
    for index, directory in enumerate(directories):
        modules = _named_like_standard_modules(Path(directory)) if directory else []
        if not all(map(_is_imported_on_purpose, modules)):
            return os.pathsep.join([*directories[:index], *sys.path, *directories[index:]])
    return python_path


def _named_like_standard_modules(directory: Path) -> list[Path]:
    entries = os.listdir(directory) if os.path.isdir(directory) else []
    named = [
        directory / name for name in entries if os.path.splitext(name)[0] in _standard_modules()
    ]
    return [path for path in named if path.suffix == ".py" or os.path.isfile(path / "__init__.py")]


@lru_cache(maxsize=None)
def _standard_modules() -> frozenset[str]:
    # `test` holds Python's own tests, and is a usual name for a project's.
    return frozenset(module.name for module in pkgutil.iter_modules(sys.path)) - {"test"}


@lru_cache(maxsize=None)
def _is_imported_on_purpose(module: Path) -> bool:
    """Returns whether the project imports this module for a name that it defines.

    Such a project works under `python -m pytest`, where its own module comes first.
    """
    name = module.stem
    if name in sys.modules:  # The runner needs the standard one.
        return False
    source = _text(module if module.suffix else module / "__init__.py")
    defined = "|".join(function or variable for function, variable in _DEFINITION.findall(source))
    imports = rf"from {name} import (?:\([^)]*|.*)|(?<![\w.]){name}\."
    use = re.compile(rf"(?:{imports})\b(?:{defined})\b")
    paths = (path for path in module.parent.rglob("*.py") if "site-packages" not in path.parts)
    return bool(defined) and any(use.search(_text(path)) for path in paths)


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""
