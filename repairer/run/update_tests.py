"""`fix --update-tests`: the step before the search, and the advice to use it."""

import shlex
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from repairer.expectations.recording import is_assertion_failure
from repairer.expectations.updater import FaultyCalls, Obstacle, TestUpdate, TestUpdater
from repairer.guard.guard import Guard
from repairer.llm.client import CallContext, ModelClient
from repairer.locate.rank import rank_suspects
from repairer.patch.patch import Patch
from repairer.propose.model.intent import Intent, follow_renames
from repairer.propose.protocol import Findings, Proposal
from repairer.record import events
from repairer.record.events import ROOT, Phase, ValidationResult
from repairer.record.evidence import Evidence, EvidenceKind
from repairer.record.runs import PARTIAL_PATCH_NAME, PATCH_NAME
from repairer.record.state import RunState
from repairer.run.earlier_environments import try_earlier_versions
from repairer.run.proposers import model_proposer
from repairer.run.run import Run
from repairer.search.finalise import accept
from repairer.search.tree import Tree
from repairer.settings.model import Settings
from repairer.stops import Stop, StopReason, accepted, bad_input
from repairer.text import count, one_line, some_of
from repairer.verification.ids import is_check
from repairer.verification.verifier import SandboxVerifier
from repairer.workspace.git import GitFailed
from repairer.workspace.history import History
from repairer.workspace.store import write_atomically
from repairer_sandboxes.client import Contents
from repairer_sandboxes.messages import Failure

_PROPOSER = "test update"
_MODEL_ATTEMPTS = 2
# What a test raises when it uses a name or a signature that is gone.
_INTERFACE_ERRORS = ("ImportError", "ModuleNotFoundError", "AttributeError", "TypeError")
_EMPTY_VALUES = ("None", "''", "b''", "[]", "()", "{}", "set()")

_REASON_BY_OBSTACLE = {
    Obstacle.RAISES: "an exception is never an expected value",
    Obstacle.VARIES: "the value differs between runs or machines",
    Obstacle.SAME_BEFORE: "the code gave the same value before the change",
    Obstacle.NOT_A_VALUE: "no expected value that is written in the tests can be changed to fit",
    Obstacle.SHARED: "other tests need the same expected value to be something else",
    Obstacle.WEAKENS: "the update would make the test weaker",
    Obstacle.PROTECTED: "the expected value is in a protected file",
    Obstacle.UNFINISHED: "it did not finish when its values were recorded (see --test-timeout)",
}


def check_options(settings: Settings) -> None:
    """Raise Stop if --update-tests is given with an option that it cannot work with."""
    if settings.update_tests and settings.test_cmd:
        raise bad_input("--update-tests reads the values from pytest; leave out --test-cmd.")
    if settings.update_tests and settings.reproduce:
        raise bad_input("--update-tests changes tests and --reproduce adds one; pass only one.")


def update_tests(run: Run, verifier: SandboxVerifier, client: ModelClient | None) -> TestUpdate:
    """Update the targets that are out of date, and say which are left. A model is optional."""
    run.emit(events.PhaseStarted(Phase.UPDATE_TESTS))
    earlier = _earlier_contents(run, verifier)

    def update_from(calls: Patch) -> TestUpdate:
        suite, root, baseline = verifier.suite, verifier.snapshot.root, verifier.baseline
        updater = TestUpdater(suite, root, baseline, verifier.guard, earlier, calls, run.cancel)
        return updater.update()

    update = None
    objection = ""
    old_callers = _tests_with_interface_errors(verifier)
    if old_callers and not client:
        run.warn(
            f"{some_of(old_callers)} may use a name or a signature that the change replaced, and "
            "only a model follows those in the tests."
        )
    for _ in range(_MODEL_ATTEMPTS if client and old_callers else 0):
        calls = _ask_for_calls(run, verifier, client, objection)
        if isinstance(calls, str):
            objection = calls
            continue
        try:
            update = update_from(calls)
            break
        except FaultyCalls as fault:
            objection = str(fault)
    if update is None:
        if objection:
            run.note(f"The model's edits to the tests are not used. {one_line(objection, 300)}")
        update = update_from(Patch())

    if update.rows:
        migrated = run.state.changed_expectations if verifier.test_changes else ()
        run.emit(events.ExpectationsChanged((*migrated, *update.rows)))
        run.note(
            f"Updated {count(len(update.rows), 'expectation')} in {some_of(update.patch.paths)}."
        )
    for obstacle in filter(lambda each: each.is_bug, Obstacle):
        if tests := _tests_with(update, obstacle):
            run.note(
                f"Treating {some_of(tests)} as a bug, because {_REASON_BY_OBSTACLE[obstacle]}."
            )
    for evidence in _objections(update, run.state):
        run.warn(evidence.text)
    return update


