"""Whatever comes down the pipe, the host gives a run or says that the sandbox died."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from repairer.verification.baseline import as_lines
from repairer_sandboxes.protocol import SandboxDied, SandboxLayout, SandboxUnavailable
from tests.sandboxes.helpers import open_pool, run_suite

HELLO = b'E{"output": "3.11"}\n'


class Playback:
    """A sandbox whose every guest says the same thing and exits."""

    name = environment = fingerprint = "playback"
    layout = SandboxLayout("/project", {})

    def __init__(self, chunks):
        self.chunks, self.starts = chunks, 0

    def start(self, python_arguments, tree_bytes):
        self.left, self.starts = [HELLO, *self.chunks], self.starts + 1
        return self

    def receive(self, seconds):
        return self.left.pop(0) if self.left else b""

    def complaints(self):
        return "Killed"

    def send(self, data): ...
    def close(self): ...


FRAGMENTS = [
    *(
        b"R",
        b"C",
        b"L",
        b"N",
        b"E",
        b"\n",
        b"{",
        b"}",
        b"[",
        b"]",
        b",",
        b":",
        b"\xff",
        b"[" * 5000,
    ),
    *(
        b'"id"',
        b'"outcome"',
        b'"passed"',
        b'"lines"',
        b'"lost"',
        b'"seconds"',
        b'"\\ud800"',
        b"1e999",
    ),
    b'R{"id":"a","outcome":"passed","lines":{"a.py":"-0x_"}}\n',
    b'R{"id":"a","outcome":"failed","lines":{"a.py":"ff"},"failure":{"kind":"","message":""}}\n',
    b'E{"lost":["zz","2e2e2f78","ff00"]}\n',
]


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(st.one_of(st.sampled_from(FRAGMENTS), st.binary(min_size=1, max_size=20))))
def test_no_bytes_crash_the_host(chunks):
    with open_pool(Playback(chunks), {"a.py": ""}) as pool, suppress(SandboxDied):
        for report in run_suite(pool).reports:
            assert all(line >= 0 for lines in as_lines(report.lines).values() for line in lines)


def test_a_sandbox_that_keeps_dying_is_given_up():
    sandbox = Playback([])
    with open_pool(sandbox, {}) as pool:
        for _ in range(2):
            with pytest.raises(SandboxDied, match="Killed"):
                run_suite(pool)
        with pytest.raises(SandboxUnavailable, match="keeps dying"):
            run_suite(pool)
    assert sandbox.starts == 5


def test_a_report_that_cannot_be_decoded_is_not_dropped():
    chunks = [b'R{"id":"a","outcome":"passed","seconds":-1}\n', b'R{"id":"b","outc\n', b"E{}\n"]
    with open_pool(Playback(chunks), {}) as pool:
        run = run_suite(pool)
    assert [(report.id, report.outcome) for report in run.reports] == [("a", "crashed")]
    assert "seconds" in run.reports[0].failure.message
    assert len(run.unreadable) == 2
