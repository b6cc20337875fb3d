"""Comparing a patched run with the baseline."""

from collections.abc import Iterable, Sequence

from repairer.locate.evidence import FailingTest
from repairer.locate.failures import COMMAND, COMPILER, FROM_COMMANDS, describe_failures
from repairer.record.events import Critique
from repairer.verification.baseline import Baseline, as_lines
from repairer.verification.execution import NOT_RUN, Outcomes
from repairer_sandboxes.messages import STARTUP, Failure, TestReport


def unmet_tests(
    baseline: Baseline, outcomes: Outcomes, tests: Iterable[str]
) -> dict[str, list[TestReport]]:
    """For each of these tests or files that does not pass, the reports that show it."""
    found = {test: _shortfall(baseline, outcomes, test) for test in tests}
    return {test: reports for test, reports in found.items() if reports}


def _shortfall(baseline: Baseline, outcomes: Outcomes, test: str) -> list[TestReport]:
    before = baseline.reports.get(test)
    if before and before.collector:
        inside = [r for r in outcomes.within(test) if r.id not in baseline.reason_by_set_aside]
        if failed := [report for report in inside if report.failed]:
            return failed
        if any(report.outcome == "passed" for report in inside):
            return []
        return [_failing(test, NOT_RUN, "it yields no passing test")]
    report = outcomes.report(test)
    if report.failure:
        return [report]
    if report.skipped_subtests > (before.skipped_subtests if before else 0):
        return [_failing(test, "Skipped", "some of its subtests are now skipped")]
    return []


def progress(baseline: Baseline, outcomes: Outcomes, unfixed: Iterable[str]) -> int:
    """Lines further on that targets fail, diagnostics gone, and tests passing in a mended file."""
    total = 0
    for test in unfixed:
        before, after = baseline.reports[test], outcomes.by_id.get(test)
        if before.collector:
            total += sum(report.outcome == "passed" for report in outcomes.within(test))
        if not (after and after.failure and before.failure and after.outcome == "failed"):
            continue
        if before.failure.kind in FROM_COMMANDS:
            total += _fewer_diagnostics(before.failure, after.failure)
        else:
            # A test's own line tells how far it got. An import has only the lines that it loads.
            depth = None if before.collector else 1
            total += _advance(before.failure, after.failure, depth)
    return total


def _fewer_diagnostics(before: Failure, after: Failure) -> int:
    if before.kind == COMPILER and after.kind == COMMAND:
        return len(before.frames)  # It builds now.
    counted = before.kind == after.kind != COMMAND and after.frames
    return max(len(before.frames) - len(after.frames), 0) if counted else 0


def _advance(before: Failure, after: Failure, depth: int | None) -> int:
    for old, new in zip(before.frames[:depth], after.frames[:depth], strict=False):
        if (old.path, old.function, old.line) != (new.path, new.function, new.line):
            same_place = (old.path, old.function) == (new.path, new.function)
            # The patch may have pushed the same failure down its file.
            moved = depth is None and (before.kind, before.message) == (after.kind, after.message)
            return max(new.line - old.line - 2 * moved, 0) if same_place else 0
    return 0


def as_failing(reports: Iterable[TestReport], regression: bool = False) -> list[FailingTest]:
    return [
        FailingTest(report.id, report.failure, as_lines(report.lines), regression)
        for report in reports
        if report.failure
    ]


def critique(
    outcomes: Outcomes, unfixed: Sequence[TestReport], broken: Sequence[TestReport] = ()
) -> Critique:
    failing = as_failing(unfixed) + as_failing(broken, regression=True)
    named = {test.id for test in failing}
    causes = [r for r in outcomes.failures() if r.collector and r.id not in named]
    if causes and any(test.failure.kind == NOT_RUN for test in failing):
        # A file that no longer imports explains every test that was not run.
        failing = as_failing(causes, True) + [t for t in failing if t.failure.kind != NOT_RUN]
    return Critique("tests", describe_failures(failing))


def compiler_critique(failure: Failure) -> Critique:
    if failure.kind in FROM_COMMANDS:
        text = describe_failures([FailingTest("The patch does not build.", failure)])
        return Critique("compiler", text.partition("\n\n")[2])
    place = "".join(f"{f.path}:{f.line}: " for f in failure.frames)
    line = "".join(f"\n    {f.source}" for f in failure.frames if f.source)
    return Critique("compiler", f"{place}{failure.kind}: {failure.message}{line}")


def _failing(test: str, kind: str, message: str) -> TestReport:
    return TestReport(test, "failed", failure=Failure(kind, message), collector=test == STARTUP)
