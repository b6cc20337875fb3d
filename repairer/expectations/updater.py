"""Updates failing tests' expected values and snapshots, and keeps only what can be trusted.

An update stays if the test then passes, passes again when repeated, fails on the earlier commit,
checks no less than before, and breaks no other test. Each test whose update falls short is taken
out, and the patch is built and checked again without it.
"""

import ast
import logging
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import pairwise
from pathlib import Path
from typing import Any

from repairer.expectations.doctests import with_docstrings_of
from repairer.expectations.recording import (
    MismatchCollector,
    Recording,
    is_assertion_failure,
    is_specific_to_run,
)
from repairer.expectations.table import rows_of_patch, rows_of_updates
from repairer.guard.guard import Guard
from repairer.guard.weakening import find_weakenings
from repairer.patch.patch import Patch, PatchedFiles
from repairer.propose.templates.rewriting import Span, apply_spans
from repairer.python.source import Source, load_source
from repairer.record.changes import ChangedExpectation
from repairer.verification.baseline import Baseline
from repairer.verification.execution import Outcomes, run_selected
from repairer.verification.ids import TestIndex, function_of, without_checks
from repairer.verification.suite import Suite
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.client import Contents
from repairer_sandboxes.guest.requests import SNAPSHOT_PLUGINS
from repairer_sandboxes.messages import Failure, Frame, Mode, TestId

_log = logging.getLogger(__name__)

_REPEATS = 3
_REPEAT_SECONDS = 3.0  # No further repeat starts after this.
_SYRUPY_ENTRY = re.compile(rb"^# name: .*", re.MULTILINE)


class Obstacle(Enum):
    """Why a test still fails after the update."""

    # These are bugs in the code.
    RAISES = auto()
    VARIES = auto()
    SAME_BEFORE = auto()  # The earlier commit gives the same value, so the change did not cause it.
    # With these the test is out of date, and only a person can update it.
    NOT_A_VALUE = auto()
    SHARED = auto()
    WEAKENS = auto()
    PROTECTED = auto()
    UNFINISHED = auto()

    @property
    def is_bug(self) -> bool:
        return self in (Obstacle.RAISES, Obstacle.VARIES, Obstacle.SAME_BEFORE)


@dataclass(frozen=True)
class TestUpdate:
    """The changes to the tests, and what they leave."""

    patch: Patch
    rows: tuple[ChangedExpectation, ...]
    passing: tuple[TestId, ...]  # The tests that pass with the patch, and did not without it.
    never_passed: tuple[TestId, ...]  # Those of them that did not pass on the earlier commit.
    obstacle_by_test: Mapping[TestId, Obstacle]
    has_earlier_commit: bool
    calls: Patch  # The part of the patch that follows renames.


@dataclass(frozen=True)
class _Draft:
    patch: Patch
    rows: tuple[ChangedExpectation, ...]


class FaultyCalls(Exception):
    """The patch that was given to start from fails a check. The message says which."""


