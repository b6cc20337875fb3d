"""Tokenises and parses syntax that is newer than the Python that runs repairer.

Each newer construct is overwritten with older syntax of the same width, so every node keeps its
true position and can be edited in the original text. The overwritten expressions are parsed
separately and put back into the tree.

What the tree cannot express goes into an extra field of the statement, `NEWER_SYNTAX`, so that code
which walks, dumps or hashes the tree misses nothing.

To support another construct, write a function that yields its `_Rewrite`, and add it to
`_CONSTRUCTS`. The function is given the index of a token that may begin the construct.
"""

import ast
import re
import sys
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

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
_OPENING, _CLOSING = ("(", "[", "{"), (")", "]", "}")

NEWER_SYNTAX = "newer_syntax"

Parser = Callable[[str], ast.Module]
"""The running Python's parser. Raises SyntaxError."""

_LINE_END = re.compile(r"\r\n?|\n")
_BEFORE_STATEMENT = ("\n", "\r", ";", ":")
_BEFORE_PATTERN = ("case", *_OPENING, ",", "|", ":", "=")
_Range = tuple[int, int]
_Position = tuple[int, int]  # A line and a column in bytes, as `ast` counts them.


class _Field(NamedTuple):
    """A replacement field. `start:stop` includes its braces."""

    start: int
    stop: int
    expression_stop: int
    conversion: str  # The letter after `!`, or empty.
    nested: tuple["_Field", ...]  # The fields in its format specification.


class _Token(NamedTuple):
    text: str
    start: int
    stop: int
    depth: int  # The brackets around it. A bracket does not count its own pair.
    fields: tuple[_Field, ...] | None = None  # Only for an f-string or a t-string.


def _tokenize(text: str, position: int = 0) -> Iterator[_Token]:
    """Yield the tokens, without comments and without line ends inside brackets.

    The standard `tokenize` module follows the running interpreter, so before 3.12 it cannot find
    the end of an f-string that contains its own kind of quote.

    Raises SyntaxError for an unterminated f-string.
    """
    depth = 0
    while match := _TOKEN.match(text, position):
        start, position = match.span()
        if match["template"]:
            is_raw = "r" in match["template"].lower()
            fields, position = _read_fields(text, position, match["quote"], is_raw)
            yield _Token(text[start:position], start, position, depth, fields)
        elif not match["skipped"] and not (depth and match[0] in "\r\n"):
            if match[0] in _CLOSING:
                depth -= 1
            yield _Token(match[0], start, position, depth)
            if match[0] in _OPENING:
                depth += 1


def _read_fields(
    text: str, position: int, end: str, is_raw: bool
) -> tuple[tuple[_Field, ...], int]:
    """Read literal text up to `end`. Return its fields, and the position after `end`."""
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


def _read_field(text: str, start: int, is_raw: bool) -> _Field:
    expression_stop, conversion, previous = None, "", ""
    for token in _tokenize(text, start):
        if previous == "!":
            conversion = token.text
        previous = token.text
        closes = token.depth == 0 and token.start > start
        if closes or (token.depth == 1 and token.text in ("=", "!", ":")):
            expression_stop = expression_stop or token.start
            if closes:
                return _Field(start, token.stop, expression_stop, conversion, ())
            if token.text == ":":
                nested, stop = _read_fields(text, token.stop, "}", is_raw)
                return _Field(start, stop, expression_stop, conversion, nested)
    raise SyntaxError("unterminated replacement field")


@dataclass(frozen=True)
class _Rewrite:
    """One newer construct, and the older syntax that overwrites it."""

    start: int
    stop: int
    older: str  # Replaces `start:stop`.
    expressions: Sequence[_Range] = ()  # Overwritten, and to be kept in the extra field.
    fields: Sequence[_Field] = ()  # Overwritten with `{0}`, to be put back in their f-string.
    is_handler_type: bool = False  # The range is to be put back as the type of its `except`.


