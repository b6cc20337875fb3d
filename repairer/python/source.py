"""Python source: parsing, definitions, changed functions and the AST hash."""

import ast
import hashlib
import io
import re
import tokenize
import warnings
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from repairer.patch.patch import FileChange, Files, Hunk, Patch, split_lines
from repairer.python.newer_syntax import in_older_syntax, parse_newer
from repairer.python.splice import Splice
from repairer_sandboxes.parsing import parse_module

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef

# Not str.splitlines, which also breaks at form feeds and Unicode separators.
LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")

_LARGE_FUNCTION_CHARS = 12_000  # The tree of such a function takes up to half a megabyte.
_UNDUMPABLE = (RecursionError, ValueError)  # Very deep code; an integer too long to print.
_LABEL_BY_NODE_CLASS = {
    kind: repr([kind.__name__])
    for kind in vars(ast).values()
    if isinstance(kind, type) and issubclass(kind, ast.AST)
}

# Code under repair often causes syntax warnings. They are filtered by file name, because
# `warnings.catch_warnings` is not thread-safe.
FILENAME = "<under repair>"

_COMPILER = re.compile(r"jit|vectori[sz]e|cfunc|stencil|kernel|torch\.compile|tf\.function")


warnings.filterwarnings("ignore", module=FILENAME)


@dataclass(frozen=True, eq=False)
class Function:
    """A function or method that is not inside another function."""

    node: FunctionNode
    classes: tuple[str, ...]
    first_line: int  # Decorators included; counted from 1.
    last_line: int

    @property
    def qualname(self) -> str:
        return ".".join((*self.classes, self.node.name))


class Source:
    """A Python file as bytes, text and tree. Any bytes can be decoded and encoded back.

    Instances are shared through `load_source`, so never modify the tree.
    """

    def __init__(self, data: bytes) -> None:
        self.data = data
        declared = _declared_encoding(data)
        self.misencoded = declared is None
        self.encoding = declared or "latin-1"  # Any bytes survive a round trip in Latin-1.
        self.text = data.decode(self.encoding)

    def encode(self, text: str) -> bytes:
        """Encode edited text like this file, including any BOM. Raises UnicodeEncodeError."""
        return text.encode(self.encoding)

    @cached_property
    def lines(self) -> list[str]:
        """Lines as Python counts them, with their endings."""
        return LINE.findall(self.text)

    @cached_property
    def newline(self) -> str:
        """The line ending that the file uses most."""
        return "\r\n" if self.text.count("\r\n") * 2 > self.text.count("\n") else "\n"

    @cached_property
    def tree(self) -> ast.Module | None:
        """The syntax tree; None if the file is invalid or uses syntax that we do not know."""
        return parse(self.text)

    @cached_property
    def functions(self) -> tuple[Function, ...]:
        """The functions and methods, excluding those nested in other functions."""
        return tuple(_functions(self.tree, ())) if self.tree else ()

    def function_at(self, line: int) -> Function | None:
        """Return the outermost function that contains the line, if any."""
        return next((f for f in self.functions if f.first_line <= line <= f.last_line), None)


@lru_cache(maxsize=64)
def load_source(data: bytes) -> Source:
    """Return the cached `Source` for these bytes."""
    return Source(data)


def parse(text: str) -> ast.Module | None:
    """Return the tree, even for syntax newer than the running Python; None if it is invalid."""
    try:
        return parse_newer(text, _parse_natively)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def without_newer_syntax(text: str) -> str:
    """Return the text with newer syntax overwritten, so that only real errors fail to compile."""
    try:
        return in_older_syntax(text, _parse_natively)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return text


def unparse(node: ast.AST) -> str:
    """Return the node as code, or `...` if the running Python cannot write it.

    Before 3.12 it cannot write a backslash inside an f-string's field.
    """
    try:
        return ast.unparse(node)
    except ValueError:
        return "..."


def _parse_natively(text: str) -> ast.Module:
    return parse_module(text, FILENAME)


def _declared_encoding(data: bytes) -> str | None:
    """Return the file's encoding, or None if its bytes do not survive a round trip in it."""
    try:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
        if data.decode(encoding).encode(encoding) == data:
            return encoding
    except (SyntaxError, UnicodeError, LookupError):
        pass
    return None


