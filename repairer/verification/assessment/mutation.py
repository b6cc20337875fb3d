"""Mutation testing of the code that a patch adds: do the tests notice small changes to it?"""

import ast
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from copy import copy
from dataclasses import dataclass
from enum import IntEnum

from repairer.guard.files import PROSE
from repairer.patch.patch import Patch, PatchedFiles
from repairer.python.source import unparse
from repairer.record.evidence import Evidence, EvidenceKind
from repairer.text import one_line
from repairer.verification.assessment.changed_code import ChangedFile, expressions, own_lines
from repairer.verification.assessment.literals import NewLiteral
from repairer.verification.assessment.target_values import is_number
from repairer.verification.execution import Outcomes, PatchTester, TestMode, code_edits
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.messages import TestId, TestReport

_SHOWN_CHARS = 40
_MIN_MUTANTS = 2
# Mutants are budgeted by estimates, not by the clock, so that load does not change the evidence.
_MUTATION_SECONDS = 0.5
_SWAP_SECONDS = 0.05  # For one whose function can be swapped into tests that are collected.
_IMPORT_SECONDS = 0.2  # For any other.
_COMPARISONS: dict[type[ast.cmpop], type[ast.cmpop]] = {
    ast.Lt: ast.LtE,
    ast.LtE: ast.Lt,
    ast.Gt: ast.GtE,
    ast.GtE: ast.Gt,
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
    ast.Is: ast.IsNot,
    ast.IsNot: ast.Is,
    ast.In: ast.NotIn,
    ast.NotIn: ast.In,
}
_OPERATORS: dict[type[ast.operator], type[ast.operator]] = {
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Add,
    ast.Div: ast.Mult,
    ast.FloorDiv: ast.Mod,
    ast.BitOr: ast.BitAnd,
    ast.BitAnd: ast.BitOr,
}
_DELETABLE = (ast.Expr, ast.Assign, ast.AugAssign, ast.Raise, ast.Return, ast.Continue, ast.Break)


class Priority(IntEnum):
    """The order in which mutants are tried, as there is time for only a few."""

    NEW_NUMBER = 1
    NEW_EXPRESSION = 2
    STATEMENT = 3
    KEPT_EXPRESSION = 4  # It is on a changed line, but was in the replaced code too.


@dataclass(frozen=True)
class Mutant:
    """The patched file with one node's text replaced."""

    file: ChangedFile
    node: ast.expr | ast.stmt
    replacement: str
    priority: Priority = Priority.NEW_EXPRESSION

    @property
    def data(self) -> bytes:
        node, lines = self.node, self.file.new.lines
        assert node.end_lineno
        # Columns count the bytes of UTF-8.
        head = lines[node.lineno - 1].encode()[: node.col_offset].decode()
        tail = lines[node.end_lineno - 1].encode()[node.end_col_offset :].decode()
        text = f"({self.replacement})" if isinstance(node, ast.expr) else self.replacement
        parts = [*lines[: node.lineno - 1], head, text, tail, *lines[node.end_lineno :]]
        return "".join(parts).encode(self.file.new.encoding, errors="backslashreplace")

    @property
    def is_in_function(self) -> bool:
        """Whether it is in a function's body, where it can be tested without a new import."""
        function = self.file.new.function_at(self.node.lineno)
        return function is not None and self.node.lineno >= function.node.body[0].lineno

    @property
    def can_object(self) -> bool:
        """Whether its survival would speak against the patch even if the tests catch others."""
        return self.priority is Priority.NEW_NUMBER

    def describe(self) -> str:
        old, new = (one_line(text, _SHOWN_CHARS) for text in (unparse(self.node), self.replacement))
        change = f"with `{new}` in place of" if isinstance(self.node, ast.expr) else "without"
        return f"{change} `{old}` at {self.file.place(self.node.lineno)}"


