"""Code that a newer Python refuses although no name was retired. The error says what is wrong."""

import ast
import re
from collections.abc import Iterator

from repairer.patch.patch import Files
from repairer.propose.templates.rewriting import Code, Span, first_line, is_docstring, last_line
from repairer.propose.templates.scope import BUILTINS
from repairer.python.source import FunctionNode, unparse
from repairer.upgrades.constructs import (
    Construct,
    FileEdit,
    Place,
    after_imports,
    fixture_decorator,
    raised_with,
    with_lines,
    without_lines,
)
from repairer.upgrades.names import FileNames, last_part
from repairer_sandboxes.messages import Failure

_GLOBAL_FLAGS = re.compile(r"(?<!\\)\(\?[aiLmsux]+\)")
_OPENING_QUOTE = re.compile(r"\w*('''|\"\"\"|'|\")")
_UNIVERSAL_MODE = re.compile(r"[rbt]*U[rbt]*")
_MUTABLE_DEFAULT = re.compile(r"mutable default .* for field (\w+) is not allowed")
_NO_INTEGER = "object cannot be interpreted as an integer"
_TOOK_FLOATS = ("randint", "randrange")
_NEW_CLASS_ATTRIBUTES = ("__firstlineno__", "__static_attributes__")
_CHAINED = re.compile(rb"@classmethod.*\s+@property")
_CLASS_PROPERTY = """\
class _classproperty(property):
    def __get__(self, instance, owner):
        return self.fget(owner)
"""
_CATCHES_STOP = re.compile(r"\b(StopIteration|(Base)?Exception)\b")


def _returns(edit: FileEdit) -> Iterator[Span]:
    """End a generator with `return` wherever a StopIteration used to end it."""
    names, code, failing = edit.names, edit.names.code, edit.failing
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
                    unit = code.indent_unit
                    block = ["try:", *(unit + line for line in lines), "except StopIteration:"]
                    yield with_lines(code, node, [*block, f"{unit}return"])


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


def _leading_flags(edit: FileEdit) -> Iterator[Span]:
    """Move a pattern's global flags to its start, where they mean the same."""
    code = edit.names.code
    for node in edit.names.nodes:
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


def _plain_modes(edit: FileEdit) -> Iterator[Span]:
    """Take the `U` out of a file's mode, in which it had no effect."""
    code = edit.names.code
    for call in edit.names.nodes:
        if isinstance(call, ast.Call) and unparse(call.func).endswith("open"):
            for mode in (*call.args[1:2], *(k.value for k in call.keywords if k.arg == "mode")):
                match mode:
                    case ast.Constant(str(old)) if _UNIVERSAL_MODE.fullmatch(old):
                        new = old.replace("U", "" if "r" in old else "r")
                        yield Span(*code.span(mode), code.text(mode).replace(old, new))


def _default_factories(edit: FileEdit) -> Iterator[Span]:
    """Give each instance of a dataclass its own copy of the default that the error is about."""
    names, code = edit.names, edit.names.code
    refused = edit.failure and _MUTABLE_DEFAULT.match(edit.failure.message)
    if not refused:
        return
    for node in names.nodes:
        match node, code.parent[node]:
            case ast.AnnAssign(ast.Name(name), _, ast.Call() as default), ast.ClassDef() as owner:
                header = range(first_line(owner), owner.lineno + 1)
                if name != refused[1] or not any(line in header for line in edit.failing_lines):
                    continue
                if names.qualified(default.func) == "dataclasses.field":
                    continue
                factory = f"lambda: {code.text(default)}"
                if not (default.args or default.keywords):
                    factory = code.text(default.func)
                if field := edit.imports.spell_member("dataclasses.field", node):
                    yield Span(*code.span(default), f"{field}(default_factory={factory})")


def _sequences(edit: FileEdit) -> Iterator[Span]:
    """Sample from a list of a set's members."""
    code = edit.names.code
    for node in edit.failing:
        match node:
            case ast.Call(callee, [population, *_]) if unparse(callee).endswith("sample"):
                yield Span(*code.span(population), f"list({code.text(population)})")


def _float_for_integer(failure: Failure, files: Files) -> Place | None:
    place = raised_with(f"'float' {_NO_INTEGER}")(failure, files)
    return place if place and any(n in failure.frames[-1].source for n in _TOOK_FLOATS) else None


