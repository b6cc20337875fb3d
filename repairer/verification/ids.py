"""Test ids, and an index that finds a test even if its id changes between runs."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from repairer_sandboxes.messages import STARTUP, Collection, TestReport, TestSelector

_SEPARATOR = re.compile("::|/")
_CHECK = "check: "


class TestIndex:
    def __init__(self, collection: Collection) -> None:
        self.ids = collection.ids
        self._files = collection.files
        self._position = {test: index for index, test in enumerate(self.ids)}
        self._slot_by_id = dict(zip(self.ids, _slots(self.ids), strict=True))
        self._ids_by_file: dict[str, list[str]] = defaultdict(list)
        for test in self.ids:
            self._ids_by_file[file_part(test)].append(test)

    def __contains__(self, test: str) -> bool:
        return test in self._position

    def choice(self, test: str, seconds: float = 0) -> TestSelector:
        """Any name that is not a test's is taken for a file's or a folder's."""
        slot = self._slot_by_id.get(test)
        return TestSelector(test, slot[1] if slot else None if "::" not in test else 0, seconds)

    def files(self, tests: Iterable[str]) -> tuple[str, ...]:
        """The files to collect for these tests; none if that is not known, which means all."""
        paths = {self._files.get(file_part(test), "") for test in tests if not is_check(test)}
        return () if "" in paths else tuple(sorted(paths))

    def in_order(self, tests: Iterable[str]) -> list[str]:
        return sorted(set(tests), key=lambda test: (self._position.get(test, -1), test))

    def before(self, test: str) -> tuple[str, ...]:
        return self.ids[: self._position.get(test, 0)]

    def before_in_file(self, test: str) -> tuple[str, ...]:
        neighbours = self._ids_by_file.get(file_part(test), [])
        return tuple(neighbours[: neighbours.index(test)]) if test in self else ()

    def known_names(self, ids: Sequence[str]) -> dict[str, str]:
        """For each of another run's ids that is new, the vanished id that it stands for.

        They are matched by function and count, in order.
        """
        present = set(ids)
        vanished = [test for test in self.ids if test not in present]
        new = [test for test in ids if test not in self]
        old_by_slot = dict(zip(_slots(vanished), vanished, strict=True))
        pairs = zip(new, _slots(new), strict=True)
        return {test: old_by_slot[slot] for test, slot in pairs if slot in old_by_slot}


def check_id(command: str) -> str:
    return f"{_CHECK}{command}"


def is_check(test: str) -> bool:
    return test.startswith(_CHECK)


def file_part(test: str) -> str:
    return test.partition("::")[0]


def function_of(test: str) -> str:
    """Return the id without its parameters."""
    return test.partition("[")[0]


def is_within(test: str, name: str) -> bool:
    """Whether `name` is the test itself, its function, class, file or folder."""
    inside = (f"{name}::", f"{name}[", f"{name.rstrip('/')}/")
    return name in (test, STARTUP) or test.startswith(inside)


def collectors(test: str) -> Iterator[str]:
    """The test's own id, and every id under which a failure to collect it may be reported."""
    if not is_check(test):
        yield STARTUP
        yield from (test[: match.start()] for match in _SEPARATOR.finditer(test))
    yield test


def merge_cases(
    reports: Mapping[str, TestReport], functions: Container[str]
) -> dict[str, TestReport]:
    """Return the reports with one for each of these functions, in place of those of its cases."""
    cases_by_id: dict[str, list[TestReport]] = defaultdict(list)
    for test, report in reports.items():
        cases_by_id[function_of(test) if function_of(test) in functions else test].append(report)
    return {
        test: _merged(test, cases) if test in functions else cases[0]
        for test, cases in cases_by_id.items()
    }


def _merged(function: str, cases: Sequence[TestReport]) -> TestReport:
    """A failure outweighs a pass, and a pass a skip. Skipped cases count as skipped subtests."""
    worst = max(cases, key=lambda case: (case.failed, case.outcome == "passed"))
    skipped = sum(
        case.skipped_subtests + (case.outcome in ("skipped", "xfailed")) for case in cases
    )
    seconds = sum(case.seconds for case in cases)
    return replace(worst, id=function, seconds=seconds, skipped_subtests=skipped)


def _slots(ids: Iterable[str]) -> list[tuple[str, int]]:
    seen: Counter[str] = Counter()
    slots = []
    for test in ids:
        function = function_of(test)
        slots.append((function, seen[function]))
        seen[function] += 1
    return slots
