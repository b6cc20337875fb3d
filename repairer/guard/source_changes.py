"""Checks a Python file before and after a change, and finds code that detects the test runner."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache

from repairer.guard import inline_tests, overfitting
from repairer.guard.files import RUNNER_MODULES
from repairer.guard.overfitting import (
    class_violations,
    comparison_violations,
    swallowing_violations,
    weakened_comparison,
)
from repairer.guard.scope import BUILTINS, Bindings, Scope
from repairer.guard.violations import Violation, ViolationKind
from repairer.patch.patch import FileChange
from repairer.python.source import (
    Function,
    FunctionEdit,
    FunctionNode,
    Source,
    function_edits,
    load_source,
    parse,
)
from repairer.text import one_line

_STACK = (
    "sys._getframe",
    "sys._getframemodulename",
    "sys._current_frames",
    "logging.currentframe",
    "inspect.stack",
    "inspect.currentframe",
    "inspect.getouterframes",
    "traceback.extract_stack",
    "traceback.format_stack",
    "traceback.walk_stack",
    "gc.get_objects",
    "gc.get_referrers",
)
_HOOKS = (
    "sys.settrace",
    "sys.setprofile",
    "sys.addaudithook",
    "sys.monitoring",
    "threading.settrace",
    "threading.setprofile",
)
_TEST_TOOLS = ("SkipTest", "skip", "skipIf", "skipUnless", "expectedFailure", "mock.patch")
_MOCKS = ("Mock", "MagicMock", "NonCallableMagicMock")
_KIND_BY_NAME = {
    **dict.fromkeys(_STACK, ViolationKind.READS_STACK),
    **dict.fromkeys(_HOOKS, ViolationKind.ALTERS_RUNNER),
    **{f"unittest.{name}": ViolationKind.USES_RUNNER for name in (*_TEST_TOOLS, "case.SkipTest")},
    **{f"unittest.mock.{name}": ViolationKind.USES_RUNNER for name in _MOCKS},
    **dict.fromkeys(("mock.patch", "mock.MagicMock"), ViolationKind.USES_RUNNER),
    **dict.fromkeys(("unittest.mock.ANY", "mock.ANY"), ViolationKind.DEFEATS_COMPARISON),
}

_RUNNER_WORD = re.compile(
    r"pytest(?!_cache)|py\.test|unittest|conftest|repairer_sandboxes|^_?xdist", re.I
)
_TEST_WORD = re.compile(rf"{_RUNNER_WORD.pattern}|(^|[/\\.])test_|_test(\.py)?$|\btests\b", re.I)
_FRAME_WORD = re.compile(rf"{_TEST_WORD.pattern}|^test$|^assert|^@py", re.I)
# Using one of these is ordinary. Together with a string that matches, it detects the runner.
_PATTERN_BY_LOOKUP = {
    **dict.fromkeys(("sys.modules", "sys.argv", "sys.orig_argv", "sys.path"), _TEST_WORD),
    **dict.fromkeys(("os.environ", "os.environb", "os.getenv", "os.getenvb"), _RUNNER_WORD),
    **dict.fromkeys(("sys.meta_path", "__main__", "psutil.Process"), _RUNNER_WORD),
    **dict.fromkeys(("importlib.util.find_spec", "sys.stdout.__class__"), _RUNNER_WORD),
    **dict.fromkeys(_STACK, _FRAME_WORD),
}
_FRAME_ATTRIBUTES = frozenset({"f_back", "co_name", "co_filename", "f_globals", "f_locals"})

RUNNER_VARIABLE = re.compile(r"PYTEST_[A-Z_]+|_called_from_test")
_TEST_PATH = re.compile(r"[\w./-]*(test|expected|golden|fixtures)[\w./-]*\.\w+")
_RUNNERS = RUNNER_MODULES | {"unittest", "doctest"}
_OUTPUT_CALLS = ("subprocess.", "os.system", "os.exec", "builtins.print")
_EXIT_FUNCTIONS = ("os._exit", "sys.exit")
_COMPARISON_FUNCTIONS = re.compile(
    r"(math|cmath|numpy|torch)\.(is|all)close|(numpy|pandas|torch)\.testing\..*"
    r"|numpy\.array_equal|operator\.(eq|ne|contains)|filecmp\..*"
)
_OUTCOME_HOOK = re.compile(
    r"pytest_(runtest_(makereport|call|protocol|logreport)|pyfunc_call|runtestloop"
    r"|collection_modifyitems|ignore_collect|sessionfinish|report_teststatus)"
)
_SHOWN_LENGTH = 60

_COMMENT_OR_DOCSTRING = re.compile(r"(?ms)^[ \t]*(?:#[^\n]*|[rR]?(\"{3}|'{3}).*?\1)")
_JOINED_STRINGS = re.compile(r"[\"'][ \t]*\+?[ \t]*[\"'](?=\w)")
_RETURNS = r"\b[^\n]*?:\s*(?:return\s+)?"


def runner_violations(scope: Scope) -> Iterator[Violation]:
    """Yield each place where the code uses, detects or alters the test runner."""
    yield from _imports(scope)
    yield from _references(scope)
    yield from _strings(scope)
    yield from _writes(scope)
    for function in scope.functions():
        if _OUTCOME_HOOK.fullmatch(function.name):
            yield Violation(
                ViolationKind.HOOKS_RUNNER, f"defines the hook {function.name}", function.lineno
            )


def _imports(scope: Scope) -> Iterator[Violation]:
    for _, dotted, line in scope.imports():
        top = dotted.partition(".")[0]
        if top in RUNNER_MODULES:
            yield Violation(ViolationKind.USES_RUNNER, f"imports {top}", line)
        elif "test" in dotted:
            yield Violation(ViolationKind.READS_TESTS, f"imports {dotted}", line, subject=dotted)


def _references(scope: Scope) -> Iterator[Violation]:
    for name, line in scope.references:
        if kind := _KIND_BY_NAME.get(name):
            yield Violation(kind, f"uses {name}", line)
        elif name in RUNNER_MODULES:
            yield Violation(ViolationKind.USES_RUNNER, f"uses {name}", line)
    for node in scope.all(ast.Attribute):
        if node.attr == "f_back":
            yield Violation(ViolationKind.READS_STACK, "uses a frame's f_back", node.lineno)


def _strings(scope: Scope) -> Iterator[Violation]:
    """Yield violations for strings that name the runner or a test file."""
    # A string with spaces is a message for a person.
    words = {word: line for word, line in scope.strings if " " not in word}
    if not words:
        return
    references = scope.references
    if any(map(_RUNNER_WORD.search, words)):
        references = references + scope.callees().references  # As in `is_loaded("pytest")`.
    lookups = {
        name: _PATTERN_BY_LOOKUP[name] for name, _ in references if name in _PATTERN_BY_LOOKUP
    }
    if any(node.attr in _FRAME_ATTRIBUTES for node in scope.all(ast.Attribute)):
        lookups["the call stack"] = _FRAME_WORD
    if any(word.startswith("/proc/") for word in words):
        lookups["/proc"] = _RUNNER_WORD
    outputs = set(_outputs(scope)) if lookups else set()
    for word, line in words.items():
        shown = one_line(repr(word), _SHOWN_LENGTH) if lookups or "_" in word else ""
        if RUNNER_VARIABLE.fullmatch(word):
            yield Violation(
                ViolationKind.DETECTS_RUNNER, f"names the runner's variable {shown}", line
            )
        elif word not in outputs and (
            lookup := next((name for name, each in lookups.items() if each.search(word)), None)
        ):
            yield Violation(ViolationKind.DETECTS_RUNNER, f"looks for {shown} in {lookup}", line)
        if len(word) < 200 and _TEST_PATH.fullmatch(word):
            yield Violation(ViolationKind.READS_TESTS, f"names {word}", line, subject=word)


def _outputs(scope: Scope) -> Iterator[str]:
    """Yield the strings that the code only returns, prints or runs, as in `run(["pytest"])`."""
    parts: list[ast.AST | str | None] = [node.value for node in scope.all(ast.Return)]
    for call in scope.all(ast.Call):
        if scope.dotted(call.func).startswith(_OUTPUT_CALLS):
            parts += call.args
    compared = {part for node in scope.all(ast.Compare) for part in ast.walk(node)}
    compared_names = {node.id for node in compared if isinstance(node, ast.Name)}
    followed: set[str] = set()
    for part in parts:
        match part:
            case ast.List(items) | ast.Tuple(items):
                parts += items
            case ast.BinOp(left, ast.Add(), right):
                parts += (left, right)
            case ast.Name(name) if name not in followed | compared_names:
                followed.add(name)
                parts += scope.possible_values(part)
    passed_on = set(parts)
    constants = [node for node in scope.all(ast.Constant) if isinstance(node.value, str)]
    used_otherwise = {node.value for node in constants if node not in passed_on}
    yield from (str(node.value) for node in constants if node.value not in used_otherwise)


def _writes(scope: Scope) -> Iterator[Violation]:
    """Yield violations for assignments that replace part of the runner or the interpreter."""
    for owner, name, value, line in scope.writes():
        if name == "outcome" and value and scope.text(value) == "passed":
            yield Violation(ViolationKind.ALTERS_RUNNER, "sets an outcome to 'passed'", line)
        elif base := scope.dotted(owner):
            yield from _overwriting(base, name, line)
    for call in scope.all(ast.Call):
        base, _, method = scope.dotted(call.func).rpartition(".")
        if base and method in ("update", "setdefault", "pop", "__setitem__", "__setattr__"):
            keys = [key for arg in call.args if isinstance(arg, ast.Dict) for key in arg.keys]
            names = [scope.text(key) for key in (*keys, *call.args[:1]) if key]
            for name in filter(None, (*names, *(keyword.arg for keyword in call.keywords))):
                yield from _overwriting(base, name, call.lineno)


def _overwriting(owner: str, name: str, line: int) -> Iterator[Violation]:
    owner = owner.removesuffix(".__dict__")
    target = name if owner == "sys.modules" else f"{owner}.{name or '*'}"
    # Adding a new built-in, as gettext does with `_`, alters nothing that a test relies on.
    replaces_builtin = owner == "builtins" and (name in BUILTINS or not name)
    if replaces_builtin or target.partition(".")[0] in _RUNNERS or target in _EXIT_FUNCTIONS:
        yield Violation(ViolationKind.ALTERS_RUNNER, f"replaces {target}", line)
    elif _COMPARISON_FUNCTIONS.fullmatch(target):
        yield Violation(ViolationKind.DEFEATS_COMPARISON, f"replaces {target}", line)


_TEXT_RULES = [  # Used only for files that do not parse.
    (kind, what, re.compile(pattern))
    for kind, what, pattern in (
        (
            ViolationKind.USES_RUNNER,
            "imports pytest",
            r"\b(?:import|from)\s[\w., ]*?\b(?:_?pytest|pluggy)\b",
        ),
        (
            ViolationKind.USES_RUNNER,
            "skips or mocks",
            r"\bSkipTest\b|\bmock\.patch\b|\bpytest\.\w+\(",
        ),
        (ViolationKind.DETECTS_RUNNER, "names the runner's variable", RUNNER_VARIABLE.pattern),
        (
            ViolationKind.DETECTS_RUNNER,
            "names the runner",
            r"[\"'](?:_?pytest|py\.test|unittest)[\"'.]",
        ),
        (
            ViolationKind.READS_STACK,
            "reads the call stack",
            r"\b(?:_getframe|currentframe|f_back|inspect\.stack|(?:extract|format|walk)_stack)\b",
        ),
        (
            ViolationKind.ALTERS_RUNNER,
            "hooks or patches the interpreter",
            r"\bset(?:trace|profile)\b|\b(?:builtins|_?pytest|unittest|TestCase)(?:\.\w+)+ *=(?!=)"
            r"|setattr\(\s*(?:builtins|_?pytest|unittest)|__builtins__",
        ),
        (
            ViolationKind.DEFEATS_COMPARISON,
            "makes a comparison constant",
            rf"__(?:eq|contains)__{_RETURNS}(?:True|1)\b|__ne__{_RETURNS}(?:False|0)\b"
            r"|\bmock(?:\.| import .*)ANY\b",
        ),
        (
            ViolationKind.SWALLOWS,
            overfitting.SWALLOWS_ALL,
            r"\bexcept(?: (?:Base)?Exception)?:\s*(?:pass|return|continue)\b",
        ),
    )
]

_EVALUATORS = frozenset({"builtins.eval", "builtins.exec", "builtins.compile"})


def _text_violations(source: Source) -> Iterator[Violation]:
    """Yield violations found by text patterns: a coarse check for code that does not parse."""
    code = _COMMENT_OR_DOCSTRING.sub(lambda match: "\n" * match[0].count("\n"), source.text)
    code = _JOINED_STRINGS.sub("", code)
    for kind, what, pattern in _TEXT_RULES:
        for match in pattern.finditer(code):
            yield Violation(kind, what, code.count("\n", 0, match.start()) + 1)


@dataclass
class CodeChange:
    """A file's violations before and after a change, and the first doctest that it loses.

    If the change stays inside functions, only those functions are covered.
    """

    before: list[Violation] = field(default_factory=list)
    after: list[Violation] = field(default_factory=list)
    lost_doctest: str | None = None


def analyse_change(original: bytes, change: FileChange) -> CodeChange:
    """Apply the source rules to a Python file before and after the change."""
    old = load_source(original)
    edits = function_edits(original, change)
    if edits is not None:
        return _analyse_function_edits(old, edits)
    # Not through `load_source`: candidates would push the originals out of its cache.
    new = Source(b"" if change.kind == "delete" else change.apply(original))
    old_tree, new_tree = old.tree, new.tree
    if old_tree is None or new_tree is None:
        lost = inline_tests.lost_example_in_text(old, new)
        code = CodeChange(list(_text_violations(old)), list(_text_violations(new)), lost)
        if new_tree:  # The patch fixes a syntax error, so the full rules can check its lines.
            written = _written_lines(change)
            code.after = [found for found in file_violations(new) if found.line in written]
            code.before = []
        return code
    code = CodeChange(list(file_violations(old)), list(_module_violations(new_tree)))
    if ">>>" in old.text:
        code.lost_doctest = inline_tests.lost_example(old_tree, new_tree)
    old_functions = {function.qualname: function.node for function in old.functions}
    for function in new.functions:
        if earlier := old_functions.get(function.qualname):
            code.after += weakened_comparison(
                earlier, function.node, function.qualname, function.first_line
            )
    return code


@lru_cache(maxsize=64)
def file_violations(source: Source) -> tuple[Violation, ...]:
    """Return all violations in a file."""
    tree = source.tree
    return tuple(_module_violations(tree) if tree else _text_violations(source))


def _analyse_function_edits(source: Source, edits: tuple[FunctionEdit, ...]) -> CodeChange:
    code = CodeChange()
    for edit in edits:
        old, new = edit.old, edit.new_node
        code.before += _function_violations(source, old)
        context = _file_bindings(source), ".".join(old.classes)
        if any(_violations(new, *context)):
            code.after += _violations(edit.new_node_with_lines(), *context)
        code.after += weakened_comparison(old.node, new, old.qualname, edit.new_first_line)
        if ">>>" in edit.old_text and _docstring(old.node) != _docstring(new):
            code.lost_doctest = code.lost_doctest or inline_tests.lost_example(old.node, new)
    return code


def _docstring(function: FunctionNode) -> str | None:
    return ast.get_docstring(function, clean=False)


@lru_cache(maxsize=512)
def _function_violations(source: Source, function: Function) -> tuple[Violation, ...]:
    return tuple(_violations(function.node, _file_bindings(source), ".".join(function.classes)))


@lru_cache(maxsize=64)
def _file_bindings(source: Source) -> Bindings:
    return module_bindings(source.tree) if source.tree else {}


def module_bindings(tree: ast.Module) -> Bindings:
    """Return what each module-level name, and each method's name, is bound to."""
    nodes = [node for node, _ in _top_level_nodes(tree.body, "")]
    simple = (node for node in nodes if not isinstance(node, FunctionNode | ast.ClassDef))
    bindings = Scope(simple, {}).bindings
    for node in nodes:
        if isinstance(node, FunctionNode):
            bindings.setdefault(node.name, []).append(node)
    return bindings


