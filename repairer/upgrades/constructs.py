"""Describes a form of code that a newer version refuses, although no name was retired."""

import ast
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import takewhile
from typing import NamedTuple

from repairer.patch.patch import Files
from repairer.propose.templates.rewriting import Code, Span, last_line
from repairer.python.source import FunctionNode, unparse
from repairer.upgrades.imports import ImportEditor
from repairer.upgrades.names import FileNames, last_part
from repairer_sandboxes.messages import Failure

_COMMA = re.compile(r" *, *")
_REST_OF_LINE = re.compile(r" *(#.*)?\r?\n")

Place = tuple[str, int]
"""A path, and a line in that file."""

Finder = Callable[[Failure, Files], Place | None]


class FileEdit(NamedTuple):
    """A file to rewrite, and where it is known to fail."""

    names: FileNames
    imports: ImportEditor
    failure: Failure | None
    failing_lines: Collection[int]
    failing: Collection[ast.AST]  # The expressions on those lines.


class Construct(NamedTuple):
    """One such form of code."""

    find: Finder  # Returns where it is, if the failure is due to it.
    refused_in: str
    clue: re.Pattern[bytes]  # A file without this does not have it.
    remedy: str
    edits: Callable[[FileEdit], Iterator[Span]]
    package: str = ""  # What refuses it, unless that is Python.
    may_be_bug: bool = False  # A mistake gives the same error in any version of that package.


def raised_with(message: str) -> Finder:
    """Find a construct by its error. The pattern's groups `path` and `line` may give the place."""

    def find(failure: Failure, files: Files) -> Place | None:
        if not (failure.frames and (found := re.match(message, failure.message))):
            return None
        last, given = failure.frames[-1], found.groupdict()
        return given.get("path", last.path), int(given.get("line", last.line))

    return find


def after_imports(code: Code, user: ast.AST, definition: str) -> Span | None:
    """Return the edit that adds a definition after the imports that come before its first user."""
    last = last_import(code, user)
    if last is None:
        return None
    lines = ["", "", *definition.replace("    ", code.indent_unit).splitlines()]
    following = code.source.lines[last_line(last) : last_line(last) + 2]
    lines += ["" for line in following if line.strip()]
    at = code.line_start(last_line(last) + 1)
    return Span(at, at, "".join(line + code.source.newline for line in lines))


def last_import(code: Code, before: ast.AST) -> ast.stmt | None:
    """Return the module's last statement before this node that only imports, perhaps in a `try`."""
    found = None
    for statement in takewhile(lambda each: each not in code.ancestors(before), code.tree.body):
        first = statement.body[0] if isinstance(statement, ast.Try | ast.If) else statement
        if isinstance(first, ast.Import | ast.ImportFrom):
            found = statement
    return found


def fixture_decorator(function: FunctionNode) -> ast.expr | None:
    """Return the name that makes this function a pytest fixture, without its arguments."""
    names = (each.func if isinstance(each, ast.Call) else each for each in function.decorator_list)
    return next((each for each in names if last_part(unparse(each)).endswith("fixture")), None)


def without_lines(code: Code, node: ast.expr | ast.stmt) -> Span:
    """Return the edit that removes the lines of a decorator, or of a statement that has its own."""
    return Span(code.line_start(node.lineno), code.line_start(last_line(node) + 1), "")


def with_lines(code: Code, statement: ast.stmt, lines: Iterable[str]) -> Span:
    """Return the edit that puts these lines in place of a statement's, with its indentation."""
    indented = (code.indent(statement) + line if line else "" for line in lines)
    text = "".join(line + code.source.newline for line in indented)
    return without_lines(code, statement)._replace(text=text)


def without_keyword(code: Code, keyword: ast.keyword) -> Span:
    """Return the edit that takes a keyword argument, with its comma, out of a call."""
    text = code.source.text
    start, stop = code.span(keyword)
    following = _COMMA.match(text, stop)
    end = following.end() if following else stop
    line_start = code.line_start(keyword.lineno)
    if not text[line_start:start].strip() and (rest := _REST_OF_LINE.match(text, end)):
        return Span(line_start, rest.end(), "")
    if following and text[end] not in "\r\n#":
        return Span(start, end, "")
    before = text[:start].rstrip()
    is_joined = before.endswith(",") and "#" not in before.rpartition("\n")[2]
    return Span(len(before) - 1, stop, "") if is_joined else Span(start, end, "")


def without_parameter(code: Code, function: FunctionNode, parameter: ast.arg) -> Span:
    """Return the edit that removes a positional parameter with no default, and its comma."""
    start, stop = code.span(parameter)
    position = function.args.args.index(parameter)
    following = re.match(r"\s*,\s*", code.source.text[stop:])
    is_last = parameter is function.args.args[-1]
    if position and is_last:
        return Span(code.span(function.args.args[position - 1])[1], stop, "")
    return Span(start, stop + (following.end() if following else 0), "")