def in_older_syntax(text: str, parser: Parser) -> str:
    """Return the text with each newer construct overwritten. Raises SyntaxError."""
    return _applied(text, _rewrites(text, parser))


def parse_newer(text: str, parser: Parser) -> ast.Module:
    """Return the tree of text that may use newer syntax. Raises SyntaxError or ValueError."""
    try:
        return parser(text)
    except SyntaxError:
        if not (rewrites := _rewrites(text, parser)):
            raise
    tree = parser(_applied(text, rewrites))
    _Restorer(text, parser, tree).restore(rewrites)
    return tree


def _rewrites(text: str, parser: Parser) -> list[_Rewrite]:
    """Return the rewrites in order, without any that lies inside another."""
    tokens = list(_tokenize(text))
    found: list[_Rewrite] = []
    for index, token in enumerate(tokens):
        if found and token.start < found[-1].stop:
            continue
        if token.fields is not None:
            found += _template_string(text, token, parser)
        for since, first_tokens, find in _CONSTRUCTS:
            if token.text in first_tokens and sys.version_info < since:
                found += find(text, tokens, index)
    return found


def _applied(text: str, rewrites: Sequence[_Rewrite]) -> str:
    pieces, position = [], 0
    for rewrite in rewrites:
        pieces += [text[position : rewrite.start], rewrite.older]
        position = rewrite.stop
    return "".join([*pieces, text[position:]])


def _padded(older: str, original: str) -> str:
    """Return `older` and then blanks, ending at the line and byte where `original` ends."""
    *earlier_lines, last_line = _LINE_END.split(original)
    width = len(last_line.encode())
    if earlier_lines:
        return older + "\\\n" * len(earlier_lines) + " " * width
    return older + " " * (width - len(older.encode()))


def _type_parameters(text: str, tokens: list[_Token], index: int) -> Iterator[_Rewrite]:
    """Remove the brackets from `def f[T: Bound = Default]`, and likewise after `class`."""
    if _word(tokens, index + 2) == "[":
        inside, closing = _bracketed(tokens, index + 2)
        start, stop = tokens[index + 2].start, tokens[closing].stop
        yield _Rewrite(start, stop, _padded("", text[start:stop]), _bounds_and_defaults(inside))


def _type_alias(text: str, tokens: list[_Token], index: int) -> Iterator[_Rewrite]:
    """Rewrite `type X[T] = value` as the assignment `()= X = value`, which binds only X."""
    is_named = _word(tokens, index + 1).isidentifier()
    if not (_starts_statement(tokens, index) and is_named):
        return
    after_name = index + 2
    if _word(tokens, after_name) == "[":
        after_name = _bracketed(tokens, after_name)[1] + 1
    if _word(tokens, after_name) == "=":
        yield _Rewrite(tokens[index].start, tokens[index].stop, "()= ")
        yield from _type_parameters(text, tokens, index)


def _unparenthesized_handler(text: str, tokens: list[_Token], index: int) -> Iterator[_Rewrite]:
    """Rewrite `except A, B:` as `except ():`."""
    first = index + 2 if _word(tokens, index + 1) == "*" else index + 1
    last = first
    while last < len(tokens) and (tokens[last].depth or tokens[last].text not in _BEFORE_STATEMENT):
        last += 1
    if any(token.text == "," and not token.depth for token in tokens[first:last]):
        start, stop = tokens[first].start, tokens[last - 1].stop
        yield _Rewrite(start, stop, _padded("()", text[start:stop]), is_handler_type=True)


def _lazy_import(text: str, tokens: list[_Token], index: int) -> Iterator[_Rewrite]:
    """Remove `lazy` from `lazy import x` and `lazy from x import y`."""
    keyword = _word(tokens, index + 1)
    if _starts_statement(tokens, index) and keyword in ("import", "from"):
        start, stop = tokens[index].start, tokens[index + 1].stop
        yield _Rewrite(start, stop, _padded(keyword, text[start:stop]))


