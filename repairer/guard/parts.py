"""Splits a file of tests into named parts, so that two versions can be compared part by part."""

import ast
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property, lru_cache

from repairer.guard.assertions import Assertion, assertions_in, called_name, doctest_assertion
from repairer.guard.inline_tests import docstring_owners, examples_in
from repairer.python.source import (
    Definition,
    FunctionNode,
    Source,
    definitions,
    docstring,
    unparse,
)

DOCTEST = ">>>"  # Begins the name of a docstring's examples, which is otherwise its owner's.

_SKIP = re.compile(r"skip(if|If|Unless|Test)?|SkipTest|xfail|expectedFailure|importorskip|__test__")
_WORD = re.compile(r"\w+")
_LITERAL = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|\b\d[\w.]*""")


@dataclass(frozen=True, eq=False)
class Part:
    """A test, a helper, a fixture, a constant, an import or the examples of one docstring."""

    name: str  # With its classes, as in `TestShop.test_limit`.
    line: int
    nodes: Sequence[ast.AST] = ()  # Without its name and its docstring.
    assertions: Sequence[Assertion] = ()
    tables: Sequence[ast.expr] = ()  # What it is parametrized with, or loops over.
    skips: Sequence[str] = ()  # What may skip it, from its class and module too.
    is_function: bool = False

    @cached_property
    def code(self) -> str:
        """Its code without comments, in a standard layout."""
        pieces = map(unparse, self.nodes) if self.nodes else (a.code for a in self.assertions)
        return "\n".join(pieces)

    @cached_property
    def words(self) -> frozenset[str]:
        """The names that it may use, including those of fixtures and those in strings."""
        return frozenset(_WORD.findall(self.code))

    @cached_property
    def literals(self) -> frozenset[str]:
        """The strings and numbers in its code."""
        return frozenset(_LITERAL.findall(self.code))

    @cached_property
    def inputs(self) -> frozenset[str]:
        """The strings and numbers that it does not merely expect."""
        expected = " ".join(f"{each.expected} {each.pattern}" for each in self.assertions)
        return frozenset(Counter(_LITERAL.findall(self.code)) - Counter(_LITERAL.findall(expected)))

    @cached_property
    def cases(self) -> list[str]:
        """The rows of its tables, where they are written out."""
        return [unparse(row) for table in self.tables for row in getattr(table, "elts", ())]

    @property
    def is_import(self) -> bool:
        first = self.nodes[0] if self.nodes and not self.is_function else None
        return isinstance(first, ast.Import | ast.ImportFrom)

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]


@lru_cache(maxsize=64)
def parts_of(source: Source) -> dict[str, Part]:
    """Return the parts by name. A file that is not Python has only its doctest examples."""
    if source.tree is None:
        return {part.name: part for part in _doctest("", source.text, 1)}
    by_name = definitions(source)
    helpers = {
        name
        for name, found in by_name.items()
        if isinstance(node := found[-1].node, FunctionNode) and assertions_in(node.body)
    }
    module_skips = _skips(source.tree.body)
    parts = []
    for name, found in by_name.items():
        for definition in found:  # A later one replaces an earlier one, as it does in Python.
            qualified = ".".join([*(owner.name for owner in definition.classes), name])
            node = definition.node
            if isinstance(node, FunctionNode):
                parts.append(_function(qualified, definition, by_name, helpers, module_skips))
            else:
                parts.append(Part(qualified, node.lineno, _other_nodes(name, node)))
    for name, owner in docstring_owners(source.tree):
        line = 1 if isinstance(owner, ast.Module) else docstring(owner).start
        parts += _doctest(name, ast.get_docstring(owner, clean=False) or "", line)
    return {part.name: part for part in parts}


def _function(
    name: str,
    definition: Definition,
    by_name: dict[str, list[Definition]],
    helpers: set[str],
    module_skips: list[str],
) -> Part:
    node = definition.node
    assert isinstance(node, FunctionNode)
    body = node.body[1:] if ast.get_docstring(node) else node.body
    skips = [*module_skips, *_skips([*node.decorator_list, *body])]
    for owner in definition.classes:
        skips += _skips([*owner.decorator_list, *owner.body])
    nodes = (*node.decorator_list, *(ast.Name(each.arg) for each in node.args.args), *body)
    tables = list(_tables(node, by_name))
    return Part(name, node.lineno, nodes, assertions_in(body, helpers), tables, skips, True)


def _other_nodes(name: str, node: ast.stmt) -> list[ast.AST]:
    """Return what defines the name: a class's heading, one name of an import, or an assignment."""
    if isinstance(node, ast.ClassDef):
        return [*node.decorator_list, *node.bases]
    if isinstance(node, ast.Import | ast.ImportFrom):
        own = [alias for alias in node.names if (alias.asname or alias.name).split(".")[0] == name]
        node = copy(node)
        node.names = own
    return [node]


def _skips(nodes: Sequence[ast.AST]) -> list[str]:
    """Return the names of the marks and calls that skip, apart from those in definitions."""
    own = (node for node in nodes if not isinstance(node, FunctionNode | ast.ClassDef))
    names = (
        getattr(part, "attr", "") or getattr(part, "id", "")
        for node in own
        for part in ast.walk(node)
    )
    return list(filter(_SKIP.fullmatch, names))


def _tables(function: FunctionNode, by_name: dict[str, list[Definition]]) -> Iterator[ast.expr]:
    for node in ast.walk(function):
        if isinstance(node, ast.For):
            table = node.iter
        elif isinstance(node, ast.Call) and called_name(node) == "parametrize" and node.args[1:]:
            table = node.args[1]
        else:
            continue
        if isinstance(table, ast.Name) and table.id in by_name:
            table = getattr(by_name[table.id][-1].node, "value", table)
        yield table


def _doctest(owner: str, text: str, first_line: int) -> Iterator[Part]:
    examples = examples_in(text)
    if not examples:
        return
    numbered = enumerate(text.split("\n"), first_line)
    lines = [number for number, line in numbered if line.lstrip().startswith(">>>")]
    pairs = zip(examples, lines, strict=False)
    assertions = [doctest_assertion(example, line) for example, line in pairs]
    skips = re.findall(r"\+SKIP", text)
    yield Part(DOCTEST + owner, first_line, assertions=assertions, skips=skips)
