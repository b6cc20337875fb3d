"""Arguments whose meaning NumPy 2 changed. Ruff's rules cover only the names that it removed."""

import ast
import re
from collections.abc import Iterator

from repairer.propose.templates.rewriting import OR, Span
from repairer.python.source import unparse
from repairer.upgrades.constructs import Construct, FileEdit, raised_with, without_keyword
from repairer.upgrades.names import root_of

_OF_ASARRAY = {"copy", "dtype", "like", "order"}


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


NUMPY_CONSTRUCTS = {
    "`array` with `copy=False` where a copy is needed": Construct(
        raised_with("Unable to avoid copy while creating an array"),
        "2.0",
        re.compile(rb"copy *="),
        "`asarray`, or `copy=None`",
        _copies_where_needed,
        package="numpy",
    ),
}
