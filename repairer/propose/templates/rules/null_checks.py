"""Rules that add a check for a special case, such as None or an empty value."""

import ast
from collections.abc import Iterator

from repairer.propose.templates import inference
from repairer.propose.templates.ingredients import (
    best,
    can_say,
    defaults,
    nearness,
    predicates,
    values,
    variables,
)
from repairer.propose.templates.rewriting import last_line
from repairer.propose.templates.rule import Edits, rule
from repairer.propose.templates.rules.wrapping import helpers
from repairer.propose.templates.scope import free_names
from repairer.propose.templates.site import Site

_MOST_GUARDS = 250  # For one statement.


def exits(site: Site) -> list[tuple[str, float]]:
    """Statements that give up on the current call or item, the likeliest first."""
    weights = dict(_returns(site))
    if site.loop:
        weights = {text: weight / 3 for text, weight in weights.items()}
        weights |= {"continue": 1, "break": 0.5}
    if site.clues.awaited:
        weights = {text: weight / 2 for text, weight in weights.items()}
    for text, weight in raises(site):
        weights[text] = max(weights.get(text, 0), weight)
    return sorted(weights.items(), key=lambda item: -item[1])


def _returns(site: Site) -> Iterator[tuple[str, float]]:
    scope = site.scope
    if not scope.function or scope.is_generator or not scope.returns:
        yield "return", 1
        return
    types = scope.types.get(f"{scope.function.name}()", inference.UNKNOWN)
    types = types.union(*map(site.types, scope.returns))
    yield from ((f"return {text}", weight * 0.6) for text, weight in defaults(site, types))
    for value in variables(site)[:5]:
        yield f"return {value.text}", min(value.weight, 1) * inference.fit(value.types, types) * 0.3
    if types & inference.INT:
        yield from (("return 1", 0.3), ("return -1", 0.1))
    if types & inference.LIST:
        yield from (("return [[]]", 0.1), ("return [0]", 0.05), ("return [1]", 0.05))
        yield from (
            (f"return [{v.text}]", 0.08)
            for v in variables(site)[:3]
            if not v.types & inference.LIST
        )
    if inference.could_be(types, inference.BOOL):
        yield "return True", 0.5 if types else 0.1
    if scope.function.name.startswith("__") and len(scope.function.args.args) == 2:
        yield "return NotImplemented", 0.3
    for given in scope.returns:
        text = site.code.flat(given)
        if len(text) < 60 and can_say(site, free_names(given), site.variables()):
            yield f"return {text}", 0.6 if isinstance(given, ast.Constant | ast.Name) else 0.25


def raises(site: Site) -> Iterator[tuple[str, float]]:
    """`raise` statements: the file's own, and new ones for what the failing tests expect."""
    awaited = site.clues.awaited
    found = []
    for node in site.code.every(ast.Raise):
        if node.exc and can_say(site, free_names(node.exc), site.variables()):
            text = site.code.flat(node.exc)
            wanted = any(name in text for name in awaited)
            if node in site.scope.nodes:
                found.append((f"raise {text}", 1.5 if wanted else 0.7 if awaited else 0.03))
            elif wanted:
                found.append((f"raise {text}", 0.3 * nearness(site, node.lineno)))
    yield from sorted(found, key=lambda item: -item[1])[:4]
    subject = next((name for name in site.variables() if name not in ("self", "cls")), "value")
    message = site.code.literal(next(iter(site.clues.awaited_messages), f"invalid {subject}"))
    yield from ((f"raise {name}({message})", 1) for name in awaited[:3] if site.knows(name))


def _placement(site: Site, node: ast.stmt) -> float:
    """Guards go at the top of a block, after other guards, or before what fails."""
    block = site.code.block(node)
    earlier = block[: block.index(node)]
    at_top = all(
        isinstance(each, ast.If) or isinstance(getattr(each, "value", None), ast.Constant)
        for each in earlier
    )
    return 1 if at_top or site.errors else 0.3


@rule(ast.stmt, prior=0.15, precision=0.55)
def early_exit(site: Site, node: ast.stmt) -> Edits:
    if not site.in_body:
        return
    leaving = exits(site)[:16]
    share = _placement(site, node) / max(1, sum(weight for _, weight in leaving))
    guards = [
        (weight * likely * share, test, leave)
        for predicate in predicates(site)[:60]
        for test, weight in predicate.both(0.85)
        for leave, likely in leaving
    ]
    for weight, test, leave in sorted(guards, reverse=True)[:_MOST_GUARDS]:
        yield site.insert([f"if {test}:", *site.nested(leave)], weight)


