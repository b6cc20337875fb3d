"""Ranks suspect lines by coverage (Ochiai), tracebacks, names and recent changes.

`rank_suspects` is the entry point. It scores lines by coverage, multiplies the scores by other
clues, and adds code that coverage cannot blame: untraced functions and import-time definitions.
"""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from math import sqrt
from types import MappingProxyType

from repairer.locate.evidence import (
    IDENTIFIER,
    Evidence,
    Lines,
    MentionedNames,
    SuspectFunction,
    Suspects,
    mentions,
    words,
)
from repairer.python.source import Function, FunctionNode, Source, compiled_functions, load_source
from repairer.record.events import SuspectLine

Place = tuple[str, int]
"""A path and a line."""

Weights = dict[Place, float]

# Following names to their definitions.
_DEFINITION_SHARE = 0.6  # A definition is somewhat less suspect than the line that reads it.
_HOPS = 3  # Enough for a pattern that a function builds from a constant.
_MAX_READERS = 400  # Lines followed at each hop; the rest score too low to matter.
_MAX_FILES = 40  # Parsing every module of a large project would take longer than its tests.
_LONG_DEFINITION_LINES = 8  # A longer table divides this many lines' suspicion among its rows.
_DEFINED = re.compile(rb"^[ \t]*(?:def |class )?(\w+) *[=:(]", re.MULTILINE)

# Following calls into untraced functions.
_CALLBACK_SHARE = 0.3  # A function that was passed to other code may never have run.
_SHARE_PER_CALL = 0.9  # A call in untraced code may be in a branch that was not taken.
_MAX_FUNCTIONS = 200
_DEFINITION_LINE = re.compile(
    rb"^[ \t]*(?:(?:async )?def (\w+)|class (\w+)|(\w+) *= *[\w.]+\()", re.M
)
_ARGUMENT = re.compile(r"[(,=]\s*(?:\w+\.)*(\w+)\s*(?=[,)])")
# A function with these decorators runs as plain Python, so no coverage means that it did not run.
_PLAIN_DECORATORS = re.compile(
    r"@[\w.]*(property|setter|deleter|method|cache|wraps|contextmanager|overload|override)\b"
)

# Each clue multiplies the score that coverage gives a line.
_RAISED_HERE = 3.0  # The innermost editable frame; the extra halves with each frame outward.
_IN_TRACEBACK = 1.6  # The rest of a frame's function, which computed the failing values.
_CALLED_BY_TEST = 1.8
_NAMED_IN_TITLE = 2.0  # Tests are named after what they test.
_FILE_IN_TITLE = 1.4
_SHARES_A_NAME = 1.3  # The line uses a word of the test's title.
_USES_AN_OPTION = 1.8  # The line uses a name that the test passes as a keyword.
_CHANGED = 5.0  # Most failures come from the latest edit.
_NEAR_CHANGE = 2.0
_REPORTS_FAILURE = 0.1  # pytest calls `__repr__` to describe a failure, so only such tests run it.

_SIGNATURE = 0.5  # Defaults and decorators act on every call, but are seldom wrong.
_UNCOVERED = 0.3  # Of the best score: the base for code that only a frame or a change points to.
_RAN_AT_IMPORT = 0.02  # Of the best score: code that no name links to the failure.
_MAX_LINES = 2000  # No search gets further down the list.
_NO_LINES: Lines = MappingProxyType({})


def rank_suspects(evidence: Evidence, changed: Lines = _NO_LINES) -> Suspects:
    """Rank the editable lines and functions by how likely they are to cause the failures.

    Scores are relative: the likeliest line has 1. `changed` holds the recently changed lines.
    """
    mentioned = mentions(evidence)
    weights = _untraced_weights(evidence) | _ochiai(evidence)
    best = max(weights.values(), default=1.0)
    frame_factors = _frame_factors(evidence)
    for place in _lines_from_clues(evidence, frame_factors, mentioned, covered=bool(weights)):
        weights.setdefault(place, best * _UNCOVERED)
    _weigh_clues(evidence, weights, frame_factors, mentioned)

    best = max(weights.values(), default=1.0)
    indirect = _definition_weights(
        evidence, weights, dict.fromkeys(mentioned.names, best * _UNCOVERED)
    )
    for place in _import_time_lines(evidence, changed):
        share = _UNCOVERED if place[1] in changed.get(place[0], ()) else _RAN_AT_IMPORT
        indirect[place] = max(indirect.get(place, 0), best * share)
    weights = {
        place: weight
        for place, weight in (indirect | weights).items()
        if evidence.is_editable_line(*place)
    }
    _weigh_changes(evidence, weights, changed)
    return _ranked(evidence, weights)


def _ochiai(evidence: Evidence) -> Weights:
    """Return the Ochiai score of each editable line that a failing test ran."""
    return _coverage_scores(evidence, evidence.is_editable_line)


