"""What the suite does before any patch."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from statistics import median_high

from msgspec import Struct

from repairer.verify.catalogue import Catalogue, file_part, is_check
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
    traced: bool = True  # Another runner does not say which tests run which lines.

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue(self.collection)

    @cached_property
    def passing(self) -> tuple[str, ...]:
        return tuple(test for test, report in self.reports.items() if report.outcome == "passed")

    @cached_property
    def passing_checks(self) -> tuple[str, ...]:
        return tuple(filter(is_check, self.passing))

    @cached_property
    def spectrum(self) -> Spectrum:
        return Spectrum({test: self.reports[test].lines for test in self.passing})

    @cached_property
    def startup_seconds(self) -> float:
        """How long starting pytest and collecting every test took."""
        tests = sum(report.seconds for report in self.reports.values() if not is_check(report.id))
        return max(self.seconds - tests, 0.1)

    @property
    def test_files(self) -> list[str]:
        files, doctested = self.collection.files, set(self.collection.doctested)
        broken = [test for test, report in self.reports.items() if report.collector]
        return [path for part, path in files.items() if part not in doctested] + [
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
        return self._median_seconds_by_file.get(file_part(test), 0.0)

    @cached_property
    def _median_seconds_by_file(self) -> dict[str, float]:
        seconds_by_file = defaultdict(list)
        for test in self.passing:
            seconds_by_file[file_part(test)].append(self.reports[test].seconds)
        return {file: median_high(seconds) for file, seconds in seconds_by_file.items()}


def startup_limit(test_timeout: float) -> float:
    """Importing a large package without bytecode takes longer than most tests."""
    return 2 * test_timeout + 5


def command_limit(test_timeout: float) -> float:
    """For a whole suite, build or check."""
    return 10 * test_timeout
