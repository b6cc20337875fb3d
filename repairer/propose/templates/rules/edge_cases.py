"""Rules that handle an edge case, such as None, an empty value or a missing key."""

import ast
from collections.abc import Iterator

from repairer.propose.templates import inference
from repairer.propose.templates.ingredients import (
    best_of_type,
    defaults,
    names_available,
    parenthesised,
    predicates,
    proximity,
    values,
    variables,
)
from repairer.propose.templates.rewriting import BIT_OR, LAMBDA, OR, Edit, Span, last_line
from repairer.propose.templates.rule import Edits, rule
from repairer.propose.templates.rules.wrapping import helper_functions, wrap_weight
from repairer.propose.templates.scope import free_names
from repairer.propose.templates.site import Site

_MAX_EARLY_EXITS = 250  # For one statement.

_RAISED_FACTOR = 8  # How much likelier an edit is when it prevents the error that was raised.


def exit_statements(site: Site) -> list[tuple[str, float]]:
    """Return (statement, weight) for ways to leave the call or iteration, the likeliest first."""
    weights = dict(_returns(site))
    if site.loop:
        weights = {text: weight / 3 for text, weight in weights.items()}
        weights |= {"continue": 1, "break": 0.5}
    if site.clues.expected_exceptions:
        weights = {text: weight / 2 for text, weight in weights.items()}
    for text, weight in raise_statements(site):
        weights[text] = max(weights.get(text, 0), weight)
    return sorted(weights.items(), key=lambda item: -item[1])


def _returns(site: Site) -> Iterator[tuple[str, float]]:
    """Yield `return` statements that suit the function's result type, with weights."""
    scope = site.scope
    if not scope.function or scope.is_generator or not scope.returns:
        yield "return", 1
        return
    types = scope.types.get(f"{scope.function.name}()", inference.UNKNOWN)
    types = types.union(*map(site.types, scope.returns))
    yield from ((f"return {text}", weight * 0.6) for text, weight in defaults(site, types))
    for value in variables(site)[:5]:
        yield (
            f"return {value.text}",
            min(value.weight, 1) * inference.type_match(value.types, types) * 0.3,
        )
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
    for returned in scope.returns:
        text = site.code.single_line(returned)
        if len(text) < 60 and names_available(site, free_names(returned), site.variables()):
            yield f"return {text}", 0.6 if isinstance(returned, ast.Constant | ast.Name) else 0.25


def raise_statements(site: Site) -> Iterator[tuple[str, float]]:
    """Yield `raise` statements: the file's own, and new ones that the failing tests expect."""
    expected = site.clues.expected_exceptions
    found = []
    for node in site.code.find_all(ast.Raise):
        if node.exc and names_available(site, free_names(node.exc), site.variables()):
            text = site.code.single_line(node.exc)
            wanted = any(name in text for name in expected)
            if node in site.scope.nodes:
                unwanted_weight = 0.7 if expected else 0.03
                found.append((f"raise {text}", 1.5 if wanted else unwanted_weight))
            elif wanted:
                found.append((f"raise {text}", 0.3 * proximity(site, node.lineno)))
    yield from sorted(found, key=lambda item: -item[1])[:4]
    subject = next((name for name in site.variables() if name not in ("self", "cls")), "value")
    message = site.code.literal(next(iter(site.clues.expected_messages), f"invalid {subject}"))
    yield from ((f"raise {name}({message})", 1) for name in expected[:3] if site.is_global(name))


def _placement(site: Site, node: ast.stmt) -> float:
    """Return the weight of a check here: higher at the top of a block or before what raised."""
    block = site.code.block(node)
    earlier = block[: block.index(node)]
    at_top = all(
        isinstance(each, ast.If) or isinstance(getattr(each, "value", None), ast.Constant)
        for each in earlier
    )
    return 1 if at_top or site.errors else 0.3


@rule(ast.stmt, frequency=0.15, precision=0.55)
def early_exit(site: Site, node: ast.stmt) -> Edits:
    """Insert a check that returns, raises, breaks or continues: `if not xs: return 0`."""
    if not site.in_body:
        return
    exits = exit_statements(site)[:16]
    share = _placement(site, node) / max(1, sum(weight for _, weight in exits))
    options = [
        (weight * exit_weight * share, test, exit_text)
        for predicate in predicates(site)[:60]
        for test, weight in predicate.variants(0.85)
        for exit_text, exit_weight in exits
    ]
    for weight, test, exit_text in sorted(options, reverse=True)[:_MAX_EARLY_EXITS]:
        yield site.insert([f"if {test}:", *site.indented(exit_text)], weight)


@rule(ast.stmt, frequency=0.06, precision=0.5)
def only_if(site: Site, node: ast.stmt) -> Edits:
    """Run a statement only under a condition: `xs.pop()` → `if xs: xs.pop()`."""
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
        for test, weight in predicate.variants(0.25):
            text = site.render([f"if {test}:", *site.indented(*lines)])
            yield site.rewrite(node, node, text, weight * share, f"only `if {test}`")


