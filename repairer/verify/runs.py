"""Running tests to the end, even if one of them takes the process with it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from repairer.verify.catalogue import TestIndex, collectors, function_of, is_check, merge_cases
from repairer.verify.suite import Suite
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.jobs import Request, Response
from repairer_sandboxes.reports import Collection, Failure, TestReport
from repairer_sandboxes.runner import Contents

Progress = Callable[[int, int, str], None]
"""Told how many tests are done, of how many, and which test (if any) has been running for long."""

NOT_RUN = "NotRun"  # The kind of failure of a test that gave no report.

_MAX_RESTARTS = 25  # After so many crashes the remaining tests count as not run.


@dataclass
class Outcomes:
    first: Response
    last: Response
    by_id: dict[str, TestReport] = field(default_factory=dict)
    renamed: dict[str, str] = field(default_factory=dict)  # This run's id, by the known one.

    def passed(self, test: str) -> bool:
        report = self.by_id.get(test)
        return report is not None and report.outcome == "passed"

    def failures(self) -> list[TestReport]:
        return [report for report in self.by_id.values() if report.failed]

    def report(self, test: str) -> TestReport:
        """The test's report, with a failure in it unless the test passed."""
        report = self.by_id.get(test)
        if report is None:
            return TestReport(test, "failed", failure=Failure(NOT_RUN, self._why_not_run))
        if report.failure or report.outcome == "passed":
            return report
        message = f"it was {report.outcome}, and it has to pass"
        return replace(report, failure=Failure(report.outcome.capitalize(), message))

    def account_for(
        self, collected: Sequence[str], skipped: Sequence[str], renamed: Mapping[str, str]
    ) -> None:
        """Record a failure for each collected test that was to be run and gave no report."""
        ids = dict.fromkeys(renamed.get(test, test) for test in collected)
        # By function, since ids may have changed when the process was restarted.
        missing = Counter(map(function_of, ids))
        missing.subtract(map(function_of, {*self.by_id, *skipped}))
        for test in ids:
            function = function_of(test)
            if test in self.by_id or test in skipped or function in skipped:
                continue
            if missing[function] > 0:
                missing[function] -= 1
                message = "it gave no report" if self.last.exit_info.finished else self._why_not_run
                self.by_id[test] = TestReport(test, "failed", failure=Failure(NOT_RUN, message))

    def within(self, collector: str) -> list[TestReport]:
        """The reports from a file, folder or class, its own failure to be collected included."""
        return self._by_collector.get(collector, [])

    @cached_property
    def _by_collector(self) -> dict[str, list[TestReport]]:
        found = defaultdict(list)
        for report in self.by_id.values():
            for collector in set(collectors(report.id)):
                found[collector].append(report)
        return found

    @cached_property
    def _why_not_run(self) -> str:
        if any(report.collector for report in self.failures()):
            return "it was not run, as a file could not be collected"
        if self.last.exit_info.finished:
            return "it is missing or deselected, and it has to pass"
        return "the process ended before it ran"


def run_to_end(
    suite: Suite,
    job: Request,
    contents: Contents,
    cancel: Cancel,
    known: TestIndex | None = None,
    progress: Progress | None = None,
) -> Outcomes:
    """Each test's report, under its name in `known`. A failure is never overwritten."""
    by_id: dict[str, TestReport] = {}

    def on_progress(run: Response) -> None:
        if progress:
            total = len(job.select or (run.collection or Collection()).ids)
            progress(len(by_id) + len(run.reports), total, run.slow_test)

    runs: list[Response] = []
    whole_suite, skipped_at_first = job.select is None, [choice.id for choice in job.skip]
    while True:
        run = suite.run(job, contents, cancel, on_progress)
        run.slow_test = ""
        on_progress(run)
        if run.unreadable and job.mode == "fresh":
            suite.on_trouble(f"A message from the tests could not be read: {run.unreadable[0]}.")
        runs.append(run)
        collection = run.collection or Collection()
        renamed = known.known_names(collection.ids) if known and job.select is None else {}
        for report in run.reports:
            name = renamed.get(report.id, report.id)
            if name not in by_id or not by_id[name].failed:
                by_id[name] = report if name == report.id else replace(report, id=name)
        done = [report.id for report in run.reports if not report.collector]
        only_checks = all(map(is_check, done))
        if (
            run.exit_info.finished
            or only_checks
            or job.fail_fast_count
            or len(runs) > _MAX_RESTARTS
        ):
            outcomes = Outcomes(runs[0], run, by_id, {old: new for new, old in renamed.items()})
            if whole_suite:
                outcomes.account_for(collection.ids, skipped_at_first, renamed)
            if suite.grouped_tests:
                outcomes.by_id = merge_cases(by_id, suite.grouped_tests)
            return outcomes
        this_run = TestIndex(collection)
        job = replace(job, skip=job.skip + tuple(map(this_run.choice, done)))
        if job.select is not None:
            job = replace(job, select=tuple(c for c in job.select if c.id not in by_id))
