"""Edits the string literals of an expected text, keeping their quotes, escapes and line breaks."""

import ast
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import accumulate
from typing import NamedTuple

from repairer.propose.templates.rewriting import Code, Span
from repairer_sandboxes.parsing import parse_expression

_LITERAL = re.compile(r"""#.*|(\w*)("{3}|'{3}|"|')((?:\\[\s\S]|[^\\])*?)\2""")
_ESCAPE = r"\\(?:N\{.*?\}|u\w{4}|U\w{8}|x\w\w|[0-7]{1,3}|\r\n|[\s\S])"
_FIELD = r"\{\{|\}\}|\{(?:[^{}]|\{[^{}]*\})*\}"
_PLACEHOLDER = "\U0010ffff"  # The value of an f-string's field, which matches no text.
_FORMAT_FIELD = re.compile(rf"%(\(\w+\))?[\d.]*\w|\{{[^{{}}]*\}}|{_PLACEHOLDER}")
_TOKEN = re.compile(r"\w+|[ \t]+|[\s\S]")
_MIN_SHARE_FOUND = 0.6  # Of a literal's text, in the value that was computed from it.
_EXACT_DIFF_TOKENS = 3000  # Above this, difflib is quadratic unless it ignores common tokens.


class CannotUpdate(Exception):
    """The expected value is not written in a way that can be edited to give the actual one."""


class _Unit(NamedTuple):
    """One character, escape sequence or field of a literal."""

    source: str
    value: str


@dataclass
class _Piece:
    """One quoted literal. Adjacent ones form one string."""

    start: int
    stop: int
    prefix: str
    quote: str
    units: list[_Unit]

    @property
    def value(self) -> str:
        return "".join(unit.value for unit in self.units)

    @property
    def is_raw(self) -> bool:
        return "r" in self.prefix.lower()

    @property
    def is_formatted(self) -> bool:
        return "f" in self.prefix.lower()


def tokens_of(text: str) -> list[str]:
    """Split a text into words, runs of spaces, and single other characters."""
    return _TOKEN.findall(text)


def edit_string(code: Code, node: ast.expr, old: str, new: str) -> list[Span]:
    """Return the edits to a string literal that change the text computed from it.

    `old` is that text now. It may differ from the literal's own value by indentation, stripped
    ends or filled-in fields. Bytes are given as Latin-1. Raises CannotUpdate.
    """
    pieces = list(_pieces(code, node))
    value = "".join(piece.value for piece in pieces)
    if value != old:
        margin = _removed_margin(value, old)
        old, new = textwrap.indent(old, margin), textwrap.indent(new, margin)
    replacements = _in_literal(value, old, new)

    spans = []
    offset = 0
    for index, piece in enumerate(pieces):
        end = offset + len(piece.value)
        # An insertion between two pieces joins the first, unless that one ends a line.
        owns_start = index == 0 or pieces[index - 1].value.endswith("\n")
        owns_end = piece is pieces[-1] or not piece.value.endswith("\n")
        own = []
        for start, stop, text in replacements:
            if start == stop:
                begins_here = offset < start < end or (start, True) in (
                    (offset, owns_start),
                    (end, owns_end),
                )
            else:
                begins_here = offset <= start < end
            if begins_here or start < offset < stop:
                own.append(
                    Span(
                        max(start, offset) - offset,
                        min(stop, end) - offset,
                        text if begins_here else "",
                    )
                )
        if own:
            spans.append(_rewrite_piece(code, pieces, index, own))
        offset = end
    return spans


def _pieces(code: Code, node: ast.expr) -> Iterator[_Piece]:
    for match in _LITERAL.finditer(code.source.text, *code.span(node)):
        if match[2]:
            piece = _Piece(match.start(), match.end(), match[1], match[2], [])
            patterns = [_FIELD] if piece.is_formatted else []
            patterns += [] if piece.is_raw else [_ESCAPE]
            sources = re.findall("|".join([*patterns, r"\r\n|[\s\S]"]), match[3])
            piece.units = [_Unit(source, _unit_value(source)) for source in sources]
            yield piece


def _unit_value(source: str) -> str:
    if len(source) == 1 or source in ("{{", "}}", "\r\n"):
        return source[-1]
    if source.startswith("{"):
        return _PLACEHOLDER
    if re.fullmatch(r"\\[^\n\r\\'\"abfnrtv0-7]", source):
        return source  # Python keeps the backslash of an unknown escape.
    try:
        return str(ast.literal_eval(parse_expression(f'"""{source} """')))[:-1]
    except (SyntaxError, ValueError) as error:
        raise CannotUpdate from error


def _removed_margin(value: str, computed: str) -> str:
    """Return the indentation that the literal has and the text computed from it lacks."""
    if value.strip() == computed.strip() and "\n" in value.strip():
        return ""
    lines = [line for line in value.split("\n")[1:] if line.strip()] or [value]
    margin = min((line[: len(line) - len(line.lstrip(" \t"))] for line in lines), key=len)
    later = [line for line in computed.split("\n")[1:] if line.strip()]
    return "" if later and all(line.startswith(margin) for line in later) else margin


def _opcodes(one: str, other: str) -> Iterator[tuple[str, int, int, int, int]]:
    """Yield difflib's opcodes for two texts, compared by token and located by character."""
    first, second = tokens_of(one), tokens_of(other)
    first_at, second_at = ([0, *accumulate(map(len, tokens))] for tokens in (first, second))
    matcher = SequenceMatcher(None, first, second, autojunk=len(second) > _EXACT_DIFF_TOKENS)
    for tag, a, b, c, d in matcher.get_opcodes():
        yield tag, first_at[a], first_at[b], second_at[c], second_at[d]


