"""Decides, without running it, whether a patch changes the code or its judge."""

import ast
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from shlex import quote

from repairer.guard import paths, tools
from repairer.guard.added_tests import inline_objections, objections
from repairer.guard.commands import Commands
from repairer.guard.doctests import lost_from_text
from repairer.guard.files import HOLDS_TESTS, ProjectFiles
from repairer.guard.findings import Violation, ViolationKind
from repairer.guard.inline_tests import lines_of
from repairer.guard.overfitting import SuiteInputs
from repairer.guard.paths import escape, matcher, name_of, parent_of
from repairer.guard.source_changes import CodeChange, file_findings, read_change
from repairer.patch.patch import FileChange, Files, Patch
from repairer.python.source import Source, function_edits, load_source
from repairer.text import printable

# Git calls a file binary if it has a NUL this early.
_SNIFFED_BYTES = 8000
# Whatever is wrong beyond these, a reader has enough to go on.
_MOST_SENTENCES = 20
_ONLY_PYTEST = Commands()


@dataclass(frozen=True)
class Inspection:
    refusals: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    added_tests: tuple[str, ...] = ()


@dataclass
class _Notes:
    refusals: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    added_tests: list[str] = field(default_factory=list)
    code_by_path: dict[str, CodeChange] = field(default_factory=dict)


