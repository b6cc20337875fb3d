"""When a paid proposer has stopped getting anywhere, and the most specific reason why."""

from collections.abc import Sequence

from repairer.record.nodes import Expansion
from repairer.stops import Stop, StopReason

_STRIKES = 3  # The same kind of failure so often in a row is no accident.
PLATEAU = 6  # Fruitless expansions for each model: three drafts with a revision each.


def stall(expansions: Sequence[Expansion], plateau: int) -> Stop | None:
    """`expansions` are one proposer's, the oldest first."""
    recent: list[Expansion] = []
    for expansion in expansions:
        if expansion.settled:
            recent = [*recent, expansion] if expansion.fruitless else []
    last = recent[-_STRIKES:] if len(recent) >= max(_STRIKES, plateau - PLATEAU + _STRIKES) else []
    if last and all(map(_repeated, last)):
        message = "The model keeps proposing the same patch; tell it more with --issue."
        return Stop(StopReason.REPEATED_STATES, message)
    if last and all(map(_unusable, last)):
        message = f"The model's last {_STRIKES} replies held no patch; try another --model."
        return Stop(StopReason.PARSER_FAILURES, message)
    if last and all(_failure(e) and not e.children and not _unusable(e) for e in last):
        message = (
            f"The model's calls keep failing ({_failure(last[-1]).rstrip('.')}); try again later."
        )
        return Stop(StopReason.MODEL_UNAVAILABLE, message)
    if len(recent) >= plateau:
        message = (
            f"{len(recent)} attempts in a row gained nothing; "
            "describe the bug with --issue, or try a stronger --model."
        )
        return Stop(StopReason.NO_IMPROVEMENT, message)
    return None


def _repeated(expansion: Expansion) -> bool:
    children = expansion.children
    return bool(children) and all(child.proposed.duplicate_of is not None for child in children)


def _unusable(expansion: Expansion) -> bool:
    return expansion.ended is not None and expansion.ended.unusable


def _failure(expansion: Expansion) -> str:
    return expansion.ended.failure if expansion.ended else ""
