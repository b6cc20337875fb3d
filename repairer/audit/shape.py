"""The shape of a search's tree: what each depth kept, and how the winner's line was scored."""

from collections import defaultdict

from msgspec import Struct

from repairer.record.nodes import Node, Status
from repairer.record.state import RunState
from repairer.search.minimise import MINIMISER
from repairer.search.policies.protocol import merit, value

_DROPPED = (Status.DUPLICATE, Status.REFUSED, Status.WAITING, Status.TESTING)


class Level(Struct, frozen=True):
    depth: int
    proposed: int
    tested: int
    kept: int
    expanded: int


class Ancestor(Struct, frozen=True):
    node: int
    depth: int
    score: float
    rank: int  # Among the nodes of its depth; equals share the best rank.
    of: int
    low: bool  # It gained nothing, or a rival scored higher: a greedy search would have lost it.


def searched(state: RunState) -> list[Node]:
    """The candidates, without the root and the minimiser's trials."""
    nodes = state.nodes.values()
    return [node for node in nodes if node.parent and node.proposed.proposer != MINIMISER]


def levels(state: RunState) -> list[Level]:
    nodes_by_depth = defaultdict(list)
    for node in searched(state):
        nodes_by_depth[node.depth].append(node)
    return [
        Level(
            depth,
            proposed=len(nodes),
            tested=sum(node.score is not None for node in nodes),
            kept=sum(not node.pruned_by and node.status not in _DROPPED for node in nodes),
            expanded=sum(bool(node.expansions) for node in nodes),
        )
        for depth, nodes in sorted(nodes_by_depth.items())
    ]


def winner(state: RunState) -> Node | None:
    """As it was proposed, before it was minimised."""
    line = state.nodes[state.accepted.node].lineage() if state.accepted else []
    return next((node for node in reversed(line) if node.proposed.proposer != MINIMISER), None)


def ancestors(state: RunState) -> list[Ancestor]:
    found, won = [], winner(state)
    for node in won.lineage()[1:-1] if won else ():
        peers = [peer for peer in searched(state) if peer.depth == node.depth and peer.validation]
        rank = 1 + sum(merit(peer) > merit(node) for peer in peers)
        low = rank > 1 or not node.improved
        found.append(Ancestor(node.id, node.depth, value(node, state), rank, len(peers), low))
    return found
