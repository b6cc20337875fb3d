"""Statements removed, moved and turned into others."""

import ast

from repairer.propose.templates import inference
from repairer.propose.templates.ingredients import variables
from repairer.propose.templates.rewriting import (
    LAMBDA,
    SUM,
    Edit,
    Span,
    first_line,
    is_docstring,
    last_line,
)
from repairer.propose.templates.rule import Edits, rule
from repairer.propose.templates.rules.null_checks import exits
from repairer.propose.templates.site import JUMPS, LOOPS, Site

_REMOVES = "The patch only removes code, which may be there for a case that no test covers."
_FARTHEST_MOVE = 4  # Statements.


@rule(ast.stmt, prior=0.03, precision=0.3, warning=_REMOVES)
def remove_statement(site: Site, node: ast.stmt) -> Edits:
    if not site.in_body or isinstance(node, ast.Pass):
        return
    text = "" if site.code.block(node)[1:] else site.render(["pass"])
    size = last_line(node) - node.lineno + 1
    opening = site.text(node).splitlines()[0]
    yield site.rewrite(node, node, text, (0.3 if text else 1) / size**0.5, f"remove `{opening}`")
    if isinstance(node, ast.If) and not node.orelse and not isinstance(node.body[-1], JUMPS):
        parts = [site.code.lines_of(each) for each in node.body if site.code.stands_alone(each)]
        if len(parts) == len(node.body) and all(parts):
            body = site.render([line for part in parts for line in part or ()])
            yield site.rewrite(node, node, body, 0.6, f"always do what `{opening}` guards")


@rule(ast.stmt, prior=0.03, precision=0.75)
def move_statement(site: Site, node: ast.stmt) -> Edits:
    """Past its neighbours, out of its block, or into the block before it."""
    lines = site.code.lines_of(node)
    if not site.in_body or not lines:
        return
    block = site.code.block(node)
    index = block.index(node)
    places: list[tuple[ast.stmt, bool, float]] = []  # Beside which statement, and whether after.
    for distance in range(1, _FARTHEST_MOVE + 1):
        if index >= distance and not isinstance(node, JUMPS):
            places.append((block[index - distance], False, 0.4 / distance))
        if (
            distance > 1
            and block[index + distance :]
            and not isinstance(block[index + distance], JUMPS)
        ):
            places.append((block[index + distance], True, 0.3 / distance))
    parent = site.parent(node)
    if block[1:] and isinstance(parent, (ast.If, ast.With, ast.Try, *LOOPS)):
        leaves_loop = isinstance(parent, LOOPS) and any(
            isinstance(n, ast.Break | ast.Continue) for n in ast.walk(node)
        )
        if not leaves_loop:
            places.append((parent, True, 0.7 if node is block[-1] else 0.1))
            places.append((parent, False, 0.3 if index == 0 else 0.05))
    if index and isinstance(before := block[index - 1], (ast.If, ast.With, *LOOPS)):
        places += [
            (inner[-1], True, 0.4)
            for inner in (before.body, getattr(before, "orelse", []))
            if inner
        ]
    for later in block[index + 1 : index + 4]:
        if isinstance(later, (ast.If, *LOOPS)):
            places.append((later.body[0], False, 0.3))
    for anchor, after, weight in places:
        yield _moved(site, node, lines, anchor, after, weight)


def _moved(
    site: Site, node: ast.stmt, lines: list[str], anchor: ast.stmt, after: bool, weight: float
) -> Edit | None:
    if not site.code.stands_alone(anchor) or is_docstring(anchor):
        return None
    line = last_line(anchor) + 1 if after else first_line(anchor)
    text = site.render(lines, site.code.indent(anchor))
    summary = (
        f"move `{lines[0]}` {'after' if after else 'before'} `{site.text(anchor).splitlines()[0]}`"
    )
    if line in (first_line(node), last_line(node) + 1):
        return site.rewrite(node, node, text, weight, summary)
    added, removed = site.insert_at(line, text, weight), site.rewrite(node, node, "", weight, "")
    return added and removed and Edit(tuple(sorted(added.spans + removed.spans)), weight, summary)