def _coverage_scores(evidence: Evidence, include: Callable[[str, int], bool]) -> Weights:
    """Return Ochiai scores: high for a line that many failing tests and few passing tests ran."""
    covered = [test.lines for test in evidence.failing if test.lines]
    failing_count = Counter(
        (path, line) for lines in covered for path in lines for line in lines[path]
    )
    return {
        place: failed / sqrt(len(covered) * (failed + evidence.passing_count(*place)))
        for place, failed in failing_count.items()
        if include(*place)
    }


def _frame_factors(evidence: Evidence) -> Weights:
    """Return a factor for each editable traceback line, highest for the innermost frame."""
    factors: Weights = {}
    for test in evidence.failing:
        frames = [f for f in test.failure.frames if evidence.is_editable_line(f.path, f.line)]
        places = dict.fromkeys((frame.path, frame.line) for frame in reversed(frames))
        # A hang stops at any line of its loop, so its frames implicate only their functions.
        hangs = test.failure.kind in ("Timeout", "RecursionError")
        extra = 0 if hangs else _RAISED_HERE / _IN_TRACEBACK - 1
        for depth, place in enumerate(places):
            factors[place] = max(factors.get(place, 1), 1 + extra / 2**depth)
    return factors


def _lines_from_clues(
    evidence: Evidence, frame_factors: Weights, mentioned: MentionedNames, covered: bool
) -> Iterator[Place]:
    """Yield the traceback lines and, where coverage is missing, whole functions.

    With neither coverage nor a traceback, yield the functions that the tests mention.
    """
    yield from frame_factors
    without_coverage = [test for test in evidence.failing if not test.lines]
    for frame in (frame for test in without_coverage for frame in test.failure.frames):
        if evidence.is_editable_file(frame.path) and (
            function := _source(evidence, frame.path).function_at(frame.line)
        ):
            yield from _body_places(frame.path, function)
    if covered or frame_factors:
        return
    for path in evidence.imported or evidence.files:
        if path.endswith(".py") and evidence.is_editable_file(path):
            for function in _source(evidence, path).functions:
                if not mentioned.names.isdisjoint((function.node.name, *function.classes)):
                    yield from _body_places(path, function)


def _weigh_clues(
    evidence: Evidence, weights: Weights, frame_factors: Weights, mentioned: MentionedNames
) -> None:
    """Multiply the weights, in place, by the traceback and name clues."""
    for (path, function), lines in _by_function(evidence, weights).items():
        source = _source(evidence, path)
        is_named = words(_stem(path)) & (mentioned.file_words | mentioned.title_words)
        factor = _FILE_IN_TITLE if is_named else 1
        if function:
            factor *= _name_factor(function, mentioned)
        if any((path, line) in frame_factors for line in lines):
            factor *= _IN_TRACEBACK
        for line in lines:
            names = IDENTIFIER.findall("".join(source.lines[line - 1 : line]))
            shares = any(words(name) & mentioned.title_words for name in names if len(name) > 3)
            weights[path, line] *= factor * frame_factors.get((path, line), 1)
            if shares:
                weights[path, line] *= _SHARES_A_NAME
            if not mentioned.options.isdisjoint(names):
                weights[path, line] *= _USES_AN_OPTION


def _name_factor(function: Function, mentioned: MentionedNames) -> float:
    """Return a factor above 1 if the failing tests call the function or are named after it."""
    name = function.node.name
    if name == "__repr__" and "repr" not in mentioned.title_words | mentioned.names:
        return _REPORTS_FAILURE
    if name.startswith("__") and function.classes:  # Tests reach these through the class.
        called = function.classes[-1] in mentioned.names or name in mentioned.names
    else:
        called = name in mentioned.names
    own = words(name)
    in_title = len(own & mentioned.title_words) / max(len(own), 1)
    in_class = any(words(each) & mentioned.title_words for each in function.classes)
    factor = (_CALLED_BY_TEST if called else 1) * (_SHARES_A_NAME if in_class else 1)
    return float(factor * _NAMED_IN_TITLE**in_title)


def _import_time_lines(evidence: Evidence, changed: Lines) -> Iterator[Place]:
    """Yield import-time lines that changed recently or are in a file that a failing test ran."""
    ran = {path for test in evidence.failing for path in test.lines}
    ran |= {frame.path for test in evidence.failing for frame in test.failure.frames}
    for path, lines in evidence.imported.items():
        if not evidence.is_editable_file(path):
            continue
        yield from ((path, line) for line in lines & changed.get(path, frozenset()))
        if path in ran:
            for function in _source(evidence, path).functions:
                yield from (place for place in _body_places(path, function) if place[1] in lines)


