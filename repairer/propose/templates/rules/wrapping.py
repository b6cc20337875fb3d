"""Rules that wrap a value in a function or method call, or remove such a call."""

import ast
from collections.abc import Iterator
from functools import lru_cache

from repairer.propose.templates import inference
from repairer.propose.templates.inference import ITERABLE, NUMBER, TEXT, callee_name, could_be
from repairer.propose.templates.ingredients import best_of_type, names_available, relevance, values
from repairer.propose.templates.project import accepts
from repairer.propose.templates.rewriting import LAMBDA, Code
from repairer.propose.templates.rule import Edits, rule
from repairer.propose.templates.scope import BUILTINS, free_names
from repairer.propose.templates.site import Site

_ANYTHING = inference.UNKNOWN
# Each row is a function, the types that it accepts, and how often a fix adds it.
_BUILT_IN = (
    ("list", ITERABLE, 0.3),
    ("tuple", ITERABLE, 0.12),
    ("sorted", ITERABLE, 0.15),
    ("set", ITERABLE, 0.1),
    ("reversed", inference.SLICEABLE, 0.1),
    ("dict", inference.MAPPING, 0.2),
    ("len", inference.SIZED, 0.1),
    ("iter", inference.SIZED, 0.03),
    ("enumerate", ITERABLE, 0.02),
    ("sum", inference.SEQUENCE | inference.ITERATOR, 0.04),
    ("max", inference.SEQUENCE | inference.ITERATOR, 0.04),
    ("min", inference.SEQUENCE | inference.ITERATOR, 0.03),
    ("abs", NUMBER, 0.25),
    ("int", (NUMBER - inference.INT) | TEXT | inference.BOOL, 0.2),
    ("float", NUMBER | TEXT, 0.06),
    ("round", NUMBER - inference.INT, 0.3),
    ("str", _ANYTHING, 0.2),
    ("bool", _ANYTHING, 0.03),
    ("repr", _ANYTHING, 0.02),
    ("type", _ANYTHING, 0.01),
)
_FROM_MODULES = (
    ("re.escape", TEXT, 0.15),
    ("copy.copy", _ANYTHING, 0.1),
    ("copy.deepcopy", _ANYTHING, 0.15),
    ("math.ceil", NUMBER - inference.INT, 0.2),
    ("math.floor", NUMBER - inference.INT, 0.2),
    ("os.fspath", _ANYTHING, 0.05),
    ("os.path.abspath", TEXT, 0.05),
    ("os.path.expanduser", TEXT, 0.05),
)
_METHODS = (
    ("strip()", TEXT, 0.3),
    ("lower()", TEXT, 0.3),
    ("rstrip()", TEXT, 0.12),
    ("lstrip()", TEXT, 0.1),
    ("upper()", TEXT, 0.08),
    ("split()", TEXT, 0.03),
    ("encode()", inference.STR, 0.06),
    ("decode()", TEXT - inference.STR, 0.3),
    ("copy()", inference.MUTABLE, 0.3),
    ("items()", inference.MAPPING, 0.2),
    ("values()", inference.MAPPING, 0.15),
)


def wrap_weight(site: Site, node: ast.expr) -> float:
    """Return how likely the node is to be a value that a fix converts; 0 if it cannot be."""
    if not site.is_value(node) or isinstance(node, ast.Constant | ast.Lambda | ast.Compare):
        return 0
    if isinstance(node, ast.Name) and (node.id == "self" or node.id not in site.variables(node)):
        return 0.1 if node.id.isupper() else 0
    if not free_names(node) and not isinstance(node, ast.Name):
        return 0.03  # A fix would rewrite a literal, not convert it.
    parent = site.parent(node)
    if isinstance(parent, ast.Attribute) or (
        isinstance(parent, ast.Subscript) and node is parent.value
    ):
        return 0.3
    return 0.1 if site.is_truth_tested(node) else 1


def _argument(site: Site, node: ast.expr) -> str:
    text = site.operand(node, LAMBDA)
    return text[1:-1] if isinstance(node, ast.GeneratorExp) else text