@rule(ast.stmt, frequency=0.05, precision=0.65)
def normalise_value(site: Site, node: ast.stmt) -> Edits:
    """Convert a variable before it is used: insert `if x is None: x = []` or `x = x.strip()`."""
    if not site.in_body:
        return
    known = [
        value for value in values(site) if value.text.isidentifier() or value.is_item_or_attribute
    ]
    used = {
        inference.dotted(each)
        for each in site.nodes
        if isinstance(each, ast.expr) and site.is_value(each)
    }
    for x, types, _, _ in (value for value in known if value.text in used and value.text != "self"):
        before = sum(line < node.lineno for line in site.scope.mentions.get(x, ()))
        share = 1 if before <= 1 else 0.3  # It belongs before the first use.
        for test, change, weight in _normalisations(site, x, types):
            lines = [f"if {test}:", *site.indented(change)] if test else [change]
            yield site.insert(lines, weight * share)


def _none_weight(types: inference.Types, was_none: bool) -> float:
    """Return how likely it is that a fix must handle this value being None."""
    if was_none:
        return 1
    return 0.02 if types else 0.1


def _normalisations(site: Site, x: str, types: inference.Types) -> Iterator[tuple[str, str, float]]:
    """Yield (condition, statement, weight) for the variable `x`. The condition may be empty."""
    known = [value for value in variables(site) if value.text != x]
    absent = _none_weight(types, was_none=bool(types & inference.NONE))
    others = [(v.text, v.weight * inference.type_match(v.types, types) * 0.2) for v in known[:6]]
    for default, weight in (*defaults(site, types - inference.NONE)[1:], *others):
        yield f"{x} is None", f"{x} = {default}", absent * weight
    if number := inference.could_be(types, inference.NUMBER):
        yield f"{x} < 0", f"{x} = 0", number * 0.1
        yield "", f"{x} = abs({x})", number * 0.1
        sized = [v.text for v in best_of_type(known, inference.SIZED, 2)]
        if any(method.name == "__len__" for method in site.scope.methods):
            sized.append("self")
        lengths = [f"len({name})" for name in sized]
        lengths += [v.text for v in best_of_type(known, inference.INT, 2)]
        for length in lengths:
            yield f"{x} < 0", f"{x} += {length}", number * 0.1
            yield "", f"{x} %= {length}", number * 0.05
    for helper, weight in helper_functions(site, x, site.variables())[:5]:
        yield "", f"{x} = {helper}({x})", weight * 0.5
    text = inference.could_be(types, inference.TEXT)
    yield from (("", f"{x} = {x}.{method}()", text * 0.1) for method in ("strip", "lower"))
    iterable = inference.could_be(types, inference.ITERABLE - inference.TEXT)
    yield "", f"{x} = list({x})", iterable * (0.6 if types & inference.ITERATOR else 0.15)
    yield "", f"{x} = sorted({x})", iterable * 0.1
    copyable = inference.could_be(types, inference.MAPPING | inference.SET)
    yield "", f"{x} = {x}.copy()", copyable * 0.15
    one_or_many = 0.5 if types & inference.SEQUENCE else 0.02
    yield f"isinstance({x}, str)", f"{x} = [{x}]", text * one_or_many
    if "bytes" in types:
        yield f"isinstance({x}, bytes)", f"{x} = {x}.decode()", 0.5


@rule(ast.If, frequency=0.02, precision=0.55)
def missing_else(site: Site, node: ast.If) -> Edits:
    """Add an `else` that exits or sets the same variable: `if a: b = 1` gains `else: b = 0`."""
    if node.orelse or not site.scope.function or node.body[0].lineno == node.lineno:
        return
    options = exit_statements(site)[:6]
    for statement in node.body:
        if isinstance(statement, ast.Assign | ast.AugAssign):
            target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
            name, types = site.code.single_line(target), site.types(target)
            options += [(f"{name} = {text}", weight) for text, weight in defaults(site, types)]
            options += [
                (f"{name} = {v.text}", inference.type_match(v.types, types) * 0.3)
                for v in variables(site)[:6]
            ]
            if types & inference.INT:
                options.append((f"{name} = 1", 0.3))
    for text, weight in options:
        yield site.insert_at(
            last_line(node) + 1, site.render(["else:", *site.indented(text)]), weight / 3
        )


def _error_weight(site: Site, kind: str) -> float:
    return 1 if any(error.kind == kind for error in site.errors) else 1 / _RAISED_FACTOR


