"""Joins coverage, tracebacks, the tests' words and recent changes into one ranking."""

from collections import defaultdict
from collections.abc import Iterator
from types import MappingProxyType

from repairer.locate.definitions import inherited
from repairer.locate.evidence import Evidence, Lines
from repairer.locate.mentions import IDENTIFIER, MentionedNames, mentions, words
from repairer.locate.spectrum import Place, Weights, is_open, ochiai
from repairer.locate.suspects import SuspectFunction, Suspects
from repairer.locate.untraced import untraced_callees
from repairer.python.source import Function, Source, load_source
from repairer.record.events import SuspectLine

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
