"""REx: Thompson sampling, with each node as an arm whose prior is its score."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from repairer.propose.protocol import Proposer
from repairer.record.nodes import Node
from repairer.record.state import RunState
from repairer.search.policies.protocol import NodeChoice, Strategy, unimproved_expansions, value

_C = 20  # How many observations a score is worth.


@dataclass(frozen=True)
class Thompson(Strategy):
    seed: int
    branching: int = 1

    def choose(self, frontier: Sequence[Node], proposer: Proposer, state: RunState) -> NodeChoice:
        turn = len(state.expansions_by(proposer.name))

        def shape(node: Node) -> tuple[float, float]:
            score = value(node, state)
            return 1 + _C * score, 1 + _C * (1 - score) + unimproved_expansions(node, proposer)

        def draw(node: Node) -> float:
            # By the code, not the id: then neither timing nor a resumption changes a draw.
            dice = random.Random(f"{self.seed} {proposer.name} {turn} {node.proposed.state}")
            return dice.betavariate(*shape(node))

        best = max(frontier, key=draw)
        alpha, beta = shape(best)
        reason = f"drew {draw(best):.2f} from Beta({alpha:g}, {beta:g}), best of {len(frontier)}"
        return NodeChoice(best, reason, self.branching)
