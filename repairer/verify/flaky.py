"""Running the baseline's failures again, to tell the steady ones from the flaky ones."""

from collections.abc import Sequence
from typing import Any

from repairer.verify.baseline import Baseline, Flakiness, startup_limit
from repairer.verify.catalogue import function_of, is_check
from repairer.verify.runs import Outcomes, run_to_end
from repairer.verify.suite import Suite
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.jobs import Mode, Request
from repairer_sandboxes.reports import TestReport

RERUNS = 5
_SEED_RERUNS = 2  # The last ones, each with another hash seed.
_RERUN_SECONDS = 10  # What all the re-runs of one test may take, beyond the first.
_HANG_SECONDS = 3  # A test that hangs only now and then is quick when it does not.


class Rerunner:
    def __init__(self, suite: Suite, baseline: Baseline, cancel: Cancel) -> None:
        self._suite, self._baseline = suite, baseline
        self._timeout, self._cancel = suite.test_timeout, cancel

    def find_flaky(self, failed: Sequence[str]) -> list[str]:
        """Record which failures are flaky, and what each needs to have run before it.

        Returns the failures' ids, in which a function stands for its cases if their ids vary.
        """
        baseline = self._baseline
        tests = [t for t in failed if not baseline.reports[t].collector and not is_check(t)]
        if not tests:
            return list(failed)
        detailed = self._run_in_detail(tests)
        collected = detailed.first.collection
        if collected and baseline.traced:
            vanished = [test for test in tests if "[" in test and test not in collected.ids]
            if functions := set(map(function_of, vanished)):
                tests = self._group(functions, tests)
                detailed = self._run_in_detail(tests)
        baseline.flakiness = self._flakiness(tests, detailed)
        self._group_shuffled_cases(tests)
        ids = (function_of(t) if function_of(t) in baseline.grouped else t for t in failed)
        return list(dict.fromkeys(ids))

    def _group(self, functions: set[str], tests: Sequence[str]) -> list[str]:
        self._baseline.group_cases(functions)
        self._suite.compare_with(self._baseline)
        ids = (function_of(test) if function_of(test) in functions else test for test in tests)
        return list(dict.fromkeys(ids))

    def _group_shuffled_cases(self, tests: Sequence[str]) -> None:
        """Find functions of which some case fails every time, though under changing ids."""
        baseline = self._baseline
        cases = [test for test in tests if "[" in test and baseline.traced]
        steady = {function_of(test) for test in cases if test not in baseline.flakiness}
        functions = sorted({function_of(test) for test in cases} - steady)
        for rerun in range(RERUNS):
            if functions:
                outcomes = self._rerun(functions, rerun)
                failing = {function_of(report.id) for report in outcomes.failures()}
                functions = [function for function in functions if function in failing]
        if functions:
            self._group(set(functions), tests)

    def _run_in_detail(self, tests: Sequence[str]) -> Outcomes:
        outcomes = self._run(tests, "cold", detail=True, coverage="full", observe=True)
        self._baseline.observations = outcomes.last.observations
        return outcomes

    def _flakiness(self, tests: list[str], detailed: Outcomes) -> dict[str, Flakiness]:
        reports = self._baseline.reports
        differ = [t for t in tests if _signature(detailed.report(t)) != _signature(reports[t])]
        needs_order = differ if self._baseline.traced else []  # A command runs all of its tests.
        for test in set(tests) - set(differ):
            if reports[test].outcome != "timeout":
                reports[test] = detailed.by_id[test]
        passed_by_test = {test: {detailed.passed(test)} for test in tests}
        for test in set(tests) - set(needs_order):
            passed_by_test[test].add(False)
        found = {test: Flakiness.RANDOM for test in tests if len(passed_by_test[test]) == 2}
        for rerun in range(1, RERUNS):
            due = [t for t in tests if t not in found and self._affordable([t], rerun)]
            if not due:
                break
            again = self._rerun(due, rerun)
            for test in due:
                if again.passed(test) not in passed_by_test[test]:
                    by_seed = _hash_seed(rerun) and again.passed(test)
                    found[test] = Flakiness.HASH_SEED if by_seed else Flakiness.RANDOM
        in_order = self._flaky_in_order([test for test in needs_order if test not in found])
        return found | dict.fromkeys(in_order, Flakiness.RANDOM)

    def _flaky_in_order(self, tests: list[str]) -> set[str]:
        """Rerun, after their predecessors, tests that fail differently or pass when run alone."""
        baseline, test_index = self._baseline, self._baseline.test_index
        if not tests:
            return set()
        baseline.context |= {test: test_index.before_in_file(test) for test in tests}
        in_file = self._run(baseline.with_context(tests), "cold")
        for test in tests:
            if _signature(in_file.report(test)) != _signature(baseline.reports[test]):
                baseline.context[test] = test_index.before(test)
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

    def _rerun(self, tests: Sequence[str], rerun: int) -> Outcomes:
        seed = _hash_seed(rerun)
        return self._run(tests, "fresh" if seed else "cold", hash_seed=seed)

    def _run(self, tests: Sequence[str], mode: Mode, **options: Any) -> Outcomes:
        test_index = self._baseline.test_index
        job = Request(
            mode=mode,
            startup_seconds=startup_limit(self._timeout),
            select=tuple(test_index.choice(test, self._limit(test)) for test in tests),
            **{"files": test_index.files(tests), **options},
        )
        return run_to_end(self._suite, job, {}, self._cancel)

    def _limit(self, test: str) -> float:
        report = self._baseline.reports.get(test)
        hung = report is not None and report.outcome == "timeout"
        return min(self._timeout, _HANG_SECONDS) if hung else self._timeout


def _hash_seed(rerun: int) -> int:
    """Return 0 for the first re-runs, so that a random failure is not put down to the seed."""
    return max(rerun - (RERUNS - _SEED_RERUNS) + 1, 0)


def _signature(report: TestReport) -> object:
    """Return a value that is equal for two runs that fail in the same way."""
    if report.failure is None or report.outcome != "failed":
        return report.outcome
    frames = [frame for frame in report.failure.frames if frame.function != "<doctest>"]
    return [(frame.path, frame.line) for frame in frames[:1]]
