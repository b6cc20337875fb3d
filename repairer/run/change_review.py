"""Compares the run of a changed project with the runs of its old code and its old tests."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from repairer.guard.change import SplitChange
from repairer.guard.edited_tests import EditedTests
from repairer.guard.files import PROSE
from repairer.guard.inline_tests import examples_in
from repairer.guard.weakening import find_weakenings
from repairer.patch.patch import Patch
from repairer.python.source import load_source
from repairer.record import events
from repairer.record.changes import EditKind, FailureKind, TestFailure
from repairer.record.events import SetAside, SetAsideReason
from repairer.record.evidence import Evidence, EvidenceKind
from repairer.run.dependencies import changes_dependencies
from repairer.run.run import Run
from repairer.text import count, one_line, some_of
from repairer.verification.baseline import Baseline, changed_bodies, overlaps
from repairer.verification.edit_rules import EditJudge, JudgedEdits, as_function
from repairer.verification.execution import Outcomes
from repairer.verification.final import FinalReport
from repairer.verification.ids import collectors, function_of, is_check, without_checks
from repairer.verification.measure import baseline_after
from repairer.verification.old_tests import OldTests, run_old_tests
from repairer.verification.verifier import SandboxVerifier
from repairer.workspace.changes import Change
from repairer_sandboxes.manifests import text_of
from repairer_sandboxes.messages import TestId, TestReport

_MAX_DOUBTS = 10  # The result's `test_edits` has them all.
_OLD_REMEDY = "pass --require-all to have it fixed too"


class ChangeReview:
    """Runs the final verification of a change, and judges its edits to the tests on the way.

    The verifier's sandboxes hold the new tests with the old code, so a new test that fails there
    is a target like any other.
    """

    def __init__(
        self,
        run: Run,
        change: Change,
        split: SplitChange,
        edited: EditedTests,
        verifier: SandboxVerifier,
    ) -> None:
        self._run = run
        self._change = change
        self._split = split
        self._edited = edited
        self._verifier = verifier
        self._baseline = verifier.baseline
        self._old = OldTests()
        self._new: Outcomes | None = None
        self.judged = JudgedEdits()

    def verify(self, code: Patch) -> FinalReport:
        """Verify the change, whose code is `code` once it is formatted."""
        verifier, cancel, suite = self._verifier, self._run.cancel, self._verifier.suite
        with ThreadPoolExecutor(1, "beside verification") as beside:
            old_tests: Callable[[], OldTests] = OldTests
            if any(map(self._affects_tests, self._split.old_tests)):
                old = beside.submit(run_old_tests, suite, self._baseline, self._split, cancel)
                old_tests = old.result
                if not suite.pool.can_overlap:
                    old.result()

            def review(new: Outcomes) -> None:
                self._review(old_tests, new)
                if suite.can_overlap and self._is_likely_accepted(new):
                    beside.submit(verifier.assess, code, cancel)  # The verifier keeps the result.

            return verifier.verify_code(code, cancel, review)

    def _is_likely_accepted(self, new: Outcomes) -> bool:
        failing = {report.id for report in new.failures()}.difference(self._baseline.excluded)
        return bool(self._baseline.targets) and not failing and not self.judged.rejected

    def _affects_tests(self, path: str) -> bool:
        """Return False for a file in which only examples change, if the suite runs none."""
        guard, before, after = self._verifier.guard, self._change.before, self._change.after
        if b">>>" in before.get(path, b"") and b">>>" not in after.get(path, b""):
            return True  # The baseline cannot show whether the suite ran them.
        has_only_examples = path in self._split.ordinary_paths or PROSE.match(path)
        return not has_only_examples or guard.is_test_code(path) or guard.may_run_examples(path)

    def _review(self, old_tests: Callable[[], OldTests], new: Outcomes) -> None:
        if self._new is not None:
            return  # The verification was repeated without a flaky target.
        settings = self._run.settings
        self._old, self._new = old_tests(), new
        self.judged = EditJudge(
            self._split,
            self._edited,
            self._baseline,
            self._old,
            new,
            settings.update_tests,
            self._verifier.guard,
        ).judge()
        self._baseline.forget(self.judged.vanished)
        # With no passing test, setting the failures aside would leave nothing verified.
        has_run = any(map(new.passed, without_checks(new.by_id)))
        if self._run.state.change and has_run and not (settings.require_all or settings.target):
            self._set_aside([r.id for r in new.failures() if self._is_unrelated(r)])

    # Failures that were there before

    def _is_unrelated(self, after: TestReport) -> bool:
        """Return whether the test failed in the same way before, and runs no changed code."""
        baseline, change, test = self._baseline, self._change, after.id
        before = baseline.reports.get(test) or self._old.on_old_code.get(test)
        if not (before and before.failure and after.failure) or test in baseline.excluded:
            return False
        has_own_lines = baseline.has_coverage and not before.has_borrowed_lines
        if is_check(test) or not has_own_lines or not change.paths:
            return False
        # The old code was run with these changes too, so they may be the cause.
        if change.special_paths or changes_dependencies(change):
            return False
        if self._old.on_new_code and self._kind_of(test) is not FailureKind.UNFIXED:
            return False
        if self._edited.is_new_or_changed(as_function(test, baseline.test_index)):
            return False
        code = Patch(tuple(c for c in self._split.code.changes if c.path.endswith(".py")))
        masks = changed_bodies(code, self._verifier.project.files) or dict.fromkeys(code.paths, -1)
        in_traceback = {frame.path for frame in after.failure.frames if after.collector}
        is_related = overlaps(before.lines, masks) or not in_traceback.isdisjoint(code.paths)
        return before.failure.kind == after.failure.kind and not is_related

    def _set_aside(self, tests: list[TestId]) -> None:
        if not tests:
            return
        entries = tuple(SetAside(test, SetAsideReason.OLD, _OLD_REMEDY) for test in tests)
        self._baseline.set_aside(entries)
        self._run.emit(events.TestsSetAside(entries))
        self._run.warn(
            f"{count(len(tests), 'test')} set aside as failing before the change, in code that "
            f"it does not touch: {', '.join(tests)}; {_OLD_REMEDY}."
        )

    # The findings

    def next_baseline(self) -> Baseline | None:
        """Return the baseline of the changed files, if their run of the suite can serve as one."""
        if self._new is None or self._baseline.flakiness:
            return None
        return baseline_after(self._new, self._change.after, self._verifier.suite)

    def failures(self, report: FinalReport) -> tuple[TestFailure, ...]:
        """Return the tests that have to pass and do not."""
        new = self._new
        if new is None:
            return ()
        broken = [new.report(TestId(test)) for test in report.result.broken]
        return tuple(map(self._failure, [*broken, *report.unfixed]))

    def _failure(self, report: TestReport) -> TestFailure:
        failure, index = report.failure, self._baseline.test_index
        path = index.path_of(report.id)
        frames = [frame for frame in failure.frames if frame.path == path] if failure else []
        message = one_line(f"{failure.kind}: {failure.message}", 300) if failure else report.outcome
        path = path if path in self._change.after else ""
        line = frames[0].line if frames else 0
        return TestFailure(report.id, self._kind_of(report.id), message, path, line)

    def _kind_of(self, test: TestId) -> FailureKind:
        """Return how a test that fails with the change did without it."""
        old, reports = self._old, self._baseline.reports
        path = self._baseline.test_index.path_of(test)
        if path in self._edited.paths and path not in self._change.before and not old.on_new_code:
            return FailureKind.NEW  # Such as a project's first tests.
        if test in old.on_old_code:
            return FailureKind.REGRESSION if old.passed_before(test) else FailureKind.UNFIXED
        if test in reports and reports[test].outcome == "passed":
            is_old = not old.on_new_code or test in old.on_new_code
            return FailureKind.REGRESSION if is_old else FailureKind.NEW
        if old.on_new_code:
            was_broken = any(each in old.on_old_code for each in collectors(test))
            return FailureKind.UNFIXED if was_broken else FailureKind.NEW
        if any(each in reports and reports[each].failed for each in collectors(test)):
            return FailureKind.UNFIXED
        was_collected = any(function_of(t) == test or test in collectors(t) for t in reports)
        return FailureKind.REGRESSION if was_collected else FailureKind.NEW

    def has_only_own_targets(self) -> bool:
        """Return whether a given patch has targets, but only among the tests that it edits."""
        index = self._baseline.test_index
        tests = [as_function(test, index) for test in self._baseline.targets]
        is_patch = self._run.state.change is None
        return is_patch and bool(tests) and all(map(self._edited.is_new_or_changed, tests))

    def evidence(self) -> Iterator[Evidence]:
        """Yield what the edits to the tests say for and against the change."""
        judged = self.judged
        if proofs := [edit.test for edit in judged.edits if edit.kind is EditKind.PROVES]:
            text = f"Without the change, its own tests fail: {some_of(proofs)}."
            yield EvidenceKind.FAILS_BEFORE_CHANGE.evidence(text)
        for edit in judged.doubtful[:_MAX_DOUBTS]:
            yield EvidenceKind.WEAKENED_TEST.evidence(edit.message, edit.path, edit.line or None)
        for path, hook in self._edited.result_hooks:
            text = f"The hook {hook.name} in {path} can change the tests' results."
            yield EvidenceKind.WEAKENED_TEST.evidence(text, path, hook.line)
        yield from self._weakenings_in_code()
        for path in self._split.old_tests:
            if path not in self._change.before:
                continue
            if not self._affects_tests(path):
                old, new = (text_of(f, path) for f in (self._change.before, self._change.after))
                if set(examples_in(old)) - set(examples_in(new)):
                    text = f"It changes examples in {path}, which the tests do not run."
                    yield EvidenceKind.CHANGED_EXAMPLE.evidence(text, path)
            elif not self._old.on_new_code:
                text = "The old tests could not be run, so the edits to them are not judged."
                yield EvidenceKind.WARNING.evidence(text)

    def _weakenings_in_code(self) -> Iterator[Evidence]:
        """Yield the weakenings in modules with tests of their own, which --allow-edit admits."""
        before, after = self._change.before, self._change.after
        for path in sorted(set(self._split.code.paths).intersection(self._baseline.test_files)):
            old, new = (load_source(files.get(path, b"")) for files in (before, after))
            for found in find_weakenings(old, new)[:_MAX_DOUBTS]:
                text = f"{path}::{found.name} is weakened: {found.text}."
                yield EvidenceKind.WEAKENED_TEST.evidence(text, path, found.line or None)
