"""Reading one hunk, whose stated line counts may be wrong or missing.

Counts that fit are believed, since only they can tell a removed `-- x` from a file header.
Otherwise the hunk runs to its last change before the next header: dropping a change in
silence is the one thing that must not happen.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from unidiff.errors import UnidiffParseError
from unidiff.patch import PatchSet

from repairer.patch.errors import PatchError

_HEADER = re.compile(rb"@@+ *-(\d{1,9})(?:,(\d{1,9}))? +\+\d{1,9}(?:,(\d{1,9}))?")
_BOUNDARY = re.compile(rb"@@|diff -|Index: |```|~~~|From [0-9a-f]{40}|\*\*\* End|Binary files ")
_BULLET = re.compile(rb"- \S|---+\s*$")
_BLANK = (b"\n", b"\r\n")
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}".encode()
_RETURN = "\N{SYMBOL FOR CARRIAGE RETURN}"  # unidiff drops what follows a leading return.


@dataclass(frozen=True)
class DiffHunk:
    """Lines keep their endings; one that the diff says has none, has none."""

    line: int | None  # Where `old` is said to begin, counted from 1. None for a bare `@@`.
    marked: tuple[tuple[str, bytes], ...]  # Each line after its mark: " ", "-" or "+".

    @property
    def old(self) -> list[bytes]:
        return [text for mark, text in self.marked if mark != "+"]

    @property
    def new(self) -> list[bytes]:
        return [text for mark, text in self.marked if mark != "-"]


def read_hunk(lines: Sequence[bytes], at: int) -> tuple[DiffHunk, int]:
    """The hunk whose `@@` line is `lines[at]`, and the index of the line after it."""
    if lines[at].startswith(b"@@@"):
        raise PatchError("The patch is a merge's combined diff; make one against a single commit.")
    header = _HEADER.match(lines[at])
    end = header and _counted_end(lines, at + 1, int(header[2] or 1), int(header[3] or 1))
    if not end or _goes_on(lines, end):
        end = _last_line(lines, end or at + 1)
    marked = _parse([_with_mark(line) for line in lines[at + 1 : end]], at)
    if header is None:
        return DiffHunk(None, marked), end
    # A hunk with no old lines states the line before it.
    return DiffHunk(int(header[1]) + all(mark == "+" for mark, _ in marked), marked), end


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


def _parse(body: list[bytes], at: int) -> tuple[tuple[str, bytes], ...]:
    old, new = (sum(line[:1] in marks for line in body) for marks in (b" -", b" +"))
    if not old and not new:
        return ()
    text = [line.decode("latin-1").replace("\r", _RETURN) for line in body]
    try:
        hunk = PatchSet(["--- a\n", "+++ b\n", f"@@ -1,{old} +1,{new} @@\n", *text])[0][0]
    except UnidiffParseError as error:
        raise PatchError(f"The hunk at line {at + 1} of the patch is malformed.") from error
    marked: list[tuple[str, bytes]] = []
    for line in hunk:
        if line.line_type != "\\":
            marked.append((line.line_type, line.value.replace(_RETURN, "\r").encode("latin-1")))
        elif marked:
            marked[-1] = (marked[-1][0], marked[-1][1].removesuffix(b"\n"))
    return tuple(marked)
