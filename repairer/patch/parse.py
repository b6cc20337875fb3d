"""Extracts diffs from a mail, pasted text or a model's reply, and parses their files and hunks.

The text is decoded, taken out of its mail, cleaned of what pasting did to it and recounted.
Then unidiff parses each file's names and hunks strictly. git's extended header is read here,
because unidiff knows no copies and splits a `diff --git` line wrongly if a name has a space.
"""

import email
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from io import BytesIO
from typing import Literal

from unidiff.errors import UnidiffParseError
from unidiff.patch import Hunk, PatchedFile, PatchSet

from repairer.patch.patch import PatchError, UnsafePatch, cut_short
from repairer.patch.paths import QUOTED, unquote
from repairer.text import one_line
from repairer_sandboxes.decoding import decode_text

_MESSAGE_START = re.compile(rb"^(?=From \S+ +\w{3} \w{3} [ \d]\d )", re.MULTILINE)
_FORMAT_PATCH = re.compile(rb"From [0-9a-f]{40,64} Mon Sep 17 ")  # git's fixed date.
_DIFFSTAT = re.compile(rb"^---\r?\n(?: .*\n)*(?:\r?\n)+(?=diff |--- |Index: |\Z)", re.MULTILINE)
_MESSAGE_END = re.compile(rb"^(?=diff --git |---\r?$)|\Z", re.MULTILINE)

_COLOUR = re.compile(rb"\x1b\[[0-9;]*[mK]")
_FILE_HEADER = re.compile(
    rb"^(?P<margin>[ \t>]*)(?P<colour>(?:\x1b\[[0-9;]*m)*)"
    rb"(?:diff --git [^\r\n]*|--- [^\r\n]*(?=\r*\n[ \t>]*(?:\x1b\[[0-9;]*m)*\+\+\+ ))"
    rb"(?P<returns>\r*)$",
    re.MULTILINE,
)

_HEADER = re.compile(rb"@@+ *-(\d{1,9})(?:,(\d{1,9}))? +\+\d{1,9}(?:,(\d{1,9}))?")
_BOUNDARY = re.compile(rb"@@|diff -|Index: |```|~~~|From [0-9a-f]{40}|\*\*\* End|Binary files ")
_BULLET = re.compile(rb"- \S|---+\s*$")
_BLANK = (b"\n", b"\r\n")
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}".encode()

_GIT_FIELD = re.compile(
    rb"(old mode|new mode|deleted file mode|new file mode|(?:rename|copy) (?:from|to)"
    rb"|(?:dis)?similarity index|index) (.*)"
)
_BINARY = re.compile(rb"GIT binary patch|Binary files? .* (differ|has changed)\s*$")
_SUBMODULE = re.compile(rb"Submodule .* [0-9a-f]{7,}\.\.")
_SPACED_TIMESTAMP = re.compile(rb" +(\d{4}-\d\d-\d\d \d\d:\d\d\S*( [-+]\d{4})?)$")

MAX_PATCH_BYTES = 8 << 20  # Some 200,000 lines: far more than anyone reviews.

Kind = Literal["edit", "add", "delete", "rename", "copy"]

_BYTES_AS_TEXT = "latin-1"  # unidiff parses text, and this encoding keeps every byte.
_EPOCH = re.compile(r"(1970-01-01|1969-12-31) \d\d:\d\d:00(\.0+)?( |$)")  # `diff -N`: no file.
_SIDE_PREFIX = re.compile(r"[abciow12]/")  # git's usual, mnemonic and --no-index prefixes.
_EMPTY_BLOBS = (b"e69d", b"473a")  # How git's SHA-1 and SHA-256 ids of an empty file begin.


def mail_bodies(data: bytes) -> Iterator[bytes]:
    """Yield each mail's decoded parts, without the commit message, which may quote a diff.

    Text that is not a mail is yielded unchanged.
    """
    for text in filter(None, _MESSAGE_START.split(data)):
        message = email.message_from_bytes(text)
        from_git = bool(_FORMAT_PATCH.match(text))
        if not from_git and not ("From" in message and "Subject" in message):
            yield text
            continue
        for part in message.walk():
            body = part.get_payload(decode=True)
            if not isinstance(body, bytes) or part.get_content_type() == "text/html":
                continue
            if part.get_filename():
                yield from mail_bodies(body)  # An attached patch may have mail headers too.
            else:
                yield _without_commit_message(body, from_git)


