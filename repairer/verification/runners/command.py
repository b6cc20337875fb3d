"""The test runner for `--test-cmd`: any command, with or without a JUnit report."""

from dataclasses import replace

from msgspec import structs

from repairer.locate.evidence import COMPILER
from repairer.verification.baseline import Baseline, command_limit
from repairer.verification.ids import command_id, without_checks
from repairer.verification.runners import OnProgress
from repairer.verification.runners.sandbox import ProjectSandbox, command_result
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.client import Contents
from repairer_sandboxes.messages import (
    STARTUP,
    Collection,
    CommandResult,
    ExitInfo,
    Response,
    TestId,
    TestReport,
    TestRequest,
)

# During the search, the command may take this long plus a multiple of its time in the baseline.
_MIN_SECONDS = 2
_SLOWDOWN = 5


class CommandRunner:
    """A `TestRunner` that runs a shell command. With no JUnit report, the command is one test."""

    selects_tests = False
    has_coverage = False

    def __init__(self, sandbox: ProjectSandbox, command: str, junit_xml: str | None) -> None:
        self.reports_each_test = bool(junit_xml)
        self._sandbox = sandbox
        self._command = command
        self._junit_xml = junit_xml or ""

    def run(
        self,
        request: TestRequest,
        contents: Contents,
        cancel: Cancel,
        on_progress: OnProgress | None,
    ) -> Response:
        if request.probe:  # Differential testing works only inside pytest.
            return Response(exit_info=ExitInfo(finished=True))
        command = replace(
            self._sandbox.command_request(self._command, request, contents),
            seconds=self._time_limit(request, contents),
            results=self._junit_xml,
        )
        # The stages of one candidate share a run. Other runs are repeated to detect flakiness.
        use_cache = bool(contents) and not self._sandbox.is_final
        raw = self._sandbox.run_command(command, contents, cancel, use_cache)
        result = command_result(raw, self._command)
        response = Response(
            not_compiling=raw.not_compiling,
            command_results=raw.command_results,
            exit_info=structs.replace(
                raw.exit_info, finished=True, status=result.status, output=result.output
            ),
        )
        if not response.not_compiling:
            self._add_reports(response, result, contents)
        return response

    def no_tests_problem(self, baseline: Baseline) -> str | None:
        if not without_checks(baseline.reports):
            return f"--test-cmd passed, but left no test in {self._junit_xml}; check --junit-xml."
        if not baseline.failing and not baseline.passing:
            return "Every test was skipped; name the tests to run after `--`."
        return None

    def _add_reports(self, response: Response, result: CommandResult, contents: Contents) -> None:
        if self._junit_xml:
            response.reports = self._junit_reports(result, contents)
            if result.status != 0 and not any(report.failed for report in response.reports):
                self._add_whole_command(TestId(STARTUP), response, result, contents)
        else:
            self._add_whole_command(command_id(self._command), response, result, contents)
        response.collection = Collection(tuple(r.id for r in response.reports if not r.collector))

    def _junit_reports(self, result: CommandResult, contents: Contents) -> list[TestReport]:
        from repairer.verification.runners import junit  # Most runs never need junitparser.

        parser, baseline = self._sandbox.parser, self._sandbox.baseline
        reports = junit.read_reports(result, contents, parser)
        if baseline:
            reports += junit.files_that_now_load(baseline.reports, reports, parser)
        return reports

    def _add_whole_command(
        self, test: TestId, response: Response, result: CommandResult, contents: Contents
    ) -> None:
        report = self._sandbox.parser.report(test, result, contents)
        failed_to_compile = report.failure and report.failure.kind == COMPILER
        if failed_to_compile and self._sandbox.is_build_failure_new(contents):
            response.not_compiling = report.failure
        response.reports.append(report)

    def _time_limit(self, request: TestRequest, contents: Contents) -> float:
        """Return the full limit only where the result is final, and no hang is expected."""
        baseline, test_timeout = self._sandbox.baseline, self._sandbox.test_timeout
        full = command_limit(test_timeout)
        if baseline is None:
            return full
        hung = any(report.outcome == "timeout" for report in baseline.reports.values())
        if not request.limit_cpu_time:
            return test_timeout if hung and not contents else full
        if hung or not baseline.seconds:
            return test_timeout
        return min(full, _MIN_SECONDS + _SLOWDOWN * baseline.seconds)
