"""Paths that no patch may write, and the user's own patterns."""

import re
from collections.abc import Callable, Collection, Sequence

from repairer.stops import bad_input

# Windows and macOS take each of these for `.git`.
_GIT = re.compile(r"(\.git|git~1)[. ]*(:.*)?", re.IGNORECASE)
_IGNORED_BY_MACOS = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")
_DRIVE = re.compile(r"[A-Za-z]:[/\\]")


def escape(path: str, links: Collection[str]) -> str | None:
    """How writing here would reach beyond the project's files. `links` are in lower case."""
    parts = re.split(r"[/\\]", path)
    if ".." in parts or path.startswith(("/", "\\")) or _DRIVE.match(path):
        return "leaves the project's folder"
    if "" in parts or "." in parts or "\0" in path:
        return "is not a plain relative path"
    if any(_GIT.fullmatch(_IGNORED_BY_MACOS.sub("", part)) for part in parts):
        return "is inside .git"
    if any(prefix.lower() in links for prefix in (path, *dirs_of(path))):
        return "is at or behind a symbolic link"
    return None


def dirs_of(path: str) -> list[str]:
    """The folders that hold the path, innermost first, without the root."""
    directories = []
    while path := parent_of(path):
        directories.append(path)
    return directories


def parent_of(path: str) -> str:
    return path.rpartition("/")[0]


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


def matcher(globs: Sequence[str], option: str) -> Callable[[str], bool]:
    """Matches paths as a .gitignore with these lines would."""
    if not globs:
        return lambda path: False
    from pathspec import GitIgnoreSpec

    lines = [re.sub(r"^\./?$", "*", re.sub(r"^\./(?=.)", "/", glob)) for glob in globs]
    try:
        return GitIgnoreSpec.from_lines(lines).match_file
    except (ValueError, re.error):
        raise bad_input(
            f"{option} cannot read {' '.join(map(repr, globs))}; write each pattern as in a "
            ".gitignore, such as 'tests/' or '*.json'."
        ) from None
