"""Runs failing tests and code snippets in detail, for proposers to read."""

from collections.abc import Callable
from contextlib import suppress

from repairer.locate.evidence import Evidence, FailingTest
from repairer.locate.other_languages import with_named_code
from repairer.patch.patch import Patch, PatchedFiles
from repairer.record.events import ValidationResult
from repairer.text import some_of
from repairer.verification import comparison
from repairer.verification.baseline import as_lines
from repairer.verification.execution import Outcomes, PatchTester, TestMode
from repairer.verification.ids import is_within
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.guest.failures import describe_exit
from repairer_sandboxes.messages import SnippetRequest, TestId
from repairer_sandboxes.protocol import SandboxDied

_MAX_REGRESSIONS = 5  # They mostly share one cause.
_MAX_REQUESTED_TESTS = 50


def gather_evidence(
    tester: PatchTester,
    editable: Callable[[str], bool],
    patch: Patch,
    validation: ValidationResult,
    cancel: Cancel,
) -> Evidence:
    """Return the failures and coverage of the tests that fail with the patch."""
    baseline = tester.baseline
    imported, observations = baseline.imported, baseline.observations
    failing = comparison.as_failing(baseline.reports[test] for test in baseline.targets)
    if patch and validation.score is not None:
        with suppress(SandboxDied):  # Then the baseline's evidence is the best there is.
            failing, outcomes = _run_failing_tests(tester, patch, validation, cancel)
            imported, observations = outcomes.first.imported, outcomes.last.observations

    change_by_path = {change.path: change for change in patch.changes}

    def passing_count(path: str, line: int) -> int:
        change = change_by_path.get(path)
        return baseline.spectrum.count(path, change.original_line(line) if change else line)

    files = PatchedFiles(tester.files, patch)
    return Evidence(
        files=files,
        failing=tuple(with_named_code(failing, files, editable)),
        editable=editable,
        passed=len(baseline.passing),
        passing_count=passing_count,
        imported=as_lines(imported),
        observations=observations,
    )


def _run_failing_tests(
    tester: PatchTester, patch: Patch, validation: ValidationResult, cancel: Cancel
) -> tuple[list[FailingTest], Outcomes]:
    baseline, fixed = tester.baseline, set(validation.fixed)
    unfixed = [test for test in baseline.targets if test not in fixed]
    broken = [TestId(test) for test in validation.broken[:_MAX_REGRESSIONS]]
    selection, contents = tester.with_prerequisites(unfixed + broken), patch.contents(tester.files)
    outcomes = tester.run(
        selection, patch, contents, TestMode.DIAGNOSE, cancel, coverage="full", observe=True
    )
    failing = []
    for test, reports in comparison.unmet_tests(baseline, outcomes, unfixed + broken).items():
        failing += comparison.as_failing(reports, regression=test in broken)
    return failing, outcomes


class SandboxCodeRunner:
    """Runs the snippets and tests that a model asks for, and returns text for it to read."""

    def __init__(self, tester: PatchTester) -> None:
        self._tester = tester

    def run_snippet(self, patch: Patch, code: str, cancel: Cancel) -> str:
        suite, contents = self._tester.suite, patch.contents(self._tester.files)
        request = SnippetRequest(code, suite.test_timeout)
        try:
            exit_info = suite.run_snippet(request, contents, cancel).exit_info
        except SandboxDied as error:
            return f"[the sandbox died: {error}]"
        if exit_info.seconds >= suite.test_timeout:
            return f"{exit_info.output}\n[stopped after {suite.test_timeout:g} s]"
        if exit_info.status:
            return f"{exit_info.output}\n[it {describe_exit(exit_info.status)}]"
        return exit_info.output

    def run_test(self, patch: Patch, test_id: str, cancel: Cancel) -> str:
        baseline = self._tester.baseline
        tests = [t for t in baseline.reports if is_within(t, test_id)][:_MAX_REQUESTED_TESTS]
        if not tests:
            return f"There is no test {test_id}. The failing ones: {some_of(baseline.targets, 10)}."
        selection, contents = (
            self._tester.with_prerequisites(tests),
            patch.contents(self._tester.files),
        )
        try:
            outcomes = self._tester.run(selection, patch, contents, TestMode.FULL, cancel)
        except SandboxDied as error:
            return f"[the sandbox died: {error}]"
        if outcomes.first.not_compiling:
            return comparison.compiler_critique(outcomes.first.not_compiling).text
        if unmet := comparison.unmet_tests(baseline, outcomes, tests):
            return comparison.critique(outcomes, comparison.all_reports(unmet)).text
        return f"{test_id} passed."
