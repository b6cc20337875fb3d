"""The copy of a project's git repository that the sandbox gets.

It has the same HEAD, index, commits, and the tags and branches that point at those commits. It
has no hooks, remotes, credentials or reflog, and no contents of earlier commits, which may hold
secrets that have since been deleted.
"""

import os
import re
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from repairer.workspace.git import (
    SUBMODULE_MODE,
    ScratchRepository,
    head_commit,
    parse_records,
    run_git,
)
from repairer.workspace.snapshot import ON_COMMIT_NAME, Snapshot
from repairer_sandboxes.client import GitRepository

# Every sandbox holds the copy in memory. A longer history becomes a shallow clone, and the
# largest files go without their stored contents, which only commands like `git diff` read.
MAX_COMMITS = 20_000
MAX_BLOB_BYTES = 32 << 20

# In the plainest formats, since the sandbox's git may be older than the host's.
_PLAIN_FORMATS = (
    ("core.splitIndex", "false"),
    ("core.sparseCheckout", "false"),
    ("index.version", "2"),
    ("index.skipHash", "false"),
    ("pack.writeReverseIndex", "false"),
)
_CHECKOUT_SETTINGS = re.compile(rb"^core\.(autocrlf|eol|filemode|symlinks)=(\w+)$", re.MULTILINE)
_RULE_FILES = (b".gitignore", b".gitattributes")
_SKIP_WORKTREE_TAG = b"S"


class _IndexEntry(NamedTuple):
    """A line of an index or of a tree's listing."""

    mode: bytes
    object_id: bytes
    path: bytes
    stage: bytes = b"0"
    skip_worktree: bool = False


def copy_repository(snapshot: Snapshot) -> GitRepository | None:
    """Return a copy of the snapshot's repository. Raises GitFailed if it cannot be read.

    Returns None if the snapshot has no commit, or its checkout is not on this machine.
    """
    if snapshot.commit is None or not snapshot.root.is_dir():
        return None
    with tempfile.TemporaryDirectory(prefix="repairer-") as temporary:
        scratch = ScratchRepository(Path(temporary, "git"), snapshot.root)
        if not scratch.has(snapshot.commit):
            return None
        return GitRepository(snapshot.prefix, _git_files(snapshot, snapshot.commit, scratch))


def _git_files(snapshot: Snapshot, head: str, scratch: ScratchRepository) -> dict[str, bytes]:
    """Return the files of the copy's `.git` directory."""
    directory = scratch.directory
    prefix = os.fsencode(snapshot.prefix)
    commits, boundary = _history(scratch, head)
    refs = _refs(snapshot.root, commits)
    branch = snapshot.manifest.branch
    if branch:
        refs[os.fsencode(f"refs/heads/{branch}")] = head.encode()

    trees, committed = _read_tree(scratch, head)
    is_of_commit = snapshot.run_dir.name == ON_COMMIT_NAME or head_commit(snapshot.root) != head
    staged = committed if is_of_commit else list(_read_index(snapshot.root))
    _write_index(scratch, staged, prefix)

    blobs = _smallest_blobs(scratch, [*committed, *staged], prefix)
    objects = [*commits, *refs.values(), *trees, *blobs]
    # No search for deltas: those that the checkout already has are reused.
    pack = ("pack-objects", "--quiet", "--window=0", "--compression=1", "objects/pack/pack")
    scratch.git(*pack, stdin=_lines(objects), config=_PLAIN_FORMATS)

    written = [directory / "index", *(directory / "objects/pack").iterdir()]
    files = {path.relative_to(directory).as_posix(): path.read_bytes() for path in written}
    files["HEAD"] = os.fsencode(f"ref: refs/heads/{branch}\n" if branch else f"{head}\n")
    files["config"] = _config(snapshot.root, head)
    files["info/exclude"] = _exclude_rules(snapshot)
    files["packed-refs"] = _lines([refs[name] + b" " + name for name in sorted(refs)])
    if boundary:
        files["shallow"] = _lines(boundary)
    return files


def _history(scratch: ScratchRepository, head: str) -> tuple[set[bytes], list[bytes]]:
    """Return the newest commits, and those of them whose parents are left out."""
    listing = scratch.git("rev-list", "--parents", f"--max-count={MAX_COMMITS}", head)
    parents_by_commit = {line.split()[0]: line.split()[1:] for line in listing.splitlines()}
    commits = set(parents_by_commit)
    already_shallow: set[bytes] = set()
    if scratch.shallow:
        already_shallow.update((scratch.directory / "shallow").read_bytes().split())
    boundary = [
        commit
        for commit, parents in parents_by_commit.items()
        if commit in already_shallow or not commits.issuperset(parents)
    ]
    return commits, boundary


