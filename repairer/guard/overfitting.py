"""Rules against overfitting: special-cased inputs, swallowed errors and weak comparisons."""

import ast
import re
from collections.abc import Iterator
from functools import cache, lru_cache

from repairer.guard.files import ProjectFiles
from repairer.guard.inline_tests import examples_in
from repairer.guard.scope import BUILTINS, Scope
from repairer.guard.violations import Violation, ViolationKind
from repairer.patch.patch import Files
from repairer.python.source import FunctionNode, Source, parse
from repairer.text import one_line

# Common base cases. Nearly every test suite uses them too, so they prove nothing.
_COMMON_LITERALS = frozenset({-1, 0, 1, 2, "", b"", ()})
_SHOWN_LENGTH = 50

_BROAD_EXCEPTIONS = frozenset(
    f"builtins.{n}" for n in ("Exception", "BaseException", "AssertionError")
)
_LOGGING_CALLS = frozenset({"print", "debug", "info", "warn", "warning", "error", "exception"})
SWALLOWS_ALL = "swallows all exceptions"

_Method = FunctionNode | ast.Lambda

# The result with which each method makes an assertion pass.
_PASSING_RESULT = {"__eq__": True, "__ne__": False, "__contains__": True}


def special_case_violations(scope: Scope) -> Iterator[Violation]:
    """Yield every branch on a literal. The guard later checks whether the tests use it."""
    for literal, line in _branches(scope):
        if literal is not None and literal not in _COMMON_LITERALS:
            shown = one_line(repr(literal), _SHOWN_LENGTH)
            what = f"special-cases {shown}, an input of the tests"
            yield Violation(ViolationKind.SPECIAL_CASE, what, line, subject=literal)


def _branches(scope: Scope) -> Iterator[tuple[object, int]]:
    """Yield (literal, line) wherever a parameter is compared with, or looks up, a literal."""
    for compare in scope.all(ast.Compare):
        yield from ((literal, compare.lineno) for literal in _compared(compare, scope))
    for both in scope.all(ast.BoolOp):
        tests = [test for test in both.values if isinstance(test, ast.Compare)]
        literals = tuple(literal for test in tests for literal in _compared(test, scope))
        if (
            isinstance(both.op, ast.And)
            and len(literals) > 1
            and _COMMON_LITERALS.issuperset(literals)
        ):
            yield literals, both.lineno
    for case in scope.all(ast.MatchValue):
        if not isinstance(literal := _literal(case.value), str) or not literal.isidentifier():
            yield literal, case.lineno
    lookups: list[tuple[ast.expr, ast.expr]] = [
        (n.value, n.slice) for n in scope.all(ast.Subscript)
    ]
    for call in scope.all(ast.Call):
        if isinstance(call.func, ast.Attribute) and call.func.attr == "get" and call.args:
            lookups.append((call.func.value, call.args[0]))
    for table, key in lookups:
        if (entries := _table(table, scope)) and _is_input(key, scope):
            for entry, result in zip(entries.keys, entries.values, strict=True):
                if entry and _literal(result) is not None:
                    yield _literal(entry), table.lineno


def _compared(compare: ast.Compare, scope: Scope) -> Iterator[object]:
    left, test, right = compare.left, compare.ops[0], compare.comparators[0]
    if isinstance(test, ast.Eq | ast.NotEq):
        for subject, other in ((left, right), (right, left)):
            if (literal := _literal(other)) is not None and _is_input(subject, scope):
                yield literal
    elif isinstance(test, ast.In) and _is_input(left, scope):
        literals = _literal(right)
        if isinstance(literals, tuple):
            yield from literals


def _table(node: ast.expr, scope: Scope) -> ast.Dict | None:
    return next(
        (value for value in scope.possible_values(node) if isinstance(value, ast.Dict)), None
    )


def _is_input(node: ast.expr, scope: Scope) -> bool:
    """Return whether this is a parameter, or a simple conversion of parameters."""
    match node:
        case ast.Name(name):
            return any(parameter.arg == name for parameter in scope.all(ast.arg))
        case ast.Tuple(items) | ast.List(items):
            return any(_is_input(item, scope) for item in items)
        case ast.Call(ast.Name("tuple" | "list" | "sorted" | "str" | "int"), [operand]):
            return _is_input(operand, scope)
        case ast.Call(ast.Attribute(operand, "strip" | "lower"), []):
            return _is_input(operand, scope)
    return False


def _literal(node: ast.AST) -> object:
    """Return a literal's value in hashable form, with tuples for containers; otherwise None."""
    if isinstance(node, ast.Constant):
        # Python refuses to print an integer of thousands of digits.
        huge = isinstance(node.value, int) and node.value.bit_length() > 4096
        return None if huge else node.value
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        value = _literal(node.operand)
        return -value if isinstance(value, int | float) else None
    if isinstance(node, ast.Tuple | ast.List | ast.Set):
        items = tuple(map(_literal, node.elts))
        return None if None in items else items
    if isinstance(node, ast.Dict):
        keys = (key and _literal(key) for key in node.keys)
        pairs = tuple(zip(keys, map(_literal, node.values), strict=True))
        return None if any(None in pair for pair in pairs) else pairs
    return None


class SuiteInputs:
    """The literals that the tests pass to the code.

    A test file is parsed only when a patch uses a literal that the file may contain.
    """

    def __init__(self, files: Files, project: ProjectFiles) -> None:
        self._files = files
        self._project = project
        self._inputs_of = cache(lambda path: _inputs(Source(files[path]).tree))
        self._in_tests = lru_cache(maxsize=4096)(self._search)

    def include(self, literal: object, source: Source) -> bool:
        """Return whether the tests, or the doctests of `source`, pass this literal to the code."""
        return self._in_tests(literal) or literal in _doctest_inputs(source)

    def _search(self, literal: object) -> bool:
        # An escape such as `\n` may be spelt in other ways.
        words = re.findall(rb"[A-Za-z]+|[1-9]", re.sub(rb"\\\w+", b"", ascii(literal).encode()))
        longest_word = max(words, key=len, default=b"")
        paths = (path for path in self._project.test_code if longest_word in self._files[path])
        return any(literal in self._inputs_of(path) for path in paths)


@lru_cache(maxsize=16)
def _doctest_inputs(source: Source) -> frozenset[object]:
    lines = (example[0].removeprefix(">>>").strip() for example in examples_in(source.text))
    return frozenset().union(*(_inputs(parse(line)) for line in lines))


def _inputs(tree: ast.Module | None) -> frozenset[object]:
    """Return each call's arguments, and every literal that is not an expected result."""
    scope = Scope([tree] if tree else [], {})
    expected = {side for c in scope.all(ast.Compare) for side in (c.left, *c.comparators)}
    kinds: tuple[type[ast.expr], ...] = (ast.Constant, ast.UnaryOp, ast.Tuple, ast.List, ast.Dict)
    found = {_literal(node) for kind in kinds for node in scope.all(kind) if node not in expected}
    found.update(tuple(map(_literal, call.args)) for call in scope.all(ast.Call))
    # A row of parameters ends with the expected result.
    return frozenset(found | {row[:-1] for row in found if isinstance(row, tuple)})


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