def _explicit_integers(edit: FileEdit) -> Iterator[Span]:
    """Convert the arguments that the failing call used to convert itself."""
    if not (edit.failure and edit.failure.frames):
        return
    code, values = edit.names.code, edit.failure.frames[-1].values
    is_float = edit.failure.message.startswith("'float'")
    shown = re.compile(r"-?\d+\.0$" if is_float else r"(Decimal|Fraction)\(")

    def is_inexact(node: ast.AST) -> bool:
        match node:
            case ast.BinOp(left, operator, right):
                is_quotient = is_float and isinstance(operator, ast.Div)
                return is_quotient or is_inexact(left) or is_inexact(right)
            case ast.Constant(float()):
                return is_float
        return bool(shown.match(values.get(unparse(node), "")))

    failing = {unparse(node) for node in edit.failing if isinstance(node, ast.Call)}
    # The same call may stand in code that no test runs.
    for call in (n for n in edit.names.nodes if isinstance(n, ast.Call) and unparse(n) in failing):
        callee = last_part(unparse(call.func))
        # Other functions never took a float, and `range` took none of these.
        if callee in _TOOK_FLOATS if is_float else callee not in BUILTINS:
            for argument in filter(is_inexact, (*call.args, *(k.value for k in call.keywords))):
                yield Span(*code.span(argument), f"int({code.text(argument)})")


def _native_coroutines(edit: FileEdit) -> Iterator[Span]:
    """Write a decorated generator with `async def` and `await`."""
    names, code = edit.names, edit.names.code
    for function in (node for node in names.nodes if isinstance(node, ast.FunctionDef)):
        marks = [n for n in function.decorator_list if names.qualified(n) == "asyncio.coroutine"]
        own = [node for node in ast.walk(function) if names.scope_of(node) is function]
        if not marks or any(isinstance(node, ast.Yield) for node in own):
            continue
        yield without_lines(code, marks[0])
        yield Span(code.span(function)[0], code.span(function)[0], "async ")
        for node in (node for node in own if isinstance(node, ast.YieldFrom)):
            start, stop = code.span(node)
            keywords = re.match(r"yield[\s\\]+from", code.source.text[start:stop])
            assert keywords
            yield Span(start, start + keywords.end(), "await")


def _class_properties(names: FileNames) -> Iterator[ast.FunctionDef]:
    for node in names.nodes:
        match node:
            case ast.FunctionDef(
                decorator_list=[ast.Name("classmethod"), ast.Name("property"), *_]
            ):
                yield node


def _uncalled_class_property(failure: Failure, files: Files) -> Place | None:
    """Return the place of such a property, if the error is about a method and mentions it."""
    if not re.search(r"\b(method|function|property)\b", failure.message):
        return None
    shown = (f"{frame.source} {frame.values}" for frame in failure.frames[-1:])
    words = set(re.findall(r"\.(\w+)", " ".join([failure.message, *shown])))
    words -= set(re.findall(r"has no attribute '(\w+)'", failure.message))
    for path in (p for p in files if p.endswith(".py") and _CHAINED.search(files[p])):
        for function in _class_properties(FileNames(files, path)):
            if function.name in words:
                return path, function.lineno
    return None


def _own_descriptor(edit: FileEdit) -> Iterator[Span]:
    code, functions = edit.names.code, list(_class_properties(edit.names))
    first = min(functions, key=first_line, default=None)
    if first and (definition := after_imports(code, first, _CLASS_PROPERTY)):
        yield definition
        for outer, inner, *_ in (function.decorator_list for function in functions):
            yield from (without_lines(code, outer), Span(*code.span(inner), "_classproperty"))


def _unexpected_class_attribute(failure: Failure, files: Files) -> Place | None:
    """Return the one list of the attributes that every class has, if the error names a new one."""
    if not any(name in failure.message for name in _NEW_CLASS_ATTRIBUTES):
        return None
    paths = {each.path for each in failure.frames if each.path.endswith(".py")} & set(files)
    found = [(p, n.lineno) for p in paths for n in _lists_of_class_attributes(FileNames(files, p))]
    return found[0] if len(found) == 1 else None


def _lists_of_class_attributes(names: FileNames) -> Iterator[ast.List | ast.Tuple | ast.Set]:
    for node in names.nodes:
        if isinstance(node, ast.List | ast.Tuple | ast.Set):
            items = {each.value for each in node.elts if isinstance(each, ast.Constant)}
            if {"__module__", "__doc__"} <= items and items.isdisjoint(_NEW_CLASS_ATTRIBUTES):
                yield node


def _longer_lists(edit: FileEdit) -> Iterator[Span]:
    code = edit.names.code
    for listing in _lists_of_class_attributes(edit.names):
        if listing.lineno in edit.failing_lines:
            last = listing.elts[-1]
            line = code.source.lines[last.lineno - 1]
            is_alone = line.strip().removesuffix(",") == code.text(last)
            gap = code.source.newline + line[: last.col_offset] if is_alone else " "
            added = "".join(f",{gap}{code.literal(name)}" for name in _NEW_CLASS_ATTRIBUTES)
            yield Span(code.span(last)[1], code.span(last)[1], added)


