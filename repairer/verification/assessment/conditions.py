"""Evidence from the conditions that a patch adds: do they confine it to the targets' inputs?

Each condition is replaced by True or False while the tests run. If a target then fails, the fix
depends on the condition. If every test passes with the other value, the fix is narrower than any
test needs, and the fault remains wherever the condition does not hold.
"""

import ast
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from repairer.python.source import unparse
from repairer.record.evidence import Evidence, EvidenceKind
from repairer.text import one_line
from repairer.verification.assessment.changed_code import (
    ChangedFile,
    expressions,
    own_lines,
    statements,
)
from repairer.verification.assessment.coverage import LinesByPath
from repairer.verification.assessment.literals import TESTING_METHOD, LiteralChecks, NewLiteral
from repairer.verification.assessment.mutation import Mutant, MutantTester
from repairer.verification.assessment.target_values import is_number, literal_value
from repairer.verification.assessment.vocabulary import Familiarity

_MAX_CONDITIONS = 4
_SHOWN_CHARS = 80
_MATCHING = (ast.Eq, ast.NotEq, ast.In, ast.NotIn)
_NEGATED = (ast.NotEq, ast.NotIn)
_TYPE_CHECKS = ("isinstance", "issubclass", "callable", "hasattr")


@dataclass(frozen=True)
class Condition:
    """A new condition with no `and`, `or` or `not` around it, such as `len(name) == 7`."""

    file: ChangedFile
    node: ast.expr
    literals: Mapping[NewLiteral, Familiarity]  # The new ones that it matches something against.

    @cached_property
    def holder(self) -> ast.AST:
        """The node that uses the whole test, of which this may be only a part."""
        return _holder(self.file, self.node)[0]

    @property
    def on_match(self) -> bool:
        """What it gives for the values that it names."""
        return not (isinstance(self.node, ast.Compare) and isinstance(self.node.ops[0], _NEGATED))

    @cached_property
    def has_precedent(self) -> bool:
        """Whether the old code matched the same variable or attribute against constants.

        Code that already tells keywords or symbols apart may well need another one.
        """
        file, subject = self.file, _subject(self.node)
        return subject is not None and any(
            _subject(node) == subject
            for statement in statements(file.old)
            if subject.startswith(".") or statement.lineno in file.old_function_lines
            for node in expressions(statement)
        )

    @property
    def names_values(self) -> bool:
        """Whether it picks out particular values of something that the old code never matched."""
        is_particular = any(_is_particular(self.node, *each) for each in self.literals.items())
        return is_particular and _subject(self.node) is not None and not self.has_precedent

    @property
    def wider_values(self) -> tuple[bool, ...]:
        """The values with which the fix may apply to more inputs, the likelier first."""
        is_whole_test = getattr(self.holder, "test", None) is self.node
        is_named = not any(is_number(each.value) for each in self.literals)
        if is_whole_test and is_named and _is_equality(self.node) and self.has_precedent:
            return ()  # One more case of a dispatch, which tests seldom tell from all the rest.
        if isinstance(self.node, ast.Name | ast.Attribute):
            return (False,)  # To ask that something is set leaves out only the empty value.
        likelier = not _holder(self.file, self.node)[1]
        parent = self.file.parent_by_node[self.node]
        is_alternative = isinstance(getattr(parent, "op", None), ast.Or)
        return (likelier,) if is_alternative else (likelier, not likelier)

    @property
    def checks_type(self) -> bool:
        match self.node:
            case ast.Call(ast.Name(name)):
                return name in _TYPE_CHECKS
            case ast.Compare(_, [ast.Is() | ast.IsNot()]):
                return True
        return False

    def forced(self, value: bool) -> Mutant:
        return Mutant(self.file, self.node, str(value))

    def evidence(self, kind: EvidenceKind, template: str) -> Evidence:
        line = self.node.lineno
        code = f"`{one_line(unparse(self.node), _SHOWN_CHARS)}`"
        shown = "the pattern" if any(each.is_pattern for each in self.literals) else code
        text = template.format(f"{shown} at {self.file.place(line)}")
        return kind.evidence(text, self.file.path, line)


