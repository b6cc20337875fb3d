"""Rules that insert a missing statement: a copy of a nearby one, an exit, or an update."""

import ast
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import combinations, islice

from repairer.locate.evidence import IDENTIFIER
from repairer.propose.templates import inference
from repairer.propose.templates.inference import could_be, dotted
from repairer.propose.templates.ingredients import (
    Value,
    adapted,
    name_similarity,
    relevance,
    renamed,
    values,
    variables,
)
from repairer.propose.templates.project import accepts
from repairer.propose.templates.rewriting import Code, is_docstring, last_line
from repairer.propose.templates.rule import Edits, rule
from repairer.propose.templates.rules.edge_cases import exit_statements
from repairer.propose.templates.scope import VariableScope, enclosing_function, free_names, walk
from repairer.propose.templates.site import JUMPS, Site

_COPIED = (ast.Assign, ast.AugAssign, ast.Expr, ast.If, ast.Delete, ast.For, ast.While)
_MAX_COPIED_LINES = 5
_MAX_COPIES = 60  # For one insertion point.
_MAX_NEW_STATEMENTS = 150
_MAX_TARGETS = 12
_COMPARED = 10  # After `x in seen` or `n >= step`, the update is likelier to use `x` or `step`.
_MUTATING_METHODS = frozenset(
    {"append", "appendleft", "add", "extend", "update", "insert", "setdefault"}
)
_ASSIGNED = re.compile(r"(\w+) \S*= ")
_Options = Iterator[tuple[str, float]]


@lru_cache(maxsize=16)
def _copyable(code: Code) -> dict[str, list[ast.stmt]]:
    """Return the short statements in the file's functions, grouped by their text."""
    by_text: dict[str, list[ast.stmt]] = {}
    for node in (node for kind in _COPIED for node in code.find_all(kind)):
        if last_line(node) - node.lineno >= _MAX_COPIED_LINES or is_docstring(node):
            continue
        if not code.stands_alone(node) or not enclosing_function(code, node):
            continue
        if lines := code.lines_of(node):
            by_text.setdefault("\n".join(lines), []).append(node)
    return by_text


@lru_cache(maxsize=4096)
def _needs(node: ast.stmt) -> tuple[tuple[str, ...], frozenset[type]]:
    """Return the names that a statement reads, and the node classes that it contains."""
    return free_names(node), frozenset(type(each) for each in ast.walk(node))


def _fits(site: Site, kinds: frozenset[type]) -> bool:
    """Return whether a statement with these node classes may appear at the site."""
    if not site.loop and not kinds.isdisjoint((ast.Continue, ast.Break)):
        return False
    if not site.scope.is_generator and not kinds.isdisjoint((ast.Yield, ast.YieldFrom)):
        return False
    if not isinstance(site.scope.function, ast.AsyncFunctionDef):
        return ast.Await not in kinds
    return not site.scope.is_generator or kinds.isdisjoint((ast.YieldFrom, ast.Return))


@rule(ast.stmt, frequency=0.08, precision=0.7)
def copy_statement(site: Site, node: ast.stmt) -> Edits:
    """Insert a statement from elsewhere in the file, adapted to the local variables.

    For example, repeat a loop's `groups.append(current)` after the loop.
    """
    own = "\n".join(site.code.lines_of(node) or ())
    for after in site.insertion_points():
        names = site.variables(after=after)
        options: dict[str, float] = {}
        for text, originals in _copyable(site.code).items():
            needs, kinds = _needs(originals[0])
            if not _fits(site, kinds):
                continue
            # If a duplicate of this statement has a neighbour, it is very likely missing here.
            beside = any(_is_beside(site, original, own, after) for original in originals)
            weight = 3 if beside else relevance(site, originals) * 0.3
            for variant, share in adapted(site, text, needs, names):
                options[variant] = max(options.get(variant, 0), weight * share)
            if originals[0] in site.scope.nodes and "\n" not in text:
                for variant, share in _variants(site, text, needs, after):
                    options.setdefault(variant, weight * share)
        options = {
            t: w / (1 + t.count("\n") / 2)
            for t, w in options.items()
            if t != own and _has_effect(site, t, after)
        }
        for text in sorted(options, key=lambda text: -options[text])[:_MAX_COPIES]:
            yield site.insert(text.split("\n"), options[text], after)


