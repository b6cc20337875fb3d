"""`repairer export`: runs as training data. Programs depend on the keys."""

import json
from collections.abc import Iterator
from typing import Any

import msgspec

from repairer.audit.findings import searched, winner
from repairer.propose.model.tools import tool_definitions
from repairer.propose.model.untrusted_text import public_diff
from repairer.propose.protocol import Critic
from repairer.record.state import ModelCall, Node, RunState
from repairer.search.strategies import value

Message = dict[str, Any]

_FINISHED = ("end_turn", "tool_use", "stop_sequence")

Line = dict[str, Any]


# The conversation that wrote a node, in the chat form that trainers take.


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


# The lines of `repairer export`. Programs depend on their keys: add freely, rename nothing.


def sft(state: RunState) -> Iterator[Line]:
    """A doubtful patch would teach a model to fit the tests, so it gives nothing."""
    won = winner(state)
    if not (won and state.accepted and state.accepted.confidence == "high"):
        return
    # The model may have written the code that a template had first.
    writers = [won, *(node for node in searched(state) if node.proposed.duplicate_of == won.id)]
    if messages := next(filter(None, (chat_of(node, state) for node in writers)), None):
        uses_tools = any("tool_calls" in message for message in messages)
        yield {"messages": messages, **({"tools": _tools()} if uses_tools else {})}


def rewards(state: RunState) -> Iterator[Line]:
    """One for each path from the root to a judged candidate that was not revised, or that won."""
    assert state.started
    judged = [node for node in searched(state) if state.first_of(node).validation]
    revised, won = {node.parent for node in judged}, winner(state)
    for node in judged:
        if node not in revised or node is won:
            steps = [_step(each, state) for each in node.lineage()[1:]]
            yield {
                "schema": 1,
                "run_id": state.started.run_id,
                "targets": state.targets,
                "steps": steps,
                "reward": steps[-1]["reward"],
                "accepted": state.first_of(node) is won,
            }


def _step(node: Node, state: RunState) -> Line:
    first = state.first_of(node)
    validation, reward = first.validation, value(first, state)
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
        # It may fix every target and still fail a later rung, such as a repeat.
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
