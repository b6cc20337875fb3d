"""Reading what changed lately from git."""

import hashlib
import os
from collections.abc import Iterator

from repairer.stops import bad_input
from repairer.text import one_line
from repairer.workspace.changes import RecentChange
from repairer.workspace.git import GitFailed, run_git
from repairer.workspace.snapshot import FETCHED_NAME, Snapshot

# Each costs a git process, and nobody finds a fault by reading more than this.
_MAX_COMMITS = 50
_MAX_FILES = 200
_MAX_FILE_BYTES = 1 << 20
_REGULAR = (b"100644", b"100755")


def read_history(snapshot: Snapshot, since: str | None) -> list[RecentChange]:
    """The uncommitted change and then the commits after `since`, the newest first."""
    start = _resolve(snapshot, since) if since is not None else snapshot.manifest.since
    if snapshot.commit is None:
        return []
    reader = _Reader(snapshot)
    try:
        changes = [reader.uncommitted(), *(reader.commits(start) if start else ())]
    except GitFailed:
        return []  # Such as a partial clone. History only ever helps, so go on without it.
    return [change for change in changes if change.after]


def has_earlier_commits(snapshot: Snapshot) -> bool:
    """Whether `--since` would have anything to name."""
    try:
        run_git(snapshot.root, "rev-parse", "--verify", f"{snapshot.commit or 'HEAD'}^")
    except GitFailed:
        return False
    return True


def _resolve(snapshot: Snapshot, since: str) -> str:
    try:
        found = run_git(
            snapshot.root, "rev-parse", "--verify", "--end-of-options", f"{since}^{{commit}}"
        )
    except (GitFailed, ValueError) as error:
        raise bad_input(
            f"--since {since} is no commit in {snapshot.root}; check the name, "
            "and fetch more history if the clone is shallow."
        ) from error
    return found.decode().strip()


class _Reader:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._files_left = _MAX_FILES
        self._where: tuple[str, ...] = ()
        if (fetched := snapshot.run_folder / FETCHED_NAME).is_dir():
            top = (snapshot.root / ("../" * snapshot.prefix.count("/"))).resolve()
            self._where = (f"--git-dir={fetched}", f"--work-tree={top}")

    def uncommitted(self) -> RecentChange:
        before, after = {}, {}
        listing = self._git("ls-tree", "-r", "-z", str(self._snapshot.commit))
        for entry in filter(None, listing.split(b"\0")):
            about, _, name = entry.partition(b"\t")
            mode, _, blob = about.split()
            path, now = os.fsdecode(name), self._snapshot.get(os.fsdecode(name))
            changed = mode in _REGULAR and (
                now is None or (_is_text(now) and not _is_blob(now, blob))
            )
            if changed and self._take_file() and _is_text(old := self._blob(blob, path)):
                before[path], after[path] = old, now
        return RecentChange("the uncommitted change", before, after)

    def commits(self, start: str) -> Iterator[RecentChange]:
        span = f"{start}..{self._snapshot.commit}"
        options = ("--first-parent", f"--max-count={_MAX_COMMITS}", "--format=%P%x00%s")
        lines = (
            self._git("rev-list", *options, span, "--", ".").decode(errors="replace").split("\n")
        )
        for header, about in zip(lines[::2], lines[1::2], strict=False):
            commit, (parents, _, subject) = header.removeprefix("commit "), about.partition("\0")
            if parents:
                label = f"commit {commit[:7]} ({one_line(subject, 72)})"
                yield self._between(parents.split()[0], commit, label)

    def _between(self, parent: str, commit: str, label: str) -> RecentChange:
        before, after = {}, {}
        listing = self._git("diff-tree", "-r", "-z", "--relative", "--no-renames", parent, commit)
        fields = listing.split(b"\0")
        for about, name in zip(fields[::2], fields[1::2], strict=False):
            old_mode, new_mode, old_blob, new_blob, _ = about.lstrip(b":").split()
            if self._take_file():
                path = os.fsdecode(name)
                old = self._blob(old_blob, path) if old_mode in _REGULAR else None
                new = self._blob(new_blob, path) if new_mode in _REGULAR else None
                if old != new and _is_text(old or b"") and _is_text(new or b""):
                    before[path], after[path] = old, new
        return RecentChange(label, before, after)

    def _take_file(self) -> bool:
        self._files_left -= 1
        return self._files_left >= 0

    def _blob(self, blob: bytes, path: str) -> bytes:
        data = self._git("cat-file", "blob", blob.decode())
        checked_out_with_crlf = b"\r\n" in self._snapshot.get(path, b"") and b"\r\n" not in data
        return data.replace(b"\n", b"\r\n") if checked_out_with_crlf else data

    def _git(self, *arguments: str) -> bytes:
        return run_git(self._snapshot.root, *self._where, *arguments)


def _is_text(data: bytes) -> bool:
    return len(data) <= _MAX_FILE_BYTES and b"\0" not in data


def _is_blob(data: bytes, blob: bytes) -> bool:
    """Hashed here, because git would run the repository's filters to compare them."""
    algorithm = "sha1" if len(blob) == 40 else "sha256"
    return any(
        hashlib.new(algorithm, b"blob %d\0%s" % (len(form), form)).hexdigest() == blob.decode()
        for form in {data, data.replace(b"\r\n", b"\n")}
    )
