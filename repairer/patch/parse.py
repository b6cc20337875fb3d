"""Parses a unified diff into files and hunks, before any is compared with real code.

The text is decoded, taken out of its mail, cleaned of what pasting did to it and recounted.
Then unidiff parses each file's names and hunks strictly. git's extended header is read here,
because unidiff knows no copies and splits a `diff --git` line wrongly if a name has a space.
"""

import os
import re
from dataclasses import dataclass, field
from io import BytesIO
from typing import Literal

from unidiff.errors import UnidiffParseError
from unidiff.patch import Hunk, PatchedFile, PatchSet

from repairer.patch.extract import Section, find_sections, mail_bodies, undo_pasting
from repairer.patch.patch import PatchError, UnsafePatch, cut_short
from repairer.patch.paths import QUOTED, unquote
from repairer_sandboxes.decoding import decode_text

MAX_PATCH_BYTES = 8 << 20  # Some 200,000 lines: far more than anyone reviews.

Kind = Literal["edit", "add", "delete", "rename", "copy"]

_BYTES_AS_TEXT = "latin-1"  # unidiff parses text, and this encoding keeps every byte.
_EPOCH = re.compile(r"(1970-01-01|1969-12-31) \d\d:\d\d:00(\.0+)?( |$)")  # `diff -N`: no file.
_SIDE_PREFIX = re.compile(r"[abciow12]/")  # git's usual, mnemonic and --no-index prefixes.
_EMPTY_BLOBS = (b"e69d", b"473a")  # How git's SHA-1 and SHA-256 ids of an empty file begin.


@dataclass(frozen=True)
class DiffHunk:
    """A hunk as the diff states it. Its lines keep their endings."""

    line: int | None  # Where `old` is said to begin, counted from 1. None for a bare `@@`.
    marked: tuple[tuple[str, bytes], ...]  # Each line after its mark: " ", "-" or "+".

    @property
    def old(self) -> list[bytes]:
        return [text for mark, text in self.marked if mark != "+"]

    @property
    def new(self) -> list[bytes]:
        return [text for mark, text in self.marked if mark != "-"]


@dataclass(frozen=True)
class TextEnd:
    """How the text ends, where it ends inside a file's last hunk."""

    missing_old: int  # Lines that the hunk's header states and the text lacks.
    missing_new: int
    has_newline: bool


@dataclass
class FileDiff:
    """One file's part of a diff. Paths lack git's `a/` and `b/`, and are not yet checked."""

    old_path: str  # The same as `path` for a new file.
    path: str  # The same as `old_path` for a deleted one.
    kind: Kind = "edit"
    hunks: list[DiffHunk] = field(default_factory=list)
    compared: tuple[str, str] | None = None  # Both sides' names, even if `diff -N` found no file.
    exact_endings: bool = True  # False if the patch's line endings were converted in transit.
    recounted: bool = False  # Whether a hunk's line counts had to be repaired.
    from_tool: bool = False  # Whether its header has blob ids or timestamps.
    text_end: TextEnd | None = None


def parse_diff(data: bytes) -> list[FileDiff]:
    """Return every file's part, in order; none if the text holds no diff. Raises PatchError."""
    if len(data) > MAX_PATCH_BYTES:
        raise PatchError(f"The patch is over the limit of {MAX_PATCH_BYTES >> 20} MB; split it.")
    try:
        # A hunk holds its file's own bytes, which need not be UTF-8.
        data = decode_text(data, "surrogateescape").encode(errors="surrogateescape")
    except UnicodeError as error:
        raise PatchError("The patch is cut short or is not text; save it again.") from error
    data, converted = undo_pasting(data)
    diffs = []
    for body in mail_bodies(data):
        text, converted_in_mail = undo_pasting(body)
        for diff in parse_exact(text):
            diff.exact_endings = not (converted or converted_in_mail)
            diffs.append(diff)
    return diffs


def parse_exact(data: bytes) -> list[FileDiff]:
    """Parse a diff whose bytes are as its tool wrote them. Raises PatchError."""
    has_newline = data.endswith(b"\n")
    lines = BytesIO(data if has_newline else data + b"\n").readlines()
    diffs = []
    for section in find_sections(lines):
        diff = _file_diff(section)
        _check_modes(section.git_fields, diff.path)
        _check_has_body(section, diff)
        if section.ends_text:
            diff.text_end = TextEnd(*section.hunks[-1].missing, has_newline)
        diffs.append(diff)
    return diffs


