"""Finds functions that a library such as numba compiles, and that tracing therefore misses."""

import ast
import re
from functools import lru_cache

from repairer.python.source import Function, Source

_COMPILER = re.compile(r"jit|vectori[sz]e|cfunc|stencil|kernel|torch\.compile|tf\.function")


@lru_cache(maxsize=64)
def compiled_functions(source: Source) -> frozenset[Function]:
    """Return the functions that the file decorates with a compiler, or passes to one."""
    if source.tree is None or not _COMPILER.search(source.text):
        return frozenset()
    names: set[str] = set()
    for node in ast.walk(source.tree):
        if isinstance(node, ast.Call) and _is_compiler(node.func):
            names.update(argument.id for argument in node.args if isinstance(argument, ast.Name))
        elif isinstance(node, ast.ClassDef) and any(map(_is_compiler, node.decorator_list)):
            names.add(node.name)
    return frozenset(
        function
        for function in source.functions
        if not names.isdisjoint(function.classes or [function.node.name])
        or any(map(_is_compiler, function.node.decorator_list))
    )


def _is_compiler(node: ast.expr) -> bool:
    while isinstance(node, ast.Call):  # As in `njit(cache=True)`.
        node = node.func
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    parts.append(getattr(node, "id", ""))
    return bool(_COMPILER.search(".".join(reversed(parts))))
