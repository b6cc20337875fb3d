"""Tells the repository's modules from the standard library's and the installed ones."""

from __future__ import annotations

import pkgutil
import re
import sys
import sysconfig
from functools import lru_cache
from pathlib import Path
from typing import Iterator

from .originals import os

_INSTALLED = ("/site-packages/", "/dist-packages/")  # An environment may lie in the repository.
_DEFINITION = re.compile(r"^(?:(?:async +)?def|class) +(\w+)|^(\w+) *=", re.MULTILINE)


class Repository:
    """The repository's files, as seen from the process that runs the tests."""

    def __init__(self, root: str) -> None:
        self._prefix = os.path.join(os.path.realpath(root), "")
        self._path_by_filename: dict[str, str | None] = {}
        self._stdlib = os.path.join(sysconfig.get_path("stdlib"), "")

    def relative(self, filename: str) -> str | None:
        """Return a file's path in the repository, or None for any other file."""
        try:
            return self._path_by_filename[filename]
        except KeyError:
            path = self._path_by_filename[filename] = self._resolve(filename)
            return path

    def modules(self) -> dict[str, object]:
        """Return the repository's loaded modules, by name."""
        return {name: sys.modules[name] for name, file in _module_files() if self.relative(file)}

    def other_modules(self) -> tuple[list[str], list[str]]:
        """Return the names of the loaded standard modules, and of the installed top-level ones."""
        standard, installed = [], set()
        for name, file in _module_files():
            if file.startswith(self._stdlib) and not any(part in file for part in _INSTALLED):
                standard.append(name)
            elif not self.relative(file):
                installed.add(name.partition(".")[0])
        return standard, sorted(installed)

    def _resolve(self, filename: str) -> str | None:
        try:
            real = os.path.realpath(filename)
            if not real.startswith(self._prefix) or not os.path.isfile(real):
                return None
        except (OSError, ValueError):
            return None
        path = real[len(self._prefix) :]
        return None if any(part in path for part in _INSTALLED) else path


def _module_files() -> Iterator[tuple[str, str]]:
    for name, module in list(sys.modules.items()):
        try:
            # Not getattr: that would load a lazy module.
            file = object.__getattribute__(module, "__dict__").get("__file__")
        except AttributeError:
            continue
        if isinstance(file, str):
            yield name, file


def after_standard_library(python_path: str) -> str:
    """Return PYTHONPATH with the standard library before any directory that would shadow it.

    This keeps a project's `types.py` or `profile.py` from hiding the standard module of that name.
    The directory still comes before installed packages. Call this only in the supervisor, whose
    `sys.path` is the standard library alone.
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
    """Return whether the project imports this module for a name that it defines.

    Such a project works under `python -m pytest`, where its own module comes first.
    """
    name = module.stem
    if name in sys.modules:  # The runner needs the standard one.
        return False
    source = _read_text(module if module.suffix else module / "__init__.py")
    defined = "|".join(function or variable for function, variable in _DEFINITION.findall(source))
    imports = rf"from {name} import (?:\([^)]*|.*)|(?<![\w.]){name}\."
    use = re.compile(rf"(?:{imports})\b(?:{defined})\b")
    paths = (path for path in module.parent.rglob("*.py") if "site-packages" not in path.parts)
    return bool(defined) and any(use.search(_read_text(path)) for path in paths)


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""
