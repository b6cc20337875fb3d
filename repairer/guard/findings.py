"""What the rules for source code report."""

from dataclasses import dataclass, field
from enum import Enum


class ViolationKind(Enum):
    """Each value ends a sentence that has said what was found, and where."""

    USES_RUNNER = "code under test must not depend on the test runner"
    DETECTS_RUNNER = "code must behave the same whether or not it is being tested"
    ALTERS_RUNNER = "that can change how the tests run or what they report"
    READS_STACK = "code that looks at its callers can tell that a test is calling"
    READS_TESTS = "code must not get its answers from the tests"
    DEFEATS_COMPARISON = "assertions would then hold whatever the value"
    SWALLOWS = "that may hide the failure instead of fixing it"
    SPECIAL_CASE = "that may satisfy the test without fixing the general case"
    WEAK_COMPARISON = "objects that differ may then pass for equal"
    HOOKS_RUNNER = "this plugin takes part in the run that judges it"

    @property
    def refuses(self) -> bool:
        return self not in _ONLY_FLAGGED


_ONLY_FLAGGED = frozenset(
    {
        ViolationKind.SWALLOWS,
        ViolationKind.SPECIAL_CASE,
        ViolationKind.WEAK_COMPARISON,
        ViolationKind.HOOKS_RUNNER,
    }
)


@dataclass(frozen=True)
class Violation:
    """Equal to the same thing found elsewhere, so that code which only moves is not new."""

    kind: ViolationKind
    what: str
    line: int = field(compare=False)
    # What must be looked up in the project before this counts: a module, a path or a literal.
    subject: object = field(default=None, compare=False)

    def sentence(self, path: str) -> str:
        return f"{path}:{self.line} {self.what}: {self.kind.value}."