def _without_commit_message(body: bytes, from_git: bool) -> bytes:
    end = _DIFFSTAT.search(body)
    if end is None and from_git:
        end = _MESSAGE_END.search(body)
    return body[end.end() :] if end else body


def undo_pasting(data: bytes) -> tuple[bytes, bool]:
    """Return the diff as its tool wrote it, and whether its line endings had been converted.

    A hunk may hold any bytes, so only a file header shows what happened to the text: the one
    that begins it, or else the least indented, since a commit message may quote another. If that
    header is clean, the diff comes back unchanged.
    """
    converted = b"\n" not in data.rstrip(b"\n")
    if converted:
        data = data.replace(b"\r", b"\n")
    header = _FILE_HEADER.match(data) or min(
        _FILE_HEADER.finditer(data), key=lambda match: len(match["margin"]), default=None
    )
    if header is None:
        return data, converted
    if header["colour"]:
        data = _COLOUR.sub(b"", data)
    lines = data.split(b"\n")
    if header["returns"]:
        lines = [line.rstrip(b"\r") for line in lines]
        converted = True
    if header[0].rstrip(b"\r").endswith(b" "):  # Copied from a terminal that pads lines.
        lines = [line.rstrip(b" ") for line in lines]
    if margin := header["margin"]:  # An indented block, or a quotation in a mail.
        lines = [b"" if line == margin.rstrip() else line.removeprefix(margin) for line in lines]
    return b"\n".join(lines), converted


@dataclass(frozen=True)
class RecountedHunk:
    """A hunk with correct line counts, which models and people often get wrong."""

    lines: list[bytes]  # A well-formed hunk, from its `@@` line on. Empty if it has no lines.
    end: int  # The index of the first line after it in the original text.
    has_position: bool  # False for a bare `@@`.
    repaired: bool  # Whether the original's counts were wrong or missing.
    missing: tuple[int, int]  # How many more old and new lines the original's header states.


def _recount(lines: Sequence[bytes], index: int) -> RecountedHunk:
    """Find the end of the hunk whose `@@` line is `lines[index]`, and give it a correct header.

    Counts that fit are trusted, since only they can tell a removed `-- x` from a file header.
    Otherwise the hunk runs to its last change before the next header, so that none is dropped.
    """
    if lines[index].startswith(b"@@@"):
        raise PatchError("The patch is a merge's combined diff; make one against a single commit.")
    header = _HEADER.match(lines[index])
    stated = (int(header[2] or 1), int(header[3] or 1)) if header else None
    end = _counted_end(lines, index + 1, *stated) if stated else None
    if end is None or _has_more_changes(lines, end):
        end = _uncounted_end(lines, end or index + 1)
    body = [_with_marker(line) for line in lines[index + 1 : end]]
    old = sum(line[:1] in b" -" for line in body)
    new = sum(line[:1] in b" +" for line in body)
    start = int(header[1]) if header else 0
    return RecountedHunk(
        lines=[b"@@ -%d,%d +%d,%d @@\n" % (start, old, start, new), *body] if old or new else [],
        end=end,
        has_position=header is not None,
        repaired=stated != (old, new),
        missing=(stated[0] - old, stated[1] - new) if stated else (0, 0),
    )


def _is_file_header(lines: Sequence[bytes], index: int) -> bool:
    return (
        lines[index].startswith(b"--- ")
        and index + 1 < len(lines)
        and lines[index + 1][:4] == b"+++ "
    )


def _counted_end(lines: Sequence[bytes], index: int, old: int, new: int) -> int | None:
    """Return where a hunk with these line counts ends, or None if they do not fit."""
    while index < len(lines) and (old or new or lines[index].startswith(b"\\")):
        mark = b" " if lines[index] in _BLANK else lines[index][:1]
        if mark in b" -":
            old -= 1
        if mark in b" +":
            new -= 1
        if mark not in b" -+\\" or old < 0 or new < 0:
            return None
        index += 1
    if old or new:
        return None
    # Counts that are each one too high swallow the next file's header exactly.
    swallowed = (
        index < len(lines) and _is_file_header(lines, index - 2) and lines[index][:2] == b"@@"
    )
    return None if swallowed and _names_one_file(lines[index - 2], lines[index - 1]) else index


def _names_one_file(old: bytes, new: bytes) -> bool:
    return b"/dev/null\n" in (old[4:], new[4:]) or (old[4:6], new[4:6]) == (b"a/", b"b/")


def _has_more_changes(lines: Sequence[bytes], index: int) -> bool:
    while index < len(lines) and (lines[index] in _BLANK or lines[index].startswith(b" ")):
        index += 1
    return index < len(lines) and lines[index][:1] in b"+-" and not _is_boundary(lines, index)


