"""An append-only conversation, which after a resumption first plays back its recorded turns."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from repairer.propose.model.calls import CallContext, Caller, CallFailed, ContextFull
from repairer.propose.model.ledger import most_tokens
from repairer.record.events import ModelAsked, ToolUsed
from repairer.record.nodes import ModelCall

Block = dict[str, Any]
Message = dict[str, Any]

_CACHED = {"type": "ephemeral"}
_HIDDEN_PROMPT_TOKENS = 800  # The API's own words about tools, and the marks between turns.
_MOST_OUTPUT_TOKENS = 64_000  # Older models refuse more.
_FINISHED = ("end_turn", "tool_use", "stop_sequence")


@dataclass(frozen=True)
class CachedPrefix:
    """What every conversation of a run with one model starts with, and so shares in the cache."""

    model: str
    system: str
    tools: Sequence[Block]
    task: str
    max_tokens: int


@dataclass(frozen=True)
class Reply:
    """A reply that the model finished."""

    call: int
    content: list[Block]
    tools_used: Sequence[ToolUsed]  # Answers recorded before a resumption.

    @property
    def text(self) -> str:
        return "\n".join(block["text"] for block in self.content if block["type"] == "text")

    @property
    def tool_calls(self) -> list[Block]:
        return [block for block in self.content if block["type"] == "tool_use"]

    def used(self, call: Block, output: str, valid: bool) -> ToolUsed:
        """The record of the answer to one of its tool calls."""
        given = call.get("input")
        arguments = given if isinstance(given, dict) else {"input": given}
        return ToolUsed(self.call, str(call.get("name")), arguments, output, valid)


def text_block(text: str) -> Block:
    return {"type": "text", "text": text}


def tool_result(call: Block, text: str, is_error: bool) -> Block:
    block = {"type": "tool_result", "tool_use_id": call.get("id", ""), "content": text}
    return {**block, "is_error": True} if is_error else block


class Conversation:
    def __init__(
        self,
        caller: Caller,
        job: CallContext,
        cached_prefix: CachedPrefix,
        purpose: str,
        branch: int = 0,
    ) -> None:
        self._caller = caller
        self._job = job
        self._cached_prefix = cached_prefix
        self._purpose = purpose
        self._branch = branch
        self._model, self._system = cached_prefix.model, cached_prefix.system
        self._history: list[Message] = []
        self._history_tokens = _HIDDEN_PROMPT_TOKENS + most_tokens(
            [cached_prefix.system, cached_prefix.tools]
        )
        self._recorded = _recorded_turns(job.earlier_calls, purpose, branch)
        if self._recorded:
            first = self._recorded[0][0]
            self._model, self._system = first.model, first.system

    def send(self, blocks: list[Block]) -> Reply:
        """Raises CallFailed rather than return a reply that was cut off or refused."""
        if not self._history:
            blocks = [{**text_block(self._cached_prefix.task), "cache_control": _CACHED}, *blocks]
        new = [{"role": "user", "content": blocks}]
        max_tokens = self._cached_prefix.max_tokens
        for again in (False, True):
            if self._recorded:
                asked, call = self._recorded.popleft()
                new = asked.messages  # A thinking block is bound to exactly what was sent.
            else:
                call = self._ask(new, max_tokens, again)
            assert call.replied is not None
            stop_reason = call.replied.stop_reason
            if stop_reason in _FINISHED:
                return self._append(new, call)
            if stop_reason == "model_context_window_exceeded":
                raise ContextFull("the reply filled the context")
            if stop_reason == "refusal":
                raise CallFailed("the model declined to answer", unusable=True)
            if call.asked.max_tokens < max_tokens:
                break  # The budget allowed no more.
            if stop_reason == "max_tokens":
                max_tokens = min(2 * max_tokens, _MOST_OUTPUT_TOKENS)
        raise CallFailed(f"the reply was cut off ({stop_reason}), and not used", unusable=True)

    def _ask(self, new: list[Message], max_tokens: int, again: bool) -> ModelCall:
        wanted = ModelAsked(
            call=0,
            purpose=self._purpose,
            model=self._model,
            max_tokens=max_tokens,
            messages=[] if again else new,
            system="" if again or self._history else self._system,
            expansion=self._job.expansion,
            node=self._job.node,
            branch=self._branch,
            prompt_tokens=self._history_tokens + most_tokens(new),
        )
        parameters: dict[str, Any] = {"system": self._system, "messages": [*self._history, *new]}
        if self._cached_prefix.tools:
            parameters["tools"] = self._cached_prefix.tools
        if self._history:
            # A write costs extra, so a conversation's own turns are cached only once it goes on.
            parameters["cache_control"] = _CACHED
        if effort := self._caller.settings.effort:
            parameters["output_config"] = {"effort": effort}
        return self._caller.call(self._job, wanted, parameters)

    def _append(self, new: list[Message], call: ModelCall) -> Reply:
        assert call.replied is not None
        # Models do write blank text blocks, and the API refuses to take them back.
        content = [b for b in call.replied.content if b["type"] != "text" or b["text"].strip()]
        self._history += [*new, {"role": "assistant", "content": content}]
        self._history_tokens = call.replied.usage.total
        return Reply(call.asked.call, content, tuple(call.tools))


def _recorded_turns(
    calls: Sequence[ModelCall], purpose: str, branch: int
) -> deque[tuple[ModelAsked, ModelCall]]:
    """Each completed call, with the attempt that recorded its messages."""
    turns: deque[tuple[ModelAsked, ModelCall]] = deque()
    first_attempt = None
    for call in calls:
        if (call.asked.purpose, call.asked.branch) != (purpose, branch):
            continue
        if call.asked.system:
            turns.clear()  # It started afresh, with a smaller prompt.
        if call.asked.messages:
            first_attempt = call.asked
        if first_attempt and call.replied and not call.replied.error:
            turns.append((first_attempt, call))
    return turns
