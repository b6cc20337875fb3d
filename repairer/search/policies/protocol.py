"""What the engine asks of a strategy."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from repairer.propose.protocol import Proposer, Style
from repairer.record.nodes import Node
from repairer.record.state import RunState
from repairer.record.verdict import Score
from repairer.stops import Stop


@dataclass(frozen=True)
class NodeChoice:
    node: Node
    reason: str  # Goes in the record.
    width: int = 1


@dataclass(frozen=True)
class Feedback:
    """Have a critic read this node before the next choice."""

    node: Node


Move = NodeChoice | Feedback | Stop | None
"""A Stop retires the proposer. None means that there is nothing to do at present."""


class Strategy(ABC):
    """It keeps nothing of its own: all that it needs is in the state, which a resumption has."""

    needs_model: ClassVar[bool] = False  # Then it steers the model alone.
    style: ClassVar[Style] = Style.INFORMED

    @abstractmethod
    def choose(self, frontier: Sequence[Node], proposer: Proposer, state: RunState) -> Move:
        """From a frontier that is not empty. A paid proposer's earlier patches are all judged."""

    def prune(
        self, frontier: Sequence[Node], proposer: Proposer, state: RunState
    ) -> Iterator[tuple[Node, str]]:
        """The nodes to drop before the next choice, each with the rule that drops it."""
        return iter(())


def unimproved_expansions(node: Node, proposer: Proposer) -> int:
    return sum(e.started.proposer == proposer.name and e.unimproved for e in node.expansions)


def value(node: Node, state: RunState) -> float:
    return (node.score or Score()).fraction(len(state.targets))


def merit(node: Node) -> tuple[int, ...]:
    """The score without the size. A patch that was refused untested ranks below all others."""
    return node.score.key[:-1] if node.score else (-1,)


def drafts(proposer: Proposer, state: RunState) -> list[Node]:
    return [child for each in state.expansions_by(proposer.name) for child in each.children]
