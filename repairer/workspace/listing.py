"""What git knows of a folder: which paths it tracks, and which it ignores."""

import os
from dataclasses import dataclass
from pathlib import Path

from repairer.workspace.git import GitFailed, run_git


@dataclass(frozen=True)
class GitListing:
    """Paths of files and folders alike. A folder is tracked if anything in it is."""

    tracked: frozenset[str] = frozenset()
    ignored: frozenset[str] = frozenset()  # Nothing below an ignored folder need be listed.


def list_with_git(directory: Path, base: str = "") -> GitListing | None:
    """With `base` before each path. None where git has no say: no repository, or one that
    ignores the whole folder."""
    try:
        tracked = _paths(directory, "--cached")
        ignored = _paths(directory, "--others", "--ignored", "--exclude-standard", "--directory")
    except GitFailed:
        return None
    if "." in ignored:
        return None
    for path in list(tracked):
        while (path := path.rpartition("/")[0]) and path not in tracked:
            tracked.add(path)
    return GitListing(
        frozenset(base + path for path in tracked), frozenset(base + path for path in ignored)
    )


def head_commit(directory: Path) -> str | None:
    return _rev_parse(directory, "--verify", "--quiet", "HEAD") or None


def head_branch(directory: Path) -> str | None:
    name = _rev_parse(directory, "--symbolic-full-name", "HEAD")
    return name.removeprefix("refs/heads/") if name.startswith("refs/heads/") else None


def repo_prefix(directory: Path) -> str:
    return _rev_parse(directory, "--show-prefix")


def _rev_parse(directory: Path, *arguments: str) -> str:
    try:
        return os.fsdecode(run_git(directory, "rev-parse", *arguments)).removesuffix("\n")
    except GitFailed:
        return ""


def _paths(directory: Path, *options: str) -> set[str]:
    output = os.fsdecode(run_git(directory, "ls-files", "-z", *options))
    return {path.removesuffix("/") for path in output.split("\0") if path}
