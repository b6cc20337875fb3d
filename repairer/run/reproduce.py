"""`--reproduce`: turning a bug report into a failing test."""

import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from repairer.llm.client import CallContext
from repairer.locate.evidence import COMMAND, COMPILER, FailingTest, describe_failures
from repairer.locate.other_languages import with_named_code
from repairer.locate.rank import rank_suspects
from repairer.patch.patch import Patch
from repairer.propose.model.reproducer import Reproducer
from repairer.propose.protocol import Findings
from repairer.record.events import ValidationResult
from repairer.record.runs import PROMPT_NAME
from repairer.run.proposers import model_proposer
from repairer.run.run import Run
from repairer.stops import Stop, StopReason, bad_input
from repairer.text import one_line
from repairer.verification.comparison import as_failing
from repairer.verification.ids import is_check
from repairer.verification.verifier import SandboxVerifier
from repairer.workspace.store import write_atomically
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.messages import Failure, TestReport
from repairer_sandboxes.protocol import SandboxDied

_EXCEPTION = re.compile(r"\b[A-Z]\w+(?:Error|Exception)\b")
_ASSERTION_ERRORS = ("AssertionError", "Failed")

_TEST_FILE_NAME = "reproduction.json"
_ATTEMPTS = 3


@dataclass(frozen=True)
class _Attempt:
    objection: str  # Empty if the test is acceptable.
    failures: str = ""


def frozen_test(run_dir: Path) -> Patch:
    """Return what the run did to the tests before it was resumed, or else the empty patch."""
    try:
        with suppress(FileNotFoundError):
            return msgspec.json.decode((run_dir / _TEST_FILE_NAME).read_bytes(), type=Patch)
    except (OSError, msgspec.DecodeError) as error:
        raise bad_input(f"{run_dir / _TEST_FILE_NAME} is damaged; start a new run.") from error
    return Patch()


def freeze_test(run_dir: Path, test_changes: Patch) -> None:
    """Store a written or updated test, for `frozen_test`."""
    write_atomically(run_dir / _TEST_FILE_NAME, msgspec.json.encode(test_changes))


def write_test(run: Run, verifier: SandboxVerifier) -> Patch:
    """Have the model write a test that fails as the bug report says. Raises Stop if it cannot."""
    report = run.settings.issue or ""
    model = model_proposer(run.settings, run.recorder, verifier)
    root = _findings(verifier, report, run.cancel)
    tests = verifier.baseline.test_files or verifier.guard.tests
    writer = Reproducer(model.session, verifier.code_runner, root, tests)
    if run.settings.dry_run:
        prompt = model.first_prompt(root, writer.instruction)
        write_atomically(run.directory / PROMPT_NAME, prompt.encode(errors="replace"))
        raise Stop(StopReason.DRY_RUN, "Nothing was spent; run again without --dry-run.")
    run.note("No test fails, so the model writes one from the report.")
    deadline = time.monotonic() + run.settings.max_seconds
    context = CallContext(run.cancel, lambda: deadline - time.monotonic())
    for _ in range(_ATTEMPTS):
        written = writer.write(context)
        if isinstance(written, str):
            test, attempt = Patch(), _Attempt(written)
        else:
            test = verifier.prepare_for_delivery(written, run.cancel)
            attempt = _try_test(test, report, verifier, run.cancel)
        objection = attempt.objection or writer.review(test, attempt.failures, context)
        if not objection:
            freeze_test(run.directory, test)
            run.note(f"{test.paths[0]} fails as reported, and is now frozen.")
            return test
        writer.reject(test, objection, attempt.failures)
    raise Stop(
        StopReason.NO_IMPROVEMENT,
        f"The model wrote no test that shows the bug (the last: {one_line(objection, 200)}); "
        "put an input and its expected result in --issue.",
    )


def _findings(verifier: SandboxVerifier, report: str, cancel: Cancel) -> Findings:
    """Return as suspects the functions that the report names, since no test fails yet."""
    evidence = verifier.evidence(Patch(), ValidationResult(()), cancel)
    as_test = FailingTest("", Failure(COMMAND, f"\n{report}"))
    mentioned = with_named_code([as_test], evidence.files, evidence.editable)
    return Findings(evidence, rank_suspects(replace(evidence, failing=tuple(mentioned))))


def _try_test(test: Patch, report: str, verifier: SandboxVerifier, cancel: Cancel) -> _Attempt:
    """Run a proposed test, and check that it fails for the reported reason."""
    inspection = verifier.guard.inspect(test)
    if len(test.changes) != 1 or test.changes[0].kind != "add":
        return _Attempt("It must add exactly one new file, and change no other.")
    if inspection.refusals or inspection.added_tests != test.paths:
        return _Attempt(
            " ".join(inspection.refusals) or "The file is not mentioned or placed as a test."
        )
    contents = test.contents(verifier.snapshot)
    try:
        failed = verifier.run_new_tests(test, cancel)
    except SandboxDied as error:
        return _Attempt(f"It crashed the sandbox: {error}.")
    source = (contents[test.paths[0]] or b"").decode(errors="replace")
    objection = _objection(failed, set(_EXCEPTION.findall(report)), source, verifier)
    return _Attempt(objection, describe_failures(as_failing(failed), 3000))


def _objection(
    failed: Sequence[TestReport], mentioned: set[str], source: str, verifier: SandboxVerifier
) -> str:
    """Return why these failures do not show the reported bug, or nothing if they do.

    `mentioned` holds the names of the exceptions in the report.
    """
    if not failed:
        return "No test in it fails, or none was run, so it does not show the bug."
    editable = verifier.guard.editable
    for report in failed:
        assert report.failure
        failure = report.failure
        if is_check(report.id):
            return "It must pass the project's checks, since it cannot be changed later."
        if report.collector or failure.kind == COMPILER:
            return "It must load, and fail only when it is run."
        if not verifier.baseline.has_coverage or report.outcome != "failed":
            continue
        if not any(map(editable, report.lines)) and failure.kind not in mentioned:
            return "It fails without running any of the project's code."
        in_project = bool(failure.frames) and any(editable(f.path) for f in failure.frames)
        if not in_project and failure.kind not in (*_ASSERTION_ERRORS, *mentioned):
            return f"It fails with a {failure.kind} of its own, which the report does not mention."
    shown = source + "".join(
        f"{r.failure.kind} {r.failure.message} {r.failure.output}" for r in failed if r.failure
    )
    if mentioned and not any(name in shown for name in mentioned):
        return f"The report mentions {' and '.join(sorted(mentioned))}, but it fails otherwise."
    return ""
