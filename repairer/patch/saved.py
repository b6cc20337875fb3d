"""Undoing what editors, shells and chat windows do to text on its way into a file."""

import codecs
import re

_ENCODING_BY_MARK = {
    codecs.BOM_UTF32_LE: "utf-32",  # Before UTF-16, whose mark begins this one.
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_COLOUR = re.compile(rb"\x1b\[[0-9;]*[mK]")
_FIRST_HEADER = re.compile(
    rb"^(?P<margin>[ \t>]*)(?P<colour>(?:\x1b\[[0-9;]*m)*)"
    rb"(?:diff --git [^\r\n]*|--- [^\r\n]*(?=\r*\n[ \t>]*(?:\x1b\[[0-9;]*m)*\+\+\+ ))"
    rb"(?P<returns>\r*)$",
    re.MULTILINE,
)


def without_wide_encoding(data: bytes) -> bytes:
    """UTF-16 and UTF-32 as UTF-8, and anything else as it is; either way without a BOM."""
    encoding = next((e for mark, e in _ENCODING_BY_MARK.items() if data.startswith(mark)), None)
    if encoding is None and re.match(rb"([^\0]\0){4}|(\0[^\0]){4}", data):
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    if encoding:
        data = data.decode(encoding, errors="replace").encode()
    while data.startswith(codecs.BOM_UTF8):
        data = data[len(codecs.BOM_UTF8) :]
    return data


def as_written(data: bytes) -> tuple[bytes, bool]:
    """The diff as its tool wrote it, and whether its line endings were converted since.

    A hunk may hold any bytes, so only the first header is evidence of what happened to the
    text. A diff whose header is clean comes back untouched.
    """
    data = without_wide_encoding(data)
    converted = b"\n" not in data.rstrip(b"\n")
    if converted:
        data = data.replace(b"\r", b"\n")
    if not data.endswith(b"\n"):
        data += b"\n"
    if header := _FIRST_HEADER.search(data):
        if header["colour"]:
            data = _COLOUR.sub(b"", data)
        if header["returns"]:
            data, converted = b"\n".join(line.rstrip(b"\r") for line in data.split(b"\n")), True
        if header[0].rstrip(b"\r").endswith(b" "):  # Copied from a terminal that pads lines.
            data = b"\n".join(line.rstrip(b" ") for line in data.split(b"\n"))
        if margin := header["margin"]:  # An indented block, or a quotation in a mail.
            data = b"\n".join(
                b"" if line == margin.rstrip() else line.removeprefix(margin)
                for line in data.split(b"\n")
            )
    return data, converted
