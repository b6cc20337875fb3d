"""Approximate type inference for expressions, from observed values and from the code."""

import ast
import collections
from collections.abc import Iterable, Mapping

Types = frozenset[str]
"""Bare class names. Empty means unknown."""

UNKNOWN: Types = frozenset()
INT = frozenset({"int"})
BOOL = frozenset({"bool"})
STR = frozenset({"str"})
LIST = frozenset({"list"})
NONE = frozenset({"NoneType"})
NUMBER = frozenset({"int", "float", "Decimal", "Fraction"})
TEXT = frozenset({"str", "bytes", "bytearray"})
SEQUENCE = frozenset({"list", "tuple", "deque", "range"})
MAPPING = frozenset({"dict", "defaultdict", "OrderedDict", "Counter"})
SET = frozenset({"set", "frozenset"})
ITERATOR = frozenset(
    {"generator", "map", "filter", "zip", "dict_keys", "dict_values", "dict_items"}
)
CALLABLE = frozenset({"function", "method", "builtin_function_or_method", "type"})
MUTABLE = LIST | MAPPING | SET
SLICEABLE = TEXT | SEQUENCE
SIZED = SLICEABLE | MAPPING | SET
ITERABLE = SIZED | ITERATOR
BUILT_IN = NUMBER | BOOL | ITERABLE | NONE

_FAMILIES = (NUMBER, TEXT, SEQUENCE, MAPPING, SET, ITERATOR, CALLABLE)
_UNKNOWN_MATCH = 0.4  # The score of a value whose type is unknown.
_MISMATCH = 0.02  # Not 0, because the wrong type may be the bug.

CLASSES: dict[str, type] = {
    cls.__name__: cls
    for cls in (
        int,
        float,
        str,
        bytes,
        bytearray,
        list,
        tuple,
        dict,
        set,
        frozenset,
        collections.deque,
        collections.defaultdict,
        collections.OrderedDict,
        collections.Counter,
    )
}
_RESULT_TYPES = {
    name: frozenset({result})
    for result, names in {
        "int": "len ord round sum abs index find rfind count bit_length",
        "bool": "bool isinstance issubclass hasattr callable any all startswith endswith isdigit",
        "str": "repr chr format join strip lstrip rstrip lower upper replace decode group",
        "bytes": "encode",
        "list": "sorted split rsplit splitlines findall",
        "range": "range",
        "generator": "iter map filter zip enumerate reversed items keys values",
    }.items()
    for name in names.split()
} | {name: frozenset({name}) for name in CLASSES}
_TYPE_BY_NODE: dict[type, str] = {
    ast.List: "list",
    ast.ListComp: "list",
    ast.Tuple: "tuple",
    ast.Dict: "dict",
    ast.DictComp: "dict",
    ast.Set: "set",
    ast.SetComp: "set",
    ast.GeneratorExp: "generator",
    ast.JoinedStr: "str",
    ast.Compare: "bool",
    ast.Lambda: "function",
}
_EMPTY = {
    "int": "0",
    "float": "0",
    "bool": "False",
    "str": '""',
    "bytes": 'b""',
    "list": "[]",
    "tuple": "()",
    "dict": "{}",
    "set": "set()",
    "NoneType": "None",
}


def could_be(types: Types, wanted: Types) -> float:
    """Return the chance that a value has a wanted type: 1 or 0, or in between if unknown."""
    known = types - NONE
    if not known:
        return _UNKNOWN_MATCH
    return 0 if known.isdisjoint(wanted) else 1


def type_match(one: Types, other: Types) -> float:
    """Return how well a value of one type can replace a value of the other, up to 1."""
    one, other = one - NONE, other - NONE
    if not one or not other:
        return _UNKNOWN_MATCH
    if one & other:
        return 1
    if any(one & family and other & family for family in _FAMILIES):
        return 0.6
    return 0.1 if one & ITERABLE and other & ITERABLE else _MISMATCH


def empty_values(types: Types) -> list[str]:
    """Return the code for the empty or zero value of each type that has one."""
    return [text for name, text in _EMPTY.items() if name in types]


def callee_name(call: ast.Call) -> str:
    """Return `f` for `f(...)` or `x.f(...)`, and an empty string for any other call."""
    return getattr(call.func, "id", "") or getattr(call.func, "attr", "")


def dotted(node: ast.AST) -> str:
    """Return the text of a name or dotted name such as `a.b.c`; empty for any other node."""
    if isinstance(node, ast.Attribute):
        owner = dotted(node.value)
        return f"{owner}.{node.attr}" if owner else ""
    return node.id if isinstance(node, ast.Name) else ""


