"""Runs failing tests and code snippets in detail, for proposers to read."""

from collections.abc import Callable

from repairer.locate.evidence import Evidence
from repairer.locate.other_languages import with_named_code
from repairer.patch.patch import Patch, PatchedFiles
from repairer.record.events import ValidationResult
from repairer.text import some_of
from repairer.verification import comparison
from repairer.verification.baseline import as_lines
from repairer.verification.execution import PatchTester, TestMode
from repairer.verification.ids import is_within
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.guest.failures import describe_exit
from repairer_sandboxes.messages import SnippetRequest
from repairer_sandboxes.protocol import SandboxDied

_MAX_REGRESSIONS = 5  # They mostly share one cause.

_MAX_TESTS = 50


# Running a node's failing tests closely, for proposers to reason from.


def gather_evidence(
    trials: PatchTester,
    editable: Callable[[str], bool],
    patch: Patch,
    validation: ValidationResult,
    cancel: Cancel,
) -> Evidence:
    baseline = trials.baseline
    imported, observations = baseline.imported, baseline.observations
    failing = comparison.as_failing(baseline.reports[test] for test in baseline.targets)
    if patch and validation.score is not None:
        fixed = set(validation.fixed)
        unfixed = [test for test in baseline.targets if test not in fixed]
        broken = validation.broken[:_MAX_REGRESSIONS]
        tests, contents = baseline.with_context([*unfixed, *broken]), patch.contents(trials.files)
        try:
            outcomes = trials.run(
                tests, patch, contents, TestMode.DIAGNOSE, cancel, coverage="full", observe=True
            )
        except SandboxDied:
            pass  # The baseline's evidence is the best there is.
        else:
            short = comparison.unmet_tests(baseline, outcomes, [*unfixed, *broken])
            failing = [
                test
                for name, reports in short.items()
                for test in comparison.as_failing(reports, regression=name in broken)
            ]
            imported, observations = outcomes.first.imported, outcomes.last.observations

    change_by_path = {change.path: change for change in patch.changes}

    def passing_count(path: str, line: int) -> int:
        change = change_by_path.get(path)
        return baseline.spectrum.count(path, change.original_line(line) if change else line)

    files = PatchedFiles(trials.files, patch)
    return Evidence(
        files=files,
        failing=tuple(with_named_code(failing, files, editable)),
        editable=editable,
        passed=len(baseline.passing),
        passing_count=passing_count,
        imported=as_lines(imported),
        observations=observations,
    )


# Where a model may try things out.


class SandboxCodeRunner:
    def __init__(self, trials: PatchTester) -> None:
        self._trials = trials

    def run_snippet(self, patch: Patch, code: str, cancel: Cancel) -> str:
        job = SnippetRequest(code, self._trials.timeout)
        try:
            ending = self._trials.suite.run_snippet(
                job, patch.contents(self._trials.files), cancel
            ).exit_info
        except SandboxDied as death:
            return f"[the sandbox died: {death}]"
        if ending.seconds >= self._trials.timeout:
            return f"{ending.output}\n[stopped after {self._trials.timeout:g} s]"
        return ending.output + (f"\n[it {describe_exit(ending.status)}]" if ending.status else "")

    def run_test(self, patch: Patch, test_id: str, cancel: Cancel) -> str:
        baseline = self._trials.baseline
        tests = [test for test in baseline.reports if is_within(test, test_id)][:_MAX_TESTS]
        if not tests:
            return f"There is no test {test_id}. The failing ones: {some_of(baseline.targets, 10)}."
        selection, contents = baseline.with_context(tests), patch.contents(self._trials.files)
        try:
            outcomes = self._trials.run(selection, patch, contents, TestMode.FULL, cancel)
        except SandboxDied as death:
            return f"[the sandbox died: {death}]"
        if outcomes.first.not_compiling:
            return comparison.compiler_critique(outcomes.first.not_compiling).text
        short = comparison.unmet_tests(baseline, outcomes, tests)
        failures = [report for reports in short.values() for report in reports]
        return comparison.critique(outcomes, failures).text if short else f"{test_id} passed."
