"""`Patch`: whole lines replaced in the files of a snapshot, with its size and errors."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from io import BytesIO
from itertools import compress
from operator import ne
from typing import Literal, NamedTuple, Self

from msgspec import Struct

# difflib is quadratic in scattered edits: it took 42 s for 2,500 of them in 50,000 lines.
_MAX_DIFFLIB_LINES = 1_000

_Lines = Sequence[bytes]

Files = Mapping[str, bytes]
"""File contents by relative POSIX path."""

_TOKEN = re.compile(rb"\w+|\S")


class PatchError(Exception):
    """A diff that cannot be used. The message is one sentence that names the cause."""


class UnsafePatch(PatchError):
    """A readable diff that asks for what no patch may do."""


class DamagedPatch(PatchError):
    """A file that is not what its author wrote: it was cut short, or saved in another encoding."""


def cut_short(path: str) -> DamagedPatch:
    return DamagedPatch(
        f"The patch is cut short: it ends before its change to {path} does; "
        "save the whole patch again, or correct its last `@@` line."
    )


def differences(old: _Lines, new: _Lines) -> Iterator[tuple[int, int, _Lines]]:
    """Yield each `start, stop, lines` such that `lines` replace `old[start:stop]`, in order."""
    head, old, new = _trimmed(old, new)
    anchors = _anchors(old, new) if len(old) > _MAX_DIFFLIB_LINES else []
    old_start = new_start = 0
    for old_end, new_end in (*anchors, (len(old), len(new))):
        same, before, after = _trimmed(old[old_start:old_end], new[new_start:new_end])
        if before or after:
            offset = head + old_start + same
            for tag, start, stop, first, last in SequenceMatcher(None, before, after).get_opcodes():
                if tag != "equal":
                    yield offset + start, offset + stop, after[first:last]
        old_start, new_start = old_end + 1, new_end + 1


def _trimmed(old: _Lines, new: _Lines) -> tuple[int, _Lines, _Lines]:
    """Return the length of the common prefix, and both sides without their common ends."""
    shorter = min(len(old), len(new))
    head = _first_difference(old, new, shorter)
    tail = _first_difference(reversed(old), reversed(new), shorter - head)
    return head, old[head : len(old) - tail], new[head : len(new) - tail]


def _first_difference(old: Iterable[bytes], new: Iterable[bytes], limit: int) -> int:
    return next(compress(range(limit), map(ne, old, new)), limit)


def _anchors(old: _Lines, new: _Lines) -> list[tuple[int, int]]:
    """Return the longest common sequence of lines that are unique on each side (patience diff)."""
    old_counts, new_counts = Counter(old), Counter(new)
    old_index = {line: index for index, line in enumerate(old) if old_counts[line] == 1}
    new_by_old = {
        old_index[line]: index
        for index, line in enumerate(new)
        if new_counts[line] == 1 and line in old_index
    }
    ends: list[int] = []  # The lowest old index that ends a chain of each length.
    previous: dict[int, int] = {}
    for index in new_by_old:
        length = bisect_left(ends, index)
        previous[index] = ends[length - 1] if length else -1
        ends[length : length + 1] = [index]
    chain = []
    index = ends[-1] if ends else -1
    while index >= 0:
        chain.append((index, new_by_old[index]))
        index = previous[index]
    return chain[::-1]


@lru_cache(maxsize=64)
def split_lines(data: bytes) -> tuple[bytes, ...]:
    """Split as git does: only a line feed ends a line, and it stays attached."""
    return tuple(BytesIO(data))


class Hunk(Struct, frozen=True, array_like=True, gc=False):
    """A replacement for the original's lines `start:stop`, counted from 0."""

    start: int
    stop: int
    text: str
    latin1: bool = False  # JSON holds no bytes, and Latin-1 carries any that are not UTF-8.

    @classmethod
    @lru_cache(maxsize=4096)  # Kept patches often share hunks: their parent's, or a sibling's.
    def of(cls, start: int, stop: int, data: bytes) -> Self:
        try:
            return cls(start, stop, data.decode())
        except UnicodeDecodeError:
            return cls(start, stop, data.decode("latin-1"), latin1=True)

    @property
    def data(self) -> bytes:
        return self.text.encode("latin-1" if self.latin1 else "utf-8")

    @property
    def added(self) -> int:
        newlines = self.text.count("\n")
        return newlines if not self.text or self.text.endswith("\n") else newlines + 1

    @property
    def removed(self) -> int:
        return self.stop - self.start


class FileHunk(NamedTuple):
    """A hunk, with the path of its file."""

    path: str
    hunk: Hunk

    @property
    def location(self) -> str:
        """Its first line in the original file, as `path:line`."""
        return f"{self.path}:{self.hunk.start + 1}"


