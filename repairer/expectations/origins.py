"""Traces an expected value back to the expression that states it.

That may be in a variable, a `parametrize` row, a table that a loop runs over, a fixture, or the
arguments of a helper. The stack that was recorded at the mismatch says which row and which call.
"""

import ast
import unittest
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from repairer.expectations.assertions import argument, callee_name
from repairer.propose.templates.rewriting import Code, expression, last_line
from repairer.python.source import FunctionNode, definitions, used_names
from repairer_sandboxes.messages import Frame, Mismatch

# These change a text's layout or encoding, but not its words.
LAYOUT_FUNCTIONS = frozenset(
    {"dedent", "cleandoc", "strip", "lstrip", "rstrip", "expandtabs", "encode", "decode", "str"}
)
# A value that is passed to one of these does not reach the code under test.
_READ_ONLY_FUNCTIONS = LAYOUT_FUNCTIONS | {
    *("print", "repr", "len", "type", "isinstance", "issubclass", "callable", "approx", "escape"),
    *("list", "tuple", "set", "sorted", "zip", "enumerate", "keys", "values", "items", "get"),
    *("format", "join", "split", "splitlines", "replace", "startswith", "endswith"),
    *("unified_diff", "ndiff", "pformat", "raises", "warns", "fail", "subTest"),
    *("AssertionError", "assert_equal", "eq_"),
    *(name for name in dir(unittest.TestCase) if name.startswith("assert")),
}
# `with nullcontext(value) as name`, under the names that pytest's manual has used for it.
_NULL_CONTEXTS = ("nullcontext", "does_not_raise")
_MAX_STEPS = 20

LoadCode = Callable[[str], Code | None]
"""Returns the parsed file at a path, or None if it is not test code."""


class Written(NamedTuple):
    """An expression in a test file."""

    path: str
    code: Code
    node: ast.expr
    depth: int = 0  # The index of the stack frame that evaluated it, from the innermost.

    def at(self, node: ast.expr) -> "Written":
        """Return another expression that the same frame evaluated."""
        return self._replace(node=node)


