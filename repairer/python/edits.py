"""Which functions a change rewrites.

Most candidates change one function. Parsing that function alone, and not its file, is what
lets the guard, the state key and the code swap keep up with the test runs.
"""

import ast
from copy import copy
from dataclasses import dataclass
from functools import lru_cache

from repairer.patch.model import FileChange, Hunk, split_lines
from repairer.python.source import Function, FunctionNode, Source, load_source, parse

_LARGE_FUNCTION_CHARS = 4000  # The tree of such a function may take a megabyte.


@dataclass(frozen=True, eq=False)
class FunctionEdit:
    old: Function
    old_text: str
    new_text: str  # Whole lines, indented as in the file.
    new_node: FunctionNode  # Its line numbers are not the file's.
    new_first_line: int

    @property
    def keeps_head(self) -> bool:
        """Whether the decorators, the signature and the docstring are as they were."""
        return _head(self.new_node) == _head(self.old.node)


@lru_cache(maxsize=8)  # Each entry keeps a whole tree alive.
def _head(node: FunctionNode) -> tuple[str, str | None]:
    bare = copy(node)
    bare.body = []
    return ast.dump(bare), ast.get_docstring(node, clean=False)


def function_edits(original: bytes, change: FileChange) -> tuple[FunctionEdit, ...] | None:
    """The rewritten functions, or None if the change does anything else or does not parse."""
    if change.kind != "edit" or not change.path.endswith(".py"):
        return None
    source = load_source(original)
    if len(source.lines) != len(split_lines(original)):
        return None  # A lone carriage return: Python and git count the lines differently.
    hunks_by_function: dict[Function, list[Hunk]] = {}
    for hunk in change.hunks:
        # An insertion belongs to the line above it, which may be a function's last.
        function = source.function_at(hunk.start + 1 if hunk.removed else hunk.start)
        if function is None or hunk.stop > function.last_line:
            return None
        hunks_by_function.setdefault(function, []).append(hunk)
    edits = []
    shift = 0
    for function, hunks in hunks_by_function.items():
        size = sum(map(len, source.lines[function.first_line - 1 : function.last_line]))
        rewrite = _rewrite_small if size < _LARGE_FUNCTION_CHARS else _rewrite_large
        edit = rewrite(source, function, tuple(hunks), shift)
        if edit is None:
            return None
        edits.append(edit)
        shift += sum(hunk.added - hunk.removed for hunk in hunks)
    return tuple(edits)


def _rewrite(
    source: Source, old: Function, hunks: tuple[Hunk, ...], shift: int
) -> FunctionEdit | None:
    if old.first_line <= 2 and (
        source.encoding != "utf-8" or any("coding" in h.text for h in hunks)
    ):
        return None  # The first two lines may hold a BOM or declare the encoding.
    lines = source.lines[old.first_line - 1 : old.last_line]
    old_text = "".join(lines)
    offset = old.first_line - 1
    try:
        for hunk in reversed(hunks):
            text = hunk.data.decode(source.encoding.removesuffix("-sig"))
            lines[hunk.start - offset : hunk.stop - offset] = [text]
    except UnicodeDecodeError:
        return None
    new_text = "".join(lines)
    if new_text.count("\r") != new_text.count("\r\n"):
        return None
    margin = source.lines[old.node.lineno - 1][: old.node.col_offset]
    node = _only_function(new_text, margin)
    if node is None or node.name != old.node.name:
        return None
    return FunctionEdit(old, old_text, new_text, node, old.first_line + shift)


# Enough are kept for the candidates that wait to be tested, unless their trees would fill memory.
_rewrite_small = lru_cache(maxsize=128)(_rewrite)
_rewrite_large = lru_cache(maxsize=4)(_rewrite)


def _only_function(text: str, margin: str) -> FunctionNode | None:
    # The `pass` makes the parser hold the function to its neighbours' exact indentation.
    module = parse(f"if 1:\n{margin}pass\n{text}" if margin else text)
    if module is None or len(module.body) != 1:
        return None
    (node,) = module.body
    if margin and isinstance(node, ast.If) and len(node.body) == 2 and not node.orelse:
        node = node.body[1]
    return node if isinstance(node, FunctionNode) else None
