"""A folder as a commit has it, and how a snapshot differs from that."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from repairer.patch.patch import Patch
from repairer.workspace.git import GitFailed, Scratch
from repairer.workspace.snapshot import Snapshot, save_snapshot, storing
from repairer.workspace.store import content_hash

PLAIN, _EXECUTABLE, _LINK, _SUBMODULE = "100644", "100755", "120000", "160000"

_BATCH_BYTES = 32 << 20
_CACHED_FILE_BYTES = 256 << 10
_LFS_POINTER = b"version https://git-lfs"


class TreeEntry(NamedTuple):
    mode: str
    blob: str
    size: int


class CommittedFiles(Mapping[str, bytes]):
    """A commit's regular files in the snapshot's folder, with the snapshot's line endings.

    Needs only the snapshot's hashes, so it serves for a run that was made on another machine.
    """

    def __init__(self, scratch: Scratch, commit: str, snapshot: Snapshot) -> None:
        self.commit = commit
        self._scratch, self._snapshot = scratch, snapshot
        entries = _entries(scratch, commit, snapshot.prefix)
        self.entries = {p: e for p, e in entries.items() if e.mode in (PLAIN, _EXECUTABLE)}
        self.executables = frozenset(p for p, e in entries.items() if e.mode == _EXECUTABLE)
        self._submodules = tuple(f"{p}/" for p, e in entries.items() if e.mode == _SUBMODULE)
        self._ignored = frozenset(snapshot.manifest.ignored)
        self.links: dict[str, str] = {}
        self._same: set[str] = set()
        self._with_crlf: set[str] = set()
        self._cached: dict[str, bytes] = {}
        wanted = {p: e for p, e in entries.items() if e.mode != _SUBMODULE}
        for path, data in zip(wanted, _blobs(scratch, list(wanted.values())), strict=True):
            if wanted[path].mode == _LINK:
                self.links[path] = os.fsdecode(data)
            else:
                self._compare(path, data)

    def __getitem__(self, path: str) -> bytes:
        data = self._cached.get(path)
        if data is None:
            data = self._scratch.git("cat-file", "blob", self.entries[path].blob)
        return data.replace(b"\n", b"\r\n") if path in self._with_crlf else data

    def __contains__(self, path: object) -> bool:
        return path in self.entries

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    def as_stored(self, path: str, data: bytes) -> bytes:
        """A file's new content as `git add` would store it."""
        return data.replace(b"\r\n", b"\n") if path in self._with_crlf else data

    def outside(self, path: str) -> bool:
        """Whether the snapshot has this from elsewhere: a build, or a submodule."""
        elsewhere = path in self._ignored or f"{path}/".startswith(self._submodules)
        return elsewhere and path not in self.entries and path not in self.links

    def differences(self) -> list[str]:
        snapshot = self._snapshot
        paths = {*self, *snapshot, *snapshot.empty_folders} - self._same
        paths |= {path for path, _ in self.links.items() ^ snapshot.links.items()}
        paths |= self.executables ^ snapshot.executables
        return sorted(path for path in paths if not self.outside(path))

    def carry_over(self, patch: Patch) -> Patch | None:
        """The same edits to the commit's files, or None if one touches an uncommitted line."""
        changes = []
        for change in patch.changes:
            if (change.path in self) != (change.path in self._snapshot):
                return None
            back = Patch.between(self._snapshot, {change.path: self.get(change.path)})
            others = [hunk for each in back.changes for hunk in each.hunks]
            if others and change.kind == "delete":
                return None
            hunks = []
            for hunk in change.hunks:
                if any(other.start < hunk.stop and hunk.start < other.stop for other in others):
                    return None
                shift = sum(o.added - o.removed for o in others if o.stop <= hunk.start)
                hunks.append(replace(hunk, start=hunk.start + shift, stop=hunk.stop + shift))
            changes.append(replace(change, hunks=tuple(hunks)))
        return Patch(tuple(changes))

    def snapshot(self, run_dir: Path, since: str | None = None) -> Snapshot:
        """The commit at the folder's own path, with what the code needs from outside it."""
        old = self._snapshot.manifest
        files = {p: e for p, e in old.files.items() if p in self._same or self.outside(p)}
        with storing(run_dir) as store:
            for path in self.keys() - self._same:
                data = self[path]
                files[path] = (store.add(data), len(data))
            links = {p: to for p, to in old.links.items() if self.outside(p)} | self.links
            manifest = replace(
                old,
                commit=self.commit,
                files=dict(sorted(files.items())),
                links=dict(sorted(links.items())),
                executables=sorted({*self.executables, *filter(self.outside, old.executables)}),
                empty_folders=list(filter(self.outside, old.empty_folders)),
                since=since,
            )
            return save_snapshot(manifest, run_dir)

    def _compare(self, path: str, data: bytes) -> None:
        """By hash, because git would run the repository's filters to compare them."""
        if len(data) <= _CACHED_FILE_BYTES:
            self._cached[path] = data
        if path not in self._snapshot:
            return
        theirs, _ = self._snapshot.manifest.files[path]
        large = data.startswith(_LFS_POINTER) and f"oid sha256:{theirs}".encode() in data
        if large or content_hash(data) == theirs:
            self._same.add(path)
        elif b"\r\n" not in data and content_hash(data.replace(b"\n", b"\r\n")) == theirs:
            self._same.add(path)
            self._with_crlf.add(path)


def _entries(scratch: Scratch, commit: str, prefix: str) -> dict[str, TreeEntry]:
    entries = {}
    listing = scratch.git("ls-tree", "-r", "-z", "--long", commit, "--", prefix or ".")
    for line in filter(None, listing.split(b"\0")):
        about, _, name = line.partition(b"\t")
        mode, _, blob, size = about.decode().split()
        path = os.fsdecode(name).removeprefix(prefix)
        entries[path] = TreeEntry(mode, blob, int(size) if size.isdigit() else 0)
    # As in every snapshot, even where someone has committed them.
    markers = (path.removesuffix("pyvenv.cfg") for path in entries if path.endswith("/pyvenv.cfg"))
    venvs = tuple(f for f in markers if any(p.startswith(f"{f}bin/") for p in entries))
    return {
        path: entry
        for path, entry in entries.items()
        if "__pycache__" not in path.split("/") and not path.startswith(venvs)
    }


def _blobs(scratch: Scratch, entries: Sequence[TreeEntry]) -> Iterator[bytes]:
    batch: list[str] = []
    size = 0
    for number, entry in enumerate(entries, 1):
        batch.append(f"{entry.blob}\n")
        size += entry.size
        if size >= _BATCH_BYTES or number == len(entries):
            yield from _split(scratch.git("cat-file", "--batch", stdin="".join(batch).encode()))
            batch, size = [], 0


def _split(output: bytes) -> Iterator[bytes]:
    position = 0
    while position < len(output):
        start = output.index(b"\n", position) + 1
        size = output[position:start].split()[-1]
        if not size.isdigit():
            raise GitFailed("this partial clone lacks some of the commit's files")
        yield output[start : start + int(size)]
        position = start + int(size) + 1
