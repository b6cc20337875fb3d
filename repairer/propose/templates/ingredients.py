"""Repair ingredients: the values and conditions that an edit can use.

Most fixes reuse code that is already in the file, so most ingredients come from there.
"""

import ast
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

from repairer.locate.evidence import words
from repairer.propose.templates import inference, rewriting
from repairer.propose.templates.inference import could_be, dotted
from repairer.propose.templates.project import value_of
from repairer.propose.templates.rewriting import Code, expression
from repairer.propose.templates.scope import free_names, walk
from repairer.propose.templates.site import Site, header_lines

_UNUSED_WEIGHT = 3.0  # A variable that nothing reads was probably meant to be read.
_NEARBY_LINES = 12  # At this distance a mention counts half.
_MAX_REUSED_CHARS = 70
_MAX_REUSED = 40
_MAX_ADAPTED = 4
_REUSABLE = (ast.Attribute, ast.Subscript, ast.Call, ast.BinOp, ast.Tuple)

_MAX_SUBJECTS = 12
_MAX_PAIRED = 9
_MAX_PREDICATES = 160
_IN_STATEMENT = 2.0  # A new condition is usually about what the statement uses.
_SEEN_FAILING = 3.0  # The variable had exactly this edge value when the test failed.
_NEGATED = {"==": "!=", "<": ">=", ">": "<=", "is": "is not", "in": "not in"}
_NEGATED |= {new: old for old, new in _NEGATED.items()}
_MAX_CONDITION_CHARS = 300  # A fix is unlikely to repeat a longer one.
_MAX_CLAUSES = 20  # Taken from one `and` or `or`.


class Value(NamedTuple):
    """An expression that an edit can use. `level` is its precedence."""

    text: str
    types: inference.Types
    weight: float
    level: int = rewriting.ATOM

    def operand(self, at_least: int = rewriting.ATOM) -> str:
        """Return the text, in parentheses if its precedence is below `at_least`."""
        return self.text if self.level >= at_least else f"({self.text})"

    @property
    def is_item_or_attribute(self) -> bool:
        """Whether it has the form `x[i]` or `x.a`, and so can be assigned to."""
        node = expression(self.text)
        return isinstance(node, ast.Attribute | ast.Subscript) and ":" not in self.text


def variables(site: Site, node: ast.AST | None = None, after: bool = False) -> Sequence[Value]:
    """Return the local variables and the attributes of `self`, the likeliest first."""
    return _variables(site, tuple(site.variables(node, after)))


def values(site: Site, node: ast.AST | None = None, after: bool = False) -> Sequence[Value]:
    """Return the variables, then the file's expressions that can be evaluated at the site."""
    names = tuple(site.variables(node, after))
    return (*_variables(site, names), *_expressions(site, names))


def best_of_type(found: Sequence[Value], wanted: inference.Types, limit: int) -> list[Value]:
    """Return the likeliest values that could have a wanted type, weighted by that chance."""
    weighted = [v._replace(weight=v.weight * could_be(v.types, wanted)) for v in found]
    return sorted((v for v in weighted if v.weight), key=lambda v: -v.weight)[:limit]


def proximity(site: Site, line: int) -> float:
    """Return 1 for the site's own line, and less the further away the line is."""
    return 1 / (1 + abs(line - site.statement.lineno) / _NEARBY_LINES)


@lru_cache(maxsize=8192)
def name_similarity(one: str, other: str) -> float:
    """Return a score in [0, 1] for the words or letters that two names share."""
    a, b = words(one), words(other)
    return max(len(a & b) / max(len(a | b), 1), SequenceMatcher(None, one, other).ratio() ** 3)


@lru_cache(maxsize=512)
def _variables(site: Site, names: tuple[str, ...]) -> list[Value]:
    scope = site.scope
    found = []
    for name in (*names, *scope.fields):
        lines = scope.mentions.get(name)
        weight = max(proximity(site, line) for line in lines) if lines else 0.2
        if (
            name in ("self", "cls")
            or site.scope.types.get(name, inference.UNKNOWN) & inference.CALLABLE
        ):
            weight *= 0.2
        elif name in names and not scope.reads[name]:
            weight = _UNUSED_WEIGHT
        found.append(Value(name, scope.types.get(name, inference.UNKNOWN), weight))
    return sorted(found, key=lambda value: -value.weight)


@lru_cache(maxsize=512)
def _expressions(site: Site, names: tuple[str, ...]) -> list[Value]:
    found = []
    for text, nodes in _reusable(site.code).items():
        needs = free_names(nodes[0])
        if text not in site.scope.fields and names_available(site, needs, names):
            weight = relevance(site, nodes) * (0.4 if set(needs) & set(names) else 0.1)
            level = rewriting.precedence(nodes[0], text)
            found.append(Value(text, site.types(nodes[0]), weight, level))
    return sorted(found, key=lambda value: -value.weight)[:_MAX_REUSED]


