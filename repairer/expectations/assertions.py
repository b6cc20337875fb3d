"""Finds the assertions that have an expected value, and instruments them to record mismatches."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from repairer.propose.templates.rewriting import Code, Span, apply_spans
from repairer_sandboxes.guest.requests import RECORDER_NAME


class Relation(Enum):
    """How an assertion compares its first operand with its second."""

    EQUAL = auto()
    EQUAL_IN_ANY_ORDER = auto()
    ALMOST_EQUAL = auto()
    # In these the first operand is the actual text, and the second is expected.
    CONTAINS = auto()
    STARTS_WITH = auto()
    ENDS_WITH = auto()
    MATCHES = auto()


_RELATION_BY_METHOD = {
    "assertEqual": Relation.EQUAL,
    "assertEquals": Relation.EQUAL,
    "assertDictEqual": Relation.EQUAL,
    "assertListEqual": Relation.EQUAL,
    "assertMultiLineEqual": Relation.EQUAL,
    "assertSequenceEqual": Relation.EQUAL,
    "assertSetEqual": Relation.EQUAL,
    "assertTupleEqual": Relation.EQUAL,
    "assertIs": Relation.EQUAL,
    "assert_equal": Relation.EQUAL,
    "eq_": Relation.EQUAL,
    "assertCountEqual": Relation.EQUAL_IN_ANY_ORDER,
    "assertAlmostEqual": Relation.ALMOST_EQUAL,
    "assertRegex": Relation.MATCHES,
}
_RELATION_BY_STRING_METHOD = {"startswith": Relation.STARTS_WITH, "endswith": Relation.ENDS_WITH}


@dataclass(frozen=True, eq=False)
class Assertion:
    """One comparison in a test."""

    path: str
    node: ast.expr  # A condition that must be true, or a call that raises if it fails.
    is_condition: bool
    relation: Relation
    operands: tuple[ast.expr | None, ast.expr]  # None is the message of the raised exception.


def callee_name(call: ast.Call) -> str:
    """Return the last name of the called function, or "" if it has none."""
    match call.func:
        case ast.Name(name) | ast.Attribute(attr=name):
            return name
    return ""


def argument(call: ast.Call, position: int | None, name: str) -> ast.expr | None:
    """Return the argument that is passed by this keyword, or else at this position."""
    for keyword in call.keywords:
        if keyword.arg == name:
            return keyword.value
    if position is None or not 0 <= position < len(call.args):
        return None
    if any(isinstance(each, ast.Starred) for each in call.args[: position + 1]):
        return None
    return call.args[position]


def find_assertions(path: str, code: Code) -> Iterator[Assertion]:
    """Yield the file's assertions whose expected value could be updated."""
    for node in ast.walk(code.tree):
        if isinstance(node, ast.Assert):
            yield from _in_condition(path, node.test)
        elif isinstance(node, ast.Call) and code.enclosing_f_string(node) is None:
            yield from _in_call(path, node)


def _in_condition(path: str, condition: ast.expr) -> Iterator[Assertion]:
    match condition:
        case ast.BoolOp(ast.And(), parts):
            for part in parts:
                yield from _in_condition(path, part)
        case ast.Compare(left, [ast.Eq() | ast.Is()], [right]):
            yield Assertion(path, condition, True, Relation.EQUAL, (left, right))
        case ast.Compare(part, [ast.In()], [whole]):
            yield Assertion(path, condition, True, Relation.CONTAINS, (whole, part))
        case ast.Call(ast.Attribute(whole, method), [part]) if not isinstance(part, ast.Starred):
            if relation := _RELATION_BY_STRING_METHOD.get(method):
                yield Assertion(path, condition, True, relation, (whole, part))


def _in_call(path: str, call: ast.Call) -> Iterator[Assertion]:
    name = callee_name(call)
    first, second = argument(call, 0, "first"), argument(call, 1, "second")
    if name == "assertTrue" and first:
        yield from _in_condition(path, first)
    elif name == "raises" and (pattern := argument(call, None, "match")):
        yield Assertion(path, call, False, Relation.MATCHES, (None, pattern))
    elif name in ("assertRaisesRegex", "assertRaisesRegexp") and second:
        yield Assertion(path, call, False, Relation.MATCHES, (None, second))
    elif name == "assertIn" and first and second:
        yield Assertion(path, call, False, Relation.CONTAINS, (second, first))
    elif name in _RELATION_BY_METHOD and first and second:
        yield Assertion(path, call, False, _RELATION_BY_METHOD[name], (first, second))


def instrument(code: Code, assertion_by_number: dict[int, Assertion]) -> str:
    """Return the file's text with these assertions wrapped in calls to the recorder.

    Every line keeps its number.
    """
    wrappers: list[tuple[ast.expr, str]] = []
    for number, assertion in assertion_by_number.items():
        if assertion.is_condition:
            wrappers.append((assertion.node, f"condition({number}"))
        else:
            assert isinstance(assertion.node, ast.Call)
            wrappers.append((assertion.node.func, f"call({number}"))
        for side, operand in enumerate(assertion.operands):
            if operand:
                wrappers.append((operand, f"operand({number}, {side}"))
    spans = []
    for node, call in wrappers:  # An outer wrapper comes first.
        start, stop = code.span(node)
        # A keyword may directly precede a string, as in `assert"a" in text`.
        space = " " if code.source.text[start - 1 : start].isalpha() else ""
        spans += [Span(start, start, f"{space}{RECORDER_NAME}.{call}, ("), Span(stop, stop, "))")]
    return apply_spans(code.source.text, spans)
