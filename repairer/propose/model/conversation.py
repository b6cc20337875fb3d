"""One conversation with the model: its history, its retries, and its replay after a resumption."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

from repairer.llm.client import CallContext, CallFailed, ContextFull, ModelClient
from repairer.llm.protocol import (
    COMPLETE,
    Block,
    FinishReason,
    Message,
    ModelRequest,
    Tool,
    text_block,
    token_ceiling,
    tool_result,
)
from repairer.propose.model.tools import ToolOutput
from repairer.record.events import ModelAsked, ToolUsed
from repairer.record.state import ModelCall

_LARGEST_MAX_TOKENS = 64_000  # Older models reject more.
_PROMPT_OVERHEAD_TOKENS = 800  # The API's own text about tools, and the markers between turns.


@dataclass(frozen=True)
class CachedPrefix:
    """The start of all of a run's conversations with one model, which the provider caches."""

    model: str
    system: str
    tools: Sequence[Tool]
    task: str
    max_tokens: int

    def opens(self, first_call: ModelAsked) -> bool:
        """Return whether a recorded conversation began with this prefix."""
        task = first_call.messages[0]["content"][0]["text"]
        return (first_call.model, first_call.system, task) == (self.model, self.system, self.task)


@dataclass(frozen=True)
class Reply:
    """A complete reply from the model."""

    call: int
    content: list[Block]
    tools_used: Sequence[ToolUsed]  # Tool calls that were answered before the run was resumed.

    @property
    def text(self) -> str:
        return "\n".join(block["text"] for block in self.content if block["type"] == "text")

    @property
    def tool_calls(self) -> list[Block]:
        return [block for block in self.content if block["type"] == "tool_use"]


class Conversation:
    """An append-only conversation. In a resumed run, it first replays its recorded turns.

    With `after`, it continues from the reply to that recorded call, if that conversation had the
    same prefix. Several conversations may continue from one call.
    """

    def __init__(
        self,
        client: ModelClient,
        context: CallContext,
        prefix: CachedPrefix,
        purpose: str,
        branch: int = 0,
        after: int | None = None,
    ) -> None:
        self.context = context
        self._client = client
        self._purpose = purpose
        self._branch = branch
        self._history: list[Message] = []
        self._history_tokens = _PROMPT_OVERHEAD_TOKENS + token_ceiling(
            [prefix.system, prefix.tools]
        )
        self._last_call: int | None = None
        self._unsent_results: list[Block] = []
        self._recorded = _recorded_turns(context.earlier_calls, purpose, branch)
        if self._recorded:
            after = self._recorded[0][0].follows
        earlier = [] if after is None else client.recorder.state.conversation(after)
        if self._recorded:
            opening = earlier[0].asked if earlier else self._recorded[0][0]
            prefix = replace(prefix, model=opening.model, system=opening.system)
        self._prefix = prefix
        self.is_continued = bool(earlier and (self._recorded or prefix.opens(earlier[0].asked)))
        if self.is_continued:
            self._restore(earlier)

    def send(self, blocks: list[Block]) -> Reply:
        """Send one user message and return the reply.

        An incomplete reply is requested once more, with a higher limit if it reached the limit.
        Raise CallFailed if the model declines, or the reply is still incomplete.
        """
        if not self._history:
            blocks = [text_block(self._prefix.task), *blocks]
        messages = [{"role": "user", "content": [*self._unsent_results, *blocks]}]
        self._unsent_results = []
        max_tokens = self._prefix.max_tokens
        for is_retry in (False, True):
            if self._recorded:
                asked, call = self._recorded.popleft()
                messages = asked.messages  # A thinking block is valid only after the same messages.
            else:
                call = self._call(messages, max_tokens, is_retry)
            assert call.replied is not None
            reason = call.replied.stop_reason
            if reason in COMPLETE:
                return self._append(messages, call)
            if reason == FinishReason.CONTEXT_FULL:
                raise ContextFull("the reply filled the context")
            if reason == FinishReason.REFUSAL:
                category = f" (category: {call.replied.refusal})" if call.replied.refusal else ""
                raise CallFailed(f"the model declined to answer{category}", unusable=True)
            if call.asked.max_tokens < max_tokens:
                break  # The cost limit allowed no more.
            if reason == FinishReason.MAX_TOKENS:
                max_tokens = min(2 * max_tokens, _LARGEST_MAX_TOKENS)
        raise CallFailed(f"the reply was cut off ({reason}), and not used", unusable=True)

    @property
    def text_sent(self) -> str:
        """The text of all the messages and tool results that the model has had."""
        messages = (message for message in self._history if message["role"] == "user")
        blocks = (block for message in messages for block in message["content"])
        return "\n".join(block.get("text") or block.get("content", "") for block in blocks)

    def record_tool_use(self, reply: Reply, tool_call: Block, output: ToolOutput) -> None:
        """Record the answer to one of a reply's tool calls."""
        given = tool_call.get("input")
        arguments = given if isinstance(given, dict) else {"input": given}
        name = str(tool_call.get("name"))
        self._client.recorder.emit(ToolUsed(reply.call, name, arguments, output.text, output.valid))

    def _restore(self, earlier: Sequence[ModelCall]) -> None:
        """Take over earlier turns. The last one's tool calls are answered in the next message."""
        for call in earlier:
            reply = self._append(call.asked.messages, call)
        self._unsent_results = [
            tool_result(tool_call, used.output, is_error=not used.valid)
            for tool_call, used in zip(reply.tool_calls, reply.tools_used, strict=True)
        ]

    def _call(self, messages: list[Message], max_tokens: int, is_retry: bool) -> ModelCall:
        request = ModelRequest(
            model=self._prefix.model,
            system=self._prefix.system,
            messages=[*self._history, *messages],
            max_tokens=max_tokens,
            prompt_tokens=self._history_tokens + token_ceiling(messages),
            tools=self._prefix.tools,
            effort=self._client.settings.effort,
        )
        # The event holds only the parts of the prompt that are not in the log yet.
        event = ModelAsked(
            call=0,
            purpose=self._purpose,
            model=request.model,
            max_tokens=max_tokens,
            messages=[] if is_retry else messages,
            system="" if is_retry or self._history else request.system,
            expansion=self.context.expansion,
            node=self.context.node,
            branch=self._branch,
            follows=self._last_call,
            prompt_tokens=request.prompt_tokens,
        )
        return self._client.call(self.context, request, event)

    def _append(self, messages: list[Message], call: ModelCall) -> Reply:
        assert call.replied is not None
        # Models sometimes write blank text blocks, which the API rejects when they are sent back.
        content = [
            block
            for block in call.replied.content
            if block["type"] != "text" or block["text"].strip()
        ]
        self._history += [*messages, {"role": "assistant", "content": content}]
        self._history_tokens = call.replied.usage.total
        self._last_call = call.asked.call
        return Reply(call.asked.call, content, tuple(call.tools))


def _recorded_turns(
    calls: Sequence[ModelCall], purpose: str, branch: int
) -> deque[tuple[ModelAsked, ModelCall]]:
    """Return a conversation's successful calls, each with the attempt that holds its messages."""
    turns: deque[tuple[ModelAsked, ModelCall]] = deque()
    first_attempt = None
    for call in calls:
        if (call.asked.purpose, call.asked.branch) != (purpose, branch):
            continue
        if call.asked.system:
            turns.clear()  # The conversation restarted with a smaller prompt.
        if call.asked.messages:
            first_attempt = call.asked
        if first_attempt and call.replied and not call.replied.error:
            turns.append((first_attempt, call))
    return turns
