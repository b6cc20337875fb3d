"""Evidence from the lines that run: untested additions, dead code and swallowed errors."""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from itertools import groupby

from repairer.python.source import unparse
from repairer.record.evidence import Evidence, EvidenceKind
from repairer.text import one_line, some_of
from repairer.verification.assessment.changed_code import ChangedFile, own_lines, statements
from repairer.verification.baseline import as_lines

LinesByPath = Mapping[str, Set[int]]

_EXITS = (ast.Raise, ast.Return, ast.Break, ast.Continue)
_ANY_ERROR = {"Exception", "BaseException"}
_PROGRAMMING_ERRORS = {
    "AttributeError",
    "IndexError",
    "NameError",
    "TypeError",
    "UnboundLocalError",
}


def merged_lines(
    coverages: Iterable[Mapping[str, str]], files: Sequence[ChangedFile]
) -> LinesByPath:
    """Return the lines of the changed files that any of the reports' coverage includes."""
    masks: dict[str, int] = defaultdict(int)
    for coverage in coverages:
        for file in files:
            masks[file.path] |= int(coverage.get(file.path, "0"), 16)
    return as_lines({file.path: f"{masks[file.path]:x}" for file in files})


def untested_statements(file: ChangedFile, ran: Set[int]) -> list[ast.stmt]:
    return [each for each in file.added_statements if ran.isdisjoint(own_lines(each))]


def dead_lines(
    file: ChangedFile, before: Set[int], after: Set[int], in_passing: Set[int]
) -> list[int]:
    """Return the new numbers of the changed functions' unedited lines that no longer run.

    `in_passing` holds the old lines that passing tests ran.
    """
    dead = [
        statement
        for statement in statements(file.old)
        if statement.lineno in file.old_function_lines
        and (lines := own_lines(statement)) & before
        and lines.isdisjoint(file.removed_lines)
        and after.isdisjoint(file.new_line_by_old[line] for line in lines)
    ]
    # A bug's own symptom, such as a raise or its handler, is rightly no longer reached.
    if any(isinstance(statement, _EXITS) for statement in dead) and not _is_cut_off(file, dead):
        dead = [statement for statement in dead if statement.lineno in in_passing]
    return [file.new_line_by_old[statement.lineno] for statement in dead]


def _is_cut_off(file: ChangedFile, dead: Sequence[ast.stmt]) -> bool:
    """Return whether the compiler finds that some of the statements can never run."""
    live = file.compiled_lines
    return bool(live) and any(file.new_line_by_old[each.lineno] not in live for each in dead)


def untested_evidence(lines_by_path: Mapping[str, Sequence[int]]) -> Iterator[Evidence]:
    if first := next(iter(lines_by_path), None):
        text = f"No test runs the added code at {_places(lines_by_path)}."
        yield EvidenceKind.UNTESTED_LINES.evidence(text, first, lines_by_path[first][0])


def dead_code_evidence(lines_by_path: Mapping[str, Sequence[int]]) -> Iterator[Evidence]:
    if first := next(iter(lines_by_path), None):
        text = f"With it no test or nearby input reaches {_places(lines_by_path)} any more."
        yield EvidenceKind.DEAD_CODE.evidence(text, first, lines_by_path[first][0])


def swallowed_errors(file: ChangedFile, ran_in_targets: Set[int]) -> Iterator[Evidence]:
    """Yield evidence if a target passes through a new handler that only discards the exception."""
    for node in ast.walk(file.new.tree or ast.Pass()):
        match node:
            case ast.ExceptHandler(kind, _, body) if _discards(node, file):
                is_used = body[0].lineno in ran_in_targets
            case ast.With(
                [
                    ast.withitem(
                        ast.Call(ast.Name("suppress") | ast.Attribute(_, "suppress"), [kind, *_])
                    )
                ]
            ):
                is_used = node.lineno in ran_in_targets
            case _:
                continue
        if is_used and node.lineno in file.added_lines:
            error = f"`{one_line(unparse(kind), 60)}`" if kind else "every exception"
            text = f"The failing test passes because {file.place(node.lineno)} discards {error}."
            yield EvidenceKind.SWALLOWED_ERROR.evidence(text, file.path, node.lineno)
            return


def _discards(handler: ast.ExceptHandler, file: ChangedFile) -> bool:
    """Return whether the handler hides bugs, or is a new one that settles for a constant."""
    kinds = {node.id for node in ast.walk(handler.type or ast.Pass()) if isinstance(node, ast.Name)}
    is_new = handler.body[0].lineno in file.added_lines
    hides_bugs = not handler.type or kinds & _ANY_ERROR or (is_new and kinds & _PROGRAMMING_ERRORS)
    if not hides_bugs:
        return is_new and all(map(_gives_up, handler.body))
    nodes = list(ast.walk(handler))
    is_used = any(isinstance(node, ast.Name) and node.id == handler.name for node in nodes)
    return not is_used and not any(isinstance(node, ast.Raise) for node in nodes)


def _gives_up(statement: ast.stmt) -> bool:
    """Return whether the statement does nothing, or settles for a constant."""
    match statement:
        case ast.Return(value) | ast.Assign(value=value) if value:
            return not any(isinstance(node, ast.Name) for node in ast.walk(value))
    return isinstance(statement, ast.Pass | ast.Return | ast.Continue | ast.Break)


def _places(lines_by_path: Mapping[str, Sequence[int]]) -> str:
    """Return the lines as a few ranges, such as `a.py:3-5, a.py:9`."""
    places = []
    for path, lines in lines_by_path.items():
        for _, group in groupby(enumerate(lines), key=lambda pair: pair[1] - pair[0]):
            first, *rest = (line for _, line in group)
            places.append(f"{path}:{first}-{rest[-1]}" if rest else f"{path}:{first}")
    return some_of(places)
