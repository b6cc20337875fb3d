"""The pytest plugin that runs the chosen tests, with the instruments that the job asks for."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import pytest
from _pytest.assertion import util

from . import direct, wire
from .coverage import Coverage
from .forking import Link
from .observe import TypeObserver
from .originals import signal
from .paths import Repository
from .probe import Prober
from .reporter import Reporter, Wrapper
from .wire import Message

# Trace events without a new line, after which a test runs on untraced. Passing tests only
# weigh the suspects, so they get little; a failing test's lines are the suspects.
_PATIENCE = {"quick": 5_000, "full": 2_000_000}
_IDLE_SECONDS = 1.0  # What a hasty test may spend asleep or waiting for a core.
_PROBES_SECONDS = 10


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
        return bool(alone) and direct.is_plain_test(chosen[0][1])

    def _call_directly(self, item: Any) -> None:
        error = direct.call(item)
        if error is None:
            self._reporter.succeed()
        elif direct.is_tests_own(error, self._repository):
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
