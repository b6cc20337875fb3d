"""Quotes paths as git does, and checks which paths a patch may write."""

import os
import re
import unicodedata
from enum import Enum, auto

from repairer.patch.patch import UnsafePatch
from repairer.text import shorten

QUOTED = rb'"(?:[^"\\]|\\.)*"'

_BYTE_BY_LETTER = dict(zip(b'abtnvfr"\\', b'\a\b\t\n\v\f\r"\\', strict=True))
_LETTER_BY_BYTE = {byte: letter for letter, byte in _BYTE_BY_LETTER.items()}
_NEEDS_QUOTES = re.compile('[\x00-\x1f"\\\\\x7f\udc80-\udcff]| $')
# Windows drops trailing dots and spaces, reads `:` as a stream, and knows .git as GIT~1.
_GIT_DIR = re.compile(r"(\.git|git~1)[. ]*(:.*)?", re.IGNORECASE | re.DOTALL)
_ABSOLUTE = re.compile(r"([A-Za-z]:)?[/\\]")
_MAX_NAME_BYTES = 255
_MAX_PATH_BYTES = 4096


class PathProblem(Enum):
    OUTSIDE = auto()
    IN_GIT_DIR = auto()
    INVALID = auto()


def quote(path: str) -> bytes:
    """Return the path for a diff header. Accents stay readable, as git accepts them unquoted."""
    name = os.fsencode(path)
    if not _NEEDS_QUOTES.search(path):
        return name
    return b'"%s"' % re.sub(rb'[^ -~]|["\\]', _escape, name)


def unquote(name: bytes) -> str:
    if re.fullmatch(QUOTED, name):
        name = re.sub(rb"\\([0-3][0-7]{2}|.)", _unescape, name[1:-1])
    return os.fsdecode(name)


def find_path_problem(path: str) -> PathProblem | None:
    """Return why the path may not name a file in the project, on any file system."""
    parts = re.split(r"[/\\]", path)
    if ".." in parts or _ABSOLUTE.match(path):
        return PathProblem.OUTSIDE
    if any(_GIT_DIR.fullmatch(_without_invisible(part)) for part in parts):
        return PathProblem.IN_GIT_DIR
    name = os.fsencode(path)
    longest_part = max(map(len, name.split(b"/")))
    is_too_long = len(name) >= _MAX_PATH_BYTES or longest_part > _MAX_NAME_BYTES
    if is_too_long or "" in parts or "." in parts or "\0" in path:
        return PathProblem.INVALID
    return None


def check_path(path: str) -> None:
    """Raise UnsafePatch if `find_path_problem` finds one."""
    shown = shorten(path, 200)
    match find_path_problem(path):
        case PathProblem.OUTSIDE:
            raise UnsafePatch(f"The path {shown} leaves the directory; use paths relative to it.")
        case PathProblem.IN_GIT_DIR:
            raise UnsafePatch(f"The path {shown} enters .git, which no patch may change.")
        case PathProblem.INVALID:
            raise UnsafePatch(f"The path {shown!r} is not a valid file name; correct it.")


def _without_invisible(name: str) -> str:
    """Remove the invisible formatting characters, which macOS ignores in a file name."""
    if name.isascii():
        return name
    return "".join(char for char in name if unicodedata.category(char) != "Cf")


def _escape(match: re.Match[bytes]) -> bytes:
    byte = match[0][0]
    return b"\\%c" % _LETTER_BY_BYTE[byte] if byte in _LETTER_BY_BYTE else b"\\%03o" % byte


def _unescape(match: re.Match[bytes]) -> bytes:
    code = match[1]
    return bytes([int(code, 8) if len(code) == 3 else _BYTE_BY_LETTER.get(code[0], code[0])])
