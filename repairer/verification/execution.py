"""Runs chosen tests on a patch, within time limits, and continues after a crash."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from typing import Any

from msgspec import structs

from repairer.patch.patch import Files, Patch
from repairer.python.source import compiled_functions, function_edits, load_source
from repairer.verification.baseline import Baseline, TestOrder, body_mask, overlaps, startup_limit
from repairer.verification.ids import (
    TestIndex,
    collectors,
    function_of,
    grouped_reports,
    without_checks,
)
from repairer.verification.suite import Suite
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.client import Contents
from repairer_sandboxes.messages import (
    CodeEdit,
    Collection,
    Failure,
    Mode,
    Response,
    TestId,
    TestReport,
    TestRequest,
)

Progress = Callable[[int, int, str], None]
"""Called with the number of tests done, their total, and any test that is taking long."""

NOT_RUN = "NotRun"  # The kind of failure of a test that gave no report.

_MAX_RESTARTS = 25  # After this many crashes the remaining tests count as not run.

# In the search, a test may use this much CPU time plus a multiple of its usual time.
_BASE_SECONDS = 0.02
_SLOWDOWN = 5
_MIN_RETEST_SECONDS = 0.3
_MIN_LONG_RETEST_SECONDS = 1.0


class TestMode(Enum):
    """How thoroughly a patch is tested."""

    FAIL_FAST = "fail_fast"  # Stop at the first failure, with short time limits.
    RETEST = "retest"  # Run every target, with longer limits.
    RETEST_LONG = "retest_long"  # The same, with limits that allow for a slow test.
    FULL = "full"  # Give every test its full limit, and describe failures in full.
    DIAGNOSE = "diagnose"  # Like FULL, for tests known to fail: a hang is stopped early.

    @property
    def has_short_limits(self) -> bool:
        """Whether a test that times out might well pass with more time."""
        return self in (TestMode.FAIL_FAST, TestMode.RETEST)


@dataclass
class Outcomes:
    """The reports of one test run, which took several processes if a test crashed."""

    responses: Sequence[Response]  # One for each process.
    by_id: dict[TestId, TestReport] = field(default_factory=dict)
    renamed: dict[TestId, TestId] = field(default_factory=dict)  # This run's id, by the known one.

    @property
    def first(self) -> Response:
        return self.responses[0]

    @property
    def last(self) -> Response:
        return self.responses[-1]

    @property
    def collected_everything(self) -> bool:
        """Whether every file that the run asked for was imported."""
        has_errors = any(report.collector for report in self.failures())
        return self.first.collection is not None and not has_errors

    def is_excluded(self, file: TestId) -> bool:
        """Return whether pytest skipped the file as a module, or deselected all of its tests."""
        return self.first.collection is not None and file in self.first.collection.excluded

    def passed(self, test: TestId) -> bool:
        report = self.by_id.get(test)
        return report is not None and report.outcome == "passed"

    def failures(self) -> list[TestReport]:
        return [report for report in self.by_id.values() if report.failed]

    def report(self, test: TestId) -> TestReport:
        """Return the test's report, with a failure in it unless the test passed."""
        report = self.by_id.get(test)
        if report is None:
            return TestReport(test, "failed", failure=Failure(NOT_RUN, self._why_not_run))
        if report.failure or report.outcome == "passed":
            return report
        message = f"it was {report.outcome}, and it has to pass"
        return structs.replace(report, failure=Failure(report.outcome.capitalize(), message))

    def within(self, collector: TestId) -> list[TestReport]:
        """Return the reports from a directory, file or class, including a failure to collect it."""
        return self._by_collector.get(collector, [])

    def fail_unreported(self, collected: Sequence[TestId], skipped: Sequence[TestId]) -> None:
        """Record a failure for each collected test that should have run and gave no report."""
        # Counted by function, since ids may have changed when the process was restarted.
        missing = Counter(map(function_of, dict.fromkeys(collected)))
        missing.subtract(map(function_of, {*self.by_id, *skipped}))
        for test in collected:
            function = function_of(test)
            if test in self.by_id or test in skipped or function in skipped:
                continue
            if missing[function] > 0:
                missing[function] -= 1
                message = "it gave no report" if self.last.exit_info.finished else self._why_not_run
                self.by_id[test] = TestReport(test, "failed", failure=Failure(NOT_RUN, message))

    @cached_property
    def _by_collector(self) -> dict[TestId, list[TestReport]]:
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
    request: TestRequest,
    contents: Contents,
    cancel: Cancel,
    known: TestIndex | None = None,
    progress: Progress | None = None,
) -> Outcomes:
    """Run the request, and restart it without the finished tests whenever one ends the process.

    In a run of the whole suite, a test whose id has changed is reported under its id in `known`.
    """
    by_id: dict[TestId, TestReport] = {}
    responses: list[Response] = []
    is_whole_suite = request.select is None
    skipped = [TestId(selector.id) for selector in request.skip]

    def on_progress(response: Response) -> None:
        if progress:
            total = len(request.select or (response.collection or Collection()).ids)
            progress(len(by_id) + len(response.reports), total, response.slow_test)

    while True:
        response = suite.run(request, contents, cancel, on_progress)
        responses.append(response)
        response.slow_test = ""
        on_progress(response)
        if response.unreadable and request.mode == Mode.NEW_PROCESS:
            suite.warn(f"A message from the tests could not be read: {response.unreadable[0]}.")
        collection = response.collection or Collection()
        known_by_new = known.match_renamed(collection.ids) if known and is_whole_suite else {}
        _add_reports(by_id, response.reports, known_by_new)
        done = [report.id for report in response.reports if not report.collector]
        can_continue = without_checks(done) and not request.fail_fast_count
        if response.exit_info.finished or not can_continue or len(responses) > _MAX_RESTARTS:
            break
        skip = request.skip + tuple(map(TestIndex(collection).selector, done))
        request = replace(request, skip=skip)
        if request.select is not None:
            request = replace(request, select=tuple(s for s in request.select if s.id not in by_id))

    new_by_known = {old: new for new, old in known_by_new.items()}
    outcomes = Outcomes(responses, by_id, new_by_known)
    if is_whole_suite:
        outcomes.fail_unreported([known_by_new.get(t, t) for t in collection.ids], skipped)
    if suite.grouped_tests:
        outcomes.by_id = grouped_reports(by_id, suite.grouped_tests)
    return outcomes