class OriginFinder:
    """Follows names to their definitions, for one mismatch."""

    def __init__(self, mismatch: Mismatch, load_code: LoadCode) -> None:
        self._mismatch = mismatch
        self._load_code = load_code

    def origins(self, written: Written, steps: int = 0) -> Iterator[Written]:
        """Yield the expressions that may have given this one its value, the likeliest first.

        One that cannot be traced further is yielded itself. A variable that is also an input of
        the code under test has no origin: changing it would change what is tested.
        """
        if steps > _MAX_STEPS:
            return
        for source in self._sources(written, steps):
            if source is written:
                yield written
            else:
                yield from self.origins(source, steps + 1)

    def _sources(self, written: Written, steps: int) -> Iterator[Written]:
        match written.node:
            case ast.Name():
                yield from self._of_name(written, steps)
            case ast.IfExp(_, first, second) | ast.BoolOp(ast.Or(), [first, second]):
                yield from (written.at(first), written.at(second))
            case ast.Subscript(container, key):
                key_text = self._text_of(written.at(key))
                for origin in self.origins(written.at(container), steps + 1):
                    yield from _item(origin, key_text)
            case ast.Attribute(ast.Name("self" | "cls"), name):
                yield from _of_attribute(written, name)
            case _:
                yield written

    def _of_name(self, written: Written, steps: int) -> Iterator[Written]:
        use, code = written.node, written.code
        assert isinstance(use, ast.Name)
        for function in (a for a in code.ancestors(use) if isinstance(a, FunctionNode)):
            if any(_contains(each, use) for each in function.decorator_list):
                continue
            bindings = _bindings_before(use, function)
            certain = next((each for each in bindings if _always_precedes(each, use, code)), None)
            frame = self._frame(written)
            lines = _live_lines(certain, function, max(frame.line if frame else 0, use.lineno))
            if _is_input(use, function, code, lines):
                return
            for statement in bindings:
                yield from self._bound_by(statement, written, steps)
                if statement is certain:
                    return
            if use.id in _parameter_names(function):
                yield from self._of_parameter(written, function, steps)
            if bindings or use.id in _parameter_names(function):
                return
        statements = [each.node for each in definitions(code.source).get(use.id, ())]
        assignments = [s for s in statements if isinstance(s, ast.Assign | ast.AnnAssign)]
        for assignment in reversed(assignments):
            if not _contains(assignment, use):
                yield from self._bound_by(assignment, written, steps)
        if not assignments:
            yield written  # Such as a class.

    def _bound_by(self, statement: ast.stmt, written: Written, steps: int) -> Iterator[Written]:
        """Yield what an assignment, a loop or a `with` gives to the variable."""
        assert isinstance(written.node, ast.Name)
        name = written.node.id
        match statement:
            case ast.Assign([target, *_], value) | ast.AnnAssign(target, _, ast.expr() as value):
                yield from self._unpacked(target, written.at(value), name, steps)
            case ast.For(target, table):
                rows = self._rows(written.at(table), steps)
                frame = self._frame(written)
                if row := self._matching_row(rows, target, frame, self._mismatch.repetition, steps):
                    yield from self._unpacked(target, row, name, steps)
            case ast.With([ast.withitem(manager, ast.expr() as target)]):
                for origin in self.origins(written.at(manager), steps + 1):
                    match origin.node:
                        case ast.Call(args=[value]) as call if callee_name(call) in _NULL_CONTEXTS:
                            yield from self._unpacked(target, origin.at(value), name, steps)

    def _unpacked(self, target: ast.expr, row: Written, name: str, steps: int) -> Iterator[Written]:
        """Yield the part of a row that unpacking it into `target` gives to `name`."""
        if isinstance(target, ast.Name) and target.id == name:
            yield row
        elif isinstance(target, ast.Tuple | ast.List):
            for index, part in enumerate(target.elts):
                if name in used_names(part):
                    for origin in self.origins(row, steps + 1):
                        for item in _item(origin, str(index)):
                            yield from self._unpacked(part, item, name, steps)

    def _of_parameter(
        self, written: Written, function: FunctionNode, steps: int
    ) -> Iterator[Written]:
        assert isinstance(written.node, ast.Name)
        name, frame = written.node.id, self._frame(written)
        for target, table in _parameter_tables(function, written.code):
            if name in used_names(target):
                rows = self._rows(written.at(table), steps)
                index = self._mismatch.row_by_parameter.get(name)
                if row := self._matching_row(rows, target, frame, index, steps):
                    yield from self._unpacked(target, row, name, steps)
                return
        if caller := self._caller(written, function):
            yield from self._passed_by(caller, function, name, steps)
        else:
            yield from _of_fixture(written, name)

    def _caller(self, written: Written, function: FunctionNode) -> Written | None:
        """Return the call through which the function was entered, if that is in test code."""
        frames = self._mismatch.frames
        for depth in range(written.depth + 1, len(frames)):
            frame = frames[depth]
            code = self._load_code(frame.path)
            if code is None or frames[depth - 1].function != function.name:
                continue
            calls = [
                node
                for node in ast.walk(code.tree)
                if isinstance(node, ast.Call) and node.lineno <= frame.line <= last_line(node)
            ]
            named = [call for call in calls if callee_name(call) == function.name]
            # It may be called under another name, as when a fixture returns it.
            for call in named or calls[:1]:
                return Written(frame.path, code, call, depth)
        return None

    def _passed_by(
        self, caller: Written, function: FunctionNode, name: str, steps: int
    ) -> Iterator[Written]:
        call = caller.node
        assert isinstance(call, ast.Call)
        positional = _positional_names(function)
        if isinstance(call.func, ast.Name) and function.args.args[0].arg == "self":
            positional.insert(0, "self")
        position = positional.index(name) if name in positional else None
        if value := argument(call, position, name):
            yield caller.at(value)
        match call:
            case ast.Call(args=[ast.Starred(row)]):
                for origin in self.origins(caller.at(row), steps + 1):
                    yield from _item(origin, str(position))

    # Tables

    def _rows(self, table: Written, steps: int) -> list[Written]:
        """Return the rows that iterating over a table gives, or as many as are written out."""
        origin = next(self.origins(table, steps + 1), None)
        if origin is None:
            return []
        match origin.node:
            case ast.List(items) | ast.Tuple(items):
                return [origin.at(item) for item in items]
            case ast.BinOp(left, ast.Add(), right):
                parts = (self._rows(origin.at(part), steps + 1) for part in (left, right))
                return [row for part in parts for row in part]
            case ast.Call(ast.Attribute(mapping, "items")):
                for found in self.origins(origin.at(mapping), steps + 1):
                    if isinstance(found.node, ast.Dict):
                        pairs = zip(found.node.keys, found.node.values, strict=True)
                        return [found.at(ast.Tuple([key, item])) for key, item in pairs if key]
            case ast.Call(ast.Name("enumerate"), [inner]):
                rows = enumerate(self._rows(origin.at(inner), steps + 1))
                return [row.at(ast.Tuple([ast.Constant(i), row.node])) for i, row in rows]
            case ast.Call(ast.Name("zip"), tables):
                columns = [self._rows(origin.at(each), steps + 1) for each in tables]
                if all(cell.code is origin.code for column in columns for cell in column):
                    cells = zip(*columns, strict=False)
                    return [origin.at(ast.Tuple([cell.node for cell in row])) for row in cells]
        return []

    def _matching_row(
        self,
        rows: Sequence[Written],
        target: ast.expr,
        frame: Frame | None,
        likely_index: int | None,
        steps: int,
    ) -> Written | None:
        """Return the row whose literals agree best with the frame's variables."""
        rows = [_without_param(row, target) for row in rows]
        seen = (
            {name: frame.values[name] for name in used_names(target) if name in frame.values}
            if frame
            else {}
        )

        def agreement(row: Written) -> int:
            total = 0
            for name, text in seen.items():
                for cell in self._unpacked(target, row, name, steps):
                    total += _agreement(cell.node, text)
            return total

        scores = list(map(agreement, rows))
        best = [index for index, score in enumerate(scores) if score == max(scores)]
        if likely_index in best:
            return rows[likely_index]
        if len(best) == 1:
            return rows[best[0]]
        return None

    def _frame(self, written: Written) -> Frame | None:
        """Return the frame of the function that holds the expression."""
        ancestors = written.code.ancestors(written.node)
        function = next((a.name for a in ancestors if isinstance(a, FunctionNode)), None)
        frames = self._mismatch.frames[written.depth :]
        return next((frame for frame in frames if frame.function == function), None)

    def _text_of(self, written: Written) -> str:
        """Return a key as a literal, which for a variable is its value at the mismatch."""
        frame = self._frame(written)
        if isinstance(written.node, ast.Name) and frame:
            return frame.values.get(written.node.id, "")
        return ast.unparse(written.node)


