"""The values that a fix could use at a site. Fixes mostly reuse what the file already says."""

import ast
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from typing import NamedTuple

from repairer.locate.mentions import words
from repairer.propose.templates import kinds, precedence
from repairer.propose.templates.code import Code, expression
from repairer.propose.templates.scope import free_names
from repairer.propose.templates.site import Site

_UNUSED = 3.0  # A variable that nothing reads was probably meant to be.
_NEARBY_LINES = 12  # At this distance a mention counts half.
_LONGEST_REUSED = 70  # Characters.
_MOST_REUSED = 40
_MOST_ADAPTED = 4
_REUSABLE = (ast.Attribute, ast.Subscript, ast.Call, ast.BinOp, ast.Tuple)


class Value(NamedTuple):
    text: str
    types: kinds.Types
    weight: float
    level: int = precedence.ATOM

    def operand(self, at_least: int = precedence.ATOM) -> str:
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


def best(found: Sequence[Value], wanted: kinds.Types, most: int) -> list[Value]:
    """The likeliest values that could be of a wanted type, weighted by that chance."""
    weighed = [v._replace(weight=v.weight * kinds.could_be(v.types, wanted)) for v in found]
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
        if name in ("self", "cls") or site.scope.types.get(name, kinds.UNKNOWN) & kinds.CALLABLE:
            weight *= 0.2
        elif name in names and not scope.reads[name]:
            weight = _UNUSED
        found.append(Value(name, scope.types.get(name, kinds.UNKNOWN), weight))
    return sorted(found, key=lambda value: -value.weight)


@lru_cache(maxsize=512)
def _expressions(site: Site, names: tuple[str, ...]) -> list[Value]:
    found = []
    for text, nodes in _reusable(site.code).items():
        needs = free_names(nodes[0])
        if text not in site.scope.fields and can_say(site, needs, names):
            weight = familiarity(site, nodes) * (0.4 if set(needs) & set(names) else 0.1)
            level = precedence.level(nodes[0], text)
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


def defaults(site: Site, types: kinds.Types) -> list[tuple[str, float]]:
    """What commonly stands in for a missing value of these types."""
    usual = {"None": 0.5, "0": 0.15, '""': 0.15, "[]": 0.1, "{}": 0.08, "()": 0.04, "False": 0.1}
    weights = {text: weight / 3 for text, weight in usual.items()} if types - kinds.NONE else usual
    weights |= dict.fromkeys(kinds.empties(types), 1.0)
    return [(text.replace('"', site.code.quote), weight) for text, weight in weights.items()]
