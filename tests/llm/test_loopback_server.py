"""The other tests mean something only if the server refuses what the real API refuses."""

import anthropic
import pytest

from tests.support.messages_server import KEY, MessagesServer, call

HELLO = {"role": "user", "content": "Hello"}
CACHED = {"type": "text", "text": "x", "cache_control": {"type": "ephemeral"}}
USE = {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "t", "input": {}}]}


@pytest.fixture(scope="module")
def send():
    with (
        MessagesServer([call("look")]) as server,
        anthropic.Anthropic(api_key=KEY, base_url=server.url, max_retries=0) as client,
    ):

        def send(**body):
            basics = {"model": "claude-opus-5-6", "max_tokens": 100, "messages": [HELLO]}
            with client.messages.stream(**basics, extra_body=body) as stream:
                return stream.get_final_message()

        yield send


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ({"temperature": 0}, "temperature"),
        ({"tool_choice": {"type": "any"}}, "forced"),
        ({"thinking": {"type": "disabled"}}, "adaptive"),
        ({"messages": [HELLO, {"role": "assistant", "content": "Sure"}]}, "prefill"),
        ({"messages": [HELLO, USE, HELLO]}, "tool_result"),
        ({"system": [{"type": "text", "text": " "}]}, "non-empty"),
        ({"system": [CACHED] * 5}, "maximum of 4"),
        ({"tools": [{"name": "t", "strict": True, "input_schema": {"type": "object"}}]}, "schema"),
    ],
)
def test_a_bad_request_is_refused(send, body, complaint):
    with pytest.raises(anthropic.BadRequestError, match=complaint):
        send(**body)


def test_history_before_a_thinking_block_cannot_be_edited(send):
    blocks = [block.to_dict() for block in send().content]
    result = {"type": "tool_result", "tool_use_id": blocks[-1]["id"], "content": "seen"}
    later = [{"role": "assistant", "content": blocks}, {"role": "user", "content": [result]}]
    assert send(messages=[HELLO, *later]).stop_reason == "tool_use"
    with pytest.raises(anthropic.BadRequestError, match="modified"):
        send(messages=[{**HELLO, "content": "Hi"}, *later])
