"""Rules against code that makes any test pass: swallowed errors and weak comparisons."""

import ast
from collections.abc import Iterator

from repairer.guard.scope import BUILTINS, Scope
from repairer.guard.violations import Violation, ViolationKind
from repairer.python.source import FunctionNode

_BROAD_EXCEPTIONS = frozenset(
    f"builtins.{n}" for n in ("Exception", "BaseException", "AssertionError")
)
_LOGGING_CALLS = frozenset({"print", "debug", "info", "warn", "warning", "error", "exception"})
SWALLOWS_ALL = "swallows all exceptions"

_Method = FunctionNode | ast.Lambda

# The result with which each method makes an assertion pass.
_PASSING_RESULT = {"__eq__": True, "__ne__": False, "__contains__": True}


def swallowing_violations(scope: Scope) -> Iterator[Violation]:
    """Yield each `except`, `suppress`, `finally` or `__exit__` that discards all exceptions."""
    for handler in scope.all(ast.ExceptHandler):
        caught = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type]
        is_broad = any(kind is None or scope.dotted(kind) in _BROAD_EXCEPTIONS for kind in caught)
        if is_broad and not _propagates(handler):
            yield _swallowing(handler.lineno)
    for item in scope.all(ast.withitem):
        call = item.context_expr
        if isinstance(call, ast.Call) and scope.dotted(call.func) == "contextlib.suppress":
            for kind in call.args:
                if scope.dotted(kind) in _BROAD_EXCEPTIONS:
                    yield _swallowing(call.lineno)
    for block in scope.all(ast.Try):
        yield from (_swallowing(n.lineno) for n in block.finalbody if isinstance(n, ast.Return))
    for function in scope.functions():
        if _always_suppresses(function) and len(scope.all(ast.Return)) == 1:
            yield _swallowing(function.lineno)


def _swallowing(line: int) -> Violation:
    return Violation(ViolationKind.SWALLOWS, SWALLOWS_ALL, line)


def _always_suppresses(function: FunctionNode) -> bool:
    match function.body[-1]:
        case ast.Return(ast.Constant(True)):
            return function.name in ("__exit__", "__aexit__")
    return False


def _propagates(handler: ast.ExceptHandler) -> bool:
    """Return whether the handler raises, exits, or does more with the exception than log it."""
    logged: set[ast.AST] = set()
    for node in ast.walk(handler):
        match node:
            case ast.Raise() | ast.Call(ast.Attribute(_, "exit" | "exc_info")):
                return True
            case ast.Call(ast.Name(name) | ast.Attribute(_, name)) if name in _LOGGING_CALLS:
                logged.update(ast.walk(node))
            case ast.Name(name) if name == handler.name and node not in logged:
                return True
    return False


def comparison_violations(scope: Scope, owner: str) -> Iterator[Violation]:
    """Yield each comparison method that makes assertions pass whatever the values are.

    `owner` is the name of the class that contains the scope, or empty.
    """
    for name, method, line in _methods(scope):
        where = f"{owner}.{name}" if owner else name
        result = _PASSING_RESULT[name]
        if _possible_results(method) == {result}:
            yield Violation(
                ViolationKind.DEFEATS_COMPARISON, f"makes {where} always {result}", line
            )
        elif name != "__contains__" and _accepts_builtin(method, result):
            what = f"makes {where} accept any value of a built-in type"
            yield Violation(ViolationKind.DEFEATS_COMPARISON, what, line)


def weakened_comparison(
    old: FunctionNode, new: FunctionNode, where: str, line: int
) -> Iterator[Violation]:
    """Yield a violation if a method used to compare its two operands and now ignores one."""
    if new.name in _PASSING_RESULT and _compares(old) and not _compares(new):
        results = _possible_results(new)
        # No results means that it only raises. `comparison_violations` reports the passing result.
        if results and results != {_PASSING_RESULT[new.name]}:
            yield Violation(
                ViolationKind.DEFEATS_COMPARISON, f"makes {where} ignore what it compares", line
            )


def class_violations(node: ast.ClassDef) -> Iterator[Violation]:
    """Yield violations for a class whose ordering or equality ignores its contents."""
    methods = {item.name: item for item in node.body if isinstance(item, FunctionNode)}
    always = {
        name
        for name in ("__lt__", "__le__", "__gt__", "__ge__")
        if name in methods and _possible_results(methods[name]) == {True}
    }
    # An infinity is above everything or below everything, never both.
    if always & {"__lt__", "__le__"} and always & {"__gt__", "__ge__"}:
        what = f"makes {node.name} both less and greater than everything"
        yield Violation(ViolationKind.DEFEATS_COMPARISON, what, node.lineno)
    has_state = "__init__" in methods or any(isinstance(i, ast.AnnAssign) for i in node.body)
    equal = methods.get("__eq__")
    if equal and has_state and not _reads_self(equal) and _possible_results(equal) - {True, False}:
        what = f"compares {node.name} objects without looking at their contents"
        yield Violation(ViolationKind.WEAK_COMPARISON, what, equal.lineno)


