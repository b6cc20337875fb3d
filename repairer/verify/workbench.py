"""Where a model may try things out."""

from repairer.patch.model import Patch
from repairer.text import some_of
from repairer.verify import comparison
from repairer.verify.catalogue import is_within
from repairer.verify.trial import PatchTester, TestMode
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.guest.workers import describe
from repairer_sandboxes.jobs import Request
from repairer_sandboxes.protocol import SandboxDied

_MAX_TESTS = 50


class SandboxCodeRunner:
    def __init__(self, trials: PatchTester) -> None:
        self._trials = trials

    def run_snippet(self, patch: Patch, code: str, cancel: Cancel) -> str:
        job = Request(mode="fresh", startup_seconds=self._trials.timeout, snippet=code, detail=True)
        try:
            ending = self._trials.suite.run(
                job, patch.contents(self._trials.files), cancel
            ).exit_info
        except SandboxDied as death:
            return f"[the sandbox died: {death}]"
        if ending.seconds >= self._trials.timeout:
            return f"{ending.output}\n[stopped after {self._trials.timeout:g} s]"
        return ending.output + (f"\n[it {describe(ending.status)}]" if ending.status else "")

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
