"""The work of `repairer verify`: the final verification, for a patch from anywhere."""

import sys
from collections.abc import Callable
from pathlib import Path

from repairer.files import read_start
from repairer.patch.apply import check_encodings, parse_diff, read_patch, repair_warnings
from repairer.patch.parse import MAX_PATCH_BYTES
from repairer.patch.patch import DamagedPatch, Patch, PatchError, UnsafePatch
from repairer.propose.protocol import Proposal
from repairer.record import events
from repairer.record.events import Critique, Stage, StageResult, ValidationResult
from repairer.record.evidence import EvidenceKind
from repairer.record.runs import GIVEN_PATCH_NAME, PATCH_NAME
from repairer.record.state import RunState
from repairer.run.run import Run
from repairer.run.setup import check_environment, prepare_verifier, snapshot_of
from repairer.run.triage import stop_for_sandbox
from repairer.search.finalise import accept
from repairer.search.ranking import undo_evidence
from repairer.search.tree import Tree, unapplied_edit_result
from repairer.stops import Stop, StopReason, accepted, bad_input
from repairer.text import some_of
from repairer.verification.baseline import Baseline
from repairer.verification.final import FinalReport
from repairer.workspace.snapshot import Snapshot
from repairer.workspace.store import write_atomically
from repairer_sandboxes.messages import TestReport

_GIVEN_NODE = 1
_PROBLEM_BY_STAGE = {
    Stage.APPLIES: "does not apply",
    Stage.GUARD: "makes a change that the guard refuses",
    Stage.COMPILES: "does not compile",
    Stage.CHECKS: "does not pass every --check",
    Stage.REPEAT: "passes only some of the time",
    Stage.CONTROL: "is not what makes the tests pass",
}


def verify(run: Run, data: bytes | None = None) -> Stop:
    """Verify the diff in `data`. A resumed run passes none, and uses the one that it stored."""
    if run.settings.dry_run:
        raise bad_input("`verify` spends nothing and has no --dry-run; leave it out.")
    given = run.directory / GIVEN_PATCH_NAME
    if data is not None:
        write_atomically(given, data)
    data = given.read_bytes()
    _check_readable(data)
    snapshot = snapshot_of(run)
    _check_undamaged(data, snapshot, run.warn)
    verifier = prepare_verifier(run, snapshot)
    tree = Tree(run.recorder, verifier)
    patch, refusal = _read_against(snapshot, data)
    if refusal is None:
        formatted = verifier.prepare_for_delivery(patch, run.cancel)
        if formatted and formatted.contents(snapshot) != patch.contents(snapshot):
            patch = formatted
            run.note("--format-cmd changed the patch, so its formatted form is verified.")
    root = run.state.nodes[events.ROOT]
    node = run.state.nodes.get(_GIVEN_NODE) or tree.add(
        root, "user", Proposal(patch, "the given patch"), "given"
    )
    if refusal is None:  # A refused patch needs no sandbox.
        run.emit(events.PhaseStarted(events.Phase.CONFIRM))
    run.emit(events.JudgingStarted(node.id))
    report = FinalReport(refusal) if refusal else verifier.final_report(patch, run.cancel)
    tree.record_validation(node, report.result)
    if not node.passing:
        check_environment(
            run.settings, run.state, verifier, _old_failures(report, verifier.baseline)
        )
        message = f"The patch {rejection_cause(run.state)}; revise it from the critique."
        return Stop(StopReason.REJECTED, message)

    evidence = list(undo_evidence(patch, verifier))
    if not run.state.targets:
        evidence.append(
            EvidenceKind.NO_TARGET.evidence(_warning_without_targets(run.state, report))
        )
    evidence += verifier.assess(patch, run.cancel).evidence
    write_atomically(run.directory / PATCH_NAME, verifier.patch_file(patch))
    accept(run.recorder, node, evidence)
    return accepted(run.id)


def rejection_cause(state: RunState) -> str:
    """Return why the run's patch was rejected, as words to follow "the patch"."""
    validation = state.nodes[_GIVEN_NODE].validation
    assert validation and validation.failed_stage
    if validation.failed_stage in _PROBLEM_BY_STAGE:
        return _PROBLEM_BY_STAGE[validation.failed_stage]
    return "breaks tests that passed" if validation.broken else "leaves tests failing"


def _read_against(snapshot: Snapshot, data: bytes) -> tuple[Patch, ValidationResult | None]:
    """Return the patch, or the empty patch and the reason why it cannot be tested."""
    try:
        patch = read_patch(data, snapshot, snapshot.prefix)
    except UnsafePatch as error:
        stages = (StageResult(Stage.APPLIES, True), StageResult(Stage.GUARD, False))
        return Patch(), ValidationResult(stages, critique=Critique("guard", str(error)))
    except PatchError as error:
        return Patch(), unapplied_edit_result(str(error))
    if not patch:
        return patch, unapplied_edit_result("The patch leaves every file as it is.")
    return patch, None


def _check_readable(data: bytes) -> None:
    """Raise Stop if the data is not a diff at all."""
    try:
        if not parse_diff(data):
            read_patch(data, {})  # It says what the file seems to hold instead.
    except UnsafePatch:
        pass  # It is still a diff, so it is rejected with a critique.
    except PatchError as error:
        raise bad_input(str(error)) from error


def _check_undamaged(data: bytes, snapshot: Snapshot, warn: Callable[[str], None]) -> None:
    """Stop before any test runs if the patch file is damaged, and warn of what was repaired."""
    try:
        check_encodings(read_patch(data, snapshot, snapshot.prefix), snapshot)
    except DamagedPatch as error:
        raise bad_input(str(error)) from error
    except PatchError:
        return  # The patch itself is at fault, so it is rejected with a critique.
    for warning in repair_warnings(parse_diff(data)):
        warn(warning)


def _warning_without_targets(state: RunState, report: FinalReport) -> str:
    """Return why the patch has low confidence. Raise Stop if the sandbox hides what it does."""
    stop = stop_for_sandbox(state)
    if stop is None:
        return "No test failed before the patch, so none shows what it fixes."
    if report.unblocked:
        return (
            f"{some_of(report.unblocked)} passes with the patch, but may have failed only for "
            "what the sandbox lacks."
        )
    if report.added_tests_show_fix:
        return "Only the patch's own tests show what it fixes; the failing tests cannot run here."
    raise stop


def _old_failures(report: FinalReport, baseline: Baseline) -> list[TestReport]:
    """Return the failures that are just as in the baseline, which the patch did not cause."""
    unchanged = []
    for after in report.unfixed:
        before = baseline.reports[after.id].failure if after.id in baseline.reports else None
        if before and after.failure and before.message == after.failure.message:
            unchanged.append(after)
    return unchanged


def read_patch_file(name: str) -> bytes:
    """Return the contents of a patch file, or of standard input if the name is "-"."""
    limit = MAX_PATCH_BYTES + 1  # Enough for the parser to see that it is too large.
    if name != "-":
        return read_start(Path(name), limit, f"the patch {name}")
    return sys.stdin.buffer.read(limit) if sys.stdin else b""
