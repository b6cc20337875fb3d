"""Code in tests that a newer pytest, or a newer `unittest.mock`, refuses or ignores."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator

from repairer.patch.patch import Files
from repairer.propose.templates.rewriting import LAMBDA, Span, last_line
from repairer.python.source import FunctionNode, load_source, unparse
from repairer.upgrades.constructs import (
    Construct,
    FileEdit,
    Place,
    fixture_decorator,
    raised_with,
    without_lines,
    without_parameter,
)
from repairer.upgrades.names import FileNames, last_part
from repairer_sandboxes.messages import Failure

_NOSE_METHODS = ("setup", "teardown")
_YIELD_IN_TEST = re.compile(r"'yield' keyword is allowed in fixtures, but not in tests \((\w+)")
_MOCK_ASSERTION = re.compile(r"called_once|called_once_with|called_with|not_called|has_calls")
_REFUSED_HOOK = re.compile(
    r"for hook '\w+'\n.*\nArgument\(s\) \{'(path|startdir)'\}"
    r"|\((path|startdir): py\.path\.local\) argument is deprecated"
)
_ITERATOR = re.compile(
    r"Passing a non-Collection iterable to parametrize .*\n"
    r"Test: (?P<path>.+?)::(\w+::)*(?P<test>\w+)"
)
# By hook: its parameter that was a `py.path.local`, and the one that is a `pathlib.Path`.
_PATH_PARAMETERS = {
    "pytest_collect_file": ("path", "file_path"),
    "pytest_ignore_collect": ("path", "collection_path"),
    "pytest_pycollect_makemodule": ("path", "module_path"),
    "pytest_report_collectionfinish": ("startdir", "start_path"),
    "pytest_report_header": ("startdir", "start_path"),
}
_PATH_ATTRIBUTES = {
    "basename": "{}.name",
    "dirname": "str({}.parent)",
    "ext": "{}.suffix",
    "fnmatch": "{}.match",
    "isdir": "{}.is_dir",
    "isfile": "{}.is_file",
    "purebasename": "{}.stem",
    "strpath": "str({})",
}


def _nose_methods(tree: ast.AST) -> Iterator[FunctionNode]:
    """Yield the methods that pytest used to call around each test."""
    for owner in ast.walk(tree):
        if isinstance(owner, ast.ClassDef) and "TestCase" not in str([*map(unparse, owner.bases)]):
            methods = {each.name: each for each in owner.body if isinstance(each, FunctionNode)}
            for name in _NOSE_METHODS:
                method = None if f"{name}_method" in methods else methods.get(name)
                if method and len(method.args.args) == 1 and not method.decorator_list:
                    yield method


def _skipped_setup(failure: Failure, files: Files) -> Place | None:
    """Return the place of a `setup` method that would have set the missing attribute."""
    missing = re.search(r"^'(\w*Test\w*)' object has no attribute '(\w+)'", failure.message)
    if missing is None:
        return None
    in_frames = [frame.path for frame in failure.frames if frame.path in files]
    for path in (*in_frames, *files):
        has_setup = path.endswith(".py") and b"def setup(" in files[path]
        tree = load_source(files[path]).tree if has_setup else None
        for method in _nose_methods(tree) if tree else ():
            attributes = (each for each in ast.walk(method) if isinstance(each, ast.Attribute))
            if any(isinstance(n.ctx, ast.Store) and n.attr == missing[2] for n in attributes):
                return path, method.lineno
    return None


def _pytest_methods(edit: FileEdit) -> Iterator[Span]:
    """Give `setup` and `teardown` the names that pytest calls."""
    code = edit.names.code
    methods = [
        method
        for method in _nose_methods(code.tree)
        if method.lineno in edit.failing_lines
        or "Test" in unparse(code.parent[method]).partition(":")[0]
    ]
    for method in methods:
        at = code.source.text.index(method.name, code.span(method)[0]) + len(method.name)
        yield Span(at, at, "_method")
    for node in edit.names.nodes if methods else ():
        match node:
            case ast.Attribute(ast.Name("self") | ast.Call(ast.Name("super")), name):
                if name in _NOSE_METHODS and isinstance(code.parent[node], ast.Call):
                    yield Span(code.span(node)[1], code.span(node)[1], "_method")


def _nose_functions(tree: ast.Module) -> list[FunctionNode]:
    """Return the functions that pytest used to call around a module's tests."""
    functions = {each.name: each for each in tree.body if isinstance(each, FunctionNode)}
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    names = (name for name in _NOSE_METHODS if name not in used)
    found = (functions.get(name) for name in names if f"{name}_module" not in functions)
    return [each for each in found if each and not each.decorator_list]


