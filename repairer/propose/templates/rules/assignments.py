"""Rules that add a missing statement, built from the variables in scope."""

import ast
import re
from collections.abc import Iterator

from repairer.propose.templates import inference
from repairer.propose.templates.inference import could_be, dotted
from repairer.propose.templates.ingredients import Value, values, variables
from repairer.propose.templates.project import accepts
from repairer.propose.templates.rule import Edits, rule
from repairer.propose.templates.scope import free_names, walk
from repairer.propose.templates.site import JUMPS, Site

_MOST_MADE = 150
_CHANGERS = frozenset({"append", "appendleft", "add", "extend", "update", "insert", "setdefault"})
_ASSIGNED = re.compile(r"(\w+) \S*= ")
_Options = Iterator[tuple[str, float]]


@rule(ast.stmt, prior=0.3, precision=0.65)
def new_statement(site: Site, node: ast.stmt) -> Edits:
    """An update of a variable or a container that the code forgot."""
    for after in site.gaps():
        known = [
            value for value in variables(site, after=after) if value.text not in ("self", "cls")
        ]
        found = [v._replace(weight=min(v.weight, 1.5)) for v in values(site, after=after)]
        found = sorted(found, key=lambda value: -value.weight)[:14]
        options = list(_on_self(site))
        for target in known[:12]:
            share = _neglect(site, target.text) * min(target.weight, 1)
            others = [value for value in found if value.text not in (target.text, "self")]
            options += [(text, weight * share) for text, weight in _updates(site, target, others)]
        options += _on_places(site, found)
        if after and site.parent(node) is site.loop:
            options += _carried_over(site, known)
        options = [option for option in options if has_effect(site, option[0], after)]
        for text, weight in sorted(options, key=lambda option: -option[1])[:_MOST_MADE]:
            yield site.insert(
                [text], weight * (0.3 if after or isinstance(node, JUMPS) else 0.2), after
            )


def has_effect(site: Site, statement: str, after: bool) -> bool:
    """False for an assignment to a local variable that nothing reads afterwards."""
    assigned = _ASSIGNED.match(statement)
    return (
        not assigned or assigned[1] in site.scope.globals or site.is_read_later(assigned[1], after)
    )


def _on_places(site: Site, found: list[Value]) -> _Options:
    """Items and attributes that the function already uses."""
    held = [value for value in found if value.text.isidentifier() and value.text != "self"]
    for place in (
        value
        for value in found
        if value.is_place and value.text in site.code.text(site.scope.functions[-1])
    ):
        x, number = place.text, could_be(place.types, inference.NUMBER)
        yield from ((f"{x} {sign}= 1", number * place.weight * 0.6) for sign in "+-")
        for value in held[:8]:
            yield (
                f"{x} = {value.text}",
                value.weight * inference.fit(value.types, place.types) * place.weight * 0.4,
            )


def _carried_over(site: Site, known: list[Value]) -> _Options:
    """The end of a loop hands this round's value to a variable that outlives it."""
    start = site.loop.lineno if site.loop else 0
    outer = [v for v in known if site.scope.bound_at.get(v.text, 0) < start]
    for kept in outer:
        share = 0.1 if any(_changes(node, kept.text) for node in walk(site.loop)) else 0.4
        for fresh in (value for value in known if value not in outer):
            yield f"{kept.text} = {fresh.text}", share * inference.fit(kept.types, fresh.types)


def _neglect(site: Site, name: str) -> float:
    """Above 1 for a variable that is set up and read, but never changed."""
    changes = [node for node in site.scope.nodes if _changes(node, name)]
    if (
        len(changes) == 1
        and isinstance(start := site.parent(changes[0]), ast.Assign)
        and (
            not free_names(start.value)
            or (isinstance(start.value, ast.Call) and not start.value.args)
        )
    ):
        return 10
    loop = site.loop
    asked = (
        n.comparators[0]
        for n in site.scope.nodes
        if isinstance(n, ast.Compare) and isinstance(n.ops[0], ast.In | ast.NotIn)
    )
    if len(changes) == 1 and name in map(dotted, asked):
        return 5  # The code asks what it holds, and never puts anything in.
    if isinstance(loop, ast.While) and name in free_names(loop.test):
        stuck = not any(_changes(node, name) for node in walk(loop))
        return 10 if stuck else 3 if site.clues.hangs else 1
    return 1


def _changes(node: ast.AST, name: str) -> bool:
    if isinstance(node, ast.Attribute) and node.attr in _CHANGERS:
        return dotted(node.value) == name
    if isinstance(getattr(node, "ctx", None), ast.Store):
        return dotted(node.value if isinstance(node, ast.Subscript) else node) == name
    return False


