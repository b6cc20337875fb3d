"""Telling the repository's files from all others."""

from __future__ import annotations

import sys
import sysconfig
from typing import Iterator

from .originals import os

_INSTALLED = ("/site-packages/", "/dist-packages/")  # An environment may lie in the repository.


class Repository:
    def __init__(self, root: str) -> None:
        self._prefix = os.path.join(os.path.realpath(root), "")
        self._path_by_filename: dict[str, str | None] = {}
        self._stdlib = os.path.join(sysconfig.get_path("stdlib"), "")

    def relative(self, filename: str) -> str | None:
        """A file's path in the repository; None for any other file."""
        try:
            return self._path_by_filename[filename]
        except KeyError:
            path = self._path_by_filename[filename] = self._resolve(filename)
            return path

    def modules(self) -> dict[str, object]:
        """Those of the repository that are loaded, by name."""
        return {name: sys.modules[name] for name, file in _module_files() if self.relative(file)}

    def other_modules(self) -> tuple[list[str], list[str]]:
        """The loaded modules of the standard library, and the other top-level ones from outside."""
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
            # Not getattr: that would wake a lazy module.
            file = object.__getattribute__(module, "__dict__").get("__file__")
        except AttributeError:
            continue
        if isinstance(file, str):
            yield name, file
