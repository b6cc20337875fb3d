"""From what a project declares to the commands that install it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

from repairer_sandboxes.building import pins
from repairer_sandboxes.building.declared import (
    MAIN,
    Declared,
    Files,
    name_in,
    normalised,
    read_declared,
    text_of,
    with_included,
)

CONSTRAINTS = "{constraints}"  # The installer puts a file's path here.

_FOR_TESTS = ("test", "tests", "testing")
_FOR_DEVELOPERS = ("dev", "develop", "development")
_IMPORT = re.compile(rb"^(?:import|from) (\w+)", re.MULTILINE)
_PACKAGE_MANIFESTS = ("pyproject.toml", "setup.cfg", "setup.py")
_VERSION_FILE = re.compile(r"""(?:version[-_]file|write_to)["']?\s*[=:]\s*["']([^"']+\.py)["']""")
_ASKS_FOR_METADATA = (
    rb"""(?:version|metadata|distribution)\(\s*(?:__name__|__package__|["'](?i:%s)["'])"""
)
_MANIFEST = re.compile(
    r"(.*/)?(pyproject\.toml|setup\.(py|cfg)|uv\.toml|Pipfile|pylock\.toml|[^/]*\.lock"
    r"|package(-lock)?\.json|pnpm-lock\.yaml|Cargo\.toml|go\.(mod|sum)|pom\.xml|Gemfile)"
)


class UnknownExtra(Exception):
    """The message names it, and those that there are."""


