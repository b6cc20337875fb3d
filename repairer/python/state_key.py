"""A name for the code that a patch gives, whatever its layout and comments."""

import ast
import hashlib
from contextlib import suppress
from functools import lru_cache
from typing import Any

from repairer.patch.model import FileChange, Files, Patch
from repairer.python.edits import function_edits
from repairer.python.source import FunctionNode, Source, load_source

_UNDUMPABLE = (RecursionError, ValueError)  # Very deep code; an integer too long to print.


def ast_hash(patch: Patch, files: Files) -> str:
    """Equal for two patches exactly when they give the same code."""
    parts = []
    for change in patch.changes:
        original = files.get(change.path, b"")
        if (key := _file_key(original, change)) is not None:
            parts.append((change.path, change.kind, key))
    return _digest(repr(parts).encode())


def _file_key(original: bytes, change: FileChange) -> str | None:
    """None if the file's code stays as it was."""
    if not change.path.endswith(".py") or change.kind == "delete":
        return _digest(change.apply(original))
    before = _original_parts(original)
    after = _edited_parts(original, change) or _parts(Source(change.apply(original)))
    if change.kind == "edit" and list(after.values()) == list(before.values()):
        return None
    return _digest("".join(after.values()).encode())


def _edited_parts(original: bytes, change: FileChange) -> dict[int, str] | None:
    """The parts after a change within functions, without parsing the whole file."""
    with suppress(*_UNDUMPABLE):
        if (edits := function_edits(original, change)) is not None:
            return _original_parts(original) | {e.old.first_line: _code(e.new_node) for e in edits}
    return None


@lru_cache(maxsize=64)
def _original_parts(original: bytes) -> dict[int, str]:
    return _parts(load_source(original))


def _parts(source: Source) -> dict[int, str]:
    """A digest for each function by its first line, after one for all that is around them."""
    with suppress(*_UNDUMPABLE):
        if source.tree is not None:
            # Python may refuse a misencoded file that we can parse, so mending that is a change.
            around = _digest(repr((source.misencoded, _without_functions(source.tree))).encode())
            return {0: around} | {f.first_line: _code(f.node) for f in source.functions}
    return {0: _digest(source.data)}


def _without_functions(value: Any) -> object:
    if isinstance(value, FunctionNode):
        return "def"
    if isinstance(value, ast.AST):
        return type(value).__name__, [_without_functions(v) for _, v in ast.iter_fields(value)]
    return [_without_functions(item) for item in value] if isinstance(value, list) else value


def _code(node: ast.AST) -> str:
    """Breadth first and with each list's length, which is exact and far quicker than `ast.dump`."""
    parts: list[object] = []
    waiting: list[object] = [node]
    for value in waiting:
        if isinstance(value, ast.AST):
            parts.append([type(value).__name__])
            waiting += [getattr(value, name, None) for name in value._fields]
        elif isinstance(value, list):
            parts.append([len(value)])
            waiting += value
        else:
            parts.append(value)
    return _digest(repr(parts).encode())


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()
