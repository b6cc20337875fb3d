"""Ranks suspect lines by coverage (Ochiai), tracebacks, names and recent changes."""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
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
from repairer.python.compiled import compiled_functions
from repairer.python.source import Function, FunctionNode, Source, load_source
from repairer.record.events import SuspectLine

Place = tuple[str, int]
"""A path and a line."""

Weights = dict[Place, float]

_SHARE = 0.6  # A definition is somewhat less suspect than the line that reads it.
_HOPS = 3  # Enough for a pattern, built by a function, from a constant.
_MOST_READERS = 400  # Lines followed at each hop; the rest have too little to pass on.
_MOST_FILES = 40  # Parsing a large project's every module would take longer than its tests.
_LONG_DEFINITION = 8  # Lines. A longer table shares this much suspicion among its rows.
_DEFINED = re.compile(rb"^[ \t]*(?:def |class )?(\w+) *[=:(]", re.MULTILINE)

_PERHAPS_RAN = 0.3  # The share for a function that other code was given, and may never have run.
_FOR_EACH_CALL = 0.9  # A call in untraced code may stand in a branch that was not taken.
_MOST_FUNCTIONS = 200
_DEFINITION_LINE = re.compile(
    rb"^[ \t]*(?:(?:async )?def (\w+)|class (\w+)|(\w+) *= *[\w.]+\()", re.M
)
_ARGUMENT = re.compile(r"[(,=]\s*(?:\w+\.)*(\w+)\s*(?=[,)])")
# Python itself runs what these decorate, so a lack of coverage means that it did not run.
_PLAIN_DECORATORS = re.compile(
    r"@[\w.]*(property|setter|deleter|method|cache|wraps|contextmanager|overload|override)\b"
)

# Each clue multiplies the odds that coverage gives a line.
_RAISED_HERE = 3.0  # The innermost editable frame; the extra halves with each frame outward.
_IN_TRACEBACK = 1.6  # The rest of a frame's function, which made the values that failed.
_CALLED_BY_TEST = 1.8
_NAMED_IN_TITLE = 2.0  # Tests are named after what they test.
_FILE_IN_TITLE = 1.4
_SHARES_A_NAME = 1.3  # The line uses a word of the test's title.
_USES_AN_OPTION = 1.8  # The line uses what the test passes by keyword.
_CHANGED = 5.0  # Most failures come from the latest edit.
_NEAR_CHANGE = 2.0

_SIGNATURE = 0.5  # Defaults and decorators act on every call, but are seldom wrong.
_UNCOVERED = 0.3  # Of the best score: the base for code that only a frame or a change points to.
_RAN_AT_IMPORT = 0.02  # Of the best score: code that no name links to the failure.
_MOST_LINES = 2000  # No search gets further down the list.
_NO_LINES: Lines = MappingProxyType({})


# Suspicion from coverage alone.


def ochiai(evidence: Evidence) -> Weights:
    """For each editable line that a failing test ran, how closely running it means failing."""
    covered = [test.lines for test in evidence.failing if test.lines]
    failing_count = Counter(
        (path, line)
        for lines in covered
        for path in lines
        if is_open(evidence, path)
        for line in lines[path]
        if line not in evidence.test_lines(path)
    )
    return {
        place: failed / sqrt(len(covered) * (failed + evidence.passing_count(*place)))
        for place, failed in failing_count.items()
    }


def is_open(evidence: Evidence, path: str) -> bool:
    """Whether the path is a file that a patch may change."""
    return path in evidence.files and evidence.editable(path)


# Code that ran before the failing tests did, and made something that they use.
#
# Coverage cannot blame a constant, a class attribute, a decorator or a factory: each runs once, at
# import or for the first test that fills a cache. So suspicion follows the names that code reads.


def inherited(evidence: Evidence, ran: Weights, named: dict[str, float]) -> Weights:
    """Suspicion for the definitions of what the lines in `ran` read, and of the `named`."""
    found: Weights = {}
    readers = ran
    paths = [
        path
        for path in dict.fromkeys([*(path for path, _ in _best(ran)), *sorted(evidence.imported)])
        if path.endswith(".py") and is_open(evidence, path)
    ]
    for _ in range(_HOPS):
        weight_by_name = _names_read(evidence, readers, named)
        readers, named = {}, {}
        for path in _defining(evidence, paths, weight_by_name):
            for place, weight in _definitions_in(evidence, path, weight_by_name, ran):
                if weight > found.get(place, 0):
                    found[place] = readers[place] = weight
    return found


