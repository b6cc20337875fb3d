"""Validates a candidate during the search, in stages with the cheapest first.

The stages are: the patch applies, the guard allows it, it compiles, the targets pass, the tests
that cover the change pass, and the checks pass. A patch that passes them all is plausible. Only
final verification accepts it.
"""

import threading
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from sys import intern
from typing import Any

from repairer.guard.guard import Guard
from repairer.patch.patch import Files, Patch
from repairer.record.events import Critique, Score, Stage, StageResult, ValidationResult
from repairer.text import count
from repairer.verification import comparison
from repairer.verification.baseline import changed_bodies, overlaps
from repairer.verification.comparison import unmet_tests
from repairer.verification.execution import Outcomes, PatchTester, TestMode
from repairer.verification.flakiness import UnpatchedResults
from repairer.verification.ids import file_part, is_check, without_checks
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.messages import Failure, TestId, TestReport
from repairer_sandboxes.protocol import SandboxDied

MAX_LISTED = 50  # Of the tests that a patch breaks. The score has their full number.

_MAX_PRIORITY_TESTS = 10  # Tests that earlier candidates broke, which are run first.
_MAX_FALSE_ALARMS = 8  # Then the rest is left to final verification, which runs in suite order.
_MAX_RECHECKED = 30
_IN_ORDER_SECONDS = 15  # The most to spend on the tests before a target, to see if it needs them.

# The sandbox compiles a patch on its way to the tests, so this stage has no time of its own.
_COMPILED = StageResult(Stage.COMPILES, True)


class PatchUnderTest:
    """A patch with its stages' results. Creating it applies the patch and runs the guard."""

    def __init__(self, patch: Patch, files: Files, guard: Guard) -> None:
        self.patch = patch
        self._results: list[StageResult] = []
        self._stage_started = time.monotonic()
        self.contents_with_tests = patch.contents(files)
        self.log(Stage.APPLIES, True)
        self.inspection = guard.inspect(patch)
        self.log(Stage.GUARD, not self.inspection.refusals)
        # The original tests run without those that the patch adds, which could do its work.
        self.code = patch
        if added := self.inspection.added_tests:
            self.code = Patch(tuple(change for change in patch.changes if change.path not in added))
        self.contents = {path: self.contents_with_tests[path] for path in self.code.paths}

    def log(self, stage: Stage, passed: bool, detail: str = "") -> None:
        """Record the end of a stage."""
        now = time.monotonic()
        milliseconds = round((now - self._stage_started) * 1000, 1)
        self._results.append(StageResult(stage, passed, milliseconds, intern(detail)))
        self._stage_started = now

    def log_compiled(self) -> None:
        self._results.append(_COMPILED)

    def result(self, **fields: Any) -> ValidationResult:
        """Return the result of the stages so far, with these further fields."""
        fields.setdefault("warnings", self.inspection.warnings)
        return ValidationResult(tuple(self._results), **fields)

    def refused_result(self) -> ValidationResult:
        return self.result(critique=Critique("guard", "\n".join(self.inspection.refusals)))

    def not_compiling_result(self, failure: Failure) -> ValidationResult:
        self.log(Stage.COMPILES, False)
        return self.result(critique=comparison.compiler_critique(failure))

    def sandbox_died_result(self, stage: Stage, error: SandboxDied) -> ValidationResult:
        self.log(stage, False, "the sandbox died")
        critique = Critique("tests", f"The patched code brought its sandbox down: {error}.")
        return self.result(score=Score(size=self.patch.size), critique=critique)


