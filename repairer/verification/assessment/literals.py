"""Evidence from the constants that a patch adds: do they merely fit its targets?"""

import ast
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from repairer.python.source import unparse
from repairer.record.evidence import Evidence, EvidenceKind
from repairer.text import one_line
from repairer.verification.assessment.changed_code import ChangedFile, expressions
from repairer.verification.assessment.target_values import TargetValues, is_number, literal_value
from repairer.verification.assessment.vocabulary import Familiarity, Vocabulary, as_text, words_in

_SHOWN_CHARS = 50
_MIN_SUBSTRING_CHARS = 3
_MIN_TABLE_ITEMS = 2
TESTING_METHOD = re.compile("(start|end)swith|(full)?match|search")
_MATCHING_METHOD = re.compile(
    f"{TESTING_METHOD.pattern}|replace|r?find|index|count|sub|compile|r?split|r?partition"
)
_PERCENT_FIELD = re.compile(r"%(\(\w+\))?[-#\d.]*[a-zA-Z]")
_REGEX_SYNTAX = re.compile(r"\\[^\\]|\(\?|\.[*+]")
_MATCHING = (ast.Eq, ast.NotEq, ast.In, ast.NotIn)
_CONTAINERS = (ast.Tuple, ast.List, ast.Set)
_UNIT_FACTORS = (7, 12, 24, 60, 180, 360, 365, 3600, 86400)


@dataclass(frozen=True)
class NewLiteral:
    """A literal that the replaced code did not have."""

    file: ChangedFile
    node: ast.expr
    value: Any

    @property
    def wording(self) -> Any:
        """The value, with `{}` for each `%` field unless it is matched, as a URL's `%3a` may be."""
        is_text = isinstance(self.value, str | bytes)
        if not is_text or (_selects(self) and not isinstance(self.consumer, ast.Assign)):
            return self.value
        return _PERCENT_FIELD.sub("{}", as_text(self.value))

    @property
    def words(self) -> list[str]:
        return words_in(self.wording) if isinstance(self.value, str | bytes) else []

    @property
    def consumer(self) -> ast.AST:
        """The node that uses the literal, or the collection that holds it."""
        parents = self.file.parent_by_node
        parent = parents[self.node]
        while isinstance(parent, (*_CONTAINERS, ast.UnaryOp)):
            parent = parents[parent]
        return parent

    @property
    def is_pattern(self) -> bool:
        """Whether it is a regular expression, which would be hard to read in a warning."""
        is_text = isinstance(self.value, str | bytes)
        return is_text and bool(_REGEX_SYNTAX.search(as_text(self.value)))

    @property
    def is_index(self) -> bool:
        return is_number(self.value) and isinstance(self.consumer, ast.Subscript | ast.Slice)

    def evidence(self, kind: EvidenceKind, predicate: str) -> Evidence:
        line = self.node.lineno
        return kind.evidence(f"{self.file.place(line)} {predicate}.", self.file.path, line)

    def __str__(self) -> str:
        if self.words and self.is_pattern:
            return f"a pattern with `{one_line(max(self.words, key=len), _SHOWN_CHARS)}`"
        return f"`{one_line(repr(self.value), _SHOWN_CHARS)}`"


def new_literals(file: ChangedFile) -> list[NewLiteral]:
    """Return the literals on the added lines that were not on the removed ones.

    A version number is left out, because right fixes have to name it.
    """
    removed = (node for statement in file.removed_statements for node in expressions(statement))
    known = Counter(literal_value(node) for node in removed if node.lineno in file.removed_lines)
    found = []
    for node in file.added_expressions:
        value = literal_value(node)
        if known[value] > 0:
            known[value] -= 1
        elif value is not None:
            found.append(NewLiteral(file, node, value))
    return [each for each in found if not _is_version(each)]