@rule((*JUMPS, ast.Pass), prior=0.06, precision=0.65)
def other_exit(site: Site, node: ast.stmt) -> Edits:
    """`break`, `continue`, `return` and `raise` for each other."""
    if not site.scope.function:
        return
    share = 0.15 if isinstance(node, ast.Raise) or getattr(node, "value", None) else 1
    options = exits(site)[:8]
    if any(isinstance(each, ast.ExceptHandler) for each in site.code.ancestors(node)):
        options.append(("raise", 1 if site.clues.not_raised else 0.1))
    for text, weight in options:
        if text != site.text(node):
            yield site.splice(node, *site.code.span(node), text, weight * share)
    if (
        isinstance(node, ast.Return)
        and node.value
        and "Error" in site.text(node.value).partition("(")[0]
    ):
        yield site.splice(node, *site.code.span(node), f"raise {site.text(node.value)}", 2)


@rule((ast.Expr, ast.Assign), prior=0.08, precision=0.85)
def keep_result(site: Site, node: ast.Expr | ast.Assign) -> Edits:
    """A result is thrown away, or the None of a method that works in place is kept."""
    start, stop = site.code.span(node)
    value = node.value
    if isinstance(node, ast.Assign):
        if isinstance(value, ast.Call) and inference.callee_name(value) in (
            "sort",
            "reverse",
            "append",
            "extend",
            "update",
        ):
            yield site.splice(node, start, stop, site.text(value), 1)
        return
    if isinstance(value, ast.Yield | ast.YieldFrom) or not site.scope.function:
        return
    text = site.text(node)
    if isinstance(value, ast.Compare) and isinstance(value.ops[0], ast.Eq) and not value.ops[1:]:
        yield (
            site.between(value.left, value.comparators[0], "==", "=", 2)
            if inference.dotted(value.left) or isinstance(value.left, ast.Subscript)
            else None
        )
    prefixes = (
        [("return ", 0.6 if site.code.block(node)[-1] is node else 0.05)]
        if not site.scope.is_generator
        else []
    )
    if isinstance(value, ast.Call) and inference.callee_name(value).endswith(
        ("Error", "Exception")
    ):
        prefixes.append(("raise ", 2))
    gives = 1 if site.types(value) or not isinstance(value, ast.Call) else 0.15
    used = {inference.dotted(each) for each in site.nodes}
    for held in variables(site)[:8]:
        if held.text != "self":
            prefixes.append((f"{held.text} = ", gives * (0.6 if held.text in used else 0.1)))
            prefixes.append(
                (f"{held.text} += ", gives * 0.1 * inference.could_be(held.types, inference.NUMBER))
            )
    yield from (
        site.splice(node, start, stop, prefix + text, weight) for prefix, weight in prefixes
    )


@rule((ast.Expr, ast.Assign, ast.AugAssign), prior=0.02, precision=0.75)
def in_place(site: Site, node: ast.stmt) -> Edits:
    """Changing a container against binding a new one."""
    options = []
    match node:
        case ast.Expr(
            value=ast.Call(func=ast.Attribute(value=owner, attr=method), args=[item], keywords=[])
        ):
            if isinstance(owner, ast.Name | ast.Attribute | ast.Subscript) and not isinstance(
                item, ast.Starred
            ):
                x, y = site.text(owner), site.text(item)
                if method in ("update", "extend"):
                    options = [(f"{x} = {y}", 0.6)]
                elif method == "append":
                    options = [
                        (f"{x}.insert(0, {y})", 0.5),
                        (f"{x} = {site.operand(owner)} + [{y}]", 0.2),
                    ]
        case ast.Assign(targets=[ast.Name() | ast.Attribute() | ast.Subscript() as target]):
            x, y, types = site.text(target), site.operand(node.value, LAMBDA), site.types(target)
            if not isinstance(target, ast.Name) or target.id in site.variables():
                changeable = inference.could_be(types, inference.LIST)
                options = [
                    (f"{x}[:] = {y}", changeable * 0.3),
                    (f"{x}.append({y})", changeable * 0.3),
                ]
                options += [
                    (
                        f"{x}.update({y})",
                        inference.could_be(types, inference.MAPPING | inference.SET) * 0.5,
                    )
                ]
        case ast.AugAssign(op=ast.Add()) if inference.could_be(
            site.types(node.target), inference.SLICEABLE
        ):
            x, y = site.text(node.target), site.operand(node.value, SUM)
            options = [
                (f"{x} = {y} + {x}", 0.4),
                (f"{x} = {x} + {y}", 0.2),
                (f"{x}.append({y})", 0.2),
            ]
    for text, weight in options:
        yield Edit((Span(*site.code.span(node), text),), weight)
