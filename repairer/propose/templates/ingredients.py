"""Repair ingredients: the values and conditions that an edit can use."""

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

_UNUSED = 3.0  # A variable that nothing reads was probably meant to be.
_NEARBY_LINES = 12  # At this distance a mention counts half.
_LONGEST_REUSED = 70  # Characters.
_MOST_REUSED = 40
_MOST_ADAPTED = 4
_REUSABLE = (ast.Attribute, ast.Subscript, ast.Call, ast.BinOp, ast.Tuple)

_MOST_SUBJECTS = 12
_MOST_PAIRED = 9
_MOST_PREDICATES = 160
_IN_STATEMENT = 2.0  # A new condition is usually about what the statement uses.
_SEEN_FAILING = 3.0  # The variable had this very edge value when the test failed.
_OPPOSITES = {"==": "!=", "<": ">=", ">": "<=", "is": "is not", "in": "not in"}


# The values that a fix could use at a site. Fixes mostly reuse what the file already says.


class Value(NamedTuple):
    text: str
    types: inference.Types
    weight: float
    level: int = rewriting.ATOM

    def operand(self, at_least: int = rewriting.ATOM) -> str:
        return self.text if self.level >= at_least else f"({self.text})"

    @property
    def is_place(self) -> bool:
        """Whether it is an item or an attribute, which can be assigned to."""
        node = expression(self.text)
        return isinstance(node, ast.Attribute | ast.Subscript) and ":" not in self.text


def variables(site: Site, node: ast.AST | None = None, after: bool = False) -> Sequence[Value]:
    """Local variables, and the attributes of `self`."""
    return _variables(site, tuple(site.variables(node, after)))


def values(site: Site, node: ast.AST | None = None, after: bool = False) -> Sequence[Value]:
    """Variables, and the file's expressions that can be evaluated there."""
    names = tuple(site.variables(node, after))
    return (*_variables(site, names), *_expressions(site, names))


def best(found: Sequence[Value], wanted: inference.Types, most: int) -> list[Value]:
    """The likeliest values that could be of a wanted type, weighted by that chance."""
    weighed = [v._replace(weight=v.weight * inference.could_be(v.types, wanted)) for v in found]
    return sorted((v for v in weighed if v.weight), key=lambda v: -v.weight)[:most]


def nearness(site: Site, line: int) -> float:
    return 1 / (1 + abs(line - site.statement.lineno) / _NEARBY_LINES)


@lru_cache(maxsize=8192)
def likeness(one: str, other: str) -> float:
    """In [0, 1]: names that are confused for each other tend to share words or letters."""
    a, b = words(one), words(other)
    return max(len(a & b) / max(len(a | b), 1), SequenceMatcher(None, one, other).ratio() ** 3)


@lru_cache(maxsize=512)
def _variables(site: Site, names: tuple[str, ...]) -> list[Value]:
    scope = site.scope
    found = []
    for name in (*names, *scope.fields):
        lines = scope.mentions.get(name)
        weight = max(nearness(site, line) for line in lines) if lines else 0.2
        if (
            name in ("self", "cls")
            or site.scope.types.get(name, inference.UNKNOWN) & inference.CALLABLE
        ):
            weight *= 0.2
        elif name in names and not scope.reads[name]:
            weight = _UNUSED
        found.append(Value(name, scope.types.get(name, inference.UNKNOWN), weight))
    return sorted(found, key=lambda value: -value.weight)


@lru_cache(maxsize=512)
def _expressions(site: Site, names: tuple[str, ...]) -> list[Value]:
    found = []
    for text, nodes in _reusable(site.code).items():
        needs = free_names(nodes[0])
        if text not in site.scope.fields and can_say(site, needs, names):
            weight = familiarity(site, nodes) * (0.4 if set(needs) & set(names) else 0.1)
            level = rewriting.level(nodes[0], text)
            found.append(Value(text, site.types(nodes[0]), weight, level))
    return sorted(found, key=lambda value: -value.weight)[:_MOST_REUSED]


