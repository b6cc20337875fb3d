"""Rules that change an operator, or the order or grouping of its operands."""

import ast
from itertools import combinations

from repairer.propose.templates import inference
from repairer.propose.templates.inference import could_be
from repairer.propose.templates.rewriting import (
    COMPARISON,
    PRECEDENCE_BY_SYMBOL,
    symbol,
)
from repairer.propose.templates.rule import Edits, rule
from repairer.propose.templates.site import Site

# For each operator, its possible replacements, the likeliest first.
_COMPARISONS = {
    "<": "<=,>,>=,!=,==",
    "<=": "<,>=,>,==,!=",
    ">": ">=,<,<=,!=,==",
    ">=": ">,<=,<,==,!=",
    "==": "!=,<=,>=,<,>,is,in",
    "!=": "==,<,>,<=,>=,is not,not in",
    "is": "is not,==",
    "is not": "is,!=",
    "in": "not in,==",
    "not in": "in,!=",
}
_ARITHMETIC = {
    "+": "- * |",
    "-": "+ // % * ^",
    "*": "+ ** // / -",
    "/": "// * % -",
    "//": "/ % * -",
    "%": "// / * &",
    "**": "* ^",
    "&": "| ^ %",
    "|": "& ^ +",
    "^": "& | **",
    "<<": ">> *",
    ">>": "<< //",
    "@": "*",
}


@rule(ast.Compare, frequency=0.2, precision=0.85)
def comparison(site: Site, node: ast.Compare) -> Edits:
    """Use another comparison operator: `a < b` → `a <= b`."""
    operands = [node.left, *node.comparators]
    for left, operator, right in zip(operands, node.ops, node.comparators, strict=False):
        old = symbol(operator)
        literal = any(isinstance(side, ast.Constant) for side in (left, right))
        for rank, new in enumerate(_COMPARISONS[old].split(","), 1):
            if site.text(right) == "None" and rank > 1:
                break
            if not (literal and new.startswith("is") and not old.startswith("is")):
                yield site.replace_operator(left, right, old, new, 0.6 / rank**1.5)


@rule(ast.Compare, frequency=0.03, precision=0.7)
def boundary(site: Site, node: ast.Compare) -> Edits:
    """Change both the operator and the number, as for a base case: `n == 0` → `n <= 1`."""
    match node:
        case ast.Compare(ops=[_], comparators=[ast.Constant(value=int(value))]):
            left = site.operand(node.left, COMPARISON + 1)
            for operator in ("<=", ">=", "==", ">", "<"):
                for number in (value + 1, value - 1):
                    weight = 0.2 if number >= 0 else 0.05
                    yield site.replace(node, f"{left} {operator} {number}", weight)


@rule((ast.BinOp, ast.AugAssign), frequency=0.08, precision=0.8)
def arithmetic(site: Site, node: ast.BinOp | ast.AugAssign) -> Edits:
    """Use another arithmetic or bitwise operator: `a + b` → `a - b`."""
    old = symbol(node.op)
    left = node.left if isinstance(node, ast.BinOp) else node.target
    if site.types(left) & inference.TEXT and isinstance(node, ast.BinOp):
        return
    for rank, new in enumerate(_ARITHMETIC[old].split(), 1):
        weight = 0.6 / rank**1.5
        if isinstance(node, ast.AugAssign):
            yield site.replace_operator(left, node.value, f"{old}=", f"{new}=", weight)
        elif PRECEDENCE_BY_SYMBOL[new] == PRECEDENCE_BY_SYMBOL[old]:
            yield site.replace_operator(left, node.right, old, new, weight)
        else:
            yield site.replace_operator(left, node.right, old, new, weight / 2)
            yield site.replace(node, _binary_text(site, left, new, node.right), weight / 2)


@rule((ast.Assign, ast.AugAssign), frequency=0.03, precision=0.8)
def accumulate(site: Site, node: ast.Assign | ast.AugAssign) -> Edits:
    """Update a variable instead of overwriting it, or the reverse: `a = b` ↔ `a += b`."""
    if isinstance(node, ast.AugAssign):
        yield site.replace_operator(node.target, node.value, f"{symbol(node.op)}=", "=", 0.7)
    elif len(node.targets) == 1 and not isinstance(target := node.targets[0], ast.Tuple | ast.List):
        if isinstance(target, ast.Name) and target.id not in site.variables():
            return
        types = site.types(target)
        for new, weight in (
            ("+=", could_be(types, inference.NUMBER | inference.SLICEABLE)),
            ("-=", could_be(types, inference.NUMBER) / 4),
            ("*=", could_be(types, inference.NUMBER) / 4),
            ("|=", could_be(types, inference.SET | inference.BOOL) / 2),
        ):
            yield site.replace_operator(target, node.value, "=", new, weight)