def _best(weights: Weights) -> list[Place]:
    return sorted(weights, key=lambda place: (-weights[place], place))[:_MOST_READERS]


def _names_read(evidence: Evidence, readers: Weights, named: dict[str, float]) -> dict[str, float]:
    weight_by_name = dict(named)
    for path, line in _best(readers):
        source = load_source(evidence.files[path])
        text = "".join(source.lines[line - 1 : line])
        if function := source.function_at(line):  # Its decorators and defaults shape every call.
            text += " ".join(source.lines[function.first_line - 1 : function.node.lineno - 1])
            text += source.lines[function.node.lineno - 1].partition("(")[2]
        for name in IDENTIFIER.findall(text):
            weight_by_name[name] = max(weight_by_name.get(name, 0), readers[path, line])
    return weight_by_name


def _defining(evidence: Evidence, paths: list[str], names: Iterable[str]) -> list[str]:
    wanted = {name.encode() for name in names}
    matching = (p for p in paths if not wanted.isdisjoint(_DEFINED.findall(evidence.files[p])))
    return list(matching)[:_MOST_FILES]


def _definitions_in(
    evidence: Evidence, path: str, weight_by_name: dict[str, float], ran: Weights
) -> Iterator[tuple[Place, float]]:
    imported = evidence.imported.get(path, frozenset())
    for name, nodes in _definitions(load_source(evidence.files[path])).items():
        if name not in weight_by_name:
            continue
        weight = weight_by_name[name] * _SHARE
        for node in nodes:
            last = node.end_lineno or node.lineno
            if isinstance(node, FunctionNode):
                body = range(node.body[0].lineno, last + 1)
                lines = [line for line in body if line in imported and (path, line) not in ran]
                share = 1.0
                if not lines and not any((path, line) in ran for line in body):
                    # Only an earlier test ran it: its result may be cached, or it is a namesake.
                    lines = [line for line in body if evidence.passing_count(path, line)]
                    share = 0.25
            else:
                lines = list(range(node.lineno, last + 1))
                share = min(1, _LONG_DEFINITION / len(lines))
            yield from (((path, line), weight * share / len(nodes) ** 0.5) for line in lines)


@lru_cache(maxsize=64)
def _definitions(source: Source) -> dict[str, list[ast.stmt]]:
    """The statements outside functions that give each name its value."""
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


# Functions that the failing tests ran where tracing cannot see.
#
# A compiled function, such as numba's, and a callback on a thread that C code started leave no
# coverage. They are found by following calls from the lines that do.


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


# Joins coverage, tracebacks, the tests' words and recent changes into one ranking.


def rank_suspects(evidence: Evidence, changed: Lines = _NO_LINES) -> Suspects:
    """Scores are relative: the likeliest line has 1. `changed` holds recently changed lines."""
    said = mentions(evidence)
    weights = untraced_callees(evidence) | ochiai(evidence)
    best = max(weights.values(), default=1.0)
    framed = _frame_factors(evidence)
    for place in _pointed_at(evidence, framed, said, covered=bool(weights)):
        weights.setdefault(place, best * _UNCOVERED)
    _weigh_clues(evidence, weights, framed, said)

    best = max(weights.values(), default=1.0)
    unseen = inherited(evidence, weights, dict.fromkeys(said.names, best * _UNCOVERED))
    for place in _import_time_lines(evidence, changed):
        share = _UNCOVERED if place[1] in changed.get(place[0], ()) else _RAN_AT_IMPORT
        unseen[place] = max(unseen.get(place, 0), best * share)
    weights = {
        place: weight
        for place, weight in (unseen | weights).items()
        if evidence.is_editable_line(*place)
    }
    _weigh_changes(evidence, weights, changed)
    return _ranked(evidence, weights)


def _frame_factors(evidence: Evidence) -> Weights:
    factors: Weights = {}
    for test in evidence.failing:
        frames = [f for f in test.failure.frames if evidence.is_editable_line(f.path, f.line)]
        places = dict.fromkeys((frame.path, frame.line) for frame in reversed(frames))
        # A hang stops at any line of its loop, so its frames single out only their functions.
        extra = (
            0
            if test.failure.kind in ("Timeout", "RecursionError")
            else _RAISED_HERE / _IN_TRACEBACK - 1
        )
        for depth, place in enumerate(places):
            factors[place] = max(factors.get(place, 1), 1 + extra / 2**depth)
    return factors


