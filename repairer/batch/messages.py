"""The messages between the `batch` process and its workers.

Journals store `Outcome` and a digest of `BatchTask`, so the encoded names of their fields must not
change.
"""

import hashlib
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from repairer.publish.hosts import without_tokens
from repairer.publish.options import Publishing
from repairer.record.events import Result, Usage
from repairer.stops import Stop, StopReason

_NO_PUBLISHING = Publishing()  # Shared, because msgspec compares defaults by identity.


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
