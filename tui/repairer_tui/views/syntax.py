"""Syntax colours for a few lines out of a file."""

import re
from functools import lru_cache
from pathlib import PurePosixPath

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name, get_lexer_for_filename
from pygments.token import Token
from pygments.util import ClassNotFound
from rich.text import Text

from repairer.patch.patch import split_lines
from repairer_tui.text import escaped

# Colouring a whole file takes too long, and starting at any line may start inside a string.
_DEFINITION = re.compile(rb"\s*(async def|def|class) \w+ *[(:\[]")
_LOOK_BACK_LINES = 120
_MAX_CHARS = 30_000  # Longer code is shown without colours, so as not to delay key presses.

_STYLE_BY_TOKEN = (
    (Token.Comment, "muted"),
    (Token.String.Doc, "muted"),
    (Token.String, "literal"),
    (Token.Number, "warn"),
    (Token.Keyword.Constant, "warn"),
    (Token.Keyword, "accent"),
    (Token.Operator.Word, "accent"),
    (Token.Name.Function, "info"),
    (Token.Name.Class, "info"),
    (Token.Name.Decorator, "info"),
    (Token.Name.Builtin, "info"),
    (Token.Name.Tag, "info"),
)


def coloured(path: str, source: bytes, start: int, stop: int) -> list[Text]:
    """Return the lines `start:stop` of the source, counted from 0, with syntax colours."""
    lines = split_lines(source)
    above = range(min(start, len(lines) - 1), max(-1, start - _LOOK_BACK_LINES), -1)
    fallback = 0 if start < _LOOK_BACK_LINES else start
    first = next((i for i in above if _DEFINITION.match(lines[i])), fallback)
    code = "\n".join(
        escaped(line.decode(errors="backslashreplace").removesuffix("\n").removesuffix("\r"))
        for line in lines[first:stop]
    )
    return [line.copy() for line in _colour(path, code)[start - first : stop - first]]


@lru_cache(maxsize=256)
def _colour(path: str, code: str) -> list[Text]:
    lexer = _lexer(PurePosixPath(path).name)
    if lexer is None or len(code) > _MAX_CHARS:
        return [Text(line) for line in code.split("\n")]
    lines = [Text()]
    for _, token, value in lexer.get_tokens_unprocessed(code + "\n"):
        first, *rest = value.split("\n")
        style = _style(token)
        lines[-1].append(first, style)
        lines += [Text().append(part, style) for part in rest]
    return lines[:-1]


@lru_cache
def _style(token: tuple[str, ...]) -> str | None:
    return next((style for kind, style in _STYLE_BY_TOKEN if token[: len(kind)] == kind), None)


@lru_cache
def _lexer(name: str) -> Lexer | None:
    try:
        # Finding a lexer by file name scans every installed package for plug-ins.
        return get_lexer_by_name("python") if name.endswith(".py") else get_lexer_for_filename(name)
    except ClassNotFound:
        return None
