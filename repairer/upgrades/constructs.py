"""Code that a newer Python refuses although no name was retired. The error says what is wrong."""

import ast
import re
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from repairer.propose.templates.rewriting import Span, is_docstring, last_line
from repairer.python.source import FunctionNode, unparse
from repairer.upgrades.names import FileNames

_GLOBAL_FLAGS = re.compile(r"(?<!\\)\(\?[aiLmsux]+\)")
_OPENING_QUOTE = re.compile(r"\w*('''|\"\"\"|'|\")")
_UNIVERSAL_MODE = re.compile(r"[rbt]*U[rbt]*")
_CATCHES_STOP = re.compile(r"\b(StopIteration|(Base)?Exception)\b")


class Construct(NamedTuple):
    """One such form of code."""

    error: re.Pattern[str]  # Its groups `path` and `line`, if any, give the place.
    refused_in: str
    clue: re.Pattern[bytes]  # A file without this does not have it.
    remedy: str
    edits: Callable[[FileNames, Collection[ast.AST]], Iterator[Span]]  # Takes the failing nodes.


def _returns(names: FileNames, failing: Collection[ast.AST]) -> Iterator[Span]:
    """End a generator with `return` wherever a StopIteration used to end it."""
    code = names.code
    for node in names.nodes:
        match node:
            case ast.Raise(ast.Name("StopIteration") | ast.Call(ast.Name("StopIteration"), [])):
                if _ends_generator(node, names):
                    yield Span(*code.span(node), "return")
            case ast.ExceptHandler(ast.Name("StopIteration"), body=[*_, ast.Raise(None) as last]):
                if _ends_generator(last, names):
                    yield Span(*code.span(last), "return")
            case ast.Assign() | ast.AugAssign() | ast.Expr():
                # Most calls of `next` never run out, so only one that did is wrapped.
                may_raise = any(isinstance(n, ast.Call) and n in failing for n in ast.walk(node))
                if not (may_raise and _ends_generator(node, names) and code.stands_alone(node)):
                    continue
                if lines := code.lines_of(node):
                    unit, indent = code.indent_unit, code.indent(node)
                    block = ["try:", *(unit + line for line in lines), "except StopIteration:"]
                    block.append(f"{unit}return")
                    text = "".join(indent + line + code.source.newline for line in block)
                    start, stop = map(code.line_start, (node.lineno, last_line(node) + 1))
                    yield Span(start, stop, text)


def _ends_generator(statement: ast.stmt, names: FileNames) -> bool:
    """Return whether a StopIteration from this statement would leave a generator's body."""
    inner: ast.AST = statement
    for outer in names.code.ancestors(statement):
        if isinstance(outer, ast.Try) and inner in outer.body:
            caught = (unparse(each.type) if each.type else "Exception" for each in outer.handlers)
            if any(map(_CATCHES_STOP.search, caught)):
                return False
        if isinstance(outer, FunctionNode):
            yields = (n for n in ast.walk(outer) if isinstance(n, ast.Yield | ast.YieldFrom))
            return any(names.scope_of(each) is outer for each in yields)
        inner = outer
    return False


def _leading_flags(names: FileNames, failing: Collection[ast.AST]) -> Iterator[Span]:
    """Move a pattern's global flags to its start, where they mean the same."""
    code = names.code
    for node in names.nodes:
        if not (isinstance(node, ast.Constant) and isinstance(node.value, str | bytes)):
            continue
        parent, text = code.parent[node], code.text(node)
        is_later_part = isinstance(parent, ast.BinOp) and parent.right is node
        if is_later_part or is_docstring(parent) or code.enclosing_f_string(node):
            continue
        quote, flags = _OPENING_QUOTE.match(text), _GLOBAL_FLAGS.search(text)
        if quote and flags and _has_late_flags(node.value):
            start = code.span(node)[0]
            yield Span(start + quote.end(), start + quote.end(), flags[0])
            yield Span(start + flags.start(), start + flags.end(), "")


def _has_late_flags(pattern: str | bytes) -> bool:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError, ValueError) as error:
        return "global flags" in str(error)
    return False


def _plain_modes(names: FileNames, failing: Collection[ast.AST]) -> Iterator[Span]:
    """Take the `U` out of a file's mode, in which it had no effect."""
    code = names.code
    for call in names.nodes:
        if isinstance(call, ast.Call) and unparse(call.func).endswith("open"):
            for mode in (*call.args[1:2], *(k.value for k in call.keywords if k.arg == "mode")):
                match mode:
                    case ast.Constant(str(old)) if _UNIVERSAL_MODE.fullmatch(old):
                        new = old.replace("U", "" if "r" in old else "r")
                        yield Span(*code.span(mode), code.text(mode).replace(old, new))


CONSTRUCTS = {
    "a `StopIteration` that leaves a generator": Construct(
        re.compile(
            r"generator raised StopIteration\n"
            r"\(while handling StopIteration at (?P<path>.+?):(?P<line>\d+): "
        ),
        "3.7",
        re.compile(rb"yield"),
        "`return`",
        _returns,
    ),
    "a pattern with global flags after its start": Construct(
        re.compile("global flags not at the start"),
        "3.11",
        re.compile(_GLOBAL_FLAGS.pattern.encode()),
        "one with the flags first",
        _leading_flags,
    ),
    "a file mode with `U`": Construct(
        re.compile(f"invalid mode: '{_UNIVERSAL_MODE.pattern}'"),
        "3.11",
        re.compile(rb"open\("),
        "one without it",
        _plain_modes,
    ),
}
