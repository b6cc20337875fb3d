"""Rules that change numbers, booleans and container literals."""

import ast
from collections.abc import Iterator

from repairer.propose.templates import inference
from repairer.propose.templates.ingredients import (
    defaults,
    name_similarity,
    names_available,
    variables,
)
from repairer.propose.templates.project import value_of
from repairer.propose.templates.rewriting import LAMBDA
from repairer.propose.templates.rule import Edits, rule
from repairer.propose.templates.scope import free_names
from repairer.propose.templates.site import Site, add_item, remove_item

_SMALL = 10  # A number up to this is likely a count or an index; a larger one, a unit or a limit.
_MAX_ITEMS = 40


@rule(ast.Constant, frequency=0.12, precision=0.7)
def number(site: Site, node: ast.Constant) -> Edits:
    """Use a nearby number, a common unit, or the value that an assertion implies: `36` → `3600`."""
    if isinstance(node.value, bool) or not isinstance(node.value, int | float):
        return
    whole: ast.expr = node
    old = node.value
    if isinstance(parent := site.parent(node), ast.UnaryOp) and isinstance(parent.op, ast.USub):
        whole, old = parent, -old
    summand = isinstance(parent, ast.BinOp) and isinstance(parent.op, ast.Add | ast.Sub)
    written = site.text(node).lower()
    for value, weight in _numbers(site, old):
        if value != old and not (summand and value <= 0) and abs(value) < 1e18:
            value = float(value) if isinstance(old, float) else value
            is_hex = written.startswith("0x")
            text = hex(value) if is_hex and isinstance(value, int) else repr(round(value, 10))
            yield site.replace(whole, text, weight)
    if old in (0, -1) and isinstance(parent, ast.Assign | ast.Return | ast.List | ast.UnaryOp):
        for infinity in ("inf", "-inf"):
            yield site.replace(whole, f"float({site.code.literal(infinity)})", 0.03)


def _numbers(site: Site, old: float) -> Iterator[tuple[float, float]]:
    """Yield (value, weight) for the numbers that could replace `old`."""
    small = abs(old) <= _SMALL
    if small:
        near = 0.4
    elif old % 10 == 0:
        near = 0.02  # A large round number is seldom off by one.
    else:
        near = 0.15
    yield from ((old + 1, near), (old - 1, near), (old + 2, near / 5), (old - 2, near / 5))
    yield from ((-old, 0.1), (0, 0.1), (1, 0.1), (-1, 0.04), (2, 0.03))
    if not small or isinstance(old, float):
        yield from (
            (old * 10, 0.1),
            (old * 2, 0.05),
            (_divided(old, 10), 0.1),
            (_divided(old, 2), 0.05),
        )
        for unit in (7, 12, 24, 26, 60, 100, 128, 255, 256, 360, 365, 400, 1000, 1024, 3600):
            yield unit, 0.1 if 0.5 < unit / (old or 1) < 2 else 0.01
    for got, wanted in site.clues.compared:
        if (
            isinstance(got, int | float)
            and isinstance(wanted, int | float)
            and abs(got) + abs(wanted) < 1e15
        ):
            yield wanted, 0.5 if got == old else 0.01
            yield old + wanted - got, 0.05
            if got and wanted and (isinstance(old, float) or old * wanted % got == 0):
                yield _divided(old * wanted, got), 0.15
    nearby = site.scope.numbers[:_MAX_ITEMS]
    same_type = (v for v in (*nearby, *site.clues.literals) if type(v) is type(old))
    for value in list(dict.fromkeys(same_type))[:12]:
        assert isinstance(value, int | float)
        yield value, 0.02


def _divided(number: float, by: float) -> float:
    return number // by if isinstance(number, int) and isinstance(by, int) else number / by


@rule(ast.Constant, frequency=0.1, precision=0.75)
def flag(site: Site, node: ast.Constant) -> Edits:
    """Flip a boolean: `True` ↔ `False`."""
    if isinstance(node.value, bool) and not site.is_truth_tested(node):
        yield site.replace(node, str(not node.value))