class StagedValidation:
    """The validation of one candidate. It runs on a worker thread, and changes no baseline."""

    def __init__(
        self,
        stages: PatchUnderTest,
        tester: PatchTester,
        regressions: "RegressionFinder",
        test_mode: TestMode,
        cancel: Cancel,
    ) -> None:
        self._stages = stages
        self._tester = tester
        self._baseline = tester.baseline
        self._regressions = regressions
        self._test_mode = test_mode
        self._cancel = cancel

    def validate(self, parent: ValidationResult) -> ValidationResult:
        """Run the stages. Regressions are sought if it beats `parent` or fixes every target."""
        if self._stages.inspection.refusals:
            return self._stages.refused_result()
        try:
            if self._test_mode is TestMode.FAIL_FAST and (rejection := self._screen(parent)):
                return rejection
            return self._run_all_stages(parent)
        except SandboxDied as error:
            return self._stages.sandbox_died_result(Stage.TARGETS, error)

    def _screen(self, parent: ValidationResult) -> ValidationResult | None:
        """Run one target, and return a result if that shows no gain. Most candidates end here."""
        baseline, stages = self._baseline, self._stages
        affected = self._affected_targets(parent)
        test = min(
            affected, key=lambda test: (is_check(test), self._tester.has_prerequisites(test))
        )
        outcomes = self._run([test], screen=True)
        if outcomes.first.not_compiling:
            return stages.not_compiling_result(outcomes.first.not_compiling)
        unmet = unmet_tests(baseline, outcomes, [test])
        if not unmet:
            return None
        progress = comparison.progress(baseline, outcomes, unmet)
        if progress > (parent.score or Score()).progress:
            return None
        report = unmet[test][0]
        stages.log_compiled()
        stages.log(Stage.TARGETS, False, f"screened, {outcomes.first.exit_info.mode}")
        return stages.result(
            score=Score(size=stages.patch.size),
            critique=comparison.brief_critique(report),
            inconclusive=len(affected) > 1 or report.outcome == "timeout",
            reused_fork=outcomes.first.reused_fork,
        )

    def _affected_targets(self, parent: ValidationResult) -> Sequence[TestId]:
        """Return the targets that the parent left failing, preferably those that run the change."""
        baseline = self._baseline
        fixed = set(parent.fixed)
        unfixed = [test for test in baseline.targets if test not in fixed] or baseline.targets
        masks = changed_bodies(self._stages.code, self._tester.files) or {}
        return [
            test for test in unfixed if overlaps(baseline.reports[test].lines, masks)
        ] or unfixed

    def _run_all_stages(self, parent: ValidationResult) -> ValidationResult:
        """Run every target and, if the patch is worth it, look for regressions."""
        baseline, stages, targets = self._baseline, self._stages, self._baseline.targets
        outcomes = self._run(targets)
        if outcomes.first.not_compiling:
            return stages.not_compiling_result(outcomes.first.not_compiling)
        advanced = self._advanced_target(outcomes)
        # Few targets need the tests before them, and finding out is slow, so a retest does it.
        defers_order = advanced is not None and self._test_mode is TestMode.FAIL_FAST
        if advanced and not defers_order and (before := self._needed_before(advanced)):
            self._tester.require_order(advanced, before)
            outcomes = self._run(targets)
        unmet = unmet_tests(baseline, outcomes, targets)
        fixed = tuple(test for test in targets if test not in unmet)
        progress = comparison.progress(baseline, outcomes, unmet)
        stages.log_compiled()
        stages.log(Stage.TARGETS, not unmet, f"{len(fixed)} of {len(targets)} pass")

        gain = Score(len(fixed), 0, progress).gain_key
        improves = gain > (parent.score or Score()).gain_key
        broken: list[TestReport] = []
        if improves or not unmet or self._test_mode is TestMode.FULL:
            broken, regression_run = self._find_broken()
            outcomes = regression_run or outcomes
        unfixed = comparison.all_reports(unmet)
        timed_out = any(report.outcome == "timeout" for report in unfixed + broken)
        return stages.result(
            score=Score(len(fixed), len(broken), progress, stages.patch.size),
            critique=self._critique(outcomes, unfixed, broken),
            fixed=fixed,
            broken=tuple(report.id for report in broken[:MAX_LISTED]),
            inconclusive=defers_order or (timed_out and self._test_mode.has_short_limits),
        )

    def _find_broken(self) -> tuple[list[TestReport], Outcomes | None]:
        """Run the covering tests and then the checks. Return the broken ones, and their run."""
        stages, checks = self._stages, self._baseline.passing_checks
        covering = self._regressions.covering(stages.code)
        broken, outcomes = self._regressions.find(stages, covering, self._test_mode, self._cancel)
        stages.log(Stage.COVERING, not broken, count(len(covering), "test"))
        if broken or not checks:
            return broken, outcomes
        outcomes = self._run(checks)
        broken = [outcomes.report(check) for check in checks if not outcomes.passed(check)]
        stages.log(Stage.CHECKS, not broken, f"{len(checks) - len(broken)} of {len(checks)} pass")
        return broken, outcomes

    def _critique(
        self, outcomes: Outcomes, unfixed: list[TestReport], broken: list[TestReport]
    ) -> Critique | None:
        if not unfixed and not broken:
            return None
        if self._test_mode is TestMode.FULL:
            return comparison.critique(outcomes, unfixed, broken)
        return comparison.brief_critique((broken or unfixed)[0])

    def _advanced_target(self, outcomes: Outcomes) -> TestId | None:
        """Return a target that now fails at a later line, perhaps because it ran alone."""
        baseline, index = self._baseline, self._baseline.test_index
        if not self._tester.suite.runner.selects_tests:
            return None
        advanced = (
            test
            for test in without_checks(baseline.targets)
            if test in index
            and not self._tester.has_prerequisites(test)
            and not outcomes.passed(test)
            if comparison.progress(baseline, outcomes, [test])
        )
        return next(advanced, None)  # One is enough: any others share its cause.

    def _needed_before(self, test: TestId) -> tuple[TestId, ...]:
        """Return the tests that come before this one, if running them first makes it pass."""
        baseline, index = self._baseline, self._baseline.test_index
        before = index.before(test) if self._test_mode is TestMode.FULL else ()
        if not before or sum(map(baseline.usual_seconds, before)) > _IN_ORDER_SECONDS:
            before = index.before_in_file(test)
        return before if before and self._run([*before, test]).passed(test) else ()

    def _run(self, tests: Sequence[TestId], screen: bool = False) -> Outcomes:
        selection = self._tester.with_prerequisites(tests)
        code, contents = self._stages.code, self._stages.contents
        return self._tester.run(
            selection, code, contents, self._test_mode, self._cancel, screen=screen
        )


