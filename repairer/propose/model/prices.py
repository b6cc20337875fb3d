"""What a model's tokens cost."""

import math
import re
from dataclasses import dataclass

from repairer.record.events import Usage
from repairer.settings.model import Settings
from repairer.stops import bad_input

_CACHE_WRITE_FACTOR = 1.25  # For the five-minute cache, the only one that we use.
_LONG_PROMPT_TOKENS = 100_000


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
