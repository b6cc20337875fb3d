"""The results and line coverage of the tests before any patch."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from enum import StrEnum
from functools import cached_property
from statistics import median_high

import msgspec
from msgspec import Struct, structs

from repairer.patch.patch import Files, Patch
from repairer.python.source import Function, load_source
from repairer.record.events import SetAside, SetAsideReason
from repairer.verification.ids import TestIndex, file_part, function_of, is_check, merge_cases
from repairer_sandboxes.messages import Collection, LoadedModules, Observations, TestReport

Masks = Mapping[str, int]


# Which tests run which lines. A set of lines is the bits of one integer.


class Spectrum:
    def __init__(self, lines_by_test: Mapping[str, Mapping[str, str]]) -> None:
        # Most tests that touch a file run the very same lines of it.
        self._tests: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for test, lines in lines_by_test.items():
            for path, mask in lines.items():
                self._tests[path][mask].append(test)
        self._counts: dict[str, Counter[int]] = {}

    def covering(self, masks: Masks) -> set[str]:
        return {
            test
            for path, wanted in masks.items()
            for mask, tests in self._tests.get(path, {}).items()
            if int(mask, 16) & wanted
            for test in tests
        }

    def count(self, path: str, line: int) -> int:
        if path not in self._counts:
            counts: Counter[int] = Counter()
            for mask, tests in self._tests.get(path, {}).items():
                for covered in _bits(mask):
                    counts[covered] += len(tests)
            self._counts[path] = counts
        return self._counts[path][line]


def as_lines(masks: Mapping[str, str]) -> dict[str, frozenset[int]]:
    return {path: frozenset(_bits(mask)) for path, mask in masks.items()}


def overlaps(lines: Mapping[str, str], masks: Masks) -> bool:
    return any(int(lines.get(path, "0"), 16) & mask for path, mask in masks.items())


def changed_functions(patch: Patch, files: Files) -> Masks | None:
    """The body of each function that the patch touches; None if it touches anything else."""
    masks: dict[str, int] = defaultdict(int)
    for change in patch.changes:
        if change.kind != "edit" or not change.path.endswith(".py"):
            return None
        source = load_source(files[change.path])
        for hunk in change.hunks:
            function = source.function_at(hunk.start + 1 if hunk.removed else hunk.start)
            if function is None or hunk.stop > function.last_line:
                return None
            masks[change.path] |= body_mask(function)
    return masks


def body_mask(function: Function) -> int:
    return (2 << function.last_line) - (1 << function.node.body[0].lineno)


def _bits(mask: str) -> Iterator[int]:
    return (line for line, bit in enumerate(reversed(f"{int(mask, 16):b}")) if bit == "1")


# What the suite does before any patch.


class Flakiness(StrEnum):
    HASH_SEED = "hash seed"  # It always fails under the baseline's seed, and passes under another.
    RANDOM = "random"


class Baseline(Struct, kw_only=True, dict=True):
    collection: Collection
    reports: dict[str, TestReport]
    targets: tuple[str, ...] = ()  # The failures to fix, in suite order.
    flaky: tuple[str, ...] = ()  # Those in `flakiness` that are not targets.
    flakiness: dict[str, Flakiness] = {}
    ignored: tuple[str, ...] = ()  # Failures outside `--target`.
    reason_by_set_aside: dict[str, SetAsideReason] = {}
    # Timeouts that were stopped early, because another test had hung in the same function.
    cut_short: set[str] = set()
    # Functions that count as one test, because the ids or the order of their cases vary.
    grouped: frozenset[str] = frozenset()
    # Nobody is known to set these, so the failure may be a bug, or may not.
    unset_variable_by_target: dict[str, str] = {}
    hash_seed: int = 0  # Under which the failures were seen.
    # For a target that behaves differently alone: the tests that have to run before it.
    context: dict[str, tuple[str, ...]] = {}
    imported: dict[str, str] = {}
    observations: Observations = Observations()
    loaded_modules: LoadedModules = msgspec.field(name="survey", default=LoadedModules())
    import_roots: tuple[str, ...] = ()
    seconds: float = 0.0
    traced: bool = True  # Another runner does not say which tests run which lines.

    @cached_property
    def test_index(self) -> TestIndex:
        return TestIndex(self.collection)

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

    @property
    def excluded(self) -> list[str]:
        """The failures that a patch need not fix."""
        return [test for test in (*self.ignored, *self.reason_by_set_aside) if test in self.reports]

    def set_aside(self, entries: Iterable[SetAside]) -> None:
        self.reason_by_set_aside.update((entry.test, entry.reason) for entry in entries)
        self.targets = tuple(t for t in self.targets if t not in self.reason_by_set_aside)

    def make_targets(self, flaky: Iterable[str]) -> None:
        self.targets = tuple(self.test_index.in_order([*self.targets, *flaky]))
        self.flaky = tuple(test for test in self.flaky if test not in self.targets)

    def replace_report(self, report: TestReport) -> None:
        """Take a later, complete report in place of one that said nothing sure."""
        self.reports[report.id] = report
        self.cut_short.discard(report.id)
        if not report.failed:
            self.ignored = tuple(test for test in self.ignored if test != report.id)
            self.reason_by_set_aside.pop(report.id, None)
        self._forget_derived_values()

    def group_cases(self, functions: Set[str]) -> None:
        """Treat each of these parametrized functions as one test from now on."""
        self.grouped |= functions
        self.reports = merge_cases(self.reports, functions)
        ids = (function_of(t) if function_of(t) in functions else t for t in self.collection.ids)
        self.collection = structs.replace(self.collection, ids=tuple(dict.fromkeys(ids)))
        self.flakiness = {t: kind for t, kind in self.flakiness.items() if t in self.reports}
        self.context = {t: before for t, before in self.context.items() if t in self.reports}
        self.cut_short &= self.reports.keys()
        self._forget_derived_values()

    def _forget_derived_values(self) -> None:
        vars(self).clear()  # A struct keeps only its cached properties there.

    def with_context(self, tests: Iterable[str]) -> list[str]:
        """The tests, and those that they need before them, in suite order."""
        return self.test_index.in_order(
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