@dataclass(frozen=True)
class Plan:
    files: Files
    extras: Sequence[str] = ()  # Empty for those that are named for tests or developers.
    checks_too: bool = False  # Linters and type checkers will run.

    def __post_init__(self) -> None:
        if unknown := [name for name in self.extras if normalised(name) not in self.declared.sets]:
            known = ", ".join(sorted(self.declared.sets)) or "none"
            raise UnknownExtra(f"{unknown[0]} is no extra or group of the project; it has {known}")

    @cached_property
    def declared(self) -> Declared:
        return read_declared(self.files)

    @cached_property
    def chosen(self) -> tuple[str, ...]:
        if self.extras:
            return tuple(map(normalised, self.extras))
        sets = self.declared.sets
        chosen = [name for name in _FOR_TESTS if name in sets]
        if not chosen or self.checks_too:
            chosen += [name for name in _FOR_DEVELOPERS if name in sets]
        if self.checks_too:
            chosen += [name for name in sorted(sets) if re.match("lint|typ|mypy", name)]
        return tuple(chosen)

    @cached_property
    def requirements_files(self) -> list[str]:
        listed = (p for kind in (MAIN, *self.chosen) for p in self.declared.files.get(kind, ()))
        return list(listed)

    @property
    def sources(self) -> list[str]:
        """The files whose contents decide what is installed."""
        included = (p for path in self.requirements_files for p in with_included(self.files, path))
        return sorted({*filter(_MANIFEST.fullmatch, self.files), *included})

    def commands(self) -> Iterator[list[str]]:
        """Each is a list of arguments for uv."""
        declared, lock = self.declared, pins.lock_file(self.files)
        extras = [name for name in self.chosen if name in declared.extras]
        groups = [name for name in self.chosen if name in declared.groups]
        install = ["pip", "install", "--constraints", CONSTRAINTS]
        if lock == "uv.lock" and declared.has_project_table:
            groups += ["dev"] * ("dev" in self.chosen and "dev" in declared.loose)
            options = [*_each("--extra", extras), *_each("--group", groups)]
            yield ["sync", "--frozen", "--no-default-groups", *options]
        else:
            if lock == "pylock.toml":
                yield ["pip", "install", "--requirements", lock]
            # Apart, since a file with hashes allows nothing beside it that has none.
            if self.requirements_files:
                yield ["pip", "install", *_each("--requirements", self.requirements_files)]
            wanted = [r for kind in (MAIN, *self.chosen) for r in declared.loose.get(kind, ())]
            wanted = [*_each("--group", groups), *filter(name_in, wanted)]
            if declared.is_package:
                wanted += ["--editable", f".[{','.join(extras)}]" if extras else "."]
            elif declared.has_project_table:
                wanted += ["--requirements", "pyproject.toml", *_each("--extra", extras)]
            if wanted:
                yield [*install, *wanted]
        yield [*install, "pytest"]

    def constraints(self) -> str:
        lock = pins.lock_file(self.files)
        locked = pins.pins(self.files, lock) if lock else {}
        return "".join(f"{name}=={min(v)}\n" for name, v in locked.items() if len(v) == 1)

    def lacking(self, installed: Mapping[str, str]) -> list[str]:
        """What the tests surely need, of what an environment does not have."""
        declared, own = self.declared, normalised(self.declared.name)
        lines = list(declared.main)
        for kind in (MAIN, *self.chosen):
            found = [
                *(r for sets in (declared.extras, declared.groups) for r in sets.get(kind, ())),
                *declared.loose.get(kind, ()),
                *(line for path in declared.files.get(kind, ()) for line in self._lines(path)),
            ]
            optional = kind in _FOR_DEVELOPERS and not self.checks_too and not self.extras
            lines += [line for line in found if not optional or self._tests_use(line)]
        if not lines and "pylock.toml" in self.files:
            lines = list(pins.pins(self.files, "pylock.toml"))
        # A marker may well exclude this Python.
        missing = [
            line
            for line in lines
            if ";" not in line and name_in(line) not in (None, own) and not is_met(line, installed)
        ]
        if own not in installed and self._works_only_installed():
            missing.append(f"{declared.name or 'the project'} itself")
        unknown = ["what setup.py requires"] if declared.computed and own not in installed else []
        return [*dict.fromkeys(line.partition("#")[0].strip(" \\") for line in missing), *unknown]

    def _works_only_installed(self) -> bool:
        """Its source alone lacks its metadata, its pytest plugin or a file that a build writes."""
        if not self.declared.is_package:
            return False
        manifests = "\n".join(text_of(self.files, path) for path in _PACKAGE_MANIFESTS)
        if "pytest11" in manifests:
            return True
        # A build needs a network, so none is made for code that has a fallback.
        sources = [self.files[p] for p in self.files if p.endswith(".py") and p[:3] != "doc"]
        for path in set(_VERSION_FILE.findall(manifests)).difference(self.files):
            module = re.escape(PurePosixPath(path).stem).encode()
            imports = re.compile(rb"^(?:from|import) .*\b%s\b" % module, re.MULTILINE)
            if any(map(imports.search, sources)):
                return True
        name = re.escape(normalised(self.declared.name)).replace(r"\-", "[-_.]")
        asks = re.compile(_ASKS_FOR_METADATA % name.encode())
        guarded = (b"PackageNotFoundError", b"DistributionNotFound")
        return any(asks.search(s) and not any(word in s for word in guarded) for s in sources)

    def _tests_use(self, requirement: str) -> bool:
        module = (name_in(requirement) or "").replace("-", "_")
        return module.startswith("pytest") or module.encode() in self._imported_by_tests

    @cached_property
    def _imported_by_tests(self) -> set[bytes]:
        paths = (path for path in self.files if path.endswith(".py") and "test" in path)
        return {name for path in paths for name in _IMPORT.findall(self.files[path])}

    def _lines(self, path: str) -> Iterator[str]:
        for each in with_included(self.files, path):
            if "constraint" not in each:
                yield from text_of(self.files, each).splitlines()


def _each(option: str, values: Sequence[str]) -> list[str]:
    return [f"{option}={value}" for value in dict.fromkeys(values)]


def is_met(line: str, installed: Mapping[str, str]) -> bool:
    version = installed.get(name_in(line) or "")
    if version is None:
        return False
    from packaging.requirements import Requirement

    with suppress(ValueError):
        wanted = Requirement(re.split(r"\s#|\s--|\\", line)[0].strip())
        return wanted.specifier.contains(version, prereleases=True)
    return True
