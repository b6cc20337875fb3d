"""Rewrites parsed source as text: node positions, operator precedence and edits."""

import ast
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import accumulate, islice
from typing import Any, NamedTuple, TypeVar

from repairer.python.newer_syntax import NEWER_SYNTAX
from repairer.python.source import Source, parse, unparse

TUPLE, LAMBDA, CHOICE, OR, AND, NOT, COMPARISON = range(7)
BIT_OR, BIT_XOR, BIT_AND, SHIFT, SUM, PRODUCT, SIGN, POWER, AWAIT, ATOM = range(7, 17)

OPERATORS: dict[type[ast.AST], tuple[str, int]] = {
    ast.Or: ("or", OR),
    ast.And: ("and", AND),
    ast.Not: ("not", NOT),
    ast.Eq: ("==", COMPARISON),
    ast.NotEq: ("!=", COMPARISON),
    ast.Lt: ("<", COMPARISON),
    ast.LtE: ("<=", COMPARISON),
    ast.Gt: (">", COMPARISON),
    ast.GtE: (">=", COMPARISON),
    ast.Is: ("is", COMPARISON),
    ast.IsNot: ("is not", COMPARISON),
    ast.In: ("in", COMPARISON),
    ast.NotIn: ("not in", COMPARISON),
    ast.BitOr: ("|", BIT_OR),
    ast.BitXor: ("^", BIT_XOR),
    ast.BitAnd: ("&", BIT_AND),
    ast.LShift: ("<<", SHIFT),
    ast.RShift: (">>", SHIFT),
    ast.Add: ("+", SUM),
    ast.Sub: ("-", SUM),
    ast.Mult: ("*", PRODUCT),
    ast.MatMult: ("@", PRODUCT),
    ast.Div: ("/", PRODUCT),
    ast.FloorDiv: ("//", PRODUCT),
    ast.Mod: ("%", PRODUCT),
    ast.UAdd: ("+", SIGN),
    ast.USub: ("-", SIGN),
    ast.Invert: ("~", SIGN),
    ast.Pow: ("**", POWER),
}
LEVEL_BY_SYMBOL = {text: level for text, level in OPERATORS.values() if level != SIGN}

_LEVELS: dict[type[ast.AST], int] = {
    ast.Compare: COMPARISON,
    ast.IfExp: CHOICE,
    ast.Lambda: LAMBDA,
    ast.Await: AWAIT,
    ast.NamedExpr: TUPLE,
    ast.Yield: TUPLE,
    ast.YieldFrom: TUPLE,
}

N = TypeVar("N", bound=ast.AST)
Statement = ast.stmt | ast.ExceptHandler

_MOST_CHILDREN, _DEEPEST = 200, 50  # How much of one node `Code.every` takes in.
_LONGEST_CACHED = 200  # Characters. A tree takes hundreds of times its text's memory.
_BLOCKS = ("body", "orelse", "finalbody")
_NOT_RUN = (
    "annotation",
    "returns",
    "type_params",
    "cases",
    "handlers",
    "ctx",
    "op",
    "ops",
    NEWER_SYNTAX,
)


# When an expression needs parentheses.


def symbol(operator: ast.AST) -> str:
    return OPERATORS[type(operator)][0]


def level(node: ast.AST, text: str) -> int:
    """How tightly the expression, written as `text`, holds together."""
    if isinstance(node, ast.BinOp | ast.BoolOp | ast.UnaryOp):
        return OPERATORS[type(node.op)][1]
    if isinstance(node, ast.Tuple):
        bare = node.elts and (text[:1] != "(" or text[-1:] != ")" or _starts_with(node))
        return TUPLE if bare else ATOM
    return _LEVELS.get(type(node), ATOM)


def _starts_with(node: ast.Tuple) -> bool:
    return (node.elts[0].lineno, node.elts[0].col_offset) == (node.lineno, node.col_offset)


