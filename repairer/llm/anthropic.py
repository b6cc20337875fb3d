"""The Anthropic API: credentials, errors and one streamed request."""

import base64
import re
import socket
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from repairer.llm.budget import most_tokens
from repairer.record.events import ModelAsked, Usage
from repairer.text import one_line

if TYPE_CHECKING:
    from anthropic import Anthropic, APIStatusError
    from anthropic.types import Message

_TOKENS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_IDENTITY_TOKEN")
_USER_INFO = re.compile(r"//([^/@:]*)(?::([^/]*))?@")

# Local servers take any key, so people set "none" or "ollama". Masking those would mangle prose.
SHORTEST_SECRET = 8

DEFAULT_MODEL = "claude-opus-5-6"
STAND_IN_MODEL = "claude-opus-5-5"  # The same price, without the need for data retention.

# There is no error code for a full context. These cover Anthropic, llama.cpp, vLLM and proxies.
_OVERFLOW = re.compile(r"too long|context[ _](size|length|window|limit)|maximum context", re.I)
_BILLING = re.compile(r"credit balance|usage limit|spend(ing)? limit", re.I)

# Thinking is billed but may not be streamed, so a broken stream's output is bounded by its
# duration, at several times the pace of a large model.
_MOST_TOKENS_PER_SECOND = 300

_FIELDS_BY_BLOCK = {"text": ("type", "text"), "tool_use": ("type", "id", "name", "input")}


# What the environment says about access to a model, read without importing the SDK.


def has_credentials(environ: Mapping[str, str]) -> bool:
    """Whether the user has chosen a credential in this environment.

    A profile on disk counts only if ANTHROPIC_PROFILE names it, and an endpoint only with a key:
    another tool's login or proxy is no consent to send code and spend money.
    """

    def is_set(*names: str) -> bool:
        return any(environ.get(f"ANTHROPIC_{name}", "").strip() for name in names)

    return is_set("API_KEY", "AUTH_TOKEN", "PROFILE") or (
        is_set("FEDERATION_RULE_ID")
        and is_set("ORGANIZATION_ID")
        and is_set("IDENTITY_TOKEN", "IDENTITY_TOKEN_FILE")
    )


def secret_values(environ: Mapping[str, str]) -> list[str]:
    """What the record must never hold, the longest first because one may contain another."""
    values = [environ.get(name, "").strip() for name in _TOKENS]
    if login := _USER_INFO.search(environ.get("ANTHROPIC_BASE_URL", "")):
        user, password = login[1], login[2] or ""
        basic = base64.b64encode(unquote(f"{user}:{password}").encode(errors="replace")).decode()
        values += [password or user, unquote(password or user), login[0][2:], basic]
    for header in environ.get("ANTHROPIC_CUSTOM_HEADERS", "").splitlines():
        value = header.partition(":")[2].strip()
        values += [value, value.rpartition(" ")[2]]  # With and without a scheme such as Bearer.
    long_enough = {value for value in values if len(value) >= SHORTEST_SECRET}
    return sorted(long_enough, key=lambda value: (-len(value), value))


# What each error from the SDK means for the search.


class ApiErrorKind(Enum):
    TRANSIENT = auto()  # Worth another attempt.
    UNREACHABLE = auto()  # Likewise, but if it lasts the model is lost.
    OVERFLOW = auto()  # A smaller prompt may do.
    REJECTED = auto()  # This request will never do.
    FATAL = auto()  # No request will.


@dataclass(frozen=True)
class ApiError:
    kind: ApiErrorKind
    message: str  # For REJECTED and FATAL, a whole sentence with the remedy.
    retry_after: float | None = None
    maybe_billed: bool = False  # Even though no reply had started.


def classify(error: Exception, model: str) -> ApiError:
    import anthropic
    import httpx2

    if isinstance(error, anthropic.APIStatusError):
        return _from_status(error, model)
    if isinstance(error, anthropic.APIConnectionError):
        cause = error.__cause__
        # The SDK refuses a key with a line break itself. httpx2's message would quote the header.
        if isinstance(cause, httpx2.LocalProtocolError) or "control character" in str(error):
            return _bad_setup("a header holds a character that HTTP forbids")
        reason = one_line(str(cause or error)).rstrip(".")
        unsent = httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.UnsupportedProtocol
        if isinstance(cause, unsent | httpx2.ProxyError):
            return ApiError(ApiErrorKind.UNREACHABLE, reason)
        return ApiError(
            ApiErrorKind.TRANSIENT, f"the connection broke: {reason}", maybe_billed=True
        )
    if isinstance(error, anthropic.AnthropicError | httpx2.InvalidURL | UnicodeError | TypeError):
        return _bad_setup(one_line(str(error), 200).rstrip("."))
    return ApiError(
        ApiErrorKind.TRANSIENT, f"the reply was malformed: {one_line(repr(error))}", None, True
    )


def _bad_setup(reason: str) -> ApiError:
    remedy = "check ANTHROPIC_API_KEY and ANTHROPIC_BASE_URL"
    return ApiError(
        ApiErrorKind.FATAL, f"The model's client could not be set up ({reason}); {remedy}."
    )