class RegressionFinder:
    """Finds the passing tests that a candidate breaks. Several threads use it at once.

    A candidate is not blamed for a test that also fails alone without it. Such a test is flaky or
    depends on the suite's order, so its file is left to final verification.
    """

    def __init__(self, tester: PatchTester) -> None:
        self._tester = tester
        self._lock = threading.Lock()  # For everything below.
        self._times_broken: Counter[TestId] = Counter()
        self._always_run: set[TestId] = set()
        self._alone = UnpatchedResults()
        self._unreliable_files: set[str] = set()

    def always_run(self, tests: Iterable[TestId]) -> None:
        """Run these for every candidate: they broke although their coverage missed the change."""
        with self._lock:
            self._always_run.update(set(tests).intersection(self._tester.baseline.passing))

    def covering(self, patch: Patch) -> list[TestId]:
        """Return the passing tests that the patch may affect, in suite order."""
        baseline = self._tester.baseline
        masks = changed_bodies(patch, self._tester.files)
        if (
            masks is None
            or not baseline.has_coverage
            or overlaps(baseline.imported, masks)  # What runs at import can affect any test.
            or self._tester.edits_untraced_code(patch)
        ):
            tests = set(baseline.passing)
        else:
            tests = baseline.spectrum.covering(masks)
            with self._lock:
                tests |= self._always_run
        return baseline.test_index.in_order(self._reliable(without_checks(tests)))

    def find(
        self, stages: PatchUnderTest, tests: Sequence[TestId], test_mode: TestMode, cancel: Cancel
    ) -> tuple[list[TestReport], Outcomes | None]:
        """Return the broken tests and the run that shows them. Only FULL looks past the first."""
        priority = [] if test_mode is TestMode.FULL else self._most_often_broken(tests)
        for batch in (priority, [test for test in tests if test not in priority]):
            for _ in range(_MAX_FALSE_ALARMS):
                batch = self._reliable(batch)
                if not batch:
                    break
                outcomes, failed = self._run(stages, batch, test_mode, cancel)
                if not failed:
                    break
                if broken := self._caused_by_patch(stages, failed, test_mode, cancel):
                    with self._lock:
                        self._times_broken.update(r.id for r in broken[:_MAX_PRIORITY_TESTS])
                    return broken, outcomes
                batch = [test for test in batch if test not in outcomes.by_id]
        return [], None

    def _reliable(self, tests: Iterable[TestId]) -> list[TestId]:
        with self._lock:
            return [test for test in tests if file_part(test) not in self._unreliable_files]

    def _most_often_broken(self, tests: Sequence[TestId]) -> list[TestId]:
        wanted = set(tests)
        with self._lock:
            ranked = [test for test, _ in self._times_broken.most_common() if test in wanted]
        return ranked[:_MAX_PRIORITY_TESTS]

    def _run(
        self, stages: PatchUnderTest, tests: Sequence[TestId], test_mode: TestMode, cancel: Cancel
    ) -> tuple[Outcomes, list[TestReport]]:
        fail_fast_count = 0 if test_mode is TestMode.FULL else len(tests)
        outcomes = self._tester.run(
            tests, stages.code, stages.contents, test_mode, cancel, fail_fast_count=fail_fast_count
        )
        unmet = unmet_tests(self._tester.baseline, outcomes, tests)
        reported = {test: reports for test, reports in unmet.items() if test in outcomes.by_id}
        if fail_fast_count and reported:
            unmet = reported  # The tests after the first failure were not run, so are not broken.
        return outcomes, comparison.first_reports(unmet)

    def _caused_by_patch(
        self, stages: PatchUnderTest, failed: list[TestReport], test_mode: TestMode, cancel: Cancel
    ) -> list[TestReport]:
        """Return the failed tests that pass alone without the patch, and fail alone with it."""
        rechecked = [report.id for report in failed[:_MAX_RECHECKED]]
        reliable = self._passing_alone(rechecked, test_mode, cancel)
        hung = {report.id for report in failed if report.outcome == "timeout"}
        caused = hung.intersection(reliable)  # Waiting for a hang again would cost too much.
        if again := [test for test in reliable if test not in hung]:
            outcomes = self._tester.run(again, stages.code, stages.contents, test_mode, cancel)
            caused.update(unmet_tests(self._tester.baseline, outcomes, again))
        if not caused:
            return []
        return [report for report in failed if report.id in caused] + failed[_MAX_RECHECKED:]

    def _passing_alone(
        self, tests: list[TestId], test_mode: TestMode, cancel: Cancel
    ) -> list[TestId]:
        """Return the tests that pass outside the suite without a patch, running them if need be."""
        with self._lock:
            unknown = [test for test in tests if not self._alone.has_passed(test)]
        if unknown:
            mode = TestMode.RETEST_LONG if test_mode.has_short_limits else test_mode
            outcomes = self._tester.run(unknown, Patch(), {}, mode, cancel)
            with self._lock:
                self._alone.add(unknown, outcomes)
                self._unreliable_files.update(
                    file_part(t) for t in unknown if not outcomes.passed(t)
                )
        with self._lock:
            return [t for t in tests if self._alone.has_passed(t) and not self._alone.is_flaky(t)]
