"""What speaks for and against a patch. These types are stored, so never rename a field or value."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Literal

from msgspec import Struct

Confidence = Literal["high", "low"]

ANSWER_SECONDS = 60  # How long a search waits for the answer to its question.


class Effect(StrEnum):
    """What a piece of evidence does to the confidence."""

    FOR = "for"
    AGAINST = "against"
    NOTE = "note"  # Worth knowing, but common in patches that are right.


class EvidenceKind(StrEnum):
    """What was found. A kind speaks against a patch unless `_EFFECT_BY_KIND` lists it."""

    # From running the old and the new code on the tests' inputs, and on inputs near them.
    GENERALISES = "generalises"
    ONLY_TEST_INPUT = "only_test_input"
    CONSTANT_RESULT = "constant_result"
    IGNORED_PARAMETER = "ignored_parameter"
    LOST_ERROR = "lost_error"
    REMAINING_ERROR = "remaining_error"
    NEW_ERROR = "new_error"
    CHANGED_RESULT = "changed_result"
    BROAD_CHANGE = "broad_change"
    CALL_ORDER = "call_order"
    READS_TEST_DATA = "reads_test_data"

    # From running the tests on mutants of the new code.
    MUTANTS_CAUGHT = "mutants_caught"
    UNCHECKED_CHANGE = "unchecked_change"

    # From the lines and the tests that run.
    UNTESTED_LINES = "untested_lines"
    DEAD_CODE = "dead_code"
    SWALLOWED_ERROR = "swallowed_error"
    FEWER_TESTS = "fewer_tests"
    CHECKS_SATISFIED = "checks_satisfied"

    # From the code.
    TEST_LITERAL = "test_literal"
    UNEXPLAINED_NUMBER = "unexplained_number"
    REMOVED_CODE = "removed_code"
    UNUSED_NAME = "unused_name"
    UNFIXED_COPY = "unfixed_copy"
    CHANGED_EXAMPLE = "changed_example"

    # From the history, the other passing patches, a model and the user.
    REVERT = "revert"
    UNLIKELY_EDIT = "unlikely_edit"
    ALTERNATIVE = "alternative"
    REVIEW = "review"
    EXPLANATION = "explanation"
    CAVEAT = "caveat"
    NAMED_REPLACEMENT = "named_replacement"
    ANSWER = "answer"

    # From the verification.
    WARNING = "warning"  # Of the guard, the proposer or the final verification.
    WEAKENED_TEST = "weakened_test"
    FAILS_BEFORE_CHANGE = "fails_before_change"  # Said of updated tests.
    NO_TARGET = "no_target"
    NO_SUPPORT = "no_support"  # Nothing but the passing tests speaks for the patch.

    def evidence(self, text: str, path: str | None = None, line: int | None = None) -> "Evidence":
        """Return evidence of this kind, with the kind's usual effect."""
        return Evidence(self, _EFFECT_BY_KIND.get(self, Effect.AGAINST), text, path, line)


_EFFECT_BY_KIND = {
    EvidenceKind.GENERALISES: Effect.FOR,
    EvidenceKind.MUTANTS_CAUGHT: Effect.FOR,
    EvidenceKind.CHECKS_SATISFIED: Effect.FOR,
    EvidenceKind.FAILS_BEFORE_CHANGE: Effect.FOR,
    EvidenceKind.ANSWER: Effect.FOR,
    EvidenceKind.NAMED_REPLACEMENT: Effect.FOR,
    EvidenceKind.UNTESTED_LINES: Effect.NOTE,
    EvidenceKind.CHANGED_RESULT: Effect.NOTE,
    EvidenceKind.BROAD_CHANGE: Effect.NOTE,
    EvidenceKind.EXPLANATION: Effect.NOTE,
    EvidenceKind.CAVEAT: Effect.NOTE,
    EvidenceKind.CHANGED_EXAMPLE: Effect.NOTE,
    EvidenceKind.UNFIXED_COPY: Effect.NOTE,
}


class Evidence(Struct, frozen=True):
    """One finding about a patch. Its text is complete, and includes any place."""

    kind: EvidenceKind
    effect: Effect
    text: str
    path: str | None = None
    line: int | None = None  # In the patched file.


class Measures(Struct, frozen=True, omit_defaults=True):
    """The counts behind a patch's evidence."""

    probes: int = 0  # Nearby inputs on which both the old and the new code ran.
    changed_probes: int = 0
    mutants: int = 0
    caught_mutants: int = 0
    added_lines: int = 0
    untested_lines: int = 0


def with_effect(evidence: Iterable[Evidence], effect: Effect) -> tuple[Evidence, ...]:
    return tuple(item for item in evidence if item.effect is effect)


def confidence_of(evidence: Iterable[Evidence]) -> Confidence:
    """Return `high` if something speaks for the patch and nothing against it."""
    effects = {item.effect for item in evidence}
    return "high" if Effect.FOR in effects and Effect.AGAINST not in effects else "low"


class Choice(Struct, frozen=True):
    """One answer to a question: what one of the passing patches does."""

    node: int
    outcome: str  # Words to follow the call, such as "gives `5`".
    test: str | None = None  # A test file that asserts it, if the call can be written down.


class Question(Struct, frozen=True):
    """An input on which passing patches disagree. The first choice is the preferred patch's."""

    call: str
    choices: tuple[Choice, ...]
    answer: Choice | None = None

    @property
    def text(self) -> str:
        return f"What should `{self.call}` do?"