def _from_status(error: "APIStatusError", model: str) -> ApiError:
    status = error.status_code
    said = one_line(str(error.api_message or error.message), 200).rstrip(".")
    capped = "spend_limit" in (error.error_code or "") or error.type == "billing_error"
    if capped or status == 402 or (status == 400 and _BILLING.search(said)):
        remedy = "raise the limit or add credit in the account's console"
        return ApiError(
            ApiErrorKind.FATAL, f"The account has reached its spend limit ({said}); {remedy}."
        )
    if status == 401:
        remedy = "set ANTHROPIC_API_KEY to a valid one"
        return ApiError(
            ApiErrorKind.FATAL, f"The model's endpoint refused the key ({said}); {remedy}."
        )
    if status == 413 or (status != 429 and _OVERFLOW.search(said)):
        return ApiError(ApiErrorKind.OVERFLOW, said)
    if status in (403, 404) or "retention" in said.lower():
        stand_in = model == DEFAULT_MODEL or "retention" in said.lower()
        remedy = f"use --model {STAND_IN_MODEL}" if stand_in else "name another with --model"
        if status == 404:
            remedy += ", or check ANTHROPIC_BASE_URL"
        return ApiError(
            ApiErrorKind.FATAL, f"{model} is not open to this account ({said}); {remedy}."
        )
    if status in (200, 408, 409, 429) or status >= 500:  # 200 is an error in mid-stream.
        where = "in mid-stream" if status == 200 else f"status {status}"
        return ApiError(ApiErrorKind.TRANSIENT, f"{said}, {where}", _retry_after(error))
    remedy = "check --model, --effort and ANTHROPIC_BASE_URL"
    return ApiError(ApiErrorKind.REJECTED, f"{model} refused the request ({said}); {remedy}.")


def _retry_after(error: "APIStatusError") -> float | None:
    for header, seconds in (("retry-after-ms", 0.001), ("retry-after", 1)):
        value = error.response.headers.get(header, "")
        if re.fullmatch(r"\d+(\.\d*)?", value):
            return float(value) * seconds
    return None


# One streamed attempt through the SDK, on a thread of its own so that it can be abandoned.


class Endpoint:
    """The SDK's client, made at the first call: its import takes two seconds."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._client: Anthropic | None = None

    def client(self) -> "Anthropic":
        with self._lock:
            if self._client is None:
                import anthropic

                # The SDK's own retries would be unrecorded, unbudgeted and deaf to a cancel.
                self._client = anthropic.Anthropic(max_retries=0)
            return self._client


class ApiRequest:
    def __init__(
        self, endpoint: Endpoint, parameters: dict[str, Any], on_start: Callable[[], None]
    ) -> None:
        self.done = threading.Event()
        self.fault: ApiError | None = None
        self._message: Message | None = None
        self._sent_at: float | None = None
        self._socket: socket.socket | None = None
        self._abandoned = False
        arguments = (endpoint, parameters, on_start)
        threading.Thread(target=self._run, args=arguments, name="model call", daemon=True).start()

    def abandon(self) -> None:
        """Hangs up, which stops the billing. Closing alone would not wake the blocked reader."""
        self._abandoned = True
        if connection := self._socket:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    @property
    def stop_reason(self) -> str | None:
        return self._message.stop_reason if self._message else None

    @property
    def content(self) -> list[dict[str, Any]]:
        """The blocks so far, in the form in which the API takes them back."""
        blocks = []
        for block in list(self._message.content or ()) if self._message else ():
            fields = block.to_dict(warnings=False)
            kept = _FIELDS_BY_BLOCK.get(block.type, fields)
            blocks.append({name: fields[name] for name in kept if name in fields})
        return blocks

    def usage(self, asked: ModelAsked) -> Usage:
        """What was billed; for an attempt that did not finish, the most that may have been."""
        unbilled = self.fault is not None and not self.fault.maybe_billed
        if self._sent_at is None or (self._message is None and unbilled):
            return Usage()
        told = self._message.usage if self._message else None
        if told and told.output_tokens and self.stop_reason:
            output = told.output_tokens
        else:
            unseen = round((time.monotonic() - self._sent_at) * _MOST_TOKENS_PER_SECOND)
            output = min(asked.max_tokens, most_tokens(self.content) + unseen)
        if told is None:
            return Usage(cache_write=asked.prompt_tokens, output=output)
        read, written = told.cache_read_input_tokens, told.cache_creation_input_tokens
        return Usage(told.input_tokens or 0, output, read or 0, written or 0)

    def _run(
        self, endpoint: Endpoint, parameters: dict[str, Any], on_start: Callable[[], None]
    ) -> None:
        try:
            self._stream(endpoint.client(), parameters, on_start)
            if self.stop_reason is None:
                self.fault = ApiError(
                    ApiErrorKind.TRANSIENT, "the stream ended early", maybe_billed=True
                )
        except Exception as error:
            if self.stop_reason is None:
                self.fault = classify(error, parameters["model"])
        finally:
            self.done.set()

    def _stream(
        self, client: "Anthropic", parameters: dict[str, Any], on_start: Callable[[], None]
    ) -> None:
        if self._abandoned:
            return
        self._sent_at = time.monotonic()
        with client.messages.stream(**parameters) as stream:
            if network := stream.response.extensions.get("network_stream"):
                self._socket = network.get_extra_info("socket")
            try:
                while not self._abandoned and (event := next(stream, None)):
                    if event.type == "message_start":
                        self._message = stream.current_message_snapshot
                        on_start()
                    elif event.type == "message_stop":
                        self._socket = None  # It goes back to the pool, for another call.
            finally:
                self._socket = None
