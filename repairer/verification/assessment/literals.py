"""Evidence from the literals that a patch copies from its targets."""

import ast
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from repairer.python.source import Source, definitions, parse, used_names
from repairer.record.evidence import Evidence, EvidenceKind
from repairer.text import one_line
from repairer.verification.assessment.changed_code import ChangedFile, expressions, statements
from repairer_sandboxes.messages import Call, Failure

_SHOWN_CHARS = 50
_COMMON_NUMBERS = (-1, 0, 1, 2)
_EDGE_CASES = (-1, 0, 1, "", b"", ())  # Values that honest code often treats specially.
_MIN_SUBSTRING_CHARS = 3
_MIN_TABLE_WORDS = 3
_TESTING_METHOD = re.compile("(start|end)swith|(full)?match|search")
_MATCHING_METHOD = re.compile(f"{_TESTING_METHOD.pattern}|replace|r?find|index|count|sub")
_CONTAINERS = (ast.Tuple, ast.List, ast.Set)


@dataclass(frozen=True)
class NewLiteral:
    """A literal that the replaced code did not have."""

    file: ChangedFile
    node: ast.expr
    value: Any

    @property
    def is_distinctive(self) -> bool:
        return _is_distinctive(self.value)

    def evidence(self, words: str) -> Evidence:
        line, shown = self.node.lineno, one_line(repr(self.value), _SHOWN_CHARS)
        text = f"{self.file.place(line)} {words.format(f'`{shown}`')}."
        return EvidenceKind.TEST_LITERAL.evidence(text, self.file.path, line)


@dataclass(frozen=True)
class SpecialCase:
    """A new condition that singles out particular values, such as `len(name) == 7`."""

    file: ChangedFile
    condition: ast.expr
    on_match: bool  # What the condition gives for those values.
    is_edge_case: bool


@dataclass
class TargetValues:
    """The values that the targets pass to the code and expect from it."""

    inputs: list[Any] = field(default_factory=list)
    expected: list[Any] = field(default_factory=list)
    shortfalls: list[float] = field(default_factory=list)  # From a wrong number to the right one.

    def add_test(self, source: Source, name: str) -> None:
        """Add the literals of a test function, and of the module's constants that it uses."""
        nodes = [each.node for each in definitions(source).get(name, ())]
        used = (definitions(source).get(word, ()) for node in nodes for word in used_names(node))
        nodes += [d.node for each in used for d in each if isinstance(d.node, ast.Assign)]
        for node in (part for top in nodes for part in ast.walk(top)):
            if (value := _value(node)) is not None:
                self.inputs.append(value)
            match node:
                case ast.Compare(left, [ast.Eq()], [right]):
                    self.expected += [_value(left), _value(right)]
                case ast.Call(ast.Attribute(_, method), sides) if method.startswith("assert"):
                    self.expected += map(_value, sides)

    def add_failure(self, failure: Failure) -> None:
        if failure.compared:
            left, _, right = failure.compared  # Either may be the expected one.
            self._add_results(left, right)
            self._add_results(right, left)

    def add_call(self, call: Call, without_patch: Call | None) -> None:
        """Add the arguments of a call in a target, and its result if the patch changed that."""
        is_lookup = call.function in ("__getattr__", "__setattr__")  # Its argument is a name.
        arguments = [] if is_lookup else list(map(_parsed, call.literals))
        self.inputs += (part for argument in arguments for part in _parts(argument))
        self.inputs += (len(each) for each in arguments if isinstance(each, str | bytes | tuple))
        before = without_patch.outcome if without_patch else None
        if call.outcome and call.outcome != before:
            self._add_results(before.value if before else "", call.outcome.value)

    def _add_results(self, wrong_repr: str, right_repr: str) -> None:
        wrong, right = _parsed(wrong_repr), _parsed(right_repr)
        self.inputs.append(wrong)  # Code that looks for it corrects this one result.
        self.expected.append(right)
        if _is_number(wrong) and _is_number(right):
            self.shortfalls.append(abs(right - wrong))


def new_literals(file: ChangedFile) -> list[NewLiteral]:
    """Return the literals on the added lines that were not on the removed ones.

    A version number and a word in a table are left out, because right fixes have to name them.
    """
    removed = (node for statement in file.removed_statements for node in expressions(statement))
    known = Counter(_value(node) for node in removed if node.lineno in file.removed_lines)
    found = []
    for node in file.added_expressions:
        value = _value(node)
        if known[value] > 0:
            known[value] -= 1
        elif value is not None:
            found.append(NewLiteral(file, node, value))
    new_nodes = {literal.node for literal in found}
    return [each for each in found if not (_is_version(each) or _extends_table(each, new_nodes))]


def _is_version(literal: NewLiteral) -> bool:
    match _consumer(literal):
        case ast.Assign([ast.Name("__version__")]) | ast.Compare(ast.Attribute(_, "version_info")):
            return True
    return False


def _extends_table(literal: NewLiteral, new_nodes: Set[ast.expr]) -> bool:
    """Return whether this is a word that joins several others, as a keyword joins a lexer's."""
    holder = literal.file.parent_by_node[literal.node]
    items = getattr(holder, "keys" if isinstance(holder, ast.Dict) else "elts", ())
    words = [each for each in items if isinstance(each, ast.Constant) and _is_word(each.value)]
    return literal.node in words and len(set(words) - new_nodes) >= _MIN_TABLE_WORDS


def _is_word(value: object) -> bool:
    return isinstance(value, str) and value.isidentifier()


