"""`repairer verify`: the same judge, for a patch from anywhere."""

import sys
from pathlib import Path

from repairer.files import read_start
from repairer.patch.apply import check_encodings, parse_diff, read_patch, repair_warnings
from repairer.patch.parse import MAX_PATCH_BYTES
from repairer.patch.patch import DamagedPatch, Patch, PatchError, UnsafePatch
from repairer.propose.protocol import Proposal
from repairer.record import events
from repairer.record.events import Critique, Stage, StageResult, ValidationResult
from repairer.record.runs import GIVEN_PATCH_NAME, PATCH_NAME
from repairer.record.state import Node
from repairer.run.run import Run
from repairer.run.setup import check_environment, prepare_verifier, snapshot_of
from repairer.search.repair import accept
from repairer.search.selection import undo_warnings
from repairer.search.tree import Tree, unapplied_edit_result
from repairer.stops import Stop, StopReason, bad_input
from repairer.verification.verifier import Verifier
from repairer.workspace.snapshot import Snapshot
from repairer.workspace.store import write_whole
from repairer_sandboxes.messages import TestReport

_PROBLEM_BY_STAGE = {
    Stage.APPLIES: "does not apply",
    Stage.GUARD: "makes a change that the guard refuses",
    Stage.COMPILES: "does not compile",
    Stage.CHECKS: "does not pass every --check",
    Stage.REPEAT: "passes only some of the time",
    Stage.CONTROL: "is not what makes the tests pass",
}


def verify(run: Run, data: bytes | None = None) -> Stop:
    """Without `data`, the patch is the one that this run was given before."""
    if run.settings.dry_run:
        raise bad_input("`verify` spends nothing and has no --dry-run; leave it out.")
    given = run.directory / GIVEN_PATCH_NAME
    if data is not None:
        write_whole(given, data)
    data = given.read_bytes()
    _check_readable(data)
    snapshot = snapshot_of(run)
    _check_undamaged(run, data, snapshot)
    verifier = prepare_verifier(run, snapshot)
    tree = Tree(run.recorder, verifier)
    try:
        patch, validation = read_patch(data, snapshot, snapshot.prefix), None
    except UnsafePatch as error:
        checks = (StageResult(Stage.APPLIES, True), StageResult(Stage.GUARD, False))
        patch, validation = (
            Patch(),
            ValidationResult(checks, critique=Critique("guard", str(error))),
        )
    except PatchError as error:
        patch, validation = Patch(), unapplied_edit_result(str(error))
    if not patch and not validation:
        validation = unapplied_edit_result("The patch leaves every file as it is.")
    formatted = patch if validation else verifier.finished(patch, run.cancel)
    if formatted and formatted.contents(snapshot) != patch.contents(snapshot):
        patch = formatted
        run.note("--format-cmd changed the patch, so its formatted form is judged.")
    root = run.state.nodes[events.ROOT]
    node = run.state.nodes.get(1) or tree.add(
        root, "user", Proposal(patch, "the given patch"), "given"
    )
    if validation is None:  # Else no sandbox is started.
        run.emit(events.PhaseStarted(events.Phase.CONFIRM))
    run.emit(events.JudgingStarted(node.id))
    tree.record_validation(node, validation or verifier.run_final_verification(patch, run.cancel))
    if not node.passing:
        check_environment(run, verifier, _old_failures(verifier))
        return _rejection(node)

    write_whole(run.directory / PATCH_NAME, verifier.patch_file(patch))
    untested = ("No test failed before the patch, so none shows what it mends.",)
    warnings = (*node.warnings, *undo_warnings(patch, verifier))
    accept(run.recorder, node, warnings + untested * (not run.state.targets))
    return Stop(
        StopReason.ACCEPTED,
        f"The patch is verified; apply it with `repairer apply {run.directory.name}`.",
    )


def _check_readable(data: bytes) -> None:
    try:
        if not parse_diff(data):
            read_patch(data, {})  # It says what the file seems to hold instead.
    except UnsafePatch:
        pass  # A diff all the same, so it gets a verdict.
    except PatchError as error:
        raise bad_input(str(error)) from error


def _check_undamaged(run: Run, data: bytes, snapshot: Snapshot) -> None:
    """Stop before any test runs if the patch file is damaged, and warn of what was repaired."""
    try:
        check_encodings(read_patch(data, snapshot, snapshot.prefix), snapshot)
    except DamagedPatch as error:
        raise bad_input(str(error)) from error
    except PatchError:
        return  # The patch itself is at fault, so it is rejected with a critique.
    for warning in repair_warnings(parse_diff(data)):
        run.note(warning, warning=True)


def _old_failures(verifier: Verifier) -> list[TestReport]:
    """Those that the patch left as they were, and so did not cause."""
    before = verifier.baseline.reports
    return [
        report
        for report in verifier.remaining
        if report.id in before
        and (old := before[report.id].failure)
        and report.failure
        and old.message == report.failure.message
    ]


def _rejection(node: Node) -> Stop:
    assert node.validation and node.validation.failed_stage
    tests = "breaks tests that passed" if node.validation.broken else "leaves tests failing"
    problem = _PROBLEM_BY_STAGE.get(node.validation.failed_stage, tests)
    return Stop(StopReason.REJECTED, f"The patch {problem}; revise it from the critique.")


def read_patch_file(name: str) -> bytes:
    limit = MAX_PATCH_BYTES + 1  # Enough for the parser to see that it is too large.
    if name != "-":
        return read_start(Path(name), limit, f"the patch {name}")
    return sys.stdin.buffer.read(limit) if sys.stdin else b""
