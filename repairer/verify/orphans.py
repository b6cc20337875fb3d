"""Names that a patch leaves defined and unused. Their author meant them to do something."""

import ast
from collections.abc import Iterator

from repairer.patch.model import Files, Patch
from repairer.python.source import FunctionNode, Source, load_source


def newly_unused_names(patch: Patch, files: Files) -> Iterator[str]:
    for change in patch.changes:
        if change.kind == "edit" and change.path.endswith(".py"):
            before = load_source(files[change.path])
            after = Source(change.apply(before.data))
            # By sets, since overloads and a property's setter share one name.
            lost = _used(before) - _used(after)
            defined = {name for name, _ in _usage(after)}
            yield from (name for _, name in sorted(lost & defined))


def _used(source: Source) -> set[tuple[str, str]]:
    return {name for name, used in _usage(source) if used}


def _usage(source: Source) -> Iterator[tuple[tuple[str, str], bool]]:
    """Each private function, and each variable by its function, with whether anything reads it."""
    read_in_file = _read(source.tree) if source.tree else set()
    for function in source.functions:
        name, read = function.node.name, _read(function.node)
        if name.startswith("_") and not name.endswith("__"):
            yield ("", name), name in read_in_file
        for variable in sorted(_bound(function.node) - {"self", "cls", "_"}):
            yield (function.qualname, variable), variable in read


def _read(top: ast.AST) -> set[str]:
    return {
        node.id if isinstance(node, ast.Name) else node.attr
        for node in ast.walk(top)
        if isinstance(node, ast.Name | ast.Attribute) and not isinstance(node.ctx, ast.Store)
    }


def _bound(function: FunctionNode) -> set[str]:
    nodes = list(ast.walk(function))
    stored = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    return stored | {node.arg for node in nodes if isinstance(node, ast.arg)}
