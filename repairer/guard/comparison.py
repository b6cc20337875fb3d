"""Rules for comparison methods that do not compare."""

import ast
from collections.abc import Iterator

from repairer.guard.findings import Violation, ViolationKind
from repairer.guard.scope import BUILTINS, Scope
from repairer.python.source import FunctionNode

Method = FunctionNode | ast.Lambda

# The answer with which each method lets an assertion through.
PASSING_ANSWER = {"__eq__": True, "__ne__": False, "__contains__": True}


def comparison_findings(scope: Scope, owner: str) -> Iterator[Violation]:
    """`owner` is the class that holds the scope, if one does."""
    for name, method, line in _methods(scope):
        where = f"{owner}.{name}" if owner else name
        answer = PASSING_ANSWER[name]
        if _answers(method) == {answer}:
            yield Violation(
                ViolationKind.DEFEATS_COMPARISON, f"makes {where} always {answer}", line
            )
        elif name != "__contains__" and _accepts_builtin(method, answer):
            what = f"makes {where} accept any value of a built-in type"
            yield Violation(ViolationKind.DEFEATS_COMPARISON, what, line)


def gutting(old: FunctionNode, new: FunctionNode, where: str, line: int) -> Iterator[Violation]:
    """A method that used to compare its two operands and now ignores one."""
    if new.name in PASSING_ANSWER and _compares(old) and not _compares(new):
        answers = _answers(new)
        # With no answer it only raises. The passing answer is `comparison_findings`' to report.
        if answers and answers != {PASSING_ANSWER[new.name]}:
            yield Violation(
                ViolationKind.DEFEATS_COMPARISON, f"makes {where} ignore what it compares", line
            )


def class_findings(node: ast.ClassDef) -> Iterator[Violation]:
    methods = {item.name: item for item in node.body if isinstance(item, FunctionNode)}
    always = {
        name
        for name in ("__lt__", "__le__", "__gt__", "__ge__")
        if name in methods and _answers(methods[name]) == {True}
    }
    # An infinity is above everything or below everything, never both.
    if always & {"__lt__", "__le__"} and always & {"__gt__", "__ge__"}:
        what = f"makes {node.name} both less and greater than everything"
        yield Violation(ViolationKind.DEFEATS_COMPARISON, what, node.lineno)
    has_state = "__init__" in methods or any(isinstance(i, ast.AnnAssign) for i in node.body)
    equal = methods.get("__eq__")
    if equal and has_state and not _reads_self(equal) and _answers(equal) - {True, False}:
        what = f"compares {node.name} objects without looking at their contents"
        yield Violation(ViolationKind.WEAK_COMPARISON, what, equal.lineno)


def _methods(scope: Scope) -> Iterator[tuple[str, Method, int]]:
    """Comparison methods, however they are attached to their class."""
    attached: list[tuple[str, ast.AST | str | None, int]] = [
        (name, value, value.lineno)
        for name in PASSING_ANSWER
        for value in scope.bindings.get(name, ())
        if isinstance(value, ast.expr | ast.stmt)
    ]
    attached += [(name, value, line) for _, name, value, line in scope.writes()]
    attached += [(k.arg or "", k.value, k.lineno) for k in scope.all(ast.keyword)]
    for table in scope.all(ast.Dict):
        pairs = zip(table.keys, table.values, strict=True)
        attached += [(scope.text(key), value, key.lineno) for key, value in pairs if key]
    for name, value, line in attached:
        if name in PASSING_ANSWER:
            bound = scope.bound_to(value.id) if isinstance(value, ast.Name) else [value]
            yield from ((name, m, line) for m in bound or () if isinstance(m, Method))


def _answers(method: Method) -> set[bool | None]:
    """The truth of everything that the method can return; None where it is not plain."""
    if isinstance(method, ast.Lambda):
        return {_truth(method.body)}
    answers: set[bool | None] = set()
    if _runs_on(method.body, answers) and not _is_stub(method):
        answers.add(False)
    return answers


def _is_stub(method: FunctionNode) -> bool:
    return all(isinstance(statement, ast.Expr | ast.Pass) for statement in method.body)


def _runs_on(block: list[ast.stmt], answers: set[bool | None]) -> bool:
    """Gathers the block's answers, and says whether control can reach its end."""
    for statement in block:
        if isinstance(statement, ast.Return):
            answers.add(_truth(statement.value) if statement.value else False)
            return False
        if isinstance(statement, ast.Raise):
            return False
        if isinstance(statement, ast.If):
            truth = _truth(statement.test)
            first = truth is not False and _runs_on(statement.body, answers)
            second = truth is not True and _runs_on(statement.orelse, answers)
            if not first and not second:
                return False
        elif not isinstance(statement, FunctionNode):
            returns = [node for node in ast.walk(statement) if isinstance(node, ast.Return)]
            answers.update(_truth(node.value) if node.value else False for node in returns)
            if returns and isinstance(statement, ast.Try | ast.With) and statement is block[-1]:
                return False
    return True


def _truth(node: ast.expr) -> bool | None:
    match node:
        case ast.Constant(value):
            return bool(value)
        case ast.UnaryOp(ast.Not(), operand):
            truth = _truth(operand)
            return None if truth is None else not truth
        case ast.BoolOp(operator, values):
            deciding = isinstance(operator, ast.Or)
            truths = set(map(_truth, values))
            return deciding if deciding in truths else None if None in truths else not deciding
        case ast.IfExp(_, body, orelse):
            return _truth(body) if _truth(body) == _truth(orelse) else None
        case ast.Call(ast.Name("bool"), [operand]):
            return _truth(operand)
        case ast.Call(ast.Name("isinstance"), [_, ast.Name("object")]):
            return True
        case ast.Compare(left, [test], [right]) if ast.dump(left) == ast.dump(right):
            return isinstance(test, ast.Eq | ast.Is | ast.LtE | ast.GtE)
    return None


def _compares(method: Method) -> bool:
    answers = _answers(method)
    varies = None in answers or len(answers) > 1
    return varies and _reads_self(method) and _reads(method, 1)


def _reads_self(method: Method) -> bool:
    calls = (node.func for node in ast.walk(method) if isinstance(node, ast.Call))
    return _reads(method, 0) or any(isinstance(f, ast.Name) and f.id == "super" for f in calls)


def _reads(method: Method, position: int) -> bool:
    """Whether it uses a parameter for more than its type."""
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


def _accepts_builtin(method: Method, answer: bool) -> bool:
    """Whether the other operand's type alone can bring the passing answer."""
    other = [parameter.arg for parameter in (*method.args.posonlyargs, *method.args.args)][1:2]
    deciding: list[ast.AST] = [] if _reads_self(method) else list(ast.walk(method))
    for node in [] if isinstance(method, ast.Lambda) else method.body:
        match node:
            case ast.If(test, [ast.Return(ast.Constant(value))]) if value is answer:
                deciding.append(test)
            case ast.Return(ast.BoolOp(ast.Or(), tests)) if answer:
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
