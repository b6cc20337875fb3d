"""Text-level editing of parsed source: node positions, operator precedence and edits."""

import ast
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import accumulate, islice
from typing import Any, NamedTuple, TypeVar

from repairer.python.newer_syntax import NEWER_SYNTAX
from repairer.python.source import Source, parse, unparse

# Precedence levels, from the loosest binding to the tightest.
TUPLE, LAMBDA, CONDITIONAL, OR, AND, NOT, COMPARISON = range(7)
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
PRECEDENCE_BY_SYMBOL = {text: level for text, level in OPERATORS.values() if level != SIGN}

_PRECEDENCE_BY_NODE: dict[type[ast.AST], int] = {
    ast.Compare: COMPARISON,
    ast.IfExp: CONDITIONAL,
    ast.Lambda: LAMBDA,
    ast.Await: AWAIT,
    ast.NamedExpr: TUPLE,
    ast.Yield: TUPLE,
    ast.YieldFrom: TUPLE,
}

N = TypeVar("N", bound=ast.AST)
Statement = ast.stmt | ast.ExceptHandler

# Limits on what `Code.find_all` visits.
_MAX_CHILDREN = 200
_MAX_DEPTH = 50
_MAX_CACHED_CHARS = 200  # A tree takes hundreds of times as much memory as its text.
_BLOCKS = ("body", "orelse", "finalbody")
_SKIPPED_FIELDS = (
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


def symbol(operator: ast.AST) -> str:
    return OPERATORS[type(operator)][0]


def precedence(node: ast.AST, text: str) -> int:
    """Return the precedence level of an expression whose source is `text`."""
    if isinstance(node, ast.BinOp | ast.BoolOp | ast.UnaryOp):
        return OPERATORS[type(node.op)][1]
    if isinstance(node, ast.Tuple):
        bare = node.elts and (text[:1] != "(" or text[-1:] != ")" or _starts_at_first_item(node))
        return TUPLE if bare else ATOM
    return _PRECEDENCE_BY_NODE.get(type(node), ATOM)


def _starts_at_first_item(node: ast.Tuple) -> bool:
    return (node.elts[0].lineno, node.elts[0].col_offset) == (node.lineno, node.col_offset)


def required_precedence(node: ast.AST, parent: ast.AST) -> int:
    """Return the lowest precedence that can replace the node without parentheses."""
    match parent:
        case ast.BinOp(op=ast.Pow()):
            return AWAIT if node is parent.left else SIGN
        case ast.BinOp():
            level = OPERATORS[type(parent.op)][1]
            return level + 1 if node is parent.right else level  # These associate to the left.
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


class Code:
    """A parsed file, with each node's parent and position, and the file's formatting style.

    Instances are shared through `load_code`. Offsets count characters of the decoded text.
    """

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

    def edited(self, spans: Iterable["Span"]) -> bytes:
        """Return the file with these replacements, in its own encoding."""
        return self.source.encode(apply_spans(self.source.text, spans))

    def find_all(self, kind: type[N]) -> list[N]:
        """Return the file's nodes of exactly this class, in source order.

        Only the start of a very long table, block or chain is included. The rest is usually more of
        the same, and rules read these lists for every edit.
        """
        return self._by_type.get(kind, [])

    @cached_property
    def _by_type(self) -> dict[type, list[Any]]:
        by_type: dict[type, list[Any]] = defaultdict(list)
        pending: list[tuple[ast.AST, int]] = [(self.tree, 0)]
        while pending:
            node, depth = pending.pop()
            by_type[type(node)].append(node)
            limit = None if isinstance(node, ast.Module | ast.ClassDef) else _MAX_CHILDREN
            children = list(islice(ast.iter_child_nodes(node), limit)) if depth < _MAX_DEPTH else []
            pending += [(child, depth + 1) for child in reversed(children)]
        return by_type

    def line_start(self, line: int) -> int:
        return self._line_starts[min(line, len(self._line_starts)) - 1]

    def line_at(self, offset: int) -> int:
        return min(bisect_right(self._line_starts, offset), len(self.source.lines))

    def span(self, node: Any) -> tuple[int, int]:
        """Return the offsets at which the node's text starts and stops."""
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

    def single_line(self, node: ast.AST) -> str:
        """Return the node's text on one line, so that it can be copied elsewhere."""
        text = self.text(node)
        return (
            unparse(node) if "\n" in text or "\r" in text or not self.has_position(node) else text
        )

    def operand(self, node: ast.AST, at_least: int = ATOM) -> str:
        """Return the node's text, in parentheses if its precedence is below `at_least`."""
        text = self.text(node)
        return text if precedence(node, text) >= at_least else f"({text})"

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        """Yield the node's ancestors, innermost first."""
        while node in self.parent:
            node = self.parent[node]
            yield node

    def enclosing_f_string(self, node: ast.AST) -> ast.JoinedStr | None:
        """Return the outermost f-string around the node, if any."""
        return self._f_strings.get(node)

    @cached_property
    def _f_strings(self) -> dict[ast.AST, ast.JoinedStr]:
        outermost_last = reversed([n for n in ast.walk(self.tree) if isinstance(n, ast.JoinedStr)])
        return {n: top for top in outermost_last for n in ast.walk(top) if n is not top}

    def has_position(self, node: ast.AST) -> bool:
        """Return whether the node's position is reliable: before 3.12, not always in f-strings."""
        if self.enclosing_f_string(node) is None:
            return True
        if isinstance(self.parent.get(node), ast.JoinedStr) or isinstance(node, ast.JoinedStr):
            return False
        if not hasattr(node, "lineno"):
            return False
        found = expression(self.text(node))
        return found is not None and unparse(found) == unparse(node)

    def block(self, statement: ast.AST) -> list[ast.stmt]:
        """Return the block that contains the statement; empty for an `except` clause."""
        blocks = (getattr(self.parent[statement], name, []) for name in _BLOCKS)
        return next((block for block in blocks if statement in block), [])

    def lines_of(self, statement: Statement) -> list[str] | None:
        """Return the statement's lines, dedented; None if re-indenting could change a string."""
        indent = self.indent(statement)
        lines = self.source.lines[first_line(statement) - 1 : last_line(statement)]
        if len(lines) > 1 and any(_may_continue_a_string(line) for line in lines):
            return None
        return [line.rstrip("\r\n").removeprefix(indent) for line in lines]

    def indent(self, statement: Statement) -> str:
        line = self.source.lines[statement.lineno - 1]
        return line[: len(line) - len(line.lstrip(" \t\f"))].rpartition("\f")[2]

    def stands_alone(self, statement: Statement) -> bool:
        """Return whether the statement has its own lines, so that others can go around it."""
        start, stop = self.span(statement)
        before = self.source.text[self.line_start(statement.lineno) : start]
        after = self.source.text[stop : self.line_start(last_line(statement) + 1)].strip()
        is_elif = isinstance(statement, ast.If) and self.source.text.startswith("elif", start)
        is_clause = is_elif or isinstance(statement, ast.ExceptHandler)
        return not before.strip() and after[:1] in ("", "#") and not is_clause

    @cached_property
    def indent_unit(self) -> str:
        """One level of indentation."""
        found = re.search(r"^\w.*:[ \t]*\r?\n(?:\s*\n)?([ \t]+)\S", self.source.text, re.MULTILINE)
        return found[1] if found else "    "

    @cached_property
    def quote(self) -> str:
        """The quotation mark that the file uses most."""
        text = self.source.text.replace('"""', "")
        return "'" if text.count("'") > text.count('"') else '"'

    def literal(self, value: object) -> str:
        """Return the value as a literal, in this file's quote style and encoding."""
        text = repr(value) if self.source.encoding.startswith("utf-8") else ascii(value)
        return text.replace("'", '"') if self.quote == '"' and '"' not in text else text


@lru_cache(maxsize=16)
def load_code(source: Source) -> Code:
    return Code(source)


def expression(text: str) -> ast.expr | None:
    """Parse the text as one expression. Return None if it is not one."""
    return _cached_expression(text) if len(text) <= _MAX_CACHED_CHARS else _expression(text)


def _expression(text: str) -> ast.expr | None:
    match parse(text):
        case ast.Module(body=[ast.Expr(value=value)]):
            return value
    return None


_cached_expression = lru_cache(maxsize=4096)(_expression)


def first_line(statement: Statement) -> int:
    """Return the statement's first line, including its decorators."""
    decorators = getattr(statement, "decorator_list", [])
    return min([statement.lineno, *(decorator.lineno for decorator in decorators)])


def last_line(node: Statement | ast.expr) -> int:
    return node.end_lineno or node.lineno


def own_nodes(statement: ast.AST) -> list[ast.AST]:
    """Return the statement and the nodes that it evaluates, excluding blocks and annotations."""
    nodes = [statement]
    for node in nodes:
        for name, value in ast.iter_fields(node):
            if name in _SKIPPED_FIELDS or (name in _BLOCKS and node is statement):
                continue
            children = value if isinstance(value, list) else [value]
            nodes += [child for child in children if isinstance(child, ast.AST)]
    return nodes


def is_docstring(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _may_continue_a_string(line: str) -> bool:
    return '"""' in line or "'''" in line or line.rstrip("\r\n").endswith("\\")


class Span(NamedTuple):
    """A replacement for the characters `start:stop` of a file's text."""

    start: int
    stop: int
    text: str


def apply_spans(text: str, spans: Iterable[Span]) -> str:
    """Return the text with these replacements. Insertions at one offset keep their order."""
    in_order = sorted(spans, key=lambda span: span[:2])
    for start, stop, new in reversed(in_order):
        text = f"{text[:start]}{new}{text[stop:]}"
    return text


class Edit(NamedTuple):
    """One candidate change to a file, with its relative likelihood as `weight`."""

    spans: tuple[Span, ...]  # In order, and not overlapping.
    weight: float
    summary: str = ""  # By default, the first span's old and new text.

    def apply(self, text: str) -> str:
        """Return the file's text with this edit made."""
        return apply_spans(text, self.spans)
