"""Chooses how much of a breaking change to revert.

The fewest hunks that satisfy the tests can leave a class half reverted: without the same check in
a sibling method, or the docstring that describes it. The whole change may hold unrelated work.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from repairer.patch.patch import FileChange, Files, Hunk, Patch, split_lines
from repairer.workspace.history import RecentChange, undoing

_TOKEN = re.compile(rb"\w+|\S")
_NAME = re.compile(rb"[A-Za-z_]\w*")
_COMMENT = re.compile(rb"(#|//).*")
_FUNCTION = re.compile(rb"\s*(?:async\s+)?def\s+(\w+)")
_TOP_LEVEL = re.compile(rb"[A-Za-z_]")


@dataclass(frozen=True)
class _Revert:
    """The revert of one hunk."""

    path: str
    hunk: Hunk
    removed: tuple[bytes, ...]  # Tokens.
    restored: tuple[bytes, ...]
    block: int | None  # The first line of the top-level definition that holds it.
    function: bytes | None  # The name of the nearest function above it.

    def overlaps(self, change: FileChange) -> bool:
        return change.path == self.path and any(
            hunk.start <= self.hunk.stop and self.hunk.start <= hunk.stop for hunk in change.hunks
        )

    def belongs_with(self, other: "_Revert") -> bool:
        """Return whether it is the same edit as the other, or restores more of its definition."""
        if (self.removed, self.restored) == (other.removed, other.restored):
            return True
        same_block = self.block is not None and (self.path, self.block) == (other.path, other.block)
        if same_block:
            return len(self.restored) > len(self.removed)
        # An override, or another class's version of a method, that changed in a like way.
        same_name = self.function is not None and self.function == other.function
        return same_name and _is_alike(self, other)


def completed_revert(patch: Patch, files: Files, change: RecentChange) -> Patch:
    """Return a partial revert of `change` together with the hunks that belong with it."""
    edits = [edit for edit in undoing(change, files) if edit.kind == "edit"]
    reverts = [_revert_of(edit, files) for edit in edits]
    needed = [revert for revert in reverts if any(map(revert.overlaps, patch.changes))]
    chosen = [r for r in reverts if r in needed or any(map(r.belongs_with, needed))]
    while definitions := _definitions_for(chosen, reverts, files):
        chosen += definitions
    contents = patch.contents(files)
    for path in {revert.path for revert in chosen}:
        contents[path] = apply_hunks(path, [r.hunk for r in chosen if r.path == path], files)
        if contents[path] is None:
            return patch
    return Patch.between(files, contents)


def apply_hunks(path: str, hunks: Sequence[Hunk], files: Files) -> bytes | None:
    """Return the file with these hunks applied, or None if two of them overlap."""
    ordered = sorted(hunks, key=lambda hunk: (hunk.start, hunk.stop))
    if any(first.stop > second.start for first, second in pairwise(ordered)):
        return None
    return FileChange(path, tuple(ordered)).apply(files.get(path, b""))


def _revert_of(edit: FileChange, files: Files) -> _Revert:
    lines = split_lines(files[edit.path])
    [hunk] = edit.hunks
    old = b"".join(lines[hunk.start : hunk.stop])
    is_top_level = _TOP_LEVEL.match(hunk.data.lstrip(b"\r\n") or old.lstrip(b"\r\n"))
    block = function = None
    if not is_top_level:
        above = range(hunk.start - 1, -1, -1)
        block = next((number for number in above if _TOP_LEVEL.match(lines[number])), None)
        headers = map(_FUNCTION.match, reversed(lines[block or 0 : hunk.start]))
        function = next((header[1] for header in headers if header), None)
    removed, restored = tuple(_TOKEN.findall(old)), tuple(_TOKEN.findall(hunk.data))
    return _Revert(edit.path, hunk, removed, restored, block, function)


def _is_alike(one: _Revert, other: _Revert) -> bool:
    """Return whether they share a name, and `one` deletes nothing new from the commit."""
    shared = _names(one.hunk.data) & _names(other.hunk.data)
    return bool(shared) and set(one.removed) <= {*one.restored, *other.removed}


def _definitions_for(
    chosen: Sequence[_Revert], reverts: Sequence[_Revert], files: Files
) -> list[_Revert]:
    """Return the reverts that bring back a name, such as an import, which the chosen ones use."""
    used = {name for revert in chosen for name in _names(revert.hunk.data)}
    return [
        revert
        for revert in reverts
        if revert not in chosen and used & (_names(revert.hunk.data) - _names(files[revert.path]))
    ]


def _names(code: bytes) -> set[bytes]:
    return set(_NAME.findall(_COMMENT.sub(b"", code)))
