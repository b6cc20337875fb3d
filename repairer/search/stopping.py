"""What the decision to stop is based on: the budget, the wait for alternatives, and dead ends.

The decision itself is `Scheduler._decide`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from repairer.propose.protocol import ProposerTraits
from repairer.record.events import ROOT, PruneRule
from repairer.record.state import Expansion, Node, RunState, advances
from repairer.stops import Stop, StopReason
from repairer.text import count

Clock = Callable[[], float]
"""Returns the run's age in seconds, on the scale of `Event.at`."""

Estimate = Callable[[Node], float | None]
"""Returns the chance that a node's patch is right if it passes, or None if that is unknown."""

PLATEAU = 6  # Expansions in a row without improvement: three drafts with a revision each.
_MAX_EMPTY_EXPANSIONS = 3  # In a row, with nothing new to test.

NODE_PRUNED = "its node was pruned"
"""The stored failure of an expansion that the user ended. It is not held against the proposer."""


class SearchBudget:
    """The time and candidates that are left. A proposer that spends money tracks that itself."""

    def __init__(self, state: RunState, clock: Clock) -> None:
        assert state.budget and state.baseline
        self.limits = state.budget
        self._state = state
        self._clock = clock
        self._began = state.baseline.at

    def seconds_spent(self) -> float:
        return self._clock() - self._began - self._state.seconds_waited

    def seconds_left(self) -> float:
        return self.limits.seconds - self.seconds_spent()

    def candidates_left(self) -> int:
        return self.limits.candidates - self._state.candidates

    def is_spent(self) -> bool:
        return self.seconds_left() <= 0 or self.candidates_left() <= 0

    def time_stop(self) -> Stop:
        message = f"No patch passed within {self.limits.seconds:g} s; {_resume('--max-seconds')}."
        return Stop(StopReason.TIME_BUDGET, message)

    def candidate_stop(self) -> Stop:
        tried = count(self.limits.candidates, "candidate")
        message = f"No patch passed in {tried}; {_resume('--max-candidates')}."
        return Stop(StopReason.CANDIDATE_BUDGET, message)


def _resume(flag: str) -> str:
    return f"continue with `repairer resume` and a higher {flag}"


class _Effort(NamedTuple):
    candidates: int
    seconds: float


# A window closes when either limit is reached. The time matters only if the tests are slow, so the
# machine's load seldom changes the result.
_USUAL_WINDOW = _Effort(candidates=100, seconds=15)
_WIDE_WINDOW = _Effort(candidates=2500, seconds=45)
# Even unlikely edits that pass show that the tests are weak, and may raise a question.
_LEAST_WINDOW = _Effort(candidates=40, seconds=2)
# After that, an untested edit is worth waiting for if its odds are this share of the best.
_RIVAL_ODDS = 0.5
# A review tells right from wrong better than a comparison with alternatives does.
_SECONDS_BEFORE_REVIEW = 0.5


class AlternativesWindow:
    """How long the search continues once a patch passes, since the first is often not right."""

    def __init__(
        self,
        state: RunState,
        clock: Clock,
        traits: Mapping[str, ProposerTraits],
        estimate: Estimate,
    ) -> None:
        self.patches: Sequence[Node] = ()  # The plausible patches that are worth stopping for.
        self._state = state
        self._clock = clock
        self._traits = traits
        self._estimate = estimate
        self._size = _USUAL_WINDOW
        self._review_expected = False
        self._first_pass_at = 0.0
        self._opened_at: _Effort | None = None

    def update(self, patches: Sequence[Node], review_expected: bool) -> None:
        """Open or reset the window, given the plausible patches that there are now."""
        if patches and not self.patches:
            self._first_pass_at = self._clock()
        self.patches = patches
        self._review_expected = review_expected
        if not patches or review_expected:
            # If the review then fails, the search for alternatives gets its whole window.
            self._opened_at = None
        elif self._opened_at is None and not self._unscreened():
            self._opened_at = _Effort(self._state.candidates, self._clock())

    def widen(self) -> None:
        self._size = _WIDE_WINDOW

    def is_closed(self) -> bool:
        """Return whether the search has looked long enough. There must be a plausible patch."""
        if self._review_expected:
            return self._clock() - self._first_pass_at >= _SECONDS_BEFORE_REVIEW
        if unscreened := self._unscreened():
            # Such a patch was reasoned out, not found by chance. Wait only for its siblings.
            numbers = {node.proposed.expansion for node in unscreened}
            return all(self._state.expansions[n].settled for n in numbers if n is not None)
        may_close_early = self._size is _USUAL_WINDOW and self._has_spent(_LEAST_WINDOW)
        return self._has_spent(self._size) or (may_close_early and self._has_no_rival())

    def _has_spent(self, effort: _Effort) -> bool:
        assert self._opened_at
        return (
            self._state.candidates - self._opened_at.candidates >= effort.candidates
            or self._clock() - self._opened_at.seconds >= effort.seconds
        )

    def _has_no_rival(self) -> bool:
        """Return whether no waiting edit could rival the best patch. Later ones are less likely."""
        estimates = [self._estimate(node) for node in self.patches]
        if None in estimates or not self._state.waiting:
            return False
        best = max(filter(None, estimates), default=0)
        least = _RIVAL_ODDS * best / (_RIVAL_ODDS * best + 1 - best)
        waiting = map(self._estimate, self._state.waiting.values())
        return all(each is not None and each < least for each in waiting)

    def _unscreened(self) -> list[Node]:
        return [node for node in self.patches if not self._traits[node.proposed.proposer].screened]


