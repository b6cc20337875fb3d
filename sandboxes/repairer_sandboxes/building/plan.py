"""Turns what a project declares, and what its tests import, into the commands that install it."""

import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePosixPath

from repairer_sandboxes.manifests import (
    MAIN,
    PACKAGE_MANIFESTS,
    Declared,
    Files,
    lock_file,
    name_in,
    normalised,
    pinned_versions,
    read_declared,
    text_of,
    with_included,
)
from repairer_sandboxes.native import is_native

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

CONSTRAINTS = "{constraints}"  # The installer puts a file's path here.

_INSTALL = ("pip", "install", "--constraints", CONSTRAINTS)
_TEST_SETS = ("test", "tests", "testing")
_DEV_SETS = ("dev", "develop", "development")
_VERSION_FILE = re.compile(r"""(?:version[-_]file|write_to)["']?\s*[=:]\s*["']([^"']+\.py)["']""")
_ASKS_FOR_METADATA = (
    rb"""(?:version|metadata|distribution)\(\s*(?:__name__|__package__|["'](?i:%s)["'])"""
)
_INSTALL_INPUT = re.compile(
    r"(.*/)?(pyproject\.toml|setup\.(py|cfg)|(uv|hatch)\.toml|Pipfile|pylock\.toml|[^/]*\.lock"
    r"|package(-lock)?\.json|pnpm-lock\.yaml|Cargo\.toml|go\.(mod|sum)|pom\.xml|Gemfile)"
)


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


class UnknownExtra(Exception):
    """An extra that the project lacks. The message names those that it has."""


@dataclass(frozen=True)
class AutomatedSetup:
    """What the project's own automation, such as tox or a CI workflow, runs the tests with."""

    requirements: Sequence[str] = ()
    requirement_files: Sequence[str] = ()
    sets: Sequence[str] = ()  # Extras and dependency groups.
    python_versions: Sequence[str] = ()  # Such as "3.12".


