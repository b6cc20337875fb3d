"""Reading a unified diff from any person or agent."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Protocol, runtime_checkable

from repairer.patch.damage import check_complete
from repairer.patch.errors import PatchError, UnsafePatch
from repairer.patch.model import Files, Patch
from repairer.patch.parse import MAX_PATCH_BYTES, DiffHunk, FileDiff, parse_diff
from repairer.patch.paths import check_path
from repairer.patch.place import patched

__all__ = [
    "MAX_PATCH_BYTES",
    "DiffHunk",
    "FileDiff",
    "PatchError",
    "UnsafePatch",
    "parse_diff",
    "read_patch",
]

_CAUSE_BY_SIGN = {
    rb"\A\s*\Z": "is empty",
    rb"\A(\x1f\x8b|PK\x03\x04|BZh|\xfd7zXZ)": "is compressed",
    rb"(?i)\A\s*<(!doctype|html)": "is a web page",
    rb"(?m)^\*{15}\r?$": "is a context diff",
    rb"(?m)^\d+(,\d+)?[acd]\d+(,\d+)?\r?$": "is in diff's default format",
    rb"(?m)^<{7} SEARCH": "holds search-and-replace blocks",
    rb"\\n\+\+\+ ": "has `\\n` for its line breaks, as in a JSON string",
    rb"": "holds no `---` and `+++` lines",
}


@runtime_checkable
class _Folder(Protocol):
    """What a snapshot knows besides its files' contents."""

    links: Mapping[str, str]
    executables: frozenset[str]


def read_patch(data: bytes, files: Files, prefix: str = "") -> Patch:
    """The diff as a patch against `files`. Raises PatchError.

    `prefix` is the folder's path in its git repository, from whose root the diff may be made.
    """
    diffs = parse_diff(data)
    if not diffs:
        cause = next(cause for sign, cause in _CAUSE_BY_SIGN.items() if re.search(sign, data))
        raise PatchError(f"The patch {cause}; give a unified diff, as `git diff` writes.")
    changed: dict[str, bytes | None] = {}
    for diff in _relative_to_dir(diffs, files, prefix):
        _apply(diff, files, changed)
    _check_room(files, changed)
    return Patch.between(files, changed)


def _relative_to_dir(diffs: list[FileDiff], files: Files, prefix: str) -> list[FileDiff]:
    diffs = [_with_paths(diff, _tidy) for diff in diffs]
    if roots := _compared_directories(diffs, files, prefix):
        diffs = [_with_paths(diff, lambda path: _below(roots, path)) for diff in diffs]
    if prefix and _starts_at_repo_root(diffs, files, prefix):
        for path in (path for diff in diffs for path in (diff.old_path, diff.path)):
            if not path.startswith(prefix):
                raise UnsafePatch(
                    f"The path {path} leaves the folder {prefix}; name a folder that holds it."
                )
        diffs = [_with_paths(diff, lambda path: path.removeprefix(prefix)) for diff in diffs]
    return diffs


def _with_paths(diff: FileDiff, change: Callable[[str], str]) -> FileDiff:
    return replace(diff, old_path=change(diff.old_path), path=change(diff.path))


def _tidy(path: str) -> str:
    return re.sub(r"(?<![^/])(\./+)+|(?<=/)/+", "", path)


def _compared_directories(diffs: list[FileDiff], files: Files, prefix: str) -> set[str]:
    """Return OLD/ and NEW/, if the diff is from `diff -r OLD NEW` on two copies of the project."""
    roots: set[str] = set()
    # New files come last, because only an existing file shows where the project's paths begin.
    for diff in sorted(diffs, key=lambda diff: diff.kind == "add"):
        if diff.compared is None:
            continue
        old, new = map(_tidy, diff.compared)
        if old == new or old in files or new in files or new.startswith(tuple(roots)):
            continue
        top = new.partition("/")[0] + "/"
        if diff.kind == "add" and any(path.startswith(top) for path in files):
            continue  # As in `diff -rN src.orig src`, which is run inside the project.
        tails = [new[slash.end() :] for slash in re.finditer("/", new)]
        shared = [tail for tail in (new, *tails) if f"/{old}".endswith(f"/{tail}")]
        known = [tail for tail in shared if tail in files or tail.removeprefix(prefix) in files]
        if shared:
            tail = known[0] if known and diff.kind != "add" else shared[0]
            roots |= {old.removesuffix(tail), new.removesuffix(tail)}
    return roots


