"""Withholds passing edits that are unlikely to be right, and ends the search for more of them."""

from collections.abc import Iterable
from dataclasses import dataclass

from repairer.record import events
from repairer.record.log import Recorder
from repairer.record.state import Expansion, Node
from repairer.search.stopping import Estimate, SearchBudget

# Most right template patches come within a few hundred candidates. The search goes further only
# while that is quick.
_USUAL_CANDIDATES = 500
_MAX_CANDIDATES = 4000
_MAX_SECONDS = 60


@dataclass(frozen=True)
class ProbabilityFilter:
    """How likely a patch must be, to be offered. The default offers every patch that passes."""

    estimate: Estimate = lambda node: None
    minimum: float = 0.0

    def is_too_low(self, probability: float | None) -> bool:
        return probability is not None and probability < self.minimum

    def withhold(self, nodes: Iterable[Node], recorder: Recorder) -> None:
        """Record as a clue each of these passing nodes that is too unlikely."""
        for node in nodes:
            probability = self.estimate(node)
            if probability is not None and probability < self.minimum:
                recorder.emit(events.NodeWithheld(node.id, round(probability, 3)))

    def is_hopeless(self, expansion: Expansion, budget: SearchBudget) -> bool:
        """Return whether the node's children after this expansion's are unlikely to be right.

        Children come in order of likelihood, so that is so if none of these would be offered.
        """
        if not self.minimum or not expansion.children:
            return False
        tested = budget.limits.candidates - budget.candidates_left()
        most = _MAX_CANDIDATES if budget.seconds_spent() < _MAX_SECONDS else _USUAL_CANDIDATES
        return all(
            probability is not None and (probability < self.minimum or tested >= most)
            for probability in map(self.estimate, expansion.children)
        )
