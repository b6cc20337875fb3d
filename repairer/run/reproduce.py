"""`--reproduce`: turns a bug report into a failing test."""

import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import msgspec

from repairer.llm.client import CallContext
from repairer.locate.evidence import FailingTest
from repairer.locate.failures import COMMAND, COMPILER, describe_failures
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
from repairer.workspace.store import write_whole
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.messages import Failure, TestReport
from repairer_sandboxes.protocol import SandboxDied

_EXCEPTION = re.compile(r"\b[A-Z]\w+(?:Error|Exception)\b")
_OF_ASSERTIONS = ("AssertionError", "Failed")

_NAME = "reproduction.json"
_ATTEMPTS = 3


# Whether a test that was written from a bug report fails, and for the reported reason.


@dataclass(frozen=True)
class ReproductionAttempt:
    objection: str  # Empty if the test will do.
    failures: str = ""


def try_test(
    test: Patch, report: str, verifier: SandboxVerifier, cancel: Cancel
) -> ReproductionAttempt:
    inspection = verifier.guard.inspect(test)
    if len(test.changes) != 1 or test.changes[0].kind != "add":
        return ReproductionAttempt("It must add exactly one new file, and change no other.")
    if inspection.refusals or inspection.added_tests != test.paths:
        return ReproductionAttempt(
            " ".join(inspection.refusals) or "The file is not named or placed as a test."
        )
    contents = test.contents(verifier.snapshot)
    try:
        failed = verifier.run_new_tests(test, cancel)
    except SandboxDied as death:
        return ReproductionAttempt(f"It brought the sandbox down: {death}.")
    source = (contents[test.paths[0]] or b"").decode(errors="replace")
    objection = _objection(failed, set(_EXCEPTION.findall(report)), source, verifier)
    return ReproductionAttempt(objection, describe_failures(as_failing(failed), 3000))


def _objection(
    failed: Sequence[TestReport], named: set[str], source: str, verifier: SandboxVerifier
) -> str:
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


# `--reproduce`: from a bug report and a green suite to a frozen, failing test.


def frozen_test(run: Run) -> Patch:
    """The one that this run wrote before it was resumed; else the empty patch."""
    try:
        with suppress(FileNotFoundError):
            return msgspec.json.decode((run.directory / _NAME).read_bytes(), type=Patch)
    except (OSError, msgspec.DecodeError) as error:
        raise bad_input(f"{run.directory / _NAME} is damaged; start a new run.") from error
    return Patch()


def write_test(run: Run, verifier: SandboxVerifier) -> Patch:
    """Raises Stop if the model finds none."""
    report, model = run.settings.issue or "", model_proposer(run, verifier)
    root = _findings(run, verifier, report)
    tests = verifier.baseline.test_files or verifier.guard.tests
    writer = Reproducer(model.session, verifier.code_runner, root, tests)
    if run.settings.dry_run:
        prompt = model.first_prompt(root, writer.instruction)
        write_whole(run.directory / PROMPT_NAME, prompt.encode(errors="replace"))
        raise Stop(StopReason.DRY_RUN, "Nothing was spent; run again without --dry-run.")
    run.note("No test fails, so the model writes one from the report.")
    deadline = time.monotonic() + run.settings.max_seconds
    job = CallContext(run.cancel, lambda: deadline - time.monotonic())
    for _ in range(_ATTEMPTS):
        written = writer.write(job)
        if isinstance(written, str):
            test, attempt = Patch(), ReproductionAttempt(written)
        else:
            test = verifier.finished(written, run.cancel)
            attempt = try_test(test, report, verifier, run.cancel)
        objection = attempt.objection or writer.review(test, attempt.failures, job)
        if not objection:
            write_whole(run.directory / _NAME, msgspec.json.encode(test))
            run.note(f"{test.paths[0]} fails as reported, and is now frozen.")
            return test
        writer.reject(test, objection, attempt.failures)
    raise Stop(
        StopReason.NO_IMPROVEMENT,
        f"The model wrote no test that shows the bug (the last: {one_line(objection, 200)}); "
        "put an input and its expected result in --issue.",
    )


def _findings(run: Run, verifier: SandboxVerifier, report: str) -> Findings:
    """With nothing failing, the suspects are the functions that the report names."""
    evidence = verifier.evidence(Patch(), ValidationResult(()), run.cancel)
    as_test = FailingTest("", Failure(COMMAND, f"\n{report}"))
    named = with_named_code([as_test], evidence.files, evidence.editable)
    return Findings(evidence, rank_suspects(replace(evidence, failing=tuple(named))))