def infer(node: ast.AST, known: Mapping[str, Types]) -> Types:
    """Return the expression's types, given the types of variables and dotted names."""
    match node:
        case ast.Name() | ast.Attribute():
            return known.get(dotted(node), UNKNOWN)
        case ast.Constant():
            return frozenset({type(node.value).__name__})
        case ast.Call():
            return known.get(f"{callee_name(node)}()") or _RESULT_TYPES.get(
                callee_name(node), UNKNOWN
            )
        case ast.UnaryOp():
            return BOOL if isinstance(node.op, ast.Not) else infer(node.operand, known)
        case ast.BinOp():
            return _result_of(node, known)
        case ast.BoolOp():
            return UNKNOWN.union(*(infer(value, known) for value in node.values))
        case ast.IfExp():
            return infer(node.body, known) | infer(node.orelse, known)
        case ast.Subscript():
            whole = infer(node.value, known)
            if isinstance(node.slice, ast.Slice):
                return whole
            return whole & STR or known.get(_key(node), UNKNOWN)
    return frozenset({_TYPE_BY_NODE[type(node)]}) if type(node) in _TYPE_BY_NODE else UNKNOWN


def _key(node: ast.AST) -> str:
    """Return the key for the node's type: its dotted name, with `[]` for any subscript."""
    if isinstance(node, ast.Subscript) and not isinstance(node.slice, ast.Slice):
        container = _key(node.value)
        return f"{container}[]" if container else ""
    return dotted(node)


def _result_of(node: ast.BinOp, known: Mapping[str, Types]) -> Types:
    left, right = infer(node.left, known), infer(node.right, known)
    if isinstance(node.op, ast.Mult) and right & SLICEABLE:
        return right
    return left or right


def guess(nodes: Iterable[ast.AST], seen: Mapping[str, Types]) -> dict[str, Types]:
    """Return the `seen` types, plus guesses for the other variables that the nodes bind or use."""
    known = dict(seen)
    for node in nodes:
        for target, types in _type_hints(node, known):
            name = target.arg if isinstance(target, ast.arg) else _key(target)
            if name and types and name not in seen:
                known[name] = known.get(name, UNKNOWN) | types
    return known


def _type_hints(node: ast.AST, known: Mapping[str, Types]) -> list[tuple[ast.AST, Types]]:
    """Return the (target, types) pairs that the node implies, as `i + 1` implies an int."""
    match node:
        case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
            return [(t, infer(v, known)) for t, v in zip(targets, values, strict=False)]
        case ast.Assign(targets=[ast.Name() as target], value=ast.Subscript() as item) if (
            target.id in known
        ):
            return [(item, known[target.id])]
        case ast.Assign():
            return [(target, infer(node.value, known)) for target in node.targets]
        case ast.AugAssign():
            return [(node.target, infer(node.value, known) & (NUMBER | TEXT))]
        case ast.Compare(ops=[ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE()], comparators=[right]):
            return [(node.left, infer(right, known)), (right, infer(node.left, known))]
        case ast.AnnAssign(annotation=annotation) | ast.arg(annotation=ast.expr() as annotation):
            return [(getattr(node, "target", node), _annotated(annotation))]
        case ast.arguments():
            pairs = zip(reversed(node.args), reversed(node.defaults), strict=False)
            return [(parameter, infer(default, known)) for parameter, default in pairs]
        case ast.For(iter=ast.Call() as call) | ast.comprehension(iter=ast.Call() as call):
            counter = node.target.elts[0] if isinstance(node.target, ast.Tuple) else node.target
            return [(counter, INT)] if callee_name(call) in ("range", "enumerate") else []
        case ast.BinOp(op=ast.Add() | ast.Sub() | ast.FloorDiv(), right=ast.Constant(value=int())):
            return [(node.left, INT)]
    return []


def _annotated(annotation: ast.AST) -> Types:
    match annotation:
        case ast.BinOp():
            return _annotated(annotation.left) | _annotated(annotation.right)
        case ast.Subscript() if dotted(annotation.value).endswith("Optional"):
            return _annotated(annotation.slice) | NONE
        case ast.Subscript():
            return _annotated(annotation.value)
        case ast.Constant(value=None):
            return NONE
    return frozenset({dotted(annotation).rpartition(".")[2].lower()}) & BUILT_IN
