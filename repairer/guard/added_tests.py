"""Checks that a change to a test file only adds tests, and leaves the others alone."""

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
_UNDOERS = frozenset({"stop", "stopall", "undo", "addCleanup", "addClassCleanup", "addfinalizer"})
_RUNNER_STATE = re.compile(r".*\.(session\.(items|testsfailed|shouldstop)|pluginmanager)")

Objection = tuple[str, int]
"""What the change does, and on which line."""

# Names that pytest or unittest acts on without being asked to.
_MAGIC = re.compile(
    r"pytest(mark|_\w+)|load_tests|__\w+__"
    r"|(setup|teardown)(_?(module|function|class|method|testdata))?",
    re.IGNORECASE,
)
_BUILTIN_FIXTURES = re.compile(
    r"tmp_?(path|dir)(_factory)?|cap(sys|fd|log)\w*|monkeypatch|request|cache|recwarn|subtests"
    r"|event_loop\w*|anyio_backend"
)
_AT_IMPORT = re.compile(r"sys\.path\.(insert|append)|pytest\.importorskip")


# Rules for added test code whose effects would outlast it.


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


# Whether a change to a test file only adds tests, leaving the originals as they were.


def objections(old: Source, new: Source, layout: ProjectFiles) -> list[Objection]:
    """`old` is empty for a new file."""
    old_tree, new_tree = old.tree, new.tree
    if old_tree is None or new_tree is None:
        return list(_text_objections(old, new))
    return list(_Addition(old_tree, new_tree, layout).in_block(old_tree.body, new_tree.body, None))


def inline_objections(tests: InlineTests, new: Source, layout: ProjectFiles) -> list[Objection]:
    """Returns what a patched module does to the tests that stand in it, beside adding to them."""
    if new.tree is None:
        return [("is not valid Python, so its tests cannot be checked", 1)]
    test_code = tests.counterparts(new)
    addition = _Addition(ast.Module(tests.statements, []), ast.Module(test_code, []), layout)
    found = list(addition.in_block(tests.statements, test_code, None))
    for statement in new.tree.body:
        if statement not in test_code:
            used = tests.newly_used(tests.code, [statement])
            found += [(f"uses {name}, which is test code", statement.lineno) for name in used]
    return found


