"""What a change does to the tests, as the result and the record hold it.

Paths are relative to the project's directory. A line is one of the changed file, or 0 if there is
none to point to.
"""

from enum import StrEnum

from msgspec import Struct


class EditKind(StrEnum):
    """What an edit to a test does."""

    PROVES = "proves"  # It fails on the old code, and passes on the new.
    NO_EVIDENCE = "no_evidence"  # A new test that does not fail on the old code.
    HARMLESS = "harmless"  # Moved, renamed, rewritten or made stricter.
    WEAKENED = "weakened"  # Deleted, skipped, deselected, loosened or swallowed.
    FITTED_TO_CODE = "fitted_to_code"  # A failing test now passes on the unchanged code.
    EXPECTATION_CHANGED = "expectation_changed"  # The old version fails on the new code.
    DELETED_WITH_CODE = "deleted_with_code"

    @property
    def needs_update_tests(self) -> bool:
        """Whether only the user can say that such an edit is meant."""
        return self in (EditKind.EXPECTATION_CHANGED, EditKind.DELETED_WITH_CODE)


class TestEdit(Struct, frozen=True):
    """A test that a change adds, alters or removes, and whether that is accepted."""

    test: str
    kind: EditKind
    accepted: bool
    message: str  # One sentence, which names the test.
    path: str = ""
    line: int = 0


class ChangedExpectation(Struct, frozen=True):
    """Something that a test expected, and what it expects instead. `new` is empty if nothing."""

    test: str
    old: str
    new: str
    path: str = ""
    line: int = 0


class FailureKind(StrEnum):
    """How a test that fails with a change did without it."""

    REGRESSION = "regression"  # It passed.
    NEW = "new"  # The change adds it.
    UNFIXED = "unfixed"  # It failed.


class TestFailure(Struct, frozen=True):
    """A test that has to pass with a change, and does not."""

    test: str
    kind: FailureKind
    message: str
    path: str = ""
    line: int = 0
