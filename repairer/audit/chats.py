"""The conversation that wrote a node, in the chat form that trainers take."""

import json
from collections.abc import Iterator
from typing import Any

from repairer.propose.protocol import Critic
from repairer.record.nodes import ModelCall, Node
from repairer.record.state import RunState

Message = dict[str, Any]

_FINISHED = ("end_turn", "tool_use", "stop_sequence")


def chat_of(node: Node, state: RunState) -> list[Message]:
    """Empty if no model wrote it. Thinking and failed attempts are left out."""
    messages: list[Message] = []
    for call in _calls(node, state):
        if call.asked.system:  # A conversation may start afresh, with a smaller prompt.
            messages = [{"role": "system", "content": call.asked.system}]
        for message in call.asked.messages:
            messages += _asked(message["content"])
        if call.replied and not call.replied.error and call.replied.stop_reason in _FINISHED:
            messages.append(_answered(call.replied.content))
    return messages if messages and messages[-1]["role"] == "assistant" else []


def _calls(node: Node, state: RunState) -> list[ModelCall]:
    proposed = node.proposed
    if proposed.proposer != "model":
        return []
    if proposed.expansion is None:
        wanted = (Critic.REVIEW.value, proposed.parent)
        return [c for c in state.calls.values() if (c.asked.purpose, c.asked.node) == wanted]
    calls = state.expansions[proposed.expansion].calls
    writing = [call for call in calls if call.asked.purpose in ("draft", "revise")]
    if len({call.asked.branch for call in writing}) <= 1:
        return writing or [call for call in calls if call.asked.purpose == "diagnose"]
    # A branch's patch has the prior 1 / branch. Edits that did not apply have none.
    branch = round(1 / proposed.prior) if proposed.prior else None
    return [call for call in writing if call.asked.branch == branch]


def _asked(blocks: list[Message]) -> Iterator[Message]:
    for block in blocks:
        if block["type"] == "tool_result":
            yield {
                "role": "tool",
                "tool_call_id": block["tool_use_id"],
                "content": block["content"],
            }
    if text := _text(blocks):
        yield {"role": "user", "content": text}


def _answered(blocks: list[Message]) -> Message:
    calls = [
        {
            "id": block.get("id", ""),
            "type": "function",
            "function": {"name": block.get("name"), "arguments": json.dumps(block.get("input"))},
        }
        for block in blocks
        if block["type"] == "tool_use"
    ]
    message = {"role": "assistant", "content": _text(blocks)}
    return {**message, "tool_calls": calls} if calls else message


def _text(blocks: list[Message]) -> str:
    return "\n\n".join(block["text"] for block in blocks if block["type"] == "text")
