"""The search's part of the ladder: applies, guard, compiles, the targets, the covering tests.

Passing it accepts nothing. That is for `confirm` alone.
"""

from collections.abc import Sequence
from sys import intern

from repairer.guard.guard import Guard
from repairer.locate.failures import FROM_COMMANDS
from repairer.patch.model import Patch
from repairer.record.verdict import Critique, Score, Stage, ValidationResult
from repairer.text import count, one_line
from repairer.verify import comparison
from repairer.verify.catalogue import is_check
from repairer.verify.climb import MAX_LISTED, StageLog
from repairer.verify.regressions import Regressions
from repairer.verify.runs import Outcomes
from repairer.verify.spectrum import changed_functions, overlaps
from repairer.verify.trial import PatchTester, TestMode
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.protocol import SandboxDied
from repairer_sandboxes.reports import TestReport

_IN_ORDER_SECONDS = 15  # The most to spend on the tests before a target, to see if it needs them.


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
