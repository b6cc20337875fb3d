"""Reading the diff that is given to `repairer verify`."""

import sys
from collections.abc import Callable
from pathlib import Path

from repairer.files import read_start
from repairer.patch.apply import check_encodings, parse_diff, read_patch, repair_warnings
from repairer.patch.parse import MAX_PATCH_BYTES
from repairer.patch.patch import DamagedPatch, Patch, PatchError, UnsafePatch
from repairer.patch.render import render
from repairer.record.events import Critique, Stage, StageResult, ValidationResult
from repairer.search.tree import unapplied_edit_result
from repairer.stops import bad_input
from repairer.workspace.snapshot import Snapshot


def read_patch_file(name: str) -> bytes:
    """Return the contents of a patch file, or of standard input if the name is "-"."""
    limit = MAX_PATCH_BYTES + 1  # Enough for the parser to see that it is too large.
    if name != "-":
        return read_start(Path(name), limit, f"the patch {name}")
    return sys.stdin.buffer.read(limit) if sys.stdin else b""


def check_readable(data: bytes) -> None:
    """Raise Stop if the data is not a diff at all."""
    try:
        if not parse_diff(data):
            read_patch(data, {})  # It says what the file seems to hold instead.
    except UnsafePatch:
        pass  # It is still a diff, so it is rejected with a critique.
    except PatchError as error:
        raise bad_input(str(error)) from error


def read_against(
    snapshot: Snapshot, data: bytes, warn: Callable[[str], None]
) -> Patch | ValidationResult:
    """Return the patch, or why it cannot be tested. Raises Stop if the file is damaged."""
    try:
        patch = read_patch(data, snapshot, snapshot.prefix)
        check_encodings(patch, snapshot)
    except DamagedPatch as error:
        raise bad_input(str(error)) from error
    except UnsafePatch as error:
        return refused_result(str(error))
    except PatchError as error:
        return unapplied_edit_result(str(error))
    for warning in repair_warnings(parse_diff(data)):
        warn(warning)
    if not patch:
        return unapplied_edit_result("The patch leaves every file as it is.")
    return as_written(patch, snapshot)


def as_written(patch: Patch, snapshot: Snapshot) -> Patch:
    """Return the patch as its file will give it, since that is what has to be verified."""
    return read_patch(render(patch, snapshot, snapshot.prefix), snapshot, snapshot.prefix)


def refused_result(critique: str) -> ValidationResult:
    """Return the validation result of a change that the guard refuses."""
    stages = (StageResult(Stage.APPLIES, True), StageResult(Stage.GUARD, False))
    return ValidationResult(stages, critique=Critique("guard", critique))