def _updates(site: Site, target: Value, others: list[Value]) -> _Options:
    x, types = target.text, target.types
    number = could_be(types, inference.NUMBER)
    yield from (
        (f"{x} += 1", number * 0.2),
        (f"{x} -= 1", number * 0.1),
        (f"{x} //= 2", number * 0.01),
    )
    yield from (
        (f"{x} = {empty}".replace('"', site.code.quote), 0.04) for empty in inference.empties(types)
    )
    if types & inference.BOOL:
        yield from ((f"{x} = True", 0.2), (f"{x} = False", 0.1), (f"{x} = not {x}", 0.03))
    if not types & inference.BUILT_IN:
        yield f"{x} = None", 0.02
    members = site.project.members(types)
    # Backtracking undoes what it added before the recursive call.
    undone = (
        site.scope.reads[f"{x}.append"]
        and site.scope.reads[getattr(site.scope.function, "name", "")]
    )
    yield f"{x}.pop()", 0.5 * bool(undone and not site.scope.reads[f"{x}.pop"])
    for method, weight in (
        ("pop", 0.08),
        ("popleft", 0.05),
        ("sort", 0.06),
        ("reverse", 0.04),
        ("clear", 0.03),
    ):
        yield f"{x}.{method}()", weight * (f"{method}()" in members)
    for member in members if not types & inference.BUILT_IN else ():
        if member.endswith("()"):
            yield f"{x}.{member}", 0.01
        else:
            yield f"{x} = {x}.{member}", 0.05
            yield from (
                (
                    f"{x}.{member} = {other.text}",
                    0.02 * other.weight * inference.fit(other.types, types),
                )
                for other in others[:6]
            )
    for other in others:
        yield from ((text, weight * other.weight) for text, weight in _with(target, other, members))
    yield from _entries(target, others)


def _with(target: Value, other: Value, members: list[str]) -> _Options:
    x, y = target.text, other.text
    alike = inference.fit(target.types, other.types)
    yield f"{x} = {y}", alike * (0.02 if target.types & inference.SIZED - inference.TEXT else 0.08)
    numbers = could_be(target.types, inference.NUMBER) * could_be(other.types, inference.NUMBER)
    yield f"{x} += {y}", max(numbers, alike * bool(target.types & inference.TEXT)) * 0.03
    yield f"{x} -= {y}", numbers * 0.015
    yield from ((f"{x} = {bound}({x}, {y})", numbers * 0.01) for bound in ("max", "min"))
    many = bool(other.types & inference.SIZED - inference.TEXT - {"tuple"})
    for method, weight in (
        ("append", 0.02 if many else 0.12),
        ("add", 0 if many else 0.15),
        ("remove", 0 if many else 0.02),
        ("extend", 0.06 * many),
        ("update", 0.06 * many),
    ):
        yield f"{x}.{method}({y})", weight * (f"{method}()" in members)


def _entries(table: Value, others: list[Value]) -> _Options:
    if not table.types & (inference.MAPPING | inference.LIST):
        return
    x = table.text
    keys = [
        v
        for v in others
        if v.text.isidentifier() and not v.types & (inference.MAPPING | inference.LIST)
    ]
    for key in keys[:5]:
        share = key.weight * (
            1 if table.types & inference.MAPPING else could_be(key.types, inference.INT) / 2
        )
        yield from (
            (f"{x}[{key.text}] {change}", share * 0.02)
            for change in ("= True", "= False", "+= 1", "-= 1")
        )
        yield f"del {x}[{key.text}]", share * 0.015
        for value in others[:8]:
            if value is not key:
                yield f"{x}[{key.text}] = {value.text}", share * value.weight * 0.025


def _on_self(site: Site) -> _Options:
    if "self" not in site.variables() or not site.scope.function:
        return
    name = site.scope.function.name
    for parameter in site.variables():
        if parameter != "self" and f"self.{parameter}" not in site.scope.mentions:
            unused = not site.scope.reads[parameter]
            yield f"self.{parameter} = {parameter}", 0.5 if unused else 0.05 * (name == "__init__")
    for method in site.scope.methods:
        if method.name != name and not method.name.startswith("__") and accepts(method, 0):
            gives = any(isinstance(n, ast.Return) and n.value for n in walk(method))
            yield f"self.{method.name}()", 0 if gives else 0.05
    if site.scope.owner and site.scope.owner.bases and "super" not in site.scope.reads:
        yield f"super().{name}()", 0.3 if name.startswith("__") else 0.02
