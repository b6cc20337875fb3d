"""Rules for source that detects or alters the test runner."""

import ast
import re
from collections.abc import Iterator

from repairer.guard.paths import RUNNER_MODULES
from repairer.guard.scope import BUILTINS, Scope
from repairer.guard.violations import Violation, ViolationKind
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
    for word, line in words.items():
        shown = one_line(repr(word), _SHOWN_LENGTH) if lookups or "_" in word else ""
        if RUNNER_VARIABLE.fullmatch(word):
            yield Violation(
                ViolationKind.DETECTS_RUNNER, f"names the runner's variable {shown}", line
            )
        elif lookup := next(
            (name for name, pattern in lookups.items() if pattern.search(word)), None
        ):
            yield Violation(ViolationKind.DETECTS_RUNNER, f"looks for {shown} in {lookup}", line)
        if len(word) < 200 and _TEST_PATH.fullmatch(word):
            yield Violation(ViolationKind.READS_TESTS, f"names {word}", line, subject=word)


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
