"""What the suite does before any patch."""

from collections.abc import Iterable
from functools import cached_property

from msgspec import Struct

from repairer.verify.catalogue import Catalogue, file_part
from repairer.verify.spectrum import Spectrum
from repairer_sandboxes.reports import Collection, Observations, Survey, TestReport


class Baseline(Struct, kw_only=True, dict=True):
    collection: Collection
    reports: dict[str, TestReport]
    targets: tuple[str, ...] = ()  # The failures to fix, in suite order.
    flaky: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    # For a target that behaves differently alone: the tests that have to run before it.
    context: dict[str, tuple[str, ...]] = {}
    imported: dict[str, str] = {}
    observations: Observations = Observations()
    survey: Survey = Survey()
    import_roots: tuple[str, ...] = ()
    seconds: float = 0.0

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue(self.collection)

    @cached_property
    def passing(self) -> tuple[str, ...]:
        return tuple(test for test, report in self.reports.items() if report.outcome == "passed")

    @cached_property
    def spectrum(self) -> Spectrum:
        return Spectrum({test: self.reports[test].lines for test in self.passing})

    @cached_property
    def startup_seconds(self) -> float:
        """How long starting pytest and collecting every test took."""
        tests = sum(report.seconds for report in self.reports.values())
        return max(self.seconds - tests, 0.1)

    @property
    def test_files(self) -> list[str]:
        files = self.collection.files
        broken = [test for test, report in self.reports.items() if report.collector]
        return [path for part, path in files.items() if part not in self.collection.doctested] + [
            test for test in broken if test.rpartition("/")[2].startswith("test")
        ]

    def with_context(self, tests: Iterable[str]) -> list[str]:
        """The tests, and those that they need before them, in suite order."""
        return self.catalogue.in_order(
            t for test in tests for t in (*self.context.get(test, ()), test)
        )

    def usual_seconds(self, test: str) -> float:
        """How long it takes when it does not hang, judged by its neighbours if it did."""
        report = self.reports.get(test)
        if report and report.outcome != "timeout" and not report.collector:
            return report.seconds
        neighbours = sorted(
            self.reports[other].seconds
            for other in self.passing
            if file_part(other) == file_part(test)
        )
        return neighbours[len(neighbours) // 2] if neighbours else 0.0


def startup_limit(test_timeout: float) -> float:
    """Importing a large package without bytecode takes longer than most tests."""
    return 2 * test_timeout + 5
