"""Rules that replace a variable, an attribute or a called function with another."""

import ast
from collections import Counter
from functools import lru_cache
from itertools import combinations

from repairer.propose.templates import inference
from repairer.propose.templates.inference import dotted
from repairer.propose.templates.ingredients import name_similarity, values, variables
from repairer.propose.templates.project import accepts
from repairer.propose.templates.rewriting import Code, Edit
from repairer.propose.templates.rule import Edits, rule
from repairer.propose.templates.scope import free_names
from repairer.propose.templates.site import Site
from repairer.propose.templates.stdlib import related

_MAX_NAMES = 25  # Offered for one node.


def _is_variable(site: Site, node: ast.AST) -> bool:
    name = dotted(node)
    return name in site.scope.fields or (name in site.variables(node) and name != "self")


def _likeliest(weights: dict[str, float]) -> list[tuple[str, float]]:
    return sorted(weights.items(), key=lambda item: -item[1])[:_MAX_NAMES]


@rule((ast.Name, ast.Attribute), frequency=0.2, precision=0.8)
def variable(site: Site, node: ast.Name | ast.Attribute) -> Edits:
    """Use another variable or field that is in scope: `return a` → `return b`."""
    name = dotted(node)
    stored = isinstance(node.ctx, ast.Store)
    if not (_is_variable(site, node) or (stored and name and site.scope.function)):
        return
    if stored and not isinstance(site.parent(node), ast.Assign | ast.AugAssign | ast.Tuple):
        return
    for value in variables(site, node)[:_MAX_NAMES]:
        weight = value.weight * inference.type_match(value.types, site.types(node))
        weight *= (
            0.15 + name_similarity(name.removeprefix("self."), value.text.removeprefix("self.")) / 2
        )
        yield site.replace(node, value.text, weight * (0.4 if stored else 1))


@rule(ast.stmt, frequency=0.04, precision=0.8)
def variable_throughout(site: Site, node: ast.stmt) -> Edits:
    """Replace every use of a variable in a statement, or exchange two: `a * a` → `b * b`."""
    uses: dict[str, list[ast.expr]] = {}
    for each in site.nodes:
        if isinstance(each, ast.Name) and _is_variable(site, each):
            uses.setdefault(each.id, []).append(each)
    for name, nodes in uses.items():
        if len(nodes) == 1:
            continue  # The `variable` rule covers a single use.
        for value in variables(site)[:10]:
            weight = value.weight * inference.type_match(value.types, site.types(nodes[0])) * 0.15
            pairs = [(each, value.text) for each in nodes]
            yield site.replace_all(pairs, weight, f"every `{name}` → `{value.text}`")
    for (a, of_a), (b, of_b) in combinations(list(uses.items())[:8], 2):
        weight = inference.type_match(site.types(of_a[0]), site.types(of_b[0])) * 0.3
        pairs = [(each, b) for each in of_a] + [(each, a) for each in of_b]
        yield site.replace_all(pairs, weight, f"swap `{a}` and `{b}`")


@rule(ast.Name, frequency=0.05, precision=0.75)
def global_name(site: Site, node: ast.Name) -> Edits:
    """Use another constant or class of the module: `LOW` → `HIGH`."""
    if node.id in site.scope.globals and not _is_variable(site, node) and site.is_value(node):
        weights = {
            name: 0.02 + name_similarity(name, node.id) / 2
            for name in site.scope.globals
            if _naming_style(name) == _naming_style(node.id) and name != node.id
        }
        yield from (site.replace(node, name, weight) for name, weight in _likeliest(weights))


def _naming_style(name: str) -> tuple[bool, bool]:
    """Return a key that tells `CONSTANT`, `ClassName` and `function_name` apart."""
    return name.isupper(), name.lstrip("_")[:1].isupper()


@rule(ast.Attribute, frequency=0.15, precision=0.8)
def attribute(site: Site, node: ast.Attribute) -> Edits:
    """Use another attribute or method of the same object: `a.left` → `a.right`."""
    called = node is getattr(site.parent(node), "func", None)
    old = f"{node.attr}()" if called else node.attr
    types = site.types(node.value)
    weights = {}
    for member, weight in members(site, node.value).items():
        if member.endswith("()") == called and member != old:
            weights[member.removesuffix("()")] = weight * (0.15 + name_similarity(member, old))
    known = site.project.members(types)
    for name in related(node.attr):
        if not known or f"{name}()" in known or name in known:
            weights[name] = 0.5
    stop = site.code.span(node)[1]
    for name, weight in _likeliest(weights):
        fit: float = 1
        if not called:
            new_types = site.scope.types.get(f"{dotted(node.value)}.{name}", inference.UNKNOWN)
            fit = inference.type_match(new_types, site.types(node)) ** 0.5
        yield site.splice(node, stop - len(node.attr), stop, name, weight * fit)


