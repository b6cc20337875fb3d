# mypy: ignore-errors
"""The slow part of the hook: snapshots of the project, and verifying what the agent changed."""

import shutil
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from repairer import api
from repairer.cli.hook import SESSION_PREFIX, Session, signature_of
from repairer.cli.hook_agents import TIMEOUT_SECONDS
from repairer.record.changes import EditKind, FailureKind
from repairer.record.events import Result
from repairer.stops import Stop, StopReason, bad_input
from repairer.system import on_ending_signal
from repairer.text import some_of
from repairer.workspace.changes import WorkingTree
from repairer.workspace.committed import CommittedFiles
from repairer.workspace.git import ScratchRepository
from repairer.workspace.snapshot import MANIFEST_NAME, Snapshot, save_snapshot, take_snapshot

# An agent that times a hook out says nothing of it, so the hook gives up first.
_DEADLINE_SECONDS = TIMEOUT_SECONDS - 60
_KEPT_SECONDS = 30 * 24 * 3600


def remember_start(session: Session, directory: Path, project: Path) -> None:
    """Store the project's files in the session's directory, as the state to compare with."""
    _note_files(session, take_snapshot(project, directory))
    _remove_old_sessions(directory.parent)


def check_changes(
    session: Session, directory: Path, project: Path, options: Mapping[str, Any]
) -> list[str] | None:
    """Verify the changes since the last good state, and put their problems in the session.

    Returns what the user should be told, or None if the files are as at the last check. Raises
    Stop if the changes cannot be verified.
    """
    with tempfile.TemporaryDirectory(prefix=SESSION_PREFIX, dir=directory.parent) as temporary:
        current = take_snapshot(project, Path(temporary))
        is_checked = current.digest == session.digest
        _note_files(session, current)
        if is_checked:
            return None
        if not (directory / MANIFEST_NAME).exists():
            _start_from_commit(current, directory)
        result = _verify(directory, project, options)
        session.problems = dict(_problems(result))
        if not session.problems:
            # From now on, a test that this turn added or repaired is protected too.
            save_snapshot(current.manifest, directory)
    return list(_notices(result))


def _note_files(session: Session, snapshot: Snapshot) -> None:
    paths = [*snapshot, *snapshot.links, *snapshot.empty_folders]
    parents = {str(parent) for path in paths for parent in PurePosixPath(path).parents}
    session.directories = sorted({"", *parents, *snapshot.empty_folders} - {"."})
    session.signature = signature_of(snapshot.root, session.directories)
    session.digest = snapshot.digest


def _start_from_commit(current: Snapshot, directory: Path) -> None:
    """Store HEAD as the starting state, for a session that began before the hook was installed."""
    if current.commit is None:
        save_snapshot(current.manifest, directory)
        raise bad_input("There is no earlier state to compare with; later turns are checked.")
    scratch = ScratchRepository(current.run_dir / "git", current.root)
    CommittedFiles(scratch, current.commit, current).snapshot(directory)


def _verify(start: Path, project: Path, options: Mapping[str, Any]) -> Result:
    cancel = threading.Event()
    on_ending_signal(cancel.set)
    deadline = threading.Timer(_DEADLINE_SECONDS, cancel.set)
    deadline.start()
    try:
        given: dict[str, Any] = {**options, "update_tests": True}
        result = api.verify(WorkingTree(start=start), project, cancel=cancel, **given)
    finally:
        deadline.cancel()
    if result.stop_reason is StopReason.INTERRUPTED:
        raise Stop(
            result.stop_reason,
            f"The tests were interrupted, or took over {_DEADLINE_SECONDS} s; run "
            "`repairer verify` yourself.",
        )
    if result.stop_reason.exit_status > 1:
        raise Stop(result.stop_reason, result.message)
    return result


def _problems(result: Result) -> Iterator[tuple[str, str]]:
    """Yield a key and a critique for each regression and each weakened test."""
    for refusal in result.refusals:
        yield refusal.split()[0].partition(":")[0], refusal
    for failure in result.failures:
        if failure.kind is FailureKind.REGRESSION:
            yield failure.test, f"{failure.test} passed before, and now fails: {failure.message}"
    for edit in result.test_edits:
        if not edit.accepted or edit.kind is EditKind.WEAKENED:
            yield edit.test, edit.message


def _notices(result: Result) -> Iterator[str]:
    """Yield what does not send the agent back, but the user should know."""
    for change in result.changed_expectations:
        yield f"{change.test} now expects another value: {change.old} → {change.new}"
    for edit in result.test_edits:
        if edit.accepted and edit.kind is EditKind.DELETED_WITH_CODE:
            yield edit.message
    for kind, words in (
        (FailureKind.NEW, "New and failing"),
        (FailureKind.UNFIXED, "Still failing"),
    ):
        if tests := [failure.test for failure in result.failures if failure.kind is kind]:
            yield f"{words}: {some_of(tests)}"


def _remove_old_sessions(runs_dir: Path) -> None:
    for lock in runs_dir.glob(f"{SESSION_PREFIX}*/lock"):  # Each event writes to it.
        with suppress(OSError):
            if time.time() - lock.stat().st_mtime > _KEPT_SECONDS:
                shutil.rmtree(lock.parent)
