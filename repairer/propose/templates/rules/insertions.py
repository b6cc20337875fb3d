"""A missing statement: copied from nearby, or made from the variables at hand."""

import ast
from collections.abc import Iterator
from functools import lru_cache

from repairer.propose.templates import kinds
from repairer.propose.templates.code import Code, is_docstring, last_line
from repairer.propose.templates.kinds import could_be, dotted
from repairer.propose.templates.project import accepts
from repairer.propose.templates.rule import Edits, rule
from repairer.propose.templates.rules.guards import exits
from repairer.propose.templates.scope import enclosing, free_names, walk
from repairer.propose.templates.site import JUMPS, Site
from repairer.propose.templates.vocabulary import (
    Value,
    adapted,
    familiarity,
    likeness,
    renamed,
    values,
    variables,
)

_COPIED = (ast.Assign, ast.AugAssign, ast.Expr, ast.If, ast.Delete, ast.For, ast.While)
_LONGEST_COPY = 5  # Lines.
_MOST_COPIES = 40  # For one gap between statements.
_MOST_MADE = 150
_CHANGERS = frozenset({"append", "appendleft", "add", "extend", "update", "insert", "setdefault"})
_Options = Iterator[tuple[str, float]]


@lru_cache(maxsize=16)
def _copyable(code: Code) -> dict[str, list[ast.stmt]]:
    by_text: dict[str, list[ast.stmt]] = {}
    for node in (node for kind in _COPIED for node in code.every(kind)):
        short = last_line(node) - node.lineno < _LONGEST_COPY and not is_docstring(node)
        if (
            short
            and code.stands_alone(node)
            and enclosing(code, node)
            and (lines := code.lines_of(node))
        ):
            by_text.setdefault("\n".join(lines), []).append(node)
    return by_text


@lru_cache(maxsize=4096)
def _needs(node: ast.stmt) -> tuple[tuple[str, ...], frozenset[type]]:
    """The names that a statement needs, and the kinds of node in it."""
    return free_names(node), frozenset(type(each) for each in ast.walk(node))


def _fits(site: Site, held: frozenset[type]) -> bool:
    if not site.loop and not held.isdisjoint((ast.Continue, ast.Break)):
        return False
    if not site.scope.is_generator and not held.isdisjoint((ast.Yield, ast.YieldFrom)):
        return False
    waits = isinstance(site.scope.function, ast.AsyncFunctionDef)
    return (
        ast.Await not in held
        if not waits
        else held.isdisjoint((ast.YieldFrom, ast.Return)) or not site.scope.is_generator
    )


@rule(ast.stmt, prior=0.08, trust=0.7)
def copy_statement(site: Site, node: ast.stmt) -> Edits:
    own = "\n".join(site.code.lines_of(node) or ())
    for after in site.gaps():
        names = site.variables(after=after)
        options: dict[str, float] = {}
        for text, donors in _copyable(site.code).items():
            needs, held = _needs(donors[0])
            if text == own or not _fits(site, held):
                continue
            # A statement that stands beside this one's twin is very likely missing here.
            beside = any(_is_beside(site, donor, own, after) for donor in donors)
            weight = 3 if beside else familiarity(site, donors) * 0.3
            for said, share in adapted(site, text, needs, names):
                options[said] = max(options.get(said, 0), weight * share)
            if donors[0] in site.scope.nodes and "\n" not in text:
                for said, share in _varied(site, text, needs, after):
                    options.setdefault(said, weight * share)
        for text in sorted(options, key=lambda text: -options[text])[:_MOST_COPIES]:
            yield site.insert(text.split("\n"), options[text], after)


def _is_beside(site: Site, donor: ast.stmt, own: str, after: bool) -> bool:
    line = donor.lineno - 1 if after else last_line(donor) + 1
    neighbour = "".join(site.code.source.lines[line - 1 : line]).strip()
    return line != site.statement.lineno and neighbour == own.partition("\n")[0].strip()


def _varied(site: Site, text: str, needs: tuple[str, ...], after: bool) -> _Options:
    """The statement's counterpart for another variable."""
    known = variables(site, after=after)
    for old in (value for value in known if value.text in needs and value.text != "self"):
        for new in known[:8]:
            if new.text not in needs:
                weight = kinds.fit(old.types, new.types) * (0.15 + likeness(old.text, new.text) / 2)
                yield renamed(text, old.text, new.text), weight


@rule(ast.stmt, prior=0.08, trust=0.65)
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
        for text, weight in sorted(options, key=lambda option: -option[1])[:_MOST_MADE]:
            yield site.insert(
                [text], weight * (1 if after or isinstance(node, JUMPS) else 0.6), after
            )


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
        return 5
    loop = site.loop
    if isinstance(loop, ast.While) and name in free_names(loop.test):
        stuck = not any(_changes(node, name) for node in walk(loop))
        return 5 if stuck else 2 if site.clues.hangs else 1
    return 1


