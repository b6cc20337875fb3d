"""Arguments that a newer pandas refuses, or warns of, for their value."""

import ast
import re
from collections.abc import Iterator

from repairer.propose.templates.rewriting import Span
from repairer.python.source import unparse
from repairer.upgrades.constructs import Construct, FileEdit, raised_with
from repairer.upgrades.names import last_part

_RENAMED_FREQUENCY = re.compile(
    r"(?s).*?(?:Invalid frequency: |')(?P<old>[A-Za-z-]+)"
    r"(?:\. Did you mean |' is (?:deprecated and will be removed in a future version,"
    r"|no longer supported for offsets\.) [Pp]lease use ')(?P<new>[A-Za-z-]+)"
)
_FILL_METHODS = {"ffill": "ffill", "pad": "ffill", "bfill": "bfill", "backfill": "bfill"}


def _new_frequencies(edit: FileEdit) -> Iterator[Span]:
    """Respell the alias in each call of a function that the failing lines call.

    Other functions keep theirs, since `period_range` still takes the `M` that `date_range` refuses.
    """
    renamed = edit.failure and _RENAMED_FREQUENCY.match(edit.failure.message)
    if not (edit.failure and renamed):
        return
    code = edit.names.code
    callees = set(re.findall(r"(\w+)\(", " ".join(each.source for each in edit.failure.frames)))
    alias = re.compile(rf"""(['"]\d*){re.escape(renamed["old"])}((-[A-Z]{{3}})?['"])""")
    for call in (node for node in edit.names.nodes if isinstance(node, ast.Call)):
        if call in edit.failing or last_part(unparse(call.func)) in callees:
            for value in (*call.args, *(each.value for each in call.keywords)):
                if code.has_position(value) and (found := alias.fullmatch(code.text(value))):
                    yield Span(*code.span(value), f"{found[1]}{renamed['new']}{found[2]}")


def _fill_methods(edit: FileEdit) -> Iterator[Span]:
    """Call the method that `fillna` was told to use."""
    code = edit.names.code
    for call in edit.names.nodes:
        match call:
            case ast.Call(ast.Attribute(_, "fillna") as callee, [], keywords):
                told = [code.text(k.value)[1:-1] for k in keywords if k.arg == "method"]
                if code.has_position(call) and told and told[0] in _FILL_METHODS:
                    others = ", ".join(code.text(k) for k in keywords if k.arg != "method")
                    start = code.span(callee)[1] - len(callee.attr)
                    yield Span(start, code.span(call)[1], f"{_FILL_METHODS[told[0]]}({others})")


PANDAS_CONSTRUCTS = {
    "`fillna` with a `method`": Construct(
        raised_with(r"\w+\.fillna( with 'method' is deprecated|\(\) got .* argument 'method')"),
        "2.1",
        re.compile(rb"fillna"),
        "`ffill` or `bfill`",
        _fill_methods,
        package="pandas",
    ),
    "a frequency with its old alias": Construct(
        raised_with(_RENAMED_FREQUENCY.pattern),
        "2.2",
        re.compile(b""),
        "one with the alias that pandas names",
        _new_frequencies,
        package="pandas",
    ),
}
