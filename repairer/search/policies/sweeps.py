"""Breadth-first, depth-first and beam search: sweeps of the tree in a fixed order.

A node is never used up, since a proposer can always be asked again. So a sweep expands each node
once, and when it reaches the end the next sweep starts from the root.
"""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from repairer.propose.protocol import Proposer
from repairer.record.nodes import Node
from repairer.record.state import RunState
from repairer.search.policies.protocol import (
    NodeChoice,
    Strategy,
    merit,
    unimproved_expansions,
    value,
)

_Place = tuple[Any, ...]


@dataclass(frozen=True)
class _Sweep(Strategy):
    branching: int

    @abstractmethod
    def place(self, node: Node) -> _Place:
        """Where the node comes in a sweep."""

    def choose(self, frontier: Sequence[Node], proposer: Proposer, state: RunState) -> NodeChoice:
        ahead = frontier
        if earlier := state.expansions_by(proposer.name):
            reached = self.place(state.nodes[earlier[-1].started.node])
            ahead = [node for node in frontier if self.place(node) > reached]
        node = min(ahead or frontier, key=self.place)
        turn = "next in the sweep" if ahead else "a new sweep"
        reason = f"{turn}: depth {node.depth}, score {value(node, state):.2f}"
        return NodeChoice(node, reason, self.branching)


class BreadthFirst(_Sweep):
    def place(self, node: Node) -> _Place:
        return node.depth, _among_peers(node)


class DepthFirst(_Sweep):
    def place(self, node: Node) -> _Place:
        return tuple(map(_among_peers, node.lineage()))


@dataclass(frozen=True)
class Beam(BreadthFirst):
    width: int

    def prune(
        self, frontier: Sequence[Node], proposer: Proposer, state: RunState
    ) -> Iterator[tuple[Node, str]]:
        def rank(node: Node) -> _Place:
            # An equal from an earlier sweep has had its chance.
            better_first, *rest = _among_peers(node)
            return better_first, unimproved_expansions(node, proposer), *rest

        nodes_by_depth = defaultdict(list)
        for node in frontier:
            nodes_by_depth[node.depth].append(node)
        for level in nodes_by_depth.values():
            for node in sorted(level, key=rank)[self.width :]:
                yield node, f"outside the beam of {self.width}"


def _among_peers(node: Node) -> _Place:
    """The best score first, then the proposer's own order: ids follow which reply came first."""
    proposed = node.proposed
    return [-part for part in merit(node)], proposed.expansion or 0, -proposed.prior, node.id
