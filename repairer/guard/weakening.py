"""Compares two versions of a test without running them: what was weakened, and what was changed."""

import ast
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from enum import Enum, auto
from itertools import product
from typing import Any, TypeVar

from repairer.guard.assertions import Assertion, Relation, number_in, silenced_statements
from repairer.guard.parts import Part, parts_of
from repairer.python.source import Source, unparse
from repairer.text import one_line

T = TypeVar("T")

_MAX_COMPARISONS = 20_000  # Beyond this many pairs, things are paired in order.
_MATCHES_ANYTHING = re.compile(r"\bANY\b|\.\.\.|\.[*+]")
_ANY_ERROR = re.compile(r"\b(BaseException|Exception|Warning)\b")
_TOKEN = re.compile(r"\w+|\S")


class WeakeningKind(Enum):
    """A way in which a test comes to check less, or the opposite."""

    REMOVED = auto()
    NEGATED = auto()
    LOOSENED = auto()
    SKIPPED = auto()
    SWALLOWED = auto()


@dataclass(frozen=True)
class Weakening:
    """One weakening of a test or a helper."""

    name: str  # Of the function, with its classes.
    line: int  # In the new version; 0 if the function is gone.
    kind: WeakeningKind
    text: str  # For a person, as in "`assert f(1) == 2` is removed".
    subject: str = ""  # The code that is no longer checked as it was.


@dataclass(frozen=True)
class ChangedValue:
    """The smallest piece of code that differs at one place. `new` is empty if it was removed."""

    name: str
    line: int
    old: str
    new: str


def find_weakenings(old: Source, new: Source) -> list[Weakening]:
    """Return how the new version of a file checks less. Changed values do not count."""
    before, after = parts_of(old), parts_of(new)
    moved = added_assertions(before.values(), after.values())
    found: list[Weakening] = []
    for name, part in before.items():
        if name in after:
            found += weakenings(part, after[name], moved)
        elif part.short_name.startswith("test") or not moved.issuperset(part.assertions):
            found.append(Weakening(name, 0, WeakeningKind.REMOVED, f"{name} is removed", part.code))
    return found


def added_assertions(old: Collection[Part], new: Collection[Part]) -> set[Assertion]:
    """Return the assertions that are in a part which did not have them."""
    had = {(part.name, assertion) for part in old for assertion in part.assertions}
    return {each for part in new for each in part.assertions if (part.name, each) not in had}


def weakenings(old: Part, new: Part, moved: Collection[Assertion] = ()) -> Iterator[Weakening]:
    """Yield how `new` checks less than `old`. The `moved` assertions are checked elsewhere now."""
    for mark in Counter(new.skips) - Counter(old.skips):
        yield Weakening(new.name, new.line, WeakeningKind.SKIPPED, f"it gains `{mark}`")
    if (old.code, old.cases) == (new.code, new.cases):
        return
    lost = [each for each in _without(old.assertions, new.assertions) if each not in moved]
    pairs, removed = pair_up(lost, _without(new.assertions, old.assertions), _likeness)
    for before, after in pairs:
        if kind := _weakening_of(before, after):
            text = _describe(kind, before, after)
            yield Weakening(new.name, after.line, kind, text, before.subject)
    # Similar assertions may have become the rows of a table, or the reverse.
    gained_cases = len(new.cases) - len(old.cases) if not old.cases else 0
    for each in removed[max(gained_cases - 1, 0) :]:
        text = f"`{one_line(each.code)}` is removed, or cannot fail any more"
        yield Weakening(new.name, new.line, WeakeningKind.REMOVED, text, each.subject)
    if not any(each.is_swallowed for each in new.assertions):
        yield from _swallowed_errors(old, new)
    if new.cases or len(new.assertions) < len(old.cases):
        yield from _removed_cases(old, new)


def pair_up(
    old: Sequence[T], new: Sequence[T], likeness: Callable[[T, T], float], least: float = 0.0
) -> tuple[list[tuple[T, T]], list[T]]:
    """Pair the most alike first. Return the pairs, and the old items that are left over."""
    if len(old) * len(new) > _MAX_COMPARISONS:
        indexes = [(index, index) for index in range(min(len(old), len(new)))]
    else:
        indexes = list(product(range(len(old)), range(len(new))))
    scored = sorted((-likeness(old[i], new[j]), i, j) for i, j in indexes)
    new_by_old: dict[int, int] = {}
    taken = set()
    for score, i, j in scored:
        if -score >= least and i not in new_by_old and j not in taken:
            new_by_old[i] = j
            taken.add(j)
    pairs = [(old[i], new[j]) for i, j in sorted(new_by_old.items())]
    return pairs, [item for i, item in enumerate(old) if i not in new_by_old]


