"""Calls a model within the budget, with retries and escalation to a stronger model."""

import random
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from repairer.llm.anthropic import ApiError, ApiErrorKind, ApiRequest, Endpoint
from repairer.llm.budget import POLL_SECONDS, CostTracker
from repairer.record.events import ModelAsked
from repairer.record.log import Recorder
from repairer.record.state import Expansion, ModelCall, advances
from repairer.settings.model import Settings
from repairer.stops import Stop, StopReason
from repairer_sandboxes.cancel import Cancel

# A draft and one revision: a model that gains nothing from its own failure seldom does later.
STALL_EXPANSIONS = 2

ATTEMPTS = 5
FIRST_BACKOFF_SECONDS = 0.5  # It doubles, so five attempts span about eight seconds.
_FAILED_CALLS_IN_A_ROW = 2  # One may be a bad moment; a second is an outage.


# Which of `--model A,B` is at work. It follows from the record, so a resumed run agrees.


def current_model(models: Sequence[str], expansions: Iterable[Expansion]) -> str:
    stage = unimproved = 0
    for expansion, advanced in advances(each for each in expansions if each.calls):
        used = {call.asked.model for call in expansion.calls}
        highest = max((i for i, model in enumerate(models) if model in used), default=-1)
        if highest > stage:
            stage, unimproved = highest, 0  # A late verdict never moves it back down.
        if highest == stage and expansion.settled:
            unimproved = 0 if advanced else unimproved + 1
        if unimproved >= STALL_EXPANSIONS and stage + 1 < len(models):
            stage, unimproved = stage + 1, 0
    return models[stage]


# Calling the model: within the budget, on the record, with retries, and cancellably.


class CallFailed(Exception):
    """This conversation cannot go on, though another may do better."""

    def __init__(self, message: str, *, unusable: bool = False) -> None:
        super().__init__(message)
        self.unusable = unusable  # A reply came, but was of no use.


class ContextFull(CallFailed):
    pass


@dataclass(frozen=True)
class CallContext:
    """On whose behalf calls are made, and what ends them."""

    cancel: Cancel
    seconds_left: Callable[[], float]
    node: int | None = None
    expansion: int | None = None
    earlier_calls: tuple[ModelCall, ...] = ()  # Made before a resumption; they are not repeated.

    def afresh(self) -> "CallContext":
        return CallContext(self.cancel, self.seconds_left, self.node, self.expansion)

    def check(self) -> None:
        self.cancel.check()
        if self.seconds_left() <= 0:
            message = "The time ran out while the model was at work; raise --max-seconds."
            raise Stop(StopReason.TIME_BUDGET, message)

    def wait_for(self, event: threading.Event) -> None:
        while not event.wait(POLL_SECONDS):
            self.check()


class Caller:
    """One for each run, shared by all threads: it holds the run's reservations."""

    def __init__(self, settings: Settings, recorder: Recorder) -> None:
        self.settings = settings
        self.recorder = recorder
        self._cost_tracker = CostTracker(settings, recorder)
        self._endpoint = Endpoint()
        self._warm_by_prefix: dict[tuple[str, str], threading.Event] = {}
        self._failed_in_a_row = 0

    def call(self, job: CallContext, wanted: ModelAsked, parameters: dict[str, Any]) -> ModelCall:
        """A call that ran to a stop reason. Raises CallFailed, Stop or Cancelled."""
        for number in range(1, ATTEMPTS + 1):
            call, fault = self._after_warming(job, wanted, parameters)
            if fault is None:
                self._failed_in_a_row = 0
                return call
            _raise_if_lasting(fault, cached_prefix=len(parameters["messages"]) == 1)
            if number < ATTEMPTS:
                _back_off(job, fault, number)
            wanted = replace(wanted, messages=[], system="")  # They are on the record already.
        assert fault is not None
        raise self._given_up(fault, wanted.model)

    def _after_warming(
        self, job: CallContext, wanted: ModelAsked, parameters: dict[str, Any]
    ) -> tuple[ModelCall, ApiError | None]:
        """A prefix can be read from the cache once its first reply starts, so others wait."""
        mine = threading.Event()
        prefix = (wanted.model, parameters["messages"][0]["content"][0]["text"])
        warm = self._warm_by_prefix.setdefault(prefix, mine)
        try:
            if warm is not mine:
                job.wait_for(warm)
            return self._attempt(job, wanted, parameters, mine.set)
        finally:
            mine.set()

    def _attempt(
        self,
        job: CallContext,
        wanted: ModelAsked,
        parameters: dict[str, Any],
        on_start: Callable[[], None],
    ) -> tuple[ModelCall, ApiError | None]:
        asked = self._cost_tracker.reserve(wanted, job.check)
        limits = {"model": asked.model, "max_tokens": asked.max_tokens}
        attempt = ApiRequest(self._endpoint, {**parameters, **limits}, on_start)
        error = "cancelled"
        try:
            job.wait_for(attempt.done)
            error = attempt.fault.message if attempt.fault else ""
        finally:
            attempt.abandon()
            usage = attempt.usage(asked)
            replied = self._cost_tracker.settle(
                asked, attempt.content, attempt.stop_reason, usage, error
            )
        return ModelCall(asked, replied), attempt.fault

    def _given_up(self, fault: ApiError, model: str) -> Exception:
        if fault.kind is ApiErrorKind.UNREACHABLE:
            return _unavailable(
                f"The model's endpoint cannot be reached ({fault.message}); "
                "check the network and ANTHROPIC_BASE_URL."
            )
        self._failed_in_a_row += 1
        if self._failed_in_a_row >= _FAILED_CALLS_IN_A_ROW:
            return _unavailable(
                f"Calls to {model} keep failing ({fault.message}); "
                "resume the run later, or name another --model."
            )
        return CallFailed(f"{ATTEMPTS} attempts failed ({fault.message})")


def _raise_if_lasting(fault: ApiError, cached_prefix: bool) -> None:
    if fault.kind is ApiErrorKind.OVERFLOW:
        raise ContextFull(fault.message)
    if fault.kind is ApiErrorKind.FATAL or (fault.kind is ApiErrorKind.REJECTED and cached_prefix):
        raise _unavailable(fault.message)
    if fault.kind is ApiErrorKind.REJECTED:
        raise CallFailed(fault.message)


def _back_off(job: CallContext, fault: ApiError, number: int) -> None:
    # The jitter keeps parallel calls from all coming back at once.
    backoff = FIRST_BACKOFF_SECONDS * 2 ** (number - 1) * random.uniform(0.8, 1.2)
    seconds = fault.retry_after or backoff
    if seconds >= job.seconds_left():
        raise _unavailable(
            f"The model needs a wait of {seconds:,.1f} s ({fault.message}), which is more than "
            "the time left; resume the run later, or raise --max-seconds."
        )
    job.cancel.sleep(seconds)


def _unavailable(message: str) -> Stop:
    return Stop(StopReason.MODEL_UNAVAILABLE, message)
