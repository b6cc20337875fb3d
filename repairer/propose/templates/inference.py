"""Infers the type of an expression, from observed values and from the code."""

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
SLICEABLE = TEXT | SEQUENCE
SIZED = SLICEABLE | MAPPING | SET
ITERABLE = SIZED | ITERATOR
BUILT_IN = NUMBER | BOOL | ITERABLE | NONE

_FAMILIES = (NUMBER, TEXT, SEQUENCE, MAPPING, SET, ITERATOR, CALLABLE)
_MAYBE = 0.4  # The fit of a value whose type is unknown.
_MISFIT = 0.02  # Not 0: a wrong type may be the very fault.

CLASSES: dict[str, type] = {
    cls.__name__: cls
    for cls in (
        *(int, float, str, bytes, bytearray, list, tuple, dict, set, frozenset),
        *(collections.deque, collections.defaultdict, collections.OrderedDict, collections.Counter),
    )
}
_RESULTS = {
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
_DISPLAYS: dict[type, str] = {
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
_EMPTY = {"int": "0", "float": "0", "bool": "False", "str": '""', "bytes": 'b""', "list": "[]"}
_EMPTY |= {"tuple": "()", "dict": "{}", "set": "set()", "NoneType": "None"}


def could_be(types: Types, wanted: Types) -> float:
    """How well a value of these types serves where one of `wanted` is needed: 0 if it cannot."""
    known = types - NONE
    return _MAYBE if not known else 0 if known.isdisjoint(wanted) else 1


def fit(one: Types, other: Types) -> float:
    """How well a value of one type stands in for a value of the other."""
    one, other = one - NONE, other - NONE
    if not one or not other:
        return _MAYBE
    if one & other:
        return 1
    if any(one & family and other & family for family in _FAMILIES):
        return 0.6
    return 0.1 if one & ITERABLE and other & ITERABLE else _MISFIT


def empties(types: Types) -> list[str]:
    """The empty or zero value of each type that has one."""
    return [text for name, text in _EMPTY.items() if name in types]


def callee_name(call: ast.Call) -> str:
    return getattr(call.func, "id", "") or getattr(call.func, "attr", "")


def dotted(node: ast.AST) -> str:
    """`a.b.c` for such a chain of names, else empty."""
    if isinstance(node, ast.Attribute):
        return (owner := dotted(node.value)) and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def infer(node: ast.AST, known: Mapping[str, Types]) -> Types:
    """The expression's types, given those of variables and of dotted names."""
    match node:
        case ast.Name() | ast.Attribute():
            return known.get(dotted(node), UNKNOWN)
        case ast.Constant():
            return frozenset({type(node.value).__name__})
        case ast.Call():
            return known.get(f"{callee_name(node)}()") or _RESULTS.get(callee_name(node), UNKNOWN)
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
    return frozenset({_DISPLAYS[type(node)]}) if type(node) in _DISPLAYS else UNKNOWN


def _key(node: ast.AST) -> str:
    """A dotted name, with `[]` for any item of it."""
    if isinstance(node, ast.Subscript) and not isinstance(node.slice, ast.Slice):
        return (whole := _key(node.value)) and f"{whole}[]"
    return dotted(node)


def _result_of(node: ast.BinOp, known: Mapping[str, Types]) -> Types:
    left, right = infer(node.left, known), infer(node.right, known)
    if isinstance(node.op, ast.Mult) and right & SLICEABLE:
        return right
    return left or right


def guess(nodes: Iterable[ast.AST], seen: Mapping[str, Types]) -> dict[str, Types]:
    """The `seen` types, with guesses for the other variables that the nodes bind or use."""
    known = dict(seen)
    for node in nodes:
        for target, types in _hints(node, known):
            name = target.arg if isinstance(target, ast.arg) else _key(target)
            if name and types and name not in seen:
                known[name] = known.get(name, UNKNOWN) | types
    return known


def _hints(node: ast.AST, known: Mapping[str, Types]) -> list[tuple[ast.AST, Types]]:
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
