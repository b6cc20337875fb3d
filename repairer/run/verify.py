"""The work of `repairer verify`: for a patch, a range of commits or the working tree."""

import dataclasses
from collections.abc import Iterator

from msgspec.structs import replace

from repairer.guard.change import SplitChange, split_change
from repairer.guard.edited_tests import EditedTests
from repairer.guard.guard import is_binary
from repairer.patch.patch import Patch, PatchedFiles
from repairer.patch.render import render
from repairer.project.discovery import has_python_tests, read_test_setup
from repairer.project.model import TestSetup
from repairer.record import events
from repairer.record.changes import EditKind, FailureKind
from repairer.record.events import Critique, Stage, StageResult, ValidationResult
from repairer.record.evidence import Evidence, EvidenceKind
from repairer.record.log import show_sources
from repairer.record.runs import GIVEN_PATCH_NAME, PATCH_NAME
from repairer.record.state import Node, RunState
from repairer.run import given_patch
from repairer.run.caches import BaselineCache
from repairer.run.change_review import ChangeReview
from repairer.run.dependencies import untested_dependencies
from repairer.run.project_setup import choose_setup
from repairer.run.run import Run
from repairer.run.sandbox import mounted_within
from repairer.run.setup import (
    announce_baseline,
    check_environment,
    commands_of,
    open_verifier,
    snapshot_of,
)
from repairer.run.triage import stop_for_sandbox
from repairer.search.finalise import accept
from repairer.search.ranking import undo_evidence
from repairer.stops import Stop, StopReason, accepted, bad_input
from repairer.text import count, some_of
from repairer.verification.baseline import Baseline
from repairer.verification.edit_rules import as_function
from repairer.verification.final import FinalReport
from repairer.verification.ids import TestIndex
from repairer.verification.verifier import SandboxVerifier
from repairer.workspace.changes import (
    Change,
    CommitRange,
    WorkingTree,
    load_change,
    store_change,
)
from repairer.workspace.snapshot import Snapshot
from repairer.workspace.store import write_atomically
from repairer_sandboxes.messages import TestId, TestReport

Subject = bytes | WorkingTree | CommitRange
"""What is verified: a diff that is not applied yet, or a change that is already made."""

_GIVEN_NODE = 1
_MAX_LISTED_EDITS = 20
_MAX_RECORDED_BYTES = 1 << 20  # Of a file whose diff the record holds, if no patch was given.
_PROBLEM_BY_STAGE = {
    Stage.APPLIES: "does not apply",
    Stage.GUARD: "is refused by the guard",
    Stage.COMPILES: "does not compile",
    Stage.CHECKS: "does not pass every --check",
    Stage.REPEAT: "passes only some of the time",
    Stage.CONTROL: "is not what makes the tests pass",
}
_PROBLEM_BY_EDIT = {
    EditKind.WEAKENED: "weakens {}",
    EditKind.FITTED_TO_CODE: "makes {} pass on the unchanged code",
    EditKind.EXPECTATION_CHANGED: "edits {} along with the code",
    EditKind.DELETED_WITH_CODE: "deletes {} along with the code",
}


def verify(run: Run, subject: Subject | None = None) -> Stop:
    """Verify the subject. A resumed run passes none, and uses the one that it stored."""
    if run.settings.dry_run:
        raise bad_input("`verify` spends nothing and has no --dry-run; leave it out.")
    given = run.directory / GIVEN_PATCH_NAME
    if isinstance(subject, bytes):
        write_atomically(given, subject)
    elif subject is not None:
        return _verify_change(run, _store(run, subject))
    elif run.state.change:
        return _verify_change(run, load_change(run.directory))
    elif not given.exists():
        raise bad_input(f"Run {run.id} ended before it had read the change; start a new one.")
    data = given.read_bytes()
    given_patch.check_readable(data)
    snapshot = snapshot_of(run)
    patch = given_patch.read_against(snapshot, data, run.warn)
    if isinstance(patch, ValidationResult):
        return _reject_untested(run, snapshot, Patch(), patch)
    return _verify_change(run, Change(snapshot, snapshot.patched(patch)))


