"""Test runners: pytest, and any command.

To support another runner, implement `TestRunner` in a module here, and choose it in
`Suite._choose_runner`.
"""

from collections.abc import Callable
from typing import Protocol

from repairer.verification.baseline import Baseline
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.client import Contents
from repairer_sandboxes.messages import Response, TestRequest

OnProgress = Callable[[Response], None]
"""Called with the partial response while tests run."""


class TestRunner(Protocol):
    """Runs the project's tests in a sandbox, and gives a `TestReport` for each."""

    @property
    def selects_tests(self) -> bool:
        """Whether it can run chosen tests. If not, every request runs the whole suite."""

    @property
    def has_coverage(self) -> bool:
        """Whether its reports say which lines each test ran."""

    @property
    def reports_each_test(self) -> bool:
        """Whether it gives a report for each test, and not one for the whole suite."""

    def run(
        self,
        request: TestRequest,
        contents: Contents,
        cancel: Cancel,
        on_progress: OnProgress | None,
    ) -> Response:
        """Run the tests on the snapshot, with `contents` written over it.

        It may be called from several threads at once. The request never selects a check.
        """

    def no_tests_problem(self, baseline: Baseline) -> str | None:
        """Return a message for the user if the baseline shows that the runner found no tests."""