class LiteralChecks:
    """Judges new literals by what explains them: the project's code, or only the targets' data."""

    def __init__(
        self, literals: Sequence[NewLiteral], vocabulary: Vocabulary, values: TargetValues
    ) -> None:
        self._literals = literals
        self._vocabulary = vocabulary
        self._values = values
        self.familiarity = {each: self._judge(each) for each in literals}
        self._suspects = [each for each in literals if not each.file.is_supplied(each.node)]
        self.foreign = [
            each for each in self._suspects if self.familiarity[each] is Familiarity.FOREIGN
        ]

    def evidence(self) -> Evidence | None:
        """Return the first literal that is fitted to the targets."""
        found = (*map(self._copied, self._suspects), *map(self._unexplained, self.foreign))
        return next(filter(None, found), None)

    @property
    def may_be_fitted(self) -> bool:
        """Whether a function gains a constant that could have been chosen to suit the targets."""
        return any(
            each.file.new.function_at(each.node.lineno)
            and each.value != 0
            and each.value is not True
            and not isinstance(each.node, ast.JoinedStr)
            and (is_number(each.value) or _selects(each) or self._is_in_targets(each))
            and not self.is_one_of_a_kind(each)
            for each in self._literals
        )

    def _is_in_targets(self, literal: NewLiteral) -> bool:
        is_new = self.familiarity[literal] < Familiarity.ORDINARY
        return is_new and _is_input(literal.value, self._values.inputs)

    def _judge(self, literal: NewLiteral) -> Familiarity:
        if self._is_position(literal) or self.is_one_of_a_kind(literal) or _is_key(literal):
            return Familiarity.ORDINARY
        return self._vocabulary.familiarity(literal.wording)

    def _is_position(self, literal: NewLiteral) -> bool:
        """Return whether this is an index, or a bound that makes one safe."""
        match literal.consumer:
            case ast.Compare(_, [ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE()]):
                indexes = (abs(each.value) for each in self._literals if each.is_index)
                return literal.value in {index + n for index in indexes for n in (0, 1)}
        return literal.is_index

    def is_one_of_a_kind(self, literal: NewLiteral) -> bool:
        """Return whether it is listed with other values than the targets', as a keyword is.

        Code that is fitted to the tests lists only what they use.
        """
        holder = literal.file.parent_by_node[literal.node]
        items = getattr(holder, "keys" if isinstance(holder, ast.Dict) else "elts", ())
        others = {each for each in items if isinstance(each, ast.Constant)} - {literal.node}
        if literal.node not in items:
            others = set()
        if not isinstance(literal.value, str):
            return len(others - {each.node for each in self._literals}) >= _MIN_TABLE_ITEMS
        choices = [
            word for each in re.findall(r"\w+(?:\|\w+)+", literal.value) for word in each.split("|")
        ]
        choices += (each.value for each in others if isinstance(each.value, str))
        is_prose = re.search(r"\w\s+\w", literal.value)
        return not is_prose and not all(_is_input(each, self._values.inputs) for each in choices)

    def _copied(self, literal: NewLiteral) -> Evidence | None:
        """Find a target's input, its expected value, or just what its result lacked."""
        value, values, consumer = literal.value, self._values, literal.consumer
        if is_number(value):
            is_unusual = abs(value) > 2 or value % 1 != 0
            is_unusual &= self.familiarity[literal] < Familiarity.ORDINARY
        else:
            # A single letter occurs in most inputs by chance.
            is_letter = isinstance(value, str) and len(value) == 1 and value.isascii()
            is_unusual = (literal in self.foreign and not is_letter) or (
                isinstance(value, tuple) and len(value) > 1
            )
        if not is_unusual and not self._stands_for_argument(literal):
            return None
        is_offset = isinstance(getattr(consumer, "op", None), ast.Add | ast.Sub)
        if _selects(literal):
            is_copied = _is_input(value, values.inputs) and (
                literal in self.foreign or isinstance(value, tuple)
            )
            words = f"looks for {literal}, which comes from the failing test's input"
        elif is_offset and is_number(value):
            is_copied = _is_among(value, values.shortfalls)
            words = f"corrects a result by {literal}, just what the failing test lacked"
        elif _is_among(value, values.expected) and not _is_part(literal):
            is_copied = True
            words = f"has {literal}, the value that the failing test expects, as a literal"
        else:
            is_copied = not is_unusual or (
                bool(literal.words) and _is_input(value, values.arguments)
            )
            words = f"has {literal}, which comes from the failing test's input"
        return literal.evidence(EvidenceKind.TEST_LITERAL, words) if is_copied else None

    def _stands_for_argument(self, literal: NewLiteral) -> bool:
        """Return whether a function produces a text that a target gave it as a whole argument."""
        file, value = literal.file, literal.value
        return (
            isinstance(value, str)
            and bool(value.strip())
            and value in self._values.whole_arguments
            and not (_selects(literal) or _is_key(literal) or self._vocabulary.had_constant(value))
            and file.new.function_at(literal.node.lineno) is not None
        )

    def _unexplained(self, literal: NewLiteral) -> Evidence | None:
        """Find a number in a function that neither a name nor a convention explains."""
        value, consumer = literal.value, literal.consumer
        if not is_number(value) or not literal.file.new.function_at(literal.node.lineno):
            return None
        is_matched = isinstance(consumer, ast.Compare) and isinstance(consumer.ops[0], _MATCHING)
        if _is_conventional(abs(value)) and not is_matched:
            return None
        if not isinstance(consumer, ast.Compare | ast.IfExp | ast.BinOp | ast.Call):
            return None
        code = one_line(unparse(consumer), _SHOWN_CHARS)
        words = f"rests on the unexplained number {literal}, in `{code}`"
        return literal.evidence(EvidenceKind.UNEXPLAINED_NUMBER, words)


