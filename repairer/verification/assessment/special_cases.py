"""The new conditions that restrict a patch to particular values. Some test should need each."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from repairer.python.source import unparse
from repairer.verification.assessment.changed_code import ChangedFile, expressions
from repairer.verification.assessment.literals import TESTING_METHOD, NewLiteral
from repairer.verification.assessment.target_values import is_number, literal_value
from repairer.verification.assessment.vocabulary import Familiarity


@dataclass(frozen=True)
class SpecialCase:
    """A condition such as `len(name) == 7` or `first == last`."""

    file: ChangedFile
    condition: ast.expr
    on_match: bool  # What the condition gives for the values that it singles out.
    familiarity: Familiarity  # Of what it compares with.
    is_about_number: bool


def special_cases(
    files: Sequence[ChangedFile], familiarity: Mapping[NewLiteral, Familiarity]
) -> Iterator[SpecialCase]:
    """Yield the new conditions, but none on an edge case or on one of the code's own words."""
    for file in files:
        removed = [node for each in file.removed_statements for node in expressions(each)]
        replaced = set(map(ast.dump, removed))
        conditions = [node for node in file.added_expressions if _on_match(node) is not None]
        # A corrected comparison restricts nothing. A further one does.
        adds_one = len(conditions) > sum(
            _on_match(node) is not None and node.lineno in file.removed_lines for node in removed
        )
        for node in (each for each in conditions if ast.dump(each) not in replaced):
            literals = [each for each in familiarity if each.consumer is node]
            least = min((familiarity[each] for each in literals), default=Familiarity.ORDINARY)
            if adds_one and _chooses_branch(file, node):
                least = min(least, _without_literal(node))
            if least < Familiarity.ORDINARY:
                is_about_number = any(is_number(each.value) for each in literals)
                yield SpecialCase(file, node, bool(_on_match(node)), least, is_about_number)


def _on_match(node: ast.expr) -> bool | None:
    match node:
        case ast.Compare(_, [ast.Eq() | ast.In()]):
            return True
        case ast.Compare(_, [ast.NotEq() | ast.NotIn()]):
            return False
        case ast.Call(ast.Attribute(_, method)) if TESTING_METHOD.fullmatch(method):
            return True
    return None


def _chooses_branch(file: ChangedFile, condition: ast.expr) -> bool:
    node: ast.AST = condition
    while isinstance(parent := file.parent_by_node[node], ast.BoolOp):
        node = parent
    return getattr(parent, "test", None) is node


def _without_literal(condition: ast.expr) -> Familiarity:
    """Judge a condition that needs no literal: on a size, a named constant or a coincidence."""
    match condition:
        case ast.Compare(ast.Call(ast.Name("len")), [ast.Eq() | ast.NotEq()], [ast.Constant(1)]):
            return Familiarity.KNOWN
        case ast.Compare(left, [ast.Eq() | ast.NotEq()], [right]):
            if any(
                isinstance(each, ast.Constant) or literal_value(each) is not None
                for each in (left, right)
            ):
                return Familiarity.ORDINARY
            is_named = unparse(right).rpartition(".")[2].isupper()
            return Familiarity.KNOWN if is_named else Familiarity.FOREIGN
    return Familiarity.ORDINARY
