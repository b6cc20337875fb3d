"""Any endpoint with OpenAI's Chat Completions API, through the `openai` SDK."""

import json
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from repairer.llm.credentials import any_set, find_secrets
from repairer.llm.protocol import (
    ApiError,
    ApiErrorKind,
    Block,
    FinishReason,
    Message,
    ModelRequest,
    PendingReply,
    Price,
    Tool,
    text_block,
)
from repairer.llm.streaming import StreamedReply
from repairer.record.events import Usage

if TYPE_CHECKING:
    import openai
    from openai.types.chat.chat_completion_chunk import Choice, ChoiceDeltaToolCall

# OpenAI's reasoning models refuse the old name, and some other servers ignore the new one.
_OLD_LIMIT_PARAMETER = "max_tokens"
_NEW_LIMIT_PARAMETER = "max_completion_tokens"

_REASON_BY_FINISH_REASON = {
    "stop": FinishReason.END_TURN,
    "tool_calls": FinishReason.TOOL_USE,
    "length": FinishReason.MAX_TOKENS,
    "content_filter": FinishReason.REFUSAL,
}


class OpenAIModel:
    """The Chat Completions API, as OpenAI, Ollama, vLLM and llama.cpp serve it."""

    default_models: ClassVar[tuple[str, ...]] = ()
    packages: ClassVar[tuple[str, ...]] = ("openai",)
    sdk_module: ClassVar[str] = "openai.resources.chat"
    key_variable: ClassVar[str] = "OPENAI_API_KEY"
    endpoint_variable: ClassVar[str] = "OPENAI_BASE_URL"
    cache_write_factor: ClassVar[float] = 1.25  # Only models that charge for writes report any.

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._client: openai.OpenAI | None = None
        is_other_server = any_set(os.environ, self.endpoint_variable)
        self.limit_parameter = _OLD_LIMIT_PARAMETER if is_other_server else _NEW_LIMIT_PARAMETER

    @classmethod
    def missing_variable(cls, environ: Mapping[str, str]) -> str | None:
        if any_set(environ, cls.key_variable, cls.endpoint_variable):
            return None
        return f"{cls.key_variable} or {cls.endpoint_variable}"

    @classmethod
    def secrets(cls, environ: Mapping[str, str]) -> set[str]:
        keys = (cls.key_variable, "OPENAI_ADMIN_KEY")
        return find_secrets(environ, keys, cls.endpoint_variable, "OPENAI_CUSTOM_HEADERS")

    def price(self, model: str) -> Price | None:
        return None  # A name means something different on each server.

    def encode(self, request: ModelRequest) -> dict[str, Any]:
        messages: list[Message] = [{"role": "system", "content": request.system}]
        for message in request.messages:
            if message["role"] == "assistant":
                messages.append(_assistant_message(message["content"]))
            else:
                messages += _user_messages(message["content"])
        parameters: dict[str, Any] = {"messages": messages}
        if request.tools:
            parameters["tools"] = [_function(tool) for tool in request.tools]
        if request.effort:
            parameters["reasoning_effort"] = request.effort
        return parameters

    def send(self, request: ModelRequest, on_start: Callable[[], None]) -> PendingReply:
        return _ChatStream(self, request, on_start)

    def client(self) -> "openai.OpenAI":
        """Return the SDK's client, which is created on first use."""
        with self._lock:
            if self._client is None:
                import openai

                # A local server needs no key, but the SDK insists on one.
                key = os.environ.get(self.key_variable, "").strip() or "none"
                self._client = openai.OpenAI(api_key=key, max_retries=0)
            return self._client


def _function(tool: Tool) -> dict[str, Any]:
    function = {
        "name": tool["name"],
        "description": tool["description"],
        "parameters": tool["input_schema"],
    }
    return {"type": "function", "function": function}


def _text_of(blocks: list[Block]) -> str:
    """Join the text blocks, because not every server accepts a list of parts."""
    return "\n\n".join(block["text"] for block in blocks if block["type"] == "text")


def _user_messages(blocks: list[Block]) -> Iterator[Message]:
    for block in blocks:
        if block["type"] == "tool_result":
            yield {
                "role": "tool",
                "tool_call_id": block["tool_use_id"],
                "content": block["content"],
            }
    if text := _text_of(blocks):
        yield {"role": "user", "content": text}


