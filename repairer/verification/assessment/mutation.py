"""Mutation testing of the code that a patch adds: do the tests notice small changes to it?"""

import ast
from collections.abc import Iterator, Mapping, Sequence, Set
from copy import copy
from dataclasses import dataclass
from enum import IntEnum

from repairer.python.source import unparse
from repairer.record.evidence import Evidence, EvidenceKind
from repairer.text import one_line
from repairer.verification.assessment.changed_code import ChangedFile, expressions, own_lines
from repairer.verification.assessment.literals import NewLiteral
from repairer.verification.assessment.special_cases import SpecialCase
from repairer.verification.assessment.target_values import is_number

_SHOWN_CHARS = 40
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

    SPECIAL_CASE = 0  # Its condition is made to hold for every value.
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
    priority: Priority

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
        return self.priority <= Priority.NEW_NUMBER

    def describe(self) -> str:
        old, new = (one_line(text, _SHOWN_CHARS) for text in (unparse(self.node), self.replacement))
        change = f"with `{new}` in place of" if isinstance(self.node, ast.expr) else "without"
        return f"{change} `{old}` at {self.file.place(self.node.lineno)}"


def mutants_of(
    files: Sequence[ChangedFile],
    special_cases: Sequence[SpecialCase],
    foreign: Sequence[NewLiteral],
    ran: Mapping[str, Set[int]],
) -> list[Mutant]:
    """Return mutants of the added code that the tests run, the most informative first."""
    mutants = [
        Mutant(each.file, each.condition, str(each.on_match), Priority.SPECIAL_CASE)
        for each in special_cases
        if each.condition.lineno in ran[each.file.path]
    ]
    numbers = {each.node for each in foreign if is_number(each.value)}
    mutants += (mutant for file in files for mutant in _mutants_in(file, numbers, ran[file.path]))
    # Outside functions, a fix often only has a version number or a new parameter's default.
    return sorted(mutants, key=lambda mutant: (not mutant.is_in_function, mutant.priority))


def telling_survivor(caught: Sequence[Mutant], survivors: Sequence[Mutant]) -> Mutant | None:
    """Return a survivor that speaks against the patch. Most do not: few tests pin every detail."""
    pinned = {mutant.node for mutant in caught if mutant.priority is Priority.NEW_NUMBER}
    for mutant in survivors:
        is_arbitrary = mutant.priority is Priority.NEW_NUMBER and mutant.node not in pinned
        if not caught or is_arbitrary or mutant.priority is Priority.SPECIAL_CASE:
            return mutant
    return None


def mutation_evidence(caught: Sequence[Mutant], survivors: Sequence[Mutant]) -> Iterator[Evidence]:
    if mutant := telling_survivor(caught, survivors):
        path, line = mutant.file.path, mutant.node.lineno
        if mutant.priority is Priority.SPECIAL_CASE:
            condition = one_line(unparse(mutant.node), 2 * _SHOWN_CHARS)
            text = f"No test needs the condition `{condition}` at {mutant.file.place(line)}."
        else:
            what = "that number" if mutant.priority is Priority.NEW_NUMBER else "the new code"
            text = f"The tests do not check {what}: they also pass {mutant.describe()}."
        yield EvidenceKind.UNCHECKED_CHANGE.evidence(text, path, line)
    elif caught:
        text = f"The tests check the new code: they fail {caught[0].describe()}."
        yield EvidenceKind.MUTANTS_CAUGHT.evidence(text)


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
