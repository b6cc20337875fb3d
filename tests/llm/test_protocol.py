"""The proposer, retries and cost tracking work with a `Model` that is not Anthropic's."""

import threading
from contextlib import closing

import pytest

from repairer.llm.protocol import ApiError, ApiErrorKind, ModelReply, Price, text_block
from repairer.record.events import Usage
from tests.propose.model.fake_run import FIXED, FakeRun, text_after


class FinishedReply:
    def __init__(self, reply):
        self._reply = reply
        self.done = threading.Event()
        self.done.set()

    def close(self):
        return self._reply


class ScriptedModel:
    endpoint_variable = "SCRIPTED_URL"
    cache_write_factor = 1

    def __init__(self, *replies):
        self._replies = iter(replies)
        self.requests = []

    def price(self, model):
        return Price(input=1, output=2, cache_read=1, cache_write=1)

    def send(self, request, on_start):
        self.requests.append(request)
        return FinishedReply(next(self._replies))


def test_another_provider_is_retried_priced_and_sent_no_anthropic_options(tmp_path):
    busy = ApiError(ApiErrorKind.TRANSIENT, "busy", retry_after=0.001)
    provider = ScriptedModel(
        ModelReply([], None, Usage(), busy),
        ModelReply([text_block(f"```python\n{FIXED}```")], "end_turn", Usage(1000, 500)),
    )
    run = FakeRun(tmp_path / "events.jsonl", None, api=provider, model=("other",))
    with closing(run.recorder):
        (proposal,) = run.propose().proposals
    assert text_after(proposal) == FIXED
    assert [call.replied.error for call in run.calls] == ["busy", ""]
    assert run.state.cost_usd == pytest.approx(0.002)
    assert "cache_control" not in repr(provider.requests)
