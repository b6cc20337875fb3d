"""The result object. Programs depend on its keys: add freely, rename nothing."""

from typing import Literal

from msgspec import Struct

from repairer.stops import StopReason

Confidence = Literal["high", "low"]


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
    critique: str | None = None
    record: str | None = None
    candidates: int = 0
    seconds: float = 0.0
    search_seconds: float = 0.0
    tokens: int = 0
    cost_usd: float | None = 0.0