@lru_cache(maxsize=16)
def _reusable(code: Code) -> dict[str, list[ast.expr]]:
    """Return the file's expressions that could be copied elsewhere, grouped by their text."""
    by_text: dict[str, list[ast.expr]] = {}
    for kind in _REUSABLE:
        for node in code.find_all(kind):
            if _is_reusable(code, node):
                by_text.setdefault(code.text(node), []).append(node)
    return by_text


def _is_reusable(code: Code, node: ast.expr) -> bool:
    parent = code.parent[node]
    if isinstance(parent, ast.Expr | ast.Raise | ast.arg | ast.FunctionDef):
        return False
    if node is getattr(parent, "func", None) or node is getattr(parent, "annotation", None):
        return False
    if isinstance(node, ast.Tuple) and not _is_plain_tuple(code, node):
        return False
    if node.lineno != node.end_lineno or not code.has_position(node):
        return False
    text = code.text(node)
    return len(text) <= _MAX_REUSED_CHARS and not re.search(r"\b(?:yield|await)\b|:=", text)


def _is_plain_tuple(code: Code, node: ast.Tuple) -> bool:
    names = all(isinstance(item, ast.Name) for item in node.elts)
    return names and isinstance(node.ctx, ast.Load) and code.operand(node) == code.text(node)


def relevance(site: Site, nodes: Sequence[ast.expr | ast.stmt | ast.ExceptHandler]) -> float:
    """Return a score in (0, 1] for reusing at the site the code that appears at these nodes.

    Code scores higher if it is in the same function or class, nearby, or repeated.
    """
    function, owner = site.scope.functions[-1:], site.scope.owner_class
    weights = []
    for node in nodes:
        if function and function[0].lineno <= node.lineno <= (function[0].end_lineno or 0):
            weights.append(0.4 + 0.6 * proximity(site, node.lineno))
        elif owner and owner.lineno <= node.lineno <= (owner.end_lineno or 0):
            weights.append(0.15 + 0.3 * proximity(site, node.lineno))
        else:
            weights.append(0.08 + 0.2 * proximity(site, node.lineno))
    return float(min(1, max(weights) * len(weights) ** 0.3))


def names_available(site: Site, needs: Sequence[str], names: Sequence[str]) -> bool:
    """Return whether each name in `needs` is among the local `names` or is global."""
    return all(name in names or site.is_global(name) for name in needs)


def adapted(
    site: Site, text: str, needs: Sequence[str], names: Sequence[str]
) -> Iterator[tuple[str, float]]:
    """Yield (text, weight) for code copied to the site from elsewhere.

    If the code uses one name that is undefined here, local variables are substituted for it.
    """
    missing = [name for name in needs if name not in names and not site.is_global(name)]
    if not missing:
        yield text, 1
    elif len(missing) == 1 and missing[0] != "self" and missing[0] not in site.scope.bound_at:
        used = Counter(node.id for node in site.nodes if isinstance(node, ast.Name))
        weights = {
            name: (0.1 + name_similarity(name, missing[0])) * (0.8 if used[name] else 0.3)
            for name in names
            if name not in needs and name != "self"
        }
        for name in sorted(weights, key=lambda name: -weights[name])[:_MAX_ADAPTED]:
            yield renamed(text, missing[0], name), weights[name]


def renamed(text: str, old: str, new: str) -> str:
    """Return the code with a variable renamed, leaving attributes and keywords alone."""
    return re.sub(rf"(?<![\w.'\"]){re.escape(old)}(?![\w'\"]|=[^=])", lambda _: new, text)


def defaults(site: Site, types: inference.Types) -> list[tuple[str, float]]:
    """Return (text, weight) for the usual defaults of these types. `None` comes first."""
    usual = {"None": 0.5, "0": 0.15, '""': 0.15, "[]": 0.1, "{}": 0.08, "()": 0.04, "False": 0.1}
    weights = (
        {text: weight / 3 for text, weight in usual.items()} if types - inference.NONE else usual
    )
    weights |= dict.fromkeys(inference.empty_values(types), 1.0)
    return [(text.replace('"', site.code.quote), weight) for text, weight in weights.items()]


class Predicate(NamedTuple):
    """A condition that is true in the unusual case, such as `x is None`, and its negation."""

    unusual: str
    usual: str
    weight: float

    def variants(self, unusual_share: float) -> tuple[tuple[str, float], tuple[str, float]]:
        """Return both forms as (text, weight), with this share of the weight for `unusual`."""
        return (self.unusual, self.weight * unusual_share), (
            self.usual,
            self.weight * (1 - unusual_share),
        )