def _weigh_changes(evidence: Evidence, weights: Weights, changed: Lines) -> None:
    """Multiply, in place, the weights of recently changed lines and of their functions."""
    for (path, function), lines in _by_function(evidence, weights).items():
        recent = changed.get(path, frozenset())
        function_lines = range(function.first_line, function.last_line + 1) if function else ()
        function_changed = not recent.isdisjoint(function_lines)
        for line in lines:
            if line in recent:
                weights[path, line] *= _CHANGED
            elif function_changed:
                weights[path, line] *= _NEAR_CHANGE


def _ranked(evidence: Evidence, weights: Weights) -> Suspects:
    """Add each suspect function's signature, then normalise and sort the weights."""
    best = max(weights.values(), default=1.0)
    functions = []
    for (path, function), lines in _by_function(evidence, weights).items():
        if function is None:
            continue
        top = max(weights[path, line] for line in lines)
        first, last = function.first_line, function.last_line
        functions.append(SuspectFunction(path, function.qualname, first, last, top / best))
        for line in range(first, function.node.lineno + 1):
            weights.setdefault((path, line), top * _SIGNATURE)
    places = sorted(weights, key=lambda place: (-weights[place], place))[:_MAX_LINES]
    return Suspects(
        tuple(SuspectLine(path, line, weights[path, line] / best) for path, line in places),
        tuple(sorted(functions, key=lambda f: (-f.score, f.path, f.first_line))),
    )


# Definitions that ran before the failing tests did.


def _definition_weights(evidence: Evidence, ran: Weights, named: dict[str, float]) -> Weights:
    """Return weights for the definitions of the names that `ran` reads, and of those in `named`.

    Coverage cannot blame a constant, a class attribute, a decorator or a factory: each runs once,
    at import or for the first test that fills a cache. So suspicion follows the names that code
    reads.
    """
    found: Weights = {}
    readers = ran
    paths = [
        path
        for path in dict.fromkeys(
            [*(path for path, _ in _top_places(ran)), *sorted(evidence.imported)]
        )
        if path.endswith(".py") and evidence.is_editable_file(path)
    ]
    for _ in range(_HOPS):
        weight_by_name = _names_read(evidence, readers, named)
        readers = {}
        named = {}  # The tests' own names count only in the first hop.
        for path in _files_defining(evidence, paths, weight_by_name):
            for place, weight in _definitions_in(evidence, path, weight_by_name, ran):
                if weight > found.get(place, 0):
                    found[place] = readers[place] = weight
    return found


def _top_places(weights: Weights) -> list[Place]:
    return sorted(weights, key=lambda place: (-weights[place], place))[:_MAX_READERS]


def _names_read(evidence: Evidence, readers: Weights, named: dict[str, float]) -> dict[str, float]:
    """Return each name on the readers' lines or in `named`, with its highest weight."""
    weight_by_name = dict(named)
    for path, line in _top_places(readers):
        source = load_source(evidence.files[path])
        text = "".join(source.lines[line - 1 : line])
        if function := source.function_at(line):  # Decorators and defaults affect every call.
            text += " ".join(source.lines[function.first_line - 1 : function.node.lineno - 1])
            text += source.lines[function.node.lineno - 1].partition("(")[2]
        for name in IDENTIFIER.findall(text):
            weight_by_name[name] = max(weight_by_name.get(name, 0), readers[path, line])
    return weight_by_name


def _files_defining(evidence: Evidence, paths: list[str], names: Iterable[str]) -> list[str]:
    wanted = {name.encode() for name in names}
    matching = (p for p in paths if not wanted.isdisjoint(_DEFINED.findall(evidence.files[p])))
    return list(matching)[:_MAX_FILES]


def _definitions_in(
    evidence: Evidence, path: str, weight_by_name: dict[str, float], ran: Weights
) -> Iterator[tuple[Place, float]]:
    """Yield (place, weight) for the lines in one file that define the weighted names."""
    imported = evidence.imported.get(path, frozenset())
    for name, nodes in _definitions(load_source(evidence.files[path])).items():
        if name not in weight_by_name:
            continue
        weight = weight_by_name[name] * _DEFINITION_SHARE
        for node in nodes:
            last = node.end_lineno or node.lineno
            if isinstance(node, FunctionNode):
                body = range(node.body[0].lineno, last + 1)
                lines = [line for line in body if line in imported and (path, line) not in ran]
                share = 1.0
                if not lines and not any((path, line) in ran for line in body):
                    # Only another test ran it: its result may be cached, or it may be unrelated.
                    lines = [line for line in body if evidence.passing_count(path, line)]
                    share = 0.25
            else:
                lines = list(range(node.lineno, last + 1))
                share = min(1, _LONG_DEFINITION_LINES / len(lines))
            yield from (((path, line), weight * share / len(nodes) ** 0.5) for line in lines)