class MutantTester:
    """Runs tests on mutants of a patch: the `quick` ones, and the `others` only to confirm."""

    def __init__(
        self,
        tester: PatchTester,
        patch: Patch,
        quick: Sequence[TestId],
        others: Sequence[TestId],
        is_target: Callable[[TestId], bool],
        cancel: Cancel,
    ) -> None:
        self.is_target = is_target
        self._tester = tester
        # Documentation does not affect the tests, and would prevent swapping a function's code.
        code = Patch(tuple(change for change in patch.changes if not PROSE.match(change.path)))
        self._patched = PatchedFiles(tester.files, code)
        self._quick = quick
        self._others = others
        self._cancel = cancel
        self._quick_runs: dict[Mutant, Outcomes] = {}

    def compiles(self, mutant: Mutant) -> bool:
        return not self._quick_run(mutant).first.not_compiling

    def first_failure(self, mutant: Mutant) -> TestReport | None:
        """Return the report of the first quick test that does not pass."""
        outcomes = self._quick_run(mutant)
        return next((outcomes.report(t) for t in self._quick if not outcomes.passed(t)), None)

    def fails_as_before(self, report: TestReport | None) -> bool:
        """Return whether this is a target, failing with the exception that it had unpatched."""
        if report is None or report.failure is None or not self.is_target(report.id):
            return False
        before = self._tester.baseline.reports.get(report.id)
        return bool(before and before.failure and before.failure.kind == report.failure.kind)

    def survives(self, mutant: Mutant) -> bool:
        """Return whether the other tests pass too."""
        if self.first_failure(mutant):
            return False
        return not self._others or all(map(self._run(mutant, self._others).passed, self._others))

    def estimated_seconds(self, mutant: Mutant) -> float:
        can_swap = self._can_swap(self._patch_of(mutant))
        seconds = sum(map(self._tester.baseline.usual_seconds, self._quick))
        return seconds + (_SWAP_SECONDS if can_swap else _IMPORT_SECONDS)

    def _quick_run(self, mutant: Mutant) -> Outcomes:
        if mutant not in self._quick_runs:
            self._quick_runs[mutant] = self._run(mutant, self._quick)
        return self._quick_runs[mutant]

    def _patch_of(self, mutant: Mutant) -> Patch:
        return self._patched.edited({mutant.file.path: mutant.data})

    def _run(self, mutant: Mutant, tests: Sequence[TestId]) -> Outcomes:
        patch = self._patch_of(mutant)
        # Collecting the whole suite for swaps would take longer than a few mutants do without.
        can_swap = self._tester.has_collected and self._can_swap(patch)
        mode = TestMode.RETEST if can_swap else TestMode.DIAGNOSE
        contents = patch.contents(self._tester.files)
        return self._tester.run(
            tests, patch, contents, mode, self._cancel, fail_fast_count=len(tests)
        )

    def _can_swap(self, patch: Patch) -> bool:
        return code_edits(patch, self._tester.files) is not None


def mutants_of(
    files: Sequence[ChangedFile], foreign: Sequence[NewLiteral], ran: Mapping[str, Set[int]]
) -> list[Mutant]:
    """Return mutants of the added code that the tests run, the most informative first."""
    numbers = {each.node for each in foreign if is_number(each.value)}
    mutants = (mutant for file in files for mutant in _mutants_in(file, numbers, ran[file.path]))
    # Outside functions, a fix often only has a version number or a new parameter's default.
    return sorted(mutants, key=lambda mutant: (not mutant.is_in_function, mutant.priority))


def run_mutants(
    tester: MutantTester, mutants: Sequence[Mutant], seeks_support: bool
) -> tuple[list[Mutant], list[Mutant]]:
    """Return the mutants that the tests catch, and those that survive.

    Only those run that could change the verdict.
    """
    caught: list[Mutant] = []
    survivors: list[Mutant] = []
    cost = 0.0
    for mutant in mutants:
        if (caught or not seeks_support) and not mutant.can_object:
            continue
        cost += tester.estimated_seconds(mutant)
        if len(caught) + len(survivors) >= _MIN_MUTANTS and cost > _MUTATION_SECONDS:
            if not caught:  # Too few were tried to say that the tests catch none.
                survivors = [each for each in survivors if each.can_object]
            break
        if tester.compiles(mutant):
            (caught if tester.first_failure(mutant) else survivors).append(mutant)
    # Before a survivor counts against the patch, the other tests of its code get their turn.
    while (survivor := _telling_survivor(caught, survivors)) and not tester.survives(survivor):
        survivors.remove(survivor)
        caught.append(survivor)
    return caught, survivors


