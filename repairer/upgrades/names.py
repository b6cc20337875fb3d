"""Resolves the names in a file, through its imports, to the qualified names that they stand for."""

import ast
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from repairer.patch.patch import Files
from repairer.propose.templates.rewriting import load_code
from repairer.propose.templates.scope import BUILTINS
from repairer.python.source import FunctionNode, load_source, unparse

Import = ast.Import | ast.ImportFrom
Reference = ast.Name | ast.Attribute | ast.alias

_VERSION_TEST = re.compile(r"version|hasattr|\bpy_?\d|_py\d|python_?\d", re.IGNORECASE)
_LOOKUP_ERRORS = re.compile(r"ImportError|ModuleNotFoundError|AttributeError|NameError")
_MAX_GUARDED_STATEMENTS = 3  # A longer `try` block is there for other reasons.


@dataclass(frozen=True)
class Binding:
    """A name that an import binds."""

    name: str
    target: str  # What the name stands for. A relative import's starts with its dots.
    statement: Import
    alias: ast.alias


def is_within(name: str, prefix: str) -> bool:
    """Return whether a dotted name is `prefix`, or something inside it."""
    return name == prefix or name.startswith(f"{prefix}.")


def last_part(name: str) -> str:
    return name.rpartition(".")[2]


def top_level(name: str) -> str:
    return name.partition(".")[0]


def root_of(node: ast.expr) -> ast.expr:
    """Return the `a` of `a.b.c`."""
    while isinstance(node, ast.Attribute):
        node = node.value
    return node


