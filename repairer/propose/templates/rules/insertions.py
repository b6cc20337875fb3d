"""A missing statement: copied from nearby, or an exit."""

import ast
from collections.abc import Iterator
from functools import lru_cache
from itertools import combinations

from repairer.propose.templates import inference
from repairer.propose.templates.ingredients import (
    adapted,
    familiarity,
    likeness,
    renamed,
    variables,
)
from repairer.propose.templates.rewriting import Code, is_docstring, last_line
from repairer.propose.templates.rule import Edits, rule
from repairer.propose.templates.rules.assignments import has_effect
from repairer.propose.templates.rules.null_checks import exits
from repairer.propose.templates.scope import enclosing, free_names
from repairer.propose.templates.site import Site

_COPIED = (ast.Assign, ast.AugAssign, ast.Expr, ast.If, ast.Delete, ast.For, ast.While)
_LONGEST_COPY = 5  # Lines.
_MOST_COPIES = 60  # For one gap between statements.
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


@rule(ast.stmt, prior=0.08, precision=0.7)
def copy_statement(site: Site, node: ast.stmt) -> Edits:
    own = "\n".join(site.code.lines_of(node) or ())
    for after in site.gaps():
        names = site.variables(after=after)
        options: dict[str, float] = {}
        for text, donors in _copyable(site.code).items():
            needs, held = _needs(donors[0])
            if not _fits(site, held):
                continue
            # A statement that stands beside this one's twin is very likely missing here.
            beside = any(_is_beside(site, donor, own, after) for donor in donors)
            weight = 3 if beside else familiarity(site, donors) * 0.3
            for said, share in adapted(site, text, needs, names):
                options[said] = max(options.get(said, 0), weight * share)
            if donors[0] in site.scope.nodes and "\n" not in text:
                for said, share in _varied(site, text, needs, after):
                    options.setdefault(said, weight * share)
        options = {
            t: w / (1 + t.count("\n") / 2)
            for t, w in options.items()
            if t != own and has_effect(site, t, after)
        }
        for text in sorted(options, key=lambda text: -options[text])[:_MOST_COPIES]:
            yield site.insert(text.split("\n"), options[text], after)


def _is_beside(site: Site, donor: ast.stmt, own: str, after: bool) -> bool:
    line = donor.lineno - 1 if after else last_line(donor) + 1
    neighbour = "".join(site.code.source.lines[line - 1 : line]).strip()
    return line != site.statement.lineno and neighbour == own.partition("\n")[0].strip()


def _varied(site: Site, text: str, needs: tuple[str, ...], after: bool) -> _Options:
    """The statement's counterpart for other variables, or the statement under a guard."""
    known = variables(site, after=after)
    changes = [
        (old.text, new.text, fit * (0.15 + likeness(old.text, new.text) / 2))
        for old in known
        if old.text in needs and old.text != "self"
        for new in known[:8]
        if new.text not in needs and (fit := inference.fit(old.types, new.types)) > 0.1
    ]
    yield from ((renamed(text, old, new), weight) for old, new, weight in changes)
    for one, other in combinations(changes[:12], 2):
        if one[0] != other[0] and one[1] != other[1]:
            yield renamed(renamed(text, *one[:2]), *other[:2]), (one[2] * other[2]) ** 0.5 / 2
    yield from (
        (f"if {name}:\n{site.code.step}{text}", 0.1)
        for name in needs
        if name in site.scope.bound_at and name != "self"
    )


@rule(ast.stmt, prior=0.04, precision=0.65)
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