@rule(ast.expr, frequency=0.09, precision=0.7)
def wrap_in_builtin(site: Site, node: ast.expr) -> Edits:
    """Pass a value through a standard function: `x` → `list(x)`, `abs(x)` or `re.escape(x)`."""
    if not (share := wrap_weight(site, node)):
        return
    types = site.types(node)
    around = site.parent(node)
    present = {callee_name(each) for each in (node, around) if isinstance(each, ast.Call)}
    if types == {"range"}:
        share *= 0.05
    mistyped = 3 if any(error.kind == "TypeError" for error in site.errors) else 1
    for name, takes, weight in (*_BUILT_IN, *_FROM_MODULES):
        short = name.rpartition(".")[2]
        name = short if short in site.scope.globals else name
        if (
            short in present
            or not site.is_global(name.partition(".")[0])
            or name in site.scope.bound_at
        ):
            continue
        if types == {name} and name not in ("list", "dict", "set"):
            continue  # It would change nothing, not even make a copy.
        if takes is not _ANYTHING:
            fit = could_be(types, takes) ** 2
        elif types & inference.SIZED:
            fit = 0.05
        else:
            fit = 0.3
        weight *= share * mistyped * fit
        yield site.replace(node, f"{name}({_argument(site, node)})", weight)


@rule(ast.expr, frequency=0.07, precision=0.75)
def wrap_in_helper(site: Site, node: ast.expr) -> Edits:
    """Pass a value through a function that the file defines or uses: `x` → `_clean(x)`."""
    if share := wrap_weight(site, node):
        for name, weight in helper_functions(site, site.text(node), site.variables(node)):
            yield site.replace(node, f"{name}({_argument(site, node)})", share * weight)


def helper_functions(site: Site, argument: str, names: list[str]) -> list[tuple[str, float]]:
    """Return (name, weight) for functions that could convert `argument`, the likeliest first."""
    weights = {}
    for name, calls in _converters(site.code).items():
        owner, _, short = name.rpartition(".")
        if owner == "self" and not any(m.name == short for m in site.scope.methods):
            continue
        if not names_available(site, [name.partition(".")[0]], names):
            continue
        if calls:
            same = any(inference.dotted(call.args[0]) == argument for call in calls)
            weights[name] = relevance(site, calls) * (1 if same else 0.15)
        else:  # If nothing calls a private helper, the call is probably missing.
            weights[name] = 0.5 if short[0] == "_" else 0.03
    return sorted(weights.items(), key=lambda item: -item[1])[:15]


@lru_cache(maxsize=16)
def _converters(code: Code) -> dict[str, list[ast.Call]]:
    """Return the file's one-argument functions, each with the calls that use its result."""
    calls: dict[str, list[ast.Call]] = {}
    for call in code.find_all(ast.Call):
        name = inference.dotted(call.func)
        used = not isinstance(code.parent[call], ast.Expr | ast.Raise)
        if name and used and len(call.args) == 1 and not call.keywords and name not in BUILTINS:
            calls.setdefault(name, []).append(call)
    called = {callee_name(call) for call in code.find_all(ast.Call)}
    for function in code.source.functions:
        name = function.node.name
        if accepts(function.node, 1) and name not in called and not name.startswith("__"):
            calls.setdefault(f"self.{name}" if function.classes else name, [])
    return calls


@rule(ast.expr, frequency=0.08, precision=0.7)
def call_method(site: Site, node: ast.expr) -> Edits:
    """Call a method on a value, or add missing parentheses: `x` → `x.strip()`, `a.f` → `a.f()`."""
    share = wrap_weight(site, node)
    if not share or site.types(node) == inference.BOOL:
        return
    old, types = site.operand(node), site.types(node)
    for method, takes, weight in _METHODS:
        if not old.endswith(method):
            fit = could_be(types, takes) ** 2
            yield site.replace(node, f"{old}.{method}", weight * share * fit)
    if isinstance(node, ast.Attribute):
        if f"{node.attr}()" in site.project.members(site.types(node.value)):
            yield site.replace(node, f"{old}()")
        elif not types:
            yield site.replace(node, f"{old}()", 0.03)
    elif isinstance(node, ast.Name) and types & inference.CALLABLE:
        yield site.replace(node, f"{old}()", 0.5)
    if is_text := could_be(types, inference.STR):
        for method in _text_corrections(site):
            yield site.replace(node, f"{old}.{method}", share * is_text * 0.04)


