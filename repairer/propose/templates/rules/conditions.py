"""Rules that negate, widen, narrow or replace a condition."""

import ast
from collections.abc import Iterator

from repairer.propose.templates import inference
from repairer.propose.templates.ingredients import negation, parenthesised, predicates, variables
from repairer.propose.templates.rewriting import AND, BIT_OR, OR, Edit, Span, last_line
from repairer.propose.templates.rule import Edits, rule
from repairer.propose.templates.scope import COMPREHENSIONS
from repairer.propose.templates.site import Site

_COMMON_TYPES = ("tuple", "list", "str", "bytes", "int", "float", "bool", "dict", "set")


def _is_condition(site: Site, node: ast.expr) -> bool:
    """Return whether the node is a whole condition or a computed truth value."""
    parent = site.parent(node)
    if isinstance(parent, ast.BoolOp | ast.UnaryOp) or not site.is_value(node):
        return False
    computed = site.types(node) == inference.BOOL and not isinstance(node, ast.Constant | ast.Name)
    return site.is_truth_tested(node) or computed or isinstance(node, ast.BoolOp)


@rule(ast.expr, frequency=0.05, precision=0.7)
def negate(site: Site, node: ast.expr) -> Edits:
    """Add or remove `not`: `if ready:` ↔ `if not ready:`."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        yield site.replace(node, site.text(node.operand))
    elif isinstance(node, ast.Compare | ast.Constant) or isinstance(site.parent(node), ast.UnaryOp):
        return
    elif site.is_truth_tested(node) or (site.is_value(node) and site.types(node) == inference.BOOL):
        yield site.replace(node, negation(site.text(node)), 0.7)


@rule(ast.BoolOp, frequency=0.06, precision=0.5)
def drop_clause(site: Site, node: ast.BoolOp) -> Edits:
    """Remove one clause of a condition: `a and b` → `a`."""
    joiner, level = (" and ", AND) if isinstance(node.op, ast.And) else (" or ", OR)
    for dropped in node.values:
        kept = [part for part in node.values if part is not dropped]
        text = joiner.join(site.operand(part, level if kept[1:] else 0) for part in kept)
        if edit := site.replace(node, text, 0.5):
            yield edit._replace(summary=f"drop `{site.code.single_line(dropped)}`")


@rule(ast.expr, frequency=0.35, precision=0.65)
def narrow_condition(site: Site, node: ast.expr) -> Edits:
    """Add an `and` clause: `if a:` → `if b is not None and a:`."""
    return _with_clause(site, node, "and", unusual_share=0.3)


@rule(ast.expr, frequency=0.25, precision=0.65)
def widen_condition(site: Site, node: ast.expr) -> Edits:
    """Add an `or` clause: `if a < 0:` → `if a < 0 or not b:`."""
    return _with_clause(site, node, "or", unusual_share=0.7)


def _with_clause(site: Site, node: ast.expr, operator: str, unusual_share: float) -> Edits:
    """Yield edits that join each likely predicate to the condition with `operator`."""
    level, same = (AND, ast.And) if operator == "and" else (OR, ast.Or)
    parent = site.parent(node)
    inner = isinstance(parent, ast.BoolOp) and not isinstance(parent.op, same)
    if isinstance(node, ast.Constant) or not (inner or _is_condition(site, node)):
        return
    old = site.operand(node, level)
    present = {
        site.text(part)
        for part in site.nodes
        if isinstance(part, ast.expr) and site.is_truth_tested(part)
    }
    for predicate in predicates(site, node):
        if present.isdisjoint((predicate.unusual, predicate.usual)):
            for text, weight in predicate.variants(unusual_share):
                clause = parenthesised(text, level)
                # Where the condition raised, the new clause must come first to prevent that.
                goes_first = (
                    site.errors or text.endswith("None") or "len(" in text or "isinstance" in text
                )
                new = f"{clause} {operator} {old}" if goes_first else f"{old} {operator} {clause}"
                if edit := site.replace(node, new, weight * (0.3 if inner else 1)):
                    yield edit._replace(summary=f"add `{operator} {clause}`")


@rule(ast.expr, frequency=0.05, precision=0.5)
def replace_condition(site: Site, node: ast.expr) -> Edits:
    """Replace a whole condition or a boolean constant: `while True:` → `while queue:`."""
    constant = isinstance(node, ast.Constant) and isinstance(node.value, bool)
    returned = constant and isinstance(site.parent(node), ast.Return | ast.Assign)
    if returned or (site.is_truth_tested(node) and not isinstance(site.parent(node), ast.UnaryOp)):
        share = 1 if constant else 0.4
        for predicate in predicates(site, node):
            for text, weight in predicate.variants(0.5):
                yield site.replace(node, text, weight * share)


@rule(ast.expr, frequency=0.12, precision=0.9)
def truthiness(site: Site, node: ast.expr) -> Edits:
    """Switch between a truth test and an explicit one: `x` ↔ `x is not None`.

    Also `d.get(k)` ↔ `k in d`. The forms differ for 0, empty strings and empty containers.
    """
    match node:
        case ast.Compare(ops=[ast.Is() | ast.IsNot() | ast.Eq() | ast.NotEq() as op]):
            constant = site.text(node.comparators[0])
            if constant in ("None", "True", "False", "0", '""', "''"):
                means_true = isinstance(op, ast.IsNot | ast.NotEq) != (constant == "True")
                subject = site.operand(node.left)
                yield site.replace(node, subject if means_true else f"not {subject}", 0.7)
        case ast.Compare(ops=[ast.In() | ast.NotIn() as op], comparators=[whole]):
            got = f"{site.operand(whole)}.get({site.text(node.left)})"
            weight = inference.could_be(site.types(whole), inference.MAPPING) * 0.3
            present = isinstance(op, ast.In)
            yield site.replace(node, got if present else f"not {got}", weight)
            yield site.replace(node, f"{got} is not None" if present else f"{got} is None", weight)
        case ast.Name() | ast.Attribute() | ast.Subscript() | ast.Call() if site.is_truth_tested(
            node
        ):
            parent = site.parent(node)
            if isinstance(parent, ast.BoolOp) and not site.is_truth_tested(parent):
                return
            for text, weight in _explicit_tests(site, node):
                if isinstance(parent, ast.UnaryOp):
                    yield site.replace(parent, negation(text), weight)
                else:
                    yield site.replace(node, text, weight)
    yield from _lookups_as_membership(site, node)


def _explicit_tests(site: Site, node: ast.expr) -> Iterator[tuple[str, float]]:
    x, types = site.text(node), site.types(node)
    if types == inference.BOOL:
        return
    # For a lookup, `in` is the safer test: the value may itself be None.
    is_lookup = isinstance(node, ast.Call) and inference.callee_name(node) == "get"
    yield f"{x} is not None", 0.6 if is_lookup else 1
    yield f"{x} is True", 0.05
    yield f"{x} is not False", 0.05
    yield f"{x} > 0", inference.could_be(types, inference.NUMBER) * 0.2
    yield f"{x} >= 0", inference.could_be(types, inference.NUMBER) * 0.1
    yield f"len({x}) > 1", inference.could_be(types, inference.SIZED) * 0.1


def _lookups_as_membership(site: Site, node: ast.expr) -> Edits:
    match node:
        case (
            ast.Call(func=ast.Attribute(attr="get", value=whole), args=[key, *_])
            | ast.Subscript(value=whole, slice=ast.Name() | ast.Constant() | ast.Attribute() as key)
        ):
            text = f"{site.operand(key, BIT_OR)} in {site.operand(whole, BIT_OR)}"
            match site.parent(node):
                case ast.UnaryOp(op=ast.Not()) as parent:
                    yield site.replace(parent, negation(text))
                case ast.Compare(ops=[op], comparators=[ast.Constant(value=None)]) as parent:
                    yield site.replace(parent, negation(text) if isinstance(op, ast.Is) else text)
                case _ if site.is_truth_tested(node):
                    yield site.replace(node, text)


@rule(ast.Call, frequency=0.08, precision=0.8)
def accepted_types(site: Site, node: ast.Call) -> Edits:
    """Accept another class: `isinstance(x, list)` → `isinstance(x, (list, tuple))`."""
    if inference.callee_name(node) not in ("isinstance", "issubclass") or len(node.args) != 2:
        return
    subject, classes = node.args
    listed = [site.code.single_line(each) for each in getattr(classes, "elts", [classes])]
    weights = dict.fromkeys(_COMMON_TYPES, 0.05 if site.is_global(listed[0]) else 0.01)
    for call in site.code.find_all(ast.Call):
        if inference.callee_name(call) == "isinstance" and len(call.args) == 2:
            names = map(inference.dotted, getattr(call.args[1], "elts", call.args[1:]))
            weights |= {name: 0.1 for name in names if site.is_global(name.partition(".")[0])}
    weights |= {
        n: 0.3 for n in sorted(site.clues.names) if n[0].isupper() and n in site.scope.globals
    }
    module = listed[0].rpartition(".")[0]
    for name in sorted(site.types(subject) - inference.NONE):
        if site.is_global(name) or module:
            weights[name if site.is_global(name) else f"{module}.{name}"] = 1
    for name, weight in weights.items():
        if name not in listed:
            yield site.replace(classes, f"({', '.join([*listed, name])})", weight)
            yield site.replace(classes, name, weight / 3 / len(listed))


@rule(ast.Compare, frequency=0.02, precision=0.55)
def accepted_values(site: Site, node: ast.Compare) -> Edits:
    """Accept another value: `x == "y"` → `x in ("y", "yes")`."""
    match node:
        case ast.Compare(ops=[ast.Eq() | ast.NotEq() as op], comparators=[ast.Constant() as old]):
            others = [c.value for c in site.code.find_all(ast.Constant) if c in site.scope.nodes]
            others = [v for v in (*site.clues.literals, *others) if type(v) is type(old.value)]
            operator = "not in" if isinstance(op, ast.NotEq) else "in"
            opening = f"{site.operand(node.left, BIT_OR)} {operator}"
            for value in list(dict.fromkeys(others))[:20]:
                if value != old.value and len(text := site.code.literal(value)) < 30:
                    yield site.replace(node, f"{opening} ({site.text(old)}, {text})", 0.1)


@rule(COMPREHENSIONS, frequency=0.06, precision=0.65)
def filter_items(site: Site, node: ast.ListComp | ast.DictComp) -> Edits:
    """Add or remove a comprehension's filter: `[x for x in xs]` ↔ `[x for x in xs if x]`."""
    last = node.generators[-1]
    item = node.value if isinstance(node, ast.DictComp) else node.elt
    stop = site.code.span([last.iter, *last.ifs][-1])[1]
    end = site.code.span(node)[1] - 1
    if site.code.source.text[stop:end].strip():
        return  # Parentheses or a comment come between.
    if last.ifs:
        start = site.code.span([last.iter, *last.ifs][-2])[1]
        if site.code.source.text[start:stop].lstrip().startswith("if"):
            yield site.splice(node, start, stop, "", 0.2, "drop the filter")
        return
    own = [v.text for v in variables(site, item) if v.text not in site.variables(node)]
    for predicate in predicates(site, item):
        if any(name in predicate.usual for name in own):
            for text, weight in predicate.variants(0.2):
                yield site.splice(node, stop, stop, f" if {parenthesised(text, OR)}", weight * 2)


