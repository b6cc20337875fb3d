"""Decides which code in a file uses a retired object. A member's class is seldom written down."""

import ast
import re
from collections.abc import Collection, Iterator
from functools import cached_property

from repairer.python.source import FunctionNode, unparse
from repairer.upgrades.faults import CONSTRUCTS, Fault, Kind
from repairer.upgrades.names import FileNames, last_part, root_of, top_level
from repairer.upgrades.replacements import Basis, Replacement

_BUILTIN_MEMBERS = {name for kind in (str, bytes, list, dict, set) for name in dir(kind)}


def mentions(data: bytes, fault: Fault) -> bool:
    """Return whether a file may use the fault's name, which is quicker to tell than parsing it."""
    if fault.kind is Kind.CONSTRUCT:
        return bool(CONSTRUCTS[fault.name].clue.search(data))
    return (fault.word if fault.kind is Kind.KEYWORD else last_part(fault.name)).encode() in data


class Uses:
    """One file's uses of what a replacement is for. `failing` are the lines known to raise."""

    def __init__(self, names: FileNames, replacement: Replacement, failing: Collection[int]):
        self.failing = {node for line in failing for node in names.nodes_at(line)}
        self.uncertain: set[int] = set()  # Lines that may be about another object.
        self._names = names
        self._code = names.code
        self._fault = replacement.fault
        # The classes of a package and of its bundled version do not work together.
        self._includes_guarded = replacement.basis is Basis.BUNDLED

    def must_change(self, node: ast.AST) -> bool:
        """Return whether a use has to change. One that a version check guards must be failing."""
        return self._includes_guarded or node in self.failing or not self._names.is_guarded(node)

    def expressions(self) -> list[ast.expr]:
        """Return the names and the attributes that stand for the object, and have to change."""
        if self._fault.kind is Kind.MEMBER:
            nodes = (node for node in self._names.nodes if isinstance(node, ast.Attribute))
            return [node for node in nodes if self.is_member(node)]
        found = [
            node
            for node in self._names.nodes
            if isinstance(node, ast.Name | ast.Attribute)
            and self._names.qualified(node) == self._fault.name
            and (self.must_change(node) or self._has_failing_import(node))
        ]
        # An assignment to the old name, as in a monkeypatch, would do nothing to the new code.
        self.uncertain.update(node.lineno for node in found if not isinstance(node.ctx, ast.Load))
        return [node for node in found if isinstance(node.ctx, ast.Load)]

    def _has_failing_import(self, use: ast.expr) -> bool:
        """Return whether the use is of an import that fails, so that no guard around it helps."""
        binding = self._names.binding(unparse(root_of(use)), use)
        return binding is not None and binding.alias in self.failing

    def is_member(self, node: ast.Attribute) -> bool:
        """Return whether this is the fault's member. If it only may be, its line is uncertain."""
        if node.attr != last_part(self._fault.name) or not self._fault.classes:
            return False
        if not self.must_change(node):
            return False
        owner = self._names.qualified(node.value)
        if node in self.failing or self._has_the_class(node.value):
            is_old = True
        elif owner and top_level(owner) and last_part(owner) not in self._classes:
            return False  # It belongs to something else that is imported, as `six.iteritems` does.
        else:
            is_old = self._is_distinctive
        if not (is_old and self._code.has_position(node)):
            self.uncertain.add(node.lineno)
            return False
        return True

    @cached_property
    def _classes(self) -> set[str]:
        return set(map(last_part, self._fault.classes))

    @cached_property
    def _is_distinctive(self) -> bool:
        """Whether the name is unlikely to be that of another class's member, as `dict` would be."""
        word, files = last_part(self._fault.name), self._names.files
        is_own = any(self._is_defined_in(path) for path in files if path.endswith(".py"))
        is_compound = bool(re.search(r"[a-z][A-Z_]", word)) or len(word) >= len("tostring")
        return is_compound and not is_own and word not in _BUILTIN_MEMBERS

    def _is_defined_in(self, path: str) -> bool:
        """Return whether a file of the project defines something of the member's name."""
        word = last_part(self._fault.name)
        return bool(re.search(rf"def {word}\b|\b{word} *=[^=]".encode(), self._names.files[path]))

    def _has_the_class(self, value: ast.expr) -> bool:
        """Return whether the code says that the value is of the class that failed."""
        if isinstance(value, ast.Call):
            return self._names_the_class(value.func)
        if not isinstance(value, ast.Name):
            return False
        outer = list(self._code.ancestors(value))
        if value.id == "self":
            owner = next((node for node in outer if isinstance(node, ast.ClassDef)), None)
            if owner is None or self._is_defined_in(self._names.path):  # It may be overridden.
                return False
            return any(map(self._names_the_class, owner.bases))
        scope = next((node for node in outer if isinstance(node, FunctionNode)), self._code.tree)
        stated = list(_stated_classes(value.id, scope, self._names))
        return bool(stated) and all(map(self._names_the_class, stated))

    def _names_the_class(self, node: ast.expr | None) -> bool:
        return getattr(node, "attr", getattr(node, "id", "")) in self._classes


def _stated_classes(name: str, scope: ast.AST, names: FileNames) -> Iterator[ast.expr | None]:
    """Yield the annotation or the called class for each binding of a variable, or else None."""
    for node in ast.walk(scope):
        if isinstance(node, ast.arg) and node.arg == name:
            yield node.annotation
        elif isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store):
            match names.code.parent[node]:
                case ast.AnnAssign(annotation=stated) | ast.Assign(value=ast.Call(stated)):
                    yield stated
                case _:
                    yield None
