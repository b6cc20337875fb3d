"""Putting a run's verified patch in the user's folder."""

from pathlib import Path

from repairer.record.reader import load_state
from repairer.stops import bad_input
from repairer.text import some_of
from repairer.workspace.apply import apply_patch
from repairer.workspace.snapshot import load_snapshot


def apply_run(record: Path, folder: Path | None = None) -> str:
    """Says what was done. Raises Stop, having changed nothing, if it cannot be."""
    state, run_id = load_state(record), record.parent.name
    if state.accepted is None:
        outcome = f"ended in {state.result.stop_reason}" if state.result else "has not ended"
        raise bad_input(f"Run {run_id} {outcome} and has no verified patch; see `repairer runs`.")
    patch, snapshot = state.nodes[state.accepted.node].patch, load_snapshot(record.parent)
    apply_patch(patch, snapshot, folder)
    return f"Applied the patch to {some_of(patch.paths)} in {folder or snapshot.root}."