class _Addition:
    def __init__(self, old: ast.Module, new: ast.Module, layout: ProjectFiles) -> None:
        self._layout = layout
        self._is_new_file = not old.body
        self._bindings = module_bindings(new)
        self._old_bindings = module_bindings(old)
        self._shared = {name for statement in old.body for name in _defined(statement)}
        scope = Scope([old], {})
        self._attributes = {node.attr for node in scope.all(ast.Attribute)}
        self._used = self._shared | {node.id for node in scope.all(ast.Name)} - _locals(scope)
        self._used |= {node.arg for node in scope.all(ast.arg)}
        self._used |= {word for word, _ in scope.strings}  # As in `usefixtures("name")`.

    def in_block(
        self, old: list[ast.stmt], new: list[ast.stmt], owner: ast.ClassDef | None
    ) -> Iterator[Objection]:
        # Imports are compared name by name, so that one may gain a name.
        remaining = list(reversed(list(_single_imports(old))))
        added = []
        for statement in _single_imports(new):
            if remaining and _head(statement) == _head(remaining[-1]):
                original = remaining.pop()
                if isinstance(original, ast.ClassDef) and isinstance(statement, ast.ClassDef):
                    yield from self.in_block(original.body, statement.body, original)
            else:
                added.append(statement)
        if remaining:
            lost = remaining[-1]
            yield f"changes or removes {next(_defined(lost), 'an original statement')}", lost.lineno
            return
        for statement in added:
            yield from self._in_class(statement, owner) if owner else self._in_module(statement)
            yield from lasting_effects(statement, self._bindings, self._shared)

    def _in_module(self, statement: ast.stmt) -> Iterator[Objection]:
        line = statement.lineno
        if not _only_defines(statement, Scope([statement], self._bindings), self._is_new_file):
            yield "runs code when the tests are imported", line
        for name in _defined(statement):
            if name == "pytest_plugins":
                yield "loads a plugin", line
            elif not self._is_new_file and _acts_unasked(name, statement):
                yield f"adds {name}, which acts on the original tests", line
            elif name in self._used and not self._imported_before(name):
                yield f"redefines {name}", line
        if not self._is_new_file:
            yield from self._as_fixture(statement)

    def _in_class(self, statement: ast.stmt, owner: ast.ClassDef) -> Iterator[Objection]:
        line = statement.lineno
        if not isinstance(statement, FunctionNode | ast.Assign | ast.AnnAssign | ast.ClassDef):
            yield f"runs code in the body of {owner.name}", line
        members = {name for member in owner.body for name in _defined(member)}
        for name in _defined(statement):
            if _MAGIC.fullmatch(name) or _is_test_case_member(name):
                yield f"adds {name}, which acts on the original tests", line
            elif name in members or name in self._attributes or self._inherits(owner, name):
                yield f"redefines {owner.name}.{name}", line
        yield from self._as_fixture(statement)

    def _as_fixture(self, statement: ast.stmt) -> Iterator[Objection]:
        if isinstance(statement, ast.ClassDef):
            return  # Its fixtures reach only its own tests.
        scope = Scope([statement], self._bindings)
        names = list(_defined(statement))
        if not any(name.endswith("fixture") for name, _ in scope.references):
            return
        for keyword in scope.all(ast.keyword):
            if keyword.arg in ("autouse", None) and scope.value(keyword.value) is not False:
                yield "adds an autouse fixture", keyword.lineno
            elif keyword.arg == "name" and scope.text(keyword.value) in self._used:
                yield f"overrides the fixture {scope.text(keyword.value)}", keyword.lineno
        for name in names if isinstance(statement, FunctionNode) else ():
            shared = _BUILTIN_FIXTURES.fullmatch(name) or self._layout.in_plugins.holders(name)
            if shared or name in self._used:
                yield f"overrides the fixture {name}", statement.lineno

    def _imported_before(self, name: str) -> bool:
        """As when `import os.path` joins `import os`."""
        return all(value == name for value in self._bindings.get(name, [None])) and (
            name in self._old_bindings
        )

    def _inherits(self, owner: ast.ClassDef, name: str) -> bool:
        plain = all(re.search(r"(TestCase|^object)$", unparse(b)) for b in owner.bases)
        return not plain and bool(self._layout.in_tests.holders(name))


def _acts_unasked(name: str, statement: ast.stmt) -> bool:
    is_module = isinstance(statement, ast.Import)  # As in `import pytest_asyncio`.
    return name == "*" or (bool(_MAGIC.fullmatch(name)) and not is_module)


def _single_imports(block: list[ast.stmt]) -> Iterator[ast.stmt]:
    for node in block:
        if isinstance(node, ast.Import):
            yield from (ast.copy_location(ast.Import([alias]), node) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in sorted(node.names, key=lambda alias: alias.name):
                yield ast.copy_location(ast.ImportFrom(node.module, [alias], node.level), node)
        elif not isinstance(node, ast.Pass):
            yield node


def _head(node: ast.stmt) -> str:
    """What must stay the same: all of a statement, but for the body of a class."""
    if isinstance(node, ast.ClassDef):
        node = copy(node)
        node.body = []
    return ast.dump(node)


def _defined(node: ast.AST) -> Iterator[str]:
    """The names that a statement binds or deletes in its own block."""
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
    """Names that every function which reads them binds for itself."""
    bound, free = set[str](), set[str]()
    for function in scope.functions():
        own = {name for statement in function.body for name in _defined(statement)}
        bound |= own
        free |= {node.id for node in ast.walk(function) if isinstance(node, ast.Name)} - own
    return bound - free


def _only_defines(node: ast.stmt, scope: Scope, is_new_file: bool) -> bool:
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
    """Without a tree, only whole tests at the end of the file can be told to be harmless."""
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
