"""What the rest of the project defines."""

import ast
import re
from collections.abc import Iterator
from functools import cached_property

from repairer.locate.evidence import Evidence
from repairer.propose.templates import kinds
from repairer.propose.templates.clues import Clues
from repairer.propose.templates.code import Code, load_code
from repairer.python.source import FunctionNode, load_source

_MOST_NAMESAKES = 3  # Files parsed in search of one name.
_DEFINITION = re.compile(rb"\b(?:def|class) +(\w+)")


class ProjectIndex:
    """One node's files and evidence."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.clues = Clues(evidence)

    def code(self, path: str) -> Code:
        return load_code(load_source(self.evidence.files[path]))

    @cached_property
    def modules(self) -> list[str]:
        """The editable Python files, those that the tests ran first."""
        evidence = self.evidence
        ran = {path for test in evidence.failing for path in test.lines} | set(evidence.imported)
        paths = [p for p in evidence.files if p.endswith(".py") and evidence.editable(p)]
        return sorted(paths, key=lambda path: (path not in ran, path))

    @cached_property
    def _paths_by_name(self) -> dict[str, list[str]]:
        paths: dict[str, list[str]] = {}
        for path in self.modules:
            for name in set(_DEFINITION.findall(self.evidence.files[path])):
                paths.setdefault(name.decode(), []).append(path)
        return paths

    def signatures(self, name: str, near: str) -> Iterator[ast.arguments]:
        """The parameters of each function or class of this name, looking in `near` first."""
        paths = self._paths_by_name.get(name, [])
        for path in [near] if near in paths else paths[:_MOST_NAMESAKES]:
            source = load_source(self.evidence.files[path])
            for function in source.functions:
                made = function.node.name == "__init__" and function.classes[-1:] == (name,)
                if made or function.node.name == name:
                    yield function.node.args
            for node in source.tree.body if source.tree else ():
                if isinstance(node, ast.ClassDef) and node.name == name:
                    yield _fields(node)

    def members(self, types: kinds.Types) -> list[str]:
        """The attributes of values of these types; those that can be called end in `()`."""
        found: list[str] = []
        for name in sorted(types - kinds.NONE):
            if cls := kinds.CLASSES.get(name):
                found += [f"{m}()" for m in dir(cls) if callable(getattr(cls, m))]
            else:
                found += self.evidence.observations.members_by_type.get(name, ())
        return [member for member in dict.fromkeys(found) if not member.startswith("__")]


def _fields(cls: ast.ClassDef) -> ast.arguments:
    """The parameters that a dataclass or a named tuple makes of its annotations."""
    fields = [node for node in cls.body if isinstance(node, ast.AnnAssign)]
    names = [ast.arg(kinds.dotted(field.target)) for field in fields]
    return ast.arguments([], names, None, [], [], None, [f.value for f in fields if f.value])


def parameters(arguments: ast.arguments) -> list[str]:
    """The named parameters that a caller passes."""
    names = [each.arg for each in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)]
    return names[1:] if names[:1] in (["self"], ["cls"]) else names


def accepts(function: FunctionNode, count: int) -> bool:
    """Whether the function can be called with this many arguments."""
    arguments = function.args
    most = len(parameters(arguments))
    least = most - len(arguments.defaults) - len(arguments.kwonlyargs)
    return least <= count and (count <= most or arguments.vararg is not None)
