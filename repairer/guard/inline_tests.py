"""Tests inside source files: test functions next to the code that they test, and doctests.

The tests are protected, and the rest of the file is not.
"""

import ast
import re
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

from repairer.python.source import FunctionEdit, FunctionNode, Source, definitions, span, used_names
from repairer.text import one_line

_TEST_NAME = re.compile(r"test|Test")
_ASSERTION = re.compile(r"^\s*assert\b|\b(assert\w*|raises|warns|fail)\(")
_HOOK_NAME = re.compile(
    r"pytest(mark|_\w+)|load_tests|(setup|teardown)_?(module|function)", re.IGNORECASE
)
_HELPER_NAME = re.compile(
    r"(^|_)(assert|expected|fake|stub|mock|dummy|fixture|helper|oracle)|^(Fake|Stub|Mock|Dummy)"
)
_TEST_LIBRARIES = frozenset({"pytest", "pytest_asyncio", "unittest", "mock", "hypothesis"})
_DEFINITIONS = FunctionNode | ast.ClassDef
_IMPORTS = ast.Import | ast.ImportFrom
_Documented = ast.Module | ast.ClassDef | FunctionNode

Example = tuple[str, ...]
"""A doctest example: the lines from `>>>` to the end of the expected output, dedented."""

_END_OF_TEXT = re.compile(r"\"\"\"|'''|^\s*```")
_OPENING = re.compile(r"""^\s*[rRuU]?("{3}|'{3})(?=>>>)""")


class InlineTests:
    """Splits a module's top-level statements into test code and the code under test.

    `collected` holds the names of the tests that the runner found. `exported` holds the names that
    other code imports from this module, which are therefore not only for the tests.
    """

    def __init__(
        self, source: Source, collected: Collection[str], exported: Collection[str]
    ) -> None:
        self.source = source
        self._collected, self._exported = collected, exported
        self._body = source.tree.body if source.tree else []
        self._libraries = set(_names_of_test_libraries(self._body))
        self._names_in = {statement: names_in(statement) for statement in self._body}
        self._tests = list(filter(self._is_test, self._body))
        self.statements = self._with_helpers_and_data()
        self.code = [statement for statement in self._body if statement not in self.statements]

    @cached_property
    def lines(self) -> frozenset[int]:
        """The line numbers of the test code."""
        return frozenset(line for statement in self.statements for line in span(statement))

    @cached_property
    def names(self) -> frozenset[str]:
        """The names that the test code defines. The code under test should not use them."""
        own = (s for s in self.statements if not isinstance(s, _IMPORTS))
        return frozenset(name for statement in own for name in names_set_by(statement))

    @cached_property
    def subjects(self) -> frozenset[str]:
        """The functions and classes under test; empty if the module has no tests."""
        return frozenset(s.name for s in self.code if isinstance(s, _DEFINITIONS) and self._tests)

    def is_named_by_a_test(self, name: str) -> bool:
        """Return whether a test's name contains this one, as `test_parse_url` does `parse`."""
        word = _letters(name)
        titles = (node for test in self._tests for node in ast.walk(test))
        return any(word in _letters(t.name)[4:] for t in titles if isinstance(t, _DEFINITIONS))

    def test_statements_in(self, new: Source) -> list[ast.stmt]:
        """Return the patched module's statements that are tests, or bind a name that they use."""
        code_names = {name for statement in self.code for name in names_set_by(statement)}
        # These include built-ins, such as an `abs` that the patch might replace.
        needed = self.names.union(*map(names_in, self.statements)) - code_names
        body = new.tree.body if new.tree else []
        return [
            statement
            for statement in body
            if self._is_test(statement) or not needed.isdisjoint(names_set_by(statement))
        ]

    def newly_used(self, old: Iterable[ast.AST], new: Iterable[ast.AST]) -> list[str]:
        """Return the test code's names that the `new` code under test uses and `old` does not."""
        before, after = (frozenset[str]().union(*map(names_in, nodes)) for nodes in (old, new))
        return sorted((after - before) & self.names)

    def may_be_affected_by(self, edit: FunctionEdit) -> bool:
        """Return False if the edit only changes a product function's body, using no test code."""
        if edit.old.first_line in self.lines or not edit.keeps_head:
            return True
        return bool(self.newly_used([edit.old.node], [edit.new_node]))

    def _is_test(self, statement: ast.stmt) -> bool:
        """Return whether the runner itself uses the statement: a test, fixture, hook or mark."""
        if isinstance(statement, _IMPORTS):
            return False
        for name in names_set_by(statement):
            is_definition = not isinstance(statement, ast.Assign | ast.AnnAssign)
            if name in self._collected or _HOOK_NAME.fullmatch(name):
                return True
            if is_definition and _TEST_NAME.match(name):
                return True
        if isinstance(statement, _DEFINITIONS):
            header = [*statement.decorator_list, *getattr(statement, "bases", ())]
            return any(not self._libraries.isdisjoint(names_in(part)) for part in header)
        return False

    def _with_helpers_and_data(self) -> list[ast.stmt]:
        """Return the tests and the statements that only they use, in source order."""
        found = set(self._tests)
        while more := self._used_only_by(found):
            found.update(more)
        return [statement for statement in self._body if statement in found]

    def _used_only_by(self, test_code: set[ast.stmt]) -> list[ast.stmt]:
        used_by_tests = frozenset[str]().union(*(self._names_in[s] for s in test_code))
        others = [statement for statement in self._body if statement not in test_code]
        used_by_code = set(self._exported)
        for statement in others:
            used_by_code |= self._names_in[statement] - names_set_by(statement)
        only_for_tests = used_by_tests - used_by_code
        return [
            statement
            for statement in others
            if (names := names_set_by(statement)) and names <= only_for_tests
            if not isinstance(statement, _DEFINITIONS) or self._is_helper(statement)
        ]

    def _is_helper(self, definition: FunctionNode | ast.ClassDef) -> bool:
        """Return whether a definition that only tests use is a helper, not code under test."""
        if not self._libraries.isdisjoint(names_in(definition)):
            return True
        if self.is_named_by_a_test(definition.name):
            return False
        nodes = list(ast.walk(definition))
        only_asserts = any(isinstance(node, ast.Assert) for node in nodes) and not any(
            isinstance(node, ast.Return) and node.value for node in nodes
        )
        return bool(
            only_asserts
            or definition.name.startswith("_")
            or _HELPER_NAME.search(definition.name)
            or definition.lineno > self._tests[0].lineno
        )


