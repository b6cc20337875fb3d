"""Undoing what editors, terminals and chat windows do to the lines of a diff."""

import re

_COLOUR = re.compile(rb"\x1b\[[0-9;]*[mK]")
_FILE_HEADER = re.compile(
    rb"^(?P<margin>[ \t>]*)(?P<colour>(?:\x1b\[[0-9;]*m)*)"
    rb"(?:diff --git [^\r\n]*|--- [^\r\n]*(?=\r*\n[ \t>]*(?:\x1b\[[0-9;]*m)*\+\+\+ ))"
    rb"(?P<returns>\r*)$",
    re.MULTILINE,
)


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
        lines, converted = [line.rstrip(b"\r") for line in lines], True
    if header[0].rstrip(b"\r").endswith(b" "):  # Copied from a terminal that pads lines.
        lines = [line.rstrip(b" ") for line in lines]
    if margin := header["margin"]:  # An indented block, or a quotation in a mail.
        lines = [b"" if line == margin.rstrip() else line.removeprefix(margin) for line in lines]
    return b"\n".join(lines), converted