@lru_cache(maxsize=16)
def _reusable(code: Code) -> dict[str, list[ast.expr]]:
    by_text: dict[str, list[ast.expr]] = {}
    for node in (node for kind in _REUSABLE for node in code.every(kind)):
        parent = code.parent[node]
        used = not isinstance(parent, ast.Expr | ast.Raise | ast.arg | ast.FunctionDef)
        called = node is getattr(parent, "func", None) or node is getattr(
            parent, "annotation", None
        )
        unpacks = isinstance(node, ast.Tuple) and not _is_plain_tuple(code, node)
        short = node.lineno == node.end_lineno and code.placed(node) and not unpacks
        if (
            used
            and short
            and not called
            and len(text := code.text(node)) <= _LONGEST_REUSED
            and not re.search(r"\b(?:yield|await)\b|:=", text)
        ):
            by_text.setdefault(text, []).append(node)
    return by_text


def _is_plain_tuple(code: Code, node: ast.Tuple) -> bool:
    names = all(isinstance(item, ast.Name) for item in node.elts)
    return names and isinstance(node.ctx, ast.Load) and code.operand(node) == code.text(node)


def familiarity(site: Site, nodes: Sequence[ast.expr | ast.stmt | ast.ExceptHandler]) -> float:
    """In (0, 1]: how likely code that stands at these places is to belong at the site too."""
    function, owner = site.scope.functions[-1:], site.scope.owner
    weights = []
    for node in nodes:
        if function and function[0].lineno <= node.lineno <= (function[0].end_lineno or 0):
            weights.append(0.4 + 0.6 * nearness(site, node.lineno))
        elif owner and owner.lineno <= node.lineno <= (owner.end_lineno or 0):
            weights.append(0.15 + 0.3 * nearness(site, node.lineno))
        else:
            weights.append(0.08 + 0.2 * nearness(site, node.lineno))
    return float(min(1, max(weights) * len(weights) ** 0.3))


def can_say(site: Site, needs: Sequence[str], names: Sequence[str]) -> bool:
    return all(name in names or site.knows(name) for name in needs)


def adapted(
    site: Site, text: str, needs: Sequence[str], names: Sequence[str]
) -> Iterator[tuple[str, float]]:
    """Code from elsewhere as it is, or with a local variable for its one unknown name."""
    missing = [name for name in needs if name not in names and not site.knows(name)]
    if not missing:
        yield text, 1
    elif len(missing) == 1 and missing[0] != "self" and missing[0] not in site.scope.bound_at:
        used = Counter(node.id for node in site.nodes if isinstance(node, ast.Name))
        weights = {
            name: (0.1 + likeness(name, missing[0])) * (0.8 if used[name] else 0.3)
            for name in names
            if name not in needs and name != "self"
        }
        for name in sorted(weights, key=lambda name: -weights[name])[:_MOST_ADAPTED]:
            yield renamed(text, missing[0], name), weights[name]


def renamed(text: str, old: str, new: str) -> str:
    return re.sub(rf"(?<![\w.'\"]){re.escape(old)}(?![\w'\"]|=[^=])", lambda _: new, text)


def defaults(site: Site, types: inference.Types) -> list[tuple[str, float]]:
    """What commonly stands in for a missing value of these types."""
    usual = {"None": 0.5, "0": 0.15, '""': 0.15, "[]": 0.1, "{}": 0.08, "()": 0.04, "False": 0.1}
    weights = (
        {text: weight / 3 for text, weight in usual.items()} if types - inference.NONE else usual
    )
    weights |= dict.fromkeys(inference.empties(types), 1.0)
    return [(text.replace('"', site.code.quote), weight) for text, weight in weights.items()]


# The conditions that a fix could test at a site.


