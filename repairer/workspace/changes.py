"""A recent change to the project."""

from collections.abc import Mapping
from dataclasses import dataclass

UNCOMMITTED = "the uncommitted change"


@dataclass(frozen=True)
class RecentChange:
    label: str  # UNCOMMITTED, or "commit 1a2b3c4 (its subject)".
    # Both hold only the changed text files, by path in the snapshot. None is "no such file".
    before: Mapping[str, bytes | None]
    after: Mapping[str, bytes | None]
    message: str = ""  # The commit's whole message.
    broke_tests: bool = False  # The tests were run on both sides, and began to fail here.
