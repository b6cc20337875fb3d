"""Rules that add a fallback for a value that may be absent."""

import ast

from repairer.propose.templates import inference
from repairer.propose.templates.ingredients import defaults, enclosed, predicates, variables
from repairer.propose.templates.rewriting import BIT_OR, LAMBDA, OR, Edit, Span
from repairer.propose.templates.rule import Edits, rule
from repairer.propose.templates.rules.wrapping import wrappable
from repairer.propose.templates.scope import free_names
from repairer.propose.templates.site import Site

_RAISED = 8  # How much likelier an edit is when it prevents the very error that was raised.


def _if_raised(site: Site, kind: str) -> float:
    return 1 if any(error.kind == kind for error in site.errors) else 1 / _RAISED


@rule((ast.Subscript, ast.Attribute, ast.Delete), prior=0.15, precision=0.7)
def forgiving_lookup(site: Site, node: ast.Subscript | ast.Attribute | ast.Delete) -> Edits:
    match node:
        case ast.Delete(
            targets=[
                ast.Subscript(
                    slice=ast.Name() | ast.Constant() | ast.Attribute() | ast.Call()
                ) as entry
            ]
        ):
            text = f"{site.operand(entry.value)}.pop({site.text(entry.slice)}, None)"
            yield Edit((Span(*site.code.span(node), text),), _if_raised(site, "KeyError"))
        case ast.Subscript(slice=ast.Slice()):
            pass
        case ast.Subscript() if site.is_value(node):
            whole, key = site.operand(node.value), site.operand(node.slice, LAMBDA)
            share = inference.could_be(site.types(node.value), inference.MAPPING) * _if_raised(
                site, "KeyError"
            )
            changed = isinstance(site.parent(node), ast.Attribute | ast.Subscript)
            yield site.replace(node, f"{whole}.get({key})", share * 0.6)
            for default, weight in [*defaults(site, site.types(node))[1:], (key, 0.1)]:
                yield site.replace(node, f"{whole}.get({key}, {default})", share * weight)
                if changed and default in ("[]", "{}"):
                    yield site.replace(node, f"{whole}.setdefault({key}, {default})", share * 0.5)
            if key in ("0", "-1"):  # A slice of nothing is empty, where an index raises.
                part = ":1" if key == "0" else "-1:"
                yield site.replace(
                    node, f"{whole}[{part}]", _if_raised(site, "IndexError") ** 2 / 2
                )
        case ast.Attribute() if site.is_value(node):
            if any(f"'{node.attr}'" in error.message for error in site.errors):
                opening = f"getattr({site.text(node.value)}, {site.code.literal(node.attr)}"
                for default, weight in [
                    *defaults(site, site.types(node)),
                    (site.text(node.value), 0.2),
                ]:
                    yield site.replace(node, f"{opening}, {default})", weight)


@rule((ast.Call, ast.Assign), prior=0.03, precision=0.75)
def strict_lookup(site: Site, node: ast.Call | ast.Assign) -> Edits:
    """`get` and `setdefault` against plain subscripts."""
    match node:
        case ast.Call(
            func=ast.Attribute(attr="get" | "setdefault" as method) as func, args=[key, *rest]
        ):
            entry = f"{site.operand(func.value)}[{site.text(key)}]"
            if method == "get":
                yield site.replace(node, entry, 1 if site.clues.not_raised else 0.2)
                if rest and not isinstance(key, ast.Starred):
                    got = f"{site.text(func)}({site.text(key)})"
                    yield site.replace(node, f"{got} or {site.operand(rest[0], OR)}", 0.3)
            elif rest and isinstance(site.parent(node), ast.Expr):
                yield Edit((Span(*site.code.span(node), f"{entry} = {site.text(rest[0])}"),), 0.7)
        case ast.Assign(
            targets=[ast.Subscript(slice=ast.Name() | ast.Constant() | ast.Attribute()) as target]
        ):
            arguments = f"{site.text(target.slice)}, {site.operand(node.value, LAMBDA)}"
            text = f"{site.operand(target.value)}.setdefault({arguments})"
            weight = inference.could_be(site.types(target.value), inference.MAPPING) * 0.4
            yield site.splice(node, *site.code.span(node), text, weight)


@rule(ast.expr, prior=0.06, precision=0.65)
def fallback(site: Site, node: ast.expr) -> Edits:
    """`x or default`."""
    if not isinstance(node, ast.Name | ast.Attribute | ast.Call | ast.Subscript) or site.is_test(
        node
    ):
        return
    types = site.types(node)
    was_none = types & inference.NONE or any("NoneType" in error.message for error in site.errors)
    share = wrappable(site, node) * (1 if was_none else 0.02 if types else 0.1)
    old = site.text(node)
    options = [
        option
        for option in defaults(site, types - inference.NONE)
        if option[0] != "None" or not was_none
    ]
    options += [("1", inference.could_be(types, inference.NUMBER) * 0.3)]
    options += [
        (v.text, v.weight * inference.fit(v.types, types) * 0.2) for v in variables(site, node)[:10]
    ]
    for default, weight in options if share else ():
        if default != old:
            yield site.replace(node, f"{old} or {default}", share * weight)


@rule(ast.BoolOp, prior=0.12, precision=0.9)
def fallback_on_none(site: Site, node: ast.BoolOp) -> Edits:
    """`x or default` also replaces 0 and empty values."""
    could_be_none = site.types(node.values[0]) != inference.BOOL
    if isinstance(node.op, ast.Or) and not site.is_test(node) and could_be_none:
        first = site.operand(node.values[0], BIT_OR)
        rest = " or ".join(site.operand(value, OR) for value in node.values[1:])
        yield site.replace(node, f"{first} if {first} is not None else {rest}")
        match node.values[0]:
            case ast.Call(func=ast.Attribute(attr="get"), args=[_], keywords=[]):
                yield site.replace(node, f"{first[:-1]}, {rest})")


@rule(ast.expr, prior=0.03, precision=0.5)
def choose_value(site: Site, node: ast.expr) -> Edits:
    """A value becomes `value if condition else other`."""
    parent = site.parent(node)
    if not isinstance(
        parent, ast.Return | ast.Assign | ast.keyword | ast.Call
    ) or not site.is_value(node):
        return
    if (
        isinstance(node, ast.IfExp | ast.GeneratorExp)
        or not free_names(node)
        or "\n" in site.text(node)
    ):
        return
    others = defaults(site, site.types(node))
    if isinstance(node, ast.Call):  # The conversion applies only to some values.
        inputs = [
            *node.args[:1],
            *([node.func.value] if isinstance(node.func, ast.Attribute) else []),
        ]
        others += [
            (site.text(i), 0.7)
            for i in inputs
            if isinstance(i, ast.Name) and i.id in site.variables(node)
        ]
    elif not isinstance(parent, ast.stmt):
        return
    old = site.operand(node, OR)
    for other, share in sorted(others, key=lambda other: -other[1])[:3]:
        for predicate in predicates(site, node)[:15]:
            for test, weight in predicate.both(0.2):
                yield site.replace(
                    node, f"{old} if {enclosed(test, OR)} else {other}", share * weight
                )
