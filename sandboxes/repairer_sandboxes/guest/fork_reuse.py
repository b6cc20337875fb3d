"""Screens several candidates in one fork, since a new fork costs several times what a test does.

After it rejects a candidate, a fork puts back the original code and the project's objects (see
`process_state`) and runs the test again. It takes the next job only if all the state that it can
see is unchanged, and the test fails exactly as it does in a new fork.

`ReusePolicy` runs in the supervisor and decides when a fork may try this; `ForkReuse` runs in the
fork and does it. `ProjectConfig.reuse_forks` switches both off.
"""

from __future__ import annotations

import random
import re
import sys
import types
from contextlib import suppress
from typing import Callable, NamedTuple, Protocol

from . import system, wire
from .fork_server import SupervisorLink
from .originals import gc, signal, time
from .paths import Repository
from .process_state import ProcessCheckpoint
from .requests import Mode, ProjectConfig, Request, TestRequest
from .wire import Job, JsonObject

_MAX_JOBS_PER_FORK = 100  # Limits the harm of a change that neither check can see.
_MAX_TEST_SECONDS = 0.008  # Running a slower test twice costs more than a new fork.
_MAX_BACKOFF_JOBS = 256
_ADDRESS = re.compile(r"0x[0-9a-f]+|[0-9a-fx]+>|\d{12,}")  # pytest may have cut off its start.


class ReusePlan(NamedTuple):
    """The policy's decision for one request."""

    keep_waiting_fork: bool = False  # Whether the fork that ran the last job may run this one.
    expected_failure: JsonObject | None = None  # If given, the fork may try to be reused after it.


class ReusePolicy:
    """The supervisor's rule for when a fork may try to be reused.

    A failed attempt costs more than no attempt, so the policy backs off exponentially.
    """

    def __init__(self, config: ProjectConfig) -> None:
        self._enabled = config.reuse_forks and not config.services
        self._failure_by_test: dict[str, JsonObject | None] = {}  # Without a patch.
        self._test: str | None = None  # The latest request's test, if reuse applies to it.
        self._jobs_to_skip = 0
        self._backoff = 0

    def plan(self, request: Request) -> ReusePlan:
        """Take note of the next request, and return the decision for it."""
        previous = self._test
        self._test = _screened_test(request) if self._enabled else None
        if self._test is None:
            return ReusePlan()
        is_same_test = self._test == previous
        if self._jobs_to_skip:
            self._jobs_to_skip -= 1
            return ReusePlan(is_same_test)
        return ReusePlan(is_same_test, self._failure_by_test.get(self._test))

    @property
    def needs_unpatched_run(self) -> bool:
        """Whether it is still unknown how the latest request's test fails without a patch."""
        return self._test is not None and self._test not in self._failure_by_test

    def record_unpatched_run(self, messages: list[bytes]) -> None:
        """Remember the failure that a new fork reported for that test."""
        assert self._test is not None
        self._failure_by_test[self._test] = None
        for line in messages:
            with suppress(ValueError, KeyError, TypeError):
                report = wire.unpack(line[1:])
                if line[:1] == wire.REPORT and report["outcome"] == "failed":
                    self._failure_by_test[self._test] = report["failure"]

    def record_attempt(self, succeeded: bool) -> None:
        if succeeded:
            self._jobs_to_skip = self._backoff = 0
        else:
            self._jobs_to_skip = self._backoff // 2
            self._backoff = min(2 * self._backoff + 1, 2 * _MAX_BACKOFF_JOBS)


def _screened_test(request: Request) -> str | None:
    """Return the test's id if the request only screens one test in a collected fork."""
    if not isinstance(request, TestRequest) or request.mode is not Mode.COLLECTED_FORK:
        return None
    if not request.screen or request.build or request.detail:
        return None
    return request.select[0].id if request.select and len(request.select) == 1 else None


class RepeatableTest(Protocol):
    """A test that can run many times in one process."""

    def state_roots(self) -> list[object]:
        """Return the modules and other objects through which the test can reach lasting state."""

    def run(self) -> JsonObject | None:
        """Run the test, and return its failure."""

    def reset(self) -> None:
        """Tear down the fixtures, so that the next run makes new ones."""