@rule((ast.Subscript, ast.Attribute, ast.Delete), frequency=0.15, precision=0.7)
def forgiving_lookup(site: Site, node: ast.Subscript | ast.Attribute | ast.Delete) -> Edits:
    """Tolerate a missing key or attribute: `d[k]` → `d.get(k, 0)`, `a.b` → `getattr(a, "b", 0)`."""
    match node:
        case ast.Delete(
            targets=[
                ast.Subscript(
                    slice=ast.Name() | ast.Constant() | ast.Attribute() | ast.Call()
                ) as entry
            ]
        ):
            text = f"{site.operand(entry.value)}.pop({site.text(entry.slice)}, None)"
            yield Edit((Span(*site.code.span(node), text),), _error_weight(site, "KeyError"))
        case ast.Subscript(slice=ast.Slice()):
            pass
        case ast.Subscript() if site.is_value(node):
            whole, key = site.operand(node.value), site.operand(node.slice, LAMBDA)
            is_mapping = inference.could_be(site.types(node.value), inference.MAPPING)
            share = is_mapping * _error_weight(site, "KeyError")
            changed = isinstance(site.parent(node), ast.Attribute | ast.Subscript)
            yield site.replace(node, f"{whole}.get({key})", share * 0.6)
            for default, weight in [*defaults(site, site.types(node))[1:], (key, 0.1)]:
                yield site.replace(node, f"{whole}.get({key}, {default})", share * weight)
                if changed and default in ("[]", "{}"):
                    yield site.replace(node, f"{whole}.setdefault({key}, {default})", share * 0.5)
            if key in ("0", "-1"):  # Unlike an index, a slice works on an empty sequence.
                part = ":1" if key == "0" else "-1:"
                yield site.replace(
                    node, f"{whole}[{part}]", _error_weight(site, "IndexError") ** 2 / 2
                )
        case ast.Attribute() if site.is_value(node):
            if any(f"'{node.attr}'" in error.message for error in site.errors):
                opening = f"getattr({site.text(node.value)}, {site.code.literal(node.attr)}"
                options = [*defaults(site, site.types(node)), (site.text(node.value), 0.2)]
                for default, weight in options:
                    yield site.replace(node, f"{opening}, {default})", weight)


@rule((ast.Call, ast.Assign), frequency=0.03, precision=0.75)
def strict_lookup(site: Site, node: ast.Call | ast.Assign) -> Edits:
    """Switch between methods and subscripts: `d.get(k)` → `d[k]`, `d[k] = v` ↔ `setdefault`."""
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


@rule(ast.expr, frequency=0.06, precision=0.65)
def fallback(site: Site, node: ast.expr) -> Edits:
    """Supply a default for a value that may be None or empty: `len(xs)` → `len(xs or [])`."""
    is_reference = isinstance(node, ast.Name | ast.Attribute | ast.Call | ast.Subscript)
    if not is_reference or site.is_truth_tested(node):
        return
    types = site.types(node)
    was_none = bool(types & inference.NONE) or any("NoneType" in e.message for e in site.errors)
    share = wrap_weight(site, node) * _none_weight(types, was_none)
    if not share:
        return
    old = site.text(node)
    options = defaults(site, types - inference.NONE)
    if was_none:
        options = [(text, weight) for text, weight in options if text != "None"]
    options.append(("1", inference.could_be(types, inference.NUMBER) * 0.3))
    for value in variables(site, node)[:10]:
        options.append((value.text, value.weight * inference.type_match(value.types, types) * 0.2))
    for default, weight in options:
        if default != old:
            yield site.replace(node, f"{old} or {default}", share * weight)


@rule(ast.BoolOp, frequency=0.12, precision=0.9)
def fallback_on_none(site: Site, node: ast.BoolOp) -> Edits:
    """Apply a default only to None, not to 0 or "": `x or 5` → `x if x is not None else 5`."""
    could_be_none = site.types(node.values[0]) != inference.BOOL
    if isinstance(node.op, ast.Or) and not site.is_truth_tested(node) and could_be_none:
        first = site.operand(node.values[0], BIT_OR)
        rest = " or ".join(site.operand(value, OR) for value in node.values[1:])
        yield site.replace(node, f"{first} if {first} is not None else {rest}")
        match node.values[0]:
            case ast.Call(func=ast.Attribute(attr="get"), args=[_], keywords=[]):
                yield site.replace(node, f"{first[:-1]}, {rest})")


@rule(ast.expr, frequency=0.03, precision=0.5)
def choose_value(site: Site, node: ast.expr) -> Edits:
    """Use another value in an edge case: `int(x)` → `int(x) if x is not None else None`."""
    parent = site.parent(node)
    is_result = isinstance(parent, ast.Return | ast.Assign | ast.keyword | ast.Call)
    if not is_result or not site.is_value(node):
        return
    if (
        isinstance(node, ast.IfExp | ast.GeneratorExp)
        or not free_names(node)
        or "\n" in site.text(node)
    ):
        return
    others = defaults(site, site.types(node))
    if isinstance(node, ast.Call):  # The conversion applies only to some values.
        inputs = node.args[:1]
        if isinstance(node.func, ast.Attribute):
            inputs.append(node.func.value)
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
            for test, weight in predicate.variants(0.2):
                yield site.replace(
                    node, f"{old} if {parenthesised(test, OR)} else {other}", share * weight
                )
