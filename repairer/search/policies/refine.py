"""One line of revisions from the verifier's critique, which falls back to its best patch."""

from collections.abc import Iterator, Sequence

from repairer.propose.protocol import Proposer
from repairer.record.events import ROOT
from repairer.record.nodes import Node
from repairer.record.state import RunState
from repairer.search.policies.protocol import NodeChoice, Strategy, drafts, merit, value
from repairer.search.tree import USER


class Refine(Strategy):
    needs_model = True

    def choose(
        self, frontier: Sequence[Node], proposer: Proposer, state: RunState
    ) -> NodeChoice | None:
        tip = _tip(proposer, state)
        reason = f"the best of the line: score {value(tip, state):.2f}"
        return (
            NodeChoice(tip, reason if tip.parent else "the first draft")
            if tip in frontier
            else None
        )

    def prune(
        self, frontier: Sequence[Node], proposer: Proposer, state: RunState
    ) -> Iterator[tuple[Node, str]]:
        tip = _tip(proposer, state)
        for node in drafts(proposer, state):
            if node.id > tip.id and node in frontier:
                yield node, "worse than the patch that it revised"


def _tip(proposer: Proposer, state: RunState) -> Node:
    """Of equals the latest, whose critique is the newest."""
    line = [
        node
        for node in drafts(proposer, state)
        if node.validation and not node.passing and node.pruned_by != USER
    ]
    return max(reversed(line), key=merit, default=state.nodes[ROOT])
