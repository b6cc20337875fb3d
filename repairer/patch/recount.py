"""Repairing a hunk's line counts, which models and people often get wrong, for a strict parser.

Counts that fit are believed, since only they can tell a removed `-- x` from a file header.
Otherwise the hunk runs to its last change before the next header, so that no change is dropped.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from repairer.patch.errors import PatchError

_HEADER = re.compile(rb"@@+ *-(\d{1,9})(?:,(\d{1,9}))? +\+\d{1,9}(?:,(\d{1,9}))?")
_BOUNDARY = re.compile(rb"@@|diff -|Index: |```|~~~|From [0-9a-f]{40}|\*\*\* End|Binary files ")
_BULLET = re.compile(rb"- \S|---+\s*$")
_BLANK = (b"\n", b"\r\n")
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}".encode()


@dataclass(frozen=True)
class RecountedHunk:
    lines: list[bytes]  # A well-formed hunk, from its `@@` line on. Empty if it has no lines.
    end: int  # The index of the first line after it in the original text.
    has_position: bool  # False for a bare `@@`.
    repaired: bool  # Whether the original's counts were wrong or missing.
    missing: tuple[int, int]  # How many more old and new lines the original's header states.


def recount(lines: Sequence[bytes], at: int) -> RecountedHunk:
    """Find the end of the hunk whose `@@` line is `lines[at]`, and give it a correct header."""
    if lines[at].startswith(b"@@@"):
        raise PatchError("The patch is a merge's combined diff; make one against a single commit.")
    header = _HEADER.match(lines[at])
    stated = (int(header[2] or 1), int(header[3] or 1)) if header else None
    end = _counted_end(lines, at + 1, *stated) if stated else None
    if end is None or _goes_on(lines, end):
        end = _last_line(lines, end or at + 1)
    body = [_with_mark(line) for line in lines[at + 1 : end]]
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


def is_file_header(lines: Sequence[bytes], at: int) -> bool:
    return lines[at].startswith(b"--- ") and at + 1 < len(lines) and lines[at + 1][:4] == b"+++ "


def _counted_end(lines: Sequence[bytes], at: int, old: int, new: int) -> int | None:
    while at < len(lines) and (old or new or lines[at].startswith(b"\\")):
        mark = b" " if lines[at] in _BLANK else lines[at][:1]
        old -= mark in b" -"
        new -= mark in b" +"
        if mark not in b" -+\\" or old < 0 or new < 0:
            return None
        at += 1
    if old or new:
        return None
    # Counts that are each one too high swallow the next file's header exactly.
    swallowed = at < len(lines) and is_file_header(lines, at - 2) and lines[at][:2] == b"@@"
    return None if swallowed and _names_one_file(lines[at - 2], lines[at - 1]) else at


def _names_one_file(old: bytes, new: bytes) -> bool:
    return b"/dev/null\n" in (old[4:], new[4:]) or (old[4:6], new[4:6]) == (b"a/", b"b/")


def _goes_on(lines: Sequence[bytes], at: int) -> bool:
    while at < len(lines) and (lines[at] in _BLANK or lines[at].startswith(b" ")):
        at += 1
    return at < len(lines) and lines[at][:1] in b"+-" and not _is_boundary(lines, at)


def _is_boundary(lines: Sequence[bytes], at: int) -> bool:
    if lines[at].rstrip() == b"--":  # The signature of a mail, with git's version below it.
        return at + 1 < len(lines) and lines[at + 1][:1] not in b" +-\\@\r\n"
    return bool(_BOUNDARY.match(lines[at])) or is_file_header(lines, at)


def _last_line(lines: Sequence[bytes], at: int) -> int:
    """The index after the last change and its context; prose and its lists may follow."""
    end = at
    in_prose = False
    unbroken = True
    while at < len(lines) and not _is_boundary(lines, at):
        line = lines[at]
        at += 1
        if line[:1] in b"+-" and not (in_prose and _BULLET.match(line)):
            end, in_prose, unbroken = at, False, True
        elif line[:1] in b" \\" and unbroken:
            end, in_prose = at, False
        else:
            in_prose, unbroken = True, unbroken and line in _BLANK
    return end


def _with_mark(line: bytes) -> bytes:
    if line.startswith(b"\\ "):
        return b"\\ No newline at end of file\n"  # diff translates it.
    # Context that lost its space must still match the file, so nothing wrong gets through.
    return line if line[:1] in b" +-" else b" " + line.removeprefix(_NO_BREAK_SPACE)
