"""Code that a newer pandas refuses, or warns of, where no new name takes an old one's place."""

import ast
import re
from collections.abc import Iterator
from typing import TypeGuard

from repairer.patch.patch import Files
from repairer.propose.templates.rewriting import Span
from repairer.python.source import unparse
from repairer.upgrades.constructs import Construct, FileEdit, Place, raised_with, without_keyword
from repairer.upgrades.names import FileNames, last_part
from repairer.upgrades.recipes import Recipe, RecipeWriter
from repairer_sandboxes.messages import Failure

_RENAMED_FREQUENCY = re.compile(
    r"(?s).*?(?:Invalid frequency: |')(?P<old>[A-Za-z-]+)"
    r"(?:\. Did you mean |' is (?:deprecated and will be removed in a future version,"
    r"|no longer supported for offsets\.) [Pp]lease use ')(?P<new>[A-Za-z-]+)"
)
_TAKES_FREQUENCY = re.compile(
    r"resample|asfreq|rolling|round|floor|ceil|shift|\w*_range|to_(offset|period|time\w+)"
    r"|Grouper|Period\w*|Timedelta"
)
_OF_FREQUENCY = re.compile(r"freq|rule|unit|window")
_FILL_METHODS = {"ffill": "ffill", "pad": "ffill", "bfill": "bfill", "backfill": "bfill"}
_POSITION = r"(?m)-?\d+$|Series\.__getitem__ treating keys as positions"
# With integers as its labels, a Series never took a key for a position.
_LABELLED_SERIES = re.compile(r"(?s)(?!-?\d+\s).*dtype: [\w\[\], ]+$")
_INDEXER = re.compile(r"\.i?(loc|at)$")
_READ_ONLY = "(assignment destination|output array) is read-only"
_VIEW = re.compile(r"(\w+).*\.(values|to_numpy\(\))")
_TO_NUMERIC = Recipe(
    "pandas.to_numeric",
    """
    def _to_numeric_if_possible(arg, **options):
        try:
            return pandas.to_numeric(arg, **options)
        except (TypeError, ValueError):
            return arg
    """,
)


def _new_frequencies(edit: FileEdit) -> Iterator[Span]:
    """Respell the alias in each call of a function that the failing lines call.

    Other functions keep theirs, since `period_range` still takes the `M` that `date_range` refuses.
    """
    renamed = edit.failure and _RENAMED_FREQUENCY.match(edit.failure.message)
    if not (edit.failure and renamed):
        return
    code = edit.names.code
    frames = edit.failure.frames
    callees = set(re.findall(r"(\w+)\(", " ".join(each.source for each in frames)))
    alias = re.compile(rf"""(['"]\d*){re.escape(renamed["old"])}((-[A-Z]{{3}})?['"])""")
    for call in (node for node in edit.names.nodes if isinstance(node, ast.Call)):
        callee = last_part(unparse(call.func))
        keeps_alias = "period" in callee.lower() and renamed["new"].endswith("E")
        if keeps_alias or not (call in edit.failing or callee in callees):
            continue
        values = [each.value for each in call.keywords if _OF_FREQUENCY.search(each.arg or "")]
        if _TAKES_FREQUENCY.fullmatch(callee) or callee in {each.function for each in frames}:
            values = [*call.args, *(each.value for each in call.keywords)]
        for value in values:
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


def _whitespace_separators(edit: FileEdit) -> Iterator[Span]:
    code = edit.names.code
    for call in (node for node in edit.names.nodes if isinstance(node, ast.Call)):
        passed = {each.arg: each for each in call.keywords}
        is_reader = last_part(edit.names.qualified(call.func) or "") in ("read_csv", "read_table")
        if (told := passed.get("delim_whitespace")) and is_reader:
            if unparse(told.value) == "False":
                yield without_keyword(code, told)
            elif unparse(told.value) == "True" and passed.keys().isdisjoint(("sep", "delimiter")):
                yield Span(*code.span(told), "sep=r" + code.literal("s+").replace("s", "\\s"))


def _caught_conversions(edit: FileEdit) -> Iterator[Span]:
    """Catch the errors that `to_numeric` was told to ignore, also where `apply` calls it."""
    writer = RecipeWriter(edit.names, edit.imports)
    for call in (node for node in edit.names.nodes if isinstance(node, ast.Call)):
        for told in (each for each in call.keywords if unparse(each) == "errors='ignore'"):
            for function in (call.func, *call.args[:1]):
                if edits := writer.call_instead(_TO_NUMERIC, function):
                    yield from (*edits, without_keyword(edit.names.code, told))