def rejection_cause(state: RunState) -> str:
    """Return why the run's change was rejected, as words to follow "the patch"."""
    validation = state.nodes[_GIVEN_NODE].validation
    assert validation and validation.failed_stage
    causes = []
    if validation.failed_stage in _PROBLEM_BY_STAGE:
        causes.append(_PROBLEM_BY_STAGE[validation.failed_stage])
    elif validation.failed_stage is not Stage.TEST_EDITS:
        kinds = {failure.kind for failure in state.checked.failures}
        if kinds == {FailureKind.NEW}:
            causes.append("has tests of its own that fail")
        elif validation.broken or FailureKind.REGRESSION in kinds:
            causes.append("breaks tests that passed")
        else:
            causes.append("leaves tests failing")
    rejected = [edit for edit in state.checked.test_edits if not edit.accepted]
    for kind, problem in _PROBLEM_BY_EDIT.items():
        if tests := [edit.test for edit in rejected if edit.kind is kind]:
            causes.append(problem.format(some_of(tests)))
    return ", and ".join(causes)


def _store(run: Run, subject: WorkingTree | CommitRange) -> Change:
    """Store both sides of a change that is already made, and record it."""
    is_range = isinstance(subject, CommitRange)
    if is_range and run.settings.since:
        raise bad_input("A range names its own start; leave out --since.")
    change = store_change(subject, snapshot_of(run), run.settings.since)
    has_base = is_range or not getattr(subject, "start", None)
    base = change.before.commit if has_base else None
    head = change.after.commit if is_range else None
    run.emit(events.ChangeFound(change.label, tuple(change.paths), base, head))
    run.note(f"Verifying {change.label}: {count(len(change.paths), 'changed file')}.")
    for warning in change.warnings:
        run.warn(warning)
    return change


def _verify_change(run: Run, change: Change) -> Stop:
    settings = run.settings
    setup = _setup_for(run, change)
    split = split_change(
        change,
        dataclasses.replace(commands_of(settings), config_files=setup.config_files),
        settings.allow_edit,
        settings.protect,
        mounted_within(change.before.root, settings),
    )
    if split.refusals:
        return _refuse(run, change, split, split.refusals)
    edited = EditedTests(change.before, change.after, split.old_tests.keys())

    def is_edited(test: TestId, index: TestIndex) -> bool:
        return edited.is_new_or_changed(as_function(test, index))

    try:
        verifier = open_verifier(run, split.start, split.tests, setup, is_edited, split)
    except Stop as stop:
        had_tests = has_python_tests(change.before, setup)
        if stop.reason is StopReason.NO_TESTS and split.tests and had_tests:
            refusal = f"{some_of(split.tests.paths)} leaves no test to run; restore the tests."
            return _refuse(run, change, split, (refusal,))
        raise
    announce_baseline(run.recorder, verifier.baseline)
    if not change.paths and not run.state.targets:
        message = f"Nothing differs in {change.label}; name a range or --since to verify commits."
        return stop_for_sandbox(run.state) or Stop(StopReason.ALREADY_PASSING, message)
    ordinary = split.ordinary_paths.difference(verifier.baseline.test_files)
    return _test(run, change, split, edited, verifier.allowing_edits(ordinary))


def _setup_for(run: Run, change: Change) -> TestSetup:
    """Return how the changed project runs its tests, but leaving out none that it ran before."""
    new = choose_setup(run.command, run.settings, change.after, Patch(), run.note)
    if not set(change.paths) & {*new.config_files, *read_test_setup(change.before).config_files}:
        return new
    old = choose_setup(run.command, run.settings, change.before, Patch(), lambda note: None)
    paths = tuple(dict.fromkeys((*new.paths, *old.paths))) if new.paths and old.paths else ()
    return dataclasses.replace(new, paths=paths, options=old.options, exclusions=old.exclusions)