def _add_reports(
    by_id: dict[TestId, TestReport],
    reports: Sequence[TestReport],
    known_by_new: Mapping[TestId, TestId],
) -> None:
    """Store the reports under their known ids, and never overwrite a failure."""
    for report in reports:
        test = known_by_new.get(report.id, report.id)
        if test not in by_id or not by_id[test].failed:
            by_id[test] = report if test == report.id else structs.replace(report, id=test)


def run_selected(
    suite: Suite,
    baseline: Baseline,
    seconds_by_test: Mapping[TestId, float],
    contents: Contents,
    cancel: Cancel,
    mode: Mode,
    progress: Progress | None = None,
    index: TestIndex | None = None,
    **options: Any,
) -> Outcomes:
    """Run these tests, each with its time limit. `options` are further fields of the request.

    `index` replaces the baseline's, if the tests have been collected again since.
    """
    index = baseline.test_index if index is None else index
    options.setdefault("startup_seconds", startup_limit(suite.test_timeout))
    # A test that fails only after others may depend on any file's import, so all are collected.
    is_independent = baseline.prerequisites.keys().isdisjoint(seconds_by_test)
    options.setdefault("files", index.files(seconds_by_test) if is_independent else ())
    select = tuple(index.selector(test, seconds) for test, seconds in seconds_by_test.items())
    request = TestRequest(mode=mode, select=select, **options)
    return run_to_end(suite, request, contents, cancel, progress=progress)


def suite_request(suite: Suite, **options: Any) -> TestRequest:
    """Return a request for every test, in a new process and with full limits and details."""
    return TestRequest(
        mode=Mode.NEW_PROCESS,
        startup_seconds=startup_limit(suite.test_timeout),
        test_seconds=suite.test_timeout,
        detail=True,
        **options,
    )


