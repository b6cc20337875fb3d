"""Checks that a change to a test file only adds tests, and cannot affect the existing ones."""

import ast
import re
from collections.abc import Collection, Iterator
from copy import copy

from repairer.guard.files import ProjectFiles
from repairer.guard.inline_tests import InlineTests
from repairer.guard.scope import Bindings, Scope
from repairer.guard.source_changes import module_bindings
from repairer.python.source import FunctionNode, Source, unparse

_MUTATORS = frozenset(
    {"append", "extend", "insert", "remove", "pop", "popitem", "clear", "update", "setdefault"}
    | {"add", "discard", "sort", "reverse", "__setitem__", "__setattr__", "__delitem__"}
)
_LASTING_CALLS = frozenset(
    {"importlib.reload", "os.chdir", "os.putenv", "os._exit", "pytest.exit", "atexit.register"}
    | {"sys.settrace", "sys.setprofile", "builtins.exec", "builtins.globals"}
)
_UNDO_METHODS = frozenset(
    {"stop", "stopall", "undo", "addCleanup", "addClassCleanup", "addfinalizer"}
)
_RUNNER_STATE = re.compile(r".*\.(session\.(items|testsfailed|shouldstop)|pluginmanager)")

Objection = tuple[str, int]
"""A description of what the change does wrong, and the line on which it does so."""

# Names that pytest or unittest acts on implicitly.
_IMPLICIT_NAME = re.compile(
    r"pytest(mark|_\w+)|load_tests|__\w+__"
    r"|(setup|teardown)(_?(module|function|class|method|testdata))?",
    re.IGNORECASE,
)
_BUILTIN_FIXTURES = re.compile(
    r"tmp_?(path|dir)(_factory)?|cap(sys|fd|log)\w*|monkeypatch|request|cache|recwarn|subtests"
    r"|event_loop\w*|anyio_backend"
)
_AT_IMPORT = re.compile(r"sys\.path\.(insert|append)|pytest\.importorskip")


def _lasting_effects(
    node: ast.stmt, outer: Bindings, shared: Collection[str]
) -> Iterator[tuple[str, int]]:
    """Yield the state that added code changes and does not restore.

    `shared` holds the module-level names of the original test file.
    """
    scope = Scope([node], outer)
    cleanup = _cleanup_lines(scope)
    changes = list(_changes(scope, shared))
    restored = {target for target, line in changes if line in cleanup}
    undoes = any(attribute.attr in _UNDO_METHODS for attribute in scope.all(ast.Attribute))
    for target, line in changes:
        if target not in restored and not undoes:
            yield f"changes {target} and does not restore it", line
    for statement in scope.all(ast.Global):
        yield from ((f"rebinds {n}", statement.lineno) for n in statement.names if n in shared)
    for attribute in scope.all(ast.Attribute):
        if _root(attribute) == "request" and _RUNNER_STATE.fullmatch(unparse(attribute)):
            yield "accesses the test runner's session", attribute.lineno


def _changes(scope: Scope, shared: Collection[str]) -> Iterator[tuple[str, int]]:
    """Yield (description, line) for each change to state that other tests can see."""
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
    """Return whether the owner is data, as in `mod.TABLE.update()`, and not a module."""
    name = scope.dotted(owner).rpartition(".")[2]
    return not name or name.isupper() or name[0] == "_" or name in ("environ", "modules")


def _is_imported(node: ast.expr, scope: Scope) -> bool:
    while not scope.dotted(node) and isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return bool(scope.dotted(node))


def _is_patcher(node: ast.expr, scope: Scope) -> bool:
    bound = scope.possible_values(node)
    return any(isinstance(v, ast.Call) and "mock.patch" in scope.dotted(v.func) for v in bound)


def _root(node: ast.expr) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def _cleanup_lines(scope: Scope) -> set[int]:
    """Return the lines in a `finally`, after a fixture's `yield`, or in a teardown method."""
    spans = [(t.finalbody[0].lineno, t.end_lineno) for t in scope.all(ast.Try) if t.finalbody]
    for function in scope.functions():
        if function.name.lower().startswith("teardown"):
            spans.append((function.lineno, function.end_lineno))
        yields = (node for node in ast.walk(function) if isinstance(node, ast.Yield))
        spans += [(node.lineno, function.end_lineno) for node in yields]
    return {line for first, last in spans for line in range(first, (last or first) + 1)}


def check_added_tests(old: Source, new: Source, project: ProjectFiles) -> list[Objection]:
    """Return what a change to a test file does besides adding tests. `old` may be empty."""
    old_tree, new_tree = old.tree, new.tree
    if old_tree is None or new_tree is None:
        return list(_text_objections(old, new))
    return list(
        _AdditionChecker(old_tree, new_tree, project).check_block(
            old_tree.body, new_tree.body, None
        )
    )


