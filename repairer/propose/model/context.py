"""Chooses the code that the model is shown: the tests, the suspects, and what they use.

Code is shown because there is a reason to think that it is needed, never because there is room.
"""

import ast
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, islice, zip_longest
from typing import NamedTuple

from repairer.locate.evidence import Evidence, FailingTest, group_by_cause, mentions
from repairer.propose.model.listing import CodeListing, size_of
from repairer.propose.model.untrusted_text import as_data, public_source
from repairer.propose.protocol import Findings
from repairer.python.source import (
    Definition,
    Function,
    FunctionNode,
    Source,
    class_headings,
    definitions,
    docstring,
    heading,
    span,
)
from repairer.text import one_line

_MAX_FAILING_TESTS = 4  # Further ones are shown only if they fail in another way.
_MAX_CAUSES = 8
_MAX_PASSING_TESTS = 2
_MAX_FRAMES = 3  # For each of as many causes.

# Sizes in characters, and limits on the suspects. They were tuned on real fix commits.
_WHOLE_CHARS = 6000  # A project, file or class of this size is shown whole.
_TOP_FUNCTION_CHARS = 9000
_OTHER_SUSPECTS_CHARS = 7000  # For all the others together.
_CHARS_PER_SCORE = 21_000  # The likelier a function is, the longer it may be.
_EXCERPT_CHARS = 900  # Of a function that is too long for its rank.
_DEFINITION_CHARS = 900
_DOCSTRING_CHARS = 1200  # Longer ones are cut, even for the top function.
_IMPORTS_CHARS = 1200
_PASSING_TEST_CHARS = 1200
_OUTLINE_CHARS = 1200
_MAX_SUSPECTS = 10
_LEADING = 4  # These come with what they use, and in part if they are too long to show whole.
_MIN_SCORE = 0.1  # Relative to the top suspect's.
_CLOSE_SCORE = 0.3
_MAX_MODULE_LEVEL_LINES = 6  # Suspects outside functions: constants, tables, other languages.

_WINDOW_LINES = 5  # On each side of a suspect line in a function too long to show.
_NON_PYTHON_TEST_LINES = 10  # Extra lines above a failure, since the test's start is unknown.
_SHORT_DOCSTRING_LINES = 4
_SHORT_IMPORT_LINES = 6

_MISSING_ATTRIBUTE = re.compile(r"'(\w+)'(?: object)? has no attribute")


class _Found(NamedTuple):
    """A function, with its file."""

    path: str
    source: Source
    function: Function


# The tests.