def _test(
    run: Run, change: Change, split: SplitChange, edited: EditedTests, verifier: SandboxVerifier
) -> Stop:
    """Run the final verification, and accept or reject the change."""
    code, patch = split.code, change.patch
    if not run.state.change:
        code, patch = _formatted(run, change, split, verifier)
    node = _given_node(run, change.before, patch)
    run.emit(events.PhaseStarted(events.Phase.CONFIRM))
    run.emit(events.JudgingStarted(node.id))
    untested = untested_dependencies(change, verifier.suite.pool, run.cancel)
    review = ChangeReview(run, change, split, edited, verifier)
    report = review.verify(code)
    _record(run, node, review, report)
    if not node.passing:
        if untested:
            run.warn(untested)
        if not review.judged.rejected:
            old_failures = _old_failures(report, verifier.baseline)
            check_environment(run.settings, run.state, verifier, old_failures)
        return _rejection(run.state)

    evidence = list(review.evidence())
    if untested:
        evidence.append(EvidenceKind.WARNING.evidence(untested))
    if review.has_only_own_targets() and stop_for_sandbox(run.state):
        text = "Only the patch's own tests show what it fixes; the failing tests cannot run here."
        evidence.append(EvidenceKind.NO_TARGET.evidence(text))
    evidence += _evidence_on_code(run, verifier, code, report)
    if not run.state.change:
        data = render(patch, change.before, change.before.prefix)
        write_atomically(run.directory / PATCH_NAME, data)
    accept(run.recorder, node, evidence)
    if run.state.change:
        if baseline := review.next_baseline():  # The hook compares its next turn with these files.
            BaselineCache(run, change.after, verifier.suite, Patch()).share(baseline)
        return Stop(StopReason.ACCEPTED, f"The change is verified: {change.label}.")
    return accepted(run.id)


def _formatted(
    run: Run, change: Change, split: SplitChange, verifier: SandboxVerifier
) -> tuple[Patch, Patch]:
    """Return a given patch's code and the whole patch, after --format-cmd has run on the code."""
    files = verifier.project.files
    code = verifier.formatted(split.code, run.cancel)
    if not code or code.contents(files) == split.code.contents(files):
        return split.code, change.patch
    run.note("--format-cmd changed the patch, so its formatted form is verified.")
    contents = {**{path: files.get(path) for path in split.code.paths}, **code.contents(files)}
    whole = PatchedFiles(change.before, change.patch).edited(contents)
    return code, given_patch.as_written(whole, change.before)


def _record(run: Run, node: Node, review: ChangeReview, report: FinalReport) -> None:
    """Record the result of the tests, with what the change does to them."""
    judged, result = review.judged, report.result
    is_refused = result.failed_stage is Stage.GUARD
    refusals = result.critique.text.splitlines() if is_refused and result.critique else ()
    run.emit(events.ChangeChecked(tuple(refusals), review.failures(report), tuple(judged.edits)))
    if judged.expectations:
        run.emit(events.ExpectationsChanged(tuple(judged.expectations)))
    if judged.rejected:
        lines = [edit.message for edit in judged.rejected[:_MAX_LISTED_EDITS]]
        if (more := len(judged.rejected) - len(lines)) > 0:
            lines.append(f"And {more:,} more edits to tests are rejected.")
        text = "\n\n".join(["\n".join(lines), *([result.critique.text] if result.critique else [])])
        stage = StageResult(Stage.TEST_EDITS, False, 0, f"{len(judged.rejected)} rejected")
        result = replace(result, stages=(*result.stages, stage), critique=Critique("tests", text))
    run.emit(events.NodeJudged(node.id, result))
    if idle := [edit.test for edit in judged.edits if edit.kind is EditKind.NO_EVIDENCE]:
        run.warn(f"New, but no evidence for the change, as the old code passes: {some_of(idle)}.")
    if meant := [e.test for e in judged.edits if e.accepted and e.kind.needs_update_tests]:
        run.warn(f"Changed or deleted along with the code, as you allowed: {some_of(meant)}.")


