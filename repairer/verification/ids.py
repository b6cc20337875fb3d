"""Test ids, and an index that finds a test even if its id changes between runs.

A `TestId` has one of these forms:

- `tests/test_a.py::Class::test_b[case]`: a test, from pytest or from a JUnit report.
- `tests/test_a.py`: a collector (a directory, file or class), if it could not be collected.
- `STARTUP`: the collector of all tests, if the test runner or the build did not start.
- `command: make test`: a test command that gives only an exit status.
- `check: ruff check`: a `--check` command.

Ids are stored in run records, so these forms must stay. Only this module takes them apart.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from repairer_sandboxes.messages import STARTUP, Collection, TestId, TestReport, TestSelector

_SEPARATOR = re.compile("::|/")
_CHECK_PREFIX = "check: "
_COMMAND_PREFIX = "command: "


class TestIndex:
    """The collected tests in suite order, with the file of each."""

    def __init__(self, collection: Collection) -> None:
        self.ids = collection.ids
        self._path_by_file_part = collection.files
        self._position = {test: index for index, test in enumerate(self.ids)}
        self._slot_by_id = dict(zip(self.ids, _slots(self.ids), strict=True))
        self._ids_by_file: dict[str, list[TestId]] = defaultdict(list)
        for test in self.ids:
            self._ids_by_file[file_part(test)].append(test)

    def __contains__(self, test: TestId) -> bool:
        return test in self._position

    def selector(self, test: TestId, seconds: float = 0) -> TestSelector:
        """Return what selects this test in a sandbox, or every test in this file or directory."""
        if test in self._slot_by_id:
            _, ordinal = self._slot_by_id[test]
            return TestSelector(test, ordinal, seconds)
        return TestSelector(test, 0 if "::" in test else None, seconds)

    def path_of(self, test: TestId) -> str:
        """Return the path of the test's file in the project. An id starts at pytest's rootdir."""
        return self._path_by_file_part.get(file_part(test), file_part(test))

    def files(self, tests: Iterable[TestId]) -> tuple[str, ...]:
        """Return the files to collect for these tests. If one is unknown, () stands for all."""
        paths = {self._path_by_file_part.get(file_part(t), "") for t in without_checks(tests)}
        return () if "" in paths else tuple(sorted(paths))

    def in_order(self, tests: Iterable[TestId]) -> list[TestId]:
        """Return the tests in suite order, each once."""
        return sorted(set(tests), key=lambda test: (self._position.get(test, -1), test))

    def before(self, test: TestId) -> tuple[TestId, ...]:
        """Return the tests that run before this one."""
        return self.ids[: self._position.get(test, 0)]

    def before_in_file(self, test: TestId) -> tuple[TestId, ...]:
        """Return the tests in the same file that run before this one."""
        if test not in self:
            return ()
        in_file = self._ids_by_file[file_part(test)]
        return tuple(in_file[: in_file.index(test)])

    def match_renamed(self, ids: Sequence[TestId]) -> dict[TestId, TestId]:
        """Map each new id of another run to the vanished id in the same function and position."""
        present = set(ids)
        vanished = [test for test in self.ids if test not in present]
        new = [test for test in ids if test not in self]
        old_by_slot = dict(zip(_slots(vanished), vanished, strict=True))
        pairs = zip(new, _slots(new), strict=True)
        return {test: old_by_slot[slot] for test, slot in pairs if slot in old_by_slot}


def junit_id(suite: str, name: str, repetition: int) -> TestId:
    """Return the id of a JUnit case. Cases with the same name are numbered, from the second."""
    suffix = f"[{repetition}]" if repetition > 1 else ""
    return TestId(f"{suite}::{name}{suffix}")


def command_id(command: str) -> TestId:
    return TestId(f"{_COMMAND_PREFIX}{command}")


def check_id(command: str) -> TestId:
    return TestId(f"{_CHECK_PREFIX}{command}")


def is_check(test: TestId) -> bool:
    return test.startswith(_CHECK_PREFIX)


def is_command(test: TestId) -> bool:
    return test.startswith(_COMMAND_PREFIX)


def without_checks(tests: Iterable[TestId]) -> list[TestId]:
    return [test for test in tests if not is_check(test)]


def file_part(test: TestId) -> str:
    return test.partition("::")[0]


def name_part(test: TestId) -> str:
    return test.partition("::")[2]


def function_of(test: TestId) -> TestId:
    """Return the id without its parameters."""
    return TestId(test.partition("[")[0])


def is_parametrized(test: TestId) -> bool:
    return "[" in test


def is_within(test: str, name: str) -> bool:
    """Return whether `name` is the test itself, or its function, class, file or directory."""
    prefixes = (f"{name}::", f"{name}[", f"{name.rstrip('/')}/")
    return name in (test, STARTUP) or test.startswith(prefixes)


def is_named_by(name: str, test: TestId, index: TestIndex) -> bool:
    """Return whether a `--target` names the test, by its id or by its path in the project."""
    by_path = TestId(index.path_of(test) + test.removeprefix(file_part(test)))
    return any(_matches(name.removeprefix("./"), form) for form in (test, by_path))


def _matches(name: str, test: TestId) -> bool:
    in_uncollected_file = "::" not in test and is_within(name, test)
    is_bare_name = function_of(test).endswith(f"::{name}") or test.endswith(f"::{name}")
    return is_within(test, name) or in_uncollected_file or is_bare_name


def collectors(test: TestId) -> Iterator[TestId]:
    """Yield every id under which a failure to collect the test may be reported, and its own."""
    if not is_check(test):
        yield TestId(STARTUP)
        for separator in _SEPARATOR.finditer(test):
            yield TestId(test[: separator.start()])
    yield test


def grouped_id(test: TestId, functions: Container[TestId]) -> TestId:
    """Return the test's function if that is one of `functions`, or else the test."""
    function = function_of(test)
    return function if function in functions else test


def grouped_ids(tests: Iterable[TestId], functions: Container[TestId]) -> list[TestId]:
    """Return the ids with each of `functions` once, in place of its cases."""
    return list(dict.fromkeys(grouped_id(test, functions) for test in tests))


def grouped_reports(
    reports: Mapping[TestId, TestReport], functions: Container[TestId]
) -> dict[TestId, TestReport]:
    """Return the reports with one for each of `functions`, in place of those of its cases."""
    cases_by_id: dict[TestId, list[TestReport]] = defaultdict(list)
    for test, report in reports.items():
        cases_by_id[grouped_id(test, functions)].append(report)
    return {
        test: _merge_cases(test, cases) if test in functions else cases[0]
        for test, cases in cases_by_id.items()
    }


def _merge_cases(function: TestId, cases: Sequence[TestReport]) -> TestReport:
    """Return one report, in which a failure outweighs a pass and a pass outweighs a skip."""
    decisive = max(cases, key=lambda case: (case.failed, case.outcome == "passed"))
    # Counted as skipped subtests, so that a patch cannot skip a case unnoticed.
    skipped = sum(case.outcome in ("skipped", "xfailed") for case in cases)
    skipped += sum(case.skipped_subtests for case in cases)
    seconds = sum(case.seconds for case in cases)
    return replace(decisive, id=function, seconds=seconds, skipped_subtests=skipped)


def _slots(ids: Iterable[TestId]) -> list[tuple[TestId, int]]:
    """Return each test's function, with its position among that function's cases."""
    seen: Counter[TestId] = Counter()
    slots = []
    for test in ids:
        function = function_of(test)
        slots.append((function, seen[function]))
        seen[function] += 1
    return slots
