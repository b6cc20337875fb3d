"""Expand the best score, less a penalty for the expansions that it has already wasted."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from repairer.propose.protocol import Proposer
from repairer.record.nodes import Node
from repairer.record.state import RunState
from repairer.record.verdict import Score
from repairer.search.policies.protocol import NodeChoice, Strategy, unimproved_expansions, value

# For each doubling of the wasted effort. A patch that fixes half of the targets then gets twice
# the root's effort: most of it, yet a fresh draft is never out of reach.
_PENALTY = 0.5
# A failed attempt is worth one revision before a fresh draft, but not two.
_STALE_STEP = 0.6


@dataclass(frozen=True)
class BestFirst(Strategy):
    branching: int = 1

    def choose(self, frontier: Sequence[Node], proposer: Proposer, state: RunState) -> NodeChoice:
        wasted = {node: unimproved_expansions(node, proposer) for node in frontier}
        # Nodes with the same gain share their waste, or a crowd of them would starve the rest.
        wasted_by_gain: Counter[object] = Counter()
        for node in frontier:
            wasted_by_gain[_gain(node)] += wasted[node]

        def priority(node: Node) -> tuple[float, float]:
            penalty = _PENALTY * math.log2(1 + wasted_by_gain[_gain(node)])
            belief = node.proposed.prior if proposer.free and node.parent else 1
            freshness = belief / (1 + wasted[node] + _STALE_STEP * _stale(node))
            return value(node, state) - penalty, freshness

        best = max(frontier, key=priority)
        reason = (
            f"best of {len(frontier)}: score {value(best, state):.2f}, {wasted[best]} fruitless"
        )
        return NodeChoice(best, reason, self.branching)


def _gain(node: Node) -> object:
    score = node.score or Score()
    fixed = node.validation.fixed if node.validation else ()
    return fixed, bool(score.progress), bool(fixed and score.regressions)


def _stale(node: Node) -> int:
    """How many revisions in a row led here without a gain."""
    return sum(1 for _ in takewhile(lambda n: not n.improved, reversed(node.lineage()[1:])))
