"""How the pool starts, replaces and closes its sandboxes."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from repairer_sandboxes import messages
from repairer_sandboxes.cancel import Cancel, Cancelled
from repairer_sandboxes.client import Project
from repairer_sandboxes.pool import Pool
from repairer_sandboxes.protocol import SandboxDied, SandboxUnavailable
from tests.sandboxes.helpers import Playback, open_pool, run_suite

FINISHED = b'E{"finished":true}\n'


class SlowToStart(Playback):
    def __init__(self, while_starting):
        super().__init__([FINISHED] * 2)
        self.while_starting = while_starting
        self.channels = []

    def start(self, python_arguments, tree_bytes):
        self.while_starting()
        self.channels.append(super().start(python_arguments, tree_bytes))
        return self.channels[-1]


def test_sandboxes_start_at_the_same_time():
    both_starting = threading.Barrier(2, timeout=20)
    sandbox = SlowToStart(both_starting.wait)
    with closing(Pool(sandbox, Project({}), size=2)) as pool, ThreadPoolExecutor() as threads:
        responses = list(threads.map(run_suite, [pool, pool]))
    assert [response.exit_info.finished for response in responses] == [True, True]
    assert [channel.closed for channel in sandbox.channels] == [True, True]


def test_closing_waits_for_a_sandbox_that_is_starting_and_ends_it():
    starting, may_finish = threading.Event(), threading.Event()

    def wait():
        starting.set()
        may_finish.wait(20)

    sandbox = SlowToStart(wait)
    pool = Pool(sandbox, Project({}), size=1)
    with ThreadPoolExecutor() as threads:
        start = threads.submit(pool.start)
        starting.wait(20)
        threading.Timer(0.2, may_finish.set).start()
        pool.close()
        assert [channel.closed for channel in sandbox.channels] == [True]
        assert isinstance(start.exception(), Cancelled | None)
    with pytest.raises(Cancelled):
        run_suite(pool)


def test_a_failed_start_leaves_the_pool_usable():
    errors = [SandboxUnavailable("the daemon is busy")]

    def fail_once():
        if errors:
            raise errors.pop()

    with open_pool(SlowToStart(fail_once), {}) as pool:
        with pytest.raises(SandboxUnavailable, match="busy"):
            run_suite(pool)
        assert run_suite(pool).exit_info.finished


def test_a_sandbox_that_keeps_dying_is_given_up():
    sandbox = Playback([])
    with open_pool(sandbox, {}) as pool:
        for _ in range(2):
            with pytest.raises(SandboxDied, match="Killed"):
                run_suite(pool)
        with pytest.raises(SandboxUnavailable, match="keeps dying"):
            run_suite(pool)
    assert sandbox.starts == 5


def test_a_sandbox_that_was_started_ahead_is_provided_once_and_closed_with_the_pool():
    sandbox = SlowToStart(lambda: None)
    with closing(Pool(sandbox, Project({}), size=2)) as pool:
        pool.start()
        pool.update(hash_seed=3)
        with pool.new_sandbox() as first, pool.new_sandbox() as second:
            assert first is not second
            assert first.project.hash_seed == 3
            assert run_suite(first).exit_info.finished
    assert all(channel.closed for channel in sandbox.channels)


def test_nothing_is_started_ahead_if_the_tests_use_services():
    sandbox = SlowToStart(lambda: None)
    with closing(Pool(sandbox, Project({}, services=True), size=2)) as pool:
        pool.start()
    assert len(sandbox.channels) == 1


@pytest.mark.parametrize(
    ("contents", "changes", "is_used"),
    [
        ({"a.py": b"1"}, {"preload": ("json",)}, True),
        ({"a.py": b"2"}, {}, False),
        ({"a.py": b"1"}, {"import_roots": ("src",)}, False),
    ],
)
def test_a_request_that_ran_ahead_counts_only_if_it_is_the_same(contents, changes, is_used):
    request = messages.TestRequest(messages.Mode.NEW_PROCESS, 60)
    sandbox = SlowToStart(lambda: None)
    with closing(Pool(sandbox, Project({}), size=2)) as pool:
        pool.start()
        pool.run_ahead(request, {"a.py": b"1"})
        pool.update(**changes)
        with pool.new_sandbox() as new:
            # Each of these sandboxes answers one request, and dies at a second.
            assert new.run(request, contents, Cancel()).exit_info.finished
            assert new._deaths == 0
            assert any(channel.closed for channel in sandbox.channels) != is_used
