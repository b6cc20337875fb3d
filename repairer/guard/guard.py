"""The guard: decides, without running a patch, whether it may be tested at all.

A patch is refused if it changes the tests or their configuration, or if its code detects or alters
the test runner. Code that only looks overfitted gets a warning.
"""

import ast
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cache
from shlex import quote

from repairer.guard import tools
from repairer.guard.added_tests import check_added_tests, check_inline_tests
from repairer.guard.commands import Commands
from repairer.guard.files import (
    PROSE,
    FileRole,
    ProjectFiles,
    glob_matcher,
    name_of,
    parent_of,
    settings_role,
    unsafe_path_reason,
)
from repairer.guard.inline_tests import asserting_lines, lost_example_in_text
from repairer.guard.source_changes import CodeChange, analyse_change, file_violations
from repairer.guard.violations import Violation, ViolationKind
from repairer.patch.patch import FileChange, Files, Patch
from repairer.python.source import Source, function_edits, load_source, span
from repairer.text import printable

# Like git, treat a file as binary if it has a NUL within this many bytes.
_SNIFFED_BYTES = 8000
# More messages than this would not help the reader.
_MAX_MESSAGES = 20
_ONLY_PYTEST = Commands()
_OPTION_ADVICE = re.compile(r"(, or|;) pass --.*?\.(?=\s|$)")

_DESCRIPTION_BY_ROLE = {
    FileRole.TESTS: "contains tests",
    FileRole.TEST_SUPPORT: "is a helper, fixture or expected output of the tests",
    FileRole.CONFTEST: "configures the tests",
    FileRole.PYTEST_PLUGIN: "is loaded by pytest as a plugin",
    FileRole.RUNNER_SETTINGS: "contains the test runner's settings",
    FileRole.LINTER_SETTINGS: "contains a linter's or a type checker's settings",
    FileRole.REPAIRER_SETTINGS: "contains repairer's own settings",
    FileRole.MANIFEST: "is a dependency manifest or lock file",
    FileRole.BUILD_SCRIPT: "builds the project or starts its tests",
    FileRole.STARTUP_HOOK: "runs when Python starts, before the tests",
    FileRole.CI: "is part of the project's CI",
    FileRole.PACKAGE_METADATA: "is package metadata, from which pytest loads plugins",
    FileRole.ENVIRONMENT: "is part of an installed environment or a cache",
    FileRole.NAMED_BY_COMMAND: "is named by a command that builds or checks the project",
}


@dataclass(frozen=True)
class Inspection:
    """The guard's result for one patch. The patch may be tested if it has no refusals."""

    refusals: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    added_tests: tuple[str, ...] = ()
    # The path and first line of each changed documentation example that the suite does not run.
    changed_examples: tuple[tuple[str, str], ...] = ()


@dataclass
class _Report:
    """What an inspection has found so far."""

    refusals: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    added_tests: list[str] = field(default_factory=list)
    changed_examples: list[tuple[str, str]] = field(default_factory=list)
    code_by_path: dict[str, CodeChange] = field(default_factory=dict)