@lru_cache(maxsize=64)
def _definitions(source: Source) -> dict[str, list[ast.stmt]]:
    """Return, for each name, the statements outside functions that give it its value."""
    by_name: dict[str, list[ast.stmt]] = defaultdict(list)
    pending: list[ast.AST] = [source.tree] if source.tree else []
    for parent in pending:
        for node in ast.iter_child_nodes(parent):
            if isinstance(node, FunctionNode):
                by_name[node.name].append(node)
                if isinstance(parent, ast.ClassDef) and node.name in ("__init__", "__new__"):
                    by_name[parent.name].append(node)
            elif isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Expr):
                for name in _assigned(node):
                    by_name[name].append(node)
            elif not isinstance(node, ast.expr):
                pending.append(node)
    return by_name


def _assigned(node: ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Expr) -> Iterator[str]:
    match node:
        case ast.Assign(targets=targets):
            pass
        case ast.AnnAssign(value=ast.expr()) | ast.AugAssign():
            targets = [node.target]
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=receiver))):
            targets = [receiver]  # `TABLE.update(...)`
        case _:
            targets = []
    for target in targets:
        yield from (part.id for part in ast.walk(target) if isinstance(part, ast.Name))


# Functions that ran without being traced.


@dataclass(frozen=True)
class _Callee:
    path: str
    function: Function
    is_compiled: bool
    is_wrapped: bool  # It was passed to a decorator or to a call at import.


def _untraced_weights(evidence: Evidence) -> Weights:
    """Return weights for functions that the failing tests may have run without being traced.

    A compiled function, such as numba's, and a callback on a thread that C code started leave no
    coverage. They are found by following calls from the covered lines.
    """
    index = _UncoveredFunctions(evidence)
    weight_by_name, passed_as_argument = _names_on_covered_lines(evidence)
    reached: dict[_Callee, float] = {}
    for name, callee in index.callees(weight_by_name):
        if callee.is_compiled or callee.is_wrapped or name in passed_as_argument:
            weight = weight_by_name[name] * (1 if callee.is_compiled else _CALLBACK_SHARE)
            reached[callee] = max(reached.get(callee, 0), weight)

    pending = sorted(reached, key=lambda callee: -reached[callee])
    weights: Weights = {}
    for caller in pending:  # Whatever an untraced function calls may be untraced too.
        if len(pending) < _MAX_FUNCTIONS:
            lines = load_source(evidence.files[caller.path]).lines
            text = "".join(lines[caller.function.node.lineno - 1 : caller.function.last_line])
            for _, callee in index.callees(set(IDENTIFIER.findall(text))):
                if callee not in reached:
                    reached[callee] = reached[caller] * _SHARE_PER_CALL
                    pending.append(callee)
        weights |= {(caller.path, line): reached[caller] for line in _body_lines(caller.function)}
    return weights


def _names_on_covered_lines(evidence: Evidence) -> tuple[dict[str, float], set[str]]:
    """Return each name's best Ochiai score, and the names that are passed as arguments."""
    scores = _coverage_scores(
        evidence, lambda path, line: path.endswith(".py") and path in evidence.files
    )
    weight_by_name: dict[str, float] = {}
    passed_as_argument: set[str] = set()
    for (path, line), score in sorted(scores.items()):
        text = "".join(load_source(evidence.files[path]).lines[line - 1 : line])
        passed_as_argument.update(_ARGUMENT.findall(text))
        for name in IDENTIFIER.findall(text):
            weight_by_name[name] = max(weight_by_name.get(name, 0), score)
    return weight_by_name, passed_as_argument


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
            if path.endswith(".py") and evidence.is_editable_file(path)
        }

    def callees(self, names: Collection[str]) -> Iterator[tuple[str, _Callee]]:
        """Yield (name, function) for each untraced function that one of the names can call."""
        paths = [p for p, defined in self._defined_by_path.items() if not defined.isdisjoint(names)]
        for path in paths[:_MAX_FILES]:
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
    """Return each function in the file, once for each name by which it can be called."""
    if source.tree is None:
        return []
    aliases: dict[str, list[str]] = defaultdict(list)
    for statement in source.tree.body:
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


# Helpers.


def _by_function(
    evidence: Evidence, weights: Weights
) -> dict[tuple[str, Function | None], list[int]]:
    lines: dict[tuple[str, Function | None], list[int]] = defaultdict(list)
    for path, line in sorted(weights):
        lines[path, _source(evidence, path).function_at(line)].append(line)
    return lines


def _body_places(path: str, function: Function) -> Iterator[Place]:
    return ((path, line) for line in _body_lines(function))


def _source(evidence: Evidence, path: str) -> Source:
    return load_source(evidence.files[path])


def _stem(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").rpartition("/")[2]