@rule(ast.stmt, prior=0.06, precision=0.5)
def only_if(site: Site, node: ast.stmt) -> Edits:
    """A statement runs only under a condition."""
    lines = site.code.lines_of(node)
    if not site.in_body or not lines or len(lines) > 8 or isinstance(node, ast.If | ast.Pass):
        return
    if (
        isinstance(node, ast.Assign)
        and isinstance(target := node.targets[0], ast.Name)
        and target.id not in site.variables()
    ):
        return  # The variable would be left without a value.
    share = 0.3 if isinstance(node, ast.Return | ast.For | ast.While) else 1
    for predicate in predicates(site)[:60]:
        for test, weight in predicate.both(0.25):
            text = site.render([f"if {test}:", *site.nested(*lines)])
            yield site.rewrite(node, node, text, weight * share, f"only `if {test}`")


@rule(ast.stmt, prior=0.05, precision=0.65)
def normalise_value(site: Site, node: ast.stmt) -> Edits:
    """A variable is brought into the form that the statement expects."""
    if not site.in_body:
        return
    known = [value for value in values(site) if value.text.isidentifier() or value.is_place]
    used = {
        inference.dotted(each)
        for each in site.nodes
        if isinstance(each, ast.expr) and site.is_value(each)
    }
    for x, types, _, _ in (value for value in known if value.text in used and value.text != "self"):
        before = sum(line < node.lineno for line in site.scope.mentions.get(x, ()))
        share = 1 if before <= 1 else 0.3  # It belongs before the first use.
        for test, change, weight in _normalisations(site, x, types):
            lines = [f"if {test}:", *site.nested(change)] if test else [change]
            yield site.insert(lines, weight * share)


def _normalisations(site: Site, x: str, types: inference.Types) -> Iterator[tuple[str, str, float]]:
    known = [value for value in variables(site) if value.text != x]
    absent = 1 if types & inference.NONE else 0.02 if types else 0.1
    others = [(v.text, v.weight * inference.fit(v.types, types) * 0.2) for v in known[:6]]
    for default, weight in (*defaults(site, types - inference.NONE)[1:], *others):
        yield f"{x} is None", f"{x} = {default}", absent * weight
    if number := inference.could_be(types, inference.NUMBER):
        yield f"{x} < 0", f"{x} = 0", number * 0.1
        yield "", f"{x} = abs({x})", number * 0.1
        sized = [v.text for v in best(known, inference.SIZED, 2)]
        sized += ["self"] if any(method.name == "__len__" for method in site.scope.methods) else []
        for length in (
            *(f"len({name})" for name in sized),
            *(v.text for v in best(known, inference.INT, 2)),
        ):
            yield f"{x} < 0", f"{x} += {length}", number * 0.1
            yield "", f"{x} %= {length}", number * 0.05
    for helper, weight in helpers(site, x, site.variables())[:5]:
        yield "", f"{x} = {helper}({x})", weight * 0.5
    text = inference.could_be(types, inference.TEXT)
    yield from (("", f"{x} = {x}.{method}()", text * 0.1) for method in ("strip", "lower"))
    iterable = inference.could_be(types, inference.ITERABLE - inference.TEXT)
    yield "", f"{x} = list({x})", iterable * (0.6 if types & inference.ITERATOR else 0.15)
    yield "", f"{x} = sorted({x})", iterable * 0.1
    yield (
        "",
        f"{x} = {x}.copy()",
        inference.could_be(types, inference.MAPPING | inference.SET) * 0.15,
    )
    yield (
        f"isinstance({x}, str)",
        f"{x} = [{x}]",
        text * (0.5 if types & inference.SEQUENCE else 0.02),
    )
    yield f"isinstance({x}, bytes)", f"{x} = {x}.decode()", 0.5 * ("bytes" in types)


@rule(ast.If, prior=0.02, precision=0.55)
def missing_else(site: Site, node: ast.If) -> Edits:
    """The other case leaves, or sets the same variable."""
    if node.orelse or not site.scope.function or node.body[0].lineno == node.lineno:
        return
    options = exits(site)[:6]
    for statement in node.body:
        if isinstance(statement, ast.Assign | ast.AugAssign):
            target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
            name, types = site.code.flat(target), site.types(target)
            options += [(f"{name} = {text}", weight) for text, weight in defaults(site, types)]
            options += [
                (f"{name} = {v.text}", inference.fit(v.types, types) * 0.3)
                for v in variables(site)[:6]
            ]
            options += [(f"{name} = 1", 0.3 * bool(types & inference.INT))]
    for text, weight in options:
        yield site.insert_at(
            last_line(node) + 1, site.render(["else:", *site.nested(text)]), weight / 3
        )