def _is_key(literal: NewLiteral) -> bool:
    """Return whether this is the name of a field that the code reads, whatever its value."""
    match literal.file.parent_by_node[literal.node]:
        case ast.Subscript(_, key, ast.Load()) | ast.Call(
            ast.Attribute(_, "get" | "pop"), [key, *_]
        ):
            return key is literal.node and isinstance(literal.value, str)
    return False


def _is_version(literal: NewLiteral) -> bool:
    match literal.consumer:
        case ast.Assign([ast.Name(name)]):
            return name.strip("_").lower() in ("version", "version_info")
        case ast.Compare(ast.Attribute(_, "version_info")):
            return True
    return False


def _is_conventional(number: float) -> bool:
    """Return whether the number is a base, a mask or a factor between units."""
    powers = (math.log10(number), math.log2(number), math.log2(number + 1) if number > 7 else 0.5)
    return number in _UNIT_FACTORS or any(math.isclose(each, round(each)) for each in powers)


def _selects(literal: NewLiteral) -> bool:
    """Return whether the code matches some value against the literal."""
    match parent := literal.consumer:
        case ast.Compare() | ast.MatchValue():
            return True
        case ast.Dict(keys=keys):
            return any(literal.node in ast.walk(key) for key in keys if key)
        case ast.Call(ast.Attribute(_, method), [first, *_]):
            return bool(_MATCHING_METHOD.fullmatch(method)) and literal.node in ast.walk(first)
        case ast.Assign():  # A new constant.
            is_top = literal.file.new.function_at(parent.lineno) is None
            return is_top and not _is_in_row(literal)
    return False


def _is_in_row(literal: NewLiteral) -> bool:
    """Return whether the literal is in a table's row, where it describes something."""
    parents = literal.file.parent_by_node
    holder = parents[literal.node]
    return isinstance(holder, _CONTAINERS) and isinstance(parents[holder], _CONTAINERS)


def _is_part(literal: NewLiteral) -> bool:
    """Return whether the literal is a key, or a part of a larger literal."""
    holder = literal.file.parent_by_node[literal.node]
    return isinstance(holder, (ast.Subscript, *_CONTAINERS))


def _is_input(value: Any, inputs: Sequence[Any]) -> bool:
    if isinstance(value, tuple):  # The code may have sorted it.
        return any(isinstance(each, tuple) and Counter(each) == Counter(value) for each in inputs)
    if not isinstance(value, str | bytes):
        return value in inputs
    text = as_text(value).lower()
    texts = [as_text(each).lower() for each in inputs if isinstance(each, str | bytes)]
    joined = "\n".join(texts)
    if not text.isascii():  # It may be a set of characters.
        return set(text) <= set(joined)
    whole = {*texts, *re.findall(r"[^\W_]+", joined)}

    def occurs(part: str) -> bool:
        return part in (joined if len(part) >= _MIN_SUBSTRING_CHARS else whole)

    return occurs(text) or all(map(occurs, words_in(text) or [text]))


def _is_among(value: Any, others: Iterable[Any]) -> bool:
    if is_number(value):
        return any(is_number(each) and math.isclose(value, each, rel_tol=1e-3) for each in others)
    return value in others