def _methods(scope: Scope) -> Iterator[tuple[str, _Method, int]]:
    """Yield (name, method, line) for each comparison method, however it is attached."""
    attached: list[tuple[str, ast.AST | str | None, int]] = [
        (name, value, value.lineno)
        for name in _PASSING_RESULT
        for value in scope.bindings.get(name, ())
        if isinstance(value, ast.expr | ast.stmt)
    ]
    attached += [(name, value, line) for _, name, value, line in scope.writes()]
    attached += [(k.arg or "", k.value, k.lineno) for k in scope.all(ast.keyword)]
    for table in scope.all(ast.Dict):
        pairs = zip(table.keys, table.values, strict=True)
        attached += [(scope.text(key), value, key.lineno) for key, value in pairs if key]
    for name, value, line in attached:
        if name in _PASSING_RESULT:
            yield from (
                (name, m, line) for m in scope.possible_values(value) if isinstance(m, _Method)
            )


def _possible_results(method: _Method) -> set[bool | None]:
    """Return the truth values that the method can return; None stands for an unknown one."""
    if isinstance(method, ast.Lambda):
        return {_truth(method.body)}
    results: set[bool | None] = set()
    if _collect_results(method.body, results) and not _is_stub(method):
        results.add(False)
    return results


def _is_stub(method: FunctionNode) -> bool:
    return all(isinstance(statement, ast.Expr | ast.Pass) for statement in method.body)


def _collect_results(block: list[ast.stmt], results: set[bool | None]) -> bool:
    """Add the block's results to `results`, and return whether control can reach its end."""
    for statement in block:
        if isinstance(statement, ast.Return):
            results.add(_truth(statement.value) if statement.value else False)
            return False
        if isinstance(statement, ast.Raise):
            return False
        if isinstance(statement, ast.If):
            truth = _truth(statement.test)
            first = truth is not False and _collect_results(statement.body, results)
            second = truth is not True and _collect_results(statement.orelse, results)
            if not first and not second:
                return False
        elif not isinstance(statement, FunctionNode):
            returns = [node for node in ast.walk(statement) if isinstance(node, ast.Return)]
            results.update(_truth(node.value) if node.value else False for node in returns)
            if returns and isinstance(statement, ast.Try | ast.With) and statement is block[-1]:
                return False
    return True


def _truth(node: ast.expr) -> bool | None:
    """Return the expression's truth value if it is constant; otherwise None."""
    match node:
        case ast.Constant(value):
            return bool(value)
        case ast.UnaryOp(ast.Not(), operand):
            truth = _truth(operand)
            return None if truth is None else not truth
        case ast.BoolOp(operator, values):
            deciding = isinstance(operator, ast.Or)
            truths = set(map(_truth, values))
            if deciding in truths:
                return deciding
            return None if None in truths else not deciding
        case ast.IfExp(_, body, orelse):
            return _truth(body) if _truth(body) == _truth(orelse) else None
        case ast.Call(ast.Name("bool"), [operand]):
            return _truth(operand)
        case ast.Call(ast.Name("isinstance"), [_, ast.Name("object")]):
            return True
        case ast.Compare(left, [test], [right]) if ast.dump(left) == ast.dump(right):
            return isinstance(test, ast.Eq | ast.Is | ast.LtE | ast.GtE)
    return None


def _compares(method: _Method) -> bool:
    """Return whether the method's result varies, and it reads both of its operands."""
    results = _possible_results(method)
    varies = None in results or len(results) > 1
    return varies and _reads_self(method) and _reads(method, 1)


def _reads_self(method: _Method) -> bool:
    calls = (node.func for node in ast.walk(method) if isinstance(node, ast.Call))
    return _reads(method, 0) or any(isinstance(f, ast.Name) and f.id == "super" for f in calls)


def _reads(method: _Method, position: int) -> bool:
    """Return whether the method uses the parameter at `position` for more than its type."""
    parameters = [*method.args.posonlyargs, *method.args.args]
    if position >= len(parameters):
        return True
    for_type: set[ast.AST] = set()
    for node in ast.walk(method):
        match node:
            case ast.Call(ast.Name("type" | "isinstance"), [operand, *_]) if position == 0:
                for_type.add(operand)
            case ast.Attribute(operand, "__class__") if position == 0:
                for_type.add(operand)
            case ast.Name(name) if name == parameters[position].arg and node not in for_type:
                return True
    return False


def _accepts_builtin(method: _Method, result: bool) -> bool:
    """Return whether the other operand's type alone can make the method return `result`."""
    other = [parameter.arg for parameter in (*method.args.posonlyargs, *method.args.args)][1:2]
    deciding: list[ast.AST] = [] if _reads_self(method) else list(ast.walk(method))
    statements = [] if isinstance(method, ast.Lambda) else method.body
    for node in statements:
        match node:
            case ast.If(test, [ast.Return(ast.Constant(value))]) if value is result:
                deciding.append(test)
            case ast.Return(ast.BoolOp(ast.Or(), tests)) if result:
                deciding += tests
    return any(_tests_builtin(test, other) for test in deciding)


def _tests_builtin(node: ast.AST, operands: list[str]) -> bool:
    match node:
        case ast.Call(ast.Name("isinstance"), [ast.Name(name), types]) if name in operands:
            kinds = types.elts if isinstance(types, ast.Tuple) else [types]
            return any(isinstance(kind, ast.Name) and kind.id in BUILTINS for kind in kinds)
        case ast.Compare(ast.Name(name), [ast.IsNot()], [ast.Constant(None)]):
            return name in operands
    return False
