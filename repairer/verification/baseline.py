"""The results and line coverage of the tests before any patch."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from enum import StrEnum
from functools import cached_property
from statistics import median_high

import msgspec
from msgspec import Struct, structs

from repairer.patch.patch import Files, Patch
from repairer.python.source import Function, changed_functions, load_source
from repairer.record.events import SetAside, SetAsideReason
from repairer.verification.ids import TestIndex, file_part, grouped_ids, grouped_reports, is_check
from repairer_sandboxes.messages import (
    Collection,
    LoadedModules,
    Observations,
    TestId,
    TestReport,
    TestSelector,
)

LineMasks = Mapping[str, int]
"""Line numbers by path, each set as the bits of one integer. Reports hold them in hexadecimal."""

TestOrder = Mapping[TestId, tuple[TestId, ...]]
"""For each test that behaves differently when run alone, the tests that must run before it."""


class Flakiness(StrEnum):
    """What a flaky test's result depends on."""

    HASH_SEED = "hash seed"  # It always fails under the baseline's seed, and passes under another.
    RANDOM = "random"


class Baseline(Struct, kw_only=True, dict=True):
    """What the suite does without a patch, and which of its failures a patch must fix.

    During the search, worker threads read it and only the scheduler's thread changes it. Such a
    change replaces a field's value, and never edits one that a worker may be iterating over.
    """

    collection: Collection
    reports: dict[TestId, TestReport]
    targets: tuple[TestId, ...] = ()  # The failures to fix, in suite order.
    flaky: tuple[TestId, ...] = ()  # The flaky tests that are not targets.
    flakiness: dict[TestId, Flakiness] = {}
    ignored: tuple[TestId, ...] = ()  # Failures outside `--target`.
    reason_by_set_aside: dict[TestId, SetAsideReason] = {}
    # Timeouts that were stopped early, because another test had hung in the same function.
    cut_short: set[TestId] = set()
    # Functions that count as one test, because the ids or the order of their cases vary.
    grouped: frozenset[TestId] = frozenset()
    # Targets that read a variable which nobody is known to set. That may or may not be a bug.
    unset_variable_by_target: dict[TestId, str] = {}
    # Files that do not import and define no test, such as a helper named `test_utils.py`.
    without_tests: tuple[TestId, ...] = ()
    hash_seed: int = 0  # The seed under which the failures were seen.
    # A `TestOrder`: the tests that have to run before each test.
    prerequisites: dict[TestId, tuple[TestId, ...]] = msgspec.field(name="context", default={})
    imported: dict[str, str] = {}  # The lines that ran at import, as in `TestReport.lines`.
    observations: Observations = Observations()
    loaded_modules: LoadedModules = msgspec.field(name="survey", default=LoadedModules())
    import_roots: tuple[str, ...] = ()
    seconds: float = 0.0
    has_coverage: bool = msgspec.field(name="traced", default=True)

    @cached_property
    def test_index(self) -> TestIndex:
        return TestIndex(self.collection)

    @cached_property
    def passing(self) -> tuple[TestId, ...]:
        return tuple(test for test, report in self.reports.items() if report.outcome == "passed")

    @cached_property
    def passing_checks(self) -> tuple[TestId, ...]:
        return tuple(filter(is_check, self.passing))

    @cached_property
    def spectrum(self) -> "Spectrum":
        """The coverage of the passing tests."""
        return Spectrum({test: self.reports[test].lines for test in self.passing})

    @cached_property
    def startup_seconds(self) -> float:
        """The time that it took to start pytest and collect every test."""
        tests = sum(report.seconds for report in self.reports.values() if not is_check(report.id))
        return max(self.seconds - tests, 0.1)

    @property
    def failing(self) -> list[TestId]:
        """Every test that failed, in suite order."""
        return self.test_index.in_order(t for t, report in self.reports.items() if report.failed)

    @property
    def test_files(self) -> list[str]:
        """The files that hold tests, including those that could not be collected."""
        files, doctested = self.collection.files, set(self.collection.doctested)
        collected = [path for part, path in files.items() if part not in doctested]
        broken = [test for test, report in self.reports.items() if report.collector]
        return [*collected, *(t for t in broken if t.rpartition("/")[2].startswith("test"))]

    @property
    def collected_files(self) -> list[str]:
        """Every file that the runner collected or tried to, if only for its doctests."""
        broken = [test for test, report in self.reports.items() if report.collector]
        return [*self.collection.files.values(), *broken]

    @property
    def excluded(self) -> list[TestId]:
        """The failures that a patch need not fix."""
        return [test for test in (*self.ignored, *self.reason_by_set_aside) if test in self.reports]

    @property
    def blocked_by_sandbox(self) -> list[TestId]:
        """The failures that were set aside because the sandbox lacks something."""
        reasons = self.reason_by_set_aside
        return [test for test in reasons if reasons[test] is SetAsideReason.SANDBOX]

    @property
    def known_to_hang(self) -> tuple[TestSelector, ...]:
        """The excluded tests that hang or crash, which later runs skip."""
        fatal = (t for t in self.excluded if self.reports[t].outcome in ("timeout", "crashed"))
        return tuple(map(self.test_index.selector, fatal))

    def timed_out(self, test: TestId) -> bool:
        return test in self.reports and self.reports[test].outcome == "timeout"

    def with_prerequisites(
        self, tests: Iterable[TestId], more: TestOrder | None = None
    ) -> list[TestId]:
        """Return the tests and those that must run before them, in suite order."""
        prerequisites = {**self.prerequisites, **more} if more else self.prerequisites
        return self.test_index.in_order(
            t for test in tests for t in (*prerequisites.get(test, ()), test)
        )

    def files_near_failures(self) -> tuple[str, ...]:
        """Return the files of the failing tests, and of the tests that share a line with one.

        A candidate seldom needs any other. () stands for all files.
        """
        if self.prerequisites or not self.has_coverage:  # A test may depend on any file's import.
            return ()
        failing = self.failing
        masks: dict[str, int] = defaultdict(int)
        for test in failing:
            for path, mask in self.reports[test].lines.items():
                if path not in self.loaded_modules.plugin_files:  # Their fixtures serve all tests.
                    masks[path] |= int(mask, 16)
        return self.test_index.files([*failing, *self.spectrum.covering(masks)])

    def usual_seconds(self, test: TestId) -> float:
        """Return the test's running time, or the median of its file if it has none."""
        report = self.reports.get(test)
        if report and report.outcome != "timeout" and not report.collector:
            return report.seconds
        return self._median_seconds_by_file.get(file_part(test), 0.0)

    def add_prerequisites(self, order: TestOrder) -> None:
        self.prerequisites = {**self.prerequisites, **order}

    def set_aside(self, entries: Iterable[SetAside]) -> None:
        """Stop requiring a patch to fix these tests."""
        reasons = {TestId(entry.test): entry.reason for entry in entries}
        self.reason_by_set_aside = self.reason_by_set_aside | reasons
        self.targets = tuple(t for t in self.targets if t not in self.reason_by_set_aside)

    def make_targets(self, flaky: Iterable[TestId]) -> None:
        """Require a patch to fix these flaky tests."""
        self.targets = tuple(self.test_index.in_order([*self.targets, *flaky]))
        self.flaky = tuple(test for test in self.flaky if test not in self.targets)

    def replace_report(self, report: TestReport) -> None:
        """Replace an inconclusive report with a complete one. Not for use during the search."""
        self.reports[report.id] = report
        self.cut_short.discard(report.id)
        if not report.failed:
            self.ignored = tuple(test for test in self.ignored if test != report.id)
            self.reason_by_set_aside.pop(report.id, None)
        self._clear_cached_properties()

    def forget(self, tests: Iterable[TestId]) -> None:
        """Stop requiring these passing tests, which a change removes. Not for the search."""
        for test in tests:
            del self.reports[test]
        self._clear_cached_properties()

    def group_cases(self, functions: Set[TestId]) -> None:
        """Treat each of these parametrized functions as one test. Not for use during the search."""
        self.grouped |= functions
        self.reports = grouped_reports(self.reports, functions)
        ids = tuple(grouped_ids(self.collection.ids, functions))
        self.collection = structs.replace(self.collection, ids=ids)
        self.targets = tuple(grouped_ids(self.targets, functions))
        self.flakiness = {t: kind for t, kind in self.flakiness.items() if t in self.reports}
        self.prerequisites = {
            t: before for t, before in self.prerequisites.items() if t in self.reports
        }
        self.cut_short &= self.reports.keys()
        self._clear_cached_properties()

    def _clear_cached_properties(self) -> None:
        vars(self).clear()  # A struct keeps its fields elsewhere.

    @cached_property
    def _median_seconds_by_file(self) -> dict[str, float]:
        seconds_by_file = defaultdict(list)
        for test in self.passing:
            seconds_by_file[file_part(test)].append(self.reports[test].seconds)
        return {file: median_high(seconds) for file, seconds in seconds_by_file.items()}