def _functions(parent: ast.AST, classes: tuple[str, ...]) -> Iterator[Function]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, FunctionNode):
            first = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
            yield Function(node, classes, first, node.end_lineno or node.lineno)
        elif isinstance(node, ast.ClassDef):
            yield from _functions(node, (*classes, node.name))
        elif not isinstance(node, ast.expr):
            yield from _functions(node, classes)


# Changed functions.


@dataclass(frozen=True, eq=False)
class FunctionEdit:
    """One function before and after a change."""

    old: Function
    old_text: str
    new_text: str  # Whole lines, indented as in the file.
    new_node: FunctionNode  # Its line numbers mean nothing.
    new_first_line: int

    def new_node_with_lines(self) -> FunctionNode:
        """Parse the new function again, with the line numbers that it has in the new file."""
        def_line = LINE.findall(self.old_text)[self.old.node.lineno - self.old.first_line]
        node = _only_function(self.new_text, def_line[: self.old.node.col_offset])
        assert node
        return ast.increment_lineno(node, self.new_first_line - span(node).start)

    @property
    def keeps_head(self) -> bool:
        """Whether the decorators, the signature and the docstring are unchanged."""
        return _head(self.new_node) == _head(self.old.node)


@lru_cache(maxsize=8)  # Each entry keeps a whole tree alive.
def _head(node: FunctionNode) -> tuple[str, str | None]:
    bare = copy(node)
    bare.body = []
    return ast.dump(bare), ast.get_docstring(node, clean=False)


@dataclass(frozen=True)
class ChangedFunctions:
    """The functions that a change to one file touches."""

    hunks_by_function: dict[Function, list[Hunk]]  # Each hunk is under the function it starts in.
    has_other_edits: bool  # Some hunk does not lie wholly within a function.


def changed_functions(source: Source, change: FileChange) -> ChangedFunctions:
    """Return the functions of `source` that the change edits."""
    hunks_by_function: dict[Function, list[Hunk]] = {}
    has_other_edits = False
    for hunk in change.hunks:
        # An insertion belongs to the line above it, which may be a function's last.
        function = source.function_at(hunk.start + 1 if hunk.removed else hunk.start)
        if function is not None:
            hunks_by_function.setdefault(function, []).append(hunk)
        if function is None or hunk.stop > function.last_line:
            has_other_edits = True
    return ChangedFunctions(hunks_by_function, has_other_edits)


def function_edits(original: bytes, change: FileChange) -> tuple[FunctionEdit, ...] | None:
    """Return the rewritten functions; None if the change does anything else or does not parse.

    Most candidates change one statement. Parsing only that, and not its file, lets the guard, the
    AST hash and the code swap keep up with the test runs.
    """
    if change.kind != "edit" or not change.path.endswith(".py"):
        return None
    source = load_source(original)
    if len(source.lines) != len(split_lines(original)):
        return None  # A lone carriage return: Python and git count the lines differently.
    changed = changed_functions(source, change)
    if changed.has_other_edits:
        return None
    edits = []
    shift = 0
    for function, hunks in changed.hunks_by_function.items():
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
    """Apply hunks to one function and parse it alone; None if the whole file must be parsed.

    `shift` is the number of lines that earlier hunks added to the file.
    """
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
    start, stop = hunks[0].start, hunks[-1].stop
    written = "".join(lines[start - offset : len(lines) - (old.last_line - stop)])
    margin = source.lines[old.node.lineno - 1][: old.node.col_offset]
    node = Splice(source.lines, start, stop, written, parse).apply(old.node)
    node = node or _only_function(new_text, margin)
    if node is None or node.name != old.node.name:
        return None
    return FunctionEdit(old, old_text, new_text, node, old.first_line + shift)


# Cache enough for the candidates waiting to be tested, unless their trees would fill memory.
_rewrite_small = lru_cache(maxsize=128)(_rewrite)
_rewrite_large = lru_cache(maxsize=4)(_rewrite)


def _only_function(text: str, margin: str) -> FunctionNode | None:
    """Parse text that should be exactly one function, indented by `margin`."""
    # The `pass` makes the parser require the same indentation as the function's neighbours.
    module = parse(f"if 1:\n{margin}pass\n{text}" if margin else text)
    if module is None or len(module.body) != 1:
        return None
    (node,) = module.body
    if margin and isinstance(node, ast.If) and len(node.body) == 2 and not node.orelse:
        node = node.body[1]
    return node if isinstance(node, FunctionNode) else None


# The AST hash.


