"""Finds suspect code without coverage, from the names that a failing test uses."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from repairer.locate.evidence import COMMAND, IDENTIFIER, FailingTest, Lines
from repairer.patch.patch import Files

_SOURCE = re.compile(
    r".*\.(py|[ch](pp|xx|c)?|rs|go|java|kt|scala|cs|rb|php|[cm]?[jt]sx?|swift|lua)"
)
_DEFINITION = re.compile(
    r"\b(?:fn|function\*?|def|fun|func(?: \([^)]*\))?) +(\w+)"
    r"|\b(?:const|let|var) +(\w+) *= *(?:async *)?(?:function|\(.*\).*=>|\w+ *=>)"
    # A C function or a method: it opens a body, where a call or a prototype ends in a semicolon.
    r"|^(?!\s*(?:if|for|while|switch|catch|return|else)\b)"
    r"[\w\s*&:<>,\[\]]*?\b(\w+) *\([^;]*[){,]\s*$"
)
_LINES_ABOVE = 6  # A test usually computes the value that it checks within this many lines.
_MAX_TESTS = 20
_MAX_FILES = 5000
_MAX_BODY_LINES = 60
_MAX_LINE_CHARS = 300
_MAX_DEFINITIONS = 3  # A name with more, such as `new` or `main`, identifies nothing.


def with_named_code(
    failing: Sequence[FailingTest], files: Files, editable: Callable[[str], bool]
) -> list[FailingTest]:
    """Return the tests, estimating `lines` for command failures, which have no coverage.

    The estimate is the lines of the functions that the test's name, message or code mentions.
    """
    uncovered = [test for test in failing if test.failure.kind == COMMAND][:_MAX_TESTS]
    names = {
        test.id: set(IDENTIFIER.findall(" ".join(_related_text(test, files)))) for test in uncovered
    }
    found = _definitions(set().union(*names.values()), files, editable) if uncovered else {}

    def lines(wanted: set[str]) -> Lines:
        by_path: dict[str, frozenset[int]] = {}
        for places in (found.get(name, []) for name in wanted):
            if len(places) > _MAX_DEFINITIONS:
                continue
            for path, span in places:
                by_path[path] = by_path.get(path, frozenset()).union(span)
        return by_path

    return [replace(t, lines=lines(names[t.id])) if t.id in names else t for t in failing]


def _related_text(test: FailingTest, files: Files) -> Iterator[str]:
    """Yield the test's name, its failure message, and the code just above its last frames."""
    yield test.id.rpartition("::")[2].removeprefix("test_")
    yield test.failure.message.partition("\n")[2]
    for frame in test.failure.frames[-3:]:
        lines = files.get(frame.path, b"").decode(errors="replace").split("\n")
        yield from lines[max(frame.line - _LINES_ABOVE, 0) : frame.line]


def _definitions(
    names: set[str], files: Files, editable: Callable[[str], bool]
) -> dict[str, list[tuple[str, range]]]:
    """Return the path and lines of each function definition with one of these names."""
    found: dict[str, list[tuple[str, range]]] = {}
    for path in [p for p in files if _SOURCE.fullmatch(p) and editable(p)][:_MAX_FILES]:
        lines = files[path].decode(errors="replace").split("\n")
        for index, line in enumerate(lines):
            if len(line) < _MAX_LINE_CHARS and not names.isdisjoint(IDENTIFIER.findall(line)):
                match = _DEFINITION.search(line)
                if match and (name := match[match.lastindex or 0]) in names:
                    found.setdefault(name, []).append((path, _body(lines, index)))
    return found


def _body(lines: list[str], first: int) -> range:
    """Return a definition's line numbers, found by indentation so that any language works."""
    margin = len(lines[first]) - len(lines[first].lstrip())
    last = first
    for last in range(first + 1, min(first + _MAX_BODY_LINES, len(lines))):
        text = lines[last].lstrip()
        if text and len(lines[last]) - len(text) <= margin and text[0] not in "{)#":
            break
    return range(first + 1, last + 2)