def new_conditions(file: ChangedFile, checks: LiteralChecks) -> Iterator[Condition]:
    """Yield the conditions that the patch adds. One that it only corrects restricts nothing."""
    replaced = set(map(ast.dump, _removed(file)))
    added = _conditions_in(file.added_statements, file.added_lines)
    adds_one = len(added) > len(_conditions_in(file.removed_statements, file.removed_lines))
    for node in added:
        literals = {
            literal: familiarity
            for literal, familiarity in checks.familiarity.items()
            if literal.consumer is node and not checks.is_one_of_a_kind(literal)
        }
        condition = Condition(file, node, literals)
        if ast.dump(node) not in replaced and (adds_one or condition.names_values):
            yield condition


def needless_context(file: ChangedFile, mutants: MutantTester) -> Evidence | None:
    """Find a new `replace("a-", "a+")` where `replace("-", "+")` would pass the tests too."""
    replaced = set(map(unparse, _removed(file)))
    for node in file.added_expressions:
        match node:
            case ast.Call(ast.Attribute(_, "replace") as method, [first, second]):
                old, new = literal_value(first), literal_value(second)
            case _:
                continue
        is_own = unparse(first) not in replaced and not file.is_supplied(node)
        if not (is_own and isinstance(old, str) and isinstance(new, str)):
            continue
        cores = _without_shared_ends(old, new)
        wider = Mutant(file, node, f"{unparse(method)}{cores!r}")
        if all(cores) and cores[0] != old and mutants.survives(wider):
            place, shown = file.place(node.lineno), one_line(repr(old), _SHOWN_CHARS)
            text = f"{place} replaces only within `{shown}`, a limit that no test needs."
            return EvidenceKind.UNCHECKED_CHANGE.evidence(text, file.path, node.lineno)
    return None


def _without_shared_ends(one: str, other: str) -> tuple[str, str]:
    while one and other and one[0] == other[0]:
        one, other = one[1:], other[1:]
    while one and other and one[-1] == other[-1]:
        one, other = one[:-1], other[:-1]
    return one, other


class ConditionChecks:
    """Runs the tests with new conditions forced. The lines are those that run with the patch."""

    def __init__(
        self,
        mutants: MutantTester,
        ran_in_targets: LinesByPath,
        ran_in_others: LinesByPath,
        untested: Mapping[str, Sequence[int]],
    ) -> None:
        self._mutants = mutants
        self._ran_in_targets = ran_in_targets
        self._ran_in_others = ran_in_others
        self._untested = untested

    def evidence(self, conditions: Sequence[Condition]) -> Evidence | None:
        """Return the first condition that confines the fix. There is time for only a few."""
        suspects = sorted(filter(self._is_suspect, conditions), key=lambda c: not c.literals)
        found = (self._only_for(c) or self._needless(c) for c in suspects[:_MAX_CONDITIONS])
        return next(filter(None, found), None)

    def _is_suspect(self, condition: Condition) -> bool:
        """Leave out supplied code, loops, guards against a crash, and untested branches."""
        path, holder = condition.file.path, condition.holder
        if condition.file.is_supplied(condition.node):
            return False
        if self._ran_in_targets[path].isdisjoint(_lines_of(condition)):
            return False
        if isinstance(holder, ast.While) or condition.checks_type or _is_guard(condition):
            return False
        branches = (*holder.body, *holder.orelse) if isinstance(holder, ast.If) else ()
        return not any(each.lineno in self._untested.get(path, ()) for each in branches)

    def _only_for(self, condition: Condition) -> Evidence | None:
        if condition.names_values:
            report = self._mutants.first_failure(condition.forced(not condition.on_match))
            if report and self._mutants.is_target(report.id):
                text = "The failing test passes only because {} singles out its input."
                return condition.evidence(EvidenceKind.ONLY_TEST_INPUT, text)
        return None

    def _needless(self, condition: Condition) -> Evidence | None:
        # Where only the targets run, any condition that they all meet would look needless.
        is_shared = not self._ran_in_others[condition.file.path].isdisjoint(_lines_of(condition))
        if not (is_shared or condition.literals or isinstance(condition.node, ast.Compare)):
            return None
        for value in condition.wider_values:
            widened = condition.forced(value)
            report = self._mutants.first_failure(widened)
            if report is None:
                without_fix = self._mutants.first_failure(condition.forced(not value))
                if self._mutants.fails_as_before(without_fix) and self._mutants.survives(widened):
                    text = "The fix is limited by {}, a condition that no test needs."
                    return condition.evidence(EvidenceKind.UNCHECKED_CHANGE, text)
            if report is None or not self._mutants.is_target(report.id):
                break
        return None