def ast_hash(patch: Patch, files: Files) -> str:
    """Return a hash of the code that the patch produces, ignoring layout and comments."""
    parts = []
    for change in patch.changes:
        original = files.get(change.path, b"")
        if (key := _file_hash(original, change)) is not None:
            parts.append((change.path, change.kind, key))
    return _digest(repr(parts).encode())


@lru_cache(maxsize=256)  # For the batches that are hashed ahead of the search.
def _file_hash(original: bytes, change: FileChange) -> str | None:
    """Return a hash of the changed file, or None if its code is unchanged."""
    if not change.path.endswith(".py") or change.kind == "delete":
        return _digest(change.apply(original))
    before = _original_parts(original)
    after = _edited_parts(original, change) or _parts(Source(change.apply(original)))
    if change.kind == "edit" and list(after.values()) == list(before.values()):
        return None
    return _digest("".join(after.values()).encode())


def _edited_parts(original: bytes, change: FileChange) -> dict[int, str] | None:
    """Return `_parts` for a change within functions, without parsing the whole file."""
    with suppress(*_UNDUMPABLE):
        if (edits := function_edits(original, change)) is not None:
            return _original_parts(original) | {
                e.old.first_line: _node_digest(e.new_node) for e in edits
            }
    return None


@lru_cache(maxsize=64)
def _original_parts(original: bytes) -> dict[int, str]:
    return _parts(load_source(original))


def _parts(source: Source) -> dict[int, str]:
    """Return a digest of each function by its first line, and of all other code under key 0."""
    with suppress(*_UNDUMPABLE):
        if source.tree is not None:
            # Python may reject a misencoded file that we can parse, so fixing that is a change.
            around = _digest(repr((source.misencoded, _without_functions(source.tree))).encode())
            return {0: around} | {f.first_line: _node_digest(f.node) for f in source.functions}
    return {0: _digest(source.data)}


def _without_functions(value: Any) -> object:
    if isinstance(value, FunctionNode):
        return "def"
    if isinstance(value, ast.AST):
        return type(value).__name__, [_without_functions(v) for _, v in ast.iter_fields(value)]
    return [_without_functions(item) for item in value] if isinstance(value, list) else value


def _node_digest(node: ast.AST) -> str:
    """Return a digest of the tree.

    A breadth-first walk that records each list's length is exact, and far quicker than `ast.dump`.
    Records store the result and a resumed run compares with it, so the format must not change.
    """
    parts: list[str] = []
    queue: list[Any] = [node]
    for value in queue:
        kind = type(value)
        if label := _LABEL_BY_NODE_CLASS.get(kind):
            parts.append(label)
            for name in value._fields:  # `parse_newer` adds fields to single nodes.
                queue.append(getattr(value, name, None))
        elif kind is list:
            parts.append(f"[{len(value)}]")
            queue += value
        else:
            parts.append(repr(value))
    return _digest(f"[{', '.join(parts)}]".encode())


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()


# Definitions and uses of names.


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
    """Return the file's definitions, by the names that they bind."""
    if source.tree is None:
        return {}
    by_name: dict[str, list[Definition]] = {}
    for definition in _walk(source.tree, ()):
        for name in bound_names(definition.node):
            by_name.setdefault(name, []).append(definition)
    return by_name


def bound_names(node: ast.stmt) -> list[str]:
    """Return the names that a definition, import or assignment binds."""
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
    """Return the variable and attribute names in the tree, each once."""
    nodes = (node for node in ast.walk(tree) if isinstance(node, ast.Name | ast.Attribute))
    return list(dict.fromkeys(n.id if isinstance(n, ast.Name) else n.attr for n in nodes))


def span(node: ast.stmt | ast.expr) -> range:
    """Return the node's line numbers, counted from 1 and including its decorators."""
    first = min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])
    return range(first, (node.end_lineno or node.lineno) + 1)


def heading(node: FunctionNode | ast.ClassDef) -> range:
    """Return the line numbers of the decorators and the signature."""
    return range(span(node).start, max(node.lineno + 1, span(node.body[0]).start))


def docstring(node: FunctionNode | ast.ClassDef) -> range:
    """Return the line numbers of the docstring; empty if there is none."""
    return span(node.body[0]) if ast.get_docstring(node, clean=False) else range(0)


def class_headings(source: Source, line: int) -> set[int]:
    """Return the line numbers of the `class` statements that enclose the line."""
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
