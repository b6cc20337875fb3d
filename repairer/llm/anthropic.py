"""Claude through the `anthropic` SDK: on Anthropic's API, Bedrock, Vertex and Foundry."""

import os
import re
import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from repairer.llm.credentials import any_set, find_secrets
from repairer.llm.protocol import (
    ApiError,
    Block,
    Message,
    ModelRequest,
    PendingReply,
    Price,
)
from repairer.llm.streaming import StreamedReply, fatal
from repairer.record.events import Usage
from repairer.text import one_line

if TYPE_CHECKING:
    import anthropic

    _Client = anthropic.Anthropic | anthropic.AnthropicBedrock | anthropic.AnthropicVertex

DEFAULT_MODEL = "claude-opus-5-6"
_FALLBACK_MODEL = "claude-opus-5-5"  # It has the same price and does not require data retention.

_CACHE_WRITE_FACTOR = 1.25  # For the five-minute cache, the only one that we use.
_REGIONAL_FACTOR = 1.1  # What a cloud adds for an endpoint that is not global.
_GOVERNMENT_FACTOR = 1.2  # The same, for AWS GovCloud.

# The name within an id such as `us.anthropic.NAME-20260101-v1:0` or `NAME@20260101`.
_MODEL_ID = re.compile(r"(?:.*anthropic\.)?(.*?)(?:[-@]\d{8})?(?:-v\d+(?::\d+)?)?")

# The API rejects other fields when these blocks are sent back.
_FIELDS_BY_BLOCK_TYPE = {"text": ("type", "text"), "tool_use": ("type", "id", "name", "input")}


def _price(input_rate: float, output_rate: float, cache_read_rate: float) -> Price:
    return Price(input_rate, output_rate, cache_read_rate, input_rate * _CACHE_WRITE_FACTOR)


# List prices of December 2026. genai-prices does not know the 5.6 models, our default among them.
_PRICE_BY_MODEL = {
    "claude-opus-5-6": _price(4, 20, 0.20),
    "claude-opus-5-5": _price(4, 20, 0.20),
    "claude-sonnet-5-6": _price(2, 10, 0.10),
    "claude-sonnet-5-5": _price(2, 10, 0.10),
    "claude-haiku-5-5": replace(
        _price(0.10, 0.50, 0.01), long_prompt_tokens=100_000, long_prompt_factor=5
    ),
    "claude-fable-5-2": _price(8, 40, 0.20),
}


class AnthropicModel:
    """The Messages API at Anthropic, or on any server that speaks it."""

    default_models: ClassVar[tuple[str, ...]] = (DEFAULT_MODEL,)
    packages: ClassVar[tuple[str, ...]] = ("anthropic",)
    sdk_module: ClassVar[str] = "anthropic.resources.messages"
    key_variable: ClassVar[str] = "ANTHROPIC_API_KEY"
    endpoint_variable: ClassVar[str] = "ANTHROPIC_BASE_URL"
    cache_write_factor: ClassVar[float] = _CACHE_WRITE_FACTOR

    _client_class: ClassVar[str] = "Anthropic"  # By name, so that the SDK is imported late.
    _secret_variables: ClassVar[tuple[str, ...]] = (
        key_variable,
        "ANTHROPIC_AUTH_TOKEN",
        "ANTHROPIC_IDENTITY_TOKEN",
    )
    _strict_tools: ClassVar[bool] = True

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._client: _Client | None = None

    @classmethod
    def missing_variable(cls, environ: Mapping[str, str]) -> str | None:
        """Return the key's variable, unless the user has chosen a credential in this environment.

        A profile on disk counts only if ANTHROPIC_PROFILE names it, and an endpoint only with a
        key: another tool's login or proxy is not consent to send code and spend money.
        """
        is_set = partial(any_set, environ)
        has_federation = (
            is_set("ANTHROPIC_FEDERATION_RULE_ID")
            and is_set("ANTHROPIC_ORGANIZATION_ID")
            and is_set("ANTHROPIC_IDENTITY_TOKEN", "ANTHROPIC_IDENTITY_TOKEN_FILE")
        )
        if has_federation or is_set(cls.key_variable, "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_PROFILE"):
            return None
        return cls.key_variable

    @classmethod
    def secrets(cls, environ: Mapping[str, str]) -> set[str]:
        return find_secrets(
            environ, cls._secret_variables, cls.endpoint_variable, "ANTHROPIC_CUSTOM_HEADERS"
        )

    def price(self, model: str) -> Price | None:
        parts = _MODEL_ID.fullmatch(model)
        price = _PRICE_BY_MODEL.get(parts[1]) if parts else None
        return price.times(self._price_factor(model)) if price else None

    def encode(self, request: ModelRequest) -> dict[str, Any]:
        first_message, *later_messages = request.messages
        messages = [_cached_up_to(first_message, 0), *later_messages]
        if later_messages:
            # A cache write costs extra, so a conversation is cached only from its second turn.
            messages[-1] = _cached_up_to(messages[-1], -1)
        parameters: dict[str, Any] = {"system": request.system, "messages": messages}
        if request.tools:
            strict = {"strict": True} if self._strict_tools else {}
            parameters["tools"] = [{**tool, **strict} for tool in request.tools]
        if request.effort:
            parameters["output_config"] = {"effort": request.effort}
        return parameters

    def send(self, request: ModelRequest, on_start: Callable[[], None]) -> PendingReply:
        return _MessageStream(self, request, on_start)

    def client(self) -> "_Client":
        """Return the SDK's client, which is created on first use."""
        with self._lock:
            if self._client is None:
                import anthropic

                # The SDK's own retries would not be recorded, budgeted or cancellable.
                self._client = getattr(anthropic, self._client_class)(max_retries=0)
            return self._client

    def _price_factor(self, model: str) -> float:
        return 1


