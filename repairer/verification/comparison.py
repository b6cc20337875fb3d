"""Compares a patched run with the baseline, and words the result as a critique."""

from collections.abc import Iterable, Sequence
from sys import intern

from repairer.locate.evidence import (
    COMMAND,
    COMPILER,
    FROM_COMMANDS,
    FailingTest,
    describe_failures,
)
from repairer.record.events import Critique
from repairer.text import one_line
from repairer.verification.baseline import Baseline, as_lines
from repairer.verification.execution import NOT_RUN, Outcomes
from repairer_sandboxes.messages import STARTUP, Failure, TestId, TestReport

Unmet = dict[TestId, list[TestReport]]
"""For each required test or file that does not pass, the reports that show it."""


def unmet_tests(baseline: Baseline, outcomes: Outcomes, tests: Iterable[TestId]) -> Unmet:
    """Return those of the tests that failed, were skipped or did not run."""
    found = {test: _failing_reports(baseline, outcomes, test) for test in tests}
    return {test: reports for test, reports in found.items() if reports}


def all_reports(unmet: Unmet) -> list[TestReport]:
    return [report for reports in unmet.values() for report in reports]


def first_reports(unmet: Unmet) -> list[TestReport]:
    return [reports[0] for reports in unmet.values()]


def _failing_reports(baseline: Baseline, outcomes: Outcomes, test: TestId) -> list[TestReport]:
    before = baseline.reports.get(test)
    if before and before.collector:  # A file that did not import has to pass as a whole.
        inside = [r for r in outcomes.within(test) if r.id not in baseline.reason_by_set_aside]
        if failed := [report for report in inside if report.failed]:
            return failed
        if any(report.outcome == "passed" for report in inside):
            return []
        if test in baseline.without_tests and not inside and outcomes.collected_everything:
            return []
        is_left_out = bool(inside) or outcomes.is_excluded(test)  # Skipped or deselected.
        if is_left_out and _same_error_is_fixed(baseline, outcomes, before):
            return []  # Final verification warns of it.
        return [_failed_report(test, NOT_RUN, "it yields no passing test")]
    report = outcomes.report(test)
    if report.failure:
        return [report]
    if report.skipped_subtests > (before.skipped_subtests if before else 0):
        return [_failed_report(test, "Skipped", "some of its subtests are now skipped")]
    return []


def _same_error_is_fixed(baseline: Baseline, outcomes: Outcomes, file: TestReport) -> bool:
    """Return whether a test passes in another file that failed to import with the same error."""
    reports = (baseline.reports[test] for test in baseline.targets)
    alike = (each.id for each in reports if each.collector and _error(each) == _error(file))
    return any(report.outcome == "passed" for other in alike for report in outcomes.within(other))


def _error(report: TestReport) -> tuple[str, str] | None:
    return (report.failure.kind, report.failure.message) if report.failure else None


def _failed_report(test: TestId, kind: str, message: str) -> TestReport:
    return TestReport(test, "failed", failure=Failure(kind, message), collector=test == STARTUP)


def progress(baseline: Baseline, outcomes: Outcomes, unfixed: Iterable[TestId]) -> int:
    """Return how much closer to passing the unfixed targets are.

    It is the sum of the lines by which they fail later, the diagnostics that are gone, and the
    tests that pass in a file which did not import before.
    """
    total = 0
    for test in unfixed:
        before, after = baseline.reports[test], outcomes.by_id.get(test)
        if before.collector:
            total += sum(report.outcome == "passed" for report in outcomes.within(test))
        if not (after and after.failure and before.failure and after.outcome == "failed"):
            continue
        if before.failure.kind in FROM_COMMANDS:
            total += _diagnostics_removed(before.failure, after.failure)
        else:
            total += _lines_advanced(before.failure, after.failure, is_import=before.collector)
    return total


def _diagnostics_removed(before: Failure, after: Failure) -> int:
    if before.kind == COMPILER and after.kind == COMMAND:
        return len(before.frames)  # It builds now.
    if before.kind != after.kind or after.kind == COMMAND or not after.frames:
        return 0
    return max(len(before.frames) - len(after.frames), 0)


def _lines_advanced(before: Failure, after: Failure, is_import: bool) -> int:
    # A test's own line tells how far it got. For an import, any frame may tell.
    depth = None if is_import else 1
    for old, new in zip(before.frames[:depth], after.frames[:depth], strict=False):
        if (old.path, old.function) != (new.path, new.function):
            return 0
        if old.line != new.line:
            lines = new.line - old.line
            if is_import and (before.kind, before.message) == (after.kind, after.message):
                lines -= 2  # The patch may only have pushed the same failure down its file.
            return max(lines, 0)
    return 0


def as_failing(reports: Iterable[TestReport], regression: bool = False) -> list[FailingTest]:
    """Return the failed reports in the form that fault localisation and proposers read."""
    return [
        FailingTest(report.id, report.failure, as_lines(report.lines), regression)
        for report in reports
        if report.failure
    ]


def critique(
    outcomes: Outcomes, unfixed: Sequence[TestReport], broken: Sequence[TestReport] = ()
) -> Critique:
    """Describe in full the targets that still fail and the tests that the patch broke."""
    failing = as_failing(unfixed) + as_failing(broken, regression=True)
    named = {test.id for test in failing}
    causes = [r for r in outcomes.failures() if r.collector and r.id not in named]
    if causes and any(test.failure.kind == NOT_RUN for test in failing):
        # A file that no longer imports explains every test that was not run.
        others = [test for test in failing if test.failure.kind != NOT_RUN]
        failing = as_failing(causes, regression=True) + others
    return Critique("tests", describe_failures(failing))


def brief_critique(report: TestReport) -> Critique:
    """Describe one failure in one line."""
    failure = report.failure
    if failure is None:
        cause: str = report.outcome
    elif failure.kind in FROM_COMMANDS:  # Its first line only repeats the command.
        cause = one_line(failure.message.split("\n", 1)[-1], 200)
    else:
        cause = one_line(f"{failure.kind}: {failure.message}", 100)
    # Interned, because thousands of candidates fail in the same way.
    return Critique("tests", intern(f"{one_line(report.id, 120)}: {cause}"))


def compiler_critique(failure: Failure) -> Critique:
    """Describe a syntax error or a failed build."""
    if failure.kind in FROM_COMMANDS:
        text = describe_failures([FailingTest("The patch does not build.", failure)])
        return Critique("compiler", text.partition("\n\n")[2])
    location = "".join(f"{frame.path}:{frame.line}: " for frame in failure.frames)
    source = "".join(f"\n    {frame.source}" for frame in failure.frames if frame.source)
    return Critique("compiler", f"{location}{failure.kind}: {failure.message}{source}")