def special_cases(literals: Iterable[NewLiteral]) -> list[SpecialCase]:
    """Return the conditions that match a value against one of the literals."""
    found = {}
    for literal in literals:
        match condition := _consumer(literal):
            case ast.Compare(_, [ast.Eq() | ast.In()]):
                holds = True
            case ast.Compare(_, [ast.NotEq() | ast.NotIn()]):
                holds = False
            case ast.Call(ast.Attribute(_, method)) if _TESTING_METHOD.fullmatch(method):
                holds = True
            case _:
                continue
        if not _is_known_word(literal):
            found[condition] = SpecialCase(
                literal.file, condition, holds, literal.value in _EDGE_CASES
            )
    return list(found.values())


def literal_evidence(literals: Sequence[NewLiteral], values: TargetValues) -> Evidence | None:
    """Return the first literal that tells a target's input from others, or gives its result."""
    for literal in (each for each in literals if each.is_distinctive):
        value, parent = literal.value, _consumer(literal)
        if _selects(literal, parent) or _is_copied_text(value, values):
            if _is_input(value, values.inputs) and not _is_known_word(literal):
                return literal.evidence("looks for {}, which comes from the failing test's input")
        elif isinstance(parent, ast.BinOp | ast.AugAssign) and isinstance(
            parent.op, ast.Add | ast.Sub
        ):
            if _is_among(value, values.shortfalls):
                return literal.evidence(
                    "corrects a result by {}, just what the failing test lacked"
                )
        elif _is_among(value, values.expected) and not _is_key(literal, parent):
            return literal.evidence("has {}, the value that the failing test expects, as a literal")
    return None


def _is_copied_text(value: Any, values: TargetValues) -> bool:
    """Return whether this text is too unusual to be in a target's input by chance."""
    if not isinstance(value, str) or value in values.expected:
        return False
    return not value.isascii() or (not value.isidentifier() and value in values.inputs)


def _consumer(literal: NewLiteral) -> ast.AST:
    """Return the node that uses the literal, or the collection that holds it."""
    parents = literal.file.parent_by_node
    parent = parents[literal.node]
    while isinstance(parent, (*_CONTAINERS, ast.UnaryOp)):
        parent = parents[parent]
    return parent


def _selects(literal: NewLiteral, parent: ast.AST) -> bool:
    """Return whether the code matches some value against the literal."""
    match parent:
        case ast.Compare() | ast.MatchValue():
            return True
        case ast.Dict(keys=keys):
            return any(literal.node in ast.walk(key) for key in keys if key)
        case ast.Call(ast.Attribute(_, method), [first, *_]):
            return bool(_MATCHING_METHOD.fullmatch(method)) and literal.node in ast.walk(first)
        case ast.Assign():
            return literal.file.new.function_at(parent.lineno) is None  # A new constant.
    return False


def _is_key(literal: NewLiteral, parent: ast.AST) -> bool:
    """Return whether the literal is an index, or a part of a larger literal."""
    holder = literal.file.parent_by_node[literal.node]
    return isinstance(parent, ast.Subscript | ast.Slice) or isinstance(holder, _CONTAINERS)


def _is_known_word(literal: NewLiteral) -> bool:
    """Return whether the file had this string already, which makes it part of its vocabulary."""
    old = (node for statement in statements(literal.file.old) for node in expressions(statement))
    return isinstance(literal.value, str) and any(_value(node) == literal.value for node in old)


def _is_input(value: Any, inputs: Sequence[Any]) -> bool:
    texts = (text.lower() for text in inputs if isinstance(text, str))
    if isinstance(value, str) and not value.isascii():  # It may be a set of characters.
        return any(set(value.lower()) <= set(text) for text in texts)
    if isinstance(value, str) and len(value) >= _MIN_SUBSTRING_CHARS:
        return any(value.lower() in text for text in texts)
    if isinstance(value, tuple):  # The code may have sorted it.
        return any(isinstance(each, tuple) and Counter(each) == Counter(value) for each in inputs)
    return value in inputs


def _is_among(value: Any, others: Iterable[Any]) -> bool:
    if _is_number(value):
        return any(_is_number(each) and math.isclose(value, each, rel_tol=1e-3) for each in others)
    return value in others


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300


def _is_distinctive(value: object) -> bool:
    """Return False for values that nearly all code and tests use, so that a match means nothing."""
    if isinstance(value, bytes):
        value = value.decode("latin-1")
    if isinstance(value, str):
        return not value.isascii() or (len(value) > 1 and any(map(str.isalnum, value)))
    if isinstance(value, tuple):
        return len(value) > 1 or any(map(_is_distinctive, value))
    return _is_number(value) and value not in _COMMON_NUMBERS


def _parts(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, tuple):
        yield from (part for item in value for part in _parts(item))


def _parsed(text: str) -> Any:
    """Return the value of a repr, as `_value` does."""
    match parse(text):
        case ast.Module([ast.Expr(node)]):
            return _value(node)
    return None


def _value(node: ast.AST) -> Any:
    """Return a literal's value in hashable form, with tuples for containers; otherwise None."""
    if isinstance(node, (ast.Constant, ast.UnaryOp, ast.Dict, *_CONTAINERS)):
        with suppress(ValueError, TypeError, RecursionError):
            return _hashable(ast.literal_eval(node))
    return None


def _hashable(value: Any) -> Any:
    if isinstance(value, list | tuple | set | dict):
        return tuple(map(_hashable, value.items() if isinstance(value, dict) else value))
    # Python refuses to print an integer of thousands of digits.
    return None if isinstance(value, int) and value.bit_length() > 1000 else value
