"""Keeps the real text of patches in which the log masks a secret, to test and apply them."""

import glob
import json
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec

from repairer.masking import MASK
from repairer.patch.patch import FileChange, Patch
from repairer.record.state import RunState
from repairer.stops import bad_input

# Beside the record, and like the snapshot never part of a CI artifact.
UNMASKED_NAME = "unmasked-patches.jsonl"


def has_mask(patch: Patch) -> bool:
    """Return whether a secret was masked in the patch."""
    return any(
        MASK in change.path or any(MASK in hunk.text for hunk in change.hunks)
        for change in patch.changes
    )


def save_unmasked(run_dir: Path, node: int, patch: Patch) -> None:
    """Keep a node's real patch for `restore_patches`."""
    path = run_dir / UNMASKED_NAME
    # The standard library's JSON, unlike msgspec's, carries names that are not UTF-8.
    line = json.dumps(msgspec.to_builtins((node, patch))).encode()
    path.touch(mode=0o600)
    with path.open("ab") as file:
        # The newline comes first, so that an unfinished line cannot corrupt this one.
        file.write(b"\n" + line)


def restore_patches(state: RunState, run_dir: Path) -> None:
    """Give each node of a state that was read from a record its real patch. Raises Stop."""
    patch_by_node: dict[int, Patch] = {}
    with suppress(FileNotFoundError):
        for line in (run_dir / UNMASKED_NAME).read_bytes().split(b"\n"):
            with suppress(ValueError, msgspec.ValidationError):
                number, patch = msgspec.convert(json.loads(line), tuple[int, Patch])
                patch_by_node[number] = patch
    for node in state.nodes.values():
        if not has_mask(node.patch):
            continue
        if node.id not in patch_by_node:
            raise bad_input(
                f"Run {run_dir.name} has its patches only with a secret masked, "
                "so they cannot be tested again; start a new run."
            )
        node.proposed.patch = patch_by_node[node.id]


def matches_record(patch: Patch, recorded: Patch) -> bool:
    """Return whether the two patches are the same, where a mask stands for any text."""
    return len(patch.changes) == len(recorded.changes) and all(
        fnmatchcase(_as_text(real), "*".join(map(glob.escape, _as_text(masked).split(MASK))))
        for real, masked in zip(patch.changes, recorded.changes, strict=True)
    )


def _as_text(change: FileChange) -> str:
    """Describe a change in a form that does not depend on how its lines are split into hunks."""
    runs: list[tuple[int, int, bytes]] = []
    for hunk in change.hunks:
        if runs and runs[-1][1] == hunk.start:
            start, _, data = runs.pop()
            runs.append((start, hunk.stop, data + hunk.data))
        elif hunk.removed or hunk.added:
            runs.append((hunk.start, hunk.stop, hunk.data))
    path = change.path.encode(errors="backslashreplace")  # As the record spells it.
    return repr((change.kind, path, runs))