def needs_search(update: TestUpdate, verifier: SandboxVerifier) -> bool:
    """Return whether bugs are left to repair, and no outdated test that would undo the change."""
    obstacles = update.obstacle_by_test.values()
    has_bugs = bool(obstacles) or any(map(is_check, verifier.baseline.targets))
    return has_bugs and all(obstacle.is_bug for obstacle in obstacles)


def deliver(run: Run, verifier: SandboxVerifier, update: TestUpdate) -> Stop:
    """End a run that needs no search: verify the update, or name the tests that it leaves."""
    if update.obstacle_by_test:
        return _outdated(update, verifier, run.directory)
    verifier = verifier.allowing_edits(update.patch.paths)
    tree = Tree(run.recorder, verifier)
    proposal = Proposal(update.patch, f"update {count(len(update.passing), 'test')}")
    dedup_key = tree.dedup_key_of(proposal)
    node = tree.node_with(dedup_key) or tree.add(
        run.state.nodes[ROOT], _PROPOSER, proposal, dedup_key
    )
    run.emit(events.PhaseStarted(Phase.CONFIRM))
    tree.start_validation(node)
    tree.record_validation(node, verifier.run_final_verification(update.patch, run.cancel))
    if not node.passing:
        assert node.critique
        write_partial_patch(update.patch, verifier, run.directory)
        cause = one_line(node.critique.text, 300)
        message = f"The updated tests fail final verification ({cause}); finish the partial patch."
        return Stop(StopReason.TEST_OUTDATED, message)
    write_atomically(run.directory / PATCH_NAME, verifier.patch_file(update.patch))
    evidence = list(_objections(update, run.state))
    if update.has_earlier_commit:
        text = f"{count(len(update.passing), 'updated test')} failed on the code before the change."
        evidence.append(EvidenceKind.FAILS_BEFORE_CHANGE.evidence(text))
    accept(run.recorder, node, evidence)
    return accepted(run.id)


def write_partial_patch(update: Patch, verifier: SandboxVerifier, run_dir: Path) -> None:
    """Store an update after which some tests still fail."""
    header = b"NOT VERIFIED: this patch updates some tests, and others still fail.\n\n"
    write_atomically(run_dir / PARTIAL_PATCH_NAME, header + verifier.patch_file(update))


def _outdated(update: TestUpdate, verifier: SandboxVerifier, run_dir: Path) -> Stop:
    obstacle = next(each for each in update.obstacle_by_test.values() if not each.is_bug)
    tests = some_of(_tests_with(update, obstacle))
    remedy = "update it by hand"
    if update.patch or verifier.test_changes:
        write_partial_patch(update.patch, verifier, run_dir)
        remedy = "apply the partial patch, which has the other updates, and do the rest by hand"
    message = f"{tests} cannot be updated, because {_REASON_BY_OBSTACLE[obstacle]}; {remedy}."
    return Stop(StopReason.TEST_OUTDATED, message)


def _tests_with(update: TestUpdate, obstacle: Obstacle) -> list[str]:
    return [test for test, found in update.obstacle_by_test.items() if found is obstacle]


def _objections(update: TestUpdate, state: RunState) -> Iterator[Evidence]:
    """Yield the reasons to read an update closely."""
    if not update.patch:
        return
    warning = EvidenceKind.WARNING.evidence
    if (tried := state.earlier_versions) and tried.found_upgrade:
        yield warning(
            f"An upgrade changed these values, and the old ones hold with {tried.versions}; "
            "check that the new ones are right."
        )
    elif not update.has_earlier_commit:
        yield warning("There is no earlier commit to show that a change caused the new values.")
    if update.never_passed:
        yield warning(
            f"{some_of(update.never_passed)} did not pass before the change either, so its old "
            "expectation may have been the right one."
        )
    if emptied := [
        r.test for r in update.rows if r.new in _EMPTY_VALUES and r.old not in _EMPTY_VALUES
    ]:
        yield warning(f"{some_of(emptied)} now expects an empty result, which is often a bug.")
    if update.calls:
        yield warning(f"A model changed the calls in {some_of(update.calls.paths)}; read them.")


