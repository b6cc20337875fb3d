"""A recent change to the folder."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class RecentChange:
    label: str  # "the uncommitted change", or "commit 1a2b3c4 (its subject)".
    # Both hold only the changed text files, by path in the snapshot. None is "no such file".
    before: Mapping[str, bytes | None]
    after: Mapping[str, bytes | None]
