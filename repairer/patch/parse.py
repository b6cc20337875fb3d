"""Splitting a unified diff into files and hunks, before any is compared with real code."""

import re
from dataclasses import dataclass, field
from typing import Literal

from repairer.patch.errors import PatchError, UnsafePatch
from repairer.patch.model import split_lines
from repairer.patch.paths import QUOTED, unquote
from repairer.patch.recount import DiffHunk, is_file_header, read_hunk
from repairer.patch.saved import as_written

MAX_PATCH_BYTES = 8 << 20  # Some 200,000 lines: far more than anyone reviews.

Kind = Literal["edit", "add", "delete", "rename", "copy"]

_GIT_FIELD = re.compile(
    rb"(old mode|new mode|deleted file mode|new file mode|(?:rename|copy) (?:from|to)"
    rb"|(?:dis)?similarity index|index) (.*)"
)
_BINARY = re.compile(rb"GIT binary patch|Binary files? .* (differ|has changed)\s*$")
_MAIL = re.compile(rb"From [0-9a-f]{40,64} Mon Sep 17 ")  # git format-patch's fixed date.
_SUBMODULE = re.compile(rb"Submodule .* [0-9a-f]{7,}\.\.")
_TIMESTAMP = re.compile(rb" (\d{4}-\d\d-\d\d \d\d:\d\d\S*( [-+]\d{4})?)$")
_EPOCH = re.compile(rb"(1970-01-01|1969-12-31) \d\d:\d\d:00(\.0+)?( |$)")  # `diff -N`: no file.
_SIDE = re.compile(r"[abciow12]/")  # git's usual, mnemonic and --no-index prefixes.


@dataclass
class FileDiff:
    """Paths are as written, less git's `a/` and `b/`, and are not yet checked."""

    old_path: str  # The same as `path` for a new file.
    path: str  # The same as `old_path` for a deleted one.
    kind: Kind = "edit"
    hunks: list[DiffHunk] = field(default_factory=list)
    exact_endings: bool = True  # False if the patch's line endings were converted on the way.


def parse_diff(data: bytes) -> list[FileDiff]:
    """Every file's part, in order; empty if the text holds no diff. Raises PatchError."""
    if len(data) > MAX_PATCH_BYTES:
        raise PatchError(f"The patch is over the limit of {MAX_PATCH_BYTES >> 20} MB; split it.")
    data, converted = as_written(data)
    lines = split_lines(data)
    diffs: list[FileDiff] = []
    at = 0
    while at < len(lines):
        line = lines[at]
        if line.startswith(b"diff --git ") or is_file_header(lines, at):
            diff, at = _read_header(lines, at)
            diff.exact_endings = not converted
            diffs.append(diff)
        elif line.startswith(b"@@"):
            if not diffs:
                raise PatchError(
                    f"The hunk at line {at + 1} of the patch names no file; "
                    "put `--- a/PATH` and `+++ b/PATH` lines above it."
                )
            hunk, at = read_hunk(lines, at)
            diffs[-1].hunks.append(hunk)
        else:
            _check_prose(line, at)
            at = _after_commit_message(lines, at) if _MAIL.match(line) else at + 1
    return diffs


def _after_commit_message(lines: tuple[bytes, ...], at: int) -> int:
    """A message may quote a diff of its own."""
    while at < len(lines) and not lines[at].startswith((b"diff --git ", b"---\n")):
        at += 1
    return at


def _check_prose(line: bytes, at: int) -> None:
    """Text around a diff is skipped, unless it stands for a change that would be lost."""
    if _BINARY.match(line):
        raise UnsafePatch(f"Line {at + 1} of the patch changes a binary file; leave that out.")
    if _SUBMODULE.match(line):
        raise UnsafePatch(f"Line {at + 1} of the patch changes a submodule; leave that out.")
    if re.match(rb"\*\*\* (Update|Add|Delete) File: ", line):
        raise PatchError("The patch is in the `*** Begin Patch` format; give a unified diff.")
    if line.startswith(b"Only in ") and b": " in line:
        raise PatchError(
            f"Line {at + 1} of the patch names a file without its contents; use `diff -ruN`."
        )


def _read_header(lines: tuple[bytes, ...], at: int) -> tuple[FileDiff, int]:
    start = at
    fields: dict[bytes, bytes] = {}
    names = None
    if lines[at].startswith(b"diff --git "):
        names = _git_names(lines[at].removeprefix(b"diff --git ").rstrip())
        at += 1
        while at < len(lines) and (match := _GIT_FIELD.match(lines[at])):
            fields[match[1]] = match[2].rstrip()
            at += 1
    kind: Kind = "edit"
    if at < len(lines) and is_file_header(lines, at):
        (old, had_old), (new, has_new) = _name(lines[at]), _name(lines[at + 1])
        kind = "add" if not had_old else "edit" if has_new else "delete"
        names = _without_sides(old if had_old else None, new if has_new else None)
        at += 2
    diff = _moved(fields)
    if diff is None:
        if names is None:
            raise PatchError(f"The header at line {start + 1} of the patch names no file.")
        kind = "add" if b"new file mode" in fields else kind
        diff = FileDiff(*names, "delete" if b"deleted file mode" in fields else kind)
    _check_modes(fields, diff.path)
    return diff, at


def _moved(fields: dict[bytes, bytes]) -> FileDiff | None:
    kinds: tuple[Kind, ...] = ("rename", "copy")
    for kind in kinds:
        old, new = (fields.get(b"%s %s" % (kind.encode(), side)) for side in (b"from", b"to"))
        if old and new:
            return FileDiff(unquote(old), unquote(new), kind)
    return None


def _name(line: bytes) -> tuple[str, bool]:
    """The path on a `---` or `+++` line, and whether that side has a file."""
    name, tab, stamp = line[4:].strip(b" \r\n").partition(b"\t")
    if not tab and (match := _TIMESTAMP.search(name)):  # Pasting turns the tab into spaces.
        name, stamp = name[: match.start()].rstrip(), match[1]
    exists = name != b"/dev/null" and not _EPOCH.match(stamp)
    return unquote(name), exists


def _git_names(text: bytes) -> tuple[str, str] | None:
    if match := re.fullmatch(rb"(%s) (%s)" % (QUOTED, QUOTED), text):
        return _without_sides(unquote(match[1]), unquote(match[2]))
    # Names may hold spaces, but they are equally long unless the file is renamed.
    middle = len(text) // 2
    if text[middle : middle + 1] != b" ":
        return None
    return _without_sides(unquote(text[:middle]), unquote(text[middle + 1 :]))


def _without_sides(old: str | None, new: str | None) -> tuple[str, str] | None:
    names = [name for name in (old, new) if name]
    if not names:
        return None
    # Two names with the same prefix are in a real folder called `a`.
    if all(map(_SIDE.match, names)) and len({name[0] for name in names}) == len(names):
        names = [name[2:] for name in names]
    return names[0], names[-1]


def _check_modes(fields: dict[bytes, bytes], path: str) -> None:
    modes = {value for name, value in fields.items() if name.endswith(b"mode")}
    modes.update(fields.get(b"index", b"").split()[1:])
    if b"120000" in modes:
        raise UnsafePatch(f"The patch makes or changes the symlink {path}; leave that out.")
    if b"160000" in modes:
        raise UnsafePatch(f"The patch changes the submodule {path}; leave that out.")
    if b"new mode" in fields or fields.get(b"new file mode", b"100644") != b"100644":
        raise UnsafePatch(
            f"The patch sets the mode of {path}, and only contents can be verified; "
            "leave the mode out."
        )
