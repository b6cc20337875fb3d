"""One streamed attempt through the SDK, on a thread of its own so that it can be abandoned."""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from repairer.propose.model.faults import ApiError, ApiErrorKind, classify
from repairer.propose.model.ledger import most_tokens
from repairer.record.events import ModelAsked, Usage

if TYPE_CHECKING:
    from anthropic import Anthropic
    from anthropic.types import Message

# Thinking is billed but may not be streamed, so a broken stream's output is bounded by its
# duration, at several times the pace of a large model.
_MOST_TOKENS_PER_SECOND = 300

_FIELDS_BY_BLOCK = {"text": ("type", "text"), "tool_use": ("type", "id", "name", "input")}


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
