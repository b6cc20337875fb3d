"""Where a Python file defines each name, and which names a stretch of it uses."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from repairer.python.source import FunctionNode, Source


@dataclass(frozen=True, eq=False)
class Definition:
    """A function, class, assignment or import that is not inside a function."""

    node: ast.stmt
    classes: tuple[ast.ClassDef, ...]

    @property
    def lines(self) -> range:
        return span(self.node)


@lru_cache(maxsize=64)
def definitions(source: Source) -> dict[str, list[Definition]]:
    by_name: dict[str, list[Definition]] = {}
    for definition in _walk(source.tree, ()) if source.tree else ():
        for name in bound_names(definition.node):
            by_name.setdefault(name, []).append(definition)
    return by_name


def bound_names(node: ast.stmt) -> list[str]:
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return [node.name]
        case ast.Import() | ast.ImportFrom():
            return [(alias.asname or alias.name).partition(".")[0] for alias in node.names]
        case ast.Assign(targets=targets):
            pass
        case ast.AnnAssign() | ast.AugAssign():
            targets = [node.target]
        case _:
            targets = []
    parts = (part for target in targets for part in ast.walk(target))
    return [p.id for p in parts if isinstance(p, ast.Name) and isinstance(p.ctx, ast.Store)]


def used_names(tree: ast.AST) -> list[str]:
    """Variables and attributes, each once."""
    nodes = (node for node in ast.walk(tree) if isinstance(node, ast.Name | ast.Attribute))
    return list(dict.fromkeys(n.id if isinstance(n, ast.Name) else n.attr for n in nodes))


def span(node: ast.stmt) -> range:
    """Its lines, counted from 1, decorators included."""
    first = min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])
    return range(first, (node.end_lineno or node.lineno) + 1)


def heading(node: FunctionNode | ast.ClassDef) -> range:
    """The decorators and the signature."""
    return range(span(node).start, max(node.lineno + 1, span(node.body[0]).start))


def docstring(node: FunctionNode | ast.ClassDef) -> range:
    return span(node.body[0]) if ast.get_docstring(node, clean=False) else range(0)


def class_headings(source: Source, line: int) -> set[int]:
    """The `class` lines that say where a line belongs."""
    return {node.lineno for node in _classes(source) if line in span(node)}


@lru_cache(maxsize=64)
def _classes(source: Source) -> list[ast.ClassDef]:
    nodes = (definition.node for each in definitions(source).values() for definition in each)
    return [node for node in nodes if isinstance(node, ast.ClassDef)]


def _walk(parent: ast.AST, classes: tuple[ast.ClassDef, ...]) -> Iterator[Definition]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.stmt):
            yield Definition(node, classes)
        if isinstance(node, ast.ClassDef):
            yield from _walk(node, (*classes, node))
        elif not isinstance(node, ast.expr | FunctionNode):
            yield from _walk(node, classes)