_OPPOSITES |= {new: old for old, new in _OPPOSITES.items()}
_LONGEST_CONDITION = 300  # Characters. Nobody would repeat a longer one.
_MOST_CLAUSES = 20  # Taken from one `and` or `or`.


class Predicate(NamedTuple):
    """A condition that picks out the unusual case, and its opposite."""

    unusual: str
    usual: str
    weight: float

    def both(self, lean: float) -> tuple[tuple[str, float], tuple[str, float]]:
        """Each form with its weight; `lean` in [0, 1] is the share of the unusual one."""
        return (self.unusual, self.weight * lean), (self.usual, self.weight * (1 - lean))


def predicates(site: Site, node: ast.AST | None = None) -> Sequence[Predicate]:
    """The likeliest first. Their weights sum to 1."""
    return _predicates(site, tuple(values(site, node)), tuple(site.variables(node)))


def opposite(text: str) -> str:
    """The negation, as a person would write it."""
    node = expression(text)
    data = text.encode()  # Columns count bytes.
    match node:
        case ast.UnaryOp(op=ast.Not(), operand=inner) if "\n" not in text:
            return data[inner.col_offset : inner.end_col_offset].decode()
        case ast.Compare(ops=[operator], comparators=[right]) if "\n" not in text:
            start, stop, old = (
                node.left.end_col_offset,
                right.col_offset,
                rewriting.symbol(operator),
            )
            if old.encode() in data[start:stop]:
                middle = data[start:stop].decode().replace(old, _OPPOSITES[old])
                return f"{data[:start].decode()}{middle}{data[stop:].decode()}"
    return f"not {enclosed(text, rewriting.NOT)}"


def enclosed(text: str, at_least: int) -> str:
    node = expression(text)
    return text if node and rewriting.level(node, text) >= at_least else f"({text})"


@lru_cache(maxsize=256)
def _predicates(site: Site, known: tuple[Value, ...], names: tuple[str, ...]) -> list[Predicate]:
    subjects = _subjects(site, known, names)
    weights: dict[str, float] = {}
    for text, weight in (
        *(each for subject in subjects for each in _about(site, subject)),
        *(each for a, b in combinations(subjects[:_MOST_PAIRED], 2) for each in _relating(a, b)),
        *_about_lookups(site, names),
        *_from_file(site, names),
    ):
        weights[text] = weights.get(text, 0) + weight
    chosen = sorted(weights, key=lambda text: -weights[text])[:_MOST_PREDICATES]
    total = sum(weights[text] for text in chosen)
    return [Predicate(t, opposite(t), weights[t] / total) for t in chosen if weights[t]]


def _subjects(site: Site, known: Sequence[Value], names: Sequence[str]) -> list[Value]:
    subjects = {
        value.text: value._replace(
            weight=min(value.weight * (1.8 if value.text[-1] == "]" else 1), 1.5)
        )
        for value in known
        if value.text.isidentifier() or value.is_place
    }
    for node in site.nodes:
        if not isinstance(node, ast.Name | ast.Attribute | ast.Subscript) or not site.is_value(
            node
        ):
            continue
        needs = free_names(node)
        if (
            needs
            and all(name in names for name in needs)
            and (text := site.code.flat(node)) != "self"
        ):
            weight = _IN_STATEMENT if dotted(node) else _IN_STATEMENT / 3
            subjects[text] = Value(text, site.types(node), weight)
    return sorted(subjects.values(), key=lambda value: -value.weight)[:_MOST_SUBJECTS]


