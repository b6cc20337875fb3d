"""What passes between the `batch` process and its workers: messages, code and a run's files.

Journals store `Outcome` and a digest of `BatchTask`, so the encoded names of their fields must not
change.
"""

import hashlib
import io
import json
import os
import re
import tarfile
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from repairer.masking import without_login
from repairer.publish.options import Publishing
from repairer.publish.remote import token_headers, without_tokens
from repairer.record.events import Result, RunStarted, RunStopped, Usage
from repairer.record.log import RECORD_NAME
from repairer.stops import Stop, StopReason, bad_input
from repairer.text import one_line
from repairer.workspace.committed import CommittedFiles
from repairer.workspace.git import (
    GitFailed,
    ScratchRepository,
    repo_prefix,
    run_git,
    run_git_with_login,
)
from repairer.workspace.snapshot import MANIFEST_NAME, Snapshot, load_snapshot, take_snapshot
from repairer.workspace.store import ObjectStore, write_atomically

_NO_PUBLISHING = Publishing()  # Shared, because msgspec compares defaults by identity.

_URL = re.compile(r"[a-z][a-z0-9+.-]*://|[\w.-]+@[\w.-]+:", re.IGNORECASE)
_FROM_HEAD = re.compile(r"(HEAD|@)([~^].*)?")
_PULL_REQUEST_HEAD = re.compile(r"(refs/)?(pull|merge-requests)/\d+/head")

_PLAIN_NAME = re.compile(r"\w[\w.-]*")


class CachedReply(Struct, frozen=True):
    """A model's reply, kept so that other benchmark runs can reuse it."""

    content: list[dict[str, Any]]
    stop_reason: str | None
    usage: Usage
    seconds: float  # How long the original call took.


class Matching(Struct, frozen=True):
    """Makes a run share model replies with the other methods in a benchmark."""

    cache: str  # The directory of this task's replies, on the `batch` process's disk.
    blind: bool = False  # Hide test results from the model when it revises a patch.


class BatchTask(Struct, frozen=True, omit_defaults=True):
    """One repair, or one verification of a patch, for a worker to run."""

    id: str
    repo: str  # An absolute path, or a git URL.
    ref: str | None = None
    settings: dict[str, Any] = {}  # Only what the user gave; the worker adds the repo's own.
    patch: bytes | None = None  # If given, verify this patch instead of searching.
    requires: tuple[str, ...] = ()  # Requirements to install in a new environment.
    matching: Matching | None = None
    shares_baseline: bool = False  # Cache the baseline for other tasks, even if the suite is quick.
    committed: bool = False
    apply: bool = False
    publishing: Publishing = _NO_PUBLISHING

    @property
    def fingerprint(self) -> str:
        """A digest of what decides the search's result.

        It leaves out parallelism, the runs directory and where the patch is delivered.
        """
        settings = {k: v for k, v in self.settings.items() if k not in ("jobs", "runs_dir")}
        return _digest(replace(self, settings=settings, apply=False, publishing=_NO_PUBLISHING))

    @property
    def publishing_fingerprint(self) -> str:
        """A digest of the publishing options, without tokens, which may differ in each CI job."""
        return _digest(without_tokens(repr(self.publishing), {})) if self.publishing else ""


class SourceArchive(Struct, frozen=True):
    """A project directory, packed for a worker that cannot read the original."""

    files: bytes  # A tar archive.
    bundle: bytes = b""  # Its git history.
    commit: str | None = None
    prefix: str = ""
    since: str | None = None  # The commit that the task's `since` means in that directory.


class Assignment(Struct, frozen=True):
    """All that a worker needs to run one task."""

    # The encoded name lets a worker of another release read this, and report the mismatch.
    task: BatchTask = msgspec.field(name="order")
    version: str
    allowance_usd: float  # The most that the task may spend.
    runs_dir: str | None  # None where no disk is shared: the run's files are then sent back.
    source_archive: SourceArchive | None = None
    replies: dict[str, CachedReply] = {}
    searched: "Outcome | None" = None  # If given, publish this earlier result instead of searching.