@dataclass(frozen=True)
class DeadEnd:
    """Why a proposer, or the whole search, has nothing more to try.

    The remedy depends on what the proposer is, so `SearchConfig.describe_dead_end` words it.
    """

    reason: StopReason
    proposer: str | None = None  # None if every proposer has run out of candidates.
    attempts: int = 0  # The expansions in a row that show it.
    failure: str = ""  # Why the last of them gave no patch, if it gave none.


DescribeDeadEnd = Callable[[DeadEnd], Stop]


def find_plateau(expansions: Sequence[Expansion], plateau: int) -> DeadEnd | None:
    """Return why a proposer has stopped improving, if it has, from its expansions in order."""
    recent: list[Expansion] = []
    for expansion, advanced in advances(expansions):
        if expansion.started.hint:
            recent.clear()  # The user has told it something new.
        if not expansion.settled or _was_ended_by_user(expansion):
            continue
        if advanced:
            recent.clear()
        else:
            recent.append(expansion)
    # The plateau is longer than the default when there are fallback models. They are tried even
    # if the first model gives no patches at all, so that limit grows by as much.
    fallback_expansions = plateau - PLATEAU
    dead_end = nothing_new(recent[-_MAX_EMPTY_EXPANSIONS:])
    if dead_end and len(recent) >= _MAX_EMPTY_EXPANSIONS + fallback_expansions:
        return dead_end
    if len(recent) >= plateau:
        return DeadEnd(StopReason.NO_IMPROVEMENT, recent[-1].started.proposer, len(recent))
    return None


def nothing_new(expansions: Sequence[Expansion]) -> DeadEnd | None:
    """Return why one proposer's expansions gave nothing to test, or None if they gave something."""
    children = [child for expansion in expansions for child in expansion.children]
    if not expansions or any(child.proposed.duplicate_of is None for child in children):
        return None
    proposer = expansions[-1].started.proposer
    attempts = len(expansions)
    if children:
        return DeadEnd(StopReason.REPEATED_STATES, proposer, attempts)
    if unusable := [each for each in expansions if each.ended and each.ended.unusable]:
        return DeadEnd(StopReason.PARSER_FAILURES, proposer, attempts, _failure(unusable[-1]))
    return DeadEnd(StopReason.MODEL_UNAVAILABLE, proposer, attempts, _failure(expansions[-1]))


def nothing_left(state: RunState, describe: DescribeDeadEnd) -> Stop:
    """Return the most specific reason why no proposer has anything more to try."""
    disabled = next(iter(state.disabled.values()), None)
    if disabled and disabled.reason is not StopReason.NO_IMPROVEMENT:
        return Stop(disabled.reason, disabled.message)
    too_deep = [node for node in state.nodes.values() if node.pruned_by == PruneRule.DEPTH_LIMIT]
    if any(node.improved for node in too_deep) or (too_deep and not disabled):
        message = "The best patches need more revisions; raise --max-depth."
        return Stop(StopReason.DEPTH_LIMIT, message)
    if disabled:
        return Stop(disabled.reason, disabled.message)
    if any(node.pruned_by == PruneRule.ANSWER for node in state.nodes.values()):
        message = "No patch passes the tests and agrees with your answer; add a test for it."
        return Stop(StopReason.FRONTIER_EMPTY, message)
    if state.nodes[ROOT].pruned_by:
        message = "The root was pruned, so nothing is left to try; start a new run."
        return Stop(StopReason.FRONTIER_EMPTY, message)
    return describe(DeadEnd(StopReason.FRONTIER_EMPTY))


def _was_ended_by_user(expansion: Expansion) -> bool:
    return not expansion.children and _failure(expansion) == NODE_PRUNED


def _failure(expansion: Expansion) -> str:
    return expansion.ended.failure.rstrip(".") if expansion.ended else ""
