"""Selects the requested tests among those collected, and runs them."""

from __future__ import annotations

from collections import defaultdict
from contextlib import suppress
from typing import Any, Iterator

import pytest
from _pytest.assertion import util

from . import fork_reuse, wire
from .differential import Prober
from .fork_server import Link
from .originals import signal
from .paths import Repository
from .pytest_reports import STARTUP, Reporter, Wrapper
from .tracing import Coverage, TypeObserver
from .wire import Message

# Trace events without a new line, after which a test runs on untraced. Passing tests only
# weigh the suspects, so they get little; a failing test's lines are the suspects.
_PATIENCE = {"quick": 5_000, "full": 2_000_000}
_IDLE_SECONDS = 1.0  # What a hasty test may spend asleep or waiting for a core.
_PROBES_SECONDS = 10


# Finding the tests that a job names among those that were collected.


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


# The pytest plugin that runs the chosen tests, with the instruments that the job asks for.


class Running:
    def __init__(
        self, link: Link, repository: Repository, reporter: Reporter, coverage: Coverage | None
    ) -> None:
        self.plain_suite = False
        self.after_last: Any = None  # The session, if its fixtures are to outlive the tests.
        self.tidy = False  # Whether fixtures hold something outside the sandbox.
        self._link, self._repository, self._reporter = link, repository, reporter
        self._coverage = coverage
        self._observer: TypeObserver | None = None
        self._prober: Prober | None = None

    def run(self, chosen: list[tuple[str, Any, float]]) -> None:
        job, reporter = self._reporter.job, self._reporter
        self._coverage = self._coverage if job["coverage"] else None
        self._observer = TypeObserver(self._repository) if job["observe"] else None
        self._prober = Prober(self._repository, job["probe"]) if job["probe"] else None
        reporter.lines = self._coverage.take if self._coverage else dict
        for index, (name, item, seconds) in enumerate(chosen):
            if job["limit_cpu_time"]:
                signal.setitimer(signal.ITIMER_VIRTUAL, seconds)  # Its signal kills.
            reporter.begin(name, seconds + job["limit_cpu_time"] * _IDLE_SECONDS)
            if self.is_direct(job, chosen):
                self._call_directly(item)
            else:
                following = chosen[index + 1][1] if index + 1 < len(chosen) else self.after_last
                item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
            reporter.finish()
            if index < job["fail_fast_count"] and reporter.report["outcome"] != "passed":
                if self.tidy:
                    with suppress(Exception):
                        item.session._setupstate.teardown_exact(None)
                break
        if self._observer:
            self._link.send(wire.LEARNED, {"observations": self._observer.findings()})
        if self._prober:
            reporter.begin("(probes)", _PROBES_SECONDS)
            self._link.send(wire.LEARNED, {"behaviour": self._prober.findings()})

    def is_direct(self, job: Message, chosen: list[tuple[str, Any, float]]) -> bool:
        alone = job["screen"] and len(chosen) == 1 and self.plain_suite
        return bool(alone) and fork_reuse.is_plain_test(chosen[0][1])

    def _call_directly(self, item: Any) -> None:
        error = fork_reuse.call(item)
        if error is None:
            self._reporter.succeed()
        elif fork_reuse.is_tests_own(error, self._repository):
            self._reporter.fail(error)
        else:
            self._link.decline("the test needs pytest's hooks")

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self, item: Any) -> Wrapper:
        job = self._reporter.job
        if not job["detail"]:
            util._reprcompare = None  # Explaining a failed comparison can take seconds.
        if self._coverage:
            self._coverage.start(_PATIENCE[job["coverage"]])
        if self._observer:
            self._observer.start()
        if self._prober:
            self._prober.start(item)
        yield
        for instrument in (self._coverage, self._observer, self._prober):
            if instrument:
                instrument.stop()

    pytest_runtest_setup = pytest_runtest_call
