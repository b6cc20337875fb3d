"""Rules that add a term to an expression, or change a slice or a range."""

import ast

from repairer.propose.templates import inference
from repairer.propose.templates.inference import INT, NUMBER, SLICEABLE, callee_name, could_be
from repairer.propose.templates.ingredients import best_of_type, values, variables
from repairer.propose.templates.rewriting import ATOM, POWER, PRODUCT, SUM
from repairer.propose.templates.rule import Edits, rule
from repairer.propose.templates.rules.wrapping import wrap_weight
from repairer.propose.templates.site import Site


def _is_position(site: Site, node: ast.expr) -> bool:
    """Return whether the node is an index, or a bound of a slice or a range."""
    parent = site.parent(node)
    if isinstance(parent, ast.Tuple):
        node, parent = parent, site.parent(parent)
    in_range = isinstance(parent, ast.Call) and callee_name(parent) == "range"
    return in_range or isinstance(parent, ast.Slice) or node is getattr(parent, "slice", None)


def _number_weight(site: Site, node: ast.expr) -> float:
    """Return how likely the node is to be a number that a fix adjusts; 0 if it cannot be."""
    if not wrap_weight(site, node) or site.is_truth_tested(node) or isinstance(node, ast.UnaryOp):
        return 0
    parent = site.parent(node)
    if isinstance(parent, ast.Attribute | ast.Subscript) and node is parent.value:
        return 0
    return could_be(site.types(node), NUMBER) ** 2


@rule(ast.expr, frequency=0.12, precision=0.7)
def off_by_one(site: Site, node: ast.expr) -> Edits:
    """Add or subtract one: `len(xs)` → `len(xs) - 1`."""
    weight = _number_weight(site, node) * (0.5 if _is_position(site, node) else 0.3)
    parent = site.parent(node)
    if isinstance(parent, ast.BinOp) and isinstance(parent.op, ast.Add | ast.Sub):
        return  # The whole sum gets the edit.
    is_sum = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub)
    if is_sum and isinstance(getattr(node, "right", None), ast.Constant):
        return  # The `number` rule changes the constant.
    if not weight:
        return
    for sign in "+-":
        yield site.replace(node, f"{site.operand(node, SUM)} {sign} 1", weight)


@rule(ast.expr, frequency=0.07, precision=0.6)
def add_term(site: Site, node: ast.expr) -> Edits:
    """Combine a number with another, or double, halve, square or negate it: `a` → `a - b`."""
    if not (share := _number_weight(site, node)):
        return
    share *= 1.5 if site.parent(node) is site.statement else 0.6
    term, factor = site.operand(node, SUM), site.operand(node, PRODUCT)
    for text, weight in (
        (f"-{site.operand(node, POWER)}", 0.1),
        (f"2 * {site.operand(node, PRODUCT + 1)}", 0.05),
        (f"{factor} // 2", 0.05),
        (f"{factor} / 2", 0.02),
        (f"{site.operand(node, ATOM)} ** 2", 0.04),
        (f"{term} + 2", 0.01),
        (f"{term} - 2", 0.01),
    ):
        yield site.replace(node, text, share * weight)
    found = values(site, node)
    others = best_of_type(found, NUMBER, 10)
    others += [
        v._replace(text=f"len({v.text})", level=ATOM, weight=v.weight / 2)
        for v in best_of_type(found, SLICEABLE, 3)
    ]
    for other in others:
        for left, operator, level, weight in (
            (term, "+", SUM, 0.08),
            (term, "-", SUM + 1, 0.08),
            (factor, "*", PRODUCT + 1, 0.05),
            (factor, "%", PRODUCT + 1, 0.03),
            (factor, "//" if site.types(node) == INT else "/", PRODUCT + 1, 0.015),
        ):
            text = f"{left} {operator} {other.operand(level)}"
            yield site.replace(node, text, share * weight * other.weight)


@rule(ast.expr, frequency=0.03, precision=0.6)
def concatenate(site: Site, node: ast.expr) -> Edits:
    """Join a sequence, string or set with another: `xs` → `head + xs`."""
    types = site.types(node)
    outermost = isinstance(site.parent(node), ast.stmt | ast.Call | ast.Yield | ast.keyword)
    if not outermost or not site.is_value(node) or site.is_truth_tested(node) or types & NUMBER:
        return
    old = site.operand(node, SUM)
    share = could_be(types, SLICEABLE) * (1 if site.parent(node) is site.statement else 0.4)
    for other in values(site, node)[:16]:
        similarity = (
            other.weight
            * inference.type_match(other.types, types)
            * could_be(other.types, SLICEABLE)
        )
        parts = [(other.operand(SUM), similarity * 0.2)]
        if types & inference.LIST:
            as_item = 0.02 if other.types & inference.LIST else 0.08
            parts.append((f"[{other.text}]", other.weight * as_item))
        for text, weight in parts:
            yield site.replace(node, f"{old} + {text}", share * weight)
            yield site.replace(node, f"{text} + {old}", share * weight)
        if types & inference.SET and other.types & inference.SET:
            yield from (site.replace(node, f"{old} {op} {other.operand()}", 0.1) for op in "|-&")
    if not could_be(types, inference.STR):
        return
    for before, removed, added, after in site.clues.text_changes:
        if not removed and len(added) <= 12 and not (before and after):
            piece = site.code.literal(added)
            text = f"{old} + {piece}" if before else f"{piece} + {old}"
            yield site.replace(node, text, share * 0.2)