def _below(roots: set[str], path: str) -> str:
    return min((path.removeprefix(root) for root in roots), key=len)


def _starts_at_repo_root(diffs: list[FileDiff], files: Files, prefix: str) -> bool:
    """One answer for the whole patch, since a new file's path alone cannot tell."""
    sources = [diff.old_path for diff in diffs if diff.kind != "add"]
    from_root = sum(s.startswith(prefix) and s.removeprefix(prefix) in files for s in sources)
    if from_root < sum(source in files for source in sources):
        return False
    return from_root > 0 or all(diff.path.startswith(prefix) for diff in diffs)


def _apply(diff: FileDiff, files: Files, changed: dict[str, bytes | None]) -> None:
    """Builds on earlier changes, as a series of commits may touch one file several times."""

    def current(path: str) -> bytes | None:
        return changed[path] if path in changed else files.get(path)

    if diff.kind == "edit":
        diff = _with_one_name(diff, lambda path: current(path) is not None)
    check_path(diff.old_path)
    check_path(diff.path)
    if isinstance(files, _Folder):
        _check_links_and_modes(diff, files)
    if diff.kind == "edit" and not any(m != " " for hunk in diff.hunks for m, _ in hunk.marked):
        raise PatchError(f"The patch names {diff.path} but holds no change to it; is it cut short?")
    # git states a copy against the file as it was, even if the same commit edits that.
    original = files.get(diff.old_path) if diff.kind == "copy" else current(diff.old_path)
    if diff.kind in ("add", "rename", "copy") and current(diff.path) is not None:
        raise PatchError(
            f"The patch creates {diff.path}, which exists; "
            "make the patch against the files as they are now."
        )
    if original is None and diff.kind != "add":
        raise PatchError(_missing(diff.old_path, files))
    check_complete(diff, original or b"")
    result = patched(original or b"", diff)
    if diff.kind == "delete" and result and diff.hunks:
        raise PatchError(f"The patch deletes {diff.path}, which has more lines than it shows.")
    if diff.kind in ("delete", "rename"):
        changed[diff.old_path] = None
    if diff.kind != "delete":
        changed[diff.path] = result


def _check_links_and_modes(diff: FileDiff, directory: _Folder) -> None:
    for path in (diff.old_path, diff.path):
        if not directory.links.keys().isdisjoint([*_dirs_above(path), path]):
            raise UnsafePatch(f"{path} is a symlink or lies behind one; change the real file.")
    if diff.kind in ("rename", "copy") and diff.old_path in directory.executables:
        raise UnsafePatch(
            f"The patch makes {diff.path} from an executable file, and only contents can be "
            "verified; leave that out."
        )


def _dirs_above(path: str) -> list[str]:
    return [path[: slash.start()] for slash in re.finditer("/", path)]


def _with_one_name(diff: FileDiff, exists: Callable[[str], bool]) -> FileDiff:
    """Settles which file an edit means: `diff -u x.py.orig x.py` names two."""
    path = next(filter(exists, _spellings(diff)), None)
    if path is not None:
        return replace(diff, old_path=path, path=path)
    only_adds = diff.hunks and not any(hunk.old for hunk in diff.hunks)
    if only_adds and diff.hunks[0].line in (None, 1):
        return replace(diff, old_path=diff.path, kind="add")
    return diff


def _spellings(diff: FileDiff) -> Iterator[str]:
    # As in git and patch, the shorter name wins where the other is that plus a suffix.
    names = (diff.old_path, diff.path)
    names = names if diff.path.startswith(diff.old_path) else names[::-1]
    yield from names
    for name in names:
        yield re.sub(r"^[ab]/", "", name.replace("\\", "/"))


def _missing(path: str, files: Files) -> str:
    name = path.rpartition("/")[2]
    alike = [other for other in files if other.rpartition("/")[2] == name]
    remedy = f"did it mean {alike[0]}?" if len(alike) == 1 else "check its paths and the folder."
    return f"The patch changes {path}, which is not a file in the folder; {remedy}"


def _check_room(files: Files, changed: dict[str, bytes | None]) -> None:
    """Refuses a new file where a folder is, or below another file."""
    added = [path for path, data in changed.items() if data is not None and path not in files]
    if not added:
        return
    after = {*added, *(path for path in files if changed.get(path, b"") is not None)}
    directories = {directory for path in after for directory in _dirs_above(path)}
    if clashes := after & directories:
        raise PatchError(f"The patch makes {min(clashes)} both a file and a folder; rename one.")
