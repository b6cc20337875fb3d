"""Applying a run's verified patch to the user's files."""

from pathlib import Path

from repairer.patch.patch import Patch, PatchError
from repairer.patch.render import read_rendered
from repairer.record.log import load_state
from repairer.record.masking import has_mask, matches_record
from repairer.record.runs import PATCH_NAME
from repairer.stops import bad_input
from repairer.text import some_of
from repairer.workspace.apply import apply_patch
from repairer.workspace.snapshot import load_snapshot, read_regular_file


def apply_run(record: Path, directory: Path | None = None) -> str:
    """Apply the run's patch, and return a sentence that says so.

    Raises Stop, having changed nothing, if it cannot.
    """
    state, run_id = load_state(record), record.parent.name
    if state.accepted is None:
        outcome = f"ended in {state.result.stop_reason}" if state.result else "has not ended"
        raise bad_input(f"Run {run_id} {outcome} and has no verified patch; see `repairer runs`.")
    snapshot, recorded = load_snapshot(record.parent), state.nodes[state.accepted.node].patch
    patch = _verified_patch(record.parent / PATCH_NAME, recorded, snapshot.prefix)
    apply_patch(patch, snapshot, directory)
    return f"Applied the patch to {some_of(patch.paths)} in {directory or snapshot.root}."


def _verified_patch(file: Path, recorded: Patch, prefix: str) -> Patch:
    """Return the file's patch, after checking it against the record's masked copy."""
    changed = bad_input(f"{file} is not the patch that was verified; run `repairer verify` on it.")
    try:
        patch = read_rendered(read_regular_file(file)[0], prefix)
    except PatchError as error:
        raise changed from error
    except OSError as error:
        if not has_mask(recorded):
            return recorded  # The file was moved away, but the record's copy is complete.
        raise bad_input(f"Cannot read {file} ({error.strerror}); restore it.") from error
    if not matches_record(patch, recorded):
        raise changed
    return patch
