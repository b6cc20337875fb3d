"""Extracts well-formed diffs from a mail, pasted text or a model's reply, for `parse`."""

import email
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from repairer.patch.patch import PatchError, UnsafePatch
from repairer.text import one_line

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
