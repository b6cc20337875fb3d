"""Reads what test code asserts, in one form for `assert`, unittest, pytest and doctests."""

import ast
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from repairer.guard.inline_tests import Example
from repairer.python.source import unparse
from repairer_sandboxes.parsing import parse_expression


class Relation(Enum):
    """What an assertion says of its subject."""

    EQUAL = auto()
    RAISES = auto()  # Or warns.
    HELPER = auto()  # A call to a function that asserts.
    DIFFERENT = auto()
    ABOVE = auto()
    BELOW = auto()
    ONE_OF = auto()
    NONE_OF = auto()
    CONTAINS = auto()
    LACKS = auto()
    TRUE = auto()
    FALSE = auto()
    EITHER = auto()  # As in `assert a or b`.

    @property
    def is_exact(self) -> bool:
        """Whether it allows only one result."""
        return self in (Relation.EQUAL, Relation.RAISES, Relation.HELPER)

    @property
    def opposite(self) -> "Relation | None":
        return _OPPOSITES.get(self)


_PAIRS = {
    Relation.EQUAL: Relation.DIFFERENT,
    Relation.ABOVE: Relation.BELOW,
    Relation.ONE_OF: Relation.NONE_OF,
    Relation.CONTAINS: Relation.LACKS,
    Relation.TRUE: Relation.FALSE,
}
_OPPOSITES = _PAIRS | {second: first for first, second in _PAIRS.items()}

_RELATION_BY_OPERATOR = {
    **dict.fromkeys((ast.Eq, ast.Is), Relation.EQUAL),
    **dict.fromkeys((ast.NotEq, ast.IsNot), Relation.DIFFERENT),
    **dict.fromkeys((ast.Gt, ast.GtE), Relation.ABOVE),
    **dict.fromkeys((ast.Lt, ast.LtE), Relation.BELOW),
    ast.In: Relation.ONE_OF,
    ast.NotIn: Relation.NONE_OF,
}
# The same relation, when the subject is on the right.
_MIRRORED = {
    Relation.ABOVE: Relation.BELOW,
    Relation.BELOW: Relation.ABOVE,
    Relation.ONE_OF: Relation.CONTAINS,
    Relation.NONE_OF: Relation.LACKS,
}
# unittest's methods, as the expression that they assert.
_EXPRESSION_BY_METHOD = {
    "assertTrue": "{0}",
    "assertFalse": "not {0}",
    "assertIsNone": "{0} is None",
    "assertIsNotNone": "{0} is not None",
    "assertIs": "{0} is {1}",
    "assertIsNot": "{0} is not {1}",
    "assertNotEqual": "{0} != {1}",
    "assertNotEquals": "{0} != {1}",
    "assertNotAlmostEqual": "{0} != {1}",
    "assertIn": "{0} in {1}",
    "assertNotIn": "{0} not in {1}",
    "assertGreater": "{0} > {1}",
    "assertGreaterEqual": "{0} >= {1}",
    "assertLess": "{0} < {1}",
    "assertLessEqual": "{0} <= {1}",
    "assertIsInstance": "isinstance({0}, {1})",
    "assertNotIsInstance": "not isinstance({0}, {1})",
    "assertRegex": "re.search({1}, {0})",
    "assertNotRegex": "not re.search({1}, {0})",
}
_EQUALITY = re.compile(r"assert\w*[eE]quals?|assert_allclose")
_APPROXIMATE = re.compile(r"approx|isclose|\w*allclose|\w*[aA]lmost_?[eE]quals?")
_EXPECTS_ERROR = re.compile(r"raises|warns|deprecated_call|assert_?(raises|warns)\w*", re.I)
_ASSERTS = re.compile(r"_?assert\w*|fail")
_TOLERANCES = frozenset({"abs", "rel", "abs_tol", "rel_tol", "atol", "rtol", "delta"})
_DECIMAL_PLACES = frozenset({"places", "decimal"})
_USUAL_TOLERANCE = 1e-6
_CATCHES_FAILURES = re.compile(r"\b(AssertionError|(Base)?Exception)\b")


@dataclass(frozen=True)
class Assertion:
    """One claim about one value. Two are equal if they claim the same, however they are written."""

    subject: str
    relation: Relation
    expected: str = ""
    tolerance: float = 0.0
    pattern: str = ""  # What an expected exception's message has to match.
    conditions: int = 0  # How many conditions can keep it from running.
    is_swallowed: bool = False  # Its failure would be caught.
    code: str = field(default="", compare=False)
    line: int = field(default=0, compare=False)


def assertions_in(body: Sequence[ast.stmt], helpers: Collection[str] = ()) -> list[Assertion]:
    """Return the assertions that can fail. `helpers` names the functions that assert."""
    return list(_in_block(body, helpers))