def _skipped_module_setup(failure: Failure, files: Files) -> Place | None:
    """Return the place of a `setup` function that would have set the missing global variable."""
    missing = re.match(r"name '(\w+)' is not defined", failure.message)
    path = failure.frames[-1].path if failure.frames else ""
    if missing and path in files and (tree := load_source(files[path]).tree):
        for function in _nose_functions(tree):
            if any(isinstance(n, ast.Global) and missing[1] in n.names for n in ast.walk(function)):
                return path, function.lineno
    return None


def _module_functions(edit: FileEdit) -> Iterator[Span]:
    code = edit.names.code
    is_test_file = any(
        getattr(each, "name", "").lower().startswith("test") for each in code.tree.body
    )
    for function in _nose_functions(code.tree) if is_test_file else ():
        at = code.source.text.index(function.name, code.span(function)[0]) + len(function.name)
        yield Span(at, at, "_module")


def _yielding_test(failure: Failure, files: Files) -> Place | None:
    found = _YIELD_IN_TEST.match(failure.message)
    if found is None:
        return None
    definition = f"def {found[1]}(".encode()
    for path in (path for path in files if path.endswith(".py") and definition in files[path]):
        for test in _generators(FileNames(files, path)):
            if test.name == found[1]:
                return path, test.lineno
    return None


def _generators(names: FileNames) -> dict[FunctionNode, list[ast.Yield]]:
    """Return the `yield` expressions of each function that has any."""
    yields = defaultdict(list)
    for node in (node for node in names.nodes if isinstance(node, ast.Yield)):
        if isinstance(function := names.scope_of(node), FunctionNode):
            yields[function].append(node)
    return yields


def _direct_calls(edit: FileEdit) -> Iterator[Span]:
    """Make a test call the checks that it yielded for the runner to call."""
    code, generators = edit.names.code, _generators(edit.names)
    lazy = {function.name for function in generators}  # Calling one of these would check nothing.
    for test, yields in generators.items():
        if not test.name.startswith("test") or fixture_decorator(test):
            continue
        calls = []
        for node in yields:
            match node.value, code.parent[node]:
                case ast.Tuple([check, *arguments]), ast.Expr() as statement:
                    if last_part(unparse(check)) not in lazy:
                        passed = ", ".join(code.operand(each, LAMBDA) for each in arguments)
                        calls.append(
                            Span(*code.span(statement), f"{code.operand(check)}({passed})")
                        )
        if len(calls) == len(yields):
            yield from calls


def _recorded_warnings(edit: FileEdit) -> Iterator[Span]:
    """Record every warning and require none, as `pytest.warns(None)` did."""
    names, code = edit.names, edit.names.code
    for node in names.nodes:
        match node:
            case ast.With([ast.withitem(ast.Call(callee, [ast.Constant(None)], []) as call)]):
                is_warns = last_part(names.qualified(callee) or "") == "warns"
                if not (is_warns and code.stands_alone(node.body[0])):
                    continue
                catch = edit.imports.spell_member("warnings.catch_warnings", node)
                show = edit.imports.spell_member("warnings.simplefilter", node)
                if catch and show:
                    yield Span(*code.span(call), f"{catch}(record=True)")
                    at = code.line_start(last_line(call) + 1)
                    line = f"{code.indent(node.body[0])}{show}({code.literal('always')})"
                    yield Span(at, at, line + code.source.newline)


def _mock_assertions(edit: FileEdit) -> Iterator[Span]:
    """Turn a call that only looked like a mock's assertion into that assertion."""
    code = edit.names.code
    for node in edit.names.nodes:
        match node:
            case ast.Assert(ast.Call(ast.Attribute() as method) as call, None) | ast.Expr(
                ast.Call(ast.Attribute() as method) as call
            ) if _MOCK_ASSERTION.fullmatch(method.attr):
                start, stop = code.span(node)
                if stop == code.span(call)[1]:
                    yield Span(start, code.span(call)[0], "")
                    at = code.span(method)[1] - len(method.attr)
                    yield Span(at, at, "assert_")


def _old_hooks(names: FileNames) -> Iterator[tuple[FunctionNode, ast.arg]]:
    for node in names.nodes:
        if isinstance(node, FunctionNode) and node.name in _PATH_PARAMETERS:
            old = _PATH_PARAMETERS[node.name][0]
            yield from ((node, each) for each in node.args.args if each.arg == old)


def _refused_hook(failure: Failure, files: Files) -> Place | None:
    if not _REFUSED_HOOK.search(failure.message):
        return None
    paths = (path for path in files if path.endswith(".py") and b"def pytest_" in files[path])
    hooks = (
        (path, hook.lineno) for path in paths for hook, _ in _old_hooks(FileNames(files, path))
    )
    return next(hooks, None)


