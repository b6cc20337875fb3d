"""Finding the passing tests that a patch breaks, without blaming it for a test's own moods."""

from collections import Counter
from collections.abc import Iterable, Sequence

from repairer.patch.model import Patch
from repairer.verify.catalogue import file_part, is_check
from repairer.verify.climb import Climb
from repairer.verify.comparison import shortfalls
from repairer.verify.runs import Outcomes
from repairer.verify.spectrum import changed_functions, overlaps
from repairer.verify.trial import Care, Trials
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.reports import TestReport

_FIRST_KILLERS = 10
_MAX_FALSE_ALARMS = 8  # Then the rest is left to the whole suite, which runs in order.
_MAX_RECHECKED = 30


class Regressions:
    def __init__(self, trials: Trials) -> None:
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
        return baseline.catalogue.in_order(
            t for t in tests if file_part(t) not in self._ordered_files and not is_check(t)
        )

    def find(
        self, climb: Climb, tests: Sequence[str], care: Care, cancel: Cancel
    ) -> tuple[list[TestReport], Outcomes | None]:
        """The broken tests and the run that shows them. Unless thorough, only the first."""
        wanted = set(tests)
        killers = [test for test, _ in Counter(self._kills).most_common() if test in wanted]
        first = killers[:_FIRST_KILLERS] if care is not Care.THOROUGH else []
        for batch in (first, [test for test in tests if test not in first]):
            for _ in range(_MAX_FALSE_ALARMS):
                batch = [test for test in batch if file_part(test) not in self._ordered_files]
                if not batch:
                    break
                outcomes, suspects = self._run(climb, batch, care, cancel)
                if broken := self._recheck(climb, suspects, care, cancel):
                    self._kills.update(report.id for report in broken[:_FIRST_KILLERS])
                    return broken, outcomes
                batch = [test for test in batch if suspects and test not in outcomes.by_id]
        return [], None

    def _run(
        self, climb: Climb, tests: Sequence[str], care: Care, cancel: Cancel
    ) -> tuple[Outcomes, list[TestReport]]:
        gate = 0 if care is Care.THOROUGH else len(tests)
        outcomes = self._trials.run(tests, climb.code, climb.contents, care, cancel, gate=gate)
        short = shortfalls(self._trials.baseline, outcomes, tests)
        reported = [reports[0] for test, reports in short.items() if test in outcomes.by_id]
        # Past the gate, a test without a report is unknown, not broken.
        return outcomes, reported if gate and reported else [r[0] for r in short.values()]

    def _recheck(
        self, climb: Climb, suspects: list[TestReport], care: Care, cancel: Cancel
    ) -> list[TestReport]:
        """Those that pass alone without the patch and fail alone with it."""
        ids = [report.id for report in suspects[:_MAX_RECHECKED]]
        if unknown := [test for test in ids if test not in self._steady_alone]:
            control = self._trials.run(unknown, Patch(), {}, _patient(care), cancel)
            self._steady_alone.update(filter(control.passed, unknown))
            self._ordered_files.update(file_part(t) for t in unknown if not control.passed(t))
        hung = {report.id for report in suspects if report.outcome == "timeout"}
        again = [test for test in ids if test in self._steady_alone and test not in hung]
        guilty = hung & self._steady_alone
        if again:
            outcomes = self._trials.run(again, climb.code, climb.contents, care, cancel)
            guilty.update(shortfalls(self._trials.baseline, outcomes, again))
        unchecked = suspects[_MAX_RECHECKED:] if guilty else []
        return [report for report in suspects if report.id in guilty] + unchecked


def _patient(care: Care) -> Care:
    return Care.SETTLE if care.is_impatient else care