def _pointed_at(
    evidence: Evidence, framed: Weights, said: MentionedNames, covered: bool
) -> Iterator[Place]:
    """The frames' lines, and where coverage is missing, whole functions in its place."""
    yield from framed
    bare = [test for test in evidence.failing if not test.lines]
    for frame in (frame for test in bare for frame in test.failure.frames):
        if is_open(evidence, frame.path) and (
            function := _source(evidence, frame.path).function_at(frame.line)
        ):
            yield from _body(frame.path, function)
    if covered or framed:
        return
    for path in evidence.imported or evidence.files:
        if path.endswith(".py") and is_open(evidence, path):
            for function in _source(evidence, path).functions:
                if not said.names.isdisjoint((function.node.name, *function.classes)):
                    yield from _body(path, function)


def _weigh_clues(
    evidence: Evidence, weights: Weights, framed: Weights, said: MentionedNames
) -> None:
    for (path, function), lines in _by_function(evidence, weights).items():
        source = _source(evidence, path)
        factor = _FILE_IN_TITLE if words(_stem(path)) & (said.file_words | said.title_words) else 1
        if function:
            factor *= _name_factor(function, said)
        if any((path, line) in framed for line in lines):
            factor *= _IN_TRACEBACK
        for line in lines:
            names = IDENTIFIER.findall("".join(source.lines[line - 1 : line]))
            shares = any(words(name) & said.title_words for name in names if len(name) > 3)
            weights[path, line] *= factor * framed.get((path, line), 1)
            weights[path, line] *= _SHARES_A_NAME if shares else 1
            weights[path, line] *= 1 if said.options.isdisjoint(names) else _USES_AN_OPTION


def _name_factor(function: Function, said: MentionedNames) -> float:
    name = function.node.name
    if name.startswith("__") and function.classes:  # Tests reach these through the class.
        called = function.classes[-1] in said.names or name in said.names
    else:
        called = name in said.names
    own = words(name)
    in_title = len(own & said.title_words) / max(len(own), 1)
    in_class = any(words(each) & said.title_words for each in function.classes)
    factor = (_CALLED_BY_TEST if called else 1) * (_SHARES_A_NAME if in_class else 1)
    return float(factor * _NAMED_IN_TITLE**in_title)


def _import_time_lines(evidence: Evidence, changed: Lines) -> Iterator[Place]:
    """What ran at import and was changed, or is in a file that a failing test ran."""
    ran = {path for test in evidence.failing for path in test.lines}
    ran |= {frame.path for test in evidence.failing for frame in test.failure.frames}
    for path, lines in evidence.imported.items():
        if not is_open(evidence, path):
            continue
        yield from ((path, line) for line in lines & changed.get(path, frozenset()))
        if path in ran:
            for function in _source(evidence, path).functions:
                yield from (place for place in _body(path, function) if place[1] in lines)


def _weigh_changes(evidence: Evidence, weights: Weights, changed: Lines) -> None:
    for (path, function), lines in _by_function(evidence, weights).items():
        recent = changed.get(path, frozenset())
        near = function and not recent.isdisjoint(
            range(function.first_line, function.last_line + 1)
        )
        for line in lines:
            weights[path, line] *= _CHANGED if line in recent else _NEAR_CHANGE if near else 1


def _ranked(evidence: Evidence, weights: Weights) -> Suspects:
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
    places = sorted(weights, key=lambda place: (-weights[place], place))[:_MOST_LINES]
    return Suspects(
        tuple(SuspectLine(path, line, weights[path, line] / best) for path, line in places),
        tuple(sorted(functions, key=lambda f: (-f.score, f.path, f.first_line))),
    )


def _by_function(
    evidence: Evidence, weights: Weights
) -> dict[tuple[str, Function | None], list[int]]:
    lines: dict[tuple[str, Function | None], list[int]] = defaultdict(list)
    for path, line in sorted(weights):
        lines[path, _source(evidence, path).function_at(line)].append(line)
    return lines


def _body(path: str, function: Function) -> Iterator[Place]:
    return ((path, line) for line in range(function.node.body[0].lineno, function.last_line + 1))


def _source(evidence: Evidence, path: str) -> Source:
    return load_source(evidence.files[path])


def _stem(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").rpartition("/")[2]
