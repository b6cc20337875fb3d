"""The slow part of the hook: snapshots of the project, and verifying what the agent changed."""

import shutil
import tempfile
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from repairer.cli.hook import SESSION_PREFIX, Session, signature_of
from repairer.cli.hook_agents import TIMEOUT_SECONDS
from repairer.record.events import Result
from repairer.report.findings import changed_expectations, damage, other_failures
from repairer.stops import Stop, StopReason, bad_input
from repairer.system import on_ending_signal
from repairer.workspace.changes import WorkingTree
from repairer.workspace.committed import CommittedFiles
from repairer.workspace.git import ScratchRepository
from repairer.workspace.snapshot import (
    CHANGED_NAME,
    MANIFEST_NAME,
    Snapshot,
    save_snapshot,
    take_snapshot,
)

# An agent that times a hook out says nothing of it, so the hook gives up first.
_DEADLINE_SECONDS = TIMEOUT_SECONDS - 60
_KEPT_SECONDS = 30 * 24 * 3600


def remember_start(session: Session, directory: Path, project: Path) -> None:
    """Store the project's files in the session's directory, as the state to compare with."""
    _note_files(session, take_snapshot(project, directory))
    _remove_old_sessions(directory.parent)


def check_changes(
    session: Session, directory: Path, project: Path, options: Mapping[str, Any]
) -> list[str]:
    """Verify the changes since the starting state, and put their problems in the session.

    Returns what the user should be told. Raises Stop if the changes cannot be verified.
    """
    with tempfile.TemporaryDirectory(prefix=SESSION_PREFIX, dir=directory.parent) as temporary:
        current = take_snapshot(project, Path(temporary))
        is_checked = current.digest == session.digest
        _note_files(session, current)
        if is_checked:
            return []
        _update_start(session, current, directory)
        result = _verify(directory, project, options)
        save_snapshot(current.manifest, directory, CHANGED_NAME)
    session.problems = _problems(result)
    return [finding.text for finding in (*changed_expectations(result), *other_failures(result))]


def _note_files(session: Session, snapshot: Snapshot) -> None:
    paths = [*snapshot, *snapshot.links, *snapshot.empty_folders]
    parents = {str(parent) for path in paths for parent in PurePosixPath(path).parents}
    session.directories = sorted({"", *parents, *snapshot.empty_folders} - {"."})
    session.signature = signature_of(snapshot.root, session.directories)
    session.digest = snapshot.digest


def _update_start(session: Session, current: Snapshot, directory: Path) -> None:
    """Make the files of the last check the starting state, unless it left problems to correct.

    So a test that an earlier turn added is protected too, and the user is told of a thing once.
    """
    start, last_checked = directory / MANIFEST_NAME, directory / CHANGED_NAME
    if session.problems:
        last_checked.unlink(missing_ok=True)
    elif last_checked.exists():
        last_checked.replace(start)
    elif not start.exists():
        _start_from_commit(current, directory)


def _start_from_commit(current: Snapshot, directory: Path) -> None:
    """Store HEAD as the starting state, for a session that began before the hook was installed."""
    if current.commit is None:
        save_snapshot(current.manifest, directory)
        raise bad_input("There is no earlier state to compare with; later turns are checked.")
    scratch = ScratchRepository(current.run_dir / "git", current.root)
    CommittedFiles(scratch, current.commit, current).snapshot(directory)


def _verify(start: Path, project: Path, options: Mapping[str, Any]) -> Result:
    from repairer import api  # Starting a session does not need it, and it is slow to import.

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


def _problems(result: Result) -> list[str]:
    """Return what sends the agent back. A test that did not pass before is only reported."""
    if found := damage(result):
        return [finding.text for finding in found]
    if result.stop_reason is StopReason.REJECTED and not result.failures:
        return [result.critique or result.message]  # Such as code that does not compile.
    return []


def _remove_old_sessions(runs_dir: Path) -> None:
    for lock in runs_dir.glob(f"{SESSION_PREFIX}*/lock"):  # Each event writes to it.
        with suppress(OSError):
            if time.time() - lock.stat().st_mtime > _KEPT_SECONDS:
                shutil.rmtree(lock.parent)
