"""The paths in a diff: git's quoting of them, and which are safe to write."""

import os
import re
import unicodedata

from repairer.patch.patch import UnsafePatch
from repairer.text import shorten

QUOTED = rb'"(?:[^"\\]|\\.)*"'

_BYTE_BY_LETTER = dict(zip(b'abtnvfr"\\', b'\a\b\t\n\v\f\r"\\', strict=True))
_LETTER_BY_BYTE = {byte: letter for letter, byte in _BYTE_BY_LETTER.items()}
_NEEDS_QUOTES = re.compile('[\x00-\x1f"\\\\\x7f\udc80-\udcff]| $')
# Windows drops trailing dots and spaces, reads `:` as a stream, and knows .git as GIT~1.
_GIT_DIR = re.compile(r"(\.git|git~1)[. ]*(:.*)?", re.IGNORECASE | re.DOTALL)
_MAX_NAME_BYTES = 255
_MAX_PATH_BYTES = 4096


def quote(path: str) -> bytes:
    """The path for a header. Accents stay readable, as git accepts them unquoted."""
    name = os.fsencode(path)
    if not _NEEDS_QUOTES.search(path):
        return name
    return b'"%s"' % re.sub(rb'[^ -~]|["\\]', _escape, name)


def unquote(name: bytes) -> str:
    if re.fullmatch(QUOTED, name):
        name = re.sub(rb"\\([0-3][0-7]{2}|.)", _unescape, name[1:-1])
    return os.fsdecode(name)


def check_path(path: str) -> None:
    """Raises UnsafePatch unless the path names a file in the folder, on any file system."""
    shown = shorten(path, 200)
    parts = re.split(r"[/\\]", path)
    if not parts[0] or ".." in parts or re.match(r"[A-Za-z]:[/\\]", path):
        raise UnsafePatch(f"The path {shown} leaves the folder; use paths relative to it.")
    # macOS ignores invisible formatting characters in a name.
    visible = ("".join(c for c in part if unicodedata.category(c) != "Cf") for part in parts)
    if any(map(_GIT_DIR.fullmatch, visible)):
        raise UnsafePatch(f"The path {shown} enters .git, which no patch may change.")
    name = os.fsencode(path)
    if (
        b"\0" in name
        or len(name) >= _MAX_PATH_BYTES
        or any(part in (b"", b".") or len(part) > _MAX_NAME_BYTES for part in name.split(b"/"))
    ):
        raise UnsafePatch(f"The path {shown!r} is not a valid file name; correct it.")


def _escape(match: re.Match[bytes]) -> bytes:
    byte = match[0][0]
    return b"\\%c" % _LETTER_BY_BYTE[byte] if byte in _LETTER_BY_BYTE else b"\\%03o" % byte


def _unescape(match: re.Match[bytes]) -> bytes:
    code = match[1]
    return bytes([int(code, 8) if len(code) == 3 else _BYTE_BY_LETTER.get(code[0], code[0])])
