"""What the search needs from the tests: the `Verifier` protocol."""

from collections.abc import Sequence
from typing import Protocol

from repairer.locate.evidence import Evidence
from repairer.patch.patch import Files, Patch
from repairer.record.events import ValidationResult
from repairer.verification.assessment.assessor import Assessment
from repairer.verification.execution import TestMode
from repairer.workspace.history import RecentChange
from repairer_sandboxes.cancel import Cancel


class Verifier(Protocol):
    """Tests patches against one snapshot and its baseline.

    `dedup_key_of`, `validate` and `evidence` are called from worker threads, and must not change
    the baseline. The other methods are called only from the scheduler's thread.
    """

    @property
    def snapshot(self) -> Files:
        """The project's files without any patch."""

    @property
    def changes(self) -> Sequence[RecentChange]:
        """The project's recent changes, which guide fault localisation."""

    @property
    def jobs(self) -> int:
        """How many patches can be tested at once."""

    def dedup_key_of(self, patch: Patch) -> str:
        """Return a hash that is equal for patches that the tests cannot tell apart."""

    def validate(
        self, patch: Patch, parent: ValidationResult, test_mode: TestMode, cancel: Cancel
    ) -> ValidationResult:
        """Test a candidate in stages, cheapest first.

        Regression tests run if it improves on `parent` or fixes every target.
        """

    def evidence(self, patch: Patch, validation: ValidationResult, cancel: Cancel) -> Evidence:
        """Run the tests that fail with the patch, and return their failures and coverage."""

    def assess(self, patch: Patch, cancel: Cancel, supplied: Patch | None = None) -> Assessment:
        """Return the evidence for and against a plausible patch. A second call costs nothing.

        `supplied` is the part that comes from an outside source, such as an upgrade's replacements.
        It was written without the tests, so it is not suspected of being fitted to them.
        """

    def undone_changes(self, patch: Patch) -> list[str]:
        """Return the labels of the recent changes that the patch merely reverts."""

    def reverts_breaking_change(self, patch: Patch) -> bool:
        """Return whether the patch merely reverts the change that broke the tests."""

    def completed_revert(self, patch: Patch) -> Patch:
        """Return a partial revert with the hunks that belong with it, or else the same patch."""

    def prepare_for_delivery(self, patch: Patch, cancel: Cancel) -> Patch:
        """Return the patch as it will be delivered: formatted, and with any generated test."""

    def run_final_verification(self, patch: Patch, cancel: Cancel) -> ValidationResult:
        """Run the whole suite in a new sandbox. This may set flaky targets aside."""
