"""Rules that remove or move a statement, or turn it into another kind of statement."""

import ast
from collections.abc import Iterator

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
from repairer.propose.templates.rules.edge_cases import exit_statements
from repairer.propose.templates.site import JUMPS, LOOPS, Site

_ONLY_REMOVES = "The patch only removes code, which may be there for a case that no test covers."
_MAX_MOVE_DISTANCE = 4  # Statements.


@rule(ast.stmt, frequency=0.03, precision=0.3, warning=_ONLY_REMOVES)
def remove_statement(site: Site, node: ast.stmt) -> Edits:
    """Remove a statement, or an `if` while keeping its body: `if a: g()` → `g()`."""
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


@rule(ast.stmt, frequency=0.03, precision=0.75)
def move_statement(site: Site, node: ast.stmt) -> Edits:
    """Move a statement past its neighbours, or into or out of a block.

    For example, dedent a `return` that ends a loop in its first iteration.
    """
    lines = site.code.lines_of(node)
    if not site.in_body or not lines:
        return
    block = site.code.block(node)
    index = block.index(node)
    places: list[tuple[ast.stmt, bool, float]] = []  # (anchor, after, weight)
    for distance in range(1, _MAX_MOVE_DISTANCE + 1):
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


@rule((*JUMPS, ast.Pass), frequency=0.06, precision=0.65)
def other_exit(site: Site, node: ast.stmt) -> Edits:
    """Exchange `break`, `continue`, `return`, `raise` and `pass`: `break` → `continue`."""
    if not site.scope.function:
        return
    share = 0.15 if isinstance(node, ast.Raise) or getattr(node, "value", None) else 1
    options = exit_statements(site)[:8]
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


@rule((ast.Expr, ast.Assign), frequency=0.08, precision=0.85)
def keep_result(site: Site, node: ast.Expr | ast.Assign) -> Edits:
    """Use a discarded result: `s.strip()` → `s = s.strip()`, `g(x)` → `return g(x)`.

    Also stop assigning the None that an in-place method returns: `xs = xs.sort()` → `xs.sort()`.
    """
    start, stop = site.code.span(node)
    value = node.value
    callee = inference.callee_name(value) if isinstance(value, ast.Call) else ""
    if isinstance(node, ast.Assign):
        if callee in ("sort", "reverse", "append", "extend", "update"):
            yield site.splice(node, start, stop, site.text(value), 1)
        return
    if isinstance(value, ast.Yield | ast.YieldFrom) or not site.scope.function:
        return
    match value:
        case ast.Compare(left, [ast.Eq()], [right]):
            if inference.dotted(left) or isinstance(left, ast.Subscript):
                yield site.replace_operator(left, right, "==", "=", 2)
    prefixes: list[tuple[str, float]] = []
    if not site.scope.is_generator:
        prefixes.append(("return ", 0.6 if site.code.block(node)[-1] is node else 0.05))
    if callee.endswith(("Error", "Exception")):
        prefixes.append(("raise ", 2))
    prefixes += _assignment_prefixes(site, value)
    for prefix, weight in prefixes:
        yield site.splice(node, start, stop, prefix + site.text(node), weight)


def _assignment_prefixes(site: Site, value: ast.expr) -> Iterator[tuple[str, float]]:
    """Yield `x = ` and `x += `, with weights, for the variables that could receive the value."""
    has_result = 1 if site.types(value) or not isinstance(value, ast.Call) else 0.15
    used = {inference.dotted(each) for each in site.nodes}
    for target in variables(site)[:8]:
        if target.text != "self":
            is_number = inference.could_be(target.types, inference.NUMBER)
            yield f"{target.text} = ", has_result * (0.6 if target.text in used else 0.1)
            yield f"{target.text} += ", has_result * 0.1 * is_number


@rule((ast.Expr, ast.Assign, ast.AugAssign), frequency=0.02, precision=0.75)
def in_place(site: Site, node: ast.stmt) -> Edits:
    """Modify a container instead of rebinding it, or the reverse: `xs = ys` → `xs[:] = ys`."""
    options = []
    match node:
        case ast.Expr(
            value=ast.Call(func=ast.Attribute(value=owner, attr=method), args=[item], keywords=[])
        ):
            is_assignable = isinstance(owner, ast.Name | ast.Attribute | ast.Subscript)
            if is_assignable and not isinstance(item, ast.Starred):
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
                is_list = inference.could_be(types, inference.LIST)
                is_dict_or_set = inference.could_be(types, inference.MAPPING | inference.SET)
                options = [
                    (f"{x}[:] = {y}", is_list * 0.3),
                    (f"{x}.append({y})", is_list * 0.3),
                    (f"{x}.update({y})", is_dict_or_set * 0.5),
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
