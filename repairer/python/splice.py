"""Updates a syntax tree after an edit by parsing only the statements that the edit touches."""

import ast
from collections.abc import Callable, Sequence
from copy import copy
from typing import Any, TypeVar

N = TypeVar("N", bound=ast.AST)

_BLOCK_FIELDS = ("body", "handlers", "orelse", "finalbody", "cases")


class Splice:
    """The replacement of `lines[start:stop]` by `text`."""

    def __init__(
        self,
        lines: Sequence[str],
        start: int,
        stop: int,
        text: str,
        parse: Callable[[str], ast.Module | None],
    ) -> None:
        self._lines = lines
        self._start = start
        self._stop = stop
        self._text = text
        self._parse = parse

    def apply(self, node: N) -> N | None:
        """Return the node as it is after the edit, or None if all of it has to be parsed again.

        The result shares its unchanged parts with `node`, so its line numbers mean nothing.
        """
        for name in _BLOCK_FIELDS:
            block = getattr(node, name, None)
            if isinstance(block, list) and block and (edited := self._edited_block(block)):
                result = copy(node)
                setattr(result, name, edited)
                return result
        return None

    def _edited_block(self, block: list[Any]) -> list[Any] | None:
        if self._start < _start_of(block[0]) or self._stop > _stop_of(block[-1]):
            return None
        first = sum(_stop_of(each) <= self._start for each in block)
        last = sum(_start_of(each) < self._stop for each in block)
        touched = block[first:last]
        if len(touched) == 1 and (edited := self.apply(touched[0])):
            return [*block[:first], edited, *block[last:]]
        margin = self._margin(block)
        if margin is None:
            return None
        start = min([self._start, *map(_start_of, touched)])
        stop = max([self._stop, *map(_stop_of, touched)])
        lines = (*self._lines[start : self._start], self._text, *self._lines[self._stop : stop])
        statements = self._statements("".join(lines), margin)
        return None if statements is None else [*block[:first], *statements, *block[last:]]

    def _margin(self, block: list[Any]) -> str | None:
        """Return the block's indentation, or None unless each statement begins a line with it."""
        if not isinstance(block[0], ast.stmt):
            return None
        margin = self._lines[block[0].lineno - 1][: block[0].col_offset]
        if not margin.isspace():
            return None
        for statement in block:
            start = _start_of(statement)
            opening = margin + ("@" if start < statement.lineno - 1 else "")
            line = self._lines[start]
            if statement.col_offset != len(margin) or not line.startswith(opening):
                return None
            if line.startswith("elif", len(margin)) or _is_continued(self._lines[start - 1]):
                return None
        return margin

    def _statements(self, text: str, margin: str) -> list[ast.stmt] | None:
        """Parse text that should be whole statements, indented by `margin`."""
        if _is_continued(text) or text[-1:] not in ("", "\n"):
            return None
        # With a `pass` on each side, the text can neither continue nor open another statement.
        match self._parse(f"if 1:\n{margin}pass\n{text}{margin}pass\n"):
            case ast.Module([ast.If(body=[_, *statements, _], orelse=[])]):
                return statements
        return None


def _start_of(node: Any) -> int:
    """Return the index of the node's first line, with its decorators."""
    if isinstance(node, ast.match_case):
        return node.pattern.lineno - 1
    decorators = getattr(node, "decorator_list", None)
    return int((decorators[0] if decorators else node).lineno) - 1


def _stop_of(node: Any) -> int:
    last: Any = node.body[-1] if isinstance(node, ast.match_case) else node
    return int(last.end_lineno)


def _is_continued(text: str) -> bool:
    return text.rstrip("\r\n").endswith("\\")
