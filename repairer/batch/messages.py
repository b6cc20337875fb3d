"""The messages between the `batch` process and its workers."""

import hashlib
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from repairer.publish.hosts import without_tokens
from repairer.publish.options import Publishing
from repairer.record.events import Result, Usage
from repairer.stops import Stop, StopReason

_NOWHERE = Publishing()  # One object, as msgspec knows a default by its identity.


class CachedReply(Struct, frozen=True):
    content: list[dict[str, Any]]
    stop_reason: str | None
    usage: Usage
    seconds: float  # What the model took.


class Matching(Struct, frozen=True):
    """Makes a run one arm of a comparison."""

    cache: str  # The caller's folder for this task's replies.
    blind: bool = False  # Revisions see no test's result.


class BatchTask(Struct, frozen=True, omit_defaults=True):
    id: str
    repo: str  # An absolute path, or a git URL.
    ref: str | None = None
    settings: dict[str, Any] = {}  # Only those that the user gave; the repo's files fill in.
    patch: bytes | None = None  # To verify, in place of a search.
    requires: tuple[str, ...] = ()  # The worker makes an environment of these.
    matching: Matching | None = None
    shares_baseline: bool = False  # With the other orders for this code, however quick its suite.
    committed: bool = False
    apply: bool = False
    publishing: Publishing = _NOWHERE

    @property
    def fingerprint(self) -> str:
        """Of the search: not of where or how quickly it is done, nor of where its patch goes."""
        settings = {k: v for k, v in self.settings.items() if k not in ("jobs", "runs_dir")}
        return _digest(replace(self, settings=settings, apply=False, publishing=_NOWHERE))

    @property
    def publishing_fingerprint(self) -> str:
        """A remote's token may be new in every job."""
        return _digest(without_tokens(repr(self.publishing), {})) if self.publishing else ""


class SourceArchive(Struct, frozen=True):
    """A folder of the caller's, for a worker that cannot see it."""

    files: bytes  # A tar archive.
    bundle: bytes = b""  # Its git history.
    commit: str | None = None
    prefix: str = ""
    since: str | None = None  # The commit that the task's `since` means in that folder.


class Assignment(Struct, frozen=True):
    order: BatchTask
    version: str
    allowance_usd: float
    runs_dir: str | None  # None where no disk is shared: the run's files are then sent back.
    source_archive: SourceArchive | None = None
    replies: dict[str, CachedReply] = {}
    searched: "Outcome | None" = None  # An earlier search, which is only to be published.


class Outcome(Struct, frozen=True, omit_defaults=True):
    result: Result
    spent_usd: float = 0.0  # Without the replies from the cache.
    starved: bool = False  # It ran out of an allowance that was less than its own cap.
    replayed_seconds: float = 0.0  # What the cached replies would have taken.
    replies: dict[str, CachedReply] = {}  # The new ones.
    undelivered: bool = False  # It has a verified patch that could not be published or applied.
    published_as: str = ""  # The order's `publishing_fingerprint`.
    applied: bool = False
    files: dict[str, bytes] = {}  # The run's folder.
    objects: list[bytes] = []  # The contents of its snapshot.

    @classmethod
    def of(cls, stop: Stop, spent_usd: float = 0.0) -> "Outcome":
        return cls(Result(stop_reason=stop.reason, message=stop.message), spent_usd)

    @property
    def finished(self) -> bool:
        """Whether another try would be of no use. A fault may have been mended since."""
        reason = self.result.stop_reason
        return reason.exit_status <= 1 and reason is not StopReason.DRY_RUN and not self.starved


def _digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:16]