class PatchTester:
    """Runs tests during the search, in the fastest way that suits the patch and the mode.

    Several threads use it at once, so it keeps what it learns and never changes the baseline.
    """

    def __init__(self, suite: Suite, baseline: Baseline, files: Files) -> None:
        self.suite = suite
        self.baseline = baseline
        self.files = files
        self.has_collected = False  # Whether a fork server has collected the whole suite.
        self._timeout = suite.test_timeout
        self._collected_files = frozenset(suite.pool.project.collected_files)
        # Unless the sandbox can share these fixtures, the first test of a run sets them up.
        self._set_up_seconds = 2 * sum(baseline.loaded_modules.costly_fixtures.values())
        self._lock = threading.Lock()  # For all that it learns from candidates, below.
        self._discovered_order: TestOrder = {}
        self._seconds_when_fixed: dict[TestId, float] = {}
        self._long_timeouts = 0

    def run(
        self,
        tests: Sequence[TestId],
        patch: Patch,
        contents: Contents,
        test_mode: TestMode,
        cancel: Cancel,
        **options: Any,
    ) -> Outcomes:
        """Run the tests on the patch, which gives `contents`."""
        edits = code_edits(patch, self.files)
        mode = Mode.UNCOLLECTED_FORK
        if test_mode in (TestMode.FULL, TestMode.DIAGNOSE):
            # No code swap: it leaves stale line numbers, which would spoil a critique.
            options.update(detail=True, compile=self._files_to_compile(contents))
        else:
            quick_start = 2 + 3 * self.baseline.startup_seconds
            options.update(
                limit_cpu_time=True,
                startup_seconds=min(startup_limit(self._timeout), quick_start),
                compile=() if edits else self._files_to_compile(contents),
            )
            all_collected = all(map(self._is_in_collected_fork, tests))
            if edits is not None and all_collected and not self.edits_untraced_code(patch):
                mode, self.has_collected = Mode.COLLECTED_FORK, True
                options.update(edits=edits)
        with self._lock:
            limits = {test: self._time_limit(test, test_mode) for test in tests}
        outcomes = run_selected(
            self.suite, self.baseline, limits, contents, cancel, mode, **options
        )
        with self._lock:
            self._record_times(outcomes, test_mode)
        return outcomes

    def start_fork_servers(self, cancel: Cancel) -> None:
        """Have the sandboxes collect the tests in the background. A failure shows again later."""
        if self.suite.can_overlap:
            threads = ThreadPoolExecutor(self.suite.pool.size, "fork server")
            for _ in range(self.suite.pool.size):
                threads.submit(self.run, (), Patch(), {}, TestMode.FAIL_FAST, cancel)
            threads.shutdown(wait=False)

    @property
    def discovered_order(self) -> TestOrder:
        """The tests that targets turned out to need before them, once a patch got them further."""
        with self._lock:
            return self._discovered_order

    def require_order(self, test: TestId, before: tuple[TestId, ...]) -> None:
        with self._lock:
            self._discovered_order = {**self._discovered_order, test: before}

    def has_prerequisites(self, test: TestId) -> bool:
        """Return whether the tests that must run before this one are known."""
        return test in self.baseline.prerequisites or test in self.discovered_order

    def with_prerequisites(self, tests: Iterable[TestId]) -> list[TestId]:
        """Return the tests and those that must run before them, in suite order."""
        return self.baseline.with_prerequisites(tests, self.discovered_order)

    def edits_untraced_code(self, patch: Patch) -> bool:
        """Return whether the patch edits a function that may run where tracing cannot see it.

        Compiled code keeps no link to the Python function, so swapping that would change nothing,
        and coverage cannot say which tests run it.
        """
        baseline = self.baseline
        if not baseline.has_coverage:
            return False
        for change in patch.changes:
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

    def _is_in_collected_fork(self, test: TestId) -> bool:
        index, files = self.baseline.test_index, self._collected_files
        return test in index and (not files or index.path_of(test) in files)

    def _files_to_compile(self, contents: Contents) -> tuple[str, ...]:
        """Leave out a file that did not compile before: fixing one of its errors is progress."""
        broken = set()
        for test in self.baseline.targets:
            failure = self.baseline.reports[test].failure
            is_syntax = failure and failure.kind in ("SyntaxError", "IndentationError", "TabError")
            if failure and is_syntax and failure.frames:
                broken.add(failure.frames[-1].path)
        return tuple(path for path in python_files(contents) if path not in broken)

    def _time_limit(self, test: TestId, test_mode: TestMode) -> float:
        if test_mode is TestMode.FULL:
            return self._timeout
        usual = self._seconds_when_fixed.get(test) or self.baseline.usual_seconds(test)
        limit = _BASE_SECONDS + _SLOWDOWN * usual + self._set_up_seconds
        # Killing a test that uses a service is costly, and it may only be waiting for an answer.
        is_short = test_mode.has_short_limits and not self.suite.pool.project.services
        if not is_short or test not in self.baseline.test_index:
            # A test that used to fail at once may be slow when it works. The first candidates
            # get time for that, and each one that still hangs leaves less for the next.
            allowance = self._timeout / 6 / (1 + self._long_timeouts)
            limit = max(4 * limit, _MIN_LONG_RETEST_SECONDS, allowance)
        elif test_mode is TestMode.RETEST:
            limit = max(2 * limit, _MIN_RETEST_SECONDS)
        return min(limit, self._timeout)

    def _record_times(self, outcomes: Outcomes, test_mode: TestMode) -> None:
        baseline = self.baseline
        for test, report in outcomes.by_id.items():
            if report.outcome == "timeout":
                if test_mode is TestMode.RETEST_LONG or test not in baseline.test_index:
                    self._long_timeouts += 1
            elif report.outcome == "passed" and baseline.reports.get(test, report).failed:
                self._seconds_when_fixed[test] = max(report.seconds, baseline.usual_seconds(test))


def python_files(contents: Contents) -> tuple[str, ...]:
    return tuple(path for path, data in contents.items() if data and path.endswith(".py"))


def code_edits(patch: Patch, files: Files) -> tuple[CodeEdit, ...] | None:
    """Return the patch as function bodies to swap in, or None if it changes anything else."""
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