def similarity(first: str, second: str) -> float:
    """Return the share of their tokens that two pieces of code have in common, from 0 to 1."""
    tokens = Counter(_TOKEN.findall(first)), Counter(_TOKEN.findall(second))
    return (tokens[0] & tokens[1]).total() / max((tokens[0] | tokens[1]).total(), 1)


def _without(items: Sequence[T], others: Sequence[T]) -> list[T]:
    return list((Counter(items) - Counter(others)).elements())


def _likeness(old: Assertion, new: Assertion) -> float:
    same_kind = old.relation.is_exact == new.relation.is_exact
    return 2 * (old.subject == new.subject) + same_kind / 2 + similarity(old.code, new.code)


def _swallowed_errors(old: Part, new: Part) -> Iterator[Weakening]:
    """Yield a weakening for each old statement whose errors no longer fail the test."""
    was_caught = set(map(unparse, silenced_statements(old.nodes)))
    for statement in silenced_statements(new.nodes):
        if (code := unparse(statement)) not in was_caught and code in old.code:
            text = f"an error in `{one_line(code)}` is now caught"
            yield Weakening(new.name, statement.lineno, WeakeningKind.SWALLOWED, text)


def _removed_cases(old: Part, new: Part) -> Iterator[Weakening]:
    before, after = old.cases, new.cases
    if not after and "parametrize" in new.code:
        return  # Its rows are computed now, or kept in another file.
    _, removed = pair_up(_without(before, after), _without(after, before), similarity)
    for case in removed:
        text = f"the case `{one_line(case)}` is removed"
        yield Weakening(new.name, new.line, WeakeningKind.REMOVED, text, case)


def _describe(kind: WeakeningKind, old: Assertion, new: Assertion) -> str:
    if kind is WeakeningKind.SWALLOWED:
        return f"a failure of `{one_line(new.code)}` is now caught"
    if new.conditions > old.conditions:
        return f"`{one_line(new.code)}` no longer always runs"
    return f"`{one_line(old.code)}` became `{one_line(new.code)}`"


def _weakening_of(old: Assertion, new: Assertion) -> WeakeningKind | None:
    """Return how the assertion that replaces `old` is weaker, or None if it is not."""
    if new.is_swallowed and not old.is_swallowed:
        return WeakeningKind.SWALLOWED
    compares_with_itself = new.subject == new.expected and old.subject != old.expected
    if new.conditions > old.conditions or compares_with_itself:
        return WeakeningKind.LOOSENED
    if old.relation is new.relation:
        return WeakeningKind.LOOSENED if _allows_more(old, new) else None
    if (old.expected, new.relation) in (("True", Relation.TRUE), ("False", Relation.FALSE)):
        return None  # A linter asks for this.
    if (old.relation, new.relation) == (Relation.EQUAL, Relation.RAISES):
        return WeakeningKind.NEGATED
    # Unlike `!= 5`, `is not None` is a usual way to say that there is now a result.
    is_opposite = new.relation is old.relation.opposite and not new.relation.is_exact
    if is_opposite and (not old.relation.is_exact or old.expected == "None"):
        return WeakeningKind.NEGATED
    lost_precision = old.relation.is_exact and not new.relation.is_exact
    return WeakeningKind.LOOSENED if lost_precision or new.relation is Relation.EITHER else None


def _allows_more(old: Assertion, new: Assertion) -> bool:
    """Return whether `new`, which has the same relation, holds for more results than `old`."""
    match new.relation:
        case Relation.EQUAL | Relation.HELPER:
            wildcards = [len(_MATCHES_ANYTHING.findall(_outside_strings(a))) for a in (old, new)]
            return new.tolerance > old.tolerance or wildcards[1] > wildcards[0]
        case Relation.RAISES:
            any_error = _ANY_ERROR.search(new.expected) and not _ANY_ERROR.search(old.expected)
            more_errors = _words(old.expected) < _words(new.expected) and "," in new.expected
            return bool(any_error) or more_errors or _matches_more(old.pattern, new.pattern)
        case Relation.ABOVE | Relation.BELOW:
            before, after = number_in(old.expected), number_in(new.expected)
            if before is None or after is None or old.subject != new.subject:
                return False
            return after < before if new.relation is Relation.ABOVE else after > before
        case Relation.ONE_OF:
            return new.expected.count(",") > old.expected.count(",")
        case Relation.CONTAINS:
            return old.subject == new.subject and _is_part_of(new.expected, old.expected)
        case Relation.EITHER:
            return new.subject.count(" or ") > old.subject.count(" or ")
    return False


