"""The conditions that a fix could test at a site."""

import ast
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

from repairer.propose.templates import kinds, precedence
from repairer.propose.templates.clues import value_of
from repairer.propose.templates.code import Code, expression
from repairer.propose.templates.kinds import could_be, dotted
from repairer.propose.templates.scope import free_names, walk
from repairer.propose.templates.site import Site, header_lines
from repairer.propose.templates.vocabulary import Value, adapted, familiarity, values

_MOST_SUBJECTS = 12
_MOST_PAIRED = 9
_MOST_PREDICATES = 160
_IN_STATEMENT = 2.0  # A new condition is usually about what the statement uses.
_SEEN_FAILING = 3.0  # The variable had this very edge value when the test failed.
_OPPOSITES = {"==": "!=", "<": ">=", ">": "<=", "is": "is not", "in": "not in"}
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
                precedence.symbol(operator),
            )
            if old.encode() in data[start:stop]:
                middle = data[start:stop].decode().replace(old, _OPPOSITES[old])
                return f"{data[:start].decode()}{middle}{data[stop:].decode()}"
    return f"not {enclosed(text, precedence.NOT)}"


def enclosed(text: str, at_least: int) -> str:
    node = expression(text)
    return text if node and precedence.level(node, text) >= at_least else f"({text})"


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
    number = could_be(types, kinds.NUMBER) * weight
    sized = could_be(types, kinds.SIZED) * weight
    was_none = None in seen or bool(types & kinds.NONE)
    yield f"{x} is None", weight * (_SEEN_FAILING if was_none else 0.1 if types else 0.6)
    empty = _SEEN_FAILING if any(not value for value in seen) else 1
    yield f"not {x}", weight * empty * (0.2 if types & kinds.NUMBER else 1)
    negative = any(isinstance(value, int | float) and value < 0 for value in seen)
    yield f"{x} < 0", number * (_SEEN_FAILING if negative else 0.5)
    yield f"{x} == 0", number * empty * 0.5
    for rest, share in (("<= 0", 0.3), ("== 1", 0.15), ("<= 1", 0.2), ("== -1", 0.04)):
        yield f"{x} {rest}", number * share
    for rest, share in (("<= 1", 0.15), ("== 1", 0.1)):
        yield f"len({x}) {rest}", sized * share
    classes = [name for name in sorted(types) if site.knows(name)]
    mixed = len(types - kinds.NONE) > 1 or any(
        e.kind in ("TypeError", "AttributeError") for e in site.errors
    )
    for name in classes or ("str", "int", "list", "dict"):
        yield f"not isinstance({x}, {name})", weight * (0.6 if mixed and classes else 0.02)
    for value in site.clues.literals[:8]:
        if isinstance(value, str) and 0 < len(value) <= 12 and types & kinds.STR:
            yield f"{x} == {site.code.literal(value)}", weight * (0.2 if value in seen else 0.02)


def _relating(a: Value, b: Value) -> Iterator[tuple[str, float]]:
    weight = (a.weight * b.weight) ** 0.5
    alike = kinds.fit(a.types, b.types) * weight
    yield f"{a.text} == {b.text}", alike * 0.15
    if not (a.types | b.types) & kinds.BUILT_IN:
        yield f"{a.text} is {b.text}", alike * 0.08
    for one, other in ((a, b), (b, a)):
        number = could_be(one.types, kinds.NUMBER) * weight
        ordered = number * could_be(other.types, kinds.NUMBER) * 0.15
        yield f"{one.text} < {other.text}", ordered
        yield (
            f"{one.text} >= len({other.text})",
            number * could_be(other.types, kinds.SLICEABLE) * 0.2,
        )
        if not one.types & (kinds.LIST | kinds.SET | kinds.MAPPING):
            holds = (
                could_be(other.types, kinds.SET | kinds.MAPPING)
                or could_be(other.types, kinds.SIZED) / 4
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
                whole, key = site.operand(node.value), site.operand(node.slice, precedence.BIT_OR)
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
                yield f"{site.operand(node.right, precedence.BIT_OR)} == 0", 8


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
