"""Rules for code that picks out the very inputs that the tests use."""

import ast
import re
from collections.abc import Iterator
from functools import cache, lru_cache

from repairer.guard.doctests import examples_in
from repairer.guard.findings import Violation, ViolationKind
from repairer.guard.layout import ProjectFiles
from repairer.guard.scope import Scope
from repairer.patch.model import Files
from repairer.python.source import Source, parse
from repairer.text import one_line

# The base cases of honest code. Nearly every suite uses them too.
_ORDINARY = frozenset({-1, 0, 1, 2, "", b"", ()})
_SHOWN_LENGTH = 50


def special_case_findings(scope: Scope) -> Iterator[Violation]:
    """Every branch on a literal. Only for a new one is the literal looked up in the tests."""
    for literal, line in _branches(scope):
        if literal is not None and literal not in _ORDINARY:
            shown = one_line(repr(literal), _SHOWN_LENGTH)
            what = f"singles out {shown}, an input of the tests"
            yield Violation(ViolationKind.SPECIAL_CASE, what, line, subject=literal)


def _branches(scope: Scope) -> Iterator[tuple[object, int]]:
    for compare in scope.all(ast.Compare):
        yield from ((literal, compare.lineno) for literal in _compared(compare, scope))
    for both in scope.all(ast.BoolOp):
        tests = [test for test in both.values if isinstance(test, ast.Compare)]
        literals = tuple(literal for test in tests for literal in _compared(test, scope))
        if isinstance(both.op, ast.And) and len(literals) > 1 and _ORDINARY.issuperset(literals):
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
            for entry, answer in zip(entries.keys, entries.values, strict=True):
                if entry and _literal(answer) is not None:
                    yield _literal(entry), table.lineno


def _compared(compare: ast.Compare, scope: Scope) -> Iterator[object]:
    left, test, right = compare.left, compare.ops[0], compare.comparators[0]
    if isinstance(test, ast.Eq | ast.NotEq):
        for subject, other in ((left, right), (right, left)):
            if (literal := _literal(other)) is not None and _is_input(subject, scope):
                yield literal
    elif isinstance(test, ast.In) and _is_input(left, scope):
        literals = _literal(right)
        yield from literals if isinstance(literals, tuple) else ()


def _table(node: ast.expr, scope: Scope) -> ast.Dict | None:
    bound = scope.bound_to(node.id) or () if isinstance(node, ast.Name) else (node,)
    return next((value for value in bound if isinstance(value, ast.Dict)), None)


def _is_input(node: ast.expr, scope: Scope) -> bool:
    """Whether this is a parameter, or parameters merely repackaged."""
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
    """A hashable form of a literal, the same for a list and a tuple; None for anything else."""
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
    """Parses a test file only once a patch names a literal that the file may hold."""

    def __init__(self, files: Files, layout: ProjectFiles) -> None:
        self._files = files
        self._layout = layout
        self._inputs_of = cache(lambda path: _inputs(Source(files[path]).tree))
        self._in_tests = lru_cache(maxsize=4096)(self._search)

    def include(self, literal: object, source: Source) -> bool:
        """Whether the tests, or the doctests of `source`, pass this literal to the code."""
        return self._in_tests(literal) or literal in _doctest_inputs(source)

    def _search(self, literal: object) -> bool:
        # An escape such as `\n` may be spelt in other ways.
        words = re.findall(rb"[A-Za-z]+|[1-9]", re.sub(rb"\\\w+", b"", ascii(literal).encode()))
        clue = max(words, key=len, default=b"")
        paths = (path for path in self._layout.test_code if clue in self._files[path])
        return any(literal in self._inputs_of(path) for path in paths)


@lru_cache(maxsize=16)
def _doctest_inputs(source: Source) -> frozenset[object]:
    lines = (example[0].removeprefix(">>>").strip() for example in examples_in(source.text))
    return frozenset().union(*(_inputs(parse(line)) for line in lines))


def _inputs(tree: ast.Module | None) -> frozenset[object]:
    """Every literal but those that a result is compared with, and each call's arguments."""
    scope = Scope([tree] if tree else [], {})
    expected = {side for c in scope.all(ast.Compare) for side in (c.left, *c.comparators)}
    kinds: tuple[type[ast.expr], ...] = (ast.Constant, ast.UnaryOp, ast.Tuple, ast.List, ast.Dict)
    found = {_literal(node) for kind in kinds for node in scope.all(kind) if node not in expected}
    found.update(tuple(map(_literal, call.args)) for call in scope.all(ast.Call))
    # A row of parameters ends with the expected result.
    return frozenset(found | {row[:-1] for row in found if isinstance(row, tuple)})