def _removed(file: ChangedFile) -> list[ast.expr]:
    return [node for each in file.removed_statements for node in expressions(each)]


def _conditions_in(statements: Sequence[ast.stmt], lines: set[int]) -> list[ast.expr]:
    """Return the simple conditions on these lines: tests' parts, comparisons and matches."""
    found: dict[ast.expr, None] = {}
    for statement in statements:
        for node in (statement, *expressions(statement)):
            match node:
                case ast.If(test) | ast.While(test) | ast.IfExp(test):
                    tests = [test]
                case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                    tests = [test for loop in node.generators for test in loop.ifs]
                case ast.Compare():
                    tests = [node]
                case ast.Call(ast.Attribute(_, "startswith" | "endswith")):
                    tests = [node]
                case _:
                    tests = []
            found.update((part, None) for test in tests for part in _parts(test))
    return [node for node in found if node.lineno in lines and not isinstance(node, ast.Constant)]


def _parts(test: ast.expr) -> Iterator[ast.expr]:
    match test:
        case ast.BoolOp(values=values):
            yield from (part for value in values for part in _parts(value))
        case ast.UnaryOp(ast.Not(), operand):
            yield from _parts(operand)
        case _:
            yield test


def _holder(file: ChangedFile, node: ast.AST) -> tuple[ast.AST, bool]:
    """Return the node above all `and`, `or` and `not`, and whether they negate this one."""
    is_negated = False
    while isinstance(node := file.parent_by_node[node], ast.BoolOp | ast.UnaryOp):
        is_negated ^= isinstance(node, ast.UnaryOp)
    return node, is_negated


def _lines_of(condition: Condition) -> set[int]:
    node: ast.AST = condition.node
    while not isinstance(node, ast.stmt):
        node = condition.file.parent_by_node[node]
    return own_lines(node)


def _is_guard(condition: Condition) -> bool:
    """Return whether the condition makes a later part of its test safe, as in `s and s[0]`."""
    match condition.node:
        case ast.Compare(ast.Call(ast.Name("len"), [subject]), [ast.Gt() | ast.GtE()]):
            pass
        case ast.Compare(_, [ast.Lt() | ast.In()], [ast.Call(_, [subject]) | subject]):
            pass
        case subject:
            pass
    parent = condition.file.parent_by_node[condition.node]
    parts = parent.values if isinstance(parent, ast.BoolOp) else [condition.node]
    later = (node for part in parts[parts.index(condition.node) + 1 :] for node in ast.walk(part))
    kinds = ast.Subscript | ast.Attribute if subject is condition.node else ast.Subscript
    return any(isinstance(n, kinds) and unparse(n.value) == unparse(subject) for n in later)


def _subject(node: ast.AST) -> str | None:
    """Return what a condition matches against a constant. An attribute is given as `.name`."""
    match node:
        case ast.Compare(left, [operator], [right]) if isinstance(operator, _MATCHING):
            sides = [left, right]
        case ast.Call(ast.Attribute(receiver, method), [first, *rest]):
            sides = [first, (*rest, receiver)[0]] if TESTING_METHOD.fullmatch(method) else []
        case _:
            sides = []
    subjects = [side for side in sides if not _is_constant(side)]
    if len(subjects) != 1:
        return None
    [subject] = subjects
    return f".{subject.attr}" if isinstance(subject, ast.Attribute) else unparse(subject)


def _is_equality(node: ast.expr) -> bool:
    return isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Eq | ast.NotEq)


def _is_constant(node: ast.expr) -> bool:
    is_name = isinstance(node, ast.Name | ast.Attribute)
    return (
        unparse(node).rpartition(".")[2].isupper() if is_name else literal_value(node) is not None
    )


def _is_particular(condition: ast.expr, literal: NewLiteral, familiarity: Familiarity) -> bool:
    """Return whether matching the literal picks out one value, and no edge case or whole class."""
    if familiarity is Familiarity.FOREIGN:
        return True
    if not literal.value or literal.value == -1 or isinstance(literal.value, tuple | bool):
        return False
    if not isinstance(condition, ast.Compare):
        return False
    is_listed = literal.node not in (condition.left, *condition.comparators)
    if not (is_listed or _is_equality(condition)):
        return False
    match condition.left:
        case ast.Call(ast.Name("len")) | ast.BinOp(op=ast.Mod() | ast.BitAnd()) | ast.Subscript():
            return bool(literal.words)
    return True
