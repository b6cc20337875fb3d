"""A patch: whole lines replaced in the files of a snapshot."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from io import BytesIO
from typing import Literal, Self

from msgspec import Struct

from repairer.patch.align import differences

Files = Mapping[str, bytes]
"""File contents by relative POSIX path."""


@lru_cache(maxsize=64)
def split_lines(data: bytes) -> tuple[bytes, ...]:
    """Lines as git sees them: only a line feed ends one, and it stays attached."""
    return tuple(BytesIO(data))


class Hunk(Struct, frozen=True, array_like=True, gc=False):
    """Replaces the original's lines `start:stop`, counted from 0."""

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
        return self.text.count("\n") + (self.text[-1:] not in ("", "\n"))

    @property
    def removed(self) -> int:
        return self.stop - self.start


class FileChange(Struct, frozen=True, omit_defaults=True, gc=False):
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
        """Where a line of the patched file, counted from 1, was in the original.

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
    """Always against the snapshot, never against another patch. The empty one is the root."""

    changes: tuple[FileChange, ...] = ()

    @classmethod
    def between(cls, files: Files, changed: Mapping[str, bytes | None]) -> Self:
        """The patch that gives `files` the `changed` contents; None deletes a file."""
        changes = (_change(path, files.get(path), changed[path]) for path in sorted(changed))
        return cls(tuple(change for change in changes if change))

    def __bool__(self) -> bool:
        return bool(self.changes)

    @property
    def paths(self) -> tuple[str, ...]:
        return tuple(change.path for change in self.changes)

    @property
    def size(self) -> int:
        """Lines touched; a replaced line counts once."""
        return sum(max(h.added, h.removed) for change in self.changes for h in change.hunks)

    def contents(self, files: Files) -> dict[str, bytes | None]:
        """What each changed file holds afterwards; None if it is deleted."""
        return {
            change.path: None
            if change.kind == "delete"
            else change.apply(files.get(change.path, b""))
            for change in self.changes
        }


class PatchedFiles(Files):
    """A view of the snapshot with a patch applied."""

    def __init__(self, original: Files, patch: Patch) -> None:
        self.original = original
        self.patch = patch
        self._changed = patch.contents(original)

    def edited(self, changed: Mapping[str, bytes | None]) -> Patch:
        """This view's patch and further changes, as one patch against the snapshot."""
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
    return FileChange(path, hunks, "add" if old is None else "delete" if new is None else "edit")
