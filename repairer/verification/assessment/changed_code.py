"""The Python code that a patch adds and removes."""

import ast
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from types import CodeType

from repairer.patch.patch import Files, Patch, differences
from repairer.python.source import (
    FILENAME,
    FunctionNode,
    Source,
    definitions,
    load_source,
    span,
    unparse,
)

_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")
# These do nothing, and the compiler may give them no line event.
_INERT = (ast.Pass, ast.Global, ast.Nonlocal)
_DECLARATIONS = (ast.Import, ast.ImportFrom, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
_REPORTING_CALLS = frozenset({"warn", "debug", "info", "warning", "error", "exception", "critical"})


class ChangedFile:
    """A Python file before and after a patch. A line that is only indented anew is unchanged.

    `supplied` is the file with only those edits that come from an outside source, if it has any.
    """

    def __init__(self, path: str, old: Source, new: Source, supplied: Source | None = None) -> None:
        self.path = path
        self.old = old
        self.new = new
        self.removed_lines: set[int] = set()
        self.added_lines: set[int] = set()
        self.old_lines_at_edits: set[int] = set()  # The removed lines, and those next to an edit.
        shift = 0
        for start, stop, lines in differences(_stripped_lines(old), _stripped_lines(new)):
            self.removed_lines.update(range(start + 1, stop + 1))
            self.old_lines_at_edits.update(range(start, stop + 2))
            self.added_lines.update(range(start + shift + 1, start + shift + len(lines) + 1))
            shift += len(lines) - (stop - start)
        kept_old = (n for n in range(1, len(old.lines) + 1) if n not in self.removed_lines)
        kept_new = (n for n in range(1, len(new.lines) + 1) if n not in self.added_lines)
        self.new_line_by_old = dict(zip(kept_old, kept_new, strict=True))
        self._since_supplied = ChangedFile(path, supplied, new) if supplied else None

    def place(self, line: int) -> str:
        return f"{self.path}:{line}"

    def is_supplied(self, node: ast.expr) -> bool:
        """Return whether this added expression is as an outside source wrote it."""
        later = self._since_supplied
        return later is not None and later.added_lines.isdisjoint(span(node))

    @cached_property
    def added_statements(self) -> list[ast.stmt]:
        """The statements that do something and have a new line, apart from their nested blocks."""
        return [each for each in statements(self.new) if self.added_lines & own_lines(each)]

    @cached_property
    def removed_statements(self) -> list[ast.stmt]:
        return [each for each in statements(self.old) if self.removed_lines & own_lines(each)]

    @cached_property
    def added_expressions(self) -> list[ast.expr]:
        """The expressions that start on a new line, except in annotations and messages."""
        nodes = (node for statement in self.added_statements for node in expressions(statement))
        return [node for node in nodes if node.lineno in self.added_lines]

    @cached_property
    def defined_names(self) -> set[str]:
        """The names whose definition has a new line."""
        return {
            name
            for name, found in definitions(self.new).items()
            if any(not self.added_lines.isdisjoint(each.lines) for each in found)
        }

    @cached_property
    def less_used_names(self) -> set[str]:
        """The variables and attributes that the removed statements use more than the added ones."""
        before, after = (
            Counter(
                node.id if isinstance(node, ast.Name) else node.attr
                for statement in changed
                for node in expressions(statement)
                if isinstance(node, ast.Name | ast.Attribute)
            )
            for changed in (self.removed_statements, self.added_statements)
        )
        return set(before - after)

    def new_returns(self, value: str) -> list[ast.stmt]:
        """Return the added statements that return this literal."""
        returns = (each for each in self.added_statements if isinstance(each, ast.Return))
        return [each for each in returns if unparse(each) == f"return {value}"]

    @cached_property
    def function_names(self) -> set[str]:
        """The names of the functions with a changed line, including nested functions."""
        return {
            node.name
            for source, lines in ((self.old, self.removed_lines), (self.new, self.added_lines))
            for node in ast.walk(source.tree or ast.Pass())
            if isinstance(node, FunctionNode) and not lines.isdisjoint(span(node))
        }

    @cached_property
    def old_function_lines(self) -> set[int]:
        """The lines, in the old file, of the changed functions' bodies."""
        return {
            line
            for function in self.old.functions
            if function.node.name in self.function_names
            for line in range(function.node.body[0].lineno, function.last_line + 1)
        }

    @cached_property
    def compiled_lines(self) -> set[int]:
        """The new lines that have bytecode, or none if this Python cannot compile the file."""
        try:
            codes = [compile(self.new.text, FILENAME, "exec", dont_inherit=True)]
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return set()
        for code in codes:
            codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        return {line for code in codes for _, _, line in code.co_lines() if line}

    @cached_property
    def parent_by_node(self) -> dict[ast.AST, ast.AST]:
        nodes = ast.walk(self.new.tree or ast.Pass())
        return {child: node for node in nodes for child in ast.iter_child_nodes(node)}


def changed_files(patch: Patch, files: Files, supplied: Patch) -> list[ChangedFile]:
    """Return the Python files that the patch adds or edits."""
    sources = {path: Source(data) for path, data in supplied.contents(files).items() if data}
    return [
        ChangedFile(path, load_source(files.get(path, b"")), Source(data), sources.get(path))
        for path, data in patch.contents(files).items()
        if data is not None and path.endswith(".py")
    ]


def statements(source: Source) -> list[ast.stmt]:
    """Return the statements that do something when they run, in the order of their lines."""
    nodes = ast.walk(source.tree or ast.Pass())
    found = [node for node in nodes if isinstance(node, ast.stmt) and not _is_inert(node)]
    return sorted(found, key=lambda node: node.lineno)


def is_declaration(statement: ast.stmt) -> bool:
    return isinstance(statement, _DECLARATIONS)


def own_lines(statement: ast.stmt) -> set[int]:
    """Return the statement's lines, without those of its nested blocks."""
    if not any(hasattr(statement, block) for block in _BLOCKS):
        return set(span(statement))
    if handlers := getattr(statement, "handlers", ()):
        return {statement.lineno, *(each.lineno for each in handlers)}
    ends = [
        getattr(part, "end_lineno", 0) for each in _own_parts(statement) for part in ast.walk(each)
    ]
    return set(range(span(statement).start, max([statement.lineno, *ends]) + 1))


def expressions(statement: ast.stmt) -> Iterator[ast.expr]:
    """Yield the expressions that decide what the statement does, the outer ones first."""
    queue = [] if is_message(statement) else list(_own_parts(statement))
    for node in queue:
        if isinstance(node, ast.expr):
            yield node
        if isinstance(node, ast.JoinedStr):
            queue += (each.value for each in node.values if isinstance(each, ast.FormattedValue))
        elif not isinstance(node, ast.arg):
            queue += ast.iter_child_nodes(node)


def differing_nodes(old: ast.AST, new: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
    """Yield the smallest pairs of nodes in which two statements differ, apart from their blocks."""
    before, after = (
        list(_own_parts(node) if isinstance(node, ast.stmt) else ast.iter_child_nodes(node))
        for node in (old, new)
    )
    if _label(old) == _label(new) and len(before) == len(after):
        for pair in zip(before, after, strict=True):
            yield from differing_nodes(*pair)
    else:
        yield old, new


def _label(node: ast.AST) -> list[object]:
    """Return the node's type, and those of its fields that hold no other node."""
    values = (value for _, value in ast.iter_fields(node))
    return [type(node), *(value for value in values if not isinstance(value, ast.AST | list))]


def _own_parts(statement: ast.stmt) -> Iterator[ast.AST]:
    for name, value in ast.iter_fields(statement):
        if name not in (*_BLOCKS, "annotation", "returns", "msg"):
            parts = value if isinstance(value, list) else [value]
            yield from (part for part in parts if isinstance(part, ast.AST))
    if isinstance(statement, ast.Match):
        yield from (case.pattern for case in statement.cases)


def _is_inert(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Constant()) | ast.AnnAssign(value=None):
            return True
    return isinstance(statement, _INERT)


def is_message(statement: ast.stmt) -> bool:
    """Return whether the statement only logs, warns or raises."""
    match statement:
        case ast.Expr(ast.Call(ast.Name(name) | ast.Attribute(_, name))):
            return name in _REPORTING_CALLS
    return isinstance(statement, ast.Raise)


def _stripped_lines(source: Source) -> list[bytes]:
    return [line.strip().encode(errors="replace") for line in source.lines]