def asserting_lines(source: Source) -> frozenset[int]:
    """Return the lines of a test file's tests, its asserting helpers, and the data they use."""
    lines = {number for number, line in enumerate(source.lines, 1) if _ASSERTION.search(line)}
    names: set[str] = set()
    for function in source.functions:
        if _TEST_NAME.match(function.node.name) or not lines.isdisjoint(span(function.node)):
            lines.update(span(function.node))
            names.update(used_names(function.node))
    for name in names:
        for definition in definitions(source).get(name, ()):
            if isinstance(definition.node, ast.Assign | ast.AnnAssign):
                lines.update(definition.lines)
    return frozenset(lines)


def names_in(node: ast.AST) -> frozenset[str]:
    """Return the module-level names that the code may read or change."""
    if isinstance(node, ast.ClassDef):
        return frozenset[str]().union(*map(names_in, ast.iter_child_nodes(node)))
    found = frozenset(each.id for each in ast.walk(node) if isinstance(each, ast.Name))
    if isinstance(node, FunctionNode):
        return (found - _bound_within(node)).union(*map(names_in, node.decorator_list))
    return found


def names_set_by(statement: ast.stmt) -> frozenset[str]:
    """Return the names that a top-level statement binds, or whose values it changes."""
    found = set()
    pending: list[ast.AST] = [statement]
    for node in pending:
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                found.add(node.name)
            case ast.alias():
                found.add(node.asname or node.name.partition(".")[0])
            case ast.Name(name, ast.Store() | ast.Del()):
                found.add(name)
            case ast.Subscript(ast.Name(name), _, ast.Store() | ast.Del()):
                found.add(name)
            case ast.Attribute(ast.Name(name), _, ast.Store() | ast.Del()):
                found.add(name)
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name)))):  # As in `CASES.append(...)`.
                found.add(name)
            case _ if not isinstance(node, ast.comprehension | ast.Lambda):
                pending += ast.iter_child_nodes(node)
    return frozenset(found)


