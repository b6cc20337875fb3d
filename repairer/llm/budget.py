"""The cost limit. No call is sent until its worst-case cost has been reserved.

Spending is computed from the event log alone, so a resumed run continues from the same total.
"""

import math
import threading
from bisect import bisect_right
from collections.abc import Callable

from msgspec.structs import replace

from repairer.llm import get_model
from repairer.llm.protocol import Model, ModelReply, Price
from repairer.record.events import ModelAsked, ModelReplied, Usage
from repairer.record.log import Recorder
from repairer.settings.model import Settings
from repairer.stops import Stop, StopReason, bad_input

POLL_SECONDS = 0.05

# Thinking counts as output, so a reply with fewer tokens than this is usually cut off and wasted.
_USEFUL_OUTPUT_TOKENS = 1024
# With fewer tokens than this, it is better to wait until other calls release their reservations.
_AMPLE_OUTPUT_TOKENS = 8000
_USEFUL_AGENT_USD = 0.01


def price_of(name: str, settings: Settings, model: Model | None = None) -> Price | None:
    """Return the named model's price from `--price`, or else from the provider's list."""
    model = model or get_model(settings)
    rates = dict(map(_parse_price, settings.price)).get(name)
    if rates is None:
        return model.price(name)
    input_rate, output_rate, cache_read_rate = rates
    return Price(input_rate, output_rate, cache_read_rate, input_rate * model.cache_write_factor)


def check_prices(settings: Settings) -> None:
    """Raise Stop if a `--price` is malformed."""
    for entry in settings.price:
        _parse_price(entry)


def _parse_price(entry: str) -> tuple[str, list[float]]:
    """Return the model's name, and its input, output and cache-read rates."""
    name, _, numbers = entry.rpartition("=")
    try:
        rates = [float(number) for number in numbers.split(",")]
    except ValueError:
        rates = []
    if len(rates) == 2:
        rates.append(rates[0])
    valid = len(rates) == 3 and all(0 <= rate < math.inf for rate in rates)
    # No service charges more for cached input than for new input, and reservations rely on that.
    if not (name.strip() and valid and rates[2] <= rates[0]):
        raise bad_input(
            f"--price {entry!r} is not a price; write MODEL=IN,OUT or MODEL=IN,OUT,CACHED in "
            "dollars for a million tokens, with CACHED at most IN, such as my-model=3,15,0.3."
        )
    return name.strip(), rates


