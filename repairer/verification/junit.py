"""Reading the test cases of a JUnit report."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from junitparser import Attr, JUnitXml, JUnitXmlError, Skipped, TestCase

from repairer_sandboxes.junit import parse_xml

_NOT_RUN = ("notrun", "disabled")


@dataclass(frozen=True)
class JUnitCase:
    name: str
    skipped: bool
    failure: str | None  # Its message and text; None unless it failed.
    output: str


class _CaseWithStatus(TestCase):
    status = Attr()  # GoogleTest and CTest say only here that a test did not run.


def read_cases(data: bytes) -> list[JUnitCase]:
    """Return the report's cases. One that cannot be read has none, so none of its tests passes."""
    root: Any = parse_xml(data)
    if root is None:
        return []
    if root.find("testcase") is not None:  # Node puts cases straight under <testsuites>.
        root.tag = "testsuite"
    with suppress(JUnitXmlError, RecursionError):
        return [
            _case(_CaseWithStatus.fromelem(case), suite.name)  # type: ignore[no-untyped-call]
            for suite in JUnitXml.fromroot(root)
            for case in suite
        ]
    return []


def _case(case: _CaseWithStatus, suite_name: str | None) -> JUnitCase:
    fault = next((each for each in case.result if not isinstance(each, Skipped)), None)
    failure = None
    if fault is not None:
        parts = dict.fromkeys(filter(None, (fault.message, fault.text)))
        failure = "\n".join(part.strip() for part in parts)
    return JUnitCase(
        name=f"{case.classname or suite_name or 'tests'}::{case.name}",
        skipped=case.is_skipped or case.status in _NOT_RUN,
        failure=failure,
        output=f"{case.system_out or ''}{case.system_err or ''}",
    )