def _outside_strings(assertion: Assertion) -> str:
    """Return the code in which a wildcard would act. In a doctest, that is the expected output."""
    if assertion.code.startswith(">>>"):
        return assertion.expected
    return re.sub(r"""(["']).*?(?<!\\)\1""", "", assertion.code)


def _matches_more(old: str, new: str) -> bool:
    """Return whether the pattern for an exception's message was dropped, or has become vague."""
    is_vague = not _words(new) or _is_part_of(new, old)
    return bool(_words(old)) and is_vague


def _is_part_of(new: str, old: str) -> bool:
    """Return whether one string literal is a small part of another, not only a shorter message."""
    new, old = new.strip("'\""), old.strip("'\"")
    return new in old and 2 * len(new) < len(old)


def _words(code: str) -> set[str]:
    return set(re.findall(r"\w+", code))


# Changed values.


def differences(old: Part, new: Part) -> list[ChangedValue]:
    """Return what was replaced or removed in a part. What was only added is left out."""
    if old.code == new.code:
        return []
    if old.nodes:
        found = list(_in_sequences(old.nodes, new.nodes, new.line))
    else:
        found = list(_in_examples(old, new))
    longer_tables = set(map(_shown, old.tables)) if len(new.cases) > len(old.cases) else ()
    return [
        ChangedValue(new.name, line, before, after)
        for line, before, after in found
        if before not in longer_tables
    ]


_Difference = tuple[int, str, str]  # The line, the old code and the new code.


def _in_examples(old: Part, new: Part) -> Iterator[_Difference]:
    lost, added = _without(old.assertions, new.assertions), _without(new.assertions, old.assertions)
    pairs, removed = pair_up(lost, added, _likeness)
    for before, after in pairs:
        if before.subject == after.subject:
            yield after.line, before.expected, after.expected
        else:
            yield after.line, before.code, after.code
    yield from ((new.line, each.code, "") for each in removed)


def _in_sequences(
    old: Sequence[ast.AST], new: Sequence[ast.AST], line: int
) -> Iterator[_Difference]:
    matcher = SequenceMatcher(None, list(map(ast.dump, old)), list(map(ast.dump, new)), False)
    for tag, start, stop, first, last in matcher.get_opcodes():
        if tag in ("replace", "delete"):
            pairs, removed = pair_up(old[start:stop], new[first:last], _node_likeness)
            for before, after in pairs:
                yield from _in_nodes(before, after, getattr(after, "lineno", line))
            yield from ((line, _shown(node), "") for node in removed)


def _in_nodes(old: ast.AST, new: ast.AST, line: int) -> Iterator[_Difference]:
    """Yield the differences within two nodes, or the nodes themselves if their shapes differ."""
    inner: list[_Difference] = []
    if type(old) is type(new) and not isinstance(old, ast.Import | ast.ImportFrom | ast.UnaryOp):
        for (_, before), (_, after) in zip(
            ast.iter_fields(old), ast.iter_fields(new), strict=False
        ):
            if _is_code(before) and _is_code(after):
                inner += _in_sequences(_as_list(before), _as_list(after), line)
            elif list(map(_key, _as_list(before))) != list(map(_key, _as_list(after))):
                inner = []  # Such as an operator or a name, which means little alone.
                break
    is_block = isinstance(getattr(new, "body", None), list)
    yield from inner if inner or is_block else [(line, _shown(old), _shown(new))]


def _is_code(value: object) -> bool:
    """Return whether a node's field holds only nodes that can be shown alone."""
    kinds = ast.stmt | ast.expr | ast.keyword | ast.withitem | ast.excepthandler
    return all(isinstance(item, kinds) for item in _as_list(value))


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _key(value: object) -> str:
    return ast.dump(value) if isinstance(value, ast.AST) else repr(value)


def _node_likeness(old: ast.AST, new: ast.AST) -> float:
    return similarity(unparse(old), unparse(new))


def _shown(node: ast.AST) -> str:
    return one_line(unparse(node), 200)
