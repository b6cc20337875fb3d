"""The suite's tests by name, though some names change from run to run."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from repairer_sandboxes.jobs import Choice
from repairer_sandboxes.reports import STARTUP, Collection

_SEPARATOR = re.compile("::|/")
_CHECK = "check: "


class Catalogue:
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

    def choice(self, test: str, seconds: float = 0) -> Choice:
        """Any name that is not a test's is taken for a file's or a folder's."""
        slot = self._slot_by_id.get(test)
        return Choice(test, slot[1] if slot else None if "::" not in test else 0, seconds)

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


def _slots(ids: Iterable[str]) -> list[tuple[str, int]]:
    seen: Counter[str] = Counter()
    slots = []
    for test in ids:
        function = test.partition("[")[0]
        slots.append((function, seen[function]))
        seen[function] += 1
    return slots
