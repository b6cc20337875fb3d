"""What the engine asks of a strategy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from repairer.propose.protocol import Proposer
from repairer.record.nodes import Node
from repairer.record.state import RunState


@dataclass(frozen=True)
class Choice:
    node: Node
    reason: str  # Goes in the record.
    width: int = 1


class Policy(Protocol):
    """It keeps nothing of its own: all that it needs is in the state, which a resumption has."""

    def choose(
        self, frontier: Sequence[Node], proposer: Proposer, state: RunState
    ) -> Choice | None:
        """The node to expand next, from a frontier that is not empty."""


def fruitless_expansions(node: Node, proposer: Proposer) -> int:
    return sum(e.started.proposer == proposer.name and e.fruitless for e in node.expansions)
