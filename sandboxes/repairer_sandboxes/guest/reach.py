"""Whether an edit lies wholly on paths that a past execution never took."""

from __future__ import annotations

import ast
from typing import Any

_BLOCKS = ("body", "orelse", "finalbody", "handlers")
# The compiler may give these no line event, so their silence proves nothing.
_SILENT = (ast.Pass, ast.Global, ast.Nonlocal, ast.Break, ast.Continue, ast.AnnAssign)


def never_reached(old: list[Any], new: list[Any], ran: int) -> bool:
    """`old` and `new` are blocks of statements, and `ran` has a bit for each old line that ran."""
    for index, (before, after) in enumerate(zip(old, new)):
        if ast.dump(before) != ast.dump(after):
            if _unvisited(old[index:], ran):
                return True
            if not _differs_only_where_unreached(before, after, ran):
                return False
    return len(old) == len(new) or _unvisited(old[min(len(new), len(old) - 1) :], ran)


def _differs_only_where_unreached(old: Any, new: Any, ran: int) -> bool:
    if type(old) is not type(new) or _header(old) != _header(new):
        return False
    return all(
        never_reached(getattr(old, name, []), getattr(new, name, []), ran) for name in _BLOCKS
    )


def _header(statement: ast.AST) -> list[str]:
    fields = (value for name, value in ast.iter_fields(statement) if name not in _BLOCKS)
    parts = (part for value in fields for part in (value if isinstance(value, list) else [value]))
    return [ast.dump(part) if isinstance(part, ast.AST) else repr(part) for part in parts]


def _unvisited(statements: list[Any], ran: int) -> bool:
    if all(isinstance(s, _SILENT) or _is_constant(s) for s in statements):
        return False
    return not ran & ((2 << statements[-1].end_lineno) - (1 << statements[0].lineno))


def _is_constant(statement: ast.AST) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