class ForkReuse:
    """The checkpoints that a fork server takes, and with which each of its forks resets itself."""

    def __init__(self, link: SupervisorLink, repository: Repository) -> None:
        self._link = link
        self._repository = repository
        self._checkpoint_by_test: dict[str, _TestCheckpoint | None] = {}

    def prepare(self, request: TestRequest, find_test: Callable[[], RepeatableTest | None]) -> None:
        """Take the checkpoint for the request's test, once. Call this before the fork."""
        assert request.select
        test_id = request.select[0].id
        if test_id in self._checkpoint_by_test:
            return
        self._checkpoint_by_test[test_id] = None
        with suppress(Exception):  # Some state cannot be tracked.
            if test := find_test():
                self._checkpoint_by_test[test_id] = _TestCheckpoint(self._repository, test)

    def reset(self, job: Job[TestRequest], undo_patch: Callable[[], None]) -> bool:
        """Reset this fork after its test has failed. Return whether it may take another job."""
        if job.expected_failure is None:
            return False
        assert job.request.select
        [selector] = job.request.select
        checkpoint = self._checkpoint_by_test[selector.id]
        if checkpoint and checkpoint.resets >= _MAX_JOBS_PER_FORK:
            return False  # This is no failed attempt, so the policy is not told.
        undo_patch()
        if checkpoint and checkpoint.restore(job.expected_failure, selector.seconds):
            return True
        self._link.send(wire.REUSABLE, False)
        return False

    def next_job(self) -> Job[TestRequest]:
        """Offer this fork to the supervisor, and wait for its next job."""
        self._link.send(wire.REUSABLE, True)
        job = self._link.next_job()
        self._link.take_over()
        return job


class _TestCheckpoint:
    """The state of the process before one test has run."""

    def __init__(self, repository: Repository, test: RepeatableTest) -> None:
        self.resets = 0
        self._repository = repository
        self._test = test
        self._random_state = random.getstate()
        self._project_modules = repository.modules()
        self._all_modules = dict(sys.modules)
        self._process = ProcessCheckpoint(repository, test.state_roots())
        gc.freeze()  # Otherwise each garbage collection in a fork would scan the checkpoint.

    def restore(self, expected_failure: JsonObject, cpu_seconds: float) -> bool:
        """Restore the state, and return whether the process now behaves as a new fork does."""
        self.resets += 1
        signal.setitimer(signal.ITIMER_VIRTUAL, cpu_seconds)
        try:
            return self._restore_and_rerun(expected_failure)
        except BaseException:  # `pytest.fail` in a teardown raises no Exception.
            return False
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    def _restore_and_rerun(self, expected_failure: JsonObject) -> bool:
        self._reset_test()
        # A full comparison costs as much as the test, and the one after the rerun misses nothing.
        if self.resets > 1:
            self._process.restore_known_changes()
        elif not self._restore_fully():
            return False
        began = time.thread_time()
        failure = self._test.run()
        is_fast = time.thread_time() - began < _MAX_TEST_SECONDS
        self._reset_test()
        if not is_fast or _without_addresses(failure) != _without_addresses(expected_failure):
            return False
        return self._restore_fully()

    def _reset_test(self) -> None:
        self._test.reset()
        random.setstate(self._random_state)

    def _restore_fully(self) -> bool:
        """Restore all that can be restored, and return whether nothing else has changed."""
        has_no_children = system.reap_children(0)
        return has_no_children and self._accept_new_modules() and self._process.restore()

    def _accept_new_modules(self) -> bool:
        """Add new modules to the checkpoint. Return False if any other module has changed.

        Only other packages' modules may be new: one of the project's would keep the patch's code.
        """
        if sys.modules == self._all_modules:
            return True
        known, current = self._all_modules, dict(sys.modules)
        self._all_modules = current
        new = [current[name] for name in current.keys() - known.keys()]
        return (
            all(name in current and current[name] is module for name, module in known.items())
            and all(type(module) is types.ModuleType and module.__spec__ for module in new)
            and self._repository.modules() == self._project_modules
        )


def _without_addresses(failure: JsonObject | None) -> str:
    return _ADDRESS.sub("", repr(failure))
