"""Adapts the code around a call of a replacement, whose result differs from the old function's."""

import ast
import posixpath
import re
from collections.abc import Collection, Iterator

from repairer.propose.templates.rewriting import Span
from repairer.python.source import unparse
from repairer.upgrades.imports import ImportEditor
from repairer.upgrades.names import FileNames
from repairer.upgrades.porting import result_recipes_for
from repairer.upgrades.recipes import RecipeWriter

_VERSION_CLASS = "packaging.version.Version"
_AGAINST_TEXT = re.compile(r"(?<!__)version(\(\))? [<>=!]=? '\d")


def with_adapted_results(names: FileNames, functions: Collection[str]) -> bytes:
    """Return the file after adapting each call of these functions, and the uses of its result."""
    imports = ImportEditor(names)
    spans: list[Span] = []
    writer = RecipeWriter(names, imports)
    for call in (node for node in names.nodes if isinstance(node, ast.Call)):
        if (function := names.qualified(call.func) or "") not in functions:
            continue
        spans += _adapted_call(function, call, names)
        recipes = result_recipes_for(function)
        for use in map(names.code.parent.get, _holders(call, names)):
            if isinstance(use, ast.expr):
                edits = (writer.edits(each, use, None) for each in recipes)
                spans += next(filter(None, edits), [])
    return names.code.edited(dict.fromkeys([*spans, *imports.spans()]))


def unadapted_lines(names: FileNames, functions: Collection[str]) -> list[int]:
    """Return the lines that may use such a result after it has left the function that made it."""
    if _VERSION_CLASS not in functions:
        return []
    comparisons = (node for node in names.nodes if isinstance(node, ast.Compare))
    return [node.lineno for node in comparisons if _AGAINST_TEXT.search(unparse(node))]


def _holders(call: ast.Call, names: FileNames) -> list[ast.expr]:
    """Return the call, and each read of a variable that holds its result or an item of it."""
    found: list[ast.expr] = [call]
    for holder in found:  # The reads that are added below are followed too.
        match names.code.parent[holder]:
            case (
                ast.Assign([ast.Name(variable)])
                | ast.NamedExpr(ast.Name(variable))
                | ast.withitem(_, ast.Name(variable))
                | ast.For(ast.Name(variable))
                | ast.comprehension(ast.Name(variable))
            ):
                found += [
                    node
                    for node in ast.walk(names.scope_of(holder))
                    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
                    if node.id == variable and node not in found
                ]
    return found


def _adapted_call(function: str, call: ast.Call, names: FileNames) -> Iterator[Span]:
    code = names.code
    match function, call.args:
        # Those of distutils could be compared with a string.
        case name, _ if name == _VERSION_CLASS:
            if call.args and names.qualified(call.args[0]) == "sys.version":  # It has more words.
                yield Span(*code.span(call.args[0]), f"{code.text(call.args[0])}.split()[0]")
            for use in map(code.parent.get, _holders(call, names)):
                for side in (use.left, *use.comparators) if isinstance(use, ast.Compare) else ():
                    if isinstance(side, ast.Constant) and isinstance(side.value, str):
                        yield Span(*code.span(side), f"{code.text(call.func)}({code.text(side)})")
        case "importlib.resources.files", [ast.Name("__name__") as module]:
            # Before Python 3.12 it takes only a package.
            package = posixpath.join(posixpath.dirname(names.path), "__init__.py")
            if package in names.files and package != names.path:
                yield Span(*code.span(module), "__spec__.parent")
