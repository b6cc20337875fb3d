"""When an expression needs parentheses."""

import ast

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