class TestUpdater:
    """Updates the baseline's targets.

    `calls` is a patch to start from, which follows renames in the tests. `earlier` holds the
    contents that turn the snapshot into the commit before the change, if there is one.
    """

    def __init__(
        self,
        suite: Suite,
        root: Path,
        baseline: Baseline,
        guard: Guard,
        earlier: Contents | None,
        calls: Patch,
        cancel: Cancel,
    ) -> None:
        self._suite = suite
        self._original = suite.pool.project.files
        self._root = str(root)
        self._baseline = baseline
        self._guard = guard
        self._earlier = earlier
        self._calls = calls
        self._cancel = cancel
        self._files = PatchedFiles(self._original, calls)
        self._index = baseline.test_index
        self._recordings: dict[TestId, Recording] = {}
        loaded = {name.partition(".")[0] for name in baseline.loaded_modules.standard_modules}
        self._has_snapshot_plugin = not loaded.isdisjoint(SNAPSHOT_PLUGINS)

    def update(self) -> TestUpdate:
        """Return the update. Raises FaultyCalls."""
        failing = self._failing_tests()
        contents = self._calls.contents(self._original)
        is_test_code = self._guard.is_test_code
        collector = MismatchCollector(self._files, contents, self._root, is_test_code, self._run)
        self._recordings = collector.record(
            failing, self._files_run_by(failing), self._functions_run_by(failing)
        )

        obstacle_by_test: dict[TestId, Obstacle] = {}
        tests = [test for test in failing if self._may_change(test)]
        while True:
            if not (refused := self._conflicts(tests)):
                draft = self._draft(tests)
                outcomes = self._run_with_neighbours(failing, draft.patch)
                passing = list(filter(outcomes.passed, failing))
                refused = self._refusals(tests, draft.patch, outcomes, passing)
            if not refused:
                break
            _log.debug("Not updating %s", refused)
            obstacle_by_test |= refused
            tests = [test for test in tests if test not in refused]

        if self._calls and not passing:
            raise FaultyCalls("No test passes with the edits.")
        left = {
            t: obstacle_by_test.get(t) or self._obstacle(t) for t in failing if t not in passing
        }
        passed_before = self._passing_earlier(passing, Patch())
        never_passed = [t for t in passing if t not in passed_before and self._earlier is not None]
        return TestUpdate(
            draft.patch,
            draft.rows,
            tuple(passing),
            tuple(never_passed),
            left,
            self._earlier is not None,
            self._calls,
        )

    def _failing_tests(self) -> list[TestId]:
        """Return the targets, with the tests in any file that imports only thanks to `calls`."""
        targets = without_checks(self._baseline.targets)
        if not self._calls:
            return targets
        outcomes = self._run(targets, self._calls.contents(self._original), Mode.UNCOLLECTED_FORK)
        if outcomes.first.collection:
            self._index = TestIndex(outcomes.first.collection)
        inside = ([r for r in outcomes.within(t) if r.outcome != "skipped"] for t in targets)
        return list(dict.fromkeys(report.id for reports in inside for report in reports))

    def _files_run_by(self, tests: Iterable[TestId]) -> list[str]:
        paths = set()
        for test in tests:
            paths.add(self._index.path_of(test))
            if report := self._baseline.reports.get(test):
                paths.update(report.lines)
            paths.update(frame.path for frame in self._frames(test))
        return sorted(paths)

    def _functions_run_by(self, tests: Sequence[TestId]) -> set[str]:
        """Return the names of the tests' functions, and of those in which they failed."""
        own = {function_of(test).rpartition("::")[2] for test in tests}
        return own | {frame.function for test in tests for frame in self._frames(test)}

    def _failure(self, test: TestId) -> Failure | None:
        report = self._baseline.reports.get(test)
        return report.failure if report else None

    def _frames(self, test: TestId) -> Sequence[Frame]:
        failure = self._failure(test)
        return failure.frames if failure else ()

    def _may_change(self, test: TestId) -> bool:
        return bool(self._recordings[test].updates) or self._may_have_snapshot(test)

    def _may_have_snapshot(self, test: TestId) -> bool:
        recording = self._recordings[test]
        return self._has_snapshot_plugin and recording.has_other_mismatch and not recording.varies

    def _obstacle(self, test: TestId) -> Obstacle:
        """Return why a test fails even with every edit that was found for it."""
        recording = self._recordings[test]
        if recording.is_unfinished and is_assertion_failure(self._failure(test)):
            return Obstacle.UNFINISHED
        if recording.varies:
            return Obstacle.VARIES
        return Obstacle.RAISES if recording.raises else Obstacle.NOT_A_VALUE

    # Building the patch

    def _spans_by_path(self, tests: Iterable[TestId]) -> dict[str, dict[Span, list[TestId]]]:
        """Return each file's distinct edits, with the tests that need them."""
        found: dict[str, dict[Span, list[TestId]]] = defaultdict(lambda: defaultdict(list))
        for test in tests:
            for update in self._recordings[test].updates:
                for path, span in update.edits:
                    found[path][span].append(test)
        return found

    def _conflicts(self, tests: Sequence[TestId]) -> dict[TestId, Obstacle]:
        """Return the tests whose edits overlap with others, or are in a protected file."""
        found: dict[TestId, Obstacle] = {}
        for path, tests_by_span in self._spans_by_path(tests).items():
            for one, other in pairwise(sorted(tests_by_span)):
                if other.start < one.stop or other[:2] == one[:2]:
                    found |= dict.fromkeys(
                        tests_by_span[one] + tests_by_span[other], Obstacle.SHARED
                    )
            if not self._guard.may_hold_expectations(path):
                found |= {t: Obstacle.PROTECTED for each in tests_by_span.values() for t in each}
        return found

    def _draft(self, tests: Sequence[TestId]) -> _Draft:
        """Return the patch with these tests' edits and snapshots."""
        spans_by_path = {path: sorted(spans) for path, spans in self._spans_by_path(tests).items()}
        edited = {}
        for path, spans in spans_by_path.items():
            source = load_source(self._files[path])
            text = apply_spans(source.text, spans)
            edited[path] = text.encode(source.encoding, errors="backslashreplace")
        files = PatchedFiles(self._original, self._files.edited(edited))
        snapshots = self._updated_snapshots(list(filter(self._may_have_snapshot, tests)), files)
        updates = [(test, update) for test in tests for update in self._recordings[test].updates]
        rows = (
            *rows_of_patch(self._calls, self._original),
            *rows_of_updates(updates, self._files, spans_by_path),
            *rows_of_patch(Patch.between(files, snapshots), files),
        )
        contents = files.edited(snapshots).contents(self._original)
        code = {path: data for path, data in contents.items() if path.endswith(".py")}
        formatted = self._suite.formatter.formatted(code, self._cancel)
        return _Draft(Patch.between(self._original, {**contents, **formatted}), rows)

    def _updated_snapshots(self, tests: Sequence[TestId], files: PatchedFiles) -> dict[str, bytes]:
        """Run the snapshot plugins' own update on these tests, and return the files they write."""
        if not tests:
            return {}
        contents = files.patch.contents(self._original)
        outcomes = self._run(tests, contents, Mode.NEW_PROCESS, update_snapshots=True)
        written = {}
        for path, text in outcomes.last.snapshot_files.items():
            old = files.get(path, b"")
            if b"\r\n" in old:  # The plugins write the sandbox's line endings.
                text = re.sub(r"\r?\n", "\r\n", text)
            written[path] = text.encode()
        return written

    # Checking it

    def _refusals(
        self, tests: Sequence[TestId], patch: Patch, outcomes: Outcomes, passing: list[TestId]
    ) -> dict[TestId, Obstacle]:
        """Return the tests whose updates fail the first check that any fails."""
        if obstacle := self._fault_in(patch):
            return self._blame(tests, obstacle, lambda other: self._fault_in(other) is not None)
        # An update stays in a test that then runs into a bug.
        if still_failing := [t for t in tests if t not in passing and not self._obstacle(t).is_bug]:
            return {test: self._obstacle(test) for test in still_failing}
        neighbours = [test for test in self._neighbours(patch) if not outcomes.passed(test)]
        if broken := self._broken_by(patch, neighbours):
            return self._blame(
                tests, Obstacle.SHARED, lambda other: bool(self._broken_by(other, broken))
            )
        refused = dict.fromkeys(
            self._passing_earlier([*tests, *passing], patch), Obstacle.SAME_BEFORE
        )
        refused = refused or dict.fromkeys(self._unsteady(passing, patch), Obstacle.VARIES)
        if self._calls and not refused.keys() <= set(tests):
            raise FaultyCalls("An edited test passes without the change too, or only at times.")
        return {test: obstacle for test, obstacle in refused.items() if test in tests}

    def _blame(
        self, tests: Sequence[TestId], obstacle: Obstacle, is_faulty: Callable[[Patch], bool]
    ) -> dict[TestId, Obstacle]:
        """Find by bisection the tests whose updates make a patch faulty."""
        if self._calls and is_faulty(self._calls):
            raise FaultyCalls("The edits weaken or break a test, or change a protected file.")

        def culprits(suspects: Sequence[TestId]) -> Sequence[TestId]:
            if len(suspects) <= 1:
                return suspects
            middle = len(suspects) // 2
            halves = (suspects[:middle], suspects[middle:])
            faulty = [half for half in halves if is_faulty(self._draft(half).patch)]
            return [test for half in faulty for test in culprits(half)] or suspects

        return dict.fromkeys(culprits(tests), obstacle)

    def _fault_in(self, patch: Patch) -> Obstacle | None:
        """Return what rules the patch out without running it."""
        for path, data in patch.contents(self._original).items():
            if not self._guard.may_hold_expectations(path):
                return Obstacle.PROTECTED
            old = self._original.get(path, b"")
            if data is None or _checks_less(path, old, data):
                return Obstacle.WEAKENS
            old_text, new_text = (each.decode(errors="replace") for each in (old, data))
            if is_specific_to_run(old_text, new_text, self._root):
                return Obstacle.VARIES
        return None

    def _neighbours(self, patch: Patch) -> list[TestId]:
        """Return the passing tests that may share an expected value with an updated one."""
        passing, path_of = without_checks(self._baseline.passing), self._baseline.test_index.path_of
        with_tests = set(self._baseline.collection.files.values())
        if any(path.endswith(".py") and path not in with_tests for path in patch.paths):
            return passing  # Any test may import a helper.
        return [test for test in passing if path_of(test) in patch.paths]

    def _run_with_neighbours(self, tests: Sequence[TestId], patch: Patch) -> Outcomes:
        contents = patch.contents(self._original)
        return self._run(
            [*tests, *self._neighbours(patch)], contents, Mode.NEW_PROCESS, hash_seed=2
        )

    def _broken_by(self, patch: Patch, tests: Sequence[TestId]) -> list[TestId]:
        """Return those of the tests that fail with the patch, and pass without it."""
        if not tests:
            return []
        without = self._run(tests, {}, Mode.UNCOLLECTED_FORK)
        patched = self._run(tests, patch.contents(self._original), Mode.UNCOLLECTED_FORK)
        return [test for test in tests if without.passed(test) and not patched.passed(test)]

    def _unsteady(self, tests: Sequence[TestId], patch: Patch) -> list[TestId]:
        """Repeat the tests a few times, and return any that fail."""
        deadline = time.monotonic() + _REPEAT_SECONDS
        for _ in range(_REPEATS):
            if not tests or time.monotonic() > deadline:
                break
            outcomes = self._run(tests, patch.contents(self._original), Mode.UNCOLLECTED_FORK)
            if failed := [test for test in tests if not outcomes.passed(test)]:
                return failed
        return []

    def _passing_earlier(self, tests: Sequence[TestId], patch: Patch) -> list[TestId]:
        """Return the tests that pass on the earlier commit's code, as the patch leaves them."""
        if self._earlier is None or not tests:
            return []
        is_test_code = self._guard.is_test_code
        contents = {path: data for path, data in self._earlier.items() if not is_test_code(path)}
        for path, data in patch.contents(self._original).items():
            if path not in contents or not path.endswith(".py"):
                contents[path] = data
            elif data and (old := contents[path]):  # A module with doctests.
                contents[path] = with_docstrings_of(Source(old), Source(data))
        outcomes = self._run(tests, contents, Mode.UNCOLLECTED_FORK)
        return list(filter(outcomes.passed, tests))

    def _run(
        self, tests: Sequence[TestId], contents: Contents, mode: Mode, **options: Any
    ) -> Outcomes:
        selected = self._index.in_order(self._baseline.with_prerequisites(tests))
        limits = dict.fromkeys(selected, self._suite.test_timeout)
        return run_selected(
            self._suite,
            self._baseline,
            limits,
            contents,
            self._cancel,
            mode,
            index=self._index,
            **options,
        )


def _checks_less(path: str, old: bytes, new: bytes) -> bool:
    """Return whether the new version of a test file or a snapshot file is weaker."""
    if not set(_SYRUPY_ENTRY.findall(old)) <= set(_SYRUPY_ENTRY.findall(new)):
        return True
    if not path.endswith(".py") and b">>>" not in old:
        return False
    before, after = load_source(old), load_source(new)
    # inline-snapshot also makes `x <= snapshot(5)` and `x in snapshot([...])` hold, by widening.
    has_moved_bound = list(_snapshot_bounds(before)) != list(_snapshot_bounds(after))
    return has_moved_bound or bool(find_weakenings(before, after))


def _snapshot_bounds(source: Source) -> Iterator[str]:
    for node in ast.walk(source.tree) if source.tree else ():
        if isinstance(node, ast.Compare) and not isinstance(node.ops[0], ast.Eq):
            for operand in (node.left, *node.comparators):
                if isinstance(operand, ast.Call) and ast.unparse(operand.func) == "snapshot":
                    yield ast.dump(operand)