def _unpacking_comprehension(text: str, tokens: list[_Token], index: int) -> Iterator[_Rewrite]:
    """Remove the stars from `[*xs for xs in rows]` and `{**d for d in dicts}`."""
    star = tokens[index]
    if _word(tokens, index - 1) in _OPENING:
        inside, _ = _bracketed(tokens, index - 1)
        if any(token.text == "for" and token.depth == star.depth for token in inside):
            yield _Rewrite(star.start, star.stop, _padded("", star.text))


def _positive_pattern(text: str, tokens: list[_Token], index: int) -> Iterator[_Rewrite]:
    """Rewrite `case +1:` as `case -1:`, which has the same shape."""
    if not _starts_statement(tokens, index):
        return
    signs: list[_Rewrite] = []
    for position in range(index + 1, len(tokens)):
        token = tokens[position]
        if not token.depth and token.text in ("if", ":"):
            yield from signs
        if not token.depth and token.text in ("if", "=", *_BEFORE_STATEMENT):
            return
        if token.text == "+" and _word(tokens, position - 1) in _BEFORE_PATTERN:
            signs.append(_Rewrite(token.start, token.stop, "-"))


_CONSTRUCTS = (
    ((3, 13), ("def", "class"), _type_parameters),  # 3.12 has them, but without defaults.
    ((3, 13), ("type",), _type_alias),
    ((3, 14), ("except",), _unparenthesized_handler),
    ((3, 15), ("lazy",), _lazy_import),
    ((3, 15), ("*", "**"), _unpacking_comprehension),
    ((3, 15), ("case",), _positive_pattern),
)


def _template_string(text: str, token: _Token, parser: Parser) -> Iterator[_Rewrite]:
    """Rewrite an f-string or t-string that the parser rejects as an f-string with plain fields."""
    try:
        parser(token.text)
    except SyntaxError:
        prefix = text[token.start : token.start + 2].replace("t", "f", 1).replace("T", "f", 1)
        pieces, position = [prefix], token.start + 2
        for field in token.fields or ():
            original = text[field.start : field.stop - 1]
            # A line may be continued in a format specification, but not in an expression.
            opening = "{0:" if _LINE_END.search(original) else "{0"
            pieces += [text[position : field.start], _padded(opening, original), "}"]
            position = field.stop
        older = "".join([*pieces, text[position : token.stop]])
        yield _Rewrite(token.start, token.stop, older, fields=token.fields or ())


def _word(tokens: list[_Token], index: int) -> str:
    return tokens[index].text if 0 <= index < len(tokens) else ""


def _starts_statement(tokens: list[_Token], index: int) -> bool:
    return not tokens[index].depth and _word(tokens, index - 1) in ("", *_BEFORE_STATEMENT)


def _bracketed(tokens: list[_Token], opening: int) -> tuple[list[_Token], int]:
    """Return the tokens inside a bracket, and the index of the token that closes it."""
    for index in range(opening + 1, len(tokens)):
        if tokens[index].text in _CLOSING and tokens[index].depth == tokens[opening].depth:
            return tokens[opening + 1 : index], index
    raise SyntaxError("unclosed bracket")


def _bounds_and_defaults(parameters: list[_Token]) -> list[_Range]:
    parts: list[list[_Token]] = []
    in_expression = False
    for token in parameters:
        if token.depth == parameters[0].depth and token.text in (",", ":", "="):
            in_expression = token.text != ","
            parts.append([])
        elif in_expression and (parts[-1] or token.text != "*"):  # As in `*Ts = *tuple[int]`.
            parts[-1].append(token)
    return [(part[0].start, part[-1].stop) for part in parts if part]


