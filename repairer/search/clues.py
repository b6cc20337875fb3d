"""Withholds passing edits that are unlikely to be right, and ends the search for more of them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from repairer.record import events
from repairer.record.log import Recorder
from repairer.record.state import Expansion, Node


@dataclass(frozen=True)
class ProbabilityFilter:
    """How likely a patch must be, to be offered. The default offers every patch that passes."""

    # The chance that a node's patch is right if it passes, or None if there is no estimate.
    estimate: Callable[[Node], float | None] = lambda node: None
    minimum: float = 0.0

    def is_too_low(self, probability: float | None) -> bool:
        return probability is not None and probability < self.minimum

    def withhold(self, nodes: Iterable[Node], recorder: Recorder) -> None:
        """Record as a clue each of these passing nodes that is too unlikely."""
        for node in nodes:
            probability = self.estimate(node)
            if probability is not None and probability < self.minimum:
                recorder.emit(events.NodeWithheld(node.id, round(probability, 3)))

    def is_hopeless(self, expansion: Expansion) -> bool:
        """Return whether no child would be offered even if it passed.

        Children come in order of likelihood, so the same is then expected of the later ones.
        """
        children = expansion.children
        return bool(children) and all(self.is_too_low(self.estimate(each)) for each in children)
