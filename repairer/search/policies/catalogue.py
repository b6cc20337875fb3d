"""The strategies by name."""

from collections.abc import Callable

from repairer.search.policies.best_first import BestFirst
from repairer.search.policies.drafts import Drafts
from repairer.search.policies.protocol import Strategy
from repairer.search.policies.refine import Refine
from repairer.search.policies.self_refine import SelfRefine
from repairer.search.policies.sweeps import Beam, BreadthFirst, DepthFirst
from repairer.search.policies.thompson import Thompson
from repairer.settings.model import Settings, StrategyName

_SWEEP_BRANCHING = 3  # With one child for a node, every sweep would be the same chain.

STRATEGY_BY_NAME: dict[StrategyName, Callable[[Settings], Strategy]] = {
    "best-first": lambda s: BestFirst(s.branching or 1),
    "beam": lambda s: Beam(s.branching or _SWEEP_BRANCHING, s.beam_width),
    "breadth-first": lambda s: BreadthFirst(s.branching or _SWEEP_BRANCHING),
    "depth-first": lambda s: DepthFirst(s.branching or _SWEEP_BRANCHING),
    "thompson": lambda s: Thompson(s.seed, s.branching or 1),
    "refine": lambda s: Refine(),
    "self-refine": lambda s: SelfRefine(s.min_delta),
    "vote": lambda s: Drafts(s.votes),
    "one-pass": lambda s: Drafts(1),
}
