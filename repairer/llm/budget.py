"""Token prices and the cost limit."""

import math
import re
import threading
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from repairer.record.events import ModelAsked, ModelReplied, Usage
from repairer.record.log import Recorder
from repairer.settings.model import Settings
from repairer.stops import Stop, StopReason, bad_input

_CACHE_WRITE_FACTOR = 1.25  # For the five-minute cache, the only one that we use.
_LONG_PROMPT_TOKENS = 100_000

# Thinking counts as output, so a reply with less room than this is mostly cut off and wasted.
USEFUL_OUTPUT_TOKENS = 1024
# With less room than this, it is better to wait for what other calls leave of their reservations.
AMPLE_OUTPUT_TOKENS = 8000
POLL_SECONDS = 0.05

_SHORT_TOKEN = re.compile(rb"[ A-Z]?[a-z]{1,2}| {1,4}|.", re.DOTALL)


# What a model's tokens cost.


@dataclass(frozen=True)
class Price:
    """US dollars for a million tokens."""

    input: float
    output: float
    cache_read: float
    long_prompt_factor: float = 1

    def cost(self, usage: Usage) -> float:
        long_prompt = usage.total - usage.output > _LONG_PROMPT_TOKENS
        millionths = (
            (usage.input + usage.cache_write * _CACHE_WRITE_FACTOR) * self.input
            + usage.cache_read * self.cache_read
            + usage.output * self.output
        )
        return millionths * (self.long_prompt_factor if long_prompt else 1) / 1e6


# List prices of December 2026. genai-prices does not know the 5.6 models, our default among them.
_PRICE_BY_MODEL = {
    "claude-opus-5-6": Price(4, 20, 0.20),
    "claude-opus-5-5": Price(4, 20, 0.20),
    "claude-sonnet-5-6": Price(2, 10, 0.10),
    "claude-sonnet-5-5": Price(2, 10, 0.10),
    "claude-haiku-5-5": Price(0.10, 0.50, 0.01, long_prompt_factor=5),
    "claude-fable-5-2": Price(8, 40, 0.20),
}


def price_of(model: str, settings: Settings) -> Price | None:
    given = dict(map(_parse, settings.price))
    return given.get(model) or _PRICE_BY_MODEL.get(re.sub(r"-\d{8}$", "", model))


def check_prices(settings: Settings) -> None:
    for entry in settings.price:
        _parse(entry)


def _parse(entry: str) -> tuple[str, Price]:
    model, _, numbers = entry.rpartition("=")
    try:
        rates = [float(number) for number in numbers.split(",")]
    except ValueError:
        rates = []
    # No service charges more to read its cache than to read afresh, and reservations rely on it.
    sound = all(0 <= rate < math.inf for rate in rates) and rates[2:] <= rates[:1]
    if not (model.strip() and len(rates) in (2, 3) and sound):
        raise bad_input(
            f"--price {entry!r} is not a price; write MODEL=IN,OUT or MODEL=IN,OUT,CACHED in "
            "dollars for a million tokens, with CACHED at most IN, such as my-model=3,15,0.3."
        )
    return model.strip(), Price(rates[0], rates[1], rates[2] if len(rates) == 3 else rates[0])


# The spending limit. No call is sent before its worst case has been set aside.
#
# The record is the only account book, so a resumed run carries on from what was spent before.


def most_tokens(value: Any) -> int:
    """A ceiling for the tokens in some JSON: one for two letters, four spaces or any other byte."""
    if isinstance(value, dict):
        return sum(most_tokens(key) + most_tokens(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return sum(map(most_tokens, value))
    return 1 + len(_SHORT_TOKEN.findall(str(value).encode(errors="replace")))


class CostTracker:
    def __init__(self, settings: Settings, recorder: Recorder) -> None:
        self._settings = settings
        self._recorder = recorder
        self._changed = threading.Condition()
        for call in list(recorder.state.calls.values()):
            if call.replied is None:
                lost = "The run ended during this call, which is counted at its worst case."
                self.settle(call.asked, [], None, _worst_case(call.asked), lost)

    def reserve(self, wanted: ModelAsked, check: Callable[[], None]) -> ModelAsked:
        """Records the call with its number and the `max_tokens` that can be afforded.

        `check` raises to end a wait for other calls.
        """
        with self._changed:
            while True:
                check()
                calls = self._recorder.state.calls
                max_tokens = self._affordable(wanted)
                others = any(call.replied is None for call in calls.values())
                enough = AMPLE_OUTPUT_TOKENS if others else USEFUL_OUTPUT_TOKENS
                if max_tokens >= min(enough, wanted.max_tokens):
                    break
                if not others:
                    raise Stop(StopReason.COST_BUDGET, self._shortage(wanted.model))
                self._changed.wait(POLL_SECONDS)
            asked = replace(wanted, call=max(calls, default=0) + 1, max_tokens=max_tokens)
            asked.reserved_usd = self._cost(asked.model, _worst_case(asked))
            self._recorder.emit(asked)
            return asked

    def settle(
        self,
        asked: ModelAsked,
        content: list[dict[str, Any]],
        stop_reason: str | None,
        usage: Usage,
        error: str = "",
    ) -> ModelReplied:
        cost = self._cost(asked.model, usage)
        replied = ModelReplied(asked.call, content, stop_reason, usage, cost, error)
        with self._changed:
            self._recorder.emit(replied)
            self._changed.notify_all()
        return replied

    def _cost(self, model: str, usage: Usage) -> float | None:
        price = price_of(model, self._settings)
        return price.cost(usage) if price else None

    def _committed(self) -> tuple[float, int]:
        """Spent or set aside: dollars on models with a price, and tokens on the others."""
        dollars, tokens = 0.0, 0
        for call in self._recorder.state.calls.values():
            cost = call.replied.cost_usd if call.replied else call.asked.reserved_usd
            if cost is None:
                tokens += (call.replied.usage if call.replied else _worst_case(call.asked)).total
            else:
                dollars += cost
        return dollars, tokens

    def _affordable(self, wanted: ModelAsked) -> int:
        dollars, tokens = self._committed()
        price = price_of(wanted.model, self._settings)
        if price is None:
            return min(wanted.max_tokens, self._settings.max_tokens - tokens - wanted.prompt_tokens)

        def total(output: int) -> float:
            return dollars + price.cost(Usage(cache_write=wanted.prompt_tokens, output=output))

        return bisect_right(range(1, wanted.max_tokens + 1), self._settings.max_cost, key=total)

    def _shortage(self, model: str) -> str:
        dollars, tokens = self._committed()
        if price_of(model, self._settings):
            return (
                f"A call to {model} could take the cost from ${dollars:.2f} past the limit of "
                f"${self._settings.max_cost:g}; raise --max-cost, or choose a cheaper --model."
            )
        return (
            f"A call to {model}, which has no known price, could take its {tokens:,} tokens past "
            f"the cap of {self._settings.max_tokens:,}; raise --max-tokens, or give a --price."
        )


def _worst_case(asked: ModelAsked) -> Usage:
    return Usage(cache_write=asked.prompt_tokens, output=asked.max_tokens)