class Spectrum:
    """Which tests run which lines."""

    def __init__(self, lines_by_test: Mapping[TestId, Mapping[str, str]]) -> None:
        # By path and then by mask, because most tests that use a file run the same lines of it.
        self._tests: dict[str, dict[str, list[TestId]]] = defaultdict(lambda: defaultdict(list))
        for test, lines in lines_by_test.items():
            for path, mask in lines.items():
                self._tests[path][mask].append(test)
        self._counts: dict[str, Counter[int]] = {}

    def covering(self, masks: LineMasks) -> set[TestId]:
        """Return the tests that run any of these lines."""
        found: set[TestId] = set()
        for path, wanted in masks.items():
            for mask, tests in self._tests.get(path, {}).items():
                if int(mask, 16) & wanted:
                    found.update(tests)
        return found

    def most_similar(
        self, lines: Mapping[str, str], include: Callable[[str], bool]
    ) -> list[TestId]:
        """Return the tests that run any of a report's lines, by falling Jaccard similarity.

        Only the files that `include` accepts are compared.
        """
        own = {path: int(mask, 16) for path, mask in lines.items() if include(path)}
        shared: Counter[TestId] = Counter()
        others: Counter[TestId] = Counter()
        for path in filter(include, self._tests):
            for mask, tests in self._tests[path].items():
                theirs = int(mask, 16)
                common = (theirs & own.get(path, 0)).bit_count()
                shared.update(dict.fromkeys(tests, common))
                others.update(dict.fromkeys(tests, theirs.bit_count() - common))
        size = sum(mask.bit_count() for mask in own.values())
        return sorted(+shared, key=lambda test: -shared[test] / (size + others[test]))

    def count(self, path: str, line: int) -> int:
        """Return how many tests run this line."""
        if path not in self._counts:
            counts: Counter[int] = Counter()
            for mask, tests in self._tests.get(path, {}).items():
                for covered in _line_numbers(mask):
                    counts[covered] += len(tests)
            self._counts[path] = counts
        return self._counts[path][line]


