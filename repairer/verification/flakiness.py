"""Decides which tests are flaky.

There is one rule, in `UnpatchedResults`: a test is flaky if it both passes and fails on the
unpatched code, when run in the same way. The baseline applies it to every failure. Final
verification and the validation stages apply it to tests whose results they have reason to question.
"""

import logging
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from msgspec.structs import replace

from repairer.text import some_of
from repairer.verification.baseline import Baseline, Flakiness
from repairer.verification.execution import Outcomes, run_selected
from repairer.verification.ids import (
    file_part,
    function_of,
    grouped_ids,
    is_parametrized,
    without_checks,
)
from repairer.verification.suite import Suite
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.messages import Mode, TestId, TestReport

logger = logging.getLogger(__name__)

RERUNS = 5  # Of each failure in the baseline.
RECHECKS = 8  # Of a test that is suspected later.
_SEED_RERUNS = 2  # The last of the baseline's re-runs, each with another hash seed.
_RERUN_SECONDS = 10  # What all the re-runs of one test may take, beyond the first.
_HANG_SECONDS = 1  # A test that hangs only now and then is quick when it does not.
_NUMBER = re.compile(r"\d[\da-fx]*")  # Decimal or hexadecimal.


class UnpatchedResults:
    """Whether each test has passed, failed or done both without a patch."""

    def __init__(self, failed: Iterable[TestId] = ()) -> None:
        self._passed: set[TestId] = set()
        self._failed = set(failed)

    def add(self, tests: Iterable[TestId], outcomes: Outcomes) -> None:
        """Record one run of these tests. Anything but a pass counts as a failure."""
        for test in tests:
            if outcomes.passed(test):
                self._passed.add(test)
            else:
                self._failed.add(test)

    def is_flaky(self, test: TestId) -> bool:
        return test in self._passed and test in self._failed

    def has_passed(self, test: TestId) -> bool:
        return test in self._passed


def find_flaky(
    tests: Sequence[TestId], run_unpatched: Callable[[], Outcomes], have_failed: bool
) -> list[TestId]:
    """Run the tests up to `RECHECKS` times, and return the flaky ones.

    `have_failed` says that they are already known to fail in such a run.
    """
    results = UnpatchedResults(tests if have_failed else ())
    for _ in range(RECHECKS):
        if all(map(results.is_flaky, tests)):
            break
        results.add(tests, run_unpatched())
    flaky = list(filter(results.is_flaky, tests))
    logger.debug("Rechecked %s without the patch; flaky: %s", tests, flaky)
    return flaky


class _Rerun(NamedTuple):
    number: int
    tests: list[TestId]  # Those that were quick enough to be run this often.
    outcomes: Outcomes