def _earlier_contents(run: Run, verifier: SandboxVerifier) -> Contents | None:
    """Return what turns the snapshot into the commit before the change, if there is one."""
    history, state, since = History(verifier.snapshot), run.state, run.settings.since
    # If an upgrade changed the values, every earlier commit gives the new ones too.
    if _has_changed_result(verifier) and try_earlier_versions(run, verifier).found_upgrade:
        return None
    if not history.has_earlier_state:
        return None
    if state.breakage:
        oldest = state.breakage.suspects[-1]
        commit = f"{oldest}^" if oldest else "HEAD"
    else:
        commit = history.last_good_commit(since) or history.merge_base() or "HEAD"
        commit = "HEAD^" if commit == "HEAD" and not history.has_uncommitted_change else commit
    with suppress(GitFailed):
        return history.contents_at(commit.replace("HEAD", str(history.head)))
    return None


# With a model


def has_interface_error(failure: Failure | None, guard: Guard) -> bool:
    """Return whether a test fails in its own code, on what may be an old name or signature."""
    if not (failure and failure.kind in _INTERFACE_ERRORS and failure.frames):
        return False
    # A decorator's frame may lie between the call and the function that refuses it.
    return guard.is_test_code(failure.frames[-1].path) or "argument" in failure.message


def _tests_with_interface_errors(verifier: SandboxVerifier) -> list[str]:
    reports, guard = verifier.baseline.reports, verifier.guard
    return [t for t in verifier.baseline.targets if has_interface_error(reports[t].failure, guard)]


def _ask_for_calls(
    run: Run, verifier: SandboxVerifier, client: ModelClient | None, objection: str
) -> Patch | str:
    """Return the model's edits to the tests' calls, or what is wrong with its answer."""
    guard = verifier.guard
    test_code = {
        path for path in verifier.snapshot if path.endswith(".py") and guard.is_test_code(path)
    }
    evidence = verifier.evidence(Patch(), ValidationResult(()), run.cancel)
    root = Findings(replace(evidence, editable=test_code.__contains__), rank_suspects(evidence))
    permissive = verifier.allowing_edits(test_code)
    model = model_proposer(run.settings, run.recorder, permissive, client)
    deadline = time.monotonic() + run.settings.max_seconds
    context = CallContext(run.cancel, lambda: deadline - time.monotonic())
    try:
        calls = follow_renames(model.session, root, permissive.code_runner, context, objection)
    except Stop as stop:  # The expected values can be updated without it.
        return stop.message
    if isinstance(calls, Patch) and (others := sorted(set(calls.paths) - test_code)):
        return f"It changes {some_of(others)}, and may change only existing tests."
    return calls


# Without --update-tests


def update_command(project: Path) -> str:
    """Return the command that updates this project's tests."""
    directory = [] if project == Path.cwd() else [str(project)]
    return shlex.join(["repairer", "fix", *directory, "--update-tests"])


def reverts_changed_result(patch: Patch, verifier: SandboxVerifier) -> bool:
    """Return whether the patch only reverts a change after which a test got another result."""
    return _has_changed_result(verifier) and verifier.reverts_breaking_change(patch)


def _has_changed_result(verifier: SandboxVerifier) -> bool:
    reports = verifier.baseline.reports
    return any(is_assertion_failure(reports[test].failure) for test in verifier.baseline.targets)


def revert_or_update(run_id: str, change: str, project: Path, intent: Intent | None) -> Stop:
    """Return the stop for a verified revert, which gives both ways forward."""
    opinion = ""
    if intent:
        verdict = "was meant" if intent.was_meant else "is a mistake"
        reason = f" ({intent.reason.rstrip('.')})" if intent.reason else ""
        opinion = f" The model finds it likelier that the change {verdict}{reason}."
    message = (
        f"The patch is verified, but it only reverts {change}.{opinion} If that was a mistake, "
        f"apply the patch with `repairer apply {run_id}`. If it was meant, update the tests with "
        f"`{update_command(project)}`."
    )
    return Stop(StopReason.ACCEPTED, message)
