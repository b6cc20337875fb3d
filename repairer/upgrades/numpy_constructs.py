"""Arguments that NumPy 2 treats differently. Ruff's rules cover only the names that it removed."""

import ast
import re
from collections.abc import Iterator

from repairer.propose.templates.rewriting import OR, Span
from repairer.python.source import unparse
from repairer.upgrades.constructs import Construct, FileEdit, raised_with, without_keyword
from repairer.upgrades.names import root_of
from repairer.upgrades.recipes import Recipe, RecipeWriter

_OF_ASARRAY = {"copy", "dtype", "like", "order"}
_NO_SCALAR = "only 0-dimensional arrays can be converted|Conversion of an array with ndim > 0"
_CONVERTERS = re.compile(r"float|int|complex|math\.(?!fsum|prod)\w+")
_NO_ARRAYS = ast.Constant | ast.GeneratorExp | ast.Starred | ast.Tuple
_INTEGER = re.compile(r"-?\d+|np\.u?int\d+\(-?\d+\)")
_CROSS = Recipe(
    "numpy.cross",
    """
    def _cross_2d(a, b):
        a, b = numpy.asarray(a), numpy.asarray(b)
        return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
    """,
)


def _copies_where_needed(edit: FileEdit) -> Iterator[Span]:
    """Allow the copy that `copy=False` used to make if it could not be avoided."""
    names, code = edit.names, edit.names.code
    for call in (node for node in names.nodes if isinstance(node, ast.Call)):
        passed = {each.arg: each for each in call.keywords}
        if names.qualified(call.func) != "numpy.array" or "copy" not in passed:
            continue
        copy, value = passed["copy"], unparse(passed["copy"].value)
        if value == "True" or value.endswith("None") or not code.has_position(call):
            continue
        like = names.binding(unparse(root_of(call.func)), call)
        if value != "False":
            yield Span(*code.span(copy), f"copy={code.operand(copy.value, OR)} or None")
        elif passed.keys() <= _OF_ASARRAY and (
            text := edit.imports.spell("numpy.asarray", "numpy", call, like)
        ):
            yield from (Span(*code.span(call.func), text), without_keyword(code, copy))
        else:
            yield Span(*code.span(copy.value), "None")


def _squeezed(edit: FileEdit) -> Iterator[Span]:
    """Drop the axes of what the failing line converts to a number, or stores as one element."""
    code = edit.names.code
    shown = edit.failure.frames[-1].values if edit.failure and edit.failure.frames else {}
    values: list[ast.expr] = []
    for node in edit.failing:
        match node, code.parent[node]:
            case ast.Call(callee, [value], []), _:
                if _CONVERTERS.fullmatch(edit.names.qualified(callee) or unparse(callee)):
                    values.append(value)
            case ast.Subscript(_, index, ast.Store()), ast.Assign() | ast.AugAssign() as statement:
                parts = map(unparse, index.elts if isinstance(index, ast.Tuple) else [index])
                if all(_INTEGER.fullmatch(shown.get(each, each)) for each in parts):
                    values.append(statement.value)
    for value in values:
        has_inner = any(each is not value and each in ast.walk(value) for each in values)
        is_array = shown.get(unparse(value), "array").startswith(("array", "matrix"))
        if (
            has_inner
            or not is_array
            or isinstance(value, _NO_ARRAYS)
            or "squeeze(" in unparse(value)
        ):
            continue
        if squeeze := edit.imports.spell_member("numpy.squeeze", value):
            yield Span(*code.span(value), f"{squeeze}({code.text(value)})")


def _planar_cross_products(edit: FileEdit) -> Iterator[Span]:
    """Compute the one component that `cross` gave for vectors in a plane."""
    writer = RecipeWriter(edit.names, edit.imports)
    for node in edit.names.nodes:
        match node:
            case ast.Call(callee, [_, _], []) if node in edit.failing:
                yield from writer.call_instead(_CROSS, callee)


def _with_an_axis(edit: FileEdit) -> Iterator[Span]:
    code = edit.names.code
    for node in edit.names.nodes:
        match node:
            case ast.Call(_, [ast.Starred()]):
                continue
            case ast.Call(callee, [value], []) if node in edit.failing:
                is_search = edit.names.qualified(callee) in ("numpy.nonzero", "numpy.where")
                if is_search and (name := edit.imports.spell_member("numpy.atleast_1d", node)):
                    yield Span(*code.span(value), f"{name}({code.text(value)})")


NUMPY_CONSTRUCTS = {
    "`nonzero` of a scalar": Construct(
        raised_with("Calling nonzero on 0d arrays is"),
        "2.1",
        re.compile(rb"nonzero|where"),
        "that of an array",
        _with_an_axis,
        package="numpy",
    ),
    "an array of one element as a number": Construct(
        raised_with(f"(?s)(setting an array element .*)?({_NO_SCALAR})"),
        "2.4",
        re.compile(b""),
        "that array without its axes",
        _squeezed,
        package="numpy",
        may_be_bug=True,
    ),
    "`cross` of vectors with two components": Construct(
        raised_with(r"Both input arrays must be .*3-dimensional vectors, but they are 2 and 2"),
        "2.5",
        re.compile(rb"cross"),
        "a function of the project's own",
        _planar_cross_products,
        package="numpy",
    ),
    "`array` with `copy=False` where a copy is needed": Construct(
        raised_with("Unable to avoid copy while creating an array"),
        "2.0",
        re.compile(rb"copy *="),
        "`asarray`, or `copy=None`",
        _copies_where_needed,
        package="numpy",
    ),
}