def _agreement(node: ast.expr, text: str) -> int:
    """Return 1 if the node is a literal with this value, -1 if with another, and else 0."""
    try:
        return 1 if ast.literal_eval(node) == ast.literal_eval(expression(text) or "") else -1
    except (ValueError, TypeError, SyntaxError):
        return 0


def _item(container: Written, key: str) -> Iterator[Written]:
    """Yield the item of a display that has this key or index, which is given as a literal."""
    match container.node:
        case ast.Dict(keys, values):
            pairs = zip(keys, values, strict=True)
        case ast.List(items) | ast.Tuple(items):
            if any(isinstance(item, ast.Starred) for item in items):
                return
            first = -len(items) if key.startswith("-") else 0
            pairs = zip(map(ast.Constant, range(first, first + len(items))), items, strict=True)
        case _:
            return
    for each, value in pairs:
        if each and _agreement(each, key) > 0:
            yield container.at(value)


def _without_param(row: Written, target: ast.expr) -> Written:
    """Return the values of a row that is written as `pytest.param(...)`."""
    if isinstance(row.node, ast.Call) and callee_name(row.node) == "param" and row.node.args:
        values = row.node.args
        return row.at(ast.Tuple(values) if isinstance(target, ast.Tuple) else values[0])
    return row


def _parameter_tables(function: FunctionNode, code: Code) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Yield each table that parametrizes the function, after the names that a row unpacks to."""
    classes = [a for a in code.ancestors(function) if isinstance(a, ast.ClassDef)]
    for decorator in [d for owner in (function, *classes) for d in owner.decorator_list]:
        if not isinstance(decorator, ast.Call):
            continue
        names, table = argument(decorator, 0, "argnames"), argument(decorator, 1, "argvalues")
        if callee_name(decorator) == "expand" and names:  # From the package `parameterized`.
            yield ast.Tuple([ast.Name(name) for name in _positional_names(function)]), names
        elif callee_name(decorator) == "parametrize" and names and table:
            texts = [n.value for n in ast.walk(names) if isinstance(n, ast.Constant)]
            targets: list[ast.expr] = list(
                map(ast.Name, " ".join(map(str, texts)).replace(",", " ").split())
            )
            is_single = len(targets) == 1 and isinstance(names, ast.Constant)
            yield targets[0] if is_single else ast.Tuple(targets), table


def _of_fixture(written: Written, name: str) -> Iterator[Written]:
    for function in written.code.source.functions:
        if function.node.name == name and function.node.decorator_list:
            for node in ast.walk(function.node):
                if isinstance(node, ast.Return | ast.Yield) and node.value:
                    yield written.at(node.value)


def _of_attribute(written: Written, name: str) -> Iterator[Written]:
    """Yield the values that the file gives to an attribute of a test class, nearest first."""
    code = written.code
    around = list(code.ancestors(written.node))
    found = []
    for node in ast.walk(code.tree):
        match node:
            case ast.Assign([ast.Attribute(ast.Name("self" | "cls"), attr)]) if attr == name:
                found.append(node)
            case ast.Assign([ast.Name(attr)]) if attr == name:
                if isinstance(code.parent[node], ast.ClassDef):
                    found.append(node)
    function = next((a for a in around if isinstance(a, FunctionNode)), code.tree)
    for node in ast.walk(function):
        if not isinstance(node, ast.Attribute):
            continue
        is_same = node is not written.node and ast.dump(node) == ast.dump(written.node)
        if is_same and _may_reach_tested_code(node, written.node, code):
            return
    found.sort(key=lambda node: min(around.index(a) for a in code.ancestors(node) if a in around))
    yield from (written.at(node.value) for node in found)


# Variables


def _parameter_names(function: FunctionNode) -> list[str]:
    return [node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)]


def _positional_names(function: FunctionNode) -> list[str]:
    parameters = (*function.args.posonlyargs, *function.args.args)
    return [each.arg for each in parameters if each.arg not in ("self", "cls")]


def _position(node: ast.expr | ast.stmt) -> tuple[int, int]:
    return node.lineno, node.col_offset


def _contains(outer: ast.AST, inner: ast.AST) -> bool:
    return any(node is inner for node in ast.walk(outer))


def _bindings_before(use: ast.Name, function: FunctionNode) -> list[ast.stmt]:
    """Return the statements that bind the name before this use, the nearest first."""
    found: list[ast.stmt] = []
    for node in ast.walk(function):
        match node:
            case ast.Assign([target, *_], value) | ast.AnnAssign(target, _, ast.expr() as value):
                pass
            case ast.For(target, value) | ast.With([ast.withitem(value, ast.expr() as target)]):
                pass
            case _:
                continue
        names = (n for n in ast.walk(target) if isinstance(n, ast.Name))
        binds = any(n.id == use.id and isinstance(n.ctx, ast.Store) for n in names)
        if binds and _position(node) < _position(use) and not _contains(value, use):
            found.append(node)
    return sorted(found, key=_position, reverse=True)


def _always_precedes(binding: ast.stmt, use: ast.Name, code: Code) -> bool:
    """Return whether the binding has run whenever the use is reached."""
    if isinstance(binding, ast.For):
        return _contains(binding, use)
    return any(_contains(statement, use) for statement in code.block(binding))


def _is_input(use: ast.Name, function: FunctionNode, code: Code, lines: range) -> bool:
    """Return whether the variable is modified, or may reach the code under test, in these lines."""
    for node in ast.walk(function):
        match node:
            case ast.Nonlocal(names) if use.id in names:
                return True
            case ast.AugAssign(ast.Name(use.id)) if node.lineno in lines:
                return True
            case ast.Name(use.id, ast.Load()) if node is not use and node.lineno in lines:
                if _may_reach_tested_code(node, use, code):
                    return True
    return False


def _live_lines(binding: ast.stmt | None, function: FunctionNode, current_line: int) -> range:
    """Return the lines from a variable's binding to the end of the statement that is running."""
    first = function.lineno
    if binding:
        first = last_line(binding.iter if isinstance(binding, ast.For) else binding) + 1
    around = (s for s in ast.walk(function) if isinstance(s, ast.stmt) and s.lineno <= current_line)
    ends = [last_line(statement) for statement in around if last_line(statement) >= current_line]
    return range(first, min(ends, default=last_line(function)) + 1)