def members(site: Site, owner: ast.expr) -> dict[str, float]:
    """Return the object's likely attributes, with weights. A callable one ends in `()`."""
    types = site.types(owner)
    by_owner, anywhere = _attributes_used(site.code)
    known = site.project.members(types)
    if dotted(owner) == "self":
        known += [f"{method.name}()" for method in site.scope.methods if method.name[:2] != "__"]
        known += [field.removeprefix("self.") for field in site.scope.fields]
    unused = 0.03 if types & inference.BUILT_IN else 0.15
    weights = {member: 0.3 if member in anywhere else unused for member in known}
    if not known:
        weights = {member: 0.04 for member, _ in anywhere.most_common(_MAX_NAMES)}
    weights |= {m: 0.6 for m in by_owner.get(dotted(owner), ()) if not known or m in weights}
    for member in weights:
        if f"{dotted(owner)}.{member.removesuffix('()')}" in site.scope.reads:
            weights[member] = 1
        elif member.removesuffix("()") in site.clues.names:
            weights[member] *= 1.5
    return weights


@lru_cache(maxsize=16)
def _attributes_used(code: Code) -> tuple[dict[str, list[str]], Counter[str]]:
    """Return the attributes that the file uses on each object, and a count over all objects."""
    by_owner: dict[str, list[str]] = {}
    anywhere: Counter[str] = Counter()
    for node in code.find_all(ast.Attribute):
        member = node.attr + ("()" if node is getattr(code.parent[node], "func", None) else "")
        anywhere[member] += 1
        if owner := dotted(node.value):
            by_owner.setdefault(owner, []).append(member)
    return by_owner, anywhere


@rule(ast.Call, frequency=0.1, precision=0.8)
def callee(site: Site, node: ast.Call) -> Edits:
    """Call another function: `any(xs)` → `all(xs)`."""
    if not isinstance(node.func, ast.Name):
        return
    old = node.func.id
    weights = {name: 0.6 for name in related(old) if site.is_global(name)}
    defined = {f.node.name: f.node for f in site.code.source.functions if not f.classes}
    count = len(node.args) + len(node.keywords)
    called = {inference.callee_name(call) for call in site.code.find_all(ast.Call)}
    for name in (*site.scope.globals, *site.variables(node)):
        usable = accepts(defined[name], count) if name in defined else name in called
        if usable and name != old and _naming_style(name) == _naming_style(old):
            base = 0.1 if old in site.scope.globals else 0.02
            weights.setdefault(name, base + name_similarity(name, old) / 2)
    yield from (site.replace(node.func, name, weight) for name, weight in _likeliest(weights))


@rule((ast.Name, ast.Attribute, ast.Subscript), frequency=0.04, precision=0.75)
def add_attribute(site: Site, node: ast.expr) -> Edits:
    """Use an attribute of a value instead of the value: `user` → `user.name`."""
    types = site.types(node)
    if not site.is_value(node) or (types and types <= inference.BUILT_IN):
        return
    if set(free_names(node)).isdisjoint(site.variables(node)):
        return
    share = 0.1 if isinstance(site.parent(node), ast.Attribute) else 0.4
    for member, weight in _likeliest(members(site, node))[:12]:
        penalty = 4 if member.endswith(")") else 1
        yield site.replace(node, f"{site.text(node)}.{member}", weight * share / penalty)


@rule(ast.expr, frequency=0.06, precision=0.6)
def reuse_expression(site: Site, node: ast.expr) -> Edits:
    """Replace a value with a variable or an expression from the same file: `0` → `xs[i]`."""
    if not site.is_value(node) or isinstance(node, ast.Compare | ast.BoolOp | ast.Lambda):
        return
    if isinstance(node, ast.Name) and (node.id == "self" or not _is_variable(site, node)):
        return
    old, types = site.text(node), site.types(node)
    parts = set(free_names(node))
    whole = site.parent(node) is site.statement
    for value in values(site, node):
        weight = value.weight * inference.type_match(value.types, types) * (0.15 if whole else 0.08)
        if any(name in value.text for name in parts):
            weight *= 2
        if not (value.text.isidentifier() and isinstance(node, ast.Name)) and len(old) < 120:
            yield site.replace(node, value.text, weight)


@rule(ast.Assign, frequency=0.02, precision=0.7)
def assignment_target(site: Site, node: ast.Assign) -> Edits:
    """Store the result somewhere else: `size = n` → `self.size = n`."""
    target = node.targets[0]
    if isinstance(target, ast.Tuple | ast.List):
        return
    for value in values(site):
        if value.is_item_or_attribute:
            yield site.replace(target, value.text, value.weight * 0.3)
    if isinstance(target, ast.Name) and "self" in site.variables():
        yield site.replace(target, f"self.{target.id}", 0.2 if site.scope.reads[target.id] else 1)
    if isinstance(target, ast.Subscript):
        yield from _other_entries(site, target)


def _other_entries(site: Site, target: ast.Subscript) -> list[Edit | None]:
    tables = [v for v in variables(site) if v.types & (inference.MAPPING | inference.LIST)][:4]
    keys = [v for v in variables(site) if not v.types & (inference.MAPPING | inference.LIST)][:8]
    return [
        site.replace(target, f"{table.text}[{key.text}]", min(table.weight * key.weight, 1) * 0.05)
        for table in tables
        for key in keys
    ]
