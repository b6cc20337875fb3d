"""Reverts recent changes in the current files, and chooses how much of one to revert."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import Match, SequenceMatcher
from itertools import pairwise

from repairer.patch.patch import FileChange, Files, Hunk, Patch, split_lines
from repairer.workspace.history import RecentChange

_TOKEN = re.compile(rb"\w+|\S")
_NAME = re.compile(rb"[A-Za-z_]\w*")
_COMMENT = re.compile(rb"(#|//).*")
_FUNCTION = re.compile(rb"\s*(?:async\s+)?def\s+(\w+)")
_TOP_LEVEL = re.compile(rb"[A-Za-z_]")


def hunk_reverts(change: RecentChange, files: Files) -> Iterator[FileChange]:
    """Yield one edit of `files` for each of the change's hunks that can still be reverted."""
    after = {path: data for path, data in change.after.items() if data is not None}
    for revert in Patch.between(after, change.before).changes:
        if revert.kind == "add" and revert.path not in files:
            yield revert
        elif revert.kind == "edit" and revert.path in files:
            for hunk in _moved_hunks(revert.hunks, after[revert.path], files[revert.path]):
                yield FileChange(revert.path, (hunk,))


def _moved_hunks(hunks: Iterable[Hunk], old: bytes, new: bytes) -> Iterator[Hunk]:
    """Yield the hunks of `old` whose lines are unchanged in `new`, at their positions there."""
    old_lines, new_lines = split_lines(old), split_lines(new)
    if old == new:
        blocks = [Match(0, 0, len(new_lines))]
    else:
        blocks = SequenceMatcher(None, old_lines, new_lines).get_matching_blocks()
    for hunk in hunks:
        for old_start, new_start, size in blocks:
            if size and old_start <= hunk.start and hunk.stop <= old_start + size:
                shift = new_start - old_start
                yield Hunk.of(hunk.start + shift, hunk.stop + shift, hunk.data)
                break


def changed_lines(changes: Iterable[RecentChange], files: Files) -> dict[str, frozenset[int]]:
    """Return, by path, the lines that the changes wrote and the lines next to their deletions."""
    lines: dict[str, set[int]] = defaultdict(set)
    for change in changes:
        for revert in hunk_reverts(change, files):
            if revert.kind != "edit":
                continue
            for hunk in revert.hunks:
                written = range(hunk.start + 1, hunk.stop + 1)
                lines[revert.path].update(written or (max(hunk.start, 1), hunk.start + 1))
    return {path: frozenset(numbers) for path, numbers in lines.items()}


def reversed_by(patch: Patch, files: Files, changes: Sequence[RecentChange]) -> list[str]:
    """Return the labels of the changes that the patch reverts, or [] if it does anything else."""
    labels: list[str] = []
    for edit in patch.changes:
        lines = split_lines(files.get(edit.path, b""))
        for hunk in edit.hunks:
            old = _normalised(lines[hunk.start : hunk.stop])
            new = _normalised(split_lines(hunk.data))
            reverted = [c for c in changes if _made_edit(c, edit.path, old - new, new - old)]
            if not reverted:
                return []
            labels.append(reverted[0].label)
    return list(dict.fromkeys(labels))


def _made_edit(change: RecentChange, path: str, added: set[bytes], removed: set[bytes]) -> bool:
    """Return whether the change added and removed at least these lines of the file."""
    if path not in change.after:
        return False
    before, after = change.before[path] or b"", change.after[path] or b""
    old_lines = split_lines(before)
    edits = Patch.between({path: before}, {path: after}).changes
    hunks = [hunk for edit in edits for hunk in edit.hunks]
    all_removed = _normalised(line for hunk in hunks for line in old_lines[hunk.start : hunk.stop])
    all_added = _normalised(line for hunk in hunks for line in split_lines(hunk.data))
    return added <= all_added and removed <= all_removed


def _normalised(lines: Iterable[bytes]) -> set[bytes]:
    """Return the non-blank lines without their spacing, apart from indentation."""
    return {
        line[: len(line) - len(line.lstrip())] + b"".join(line.split())
        for line in lines
        if line.strip()
    }


@dataclass(frozen=True)
class _Revert:
    """The revert of one hunk."""

    path: str
    hunk: Hunk
    removed: tuple[bytes, ...]  # Tokens.
    restored: tuple[bytes, ...]
    block: int | None  # The first line of the top-level definition that holds it.
    function: bytes | None  # The name of the nearest function above it.

    def is_made_by(self, change: FileChange) -> bool:
        """Return whether the change edits these lines, or restores the same text."""
        if change.path != self.path:
            return False
        for hunk in change.hunks:
            overlaps = hunk.start <= self.hunk.stop and self.hunk.start <= hunk.stop
            # Two diffs can place one insertion on either side of a blank or repeated line.
            same_text = sorted(_TOKEN.findall(hunk.data)) == sorted(self.restored)
            if overlaps or (self.restored and same_text):
                return True
        return False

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
    """Return a partial revert of `change` together with the hunks that belong with it.

    The fewest hunks that satisfy the tests can leave a class half reverted: without the same
    check in a sibling method, or the docstring that describes it. The whole change may hold
    unrelated work.
    """
    edits = [edit for edit in hunk_reverts(change, files) if edit.kind == "edit"]
    reverts = [_revert_of(edit, files) for edit in edits]
    needed = [revert for revert in reverts if any(map(revert.is_made_by, patch.changes))]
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
