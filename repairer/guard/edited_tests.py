"""Finds what a change does to one test, in its own code and in its helpers and data."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import PurePosixPath

from repairer.guard.assertions import Assertion
from repairer.guard.guard import is_binary
from repairer.guard.parts import DOCTEST, Part, parts_of
from repairer.guard.weakening import (
    ChangedValue,
    Weakening,
    WeakeningKind,
    added_assertions,
    differences,
    pair_up,
    similarity,
    weakenings,
)
from repairer.patch.patch import Files, Patch, split_lines
from repairer.python.source import load_source
from repairer.text import one_line

_RUNS_IMPLICITLY = re.compile(r"(async_?)?(setup|teardown).*", re.IGNORECASE)
_CHANGES_RESULTS = re.compile(r"pytest_(runtest_(makereport|call|protocol|logreport)|pyfunc_call)")
# How alike a deleted and an added test have to be, to count as one that was renamed. Short tests
# of one function are all much alike, so their inputs matter more than their shape.
_SIMILAR_WITH_SAME_INPUTS = 0.3
_SIMILAR_WITHOUT_INPUTS = 0.6
_SIMILAR_WITH_OTHER_INPUTS = 0.85
_MAX_VALUE_CHARS = 200


@dataclass(frozen=True)
class TestFunction:
    """A test without its parameters."""

    path: str
    name: str  # With its classes, as in `TestShop.test_limit`.


@dataclass
class Edits:
    """How the two versions of a test differ. Each finding comes with the path of its file."""

    is_changed: bool = False
    weakenings: list[tuple[str, Weakening]] = field(default_factory=list)
    values: list[tuple[str, ChangedValue]] = field(default_factory=list)


class EditedTests:
    """Compares the tests of two versions of a project, which differ in `paths`. It runs nothing."""

    def __init__(self, before: Files, after: Files, paths: Collection[str]) -> None:
        self.paths = frozenset(paths)
        self._before, self._after = before, after
        self._old = cache(lambda path: _parts(before, path))
        self._new = cache(lambda path: _parts(after, path))
        self._by_short_name = cache(self._index_by_short_name)
        self._implicit_parts = cache(self._find_implicit_parts)
        self._code_paths = sorted(path for path in paths if path.endswith(".py"))

    def old_part(self, test: TestFunction) -> Part | None:
        return _find(self._old(test.path), test.name)

    def new_part(self, test: TestFunction) -> Part | None:
        return _find(self._new(test.path), test.name)

    def is_new_or_changed(self, test: TestFunction) -> bool:
        """Return whether its own code differs. One without a name stands for its whole file."""
        if test.path not in self.paths:
            return False
        old, new = self.old_part(test), self.new_part(test)
        return old is None or new is None or _differ(old, new)

    def successors(
        self, gone: Sequence[TestFunction], added: Sequence[TestFunction]
    ) -> dict[TestFunction, TestFunction]:
        """Return the added test that each one was moved or renamed to, if there is one."""
        found: dict[TestFunction, TestFunction] = {}
        # In rounds, so that a large file which is only moved needs no search for similar code.
        for key in (self._name_and_code, self._code, self._short_name):
            if all(test in found for test in gone):
                return found  # A round parses the file of every added test.
            taken = set(found.values())
            free: dict[object, list[TestFunction]] = {}
            for test in (test for test in added if test not in taken):
                free.setdefault(key(test, self.new_part(test)), []).append(test)
            for test in (test for test in gone if test not in found):
                if same := free.get(key(test, self.old_part(test))):
                    found[test] = same.pop(0)
        taken = set(found.values())
        old = [test for test in gone if test not in found]
        new = [test for test in added if test not in taken]
        return found | dict(pair_up(old, new, self._likeness, _SIMILAR_WITH_SAME_INPUTS)[0])

    def between(self, old_test: TestFunction, new_test: TestFunction) -> Edits:
        """Return the differences between a test and its successor."""
        edits = Edits()
        if old_test.path not in self.paths and not self._code_paths:
            return edits
        old, new = self.old_part(old_test), self.new_part(new_test)
        if old is None or new is None:
            return edits
        self._compare(new_test.path, old, new, edits)
        if old.name.startswith(DOCTEST):
            return edits  # The rest of its module is the code under test.
        for path, used in self._used_by(old_test.path, old):
            path = new_test.path if path == old_test.path else path
            if now := self._new(path).get(used.name):
                self._compare(path, used, now, edits)
        return edits

    def in_files(self, paths: Collection[str]) -> Edits:
        """Return all the differences in these files, for a test whose code is not known."""
        edits = Edits(is_changed=bool(paths))
        for path in sorted(set(paths).intersection(self._code_paths)):
            for name, old in self._old(path).items():
                if new := self._new(path).get(name):
                    self._compare(path, old, new, edits)
                elif not self.is_checked_elsewhere(old):
                    removed = Weakening(name, 0, WeakeningKind.REMOVED, f"{name} is removed")
                    edits.weakenings.append((path, removed))
        return edits

    def is_checked_elsewhere(self, old: Part) -> bool:
        """Return whether each of its assertions has moved to another test or helper."""
        return self._moved.issuperset(old.assertions)

    def data_values(self, clues: str) -> list[tuple[str, ChangedValue]]:
        """Return the changed lines of the data files that `clues` name, or else of all of them."""
        paths = sorted(self.paths.difference(self._code_paths))
        named = [path for path in paths if PurePosixPath(path).stem in clues]
        return [(path, value) for path in named or paths for value in self._changed_lines(path)]

    @cached_property
    def result_hooks(self) -> list[tuple[str, Weakening]]:
        """The new or changed hooks with which a plugin can turn a failure into a pass."""
        found = []
        for path in self._code_paths:
            for name, part in self._new(path).items():
                old = self._old(path).get(name)
                if _CHANGES_RESULTS.fullmatch(part.short_name) and (not old or _differ(old, part)):
                    text = f"the hook {name} in {path} can change its result"
                    found.append((path, Weakening(name, part.line, WeakeningKind.SWALLOWED, text)))
        return found

    def _compare(self, path: str, old: Part, new: Part, edits: Edits) -> None:
        if _differ(old, new):
            edits.is_changed = True
            edits.weakenings += [(path, each) for each in weakenings(old, new, self._moved)]
            edits.values += [(path, each) for each in differences(old, new)]

    def _used_by(self, path: str, test: Part) -> Iterator[tuple[str, Part]]:
        """Yield the fixtures, helpers and constants that an old test uses, directly or not."""
        owner = test.name.rpartition(".")[0]
        implicit = [
            p for p in self._implicit_parts(path) if p.name.rpartition(".")[0] in (owner, "")
        ]
        pending = [(path, part) for part in (test, *implicit)]
        seen = {part for _, part in pending}
        while pending:
            place, part = pending.pop()
            if part is not test:
                yield place, part
            for word in sorted(part.words):
                for other in self._definitions_of(word, place, owner):
                    if other[1] not in seen:
                        seen.add(other[1])
                        pending.append(other)

    def _definitions_of(self, word: str, path: str, owner: str) -> list[tuple[str, Part]]:
        own = [(path, part) for part in self._by_short_name(path).get(word, ())]
        own = [each for each in own if each[1].name == f"{owner}.{word}"] or own
        if own and not any(part.is_import for _, part in own):
            return own
        return own + [each for each in self._shared.get(word, ()) if each[0] != path]

    @cached_property
    def _shared(self) -> dict[str, list[tuple[str, Part]]]:
        """What the changed files define for other files to use, by name."""
        found: dict[str, list[tuple[str, Part]]] = {}
        for path in self._code_paths:
            for part in self._old(path).values():
                if not part.is_import and not part.short_name.startswith("test_"):
                    found.setdefault(part.short_name, []).append((path, part))
        return found

    def _index_by_short_name(self, path: str) -> dict[str, list[Part]]:
        found: dict[str, list[Part]] = {}
        for part in self._old(path).values():
            found.setdefault(part.short_name, []).append(part)
        return found

    def _find_implicit_parts(self, path: str) -> list[Part]:
        return [
            part
            for part in self._old(path).values()
            if part.is_function
            and (_RUNS_IMPLICITLY.fullmatch(part.short_name) or "autouse" in part.words)
        ]

    @cached_property
    def _moved(self) -> set[Assertion]:
        """The assertions that are in a part which did not have them."""
        return {
            assertion
            for path in self.paths
            for assertion in added_assertions(self._old(path).values(), self._new(path).values())
        }

    def _changed_lines(self, path: str) -> Iterator[ChangedValue]:
        old, new = self._before.get(path), self._after.get(path, b"")
        if old is None:
            return
        if is_binary(old) or is_binary(new):
            yield ChangedValue(path, 0, f"{path}, {len(old):,} bytes", f"{len(new):,} bytes")
            return
        for _, hunk in Patch.between({path: old}, {path: new}).hunks:
            lost = b"".join(split_lines(old)[hunk.start : hunk.stop]).decode(errors="replace")
            shown = (one_line(text, _MAX_VALUE_CHARS) for text in (lost, hunk.text))
            yield ChangedValue(path, hunk.start + 1, *shown)

    def _likeness(self, old_test: TestFunction, new_test: TestFunction) -> float:
        old, new = self.old_part(old_test), self.new_part(new_test)
        if old is None or new is None:
            return 0.0
        least = _SIMILAR_WITH_SAME_INPUTS if old.inputs else _SIMILAR_WITHOUT_INPUTS
        if not old.inputs <= new.literals:
            least = _SIMILAR_WITH_OTHER_INPUTS
        found = similarity(old.code, new.code)
        return found if found >= least else 0.0

    @staticmethod
    def _name_and_code(test: TestFunction, part: Part | None) -> object:
        return test.name, part and part.code

    @staticmethod
    def _code(test: TestFunction, part: Part | None) -> object:
        return part.code if part else object()

    @staticmethod
    def _short_name(test: TestFunction, part: Part | None) -> object:
        return test.name.rpartition(".")[2] or object()


def _parts(files: Files, path: str) -> dict[str, Part]:
    data = files.get(path, b"")
    return parts_of(load_source(data)) if path.endswith(".py") or b">>>" in data else {}


def _find(parts: dict[str, Part], name: str) -> Part | None:
    """Return the part that defines the test: a function, an inherited method or a docstring."""
    if not name or name in parts:
        return parts.get(name)
    pieces = name.split(".")
    # A doctest's name begins with its module's.
    owners = (DOCTEST + ".".join(pieces[start:]) for start in range(1, len(pieces)))
    if doctest := next((parts[owner] for owner in owners if owner in parts), None):
        return doctest
    methods = (p for p in parts.values() if p.is_function and p.short_name == pieces[-1])
    return next(methods, parts.get(DOCTEST))


def _differ(old: Part, new: Part) -> bool:
    return (old.code, old.cases, old.skips) != (new.code, new.cases, new.skips)