class _Restorer:
    """Puts what the rewrites overwrote back into the tree."""

    def __init__(self, text: str, parser: Parser, tree: ast.Module) -> None:
        self._text = text
        self._parser = parser
        self._tree = tree
        self._line_starts = [0, *(match.end() for match in _LINE_END.finditer(text))]

    def restore(self, rewrites: Sequence[_Rewrite]) -> None:
        # All are looked up first, since what is put back may hold f-strings of its own.
        placeholders = list(self._placeholders(rewrites))
        for rewrite in rewrites:
            owner = self._statement_at(self._position(rewrite.start))
            if rewrite.is_handler_type:
                owner.type = self._expression(rewrite.start, rewrite.stop)
            if NEWER_SYNTAX not in owner._fields:
                owner._fields = (*owner._fields, NEWER_SYNTAX)
                setattr(owner, NEWER_SYNTAX, [])
            kept = getattr(owner, NEWER_SYNTAX)
            kept.append(self._text[rewrite.start : rewrite.stop])
            kept += [self._expression(*span) for span in rewrite.expressions]
        fields = [field for rewrite in rewrites for field in rewrite.fields]
        for placeholder, field in zip(placeholders, fields, strict=True):
            self._fill(placeholder, field)

    def _placeholders(self, rewrites: Sequence[_Rewrite]) -> Iterator[ast.FormattedValue]:
        starts = [self._position(rewrite.start) for rewrite in rewrites if rewrite.fields]
        strings = (node for node in self._nodes if isinstance(node, ast.JoinedStr))
        for string in sorted(strings, key=_start):
            if any(_start(string) <= start < _stop(string) for start in starts):
                for part in string.values:
                    if isinstance(part, ast.FormattedValue) and _is_zero(part.value):
                        yield part

    def _fill(self, node: ast.FormattedValue, field: _Field) -> ast.FormattedValue:
        node.value = self._expression(field.start + 1, field.expression_stop)
        node.conversion = ord(field.conversion[0]) if field.conversion else -1
        node.format_spec = None
        if field.nested:
            blanks = [ast.copy_location(ast.FormattedValue(node, -1), node) for _ in field.nested]
            filled: list[ast.expr] = list(map(self._fill, blanks, field.nested))
            node.format_spec = ast.copy_location(ast.JoinedStr(filled), node)
        return node

    def _expression(self, start: int, stop: int) -> ast.expr:
        """Parse part of the text, giving its nodes their positions in the whole text."""
        text = self._text[start:stop]
        line, column = self._position(start)
        match parse_newer(f"(\n{' ' * column}{text}\n)", self._parser):
            case ast.Module([ast.Expr(node)]) if text.strip():
                includes_added_brackets = node.lineno == 1  # As a tuple does.
                ast.increment_lineno(node, line - 2)
                if includes_added_brackets:
                    node.lineno, node.col_offset = line, column
                    node.end_lineno, node.end_col_offset = self._position(stop)
                return node
        raise SyntaxError("not an expression")

    def _position(self, offset: int) -> _Position:
        line = bisect_right(self._line_starts, offset)
        return line, len(self._text[self._line_starts[line - 1] : offset].encode())

    def _statement_at(self, position: _Position) -> Any:
        """Return the innermost statement or `except` clause around the position."""
        index = bisect_right(self._statements, position, key=_start)
        return next(s for s in reversed(self._statements[:index]) if position < _stop(s))

    @cached_property
    def _nodes(self) -> list[ast.AST]:
        return list(ast.walk(self._tree))

    @cached_property
    def _statements(self) -> list[ast.AST]:
        found = (node for node in self._nodes if isinstance(node, ast.stmt | ast.ExceptHandler))
        return sorted(found, key=_start)


def _is_zero(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value == 0


def _start(node: Any) -> _Position:
    """Return the node's start position, which for a definition is that of its decorators."""
    first = min([node, *getattr(node, "decorator_list", ())], key=lambda each: each.lineno)
    return first.lineno, first.col_offset if first is node else 0


def _stop(node: Any) -> _Position:
    return node.end_lineno, node.end_col_offset