def select_tests(listing: CodeListing, evidence: Evidence) -> None:
    """Add the failing tests, one for each cause first, and then their fixtures and helpers."""
    causes = group_by_cause(evidence.failing)[:_MAX_CAUSES]
    interleaved = filter(None, chain.from_iterable(zip_longest(*causes)))
    tests = list(islice(interleaved, max(len(causes), _MAX_FAILING_TESTS)))
    found = list(dict.fromkeys(f for test in tests for f in _test_functions(evidence, test)))
    frames = [frame for test in tests for frame in test.failure.frames]
    for path, source, function in found:
        focus = [frame.line for frame in frames if frame.path == path]
        # The body matters more than a long table of parameters above it.
        focus += range(function.node.lineno, function.last_line + 1)
        cases = {test.id.partition("[")[2].removesuffix("]") for test in tests}
        focus += _parameter_rows(function, cases)
        listing.add(path, _function_lines(source, function, focus, listing.limit // 2))
    for frame in frames:
        module = public_source(evidence.files, frame.path)
        if module and not evidence.editable(frame.path) and not module.function_at(frame.line):
            above = 0 if frame.path.endswith(".py") else _NON_PYTHON_TEST_LINES
            listing.add(
                frame.path, range(frame.line - _WINDOW_LINES - above, _around(frame.line).stop)
            )
    for each in found:
        _add_fixtures(listing, each)
        _add_used(listing, each, is_test=True)


def select_passing_tests(listing: CodeListing, evidence: Evidence) -> None:
    """Add the passing tests that run nearly the same code, as they say what has to stay true."""
    if not evidence.failing:
        return
    nearest = evidence.nearest_passing(group_by_cause(evidence.failing)[0][0])
    functions = dict.fromkeys(test.partition("[")[0] for test in nearest)
    candidates = (f for test in functions for f in _functions_with_id(evidence, test))
    added = 0
    for path, source, function in islice(candidates, 3 * _MAX_PASSING_TESTS):
        lines = span(function.node)
        if listing.shows(path, function.last_line) or size_of(source, lines) > _PASSING_TEST_CHARS:
            continue
        added += listing.add(path, {*lines, *class_headings(source, function.first_line)})
        if added == _MAX_PASSING_TESTS:
            return


def _functions_with_id(evidence: Evidence, test_id: str) -> Iterator[_Found]:
    path, *names = test_id.partition("[")[0].split("::")
    if source := public_source(evidence.files, path):
        qualname = ".".join(names)
        yield from (_Found(path, source, f) for f in source.functions if f.qualname == qualname)


def _test_functions(evidence: Evidence, test: FailingTest) -> Iterator[_Found]:
    yield from _functions_with_id(evidence, test.id)
    for frame in test.failure.frames:  # An inherited test, or a helper that asserts.
        if not evidence.is_editable_line(frame.path, frame.line):
            found = _function_at(evidence, frame.path, frame.line)
            if found and not _is_decorator(found.function):
                yield found


def _parameter_rows(test: Function, ids: Collection[str]) -> Iterator[int]:
    """Yield the lines of each `pytest.param` of the test that has one of these ids."""
    for node in chain.from_iterable(map(ast.walk, test.node.decorator_list)):
        if isinstance(node, ast.Call) and any(
            each.arg == "id" and isinstance(each.value, ast.Constant) and each.value.value in ids
            for each in node.keywords
        ):
            yield from range(node.lineno, (node.end_lineno or node.lineno) + 1)


def _add_fixtures(listing: CodeListing, test: _Found) -> None:
    directories = test.path.split("/")[:-1]
    conftests = [
        "/".join([*directories[:n], "conftest.py"]) for n in range(len(directories), -1, -1)
    ]
    for parameter in test.function.node.args.args:
        for path in (test.path, *conftests):
            source = public_source(listing.files, path)
            if source and (found := definitions(source).get(parameter.arg)):
                _add_definition(listing, path, source, found[-1], {parameter.arg})
                break


# The code under test.


def select_code(listing: CodeListing, findings: Findings, *, only_leading: bool = False) -> None:
    """Add the top suspect with its surroundings, the traceback's functions, and other suspects."""
    evidence = findings.evidence
    focus: dict[str, list[int]] = {}
    for path, line in chain(_frames(evidence), ((s.path, s.line) for s in findings.suspects.lines)):
        focus.setdefault(path, []).append(line)
    if not only_leading and _add_whole_project(listing, evidence, list(focus)):
        return

    def add(found: _Found, max_chars: int) -> bool:
        lines = _function_lines(found.source, found.function, focus.get(found.path, ()), max_chars)
        return listing.add(found.path, lines)

    score_by_suspect = _likely_functions(findings)
    top = next(iter(score_by_suspect), None)
    if top:
        add(top, min(_TOP_FUNCTION_CHARS, listing.limit // 2))
    for path, line in _frames(evidence):
        if (found := _function_at(evidence, path, line)) and not _is_decorator(found.function):
            add(found, min(3 * _EXCERPT_CHARS, listing.limit // 5))
    _add_module_level_lines(listing, findings)
    if only_leading:
        return
    if top:
        _add_surroundings(listing, top)
    _add_classes_that_lack_an_attribute(listing, evidence)

    limit, listing.limit = listing.limit, min(listing.limit, listing.size + _OTHER_SUSPECTS_CHARS)
    for rank, (found, score) in enumerate(score_by_suspect.items()):
        size = size_of(found.source, _without_long_docstring(found.function.node))
        is_leading = rank < _LEADING
        with_docstring = size + is_leading * _DOCSTRING_CHARS // 2
        is_shown = size <= score * _CHARS_PER_SCORE and add(found, with_docstring)
        if is_leading and not is_shown:
            add(found, _EXCERPT_CHARS)
    listing.limit = limit
    keys = mentions(evidence).names
    for found in islice(score_by_suspect, _LEADING):
        _add_used(listing, found, is_test=False, keys=keys)
        _add_imports(listing, found)


def write_outline(listing: CodeListing, findings: Findings, max_chars: int) -> str:
    """List the definitions near the top suspect that are not shown, and any of the same name."""
    top = next(iter(_likely_functions(findings)), None)
    if top is None:
        return ""
    path, source, function = top

    def is_twin(other: Function) -> bool:
        return other.node.name == function.node.name and not other.node.name.startswith("__")

    def distance(other: Function) -> tuple[bool, bool, int]:
        lines_apart = abs(other.first_line - function.first_line)
        return not is_twin(other), other.classes != function.classes, lines_apart

    rows: dict[int, str] = {}
    chars_left = min(max_chars, _OUTLINE_CHARS)
    scopes = ((), function.classes)
    neighbours = (each for each in source.functions if each.classes in scopes or is_twin(each))
    for other in sorted(neighbours, key=distance):
        if not listing.shows(path, other.node.lineno):
            names = (each.arg for each in ast.walk(other.node.args) if isinstance(each, ast.arg))
            parameters = ", ".join(name for name in names if name != "self")
            row = one_line(f"{other.first_line}-{other.last_line} {other.qualname}({parameters})")
            chars_left -= len(row) + 1
            if chars_left < 0:
                break
            rows[other.first_line] = row
    text = "\n".join(rows[line] for line in sorted(rows))
    return text and as_data(f"outline of {path}", text)


def _likely_functions(findings: Findings) -> dict[_Found, float]:
    """Return the top suspect, and the next few that a failing test ran, with their scores."""
    evidence, suspects = findings.evidence, findings.suspects.functions
    score_by_suspect: dict[_Found, float] = {}
    for suspect in suspects[: 3 * _MAX_SUSPECTS]:
        found = _function_at(evidence, suspect.path, suspect.last_line)
        score = suspect.score / (suspects[0].score or 1)
        if found is None or score < _MIN_SCORE:
            continue
        is_close = score >= _CLOSE_SCORE  # Compiled code runs without being traced.
        is_relevant = (is_close or _was_run(evidence, found)) and not _is_decorator(found.function)
        if is_relevant or not score_by_suspect:
            score_by_suspect[found] = score
    # The function that a test calls often ranks first, although it only calls another.
    close = (found for found, score in score_by_suspect.items() if score >= _CLOSE_SCORE)
    if top := next((found for found in close if not _only_delegates(found.function)), None):
        score_by_suspect = {top: 1.0} | score_by_suspect
    return dict(islice(score_by_suspect.items(), _MAX_SUSPECTS))


def _only_delegates(function: Function) -> bool:
    node = function.node
    match node.body[1:] if docstring(node) else node.body:
        case [ast.Return(ast.Call()) | ast.Expr(ast.Call())]:
            return True
    return False


def _was_run(evidence: Evidence, found: _Found) -> bool:
    """Return whether a failing test ran the function, or may have because it was not traced."""
    body = range(found.function.node.body[0].lineno, found.function.last_line + 1)
    return any(
        not test.lines or not test.lines.get(found.path, frozenset()).isdisjoint(body)
        for test in evidence.failing
    )


def _is_decorator(function: Function) -> bool:
    """Return whether it defines a wrapper that hands its `*args` on to another function."""
    inner = (node for node in ast.walk(function.node) if node is not function.node)
    wrappers = (node for node in inner if isinstance(node, FunctionNode) and node.args.vararg)
    return any(isinstance(node, ast.Starred) for each in wrappers for node in ast.walk(each))


def _frames(evidence: Evidence) -> Iterator[tuple[str, int]]:
    """Yield the path and line of the innermost editable frames of the commonest failures."""
    for cause in group_by_cause(evidence.failing)[:_MAX_FRAMES]:
        frames = [frame for frame in cause[0].failure.frames if evidence.editable(frame.path)]
        yield from ((frame.path, frame.line) for frame in reversed(frames[-_MAX_FRAMES:]))


def _add_whole_project(listing: CodeListing, evidence: Evidence, suspects: list[str]) -> bool:
    """Add every source file if the project is tiny, and return whether it is."""
    framed = (frame.path for test in evidence.failing for frame in test.failure.frames)
    kinds = (".py", *{path[path.rfind(".") :] for path in chain(suspects, framed)})
    code = (path for path in sorted(evidence.files) if path.endswith(kinds))
    paths = []
    size = 0
    for path in dict.fromkeys(chain(suspects, filter(evidence.editable, code))):
        paths.append(path)
        size += len(evidence.files.get(path, b"")) + len(path) + 60
        if size > min(_WHOLE_CHARS, listing.limit - listing.size):
            return False
    for path in paths:
        if source := public_source(evidence.files, path):
            listing.add(path, range(1, len(source.lines) + 1))
    return True


def _add_surroundings(listing: CodeListing, top: _Found) -> None:
    """Add the function's file or else its class if that is short, and the file's imports."""
    path, source, function = top
    if len(source.text) <= _WHOLE_CHARS and listing.add(path, range(1, len(source.lines) + 1)):
        return
    every = list(dict.fromkeys(chain.from_iterable(definitions(source).values())))
    owners = next((each.classes for each in every if each.node is function.node), ())
    if owners and not _add_class(listing, path, source, owners[-1]):
        for each in definitions(source).get("__init__", ()):
            if each.classes == owners:
                _add_definition(listing, path, source, each, set())
    _add_imports(listing, top)


def _add_imports(listing: CodeListing, found: _Found) -> None:
    """Add the imports of the function's file, so that an edit does not repeat one."""
    path, source, function = found
    every = chain.from_iterable(definitions(source).values())
    imports = [each.node for each in every if isinstance(each.node, ast.Import | ast.ImportFrom)]
    used = {node.id for node in ast.walk(function.node) if isinstance(node, ast.Name)}
    lines = {line for node in imports for line in _import_lines(node, used)}
    if size_of(source, lines) <= _IMPORTS_CHARS:
        listing.add(path, lines)


def _add_class(listing: CodeListing, path: str, source: Source, node: ast.ClassDef) -> bool:
    """Add the whole class if it is short, and return whether it was added."""
    lines = _without_long_docstring(node)
    for method in node.body:
        if isinstance(method, FunctionNode):
            lines -= set(_long_docstring(method))
    return size_of(source, lines) <= _WHOLE_CHARS and listing.add(path, lines)


def _add_classes_that_lack_an_attribute(listing: CodeListing, evidence: Evidence) -> None:
    """Add the class that an AttributeError names. Code that is missing cannot be a suspect."""
    for test, *_ in group_by_cause(evidence.failing)[:_MAX_FRAMES]:
        if missing := _MISSING_ATTRIBUTE.search(test.failure.message):
            for path, source, node in _imported_classes(evidence, missing[1]):
                if not _add_class(listing, path, source, node):
                    methods = (each.lineno for each in node.body if isinstance(each, FunctionNode))
                    listing.add(path, {node.lineno, *methods})


def _imported_classes(evidence: Evidence, name: str) -> Iterator[tuple[str, Source, ast.ClassDef]]:
    for path in filter(evidence.is_editable_file, evidence.imported):
        is_here = f"class {name}".encode() in evidence.files[path]
        if is_here and (source := public_source(evidence.files, path)):
            nodes = (each.node for each in definitions(source).get(name, ()))
            yield from ((path, source, node) for node in nodes if isinstance(node, ast.ClassDef))


def _add_module_level_lines(listing: CodeListing, findings: Findings) -> None:
    suspects = findings.suspects.lines
    likely = ((s.path, s.line) for s in suspects if s.score >= _CLOSE_SCORE)
    added = 0
    for path, line in chain(_frames(findings.evidence), likely):
        source = public_source(listing.files, path)
        if not source or source.function_at(line) or listing.shows(path, line):
            continue
        every = chain.from_iterable(definitions(source).values())
        statements = (d.lines for d in every if line in d.lines and len(d.lines) <= 30)
        lines = min(statements, key=len, default=_around(line))
        listing.add(path, {*lines, *class_headings(source, line)})
        added += 1
        if added == _MAX_MODULE_LEVEL_LINES:
            return


# What a function uses.


def _add_used(
    listing: CodeListing, user: _Found, *, is_test: bool, keys: Collection[str] = ()
) -> None:
    """Add the imports and constants that a function uses from its file, and a test's helpers.

    Of a long table, add the rows with these `keys`.
    """
    path, source, function = user
    variables: dict[str, None] = {}
    members = dict.fromkeys(("setUp", "setup_method") if is_test else ())
    for node in ast.walk(function.node):
        match node:
            case ast.Name(name):
                variables[name] = None
            case ast.Attribute(ast.Name("self" | "cls"), name):
                members[name] = None
    by_name = definitions(source)
    used = [each for name in variables for each in by_name.get(name, ()) if not each.classes]
    used += [
        each
        for name in members
        for each in by_name.get(name, ())
        if each.classes and each.classes[-1].name in function.classes
    ]
    for definition in used:
        if is_test or not isinstance(definition.node, FunctionNode | ast.ClassDef):
            _add_definition(listing, path, source, definition, {*variables, *keys})


def _add_definition(
    listing: CodeListing, path: str, source: Source, definition: Definition, used: set[str]
) -> None:
    """Add a definition. Of a long one, add the start, or the parts with the `used` names."""
    node, lines = definition.node, set(definition.lines)
    if isinstance(node, ast.Import | ast.ImportFrom):
        lines = _import_lines(node, used)
    elif isinstance(node, FunctionNode | ast.ClassDef):
        lines = _without_long_docstring(node)
        if size_of(source, lines) > _DEFINITION_CHARS:
            lines = set(heading(node))
    elif size_of(source, lines) > _DEFINITION_CHARS:
        rows = _rows_with_keys(node, used) or definition.lines[:_WINDOW_LINES]
        lines = {node.lineno, *rows}
    listing.add(path, lines | {each.lineno for each in definition.classes})


def _rows_with_keys(table: ast.stmt, keys: set[str]) -> list[int]:
    """Return the lines of the entries with these keys, if the statement assigns a dictionary."""
    value = getattr(table, "value", None)
    entries = zip(value.keys, value.values, strict=True) if isinstance(value, ast.Dict) else ()
    return [
        line
        for key, entry in entries
        if isinstance(key, ast.Constant) and key.value in keys
        for line in range(key.lineno, (entry.end_lineno or key.lineno) + 1)
    ]


def _import_lines(node: ast.Import | ast.ImportFrom, used: set[str]) -> set[int]:
    """Return the statement's lines. A long list of names is cut down to those that are used."""
    lines = span(node)
    if len(lines) <= _SHORT_IMPORT_LINES:
        return set(lines)
    wanted = (alias for alias in node.names if (alias.asname or alias.name) in used)
    return {lines[0], *(alias.lineno for alias in wanted), lines[-1]}


# The lines of one function.


def _function_at(evidence: Evidence, path: str, line: int) -> _Found | None:
    source = public_source(evidence.files, path)
    function = source.function_at(line) if source else None
    return _Found(path, source, function) if source and function else None


def _function_lines(
    source: Source, function: Function, focus: Sequence[int], max_chars: int
) -> set[int]:
    """Return the whole function if it fits in `max_chars`, or else windows around `focus`."""
    whole = set(span(function.node))
    classes = class_headings(source, function.first_line)
    has_long_docstring = size_of(source, docstring(function.node)) > _DOCSTRING_CHARS
    if has_long_docstring or size_of(source, whole) > max_chars:
        whole = _without_long_docstring(function.node)
    if size_of(source, whole) <= max_chars:
        return whole | classes
    lines = {function.node.lineno}
    inside = [line for line in focus if line in whole] or [function.node.lineno]
    # Add the windows first, and then as much of the rest as fits, from the top.
    for window in chain(map(_around, inside), ([line] for line in sorted(whole))):
        wider = lines | whole.intersection(window)
        if len(wider) > len(lines) and size_of(source, wider) > max_chars:
            break
        lines = wider
    return lines | classes


def _without_long_docstring(node: FunctionNode | ast.ClassDef) -> set[int]:
    return set(span(node)) - set(_long_docstring(node))


def _long_docstring(node: FunctionNode | ast.ClassDef) -> range:
    """Return the lines to omit from a long docstring. Its quotes stay, so the code is valid."""
    lines = docstring(node)
    return lines[2:-1] if len(lines) > _SHORT_DOCSTRING_LINES else range(0)


def _around(line: int) -> range:
    return range(line - _WINDOW_LINES, line + _WINDOW_LINES + 1)
