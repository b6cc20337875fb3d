"""Finding the tests that a job names among those that were collected."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, Iterator

from .reporter import STARTUP
from .wire import Message


class Selector:
    def __init__(self, items: list[Any]) -> None:
        self.items = items
        self._by_id = {item.nodeid: item for item in items}
        self._by_function: dict[str, list[Any]] = defaultdict(list)
        self._by_file: dict[str, list[Any]] = defaultdict(list)
        for item in items:
            self._by_file[item.nodeid.partition("::")[0]].append(item)
            self._by_function[item.nodeid.partition("[")[0]].append(item)

    def choose(self, job: Message) -> list[tuple[str, Any, float]]:
        """Each test to run, with the id to report it under and its time limit."""
        if job["select"] is None:
            chosen = [(item.nodeid, item, job["test_seconds"]) for item in self.items]
        else:
            chosen = [found for choice in job["select"] for found in self._find(*choice)]
        left_out = {id(item) for choice in job["skip"] for _, item, _ in self._find(*choice)}
        unique = {id(found[1]): found for found in chosen if id(found[1]) not in left_out}
        return list(unique.values())

    def _find(
        self, name: str, ordinal: int | None, seconds: float
    ) -> Iterator[tuple[str, Any, float]]:
        if ordinal is None:  # A file or a folder.
            inside = "" if name == STARTUP else f"{name}/"
            files = (
                [name]
                if name in self._by_file
                else [f for f in self._by_file if f.startswith(inside)]
            )
            yield from ((item.nodeid, item, seconds) for f in files for item in self._by_file[f])
        elif name in self._by_id:
            yield name, self._by_id[name], seconds
        elif "[" not in name:  # A function stands for all of its cases.
            yield from ((item.nodeid, item, seconds) for item in self._by_function.get(name, ()))
        else:  # Its parameters hold the time, an address or the like.
            for item in self._by_function.get(name.partition("[")[0], [])[ordinal : ordinal + 1]:
                yield name, item, seconds


def wanted_names(job: Message) -> set[str]:
    """The classes and functions of the selected tests; none if the job needs more than those."""
    if any(ordinal is None for _, ordinal, _ in job["select"] or ()):
        return set()
    return {
        part for name, _, _ in job["select"] or () for part in name.partition("[")[0].split("::")
    }
