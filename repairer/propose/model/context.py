"""Chooses and formats the code that the model is shown."""

import ast
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, zip_longest

from repairer.locate.evidence import Evidence, FailingTest
from repairer.locate.failures import group_by_cause
from repairer.patch.patch import Files
from repairer.propose.model.apply_edits import bare
from repairer.propose.model.untrusted_text import as_data, readable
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
    used_names,
)
from repairer.text import shorten

_LONGEST_LINE = 500
_FILE_CHARS = 40  # A file's markers, without its path.
_GAP_CHARS = 16  # One `@@ line N @@`.

_MOST_TESTS = 8
_LEADING = 3  # Functions shown with their docstrings and with what they use.
_LIKELY = 20  # Further down, a function gets less room, and only if a failing test ran it.
_MOST_FUNCTIONS = 150  # More than ever fit; it bounds the files parsed.
_MOST_LOOSE_LINES = 12  # Suspect lines outside functions: constants, tables, other languages.
_MOST_FILES_SEARCHED = 30
_WINDOW_LINES = 5  # On each side of a suspect line in a function too long to show.
_FOREIGN_TEST_LINES = 10  # More above a failing line, where the test's start is not known.
_SHORT_DOCSTRING_LINES = 4
_DEFINITION_CHARS = 900

Found = tuple[str, Source, Function]


# Chosen lines of files, within a limit, shown verbatim so that an edit can copy them.


class CodeListing:
    def __init__(self, files: Files, seen: Mapping[str, set[int]] | None = None) -> None:
        """`seen` holds lines that the reader has already, and that are not shown again."""
        self.files = files
        self.lines_by_path: dict[str, set[int]] = {}
        self.size = 0
        self.limit = 0
        self._seen = seen or {}

    def add(self, path: str, lines: Iterable[int]) -> bool:
        """All the lines if they fit within `limit`, else none."""
        source = readable(self.files, path)
        if source is None:
            return False
        shown = self.lines_by_path.get(path, set())
        wanted = {line for line in lines if 1 <= line <= len(source.lines)}
        if wanted <= self._seen.get(path, set()):
            return True
        new = wanted - shown
        cost = size_of(source, new) + (0 if shown else _FILE_CHARS + len(path))
        cost += _GAP_CHARS * sum(line - 1 not in new and line - 1 not in shown for line in new)
        if self.size + cost > self.limit:
            return False
        self.lines_by_path[path] = shown | new
        self.size += cost
        return True

    def render(self) -> str:
        return "\n".join(
            as_data(path, show_lines(source, lines))
            for path, lines in self.lines_by_path.items()
            if (source := readable(self.files, path))
        )


def size_of(source: Source, lines: Iterable[int]) -> int:
    return sum(min(len(source.lines[line - 1]), _LONGEST_LINE + 1) for line in lines)


def show_lines(source: Source, lines: Iterable[int]) -> str:
    """Numbering each stretch, and not each line, saves about a sixth of the tokens."""
    parts = []
    previous = None
    for line in sorted(lines):
        gap = source.lines[previous : line - 1]
        if previous is None or len(gap) > 3 or any(text.strip() for text in gap):
            parts.append(f"@@ line {line} @@")
        else:
            parts += map(bare, gap)
        parts.append(shorten(bare(source.lines[line - 1]), _LONGEST_LINE))
        previous = line
    return "\n".join(parts)


# Which code the model is shown: the failing tests, the suspects, and what both rely on.


