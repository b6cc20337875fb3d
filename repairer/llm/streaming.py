"""What every provider's streamed request has in common: its thread, its bill and its errors."""

import re
import socket
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from repairer.llm.protocol import (
    ApiError,
    ApiErrorKind,
    Block,
    ModelReply,
    ModelRequest,
    Provider,
    token_ceiling,
)
from repairer.record.events import Usage
from repairer.text import one_line

if TYPE_CHECKING:
    import httpx2

# Few servers have a code for a full context. This covers the clouds, llama.cpp, vLLM and proxies.
_OVERFLOW = re.compile(r"too long|context[ _](size|length|window|limit)|maximum context", re.I)
_BILLING = re.compile(r"credit balance|usage limit|spend(ing)? limit", re.I)
_BILLING_CODE = re.compile(r"spend_limit|billing_error|insufficient_quota")
# An error in mid-stream has status 200, and Bedrock reports a fault in the model with 424.
_TRANSIENT_STATUSES = (200, 408, 409, 424, 429)

# Thinking is billed but may not be streamed, so the output of a broken stream is estimated from
# its duration, at several times the speed of a large model.
_MAX_TOKENS_PER_SECOND = 300

T = TypeVar("T")


class StreamedReply(ABC):
    """One streamed request. It runs on its own thread so that it can be abandoned."""

    def __init__(
        self, provider: Provider, request: ModelRequest, on_start: Callable[[], None]
    ) -> None:
        """Start the request. A subclass sets its own attributes first."""
        self.done = threading.Event()
        self._provider = provider
        self._request = request
        self._on_start = on_start
        self._error: ApiError | None = None
        self._sent_at: float | None = None
        self._connected = False  # Whether the server has accepted the request.
        self._started = False  # Whether any of the reply has arrived.
        self._socket: socket.socket | None = None
        self._closed = False
        threading.Thread(target=self._run, name="model call", daemon=True).start()

    def close(self) -> ModelReply:
        self._closed = True
        # Disconnecting stops the billing. Unlike closing, a shutdown wakes the blocked reader.
        # The connection of a finished reply returns to the pool, where another call may use it.
        if (connection := self._socket) and self._stop_reason() is None:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        return ModelReply(
            self._content(), self._stop_reason(), self._usage(), self._error, self._refusal()
        )

    # What a provider implements.

    @abstractmethod
    def _prepare(self) -> Callable[[], None]:
        """Set up the SDK, and return a function that sends the request and reads `_events`."""

    @abstractmethod
    def _content(self) -> list[Block]:
        """Return the blocks received so far, in the form in which they can be sent back."""

    @abstractmethod
    def _stop_reason(self) -> str | None:
        """Return why the reply ended, or None if it has not."""

    @abstractmethod
    def _refusal(self) -> str:
        """Return the category of a refusal, if the reply is one and has one."""

    @abstractmethod
    def _reported_usage(self) -> Usage | None:
        """Return the usage that the server has reported so far, if any."""

    @abstractmethod
    def _classify(self, error: Exception) -> ApiError | None:
        """Convert one of the SDK's connection or status errors. Return None for any other."""

    # Reading.

    def _run(self) -> None:
        try:
            send_and_read = self._prepare()
            if not self._closed:
                self._sent_at = time.monotonic()
                send_and_read()
            if self._stop_reason() is None:
                self._error = _broken_reply("the stream ended early")
        except Exception as error:
            if self._stop_reason() is None:
                self._error = self._classify(error) or self._other_error(error)
        finally:
            self.done.set()

    def _events(self, stream: Iterable[T], response: "httpx2.Response") -> Iterator[T]:
        """Yield the stream's events until it ends or the request is closed."""
        self._connected = True
        if network := response.extensions.get("network_stream"):
            self._socket = network.get_extra_info("socket")
        try:
            events = iter(stream)
            while not self._closed and (event := next(events, None)) is not None:
                if not self._started:
                    self._started = True
                    self._on_start()
                yield event
        finally:
            self._socket = None

    def _usage(self) -> Usage:
        """Return what was billed or, if that was not reported, the most that may have been."""
        unbilled = self._error is not None and not self._error.maybe_billed
        if self._sent_at is None or (unbilled and not self._started):
            return Usage()
        reported = self._reported_usage()
        if reported and reported.output and self._stop_reason():
            return reported
        unseen = round((time.monotonic() - self._sent_at) * _MAX_TOKENS_PER_SECOND)
        output = min(self._request.max_tokens, token_ceiling(self._content()) + unseen)
        return replace(reported or Usage(cache_write=self._request.prompt_tokens), output=output)

    # Errors.

    def _connection_error(self, error: Exception) -> ApiError:
        import httpx2

        cause = error.__cause__
        # The SDK itself rejects a key with a line break. httpx2's message would quote the header.
        if isinstance(cause, httpx2.LocalProtocolError) or "control character" in str(error):
            return self._bad_setup("a header contains a character that HTTP forbids")
        reason = one_line(str(cause or error)).rstrip(".")
        never_sent = httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.UnsupportedProtocol
        if isinstance(cause, never_sent | httpx2.ProxyError):
            return ApiError(ApiErrorKind.UNREACHABLE, reason)
        return _broken_reply(f"the connection broke: {reason}")

    def _status_error(
        self, status: int, message: str, code: str, headers: "httpx2.Headers | None" = None
    ) -> ApiError:
        """Classify an error that the server sent. `code` holds its type and code, if any."""
        model, reason = self._request.model, one_line(message, 200).rstrip(".")
        key, endpoint = self._provider.key_variable, self._provider.endpoint_variable
        if (
            _BILLING_CODE.search(code)
            or status == 402
            or (status == 400 and _BILLING.search(reason))
        ):
            return fatal(
                f"The account has reached its spend limit ({reason}); "
                "raise the limit or add credit in the account's console."
            )
        if status == 401:
            return fatal(f"The model's endpoint refused the key ({reason}); check {key}.")
        if status == 413 or (status != 429 and _OVERFLOW.search(reason)):
            return ApiError(ApiErrorKind.OVERFLOW, reason)
        if status == 403:
            return fatal(
                f"Access to {model} was denied ({reason}); check {key} and its permissions."
            )
        if status == 404:
            return fatal(f"{model} is not available ({reason}); check its name, and {endpoint}.")
        if status in _TRANSIENT_STATUSES or status >= 500:
            where = "in mid-stream" if status == 200 else f"status {status}"
            delay = _retry_after(headers) if headers else None
            return ApiError(ApiErrorKind.TRANSIENT, f"{reason}, {where}", delay)
        return ApiError(
            ApiErrorKind.REJECTED,
            f"{model} refused the request ({reason}); check --model, --effort and {endpoint}.",
        )

    def _other_error(self, error: Exception) -> ApiError:
        if self._connected:
            return _broken_reply(f"the reply was malformed: {one_line(repr(error))}")
        return self._bad_setup(one_line(str(error), 200).rstrip("."))

    def _bad_setup(self, reason: str) -> ApiError:
        return fatal(
            f"The model's client could not be set up ({reason}); "
            f"check {self._provider.key_variable} and {self._provider.endpoint_variable}."
        )


def fatal(message: str) -> ApiError:
    return ApiError(ApiErrorKind.FATAL, message)


def _broken_reply(reason: str) -> ApiError:
    return ApiError(ApiErrorKind.TRANSIENT, reason, maybe_billed=True)


def _retry_after(headers: "httpx2.Headers") -> float | None:
    for header, seconds_per_unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        value = headers.get(header, "")
        if re.fullmatch(r"\d+(\.\d*)?", value):
            return float(value) * seconds_per_unit
    return None