def _in_literal(value: str, old: str, new: str) -> list[Span]:
    """Return the differences between `old` and `new`, located in the literal's `value`."""
    changes = [Span(a, b, new[c:d]) for tag, a, b, c, d in _opcodes(old, new) if tag != "equal"]
    if old in value:
        shift = value.index(old)
        return [Span(start + shift, stop + shift, text) for start, stop, text in changes]
    common = [(a, b, c - a) for tag, a, b, c, _ in _opcodes(old, value) if tag == "equal"]
    found = sum(len("".join(old[a:b].split())) for a, b, _ in common)
    if found < _MIN_SHARE_FOUND * len("".join(_FORMAT_FIELD.sub("", value).split())):
        raise CannotUpdate
    located = []
    for start, stop, text in changes:
        starts = [start + shift for a, b, shift in common if a <= start <= b]
        stops = [stop + shift for a, b, shift in common if a <= stop <= b]
        if not starts or not stops:
            raise CannotUpdate
        first, last = (starts[-1], stops[0]) if start < stop else (starts[0], starts[0])
        if value[first:last].split() != old[start:stop].split():
            raise CannotUpdate
        located.append(Span(first, last, text))
    return located


def _rewrite_piece(
    code: Code, pieces: Sequence[_Piece], index: int, replacements: Sequence[Span]
) -> Span:
    """Return the edit that makes the replacements, which are located in the piece's value."""
    piece = pieces[index]
    units = _replaced_units(piece, replacements)
    if not units and len(pieces) > 1:
        if index:
            return Span(pieces[index - 1].stop, piece.stop, "")
        if index + 1 < len(pieces):
            return Span(piece.start, piece.stop, f"{piece.prefix}{piece.quote * 2}")
    groups = [units]
    indent = code.source.text[code.line_start(code.line_at(piece.start)) : piece.start]
    has_one_line_each = all("\n" not in each.value[:-1] for each in pieces)
    if len(pieces) > 1 and has_one_line_each and pieces[0].value.endswith("\n"):
        groups = _split_after_newlines(units)
    separator = code.source.newline + re.sub(r"\S", " ", indent)
    return Span(piece.start, piece.stop, separator.join(_quoted(code, piece, g) for g in groups))


def _replaced_units(piece: _Piece, replacements: Sequence[Span]) -> list[_Unit]:
    """Return the piece's units after the replacements. A new unit has no source yet."""
    text_by_start = {start: text for start, _, text in replacements}
    removed = {position for start, stop, _ in replacements for position in range(start, stop)}
    units = []
    position = 0
    for unit in piece.units:
        if not unit.value:  # A backslash that continues the line.
            units.append(unit)
        for character in unit.value:
            units += [_Unit("", each) for each in text_by_start.get(position, "")]
            if position not in removed:
                units.append(unit if len(unit.value) == 1 else _Unit("", character))
            position += 1
    return units + [_Unit("", each) for each in text_by_start.get(position, "")]


def _split_after_newlines(units: Sequence[_Unit]) -> list[list[_Unit]]:
    lines: list[list[_Unit]] = [[]]
    for unit in units:
        lines[-1].append(unit)
        if unit.value == "\n":
            lines.append([])
    return [line for line in lines if line]


def _quoted(code: Code, piece: _Piece, units: Sequence[_Unit]) -> str:
    """Return the literal for these units, as much like the piece as their value allows."""
    value = "".join(unit.value for unit in units)
    prefix, quote = piece.prefix, piece.quote
    other_quote = '"' if quote == "'" else "'"
    is_first_quote = len(quote) == 1 and quote in value and quote not in piece.value
    if is_first_quote and other_quote not in value and not piece.is_formatted:
        quote = other_quote
    keeps_ascii = "b" in prefix.lower() or not code.source.encoding.startswith("utf-8")
    keeps_ascii |= any(
        re.match(r"\\[uUx]", u.source) and u.value.isprintable() and not u.value.isascii()
        for u in piece.units
    )

    def source_of(character: str, position: int) -> str:
        if character == "\n" and len(quote) == 3:
            return code.source.newline
        if character in "{}" and piece.is_formatted:
            return character * 2
        if character == quote[0]:
            would_close = value.startswith(quote, position) or position == len(value) - 1
            return f"\\{character}" if would_close else character
        if character in "'\"":
            return character
        return (ascii if keeps_ascii else repr)(character)[1:-1]

    positions = accumulate((len(unit.value) for unit in units), initial=0)
    escaped = [
        (unit, source_of(unit.value, at) if unit.value else "")
        for unit, at in zip(units, positions, strict=False)
    ]
    if piece.is_raw:
        is_plain = all(u.source or u.value == "\\" or "\\" not in text for u, text in escaped)
        if is_plain and not value.endswith("\\"):
            sources = [u.source or ("\\" if u.value == "\\" else text) for u, text in escaped]
            return f"{prefix}{quote}{''.join(sources)}{quote}"
        prefix = re.sub("[rR]", "", prefix)
    sources = []
    for unit, text in escaped:
        needs_escape = text.startswith("\\") and (piece.is_raw or unit.source == quote[0])
        sources.append(
            text
            if not unit.source or (needs_escape and unit.value != _PLACEHOLDER)
            else unit.source
        )
    return f"{prefix}{quote}{''.join(sources)}{quote}"
