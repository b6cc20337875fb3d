"""The warm worker: it forks for each job, and the fork takes on the patch's code."""

from __future__ import annotations

import importlib
import sys
import threading
from contextlib import suppress

from . import fork_server, system, wire
from .failures import syntax_failure
from .fork_reuse import ReusedFork
from .hot_swap import Swapper, Swaps, Unsound
from .paths import Repository
from .pytest_execution import Running, Selector
from .pytest_reports import Reporter
from .tracing import Coverage
from .wire import Message


class WarmServer:
    def __init__(
        self,
        link: fork_server.Link,
        repository: Repository,
        coverage: Coverage,
        reporter: Reporter,
        running: Running,
        selector: Selector,
    ) -> None:
        children, coverage.children = coverage.children, None
        assert children
        ran_in_children = children.peek()
        children.close()
        if threading.active_count() > 1 or not system.reap_children(0) or children.any_alive:
            link.decline("collecting the tests starts threads or processes")
        self._link, self._repository = link, repository
        self._reporter, self._running, self._selector = reporter, running, selector
        self._swapper = Swapper(repository, coverage.called, coverage.take(), ran_in_children)
        self._swaps: Swaps = []
        self._stay_by_test: dict[str, ReusedFork | None] = {}

    def fork_for_each_job(self, preload: list[str]) -> None:
        """Returns in each child, with the patch's code in place."""
        for name in preload:
            with suppress(Exception):
                importlib.import_module(name)
        sys.dont_write_bytecode = True
        self._reporter.job = fork_server.Server(self._link).next_child(self._prepare)
        self._swap()

    def stay_for_next_job(self) -> bool:
        """In a child whose job is done. If true, it has the next job and that patch's code."""
        job = self._reporter.job
        if not job.get("control") or self._reporter.report.get("outcome") != "failed":
            return False
        [(test, _, seconds)] = job["select"]
        stay = self._stay_by_test[test]
        if stay and stay.is_worn_out:
            return False
        self._swap()
        if not (stay and stay.is_as_new(job["control"], seconds)):
            self._link.send(wire.STAYING, False)
            return False
        while True:
            self._link.send(wire.STAYING, True)
            job = self._reporter.job = self._link.next_job()
            self._link.send(wire.RUNNING, self._link.owner)
            if self._plan(job):
                self._swap()
                return True

    def _prepare(self, job: Message) -> bool:
        if job.get("control") and (test := job["select"][0][0]) not in self._stay_by_test:
            self._stay_by_test[test] = None
            chosen = self._selector.choose(job)
            if self._running.is_direct(job, chosen) and not self._running.after_last:
                with suppress(Exception):
                    self._stay_by_test[test] = ReusedFork(
                        self._repository, chosen[0][1], self._selector.items
                    )
        return self._plan(job)

    def _plan(self, job: Message) -> bool:
        self._swaps = []
        for edit in job["edits"]:
            try:
                self._swaps += self._swapper.plan(edit)
            except Unsound as reason:
                self._link.send(wire.DECLINED, str(reason))
                return False
            except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
                self._link.send(wire.NOT_COMPILING, syntax_failure(edit["path"], error))
                return False
        return True

    def _swap(self) -> None:
        """A second call puts the old code back."""
        back = [(function, function.__code__) for function, _ in self._swaps]
        for function, code in self._swaps:
            function.__code__ = code
        self._swaps = back