def _position_as_key(failure: Failure, files: Files) -> Place | None:
    is_lookup = failure.kind in ("KeyError", "FutureWarning")
    in_series = is_lookup and failure.raised_in == "pandas.core.series"
    return raised_with(_POSITION)(failure, files) if in_series else None


def _by_position(edit: FileEdit) -> Iterator[Span]:
    """Use `iloc` on the failing line, and in the whole function if the Series does not change."""
    if not (edit.failure and edit.failure.frames):
        return
    names, frame = edit.names, edit.failure.frames[-1]

    def is_position(node: ast.AST) -> TypeGuard[ast.Subscript]:
        if not (isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load)):
            return False
        key = unparse(node.slice)
        return frame.values.get(key, key).removeprefix("-").isdigit()

    here = names.nodes_at(frame.line) if frame.path == names.path else []
    lookups = [node for node in here if is_position(node)]
    series = {unparse(node.value) for node in lookups}
    # The error shows only the variables' values. Any other expression has to be the only one left.
    shown = {each for each in series if _LABELLED_SERIES.match(frame.values.get(each, ""))}
    others = {each for each in series if each not in frame.values and not _INDEXER.search(each)}
    for wanted in shown or (others if len(others) == 1 else ()):
        scope = list(ast.walk(names.scope_of(lookups[0])))
        changes = sum(unparse(n).partition("[")[0] == wanted for n in scope if _is_assigned(n))
        is_parameter = any(isinstance(n, ast.arg) and n.arg == wanted for n in scope)
        for node in scope if changes + is_parameter <= 1 else lookups:
            if is_position(node) and unparse(node.value) == wanted:
                stop = names.code.source.text.index("[", names.code.span(node.value)[1])
                yield Span(stop, stop, ".iloc")


def _is_assigned(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store)


def _views(names: FileNames, line: int) -> Iterator[ast.expr]:
    """Yield each view of a frame that this line writes to, unless the frame is meant to change."""
    for use in (node for node in names.nodes_at(line) if isinstance(node, ast.Name)):
        if not (_is_assigned(use) or _is_assigned(names.code.parent[use])):
            continue
        scope = list(ast.walk(names.scope_of(use)))
        later = {n.id for n in scope if isinstance(n, ast.Name) and n.lineno > line} - {use.id}
        for node in scope:
            match node:
                case ast.Assign([ast.Name(use.id)], value):
                    if (view := _VIEW.fullmatch(unparse(value))) and view[1] not in later:
                        yield value


def _written_view(failure: Failure, files: Files) -> Place | None:
    place = raised_with(_READ_ONLY)(failure, files)
    if not (place and place[0].endswith(".py") and place[0] in files):
        return None
    return place if any(_views(FileNames(files, place[0]), place[1])) else None


def _copied_views(edit: FileEdit) -> Iterator[Span]:
    views = {view for line in edit.failing_lines for view in _views(edit.names, line)}
    for _, stop in map(edit.names.code.span, views):
        yield Span(stop, stop, ".copy()")


PANDAS_CONSTRUCTS = {
    "`delim_whitespace`": Construct(
        raised_with(r".*(unexpected keyword argument|The) 'delim_whitespace'"),
        "2.2",
        re.compile(rb"delim_whitespace"),
        "a `sep` that matches any whitespace",
        _whitespace_separators,
        package="pandas",
    ),
    "`to_numeric` with `errors='ignore'`": Construct(
        raised_with("invalid error value specified|errors='ignore' is deprecated"),
        "2.2",
        re.compile(rb"to_numeric"),
        "a function that catches the error",
        _caught_conversions,
        package="pandas",
    ),
    "a position as the key of a Series": Construct(
        _position_as_key,
        "2.1",
        re.compile(b""),
        "`iloc`",
        _by_position,
        package="pandas",
        may_be_bug=True,
    ),
    "a write to the array behind a frame": Construct(
        _written_view,
        "3.0",
        re.compile(rb"values|to_numpy"),
        "one to a copy",
        _copied_views,
        package="pandas",
        may_be_bug=True,
    ),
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
