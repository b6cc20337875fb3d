"""What the model's own patches and its reviews do to the choice among passing nodes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean

from repairer.propose.protocol import Critic
from repairer.record.state import Node, RunState
from repairer.text import one_line

NARROW_CRITICS = (Critic.ROOT_CAUSE, Critic.OVERFITTING)
MOST_VETOED = 3  # A critic that refuses so many will refuse the next as well.

_REASON_CHARS = 400


class ReviewResults:
    def __init__(self, state: RunState, model: str | None) -> None:
        """`model` is the proposer's name, if the run has one."""
        self._state, self._model = state, model

    def votes(self) -> Counter[Node]:
        """How often the model has written each node's code, whoever had it first."""
        if self._model is None:
            return Counter()
        state = self._state
        written = [child for each in state.expansions_by(self._model) for child in each.children]
        written += [child for node in state.live.values() for child in self._offered_for(node)]
        return Counter(map(state.first_of, written))

    def vetoed(self) -> list[Node]:
        return [node for node in self._state.live.values() if node.passing and node.vetoes]

    def endorses_any(self, nodes: Sequence[Node]) -> bool:
        """Whether the model wrote one of them, or approved it."""
        votes = self.votes()
        return any(votes[node] or self._approved(node) for node in nodes)

    def standing(self, passing: Sequence[Node]) -> Sequence[Node]:
        """Those worth stopping for. A veto shows that passing is not enough for a blind edit."""
        if not 0 < len(self.vetoed()) < MOST_VETOED:
            return passing
        votes = self.votes()
        return [node for node in passing if votes[node] and not node.vetoes]

    def shortlist(self, passing: Sequence[Node]) -> list[Node]:
        """Those with the most favour: no veto, no passing revision, votes, the critics' scores."""
        votes = self.votes()

        def favour(node: Node) -> tuple[bool, bool, int, float]:
            narrow = (review for review in node.reviews if review.critic in NARROW_CRITICS)
            scores = [review.score for review in narrow if review.score is not None]
            superseded = any(c in passing and not c.vetoes for c in node.children if votes[c])
            return not node.vetoes, not superseded, votes[node], fmean(scores or [-1])

        best = max(map(favour, passing), default=None)
        return [node for node in passing if favour(node) == best]

    def warnings(self, node: Node) -> Iterator[str]:
        """All that the model has said against a patch that is accepted none the less."""
        for veto in node.vetoes:
            reason = one_line(veto.text, _REASON_CHARS)
            critic = veto.critic if veto.critic == Critic.REVIEW else f"{veto.critic} critic"
            yield f"The model's {critic} vetoed this patch, and nothing better was found: {reason}"
        if (vetoed := self.vetoed()) and not node.vetoes and not self.votes()[node]:
            reason = one_line(vetoed[0].vetoes[0].text, _REASON_CHARS)
            yield f"The model vetoed a rival (#{vetoed[0].id}), which passes too: {reason}"
        for other in self._offered_for(node):
            summary = one_line(other.proposed.summary, _REASON_CHARS)
            yield f"The model preferred a patch (#{other.id}) that was not verified: {summary}"
        number = node.proposed.expansion
        if number is not None and (ended := self._state.expansions[number].ended):
            yield from ended.warnings

    def _approved(self, node: Node) -> bool:
        reviewed = any(r.critic == Critic.REVIEW and not r.malformed for r in node.reviews)
        return reviewed and not node.vetoes and not self._offered_for(node)

    def _offered_for(self, node: Node) -> list[Node]:
        """The review's improvement. One that gives the same code again is only an approval."""
        return [
            child
            for child in (node.children if node.reviews else ())
            if child.proposed.proposer == self._model
            and child.proposed.expansion is None
            and child.proposed.duplicate_of != node.id
        ]