def needed(node: ast.AST, parent: ast.AST) -> int:
    """The lowest level that may stand in the node's place without parentheses."""
    match parent:
        case ast.BinOp(op=ast.Pow()):
            return AWAIT if node is parent.left else SIGN
        case ast.BinOp():
            return OPERATORS[type(parent.op)][1] + (node is parent.right)
        case ast.BoolOp() | ast.UnaryOp():
            return OPERATORS[type(parent.op)][1]
        case ast.Compare() | ast.Starred():
            return BIT_OR
        case ast.Dict():
            pairs = zip(parent.keys, parent.values, strict=True)
            return BIT_OR if any(not key and value is node for key, value in pairs) else LAMBDA
        case ast.Attribute() | ast.Await():
            return ATOM
        case ast.Subscript():
            return ATOM if node is parent.value else TUPLE
        case ast.Call():
            return ATOM if node is parent.func else LAMBDA
        case ast.IfExp():
            return LAMBDA if node is parent.orelse else OR
        case ast.comprehension() | ast.FormattedValue():
            return TUPLE if node is getattr(parent, "target", None) else OR
        case ast.Assign() | ast.AugAssign() | ast.Return() | ast.Expr() | ast.For() | ast.Yield():
            return TUPLE
    return LAMBDA


# A parsed file as the rules see it: where each node's text is, and the file's habits.


class Code:
    """Shared through `load_code`. Offsets count characters of the decoded text."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.tree = source.tree or ast.Module([], [])
        self._line_starts = [0, *accumulate(map(len, source.lines))]
        self.parent: dict[ast.AST, ast.AST] = {}
        pending: list[ast.AST] = [self.tree]
        while pending:
            node = pending.pop()
            for child in reversed(list(ast.iter_child_nodes(node))):
                if child._fields or isinstance(child, ast.stmt):
                    self.parent[child] = node
                    pending.append(child)

    def every(self, kind: type[N]) -> list[N]:
        """The file's nodes of exactly this class, in order, as material for edits.

        Of a very long table, block or chain, only the beginning counts: the rest is more of the
        same, and rules read these lists for every edit.
        """
        return self._by_type.get(kind, [])

    @cached_property
    def _by_type(self) -> dict[type, list[Any]]:
        by_type: dict[type, list[Any]] = defaultdict(list)
        pending: list[tuple[ast.AST, int]] = [(self.tree, 0)]
        while pending:
            node, depth = pending.pop()
            by_type[type(node)].append(node)
            most = None if isinstance(node, ast.Module | ast.ClassDef) else _MOST_CHILDREN
            children = list(islice(ast.iter_child_nodes(node), most)) if depth < _DEEPEST else []
            pending += [(child, depth + 1) for child in reversed(children)]
        return by_type

    def line_start(self, line: int) -> int:
        return self._line_starts[min(line, len(self._line_starts)) - 1]

    def line_at(self, offset: int) -> int:
        return min(bisect_right(self._line_starts, offset), len(self.source.lines))

    def span(self, node: Any) -> tuple[int, int]:
        start = self._offset(node.lineno, node.col_offset)
        return start, self._offset(node.end_lineno, node.end_col_offset)

    def _offset(self, line: int, byte_column: int) -> int:
        text = self.source.lines[min(line, len(self.source.lines)) - 1]
        if not text.isascii():
            byte_column = len(text.encode()[:byte_column].decode(errors="ignore"))
        return self.line_start(line) + byte_column

    def text(self, node: ast.AST) -> str:
        start, stop = self.span(node)
        return self.source.text[start:stop]

    def flat(self, node: ast.AST) -> str:
        """The node's text on one line, fit to be copied elsewhere."""
        text = self.text(node)
        return unparse(node) if "\n" in text or "\r" in text or not self.placed(node) else text

    def operand(self, node: ast.AST, at_least: int = ATOM) -> str:
        """The node's text, in parentheses if it holds together less tightly than `at_least`."""
        text = self.text(node)
        return text if level(node, text) >= at_least else f"({text})"

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parent:
            node = self.parent[node]
            yield node

    def f_string(self, node: ast.AST) -> ast.JoinedStr | None:
        """The outermost f-string around the node."""
        return self._f_strings.get(node)

    @cached_property
    def _f_strings(self) -> dict[ast.AST, ast.JoinedStr]:
        outermost_last = reversed([n for n in ast.walk(self.tree) if isinstance(n, ast.JoinedStr)])
        return {n: top for top in outermost_last for n in ast.walk(top) if n is not top}

    def placed(self, node: ast.AST) -> bool:
        """Whether the node's position is true. Before Python 3.12 many in f-strings are not."""
        if self.f_string(node) is None:
            return True
        if isinstance(self.parent.get(node), ast.JoinedStr) or isinstance(node, ast.JoinedStr):
            return False
        if not hasattr(node, "lineno"):
            return False
        found = expression(self.text(node))
        return found is not None and unparse(found) == unparse(node)

    def block(self, statement: ast.AST) -> list[ast.stmt]:
        """The statement with its neighbours; empty for an `except` clause."""
        blocks = (getattr(self.parent[statement], name, []) for name in _BLOCKS)
        return next((block for block in blocks if statement in block), [])

    def lines_of(self, statement: Statement) -> list[str] | None:
        """Its lines without its indentation; None if moving them would change a string."""
        indent = self.indent(statement)
        lines = self.source.lines[first_line(statement) - 1 : last_line(statement)]
        if len(lines) > 1 and any(_breaks_a_string(line) for line in lines):
            return None
        return [line.rstrip("\r\n").removeprefix(indent) for line in lines]

    def indent(self, statement: Statement) -> str:
        line = self.source.lines[statement.lineno - 1]
        return line[: len(line) - len(line.lstrip(" \t\f"))].rpartition("\f")[2]

    def stands_alone(self, statement: Statement) -> bool:
        """Whether it has its lines to itself, so that whole lines can go before and after it."""
        start, stop = self.span(statement)
        before = self.source.text[self.line_start(statement.lineno) : start]
        after = self.source.text[stop : self.line_start(last_line(statement) + 1)].strip()
        is_elif = isinstance(statement, ast.If) and self.source.text.startswith("elif", start)
        is_clause = is_elif or isinstance(statement, ast.ExceptHandler)
        return not before.strip() and after[:1] in ("", "#") and not is_clause

    @cached_property
    def step(self) -> str:
        """One level of indentation."""
        found = re.search(r"^\w.*:[ \t]*\r?\n(?:\s*\n)?([ \t]+)\S", self.source.text, re.MULTILINE)
        return found[1] if found else "    "

    @cached_property
    def quote(self) -> str:
        text = self.source.text.replace('"""', "")
        return "'" if text.count("'") > text.count('"') else '"'

    def literal(self, value: object) -> str:
        """The value as this file would write it."""
        text = repr(value) if self.source.encoding.startswith("utf-8") else ascii(value)
        return text.replace("'", '"') if self.quote == '"' and '"' not in text else text


