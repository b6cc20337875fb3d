"""Tests and fixtures that pytest-asyncio no longer runs, or no longer gives an event loop."""

import ast
import re
from collections.abc import Iterator

from repairer.patch.patch import Files
from repairer.propose.templates.rewriting import Span, first_line, is_docstring
from repairer.python.source import FunctionNode, unparse
from repairer.upgrades.constructs import (
    Construct,
    FileEdit,
    Place,
    fixture_decorator,
    without_parameter,
)
from repairer.upgrades.names import FileNames
from repairer_sandboxes.messages import Failure

_LOOP = "event_loop"
_NO_LOOP = ("There is no current event loop in thread 'MainThread'", "no running event loop")
_UNHANDLED = re.compile(r"requested an async fixture '(\w+)'")
_CURRENT_LOOP = re.compile(rf"{_LOOP}|(asyncio\.)?get_event_loop\(\)")


def _tests_and_fixtures(names: FileNames) -> Iterator[FunctionNode]:
    """Yield the functions that pytest-asyncio could run as coroutines."""
    for node in names.nodes:
        if isinstance(node, FunctionNode) and node.name != _LOOP:
            owner = names.code.parent[node]
            is_plain = not isinstance(owner, ast.ClassDef) or not any(
                "TestCase" in unparse(base) for base in owner.bases
            )
            is_test = node.name.startswith("test") and "test" in names.path
            if is_plain and (is_test or fixture_decorator(node)):
                yield node


def _loop_parameter(function: FunctionNode) -> ast.arg | None:
    return next((each for each in function.args.args if each.arg == _LOOP), None)


def _missing_fixture(failure: Failure, files: Files) -> Place | None:
    if failure.message != f"fixture '{_LOOP}' not found":
        return None
    for path in (path for path in files if path.endswith(".py") and _LOOP.encode() in files[path]):
        for function in filter(_loop_parameter, _tests_and_fixtures(FileNames(files, path))):
            return path, function.lineno
    return None


def _with_running_loop(edit: FileEdit) -> Iterator[Span]:
    """Ask for the running loop in place of the fixture, as pytest-asyncio's guide advises."""
    code = edit.names.code
    for function in _tests_and_fixtures(edit.names):
        parameter = _loop_parameter(function)
        first = function.body[min(is_docstring(function.body[0]), len(function.body) - 1)]
        if not (parameter and code.stands_alone(first)):
            continue
        yield without_parameter(code, function, parameter)
        yield from _as_coroutine(function, edit)
        uses = sum(isinstance(n, ast.Name) and n.id == _LOOP for n in ast.walk(function))
        runs = sum(_LOOP in unparse(call.func).split(".") for call in _loop_runs(function, edit))
        if uses > runs and (get := edit.imports.spell_member("asyncio.get_running_loop", function)):
            at = code.line_start(first_line(first))
            yield Span(at, at, f"{code.indent(first)}{_LOOP} = {get}(){code.source.newline}")


def _without_loop(failure: Failure, files: Files) -> Place | None:
    """Return the test or the fixture that asked for the current loop when there was none."""
    if not failure.message.startswith(_NO_LOOP):
        return None
    for frame in failure.frames[:1]:
        if frame.path.endswith(".py") and frame.path in files:
            for function in _tests_and_fixtures(FileNames(files, frame.path)):
                if function.lineno <= frame.line <= (function.end_lineno or 0):
                    return frame.path, function.lineno
    return None


def _failing_as_coroutines(edit: FileEdit) -> Iterator[Span]:
    for function in _tests_and_fixtures(edit.names):
        if function.lineno in edit.failing_lines:
            yield from _as_coroutine(function, edit)


def _as_coroutine(function: FunctionNode, edit: FileEdit) -> Iterator[Span]:
    """Have pytest-asyncio run the function, which then awaits what it gave the loop to run."""
    code, decorator = edit.names.code, fixture_decorator(function)
    if isinstance(function, ast.AsyncFunctionDef):
        return
    needed = "pytest_asyncio.fixture" if decorator else "pytest.mark"
    if (name := edit.imports.spell_member(needed, function)) is None:
        return
    start, header = code.span(function)[0], "async "
    if decorator:
        yield Span(*code.span(decorator), name)
    else:
        header = f"@{name}.asyncio{code.source.newline}{code.indent(function)}{header}"
    yield Span(start, start, header)
    for call in _loop_runs(function, edit):
        awaited = f"await {code.operand(call.args[0])}"
        is_receiver = isinstance(code.parent[call], ast.Attribute | ast.Subscript)
        yield Span(*code.span(call), f"({awaited})" if is_receiver else awaited)


def _loop_runs(function: FunctionNode, edit: FileEdit) -> Iterator[ast.Call]:
    """Yield the function's own calls that run the current loop until something is done."""
    for node in ast.walk(function) if isinstance(function, ast.FunctionDef) else ():
        match node:
            case ast.Call(ast.Attribute(loop, "run_until_complete"), [_], []):
                if _CURRENT_LOOP.fullmatch(unparse(loop)) and edit.names.scope_of(node) is function:
                    yield node


def _plain_async_fixtures(names: FileNames) -> Iterator[ast.expr]:
    is_for_other_plugin = re.search("anyio|trio", names.code.source.text)
    for node in () if is_for_other_plugin else names.nodes:
        decorator = fixture_decorator(node) if isinstance(node, ast.AsyncFunctionDef) else None
        if decorator and names.qualified(decorator) == "pytest.fixture":
            yield decorator


def _unhandled_fixture(failure: Failure, files: Files) -> Place | None:
    if not (found := _UNHANDLED.search(failure.message)):
        return None
    definition = f"async def {found[1]}(".encode()
    for path in (path for path in files if path.endswith(".py") and definition in files[path]):
        for decorator in _plain_async_fixtures(FileNames(files, path)):
            return path, decorator.lineno
    return None


def _asyncio_fixtures(edit: FileEdit) -> Iterator[Span]:
    for decorator in _plain_async_fixtures(edit.names):
        if name := edit.imports.spell_member("pytest_asyncio.fixture", decorator):
            yield Span(*edit.names.code.span(decorator), name)


ASYNCIO_CONSTRUCTS = {
    "`pytest.fixture` on a coroutine": Construct(
        _unhandled_fixture,
        "0.19",
        re.compile(rb"async def"),
        "`pytest_asyncio.fixture`",
        _asyncio_fixtures,
        package="pytest_asyncio",
    ),
    f"the `{_LOOP}` fixture": Construct(
        _missing_fixture,
        "1.0",
        re.compile(_LOOP.encode()),
        "`asyncio.get_running_loop()`",
        _with_running_loop,
        package="pytest_asyncio",
    ),
    "a test or a fixture that needs an event loop and is no coroutine": Construct(
        _without_loop,
        "1.0",
        re.compile(rb"def "),
        "one that is",
        _failing_as_coroutines,
        package="pytest_asyncio",
    ),
}
