"""What goes to a worker, and what comes back."""

import hashlib
from typing import Any

import msgspec
from msgspec import Struct

from repairer.publish.options import Publishing
from repairer.record.events import Usage
from repairer.record.result import Result
from repairer.stops import Stop, StopReason


class CachedReply(Struct, frozen=True):
    content: list[dict[str, Any]]
    stop_reason: str | None
    usage: Usage
    seconds: float  # What the model took.


class Matching(Struct, frozen=True):
    """Makes a run one arm of a comparison."""

    cache: str  # The caller's folder for this task's replies.
    blind: bool = False  # Revisions see no test's result.


class Order(Struct, frozen=True, omit_defaults=True):
    id: str
    repo: str  # An absolute path, or a git URL.
    ref: str | None = None
    settings: dict[str, Any] = {}  # Only those that the user gave; the repo's files fill in.
    patch: bytes | None = None  # To verify, in place of a search.
    requires: tuple[str, ...] = ()  # The worker makes an environment of these.
    matching: Matching | None = None
    publishing: Publishing | None = None

    @property
    def fingerprint(self) -> str:
        """Leaves out what only says where and how quickly the work is done."""
        settings = {k: v for k, v in self.settings.items() if k not in ("jobs", "runs_dir")}
        data = msgspec.json.encode(msgspec.structs.replace(self, settings=settings), order="sorted")
        return hashlib.sha256(data).hexdigest()[:16]


class Parcel(Struct, frozen=True):
    """A folder of the caller's, for a worker that cannot see it."""

    files: bytes  # A tar archive.
    bundle: bytes = b""  # Its git history.
    commit: str | None = None
    prefix: str = ""


class Assignment(Struct, frozen=True):
    order: Order
    version: str
    allowance_usd: float
    runs_dir: str | None  # None where no disk is shared: the run's files are then sent back.
    parcel: Parcel | None = None
    replies: dict[str, CachedReply] = {}


class Outcome(Struct, frozen=True, omit_defaults=True):
    result: Result
    spent_usd: float = 0.0  # Without the replies from the cache.
    starved: bool = False  # It ran out of an allowance that was less than its own cap.
    replayed_seconds: float = 0.0  # What the cached replies would have taken.
    replies: dict[str, CachedReply] = {}  # The new ones.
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