def _pathlib_parameters(edit: FileEdit) -> Iterator[Span]:
    """Make each hook take the path as a `pathlib.Path`."""
    code = edit.names.code
    for hook, old in _old_hooks(edit.names):
        new = _PATH_PARAMETERS[hook.name][1]
        if any(each.arg == new for each in hook.args.args):
            yield without_parameter(code, hook, old)
        else:
            yield Span(*code.span(old), new)
        for use in (n for n in ast.walk(hook) if isinstance(n, ast.Name) and n.id == old.arg):
            match code.parent[use]:
                case ast.Attribute(_, name) as attribute if name in _PATH_ATTRIBUTES:
                    yield Span(*code.span(attribute), _PATH_ATTRIBUTES[name].format(new))
                case ast.keyword("fspath") as keyword:
                    yield Span(*code.span(keyword), f"path={new}")
                case _:
                    yield Span(*code.span(use), new)


def _unmarked_fixtures(edit: FileEdit) -> Iterator[Span]:
    code = edit.names.code
    for node in edit.names.nodes:
        if isinstance(node, FunctionNode) and fixture_decorator(node):
            for mark in node.decorator_list:
                name = edit.names.qualified(mark.func if isinstance(mark, ast.Call) else mark)
                if name and name.startswith("pytest.mark."):
                    yield without_lines(code, mark)


def _parametrized_by_iterator(failure: Failure, files: Files) -> Place | None:
    if (found := _ITERATOR.match(failure.message)) and found["path"] in files:
        for node in FileNames(files, found["path"]).nodes:
            if isinstance(node, FunctionNode) and node.name == found["test"]:
                return found["path"], node.lineno
    return None


def _listed_parameters(edit: FileEdit) -> Iterator[Span]:
    """Put the failing test's computed parameters in a list."""
    code = edit.names.code
    for test in (node for node in edit.names.nodes if isinstance(node, FunctionNode)):
        for mark in test.decorator_list if test.lineno in edit.failing_lines else ():
            match mark:
                case ast.Call(ast.Attribute(_, "parametrize"), [_, values, *_]):
                    start, stop = code.span(values)
                    if isinstance(values, ast.GeneratorExp):
                        yield Span(start, stop, f"[{code.text(values)[1:-1]}]")
                    elif not unparse(values).startswith(("[", "(", "list(")):
                        yield Span(start, stop, f"list({code.text(values)})")


PYTEST_CONSTRUCTS = {
    "an iterator as a test's parameters": Construct(
        _parametrized_by_iterator,
        "9.1",
        re.compile(rb"parametrize"),
        "a list",
        _listed_parameters,
        package="pytest",
    ),
    "a hook that takes a `py.path.local`": Construct(
        _refused_hook,
        "9.0",
        re.compile(rb"def pytest_"),
        "one that takes a `pathlib.Path`",
        _pathlib_parameters,
        package="pytest",
    ),
    "a mark on a fixture": Construct(
        raised_with("Marks (applied to fixtures have no effect|cannot be applied to fixtures)"),
        "9.0",
        re.compile(rb"fixture"),
        "no mark",
        _unmarked_fixtures,
        package="pytest",
    ),
    "a method named `setup` or `teardown`": Construct(
        _skipped_setup,
        "8.0",
        re.compile(rb"def (setup|teardown)\("),
        "`setup_method` or `teardown_method`",
        _pytest_methods,
        package="pytest",
    ),
    "a function named `setup` or `teardown`": Construct(
        _skipped_module_setup,
        "8.0",
        re.compile(rb"def (setup|teardown)\("),
        "`setup_module` or `teardown_module`",
        _module_functions,
        package="pytest",
    ),
    "a test that yields its checks": Construct(
        _yielding_test,
        "8.4",
        re.compile(rb"yield"),
        "one that calls them",
        _direct_calls,
        package="pytest",
    ),
    "`pytest.warns(None)`": Construct(
        raised_with("exceptions must be derived from Warning, not <class 'NoneType'>"),
        "8.0",
        re.compile(rb"warns\(None"),
        "`warnings.catch_warnings`",
        _recorded_warnings,
        package="pytest",
    ),
    "a mock's assertion without `assert_`": Construct(
        raised_with(rf"'({_MOCK_ASSERTION.pattern})' is not a valid assertion"),
        "3.12",
        re.compile(_MOCK_ASSERTION.pattern.encode()),
        "one with it",
        _mock_assertions,
    ),
}
