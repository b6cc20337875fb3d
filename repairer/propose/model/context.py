"""Chooses and formats the code that the model is shown."""

import ast
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, zip_longest

from repairer.locate.evidence import Evidence, FailingTest, group_by_cause
from repairer.patch.patch import Files
from repairer.propose.model.apply_edits import without_ending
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
    used_names,
)
from repairer.text import shorten

_MAX_LINE_CHARS = 500
_FILE_CHARS = 40  # The size of a file's data tags, without its path.
_GAP_CHARS = 16  # The size of one `@@ line N @@`.

_MAX_TESTS = 8
_LEADING = 3  # The top suspects are shown with their docstrings and with what they use.
_LIKELY = 20  # Below this rank, a function gets less space, and only if a failing test ran it.
_MAX_FUNCTIONS = 150  # More than ever fit. It limits how many files are parsed.
_MAX_MODULE_LEVEL_LINES = 12  # Suspects outside functions: constants, tables, other languages.
_MAX_FILES_SEARCHED = 30
_WINDOW_LINES = 5  # On each side of a suspect line in a function too long to show.
_NON_PYTHON_TEST_LINES = 10  # Extra lines above a failure, since the test's start is unknown.
_SHORT_DOCSTRING_LINES = 4
_DEFINITION_CHARS = 900

_Found = tuple[str, Source, Function]


class CodeListing:
    """Selected lines of files, up to a size limit. They are verbatim, so edits can copy them."""

    def __init__(
        self, files: Files, limit: int, seen: Mapping[str, set[int]] | None = None
    ) -> None:
        """Start an empty listing. The lines in `seen` were shown earlier, and are not repeated."""
        self.files = files
        self.lines_by_path: dict[str, set[int]] = {}
        self.size = 0
        self.limit = limit  # In characters.
        self._seen = seen or {}

    def add(self, path: str, lines: Iterable[int]) -> bool:
        """Add all the lines if they fit within `limit`, or else none. Return whether they fit."""
        source = public_source(self.files, path)
        if source is None:
            return False
        shown = self.lines_by_path.get(path, set())
        wanted = {line for line in lines if 1 <= line <= len(source.lines)}
        if wanted <= self._seen.get(path, set()):
            return True
        new = wanted - shown
        cost = size_of(source, new)
        if not shown:
            cost += _FILE_CHARS + len(path)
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
            if (source := public_source(self.files, path))
        )


def size_of(source: Source, lines: Iterable[int]) -> int:
    """Return the number of characters that these lines take up in a listing."""
    return sum(min(len(source.lines[line - 1]), _MAX_LINE_CHARS + 1) for line in lines)


def show_lines(source: Source, lines: Iterable[int]) -> str:
    """Format lines, with a line number at the start of each consecutive run.

    This takes about a sixth fewer tokens than numbering every line.
    """
    parts = []
    previous = None
    for line in sorted(lines):
        gap = source.lines[previous : line - 1]
        if previous is None or len(gap) > 3 or any(text.strip() for text in gap):
            parts.append(f"@@ line {line} @@")
        else:
            parts += map(without_ending, gap)
        parts.append(shorten(without_ending(source.lines[line - 1]), _MAX_LINE_CHARS))
        previous = line
    return "\n".join(parts)


