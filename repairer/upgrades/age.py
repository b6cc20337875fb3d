"""Tells whether a project was written for an older environment than the one that it runs in."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

from packaging.version import InvalidVersion, Version

from repairer.patch.patch import Files
from repairer.workspace.git import GitFailed
from repairer.workspace.history import History
from repairer_sandboxes.manifests import PACKAGE_MANIFESTS, text_of

_CLASSIFIER = re.compile(r"Programming Language :: Python :: (3\.\d+)")
_DORMANT = timedelta(days=365)


@dataclass(frozen=True)
class Age:
    """The signs that a project is older than its environment."""

    listed_python: str | None = None  # The newest in its classifiers, if that is an earlier one.
    unchanged_since: date | None = None  # The day of its last commit, if that is long ago.

    @property
    def is_dated(self) -> bool:
        return bool(self.listed_python or self.unchanged_since)


def find_age(files: Files, history: History, python_version: str) -> Age:
    listed = [v for path in PACKAGE_MANIFESTS for v in _CLASSIFIER.findall(text_of(files, path))]
    newest = max(listed, key=parse_version, default=None)
    is_earlier = newest and parse_version(newest) < parse_version(python_version)
    day = last_commit_day(history)
    is_dormant = day and datetime.now(UTC).date() - day > _DORMANT
    return Age(newest if is_earlier else None, day if is_dormant else None)


def last_commit_day(history: History) -> date | None:
    with suppress(GitFailed):
        if history.head:
            return datetime.fromtimestamp(history.committed_at(history.head), UTC).date()
    return None


def parse_version(version: str) -> Version:
    """Return the version, or 0 for a text that is none."""
    with suppress(InvalidVersion):
        return Version(version)
    return Version("0")
