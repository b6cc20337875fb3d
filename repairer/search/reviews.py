"""A model's opinions: asking for them, and what they do to the choice among passing nodes."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean

from repairer.propose.protocol import Critic, Opinion, Request, Reviewer
from repairer.record.events import Noted
from repairer.record.nodes import Node
from repairer.record.recorder import Recorder
from repairer.search.inbox import Inbox
from repairer.search.tree import Tree
from repairer.stops import Stop, StopReason
from repairer.text import one_line
from repairer_sandboxes.cancel import Cancel, Cancelled

REVIEWING = "reviewing"

_NARROW_CRITICS = (Critic.ROOT_CAUSE, Critic.OVERFITTING)
_MOST_COMPARED = 3  # Passing nodes that the narrow critics read in one round.
_MOST_VETOED = 3  # A critic that refuses so many will refuse the next as well.
_MOST_REVIEWS = 3  # More than one only where a reviewed patch fails its confirmation.
_PATIENCE_SECONDS = 120  # With a passing patch in hand, an opinion is worth no longer a wait.


class Reviews:
    def __init__(
        self,
        recorder: Recorder,
        tree: Tree,
        inbox: Inbox,
        reviewer: Reviewer | None,
        critics: bool,
        seconds_left: Callable[[], float],
    ) -> None:
        self._recorder, self._tree, self._inbox, self._state = recorder, tree, inbox, recorder.state
        self._reviewer, self._critics, self._seconds_left = reviewer, critics, seconds_left
        self._asked: set[tuple[Node, Critic]] = set()

    @property
    def at_hand(self) -> bool:
        return self._reviewer is not None and self._reviewer.name not in self._state.retired

    def votes(self) -> Counter[Node]:
        """How often the model has written each node's code, whoever had it first."""
        if self._reviewer is None:
            return Counter()
        name, state = self._reviewer.name, self._state
        written = [child for each in state.expansions_by(name) for child in each.children]
        improvements = [
            child
            for node in state.live.values()
            if node.reviews
            for child in node.children
            if child.proposed.proposer == name and child.proposed.expansion is None
        ]
        # A reviewer that submits the patch again agrees with it, but casts no second vote.
        written += [
            child for child in improvements if child.proposed.duplicate_of != child.proposed.parent
        ]
        return Counter(map(state.first_of, written))

    def standing(self, passing: Sequence[Node]) -> Sequence[Node]:
        """Those worth stopping for. A veto shows that passing is not enough for a blind edit."""
        if not 0 < sum(bool(node.vetoes) for node in passing) < _MOST_VETOED:
            return passing
        votes = self.votes()
        return [node for node in passing if votes[node] and not node.vetoes]

    def shortlist(self, passing: Sequence[Node]) -> list[Node]:
        """The passing nodes that the model's work and opinions favour."""
        votes = self.votes()

        def favour(node: Node) -> tuple[bool, bool, int, float]:
            narrow = (review for review in node.reviews if review.critic in _NARROW_CRITICS)
            scores = [review.score for review in narrow if review.score is not None]
            superseded = any(c in passing and not c.vetoes for c in node.children if votes[c])
            return not node.vetoes, not superseded, votes[node], fmean(scores or [-1])

        best = max(map(favour, passing), default=None)
        return [node for node in passing if favour(node) == best]

    def consult(self, chosen: Node, shortlist: Sequence[Node]) -> bool:
        """Starts the reviews that are still due before `chosen` is accepted, if there are any."""
        if not self.at_hand:
            return False
        due = []
        reviews = {node for node, critic in self._asked if critic is Critic.REVIEW}
        if not self.votes()[chosen] and len(reviews) < _MOST_REVIEWS and not self._vetoed():
            due.append((chosen, Critic.REVIEW))
        if self._critics and len(self._vetoed()) < _MOST_VETOED:
            compared = list(dict.fromkeys([chosen, *shortlist]))[:_MOST_COMPARED]
            due += [(node, critic) for node in compared for critic in _NARROW_CRITICS]
        return sum(self.start(node, critic) for node, critic in due) > 0

    def doubts(self, node: Node) -> list[str]:
        if node.vetoes:
            return [
                f"The model's {veto.critic} vetoed this patch, and nothing better was found: "
                f"{one_line(veto.text, 400)}"
                for veto in node.vetoes
            ]
        if (vetoed := self._vetoed()) and not self.votes()[node]:
            reason = one_line(vetoed[0].vetoes[0].text, 400)
            return [f"The model vetoed a rival (#{vetoed[0].id}), which passes too: {reason}"]
        return []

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

        def work(cancel: Cancel) -> Opinion:
            examine = partial(self._tree.examine, cancel=cancel)
            request = Request(None, node, examine, cancel, seconds_left, earlier_calls=earlier)
            return reviewer.review(request, critic)

        self._inbox.start(REVIEWING, node.id, work, partial(self._ended, reviewer, node, critic))
        return True

    def _with_patience(self) -> Callable[[], float]:
        end = self._recorder.seconds + _PATIENCE_SECONDS
        return lambda: min(self._seconds_left(), end - self._recorder.seconds)

    def _vetoed(self) -> list[Node]:
        return [node for node in self._state.live.values() if node.passing and node.vetoes]

    def _ended(
        self, reviewer: Reviewer, node: Node, critic: Critic, result: Opinion | Exception
    ) -> None:
        if isinstance(result, Opinion):
            if (better := result.improvement) and not node.pruned_by:
                self._tree.add(node, reviewer.name, better, self._tree.state_of(better))
            self._recorder.emit(result.review)
            if result.review.malformed:
                self._recorder.emit(Noted(f"The {critic} of #{node.id}: {result.review.text}"))
        elif isinstance(result, Stop) and result.reason not in _NOT_THE_MODELS_LOSS:
            self._tree.retire(reviewer.name, result)
        elif isinstance(result, Stop) and result.reason is StopReason.TIME_BUDGET:
            if critic is not Critic.FEEDBACK:
                late = f"The model's {critic} of #{node.id} did not come in time."
                self._recorder.emit(Noted(late, warning=True))
        elif isinstance(result, Cancelled):
            self._asked.discard((node, critic))
        else:
            raise result


_NOT_THE_MODELS_LOSS = (StopReason.TEST_OUTDATED, StopReason.TIME_BUDGET)
