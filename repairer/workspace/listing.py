"""What git knows of a folder: which paths it tracks, and which it ignores."""

import os
from dataclasses import dataclass
from pathlib import Path

from repairer.workspace.git import GitFailed, run_git


@dataclass(frozen=True)
class Listing:
    """Paths of files and folders alike. A folder is tracked if anything in it is."""

    tracked: frozenset[str] = frozenset()
    ignored: frozenset[str] = frozenset()  # Nothing below an ignored folder need be listed.


def list_with_git(folder: Path, base: str = "") -> Listing | None:
    """With `base` before each path. None where git has no say: no repository, or one that
    ignores the whole folder."""
    try:
        tracked = _paths(folder, "--cached")
        ignored = _paths(folder, "--others", "--ignored", "--exclude-standard", "--directory")
    except GitFailed:
        return None
    if "." in ignored:
        return None
    for path in list(tracked):
        while (path := path.rpartition("/")[0]) and path not in tracked:
            tracked.add(path)
    return Listing(
        frozenset(base + path for path in tracked), frozenset(base + path for path in ignored)
    )


def head_commit(folder: Path) -> str | None:
    return _rev_parse(folder, "--verify", "--quiet", "HEAD") or None


def head_branch(folder: Path) -> str | None:
    name = _rev_parse(folder, "--symbolic-full-name", "HEAD")
    return name.removeprefix("refs/heads/") if name.startswith("refs/heads/") else None


def repo_prefix(folder: Path) -> str:
    return _rev_parse(folder, "--show-prefix")


def _rev_parse(folder: Path, *arguments: str) -> str:
    try:
        return os.fsdecode(run_git(folder, "rev-parse", *arguments)).removesuffix("\n")
    except GitFailed:
        return ""


def _paths(folder: Path, *options: str) -> set[str]:
    output = os.fsdecode(run_git(folder, "ls-files", "-z", *options))
    return {path.removesuffix("/") for path in output.split("\0") if path}
