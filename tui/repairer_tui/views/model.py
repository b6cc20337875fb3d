"""The prompts, tool calls and replies that concern the selected node."""

import json
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from repairer.record.events import ModelReplied, ToolUsed
from repairer.record.state import ModelCall
from repairer_tui.text import BLANK, Line, bullet, dollars, duration, heading, line, quotation
from repairer_tui.views import View, ViewContext


def _conversations(context: ViewContext) -> list[tuple[str, list[ModelCall]]]:
    """Return the conversations that concern the node, each with a title."""
    node, state = context.node, context.state
    found = []
    if node.proposed.expansion is not None:
        found.append(
            (f"How #{node.id} was proposed", state.expansions[node.proposed.expansion].calls)
        )
    about = [
        c for c in state.calls.values() if c.asked.node == node.id and c.asked.expansion is None
    ]
    found.append((f"About #{node.id}", about))
    # An expansion with children is shown on their pages; one without is shown here.
    childless = (expansion for expansion in node.expansions if not expansion.children)
    found += [(f"Expanding #{node.id}", expansion.calls) for expansion in childless]
    return [
        (f"{title}, conversation {branch + 1}" if branch else title, list(conversation))
        for title, calls in found
        for branch, conversation in groupby(sorted(calls, key=_branch), _branch)
    ]


def _branch(call: ModelCall) -> int:
    return call.asked.branch


def _lines(context: ViewContext) -> Iterator[Line]:
    conversations = _conversations(context)
    if not conversations:
        proposer = context.node.proposed.proposer
        source = f"This node came from {proposer}; no" if proposer else "No"
        yield line((f"{source} model call concerns it.", "muted"))
    for index, (title, calls) in enumerate(conversations):
        if index:
            yield BLANK
        yield line((title, "path"))
        shown: set[str] = set()
        for call in calls:
            yield from _call(call, shown)


def _call(call: ModelCall, shown: set[str]) -> Iterator[Line]:
    """Yield one model call. `shown` holds earlier replies and results, which requests repeat."""
    asked = call.asked
    if asked.system:
        yield from heading("System prompt")
        yield from quotation(asked.system, "muted")
    for message in asked.messages:
        texts = [text for text in _texts(message.get("content")) if text not in shown]
        if texts:
            title = "Earlier reply" if message.get("role") == "assistant" else "Prompt"
            yield from heading(title, f"{asked.purpose}, to {asked.model}")
            yield from quotation("\n\n".join(texts))
    if call.replied is None:
        yield from heading("No reply yet")
    else:
        yield from _reply(call, call.replied)
        shown.update(_texts(call.replied.content))
    for tool in call.tools:
        yield from _tool(tool)
        shown.add(tool.output)


def _reply(call: ModelCall, replied: ModelReplied) -> Iterator[Line]:
    usage = replied.usage
    facts = (
        duration(replied.at - call.asked.at),
        f"{usage.total - usage.output:,} tokens in ({usage.cache_read:,} cached)",
        f"{usage.output:,} out",
        dollars(replied.cost_usd),
        replied.stop_reason or "cut off",
    )
    # The page opens at the first reply, since a prompt runs to hundreds of lines.
    yield from (row._replace(anchor=True) for row in heading("Reply", " · ".join(facts)))
    if replied.error:
        yield bullet("✕", "bad", (replied.error, "bad"))
    used = [(tool.name, tool.input) for tool in call.tools]
    for block in replied.content:
        if thought := block.get("thinking"):
            yield from quotation(str(thought), "muted")
        elif block.get("type") == "text":
            yield from quotation(str(block.get("text")))
        elif (
            block.get("type") == "tool_use" and (block.get("name"), block.get("input")) not in used
        ):
            yield from _tool_call(str(block.get("name")), block.get("input"))


def _tool(tool: ToolUsed) -> Iterator[Line]:
    yield from _tool_call(tool.name, tool.input)
    yield line(("result", "muted") if tool.valid else ("refused", "bad"))
    yield from quotation(tool.output)


def _tool_call(name: str, arguments: Any) -> Iterator[Line]:
    yield from heading("Tool call", name)
    yield from _argument("", arguments)


def _argument(name: str, value: Any) -> Iterator[Line]:
    """Yield a tool's argument, with code laid out as code rather than as escaped JSON."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _argument(f"{name}.{key}" if name else key, item)
    elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
        for index, item in enumerate(value):
            yield from _argument(f"{name}[{index}]", item)
    elif isinstance(value, str) and "\n" in value:
        yield line((name, "muted"))
        yield from quotation(value)
    else:
        yield line((f"{name} ", "muted"), value if isinstance(value, str) else json.dumps(value))


def _texts(content: Any) -> Iterator[str]:
    """Yield the text in a message's content, which is a string or a list of blocks."""
    if isinstance(content, str):
        yield content
    elif isinstance(content, list):
        for block in content:
            if isinstance(block, dict):
                yield from _texts(block.get("text") or block.get("content"))


def _version(context: ViewContext) -> object:
    calls = (call for _, calls in _conversations(context) for call in calls)
    return [(call.replied is None, len(call.tools)) for call in calls]


MODEL = View("Model", _lines, _version)
