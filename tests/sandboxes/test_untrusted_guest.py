"""Whatever a sandbox sends, the host returns a valid response or raises SandboxDied."""

from hypothesis import example, given, settings
from hypothesis import strategies as st

from repairer.verification.baseline import as_lines
from repairer_sandboxes.protocol import SandboxDied
from tests.sandboxes.helpers import Playback, open_pool, run_suite

END = b"E{}\n"
VALID_REPORT = (
    b'R{"id":"a","outcome":"failed","lines":{"a.py":"ff"},"failure":{"kind":"","message":""}}\n'
)
INVALID_REPORTS = [
    b'R{"id":"a","outcome":"passed","lines":{"a.py":"-0x_"}}\n',
    b'R{"id":"a","outcome":"passed","lines":{"a.py":"-f"}}\n',
    b'R{"id":"a","outcome":"passed","seconds":1e99}\n',
    b'R{"id":"a","outcome":"fine"}\n',
]
FRAGMENTS = [
    *rb'R C L N E { } [ ] , : "id" "outcome" "passed" "lines" "lost" "seconds" "\ud800"'.split(),
    b"1e999",
    b"\n",
    b"\xff",
    b"[" * 5000,
    b'E{"lost":["zz","2e2e2f78","ff00"]}\n',
    END,
    VALID_REPORT,
    *INVALID_REPORTS,
]


def response_to(chunks):
    with open_pool(Playback(chunks), {"a.py": ""}) as pool:
        try:
            return run_suite(pool)
        except SandboxDied:
            return None


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(st.one_of(st.sampled_from(FRAGMENTS), st.binary(min_size=1, max_size=20))))
@example([VALID_REPORT, *INVALID_REPORTS, END])
def test_no_bytes_crash_the_host(chunks):
    stream = b"".join(chunks)
    response = response_to(chunks)
    assert response == response_to([stream]), "it depends on how the bytes were split"

    lines = stream.split(b"\n")[:-1]
    ends = [index for index, line in enumerate(lines) if line.startswith(b"E")]
    assert (response is not None) == bool(ends)
    if response is None:
        return
    sent = [line + b"\n" for line in lines[: ends[0]]]
    outcomes = [report.outcome for report in response.reports]
    assert outcomes.count("failed") == sent.count(VALID_REPORT)
    assert outcomes.count("crashed") == sum(line in INVALID_REPORTS for line in sent)
    assert "passed" not in outcomes
    for report in response.reports:
        if report.outcome == "failed":
            assert set(as_lines(report.lines)["a.py"]) == set(range(8))


def test_a_report_that_cannot_be_decoded_is_not_dropped():
    chunks = [b'R{"id":"a","outcome":"passed","seconds":-1}\n', b'R{"id":"b","outc\n', b"E{}\n"]
    with open_pool(Playback(chunks), {}) as pool:
        run = run_suite(pool)
    assert [(report.id, report.outcome) for report in run.reports] == [("a", "crashed")]
    assert "seconds" in run.reports[0].failure.message
    assert len(run.unreadable) == 2