class CostTracker:
    """Records model calls and keeps them within `--max-cost`, or `--max-tokens` if unpriced."""

    def __init__(self, settings: Settings, recorder: Recorder, model: Model) -> None:
        self._settings = settings
        self._recorder = recorder
        self._model = model
        self._changed = threading.Condition()
        for call in list(recorder.state.calls.values()):
            if call.replied is None:
                error = "The run ended during this call, which is counted at its worst case."
                self.settle(call.asked, ModelReply([], None, _worst_case(call.asked)), error)

    def reserve(self, wanted: ModelAsked, check: Callable[[], None]) -> ModelAsked:
        """Record the call with its number and an affordable `max_tokens`, and return that event.

        This may wait for other calls to finish; `check` raises to end the wait. Raise Stop if
        the call cannot be afforded.
        """
        with self._changed:
            while True:
                check()
                calls = self._recorder.state.calls
                max_tokens = self._affordable_output(wanted)
                others_running = any(call.replied is None for call in calls.values())
                enough = _AMPLE_OUTPUT_TOKENS if others_running else _USEFUL_OUTPUT_TOKENS
                if max_tokens >= min(enough, wanted.max_tokens):
                    break
                if not others_running:
                    raise Stop(StopReason.COST_BUDGET, self._over_budget_message(wanted.model))
                self._changed.wait(POLL_SECONDS)
            asked = replace(wanted, call=max(calls, default=0) + 1, max_tokens=max_tokens)
            asked.reserved_usd = self._cost(asked.model, _worst_case(asked))
            self._recorder.emit(asked)
            return asked

    def settle(self, asked: ModelAsked, reply: ModelReply, error: str = "") -> ModelReplied:
        """Record the reply, whose cost replaces the call's reservation, and return that event."""
        return self._record(asked, reply, self._cost(asked.model, reply.usage), error)

    def reserve_for_agent(
        self, wanted: ModelAsked, check: Callable[[], None], has_cost_limit: bool
    ) -> ModelAsked:
        """Record the start of an agent's run, as `reserve` does for a call.

        An agent that can limit its own cost gets all that is left. Any other cannot be held to
        a limit, so it starts only if its costliest run so far could be paid for again.
        """
        with self._changed:
            calls = self._recorder.state.calls
            while any(call.replied is None for call in calls.values()):
                check()
                self._changed.wait(POLL_SECONDS)
            dollars, tokens = self._committed()
            dollars_left = self._settings.max_cost - dollars
            costs = [
                call.replied.cost_usd or 0
                for call in calls.values()
                if call.replied and call.asked.model == wanted.model and not has_cost_limit
            ]
            if dollars_left < max([_USEFUL_AGENT_USD, *costs]):
                message = (
                    f"Another run of {wanted.model} could take the cost from ${dollars:.2f} past "
                    f"the limit of ${self._settings.max_cost:g}; raise --max-cost."
                )
                raise Stop(StopReason.COST_BUDGET, message)
            if tokens >= self._settings.max_tokens:
                message = (
                    f"The agent reports no cost, and its {tokens:,} tokens have reached the cap "
                    f"of {self._settings.max_tokens:,}; raise --max-tokens."
                )
                raise Stop(StopReason.COST_BUDGET, message)
            asked = replace(wanted, call=max(calls, default=0) + 1)
            asked.reserved_usd = dollars_left if has_cost_limit else None
            self._recorder.emit(asked)
            return asked

    def settle_for_agent(
        self, asked: ModelAsked, reply: ModelReply, error: str, cost: float | None = None
    ) -> None:
        """Record the end of an agent's run, at the cost that it reported or else at its price."""
        if cost is None and reply.usage.total:
            cost = self._cost(asked.model, reply.usage)
        self._record(asked, reply, cost, error)

    def _record(
        self, asked: ModelAsked, reply: ModelReply, cost: float | None, error: str
    ) -> ModelReplied:
        replied = ModelReplied(
            asked.call, reply.content, reply.stop_reason, reply.usage, cost, error, reply.refusal
        )
        with self._changed:
            self._recorder.emit(replied)
            self._changed.notify_all()
        return replied

    def _price(self, name: str) -> Price | None:
        return price_of(name, self._settings, self._model)

    def _cost(self, name: str, usage: Usage) -> float | None:
        price = self._price(name)
        return price.cost(usage) if price else None

    def _committed(self) -> tuple[float, int]:
        """Return what is spent or reserved: dollars on priced models, and tokens on the others."""
        dollars, tokens = 0.0, 0
        for call in self._recorder.state.calls.values():
            if call.replied:
                cost, usage = call.replied.cost_usd, call.replied.usage
            else:
                cost, usage = call.asked.reserved_usd, _worst_case(call.asked)
            if cost is None:
                tokens += usage.total
            else:
                dollars += cost
        return dollars, tokens

    def _affordable_output(self, wanted: ModelAsked) -> int:
        """Return the most output tokens, up to `wanted.max_tokens`, that the budget allows."""
        dollars, tokens = self._committed()
        price = self._price(wanted.model)
        if price is None:
            return min(wanted.max_tokens, self._settings.max_tokens - tokens - wanted.prompt_tokens)

        def total(output: int) -> float:
            return dollars + price.cost(Usage(cache_write=wanted.prompt_tokens, output=output))

        return bisect_right(range(1, wanted.max_tokens + 1), self._settings.max_cost, key=total)

    def _over_budget_message(self, name: str) -> str:
        dollars, tokens = self._committed()
        if self._price(name):
            return (
                f"A call to {name} could take the cost from ${dollars:.2f} past the limit of "
                f"${self._settings.max_cost:g}; raise --max-cost, or choose a cheaper --model."
            )
        return (
            f"A call to {name}, which has no known price, could take its {tokens:,} tokens past "
            f"the cap of {self._settings.max_tokens:,}; raise --max-tokens, or give a --price."
        )


def _worst_case(asked: ModelAsked) -> Usage:
    return Usage(cache_write=asked.prompt_tokens, output=asked.max_tokens)
