"""The top-level modules that a project's code imports, found without parsing or running it."""

import re
import sys
from collections.abc import Iterable, Set
from dataclasses import dataclass
from functools import cached_property

from repairer_sandboxes.manifests import Files, name_in

_ANY_IMPORT = re.compile(rb"""(?:^[ \t]*(?:import|from) |importorskip\(["'])(\w+)""", re.MULTILINE)
_UNCONDITIONAL_IMPORT = re.compile(rb"^(?:import|from) (\w+)", re.MULTILINE)
_IMPORT_LINE = re.compile(rb"^(?:import|from) .*", re.MULTILINE)


@dataclass(frozen=True)
class Imports:
    files: Files

    @cached_property
    def anywhere(self) -> set[str]:
        return self._find(_ANY_IMPORT, self._sources)

    @cached_property
    def needed_by_tests(self) -> set[str]:
        """Imported unconditionally, by a test or by a module of the project that a test imports."""
        lines = (line for path in self._tests for line in _IMPORT_LINE.findall(self.files[path]))
        named = {word.decode() for line in lines for word in re.findall(rb"\w+", line)}
        modules = [path for path in self._sources if named.issuperset(_name_parts(path))]
        return self._find(_UNCONDITIONAL_IMPORT, [*self._tests, *modules])

    @cached_property
    def used_by_tests(self) -> set[str]:
        """Those that the tests need, and those without which some test is skipped."""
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
    """Guesses from its name whether a package has one of these modules, as PyYAML has `yaml`."""
    name = (name_in(requirement) or "").replace("-", "_")
    return not modules.isdisjoint({name, name.removeprefix("python_"), name.removeprefix("py")})


def _name_parts(path: str) -> list[str]:
    """The parts of a file's dotted name, such as `shop` and `cli` for `src/shop/cli.py`."""
    return path.removeprefix("src/").removesuffix(".py").removesuffix("/__init__").split("/")