class Outcome(Struct, frozen=True, omit_defaults=True):
    """A worker's answer to an assignment."""

    result: Result
    spent_usd: float = 0.0  # Without the replies from the cache.
    # The money ran out because the batch's total cap left less than the task's own cap.
    hit_total_cap: bool = msgspec.field(default=False, name="starved")
    replayed_seconds: float = 0.0  # What the cached replies would have taken.
    replies: dict[str, CachedReply] = {}  # Replies that were not in the cache.
    undelivered: bool = False  # It has a verified patch that could not be published or applied.
    published_as: str = ""  # The task's `publishing_fingerprint`.
    applied: bool = False
    files: dict[str, bytes] = {}  # The run directory's files, if no disk is shared.
    objects: list[bytes] = []  # The contents of the snapshot's files, likewise.

    @classmethod
    def of(cls, stop: Stop, spent_usd: float = 0.0) -> "Outcome":
        """Return the outcome of a task that stopped without making a run."""
        return cls(Result(stop_reason=stop.reason, message=stop.message), spent_usd)

    @property
    def finished(self) -> bool:
        """Whether the result is final. A task that hit an error may succeed on a restart."""
        reason = self.result.stop_reason
        return (
            reason.exit_status <= 1 and reason is not StopReason.DRY_RUN and not self.hit_total_cap
        )


def _digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:16]


def is_url(repo: str) -> bool:
    return _URL.match(repo) is not None


def is_cloned(task: BatchTask) -> bool:
    """Return whether the task runs on a temporary clone, rather than on its own directory."""
    return bool(task.ref) or is_url(task.repo)


def check_out(repo: str, ref: str | None, clone: Path) -> Path:
    """Clone `repo` into `clone` at `ref`, and return the directory in it that `repo` names."""
    prefix = "" if is_url(repo) else repo_prefix(Path(repo))
    origin = str(Path(repo).parents[prefix.count("/") - 1]) if prefix else repo
    shown = without_login(repo)
    try:
        _git_with_login(origin, clone.parent, "clone", "--no-checkout", "--", origin, str(clone))
    except GitFailed as error:
        raise bad_input(f"Cannot clone {shown} ({error}); check the repo and its login.") from error
    try:
        commit = _commit(clone, _resolve_in_source(repo, ref or "HEAD"))
        branch = _branch(clone, ref, commit)
        _git(clone, "checkout", *(["-B", branch] if branch else ["--detach"]), commit)
    except GitFailed as error:
        message = f"Cannot check out {ref or 'HEAD'} of {shown} ({error}); check the ref."
        raise bad_input(message) from error
    return clone / prefix


def pin_since(repo: str, since: str, clone: Path) -> str:
    """Return the commit that `since` names.

    It is resolved like a task's ref, with HEAD at that ref.
    """
    try:
        return _commit(
            clone, since if _FROM_HEAD.fullmatch(since) else _resolve_in_source(repo, since)
        )
    except GitFailed as error:
        message = f"--since {since} is no commit in {without_login(repo)}; check the name."
        raise bad_input(message) from error


