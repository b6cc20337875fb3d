"""Reads test reports from the JUnit XML files that a test command wrote."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from junitparser import Attr, JUnitXml, JUnitXmlError, Skipped, TestCase

from repairer.verification.ids import junit_id, name_part
from repairer.verification.runners.output import OutputParser
from repairer_sandboxes.client import Contents
from repairer_sandboxes.messages import CommandResult, TestId, TestReport, parse_xml

_NOT_RUN_STATUSES = ("notrun", "disabled")
# The cases that gotestsum and go-junit-report write for a package whose tests could not start.
_GO_PACKAGE_FAILURES = ("TestMain", "[build failed]", "[setup failed]")
# The messages of such a case from pytest, and from go-junit-report for a panic at start-up.
_LOAD_FAILURES = ("collection failure", "Runtime error")


class _Case(TestCase):
    status = Attr()  # GoogleTest and CTest say only here that a test did not run.


def read_reports(
    result: CommandResult, contents: Contents, parser: OutputParser
) -> list[TestReport]:
    """Return a report for each case in the command's JUnit files.

    Each has the time of the whole command, because that is what running it again costs.
    """
    reports = []
    seen: Counter[tuple[str, str]] = Counter()
    for data in result.results:
        for suite, case in _read_cases(data):
            seen[suite, case.name] += 1
            test = junit_id(suite, case.name, seen[suite, case.name])
            message = _failure_message(case)
            if message is not None:
                output = f"{case.system_out or ''}{case.system_err or ''}"
                failure = parser.case_failure(message, output, contents)
                reports.append(TestReport(test, "failed", result.seconds, failure))
            elif case.is_skipped or case.status in _NOT_RUN_STATUSES:
                reports.append(TestReport(test, "skipped", result.seconds))
            else:
                reports.append(TestReport(test, "passed", result.seconds))
    return reports


def files_that_now_load(
    before: Mapping[TestId, TestReport], reports: Sequence[TestReport], parser: OutputParser
) -> list[TestReport]:
    """Return a passing report for each file that failed to load and now yields passing tests.

    Runners report such a file as one failing case, which disappears once the file is fixed.
    """
    present = {report.id for report in reports}
    gone = [t for t, old in before.items() if t not in present and _is_load_failure(old, parser)]
    new = [report for report in reports if report.id not in before]
    passed = sum(report.outcome == "passed" for report in new)
    if passed < len(gone) or any(report.failed for report in new):
        return []
    return [TestReport(test, "passed") for test in gone]


def _is_load_failure(report: TestReport, parser: OutputParser) -> bool:
    """Return whether the case stands for a whole file or package that failed to load."""
    if not report.failure:
        return False
    name = name_part(report.id)
    return (
        name in _GO_PACKAGE_FAILURES
        or report.failure.message.startswith(_LOAD_FAILURES)
        or parser.resolve_path(name) is not None  # Node names the case after the file.
    )


def _read_cases(data: bytes) -> list[tuple[str, _Case]]:
    """Return each case with its class or suite. An unreadable file has none, so none passes."""
    root: Any = parse_xml(data)
    if root is None:
        return []
    if root.find("testcase") is not None:  # Node puts cases directly under <testsuites>.
        root.tag = "testsuite"
    try:
        return [
            (case.classname or suite.name or "tests", _Case.fromelem(case))  # type: ignore[no-untyped-call]
            for suite in JUnitXml.fromroot(root)
            for case in suite
        ]
    except (JUnitXmlError, RecursionError):
        return []


def _failure_message(case: _Case) -> str | None:
    """Return the message and text of the case's failure or error, or None if it has neither."""
    failures = [result for result in case.result if not isinstance(result, Skipped)]
    if not failures:
        return None
    parts = dict.fromkeys(filter(None, (failures[0].message, failures[0].text)))
    return "\n".join(part.strip() for part in parts)