def mutation_evidence(
    caught: Sequence[Mutant], survivors: Sequence[Mutant], seeks_support: bool
) -> Iterator[Evidence]:
    if mutant := _telling_survivor(caught, survivors):
        what = "that number" if mutant.can_object else "the new code"
        text = f"The tests do not check {what}: they also pass {mutant.describe()}."
        yield EvidenceKind.UNCHECKED_CHANGE.evidence(text, mutant.file.path, mutant.node.lineno)
    elif caught and seeks_support:
        text = f"The tests check the new code: they fail {caught[0].describe()}."
        yield EvidenceKind.MUTANTS_CAUGHT.evidence(text)


def _telling_survivor(caught: Sequence[Mutant], survivors: Sequence[Mutant]) -> Mutant | None:
    """Return a survivor that speaks against the patch. Most do not: few tests pin every detail."""
    pinned = {mutant.node for mutant in caught if mutant.can_object}
    telling = (m for m in survivors if not caught or (m.can_object and m.node not in pinned))
    return next(telling, None)


def _mutants_in(file: ChangedFile, numbers: Set[ast.expr], ran: Set[int]) -> Iterator[Mutant]:
    replaced = {ast.dump(node) for each in file.removed_statements for node in expressions(each)}
    for statement in file.added_statements:
        if ran.isdisjoint(own_lines(statement)):
            continue
        if isinstance(statement, _DELETABLE):
            yield Mutant(file, statement, "pass", Priority.STATEMENT)
        elif isinstance(statement, ast.If | ast.While):
            negated = unparse(ast.UnaryOp(ast.Not(), statement.test))
            yield Mutant(file, statement.test, negated, Priority.STATEMENT)
        for handler in getattr(statement, "handlers", ()):
            if handler.type and handler.lineno in file.added_lines:
                yield Mutant(file, handler.type, "()")
        for node in expressions(statement):
            if node.lineno not in file.added_lines:
                continue
            priority = Priority.NEW_NUMBER if node in numbers else Priority.NEW_EXPRESSION
            if ast.dump(node) in replaced:
                priority = Priority.KEPT_EXPRESSION
            yield from (Mutant(file, node, unparse(new), priority) for new in _replacements(node))


def _other_constants(node: ast.Constant) -> Iterator[bool | int | float | str]:
    match node.value:
        case bool(value):
            yield not value
        case int(value):
            yield from (value + 1, value - 1) if value > 2 else (value + 1,)
        case float(value):
            yield value * 2 or 1.0
        case str(value):
            yield "" if value else "x"


def _replacements(node: ast.expr) -> Iterator[ast.expr]:
    match node:
        case ast.Constant():
            yield from map(ast.Constant, _other_constants(node))
        case ast.Compare(_, [operator, *others]):
            yield _with(node, ops=[_COMPARISONS[type(operator)](), *others])
        case ast.BinOp(op=operator) if type(operator) in _OPERATORS:
            yield _with(node, op=_OPERATORS[type(operator)]())
        case ast.BoolOp(op=operator):
            yield _with(node, op=ast.Or() if isinstance(operator, ast.And) else ast.And())
        case ast.UnaryOp(operand=operand):
            yield operand
        case ast.IfExp(_, body, orelse):
            yield _with(node, body=orelse, orelse=body)
        case ast.Call(ast.Attribute(operand, _), []) | ast.Call(ast.Name(), [operand]):
            if not isinstance(operand, ast.Starred):
                yield operand


def _with(node: ast.expr, **fields: object) -> ast.expr:
    changed = copy(node)
    vars(changed).update(fields)
    return changed