def doctest_assertion(example: Example, line: int) -> Assertion:
    """Return the claim that a doctest example makes."""
    source = [text for text in example if text.startswith((">>>", "... "))]
    wanted = "\n".join(text for text in example if text not in source)
    subject = "\n".join(text[4:].partition("# doctest:")[0].rstrip() for text in source)
    relation = Relation.RAISES if wanted.startswith("Traceback") else Relation.EQUAL
    if relation is Relation.RAISES:
        wanted = wanted.rpartition("\n")[2]
    return Assertion(subject, relation, wanted, code="\n".join(example), line=line)


def silenced_statements(roots: Sequence[ast.AST]) -> Iterator[ast.stmt]:
    """Yield the statements from which some exception is caught, without the test failing."""
    for node in (node for root in roots for node in ast.walk(root)):
        match node:
            case ast.Try(body, handlers) if not all(map(_fails, handlers)):
                yield from body
            case ast.With([ast.withitem(ast.Call() as call)], body):
                yield from body if called_name(call) == "suppress" else ()


def called_name(call: ast.Call) -> str:
    """Return the last part of the name that is called, or "" if it is not a name."""
    return getattr(call.func, "attr", "") or getattr(call.func, "id", "")


def _in_block(block: Sequence[ast.stmt], helpers: Collection[str]) -> Iterator[Assertion]:
    early_exits = 0
    for statement in block:
        for found in _in_statement(statement, helpers):
            yield replace(found, conditions=found.conditions + early_exits)
        if isinstance(statement, ast.Return | ast.Continue | ast.Break):
            return
        if isinstance(statement, ast.If):
            early_exits += isinstance(statement.body[-1], ast.Return | ast.Continue | ast.Break)


def _in_statement(statement: ast.stmt, helpers: Collection[str]) -> Iterator[Assertion]:
    match statement:
        case ast.Assert(test):
            yield from _located(_claims(test), statement)
        case ast.If(test, [ast.Expr(ast.Call() as call)], []) if called_name(call) == "fail":
            yield from _located(_claims(_negated(test)), statement)
        case ast.If(_, body, orelse):
            branches = [list(_in_block(block, helpers)) for block in (body, orelse)]
            is_optional = not all(branches)  # With an assertion in each, one always runs.
            for found in (*branches[0], *branches[1]):
                yield replace(found, conditions=found.conditions + is_optional)
        case ast.Try(body, handlers, orelse, finalbody):
            swallows = any(map(_swallows_failures, handlers))
            yield from _swallowed_if(swallows, _in_block(body, helpers))
            for block in (*(handler.body for handler in handlers), orelse, finalbody):
                yield from _in_block(block, helpers)
        case ast.With(items, body) | ast.AsyncWith(items, body):
            calls = [item.context_expr for item in items if isinstance(item.context_expr, ast.Call)]
            for call in calls:
                yield from _located(_call_claims(call, helpers, body), call)
            yield from _swallowed_if(
                any(map(_suppresses_failures, calls)), _in_block(body, helpers)
            )
        case (
            ast.Expr(ast.Call() as call)
            | ast.Expr(ast.Await(ast.Call() as call))
            | ast.Assign(_, ast.Call() as call)
            | ast.Return(ast.Call() as call)
        ):
            yield from _located(_call_claims(call, helpers, []), call)
        case _:  # Loops, nested definitions, and the cases of a `match`.
            for part in ("body", "orelse", "cases"):
                yield from _in_block(getattr(statement, part, ()), helpers)


def _negated(test: ast.expr) -> ast.expr:
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return test.operand
    return ast.UnaryOp(ast.Not(), test)


def _located(claims: Iterator[Assertion], node: ast.stmt | ast.expr) -> Iterator[Assertion]:
    return (replace(claim, code=unparse(node), line=node.lineno) for claim in claims)


def _swallowed_if(swallows: bool, assertions: Iterator[Assertion]) -> Iterator[Assertion]:
    return (replace(found, is_swallowed=found.is_swallowed or swallows) for found in assertions)


def _swallows_failures(handler: ast.ExceptHandler) -> bool:
    catches = handler.type is None or _CATCHES_FAILURES.search(unparse(handler.type))
    return bool(catches) and not _fails(handler)


def _fails(handler: ast.ExceptHandler) -> bool:
    raises = any(isinstance(node, ast.Raise) for node in ast.walk(handler))
    return raises or bool(assertions_in(handler.body))


def _suppresses_failures(call: ast.Call) -> bool:
    name, caught = called_name(call), " ".join(map(unparse, call.args))
    if _EXPECTS_ERROR.fullmatch(name):
        return "AssertionError" in caught
    return name == "suppress" and bool(_CATCHES_FAILURES.search(caught))


