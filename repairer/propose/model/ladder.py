"""Which of `--model A,B` is at work. It follows from the record, so a resumed run agrees."""

from collections.abc import Iterable, Sequence

from repairer.record.nodes import Expansion, advances

# A draft and one revision: a model that gains nothing from its own failure seldom does later.
STALL_EXPANSIONS = 2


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