@dataclass(frozen=True)
class Plan:
    """What to install for a project's tests."""

    files: Files
    extras: Sequence[str] = ()  # Empty for those that are named for tests or developers.
    checks_too: bool = False  # Linters and type checkers will run.
    tested_with: AutomatedSetup = AutomatedSetup()
    is_minimal: bool = False  # Only the project, and single packages that its tests use.

    def __post_init__(self) -> None:
        if unknown := [name for name in self.extras if normalised(name) not in self.declared.sets]:
            known = ", ".join(sorted(self.declared.sets)) or "none"
            raise UnknownExtra(f"{unknown[0]} is no extra or group of the project; it has {known}")

    @cached_property
    def declared(self) -> Declared:
        return read_declared(self.files)

    @cached_property
    def chosen(self) -> tuple[str, ...]:
        """The names of the extras, groups and other requirement sets to install."""
        if self.extras:
            return tuple(map(normalised, self.extras))
        if self.is_minimal:
            return ()
        sets = self.declared.sets
        chosen = [name for name in _TEST_SETS if name in sets]
        has_test_set = bool(chosen or self.tested_with.requirement_files)
        chosen += [name for name in map(normalised, self.tested_with.sets) if name in sets]
        if not has_test_set or self.checks_too:
            chosen += [name for name in _DEV_SETS if name in sets]
        if self.checks_too:
            chosen += [name for name in sorted(sets) if re.match("lint|typ|mypy", name)]
        return tuple(dict.fromkeys(chosen))

    @cached_property
    def requirements_files(self) -> list[str]:
        if self.is_minimal:  # A package's own metadata has all that it cannot do without.
            return [] if self.declared.is_package else self.declared.files.get(MAIN, [])
        listed = (p for kind in (MAIN, *self.chosen) for p in self.declared.files.get(kind, ()))
        return list(dict.fromkeys([*listed, *self.tested_with.requirement_files]))

    @cached_property
    def further_requirements(self) -> list[str]:
        """What the tests seem to need beyond the chosen sets. Each is installed if it can be."""
        declared = self.declared
        paths = [path for paths in declared.files.values() for path in paths]
        lines = [*declared.requirements, *(line for path in paths for line in self._lines(path))]
        found = [*self.tested_with.requirements, *required_plugins(self.files)]
        if self.is_minimal:  # Without versions, since an old pin is the usual reason to be here.
            used = [*required_plugins(self.files), *filter(self._tests_use, [*found, *lines])]
            return sorted(
                {name for name in map(name_in, used) if name} - {normalised(declared.name)}
            )
        found += [_without_options(r) for r in lines if provides(r, self.imports.needed_by_tests)]
        known = {None, normalised(declared.name), *map(name_in, self._chosen_lines(strict=False))}
        return sorted({line for line in found if name_in(line) not in known})

    @property
    def unwanted(self) -> list[str]:
        """The packages to remove after the install, whatever brought them in."""
        return [] if self.checks_too else unused_lint_plugins(self.files)

    @property
    def fallback(self) -> "Plan | None":
        """A smaller plan, for when this one fails on a tool that the tests may not need."""
        if self.extras or self.checks_too:
            return None  # The user asked for these.
        minimal = replace(self, is_minimal=True)
        return minimal if list(minimal.commands()) != list(self.commands()) else None

    @property
    def sources(self) -> list[str]:
        """The files whose contents decide what is installed."""
        included = (p for path in self.requirements_files for p in with_included(self.files, path))
        return sorted({*filter(_INSTALL_INPUT.fullmatch, self.files), *included})

    @cached_property
    def has_extensions(self) -> bool:
        """Whether its build compiles native source. Compiled Python runs as source instead."""
        if not (self.declared.is_package and self.declared.compiles):
            return False
        uses_cffi = "cffi_modules" in text_of(self.files, "setup.py")
        return uses_cffi or any(map(is_native, self.files))

    @property
    def has_build_step(self) -> bool:
        """Whether installing it does more than put its source on the path."""
        declared = self.declared
        writes_files = declared.has_build_hooks or bool(_VERSION_FILE.search(self._manifests))
        return declared.is_package and (declared.compiles or writes_files)

    def commands(self) -> Iterator[list[str]]:
        """Yield the install commands, each as a list of arguments for uv."""
        declared, lock = self.declared, lock_file(self.files)
        if lock == "uv.lock" and (declared.has_project_table or declared.members):
            yield from self._sync_commands()
        else:
            if lock == "pylock.toml":
                yield ["pip", "install", "--requirements", lock]
            # Apart, since a file with hashes allows nothing beside it that has none.
            if self.requirements_files:
                yield [
                    "pip",
                    "install",
                    *_repeated_option("--requirements", self.requirements_files),
                ]
            packages = self._packages.items()
            if wanted := [word for pair in packages for word in self._install_arguments(*pair)]:
                yield [*_INSTALL, *wanted]
        yield [*_INSTALL, "pytest"]
        yield ["pip", "install", "pytest>=6.2.5"]  # An older one crashes on Python 3.10 and later.

    @property
    def _packages(self) -> dict[str, Declared]:
        """The project and the members of its workspace, by directory."""
        members = {f"./{directory}": member for directory, member in self.declared.members.items()}
        return {".": self.declared, **members}

    @property
    def _is_editable(self) -> bool:
        """Other backends' editable installs would import their own copy of an extension."""
        return not self.has_extensions or self.declared.backend.startswith("setuptools.")

    def _sync_commands(self) -> Iterator[list[str]]:
        packages = self._packages.values()
        extras = [name for name in self.chosen if any(name in p.extras for p in packages)]
        groups = [name for name in self.chosen if any(name in p.groups for p in packages)]
        if "dev" in self.chosen and any("dev" in package.tool_sets for package in packages):
            groups.append("dev")
        command = ["sync", "--frozen", "--no-default-groups"]
        command += [*_repeated_option("--extra", extras), *_repeated_option("--group", groups)]
        if self.declared.members:
            command.append("--all-packages")
        if self._is_editable:
            yield command
        else:
            yield [*command, f"--no-install-package={self.declared.name}"]
            yield ["pip", "install", "--no-deps", "."]

    def _install_arguments(self, directory: str, declared: Declared) -> list[str]:
        manifest = "pyproject.toml" if directory == "." else f"{directory}/pyproject.toml"
        extras = [name for name in self.chosen if name in declared.extras]
        groups = [name for name in self.chosen if name in declared.groups]
        arguments = _repeated_option(
            "--group", groups if directory == "." else [f"{manifest}:{g}" for g in groups]
        )
        tool_sets = (
            line for kind in (MAIN, *self.chosen) for line in declared.tool_sets.get(kind, ())
        )
        arguments += filter(name_in, tool_sets)
        if declared.is_package:
            if self._is_editable or directory != ".":
                arguments.append("--editable")
            arguments.append(f"{directory}[{','.join(extras)}]" if extras else directory)
        elif declared.has_project_table:
            arguments += ["--requirements", manifest, *_repeated_option("--extra", extras)]
        return arguments

    def constraints(self) -> str:
        """Return a constraints file that pins the lock file's versions."""
        lock = lock_file(self.files)
        locked = pinned_versions(self.files, lock) if lock else {}
        return "".join(f"{name}=={min(v)}\n" for name, v in locked.items() if len(v) == 1)

    def lacking(self, installed: Mapping[str, str]) -> list[str]:
        """Return the requirements that the tests surely need and an environment lacks."""
        declared, own = self.declared, normalised(self.declared.name)
        lines = self._chosen_lines(strict=True)
        lines += filter(self._tests_use, self.further_requirements)
        if not lines and "pylock.toml" in self.files:
            lines = list(pinned_versions(self.files, "pylock.toml"))
        # A marker may well exclude this Python.
        missing = [
            line
            for line in lines
            if ";" not in line and name_in(line) not in (None, own) and not is_met(line, installed)
        ]
        if own not in installed and self._works_only_installed():
            missing.append(f"{declared.name or 'the project'} itself")
        members = (member.name for member in declared.members.values() if member.is_package)
        missing += [name for name in members if normalised(name) not in installed]
        unknown = ["what setup.py requires"] if declared.computed and own not in installed else []
        return [*dict.fromkeys(line.partition("#")[0].strip(" \\") for line in missing), *unknown]

    @cached_property
    def _manifests(self) -> str:
        return "\n".join(text_of(self.files, path) for path in PACKAGE_MANIFESTS)

    def _works_only_installed(self) -> bool:
        """Return whether the code needs its metadata, its pytest plugin or a generated file."""
        if not self.declared.is_package:
            return False
        if "pytest11" in self._manifests:
            return True
        # A build needs a network, so none is made for code that has a fallback.
        sources = [self.files[p] for p in self.files if p.endswith(".py") and p[:3] != "doc"]
        for path in set(_VERSION_FILE.findall(self._manifests)).difference(self.files):
            module = re.escape(PurePosixPath(path).stem).encode()
            imports = re.compile(rb"^(?:from|import) .*\b%s\b" % module, re.MULTILINE)
            if any(map(imports.search, sources)):
                return True
        name = re.escape(normalised(self.declared.name)).replace(r"\-", "[-_.]")
        asks = re.compile(_ASKS_FOR_METADATA % name.encode())
        handled_errors = (b"PackageNotFoundError", b"DistributionNotFound")
        return any(
            asks.search(s) and not any(word in s for word in handled_errors) for s in sources
        )

    def _chosen_lines(self, strict: bool) -> list[str]:
        """Return the requirements in the chosen sets. `strict` omits tools that no test uses."""
        declared = self.declared
        lines = list(declared.main)
        for kind in (MAIN, *self.chosen):
            found = [
                *(r for sets in (declared.extras, declared.groups) for r in sets.get(kind, ())),
                *declared.tool_sets.get(kind, ()),
                *(line for path in declared.files.get(kind, ()) for line in self._lines(path)),
            ]
            optional = strict and kind in _DEV_SETS and not (self.checks_too or self.extras)
            lines += [line for line in found if not optional or self._tests_use(line)]
        found = [line for path in self.tested_with.requirement_files for line in self._lines(path)]
        return lines + [line for line in found if not strict or self._tests_use(line)]

    def _tests_use(self, requirement: str) -> bool:
        """Return whether some test would fail or be skipped without the requirement."""
        is_plugin = is_test_plugin(name_in(requirement) or "")
        return is_plugin or provides(requirement, self.imports.used_by_tests)

    @cached_property
    def imports(self) -> Imports:
        return Imports(self.files)

    def _lines(self, path: str) -> Iterator[str]:
        for each in with_included(self.files, path):
            if "constraint" not in each:
                yield from text_of(self.files, each).splitlines()


def _repeated_option(option: str, values: Sequence[str]) -> list[str]:
    return [f"{option}={value}" for value in dict.fromkeys(values)]


def _without_options(line: str) -> str:
    """Return a line of a requirements file without its comment and its hashes."""
    return re.split(r"\s#|\s--|\\", line)[0].strip()


def is_met(line: str, installed: Mapping[str, str]) -> bool:
    """Return whether an installed version satisfies the requirement."""
    version = installed.get(name_in(line) or "")
    if version is None:
        return False
    from packaging.requirements import Requirement

    with suppress(ValueError):
        wanted = Requirement(_without_options(line))
        return wanted.specifier.contains(version, prereleases=True)
    return True