@rule(ast.expr, frequency=0.05, precision=0.6)
def take_part(site: Site, node: ast.expr) -> Edits:
    """Use a slice or an item of a sequence, or look up a key: `xs` → `xs[1:]`, `i` → `xs[i]`."""
    share = wrap_weight(site, node) * could_be(site.types(node), SLICEABLE)
    if not isinstance(node, ast.Name | ast.Attribute | ast.Call | ast.Subscript):
        return
    whole = site.text(node)
    if site.types(node) == {"range"}:
        share *= 0.05
    parts = [("1:", 0.3), (":-1", 0.2), ("::-1", 0.15), ("0", 0.08), ("-1", 0.06), ("1", 0.03)]
    parts += [(":", 0.1 if site.types(node) & inference.LIST else 0), (":1", 0.02), ("1:-1", 0.02)]
    for index in best_of_type(variables(site, node), INT, 5):
        weight = min(index.weight, 1.5)
        parts += [(f"{index.text}:", 0.08 * weight), (f":{index.text}", 0.08 * weight)]
        parts += [(index.text, 0.04 * weight), (f"{index.text} + 1:", 0.02 * weight)]
    for part, weight in parts:
        yield site.replace(node, f"{whole}[{part}]", share * weight)
    if not isinstance(node, ast.Name) or not wrap_weight(site, node):
        return
    # An index or a key may have been used instead of the item that it refers to.
    containers = inference.MAPPING | SLICEABLE if site.types(node) & INT else inference.MAPPING
    for table in best_of_type(variables(site, node), containers, 4):
        if table.types and table.text != whole:
            yield site.replace(node, f"{table.text}[{whole}]", min(table.weight, 1) * 0.1)


@rule(ast.Subscript, frequency=0.06, precision=0.7)
def slice_bounds(site: Site, node: ast.Subscript) -> Edits:
    """Add, remove or swap a slice's bounds, or slice instead of indexing: `xs[i:]` → `xs[:i]`."""
    whole = site.operand(node.value)
    if not isinstance(node.slice, ast.Slice):
        if not isinstance(node.slice, ast.Tuple) and isinstance(node.ctx, ast.Load):
            index, share = site.text(node.slice), could_be(site.types(node.value), SLICEABLE)
            for part in (f"{index}:", f":{index}"):
                yield site.replace(node, f"{whole}[{part}]", share * 0.05)
            for part in ("0", "-1"):
                yield site.replace(node, f"{whole}[{part}]", share * 0.1)
        return
    low, high, step = (
        site.text(p) if p else "" for p in (node.slice.lower, node.slice.upper, node.slice.step)
    )
    options = [(high, low, 0.4), ("", high, 0.3), (low, "", 0.3)]
    options += [(low or "1", high, 0.3), (low, high or "-1", 0.3)]
    for value in best_of_type(values(site, node), INT, 6):
        weight = min(value.weight, 1.5) * 0.1
        options += [(low or value.text, high, weight), (low, high or value.text, weight)]
    step_suffix = f":{step}" if step else ""
    for start, stop, weight in options:
        if (start, stop) != (low, high) and (start or stop or step):
            yield site.replace(node, f"{whole}[{start}:{stop}{step_suffix}]", weight)
    if step:
        yield site.replace(node, f"{whole}[{low}:{high}]", 0.1)
    elif not (low and high):
        yield site.replace(node, f"{whole}[{low or high or 0}]", 0.1)


@rule(ast.Call, frequency=0.02, precision=0.8)
def loop_direction(site: Site, node: ast.Call) -> Edits:
    """Run a range the other way: `range(n)` → `reversed(range(n))`, or drop a step of -1."""
    if callee_name(node) != "range" or any(isinstance(a, ast.Starred) for a in node.args):
        return
    if len(node.args) < 3:
        yield site.replace(node, f"reversed({site.text(node)})")
    elif site.text(node.args[2]) == "-1":
        first, beyond = (_plus_one(site, bound) for bound in node.args[:2])
        yield site.replace(
            node, f"range({first})" if beyond == "0" else f"range({beyond}, {first})"
        )


def _plus_one(site: Site, node: ast.expr) -> str:
    match node:
        case ast.BinOp(op=ast.Sub(), right=ast.Constant(value=1)):
            return site.text(node.left)
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(value))):
            return str(1 - value)
        case ast.Constant(value=int(value)):
            return str(value + 1)
    return f"{site.operand(node, SUM)} + 1"
