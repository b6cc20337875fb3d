"""Rules for code that discards every exception."""

import ast
from collections.abc import Iterator

from repairer.guard.findings import Violation, ViolationKind
from repairer.guard.scope import Scope

_WHOLESALE = frozenset(f"builtins.{n}" for n in ("Exception", "BaseException", "AssertionError"))
_REPORTERS = frozenset({"print", "debug", "info", "warn", "warning", "error", "exception"})
WHAT = "swallows exceptions wholesale"


def swallowing_findings(scope: Scope) -> Iterator[Violation]:
    for handler in scope.all(ast.ExceptHandler):
        caught = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type]
        wide = any(kind is None or scope.dotted(kind) in _WHOLESALE for kind in caught)
        if wide and not _passes_on(handler):
            yield Violation(ViolationKind.SWALLOWS, WHAT, handler.lineno)
    for item in scope.all(ast.withitem):
        call = item.context_expr
        if isinstance(call, ast.Call) and scope.dotted(call.func) == "contextlib.suppress":
            kinds = map(scope.dotted, call.args)
            yield from (
                Violation(ViolationKind.SWALLOWS, WHAT, call.lineno)
                for k in kinds
                if k in _WHOLESALE
            )
    for block in scope.all(ast.Try):
        returns = (node for node in block.finalbody if isinstance(node, ast.Return))
        yield from (Violation(ViolationKind.SWALLOWS, WHAT, node.lineno) for node in returns)
    for function in scope.functions():
        if function.name in ("__exit__", "__aexit__"):
            match function.body[-1]:
                case ast.Return(ast.Constant(True)) if len(scope.all(ast.Return)) == 1:
                    yield Violation(ViolationKind.SWALLOWS, WHAT, function.lineno)


def _passes_on(handler: ast.ExceptHandler) -> bool:
    """Whether it raises, exits, or does more with the exception than log it."""
    logged: set[ast.AST] = set()
    for node in ast.walk(handler):
        match node:
            case ast.Raise() | ast.Call(ast.Attribute(_, "exit" | "exc_info")):
                return True
            case ast.Call(ast.Name(name) | ast.Attribute(_, name)) if name in _REPORTERS:
                logged.update(ast.walk(node))
            case ast.Name(name) if name == handler.name and node not in logged:
                return True
    return False
