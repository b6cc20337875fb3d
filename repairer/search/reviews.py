"""Asking the model for its opinion of a patch."""

from collections.abc import Callable, Sequence
from functools import partial

from repairer.propose.protocol import Critic, ProposalRequest, Review, Reviewer
from repairer.record.events import Noted
from repairer.record.state import Node
from repairer.search.inbox import JobQueue
from repairer.search.opinions import MOST_VETOED, NARROW_CRITICS, ReviewResults
from repairer.search.tree import Tree
from repairer.stops import Stop, StopReason
from repairer_sandboxes.cancel import Cancel, Cancelled

REVIEWING = "reviewing"

_MOST_COMPARED = 3  # Passing nodes that the narrow critics read in one round.
_MOST_REVIEWS = 3  # More than one only where a reviewed patch is not the one accepted.
_PATIENCE_SECONDS = 120  # With a passing patch in hand, an opinion is worth no longer a wait.
_LOST = (StopReason.MODEL_UNAVAILABLE, StopReason.COST_BUDGET)


class Reviews:
    def __init__(
        self,
        tree: Tree,
        job_queue: JobQueue,
        reviewer: Reviewer | None,
        critics: bool,
        opinions: ReviewResults,
        seconds_left: Callable[[], float],
    ) -> None:
        self._tree, self._recorder, self._state = tree, tree.recorder, tree.state
        self._job_queue, self._reviewer, self._critics = job_queue, reviewer, critics
        self._opinions, self._seconds_left = opinions, seconds_left
        self._asked: set[tuple[Node, Critic]] = set()
        self._let_down = False  # A review came too late, or could not be read.

    @property
    def dependable(self) -> bool:
        """Whether a review can be expected, to take the place of the search for rivals."""
        return self._at_hand() and not self._let_down

    def consult(self, chosen: Node, shortlist: Sequence[Node]) -> bool:
        """Starts the reviews that are still due before `chosen` is accepted, if there are any."""
        if not self._at_hand():
            return False
        due = []
        reviews = sum(critic is Critic.REVIEW for _, critic in self._asked)
        vetoed = self._opinions.vetoed()
        if not self._opinions.votes()[chosen] and reviews < _MOST_REVIEWS and not vetoed:
            due.append((chosen, Critic.REVIEW))
        if self._critics and len(vetoed) < MOST_VETOED:
            compared = list(dict.fromkeys([chosen, *shortlist]))[:_MOST_COMPARED]
            due += [(node, critic) for node in compared for critic in NARROW_CRITICS]
        return sum(self.start(node, critic) for node, critic in due) > 0

    def start(self, node: Node, critic: Critic) -> bool:
        """Unless this critic has been asked about this node before."""
        reviewer = self._reviewer
        if not reviewer or (node, critic) in self._asked:
            return False
        if any(review.critic == critic for review in node.reviews):
            return False
        self._asked.add((node, critic))
        calls = list(self._state.calls.values())
        earlier = tuple(c for c in calls if c.asked.node == node.id and c.asked.expansion is None)
        seconds_left = self._seconds_left if critic is Critic.FEEDBACK else self._with_patience()

        def work(cancel: Cancel) -> Review:
            examine = partial(self._tree.examine, cancel=cancel)
            request = ProposalRequest(
                None, node, examine, cancel, seconds_left, earlier_calls=earlier
            )
            return reviewer.review(request, critic)

        self._job_queue.start(
            REVIEWING, node.id, work, partial(self._ended, reviewer, node, critic)
        )
        return True

    def _at_hand(self) -> bool:
        """A model that has stalled as a proposer can still judge a patch."""
        if self._reviewer is None:
            return False
        retired = self._state.disabled.get(self._reviewer.name)
        return retired is None or retired.reason not in _LOST

    def _with_patience(self) -> Callable[[], float]:
        end = self._recorder.seconds + _PATIENCE_SECONDS
        return lambda: min(self._seconds_left(), end - self._recorder.seconds)

    def _ended(
        self, reviewer: Reviewer, node: Node, critic: Critic, result: Review | Exception
    ) -> None:
        if isinstance(result, Cancelled):
            self._asked.discard((node, critic))
            return
        if critic is Critic.REVIEW:
            self._let_down |= not isinstance(result, Review) or result.review.malformed
        if isinstance(result, Review):
            if (better := result.improvement) and not node.pruned_by:
                self._tree.add(node, reviewer.name, better, self._tree.ast_hash_of(better))
            self._recorder.emit(result.review)
            if result.review.malformed:
                self._recorder.emit(Noted(f"The {critic} of #{node.id}: {result.review.text}"))
        elif isinstance(result, Stop) and result.reason in _LOST:
            self._tree.disable(reviewer.name, result)
        elif isinstance(result, Stop) and result.reason is StopReason.TIME_BUDGET:
            if critic is not Critic.FEEDBACK:
                late = f"The model's {critic} of #{node.id} did not come in time."
                self._recorder.emit(Noted(late, warning=True))
        else:
            raise result