class FileNames:
    """The names of one Python file. A file that cannot be parsed has none."""

    def __init__(self, files: Files, path: str) -> None:
        self.files = files
        self.path = path
        self.code = load_code(load_source(files[path]))
        self.nodes = list(self.code.parent)
        self._imports: dict[tuple[ast.AST, str], list[Binding]] = defaultdict(list)
        self._assigned: set[tuple[ast.AST, str]] = set()
        for node in self.nodes:
            if isinstance(node, Import):
                for binding in _bindings(node):
                    self._imports[self._scopes(node)[0], binding.name].append(binding)
            elif name := _assigned_name(node):
                self._assigned.add((self._scopes(node)[0], name))

    def binding(self, name: str, at: ast.AST) -> Binding | None:
        """Return the import that gives the name its meaning at this node, if only one does."""
        for scope in self._scopes(at):
            if imports := self._imports.get((scope, name)):
                first = imports[0]
                # `except ImportError: np = None` leaves the name's meaning as it is.
                is_rebound = (scope, name) in self._assigned and not self.is_guarded(first.alias)
                is_ambiguous = any(each.target != first.target for each in imports)
                return None if is_rebound or is_ambiguous else first
            if (scope, name) in self._assigned:
                return None
        stars = self._imports.get((self.code.tree, "*"), [])
        if len(stars) > 1:
            stars = [each for each in stars if self._may_import(each.statement, name)]
        if len(stars) == 1 and name not in BUILTINS:
            return Binding(
                name, f"{stars[0].target[:-1]}{name}", stars[0].statement, stars[0].alias
            )
        return None

    def visible_bindings(self, at: ast.AST) -> list[Binding]:
        """Return the imports that code at this node can use."""
        scopes = self._scopes(at)
        names = dict.fromkeys(name for scope, name in self._imports if scope in scopes)
        return [binding for name in names if name != "*" and (binding := self.binding(name, at))]

    def is_bound(self, name: str, at: ast.AST) -> bool:
        """Return whether the file gives the name any meaning of its own at this node."""
        keys = [(scope, name) for scope in self._scopes(at)]
        return any(key in self._imports or key in self._assigned for key in keys)

    def target(self, binding: Binding) -> str:
        """Return what is imported, even through a module of the project, such as `compat`."""
        if isinstance(binding.statement, ast.ImportFrom) and (
            path := self.path_of(binding.statement)
        ):
            tree = load_source(self.files[path]).tree
            imports = (node for node in (tree.body if tree else ()) if isinstance(node, Import))
            for other in (each for node in imports for each in _bindings(node)):
                if other.name == binding.alias.name:
                    return other.target
        return binding.target

    def path_of(self, statement: ast.ImportFrom) -> str | None:
        """Return the project's file that the statement imports from, if it is one."""
        return self.path_of_module("." * statement.level + (statement.module or ""))

    def path_of_module(self, module: str) -> str | None:
        """Return the project's file for a module, which may be relative. A final dot is ignored."""
        name = module.lstrip(".")
        level = len(module) - len(name)
        roots = [posixpath.join(self.path, *[".."] * level)] if level else ["", "src"]
        parts = name.split(".") if name else []
        stems = (posixpath.normpath(posixpath.join(root, *parts)) for root in roots)
        paths = (stem + ending for stem in stems for ending in (".py", "/__init__.py"))
        return next((path for path in paths if path in self.files), None)

    def qualified(self, node: ast.AST) -> str | None:
        """Return the qualified name of an imported name, or of an attribute of one."""
        if isinstance(node, ast.alias):
            statement = self.code.parent[node]
            return _module_prefix(statement) + node.name
        if isinstance(node, ast.Attribute):
            owner = self.qualified(node.value)
            return owner and f"{owner}.{node.attr}"
        if isinstance(node, ast.Name) and (binding := self.binding(node.id, node)):
            return self.target(binding)
        match node:
            case ast.Call(ast.Name("__import__"), [ast.Constant(str(module))], []):
                return top_level(module)
        return None

    @cached_property
    def references(self) -> dict[Reference, str]:
        """Each node that has a qualified name, in the order of the source."""
        nodes = [node for node in self.nodes if isinstance(node, Reference)]
        nodes.sort(key=self.code.span)
        return {node: name for node in nodes if (name := self.qualified(node))}

    def nodes_at(self, line: int) -> list[ast.AST]:
        """Return the expressions and import aliases that a traceback's line may mean."""
        found: list[ast.AST] = []
        for node in self.nodes:
            extent = self.code.parent[node] if isinstance(node, ast.alias) else node
            is_placed = isinstance(extent, ast.expr | Import)
            if is_placed and extent.lineno <= line <= extent.end_lineno:  # type: ignore[attr-defined]
                found.append(node)
        return found

    def is_guarded(self, node: ast.AST) -> bool:
        """Return whether the code is a fallback for other versions, or has one."""
        for outer in self.code.ancestors(node):
            if isinstance(outer, ast.If | ast.IfExp) and _VERSION_TEST.search(unparse(outer.test)):
                return True
            if isinstance(outer, ast.Try) and len(outer.body) <= _MAX_GUARDED_STATEMENTS:
                caught = [unparse(each.type) for each in outer.handlers if each.type]
                if isinstance(node, ast.alias) or _LOOKUP_ERRORS.search(" ".join(caught)):
                    return bool(outer.handlers)
        return False

    def is_used_elsewhere(self, binding: Binding) -> bool:
        """Return whether `__all__` or another file takes an imported name from this module."""
        path, files = self.path, self.files
        strings = (node.value for node in self.nodes if isinstance(node, ast.Constant))
        stem = re.escape(path.removesuffix(".py").rpartition("/")[2])
        imported = r" import (\([^)]*|.*)"
        use = re.compile(rf"\b{stem}(\.|{imported}\b){binding.name}\b|\b{stem} import \*".encode())
        others = (files[each] for each in files if each.endswith(".py") and each != path)
        # The module that the name comes from may end like this file's name.
        origin = binding.target.rpartition(".")[0].encode()
        others = (data.replace(origin, b"") if b"." in origin else data for data in others)
        return binding.name in strings or any(map(use.search, others))

    def scope_of(self, node: ast.AST) -> ast.AST:
        """Return the function, the class or the module whose body runs this node."""
        return self._scopes(node)[0]

    def _may_import(self, star: Import, name: str) -> bool:
        """Return whether an `import *` may bind the name. Only the project's own files can tell."""
        path = self.path_of(star) if isinstance(star, ast.ImportFrom) else None
        mention = re.compile(rf"\b{name}\b|import\s*\*".encode())
        return path is None or bool(mention.search(self.files[path]))

    def _scopes(self, node: ast.AST) -> list[ast.AST]:
        """Return the scopes in which a name at this node is looked up, innermost first."""
        scopes: list[ast.AST] = []
        path = [node, *self.code.ancestors(node)]
        for inner, outer in pairwise(path):
            if isinstance(outer, FunctionNode | ast.Lambda):
                body = outer.body if isinstance(outer.body, list) else [outer.body]
                if inner in body or (isinstance(node, ast.arg) and inner is outer.args):
                    scopes.append(outer)
            elif isinstance(outer, ast.ClassDef) and not scopes and inner in outer.body:
                scopes.append(outer)
        return [*scopes, self.code.tree]


def _bindings(statement: Import) -> Iterator[Binding]:
    for alias in statement.names:
        if alias.asname or isinstance(statement, ast.ImportFrom):
            name, target = alias.asname or alias.name, _module_prefix(statement) + alias.name
        else:
            name = target = top_level(alias.name)
        yield Binding(name, target, statement, alias)


def _module_prefix(statement: ast.AST) -> str:
    if not isinstance(statement, ast.ImportFrom):
        return ""
    return "." * statement.level + (f"{statement.module}." if statement.module else "")


def _assigned_name(node: ast.AST) -> str | None:
    match node:
        case ast.Name(name, ast.Store()) | ast.arg(name):
            return name
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() | ast.ExceptHandler():
            return node.name
    return None