def _is_beside(site: Site, original: ast.stmt, own: str, after: bool) -> bool:
    """Return whether `original` is next to another statement whose text is `own`."""
    line = original.lineno - 1 if after else last_line(original) + 1
    neighbour = "".join(site.code.source.lines[line - 1 : line]).strip()
    return line != site.statement.lineno and neighbour == own.partition("\n")[0].strip()


def _variants(site: Site, text: str, needs: tuple[str, ...], after: bool) -> _Options:
    """Yield the statement with one or two variables replaced, and under an `if`."""
    known = variables(site, after=after)
    changes = [
        (old.text, new.text, fit * (0.15 + name_similarity(old.text, new.text) / 2))
        for old in known
        if old.text in needs and old.text != "self"
        for new in known[:8]
        if new.text not in needs and (fit := inference.type_match(old.types, new.types)) > 0.1
    ]
    yield from ((renamed(text, old, new), weight) for old, new, weight in changes)
    for one, other in combinations(changes[:12], 2):
        if one[0] != other[0] and one[1] != other[1]:
            yield renamed(renamed(text, *one[:2]), *other[:2]), (one[2] * other[2]) ** 0.5 / 2
    yield from (
        (f"if {name}:\n{site.code.indent_unit}{text}", 0.1)
        for name in needs
        if name in site.scope.bound_at and name != "self"
    )


@rule(ast.stmt, frequency=0.04, precision=0.65)
def missing_exit(site: Site, node: ast.stmt) -> Edits:
    """End a block with `return`, `yield`, `break` or `continue`: add `return total`."""
    if True not in site.insertion_points():
        return
    outermost = site.parent(node) is site.scope.function
    options = [] if outermost and not site.scope.returns else exit_statements(site)[:8]
    returns_nothing = not site.scope.returns and any(None in pair for pair in site.clues.compared)
    if outermost and not site.scope.is_generator:
        options += [
            (f"return {v.text}", v.weight * (1 if returns_nothing else 0.3))
            for v in variables(site, after=True)[:8]
        ]
        options += [("return True", 0.2), ("return False", 0.2)]
    if site.scope.is_generator:
        options += [(f"yield {v.text}", v.weight * 0.3) for v in variables(site, after=True)[:8]]
    yield from (site.insert([text], weight / 2, after=True) for text, weight in options)


@rule(ast.stmt, frequency=0.3, precision=0.85)
def missing_update(site: Site, node: ast.stmt) -> Edits:
    """Insert an update that the code calls for: add `seen.add(x)` if `seen` never changes."""

    def factor(target: str, statement: str) -> float:
        is_compared = not _compared_with(site, target).isdisjoint(IDENTIFIER.findall(statement))
        return _need_for_update(site, target) * (_COMPARED if is_compared else 1)

    targets = (value for after in site.insertion_points() for value in _targets(site, after))
    if any(_need_for_update(site, target.text) for target in targets):
        yield from _insert_updates(site, node, factor)


@rule(ast.stmt, frequency=0.3, precision=0.65)
def new_statement(site: Site, node: ast.stmt) -> Edits:
    """Insert any other update of a variable or a container: add `i += 1` or `xs.append(x)`."""
    return _insert_updates(site, node, lambda target, _: not _need_for_update(site, target))


def _insert_updates(site: Site, node: ast.stmt, factor: Callable[[str, str], float]) -> Edits:
    """Yield the insertions of updates, weighted by `factor(the variable, the statement)`."""
    for after in site.insertion_points():
        known = _targets(site, after)
        found = [v._replace(weight=min(v.weight, 1.5)) for v in values(site, after=after)]
        found = sorted(found, key=lambda value: -value.weight)[:14]
        options = [*_self_updates(site), *_item_updates(site, found)]
        if after and site.parent(node) is site.loop:
            options += _carried_over(site, known)
        options = [(text, weight * factor("", text)) for text, weight in options]
        for target in known:
            others = [value for value in found if value.text not in (target.text, "self")]
            options += [
                (text, weight * min(target.weight, 1) * factor(target.text, text))
                for text, weight in _updates(site, target, others)
            ]
        options = [(text, w) for text, w in options if w and _has_effect(site, text, after)]
        for text, weight in sorted(options, key=lambda option: -option[1])[:_MAX_NEW_STATEMENTS]:
            yield site.insert(
                [text], weight * (0.3 if after or isinstance(node, JUMPS) else 0.2), after
            )


def _targets(site: Site, after: bool) -> list[Value]:
    """Return the variables that an inserted statement is likeliest to update."""
    known = (value for value in variables(site, after=after) if value.text not in ("self", "cls"))
    return list(islice(known, _MAX_TARGETS))