def _bound_within(function: FunctionNode) -> set[str]:
    nodes = list(ast.walk(function))
    bound = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    bound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    return bound - {name for node in nodes if isinstance(node, ast.Global) for name in node.names}


def _names_of_test_libraries(body: list[ast.stmt]) -> Iterator[str]:
    for node in (node for statement in body for node in ast.walk(statement)):
        if isinstance(node, _IMPORTS):
            for alias in node.names:
                module = getattr(node, "module", None) or alias.name
                if module.partition(".")[0] in _TEST_LIBRARIES:
                    yield alias.asname or alias.name.partition(".")[0]


def _letters(name: str) -> str:
    return name.replace("_", "").lower()


# Doctests.


def examples_in(text: str) -> list[Example]:
    """Return the doctest examples in any text, even in source code that does not parse."""
    if ">>>" not in text:
        return []
    examples: list[list[str]] = []
    indent = None
    for raw in text.expandtabs().split("\n"):
        line, *closed = _END_OF_TEXT.split(_OPENING.sub("", raw).rstrip(), maxsplit=1)
        if line.lstrip().startswith(">>>"):
            indent = len(line) - len(line.lstrip())
            examples.append([])
            line = _OPENING.sub("", raw).rstrip().removesuffix('"""').removesuffix("'''")
            closed = []
        if not line.strip():
            indent = None
        elif indent is not None:
            examples[-1].append(line[:indent].strip() + line[indent:])
        if closed:
            indent = None
    return [tuple(example) for example in examples]


def _docstring_examples(root: ast.AST) -> dict[str, list[Example]]:
    """Return the examples in each docstring that doctest collects, by its owner's name."""
    found: dict[str, list[Example]] = {}
    for name, node in docstring_owners(root):
        found.setdefault(name, []).extend(examples_in(ast.get_docstring(node) or ""))
    return found


def lost_example(old_tree: ast.AST, new_tree: ast.AST) -> str | None:
    """Return the first line of the first doctest example that was changed or removed.

    New examples may only follow the old ones, because an example can rebind what a later one calls.
    """
    before, after = _docstring_examples(old_tree), _docstring_examples(new_tree)
    renamed = [examples for name, examples in after.items() if name not in before]
    for name, old in before.items():
        successors = [after[name]] if name in after else renamed
        if old and not any(new[: len(old)] == old for new in successors):
            return _first_difference(old, after.get(name, []))
    return None


def lost_example_in_text(before: Source, after: Source) -> str | None:
    """Return `lost_example` for prose or unparsable code, where new examples may go anywhere."""
    remaining = iter(examples_in(after.text))
    lost = next((old for old in examples_in(before.text) if old not in remaining), None)
    return one_line(lost[0]) if lost else None


def _first_difference(old: list[Example], new: list[Example]) -> str:
    return one_line(next(e for i, e in enumerate(old) if new[i : i + 1] != [e])[0])


def docstring_owners(root: ast.AST) -> Iterator[tuple[str, _Documented]]:
    """Yield the module, classes and functions whose docstrings doctest reads, with their names."""
    return _owners([root], "")


def _owners(nodes: Iterable[ast.AST], prefix: str) -> Iterator[tuple[str, _Documented]]:
    for node in nodes:
        if isinstance(node, FunctionNode):
            yield prefix + node.name, node
        elif isinstance(node, ast.ClassDef):
            yield prefix + node.name, node
            yield from _owners(node.body, f"{prefix}{node.name}.")
        elif not isinstance(node, ast.expr):
            if isinstance(node, ast.Module):
                yield "", node
            yield from _owners(ast.iter_child_nodes(node), prefix)
