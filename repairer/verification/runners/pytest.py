"""The default test runner: pytest, driven by our plugin inside the sandbox."""

from dataclasses import replace

from msgspec import structs

from repairer.verification.baseline import Baseline
from repairer.verification.runners import OnProgress
from repairer.verification.runners.sandbox import ProjectSandbox
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.client import Contents
from repairer_sandboxes.messages import STARTUP, BuildMode, Mode, Response, TestId, TestRequest


class PytestRunner:
    """A `TestRunner` that builds the project, if it has a build, and then runs pytest."""

    selects_tests = True
    has_coverage = True
    reports_each_test = True

    def __init__(self, sandbox: ProjectSandbox) -> None:
        self._sandbox = sandbox

    def run(
        self,
        request: TestRequest,
        contents: Contents,
        cancel: Cancel,
        on_progress: OnProgress | None,
    ) -> Response:
        if build := self._sandbox.build_mode(contents):
            request = replace(request, build=build)
            if build != BuildMode.UNPATCHED and request.mode == Mode.COLLECTED_FORK:
                # That process has already imported the extensions of the old build.
                request = replace(request, mode=Mode.UNCOLLECTED_FORK)
        response = self._sandbox.pool.run(request, contents, cancel, on_progress)
        if response.command_results and response.command_results[-1].status != 0:
            self._report_failed_build(response, contents)
        return response

    def no_tests_problem(self, baseline: Baseline) -> str | None:
        if baseline.failing or baseline.passing:
            return None
        found = "Every test was skipped" if baseline.reports else "pytest found no tests"
        return f"{found}; name the tests to run after `--`."

    def _report_failed_build(self, response: Response, contents: Contents) -> None:
        build = response.command_results[-1]
        report = self._sandbox.parser.report(TestId(STARTUP), build, contents)
        if self._sandbox.is_build_failure_new(contents):
            response.not_compiling = report.failure
        response.reports = [report]
        response.exit_info = structs.replace(response.exit_info, finished=True)
