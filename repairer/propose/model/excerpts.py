"""Chooses the lines that stand for a definition when all of it would be too long."""

import ast
from collections.abc import Collection, Iterable
from itertools import chain

from repairer.propose.model.listing import size_of
from repairer.python.source import FunctionNode, Source, class_headings, docstring, heading, span

_WINDOW_LINES = 5  # On each side of a line that matters.
_SHORT_DOCSTRING_LINES = 4
_SHORT_IMPORT_LINES = 4


def excerpt(source: Source, node: ast.stmt, focus: Iterable[int], max_chars: int) -> set[int]:
    """Return the statement if it fits in `max_chars`, or else windows around `focus`, in order.

    A long docstring is left out, and the enclosing `class` lines are added.
    """
    whole = without_long_docstring(node)
    classes = class_headings(source, node.lineno)
    if size_of(source, whole) <= max_chars:
        return whole | classes
    lines = {node.lineno}
    inside = [line for line in focus if line in whole] or [node.lineno]
    # Add the windows first, and then as much of the rest as fits, from the top.
    for window in chain(map(around, inside), ([line] for line in sorted(whole))):
        wider = lines | whole.intersection(window)
        if len(wider) > len(lines) and size_of(source, wider) > max_chars:
            break
        lines = wider
    return lines | classes


def summary(source: Source, node: ast.stmt, names: Collection[str], max_chars: int) -> set[int]:
    """Return a definition that other code uses. Of a long one, the start or the parts named."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        return _import_lines(node, names)
    lines = without_long_docstring(node)
    if size_of(source, lines) > max_chars:
        if isinstance(node, FunctionNode | ast.ClassDef):
            lines = set(heading(node))
        else:
            lines = {node.lineno, *(rows_with_keys(node, names) or span(node)[:_WINDOW_LINES])}
    return lines | class_headings(source, node.lineno)


def without_long_docstring(node: ast.stmt) -> set[int]:
    """Return the statement's lines, with long docstrings cut down to their start and quotes."""
    return set(span(node)) - _long_docstring_lines(node)


def code_of_file(source: Source) -> set[int]:
    """Return a file's lines without long docstrings, or a long opening comment like a licence."""
    lines = set(range(1, len(source.lines) + 1))
    if source.tree is None or not source.tree.body:
        return lines
    body = source.tree.body
    statements = body[1:] if ast.get_docstring(source.tree) else body
    if statements and (start := span(statements[0]).start) > 2 * _SHORT_DOCSTRING_LINES:
        lines.difference_update(range(1, start))
    return lines.difference(*map(_long_docstring_lines, body))


def _long_docstring_lines(node: ast.stmt) -> set[int]:
    lines: set[int] = set()
    for each in (node, *(node.body if isinstance(node, ast.ClassDef) else ())):
        text = docstring(each) if isinstance(each, FunctionNode | ast.ClassDef) else range(0)
        if len(text) > _SHORT_DOCSTRING_LINES:
            lines.update(text[2:-1])
    return lines


def around(line: int) -> range:
    return range(line - _WINDOW_LINES, line + _WINDOW_LINES + 1)


def rows_with_keys(table: ast.stmt, keys: Collection[str]) -> list[int]:
    """Return the lines of the entries with these keys, if the statement assigns a dictionary."""
    value = getattr(table, "value", None)
    entries = zip(value.keys, value.values, strict=True) if isinstance(value, ast.Dict) else ()
    return [
        line
        for key, entry in entries
        if isinstance(key, ast.Constant) and key.value in keys
        for line in range(key.lineno, (entry.end_lineno or key.lineno) + 1)
    ]


def _import_lines(node: ast.Import | ast.ImportFrom, used: Collection[str]) -> set[int]:
    """Return the statement's lines. A long list of names is cut down to those that are used."""
    lines = span(node)
    if len(lines) <= _SHORT_IMPORT_LINES:
        return set(lines)
    wanted = (alias for alias in node.names if (alias.asname or alias.name) in used)
    return {lines[0], *(alias.lineno for alias in wanted), lines[-1]}
