"""The `Model` for Anthropic's Messages API: credentials, prices, requests and errors."""

import base64
import re
import socket
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from repairer.llm.protocol import (
    ApiError,
    ApiErrorKind,
    Block,
    ModelReply,
    ModelRequest,
    PendingReply,
    Price,
    token_ceiling,
)
from repairer.masking import SHORTEST_SECRET
from repairer.record.events import Usage
from repairer.text import one_line

if TYPE_CHECKING:
    from anthropic import Anthropic, APIStatusError
    from anthropic.types import Message

KEY_VARIABLE = "ANTHROPIC_API_KEY"
_ENDPOINT_VARIABLE = "ANTHROPIC_BASE_URL"
_SECRET_VARIABLES = (KEY_VARIABLE, "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_IDENTITY_TOKEN")
_URL_LOGIN = re.compile(r"//([^/@:]*)(?::([^/]*))?@")

DEFAULT_MODEL = "claude-opus-5-6"
_FALLBACK_MODEL = "claude-opus-5-5"  # It has the same price and does not require data retention.

_CACHE_CONTROL = {"type": "ephemeral"}
_CACHE_WRITE_FACTOR = 1.25  # For the five-minute cache, the only one that we use.

# There is no error code for a full context. This covers Anthropic, llama.cpp, vLLM and proxies.
_OVERFLOW = re.compile(r"too long|context[ _](size|length|window|limit)|maximum context", re.I)
_BILLING = re.compile(r"credit balance|usage limit|spend(ing)? limit", re.I)

# Thinking is billed but may not be streamed, so the output of a broken stream is estimated from
# its duration, at several times the speed of a large model.
_MAX_TOKENS_PER_SECOND = 300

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


def has_credentials(environ: Mapping[str, str]) -> bool:
    """Return whether the user has chosen a credential in this environment.

    A profile on disk counts only if ANTHROPIC_PROFILE names it, and an endpoint only with a key:
    another tool's login or proxy is not consent to send code and spend money.
    """

    def any_set(*names: str) -> bool:
        return any(environ.get(f"ANTHROPIC_{name}", "").strip() for name in names)

    return any_set("API_KEY", "AUTH_TOKEN", "PROFILE") or (
        any_set("FEDERATION_RULE_ID")
        and any_set("ORGANIZATION_ID")
        and any_set("IDENTITY_TOKEN", "IDENTITY_TOKEN_FILE")
    )


def secret_values(environ: Mapping[str, str]) -> list[str]:
    """Return the credentials to mask, longest first because one may contain another."""
    values = [environ.get(name, "").strip() for name in _SECRET_VARIABLES]
    if login := _URL_LOGIN.search(environ.get(_ENDPOINT_VARIABLE, "")):
        user, password = login[1], login[2] or ""
        basic = base64.b64encode(unquote(f"{user}:{password}").encode(errors="replace")).decode()
        values += [password or user, unquote(password or user), login[0][2:], basic]
    for header in environ.get("ANTHROPIC_CUSTOM_HEADERS", "").splitlines():
        value = header.partition(":")[2].strip()
        values += [value, value.rpartition(" ")[2]]  # With and without a scheme such as Bearer.
    long_enough = {value for value in values if len(value) >= SHORTEST_SECRET}
    return sorted(long_enough, key=lambda value: (-len(value), value))