@rule(ast.expr, frequency=0.04, precision=0.6)
def base_value(site: Site, node: ast.expr) -> Edits:
    """Use another empty, initial or base-case value: `return []` → `return [[]]`."""
    old = site.text(node)
    if not site.is_value(node) or isinstance(site.parent(node), ast.Compare | ast.UnaryOp):
        return
    empty = old in ("None", "[]", "{}", "()", "set()", '""', "''", "0", "True", "False")
    is_result = isinstance(site.parent(node), ast.Return | ast.Assign | ast.Yield | ast.keyword)
    if not (empty or (is_result and not isinstance(node, ast.Call | ast.BinOp))):
        return
    share = 1 if empty else 0.2
    types = site.scope.types.get(f"{getattr(site.scope.function, 'name', '')}()", inference.UNKNOWN)
    options = defaults(
        site, types if isinstance(site.parent(node), ast.Return) else inference.UNKNOWN
    )
    options += [
        ("True", 0.08),
        ("1", 0.1),
        ("-1", 0.05),
        ("set()", 0.1 if old in ("[]", "{}") else 0),
    ]
    if isinstance(node, ast.List) or old == "None":
        quotes = site.code.quote * 2
        options += [(f"[{item}]", 0.15) for item in ("0", "1", quotes, "()")] + [("[[]]", 0.5)]
    available = variables(site, node)[:8]
    if single := {"[]": "[%s]", "set()": "{%s}", "()": "(%s,)"}.get(old):
        options += [(single % v.text, 0.2 * min(v.weight, 1)) for v in available]
    if empty and is_result:
        sequences = [v for v in available if v.types & inference.SEQUENCE]
        options += [(f"{v.text}[0]", 0.1) for v in sequences]
        options += [(f"len({v.text})", 0.05) for v in sequences]
    elif is_result and not isinstance(node, ast.Constant):
        options.append((f"[{site.operand(node, LAMBDA)}]", 1))
    yield from (site.replace(node, text, weight * share) for text, weight in options)


@rule(ast.BinOp, frequency=0.1, precision=0.9)
def shared_rows(site: Site, node: ast.BinOp) -> Edits:
    """Make a new row each time: `[[0] * n] * m` → `[[0] * n for _ in range(m)]`."""
    match node:
        case ast.BinOp(left=ast.List(elts=[row]), op=ast.Mult()) if (
            site.types(row) & inference.MUTABLE
        ):
            yield site.replace(node, f"[{site.text(row)} for _ in range({site.text(node.right)})]")


@rule((ast.List, ast.Tuple, ast.Set), frequency=0.05, precision=0.6)
def container_items(site: Site, node: ast.List | ast.Tuple | ast.Set) -> Edits:
    """Add or remove an item of a list, tuple or set: `("x", "y")` → `("x", "y", "z")`."""
    if not node.elts or not site.is_value(node) or len(node.elts) > _MAX_ITEMS:
        return
    if len(node.elts) > (2 if isinstance(node, ast.Tuple) else 1):
        yield from (remove_item(site, node.elts, item, 0.3 / len(node.elts)) for item in node.elts)
    present = [site.code.single_line(item) for item in node.elts]
    for text, weight in _new_items(site, node, present).items():
        if text not in present:
            yield add_item(site, node, node.elts, node.elts[-1], text, weight)


def _mirrored(pairs: list[ast.expr]) -> Iterator[str]:
    """Yield swapped and negated versions of pairs of integers, such as steps on a grid."""
    for pair in pairs:
        match value_of(ast.unparse(pair)):
            case tuple((int(a), int(b))):
                yield from map(repr, ((b, a), (-a, -b), (a, -b), (-a, b)))


def _new_items(
    site: Site, node: ast.List | ast.Tuple | ast.Set, present: list[str]
) -> dict[str, float]:
    """Return the items that could be added to the container, with their weights."""
    last = node.elts[-1]
    if isinstance(last, ast.Constant):
        seen = [c.value for c in site.scope.nodes if isinstance(c, ast.Constant)]
        texts = [
            site.code.literal(v)
            for v in (*site.clues.literals, *seen)
            if type(v) is type(last.value)
        ]
        weights = {text: 0.08 for text in texts[:_MAX_ITEMS] if len(text) < 30} | {"None": 0.05}
    else:
        weights = {
            v.text: v.weight * inference.type_match(v.types, site.types(last)) * 0.1
            for v in variables(site, node)[:12]
        }
        if name := inference.dotted(last):
            owner = name.rpartition(".")[0]
            siblings = [
                inference.dotted(a)
                for a in site.code.find_all(ast.Attribute)
                if inference.dotted(a.value) == owner
            ]
            for other in dict.fromkeys(siblings if owner else site.scope.globals):
                weights.setdefault(other, 0.01 + name_similarity(other, name) * 0.1)
    weights |= dict.fromkeys(_mirrored(node.elts), 0.5)
    # Items that appear together with these ones elsewhere in the file.
    for sibling in site.code.find_all(type(node)):
        items = sibling.elts[:_MAX_ITEMS]
        if any(site.code.single_line(item) in present for item in items):
            known = (i for i in items if names_available(site, free_names(i), site.variables(node)))
            weights |= {
                site.code.single_line(item): 0.3
                for item in known
                if not isinstance(item, ast.Slice)
            }
    return weights