@rule(ast.BoolOp, frequency=0.06, precision=0.8)
def and_or(site: Site, node: ast.BoolOp) -> Edits:
    """Use the other boolean operator: `a and b` ↔ `a or b`."""
    old = symbol(node.op)
    for left, right in zip(node.values, node.values[1:], strict=False):
        yield site.replace_operator(left, right, old, "or" if old == "and" else "and", 1)


@rule(
    (ast.BinOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Tuple, ast.List, ast.Subscript),
    frequency=0.04,
    precision=0.8,
)
def swap_operands(site: Site, node: ast.expr) -> Edits:
    """Exchange two operands, items or indices: `a - b` → `b - a`, `m[i][j]` → `m[j][i]`."""
    match node:
        case ast.BinOp(op=ast.Add()):
            yield site.swap(node.left, node.right, could_be(site.types(node), inference.SLICEABLE))
        case ast.BinOp(
            op=ast.Sub() | ast.Div() | ast.FloorDiv() | ast.Mod() | ast.Pow() | ast.LShift()
        ):
            yield site.swap(
                node.left,
                node.right,
                could_be(site.types(node), inference.NUMBER | inference.SET),
            )
        case ast.Compare(ops=[ast.In() | ast.NotIn()]):
            yield site.swap(node.left, node.comparators[0], 0.1)
        case ast.Subscript(value=ast.Subscript(slice=row), slice=column):
            if not any(isinstance(index, ast.Slice | ast.Tuple) for index in (row, column)):
                yield site.swap(row, column, 1)
        case ast.IfExp():
            yield site.swap(node.body, node.orelse, 1)
        case ast.BoolOp(values=parts) | ast.Tuple(elts=parts) | ast.List(elts=parts) if (
            len(parts) <= 5
        ):
            for one, other in combinations(parts, 2):
                if not any(isinstance(part, ast.Starred | ast.Slice) for part in (one, other)):
                    yield site.swap(one, other, 0.5)


@rule((ast.BinOp, ast.UnaryOp, ast.IfExp), frequency=0.05, precision=0.65)
def drop_operand(site: Site, node: ast.BinOp | ast.UnaryOp | ast.IfExp) -> Edits:
    """Keep only one operand: `a + 1` → `a`, `-a` → `a`."""
    if isinstance(node, ast.BinOp):
        for kept, dropped in ((node.left, node.right), (node.right, node.left)):
            weight = 0.8 if isinstance(dropped, ast.Constant) else 0.3
            yield site.replace(
                node, site.text(kept), 0.05 if isinstance(kept, ast.Constant) else weight
            )
    elif isinstance(node, ast.IfExp):
        yield from (site.replace(node, site.text(kept), 0.2) for kept in (node.body, node.orelse))
    elif not isinstance(node.op, ast.Not):
        yield site.replace(node, site.text(node.operand), 0.5)


@rule((ast.BinOp, ast.BoolOp), frequency=0.02, precision=0.8)
def regroup(site: Site, node: ast.BinOp | ast.BoolOp) -> Edits:
    """Move the parentheses: `a + b * c` ↔ `(a + b) * c`."""
    if (outer := _operands(node)) is None:
        return
    left, operator, right = outer
    if (inner := _operands(left)) and (inner[1], operator) != ("+", "+"):
        tail = _binary_text(site, inner[2], operator, right)
        yield site.replace(node, _binary_text(site, inner[0], inner[1], (tail, operator)), 0.5)
    if inner := _operands(right):
        head = _binary_text(site, left, operator, inner[0])
        yield site.replace(node, _binary_text(site, (head, operator), inner[1], inner[2]), 0.5)


def _operands(node: ast.expr) -> tuple[ast.expr, str, ast.expr] | None:
    match node:
        case ast.BinOp(left=left, right=right) | ast.BoolOp(values=[left, right]):
            return left, symbol(node.op), right
    return None


_Operand = ast.expr | tuple[str, str]
"""A node, or new text with its outermost operator."""


def _binary_text(site: Site, left: _Operand, operator: str, right: _Operand) -> str:
    """Return the text `left operator right`, with parentheses where an operand needs them."""
    level = PRECEDENCE_BY_SYMBOL[operator]
    left_level = level + 1 if operator == "**" else level
    sides = []
    for side, at_least in ((left, left_level), (right, level + 1)):
        if isinstance(side, tuple):
            text, outer_operator = side
            sides.append(text if PRECEDENCE_BY_SYMBOL[outer_operator] >= at_least else f"({text})")
        else:
            sides.append(site.operand(side, at_least))
    return f" {operator} ".join(sides)
