"""Judges a change's edits to the tests by what they do.

Each test has up to four results: its old and its new version, on the old and on the new code. An
edit is a problem only if the old version fails on the new code, and the new version hides that.
"""

import keyword
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from repairer.guard.change import SplitChange
from repairer.guard.edited_tests import EditedTests, Edits, TestFunction
from repairer.guard.files import SOURCE_CODE, name_of
from repairer.guard.guard import Guard
from repairer.guard.scope import BUILTINS
from repairer.guard.weakening import ChangedValue, Weakening, WeakeningKind
from repairer.patch.patch import PatchedFiles, split_lines
from repairer.record.changes import ChangedExpectation, EditKind, TestEdit
from repairer.text import count, one_line
from repairer.verification.baseline import Baseline, overlaps
from repairer.verification.execution import Outcomes
from repairer.verification.ids import TestIndex, collectors, function_of, is_command, name_part
from repairer.verification.old_tests import OldTests
from repairer_sandboxes.messages import Collection, TestId, TestReport

_MAX_VALUES = 10  # Of one test.
_WORD = re.compile(r"[A-Za-z_]\w+")
_NOT_RUNNING = ("skipped", "xfailed")

_Cases = dict[TestId, TestReport]


@dataclass
class JudgedEdits:
    """What a change does to the tests."""

    edits: list[TestEdit] = field(default_factory=list)
    expectations: list[ChangedExpectation] = field(default_factory=list)
    # The accepted edits that still lower the confidence.
    doubtful: list[TestEdit] = field(default_factory=list)
    # The tests that go with the code which made them, such as a deleted function's doctest.
    vanished: list[TestId] = field(default_factory=list)

    @property
    def rejected(self) -> list[TestEdit]:
        return [edit for edit in self.edits if not edit.accepted]


def as_function(test: TestId, index: TestIndex) -> TestFunction:
    return TestFunction(index.path_of(test), name_part(function_of(test)).replace("::", "."))


@dataclass(frozen=True)
class _Versions:
    """An old test function with its successor, and the results of both on the new code."""

    name: TestId
    old: TestFunction
    old_cases: _Cases
    new: TestFunction | None
    new_cases: _Cases

    def successors_of(self, cases: Iterable[TestId]) -> list[TestId]:
        """Return the new cases that take the place of these old ones."""
        new_by_parameters = {_parameters(test): test for test in self.new_cases}
        wanted = set(map(_parameters, cases))
        if not wanted.issubset(new_by_parameters):
            wanted |= new_by_parameters.keys() - set(map(_parameters, self.old_cases))
        return [test for parameters, test in new_by_parameters.items() if parameters in wanted]


