"""The lines of `repairer export`. Programs depend on their keys: add freely, rename nothing."""

from collections.abc import Iterator
from typing import Any

import msgspec

from repairer.audit.chats import chat_of
from repairer.audit.shape import searched, winner
from repairer.propose.model.data import public_diff
from repairer.propose.model.tools import tool_definitions
from repairer.record.nodes import Node
from repairer.record.state import RunState
from repairer.search.policies.protocol import value

Line = dict[str, Any]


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