class Guard:
    """Safe to share between threads: all its state is caches of facts about the snapshot."""

    def __init__(
        self,
        files: Files,
        *,
        test_files: Collection[str] = (),
        test_ids: Collection[str] = (),
        plugin_files: Collection[str] = (),
        links: Collection[str] = (),
        allow_edit: Sequence[str] = (),
        protect: Sequence[str] = (),
        commands: Commands = _ONLY_PYTEST,
        frozen: Mapping[str, str] | None = None,  # Why each of these paths may never change.
    ) -> None:
        self._commands, self._frozen = commands, frozen or {}
        self._files = files
        self._layout = ProjectFiles(files, test_files, plugin_files, test_ids)
        self._inputs = SuiteInputs(files, self._layout)
        self._links = frozenset(link.lower() for link in links)
        self._allowed = cache(matcher(allow_edit, "--allow-edit"))
        self._protected = matcher(protect, "--protect")
        self._barrier = cache(self._find_barrier)

    def editable(self, path: str) -> bool:
        """Whether a patch may change this existing file, beyond adding tests to it."""
        return not self._barrier(path) and (self._allowed(path) or not self._role(path))

    def why_protected(self, path: str) -> str | None:
        """Returns a sentence that says why the file is not editable, or None if it is."""
        if barrier := self._barrier(path):
            return barrier
        role = self._role(path)
        return _judges(path, role) if role and not self._allowed(path) else None

    def is_test_code(self, path: str) -> bool:
        """Whether the file holds only tests, or their fixtures, helpers or data."""
        layout = self._layout
        if layout.inline_tests(path):
            return False
        return path in layout.test_code or layout.is_test(path) or layout.supports_tests(path)

    def test_lines(self, files: Files) -> Callable[[str], frozenset[int]]:
        """Returns a look-up of the protected lines in each editable module of patched `files`."""

        @cache
        def lines_in(path: str) -> frozenset[int]:
            if self._allowed(path) or not self._layout.inline_tests(path):
                return frozenset()
            return self._layout.tests_in(path, load_source(files[path])).lines

        return lines_in

    @property
    def tests(self) -> list[str]:
        return sorted(filter(self._layout.is_test, self._files))

    def inspect(self, patch: Patch) -> Inspection:
        notes = _Notes()
        for change in patch.changes:
            try:
                notes.refusals += self._refusals(change, patch, notes)
            except RecursionError:
                notes.refusals.append(f"{change.path} is nested too deeply to be checked.")
        for path, found in self._new_findings(notes.code_by_path):
            (notes.refusals if found.kind.refuses else notes.warnings).append(found.sentence(path))
        return Inspection(_tidy(notes.refusals), _tidy(notes.warnings), tuple(notes.added_tests))

    def _role(self, path: str) -> str | None:
        in_command = (
            "is named by a command that is run" if path in self._commands.own_files else None
        )
        return self._layout.role(path) or in_command

    def _find_barrier(self, path: str) -> str | None:
        """What `--allow-edit` cannot lift."""
        if way_out := escape(path, self._links):
            return f"{path} {way_out}, where no patch may write."
        if self._protected(path):
            return f"{path} matches --protect, so no patch may change it."
        return f"{path} {self._frozen[path]}." if path in self._frozen else None

    def _refusals(self, change: FileChange, patch: Patch, notes: _Notes) -> Iterator[str]:
        path = change.path
        if barrier := self._barrier(path):
            yield barrier
            return
        original = self._files.get(path, b"")
        role = self._role(path)
        is_new = path not in self._files
        is_test = (
            self._layout.is_new_test(path, change.apply(b"")) if is_new else role == HOLDS_TESTS
        )
        if self._allowed(path):
            if is_test and is_new:
                notes.added_tests.append(path)
            elif not role and path.endswith(".py"):
                notes.code_by_path[path] = read_change(original, change)
            elif tools.unbuilt(change, self._commands):
                notes.warnings.append(f"{path} was not compiled, unless the tests did that.")
        elif b"\0" in original[:_SNIFFED_BYTES] or any("\0" in h.text for h in change.hunks):
            yield f"{path} is binary, so the change cannot be reviewed; {_remedy(path)}."
        elif is_new and (module := self._layout.shadowed_by(path, self._commands.programs)):
            yield f"{path} would be imported in place of the module {module}; {_remedy(path)}."
        elif is_test and change.kind != "delete" and (is_new or path.endswith(".py")):
            yield from self._as_added_tests(change, original, notes)
        elif is_new and self._serves_added_tests(change, patch):
            yield from self._objections(path, b"", change.apply(b""))
            self._read_source(change, original, notes)  # The product could import it too.
        elif role:
            yield _judges(path, role)
        elif lost := self._read_source(change, original, notes):
            yield f"{path} changes the doctest `{lost}`, which is a test; {_remedy(path)}."
        else:
            yield from self._spare_inline_tests(change, notes)
            yield from self._tooling(change, notes)

    def _spare_inline_tests(self, change: FileChange, notes: _Notes) -> Iterator[str]:
        """Yields refusals for what the change does to tests that stand in the changed module."""
        path, tests = change.path, self._layout.inline_tests(change.path)
        if tests is None:
            return
        edits = function_edits(tests.source.data, change)
        if edits is not None and not any(
            edit.old.first_line in tests.lines
            or not edit.keeps_head
            or tests.newly_used([edit.old.node], [edit.new_node])
            for edit in edits
        ):
            return  # Most candidates end here, without their whole file being parsed.
        new = Source(b"" if change.kind == "delete" else change.apply(tests.source.data))
        for what, line in inline_objections(tests, new, self._layout):
            yield f"{path}:{line} {what}, but this module's tests are protected; {_remedy(path)}."
        test_code = tests.counterparts(new)
        if list(map(ast.dump, test_code)) != list(map(ast.dump, tests.statements)):
            notes.warnings.append(f"{path} gains test code, which does not count for this patch.")
        # The rules for source code are not for tests, which may use the runner.
        code = notes.code_by_path[path]
        test_lines = {line for statement in test_code for line in lines_of(statement)}
        code.before = [found for found in code.before if found.line not in tests.lines]
        code.after = [found for found in code.after if found.line not in test_lines]

    def _tooling(self, change: FileChange, notes: _Notes) -> Iterator[str]:
        files, commands = self._files, self._commands
        notes.warnings += tools.warnings(change, files, commands)
        yield from (
            f"{o}; {_remedy(change.path)}." for o in tools.objections(change, files, commands)
        )
        yield from filter(None, [tools.unbuilt(change, commands)])

    def _read_source(self, change: FileChange, original: bytes, notes: _Notes) -> str | None:
        """Notes what the rules find in product code, and gives any doctest that it loses."""
        if change.path.endswith(".py"):
            code = notes.code_by_path[change.path] = read_change(original, change)
            return code.lost_doctest
        if b">>>" in original and paths.PROSE.match(change.path):
            data = b"" if change.kind == "delete" else change.apply(original)
            return lost_from_text(load_source(original), Source(data))
        return None

    def _as_added_tests(self, change: FileChange, original: bytes, notes: _Notes) -> list[str]:
        path = change.path
        if role := paths.settings_role(path, in_package=True):
            return [_judges(path, role)]
        refusals = self._objections(path, original, change.apply(original))
        if not refusals:
            notes.added_tests.append(path)
        return refusals

    def _objections(self, path: str, original: bytes, data: bytes) -> list[str]:
        if not path.endswith(".py"):
            return []
        return [
            f"{path}:{line} {what}, but a patch may only add tests that leave the others as they "
            f"are; {_remedy(path)}."
            for what, line in objections(load_source(original), Source(data), self._layout)
        ]

    def _serves_added_tests(self, change: FileChange, patch: Patch) -> bool:
        """Whether a new file among the tests is one that only the patch's own tests ask for."""
        path, name = change.path, name_of(change.path)
        if name.lower() == "conftest.py" or paths.settings_role(path, in_package=False):
            return False
        if not self._layout.supports_tests(path):
            return False
        if name == "__init__.py":  # Among existing tests, it would change how they are imported.
            directory = f"{parent_of(path)}/"
            return not any(old.startswith(directory) for old in self._layout.test_code)
        word = name.removesuffix(".py")
        tests = (c for c in patch.changes if c is not change and self._layout.role(c.path))
        asked_for = any(word in hunk.text for test in tests for hunk in test.hunks)
        return asked_for and not self._layout.in_tests.holders(word)

    def _new_findings(self, code_by_path: dict[str, CodeChange]) -> Iterator[tuple[str, Violation]]:
        """Counted over the whole patch, so that code may move between functions and files."""
        known = Counter(found for code in code_by_path.values() for found in code.before)
        for path, code in code_by_path.items():
            for found in code.after:
                if known[found]:
                    known[found] -= 1
                elif self._counts(found, path, code):
                    yield path, found

    def _counts(self, found: Violation, path: str, code: CodeChange) -> bool:
        """Whether a new finding is out of place in this file of this project."""
        source = load_source(self._files.get(path, b""))
        match found.kind:
            case ViolationKind.USES_RUNNER:
                return not self._layout.works_with_runner(path)
            case ViolationKind.DETECTS_RUNNER:
                return not self._layout.ships_plugin(path)
            case ViolationKind.READS_STACK:
                return all(old.kind is not found.kind for old in file_findings(source))
            case ViolationKind.READS_TESTS:
                return self._layout.is_test_material(str(found.subject), parent_of(path))
            case ViolationKind.SPECIAL_CASE:
                # Correcting the constant in a branch that was there already singles nothing out.
                old, new = (
                    [f.kind for f in fs].count(found.kind) for fs in (code.before, code.after)
                )
                return new > old and self._inputs.include(found.subject, source)
        return True


def _judges(path: str, role: str) -> str:
    return f"{path} {role}, so it is part of what judges a patch; {_remedy(path)}."


def _remedy(path: str) -> str:
    return f"fix the code instead, or pass --allow-edit {quote(path)} if this change is meant"


def _tidy(sentences: list[str]) -> tuple[str, ...]:
    return tuple(map(printable, dict.fromkeys(sentences)))[:_MOST_SENTENCES]
