"""Makes text safe and short enough to show."""

import re
from collections.abc import Sequence

# Terminal controls, the bidirectional overrides that reorder code on screen, and lone surrogates.
_CONTROL_CHARACTER = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)


def escape_surrogates(text: str) -> str:
    """Escape lone surrogates, which stand for undecodable bytes and cannot go into JSON."""
    return text.encode(errors="backslashreplace").decode()


def printable(text: str) -> str:
    """Return the text with each control character escaped, so that a terminal obeys none."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def shorten(text: str, limit: int) -> str:
    """Return at most `limit` characters, cut in the middle because both ends matter."""
    if len(text) <= limit:
        return text
    head = (limit - 3) * 2 // 3
    return f"{text[:head]} … {text[len(text) - (limit - 3 - head) :]}"


def one_line(text: str, limit: int = 100) -> str:
    """Return the text on one line, shortened to `limit` characters."""
    return shorten(" ".join(text.split()), limit)


def count(number: int, noun: str) -> str:
    """Return the number with its noun, as in "1 test" or "2 tests"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some_of(names: Sequence[str], most: int = 3) -> str:
    """Return the first few names, as in "a, b, c and 2 more"."""
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
