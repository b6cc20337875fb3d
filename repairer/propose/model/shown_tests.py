"""Chooses the test code that the model is shown: the failing tests, and their nearest passing."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import accumulate, chain, islice, zip_longest
from typing import NamedTuple

from repairer.locate.evidence import Evidence, FailingTest, code_of_test, group_by_cause
from repairer.propose.model.excerpts import around, summary, without_long_docstring
from repairer.propose.model.listing import CodeListing, size_of
from repairer.propose.model.relevance import is_decorator
from repairer.propose.model.untrusted_text import public_source
from repairer.python.source import (
    Function,
    Source,
    class_headings,
    definitions,
    span,
    unparse,
    used_names,
)

_MAX_FAILING_TESTS = 12
_MAX_PASSING_TESTS = 2
_NEAREST_TESTS = 6  # Of these, the ones in the failing test's own file are preferred.

# Sizes in characters.
_FIRST_TEST_CHARS = 2500
_OTHER_TEST_CHARS = 1200
_ENOUGH_TESTS_CHARS = 3000  # Beyond this, no further test is started.
_HELPER_CHARS = 450
_HELPERS_CHARS = 700  # For all fixtures, helpers and constants together.
_DATA_CHARS = 2500
_PASSING_TESTS_CHARS = 450

_NON_PYTHON_TEST_LINES = 10  # Extra lines above a failure, since the test's start is unknown.
_FILE_NAME = re.compile(r"""(?<=["'/])([\w.-]+)\.\w+(?=["'])""")
_MISSING_IMPORT = re.compile(r"cannot import name '(\w+)' from '([\w.]+)'")


class _TestCode(NamedTuple):
    """A test function or its helper, with its file."""

    path: str
    source: Source
    function: Function


def select_tests(listing: CodeListing, evidence: Evidence) -> None:
    """Add the failing tests that differ most, and then their fixtures and helpers."""
    interleaved = filter(None, chain.from_iterable(zip_longest(*group_by_cause(evidence.failing))))
    tests = list(islice(interleaved, _MAX_FAILING_TESTS))
    frames = [frame for test in tests for frame in test.failure.frames]
    cases = {test.id.partition("[")[2].removesuffix("]") for test in tests}
    start = listing.size
    shown: list[_TestCode] = []
    for code in _most_varied_first(each for test in tests for each in _code_of(evidence, test)):
        if listing.size - start > _ENOUGH_TESTS_CHARS:
            break
        failed = [frame.line for frame in frames if frame.path == code.path]
        max_chars = min(_OTHER_TEST_CHARS if shown else _FIRST_TEST_CHARS, listing.limit // 2)
        listing.add(code.path, _test_lines(code, failed, cases, max_chars))
        shown.append(code)
    for path, line in dict.fromkeys((frame.path, frame.line) for frame in frames):
        module = public_source(evidence.files, path)
        if not module or evidence.editable(path) or module.function_at(line):
            continue
        if not path.endswith(".py"):
            listing.add(path, range(around(line).start - _NON_PYTHON_TEST_LINES, around(line).stop))
        elif listing.size == start:  # Otherwise the failure's own line says enough.
            listing.add(path, around(line))
    with listing.at_most(_HELPERS_CHARS):
        for code in shown:
            _add_fixtures(listing, code)
            _add_used(listing, code)
    if tests:
        with listing.at_most(_DATA_CHARS):
            _add_data_files(listing, evidence, tests[0])


def select_passing_tests(listing: CodeListing, evidence: Evidence) -> None:
    """Add the passing tests that run nearly the same code, as they say what has to stay true."""
    if not evidence.failing:
        return
    failing = group_by_cause(evidence.failing)[0][0]
    functions = dict.fromkeys(test.partition("[")[0] for test in evidence.nearest_passing(failing))
    own_file = failing.id.partition("::")[0]
    nearest = sorted(islice(functions, _NEAREST_TESTS), key=lambda t: not t.startswith(own_file))
    candidates = (f for test in nearest for f in _functions_with_id(evidence, test))
    added = 0
    with listing.at_most(_PASSING_TESTS_CHARS):
        for path, _, function in candidates:
            if added < _MAX_PASSING_TESTS and not listing.shows(path, function.node.lineno):
                added += listing.add(path, span(function.node))


def _functions_with_id(evidence: Evidence, test_id: str) -> Iterator[_TestCode]:
    path, *names = test_id.partition("[")[0].split("::")
    if source := public_source(evidence.files, path):
        qualname = ".".join(names)
        yield from (_TestCode(path, source, f) for f in source.functions if f.qualname == qualname)


def _code_of(evidence: Evidence, test: FailingTest) -> Iterator[_TestCode]:
    """Yield the test and the helpers in its traceback, or the tests that need a missing import."""
    yield from _functions_with_id(evidence, test.id)
    for frame in test.failure.frames:
        source = public_source(evidence.files, frame.path)
        if source is None or evidence.is_editable_line(frame.path, frame.line):
            continue
        if function := source.function_at(frame.line):
            functions = [] if is_decorator(function.node) else [function]
        else:
            missing = _missing_names(evidence, source, test.failure.message)
            functions = [f for f in source.functions if missing.intersection(used_names(f.node))]
        yield from (_TestCode(frame.path, source, each) for each in functions)


def _missing_names(evidence: Evidence, tests: Source, message: str) -> set[str]:
    """Return the names that the tests cannot import from a module. The error gives only one."""
    error = _MISSING_IMPORT.search(message)
    if error is None:
        return set()
    name, module = error.groups()
    stem = f"/{module.replace('.', '/')}"
    paths = (p for p in evidence.files if f"/{p}".endswith((f"{stem}.py", f"{stem}/__init__.py")))
    text = b"".join(evidence.files[path] for path in paths).decode(errors="replace")
    imported = {
        imported
        for imported, found in definitions(tests).items()
        if any(getattr(each.node, "module", None) == module for each in found)
    }
    return {name} | (imported - set(re.findall(r"\w+", text)) if text else set())


def _most_varied_first(tests: Iterable[_TestCode]) -> Iterator[_TestCode]:
    """Yield the first test, and then each time the one with the most words that are still new."""
    new_words = {
        test: set(re.findall(r"\w+", unparse(test.function.node)))
        for test in islice(dict.fromkeys(tests), _MAX_FAILING_TESTS)
    }
    chosen = next(iter(new_words), None)
    while chosen:
        yield chosen
        seen = new_words.pop(chosen)
        new_words = {test: each - seen for test, each in new_words.items()}
        chosen = max(new_words, key=lambda test: len(new_words[test]), default=None)


def _test_lines(
    code: _TestCode, failed: list[int], cases: Collection[str], max_chars: int
) -> set[int]:
    """Return the lines of a test. Of a long one, those that say most about its failure."""
    _, source, function = code
    node = function.node
    lines = set(span(node))
    if size_of(source, lines) > max_chars:
        lines = without_long_docstring(node) - _other_rows(function, cases)
    if size_of(source, lines) > max_chars:
        inside = [line for line in failed if line in lines]
        # One that passed stays, as an example of what already works.
        passed = [s for s in node.body if _is_assertion(s) and span(s).stop <= min(inside or [0])]
        lines.difference_update(*map(span, passed[:-1]))
        if size_of(source, lines) > max_chars:
            lines = _nearest(source, lines, min(inside, default=node.lineno), max_chars)
            lines.add(node.lineno)
    return lines | class_headings(source, node.lineno)


def _nearest(source: Source, lines: set[int], failure: int, max_chars: int) -> set[int]:
    """Return as many of the lines nearest to the failing one as fit."""
    ordered = sorted(lines)
    position = ordered.index(failure)
    ranks = sorted(range(len(ordered)), key=lambda index: abs(index - position))
    sizes = accumulate(size_of(source, [ordered[index]]) for index in ranks)
    return {ordered[index] for index, size in zip(ranks, sizes, strict=True) if size <= max_chars}


def _is_assertion(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(attr=name) | ast.Name(name))):
            return name.startswith("assert")
    return isinstance(statement, ast.Assert)


def _other_rows(test: Function, cases: Collection[str]) -> set[int]:
    """Return the lines of the test's tables of parameters that belong to none of these cases."""
    lines: set[int] = set()
    for decorator in test.node.decorator_list:
        match decorator:
            case ast.Call(args=[_, ast.List(rows) | ast.Tuple(rows), *_]):
                if rows:
                    lines.update(range(rows[0].lineno, (rows[-1].end_lineno or 0) + 1))
                for index, row in enumerate(rows):
                    pattern = re.compile(rf"(.*-)?{_id_pattern(row, index)}\d*(-.*)?", re.DOTALL)
                    if any(map(pattern.fullmatch, cases)):
                        lines.difference_update(range(row.lineno, (row.end_lineno or 0) + 1))
                lines.discard(decorator.lineno)
    return lines


def _id_pattern(row: ast.expr, index: int) -> str:
    """Return a pattern for the id that pytest gives to a row of parameters."""
    values = [row]
    if isinstance(row, ast.Tuple | ast.List):
        values = row.elts
    elif isinstance(row, ast.Call):
        values = [each.value for each in row.keywords if each.arg == "id"] or row.args
    return "-".join(
        re.escape(str(each.value).encode("unicode_escape").decode())
        if isinstance(each, ast.Constant)
        else rf"[^-]*\D{index}"
        for each in values
    )


def _add_data_files(listing: CodeListing, evidence: Evidence, test: FailingTest) -> None:
    """Add the short data files that are named after the test, or by its code or variables.

    The extension is ignored, since an input and its expected output often differ only in that.
    """
    values = (text for frame in test.failure.frames[:1] for text in frame.values.values())
    stems = set(_FILE_NAME.findall(" ".join([*code_of_test(evidence, test), *values])))
    stems.add(test.id.partition("[")[0].rpartition("::")[2])
    is_in_folder = "/" in test.id.partition("::")[0]
    # A file at the root, such as setup.cfg, is the project's own, unless the tests are there too.
    for path in (path for path in evidence.files if "/" in path or not is_in_folder):
        stem, _, extension = path.rpartition("/")[2].rpartition(".")
        if stem in stems and extension not in ("py", "pyi"):
            listing.add_file(path)


def _add_fixtures(listing: CodeListing, test: _TestCode) -> None:
    directories = test.path.split("/")[:-1]
    conftests = [
        "/".join([*directories[:n], "conftest.py"]) for n in range(len(directories), -1, -1)
    ]
    for parameter in test.function.node.args.args:
        for path in (test.path, *conftests):
            source = public_source(listing.files, path)
            if source and (found := definitions(source).get(parameter.arg)):
                listing.add(path, summary(source, found[-1].node, (), _HELPER_CHARS))
                break


def _add_used(listing: CodeListing, test: _TestCode) -> None:
    """Add the set-up, helpers and constants of the test's file that its shown lines use."""
    path, source, function = test
    names = dict.fromkeys(("setUp", "setup_method"))
    for node in ast.walk(function.node):
        match node:
            case ast.Name(name) | ast.Attribute(ast.Name("self" | "cls"), name):
                if listing.shows(path, node.lineno):
                    names[name] = None
    for name in names:
        for each in definitions(source).get(name, ()):
            is_visible = not each.classes or each.classes[-1].name in function.classes
            # An import says something only if it renames.
            is_plain_import = any(a.name == name for a in getattr(each.node, "names", ()))
            if is_visible and not is_plain_import:
                listing.add(path, summary(source, each.node, names, _HELPER_CHARS))
