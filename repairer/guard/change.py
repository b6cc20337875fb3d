"""The guard for `verify`: splits a change into tests and code, and finds what it must refuse.

A proposer may not touch the tests. A finished change may, because its edits to them are judged by
running the old tests on the new code and the new tests on the old code.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from shlex import quote

from repairer.guard.commands import Commands
from repairer.guard.doctests import with_examples_of
from repairer.guard.files import (
    PROSE,
    FileRole,
    ProjectFiles,
    dirs_of,
    name_of,
    settings_role,
)
from repairer.guard.guard import Guard, is_binary
from repairer.patch.patch import Files, Patch, PatchedFiles
from repairer.text import printable
from repairer.workspace.changes import Change
from repairer.workspace.snapshot import Snapshot
from repairer_sandboxes.manifests import (
    is_manifest,
    parse_ini,
    read_declared,
    table,
    text_of,
    toml_of,
)
from repairer_sandboxes.native import is_native

Contents = dict[str, bytes | None]

_TEST_ROLES = (FileRole.TESTS, FileRole.TEST_SUPPORT, FileRole.CONFTEST)
# A change to one of these could alter the results, and no run would show it.
_REFUSED_ROLES = (
    FileRole.REPAIRER_SETTINGS,
    FileRole.STARTUP_HOOK,
    FileRole.PACKAGE_METADATA,
    FileRole.ENVIRONMENT,
)
_PYTEST_FILE = re.compile(r"\.?pytest\.(ini|toml)")
_COMPILED = re.compile(r".*\.(py[cod]|so|dylib|dll|[oa]|class|jar|node|wasm|exe)")


class _Kind(Enum):
    TESTS = auto()  # It decides what is tested, so its old version is run too.
    ORDINARY = auto()  # Only a proposer may not change it.
    CODE = auto()  # The usual rules of the guard apply.


@dataclass(frozen=True)
class SplitChange:
    """A change in three steps: to the environment, to the tests, and to the code."""

    # The old files with the new manifests, links and modes, which every run shares.
    start: Snapshot
    tests: Patch  # Against `start`.
    code: Patch  # Against `start` with `tests`.
    # What puts the old tests back, on the old code and on the new code.
    old_tests: Contents
    old_tests_on_new_code: Contents
    ordinary_paths: frozenset[str]  # In `code`, and protected only from proposers.
    refusals: tuple[str, ...]
    affects_baseline: bool  # Whether the run of the old code has anything of the change in it.


def split_change(
    change: Change,
    commands: Commands,
    allow_edit: Sequence[str] = (),
    protect: Sequence[str] = (),
    mounts: Sequence[str] = (),
) -> SplitChange:
    """Split the change, and list every refusal. No code is run."""
    before, after = change.before, change.after
    classifier = _Classifier(change, commands)
    kinds = {path: classifier.kind_of(path) for path in change.patch.paths}
    links = {*mounts, *after.links}
    start = _start_of(change)
    test_paths = [path for path, kind in kinds.items() if kind is _Kind.TESTS]
    ordinary = {path for path, kind in kinds.items() if kind is _Kind.ORDINARY}

    new_tests: Contents = {path: after.get(path) for path in test_paths}
    old_tests: Contents = {path: before.get(path) for path in test_paths}
    on_new_code = dict(old_tests)
    for path in (path for path, kind in kinds.items() if kind is _Kind.CODE):
        old, new = before.get(path, b""), after.get(path, b"")
        if path.endswith(".py") and path in before and b">>>" in old + new:
            old_code, new_code = with_examples_of(new, old), with_examples_of(old, new)
            if old_code is None or new_code is None:
                continue
            if path not in commands.protected_files and not commands.checks:
                ordinary.add(path)
            if path in after and old_code != old:
                new_tests[path], old_tests[path], on_new_code[path] = old_code, old, new_code

    tests = Patch.between(start, new_tests)
    with_tests = PatchedFiles(start, tests)
    code = Patch.between(with_tests, {path: after.get(path) for path in kinds})
    guard = Guard(
        with_tests, links=links, allow_edit=allow_edit, protect=protect, commands=commands
    )
    refusals = list(guard.allowing(ordinary).inspect(code).refusals)
    protected = Guard({}, links=mounts, protect=protect)
    for path in change.paths:
        if protected.is_frozen(path):
            refusals.append(str(protected.why_protected(path)))
        elif not guard.is_allowed(path):
            remedy = f"undo that, or pass --allow-edit {quote(path)} if it is intended"
            problems = classifier.problems(path, kinds.get(path))
            refusals += [f"{path} {problem}; {remedy}." for problem in problems]
    distinct = tuple(dict.fromkeys(map(printable, refusals)))
    affects_baseline = bool(tests) or start.digest != before.digest
    return SplitChange(
        start, tests, code, old_tests, on_new_code, frozenset(ordinary), distinct, affects_baseline
    )


def _start_of(change: Change) -> Snapshot:
    """Return the old files, with what a sandbox gets only once taken from the new ones."""
    before, after = change.before, change.after
    shared = {path: after.get(path) for path in change.patch.paths if is_manifest(path)}
    if "setup.py" in shared and _requirements(before) == _requirements(after):
        del shared["setup.py"]  # It may name files that only the new code has.
    new_links = after.links.keys() - before.links.keys()
    if new_links:
        shared |= dict.fromkeys(p for p in before if not new_links.isdisjoint((p, *dirs_of(p))))
    start = before.patched(Patch.between(before, shared))
    # With the files that only a patch will add, since a sandbox looks modes up by name.
    executables = after.executables | (before.executables - after.keys())
    return start.with_fields(
        links=dict(after.links),
        executables=sorted(executables),
        empty_folders=sorted({*before.empty_folders, *after.empty_folders} - start.keys()),
    )


def _requirements(files: Files) -> list[str]:
    return read_declared(files).requirements


class _Classifier:
    """Tells what each changed file is, from both versions of the project."""

    def __init__(self, change: Change, commands: Commands) -> None:
        self._before, self._after = change.before, change.after
        self._old = ProjectFiles(change.before, (), ())
        self._new = ProjectFiles(change.after, (), ())
        self._commands = commands

    def kind_of(self, path: str) -> _Kind:
        commands = self._commands
        project = self._new if path in self._after else self._old
        role = project.role(path)
        if role in _REFUSED_ROLES:
            is_generated = path in self._after.manifest.ignored
            return _Kind.ORDINARY if is_generated else _Kind.CODE
        if self._is_test_file(path) or self._is_document_with_examples(path):
            return _Kind.TESTS
        if _pytest_settings(self._before, path) != _pytest_settings(self._after, path):
            return _Kind.TESTS
        if commands.any and (is_manifest(path) or role is FileRole.RUNNER_SETTINGS):
            return _Kind.TESTS  # What a command reads in it is not known.
        if path in commands.protected_files:
            return _Kind.CODE
        if role:
            is_used = commands.checks if role is FileRole.LINTER_SETTINGS else commands.any
            return _Kind.CODE if is_used and role is not FileRole.CI else _Kind.ORDINARY
        if is_binary(self._before.get(path, b"")) or is_binary(self._after.get(path, b"")):
            return _Kind.CODE if _COMPILED.fullmatch(path) else _Kind.ORDINARY
        # Whether it will be compiled is known only once there is an environment.
        return _Kind.ORDINARY if is_native(path) and not commands.any else _Kind.CODE

    def problems(self, path: str, kind: _Kind | None) -> Iterator[str]:
        """Yield the reasons to refuse a change to this path which the usual rules do not give."""
        before, after = self._before, self._after
        if _own_settings(before, path) != _own_settings(after, path):
            yield "changes repairer's own settings, which decide how the change is verified"
        was_there = path in before or path in before.links
        if was_there and before.links.get(path) != after.links.get(path):
            if self._is_test_file(path):
                yield "changes a symbolic link among the tests, so the old tests cannot be run"
        elif kind is _Kind.TESTS and not was_there:
            module = self._old.shadowed_by(path)
            if module and module not in self._old_test_modules:
                yield f"would be imported in place of the module {module}"

    @property
    def _old_test_modules(self) -> set[str]:
        """The names that the tests' own modules had, which they may keep when they move."""
        return {part for p in self._old.test_code for part in p.removesuffix(".py").split("/")}

    def _is_test_file(self, path: str) -> bool:
        sides = ((self._old, self._before), (self._new, self._after))
        return any(
            project.role(path) in _TEST_ROLES
            or (settings_role(path, in_package=False) and project.is_in_test_dir(path))
            for project, files in sides
            if path in files or path in files.links
        )

    def _is_document_with_examples(self, path: str) -> bool:
        sides = (self._before, self._after)
        return bool(PROSE.match(path)) and any(b">>>" in files.get(path, b"") for files in sides)


def _pytest_settings(files: Files, path: str) -> object:
    """Return what the file tells pytest, or None if nothing."""
    name = name_of(path)
    if _PYTEST_FILE.fullmatch(name):
        return files.get(path)
    if name == "pyproject.toml":
        return table(toml_of(files, path), "tool", "pytest") or None
    if name in ("setup.cfg", "tox.ini"):
        sections = parse_ini(text_of(files, path))
        return sections.get("pytest") or sections.get("tool:pytest")
    return None


def _own_settings(files: Files, path: str) -> object:
    is_pyproject = name_of(path) == "pyproject.toml"
    return table(toml_of(files, path), "tool", "repairer") if is_pyproject else None