def _refs(checkout: Path, commits: Collection[bytes]) -> dict[bytes, bytes]:
    """Return the ids of the branches and tags that point directly at these commits, by name."""
    fields = "--format=%(refname) %(objectname) %(object)"  # The last is an annotated tag's target.
    refs = {}
    for line in run_git(checkout, "for-each-ref", fields, "refs/heads", "refs/tags").splitlines():
        name, *object_ids = line.split()
        if object_ids[-1] in commits:
            refs[name] = object_ids[0]
    return refs


def _read_tree(scratch: ScratchRepository, commit: str) -> tuple[list[bytes], list[_IndexEntry]]:
    """Return the ids of a commit's trees, and its files."""
    trees, files = [scratch.git("rev-parse", f"{commit}^{{tree}}").strip()], []
    for (mode, kind, object_id), path in parse_records(scratch.git("ls-tree", "-rtz", commit)):
        if kind == b"tree":
            trees.append(object_id)
        else:
            files.append(_IndexEntry(mode, object_id, path))
    return trees, files


def _read_index(checkout: Path) -> Iterator[_IndexEntry]:
    to_root = os.fsdecode(run_git(checkout, "rev-parse", "--show-cdup")).strip()
    listing = run_git(checkout / to_root, "ls-files", "-z", "-t", "--stage")
    for (tag, mode, object_id, stage), path in parse_records(listing):
        yield _IndexEntry(mode, object_id, path, stage, skip_worktree=tag == _SKIP_WORKTREE_TAG)


def _write_index(scratch: ScratchRepository, entries: list[_IndexEntry], prefix: bytes) -> None:
    """Mark the files outside the project's directory as not checked out, rather than deleted."""
    lines, absent = [], []
    for entry in entries:
        if entry.stage == b"0" or entry.path.startswith(prefix):
            lines.append(b"%s %s %s\t%s\0" % (entry.mode, entry.object_id, entry.stage, entry.path))
        if entry.stage == b"0" and (entry.skip_worktree or not entry.path.startswith(prefix)):
            absent.append(entry.path + b"\0")
    scratch.git("read-tree", "--empty", config=_PLAIN_FORMATS)
    scratch.git("update-index", "-z", "--index-info", stdin=b"".join(lines), config=_PLAIN_FORMATS)
    if absent:
        mark = ("update-index", "--skip-worktree", "-z", "--stdin")
        # The command insists on a work tree, but reads none.
        scratch.git("--work-tree=.", *mark, stdin=b"".join(absent), config=_PLAIN_FORMATS)


def _smallest_blobs(
    scratch: ScratchRepository, entries: list[_IndexEntry], prefix: bytes
) -> Iterator[bytes]:
    """Yield the blob ids of the project's files and ignore rules, up to MAX_BLOB_BYTES in all."""
    wanted = {
        entry.object_id
        for entry in entries
        if entry.mode != SUBMODULE_MODE.encode()
        and (entry.path.startswith(prefix) or os.path.basename(entry.path) in _RULE_FILES)
    }
    listing = scratch.git(
        "cat-file", "--batch-check=%(objectname) %(objectsize)", stdin=_lines(wanted)
    )
    # A partial clone answers "missing" for some.
    answers = (line.split() for line in listing.splitlines())
    total = 0
    for size, blob in sorted((int(size), blob) for blob, size in answers if size.isdigit()):
        total += size
        if total > MAX_BLOB_BYTES:
            return
        yield blob


def _config(checkout: Path, head: str) -> bytes:
    """Return a config with only the settings that decide whether a file counts as changed."""
    is_sha256 = len(head) == 64
    lines = [b"[core]", b"repositoryformatversion = %d" % is_sha256, b"bare = false"]
    settings = _CHECKOUT_SETTINGS.findall(run_git(checkout, "config", "--list"))
    lines += [b"%s = %s" % setting for setting in settings]
    lines += [b"[gc]", b"auto = 0"]  # It would fail on the objects that are left out.
    if is_sha256:
        lines += [b"[extensions]", b"objectformat = sha256"]
    return _lines(lines)


def _exclude_rules(snapshot: Snapshot) -> bytes:
    """Return a rule for each ignored file, since the user's own rules may be global ones."""
    paths = [snapshot.prefix + path for path in snapshot.manifest.ignored if "\n" not in path]
    return _lines([os.fsencode("/" + re.sub(r"([\\*?\[ ])", r"\\\1", path)) for path in paths])


def _lines(lines: Collection[bytes]) -> bytes:
    return b"".join(line + b"\n" for line in lines)