def _changes(node: ast.AST, name: str) -> bool:
    if isinstance(node, ast.Attribute) and node.attr in _CHANGERS:
        return dotted(node.value) == name
    if isinstance(getattr(node, "ctx", None), ast.Store):
        return dotted(node.value if isinstance(node, ast.Subscript) else node) == name
    return False


def _updates(site: Site, target: Value, others: list[Value]) -> _Options:
    x, types = target.text, target.types
    number = could_be(types, kinds.NUMBER)
    yield from (
        (f"{x} += 1", number * 0.2),
        (f"{x} -= 1", number * 0.1),
        (f"{x} //= 2", number * 0.01),
    )
    yield from (
        (f"{x} = {empty}".replace('"', site.code.quote), 0.04) for empty in kinds.empties(types)
    )
    if types & kinds.BOOL:
        yield from ((f"{x} = True", 0.2), (f"{x} = False", 0.1), (f"{x} = not {x}", 0.03))
    if not types & kinds.BUILT_IN:
        yield f"{x} = None", 0.02
    members = site.project.members(types)
    for method, weight in (
        ("pop", 0.08),
        ("popleft", 0.05),
        ("sort", 0.06),
        ("reverse", 0.04),
        ("clear", 0.03),
    ):
        yield f"{x}.{method}()", weight * (f"{method}()" in members)
    for member in members if not types & kinds.BUILT_IN else ():
        if member.endswith("()"):
            yield f"{x}.{member}", 0.01
        else:
            yield f"{x} = {x}.{member}", 0.05
            yield from (
                (
                    f"{x}.{member} = {other.text}",
                    0.02 * other.weight * kinds.fit(other.types, types),
                )
                for other in others[:6]
            )
    for other in others:
        yield from ((text, weight * other.weight) for text, weight in _with(target, other, members))
    yield from _entries(target, others)


def _with(target: Value, other: Value, members: list[str]) -> _Options:
    x, y = target.text, other.text
    alike = kinds.fit(target.types, other.types)
    yield f"{x} = {y}", alike * (0.02 if target.types & kinds.SIZED - kinds.TEXT else 0.08)
    numbers = could_be(target.types, kinds.NUMBER) * could_be(other.types, kinds.NUMBER)
    yield f"{x} += {y}", max(numbers, alike * bool(target.types & kinds.TEXT)) * 0.03
    yield f"{x} -= {y}", numbers * 0.015
    yield from ((f"{x} = {bound}({x}, {y})", numbers * 0.01) for bound in ("max", "min"))
    many = bool(other.types & kinds.SIZED - kinds.TEXT - {"tuple"})
    for method, weight in (
        ("append", 0.02 if many else 0.12),
        ("add", 0 if many else 0.15),
        ("remove", 0 if many else 0.02),
        ("extend", 0.06 * many),
        ("update", 0.06 * many),
    ):
        yield f"{x}.{method}({y})", weight * (f"{method}()" in members)


def _entries(table: Value, others: list[Value]) -> _Options:
    if not table.types & (kinds.MAPPING | kinds.LIST):
        return
    x = table.text
    keys = [
        v for v in others if v.text.isidentifier() and not v.types & (kinds.MAPPING | kinds.LIST)
    ]
    for key in keys[:5]:
        share = key.weight * (
            1 if table.types & kinds.MAPPING else could_be(key.types, kinds.INT) / 2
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
        if parameter != "self" and not site.scope.reads[parameter]:
            yield f"self.{parameter} = {parameter}", 0.5
    for method in site.scope.methods:
        if method.name != name and not method.name.startswith("__") and accepts(method, 0):
            gives = any(isinstance(n, ast.Return) and n.value for n in walk(method))
            yield f"self.{method.name}()", 0 if gives else 0.05
    if site.scope.owner and site.scope.owner.bases and "super" not in site.scope.reads:
        yield f"super().{name}()", 0.3 if name.startswith("__") else 0.02


@rule(ast.stmt, prior=0.04, trust=0.65)
def missing_exit(site: Site, node: ast.stmt) -> Edits:
    """A block ends without its `return`, `break` or `continue`."""
    if True not in site.gaps():
        return
    outermost = site.parent(node) is site.scope.function
    options = [] if outermost and not site.scope.returns else exits(site)[:8]
    silent = not site.scope.returns and any(None in pair for pair in site.clues.compared)
    if outermost and not site.scope.is_generator:
        options += [
            (f"return {v.text}", v.weight * (1 if silent else 0.3))
            for v in variables(site, after=True)[:8]
        ]
        options += [("return True", 0.2), ("return False", 0.2)]
    if site.scope.is_generator:
        options += [(f"yield {v.text}", v.weight * 0.3) for v in variables(site, after=True)[:8]]
    yield from (site.insert([text], weight / 2, after=True) for text, weight in options)