def _without_path_context(edit: FileEdit) -> Iterator[Span]:
    """Replace a `with` on a path by its body, since it only gave the path a name."""
    code = edit.names.code
    for node in edit.names.nodes:
        match node:
            case ast.With([item], [first, *_]) if node.lineno in edit.failing_lines:
                lines = code.lines_of(node) if code.stands_alone(first) else None
                has_short_header = last_line(item.optional_vars or item.context_expr) == node.lineno
                if not (lines and has_short_header and _is_only_a_path(item.context_expr, edit)):
                    continue
                unit = code.indent(first).removeprefix(code.indent(node))
                body = [line.removeprefix(unit) for line in lines[1:]]
                header = _plain_header(item, code)
                yield with_lines(code, node, [header, *body] if header else body)
                return  # Another may be inside it, and is left for the next round.


def _is_only_a_path(value: ast.expr, edit: FileEdit) -> bool:
    """Return whether a value that was a path is unlikely to be a file or a lock at other times."""
    scope = edit.names.scope_of(value)
    if isinstance(value, ast.Name) and isinstance(scope, FunctionNode):
        parameters = (n for n in ast.walk(scope.args) if isinstance(n, ast.arg))
        if parameter := next((each for each in parameters if each.arg == value.id), None):
            is_fixture = scope.name.startswith("test") or fixture_decorator(scope) is not None
            return is_fixture or unparse(parameter).endswith((": Path", ": pathlib.Path"))
    return isinstance(value, ast.Name | ast.Attribute | ast.BinOp | ast.Call)


def _plain_header(item: ast.withitem, code: Code) -> str:
    """Return what stays of `with path as name:`: an assignment or a call, and any comment."""
    path, target = item.context_expr, item.optional_vars
    has_call = any(isinstance(node, ast.Call) for node in ast.walk(path))
    statement = code.text(path) if target or has_call else ""
    rest_of_line = code.source.text[code.span(target or path)[1] :].splitlines()[0]
    comment = rest_of_line.partition(":")[2]
    return f"{code.text(target) + ' = ' if target else ''}{statement}{comment}".strip()


PYTHON_CONSTRUCTS = {
    "a path as a context manager": Construct(
        raised_with(r"'[\w.]*Path' object does not support the context manager"),
        "3.13",
        re.compile(rb"with "),
        "the plain path",
        _without_path_context,
    ),
    "a list of the attributes that every class has": Construct(
        _unexpected_class_attribute,
        "3.13",
        re.compile(rb"__module__"),
        "one with the two new ones",
        _longer_lists,
    ),
    "`@classmethod` on a property": Construct(
        _uncalled_class_property,
        "3.13",
        _CHAINED,
        "a descriptor of the project's own",
        _own_descriptor,
    ),
    "a `StopIteration` that leaves a generator": Construct(
        raised_with(
            r"generator raised StopIteration\n"
            r"\(while handling StopIteration at (?P<path>.+?):(?P<line>\d+): "
        ),
        "3.7",
        re.compile(rb"yield"),
        "`return`",
        _returns,
    ),
    "a pattern with global flags after its start": Construct(
        raised_with("global flags not at the start"),
        "3.11",
        re.compile(_GLOBAL_FLAGS.pattern.encode()),
        "one with the flags first",
        _leading_flags,
    ),
    "a file mode with `U`": Construct(
        raised_with(f"invalid mode: '{_UNIVERSAL_MODE.pattern}'"),
        "3.11",
        re.compile(rb"open\("),
        "one without it",
        _plain_modes,
    ),
    "a dataclass field with a mutable default": Construct(
        raised_with(_MUTABLE_DEFAULT.pattern),
        "3.11",
        re.compile(rb"dataclass"),
        "one with a `default_factory`",
        _default_factories,
    ),
    "a random sample from a set": Construct(
        raised_with("Population must be a sequence"),
        "3.11",
        re.compile(rb"sample\("),
        "one from a list",
        _sequences,
    ),
    "a `Decimal` or a `Fraction` as an integer": Construct(
        raised_with(rf"'(decimal.Decimal|Fraction)' {_NO_INTEGER}"),
        "3.10",
        re.compile(b""),
        "a call of `int`",
        _explicit_integers,
    ),
    "a float as an integer": Construct(
        _float_for_integer,
        "3.12",
        re.compile("|".join(_TOOK_FLOATS).encode()),
        "a call of `int`",
        _explicit_integers,
    ),
    "`@asyncio.coroutine`": Construct(
        raised_with("module 'asyncio' has no attribute 'coroutine'"),
        "3.11",
        re.compile(rb"coroutine"),
        "`async def`",
        _native_coroutines,
    ),
}