class AnthropicModel:
    """The Messages API, through the `anthropic` SDK."""

    endpoint_variable = _ENDPOINT_VARIABLE
    cache_write_factor = _CACHE_WRITE_FACTOR

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._client: Anthropic | None = None

    def price(self, model: str) -> Price | None:
        without_date = re.sub(r"-\d{8}$", "", model)
        return _PRICE_BY_MODEL.get(without_date)

    def encode(self, request: ModelRequest) -> dict[str, Any]:
        first_message, *later_messages = request.messages
        shared_block, *other_blocks = first_message["content"]
        content = [{**shared_block, "cache_control": _CACHE_CONTROL}, *other_blocks]
        parameters: dict[str, Any] = {
            "system": request.system,
            "messages": [{**first_message, "content": content}, *later_messages],
        }
        if request.tools:
            parameters["tools"] = [{**tool, "strict": True} for tool in request.tools]
        if later_messages:
            # A cache write costs extra, so a conversation is cached only from its second turn.
            parameters["cache_control"] = _CACHE_CONTROL
        if request.effort:
            parameters["output_config"] = {"effort": request.effort}
        return parameters

    def send(self, request: ModelRequest, on_start: Callable[[], None]) -> PendingReply:
        return _Stream(self._get_client, request, self.encode(request), on_start)

    def _get_client(self) -> "Anthropic":
        """Return the SDK's client, created on first use because the import takes two seconds."""
        with self._lock:
            if self._client is None:
                import anthropic

                # The SDK's own retries would not be recorded, budgeted or cancellable.
                self._client = anthropic.Anthropic(max_retries=0)
            return self._client


class _Stream:
    """One streamed request. It runs on its own thread so that it can be abandoned."""

    def __init__(
        self,
        get_client: Callable[[], "Anthropic"],
        request: ModelRequest,
        parameters: dict[str, Any],
        on_start: Callable[[], None],
    ) -> None:
        self.done = threading.Event()
        self._get_client = get_client
        self._request = request
        self._parameters = parameters
        self._on_start = on_start
        self._message: Message | None = None
        self._error: ApiError | None = None
        self._sent_at: float | None = None
        self._socket: socket.socket | None = None
        self._closed = False
        threading.Thread(target=self._run, name="model call", daemon=True).start()

    def close(self) -> ModelReply:
        self._closed = True
        # Disconnecting stops the billing. Unlike closing, a shutdown wakes the blocked reader.
        if connection := self._socket:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        return ModelReply(self._content(), self._stop_reason(), self._usage(), self._error)

    def _run(self) -> None:
        try:
            self._read(self._get_client())
            if self._stop_reason() is None:
                self._error = _broken_reply("the stream ended early")
        except Exception as error:
            if self._stop_reason() is None:
                self._error = _classify(error, self._request.model)
        finally:
            self.done.set()

    def _read(self, client: "Anthropic") -> None:
        if self._closed:
            return
        self._sent_at = time.monotonic()
        with client.messages.stream(
            model=self._request.model, max_tokens=self._request.max_tokens, **self._parameters
        ) as stream:
            if network := stream.response.extensions.get("network_stream"):
                self._socket = network.get_extra_info("socket")
            try:
                while not self._closed and (event := next(stream, None)):
                    if event.type == "message_start":
                        self._message = stream.current_message_snapshot
                        self._on_start()
                    elif event.type == "message_stop":
                        self._socket = (
                            None  # It returns to the pool, where another call may use it.
                        )
            finally:
                self._socket = None

    def _stop_reason(self) -> str | None:
        return self._message.stop_reason if self._message else None

    def _content(self) -> list[Block]:
        """Return the blocks received so far, in the form in which the API accepts them back."""
        if self._message is None:
            return []
        blocks = []
        for block in list(self._message.content or ()):  # The reading thread may still append.
            fields = block.to_dict(warnings=False)
            kept = _FIELDS_BY_BLOCK_TYPE.get(block.type, fields)
            blocks.append({name: fields[name] for name in kept if name in fields})
        return blocks

    def _usage(self) -> Usage:
        """Return what was billed or, if the reply did not end, the most that may have been."""
        unbilled = self._error is not None and not self._error.maybe_billed
        if self._sent_at is None or (self._message is None and unbilled):
            return Usage()
        reported = self._message.usage if self._message else None
        if reported and reported.output_tokens and self._stop_reason():
            output = reported.output_tokens
        else:
            unseen = round((time.monotonic() - self._sent_at) * _MAX_TOKENS_PER_SECOND)
            output = min(self._request.max_tokens, token_ceiling(self._content()) + unseen)
        if reported is None:
            return Usage(cache_write=self._request.prompt_tokens, output=output)
        return Usage(
            input=reported.input_tokens or 0,
            output=output,
            cache_read=reported.cache_read_input_tokens or 0,
            cache_write=reported.cache_creation_input_tokens or 0,
        )


