"""What rules know beyond one statement: the test failures and the project's definitions."""

import ast
import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from functools import cached_property
from textwrap import dedent

from repairer.locate.evidence import Evidence, code_of_test, mentions
from repairer.propose.templates import inference
from repairer.propose.templates.rewriting import Code, expression, load_code
from repairer.python.source import FunctionNode, load_source, parse
from repairer_sandboxes.messages import Failure, Frame

_MAX_TESTS = 8  # Further failures mostly repeat the same clues.
_MAX_COMPARED_CHARS = 2000  # Comparing two texts takes quadratic time.
_MAX_LITERAL_CHARS = 80
_MAX_LITERALS = 30
_EXPECTED_EXCEPTION = re.compile(r"(?:raises|assertRaises\w*)\(\s*\(?(?:\w+\.)*([A-Z]\w*)")
_NOT_RAISED = re.compile(r"DID NOT RAISE|\w+ not raised")
_TOKEN = re.compile(r"\w+|.", re.DOTALL)
_NOT_EXCEPTIONS = ("AssertionError", "Failed", "Timeout", "Crash", "")

_MAX_DEFINING_FILES = 3  # Files parsed in search of one name.
_DEFINITION = re.compile(rb"\b(?:def|class) +(\w+)")


class FailureClues:
    """What the failing tests and their errors suggest about the fix."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self._tests = evidence.failing[:_MAX_TESTS]
        self.failures = [test.failure for test in self._tests]
        self.hangs = any(failure.kind in ("Timeout", "RecursionError") for failure in self.failures)
        self.not_raised = any(_NOT_RAISED.search(failure.message) for failure in self.failures)

    def frames(self, path: str, lines: range) -> Iterator[tuple[Failure, Frame]]:
        """Yield each traceback frame at these lines, with its failure."""
        for failure in self.failures:
            yield from ((failure, f) for f in failure.frames if f.path == path and f.line in lines)

    def errors(self, path: str, lines: range) -> list[Failure]:
        """Return the exceptions, other than failed assertions, raised through these lines."""
        found = {id(failure): failure for failure, _ in self.frames(path, lines)}
        return [failure for failure in found.values() if failure.kind not in _NOT_EXCEPTIONS]

    @cached_property
    def names(self) -> frozenset[str]:
        """The identifiers in the failing tests and their messages."""
        return mentions(self.evidence).names

    @cached_property
    def _test_code(self) -> list[str]:
        texts = (text for test in self._tests for text in code_of_test(self.evidence, test))
        return list(dict.fromkeys(texts))

    @cached_property
    def expected_exceptions(self) -> list[str]:
        """The exceptions that the failing tests expect."""
        return list(dict.fromkeys(_EXPECTED_EXCEPTION.findall("".join(self._test_code))))

    @cached_property
    def expected_messages(self) -> list[str]:
        """The messages that the tests expect those exceptions to have."""
        keywords = (node for node in self._test_nodes if isinstance(node, ast.keyword))
        patterns = [getattr(k.value, "value", None) for k in keywords if k.arg == "match"]
        return [re.sub(r"\\(\W)|^\^|\$$", r"\1", p) for p in patterns if isinstance(p, str)]

    @cached_property
    def _test_nodes(self) -> list[ast.AST]:
        trees = (parse(dedent(text)) for text in self._test_code)
        return [node for tree in trees if tree for node in ast.walk(tree)]

    @cached_property
    def compared(self) -> list[tuple[object, object]]:
        """The unequal values of assertions, in both orders: either may be the expected one."""
        pairs: list[tuple[object, object]] = []
        for left, _, right in filter(None, (failure.compared for failure in self.failures)):
            for one, other in _differing(value_of(left), value_of(right)):
                pairs += [pair for pair in ((one, other), (other, one)) if pair not in pairs]
        return pairs

    @cached_property
    def text_changes(self) -> list[tuple[str, str, str, str]]:
        """The changes, as (before, old, new, after), that turn one compared text into the other."""
        texts = [(a, b) for a, b in self.compared if isinstance(a, str) and isinstance(b, str)]
        for failure in self.failures:
            # When `raises(match=...)` fails, pytest reports the actual message like this.
            if actual := re.search(r"(?:Input|message): (.*)", failure.message):
                texts += [(str(value_of(actual[1])), each) for each in self.expected_messages]
        return list(dict.fromkeys(change for a, b in texts for change in _changes(a, b)))

    @cached_property
    def literals(self) -> list[object]:
        """Short numbers and strings from the assertions first, then from the tests' code."""
        values = [value for value, _ in self.compared]
        values += [node.value for node in self._test_nodes if isinstance(node, ast.Constant)]
        short = [v for v in values if type(v) in (int, float, str, bytes)]
        short = [v for v in short if len(repr(v)) <= _MAX_LITERAL_CHARS]
        return list(dict.fromkeys(short))[:_MAX_LITERALS]


