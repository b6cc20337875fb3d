"""A Python file as text and as a tree, with a way back to its exact bytes."""

import ast
import io
import re
import tokenize
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

from repairer.python.newer_syntax import in_older_syntax, parse_newer

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef

# Not str.splitlines, which also breaks at form feeds and Unicode separators.
LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")

# Code under repair is often odd, and `warnings.catch_warnings` is not thread-safe.
_FILENAME = "<under repair>"
warnings.filterwarnings("ignore", module=_FILENAME)


@dataclass(frozen=True, eq=False)
class Function:
    """A function or method that is not inside another function."""

    node: FunctionNode
    classes: tuple[str, ...]
    first_line: int  # Decorators included; counted from 1.
    last_line: int

    @property
    def qualname(self) -> str:
        return ".".join((*self.classes, self.node.name))


class Source:
    """Shared through `load_source`, so never change its tree."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        declared = _declared_encoding(data)
        self.misencoded = declared is None
        self.encoding = declared or "latin-1"  # Any bytes survive a round trip in Latin-1.
        self.text = data.decode(self.encoding)

    def encode(self, text: str) -> bytes:
        """Edited text in this file's encoding, with its BOM. Raises UnicodeEncodeError."""
        return text.encode(self.encoding)

    @cached_property
    def lines(self) -> list[str]:
        """Lines as Python counts them, with their endings."""
        return LINE.findall(self.text)

    @cached_property
    def newline(self) -> str:
        return "\r\n" if self.text.count("\r\n") * 2 > self.text.count("\n") else "\n"

    @cached_property
    def tree(self) -> ast.Module | None:
        """None if the file is broken, or uses syntax that `newer_syntax` does not know."""
        return parse(self.text)

    @cached_property
    def functions(self) -> tuple[Function, ...]:
        return tuple(_functions(self.tree, ())) if self.tree else ()

    def function_at(self, line: int) -> Function | None:
        return next((f for f in self.functions if f.first_line <= line <= f.last_line), None)


@lru_cache(maxsize=64)
def load_source(data: bytes) -> Source:
    return Source(data)


def parse(text: str) -> ast.Module | None:
    """Returns the tree, even for syntax newer than our own Python's; None if there is none."""
    try:
        return parse_newer(text, _parse_natively)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def without_newer_syntax(text: str) -> str:
    """Returns text with the same lines, in which only real mistakes fail to compile."""
    try:
        return in_older_syntax(text, _parse_natively)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return text


def unparse(node: ast.AST) -> str:
    """Returns the node as code, or `...` if our Python cannot write it.

    Before 3.12 it cannot write a backslash inside an f-string's field.
    """
    try:
        return ast.unparse(node)
    except ValueError:
        return "..."


def _parse_natively(text: str) -> ast.Module:
    return ast.parse(text, _FILENAME)


def _declared_encoding(data: bytes) -> str | None:
    """None if the bytes do not survive a round trip in it."""
    try:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
        if data.decode(encoding).encode(encoding) == data:
            return encoding
    except (SyntaxError, UnicodeError, LookupError):
        pass
    return None


def _functions(parent: ast.AST, classes: tuple[str, ...]) -> Iterator[Function]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, FunctionNode):
            first = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
            yield Function(node, classes, first, node.end_lineno or node.lineno)
        elif isinstance(node, ast.ClassDef):
            yield from _functions(node, (*classes, node.name))
        elif not isinstance(node, ast.expr):
            yield from _functions(node, classes)
