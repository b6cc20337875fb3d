"""Keeps a search under `--update-tests` from undoing the change, which was meant."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from repairer.patch.patch import FileChange, Patch, changed_tokens
from repairer.run.update_tests import has_interface_error
from repairer.stops import Stop, StopReason
from repairer.text import some_of
from repairer.verification.ids import without_checks
from repairer.verification.verifier import SandboxVerifier
from repairer.workspace.history import changed_lines, reversed_by
from repairer_sandboxes.messages import Failure

# The search ended without a patch.
_UNREPAIRED = 1


def may_revert(verifier: SandboxVerifier) -> bool:
    """Return whether reverting a part of the change would repair a bug, and keep what was meant.

    Updated tests fail without the change, so they reject a revert that goes too far. But a revert
    also satisfies any test that is out of date, so no target may look like one.
    """
    return bool(verifier.test_changes) and not _possibly_outdated(verifier)


def keeping_change(verifier: SandboxVerifier) -> SandboxVerifier:
    """Return a verifier whose guard refuses a patch that undoes any of the change."""
    may_correct = not _possibly_outdated(verifier)
    return verifier.with_guard(verifier.guard.refusing(partial(_refusals, verifier, may_correct)))


def _refusals(verifier: SandboxVerifier, may_correct: bool, patch: Patch) -> Iterator[str]:
    files = verifier.project.files
    for change in patch.changes:
        for hunk in change.hunks:
            edit = Patch((FileChange(change.path, (hunk,)),))
            is_typo = may_correct and changed_tokens(edit, files) <= 1
            if not is_typo and (undone := reversed_by(edit, files, verifier.changes)):
                place = f"{change.path}:{hunk.start + 1}"
                yield f"{place} undoes a part of {undone[0]}, which was meant; keep that change."


def _possibly_outdated(verifier: SandboxVerifier) -> list[str]:
    """Return the targets that fail in any other way than by a crash of the code under test."""
    changed = changed_lines(verifier.changes, verifier.project.files)

    def is_crash(failure: Failure | None) -> bool:
        if not (failure and failure.frames) or has_interface_error(failure, verifier.guard):
            return False
        last = failure.frames[-1]
        if verifier.guard.is_test_code(last.path):
            # Beside updated tests, a failed assertion is left only if its value cannot be meant.
            return failure.kind == "AssertionError" and bool(verifier.test_changes)
        is_new_check = last.source.startswith("raise ") and last.line in changed.get(last.path, ())
        return not is_new_check and failure.kind != "Timeout"

    baseline = verifier.baseline
    return [
        t for t in without_checks(baseline.targets) if not is_crash(baseline.reports[t].failure)
    ]


@contextmanager
def advising_on_kept_change(verifier: SandboxVerifier) -> Iterator[None]:
    """Say both ways forward if no patch passes that keeps the change."""
    try:
        yield
    except Stop as stop:
        if stop.reason.exit_status != _UNREPAIRED or stop.reason is StopReason.TEST_OUTDATED:
            raise
        advice = "If the change was a mistake, run without --update-tests to revert it."
        if outdated := _possibly_outdated(verifier):
            advice = f"{some_of(outdated)} may be out of date; if so, update it by hand. {advice}"
        message = f"{stop.message} No patch may undo the change. {advice}"
        raise Stop(stop.reason, message) from stop
