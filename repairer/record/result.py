"""The result object. Programs depend on its keys: add freely, rename nothing."""

from enum import StrEnum
from typing import Literal

from msgspec import Struct

from repairer.stops import StopReason

Confidence = Literal["high", "low"]


class BreakingCommit(Struct, frozen=True):
    commit: str
    subject: str


class SetAsideReason(StrEnum):
    FLAKY = "flaky"
    SANDBOX = "sandbox"
    OLD = "old"

    @property
    def description(self) -> str:
        return _DESCRIPTION_BY_REASON[self]


_DESCRIPTION_BY_REASON = {
    SetAsideReason.FLAKY: "flaky",
    SetAsideReason.SANDBOX: "unable to run in the sandbox",
    SetAsideReason.OLD: "failing before the breaking change",
}


class SetAside(Struct, frozen=True):
    """A failing test that a patch need not fix."""

    test: str
    reason: SetAsideReason
    remedy: str


class Result(Struct, frozen=True, kw_only=True):
    schema: int = 1
    run_id: str | None = None
    stop_reason: StopReason
    message: str
    patch_file: str | None = None
    partial_patch_file: str | None = None
    url: str | None = None
    branch: str | None = None  # The one that was pushed.
    confidence: Confidence | None = None
    warnings: tuple[str, ...] = ()
    broken_by: BreakingCommit | None = None
    set_aside: tuple[SetAside, ...] = ()
    critique: str | None = None
    record: str | None = None
    candidates: int = 0
    seconds: float = 0.0
    search_seconds: float = 0.0
    tokens: int = 0
    cost_usd: float | None = 0.0
