"""The `Model` protocol, and the provider-neutral requests, replies and errors that cross it.

Messages have the form in which the event log stores them: a role and a list of `text`,
`tool_use` and `tool_result` blocks. A provider converts them to and from its own form. It may
add other blocks to a reply, such as thinking, and gets those back unchanged in later requests.
"""

import re
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, StrEnum, auto
from typing import Any, ClassVar, Protocol, Self, TypedDict

from repairer.record.events import Usage

Block = dict[str, Any]
Message = dict[str, Any]

_SHORT_TOKEN = re.compile(rb"[ A-Z]?[a-z]{1,2}| {1,4}|.", re.DOTALL)


class Tool(TypedDict):
    """A tool that the model may call. `input_schema` is a JSON Schema."""

    name: str
    description: str
    input_schema: dict[str, Any]


@dataclass(frozen=True)
class ModelRequest:
    """One request for a reply.

    Many conversations share the first block of the first message, so a provider should cache the
    prompt up to and including that block.
    """

    model: str
    system: str
    messages: Sequence[Message]
    max_tokens: int
    prompt_tokens: int  # An upper bound, charged if the provider reports no usage.
    tools: Sequence[Tool] = ()
    effort: str | None = None

    @property
    def is_first_turn(self) -> bool:
        return len(self.messages) == 1

    @property
    def shared_text(self) -> str:
        """The text of the block that conversations share."""
        text: str = self.messages[0]["content"][0]["text"]
        return text


class FinishReason(StrEnum):
    """Why a reply ended, as the event log stores it. Any other value means it is incomplete."""

    END_TURN = "end_turn"
    TOOL_USE = "tool_use"
    STOP_SEQUENCE = "stop_sequence"
    MAX_TOKENS = "max_tokens"
    CONTEXT_FULL = "model_context_window_exceeded"
    REFUSAL = "refusal"


COMPLETE = (FinishReason.END_TURN, FinishReason.TOOL_USE, FinishReason.STOP_SEQUENCE)


class ApiErrorKind(Enum):
    """What a failed request means for the caller."""

    TRANSIENT = auto()  # Retry.
    UNREACHABLE = auto()  # Retry, and give up on the model if every attempt fails.
    OVERFLOW = auto()  # A smaller prompt may succeed.
    REJECTED = auto()  # This request will never succeed.
    FATAL = auto()  # No request will succeed.


@dataclass(frozen=True)
class ApiError:
    """A failed request."""

    kind: ApiErrorKind
    message: str  # For REJECTED and FATAL, a whole sentence that includes the remedy.
    retry_after: float | None = None  # In seconds, if the server asked for a delay.
    maybe_billed: bool = False  # Whether it may have been billed although no reply started.


@dataclass(frozen=True)
class ModelReply:
    """The result of one request, which may have failed or been closed early."""

    content: list[Block]
    stop_reason: str | None  # A `FinishReason` where one applies. None if the reply did not end.
    usage: Usage  # For a reply that did not end, the most that may have been billed.
    error: ApiError | None = None
    refusal: str = ""  # The category of a refusal, such as "cyber", if the provider gave one.


@dataclass(frozen=True)
class Price:
    """A model's price, in US dollars per million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    long_prompt_tokens: int = 0
    long_prompt_factor: float = 1  # For a call whose prompt is longer than `long_prompt_tokens`.

    def times(self, factor: float) -> Self:
        """Return the price with every rate multiplied."""
        return replace(
            self,
            input=self.input * factor,
            output=self.output * factor,
            cache_read=self.cache_read * factor,
            cache_write=self.cache_write * factor,
        )

    def cost(self, usage: Usage) -> float:
        """Return the cost of a call in dollars."""
        millionths = (
            usage.input * self.input
            + usage.cache_write * self.cache_write
            + usage.cache_read * self.cache_read
            + usage.output * self.output
        )
        if usage.total - usage.output > self.long_prompt_tokens:
            millionths *= self.long_prompt_factor
        return millionths / 1e6


class PendingReply(Protocol):
    """A request in progress."""

    done: threading.Event  # Set when the reply has ended or the request has failed.

    def close(self) -> ModelReply:
        """End the request if it is still running, and return what has arrived. Never block."""


class Model(Protocol):
    """A provider's API. It is shared between threads.

    It neither retries, records nor limits spending: `ModelClient` does that for every provider.
    """

    endpoint_variable: ClassVar[str]  # The variable that overrides the server's address.
    cache_write_factor: ClassVar[float]  # The price of a cache write, relative to input.

    def price(self, model: str) -> Price | None:
        """Return the list price of a model, or None if it is unknown."""

    def encode(self, request: ModelRequest) -> dict[str, Any]:
        """Return the request in the provider's form, without `model` and `max_tokens`."""

    def send(self, request: ModelRequest, on_start: Callable[[], None]) -> PendingReply:
        """Start the request and return at once. Report failure in the reply, not by raising.

        Call `on_start` when the reply starts, since the prompt is in the cache from then on.
        """


class Provider(Model, Protocol):
    """A `Model` that `--provider` can name, with what it needs from the user."""

    default_models: ClassVar[tuple[str, ...]]  # Empty if the user must name one.
    packages: ClassVar[tuple[str, ...]]  # Those that the extra of the provider's name installs.
    sdk_module: ClassVar[str]  # The module that is slow to import.
    key_variable: ClassVar[str]  # Where the credentials come from, for messages.

    @classmethod
    def missing_variable(cls, environ: Mapping[str, str]) -> str | None:
        """Return what must still be set in the environment, if anything."""

    @classmethod
    def secrets(cls, environ: Mapping[str, str]) -> set[str]:
        """Return the credentials in the environment, which are masked."""


def text_block(text: str) -> Block:
    return {"type": "text", "text": text}


def tool_result(tool_call: Block, text: str, is_error: bool) -> Block:
    """Return the block that answers a `tool_use` block."""
    block: Block = {"type": "tool_result", "tool_use_id": tool_call.get("id", ""), "content": text}
    if is_error:
        block["is_error"] = True
    return block


def token_ceiling(value: Any) -> int:
    """Return an upper bound on the tokens in a JSON value.

    It counts one token for every two letters, four spaces or other byte.
    """
    if isinstance(value, dict):
        return sum(token_ceiling(key) + token_ceiling(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return sum(map(token_ceiling, value))
    return 1 + len(_SHORT_TOKEN.findall(str(value).encode(errors="replace")))
