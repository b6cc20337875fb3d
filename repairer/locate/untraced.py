"""Functions that the failing tests ran where tracing cannot see.

A compiled function, such as numba's, and a callback on a thread that C code started leave no
coverage. They are found by following calls from the lines that do.
"""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import lru_cache
from math import sqrt

from repairer.locate.evidence import Evidence
from repairer.locate.mentions import IDENTIFIER
from repairer.locate.spectrum import Weights, is_open
from repairer.python.compiled import compiled_functions
from repairer.python.source import Function, Source, load_source

_PERHAPS_RAN = 0.3  # The share for a function that other code was given, and may never have run.
_FOR_EACH_CALL = 0.9  # A call in untraced code may stand in a branch that was not taken.
_MOST_FILES = 40  # Parsing a large project's every module would take longer than its tests.
_MOST_FUNCTIONS = 200
_DEFINITION_LINE = re.compile(
    rb"^[ \t]*(?:(?:async )?def (\w+)|class (\w+)|(\w+) *= *[\w.]+\()", re.M
)
_ARGUMENT = re.compile(r"[(,=]\s*(?:\w+\.)*(\w+)\s*(?=[,)])")
# Python itself runs what these decorate, so a lack of coverage means that it did not run.
_PLAIN_DECORATORS = re.compile(
    r"@[\w.]*(property|setter|deleter|method|cache|wraps|contextmanager|overload|override)\b"
)


@dataclass(frozen=True)
class _Callee:
    path: str
    function: Function
    is_compiled: bool
    is_wrapped: bool  # A decorator or a call at import has been given it.


def untraced_callees(evidence: Evidence) -> Weights:
    """Returns suspicion for the bodies of the functions that covered lines call out of sight."""
    index = _UncoveredFunctions(evidence)
    weight_by_name, passed_on = _names_on_covered_lines(evidence)
    reached: dict[_Callee, float] = {}
    for name, callee in index.callees(weight_by_name):
        if callee.is_compiled or callee.is_wrapped or name in passed_on:
            weight = weight_by_name[name] * (1 if callee.is_compiled else _PERHAPS_RAN)
            reached[callee] = max(reached.get(callee, 0), weight)

    pending = sorted(reached, key=lambda callee: -reached[callee])
    weights: Weights = {}
    for caller in pending:  # Whatever an untraced function calls may be untraced too.
        if len(pending) < _MOST_FUNCTIONS:
            lines = load_source(evidence.files[caller.path]).lines
            text = "".join(lines[caller.function.node.lineno - 1 : caller.function.last_line])
            for _, callee in index.callees(set(IDENTIFIER.findall(text))):
                if callee not in reached:
                    reached[callee] = reached[caller] * _FOR_EACH_CALL
                    pending.append(callee)
        weights |= {(caller.path, line): reached[caller] for line in _body_lines(caller.function)}
    return weights


def _names_on_covered_lines(evidence: Evidence) -> tuple[dict[str, float], set[str]]:
    """Returns each name's best Ochiai score, and the names that are passed as arguments."""
    covered = [test.lines for test in evidence.failing if test.lines]
    failing_count = Counter(
        (path, line)
        for lines in covered
        for path in lines
        if path.endswith(".py") and path in evidence.files
        for line in lines[path]
    )
    weight_by_name: dict[str, float] = {}
    passed_on: set[str] = set()
    for (path, line), failed in sorted(failing_count.items()):
        text = "".join(load_source(evidence.files[path]).lines[line - 1 : line])
        score = failed / sqrt(len(covered) * (failed + evidence.passing_count(path, line)))
        passed_on.update(_ARGUMENT.findall(text))
        for name in IDENTIFIER.findall(text):
            weight_by_name[name] = max(weight_by_name.get(name, 0), score)
    return weight_by_name, passed_on


class _UncoveredFunctions:
    """The project's functions whose bodies the failing tests did not cover, by name."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._covered: dict[str, set[int]] = defaultdict(set)
        for test in evidence.failing:
            for path, lines in test.lines.items():
                self._covered[path] |= lines
        self._defined_by_path = {
            path: {
                b"".join(names).decode() for names in _DEFINITION_LINE.findall(evidence.files[path])
            }
            for path in dict.fromkeys([*sorted(self._covered), *sorted(evidence.imported)])
            if path.endswith(".py") and is_open(evidence, path)
        }

    def callees(self, names: Collection[str]) -> Iterator[tuple[str, _Callee]]:
        paths = [p for p, defined in self._defined_by_path.items() if not defined.isdisjoint(names)]
        for path in paths[:_MOST_FILES]:
            for name, callee in _callees_in(path, load_source(self._evidence.files[path])):
                if name in names and self._is_untraced(callee):
                    yield name, callee

    def _is_untraced(self, callee: _Callee) -> bool:
        path, body = callee.path, _body_lines(callee.function)
        if not self._covered[path].isdisjoint(body):
            return False
        if callee.is_compiled:
            return True  # Even if other tests run it as plain Python, as with numba's `py_func`.
        imported = self._evidence.imported.get(path, frozenset())
        return not any(n in imported or self._evidence.passing_count(path, n) for n in body)


@lru_cache(maxsize=64)
def _callees_in(path: str, source: Source) -> list[tuple[str, _Callee]]:
    """Returns each of the file's functions under each name that calls it."""
    aliases: dict[str, list[str]] = defaultdict(list)
    for statement in source.tree.body if source.tree else ():
        match statement:
            case ast.Assign([ast.Name(alias)], ast.Call(args=[ast.Name(name), *_])):
                aliases[name].append(alias)  # As in `fast = njit(slow)`.
    found = []
    for function in source.functions:
        name = function.node.name
        decorators = (source.lines[node.lineno - 1] for node in function.node.decorator_list)
        is_wrapped = name in aliases or not all(map(_PLAIN_DECORATORS.search, decorators))
        callee = _Callee(path, function, function in compiled_functions(source), is_wrapped)
        through_class = function.classes[-1:] if name.startswith("__") else ()
        found += [(each, callee) for each in (name, *aliases.get(name, ()), *through_class)]
    return found


def _body_lines(function: Function) -> range:
    return range(function.node.body[0].lineno, function.last_line + 1)