def predicates(site: Site, node: ast.AST | None = None) -> Sequence[Predicate]:
    """Return the conditions that a fix could test, the likeliest first. Weights sum to 1."""
    return _predicates(site, tuple(values(site, node)), tuple(site.variables(node)))


def negation(text: str) -> str:
    """Return the negated condition as a person would write it: `a < b` gives `a >= b`."""
    node = expression(text)
    data = text.encode()  # Columns count bytes.
    match node:
        case ast.UnaryOp(op=ast.Not(), operand=inner) if "\n" not in text:
            return data[inner.col_offset : inner.end_col_offset].decode()
        case ast.Compare(ops=[operator], comparators=[right]) if "\n" not in text:
            start, stop = node.left.end_col_offset, right.col_offset
            old = rewriting.symbol(operator)
            if old.encode() in data[start:stop]:
                middle = data[start:stop].decode().replace(old, _NEGATED[old])
                return f"{data[:start].decode()}{middle}{data[stop:].decode()}"
    return f"not {parenthesised(text, rewriting.NOT)}"


def parenthesised(text: str, at_least: int) -> str:
    """Return the expression, in parentheses if its precedence is below `at_least`."""
    node = expression(text)
    return text if node and rewriting.precedence(node, text) >= at_least else f"({text})"


@lru_cache(maxsize=256)
def _predicates(site: Site, known: tuple[Value, ...], names: tuple[str, ...]) -> list[Predicate]:
    subjects = _subjects(site, known, names)
    options: list[tuple[str, float]] = []
    for subject in subjects:
        options += _conditions_on(site, subject)
    for a, b in combinations(subjects[:_MAX_PAIRED], 2):
        options += _conditions_between(a, b)
    options += _lookup_conditions(site, names)
    options += _reused_conditions(site, names)
    weights: dict[str, float] = {}
    for text, weight in options:
        weights[text] = weights.get(text, 0) + weight
    chosen = sorted(weights, key=lambda text: -weights[text])[:_MAX_PREDICATES]
    total = sum(weights[text] for text in chosen)
    return [Predicate(t, negation(t), weights[t] / total) for t in chosen if weights[t]]


def _subjects(site: Site, known: Sequence[Value], names: Sequence[str]) -> list[Value]:
    """Return the values that a new condition is most likely to be about."""
    subjects = {
        value.text: value._replace(
            weight=min(value.weight * (1.8 if value.text[-1] == "]" else 1), 1.5)
        )
        for value in known
        if value.text.isidentifier() or value.is_item_or_attribute
    }
    for node in site.nodes:
        is_reference = isinstance(node, ast.Name | ast.Attribute | ast.Subscript)
        if not is_reference or not site.is_value(node):
            continue
        needs = free_names(node)
        if not needs or any(name not in names for name in needs):
            continue
        text = site.code.single_line(node)
        if text != "self":
            weight = _IN_STATEMENT if dotted(node) else _IN_STATEMENT / 3
            subjects[text] = Value(text, site.types(node), weight)
    return sorted(subjects.values(), key=lambda value: -value.weight)[:_MAX_SUBJECTS]


def _conditions_on(site: Site, subject: Value) -> Iterator[tuple[str, float]]:
    """Yield edge-case conditions on one value: None, empty, negative, of another type."""
    x, types, weight, _ = subject
    frames = site.clues.frames(site.scope.path, header_lines(site.statement))
    seen = [value_of(frame.values[x]) for _, frame in frames if x in frame.values]
    number = could_be(types, inference.NUMBER) * weight
    sized = could_be(types, inference.SIZED) * weight
    if None in seen or types & inference.NONE:
        none_share = _SEEN_FAILING
    elif types:
        none_share = 0.1
    else:
        none_share = 0.6
    yield f"{x} is None", weight * none_share
    empty = _SEEN_FAILING if any(not value for value in seen) else 1
    yield f"not {x}", weight * empty * (0.2 if types & inference.NUMBER else 1)
    negative = any(isinstance(value, int | float) and value < 0 for value in seen)
    yield f"{x} < 0", number * (_SEEN_FAILING if negative else 0.5)
    yield f"{x} == 0", number * empty * 0.5
    for rest, share in (("<= 0", 0.3), ("== 1", 0.15), ("<= 1", 0.2), ("== -1", 0.04)):
        yield f"{x} {rest}", number * share
    for rest, share in (("<= 1", 0.15), ("== 1", 0.1)):
        yield f"len({x}) {rest}", sized * share
    classes = [name for name in sorted(types) if site.is_global(name)]
    mixed = len(types - inference.NONE) > 1 or any(
        e.kind in ("TypeError", "AttributeError") for e in site.errors
    )
    for name in classes or ("str", "int", "list", "dict"):
        yield f"not isinstance({x}, {name})", weight * (0.6 if mixed and classes else 0.02)
    for value in site.clues.literals[:8]:
        if isinstance(value, str) and 0 < len(value) <= 12 and types & inference.STR:
            yield f"{x} == {site.code.literal(value)}", weight * (0.2 if value in seen else 0.02)