def value_of(text: str) -> object:
    """Return the value that a repr stands for, or the text itself if it is not a literal."""
    try:
        return ast.literal_eval(expression(text[:_MAX_COMPARED_CHARS]) or "")
    except (ValueError, SyntaxError, TypeError, RecursionError):
        return text[:_MAX_COMPARED_CHARS]


def _differing(one: object, other: object) -> Iterator[tuple[object, object]]:
    """Yield the two values, and then recursively their first items that differ."""
    yield one, other
    if isinstance(one, dict) and isinstance(other, dict):
        one, other = list(one.items()), list(other.items())
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        for left, right in zip(one, other, strict=False):
            if left != right:
                yield from _differing(left, right)
                return


def _common_prefix_length(one: str, other: str) -> int:
    shorter = min(len(one), len(other))
    return next((index for index in range(shorter) if one[index] != other[index]), shorter)


def _changes(old: str, new: str) -> Iterator[tuple[str, str, str, str]]:
    """Yield the whole differing stretch if it is short, then the first word-level changes."""
    head = _common_prefix_length(old, new)
    tail = _common_prefix_length(old[head:][::-1], new[head:][::-1])
    middle, new_middle = old[head : len(old) - tail], new[head : len(new) - tail]
    if len(middle) + len(new_middle) <= _MAX_LITERAL_CHARS:
        yield old[:head][-3:], middle, new_middle, old[len(old) - tail :][:3]
    before, after = _TOKEN.findall(old), _TOKEN.findall(new)
    opcodes = SequenceMatcher(None, before, after).get_opcodes()
    for _, start, stop, new_start, new_stop in [op for op in opcodes if op[0] != "equal"][:4]:
        yield (
            "".join(before[:start])[-3:],
            "".join(before[start:stop]),
            "".join(after[new_start:new_stop]),
            "".join(before[stop:])[:3],
        )


class ProjectIndex:
    """The project's files and definitions, as patched at one node of the search."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.clues = FailureClues(evidence)

    def code(self, path: str) -> Code:
        return load_code(load_source(self.evidence.files[path]))

    @cached_property
    def modules(self) -> list[str]:
        """The editable Python files, starting with those that the tests ran."""
        evidence = self.evidence
        ran = {path for test in evidence.failing for path in test.lines} | set(evidence.imported)
        paths = [p for p in evidence.files if p.endswith(".py") and evidence.editable(p)]
        return sorted(paths, key=lambda path: (path not in ran, path))

    @cached_property
    def _paths_by_name(self) -> dict[str, list[str]]:
        paths: dict[str, list[str]] = {}
        for path in self.modules:
            for name in set(_DEFINITION.findall(self.evidence.files[path])):
                paths.setdefault(name.decode(), []).append(path)
        return paths

    def signatures(self, name: str, near: str) -> Iterator[ast.arguments]:
        """Yield the parameters of each function or class with this name, preferring file `near`."""
        paths = self._paths_by_name.get(name, [])
        if near in paths:
            paths = [near]
        for path in paths[:_MAX_DEFINING_FILES]:
            source = load_source(self.evidence.files[path])
            if source.tree is None:
                continue
            for function in source.functions:
                constructs = function.node.name == "__init__" and function.classes[-1:] == (name,)
                if constructs or function.node.name == name:
                    yield function.node.args
            for node in source.tree.body:
                if isinstance(node, ast.ClassDef) and node.name == name:
                    yield _fields(node)

    def members(self, types: inference.Types) -> list[str]:
        """Return the attribute names of these types. A callable one ends in `()`."""
        found: list[str] = []
        for name in sorted(types - inference.NONE):
            if cls := inference.CLASSES.get(name):
                found += [f"{m}()" for m in dir(cls) if callable(getattr(cls, m))]
            else:
                found += self.evidence.observations.members_by_type.get(name, ())
        return [member for member in dict.fromkeys(found) if not member.startswith("__")]


def _fields(cls: ast.ClassDef) -> ast.arguments:
    """Return the parameters that a dataclass or named tuple gets from its annotations."""
    fields = [node for node in cls.body if isinstance(node, ast.AnnAssign)]
    names = [ast.arg(inference.dotted(field.target)) for field in fields]
    return ast.arguments([], names, None, [], [], None, [f.value for f in fields if f.value])


def parameters(arguments: ast.arguments) -> list[str]:
    """Return the names of the parameters, without `self`, `cls`, `*args` or `**kwargs`."""
    names = [each.arg for each in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)]
    return names[1:] if names[:1] in (["self"], ["cls"]) else names


def accepts(function: FunctionNode, count: int) -> bool:
    """Return whether the function can be called with this many arguments."""
    arguments = function.args
    most = len(parameters(arguments))
    least = most - len(arguments.defaults) - len(arguments.kwonlyargs)
    return least <= count and (count <= most or arguments.vararg is not None)