@rule((ast.If, ast.While), frequency=0.03, precision=0.8)
def branch_keyword(site: Site, node: ast.If | ast.While) -> Edits:
    """Use another keyword for the same condition: `if` ↔ `elif`, `if` ↔ `while`."""
    start = site.code.span(node)[0]
    if site.code.source.text.startswith("elif", start):
        yield Edit((Span(start, start + 4, "if"),), 0.7)
    elif isinstance(node, ast.While):
        has_jumps = any(isinstance(n, ast.Break | ast.Continue) for n in ast.walk(node))
        if not has_jumps:
            yield Edit((Span(start, start + 5, "if"),), 0.3)
    else:
        block = site.code.block(node)
        before = block[block.index(node) - 1] if block[0] is not node else None
        while isinstance(before, ast.If) and before.orelse:
            before = before.orelse[0] if before.orelse[0].col_offset == node.col_offset else None
        if isinstance(before, ast.If):
            yield Edit((Span(start, start + 2, "elif"),), 0.7)
        if not node.orelse:
            yield Edit((Span(start, start + 2, "while"),), 0.5)


@rule(ast.If, frequency=0.05, precision=0.55)
def condition_else(site: Site, node: ast.If) -> Edits:
    """Give an `else` branch a condition: `else:` → `elif b:`."""
    if not node.orelse or site.text(node.orelse[0]).startswith("elif"):
        return
    for line in range(last_line(node.body[-1]) + 1, node.orelse[0].lineno + 1):
        text = site.code.source.lines[line - 1]
        if text.lstrip().startswith("else"):
            start = site.code.line_start(line) + text.index("else")
            for predicate in predicates(site)[:40]:
                for test, weight in predicate.variants(0.3):
                    yield Edit((Span(start, start + 4, f"elif {test}"),), weight)
            return