def _may_reach_tested_code(read: ast.expr, use: ast.expr, code: Code) -> bool:
    """Return whether this other reading of a variable may affect the actual value."""
    match code.parent[read], code.parent[use]:
        case ast.Subscript(_, ast.Constant(key)), ast.Subscript(_, ast.Constant(used_key)):
            if key != used_key:
                return False
    child: ast.AST = read
    for parent in code.ancestors(read):
        match parent:
            case ast.Subscript(ctx=ast.Store() | ast.Del()):
                return True
            case ast.Attribute() if not isinstance(code.parent[parent], ast.Call):
                return True
            case ast.Compare() if _contains(parent, use):
                return True
            case ast.Call() if callee_name(parent) not in _READ_ONLY_FUNCTIONS:
                return not _is_same_argument(read, use, code)
            case ast.Call(args=operands) if use in operands[:2] and child in operands[:2]:
                return True
            case ast.Assign([ast.Name(alias)]) if child is read:
                return alias not in used_names(use)
            case ast.stmt():
                return False
        child = parent
    return False


def _is_same_argument(one: ast.expr, other: ast.expr, code: Code) -> bool:
    """Return whether two expressions are passed to the same parameter of the same helper."""

    def slot(node: ast.AST) -> tuple[str, int | str | None] | None:
        match parent := code.parent[node]:
            case ast.Call(args=arguments) if node in arguments:
                return callee_name(parent), arguments.index(node)
            case ast.keyword(name) if isinstance(call := code.parent[parent], ast.Call):
                return callee_name(call), name
        return None

    return slot(one) is not None and slot(one) == slot(other)