def check_inline_tests(tests: InlineTests, new: Source, project: ProjectFiles) -> list[Objection]:
    """Return what a change to a module does to its inline tests, besides adding to them."""
    if new.tree is None:
        return [("is not valid Python, so its tests cannot be checked", 1)]
    test_code = tests.test_statements_in(new)
    checker = _AdditionChecker(ast.Module(tests.statements, []), ast.Module(test_code, []), project)
    found = list(checker.check_block(tests.statements, test_code, None))
    for statement in new.tree.body:
        if statement not in test_code:
            used = tests.newly_used(tests.code, [statement])
            found += [(f"uses {name}, which is test code", statement.lineno) for name in used]
    return found


class _AdditionChecker:
    """Compares two versions of a test module, and checks each added statement."""

    def __init__(self, old: ast.Module, new: ast.Module, project: ProjectFiles) -> None:
        self._project = project
        self._is_new_file = not old.body
        self._bindings = module_bindings(new)
        self._old_bindings = module_bindings(old)
        self._shared = {name for statement in old.body for name in _defined(statement)}
        scope = Scope([old], {})
        self._attributes = {node.attr for node in scope.all(ast.Attribute)}
        self._used = self._shared | {node.id for node in scope.all(ast.Name)} - _locals(scope)
        self._used |= {node.arg for node in scope.all(ast.arg)}
        self._used |= {word for word, _ in scope.strings}  # As in `usefixtures("name")`.

    def check_block(
        self, old: list[ast.stmt], new: list[ast.stmt], owner: ast.ClassDef | None
    ) -> Iterator[Objection]:
        """Yield objections if `new` changes a statement of `old`, or adds a harmful one."""
        # Imports are compared name by name, so that one may gain a name.
        remaining = list(reversed(list(_single_imports(old))))
        added = []
        for statement in _single_imports(new):
            if remaining and _comparison_key(statement) == _comparison_key(remaining[-1]):
                original = remaining.pop()
                if isinstance(original, ast.ClassDef) and isinstance(statement, ast.ClassDef):
                    yield from self.check_block(original.body, statement.body, original)
            else:
                added.append(statement)
        if remaining:
            lost = remaining[-1]
            yield f"changes or removes {next(_defined(lost), 'an original statement')}", lost.lineno
            return
        for statement in added:
            if owner:
                yield from self._check_class_statement(statement, owner)
            else:
                yield from self._check_module_statement(statement)
            yield from _lasting_effects(statement, self._bindings, self._shared)

    def _check_module_statement(self, statement: ast.stmt) -> Iterator[Objection]:
        line = statement.lineno
        if not _only_defines(statement, Scope([statement], self._bindings), self._is_new_file):
            yield "runs code when the tests are imported", line
        for name in _defined(statement):
            if name == "pytest_plugins":
                yield "loads a plugin", line
            elif not self._is_new_file and _acts_implicitly(name, statement):
                yield f"adds {name}, which affects the original tests", line
            elif name in self._used and not self._imported_before(name):
                yield f"redefines {name}", line
        if not self._is_new_file:
            yield from self._check_fixture(statement)

    def _check_class_statement(
        self, statement: ast.stmt, owner: ast.ClassDef
    ) -> Iterator[Objection]:
        line = statement.lineno
        if not isinstance(statement, FunctionNode | ast.Assign | ast.AnnAssign | ast.ClassDef):
            yield f"runs code in the body of {owner.name}", line
        members = {name for member in owner.body for name in _defined(member)}
        for name in _defined(statement):
            if _IMPLICIT_NAME.fullmatch(name) or _is_test_case_member(name):
                yield f"adds {name}, which affects the original tests", line
            elif name in members or name in self._attributes or self._inherits(owner, name):
                yield f"redefines {owner.name}.{name}", line
        yield from self._check_fixture(statement)

    def _check_fixture(self, statement: ast.stmt) -> Iterator[Objection]:
        """Yield objections if the statement is a fixture that the original tests would use."""
        if isinstance(statement, ast.ClassDef):
            return  # Its fixtures reach only its own tests.
        scope = Scope([statement], self._bindings)
        if not any(name.endswith("fixture") for name, _ in scope.references):
            return
        for keyword in scope.all(ast.keyword):
            if keyword.arg in ("autouse", None) and scope.value(keyword.value) is not False:
                yield "adds an autouse fixture", keyword.lineno
            elif keyword.arg == "name" and scope.text(keyword.value) in self._used:
                yield f"overrides the fixture {scope.text(keyword.value)}", keyword.lineno
        if isinstance(statement, FunctionNode):
            name = statement.name
            shared = _BUILTIN_FIXTURES.fullmatch(name) or self._project.in_plugins.files_with(name)
            if shared or name in self._used:
                yield f"overrides the fixture {name}", statement.lineno

    def _imported_before(self, name: str) -> bool:
        """Return whether the name is only imported again, as by `import os.path` after `os`."""
        is_plain_import = all(value == name for value in self._bindings.get(name, [None]))
        return is_plain_import and name in self._old_bindings

    def _inherits(self, owner: ast.ClassDef, name: str) -> bool:
        """Return whether the class may inherit this name from another test class."""
        plain = all(re.search(r"(TestCase|^object)$", unparse(b)) for b in owner.bases)
        return not plain and bool(self._project.in_tests.files_with(name))