class Guard:
    """Inspects patches against one snapshot of a project.

    It is safe to share between threads: its only state is cached facts about the snapshot.
    """

    def __init__(
        self,
        files: Files,
        *,
        test_files: Collection[str] = (),
        test_ids: Collection[str] = (),
        collected_files: Collection[str] = (),  # With the modules that hold only doctests.
        plugin_files: Collection[str] = (),
        links: Collection[str] = (),
        allow_edit: Sequence[str] = (),
        protect: Sequence[str] = (),
        commands: Commands = _ONLY_PYTEST,
        frozen: Mapping[str, str] | None = None,  # Why each of these paths may never change.
    ) -> None:
        self._commands = commands
        self._frozen = frozen or {}
        self._files = files
        self._collected = frozenset((*test_files, *collected_files))
        self._project = ProjectFiles(files, test_files, plugin_files, test_ids)
        self._links = frozenset(link.lower() for link in links)
        self.is_allowed = glob_matcher(allow_edit, "--allow-edit")  # By the user, not `allowing`.
        self._allowed = cache(self.is_allowed)
        self._protected = glob_matcher(protect, "--protect")
        self._hard_refusal = cache(self._find_hard_refusal)
        self.further_refusals: Callable[[Patch], Iterable[str]] = lambda patch: ()

    def editable(self, path: str) -> bool:
        """Return whether a patch may change this existing file, beyond adding tests to it."""
        return not self._hard_refusal(path) and (self._allowed(path) or not self._role(path))

    def is_frozen(self, path: str) -> bool:
        """Return whether no option lets a patch change this path."""
        return self._hard_refusal(path) is not None

    def allowing(self, paths: Collection[str]) -> "Guard":
        """Return a guard that also lets a patch change these files, as --allow-edit would."""
        guard = copy(self)
        guard._allowed = cache(lambda path: path in paths or self._allowed(path))
        return guard

    def refusing(self, refusals: Callable[[Patch], Iterable[str]]) -> "Guard":
        """Return a guard that also refuses a patch for each reason that the function gives."""
        guard = copy(self)
        guard.further_refusals = refusals
        return guard

    def why_protected(self, path: str) -> str | None:
        """Return a sentence that says why the file is not editable, or None if it is."""
        if refusal := self._hard_refusal(path):
            return refusal
        role = self._role(path)
        return _protected_message(path, role) if role and not self._allowed(path) else None

    def is_test_code(self, path: str) -> bool:
        """Return whether the file contains only tests, or their fixtures, helpers or data."""
        project = self._project
        if project.inline_tests(path):
            return False
        return path in project.test_code or project.is_test(path) or project.supports_tests(path)

    def may_hold_expectations(self, path: str) -> bool:
        """Return whether `--update-tests` may change the file: test code or data, or doctests."""
        if self.is_frozen(path):
            return False
        has_doctest = self.editable(path) and b">>>" in self._files.get(path, b"")
        return has_doctest or self.is_test_code(path)

    def test_lines(self, files: Files) -> Callable[[str], frozenset[int]]:
        """Return a function that gives the lines of the tests in an editable module of `files`.

        They are never suspects, so no template edits them, even with --allow-edit.
        """

        @cache
        def lines_in(path: str) -> frozenset[int]:
            if self._project.inline_tests(path):
                return self._project.tests_in(path, load_source(files[path])).lines
            if self._allowed(path) and path.endswith(".py") and self.is_test_code(path):
                return asserting_lines(load_source(files[path]))
            return frozenset()

        return lines_in

    @property
    def tests(self) -> list[str]:
        """The paths of the project's test files, sorted."""
        return sorted(filter(self._project.is_test, self._files))

    def inspect(self, patch: Patch) -> Inspection:
        """Check every change in the patch, and return its refusals, warnings and added tests."""
        report = _Report(list(self.further_refusals(patch)))
        for change in patch.changes:
            try:
                report.refusals += self._refusals(change, patch, report)
            except RecursionError:
                report.refusals.append(f"{change.path} is nested too deeply to be checked.")
        for path, found in self._new_violations(report.code_by_path):
            if found.kind.refuses:
                report.refusals.append(found.message(path))
            else:
                report.warnings.append(found.message(path))
        return Inspection(
            _tidy(report.refusals),
            _tidy(report.warnings),
            tuple(report.added_tests),
            tuple(report.changed_examples),
        )

    def _role(self, path: str) -> FileRole | None:
        if role := self._project.role(path):
            return role
        return FileRole.NAMED_BY_COMMAND if path in self._commands.protected_files else None

    def _find_hard_refusal(self, path: str) -> str | None:
        """Return the refusal for a path that even `--allow-edit` cannot make editable."""
        if reason := unsafe_path_reason(path, self._links):
            return f"{path} {reason}, where no patch may write."
        if self._protected(path):
            return f"{path} matches --protect, so no patch may change it."
        return f"{path} {self._frozen[path]}." if path in self._frozen else None

    def _refusals(self, change: FileChange, patch: Patch, report: _Report) -> Iterator[str]:
        """Yield the refusals for one file's change, and add other results to the report."""
        path = change.path
        if refusal := self._hard_refusal(path):
            yield refusal
            return
        original = self._files.get(path, b"")
        role = self._role(path)
        is_new = path not in self._files
        if is_new:
            is_test = self._project.is_new_test(path, change.apply(b""))
        else:
            is_test = role is FileRole.TESTS
        if self._allowed(path):
            self._report_allowed(change, is_test and is_new, report)
        elif is_binary(original) or any("\0" in h.text for h in change.hunks):
            yield f"{path} is binary, so the change cannot be reviewed; {_remedy(path)}."
        elif is_new and (module := self._project.shadowed_by(path, self._commands.programs)):
            yield f"{path} would be imported in place of the module {module}; {_remedy(path)}."
        elif is_test and change.kind != "delete" and (is_new or path.endswith(".py")):
            yield from self._test_file_refusals(change, original, report)
        elif is_new and self._supports_added_tests(change, patch):
            yield from self._addition_refusals(path, b"", change.apply(b""))
            if path.endswith(".py"):  # Product code could import it too.
                report.code_by_path[path] = analyse_change(original, change)
        elif role:
            yield _protected_message(path, role)
        else:
            yield from self._product_refusals(change, original, report)

    def _product_refusals(
        self, change: FileChange, original: bytes, report: _Report
    ) -> Iterator[str]:
        """Yield the refusals for a change to product code or documentation."""
        path = change.path
        lost_doctest = None
        if path.endswith(".py"):
            report.code_by_path[path] = analyse_change(original, change)
            lost_doctest = report.code_by_path[path].lost_doctest
        elif b">>>" in original and PROSE.match(path):
            data = b"" if change.kind == "delete" else change.apply(original)
            lost_doctest = lost_example_in_text(load_source(original), Source(data))
        if lost_doctest and self.may_run_examples(path):
            yield f"{path} changes the doctest `{lost_doctest}`, which is a test; {_remedy(path)}."
            return
        if lost_doctest:
            report.changed_examples.append((path, lost_doctest))
        yield from self._inline_test_refusals(change, report)
        yield from self._tool_refusals(change, report)

    def may_run_examples(self, path: str) -> bool:
        """Return whether the suite may run the file's examples, which makes them tests."""
        commands = self._commands
        return (
            path in self._collected
            or commands.test is not None  # What a command runs is not known.
            or any("test" in check for check in commands.checks)
            or bool(self._project.in_tests.files_with("doctest"))
        )

    def _report_allowed(self, change: FileChange, is_new_test: bool, report: _Report) -> None:
        """Report on a file that matches `--allow-edit`. The source rules still apply to it."""
        path = change.path
        if is_new_test:
            report.added_tests.append(path)
        elif not self._role(path) and path.endswith(".py"):
            report.code_by_path[path] = analyse_change(self._files.get(path, b""), change)
        elif tools.uncompiled_reason(change, self._commands):
            report.warnings.append(f"{path} was not compiled, unless the tests compile it.")

    def _inline_test_refusals(self, change: FileChange, report: _Report) -> Iterator[str]:
        """Yield refusals for what the change does to tests inside the changed module."""
        path = change.path
        tests = self._project.inline_tests(path)
        if tests is None:
            return
        edits = function_edits(tests.source.data, change)
        if edits is not None and not any(map(tests.may_be_affected_by, edits)):
            return  # Most candidates end here, without their whole file being parsed.
        new = Source(b"" if change.kind == "delete" else change.apply(tests.source.data))
        for what, line in check_inline_tests(tests, new, self._project):
            yield f"{path}:{line} {what}, but this module's tests are protected; {_remedy(path)}."
        test_code = tests.test_statements_in(new)
        if list(map(ast.dump, test_code)) != list(map(ast.dump, tests.statements)):
            report.warnings.append(
                f"{path} gains test code, which is not used to verify the patch."
            )
        # The source rules do not apply to tests, which may use the runner.
        code = report.code_by_path[path]
        test_lines = {line for statement in test_code for line in span(statement)}
        code.before = [found for found in code.before if found.line not in tests.lines]
        code.after = [found for found in code.after if found.line not in test_lines]

    def _tool_refusals(self, change: FileChange, report: _Report) -> Iterator[str]:
        files, commands = self._files, self._commands
        report.warnings += tools.warnings(change, files, commands)
        for problem in tools.refusals(change, files, commands):
            yield f"{problem}; {_remedy(change.path)}."
        if reason := tools.uncompiled_reason(change, commands):
            yield reason

    def _test_file_refusals(
        self, change: FileChange, original: bytes, report: _Report
    ) -> list[str]:
        """Return the refusals for a change to a test file; if none, report it as added tests."""
        path = change.path
        if role := settings_role(path, in_package=True):
            return [_protected_message(path, role)]
        refusals = self._addition_refusals(path, original, change.apply(original))
        if not refusals:
            report.added_tests.append(path)
        return refusals

    def _addition_refusals(self, path: str, original: bytes, data: bytes) -> list[str]:
        if not path.endswith(".py"):
            return []
        return [
            f"{path}:{line} {what}, but a patch may only add tests that do not affect the "
            f"existing ones; {_remedy(path)}."
            for what, line in check_added_tests(load_source(original), Source(data), self._project)
        ]

    def _supports_added_tests(self, change: FileChange, patch: Patch) -> bool:
        """Return whether this new file is test support that only the patch's own tests use."""
        path, name = change.path, name_of(change.path)
        if name.lower() == "conftest.py" or settings_role(path, in_package=False):
            return False
        if not self._project.supports_tests(path):
            return False
        if name == "__init__.py":  # Among existing tests, it would change how they are imported.
            directory = f"{parent_of(path)}/"
            return not any(old.startswith(directory) for old in self._project.test_code)
        word = name.removesuffix(".py")
        tests = (c for c in patch.changes if c is not change and self._project.role(c.path))
        is_used = any(word in hunk.text for test in tests for hunk in test.hunks)
        return is_used and not self._project.in_tests.files_with(word)

    def _new_violations(
        self, code_by_path: dict[str, CodeChange]
    ) -> Iterator[tuple[str, Violation]]:
        """Yield (path, violation) for each violation that the patch introduces.

        Violations are counted over the whole patch, so code may move between functions and files.
        """
        known = Counter(found for code in code_by_path.values() for found in code.before)
        for path, code in code_by_path.items():
            for found in code.after:
                if known[found]:
                    known[found] -= 1
                elif self._applies(found, path):
                    yield path, found

    def _applies(self, found: Violation, path: str) -> bool:
        """Return whether a new violation is really a problem in this file of this project."""
        source = load_source(self._files.get(path, b""))
        match found.kind:
            case ViolationKind.USES_RUNNER:
                return not self._project.works_with_runner(path)
            case ViolationKind.DETECTS_RUNNER:
                return not self._project.ships_plugin(path)
            case ViolationKind.READS_STACK:
                return all(old.kind is not found.kind for old in file_violations(source))
            case ViolationKind.READS_TESTS:
                return self._project.refers_to_tests(str(found.subject), parent_of(path))
        return True


def is_binary(data: bytes) -> bool:
    return b"\0" in data[:_SNIFFED_BYTES]


def _protected_message(path: str, role: FileRole) -> str:
    return f"{path} {_DESCRIPTION_BY_ROLE[role]}, so it is protected; {_remedy(path)}."


def _remedy(path: str) -> str:
    return f"fix the code instead, or pass --allow-edit {quote(path)} if the change is intended"


def without_options(refusals: str) -> str:
    """Remove the advice to pass an option, for a reader that cannot, such as a model."""
    return _OPTION_ADVICE.sub(".", refusals)


def _tidy(messages: list[str]) -> tuple[str, ...]:
    return tuple(map(printable, dict.fromkeys(messages)))[:_MAX_MESSAGES]
