"""Decodes text, and makes it safe and short enough to show."""

import re
from collections.abc import Sequence
from json import detect_encoding

# Terminal controls, the bidirectional overrides that reorder code on screen, and lone surrogates.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def decode_text(data: bytes, errors: str = "strict") -> str:
    """Decode a file that a person saved: UTF-8, UTF-16 or UTF-32, without byte order marks.

    `errors` is as in `bytes.decode`. Raises UnicodeDecodeError.
    """
    return data.decode(detect_encoding(data), errors).lstrip("\ufeff")


def escape_surrogates(text: str) -> str:
    """Escape lone surrogates, which stand for undecodable bytes and cannot go into JSON."""
    return text.encode(errors="backslashreplace").decode()


def printable(text: str) -> str:
    """The text with each control character spelt out, so that a terminal obeys none."""
    return _ACTIVE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def shorten(text: str, limit: int) -> str:
    """At most `limit` characters, cut in the middle because both ends of a message matter."""
    if len(text) <= limit:
        return text
    head = (limit - 3) * 2 // 3
    return f"{text[:head]} … {text[len(text) - (limit - 3 - head) :]}"


def one_line(text: str, limit: int = 100) -> str:
    return shorten(" ".join(text.split()), limit)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some_of(names: Sequence[str], most: int = 3) -> str:
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