class FailureRerunner:
    """Runs the baseline's targets again, and records in the baseline what that shows.

    That is which are flaky, which need other tests to run first, which parametrized functions
    must count as one test, and a more detailed report for each.
    """

    def __init__(self, suite: Suite, baseline: Baseline, cancel: Cancel) -> None:
        self._suite = suite
        self._baseline = baseline
        self._cancel = cancel

    def rerun_targets(self) -> None:
        baseline = self._baseline
        tests = [t for t in without_checks(baseline.targets) if not baseline.reports[t].collector]
        if not tests:
            return
        first, *further = self._reruns(tests)
        if functions := self._functions_with_new_ids(tests, first.outcomes):
            self._group(functions)
            tests = grouped_ids(tests, functions)
            first, *further = self._reruns(tests)
        baseline.observations = first.outcomes.last.observations
        baseline.flakiness = self._find_flakiness(tests, first.outcomes, further)
        logger.debug("Re-ran %d failures; flaky: %s", len(tests), baseline.flakiness)
        if functions := self._functions_with_shuffled_cases(tests):
            self._group(functions)

    def _functions_with_new_ids(self, tests: Sequence[TestId], again: Outcomes) -> set[TestId]:
        collection = again.first.collection
        if collection is None or not self._suite.runner.selects_tests:
            return set()
        collected = set(collection.ids)
        return {function_of(t) for t in tests if is_parametrized(t) and t not in collected}

    def _functions_with_shuffled_cases(self, tests: Sequence[TestId]) -> set[TestId]:
        """Return the functions whose failing cases look flaky, though some case always fails."""
        if not self._suite.runner.selects_tests:
            return set()
        cases = list(filter(is_parametrized, tests))
        steady = {function_of(test) for test in cases if test not in self._baseline.flakiness}
        functions = set(map(function_of, cases)) - steady
        for rerun in range(RERUNS):
            if not functions:
                break
            failures = self._rerun(sorted(functions), rerun).failures()
            functions &= {function_of(report.id) for report in failures}
        return functions

    def _group(self, functions: set[TestId]) -> None:
        logger.debug("Counting each of these as one test: %s", sorted(functions))
        self._baseline.group_cases(functions)
        self._suite.use_baseline(self._baseline)

    def _find_flakiness(
        self, tests: list[TestId], detailed: Outcomes, further: Sequence[_Rerun]
    ) -> dict[TestId, Flakiness]:
        reports = self._baseline.reports
        same = {t for t in tests if _fail_alike(detailed.report(t), reports[t])}
        same -= self._fail_differently_alone(same, detailed)
        for test in same:
            if test in detailed.by_id and reports[test].outcome != "timeout":
                reports[test] = detailed.by_id[test]
        for test in tests:
            if reports[test].has_borrowed_lines and (lines := detailed.report(test).lines):
                reports[test] = replace(reports[test], lines=lines)
        # A test that behaves differently alone may depend on the tests before it. Its failure in
        # the suite is then no evidence about the runs in which it is alone.
        may_need_order = []
        if self._suite.runner.selects_tests:
            may_need_order = [test for test in tests if test not in same]
        results = UnpatchedResults(failed=set(tests) - set(may_need_order))
        results.add(tests, detailed)
        found = {test: Flakiness.RANDOM for test in tests if results.is_flaky(test)}
        for rerun, due, outcomes in further:
            due = [test for test in due if test not in found]
            results.add(due, outcomes)
            for test in filter(results.is_flaky, due):
                fixed_by_seed = _hash_seed(rerun) and outcomes.passed(test)
                found[test] = Flakiness.HASH_SEED if fixed_by_seed else Flakiness.RANDOM
        if ordered := [test for test in may_need_order if test not in found]:
            self._find_context(ordered)
            found |= dict.fromkeys(self._flaky_in_order(ordered), Flakiness.RANDOM)
        return found

    def _fail_differently_alone(self, tests: set[TestId], alone: Outcomes) -> set[TestId]:
        """Return the tests that give the suite's message only after the earlier ones in their file.

        A message that is merely new in each run says nothing about the order.
        """
        baseline = self._baseline

        def has_same_message(test: TestId, outcomes: Outcomes) -> bool:
            return _message(outcomes.report(test)) == _message(baseline.reports[test])

        differ = [test for test in tests if not has_same_message(test, alone)]
        selection = self._with_earlier_tests(differ)
        if not (selection and self._suite.runner.selects_tests):
            return set()
        in_file = self._run(selection, detail=True)
        return {test for test in differ if has_same_message(test, in_file)}

    def _with_earlier_tests(self, tests: list[TestId]) -> list[TestId]:
        """Return each file's tests up to the last of these, for as many files as time allows."""
        baseline, index = self._baseline, self._baseline.test_index
        last_by_file = {file_part(test): test for test in index.in_order(tests)}
        prefixes = [[*index.before_in_file(test), test] for test in last_by_file.values()]
        selection: list[TestId] = []
        for prefix in sorted(prefixes, key=lambda each: sum(map(baseline.usual_seconds, each))):
            if len(prefix) > 1 and self._is_affordable(selection + prefix, rerun=1):
                selection += prefix
        return index.in_order(selection)

    def _reruns(self, tests: list[TestId]) -> list[_Rerun]:
        """Run the tests up to `RERUNS` times. The first run has them all, and is in detail."""

        def run(numbers: range) -> list[_Rerun]:
            reruns = []
            for number in numbers:
                if number == 0:
                    detailed = self._run(tests, detail=True, coverage="full", observe=True)
                    reruns.append(_Rerun(number, tests, detailed))
                elif due := [test for test in tests if self._is_affordable([test], number)]:
                    reruns.append(_Rerun(number, due, self._rerun(due, number)))
            return reruns

        # The forks go together, so that only one sandbox starts a server for them.
        batches = (range(RERUNS)[:-_SEED_RERUNS], range(RERUNS)[-_SEED_RERUNS:])
        return list(chain(*self._suite.side_by_side([partial(run, each) for each in batches])))

    def _find_context(self, tests: list[TestId]) -> None:
        """Record what must run before each test: the start of its file, or of the whole suite."""
        baseline, index = self._baseline, self._baseline.test_index
        baseline.add_prerequisites({test: index.before_in_file(test) for test in tests})
        in_file = self._run(baseline.with_prerequisites(tests), files=index.files(tests))
        differ = [t for t in tests if not _fail_alike(in_file.report(t), baseline.reports[t])]
        baseline.add_prerequisites({test: index.before(test) for test in differ})

    def _flaky_in_order(self, tests: list[TestId]) -> list[TestId]:
        results = UnpatchedResults(failed=tests)
        for rerun in range(RERUNS):
            selection = self._baseline.with_prerequisites(
                t for t in tests if not results.is_flaky(t)
            )
            if not selection or (rerun > 0 and not self._is_affordable(selection, rerun)):
                break
            results.add(tests, self._run(selection))
        return list(filter(results.is_flaky, tests))

    def _is_affordable(self, tests: Sequence[TestId], rerun: int) -> bool:
        baseline = self._baseline
        seconds = sum(baseline.reports[test].seconds for test in tests if test in baseline.reports)
        return not any(map(baseline.timed_out, tests)) and rerun * seconds <= _RERUN_SECONDS

    def _rerun(self, tests: Sequence[TestId], rerun: int) -> Outcomes:
        seed = _hash_seed(rerun)
        logger.debug("Re-run %d, with hash seed +%d: %s", rerun, seed, some_of(tests))
        return self._run(tests, Mode.NEW_PROCESS if seed else Mode.UNCOLLECTED_FORK, hash_seed=seed)

    def _run(
        self, tests: Sequence[TestId], mode: Mode = Mode.UNCOLLECTED_FORK, **options: Any
    ) -> Outcomes:
        baseline, full = self._baseline, self._suite.test_timeout
        limits = {t: min(full, _HANG_SECONDS) if baseline.timed_out(t) else full for t in tests}
        return run_selected(self._suite, baseline, limits, {}, self._cancel, mode, **options)


def _hash_seed(rerun: int) -> int:
    """Return 0 for the first re-runs, so that a random failure is not put down to the seed."""
    return max(rerun - (RERUNS - _SEED_RERUNS) + 1, 0)


def _fail_alike(one: TestReport, other: TestReport) -> bool:
    """Return whether two runs of a test ended in the same way, and at the same line of the test."""
    return _signature(one) == _signature(other)


def _signature(report: TestReport) -> object:
    if report.failure is None or report.outcome != "failed":
        return report.outcome
    frames = [frame for frame in report.failure.frames if frame.function != "<doctest>"]
    return [(frame.path, frame.line) for frame in frames[:1]]


def _message(report: TestReport) -> str:
    """Return the failure's text without numbers, since addresses and row ids vary harmlessly."""
    failure = report.failure
    return _NUMBER.sub("", f"{failure.kind}: {failure.message}") if failure else ""
