"""Infers the packages that the tests need, from their imports and pytest's settings."""

import re
import sys
from collections.abc import Iterable, Set
from dataclasses import dataclass
from functools import cached_property

from repairer_sandboxes.manifests import Files, name_in, text_of

_ANY_IMPORT = re.compile(rb"""(?:^[ \t]*(?:import|from) |importorskip\(["'])(\w+)""", re.MULTILINE)
_UNCONDITIONAL_IMPORT = re.compile(rb"^(?:import|from) (\w+)", re.MULTILINE)
_IMPORT_LINE = re.compile(rb"^(?:import|from) .*", re.MULTILINE)
_SETTINGS_FILES = ("pytest.ini", "pytest.toml", "pyproject.toml", "setup.cfg", "tox.ini")
# The value of `addopts`: a TOML list, or the rest of the line and any indented lines after it.
_ADDOPTS = re.compile(r"^addopts\s*=[ \t]*(\[[^\]]*|.*(?:\n[ \t]+.*)*)", re.MULTILINE)
# These do nothing unless `addopts` names them, and old ones stop a new pytest from starting.
_LINTERS = ("black", "flake8", "flakes", "isort", "mypy", "pep8", "pycodestyle", "pylint", "ruff")
_OPTION_BY_PLUGIN = {
    **{f"pytest-{linter}": rf"--{linter}\b" for linter in _LINTERS},
    "pytest-asyncio": "--asyncio-mode",
    "pytest-benchmark": "--benchmark-",
    "pytest-cov": "--cov|--no-cov",
    "pytest-django": r"--ds\b|--reuse-db|--no-?migrations",
    "pytest-timeout": "--timeout",
    "pytest-xdist": r"-n[ =]?(auto|logical|\d)|-n[\"']|--numprocesses|--dist\b",
}


@dataclass(frozen=True)
class Imports:
    """The top-level modules that a project imports, found without parsing or running its code."""

    files: Files

    @cached_property
    def anywhere(self) -> set[str]:
        return self._find(_ANY_IMPORT, self._sources)

    @cached_property
    def needed_by_tests(self) -> set[str]:
        """The modules imported unconditionally by a test, or by a module that a test imports."""
        lines = (line for path in self._tests for line in _IMPORT_LINE.findall(self.files[path]))
        named = {word.decode() for line in lines for word in re.findall(rb"\w+", line)}
        modules = [path for path in self._sources if named.issuperset(_name_parts(path))]
        return self._find(_UNCONDITIONAL_IMPORT, [*self._tests, *modules])

    @cached_property
    def used_by_tests(self) -> set[str]:
        """The modules that the tests need, and those without which some test is skipped."""
        return self.needed_by_tests | self._find(_ANY_IMPORT, self._tests)

    @cached_property
    def _sources(self) -> list[str]:
        return [path for path in self.files if path.endswith(".py")]

    @cached_property
    def _tests(self) -> list[str]:
        return [path for path in self._sources if "test" in path]

    def _find(self, pattern: re.Pattern[bytes], paths: Iterable[str]) -> set[str]:
        names = {name.decode() for path in paths for name in pattern.findall(self.files[path])}
        return names - sys.stdlib_module_names


def provides(requirement: str, modules: Set[str]) -> bool:
    """Guess from its name whether a package has one of these modules, as PyYAML has `yaml`."""
    name = (name_in(requirement) or "").replace("-", "_")
    return not modules.isdisjoint({name, name.removeprefix("python_"), name.removeprefix("py")})


def _name_parts(path: str) -> list[str]:
    """Return the parts of a file's dotted name: `shop` and `cli` for `src/shop/cli.py`."""
    return path.removeprefix("src/").removesuffix(".py").removesuffix("/__init__").split("/")


def required_plugins(files: Files) -> list[str]:
    """Return the plugins whose options are in `addopts`. pytest does not start without them."""
    options = " ".join(
        value for path in _SETTINGS_FILES for value in _ADDOPTS.findall(text_of(files, path))
    )
    return [
        plugin
        for plugin, option in _OPTION_BY_PLUGIN.items()
        if re.search(rf"(?<![\w-])({option})", options)
    ]


def unused_lint_plugins(files: Files) -> list[str]:
    """Return the plugins that run a linter, except those that `addopts` turns on."""
    return sorted({f"pytest-{linter}" for linter in _LINTERS}.difference(required_plugins(files)))


def is_test_plugin(name: str) -> bool:
    """Return whether a package is pytest, or a plugin that tests may use without an import."""
    return name.startswith("pytest") and name.removeprefix("pytest-") not in _LINTERS