def touches(edit: FileHunk, others: Iterable[FileHunk]) -> bool:
    """Return whether the hunk overlaps or adjoins any of the others."""
    own = edit.hunk
    in_file = (hunk for path, hunk in others if path == edit.path)
    return any(own.start <= other.stop and other.start <= own.stop for other in in_file)


class FileChange(Struct, frozen=True, omit_defaults=True, gc=False):
    """The hunks for one file, in order."""

    path: str
    hunks: tuple[Hunk, ...]
    kind: Literal["edit", "add", "delete"] = "edit"

    def apply(self, original: bytes) -> bytes:
        lines = split_lines(original)
        parts: list[bytes] = []
        position = 0
        for hunk in self.hunks:
            parts += lines[position : hunk.start]
            parts.append(hunk.data)
            position = hunk.stop
        parts += lines[position:]
        return b"".join(parts)

    def original_line(self, line: int) -> int:
        """Return where a line of the patched file, counted from 1, was in the original.

        A new line maps to the first line that its hunk replaces.
        """
        shift = 0
        for hunk in self.hunks:
            if line <= hunk.start + shift:
                break
            if line <= hunk.start + shift + hunk.added:
                return hunk.start + 1
            shift += hunk.added - hunk.removed
        return line - shift


class Patch(Struct, frozen=True, omit_defaults=True, gc=False):
    """Changes to a snapshot, never to another patch. The search's root has the empty patch."""

    changes: tuple[FileChange, ...] = ()

    @classmethod
    def between(cls, files: Files, changed: Mapping[str, bytes | None]) -> Self:
        """Return the patch that gives `files` the `changed` contents. None deletes a file."""
        changes = (_change(path, files.get(path), changed[path]) for path in sorted(changed))
        return cls(tuple(change for change in changes if change))

    def __bool__(self) -> bool:
        return bool(self.changes)

    @property
    def paths(self) -> tuple[str, ...]:
        return tuple(change.path for change in self.changes)

    @property
    def hunks(self) -> list[FileHunk]:
        return [FileHunk(change.path, hunk) for change in self.changes for hunk in change.hunks]

    @property
    def size(self) -> int:
        """The number of lines touched. A replaced line counts once."""
        return sum(max(h.added, h.removed) for change in self.changes for h in change.hunks)

    def contents(self, files: Files) -> dict[str, bytes | None]:
        """Return each changed file's new contents, or None if it is deleted."""
        contents: dict[str, bytes | None] = {}
        for change in self.changes:
            if change.kind == "delete":
                contents[change.path] = None
            else:
                contents[change.path] = change.apply(files.get(change.path, b""))
        return contents


class PatchedFiles(Files):
    """A view of the snapshot with a patch applied."""

    def __init__(self, original: Files, patch: Patch) -> None:
        self.original = original
        self.patch = patch
        self._changed = patch.contents(original)

    def edited(self, changed: Mapping[str, bytes | None]) -> Patch:
        """Return this view's patch plus further changes, as one patch against the snapshot."""
        return Patch.between(self.original, {**self._changed, **changed})

    def __getitem__(self, path: str) -> bytes:
        data = self._changed[path] if path in self._changed else self.original[path]
        if data is None:
            raise KeyError(path)
        return data

    def __contains__(self, path: object) -> bool:
        if isinstance(path, str) and path in self._changed:
            return self._changed[path] is not None
        return path in self.original

    def __iter__(self) -> Iterator[str]:
        yield from (path for path in self.original if path not in self._changed)
        yield from (path for path, data in self._changed.items() if data is not None)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _change(path: str, old: bytes | None, new: bytes | None) -> FileChange | None:
    if old == new:
        return None
    # Not through `split_lines`: candidates would push the originals out of its cache.
    runs = differences(split_lines(old or b""), BytesIO(new or b"").readlines())
    hunks = tuple(Hunk.of(start, stop, b"".join(lines)) for start, stop, lines in runs)
    if old is None:
        return FileChange(path, hunks, "add")
    return FileChange(path, hunks, "delete" if new is None else "edit")


def changed_tokens(patch: Patch, files: Files) -> int:
    """Return the number of tokens that the patch removes or adds, whichever is greater."""
    old, new = Counter[bytes](), Counter[bytes]()
    for change in patch.changes:
        lines = split_lines(files.get(change.path, b""))
        for hunk in change.hunks:
            old.update(_TOKEN.findall(b"".join(lines[hunk.start : hunk.stop])))
            new.update(_TOKEN.findall(hunk.data))
    return max((old - new).total(), (new - old).total())
