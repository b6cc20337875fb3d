"""A project's files as a commit has them, and how a snapshot differs from those."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from repairer.patch.patch import Patch
from repairer.workspace.git import (
    EXECUTABLE_MODE,
    LFS_POINTER_START,
    SUBMODULE_MODE,
    SYMLINK_MODE,
    ScratchRepository,
    TreeEntry,
    parse_blobs,
    parse_tree,
    without_generated,
)
from repairer.workspace.snapshot import Snapshot, save_snapshot, storing
from repairer.workspace.store import content_hash

_BATCH_BYTES = 32 << 20
_CACHED_FILE_BYTES = 256 << 10


class CommittedFiles(Mapping[str, bytes]):
    """A commit's regular files in the snapshot's directory, with the snapshot's line endings.

    Needs only the snapshot's hashes, so it serves for a run that was made on another machine.
    """

    def __init__(self, scratch: ScratchRepository, commit: str, snapshot: Snapshot) -> None:
        self.commit = commit
        self._scratch = scratch
        self._snapshot = snapshot
        entries = _project_entries(scratch, commit, snapshot.prefix)
        self.entries = {p: e for p, e in entries.items() if e.is_file}
        self.executables = frozenset(p for p, e in entries.items() if e.mode == EXECUTABLE_MODE)
        self.submodules = {p: e.blob for p, e in entries.items() if e.mode == SUBMODULE_MODE}
        self._submodule_dirs = tuple(f"{path}/" for path in self.submodules)
        self._ignored = frozenset(snapshot.manifest.ignored)
        self.links: dict[str, str] = {}
        self._unchanged: set[str] = set()
        self._with_crlf: set[str] = set()
        self._cached: dict[str, bytes] = {}
        wanted = {p: e for p, e in entries.items() if e.mode != SUBMODULE_MODE}
        for path, data in zip(wanted, _read_blobs(scratch, list(wanted.values())), strict=True):
            if wanted[path].mode == SYMLINK_MODE:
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
        """Return a file's new contents as `git add` would store them."""
        return data.replace(b"\r\n", b"\n") if path in self._with_crlf else data

    def outside(self, path: str) -> bool:
        """Return whether the snapshot has this path from a build or a submodule."""
        elsewhere = path in self._ignored or f"{path}/".startswith(self._submodule_dirs)
        return elsewhere and path not in self.entries and path not in self.links

    def differences(self) -> list[str]:
        """Return the paths at which the snapshot differs from the commit."""
        snapshot = self._snapshot
        paths = {*self, *snapshot, *snapshot.empty_folders} - self._unchanged
        paths |= {path for path, _ in self.links.items() ^ snapshot.links.items()}
        paths |= self.executables ^ snapshot.executables
        return sorted(path for path in paths if not self.outside(path))

    def carry_over(self, patch: Patch) -> Patch | None:
        """Rebase a patch onto the commit's files. Return None if it touches uncommitted lines."""
        changes = []
        for change in patch.changes:
            if (change.path in self) != (change.path in self._snapshot):
                return None
            to_commit = Patch.between(self._snapshot, {change.path: self.get(change.path)})
            uncommitted = [hunk for each in to_commit.changes for hunk in each.hunks]
            if uncommitted and change.kind == "delete":
                return None
            hunks = []
            for hunk in change.hunks:
                if any(
                    other.start < hunk.stop and hunk.start < other.stop for other in uncommitted
                ):
                    return None
                shift = sum(o.added - o.removed for o in uncommitted if o.stop <= hunk.start)
                hunks.append(replace(hunk, start=hunk.start + shift, stop=hunk.stop + shift))
            changes.append(replace(change, hunks=tuple(hunks)))
        return Patch(tuple(changes))

    def snapshot(self, run_dir: Path, since: str | None = None) -> Snapshot:
        """Save a snapshot of the commit, plus the ignored files and submodules that it needs."""
        old = self._snapshot.manifest
        files = {p: e for p, e in old.files.items() if p in self._unchanged or self.outside(p)}
        with storing(run_dir) as store:
            for path in self.keys() - self._unchanged:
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

    def as_checked_out(self) -> Snapshot:
        """Save the commit in place of the snapshot, all with the line endings of the checkout."""
        if self._with_crlf:  # git converts line endings in this checkout.
            for path in self.keys() - self._unchanged:
                data = self[path]
                is_text = b"\0" not in data and b"\r\n" not in data
                if is_text and b"\r\n" in self._snapshot.get(path, b"\r\n"):
                    self._with_crlf.add(path)
        return self.snapshot(self._snapshot.run_dir)

    def _compare(self, path: str, data: bytes) -> None:
        """Note whether a file is unchanged, by hash: git would run the repository's filters."""
        if len(data) <= _CACHED_FILE_BYTES:
            self._cached[path] = data
        if path not in self._snapshot:
            return
        snapshot_hash, _ = self._snapshot.manifest.files[path]
        is_lfs_pointer = (
            data.startswith(LFS_POINTER_START) and f"oid sha256:{snapshot_hash}".encode() in data
        )
        if is_lfs_pointer or content_hash(data) == snapshot_hash:
            self._unchanged.add(path)
        elif b"\r\n" not in data and content_hash(data.replace(b"\n", b"\r\n")) == snapshot_hash:
            self._unchanged.add(path)
            self._with_crlf.add(path)


def _project_entries(scratch: ScratchRepository, commit: str, prefix: str) -> dict[str, TreeEntry]:
    """Return the commit's entries below `prefix`, without what no snapshot holds."""
    listing = scratch.git("ls-tree", "-r", "-z", "--long", commit, "--", prefix or ".")
    entries = {path.removeprefix(prefix): entry for path, entry in parse_tree(listing).items()}
    return without_generated(entries)


def _read_blobs(scratch: ScratchRepository, entries: Sequence[TreeEntry]) -> Iterator[bytes]:
    """Yield each entry's contents, reading in batches to bound the memory used."""
    batch: list[str] = []
    size = 0
    for number, entry in enumerate(entries, 1):
        batch.append(f"{entry.blob}\n")
        size += entry.size
        if size >= _BATCH_BYTES or number == len(entries):
            output = scratch.git("cat-file", "--batch", stdin="".join(batch).encode())
            yield from parse_blobs(output)
            batch, size = [], 0
