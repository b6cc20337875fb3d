"""Validates a candidate in stages during the search, cheapest first."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from sys import intern
from typing import Any

from repairer.guard.guard import Guard
from repairer.locate.failures import FROM_COMMANDS
from repairer.patch.patch import Files, Patch
from repairer.record.events import Critique, Score, Stage, StageResult, ValidationResult
from repairer.text import count, one_line
from repairer.verification import comparison
from repairer.verification.baseline import changed_functions, overlaps
from repairer.verification.comparison import unmet_tests
from repairer.verification.execution import Outcomes, PatchTester, TestMode
from repairer.verification.ids import file_part, is_check
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.messages import TestReport
from repairer_sandboxes.protocol import SandboxDied

MAX_LISTED = 50  # Of the tests that a patch breaks; the score has the count.
_COMPILED = StageResult(Stage.COMPILES, True)

_FIRST_KILLERS = 10
_MAX_FALSE_ALARMS = 8  # Then the rest is left to the whole suite, which runs in order.
_MAX_RECHECKED = 30

_IN_ORDER_SECONDS = 15  # The most to spend on the tests before a target, to see if it needs them.


# One patch on its way up the ladder: the rungs that need no test, and the log of all rungs.


class StageLog:
    def __init__(self, patch: Patch, files: Files, guard: Guard) -> None:
        self.patch = patch
        self.checks: list[StageResult] = []
        self._mark = time.monotonic()
        self.whole_contents = patch.contents(files)
        self.log(Stage.APPLIES, True)
        self.inspection = guard.inspect(patch)
        self.log(Stage.GUARD, not self.inspection.refusals)
        # The original tests, unchanged, are the judge.
        added = self.inspection.added_tests
        self.code = (
            Patch(tuple(c for c in patch.changes if c.path not in added)) if added else patch
        )
        self.contents = {path: self.whole_contents[path] for path in self.code.paths}

    def log(self, stage: Stage, passed: bool, detail: str = "") -> None:
        now = time.monotonic()
        self.checks.append(
            StageResult(stage, passed, round((now - self._mark) * 1000, 1), intern(detail))
        )
        self._mark = now

    def log_compiled(self) -> None:
        """The sandbox compiles a patch on its way to the tests, so this rung has no time."""
        self.checks.append(_COMPILED)

    def refusal(self) -> ValidationResult | None:
        refusals = self.inspection.refusals
        return (
            self.validation(critique=Critique("guard", "\n".join(refusals))) if refusals else None
        )

    def died(self, stage: Stage, death: SandboxDied) -> ValidationResult:
        self.log(stage, False, "the sandbox died")
        critique = Critique("tests", f"The patched code brought its sandbox down: {death}.")
        return self.validation(score=Score(size=self.patch.size), critique=critique)

    def validation(self, **fields: Any) -> ValidationResult:
        return ValidationResult(
            tuple(self.checks), **{"warnings": self.inspection.warnings, **fields}
        )


# Finding the passing tests that a patch breaks, without blaming it for a test's own moods.


class Regressions:
    def __init__(self, trials: PatchTester) -> None:
        self._trials = trials
        self._kills: Counter[str] = Counter()
        self._always: set[str] = set()
        self._steady_alone: set[str] = set()
        self._ordered_files: set[str] = set()  # Their tests pass only in the suite's order.

    def always_run(self, tests: Iterable[str]) -> None:
        """For tests that broke although their coverage did not show the change."""
        self._always.update(set(tests).intersection(self._trials.baseline.passing))

    def covering(self, patch: Patch) -> list[str]:
        baseline = self._trials.baseline
        masks = changed_functions(patch, self._trials.files)
        if masks is None or not baseline.traced or overlaps(baseline.imported, masks):
            tests = set(baseline.passing)  # What runs at import can affect any test.
        elif self._trials.edits_untraced_code(patch):
            tests = set(baseline.passing)
        else:
            tests = baseline.spectrum.covering(masks) | self._always
        return baseline.test_index.in_order(
            t for t in tests if file_part(t) not in self._ordered_files and not is_check(t)
        )

    def find(
        self, stage_log: StageLog, tests: Sequence[str], test_mode: TestMode, cancel: Cancel
    ) -> tuple[list[TestReport], Outcomes | None]:
        """The broken tests and the run that shows them. Unless thorough, only the first."""
        wanted = set(tests)
        killers = [test for test, _ in Counter(self._kills).most_common() if test in wanted]
        first = killers[:_FIRST_KILLERS] if test_mode is not TestMode.FULL else []
        for batch in (first, [test for test in tests if test not in first]):
            for _ in range(_MAX_FALSE_ALARMS):
                batch = [test for test in batch if file_part(test) not in self._ordered_files]
                if not batch:
                    break
                outcomes, suspects = self._run(stage_log, batch, test_mode, cancel)
                if broken := self._recheck(stage_log, suspects, test_mode, cancel):
                    self._kills.update(report.id for report in broken[:_FIRST_KILLERS])
                    return broken, outcomes
                batch = [test for test in batch if suspects and test not in outcomes.by_id]
        return [], None

    def _run(
        self, stage_log: StageLog, tests: Sequence[str], test_mode: TestMode, cancel: Cancel
    ) -> tuple[Outcomes, list[TestReport]]:
        fail_fast_count = 0 if test_mode is TestMode.FULL else len(tests)
        outcomes = self._trials.run(
            tests,
            stage_log.code,
            stage_log.contents,
            test_mode,
            cancel,
            fail_fast_count=fail_fast_count,
        )
        short = unmet_tests(self._trials.baseline, outcomes, tests)
        reported = [reports[0] for test, reports in short.items() if test in outcomes.by_id]
        # Past the gate, a test without a report is unknown, not broken.
        return outcomes, reported if fail_fast_count and reported else [
            r[0] for r in short.values()
        ]

    def _recheck(
        self, stage_log: StageLog, suspects: list[TestReport], test_mode: TestMode, cancel: Cancel
    ) -> list[TestReport]:
        """Those that pass alone without the patch and fail alone with it."""
        ids = [report.id for report in suspects[:_MAX_RECHECKED]]
        if unknown := [test for test in ids if test not in self._steady_alone]:
            control = self._trials.run(unknown, Patch(), {}, _patient(test_mode), cancel)
            self._steady_alone.update(filter(control.passed, unknown))
            self._ordered_files.update(file_part(t) for t in unknown if not control.passed(t))
        hung = {report.id for report in suspects if report.outcome == "timeout"}
        again = [test for test in ids if test in self._steady_alone and test not in hung]
        guilty = hung & self._steady_alone
        if again:
            outcomes = self._trials.run(
                again, stage_log.code, stage_log.contents, test_mode, cancel
            )
            guilty.update(unmet_tests(self._trials.baseline, outcomes, again))
        unchecked = suspects[_MAX_RECHECKED:] if guilty else []
        return [report for report in suspects if report.id in guilty] + unchecked


def _patient(test_mode: TestMode) -> TestMode:
    return TestMode.RETEST_LONG if test_mode.is_impatient else test_mode


# The search's part of the ladder: applies, guard, compiles, the targets, the covering tests.
#
# Passing it accepts nothing. That is for `confirm` alone.


class ValidationPipeline:
    def __init__(self, trials: PatchTester, guard: Guard) -> None:
        self.regressions = Regressions(trials)
        self._trials, self._guard = trials, guard
        self._baseline = trials.baseline

    def validate(
        self, patch: Patch, parent: ValidationResult, test_mode: TestMode, cancel: Cancel
    ) -> ValidationResult:
        stage_log = StageLog(patch, self._trials.files, self._guard)
        try:
            return (
                stage_log.refusal()
                or (
                    self._screen(stage_log, parent, cancel)
                    if test_mode is TestMode.FAIL_FAST
                    else None
                )
                or self._score(stage_log, parent, test_mode, cancel)
            )
        except SandboxDied as death:
            return stage_log.died(Stage.TARGETS, death)

    def _screen(
        self, stage_log: StageLog, parent: ValidationResult, cancel: Cancel
    ) -> ValidationResult | None:
        """The verdict, if one test shows that the patch gains nothing. Most patches end here."""
        baseline = self._baseline
        fixed = set(parent.fixed)
        left = [test for test in baseline.targets if test not in fixed] or list(baseline.targets)
        masks = changed_functions(stage_log.code, self._trials.files)
        near = [t for t in left if masks and overlaps(baseline.reports[t].lines, masks)] or left
        fail_fast_count = min(near, key=lambda test: (is_check(test), test in baseline.context))
        outcomes = self._run(stage_log, [fail_fast_count], TestMode.FAIL_FAST, cancel, screen=True)
        if refused := self._not_compiling(stage_log, outcomes):
            return refused
        short = comparison.unmet_tests(baseline, outcomes, [fail_fast_count])
        progress = comparison.progress(baseline, outcomes, short)
        if not short or progress > (parent.score.progress if parent.score else 0):
            return None
        report = short[fail_fast_count][0]
        stage_log.log_compiled()
        stage_log.log(Stage.TARGETS, False, f"screened, {outcomes.first.exit_info.mode}")
        return stage_log.validation(
            score=Score(size=stage_log.patch.size),
            critique=_brief(report),
            inconclusive=len(near) > 1 or report.outcome == "timeout",
            reused_fork=outcomes.first.reused_fork,
        )

    def _score(
        self, stage_log: StageLog, parent: ValidationResult, test_mode: TestMode, cancel: Cancel
    ) -> ValidationResult:
        baseline, targets = self._baseline, self._baseline.targets
        outcomes = self._run(stage_log, targets, test_mode, cancel)
        if refused := self._not_compiling(stage_log, outcomes):
            return refused
        if self._learn_order(stage_log, outcomes, test_mode, cancel):
            outcomes = self._run(stage_log, targets, test_mode, cancel)
        short = comparison.unmet_tests(baseline, outcomes, targets)
        unfixed = [report for reports in short.values() for report in reports]
        fixed = tuple(test for test in targets if test not in short)
        progress = comparison.progress(baseline, outcomes, short)
        stage_log.log_compiled()
        stage_log.log(Stage.TARGETS, not short, f"{len(fixed)} of {len(targets)} pass")

        broken: list[TestReport] = []
        gained = Score(len(fixed), 0, progress).key[:-1] > (parent.score or Score()).key[:-1]
        if gained or not short or test_mode is TestMode.FULL:
            covering = self.regressions.covering(stage_log.code)
            broken, shown_by = self.regressions.find(stage_log, covering, test_mode, cancel)
            stage_log.log(Stage.COVERING, not broken, count(len(covering), "test"))
            if baseline.passing_checks and not broken:
                broken, shown_by = self._broken_checks(stage_log, test_mode, cancel)
            outcomes = shown_by or outcomes
        failing = unfixed + broken
        if test_mode is TestMode.FULL:
            critique = comparison.critique(outcomes, unfixed, broken) if failing else None
        else:
            critique = _brief((broken or unfixed)[0]) if failing else None
        return stage_log.validation(
            score=Score(len(fixed), len(broken), progress, stage_log.patch.size),
            critique=critique,
            fixed=fixed,
            broken=tuple(report.id for report in broken[:MAX_LISTED]),
            inconclusive=test_mode.is_impatient and any(r.outcome == "timeout" for r in failing),
        )

    def _broken_checks(
        self, stage_log: StageLog, test_mode: TestMode, cancel: Cancel
    ) -> tuple[list[TestReport], Outcomes]:
        checks = self._baseline.passing_checks
        outcomes = self._run(stage_log, checks, test_mode, cancel)
        broken = [outcomes.report(check) for check in checks if not outcomes.passed(check)]
        stage_log.log(
            Stage.CHECKS, not broken, f"{len(checks) - len(broken)} of {len(checks)} pass"
        )
        return broken, outcomes

    def _learn_order(
        self, stage_log: StageLog, outcomes: Outcomes, test_mode: TestMode, cancel: Cancel
    ) -> bool:
        """Whether a target that now fails further on passes after the tests that precede it."""
        baseline, test_index = self._baseline, self._baseline.test_index
        for test in baseline.targets:
            stuck = (
                test in test_index and test not in baseline.context and not outcomes.passed(test)
            )
            stuck = stuck and baseline.traced and not is_check(test)
            if not stuck or not comparison.progress(baseline, outcomes, [test]):
                continue
            before = test_index.before(test) if test_mode is TestMode.FULL else ()
            if not before or sum(map(baseline.usual_seconds, before)) > _IN_ORDER_SECONDS:
                before = test_index.before_in_file(test)
            if before and self._run(stage_log, [*before, test], test_mode, cancel).passed(test):
                baseline.context[test] = before
                return True
            break  # One try is enough: the others share its cause.
        return False

    def _run(
        self,
        stage_log: StageLog,
        tests: Sequence[str],
        test_mode: TestMode,
        cancel: Cancel,
        screen: bool = False,
    ) -> Outcomes:
        selection = self._baseline.with_context(tests)
        return self._trials.run(
            selection, stage_log.code, stage_log.contents, test_mode, cancel, screen=screen
        )

    def _not_compiling(self, stage_log: StageLog, outcomes: Outcomes) -> ValidationResult | None:
        if outcomes.first.not_compiling is None:
            return None
        stage_log.log(Stage.COMPILES, False)
        return stage_log.validation(
            critique=comparison.compiler_critique(outcomes.first.not_compiling)
        )


def _brief(report: TestReport) -> Critique:
    failure = report.failure
    cause = one_line(f"{failure.kind}: {failure.message}", 100) if failure else report.outcome
    if failure and failure.kind in FROM_COMMANDS:  # Its first line only repeats the command.
        cause = one_line(failure.message.split("\n", 1)[-1], 200)
    return Critique("tests", intern(f"{one_line(report.id, 120)}: {cause}"))  # Thousands are alike.
