"""Reads the project's recent changes and earlier states from git, and reverts them."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import Match, SequenceMatcher
from functools import cached_property
from itertools import pairwise

from repairer.patch.patch import FileChange, Files, Hunk, Patch, split_lines
from repairer.stops import bad_input
from repairer.text import one_line
from repairer.workspace.git import (
    LFS_POINTER_START,
    SUBMODULE_MODE,
    GitFailed,
    TreeEntry,
    parse_blobs,
    parse_raw_diff,
    parse_sizes,
    parse_tree,
    run_git,
    without_generated,
)
from repairer.workspace.snapshot import FETCHED_NAME, Snapshot

UNCOMMITTED = "the uncommitted change"

# More history than this is too much to help locate a fault.
_MAX_COMMITS = 50
_MAX_FILES = 200
_MAX_TEXT_BYTES = 1 << 20
# An earlier state is sent to the sandbox as a patch, which has to fit in memory.
_MAX_STATE_BYTES = 256 << 20

_MAIN_BRANCHES = ("origin/HEAD", "origin/main", "origin/master", "main", "master")

_TOKEN = re.compile(rb"\w+|\S")
_NAME = re.compile(rb"[A-Za-z_]\w*")
_COMMENT = re.compile(rb"(#|//).*")
_FUNCTION = re.compile(rb"\s*(?:async\s+)?def\s+(\w+)")
_TOP_LEVEL = re.compile(rb"[A-Za-z_]")


@dataclass(frozen=True)
class RecentChange:
    """A commit, or the uncommitted edits in the working tree."""

    label: str  # UNCOMMITTED, or "commit 1a2b3c4 (its subject)".
    # Both hold only the changed text files, by path in the snapshot. None is "no such file".
    before: Mapping[str, bytes | None]
    after: Mapping[str, bytes | None]
    message: str = ""  # The commit's whole message.
    broke_tests: bool = False  # The tests were run on both sides, and began to fail here.


@dataclass(frozen=True)
class LogEntry:
    """A commit as `git log` lists it."""

    id: str
    parents: tuple[str, ...]  # Empty for the first commit, and where a shallow clone ends.
    message: str

    @property
    def subject(self) -> str:
        return one_line(self.message.partition("\n")[0], 200)

    @property
    def label(self) -> str:
        return f"commit {self.id[:7]} ({one_line(self.subject, 72)})"


@dataclass(frozen=True)
class _Blob:
    """A file's contents. Two compare equal even if the files' modes differ."""

    id: str
    size: int


class History:
    """The commits behind a snapshot. Methods raise GitFailed where git lacks an object."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.head = snapshot.commit
        self._repository_options: tuple[str, ...] = ()
        if (fetched := snapshot.run_dir / FETCHED_NAME).is_dir():
            top = (snapshot.root / ("../" * snapshot.prefix.count("/"))).resolve()
            self._repository_options = (f"--git-dir={fetched}", f"--work-tree={top}")

    def last_good_commit(self, since: str | None) -> str | None:
        """Return the commit that `--since` names, or else the one that a CI event named."""
        if since is None:
            return self.snapshot.manifest.since
        try:
            name = f"{since}^{{commit}}"
            found = run_git(self.snapshot.root, "rev-parse", "--verify", "--end-of-options", name)
        except (GitFailed, ValueError) as error:
            raise bad_input(
                f"--since {since} is no commit in {self.snapshot.root}; check the name, "
                "and fetch more history if the clone is shallow."
            ) from error
        return found.decode().strip()

    def merge_base(self) -> str | None:
        """Return the commit where HEAD left the main branch, or None if it is on that branch."""
        for branch in _MAIN_BRANCHES:
            with suppress(GitFailed):
                base = self._git("merge-base", str(self.head), branch).decode().strip()
                return base if base != self.head else None
        return None

    def commits(
        self, newest: str, after: str | None = None, limit: int = -1, paths: Iterable[str] = (".",)
    ) -> list[LogEntry]:
        """Return the first-parent commits that change these paths, from `newest` backwards."""
        span = f"{after}..{newest}" if after else newest
        options = ("--first-parent", f"--max-count={limit}", "--format=%P%x00%B%x00")
        fields = self._git("rev-list", *options, span, "--", *paths).decode(errors="replace")
        parts = fields.split("\0")
        commits = []
        for header, message in zip(parts[::2], parts[1::2], strict=False):
            _, commit, *parents = header.split()
            commits.append(LogEntry(commit, tuple(parents), message.strip()))
        return commits

    def committed_at(self, commit: str) -> int:
        """Return the commit's time, in seconds since the epoch."""
        return int(self._git("rev-list", "--max-count=1", "--format=%ct", commit).split()[-1])

    def changes_since(self, since: str | None) -> list[RecentChange]:
        """Return the uncommitted change and those after the last good commit, the newest first."""
        start = self.last_good_commit(since)
        if self.head is None:
            return []
        try:
            commits = self.commits(self.head, start, _MAX_COMMITS) if start else []
            return self.changes([None, *commits])
        except GitFailed:
            return []  # Such as a partial clone. History is optional.

    def changes(self, commits: Iterable[LogEntry | None]) -> list[RecentChange]:
        """Return what each commit did to text files. None stands for the uncommitted change."""
        changes: list[RecentChange] = []
        files_left = _MAX_FILES
        for commit in commits:
            if files_left <= 0:
                break
            change = self._committed(commit) if commit else self._uncommitted()
            files_left -= len(change.after)
            if change.after:
                changes.append(change)
        return changes

    @property
    def has_uncommitted_change(self) -> bool:
        return bool(self._modified_paths or self._untracked_paths)

    @property
    def has_earlier_state(self) -> bool:
        if self.head is None:
            return False
        try:
            has_parent = any(commit.parents for commit in self.commits(self.head, limit=1))
            return has_parent or self.has_uncommitted_change
        except GitFailed:
            return False

    def contents_at(self, commit: str) -> dict[str, bytes | None]:
        """Return the file contents that turn the snapshot into a commit. None deletes a file."""
        then, head = _regular_files(self._entries(commit)), self._head_tree
        paths = {path for path in {*then, *head} if then.get(path) != head.get(path)}
        paths |= self._modified_paths | self._untracked_paths
        contents = self._read({path: then.get(path) for path in paths})
        return {
            path: data
            for path, data in contents.items()
            if data != self.snapshot.get(path) and not (data or b"").startswith(LFS_POINTER_START)
        }

    @cached_property
    def _head_entries(self) -> dict[str, TreeEntry]:
        return self._entries(str(self.head))

    @cached_property
    def _head_tree(self) -> dict[str, _Blob]:
        return _regular_files(self._head_entries)

    @cached_property
    def _modified_paths(self) -> set[str]:
        return {
            path
            for path, blob in self._head_tree.items()
            if path not in self.snapshot or not _matches_blob(self.snapshot[path], blob.id)
        }

    @cached_property
    def _untracked_paths(self) -> set[str]:
        entries = self._head_entries.items()
        submodules = tuple(f"{path}/" for path, entry in entries if entry.mode == SUBMODULE_MODE)
        known = {*self._head_tree, *self.snapshot.manifest.ignored}
        return {p for p in self.snapshot if p not in known and not p.startswith(submodules)}

    def _uncommitted(self) -> RecentChange:
        before = self._read(_small_files({p: self._head_tree[p] for p in self._modified_paths}))
        return _text_change(UNCOMMITTED, before, {p: self.snapshot.get(p) for p in before})

    def _committed(self, commit: LogEntry) -> RecentChange:
        if not commit.parents:
            return RecentChange(commit.label, {}, {})
        old, new = self._differing_files(commit.parents[0], commit.id)
        changed = [path for path in {*old, *new} if old.get(path) != new.get(path)]
        paths = _small_files({path: new.get(path) or old[path] for path in changed})
        is_gone = any(path in new and path not in self._head_tree for path in paths)
        renamed = self.renames_since(commit.id) if is_gone else {}
        before = self._read({renamed.get(path, path): old.get(path) for path in paths})
        after = self._read({renamed.get(path, path): new.get(path) for path in paths})
        return _text_change(commit.label, before, after, commit.message)

    def renames_since(self, commit: str) -> dict[str, str]:
        """Return the path at HEAD of each file that was renamed after this commit."""
        options = ("-r", "-z", "--relative", "--find-renames", "--diff-filter=R", "--name-status")
        output = self._git("diff-tree", *options, commit, str(self.head))
        fields = os.fsdecode(output).split("\0")  # A status, an old path and a new path for each.
        return dict(zip(fields[1::3], fields[2::3], strict=True))

    def _differing_files(self, old: str, new: str) -> tuple[dict[str, _Blob], dict[str, _Blob]]:
        """Return the files that differ between two commits, as they are in each."""
        output = self._git("diff-tree", "-r", "-z", "--relative", "--no-renames", old, new)
        before, after = parse_raw_diff(output)
        names = "".join(f"{blob}\n" for blob in {*before.values(), *after.values()})
        sizes = parse_sizes(self._git("cat-file", "--batch-check", stdin=names.encode()))
        return (
            {path: _Blob(blob, sizes[blob]) for path, blob in before.items()},
            {path: _Blob(blob, sizes[blob]) for path, blob in after.items()},
        )

    def _entries(self, commit: str) -> dict[str, TreeEntry]:
        return without_generated(parse_tree(self._git("ls-tree", "-r", "-z", "--long", commit)))

    def _read(self, blob_by_path: dict[str, _Blob | None]) -> dict[str, bytes | None]:
        """Read the blobs with one git process, with the line endings that the checkout has."""
        wanted = {path: blob for path, blob in blob_by_path.items() if blob}
        if sum(blob.size for blob in wanted.values()) > _MAX_STATE_BYTES:
            raise GitFailed("the commit differs too much from the checkout")
        names = "".join(f"{blob.id}\n" for blob in wanted.values())
        output = self._git("cat-file", "--batch", stdin=names.encode()) if wanted else b""
        contents: dict[str, bytes | None] = dict.fromkeys(blob_by_path)
        for path, data in zip(wanted, parse_blobs(output), strict=True):
            if self._is_checked_out_with_crlf(path) and b"\r\n" not in data:
                data = data.replace(b"\n", b"\r\n")
            contents[path] = data
        return contents

    def _is_checked_out_with_crlf(self, path: str) -> bool:
        data = self.snapshot.get(path, b"")
        return b"\r\n" in data and _is_text(data)

    def _git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        return run_git(self.snapshot.root, *self._repository_options, *arguments, stdin=stdin)


