"""Self-Refine: the model criticises and revises its own draft, and sees no test's result."""

from collections.abc import Sequence
from dataclasses import dataclass

from repairer.propose.protocol import Critic, Proposer, Style
from repairer.record.events import ROOT, NodeReviewed
from repairer.record.nodes import Node
from repairer.record.state import RunState
from repairer.search.policies.protocol import Feedback, Move, NodeChoice, Strategy, drafts
from repairer.search.stalls import nothing_new
from repairer.stops import Stop, StopReason

_ROUNDS = 4
_ADVICE = "use --strategy refine, which shows the model what the tests say"


@dataclass(frozen=True)
class SelfRefine(Strategy):
    min_delta: float

    needs_model = True
    style = Style.BLIND

    def choose(self, frontier: Sequence[Node], proposer: Proposer, state: RunState) -> Move:
        line = drafts(proposer, state)
        last = line[-1] if line else state.nodes[ROOT]
        if last.proposed.duplicate_of is not None:
            return nothing_new(state.expansions_by(proposer.name)[-1:])
        # Edits that did not apply left nothing to read, and the reason is feedback enough.
        unapplied_edit = last.critique is not None and last.critique.source == "patch"
        if line and not unapplied_edit and not _feedback(last):
            return Feedback(last)
        reason = f"round {len(line)} of {_ROUNDS}" if line else "the first draft"
        return self._end(line) or (NodeChoice(last, reason) if last in frontier else None)

    def _end(self, line: Sequence[Node]) -> Stop | None:
        latest = _feedback(line[-1]) if line else None
        if latest and latest.stop:
            message = f"The critic is content, but the verifier accepts no draft; {_ADVICE}."
            return Stop(StopReason.CRITIC_STOP, message)
        points = [100 * f.score for f in map(_feedback, line) if f and f.score is not None]
        if len(points) > 1 and (gain := round(points[-1] - points[-2], 6)) < self.min_delta:
            message = f"The critic's score changed by {gain:+g}, under --min-delta; {_ADVICE}."
            return Stop(StopReason.NO_IMPROVEMENT, message)
        if len(line) > _ROUNDS:
            message = f"No draft passed in {_ROUNDS} rounds; {_ADVICE}."
            return Stop(StopReason.NO_IMPROVEMENT, message)
        return None


def _feedback(node: Node) -> NodeReviewed | None:
    return next((review for review in node.reviews if review.critic == Critic.FEEDBACK), None)