def _about(site: Site, subject: Value) -> Iterator[tuple[str, float]]:
    x, types, weight, _ = subject
    frames = site.clues.frames(site.scope.path, header_lines(site.statement))
    seen = [value_of(frame.values[x]) for _, frame in frames if x in frame.values]
    number = could_be(types, inference.NUMBER) * weight
    sized = could_be(types, inference.SIZED) * weight
    was_none = None in seen or bool(types & inference.NONE)
    yield f"{x} is None", weight * (_SEEN_FAILING if was_none else 0.1 if types else 0.6)
    empty = _SEEN_FAILING if any(not value for value in seen) else 1
    yield f"not {x}", weight * empty * (0.2 if types & inference.NUMBER else 1)
    negative = any(isinstance(value, int | float) and value < 0 for value in seen)
    yield f"{x} < 0", number * (_SEEN_FAILING if negative else 0.5)
    yield f"{x} == 0", number * empty * 0.5
    for rest, share in (("<= 0", 0.3), ("== 1", 0.15), ("<= 1", 0.2), ("== -1", 0.04)):
        yield f"{x} {rest}", number * share
    for rest, share in (("<= 1", 0.15), ("== 1", 0.1)):
        yield f"len({x}) {rest}", sized * share
    classes = [name for name in sorted(types) if site.knows(name)]
    mixed = len(types - inference.NONE) > 1 or any(
        e.kind in ("TypeError", "AttributeError") for e in site.errors
    )
    for name in classes or ("str", "int", "list", "dict"):
        yield f"not isinstance({x}, {name})", weight * (0.6 if mixed and classes else 0.02)
    for value in site.clues.literals[:8]:
        if isinstance(value, str) and 0 < len(value) <= 12 and types & inference.STR:
            yield f"{x} == {site.code.literal(value)}", weight * (0.2 if value in seen else 0.02)


def _relating(a: Value, b: Value) -> Iterator[tuple[str, float]]:
    weight = (a.weight * b.weight) ** 0.5
    alike = inference.fit(a.types, b.types) * weight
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
        if not one.types & (inference.LIST | inference.SET | inference.MAPPING):
            holds = (
                could_be(other.types, inference.SET | inference.MAPPING)
                or could_be(other.types, inference.SIZED) / 4
            )
            yield f"{one.text} in {other.text}", weight * holds * 0.3


def _about_lookups(site: Site, names: Sequence[str]) -> Iterator[tuple[str, float]]:
    """The conditions under which the statement's own lookups fail."""
    raised = {error.kind for error in site.errors}
    for node in site.nodes:
        if not isinstance(node, ast.Subscript | ast.Attribute | ast.BinOp):
            continue
        if not all(name in names or site.knows(name) for name in free_names(node)):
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
                yield (
                    f"{site.text(node.value)} is None",
                    4 * any("NoneType" in e.message for e in site.errors),
                )
                yield f"not hasattr({site.text(node.value)}, {site.code.literal(node.attr)})", 3
            case ast.BinOp(op=ast.Div() | ast.FloorDiv() | ast.Mod()) if (
                "ZeroDivisionError" in raised
            ):
                yield f"{site.operand(node.right, rewriting.BIT_OR)} == 0", 8


def _from_file(site: Site, names: Sequence[str]) -> Iterator[tuple[str, float]]:
    for text, nodes in _conditions(site.code).items():
        if needs := free_names(nodes[0]):
            for said, weight in adapted(site, text, needs, names):
                yield (
                    said,
                    weight
                    * familiarity(site, nodes)
                    * (0.5 if isinstance(nodes[0], ast.BoolOp) else 1.5),
                )


@lru_cache(maxsize=16)
def _conditions(code: Code) -> dict[str, list[ast.expr]]:
    """What the file tests, whole and in parts."""
    tests = [node.test for kind in (ast.If, ast.While, ast.IfExp) for node in code.every(kind)]  # type: ignore[attr-defined]
    tests += [part for node in code.every(ast.BoolOp) for part in node.values[:_MOST_CLAUSES]]
    tests += code.every(ast.Compare)
    by_text: dict[str, list[ast.expr]] = {}
    for node in dict.fromkeys(tests):
        if len(code.text(node)) > _LONGEST_CONDITION:
            continue
        if not any(isinstance(n, ast.NamedExpr | ast.Await | ast.Yield) for n in walk(node)):
            by_text.setdefault(code.flat(node), []).append(node)
    return by_text
