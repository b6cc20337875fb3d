"""Recent changes as they stand in today's files."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher

from repairer.patch.model import FileChange, Files, Hunk, Patch, split_lines
from repairer.workspace.changes import RecentChange


def undoing(change: RecentChange, files: Files) -> Iterator[FileChange]:
    """For each of the change's hunks that still stands, the edit of `files` that takes it back."""
    after = {path: data for path, data in change.after.items() if data is not None}
    for undo in Patch.between(after, change.before).changes:
        if undo.kind == "add" and undo.path not in files:
            yield undo
        elif undo.kind == "edit" and undo.path in files:
            then, now = split_lines(after[undo.path]), split_lines(files[undo.path])
            same = (
                [(0, 0, len(now))]
                if then == now
                else SequenceMatcher(None, then, now).get_matching_blocks()
            )
            for hunk in undo.hunks:
                for old, new, size in same:
                    if size and old <= hunk.start and hunk.stop <= old + size:
                        moved = Hunk.of(hunk.start + new - old, hunk.stop + new - old, hunk.data)
                        yield FileChange(undo.path, (moved,))
                        break


def changed_lines(changes: Iterable[RecentChange], files: Files) -> dict[str, frozenset[int]]:
    """The lines that the changes wrote, and those beside what they deleted."""
    lines: dict[str, set[int]] = defaultdict(set)
    for undo in (undo for change in changes for undo in undoing(change, files)):
        for hunk in undo.hunks if undo.kind == "edit" else ():
            written = range(hunk.start + 1, hunk.stop + 1)
            lines[undo.path].update(written or (max(hunk.start, 1), hunk.start + 1))
    return {path: frozenset(found) for path, found in lines.items()}


def reversed_by(patch: Patch, files: Files, changes: Sequence[RecentChange]) -> list[str]:
    """The changes that the patch takes back, if that is all that it does."""
    labels: list[str] = []
    for edit in patch.changes:
        lines = split_lines(files.get(edit.path, b""))
        for hunk in edit.hunks:
            removed, added = _bare(lines[hunk.start : hunk.stop]), _bare(split_lines(hunk.data))
            undone = [
                c.label for c in changes if _wrote(c, edit.path, removed - added, added - removed)
            ]
            if not undone:
                return []
            labels += undone[:1]
    return list(dict.fromkeys(labels))


def _wrote(change: RecentChange, path: str, written: set[bytes], erased: set[bytes]) -> bool:
    if path not in change.after:
        return False
    before, after = change.before[path] or b"", change.after[path] or b""
    old = split_lines(before)
    hunks = [
        hunk for edit in Patch.between({path: before}, {path: after}).changes for hunk in edit.hunks
    ]
    gone = _bare(line for hunk in hunks for line in old[hunk.start : hunk.stop])
    new = _bare(line for hunk in hunks for line in split_lines(hunk.data))
    return written <= new and erased <= gone


def _bare(lines: Iterable[bytes]) -> set[bytes]:
    """Without blank lines and spacing, but with the indentation, which is code."""
    return {
        line[: len(line) - len(line.lstrip())] + b"".join(line.split())
        for line in lines
        if line.strip()
    }
