"""Where a project keeps its tests, and which of them pytest finds unaided."""

import posixpath
import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from functools import cache, cached_property
from typing import Any

from repairer.patch.patch import Files
from repairer.project.shell import join_path, split_words
from repairer_sandboxes.manifests import parse_ini, parse_toml, table, text_of

PYTEST_PATTERNS = ("test_*.py", "*_test.py")

_MAX_BYTES = 256 * 1024  # Far above any real configuration file.
_SKIPPED_DIR = re.compile(r"(^|/)(\.[^/]+|build|dist|node_modules|venv|[^/]+\.egg)/")
_TEST_CLASS = re.compile(rb"^class \w+\([^)]*(TestCase|Test(s|Base|Mixin)?\b)", re.MULTILINE)
_TEST_METHOD = re.compile(rb"^[ \t]+(async )?def test", re.MULTILINE)


def read_text(files: Files, path: str) -> str:
    """Return a file's text with `\\n` line endings, or "" if it is missing or too large."""
    too_large = len(files.get(path, b"")) > _MAX_BYTES
    return "" if too_large else text_of(files, path).replace("\r\n", "\n")


def read_ini(files: Files, path: str) -> dict[str, dict[str, str]]:
    return parse_ini(read_text(files, path))


def read_toml(files: Files, path: str) -> dict[str, Any]:
    return parse_toml(read_text(files, path))


def pytest_settings(files: Files, directory: str = ".") -> tuple[str, dict[str, Any]]:
    """Return the file in this directory that pytest takes its settings from, and the settings."""
    for name in ("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini"):
        if (path := join_path(directory, name)) in files:
            if name.endswith(".toml"):
                return path, table(read_toml(files, path), "pytest")
            return path, read_ini(files, path).get("pytest", {})
    path = join_path(directory, "pyproject.toml")
    if settings := table(read_toml(files, path), "tool", "pytest"):
        return path, table(settings, "ini_options") or settings
    for name, header in (("tox.ini", "pytest"), ("setup.cfg", "tool:pytest")):
        path = join_path(directory, name)
        if settings := read_ini(files, path).get(header, {}):
            return path, settings
    return "", {}


def is_within(path: str, places: Iterable[str]) -> bool:
    return any(place in (".", path) or path.startswith(f"{place}/") for place in places)


def has_name(path: str, patterns: Iterable[str]) -> bool:
    """Return whether the path matches a pattern, as with pytest's `python_files`."""
    name = posixpath.basename(path)
    return any(
        fnmatchcase(name, each) or (fnmatchcase(path, f"*{each}") and "/" in each)
        for each in patterns
    )


class Layout:
    """A project's files, with pytest's settings and the test files that those select."""

    def __init__(self, files: Files) -> None:
        self.files = files
        self.unittest_files = cache(self._unittest_files)
        self.settings_file, self.settings = pytest_settings(files)
        self.patterns = self.setting("python_files") or PYTEST_PATTERNS
        self.modules = [p for p in files if p.endswith(".py") and not _SKIPPED_DIR.search(p)]

    def setting(self, name: str) -> tuple[str, ...]:
        """Return the words of one of pytest's settings."""
        value = self.settings.get(name, ())
        return tuple(
            map(str, value) if isinstance(value, list | tuple) else split_words(str(value))
        )

    @cached_property
    def directories(self) -> Collection[str]:
        directories = {"."}
        for path in self.files:
            while (path := posixpath.dirname(path)) and path not in directories:
                directories.add(path)
        return directories

    @cached_property
    def default_tests(self) -> list[str]:
        """The files that `pytest` collects when it is given no arguments."""
        places = [path for each in self.setting("testpaths") for path in self.find(".", each)]
        return [
            p for p in self.modules if has_name(p, self.patterns) and is_within(p, places or ".")
        ]

    def _unittest_files(self, pattern: str) -> list[str]:
        """Return the files of such a name that define a test case class."""
        return [
            path
            for path in self.modules
            if has_name(path, [pattern])
            and _TEST_CLASS.search(self.files[path])
            and _TEST_METHOD.search(self.files[path])
        ]

    def find(self, directory: str, word: str) -> list[str]:
        """Return the files and directories of the project that a path or a glob names."""
        path = join_path(directory, word)
        if path in self.files or path in self.directories:
            return [path]
        if not re.search(r"[*?\[]", path):
            return []
        return sorted(
            each
            for each in (*self.files, *self.directories)
            if fnmatchcase(each, path) and ("**" in path or each.count("/") == path.count("/"))
        )

    def find_module(self, directory: str, dotted: str) -> str | None:
        """Return the file or the package that a module's name stands for."""
        stem = dotted.replace(".", "/")
        for root in (directory, ".", "src"):
            if (path := join_path(root, f"{stem}.py")) in self.files:
                return path
            if (path := join_path(root, stem)) in self.directories:
                return path
        return None