def _claims(test: ast.expr) -> Iterator[Assertion]:
    """Yield what an asserted expression claims; nothing if it is true whatever the code does."""
    match test:
        case ast.Constant(value) if not value:
            yield Assertion("False", Relation.HELPER)  # Written where the test should not get to.
        case _ if _is_always_true(test):
            pass
        case ast.BoolOp(ast.And(), values):
            for operand in values:
                yield from _claims(operand)
        case ast.BoolOp(ast.Or()):
            yield Assertion(unparse(test), Relation.EITHER)
        case ast.UnaryOp(ast.Not(), ast.Compare(ops=[_]) as comparison):
            for claim in _claims(comparison):
                yield replace(claim, relation=claim.relation.opposite or claim.relation)
        case ast.UnaryOp(ast.Not(), operand):
            yield Assertion(unparse(operand), Relation.FALSE)
        case ast.Compare(left, operators, others):
            for first, operator, second in zip([left, *others], operators, others, strict=False):
                yield from _comparison(first, _RELATION_BY_OPERATOR[type(operator)], second)
        case ast.Call(args=[first, second, *_]) if _APPROXIMATE.fullmatch(called_name(test)):
            yield from _comparison(first, Relation.EQUAL, second, _tolerance(test))
        case _:
            yield Assertion(unparse(test), Relation.TRUE)


def _comparison(
    subject: ast.expr, relation: Relation, expected: ast.expr, tolerance: float = 0.0
) -> Iterator[Assertion]:
    if _is_constant(subject) or _is_approximation(subject):
        subject, relation, expected = expected, _MIRRORED.get(relation, relation), subject
    if isinstance(expected, ast.Call) and _is_approximation(expected):
        tolerance = _tolerance(expected)
        expected = expected.args[0]
    # Comparing a value with itself tests `__eq__` or a cache, so it still counts as a claim.
    if not _is_constant(subject):
        yield Assertion(unparse(subject), relation, unparse(expected), tolerance)


def _call_claims(
    call: ast.Call, helpers: Collection[str], block: Sequence[ast.stmt]
) -> Iterator[Assertion]:
    """Yield what a call asserts. `block` is the body of the `with` that it opens, if any."""
    name, arguments = called_name(call), call.args
    if _EXPECTS_ERROR.fullmatch(name):
        yield _expected_error(call, block)
    elif _EQUALITY.fullmatch(name) and name not in _EXPRESSION_BY_METHOD and len(arguments) > 1:
        tolerance = _tolerance(call) if _APPROXIMATE.fullmatch(name) else 0.0
        yield from _comparison(arguments[0], Relation.EQUAL, arguments[1], tolerance)
    elif expression := _as_expression(name, arguments):
        yield from _claims(expression)
    elif name in helpers or _ASSERTS.fullmatch(name):
        yield Assertion(unparse(call), Relation.HELPER)


def _as_expression(method: str, arguments: Sequence[ast.expr]) -> ast.expr | None:
    try:
        text = _EXPRESSION_BY_METHOD[method].format(*(f"({unparse(a)})" for a in arguments))
        return parse_expression(text)
    except (LookupError, SyntaxError):
        return None


def _expected_error(call: ast.Call, block: Sequence[ast.stmt]) -> Assertion:
    error, *rest = [unparse(argument) for argument in call.args] or [""]
    pattern = next((unparse(k.value) for k in call.keywords if k.arg == "match"), "")
    if "regex" in called_name(call).lower() and rest:
        pattern = rest.pop(0)
    subject = "; ".join(map(unparse, block))
    if rest and not block:
        subject = f"{rest[0]}({', '.join(rest[1:])})"
    return Assertion(subject, Relation.RAISES, error, pattern=pattern)


def _is_approximation(node: ast.expr) -> bool:
    return isinstance(node, ast.Call) and called_name(node) == "approx" and bool(node.args)


def _tolerance(call: ast.Call) -> float:
    """Return the widest tolerance that the call states, or the usual one."""
    number_by_name = {keyword.arg: number_in(unparse(keyword.value)) for keyword in call.keywords}
    if called_name(call) == "approx" and len(call.args) > 1:
        number_by_name["rel"] = number_in(unparse(call.args[1]))
    elif "Almost" in called_name(call) and len(call.args) > 2:
        number_by_name["places"] = number_in(unparse(call.args[2]))
    stated = [
        number if name in _TOLERANCES else 0.1 ** max(number, -20)
        for name, number in number_by_name.items()
        if number is not None and name in _TOLERANCES | _DECIMAL_PLACES
    ]
    return max(stated, default=_USUAL_TOLERANCE)


def number_in(code: str) -> float | None:
    """Return the number that the code is, or None if it is something else."""
    try:
        return float(code)
    except ValueError:
        return None


def _is_always_true(test: ast.expr) -> bool:
    if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.Or):
        return any(map(_is_constant, test.values))
    return _is_constant(test) or isinstance(test, ast.Tuple)


def _is_constant(node: ast.expr) -> bool:
    return not any(isinstance(part, ast.Name) for part in ast.walk(node))