def _assistant_message(blocks: list[Block]) -> Message:
    message: Message = {"role": "assistant", "content": _text_of(blocks)}
    for block in blocks:
        if block["type"] == "tool_use":
            function = {"name": block["name"], "arguments": json.dumps(block["input"])}
            call = {"id": block["id"], "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(call)
        elif block["type"] == "thinking":  # A server that sends its reasoning may need it back.
            message["reasoning_content"] = block["thinking"]
    return message


@dataclass
class _ToolCall:
    """A tool call whose parts are still arriving."""

    id: str
    name: str = ""
    arguments: str = ""

    def as_block(self) -> Block:
        try:
            given = json.loads(self.arguments or "{}")
        except (ValueError, RecursionError):
            given = None
        if not isinstance(given, dict):
            # The tool refuses this. Sending the broken text back would make some servers fail.
            given = {"invalid_json": self.arguments}
        return {"type": "tool_use", "id": self.id, "name": self.name, "input": given}


class _ChatStream(StreamedReply):
    """One request to the Chat Completions API.

    The SDK's own accumulator raises on a reply that is cut off, and on what some servers omit.
    """

    _provider: OpenAIModel

    def __init__(
        self, provider: OpenAIModel, request: ModelRequest, on_start: Callable[[], None]
    ) -> None:
        self._limit_parameter = provider.limit_parameter
        self._text = ""
        self._reasoning = ""
        self._refused = False
        self._tool_calls: list[_ToolCall] = []
        self._tool_call_by_index: dict[int, _ToolCall] = {}
        self._finish_reason: str | None = None
        self._reported: openai.types.CompletionUsage | None = None
        super().__init__(provider, request, on_start)

    def _prepare(self) -> Callable[[], None]:
        return partial(self._read, self._provider.client())

    def _read(self, client: "openai.OpenAI") -> None:
        parameters = self._provider.encode(self._request)
        parameters[self._limit_parameter] = self._request.max_tokens
        with client.chat.completions.create(
            model=self._request.model,
            stream=True,
            stream_options={"include_usage": True},
            **parameters,
        ) as stream:
            for chunk in self._events(stream, stream.response):
                self._reported = chunk.usage or self._reported
                for choice in chunk.choices or ():
                    self._add(choice)

    def _add(self, choice: "Choice") -> None:
        if delta := choice.delta:
            self._text += delta.content or delta.refusal or ""
            self._reasoning += getattr(delta, "reasoning_content", None) or ""
            self._refused |= bool(delta.refusal)
            for part in delta.tool_calls or ():
                self._add_to_tool_call(part)
        self._finish_reason = choice.finish_reason or self._finish_reason

    def _add_to_tool_call(self, part: "ChoiceDeltaToolCall") -> None:
        call = self._tool_call_by_index.get(part.index)
        # Some servers give every call the same index, and some give no id.
        if call is None or (part.id and part.id != call.id):
            call = _ToolCall(part.id or f"call_{len(self._request.messages)}_{part.index}")
            self._tool_call_by_index[part.index] = call
            self._tool_calls.append(call)
        if part.function:
            call.name = call.name or part.function.name or ""
            call.arguments += part.function.arguments or ""

    def _content(self) -> list[Block]:
        blocks: list[Block] = []
        if self._reasoning:
            blocks.append({"type": "thinking", "thinking": self._reasoning})
        if self._text:
            blocks.append(text_block(self._text))
        return blocks + [call.as_block() for call in list(self._tool_calls)]

    def _stop_reason(self) -> str | None:
        if self._finish_reason is None:
            return None
        if self._refused:
            return FinishReason.REFUSAL
        return _REASON_BY_FINISH_REASON.get(self._finish_reason, self._finish_reason)

    def _refusal(self) -> str:
        return "content_filter" if self._finish_reason == "content_filter" else ""

    def _reported_usage(self) -> Usage | None:
        if self._reported is None or not self._reported.prompt_tokens:
            return None
        details = self._reported.prompt_tokens_details
        cache_read = getattr(details, "cached_tokens", None) or 0
        cache_write = getattr(details, "cache_write_tokens", None) or 0
        return Usage(
            input=max(self._reported.prompt_tokens - cache_read - cache_write, 0),
            output=self._reported.completion_tokens or 0,
            cache_read=cache_read,
            cache_write=cache_write,
        )

    def _classify(self, error: Exception) -> ApiError | None:
        import openai

        if isinstance(error, openai.APIConnectionError):
            return self._connection_error(error)
        if not isinstance(error, openai.APIError):
            return None
        own_message = error.body.get("message") if isinstance(error.body, dict) else error.body
        message, code = str(own_message or error.message), f"{error.type} {error.code}"
        if not isinstance(error, openai.APIStatusError):
            return self._status_error(200, message, code)  # It came in mid-stream.
        if error.code == "unsupported_parameter" and error.param == _OLD_LIMIT_PARAMETER:
            self._provider.limit_parameter = _NEW_LIMIT_PARAMETER
            return ApiError(ApiErrorKind.TRANSIENT, message)
        return self._status_error(error.status_code, message, code, error.response.headers)
