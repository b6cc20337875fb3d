"""Whether a test that was written from a bug report fails, and for the reported reason."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from repairer.locate.failures import COMPILER, describe_failures
from repairer.patch.model import Patch
from repairer.verify.baseline import startup_limit
from repairer.verify.catalogue import is_check
from repairer.verify.comparison import as_failing
from repairer.verify.runs import run_to_end
from repairer.verify.verifier import Verifier
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.jobs import Request
from repairer_sandboxes.protocol import SandboxDied
from repairer_sandboxes.reports import TestReport

_EXCEPTION = re.compile(r"\b[A-Z]\w+(?:Error|Exception)\b")
_OF_ASSERTIONS = ("AssertionError", "Failed")


@dataclass(frozen=True)
class ReproductionAttempt:
    objection: str  # Empty if the test will do.
    failures: str = ""


def try_test(test: Patch, report: str, verifier: Verifier, cancel: Cancel) -> ReproductionAttempt:
    inspection, timeout = verifier.guard.inspect(test), verifier.suite.test_timeout
    if len(test.changes) != 1 or test.changes[0].kind != "add":
        return ReproductionAttempt("It must add exactly one new file, and change no other.")
    if inspection.refusals or inspection.added_tests != test.paths:
        return ReproductionAttempt(
            " ".join(inspection.refusals) or "The file is not named or placed as a test."
        )
    contents = test.contents(verifier.snapshot)
    job = Request(
        mode="fresh",
        startup_seconds=startup_limit(timeout),
        test_seconds=timeout,
        files=test.paths,
        detail=True,
        coverage="full",
    )
    try:
        failed = run_to_end(verifier.suite, job, contents, cancel).failures()
    except SandboxDied as death:
        return ReproductionAttempt(f"It brought the sandbox down: {death}.")
    failed = [each for each in failed if each.id not in verifier.baseline.excluded]
    source = (contents[test.paths[0]] or b"").decode(errors="replace")
    objection = _objection(failed, set(_EXCEPTION.findall(report)), source, verifier)
    return ReproductionAttempt(objection, describe_failures(as_failing(failed), 3000))


def _objection(
    failed: Sequence[TestReport], named: set[str], source: str, verifier: Verifier
) -> str:
    if not failed:
        return "No test in it fails, or none was run, so it does not show the bug."
    editable, traced = verifier.guard.editable, verifier.baseline.traced
    for report in failed:
        assert report.failure
        failure = report.failure
        if is_check(report.id):
            return "It must pass the project's checks, since it cannot be changed later."
        if report.collector or failure.kind == COMPILER:
            return "It must load, and fail only when it is run."
        if not traced or report.outcome != "failed":
            continue
        if not any(map(editable, report.lines)) and failure.kind not in named:
            return "It fails without running any of the project's code."
        in_project = bool(failure.frames) and any(editable(f.path) for f in failure.frames)
        if not in_project and failure.kind not in (*_OF_ASSERTIONS, *named):
            return f"It fails with a {failure.kind} of its own, which the report does not mention."
    shown = source + "".join(
        f"{r.failure.kind} {r.failure.message} {r.failure.output}" for r in failed if r.failure
    )
    if named and not any(name in shown for name in named):
        return f"The report speaks of {' and '.join(sorted(named))}, but it fails otherwise."
    return ""
