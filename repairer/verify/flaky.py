"""Sorting the baseline's failures into the steady ones and the flaky ones."""

from collections.abc import Sequence
from typing import Any

from repairer.verify.baseline import Baseline, startup_limit
from repairer.verify.catalogue import is_check
from repairer.verify.runs import Outcomes, run_to_end
from repairer.verify.suite import Suite
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.jobs import Job
from repairer_sandboxes.reports import TestReport

RERUNS = 5
_FRESH_RERUNS = 2  # With another hash seed each, to catch tests that lean on a set's order.
_RERUN_SECONDS = 10  # What all the re-runs of one test may take, beyond the first.
_HANG_SECONDS = 3  # A test that hangs only now and then is quick when it does not.


class Rerunner:
    def __init__(self, suite: Suite, baseline: Baseline, cancel: Cancel) -> None:
        self._suite, self._baseline = suite, baseline
        self._timeout, self._cancel = suite.test_timeout, cancel

    def sort_out(self, failed: Sequence[str]) -> None:
        """Fills in the baseline's targets, flaky tests and contexts."""
        baseline = self._baseline
        tests = [
            test for test in failed if not baseline.reports[test].collector and not is_check(test)
        ]
        flaky = self._find_flaky(tests) if tests else set()
        baseline.flaky = tuple(test for test in failed if test in flaky)
        baseline.targets = tuple(test for test in failed if test not in flaky)

    def _find_flaky(self, tests: list[str]) -> set[str]:
        reports = self._baseline.reports
        closely = self._run(tests, "cold", detail=True, coverage="full", observe=True)
        self._baseline.observations = closely.last.observations
        differ = [t for t in tests if _signature(closely.report(t)) != _signature(reports[t])]
        needs_order = differ if self._baseline.traced else []  # A command runs all of its tests.
        for test in set(tests) - set(differ):
            if reports[test].outcome != "timeout":
                reports[test] = closely.by_id[test]

        outcomes = {
            test: {closely.passed(test), *[False] * (test not in needs_order)} for test in tests
        }
        for rerun in range(1, RERUNS):
            due = [t for t in tests if len(outcomes[t]) == 1 and self._affordable([t], rerun)]
            if due:
                again = self._run(
                    due, "fresh" if rerun <= _FRESH_RERUNS else "cold", hash_seed=rerun
                )
                for test in due:
                    outcomes[test].add(again.passed(test))
        flaky = {test for test in tests if len(outcomes[test]) == 2}
        return flaky | self._flaky_in_order([test for test in needs_order if test not in flaky])

    def _flaky_in_order(self, tests: list[str]) -> set[str]:
        """These fail differently, or pass, when they run alone."""
        baseline, catalogue = self._baseline, self._baseline.catalogue
        if not tests:
            return set()
        baseline.context |= {test: catalogue.before_in_file(test) for test in tests}
        in_file = self._run(baseline.with_context(tests), "cold")
        for test in tests:
            if _signature(in_file.report(test)) != _signature(baseline.reports[test]):
                baseline.context[test] = catalogue.before(test)
        flaky: set[str] = set()
        for rerun in range(RERUNS):
            selection = baseline.with_context(set(tests) - flaky)
            if selection and (rerun == 0 or self._affordable(selection, rerun)):
                flaky.update(filter(self._run(selection, "cold", files=()).passed, tests))
        return flaky

    def _affordable(self, tests: Sequence[str], rerun: int) -> bool:
        reports = [self._baseline.reports[test] for test in tests if test in self._baseline.reports]
        hung = any(report.outcome == "timeout" for report in reports)
        return not hung and rerun * sum(report.seconds for report in reports) <= _RERUN_SECONDS

    def _run(self, tests: Sequence[str], mode: Any, **options: Any) -> Outcomes:
        catalogue = self._baseline.catalogue
        job = Job(
            mode=mode,
            startup_seconds=startup_limit(self._timeout),
            select=tuple(catalogue.choice(test, self._limit(test)) for test in tests),
            **{"files": catalogue.files(tests), **options},
        )
        return run_to_end(self._suite, job, {}, self._cancel)

    def _limit(self, test: str) -> float:
        report = self._baseline.reports.get(test)
        hung = report is not None and report.outcome == "timeout"
        return min(self._timeout, _HANG_SECONDS) if hung else self._timeout


def _signature(report: TestReport) -> object:
    """Equal for two runs that fail in the same way."""
    if report.failure is None or report.outcome != "failed":
        return report.outcome
    frames = [frame for frame in report.failure.frames if frame.function != "<doctest>"]
    return [(frame.path, frame.line) for frame in frames[:1]]
