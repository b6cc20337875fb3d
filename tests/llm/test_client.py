import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from repairer.llm.client import ATTEMPTS
from repairer.stops import Stop
from repairer_sandboxes.cancel import Cancelled
from tests.propose.model.fake_run import FIX, FIXED, text_after
from tests.support import messages_server as api
from tests.support.messages_server import Error, MessagesServer, call, say, submit

HALF = submit("shapes.py", "width + height", "width *")


def unavailable(run, **request):
    with pytest.raises(Stop) as stop:
        run.propose(**request)
    assert stop.value.reason == "model_unavailable"
    return stop.value.message


@pytest.mark.parametrize(
    ("fault", "billed"),
    [
        (api.rate_limited(), False),
        (api.overloaded(), False),
        (Error(500, "api_error", "Internal"), False),
        (HALF.but(fault="error"), True),
        (HALF.but(fault="early"), True),
        (HALF.but(fault="drop"), True),
    ],
)
def test_a_transient_error_is_recorded_and_retried(start, fault, billed):
    run = start([fault, FIX])
    assert text_after(run.propose().proposals[0]) == FIXED
    failed, succeeded = run.calls
    assert failed.replied.error and not succeeded.replied.error
    assert (failed.replied.cost_usd > 0) == billed
    assert not failed.tools
    assert run.server.requests[0].body == run.server.requests[1].body


def test_a_lasting_error_fails_one_expansion_and_then_disables_the_model(start):
    run = start([api.overloaded()])
    batch = run.propose()
    assert "Overloaded" in batch.failure
    assert not batch.unusable
    assert len(run.calls) == ATTEMPTS
    assert "keep failing" in unavailable(run)


@pytest.mark.parametrize("reason", ["max_tokens", "schema_enforcement_failed", "pause_turn"])
@pytest.mark.parametrize("reply", [HALF, say("```python\ndef area(width, height): pass\n```")])
def test_an_unfinished_reply_is_never_applied(start, reply, reason):
    run = start([reply.but(stop_reason=reason)])
    batch = run.propose()
    assert (batch.proposals, batch.unusable) == ((), True)
    assert reason in batch.failure


def test_a_truncated_reply_is_asked_for_again_with_more_tokens(start):
    run = start([HALF.but(stop_reason="max_tokens"), FIX])
    assert text_after(run.propose().proposals[0]) == FIXED
    assert [request.body["max_tokens"] for request in run.server.requests] == [16_000, 32_000]


def test_a_refusal_fails_the_expansion(start):
    run = start([api.refusal()])
    assert "declined" in run.propose().failure
    assert len(run.calls) == 1


@pytest.mark.parametrize(
    "full",
    [
        api.too_long(),
        Error(400, "exceed_context_size_error", "request exceeds the available context size"),
        Error(413, "request_too_large", "Too large"),
        HALF.but(stop_reason="model_context_window_exceeded"),
    ],
)
def test_a_full_context_is_retried_with_less(start, full):
    run = start([full, FIX], issue="The area is wrong.\n" * 4000)
    assert text_after(run.propose().proposals[0]) == FIXED
    first, second = run.server.requests
    assert len(second.text) < len(first.text) / 2
    assert "def area" in second.text


def test_a_tiny_context_gets_no_tools_and_is_remembered(start):
    server = MessagesServer([f"```python\n{FIXED}```"], context_tokens=500)
    run = start(server)
    for _ in range(2):
        assert text_after(run.propose().proposals[0]) == FIXED
    assert "tools" not in server.requests[0].body
    assert len(server.refused) == 2


def test_a_context_that_nothing_fits_says_so(start):
    assert "enlarge its context" in start([api.too_long()]).propose().failure


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        (api.spend_cap(), "raise the limit"),
        (Error(400, "invalid_request_error", "Your credit balance is too low"), "add credit"),
        (api.retention_refusal(), "--model claude-opus-5-5"),
        (Error(403, "permission_error", "No"), "its permissions"),
        (Error(400, "invalid_request_error", "effort is not supported"), "--effort"),
        (api.rate_limited(seconds=3600), "more than the time left"),
    ],
)
def test_a_permanent_error_disables_the_model_at_once(start, error, remedy):
    run = start([error])
    assert remedy in unavailable(run)
    assert len(run.calls) == 1
    assert run.state.cost_usd == 0


def test_an_unknown_model_is_named(start):
    assert "claude-nope is not available" in unavailable(start([FIX], model=("claude-nope",)))


@pytest.mark.parametrize("key", ["sk-wrong-key-1", "sk-wrong\nkey-1", "sk-wrong-kéy-1"])
def test_a_bad_key_is_named_and_not_shown(start, monkeypatch, key):
    run = start([FIX])
    monkeypatch.setenv("ANTHROPIC_API_KEY", key)
    assert "ANTHROPIC_API_KEY" in unavailable(run)
    assert len(run.calls) == 1
    assert "sk-wrong" not in run.recorder.path.read_text()


def test_an_unreachable_endpoint_disables_the_model_after_retries(start, monkeypatch):
    run = start([FIX])
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        monkeypatch.setenv("ANTHROPIC_BASE_URL", f"http://127.0.0.1:{unlistening.getsockname()[1]}")
        assert "cannot be reached" in unavailable(run)
    assert (len(run.calls), run.state.cost_usd) == (ATTEMPTS, 0)


def test_a_request_refused_in_mid_conversation_fails_only_that_expansion(start):
    run = start([call("read_file", path="shapes.py"), Error(400, "invalid_request_error", "Odd")])
    assert "Odd" in run.propose().failure


def cancelled_once(run, ready):
    request = run.request()
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(run.proposer.propose, request)
        assert ready.wait(30)
        request.cancel.set()
        assert isinstance(result.exception(10), Cancelled)


def test_cancelling_disconnects_and_records_what_it_may_have_cost(start):
    streaming = threading.Event()
    run = start([api.hang().but(during=streaming.set)])
    cancelled_once(run, streaming)
    (only,) = run.calls
    assert only.replied.error == "cancelled"
    assert 0 < only.replied.cost_usd <= only.asked.reserved_usd
    assert run.server.requests[0].left.wait(10)


def test_cancelling_ends_a_wait_for_the_first_byte(start):
    arrived, release = threading.Event(), threading.Event()
    run = start([FIX.but(before=lambda: (arrived.set(), release.wait(60)))])
    cancelled_once(run, arrived)
    release.set()
    assert run.calls[0].replied.cost_usd > 0


def test_cancelling_ends_a_wait_to_retry(start):
    refused = threading.Event()
    run = start([api.rate_limited(seconds=200)])
    run.recorder.listeners.append(lambda event: getattr(event, "error", "") and refused.set())
    cancelled_once(run, refused)


def test_a_call_ends_at_the_deadline(start):
    streaming = threading.Event()
    run = start([api.hang().but(during=streaming.set)])
    with pytest.raises(Stop) as stop:
        run.propose(seconds=lambda: 0 if streaming.is_set() else 100)
    assert stop.value.reason == "time_budget"
    assert run.calls[0].replied.error