def _classify(error: Exception, model: str) -> ApiError:
    """Convert an exception from the SDK to an `ApiError`."""
    import anthropic
    import httpx2

    if isinstance(error, anthropic.APIStatusError):
        return _classify_status(error, model)
    if isinstance(error, anthropic.APIConnectionError):
        cause = error.__cause__
        # The SDK itself rejects a key with a line break. httpx2's message would quote the header.
        if isinstance(cause, httpx2.LocalProtocolError) or "control character" in str(error):
            return _bad_setup("a header contains a character that HTTP forbids")
        reason = one_line(str(cause or error)).rstrip(".")
        never_sent = httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.UnsupportedProtocol
        if isinstance(cause, never_sent | httpx2.ProxyError):
            return ApiError(ApiErrorKind.UNREACHABLE, reason)
        return _broken_reply(f"the connection broke: {reason}")
    if isinstance(error, anthropic.AnthropicError | httpx2.InvalidURL | UnicodeError | TypeError):
        return _bad_setup(one_line(str(error), 200).rstrip("."))
    return _broken_reply(f"the reply was malformed: {one_line(repr(error))}")


def _classify_status(error: "APIStatusError", model: str) -> ApiError:
    status = error.status_code
    reason = one_line(str(error.api_message or error.message), 200).rstrip(".")
    capped = "spend_limit" in (error.error_code or "") or error.type == "billing_error"
    if capped or status == 402 or (status == 400 and _BILLING.search(reason)):
        return _fatal(
            f"The account has reached its spend limit ({reason}); "
            "raise the limit or add credit in the account's console."
        )
    if status == 401:
        return _fatal(
            f"The model's endpoint refused the key ({reason}); set {KEY_VARIABLE} to a valid one."
        )
    if status == 413 or (status != 429 and _OVERFLOW.search(reason)):
        return ApiError(ApiErrorKind.OVERFLOW, reason)
    needs_retention = "retention" in reason.lower()
    if status in (403, 404) or needs_retention:
        if model == DEFAULT_MODEL or needs_retention:
            remedy = f"use --model {_FALLBACK_MODEL}"
        else:
            remedy = "name another with --model"
        if status == 404:
            remedy += f", or check {_ENDPOINT_VARIABLE}"
        return _fatal(f"{model} is not available to this account ({reason}); {remedy}.")
    if status in (200, 408, 409, 429) or status >= 500:  # An error in mid-stream has status 200.
        where = "in mid-stream" if status == 200 else f"status {status}"
        return ApiError(ApiErrorKind.TRANSIENT, f"{reason}, {where}", _retry_after(error))
    return ApiError(
        ApiErrorKind.REJECTED,
        f"{model} refused the request ({reason}); "
        f"check --model, --effort and {_ENDPOINT_VARIABLE}.",
    )


def _retry_after(error: "APIStatusError") -> float | None:
    for header, seconds_per_unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        value = error.response.headers.get(header, "")
        if re.fullmatch(r"\d+(\.\d*)?", value):
            return float(value) * seconds_per_unit
    return None


def _bad_setup(reason: str) -> ApiError:
    return _fatal(
        f"The model's client could not be set up ({reason}); "
        f"check {KEY_VARIABLE} and {_ENDPOINT_VARIABLE}."
    )


def _fatal(message: str) -> ApiError:
    return ApiError(ApiErrorKind.FATAL, message)


def _broken_reply(reason: str) -> ApiError:
    return ApiError(ApiErrorKind.TRANSIENT, reason, maybe_billed=True)
