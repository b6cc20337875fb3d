"""`--reproduce`: from a bug report and a green suite to a frozen, failing test."""

import time
from contextlib import suppress
from dataclasses import replace

import msgspec

from repairer.locate.evidence import FailingTest
from repairer.locate.failures import COMMAND
from repairer.locate.foreign import with_named_code
from repairer.locate.rank import rank_suspects
from repairer.patch.model import Patch
from repairer.propose.model.calls import CallContext
from repairer.propose.model.reproducer import Reproducer
from repairer.propose.protocol import Findings
from repairer.record.runs import PROMPT_NAME
from repairer.record.verdict import ValidationResult
from repairer.run.lifecycle import Run
from repairer.run.proposers import model_proposer
from repairer.stops import Stop, StopReason, bad_input
from repairer.text import one_line
from repairer.verify.reproduction import ReproductionAttempt, try_test
from repairer.verify.verifier import Verifier
from repairer.workspace.store import write_whole
from repairer_sandboxes.reports import Failure

_NAME = "reproduction.json"
_ATTEMPTS = 3


def frozen_test(run: Run) -> Patch:
    """The one that this run wrote before it was resumed; else the empty patch."""
    try:
        with suppress(FileNotFoundError):
            return msgspec.json.decode((run.directory / _NAME).read_bytes(), type=Patch)
    except (OSError, msgspec.DecodeError) as error:
        raise bad_input(f"{run.directory / _NAME} is damaged; start a new run.") from error
    return Patch()


def write_test(run: Run, verifier: Verifier) -> Patch:
    """Raises Stop if the model finds none."""
    report, model = run.settings.issue or "", model_proposer(run, verifier)
    root = _findings(run, verifier, report)
    tests = verifier.baseline.test_files or verifier.guard.tests
    writer = Reproducer(model.session, run.emit, verifier.code_runner, root, tests)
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
        objection = attempt.objection or writer.warning(test, attempt.failures, job)
        if not objection:
            write_whole(run.directory / _NAME, msgspec.json.encode(test))
            run.note(f"{test.paths[0]} fails as reported, and is now frozen.")
            return test
        writer.refused(test, objection, attempt.failures)
    raise Stop(
        StopReason.NO_IMPROVEMENT,
        f"The model wrote no test that shows the bug (the last: {one_line(objection, 200)}); "
        "put an input and its expected result in --issue.",
    )


def _findings(run: Run, verifier: Verifier, report: str) -> Findings:
    """With nothing failing, the suspects are the functions that the report names."""
    evidence = verifier.evidence(Patch(), ValidationResult(()), run.cancel)
    as_test = FailingTest("", Failure(COMMAND, f"\n{report}"))
    named = with_named_code([as_test], evidence.files, evidence.editable)
    return Findings(evidence, rank_suspects(replace(evidence, failing=tuple(named))))