# The user asks for a cloud by name, so its library may find credentials wherever it usually does.


class BedrockModel(AnthropicModel):
    """Claude on Amazon Bedrock."""

    default_models: ClassVar[tuple[str, ...]] = (f"global.anthropic.{DEFAULT_MODEL}",)
    packages: ClassVar[tuple[str, ...]] = ("boto3",)
    key_variable = "AWS_BEARER_TOKEN_BEDROCK or your AWS credentials"
    endpoint_variable = "ANTHROPIC_BEDROCK_BASE_URL"

    _client_class = "AnthropicBedrock"
    _secret_variables = ("AWS_BEARER_TOKEN_BEDROCK", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
    _strict_tools = False  # Not every model has them there, and the tools check their own input.

    @classmethod
    def missing_variable(cls, environ: Mapping[str, str]) -> str | None:
        return None  # Even the region may come from a profile.

    def _price_factor(self, model: str) -> float:
        if "us-gov" in model:
            return _GOVERNMENT_FACTOR
        return 1 if "global." in model else _REGIONAL_FACTOR


class VertexModel(AnthropicModel):
    """Claude on Google Cloud's Vertex AI."""

    packages: ClassVar[tuple[str, ...]] = ("google.auth",)
    key_variable = "GOOGLE_APPLICATION_CREDENTIALS or your gcloud login"
    endpoint_variable = "ANTHROPIC_VERTEX_BASE_URL"

    _client_class = "AnthropicVertex"
    _secret_variables = ()
    _strict_tools = False

    @classmethod
    def missing_variable(cls, environ: Mapping[str, str]) -> str | None:
        required = ("CLOUD_ML_REGION", "ANTHROPIC_VERTEX_PROJECT_ID")
        return " and ".join(name for name in required if not any_set(environ, name)) or None

    def _price_factor(self, model: str) -> float:
        return 1 if os.environ.get("CLOUD_ML_REGION") == "global" else _REGIONAL_FACTOR


class FoundryModel(AnthropicModel):
    """Claude on Microsoft Foundry."""

    key_variable = "ANTHROPIC_FOUNDRY_API_KEY"
    endpoint_variable = "ANTHROPIC_FOUNDRY_BASE_URL"

    _client_class = "AnthropicFoundry"
    _secret_variables = (key_variable,)
    _strict_tools = False

    @classmethod
    def missing_variable(cls, environ: Mapping[str, str]) -> str | None:
        if not any_set(environ, cls.key_variable):
            return cls.key_variable
        if not any_set(environ, "ANTHROPIC_FOUNDRY_RESOURCE", cls.endpoint_variable):
            return "ANTHROPIC_FOUNDRY_RESOURCE"
        return None


def _cached_up_to(message: Message, index: int) -> Message:
    """Return a copy of the message with a cache breakpoint on one block.

    Unlike the request's own `cache_control`, this form works on every cloud.
    """
    blocks = list(message["content"])
    blocks[index] = {**blocks[index], "cache_control": {"type": "ephemeral"}}
    return {**message, "content": blocks}


class _MessageStream(StreamedReply):
    """One request to the Messages API."""

    _provider: AnthropicModel

    def __init__(
        self, provider: AnthropicModel, request: ModelRequest, on_start: Callable[[], None]
    ) -> None:
        self._message: anthropic.types.Message | None = None
        super().__init__(provider, request, on_start)

    def _prepare(self) -> Callable[[], None]:
        return partial(self._read, self._provider.client())

    def _read(self, client: "_Client") -> None:
        request = self._request
        with client.messages.stream(
            model=request.model, max_tokens=request.max_tokens, **self._provider.encode(request)
        ) as stream:
            for event in self._events(stream, stream.response):
                if event.type == "message_start":
                    self._message = stream.current_message_snapshot

    def _content(self) -> list[Block]:
        if self._message is None:
            return []
        blocks = []
        for block in list(self._message.content or ()):  # The reading thread may still append.
            fields = block.to_dict(warnings=False)
            kept = _FIELDS_BY_BLOCK_TYPE.get(block.type, fields)
            blocks.append({name: fields[name] for name in kept if name in fields})
        return blocks

    def _stop_reason(self) -> str | None:
        return self._message.stop_reason if self._message else None

    def _refusal(self) -> str:
        details = self._message.stop_details if self._message else None
        return getattr(details, "category", None) or ""

    def _reported_usage(self) -> Usage | None:
        usage = self._message.usage if self._message else None
        if usage is None:
            return None
        return Usage(
            input=usage.input_tokens or 0,
            output=usage.output_tokens or 0,
            cache_read=usage.cache_read_input_tokens or 0,
            cache_write=usage.cache_creation_input_tokens or 0,
        )

    def _classify(self, error: Exception) -> ApiError | None:
        import anthropic

        if isinstance(error, anthropic.APIConnectionError):
            return self._connection_error(error)
        if not isinstance(error, anthropic.APIStatusError):
            return None
        # Bedrock's own errors have their message at the top level.
        own_message = error.body.get("message") if isinstance(error.body, dict) else None
        message = str(error.api_message or own_message or error.message)
        if error.status_code in (400, 403) and "retention" in message.lower():
            return self._retention_error(message)
        code = f"{error.type} {error.error_code}"
        return self._status_error(error.status_code, message, code, error.response.headers)

    def _retention_error(self, message: str) -> ApiError:
        model = self._request.model
        cloud_prefix = model.partition("claude-")[0] if "claude-" in model else ""
        return fatal(
            f"{model} is not available to this account ({one_line(message, 200).rstrip('.')}); "
            f"use --model {cloud_prefix}{_FALLBACK_MODEL}."
        )
