"""Adapts the code around a call of a replacement, whose result differs from the old function's."""

import ast
import posixpath
from collections.abc import Collection, Iterator

from repairer.propose.templates.rewriting import Span
from repairer.upgrades.imports import ImportEditor
from repairer.upgrades.names import FileNames
from repairer.upgrades.porting import result_recipes_for
from repairer.upgrades.recipes import RecipeWriter

VERSION_CLASS = "packaging.version.Version"


def with_adapted_results(names: FileNames, functions: Collection[str]) -> bytes:
    """Return the file after adapting each call of these functions, and the uses of its result."""
    imports = ImportEditor(names)
    spans: list[Span] = []
    for call, function in calls_of(functions, names):
        spans += _adapted_call(function, call, names)
        spans += adapted_uses(function, call, names, imports)
    return names.code.edited(dict.fromkeys([*spans, *imports.spans()]))


def calls_of(functions: Collection[str], names: FileNames) -> Iterator[tuple[ast.Call, str]]:
    for call in (node for node in names.nodes if isinstance(node, ast.Call)):
        if (function := names.qualified(call.func)) and function in functions:
            yield call, function


def adapted_uses(
    function: str, result: ast.expr, names: FileNames, imports: ImportEditor
) -> Iterator[Span]:
    """Yield the edits for the uses of an expression that gives the function's result."""
    writer, recipes = RecipeWriter(names, imports), result_recipes_for(function)
    for use in map(names.code.parent.get, holders(result, names)):
        if isinstance(use, ast.expr):
            yield from next(filter(None, (writer.edits(each, use, None) for each in recipes)), [])


def holders(result: ast.expr, names: FileNames) -> list[ast.expr]:
    """Return the expression, and each read of a variable that holds its value or an item of it."""
    found = [result]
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
        case name, _ if name == VERSION_CLASS:
            if call.args and names.qualified(call.args[0]) == "sys.version":  # It has more words.
                yield Span(*code.span(call.args[0]), f"{code.text(call.args[0])}.split()[0]")
            for use in map(code.parent.get, holders(call, names)):
                for side in (use.left, *use.comparators) if isinstance(use, ast.Compare) else ():
                    if isinstance(side, ast.Constant) and isinstance(side.value, str):
                        yield Span(*code.span(side), f"{code.text(call.func)}({code.text(side)})")
        case "importlib.resources.files", [ast.Name("__name__") as module]:
            # Before Python 3.12 it takes only a package.
            package = posixpath.join(posixpath.dirname(names.path), "__init__.py")
            if package in names.files and package != names.path:
                yield Span(*code.span(module), "__spec__.parent")