def select_tests(listing: CodeListing, evidence: Evidence) -> None:
    """One test for each cause before a second for any, then their fixtures and helpers."""
    by_turns = chain.from_iterable(zip_longest(*group_by_cause(evidence.failing)))
    tests = list(islice(filter(None, by_turns), 10 * _MOST_TESTS))
    found = list(dict.fromkeys(f for test in tests for f in _test_functions(evidence, test)))
    frames = [frame for test in tests for frame in test.failure.frames]
    for path, source, function in found[:_MOST_TESTS]:
        focus = [frame.line for frame in frames if frame.path == path]
        # The body counts for more than a long table of parameters above it.
        focus += range(function.node.lineno, function.last_line + 1)
        listing.add(path, _function_lines(source, function, focus, listing.limit // 2, True))
    for frame in frames:
        module = readable(evidence.files, frame.path)
        if module and not evidence.editable(frame.path) and not module.function_at(frame.line):
            above = 0 if frame.path.endswith(".py") else _FOREIGN_TEST_LINES
            listing.add(
                frame.path, range(frame.line - _WINDOW_LINES - above, _around(frame.line).stop)
            )
    for path, source, function in found[:_MOST_TESTS]:
        _add_fixtures(listing, path, function)
        _add_used(listing, path, source, function, callees=True)


def select_code(listing: CodeListing, findings: Findings, *, only_leading: bool = False) -> None:
    evidence, room = findings.evidence, listing.limit
    ranked = list(_ranked_functions(findings))
    focus: dict[str, list[int]] = {}
    for path, line in _suspect_places(findings):
        focus.setdefault(path, []).append(line)

    def add(found: Found, most: int, with_docstring: bool = False) -> bool:
        path, source, function = found
        lines = _function_lines(source, function, focus.get(path, ()), most, with_docstring)
        return listing.add(path, lines)

    if not only_leading and _add_whole_project(listing, evidence, list(focus)):
        return
    # Breadth comes before depth: a function that is not shown costs the model a call to find.
    for found in ranked[:_LEADING]:
        add(found, room // 5, with_docstring=True)
    _add_loose_lines(listing, findings)
    if only_leading:
        return
    for found in ranked[:_LEADING]:
        _add_used(listing, *found, callees=False)
    listing.limit = room * 9 // 10
    shown = [found for found in ranked[_LEADING:_LIKELY] if add(found, room // 10)]
    shown += [found for found in ranked[_LIKELY:] if add(found, room // 25)]
    listing.limit = room
    for found in ranked[:_LEADING]:
        _add_used(listing, *found, callees=True)
        _add_callees_elsewhere(listing, evidence, found[2])
    for found in ranked[:_LEADING] + shown:
        add(found, room // 3)  # With room to spare, windows give way to whole functions.
    for found in shown:
        _add_used(listing, *found, callees=False)


def _all_lines(evidence: Evidence, path: str) -> range:
    source = readable(evidence.files, path)
    return range(1, len(source.lines) + 1 if source else 1)


def _add_whole_project(listing: CodeListing, evidence: Evidence, suspects: list[str]) -> bool:
    framed = (frame.path for test in evidence.failing for frame in test.failure.frames)
    kinds = (".py", *{path[path.rfind(".") :] for path in chain(suspects, framed)})
    code = (path for path in sorted(evidence.files) if path.endswith(kinds))
    paths = []
    size = listing.size
    for path in dict.fromkeys(chain(suspects, filter(evidence.editable, code))):
        paths.append(path)
        size += len(evidence.files.get(path, b"")) + len(path) + 60
        if size > listing.limit:
            return False
    for path in paths:
        listing.add(path, _all_lines(evidence, path))
    return True


def _test_functions(evidence: Evidence, test: FailingTest) -> Iterator[Found]:
    path, *names = test.id.partition("[")[0].split("::")
    if source := readable(evidence.files, path):
        yield from ((path, source, f) for f in source.functions if f.qualname == ".".join(names))
    for frame in test.failure.frames:  # An inherited test, or a helper that asserts.
        is_product = evidence.is_editable_line(frame.path, frame.line)
        source = None if is_product else readable(evidence.files, frame.path)
        if source and (function := source.function_at(frame.line)):
            yield frame.path, source, function


def _suspect_places(findings: Findings) -> Iterator[tuple[str, int]]:
    """The frames go first: whatever the ranking says, a traceback must be readable."""
    evidence = findings.evidence
    for cause in group_by_cause(evidence.failing)[:_LEADING]:
        frames = [frame for frame in cause[0].failure.frames if evidence.editable(frame.path)]
        yield from ((frame.path, frame.line) for frame in reversed(frames[-_LEADING:]))
    yield from ((suspect.path, suspect.line) for suspect in findings.suspects.lines)


def _ranked_functions(findings: Findings) -> Iterator[Found]:
    ranked = [(suspect.path, suspect.last_line) for suspect in findings.suspects.functions]
    framed = islice(_suspect_places(findings), _LEADING * _LEADING)
    ran = _lines_run(findings.evidence)
    seen: set[tuple[str, int]] = set()
    for path, line in chain(ranked[:_LEADING], framed, ranked[:_MOST_FUNCTIONS]):
        source = readable(findings.evidence.files, path)
        function = source.function_at(line) if source else None
        if not source or not function or (path, function.first_line) in seen:
            continue
        body = range(function.node.body[0].lineno, function.last_line + 1)
        if len(seen) < _LIKELY or not ran or not ran.get(path, set()).isdisjoint(body):
            seen.add((path, function.first_line))
            yield path, source, function


def _lines_run(evidence: Evidence) -> dict[str, set[int]]:
    ran: dict[str, set[int]] = {}
    for test in evidence.failing:
        for path, lines in test.lines.items():
            ran.setdefault(path, set()).update(lines)
    return ran


def _function_lines(
    source: Source, function: Function, focus: Sequence[int], most: int, with_docstring: bool
) -> set[int]:
    """The whole function if it has at most `most` characters, else windows on the focus."""
    whole = set(span(function.node))
    classes = class_headings(source, function.first_line)
    if with_docstring and size_of(source, whole) <= most:
        return whole | classes
    whole -= set(_long_docstring(function.node))
    if size_of(source, whole) <= most:
        return whole | classes
    lines = {function.node.lineno}
    inside = [line for line in focus if line in whole] or [function.node.lineno]
    # What the windows leave of the room goes to the rest of the function, from its top.
    for window in chain(map(_around, inside), ([line] for line in sorted(whole))):
        wider = lines | whole.intersection(window)
        if len(wider) > len(lines) and size_of(source, wider) > most:
            break
        lines = wider
    return lines | classes


def _long_docstring(node: FunctionNode | ast.ClassDef) -> range:
    """What to leave out of a docstring. Its quotes stay, so that the code reads as code."""
    lines = docstring(node)
    return lines[2:-1] if len(lines) > _SHORT_DOCSTRING_LINES else range(0)


def _around(line: int) -> range:
    return range(line - _WINDOW_LINES, line + _WINDOW_LINES + 1)


def _add_loose_lines(listing: CodeListing, findings: Findings) -> None:
    added = 0
    for path, line in islice(_suspect_places(findings), 10 * _MOST_LOOSE_LINES):
        source = readable(listing.files, path)
        if not source or source.function_at(line) or line in listing.lines_by_path.get(path, ()):
            continue
        every = chain.from_iterable(definitions(source).values())
        statements = (d.lines for d in every if line in d.lines and len(d.lines) <= 30)
        lines = min(statements, key=len, default=_around(line))
        listing.add(path, {*lines, *class_headings(source, line)})
        if (added := added + 1) == _MOST_LOOSE_LINES:
            return


def _add_used(
    listing: CodeListing, path: str, source: Source, function: Function, *, callees: bool
) -> None:
    """What the function takes from its own file: imports, constants and, if asked, code."""
    by_name = definitions(source)
    names = used_names(function.node)
    if callees and function.classes:
        names += ["__init__", "setUp", "setup_method"]
    for name in names:
        for definition in by_name.get(name, ()):
            in_reach = not definition.classes or definition.classes[-1].name in function.classes
            is_code = isinstance(definition.node, FunctionNode | ast.ClassDef)
            if in_reach and (callees or not is_code):
                _add_definition(listing, path, source, definition)


def _add_callees_elsewhere(listing: CodeListing, evidence: Evidence, function: Function) -> None:
    """Functions that it names and the failing tests ran, and others that no namesake confuses."""
    ran = _lines_run(evidence)
    paths = islice(filter(evidence.editable, ran), _MOST_FILES_SEARCHED)
    sources = {path: source for path in paths if (source := readable(evidence.files, path))}
    for name in used_names(function.node):
        found = [
            (path, source, definition)
            for path, source in sources.items()
            for definition in definitions(source).get(name, ())
            if not isinstance(definition.node, ast.Import | ast.ImportFrom)
        ]
        for path, source, definition in found:
            alone = len(found) == 1 and not definition.classes
            if alone or not ran[path].isdisjoint(definition.lines):
                _add_definition(listing, path, source, definition)


def _add_fixtures(listing: CodeListing, path: str, function: Function) -> None:
    directories = path.split("/")[:-1]
    conftests = [
        "/".join([*directories[:n], "conftest.py"]) for n in range(len(directories), -1, -1)
    ]
    for parameter in function.node.args.args:
        for each in (path, *conftests):
            source = readable(listing.files, each)
            if source and (found := definitions(source).get(parameter.arg)):
                _add_definition(listing, each, source, found[-1])
                break


def _add_definition(
    listing: CodeListing, path: str, source: Source, definition: Definition
) -> None:
    node, lines = definition.node, set(definition.lines)
    if isinstance(node, FunctionNode | ast.ClassDef):
        lines -= set(_long_docstring(node))
        if size_of(source, lines) > _DEFINITION_CHARS:
            lines = set(heading(node))
    elif size_of(source, lines) > _DEFINITION_CHARS:
        lines = set(definition.lines[:_WINDOW_LINES])
    listing.add(path, lines | {each.lineno for each in definition.classes})