@lru_cache(maxsize=16)
def load_code(source: Source) -> Code:
    return Code(source)


def expression(text: str) -> ast.expr | None:
    """The expression that the text is, if it is one when it stands alone."""
    return _cached_expression(text) if len(text) <= _LONGEST_CACHED else _expression(text)


def _expression(text: str) -> ast.expr | None:
    match parse(text):
        case ast.Module(body=[ast.Expr(value=value)]):
            return value
    return None


_cached_expression = lru_cache(maxsize=4096)(_expression)


def first_line(statement: Statement) -> int:
    decorators = getattr(statement, "decorator_list", [])
    return min([statement.lineno, *(decorator.lineno for decorator in decorators)])


def last_line(node: Statement | ast.expr) -> int:
    return node.end_lineno or node.lineno


def own_nodes(statement: ast.AST) -> list[ast.AST]:
    """The statement and what it evaluates, without its blocks and annotations."""
    nodes = [statement]
    for node in nodes:
        for name, value in ast.iter_fields(node):
            if name in _NOT_RUN or (name in _BLOCKS and node is statement):
                continue
            children = value if isinstance(value, list) else [value]
            nodes += [child for child in children if isinstance(child, ast.AST)]
    return nodes


def is_docstring(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _breaks_a_string(line: str) -> bool:
    return '"""' in line or "'''" in line or line.rstrip("\r\n").endswith("\\")


class Span(NamedTuple):
    """Replaces the characters `start:stop` of a file's text."""

    start: int
    stop: int
    text: str


class Edit(NamedTuple):
    spans: tuple[Span, ...]  # In order, and not overlapping.
    weight: float
    summary: str = ""  # By default, the first span's old and new text.

    def applied(self, text: str) -> str:
        for start, stop, new in reversed(self.spans):
            text = f"{text[:start]}{new}{text[stop:]}"
        return text