def _has_effect(site: Site, statement: str, after: bool) -> bool:
    """Return False for an assignment to a local variable that nothing reads afterwards."""
    assigned = _ASSIGNED.match(statement)
    return (
        not assigned or assigned[1] in site.scope.globals or site.is_read_later(assigned[1], after)
    )


def _item_updates(site: Site, found: list[Value]) -> _Options:
    """Yield updates of the items and attributes that the function already uses."""
    names = [value for value in found if value.text.isidentifier() and value.text != "self"]
    function_text = site.code.text(site.scope.functions[-1])
    for target in found:
        if not target.is_item_or_attribute or target.text not in function_text:
            continue
        number = could_be(target.types, inference.NUMBER)
        yield from ((f"{target.text} {sign}= 1", number * target.weight * 0.6) for sign in "+-")
        for value in names[:8]:
            fit = inference.type_match(value.types, target.types)
            yield f"{target.text} = {value.text}", value.weight * fit * target.weight * 0.4


def _carried_over(site: Site, known: list[Value]) -> _Options:
    """Yield assignments that keep a value for the next iteration, as in `previous = node`."""
    start = site.loop.lineno if site.loop else 0
    outer = [v for v in known if site.scope.bound_at.get(v.text, 0) < start]
    for kept in outer:
        share = 0.1 if kept.text in map(_changed_name, walk(site.loop)) else 0.4
        for fresh in (value for value in known if value not in outer):
            yield (
                f"{kept.text} = {fresh.text}",
                share * inference.type_match(kept.types, fresh.types),
            )


@lru_cache(maxsize=256)
def _need_for_update(site: Site, name: str) -> float:
    """Return a weight above 0 if the code looks as if it should update the variable."""
    changes = _changes_by_name(site.scope).get(name, ())
    if len(changes) == 1:
        if _is_initialisation(site.parent(changes[0])):
            return 10
        searched = (
            node.comparators[0]
            for node in site.scope.nodes
            if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.In | ast.NotIn)
        )
        if name in map(dotted, searched):
            return 5  # The code tests what it contains, and never adds anything.
    loop = site.loop
    if isinstance(loop, ast.While) and name in free_names(loop.test):
        if name not in map(_changed_name, walk(loop)):
            return 10  # The loop cannot end.
        if site.clues.hangs:
            return 3
    return 0


@lru_cache(maxsize=256)
def _compared_with(site: Site, name: str) -> set[str]:
    """Return the variables that the function compares with this one, or looks for in it."""
    comparisons = (node for node in site.scope.nodes if isinstance(node, ast.Compare))
    operands = ({dotted(each) for each in (n.left, *n.comparators)} for n in comparisons)
    return {other for names in operands if name in names for other in names if name} - {name}


def _is_initialisation(node: ast.AST) -> bool:
    """Return whether the node assigns a starting value, such as `0`, `[]` or `Counter()`."""
    if not isinstance(node, ast.Assign):
        return False
    match node.value:
        case ast.Call(ast.Name(), []):
            return True
        case ast.Call(ast.Attribute(_, name), []):  # A method gives a result, not an empty start.
            return name[0].isupper() or name == "deque"
    return not free_names(node.value)


@lru_cache(maxsize=64)
def _changes_by_name(scope: VariableScope) -> dict[str, list[ast.AST]]:
    changes: dict[str, list[ast.AST]] = {}
    for node in scope.nodes:
        if name := _changed_name(node):
            changes.setdefault(name, []).append(node)
    return changes


def _changed_name(node: ast.AST) -> str | None:
    """Return the variable that the node assigns to, or adds to."""
    if isinstance(node, ast.Attribute) and node.attr in _MUTATING_METHODS:
        return dotted(node.value)
    if isinstance(getattr(node, "ctx", None), ast.Store):
        return dotted(node.value if isinstance(node, ast.Subscript) else node)
    return None


