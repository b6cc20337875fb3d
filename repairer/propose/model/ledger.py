"""The spending limit. No call is sent before its worst case has been set aside.

The record is the only account book, so a resumed run carries on from what was spent before.
"""

import re
import threading
from bisect import bisect_right
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from repairer.propose.model.prices import price_of
from repairer.record.events import ModelAsked, ModelReplied, Usage
from repairer.record.recorder import Recorder
from repairer.settings.model import Settings
from repairer.stops import Stop, StopReason

# Thinking counts as output, so a reply with less room than this is mostly cut off and wasted.
USEFUL_OUTPUT_TOKENS = 1024
# With less room than this, it is better to wait for what other calls leave of their reservations.
AMPLE_OUTPUT_TOKENS = 8000
POLL_SECONDS = 0.05

_SHORT_TOKEN = re.compile(rb"[ A-Z]?[a-z]{1,2}| {1,4}|.", re.DOTALL)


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