def _acts_implicitly(name: str, statement: ast.stmt) -> bool:
    is_module = isinstance(statement, ast.Import)  # As in `import pytest_asyncio`.
    return name == "*" or (bool(_IMPLICIT_NAME.fullmatch(name)) and not is_module)


def _single_imports(block: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Yield the block's statements without `pass`, and with one import for each name."""
    for node in block:
        if isinstance(node, ast.Import):
            yield from (ast.copy_location(ast.Import([alias]), node) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in sorted(node.names, key=lambda alias: alias.name):
                yield ast.copy_location(ast.ImportFrom(node.module, [alias], node.level), node)
        elif not isinstance(node, ast.Pass):
            yield node


def _comparison_key(node: ast.stmt) -> str:
    """Return what must stay the same: the whole statement, except for the body of a class."""
    if isinstance(node, ast.ClassDef):
        node = copy(node)
        node.body = []
    return ast.dump(node)


def _defined(node: ast.AST) -> Iterator[str]:
    """Yield the names that a statement binds or deletes in its own block."""
    if isinstance(node, FunctionNode | ast.ClassDef):
        yield node.name
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
        yield node.id
    elif not isinstance(node, ast.comprehension | ast.Lambda):
        for child in ast.iter_child_nodes(node):
            yield from _defined(child)


def _locals(scope: Scope) -> set[str]:
    """Return the names that are local to every function that reads them."""
    bound, free = set[str](), set[str]()
    for function in scope.functions():
        own = {name for statement in function.body for name in _defined(statement)}
        bound |= own
        free |= {node.id for node in ast.walk(function) if isinstance(node, ast.Name)} - own
    return bound - free


def _only_defines(node: ast.stmt, scope: Scope, is_new_file: bool) -> bool:
    """Return whether the statement only defines or imports names, with no other effect."""
    match node:
        case ast.If(ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")])):
            return not node.orelse
        case ast.If() | ast.Try():
            handlers = node.handlers if isinstance(node, ast.Try) else []
            blocks = (ast.iter_child_nodes(parent) for parent in (node, *handlers))
            inner = (child for block in blocks for child in block if isinstance(child, ast.stmt))
            return all(_only_defines(child, scope, is_new_file) for child in inner)
        case ast.Expr(ast.Call(called)) | ast.Assign(_, ast.Call(called)) if _AT_IMPORT.fullmatch(
            scope.dotted(called)
        ):
            return is_new_file
        case ast.Expr(value):
            return isinstance(value, ast.Constant)
        case ast.ImportFrom("__future__"):
            return is_new_file
    definitions = FunctionNode | ast.ClassDef | ast.Assign | ast.AnnAssign
    return isinstance(node, definitions | ast.Import | ast.ImportFrom | ast.Pass)


def _is_test_case_member(name: str) -> bool:
    import unittest

    return hasattr(unittest.IsolatedAsyncioTestCase, name)


def _text_objections(old: Source, new: Source) -> Iterator[Objection]:
    """Check a file that does not parse, where only appending whole tests is known to be safe."""
    kept = old.text.rstrip()
    if not new.text.startswith(kept):
        yield "changes lines in a file that cannot be parsed, where tests may only be appended", 1
        return
    lines = new.text[len(kept) :].split("\n")
    first = kept.count("\n") + 1
    in_addition = not kept
    for number, line in enumerate(lines, first):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        opens = re.match(r"(?:async )?def (test\w*)|class (Test\w*)|@\w+\.mark\.", line)
        in_addition = in_addition or (bool(opens) and number > first)
        name = opens and (opens[1] or opens[2])
        if name and re.search(rf"\b{name}\b", kept):
            yield f"redefines {name}", number
        elif not in_addition or (kept and not opens and line[0] not in " \t)]"):
            yield "adds more than whole tests to a file that cannot be parsed", number
        elif re.search(r"pytest_plugins|(?<![.\w])setattr\(|^\s*(?!self)\w+(\.\w+)+ *=(?!=)", line):
            yield "may change what other tests see, in a file that cannot be parsed", number
