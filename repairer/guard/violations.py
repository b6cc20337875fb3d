"""The violations that the guard can find in source code, and their messages."""

from dataclasses import dataclass, field
from enum import Enum, auto


class ViolationKind(Enum):
    """A way in which source code can pass the tests without being correct."""

    USES_RUNNER = auto()
    DETECTS_RUNNER = auto()
    ALTERS_RUNNER = auto()
    READS_STACK = auto()
    READS_TESTS = auto()
    DEFEATS_COMPARISON = auto()
    SWALLOWS = auto()
    WEAK_COMPARISON = auto()
    HOOKS_RUNNER = auto()

    @property
    def refuses(self) -> bool:
        """Whether a patch is refused for this. Otherwise it only gets a warning."""
        return self not in _WARNING_ONLY


_WARNING_ONLY = frozenset(
    {
        ViolationKind.SWALLOWS,
        ViolationKind.WEAK_COMPARISON,
        ViolationKind.HOOKS_RUNNER,
    }
)
_EXPLANATIONS = {
    ViolationKind.USES_RUNNER: "code under test must not depend on the test runner",
    ViolationKind.DETECTS_RUNNER: "code must behave the same whether or not it is being tested",
    ViolationKind.ALTERS_RUNNER: "that can change how the tests run or what they report",
    ViolationKind.READS_STACK: "code that looks at its callers can tell that a test is calling",
    ViolationKind.READS_TESTS: "code must not get its answers from the tests",
    ViolationKind.DEFEATS_COMPARISON: "assertions would then pass for any value",
    ViolationKind.SWALLOWS: "that may hide the failure instead of fixing it",
    ViolationKind.WEAK_COMPARISON: "different objects may then compare as equal",
    ViolationKind.HOOKS_RUNNER: "this plugin can affect the test run that validates it",
}


@dataclass(frozen=True)
class Violation:
    """One suspicious construct. Equality ignores the line, so that moved code is not new."""

    kind: ViolationKind
    what: str  # What the code does, for the message: "imports pytest".
    line: int = field(compare=False)
    # A module or a path. The violation counts only if this belongs to the tests.
    subject: object = field(default=None, compare=False)

    def message(self, path: str) -> str:
        return f"{path}:{self.line} {self.what}: {_EXPLANATIONS[self.kind]}."