def as_lines(masks: Mapping[str, str]) -> dict[str, frozenset[int]]:
    """Return a report's coverage as line numbers."""
    return {path: frozenset(_line_numbers(mask)) for path, mask in masks.items()}


def overlaps(lines: Mapping[str, str], masks: LineMasks) -> bool:
    """Return whether a report's coverage includes any line in `masks`."""
    return any(int(lines.get(path, "0"), 16) & mask for path, mask in masks.items())


def changed_bodies(patch: Patch, files: Files) -> LineMasks | None:
    """Return the body of each function that the patch edits; None if it edits anything else."""
    masks: dict[str, int] = defaultdict(int)
    for change in patch.changes:
        if change.kind != "edit" or not change.path.endswith(".py"):
            return None
        changed = changed_functions(load_source(files[change.path]), change)
        if changed.has_other_edits:
            return None
        for function in changed.hunks_by_function:
            masks[change.path] |= body_mask(function)
    return masks


def body_mask(function: Function) -> int:
    """Return the lines of the function's body. Its `def` line is left out: that runs at import."""
    return (2 << function.last_line) - (1 << function.node.body[0].lineno)


def _line_numbers(mask: str) -> Iterator[int]:
    return (line for line, bit in enumerate(reversed(f"{int(mask, 16):b}")) if bit == "1")


def startup_limit(test_timeout: float) -> float:
    """Return the time limit for starting pytest, which may import a large package uncompiled."""
    return 2 * test_timeout + 5


def command_limit(test_timeout: float) -> float:
    """Return the time limit for a whole test command, build or check."""
    return 10 * test_timeout
