"""Runs chosen tests on a patch, within time limits."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from repairer.patch.patch import Files, Patch
from repairer.python.compiled import compiled_functions
from repairer.python.source import function_edits, load_source
from repairer.verification.baseline import Baseline, body_mask, overlaps, startup_limit
from repairer.verification.ids import TestIndex, collectors, function_of, is_check, merge_cases
from repairer.verification.suite import Suite
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.client import Contents
from repairer_sandboxes.messages import (
    CodeEdit,
    Collection,
    Failure,
    Mode,
    Response,
    TestReport,
    TestRequest,
)

Progress = Callable[[int, int, str], None]
"""Told how many tests are done, of how many, and which test (if any) has been running for long."""

NOT_RUN = "NotRun"  # The kind of failure of a test that gave no report.

_MAX_RESTARTS = 25  # After so many crashes the remaining tests count as not run.


# Running tests to the end, even if one of them takes the process with it.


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
    job: TestRequest,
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
        if run.unreadable and job.mode == Mode.NEW_PROCESS:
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
        job = dataclasses.replace(job, skip=job.skip + tuple(map(this_run.choice, done)))
        if job.select is not None:
            job = dataclasses.replace(job, select=tuple(c for c in job.select if c.id not in by_id))


# Running chosen tests on one patch, as quickly as its kind of change and the care allow.


class TestMode(Enum):
    FAIL_FAST = "screen"  # Stop at the first failure, with short deadlines.
    RETEST = "glance"  # A second look: every target, with longer deadlines.
    RETEST_LONG = "settle"  # As that, and patient with a test that may only be slow.
    FULL = "thorough"  # Every test at its full limit, and failures described in full.
    DIAGNOSE = "examine"  # As thorough, for tests known to fail: a hang is not waited out.

    @property
    def is_impatient(self) -> bool:
        """Whether a test that runs out of time may well pass, given more."""
        return self in (TestMode.FAIL_FAST, TestMode.RETEST)


# A screened test may use this much processor time, plus a multiple of its usual time.
_SHORT_SECONDS, _SLOWDOWN = 0.02, 5
_GLANCE_SECONDS, _SETTLE_SECONDS = 0.3, 1.0


class PatchTester:
    def __init__(self, suite: Suite, baseline: Baseline, files: Files) -> None:
        self.baseline = baseline
        self.files = files
        self.timeout = suite.test_timeout
        self.suite = suite
        # Unless the sandbox can share them, the first test of a job pays for these.
        self._set_up_seconds = 2 * sum(baseline.loaded_modules.costly_fixtures.values())
        self._seconds_by_test: dict[str, float] = {}
        self._settle_timeouts = 0

    def run(
        self,
        tests: Sequence[str],
        patch: Patch,
        contents: Contents,
        test_mode: TestMode,
        cancel: Cancel,
        **options: Any,
    ) -> Outcomes:
        test_index = self.baseline.test_index
        thorough = test_mode in (TestMode.FULL, TestMode.DIAGNOSE)
        edits = code_edits(patch, self.files)
        # Swapping leaves later functions with stale line numbers, which would spoil a critique.
        warm = edits is not None and not thorough and all(test in test_index for test in tests)
        warm = warm and not self.edits_untraced_code(patch)
        quick_start = min(startup_limit(self.timeout), 2 + 3 * self.baseline.startup_seconds)
        job = TestRequest(
            mode=Mode.COLLECTED_FORK if warm else Mode.UNCOLLECTED_FORK,
            startup_seconds=startup_limit(self.timeout) if thorough else quick_start,
            select=tuple(test_index.choice(test, self._limit(test, test_mode)) for test in tests),
            files=test_index.files(tests),
            edits=edits if warm and edits else (),
            compile=() if edits and not thorough else self._to_compile(contents),
            limit_cpu_time=not thorough,
            **{"detail": thorough, **options},
        )
        outcomes = run_to_end(self.suite, job, contents, cancel)
        self._learn(outcomes, test_mode)
        return outcomes

    def edits_untraced_code(self, patch: Patch) -> bool:
        """Whether the patch edits a function that may run where tracing cannot see it.

        Compiled code keeps no link to the Python function, so swapping that would change nothing,
        and coverage cannot say which tests run it.
        """
        baseline = self.baseline
        for change in patch.changes if baseline.traced else ():
            original = self.files.get(change.path, b"")
            for edit in function_edits(original, change) or ():
                body = {change.path: body_mask(edit.old)}
                targets = (baseline.reports[test].lines for test in baseline.targets)
                if any(overlaps(lines, body) for lines in (baseline.imported, *targets)):
                    continue
                # Passing tests may run as plain Python what the failing ones run compiled.
                has_compiled_code = bool(compiled_functions(load_source(original)))
                if has_compiled_code or not baseline.spectrum.covering(body):
                    return True
        return False

    def _to_compile(self, contents: Contents) -> tuple[str, ...]:
        """Not a file that was broken before: mending one of its two errors is progress."""
        broken = {
            failure.frames[-1].path
            for test in self.baseline.targets
            if (failure := self.baseline.reports[test].failure)
            and failure.frames
            and failure.kind in ("SyntaxError", "IndentationError", "TabError")
        }
        return tuple(path for path in python_files(contents) if path not in broken)

    def _limit(self, test: str, test_mode: TestMode) -> float:
        if test_mode is TestMode.FULL:
            return self.timeout
        if test not in self._seconds_by_test:
            self._seconds_by_test[test] = self.baseline.usual_seconds(test)
        limit = _SHORT_SECONDS + _SLOWDOWN * self._seconds_by_test[test]
        limit += self._set_up_seconds
        # Killing a test that uses a service is dear, and it may only be waiting for an answer.
        is_quick = test_mode.is_impatient and not self.suite.pool.project.services
        if not is_quick or test not in self.baseline.test_index:
            # A test that used to fail at once may be slow when it works. The first candidates
            # get the benefit of that doubt; each that still hangs leaves less for the next.
            patience = self.timeout / 6 / (1 + self._settle_timeouts)
            limit = max(4 * limit, _SETTLE_SECONDS, patience)
        elif test_mode is TestMode.RETEST:
            limit = max(2 * limit, _GLANCE_SECONDS)
        return min(limit, self.timeout)

    def _learn(self, outcomes: Outcomes, test_mode: TestMode) -> None:
        for test, report in outcomes.by_id.items():
            if report.outcome == "timeout" and (
                test_mode is TestMode.RETEST_LONG or test not in self.baseline.test_index
            ):
                self._settle_timeouts += 1
            elif report.outcome == "passed" and self.baseline.reports.get(test, report).failed:
                self._seconds_by_test[test] = max(report.seconds, self.baseline.usual_seconds(test))


def python_files(contents: Contents) -> tuple[str, ...]:
    return tuple(path for path, data in contents.items() if data and path.endswith(".py"))


def code_edits(patch: Patch, files: Files) -> tuple[CodeEdit, ...] | None:
    found = []
    for change in patch.changes:
        edits = function_edits(files.get(change.path, b""), change)
        if edits is None or not all(edit.keeps_head for edit in edits):
            return None
        found += [
            CodeEdit(
                change.path,
                edit.old.classes,
                edit.old.node.name,
                edit.old.first_line,
                edit.old_text,
                edit.new_first_line,
                edit.new_text,
            )
            for edit in edits
        ]
    return tuple(found)