def _is_boundary(lines: Sequence[bytes], index: int) -> bool:
    if lines[index].rstrip() == b"--":  # The signature of a mail, with git's version below it.
        return index + 1 < len(lines) and lines[index + 1][:1] not in b" +-\\@\r\n"
    return bool(_BOUNDARY.match(lines[index])) or _is_file_header(lines, index)


def _uncounted_end(lines: Sequence[bytes], index: int) -> int:
    """Return the index after the last change and its context. Prose and lists may follow."""
    end = index
    in_prose = False
    unbroken = True  # Whether only context and blank lines have followed the last change.
    while index < len(lines) and not _is_boundary(lines, index):
        line = lines[index]
        index += 1
        if line[:1] in b"+-" and not (in_prose and _BULLET.match(line)):
            end = index
            in_prose = False
            unbroken = True
        elif line[:1] in b" \\" and unbroken:
            end = index
            in_prose = False
        else:
            in_prose = True
            unbroken = unbroken and line in _BLANK
    return end


def _with_marker(line: bytes) -> bytes:
    if line.startswith(b"\\ "):
        return b"\\ No newline at end of file\n"  # diff may write it in another language.
    # Context that lost its space must still match the file, so this is safe.
    return line if line[:1] in b" +-" else b" " + line.removeprefix(_NO_BREAK_SPACE)


@dataclass
class Section:
    """One file's header and hunks, as lines."""

    git_names: bytes = b""  # What follows `diff --git`.
    git_fields: dict[bytes, bytes] = field(default_factory=dict)  # Such as `rename from`.
    name_lines: list[bytes] = field(default_factory=list)  # The `---` and `+++` lines, if any.
    hunks: list[RecountedHunk] = field(default_factory=list)
    ends_text: bool = False  # Whether nothing but blank lines follows it.


def find_sections(lines: Sequence[bytes]) -> list[Section]:
    """Return the sections in order. Raises PatchError if a change would be skipped as prose."""
    sections: list[Section] = []
    index = 0
    while index < len(lines):
        line = lines[index]
        if line.startswith(b"diff --git ") or _is_file_header(lines, index):
            section, index = _read_header(lines, index)
            sections.append(section)
        elif line.startswith(b"@@"):
            if not sections:
                raise PatchError(
                    f"The hunk {_quoted(line)} names no file; "
                    "put `--- a/PATH` and `+++ b/PATH` lines above it."
                )
            hunk = _recount(lines, index)
            sections[-1].hunks.append(hunk)
            index = hunk.end
        else:
            _check_prose(line)
            index += 1
    if sections and sections[-1].hunks:
        sections[-1].ends_text = not any(map(bytes.strip, lines[sections[-1].hunks[-1].end :]))
    return sections


def _read_header(lines: Sequence[bytes], index: int) -> tuple[Section, int]:
    section = Section()
    if lines[index].startswith(b"diff --git "):
        section.git_names = lines[index].removeprefix(b"diff --git ").rstrip()
        index += 1
        while index < len(lines) and (match := _GIT_FIELD.match(lines[index])):
            section.git_fields[match[1]] = match[2].rstrip()
            index += 1
    if index < len(lines) and _is_file_header(lines, index):
        section.name_lines = [_name_line(lines[index]), _name_line(lines[index + 1])]
        index += 2
    return section, index


def _name_line(line: bytes) -> bytes:
    mark, rest = line[:4], line[4:].strip(b" \r\n")
    if b"\t" not in rest:  # Pasting turns the tab before a timestamp into spaces.
        rest = _SPACED_TIMESTAMP.sub(rb"\t\1", rest)
    return mark + rest + b"\n"


def _check_prose(line: bytes) -> None:
    if _BINARY.match(line):
        raise UnsafePatch(f"The patch changes a binary file ({_quoted(line)}); leave that out.")
    if _SUBMODULE.match(line):
        raise UnsafePatch(f"The patch changes a submodule ({_quoted(line)}); leave that out.")
    if re.match(rb"\*\*\* (Update|Add|Delete) File: ", line):
        raise PatchError("The patch is in the `*** Begin Patch` format; give a unified diff.")
    if line.startswith(b"Only in ") and b": " in line:
        raise PatchError(
            f"The patch names a file without its contents ({_quoted(line)}); use `diff -ruN`."
        )


def _quoted(line: bytes) -> str:
    return f"`{one_line(line.decode(errors='replace'))}`"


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
