"""Splits source into tokens as the newest Python does.

The standard `tokenize` module follows the running interpreter, so before 3.12 it cannot find the
end of an f-string that holds its own kind of quote.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

_TOKEN = re.compile(
    r"""(?P<skipped>[ \t\f]+|\#[^\r\n]*|\\(?:\r\n?|\n))
      | (?P<template>(?i:r?[ft]|[ft]r))(?P<quote>"{3}|'{3}|"|')
      | (?i:r?b|br?|[ru])?(?:"{3}(?s:\\.|[^\\])*?"{3} | '{3}(?s:\\.|[^\\])*?'{3}
          | "(?s:\\\r\n|\\.|[^\\"\r\n])*+" | '(?s:\\\r\n|\\.|[^\\'\r\n])*+')
      | [\w\x80-\U0010ffff]+ | \*\* | [=!<>]= | (?s:.)""",
    re.VERBOSE,
)
_ESCAPE = re.compile(r"\\N\{[^{}]*\}|\\[^{}]")
_RAW_ESCAPE = re.compile(r"\\[^{}]")
OPENING, CLOSING = ("(", "[", "{"), (")", "]", "}")


class Field(NamedTuple):
    """A replacement field. `start:stop` includes its braces."""

    start: int
    stop: int
    expression_stop: int
    conversion: str  # The letter after `!`, or empty.
    nested: tuple["Field", ...]  # The fields in its format specification.


class Token(NamedTuple):
    text: str
    start: int
    stop: int
    depth: int  # The brackets around it. A bracket does not count its own pair.
    fields: tuple[Field, ...] | None = None  # Only for an f-string or a t-string.


def tokenize(text: str, position: int = 0) -> Iterator[Token]:
    """Yields the tokens, without comments and without line ends inside brackets.

    Raises SyntaxError for an f-string that does not end.
    """
    depth = 0
    while match := _TOKEN.match(text, position):
        start, position = match.span()
        if match["template"]:
            is_raw = "r" in match["template"].lower()
            fields, position = _read_fields(text, position, match["quote"], is_raw)
            yield Token(text[start:position], start, position, depth, fields)
        elif not match["skipped"] and not (depth and match[0] in "\r\n"):
            if match[0] in CLOSING:
                depth -= 1
            yield Token(match[0], start, position, depth)
            if match[0] in OPENING:
                depth += 1


def _read_fields(text: str, position: int, end: str, is_raw: bool) -> tuple[tuple[Field, ...], int]:
    """Reads literal text up to `end`. Returns its fields, and the position after `end`."""
    fields = []
    while not text.startswith(end, position):
        if position >= len(text):
            raise SyntaxError("unterminated f-string")
        if escape := (_RAW_ESCAPE if is_raw else _ESCAPE).match(text, position):
            position = escape.end()
        elif text.startswith("{{", position) and end != "}":
            position += 2
        elif text[position] == "{":
            fields.append(_read_field(text, position, is_raw))
            position = fields[-1].stop
        else:
            position += 1
    return tuple(fields), position + len(end)


def _read_field(text: str, start: int, is_raw: bool) -> Field:
    expression_stop, conversion, previous = None, "", ""
    for token in tokenize(text, start):
        if previous == "!":
            conversion = token.text
        previous = token.text
        closes = token.depth == 0 and token.start > start
        if closes or (token.depth == 1 and token.text in ("=", "!", ":")):
            expression_stop = expression_stop or token.start
            if closes:
                return Field(start, token.stop, expression_stop, conversion, ())
            if token.text == ":":
                nested, stop = _read_fields(text, token.stop, "}", is_raw)
                return Field(start, stop, expression_stop, conversion, nested)
    raise SyntaxError("unterminated replacement field")