def _regular_files(entries: Mapping[str, TreeEntry]) -> dict[str, _Blob]:
    return {path: _Blob(entry.blob, entry.size) for path, entry in entries.items() if entry.is_file}


def _small_files(blob_by_path: dict[str, _Blob]) -> dict[str, _Blob | None]:
    """Keep as many small files as one change may hold, Python source first."""
    paths = [path for path, blob in blob_by_path.items() if blob.size <= _MAX_TEXT_BYTES]
    paths.sort(key=lambda path: (not path.endswith(".py"), path))
    return {path: blob_by_path[path] for path in paths[:_MAX_FILES]}


def _text_change(
    label: str, before: dict[str, bytes | None], after: dict[str, bytes | None], message: str = ""
) -> RecentChange:
    paths = [p for p in sorted(before) if _is_text(before[p] or b"") and _is_text(after[p] or b"")]
    return RecentChange(label, {p: before[p] for p in paths}, {p: after[p] for p in paths}, message)


def _is_text(data: bytes) -> bool:
    return len(data) <= _MAX_TEXT_BYTES and b"\0" not in data


def _matches_blob(data: bytes, blob: str) -> bool:
    """Compare a file with a blob by hash, because git would run the repository's filters."""
    algorithm = "sha1" if len(blob) == 40 else "sha256"
    return any(
        hashlib.new(algorithm, b"blob %d\0%s" % (len(form), form)).hexdigest() == blob
        for form in {data, data.replace(b"\r\n", b"\n")}
    )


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