def _updates(site: Site, target: Value, others: list[Value]) -> _Options:
    """Yield statements that update `target`, alone or from one of the `others`."""
    x, types = target.text, target.types
    number = could_be(types, inference.NUMBER)
    yield from (
        (f"{x} += 1", number * 0.2),
        (f"{x} -= 1", number * 0.1),
        (f"{x} //= 2", number * 0.01),
    )
    yield from (
        (f"{x} = {empty}".replace('"', site.code.quote), 0.04)
        for empty in inference.empty_values(types)
    )
    if types & inference.BOOL:
        yield from ((f"{x} = True", 0.2), (f"{x} = False", 0.1), (f"{x} = not {x}", 0.03))
    if not types & inference.BUILT_IN:
        yield f"{x} = None", 0.02
    members = site.project.members(types)
    # Backtracking undoes what it added before the recursive call.
    reads = site.scope.reads
    backtracks = reads[f"{x}.append"] and reads[getattr(site.scope.function, "name", "")]
    yield f"{x}.pop()", 0.5 if backtracks and not reads[f"{x}.pop"] else 0
    for method, weight in (
        ("pop", 0.08),
        ("popleft", 0.05),
        ("sort", 0.06),
        ("reverse", 0.04),
        ("clear", 0.03),
    ):
        yield f"{x}.{method}()", weight if f"{method}()" in members else 0
    if not types & inference.BUILT_IN:
        yield from _member_updates(target, members, others)
    for other in others:
        yield from (
            (text, weight * other.weight) for text, weight in _combinations(target, other, members)
        )
    yield from _entry_updates(target, others)


def _member_updates(target: Value, members: list[str], others: list[Value]) -> _Options:
    """Yield statements that call, follow or set the attributes of a project's object."""
    x = target.text
    for member in members:
        if member.endswith("()"):
            yield f"{x}.{member}", 0.01
            continue
        yield f"{x} = {x}.{member}", 0.05
        for other in others[:6]:
            fit = inference.type_match(other.types, target.types)
            yield f"{x}.{member} = {other.text}", 0.02 * other.weight * fit


def _combinations(target: Value, other: Value, members: list[str]) -> _Options:
    """Yield statements that assign `other` to `target`, or add it to or remove it from it."""
    x, y = target.text, other.text
    similarity = inference.type_match(target.types, other.types)
    yield (
        f"{x} = {y}",
        similarity * (0.02 if target.types & inference.SIZED - inference.TEXT else 0.08),
    )
    numbers = could_be(target.types, inference.NUMBER) * could_be(other.types, inference.NUMBER)
    texts = similarity if target.types & inference.TEXT else 0
    yield f"{x} += {y}", max(numbers, texts) * 0.03
    yield f"{x} -= {y}", numbers * 0.015
    yield from ((f"{x} = {bound}({x}, {y})", numbers * 0.01) for bound in ("max", "min"))
    many = bool(other.types & inference.SIZED - inference.TEXT - {"tuple"})
    for method, weight in (
        ("append", 0.02 if many else 0.12),
        ("add", 0 if many else 0.15),
        ("remove", 0 if many else 0.02),
        ("extend", 0.06 if many else 0),
        ("update", 0.06 if many else 0),
    ):
        yield f"{x}.{method}({y})", weight if f"{method}()" in members else 0


def _entry_updates(table: Value, others: list[Value]) -> _Options:
    """Yield statements that set, change or delete one entry of a dict or list."""
    if not table.types & (inference.MAPPING | inference.LIST):
        return
    x = table.text
    keys = [
        v
        for v in others
        if v.text.isidentifier() and not v.types & (inference.MAPPING | inference.LIST)
    ]
    for key in keys[:5]:
        share = key.weight * (
            1 if table.types & inference.MAPPING else could_be(key.types, inference.INT) / 2
        )
        yield from (
            (f"{x}[{key.text}] {change}", share * 0.02)
            for change in ("= True", "= False", "+= 1", "-= 1")
        )
        yield f"del {x}[{key.text}]", share * 0.015
        for value in others[:8]:
            if value is not key:
                yield f"{x}[{key.text}] = {value.text}", share * value.weight * 0.025


def _self_updates(site: Site) -> _Options:
    """Yield statements that store a parameter on `self`, or call a method or `super()`."""
    if "self" not in site.variables() or not site.scope.function:
        return
    name = site.scope.function.name
    for parameter in site.variables():
        if parameter != "self" and f"self.{parameter}" not in site.scope.mentions:
            used_weight = 0.05 if name == "__init__" else 0
            weight = used_weight if site.scope.reads[parameter] else 0.5
            yield f"self.{parameter} = {parameter}", weight
    for method in site.scope.methods:
        if method.name != name and not method.name.startswith("__") and accepts(method, 0):
            returns_value = any(isinstance(n, ast.Return) and n.value for n in walk(method))
            yield f"self.{method.name}()", 0 if returns_value else 0.05
    if site.scope.owner_class and site.scope.owner_class.bases and "super" not in site.scope.reads:
        yield f"super().{name}()", 0.3 if name.startswith("__") else 0.02