def _resolve_in_source(repo: str, ref: str) -> str:
    """Resolve a ref in the local repo itself: in a clone, `origin/main` would mean its `main`."""
    if not is_url(repo):
        with suppress(GitFailed):
            query = ("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
            return run_git(Path(repo), *query).decode().strip()
    return ref


def _branch(clone: Path, ref: str | None, commit: str) -> str | None:
    """Return the branch that `ref` stands for, if any. A pull request for the patch targets it."""
    with suppress(GitFailed):
        if ref in (None, "HEAD"):
            return _git(clone, "symbolic-ref", "--short", "HEAD")
        if _PULL_REQUEST_HEAD.fullmatch(str(ref)):  # A fork's pull request has no branch here.
            query = (f"--points-at={commit}", "--format=%(refname:lstrip=3)", "refs/remotes")
            names = set(_git(clone, "for-each-ref", *query).split()) - {"HEAD"}
            return names.pop() if len(names) == 1 else None
        name = str(ref).removeprefix("refs/heads/").removeprefix("origin/")
        _git(clone, "show-ref", "--verify", f"refs/remotes/origin/{name}")
        return name
    return None


def _commit(clone: Path, ref: str) -> str:
    """Return the commit that `ref` names in the clone, fetching it if necessary."""

    def resolve(name: str) -> str:
        return _git(clone, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")

    for name in (ref, f"origin/{ref}"):
        with suppress(GitFailed):
            return resolve(name)
    origin = _git(clone, "config", "remote.origin.url")
    # A clone lacks some refs, such as refs/pull/1/head.
    _git_with_login(origin, clone, "fetch", "--end-of-options", "origin", ref)
    return resolve("FETCH_HEAD")


def snapshot_at(repo: str, ref: str | None, scratch: Path) -> Snapshot:
    """Take a snapshot of `repo` at `ref`, working in the directory `scratch`."""
    directory = check_out(repo, ref, scratch / "clone") if ref or is_url(repo) else Path(repo)
    return take_snapshot(directory, scratch / "runs" / "run")


def pack(task: BatchTask) -> SourceArchive:
    """Pack a task's code and history for a remote worker.

    Only the snapshot's files are packed, so no environment or ignored secret leaves the machine.
    """
    with tempfile.TemporaryDirectory(prefix="repairer-archive-") as scratch:
        snapshot = snapshot_at(task.repo, task.ref, Path(scratch))
        since = None
        if task.committed:
            snapshot = _last_commit(snapshot, Path(scratch, "git"))
        if task.ref and task.settings.get("since"):
            since = pin_since(task.repo, task.settings["since"], snapshot.root)
            _git(snapshot.root, "update-ref", "refs/remotes/repairer/since", since)  # To bundle it.
        try:
            refs = ("HEAD", "--branches", "--tags", "--remotes")
            bundle = run_git(snapshot.root, "bundle", "create", "-", *refs)
        except GitFailed:
            bundle = b""
        return SourceArchive(archive(snapshot), bundle, snapshot.commit, snapshot.prefix, since)


def _last_commit(snapshot: Snapshot, scratch: Path) -> Snapshot:
    """Return a snapshot of the project's last commit, without uncommitted changes."""
    if snapshot.commit is None:
        raise bad_input(f"{snapshot.root} has no commit; commit first, or leave out --committed.")
    try:
        files = CommittedFiles(ScratchRepository(scratch, snapshot.root), snapshot.commit, snapshot)
        return files.snapshot(snapshot.run_dir)
    except GitFailed as error:
        cause = one_line(str(error), 200)
        message = f"Cannot read {snapshot.root}'s commit ({cause}); leave out --committed."
        raise bad_input(message) from error


def unpack(source_archive: SourceArchive, top: Path) -> Path:
    """Recreate a packed repository at `top`, and return the project's directory in it."""
    top.mkdir()
    if source_archive.commit:
        bundle = top.with_suffix(".bundle")
        bundle.write_bytes(source_archive.bundle)
        # A shallow clone gives no usable bundle. History only ever helps, so go on without it.
        with suppress(GitFailed):
            options = ["--object-format=sha256"] if len(source_archive.commit) == 64 else []
            _git(top, "init", *options)
            _git(top, "fetch", "--update-head-ok", str(bundle), "HEAD", "refs/*:refs/*")
            _git(top, "update-ref", "--no-deref", "HEAD", source_archive.commit)
            _git(top, "read-tree", "HEAD")
    extract(source_archive.files, top / source_archive.prefix)
    return top / source_archive.prefix


def archive(snapshot: Snapshot) -> bytes:
    """Return the snapshot as a tar archive.

    Links come last, so nothing is extracted through one.
    """
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1) as tar:
        for path, data in snapshot.items():
            member = tarfile.TarInfo(path)
            member.size = len(data)
            member.mode = 0o755 if path in snapshot.executables else 0o644
            tar.addfile(member, io.BytesIO(data))
        for path in (*snapshot.empty_folders, *snapshot.links):
            member = tarfile.TarInfo(path)
            member.type = tarfile.SYMTYPE if path in snapshot.links else tarfile.DIRTYPE
            member.linkname = snapshot.links.get(path, "")
            member.mode = 0o755
            tar.addfile(member)
    return buffer.getvalue()


def extract(files: bytes, directory: Path) -> None:
    """Extract an archive that `archive` made."""
    directory.mkdir(parents=True, exist_ok=True)
    with tarfile.open(fileobj=io.BytesIO(files)) as tar:
        tar.extraction_filter = getattr(tarfile, "tar_filter", None)  # From Python 3.11.4.
        tar.extractall(directory)


def _git_with_login(url: str, directory: Path, *arguments: str) -> None:
    """Run git with its own login, then with the GitHub token, which may see fewer repositories."""
    try:
        _git(directory, *arguments)
    except GitFailed:
        with suppress(ValueError):  # Not a URL at all.
            if headers := token_headers(url, os.environ):
                _git(directory, *arguments, config=headers)
                return
        raise


def _git(directory: Path, *arguments: str, config: Sequence[tuple[str, str]] = ()) -> str:
    """Run git in a clone of our own. A failure's message is its first fatal error."""
    try:
        return os.fsdecode(run_git_with_login(directory, *arguments, config=config)).strip()
    except GitFailed as error:
        fatal = re.search(r"^fatal: (.*)", str(error), re.MULTILINE)
        raise GitFailed(one_line(without_login(fatal[1] if fatal else str(error)), 200)) from None


def with_run_files(outcome: Outcome, directory: Path) -> Outcome:
    """Attach a run's files and snapshot to the outcome, for a process that shares no disk."""
    files = {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}
    objects = list(set(load_snapshot(directory).values())) if MANIFEST_NAME in files else []
    return replace(outcome, files=files, objects=objects)


def keep_run(
    outcome: Outcome, runs_dir: Path, root: str | None, sent_run_id: str | None = None
) -> Result:
    """Store the run attached to an outcome as if it had been made here, on the project `root`.

    The only existing run that it may replace is `sent_run_id`, which the worker was sent.
    """
    result, files = outcome.result, dict(outcome.files)
    if not (result.run_id and result.record and files):
        return result
    if not all(map(_PLAIN_NAME.fullmatch, (result.run_id, *files))):
        raise ValueError("it names a file outside its run")
    directory = runs_dir / result.run_id

    record = _relocate_record(files.pop(RECORD_NAME), directory, root)
    if root and MANIFEST_NAME in files:
        manifest = json.loads(files[MANIFEST_NAME]) | {"root": root}
        files[MANIFEST_NAME] = json.dumps(manifest).encode()
    directory.mkdir(mode=0o700, parents=True, exist_ok=result.run_id == sent_run_id)
    store = ObjectStore(runs_dir)
    with store.locked(exclusive=False):
        for data in outcome.objects:
            store.add(data)
        for name, data in (*files.items(), (RECORD_NAME, record)):  # The record makes it a run.
            write_atomically(directory / name, data)
    return _relocate_result(result, directory)


def _relocate_result(result: Result, directory: Path) -> Result:
    """Return the result with its paths moved to `directory`."""

    def here(path: str | None) -> str | None:
        return path and str(directory / Path(path).name)

    there = Path(result.record).parent if result.record else directory
    return replace(
        result,
        message=result.message.replace(str(there), str(directory)),
        record=here(result.record),
        patch_file=here(result.patch_file),
        partial_patch_file=here(result.partial_patch_file),
    )


def _relocate_record(record: bytes, directory: Path, root: str | None) -> bytes:
    """Return the record with its paths moved to `directory` and `root`.

    The record keeps its own stop reason, which is still `accepted` if publishing was interrupted.
    """
    first, *middle, last = record.rstrip(b"\n").split(b"\n")
    started = msgspec.json.decode(first, type=RunStarted)
    stopped = msgspec.json.decode(last, type=RunStopped)
    started.path, stopped.result = root or started.path, _relocate_result(stopped.result, directory)
    return b"\n".join([msgspec.json.encode(started), *middle, msgspec.json.encode(stopped), b""])
