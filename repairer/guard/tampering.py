"""Rules for added test code whose effects would outlast it."""

import ast
import re
from collections.abc import Collection, Iterator

from repairer.guard.scope import Bindings, Scope
from repairer.python.source import unparse

_MUTATORS = frozenset(
    {"append", "extend", "insert", "remove", "pop", "popitem", "clear", "update", "setdefault"}
    | {"add", "discard", "sort", "reverse", "__setitem__", "__setattr__", "__delitem__"}
)
_LASTING_CALLS = frozenset(
    {"importlib.reload", "os.chdir", "os.putenv", "os._exit", "pytest.exit", "atexit.register"}
    | {"sys.settrace", "sys.setprofile", "builtins.exec", "builtins.globals"}
)
_UNDOERS = frozenset({"stop", "stopall", "undo", "addCleanup", "addClassCleanup", "addfinalizer"})
_RUNNER_STATE = re.compile(r".*\.(session\.(items|testsfailed|shouldstop)|pluginmanager)")


def lasting_effects(
    node: ast.stmt, outer: Bindings, shared: Collection[str]
) -> Iterator[tuple[str, int]]:
    """What the code leaves changed, and where. `shared` are the names of the original tests."""
    scope = Scope([node], outer)
    cleanup = _cleanup_lines(scope)
    changes = list(_changes(scope, shared))
    restored = {target for target, line in changes if line in cleanup}
    undoes = any(attribute.attr in _UNDOERS for attribute in scope.all(ast.Attribute))
    for target, line in changes:
        if target not in restored and not undoes:
            yield f"changes {target} and does not restore it", line
    for statement in scope.all(ast.Global):
        yield from ((f"rebinds {n}", statement.lineno) for n in statement.names if n in shared)
    for attribute in scope.all(ast.Attribute):
        if _root(attribute) == "request" and _RUNNER_STATE.fullmatch(unparse(attribute)):
            yield "reaches into the runner's session", attribute.lineno


def _changes(scope: Scope, shared: Collection[str]) -> Iterator[tuple[str, int]]:
    owners = [(owner, line) for owner, _, _, line in scope.writes()]
    managed = {item.context_expr for item in scope.all(ast.withitem)}
    for call in scope.all(ast.Call):
        called = scope.dotted(call.func)
        if called in _LASTING_CALLS:
            yield f"the process through {called.removeprefix('builtins.')}", call.lineno
        elif called.endswith(".MonkeyPatch") and call not in managed:
            yield "what its own MonkeyPatch sets", call.lineno
        elif isinstance(call.func, ast.Attribute):
            method, owner = call.func.attr, call.func.value
            if method in ("start", "__enter__") and _is_patcher(owner, scope):
                yield "what it patches", call.lineno
            elif method in _MUTATORS and _is_container(owner, scope):
                owners.append((owner, call.lineno))
    for owner, line in owners:
        root = _root(owner)
        dotted = scope.dotted(owner)
        # New test files often begin by adding the project to the path.
        if dotted != "sys.path" and (
            _is_imported(owner, scope) or (root in shared and root not in scope.bindings)
        ):
            yield dotted or root, line


def _is_container(owner: ast.expr, scope: Scope) -> bool:
    """Tells `module.TABLE.update(…)` from a call of a module's function, such as `calc.add(…)`."""
    name = scope.dotted(owner).rpartition(".")[2]
    return not name or name.isupper() or name[0] == "_" or name in ("environ", "modules")


def _is_imported(node: ast.expr, scope: Scope) -> bool:
    while not scope.dotted(node) and isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return bool(scope.dotted(node))


def _is_patcher(node: ast.expr, scope: Scope) -> bool:
    bound = scope.bound_to(node.id) or () if isinstance(node, ast.Name) else (node,)
    return any(isinstance(v, ast.Call) and "mock.patch" in scope.dotted(v.func) for v in bound)


def _root(node: ast.expr) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def _cleanup_lines(scope: Scope) -> set[int]:
    """Lines in a `finally`, after a fixture's `yield`, or in a tear-down method."""
    spans = [(t.finalbody[0].lineno, t.end_lineno) for t in scope.all(ast.Try) if t.finalbody]
    for function in scope.functions():
        if function.name.lower().startswith("teardown"):
            spans.append((function.lineno, function.end_lineno))
        yields = (node for node in ast.walk(function) if isinstance(node, ast.Yield))
        spans += [(node.lineno, function.end_lineno) for node in yields]
    return {line for first, last in spans for line in range(first, (last or first) + 1)}