def select_tests(listing: CodeListing, evidence: Evidence) -> None:
    """Add the failing tests, one for each cause first, and then their fixtures and helpers."""
    interleaved = chain.from_iterable(zip_longest(*group_by_cause(evidence.failing)))
    tests = list(islice(filter(None, interleaved), 10 * _MAX_TESTS))
    found = list(dict.fromkeys(f for test in tests for f in _test_functions(evidence, test)))
    frames = [frame for test in tests for frame in test.failure.frames]
    for path, source, function in found[:_MAX_TESTS]:
        focus = [frame.line for frame in frames if frame.path == path]
        # The body matters more than a long table of parameters above it.
        focus += range(function.node.lineno, function.last_line + 1)
        listing.add(
            path, _function_lines(source, function, focus, listing.limit // 2, with_docstring=True)
        )
    for frame in frames:
        module = public_source(evidence.files, frame.path)
        if module and not evidence.editable(frame.path) and not module.function_at(frame.line):
            above = 0 if frame.path.endswith(".py") else _NON_PYTHON_TEST_LINES
            listing.add(
                frame.path, range(frame.line - _WINDOW_LINES - above, _around(frame.line).stop)
            )
    for path, source, function in found[:_MAX_TESTS]:
        _add_fixtures(listing, path, function)
        _add_used(listing, path, source, function, callees=True)


def select_code(listing: CodeListing, findings: Findings, *, only_leading: bool = False) -> None:
    """Add the suspect functions and the code that they use, or the whole project if it fits."""
    evidence, budget = findings.evidence, listing.limit
    ranked = list(_ranked_functions(findings))
    focus: dict[str, list[int]] = {}
    for path, line in _suspect_places(findings):
        focus.setdefault(path, []).append(line)

    def add(found: _Found, max_chars: int, with_docstring: bool = False) -> bool:
        path, source, function = found
        lines = _function_lines(source, function, focus.get(path, ()), max_chars, with_docstring)
        return listing.add(path, lines)

    shows_everything = not only_leading and _add_whole_project(listing, evidence, list(focus))
    if shows_everything:
        return
    # Breadth comes before depth: a function that is not shown costs the model a call to find.
    for found in ranked[:_LEADING]:
        add(found, budget // 5, with_docstring=True)
    _add_module_level_lines(listing, findings)
    if only_leading:
        return
    for found in ranked[:_LEADING]:
        _add_used(listing, *found, callees=False)
    listing.limit = budget * 9 // 10
    shown = []
    for rank, found in enumerate(ranked[_LEADING:], _LEADING):
        if add(found, budget // 10 if rank < _LIKELY else budget // 25):
            shown.append(found)
    listing.limit = budget
    for found in ranked[:_LEADING]:
        _add_used(listing, *found, callees=True)
        _add_callees_elsewhere(listing, evidence, found[2])
    for found in ranked[:_LEADING] + shown:
        add(found, budget // 3)  # If space is left, expand excerpts to whole functions.
    for found in shown:
        _add_used(listing, *found, callees=False)


def _all_lines(evidence: Evidence, path: str) -> range:
    source = public_source(evidence.files, path)
    return range(1, len(source.lines) + 1 if source else 1)


def _add_whole_project(listing: CodeListing, evidence: Evidence, suspects: list[str]) -> bool:
    """Add every source file if they all fit, and return whether they did."""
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


def _test_functions(evidence: Evidence, test: FailingTest) -> Iterator[_Found]:
    path, *names = test.id.partition("[")[0].split("::")
    if source := public_source(evidence.files, path):
        yield from ((path, source, f) for f in source.functions if f.qualname == ".".join(names))
    for frame in test.failure.frames:  # An inherited test, or a helper that asserts.
        is_product = evidence.is_editable_line(frame.path, frame.line)
        source = None if is_product else public_source(evidence.files, frame.path)
        if source and (function := source.function_at(frame.line)):
            yield frame.path, source, function


def _suspect_places(findings: Findings) -> Iterator[tuple[str, int]]:
    """Yield (path, line) pairs. Frames come first, so that a traceback can always be followed."""
    evidence = findings.evidence
    for cause in group_by_cause(evidence.failing)[:_LEADING]:
        frames = [frame for frame in cause[0].failure.frames if evidence.editable(frame.path)]
        yield from ((frame.path, frame.line) for frame in reversed(frames[-_LEADING:]))
    yield from ((suspect.path, suspect.line) for suspect in findings.suspects.lines)


def _ranked_functions(findings: Findings) -> Iterator[_Found]:
    ranked = [(suspect.path, suspect.last_line) for suspect in findings.suspects.functions]
    framed = islice(_suspect_places(findings), _LEADING * _LEADING)
    ran = _lines_run(findings.evidence)
    seen: set[tuple[str, int]] = set()
    for path, line in chain(ranked[:_LEADING], framed, ranked[:_MAX_FUNCTIONS]):
        source = public_source(findings.evidence.files, path)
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
    source: Source, function: Function, focus: Sequence[int], max_chars: int, with_docstring: bool
) -> set[int]:
    """Return the whole function if it fits in `max_chars`, or else windows around `focus`."""
    whole = set(span(function.node))
    classes = class_headings(source, function.first_line)
    if with_docstring and size_of(source, whole) <= max_chars:
        return whole | classes
    whole -= set(_long_docstring(function.node))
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


def _long_docstring(node: FunctionNode | ast.ClassDef) -> range:
    """Return the lines to omit from a long docstring. Its quotes stay, so the code is valid."""
    lines = docstring(node)
    return lines[2:-1] if len(lines) > _SHORT_DOCSTRING_LINES else range(0)


def _around(line: int) -> range:
    return range(line - _WINDOW_LINES, line + _WINDOW_LINES + 1)


def _add_module_level_lines(listing: CodeListing, findings: Findings) -> None:
    added = 0
    for path, line in islice(_suspect_places(findings), 10 * _MAX_MODULE_LEVEL_LINES):
        source = public_source(listing.files, path)
        if not source or source.function_at(line) or line in listing.lines_by_path.get(path, ()):
            continue
        every = chain.from_iterable(definitions(source).values())
        statements = (d.lines for d in every if line in d.lines and len(d.lines) <= 30)
        lines = min(statements, key=len, default=_around(line))
        listing.add(path, {*lines, *class_headings(source, line)})
        added += 1
        if added == _MAX_MODULE_LEVEL_LINES:
            return


def _add_used(
    listing: CodeListing, path: str, source: Source, function: Function, *, callees: bool
) -> None:
    """Add the imports, constants and optionally callees that a function uses from its file."""
    by_name = definitions(source)
    names = used_names(function.node)
    if callees and function.classes:
        names += ["__init__", "setUp", "setup_method"]
    for name in names:
        for definition in by_name.get(name, ()):
            in_scope = not definition.classes or definition.classes[-1].name in function.classes
            is_code = isinstance(definition.node, FunctionNode | ast.ClassDef)
            if in_scope and (callees or not is_code):
                _add_definition(listing, path, source, definition)


def _add_callees_elsewhere(listing: CodeListing, evidence: Evidence, function: Function) -> None:
    """Add definitions that the function names, if a failing test ran them or the name is unique."""
    ran = _lines_run(evidence)
    paths = islice(filter(evidence.editable, ran), _MAX_FILES_SEARCHED)
    sources = {path: source for path in paths if (source := public_source(evidence.files, path))}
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
            source = public_source(listing.files, each)
            if source and (found := definitions(source).get(parameter.arg)):
                _add_definition(listing, each, source, found[-1])
                break


def _add_definition(
    listing: CodeListing, path: str, source: Source, definition: Definition
) -> None:
    """Add a definition, or only its start if it is long."""
    node, lines = definition.node, set(definition.lines)
    if isinstance(node, FunctionNode | ast.ClassDef):
        lines -= set(_long_docstring(node))
        if size_of(source, lines) > _DEFINITION_CHARS:
            lines = set(heading(node))
    elif size_of(source, lines) > _DEFINITION_CHARS:
        lines = set(definition.lines[:_WINDOW_LINES])
    listing.add(path, lines | {each.lineno for each in definition.classes})
