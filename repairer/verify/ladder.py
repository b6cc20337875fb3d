"""The search's part of the ladder: applies, guard, compiles, the targets, the covering tests.

Passing it accepts nothing. That is for `confirm` alone.
"""

from collections.abc import Sequence
from sys import intern

from repairer.guard.guard import Guard
from repairer.locate.failures import FROM_COMMANDS
from repairer.patch.model import Patch
from repairer.record.verdict import Critique, Rung, Score, Verdict
from repairer.text import count, one_line
from repairer.verify import comparison
from repairer.verify.catalogue import is_check
from repairer.verify.climb import MAX_LISTED, Climb
from repairer.verify.regressions import Regressions
from repairer.verify.runs import Outcomes
from repairer.verify.spectrum import changed_functions, overlaps
from repairer.verify.trial import Care, Trials
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.protocol import SandboxDied
from repairer_sandboxes.reports import TestReport

_IN_ORDER_SECONDS = 15  # The most to spend on the tests before a target, to see if it needs them.


class Ladder:
    def __init__(self, trials: Trials, guard: Guard) -> None:
        self.regressions = Regressions(trials)
        self._trials, self._guard = trials, guard
        self._baseline = trials.baseline

    def judge(self, patch: Patch, parent: Verdict, care: Care, cancel: Cancel) -> Verdict:
        climb = Climb(patch, self._trials.files, self._guard)
        try:
            return (
                climb.refusal()
                or (self._screen(climb, parent, cancel) if care is Care.SCREEN else None)
                or self._score(climb, parent, care, cancel)
            )
        except SandboxDied as death:
            return climb.died(Rung.TARGETS, death)

    def _screen(self, climb: Climb, parent: Verdict, cancel: Cancel) -> Verdict | None:
        """The verdict, if one test shows that the patch gains nothing. Most patches end here."""
        baseline = self._baseline
        fixed = set(parent.fixed)
        left = [test for test in baseline.targets if test not in fixed] or list(baseline.targets)
        masks = changed_functions(climb.code, self._trials.files)
        near = [t for t in left if masks and overlaps(baseline.reports[t].lines, masks)] or left
        gate = min(near, key=lambda test: (is_check(test), test in baseline.context))
        outcomes = self._run(climb, [gate], Care.SCREEN, cancel, screen=True)
        if refused := self._not_compiling(climb, outcomes):
            return refused
        short = comparison.shortfalls(baseline, outcomes, [gate])
        progress = comparison.progress(baseline, outcomes, short)
        if not short or progress > (parent.score.progress if parent.score else 0):
            return None
        report = short[gate][0]
        climb.log_compiled()
        climb.log(Rung.TARGETS, False, f"screened, {outcomes.first.ending.mode}")
        return climb.verdict(
            score=Score(size=climb.patch.size),
            critique=_brief(report),
            unsettled=len(near) > 1 or report.outcome == "timeout",
            reused_fork=outcomes.first.reused_fork,
        )

    def _score(self, climb: Climb, parent: Verdict, care: Care, cancel: Cancel) -> Verdict:
        baseline, targets = self._baseline, self._baseline.targets
        outcomes = self._run(climb, targets, care, cancel)
        if refused := self._not_compiling(climb, outcomes):
            return refused
        if self._learn_order(climb, outcomes, care, cancel):
            outcomes = self._run(climb, targets, care, cancel)
        short = comparison.shortfalls(baseline, outcomes, targets)
        unfixed = [report for reports in short.values() for report in reports]
        fixed = tuple(test for test in targets if test not in short)
        progress = comparison.progress(baseline, outcomes, short)
        climb.log_compiled()
        climb.log(Rung.TARGETS, not short, f"{len(fixed)} of {len(targets)} pass")

        broken: list[TestReport] = []
        gained = Score(len(fixed), 0, progress).key[:-1] > (parent.score or Score()).key[:-1]
        if gained or not short or care is Care.THOROUGH:
            covering = self.regressions.covering(climb.code)
            broken, shown_by = self.regressions.find(climb, covering, care, cancel)
            climb.log(Rung.COVERING, not broken, count(len(covering), "test"))
            if baseline.passing_checks and not broken:
                broken, shown_by = self._broken_checks(climb, care, cancel)
            outcomes = shown_by or outcomes
        failing = unfixed + broken
        if care is Care.THOROUGH:
            critique = comparison.critique(outcomes, unfixed, broken) if failing else None
        else:
            critique = _brief((broken or unfixed)[0]) if failing else None
        return climb.verdict(
            score=Score(len(fixed), len(broken), progress, climb.patch.size),
            critique=critique,
            fixed=fixed,
            broken=tuple(report.id for report in broken[:MAX_LISTED]),
            unsettled=care.is_impatient and any(r.outcome == "timeout" for r in failing),
        )

    def _broken_checks(
        self, climb: Climb, care: Care, cancel: Cancel
    ) -> tuple[list[TestReport], Outcomes]:
        checks = self._baseline.passing_checks
        outcomes = self._run(climb, checks, care, cancel)
        broken = [outcomes.report(check) for check in checks if not outcomes.passed(check)]
        climb.log(Rung.CHECKS, not broken, f"{len(checks) - len(broken)} of {len(checks)} pass")
        return broken, outcomes

    def _learn_order(self, climb: Climb, outcomes: Outcomes, care: Care, cancel: Cancel) -> bool:
        """Whether a target that now fails further on passes after the tests that precede it."""
        baseline, catalogue = self._baseline, self._baseline.catalogue
        for test in baseline.targets:
            stuck = test in catalogue and test not in baseline.context and not outcomes.passed(test)
            stuck = stuck and baseline.traced and not is_check(test)
            if not stuck or not comparison.progress(baseline, outcomes, [test]):
                continue
            before = catalogue.before(test) if care is Care.THOROUGH else ()
            if not before or sum(map(baseline.usual_seconds, before)) > _IN_ORDER_SECONDS:
                before = catalogue.before_in_file(test)
            if before and self._run(climb, [*before, test], care, cancel).passed(test):
                baseline.context[test] = before
                return True
            break  # One try is enough: the others share its cause.
        return False

    def _run(
        self, climb: Climb, tests: Sequence[str], care: Care, cancel: Cancel, screen: bool = False
    ) -> Outcomes:
        selection = self._baseline.with_context(tests)
        return self._trials.run(selection, climb.code, climb.contents, care, cancel, screen=screen)

    def _not_compiling(self, climb: Climb, outcomes: Outcomes) -> Verdict | None:
        if outcomes.first.not_compiling is None:
            return None
        climb.log(Rung.COMPILES, False)
        return climb.verdict(critique=comparison.compiler_critique(outcomes.first.not_compiling))


def _brief(report: TestReport) -> Critique:
    failure = report.failure
    cause = one_line(f"{failure.kind}: {failure.message}", 100) if failure else report.outcome
    if failure and failure.kind in FROM_COMMANDS:  # Its first line only repeats the command.
        cause = one_line(failure.message.split("\n", 1)[-1], 200)
    return Critique("tests", intern(f"{one_line(report.id, 120)}: {cause}"))  # Thousands are alike.