class EditJudge:
    """Judges the edits of one change. `baseline` has the new tests' results on the old code."""

    def __init__(
        self,
        change: SplitChange,
        edited: EditedTests,
        baseline: Baseline,
        old: OldTests,
        new: Outcomes,
        update_tests: bool,
        guard: Guard,
    ) -> None:
        self._change = change
        self._edited = edited
        self._baseline = baseline
        self._old = old
        self._new = new
        self._update_tests = update_tests
        self._guard = guard
        self._new_index = TestIndex(new.first.collection or Collection())
        self._judged = JudgedEdits()

    def judge(self) -> JudgedEdits:
        old = _by_function(self._old.on_new_code, self._old.index)
        new = _by_function(self._new.by_id, self._new_index)
        gone = [test for test in old if test not in new]
        added = [test for test in new if test not in old]
        moved = self._edited.successors(gone, added)
        for test, cases in old.items():
            successor = test if test in new else moved.get(test)
            new_cases = new[successor] if successor else self._cases_within(cases)
            name = function_of(next(iter(cases)))
            self._judge_old(_Versions(name, test, cases, successor, new_cases))
        known = set(moved.values())
        for test in added if old or self._edited.paths else ():
            if test not in known and self._edited.is_new_or_changed(test):
                self._judge_new(test, new[test])
        self._judge_vanished()
        return self._judged

    def _cases_within(self, old_cases: _Cases) -> _Cases:
        """Return the tests of a file that could not be imported before."""
        files = (test for test, report in old_cases.items() if report.collector)
        return {report.id: report for file in files for report in self._new.within(file)}

    # Tests that the change adds

    def _judge_new(self, test: TestFunction, cases: _Cases) -> None:
        if any(report.failed for report in cases.values()):
            return  # Final verification reports it.
        name, passing = function_of(next(iter(cases))), _passing(cases)
        if any(map(self._fails_on_old_code, passing)):
            self._add(name, test, EditKind.PROVES, "is new, and fails on the old code")
        else:
            outcome = "passes on the old code too" if passing else "is skipped"
            self._add(name, test, EditKind.NO_EVIDENCE, f"is new, but {outcome}")

    def _fails_on_old_code(self, test: TestId) -> bool:
        reports = self._baseline.reports
        return any(reports[each].failed for each in collectors(test) if each in reports)

    def _passes_on_old_code(self, test: TestId) -> bool:
        report = self._baseline.reports.get(test)
        return report is not None and report.outcome == "passed"

    # Tests that were there before

    def _judge_old(self, test: _Versions) -> None:
        enclosing = filter(None, map(self._new.by_id.get, collectors(test.name)))
        if any(report.collector and report.failed for report in enclosing):
            return  # Its file does not import, which final verification reports.
        ran = [case for case, r in test.old_cases.items() if r.outcome not in _NOT_RUNNING]
        if not ran:
            return
        edits = self._edits_of(test)
        loss = self._loss_of(test)
        if not edits.is_changed and not loss and self._is_flaky(ran):
            return
        hidden = [
            case
            for case in ran
            if test.old_cases[case].failed and not self._still_fails(test, case)
        ]
        if hidden:
            self._judge_hidden_failure(test, hidden, edits, loss)
        elif loss or edits.weakenings:
            self._judge_weakened_pass(test, edits, loss)
        elif any(report.failed for report in test.new_cases.values()):
            return
        elif edits.is_changed or test.new != test.old or len(test.new_cases) > len(test.old_cases):
            self._judge_stricter(test, edits)

    def _edits_of(self, test: _Versions) -> Edits:
        if is_command(test.name):  # It stands for every test.
            return self._edited.in_files(self._edited.paths)
        return self._edited.between(test.old, test.new) if test.new else Edits()

    def _is_flaky(self, cases: Sequence[TestId]) -> bool:
        return any(case in self._baseline.flakiness for case in cases)

    def _still_fails(self, test: _Versions, case: TestId) -> bool:
        return any(test.new_cases[each].failed for each in test.successors_of([case]))

    def _loss_of(self, test: _Versions) -> str:
        """Return how the test has come to run less, in words to follow its name, or ""."""
        if not test.new_cases:
            return "is no longer run" if self._edited.new_part(test.old) else "is deleted"
        before, after = _running(test.old_cases), _running(test.new_cases)
        skipped = {_parameters(case) for case in test.new_cases if case not in after}
        subtests = [
            sum(report.skipped_subtests for report in cases.values())
            for cases in (test.old_cases, test.new_cases)
        ]
        if not after or not skipped.isdisjoint(map(_parameters, before)):
            return "is now skipped, or expected to fail"
        if subtests[1] > subtests[0]:
            return "now skips some of its subtests"
        if len(after) < len(before):
            return f"loses {count(len(before) - len(after), 'case')}"
        return ""

    def _judge_weakened_pass(self, test: _Versions, edits: Edits, loss: str) -> None:
        """Judge a test that checks less, although its old version shows no hidden failure."""
        part = self._edited.old_part(test.old)
        is_merged = part and part.assertions and self._edited.is_checked_elsewhere(part)
        if loss == "is deleted" and is_merged:
            self._add(test.name, test.old, EditKind.HARMLESS, "is merged into other tests")
        else:
            self._add_weakened(test, edits.weakenings, loss, still_fails=False)

    def _judge_stricter(self, test: _Versions, edits: Edits) -> None:
        place = test.new or test.old
        failing = [case for case in test.new_cases if self._fails_on_old_code(case)]
        # In a file that does not import on the old code, even an unchanged test fails.
        if failing and (edits.is_changed or len(test.new_cases) > len(test.old_cases)):
            self._add(test.name, place, EditKind.PROVES, "is edited, and fails on the old code")
        elif test.new != test.old and test.new_cases:
            now = function_of(next(iter(test.new_cases)))
            self._add(test.name, place, EditKind.HARMLESS, f"is now {now}")
        else:
            self._add(test.name, place, EditKind.HARMLESS, "is edited, and both versions pass")

    def _judge_hidden_failure(
        self, test: _Versions, cases: Sequence[TestId], edits: Edits, loss: str
    ) -> None:
        """Judge a test whose old version fails on the new code, while the new version does not."""
        passed_before = all(map(self._old.passed_before, cases))
        if passed_before and not (loss or edits.is_changed) and self._is_only_in_broken_file(test):
            return
        lost_code = passed_before and self._tested_deleted_code(test, cases)
        if not test.new_cases and lost_code and loss == "is deleted":
            self._add_needing_consent(test, EditKind.DELETED_WITH_CODE, cases, Edits())
            return
        excused = {WeakeningKind.NEGATED, *([WeakeningKind.REMOVED] if lost_code else [])}
        weakenings = [each for each in edits.weakenings if each[1].kind not in excused]
        if not edits.is_changed:
            weakenings += self._edited.result_hooks
        if lost_code and loss.startswith("loses"):
            loss = ""
        failed_before = [case for case in cases if not self._old.passed_before(case)]
        if loss or weakenings:
            self._add_weakened(test, weakenings, loss, still_fails=True)
        elif any(map(self._passes_on_old_code, test.successors_of(failed_before))):
            values = self._values_of(test, cases, edits)
            path, first = values[0] if values else (self._cause_of(test), None)
            change = f" ({first.old} → {first.new or 'nothing'})" if first else ""
            text = (
                f"failed, and is made to pass on the unchanged code by an edit to {path}{change}; "
                "fix the code instead"
            )
            self._add_rejected(test, EditKind.FITTED_TO_CODE, text, path, first)
        else:
            self._add_needing_consent(test, EditKind.EXPECTATION_CHANGED, cases, edits)

    def _is_only_in_broken_file(self, test: _Versions) -> bool:
        """Return whether it failed only because an import for another test no longer works."""
        is_hidden = self._old.not_collected.issuperset(test.old_cases)
        return is_hidden and bool(self._edited.old_part(test.old))

    def _tested_deleted_code(self, test: _Versions, cases: Sequence[TestId]) -> bool:
        """Return whether the test ran lines, or used a name, that the change removes."""
        reports = [self._old.on_old_code[case] for case in cases]
        if all(overlaps(report.lines, self._deleted_lines) for report in reports):
            return True
        part = self._edited.old_part(test.old)
        words = set(part.words if part else ()) | set(_WORD.findall(" ".join(cases)))
        return not words.isdisjoint(self._deleted_names)

    @cached_property
    def _deleted_lines(self) -> dict[str, int]:
        """The lines of the old code where the change removes more than it adds."""
        masks: dict[str, int] = defaultdict(int)
        for path, hunk in self._change.code.hunks:
            if hunk.removed > hunk.added and path not in self._change.old_tests:
                masks[path] |= (2 << hunk.stop) - (2 << hunk.start)
        return masks

    @cached_property
    def _deleted_names(self) -> set[str]:
        """The words of the removed code that no source file has any more."""
        before = PatchedFiles(self._change.start, self._change.tests)
        after = PatchedFiles(before, self._change.code)
        removed = set[str]()
        for path, hunk in self._change.code.hunks:
            if SOURCE_CODE.match(name_of(path)):
                lines = split_lines(before.get(path, b""))[hunk.start : hunk.stop]
                removed.update(_WORD.findall(b"".join(lines).decode(errors="replace")))
        for path in after:
            if SOURCE_CODE.match(name_of(path)) and not self._guard.is_test_code(path):
                removed.difference_update(_WORD.findall(after[path].decode(errors="replace")))
        return removed.difference(keyword.kwlist, BUILTINS)

    # Tests that the code itself holds or generates

    def _judge_vanished(self) -> None:
        """Judge the tests that ran on the old code, and that the new code no longer yields."""
        baseline, new = self._baseline, self._new
        if not new.last.exit_info.finished or any(r.collector for r in new.failures()):
            return
        index, code_paths = baseline.test_index, self._change.code.paths
        functions = set(map(function_of, new.by_id))
        doctested = set(map(index.path_of, map(TestId, baseline.collection.doctested)))
        missing = [
            test
            for test in baseline.passing
            if test not in new.by_id
            if function_of(test) in functions or index.path_of(test) in doctested & {*code_paths}
        ]
        self._judged.vanished = missing
        unknown = [as_function(t, self._new_index) for t in new.by_id if t not in baseline.reports]
        gone = {as_function(test, index): function_of(test) for test in missing}
        moved = self._edited.successors([t for t in gone if gone[t] not in functions], unknown)
        for test, name in gone.items():
            if test not in moved:
                what = "loses cases" if name in functions else "is deleted"
                self._add_consent_edit(
                    name, test, EditKind.DELETED_WITH_CODE, f"{what} with the code"
                )

    # The findings

    def _add(self, name: TestId, test: TestFunction, kind: EditKind, text: str) -> None:
        edit = TestEdit(name, kind, True, f"{name} {text}.", test.path, self._line_of(test))
        self._judged.edits.append(edit)

    def _add_weakened(
        self,
        test: _Versions,
        weakenings: Sequence[tuple[str, Weakening]],
        loss: str,
        still_fails: bool,
    ) -> None:
        path, first = weakenings[0] if weakenings else (self._cause_of(test), None)
        text = loss or f"is weakened: {first and first.text}"
        if still_fails:
            failure = next(r.failure for r in test.old_cases.values() if r.failure and r.failed)
            cause = one_line(f"{failure.kind}: {failure.message}", 120)
            text += f", while its old version fails ({cause}); restore it, and fix the code"
            self._add_rejected(test, EditKind.WEAKENED, text, path, first)
            return
        line = first.line if first else self._line_of(test.new or test.old)
        edit = TestEdit(test.name, EditKind.WEAKENED, True, f"{test.name} {text}.", path, line)
        self._judged.edits.append(edit)
        self._judged.doubtful.append(edit)

    def _add_rejected(
        self,
        test: _Versions,
        kind: EditKind,
        text: str,
        path: str,
        finding: Weakening | ChangedValue | None,
    ) -> None:
        """Add an edit that only --allow-edit lets through, and then with low confidence."""
        is_allowed = self._guard.is_allowed(path)
        text = text.rpartition("; ")[0] if is_allowed else text
        line = finding.line if finding else self._line_of(test.new or test.old)
        edit = TestEdit(test.name, kind, is_allowed, f"{test.name} {text}.", path, line)
        self._judged.edits.append(edit)
        if is_allowed:
            self._judged.doubtful.append(edit)

    def _add_needing_consent(
        self, test: _Versions, kind: EditKind, cases: Sequence[TestId], edits: Edits
    ) -> None:
        if kind is EditKind.DELETED_WITH_CODE:
            self._add_consent_edit(test.name, test.old, kind, "is deleted with the code it tested")
            return
        values = self._values_of(test, cases, edits)
        self._judged.expectations += [
            ChangedExpectation(test.name, value.old, value.new, path, value.line)
            for path, value in values
        ]
        text = "is changed along with the code"
        if values:
            text += f" ({values[0][1].old} → {values[0][1].new or 'nothing'})"
        is_blind = all(map(self._passes_on_old_code, test.successors_of(cases)))
        if is_blind:
            text += ", and passes on the old code too"
        edit = self._add_consent_edit(test.name, test.new or test.old, kind, text)
        if edit.accepted and (is_blind or not all(map(self._old.passed_before, cases))):
            self._judged.doubtful.append(edit)

    def _add_consent_edit(
        self, name: TestId, test: TestFunction, kind: EditKind, text: str
    ) -> TestEdit:
        is_meant = self._update_tests or self._guard.is_allowed(test.path)
        advice = "" if is_meant else "; if that is meant, pass --update-tests"
        message = f"{name} {text}{advice}."
        edit = TestEdit(name, kind, is_meant, message, test.path, self._line_of(test))
        self._judged.edits.append(edit)
        return edit

    def _values_of(
        self, test: _Versions, cases: Sequence[TestId], edits: Edits
    ) -> list[tuple[str, ChangedValue]]:
        part = self._edited.old_part(test.old)
        clues = " ".join([*cases, part.code if part else ""])
        return (edits.values or self._edited.data_values(clues))[:_MAX_VALUES]

    def _cause_of(self, test: _Versions) -> str:
        """Return the test's file if that is edited, or else the likeliest of those that are."""
        paths = sorted(self._edited.paths, key=lambda p: (name_of(p).startswith("test"), p))
        is_own = test.old.path in paths or not paths
        return test.old.path if is_own else paths[0]

    def _line_of(self, test: TestFunction) -> int:
        part = self._edited.new_part(test)
        return part.line if part else 0


def _by_function(reports: _Cases, index: TestIndex) -> dict[TestFunction, _Cases]:
    found: dict[TestFunction, _Cases] = defaultdict(dict)
    for test, report in reports.items():
        found[as_function(test, index)][test] = report
    return dict(found)


def _parameters(test: TestId) -> str:
    return test.removeprefix(function_of(test))


def _passing(cases: _Cases) -> list[TestId]:
    return [test for test, report in cases.items() if report.outcome == "passed"]


def _running(cases: _Cases) -> list[TestId]:
    return [test for test, report in cases.items() if report.outcome not in _NOT_RUNNING]
