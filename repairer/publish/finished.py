"""Reads a finished run's directory without trusting it, since a fork's job may have written it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from repairer.guard.guard import Guard
from repairer.patch.apply import MAX_PATCH_BYTES, read_patch
from repairer.patch.patch import Patch, PatchError
from repairer.patch.render import read_rendered
from repairer.publish.options import failure
from repairer.record.events import Result
from repairer.record.log import RECORD_NAME, load_state, matches_record
from repairer.record.runs import PARTIAL_PATCH_NAME, PATCH_NAME
from repairer.record.state import RunState
from repairer.report.model import verified_node
from repairer.settings.model import Settings
from repairer.stops import StopReason, accepted, bad_input
from repairer.text import some_of
from repairer.workspace.committed import CommittedFiles
from repairer.workspace.snapshot import (
    MANIFEST_NAME,
    ON_COMMIT_NAME,
    Snapshot,
    load_snapshot,
    read_regular_file,
)

# All that publishing and the reports read, and so all that an artifact needs.
PORTABLE_FILES = (RECORD_NAME, MANIFEST_NAME, PATCH_NAME, PARTIAL_PATCH_NAME)

_MAX_RECORD_BYTES = 512 << 20
_NOT_VERIFIED = f"{PATCH_NAME} is not the patch that was verified; verify it again."


@dataclass(frozen=True)
class Finished:
    """A run that has ended."""

    directory: Path
    state: RunState
    result: Result  # As the search left it, with paths that are true on this machine.

    @property
    def verified(self) -> bool:
        return self.result.stop_reason is StopReason.ACCEPTED

    @property
    def updates_tests(self) -> bool:
        return self.state.settings.get("update_tests") is True

    def snapshot(self) -> Snapshot:
        _check_file(self.directory / MANIFEST_NAME, _MAX_RECORD_BYTES)
        return load_snapshot(self.directory)

    def patch_file(self) -> bytes:
        _check_file(self.directory / PATCH_NAME, MAX_PATCH_BYTES)
        return read_regular_file(self.directory / PATCH_NAME)[0]

    def verified_patch(self) -> Patch:
        """Return the patch file's patch, after checking it against the record's masked copy."""
        node = verified_node(self.state, self.result)
        assert node
        with suppress(PatchError):
            patch = read_rendered(self.patch_file(), self.snapshot().prefix)
            if patch and matches_record(patch, node.patch):
                return patch
        raise failure(_NOT_VERIFIED)

    def on_commit(self) -> "Finished | None":
        """Return the run that verified this run's patch on its commit, if there is one."""
        record = self.directory / ON_COMMIT_NAME / RECORD_NAME
        if not record.is_file() or load_state(record).result is None:
            return None
        run = load_finished(record)
        return run if run.verified else None


def load_finished(record: Path) -> Finished:
    """Load a finished run from its record. Raises Stop."""
    _check_file(record, _MAX_RECORD_BYTES)
    state, directory = load_state(record), record.parent
    if state.result is None:
        raise bad_input(f"Run {directory.name} has not ended; wait for it, or resume it.")
    partial = directory / PARTIAL_PATCH_NAME
    result = replace(
        state.result,
        record=str(record),
        partial_patch_file=str(partial) if partial.exists() else None,
        patch_file=None,
        url=None,
        branch=None,
    )
    if state.change:  # It was verified in place, so there is no patch.
        return Finished(directory, state, result)
    if verified_node(state, result) and state.accepted:
        result = replace(
            result,
            stop_reason=StopReason.ACCEPTED,
            message=accepted(directory.name).message,
            patch_file=str(directory / PATCH_NAME),
            confidence=state.accepted.confidence,
        )
    elif result.stop_reason is StopReason.ACCEPTED:
        raise bad_input(f"{record} says accepted, but accepts no patch; name another run.")
    return Finished(directory, state, result)


def checked_patch(run: Finished, files: CommittedFiles, settings: Settings) -> Patch:
    """Return the run's patch if it was verified on `files` and passes the guard. Raises Stop."""
    if differing := files.differences():
        raise failure(
            f"The patch was verified on files that differ from commit {files.commit[:7]} "
            f"({some_of(differing)}); search with --committed, or let `repairer resume --push` "
            "verify it there."
        )
    verified, snapshot = run.verified_patch(), run.snapshot()
    if outside := [path for path in verified.paths if files.outside(path)]:
        raise failure(f"{some_of(outside)} is ignored or in a submodule; apply the patch by hand.")
    try:
        patch = read_patch(run.patch_file(), files, snapshot.prefix)
    except PatchError as error:
        raise failure(f"{PATCH_NAME} does not fit commit {files.commit[:7]}. {error}") from error
    if not patch or patch.contents(files) != verified.contents(files):
        raise failure(_NOT_VERIFIED)
    # The record may tighten the guard, and only the publisher may loosen it.
    protect = (*settings.protect, *_strings(run.state.settings.get("protect")))
    for globs in (settings.protect, protect):  # Also alone: `!path` undoes an earlier line.
        guard = Guard(files, links=files.links, allow_edit=settings.allow_edit, protect=globs)
        if settings.update_tests:
            guard = guard.allowing(set(filter(guard.may_hold_expectations, patch.paths)))
        if refusals := guard.inspect(patch).refusals:
            if run.updates_tests and not settings.update_tests:
                raise failure("The patch updates tests; to publish it, pass --update-tests.")
            raise failure(f"The guard refuses the patch. {refusals[0]}")
    return patch


def _strings(value: object) -> Sequence[str]:
    return [str(item) for item in value] if isinstance(value, list) else ()


def _check_file(path: Path, max_bytes: int) -> None:
    if path.is_symlink() or not path.is_file() or path.stat().st_size > max_bytes:
        raise bad_input(f"{path} is missing, a link or too large; name a whole run's directory.")