def _file_diff(section: Section) -> FileDiff:
    hunks = [hunk for hunk in section.hunks if hunk.lines]
    lines = section.name_lines or [b"--- \n", b"+++ \n"]
    lines = lines + [line for hunk in hunks for line in hunk.lines]
    try:
        (parsed,) = PatchSet(line.decode(_BYTES_AS_TEXT) for line in lines)
    except UnidiffParseError as error:
        raise PatchError(
            f"The patch is malformed ({str(error).strip()}); make it again."
        ) from error
    diff = _rename_or_copy(section.git_fields) or _edit_add_or_delete(section, parsed)
    diff.hunks = [_hunk(each, hunk.has_position) for each, hunk in zip(parsed, hunks, strict=True)]
    diff.recounted = any(hunk.repaired for hunk in hunks)
    diff.from_tool = b"index" in section.git_fields or bool(parsed.target_timestamp)
    return diff


def _hunk(parsed: Hunk, has_position: bool) -> DiffHunk:
    marked: list[tuple[str, bytes]] = []
    for line in parsed:
        if line.is_added or line.is_removed or line.is_context:
            marked.append((line.line_type, line.value.encode(_BYTES_AS_TEXT)))
        elif marked:  # "No newline at end of file"
            mark, text = marked[-1]
            marked[-1] = (mark, text.removesuffix(b"\n"))
    # A hunk with no old lines states the line before it.
    first = parsed.source_start if parsed.source_length else parsed.source_start + 1
    return DiffHunk(first if has_position else None, tuple(marked))


def _edit_add_or_delete(section: Section, parsed: PatchedFile) -> FileDiff:
    """Return an edit, addition or deletion, with the paths that the section's header gives."""
    old = unquote(parsed.source_file.encode(_BYTES_AS_TEXT))
    new = unquote(parsed.target_file.encode(_BYTES_AS_TEXT))
    had_old = old != os.devnull and not _EPOCH.match(parsed.source_timestamp or "")
    has_new = new != os.devnull and not _EPOCH.match(parsed.target_timestamp or "")
    if section.name_lines:
        names = _without_prefixes(old if had_old else None, new if has_new else None)
    else:
        names = _git_names(section.git_names)
    if names is None:
        raise PatchError("A header in the patch names no file; is the patch cut short?")
    diff = FileDiff(*names)
    if b"deleted file mode" in section.git_fields or (had_old and not has_new):
        diff.kind = "delete"
    elif b"new file mode" in section.git_fields or not had_old:
        diff.kind = "add"
    if os.devnull not in (old, new):
        diff.compared = _without_prefixes(old, new)
    return diff


def _rename_or_copy(fields: dict[bytes, bytes]) -> FileDiff | None:
    kinds: tuple[Kind, ...] = ("rename", "copy")
    for kind in kinds:
        old, new = (fields.get(b"%s %s" % (kind.encode(), side)) for side in (b"from", b"to"))
        if old and new:
            return FileDiff(unquote(old), unquote(new), kind)
    return None


def _git_names(text: bytes) -> tuple[str, str] | None:
    """Return the two paths on a `diff --git` line."""
    if match := re.fullmatch(rb"(%s) (%s)" % (QUOTED, QUOTED), text):
        return _without_prefixes(unquote(match[1]), unquote(match[2]))
    # Names may hold spaces, but they are equally long unless the file is renamed.
    middle = len(text) // 2
    if text[middle : middle + 1] != b" ":
        return None
    return _without_prefixes(unquote(text[:middle]), unquote(text[middle + 1 :]))


def _without_prefixes(old: str | None, new: str | None) -> tuple[str, str] | None:
    names = [name for name in (old, new) if name]
    if not names:
        return None
    # Two names with the same prefix are in a real directory called `a`.
    if all(map(_SIDE_PREFIX.match, names)) and len({name[0] for name in names}) == len(names):
        names = [name[2:] for name in names]
    return names[0], names[-1]


def _check_modes(fields: dict[bytes, bytes], path: str) -> None:
    """Raise UnsafePatch for a symlink, a submodule or a change of mode."""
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


def _check_has_body(section: Section, diff: FileDiff) -> None:
    """Raise PatchError if the text ends after a header that announces lines."""
    _, _, new_blob = section.git_fields.get(b"index", b"").partition(b"..")
    has_contents = diff.kind != "delete" and new_blob and not new_blob.startswith(_EMPTY_BLOBS)
    lacks_contents = diff.kind != "edit" and has_contents and not diff.hunks
    ends_in_header = section.ends_text and not section.hunks[-1].lines
    if lacks_contents or (ends_in_header and any(section.hunks[-1].missing)):
        raise cut_short(diff.path)