def _evidence_on_code(
    run: Run, verifier: SandboxVerifier, code: Patch, report: FinalReport
) -> Iterator[Evidence]:
    yield from undo_evidence(code, verifier)
    if run.state.targets:
        yield from verifier.assess(code, run.cancel).evidence
    else:  # The confidence is low whatever an assessment would find.
        yield EvidenceKind.NO_TARGET.evidence(_warning_without_targets(run.state, report))


def _given_node(run: Run, files: Snapshot, patch: Patch) -> Node:
    """Return the node of the change, adding it unless a resumed run has it."""
    if _GIVEN_NODE not in run.state.nodes:
        summary = "the given patch"
        if run.state.change:
            summary, patch = run.state.change.label, _readable_part(patch, files)
        show_sources(run.recorder, files, patch.paths)
        run.emit(events.NodeProposed(_GIVEN_NODE, events.ROOT, "user", summary, patch, "given"))
    return run.state.nodes[_GIVEN_NODE]


def _readable_part(patch: Patch, files: Snapshot) -> Patch:
    contents = patch.contents(files)

    def is_readable(path: str) -> bool:
        versions = (files.get(path, b""), contents[path] or b"")
        return all(len(data) <= _MAX_RECORDED_BYTES and not is_binary(data) for data in versions)

    return Patch(tuple(change for change in patch.changes if is_readable(change.path)))


def _refuse(run: Run, change: Change, split: SplitChange, refusals: tuple[str, ...]) -> Stop:
    run.emit(events.ChangeChecked(refusals))
    lines = list(refusals)
    if split.old_tests:
        paths = some_of(sorted(split.old_tests), _MAX_LISTED_EDITS)
        lines.append(f"The edits to {paths} will be judged once the tests can be run.")
    result = given_patch.refused_result("\n".join(lines))
    return _reject_untested(run, change.before, change.patch, result)


def _reject_untested(run: Run, files: Snapshot, patch: Patch, result: ValidationResult) -> Stop:
    node = _given_node(run, files, patch)
    run.emit(events.JudgingStarted(node.id))
    run.emit(events.NodeJudged(node.id, result))
    return _rejection(run.state)


def _rejection(state: RunState) -> Stop:
    validation = state.nodes[_GIVEN_NODE].validation
    rejected = [edit for edit in state.checked.test_edits if not edit.accepted]
    advice = "revise it from the critique"
    only_edits = validation and validation.failed_stage is Stage.TEST_EDITS
    if only_edits and all(edit.kind.needs_update_tests for edit in rejected):
        advice = "if that is meant, pass --update-tests"
    subject = "The change" if state.change else "The patch"
    return Stop(StopReason.REJECTED, f"{subject} {rejection_cause(state)}; {advice}.")


def _warning_without_targets(state: RunState, report: FinalReport) -> str:
    """Return why the change has low confidence. Raise Stop if the sandbox hides what it does."""
    stop = stop_for_sandbox(state)
    subject = "change" if state.change else "patch"
    if report.unblocked:
        return (
            f"{some_of(report.unblocked)} passes with the {subject}, but may have failed only for "
            "what the sandbox lacks."
        )
    # A patch is meant to fix what fails. A finished change need not, if other tests did run.
    if stop and not (state.change and state.baseline and state.baseline.passed):
        raise stop
    if state.set_aside:
        return f"No test fails without the {subject} and passes with it."
    return f"No test failed before the {subject}, so none shows what it fixes."


def _old_failures(report: FinalReport, baseline: Baseline) -> list[TestReport]:
    """Return the failures that are just as in the baseline, which the change did not cause."""
    unchanged = []
    for after in report.unfixed:
        before = baseline.reports[after.id].failure if after.id in baseline.reports else None
        if before and after.failure and before.message == after.failure.message:
            unchanged.append(after)
    return unchanged
