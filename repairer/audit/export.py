"""`repairer export`: runs as training data. Programs depend on the keys, so none may be renamed."""

import json
from collections.abc import Iterator
from typing import Any

import msgspec

from repairer.audit.audit import searched, winner
from repairer.llm.protocol import COMPLETE
from repairer.propose.model.tools import tool_definitions
from repairer.propose.model.untrusted_text import public_diff
from repairer.propose.protocol import ReviewKind
from repairer.record.state import ModelCall, Node, RunState
from repairer.search.strategies import score_fraction

Message = dict[str, Any]


Line = dict[str, Any]


def chat_of(node: Node, state: RunState) -> list[Message]:
    """Return the conversation that wrote the node, in the chat format that trainers take.

    It is empty if no model wrote the node. Thinking and failed calls are left out.
    """
    messages: list[Message] = []
    for call in _calls(node, state):
        if call.asked.system:  # A conversation may start afresh, with a smaller prompt.
            messages = [{"role": "system", "content": call.asked.system}]
        for message in call.asked.messages:
            messages += _user_messages(message["content"])
        if call.replied and not call.replied.error and call.replied.stop_reason in COMPLETE:
            messages.append(_assistant_message(call.replied.content))
    return messages if messages and messages[-1]["role"] == "assistant" else []


def _calls(node: Node, state: RunState) -> list[ModelCall]:
    """Return the model calls that led to the node."""
    proposed = node.proposed
    if proposed.proposer != "model":
        return []
    if proposed.call is not None:
        return state.conversation(proposed.call)
    # Edits that did not apply, and older records, name no call.
    if proposed.expansion is None:
        wanted = (ReviewKind.REVIEW.value, proposed.parent)
        return [c for c in state.calls.values() if (c.asked.purpose, c.asked.node) == wanted]
    calls = state.expansions[proposed.expansion].calls
    writing = [call for call in calls if call.asked.purpose in ("draft", "revise")]
    if len({call.asked.branch for call in writing}) <= 1:
        return writing or [call for call in calls if call.asked.purpose == "diagnose"]
    # A branch's patch has the prior 1 / branch. Edits that did not apply have none.
    branch = round(1 / proposed.prior) if proposed.prior else None
    return [call for call in writing if call.asked.branch == branch]


def _user_messages(blocks: list[Message]) -> Iterator[Message]:
    for block in blocks:
        if block["type"] == "tool_result":
            yield {
                "role": "tool",
                "tool_call_id": block["tool_use_id"],
                "content": block["content"],
            }
    if text := _text(blocks):
        yield {"role": "user", "content": text}


def _assistant_message(blocks: list[Message]) -> Message:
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


def sft(state: RunState) -> Iterator[Line]:
    """Yield the winning conversation, for supervised fine-tuning.

    A low-confidence patch yields nothing, since it could teach a model to overfit the tests.
    """
    winning = winner(state)
    if not (winning and state.accepted and state.accepted.confidence == "high"):
        return
    # The model may have written the code that a template had first.
    writers = [
        winning,
        *(node for node in searched(state) if node.proposed.duplicate_of == winning.id),
    ]
    chats = (chat_of(node, state) for node in writers)
    messages = next((chat for chat in chats if chat), [])
    if any("tool_calls" in message for message in messages):
        yield {"messages": messages, "tools": _tools()}
    elif messages:
        yield {"messages": messages}


def rewards(state: RunState) -> Iterator[Line]:
    """Yield a trajectory for each tested candidate that was not revised, and for the winner."""
    assert state.started
    tested = [node for node in searched(state) if state.original_of(node).validation]
    revised, winning = {node.parent for node in tested}, winner(state)
    for node in tested:
        if node not in revised or node is winning:
            steps = [_step(each, state) for each in node.lineage()[1:]]
            yield {
                "schema": 1,
                "run_id": state.started.run_id,
                "targets": state.targets,
                "steps": steps,
                "reward": steps[-1]["reward"],
                "accepted": state.original_of(node) is winning,
            }


def _step(node: Node, state: RunState) -> Line:
    first = state.original_of(node)
    validation, reward = first.validation, score_fraction(first, state)
    return {
        "node": node.id,
        "proposer": node.proposed.proposer,
        "summary": node.proposed.summary,
        "diff": public_diff(node.patch, state.sources),
        "messages": chat_of(node, state),
        "score": first.score and msgspec.structs.asdict(first.score),
        "passed": first.passing,
        "unsettled": bool(validation and validation.inconclusive),
        "critique": first.critique and first.critique.text,
        # It may fix every target and still fail a later stage, such as a repeat.
        "reward": reward if first.passing or reward < 1 else 0.5,
    }


def _tools() -> list[Line]:
    return [
        {
            "type": "function",
            "function": {
                "name": tool["name"],
                "description": tool["description"],
                "parameters": tool["input_schema"],
            },
        }
        for tool in tool_definitions()
    ]
