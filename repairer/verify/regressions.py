"""Finding the passing tests that a patch breaks, without blaming it for a test's own moods."""

from collections import Counter
from collections.abc import Iterable, Sequence

from repairer.patch.model import Patch
from repairer.verify.catalogue import file_part, is_check
from repairer.verify.climb import StageLog
from repairer.verify.comparison import unmet_tests
from repairer.verify.runs import Outcomes
from repairer.verify.spectrum import changed_functions, overlaps
from repairer.verify.trial import PatchTester, TestMode
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.reports import TestReport

_FIRST_KILLERS = 10
_MAX_FALSE_ALARMS = 8  # Then the rest is left to the whole suite, which runs in order.
_MAX_RECHECKED = 30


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