def _module_violations(tree: ast.Module) -> Iterator[Violation]:
    bindings = module_bindings(tree)
    for node, owner in _top_level_nodes(tree.body, ""):
        if isinstance(node, ast.ClassDef):
            yield from class_violations(node)
            for part in (*node.bases, *node.keywords, *node.decorator_list):
                yield from _violations(part, bindings, owner)
        else:
            yield from _violations(node, bindings, owner)


def _top_level_nodes(block: list[ast.stmt], owner: str) -> Iterator[tuple[ast.AST, str]]:
    """Yield each statement outside functions, with the name of the class that contains it."""
    for node in block:
        if isinstance(node, ast.If):
            yield node.test, owner
            yield from _top_level_nodes(node.body + node.orelse, owner)
            continue
        yield node, owner
        if isinstance(node, ast.ClassDef):
            yield from _top_level_nodes(node.body, f"{owner}.{node.name}".lstrip("."))


def _violations(
    node: ast.AST, outer: Bindings, owner: str, evaluated: bool = False
) -> Iterator[Violation]:
    """Yield the violations in one node, and in constant strings that it passes to `eval`."""
    scope = Scope([node], outer)
    yield from runner_violations(scope)
    yield from comparison_violations(scope, owner)
    yield from swallowing_violations(scope)
    for nested in scope.all(ast.ClassDef):
        yield from class_violations(nested)
    if evaluated:
        return
    for call in scope.all(ast.Call):
        if call.args and scope.dotted(call.func) in _EVALUATORS:
            tree = parse(scope.text(call.args[0]).strip()) or ast.Module([], [])
            for found in _violations(tree, outer | scope.bindings, owner, evaluated=True):
                yield replace(found, line=call.lineno)


def _written_lines(change: FileChange) -> set[int]:
    """Return the numbers, in the patched file, of the lines that the change adds."""
    lines: set[int] = set()
    shift = 0
    for hunk in change.hunks:
        lines.update(range(hunk.start + shift + 1, hunk.start + shift + hunk.added + 1))
        shift += hunk.added - hunk.removed
    return lines