def _text_corrections(site: Site) -> Iterator[str]:
    """Yield the `str` method calls that would turn a test's actual text into the expected."""
    for _, removed, added, _ in site.clues.text_changes:
        if 0 < len(removed) <= 3 and len(added) <= 6 and not removed.isalnum():
            old, new = site.code.literal(removed), site.code.literal(added)
            yield f"replace({old}, {new})"
            if not added:
                yield f"rstrip({old})"
                yield f"lstrip({old})"


@rule(ast.expr, frequency=0.05, precision=0.7)
def clamp(site: Site, node: ast.expr) -> Edits:
    """Bound a number, or keep the best so far: `x` → `max(0, x)`, `a = b` → `a = max(a, b)`."""
    share = wrap_weight(site, node) * could_be(site.types(node), NUMBER)
    if not share or site.is_truth_tested(node):
        return
    old = site.operand(node, LAMBDA)
    assigned = site.parent(node) is site.statement
    share *= 1 if assigned else 0.3
    yield site.replace(node, f"max(0, {old})", share * 0.6)
    yield site.replace(node, f"max(1, {old})", share * 0.15)
    targets = getattr(site.statement, "targets", []) if assigned else []
    for target in (t for t in targets if not isinstance(t, ast.Tuple | ast.List)):
        for function in ("max", "min"):
            yield site.replace(node, f"{function}({site.text(target)}, {old})", share * 0.5)
    bounds = [
        (v.text, v.weight) for v in best_of_type(values(site, node), NUMBER, 8) if v.text != old
    ]
    bounds += [
        (f"len({v.text})", v.weight / 2)
        for v in best_of_type(values(site, node), inference.SLICEABLE, 2)
    ]
    for text, weight in bounds:
        for function in ("min", "max"):
            yield site.replace(node, f"{function}({old}, {text})", share * min(weight, 1) * 0.08)


@rule((ast.Call, ast.Attribute, ast.Subscript, ast.List), frequency=0.07, precision=0.55)
def unwrap(site: Site, node: ast.expr) -> Edits:
    """Remove a call, attribute, subscript or list around a value: `abs(x)` → `x`."""
    if not site.is_value(node):
        return
    match node:
        case ast.Call():
            for argument in node.args[:3]:
                if not isinstance(argument, ast.Starred | ast.Constant):
                    yield site.replace(node, site.text(argument), 0.6 / len(node.args) ** 2)
            if (
                isinstance(node.func, ast.Attribute)
                and inference.dotted(node.func.value) != "self"
                and inference.dotted(node.func.value) not in site.scope.globals
            ):
                yield site.replace(node, site.text(node.func.value), 0.5)
            if any("not callable" in error.message for error in site.errors):
                yield site.replace(node, site.text(node.func), 2)
        case ast.Attribute(value=ast.Name(id="self")):
            pass
        case ast.Attribute() | ast.Subscript():
            sliced = isinstance(getattr(node, "slice", None), ast.Slice)
            yield site.replace(node, site.text(node.value), 0.6 if sliced else 0.15)
        case ast.List(elts=[only]) if not isinstance(only, ast.Starred):
            yield site.replace(node, site.text(only), 0.3)


@rule((ast.Yield, ast.YieldFrom, ast.Call), frequency=0.04, precision=0.85)
def delegate(site: Site, node: ast.Yield | ast.YieldFrom | ast.Call) -> Edits:
    """Add `await`, or add or remove `yield from`: `yield walk(x)` ↔ `yield from walk(x)`."""
    start, stop = site.code.span(node)
    is_async = isinstance(site.scope.function, ast.AsyncFunctionDef)
    if isinstance(node, ast.Call):
        parent = site.parent(node)
        if is_async and not isinstance(parent, ast.Await) and callee_name(node) not in BUILTINS:
            if not any(isinstance(each, ast.Lambda) for each in site.code.ancestors(node)):
                yield site.replace(node, f"await {site.text(node)}", 0.7)
        elif site.scope.is_generator and not is_async and isinstance(parent, ast.Expr):
            yield site.splice(node, start, start, "yield from ", 0.5)
    elif node.value and not is_async and not isinstance(node.value, ast.Tuple):
        keyword = "yield from" if isinstance(node, ast.Yield) else "yield"
        yield site.splice(node, start, stop, f"{keyword} {site.operand(node.value, LAMBDA)}", 0.5)