def _conditions_between(a: Value, b: Value) -> Iterator[tuple[str, float]]:
    """Yield conditions that relate two values: equality, order, bounds and membership."""
    weight = (a.weight * b.weight) ** 0.5
    alike = inference.type_match(a.types, b.types) * weight
    yield f"{a.text} == {b.text}", alike * 0.15
    if not (a.types | b.types) & inference.BUILT_IN:
        yield f"{a.text} is {b.text}", alike * 0.08
    for one, other in ((a, b), (b, a)):
        number = could_be(one.types, inference.NUMBER) * weight
        ordered = number * could_be(other.types, inference.NUMBER) * 0.15
        yield f"{one.text} < {other.text}", ordered
        yield (
            f"{one.text} >= len({other.text})",
            number * could_be(other.types, inference.SLICEABLE) * 0.2,
        )
        if not one.types & inference.MUTABLE:
            holds = (
                could_be(other.types, inference.SET | inference.MAPPING)
                or could_be(other.types, inference.SIZED) / 4
            )
            yield f"{one.text} in {other.text}", weight * holds * 0.3


def _lookup_conditions(site: Site, names: Sequence[str]) -> Iterator[tuple[str, float]]:
    """Yield the conditions under which the statement's lookups and divisions raise."""
    raised = {error.kind for error in site.errors}
    for node in site.nodes:
        if not isinstance(node, ast.Subscript | ast.Attribute | ast.BinOp):
            continue
        if not all(name in names or site.is_global(name) for name in free_names(node)):
            continue
        match node:
            case ast.Subscript(slice=ast.Slice() | ast.Tuple()):
                pass
            case ast.Subscript():
                whole, key = site.operand(node.value), site.operand(node.slice, rewriting.BIT_OR)
                yield f"{key} not in {whole}", 8 if "KeyError" in raised else 0.1
                yield f"{key} >= len({whole})", 8 if "IndexError" in raised else 0.1
                yield f"{key} < 0", 0 if isinstance(node.slice, ast.Constant | ast.UnaryOp) else 0.1
            case ast.Attribute() if any(f"'{node.attr}'" in e.message for e in site.errors):
                was_none = any("NoneType" in error.message for error in site.errors)
                yield f"{site.text(node.value)} is None", 4 if was_none else 0
                yield f"not hasattr({site.text(node.value)}, {site.code.literal(node.attr)})", 3
            case ast.BinOp(op=ast.Div() | ast.FloorDiv() | ast.Mod()) if (
                "ZeroDivisionError" in raised
            ):
                yield f"{site.operand(node.right, rewriting.BIT_OR)} == 0", 8


def _reused_conditions(site: Site, names: Sequence[str]) -> Iterator[tuple[str, float]]:
    """Yield the conditions that the file tests elsewhere, adapted to the site's variables."""
    for text, nodes in _file_conditions(site.code).items():
        if needs := free_names(nodes[0]):
            share = 0.5 if isinstance(nodes[0], ast.BoolOp) else 1.5
            for condition, weight in adapted(site, text, needs, names):
                yield condition, weight * relevance(site, nodes) * share


@lru_cache(maxsize=16)
def _file_conditions(code: Code) -> dict[str, list[ast.expr]]:
    """Return the file's conditions and their clauses, grouped by their text."""
    kinds: tuple[type[ast.If | ast.While | ast.IfExp], ...] = (ast.If, ast.While, ast.IfExp)
    tests = [node.test for kind in kinds for node in code.find_all(kind)]
    tests += [part for node in code.find_all(ast.BoolOp) for part in node.values[:_MAX_CLAUSES]]
    tests += code.find_all(ast.Compare)
    by_text: dict[str, list[ast.expr]] = {}
    for node in dict.fromkeys(tests):
        if len(code.text(node)) > _MAX_CONDITION_CHARS:
            continue
        if not any(isinstance(n, ast.NamedExpr | ast.Await | ast.Yield) for n in walk(node)):
            by_text.setdefault(code.single_line(node), []).append(node)
    return by_text
