"""When a paid proposer has stopped getting anywhere, and the most specific reason why."""

from collections.abc import Sequence

from repairer.record.state import Expansion, advances
from repairer.stops import Stop, StopReason

PRUNED = "its node was pruned"  # An expansion's failure, and no fault of the proposer.

_STRIKES = 3  # The same kind of failure so often in a row is no accident.
PLATEAU = 6  # Expansions in a row without an advance: three drafts with a revision each.


def stall(expansions: Sequence[Expansion], plateau: int) -> Stop | None:
    """`expansions` are one proposer's, the oldest first."""
    recent: list[Expansion] = []
    for expansion, advanced in advances(expansions):
        if expansion.started.hint:
            recent = []  # The user has told it something new.
        if expansion.settled and (expansion.children or _failure(expansion) != PRUNED):
            recent = [] if advanced else [*recent, expansion]
    # A longer plateau leaves room for further models, which get their turn whatever the failure.
    if len(recent) >= _STRIKES + plateau - PLATEAU and (stop := nothing_new(recent[-_STRIKES:])):
        return stop
    if len(recent) >= plateau:
        message = (
            f"{len(recent)} attempts in a row gained nothing; "
            "describe the bug with --issue, or try a stronger --model."
        )
        return Stop(StopReason.NO_IMPROVEMENT, message)
    return None


def nothing_new(expansions: Sequence[Expansion]) -> Stop | None:
    """Why these expansions gave nothing to test, if that is so."""
    children = [child for expansion in expansions for child in expansion.children]
    if not expansions or any(child.proposed.duplicate_of is None for child in children):
        return None
    if children:
        message = "The model proposes only code that was tried before; tell it more with --issue."
        return Stop(StopReason.REPEATED_STATES, message)
    if unusable := list(filter(_unusable, expansions)):
        message = f"The model gave no patch ({_failure(unusable[-1])}); try another --model."
        return Stop(StopReason.PARSER_FAILURES, message)
    message = f"The model's calls fail ({_failure(expansions[-1])}); try again later."
    return Stop(StopReason.MODEL_UNAVAILABLE, message)


def _unusable(expansion: Expansion) -> bool:
    return expansion.ended is not None and expansion.ended.unusable


def _failure(expansion: Expansion) -> str:
    return expansion.ended.failure.rstrip(".") if expansion.ended else ""
