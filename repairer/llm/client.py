"""Calls a model within the budget, with retries, and escalates to a stronger model."""

import random
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import msgspec

from repairer.llm import get_model
from repairer.llm.budget import POLL_SECONDS, CostTracker
from repairer.llm.protocol import ApiError, ApiErrorKind, Model, ModelRequest
from repairer.record.events import ModelAsked
from repairer.record.log import Recorder
from repairer.record.state import Expansion, ModelCall, advances
from repairer.settings.model import Settings
from repairer.stops import Stop, StopReason
from repairer_sandboxes.cancel import Cancel

# A draft and one revision. A model that does not improve on its own failure seldom does so later.
STALL_EXPANSIONS = 2

ATTEMPTS = 5
FIRST_BACKOFF_SECONDS = 0.5  # It doubles, so five attempts span about eight seconds.
_MAX_CONSECUTIVE_FAILURES = 2  # One failed call may be bad luck; a second is an outage.


class CallFailed(Exception):
    """This conversation cannot continue, although another may succeed."""

    def __init__(self, message: str, *, unusable: bool = False) -> None:
        super().__init__(message)
        self.unusable = unusable  # Whether the model replied, but with nothing usable.


class ContextFull(CallFailed):
    """The conversation does not fit in the model's context window."""


@dataclass(frozen=True)
class CallContext:
    """The part of the search that model calls belong to, with its cancellation and deadline."""

    cancel: Cancel
    seconds_left: Callable[[], float]
    node: int | None = None
    expansion: int | None = None
    earlier_calls: tuple[ModelCall, ...] = ()  # Made before the run was resumed; not repeated.

    def check(self) -> None:
        """Raise Cancelled if the work was cancelled, or Stop if the time has run out."""
        self.cancel.check()
        if self.seconds_left() <= 0:
            message = "The time ran out while waiting for the model; raise --max-seconds."
            raise Stop(StopReason.TIME_BUDGET, message)

    def wait_for(self, event: threading.Event) -> None:
        while not event.wait(POLL_SECONDS):
            self.check()


class ModelClient:
    """Adds recording, the cost limit, retries and cancellation to a `Model`.

    All of a run's threads share one client, because it holds the run's reservations.
    """

    def __init__(self, settings: Settings, recorder: Recorder, model: Model | None = None) -> None:
        self.settings = settings
        self.recorder = recorder
        self.model = model or get_model(settings)
        self.cost_tracker = CostTracker(settings, recorder, self.model)
        self._cached_by_prefix: dict[tuple[str, str], threading.Event] = {}
        self._consecutive_failures = 0

    def call(self, context: CallContext, request: ModelRequest, event: ModelAsked) -> ModelCall:
        """Send the request until a reply ends, and record each attempt as a copy of `event`.

        Raise CallFailed, Stop or Cancelled if no reply ends.
        """
        for attempt in range(1, ATTEMPTS + 1):
            call, error = self._send_when_cached(context, request, event)
            if error is None:
                self._consecutive_failures = 0
                return call
            _raise_if_permanent(error, request)
            if attempt < ATTEMPTS:
                _back_off(context, error, attempt)
            # The first attempt has recorded the prompt.
            event = msgspec.structs.replace(event, messages=[], system="")
        assert error is not None
        raise self._give_up(error, request.model)

    def _send_when_cached(
        self, context: CallContext, request: ModelRequest, event: ModelAsked
    ) -> tuple[ModelCall, ApiError | None]:
        """Send the request, after any first request with the same prefix has started its reply.

        From that moment the prefix can be read from the cache, so it is paid for only once.
        """
        started = threading.Event()
        cached = self._cached_by_prefix.setdefault((request.model, request.shared_text), started)
        try:
            if cached is not started:
                context.wait_for(cached)
            return self._send(context, request, event, started.set)
        finally:
            started.set()

    def _send(
        self,
        context: CallContext,
        request: ModelRequest,
        event: ModelAsked,
        on_start: Callable[[], None],
    ) -> tuple[ModelCall, ApiError | None]:
        asked = self.cost_tracker.reserve(event, context.check)
        pending = self.model.send(replace(request, max_tokens=asked.max_tokens), on_start)
        try:
            context.wait_for(pending.done)
        except BaseException:
            self.cost_tracker.settle(asked, pending.close(), "cancelled")
            raise
        reply = pending.close()
        replied = self.cost_tracker.settle(asked, reply, reply.error.message if reply.error else "")
        return ModelCall(asked, replied), reply.error

    def _give_up(self, error: ApiError, name: str) -> Exception:
        """Count a call whose attempts all failed, and return the exception to raise for it."""
        if error.kind is ApiErrorKind.UNREACHABLE:
            return _unavailable(
                f"The model's endpoint cannot be reached ({error.message}); "
                f"check the network and {self.model.endpoint_variable}."
            )
        self._consecutive_failures += 1
        if self._consecutive_failures >= _MAX_CONSECUTIVE_FAILURES:
            return _unavailable(
                f"Calls to {name} keep failing ({error.message}); resume the run later."
            )
        return CallFailed(f"{ATTEMPTS} attempts failed ({error.message})")


def _raise_if_permanent(error: ApiError, request: ModelRequest) -> None:
    if error.kind is ApiErrorKind.OVERFLOW:
        raise ContextFull(error.message)
    if error.kind is ApiErrorKind.FATAL:
        raise _unavailable(error.message)
    if error.kind is ApiErrorKind.REJECTED:
        if request.is_first_turn:  # Every other conversation would start the same way.
            raise _unavailable(error.message)
        raise CallFailed(error.message)


def _back_off(context: CallContext, error: ApiError, attempt: int) -> None:
    # The jitter keeps parallel calls from all retrying at once.
    backoff = FIRST_BACKOFF_SECONDS * 2 ** (attempt - 1) * random.uniform(0.8, 1.2)
    seconds = error.retry_after or backoff
    if seconds >= context.seconds_left():
        raise _unavailable(
            f"The model needs a wait of {seconds:,.1f} s ({error.message}), which is more than "
            "the time left; resume the run later, or raise --max-seconds."
        )
    context.cancel.sleep(seconds)


def _unavailable(message: str) -> Stop:
    return Stop(StopReason.MODEL_UNAVAILABLE, message)


def current_model(names: Sequence[str], expansions: Iterable[Expansion]) -> str:
    """Return which of the `--model A,B` names to use, moving on when one stops improving.

    The answer depends only on the event log, so a resumed run makes the same choice.
    """
    level = unimproved = 0
    for expansion, advanced in advances(each for each in expansions if each.calls):
        used = {call.asked.model for call in expansion.calls}
        highest = max((index for index, name in enumerate(names) if name in used), default=-1)
        if highest > level:  # A test result that arrives late never moves the level back down.
            level, unimproved = highest, 0
        if highest == level and expansion.settled:
            unimproved = 0 if advanced else unimproved + 1
        if unimproved >= STALL_EXPANSIONS and level + 1 < len(names):
            level, unimproved = level + 1, 0
    return names[level]
