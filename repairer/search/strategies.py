"""The search strategies, which choose the node to expand next, and their protocol."""

import math
import random
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, ClassVar

from repairer.propose.protocol import FeedbackLevel, Proposer, ReviewKind
from repairer.record.events import ROOT, NodeReviewed, PruneRule, Score
from repairer.record.state import Node, RunState
from repairer.search.stopping import DeadEnd, nothing_new
from repairer.settings.model import Settings, StrategyName
from repairer.stops import Stop, StopReason
from repairer.text import count

# Best-first's penalty for each doubling of a node's wasted expansions. A patch that fixes half of
# the targets then gets twice the root's effort, so a new draft is never out of reach.
_PENALTY = 0.5
# A failed attempt is worth one revision before a fresh draft, but not two.
_FAILED_REVISION_WEIGHT = 0.6

_THOMPSON_WEIGHT = 20  # How many observations a score is worth. REx calls it C.

_SELF_REFINE_ROUNDS = 4
_USE_REFINE = "use --strategy refine, which shows the model what the tests say"

_SWEEP_BRANCHING = 3  # With one child for a node, every sweep would be the same chain.

_Place = tuple[Any, ...]  # A sort key.


@dataclass(frozen=True)
class NodeChoice:
    """Expand this node next, aiming for `width` children."""

    node: Node
    reason: str  # Stored in the event log.
    width: int = 1


@dataclass(frozen=True)
class RequestFeedback:
    """Have a critic read this node before the next choice."""

    node: Node


Move = NodeChoice | RequestFeedback | DeadEnd | Stop | None
"""A DeadEnd or a Stop disables the proposer. None means that there is nothing to do at present."""


class Strategy(ABC):
    """Chooses nodes to expand. It has no state of its own, so a resumed run continues alike."""

    needs_model: ClassVar[bool] = False  # If so, proposers that read no feedback use best-first.
    feedback_level: ClassVar[FeedbackLevel] = FeedbackLevel.INFORMED

    @abstractmethod
    def choose(self, frontier: Sequence[Node], proposer: Proposer, state: RunState) -> Move:
        """Return the proposer's next move.

        The frontier is not empty. If the proposer reads feedback, its patches are all validated.
        """

    def prune(
        self, frontier: Sequence[Node], proposer: Proposer, state: RunState
    ) -> Iterator[tuple[Node, str]]:
        """Yield the nodes to prune before the next choice, each with its `PruneRule`."""
        return iter(())


def unimproved_expansions(node: Node, proposer: Proposer) -> int:
    """Count the proposer's expansions of the node that gave no better child."""
    return sum(e.started.proposer == proposer.name and e.unimproved for e in node.expansions)


def score_fraction(node: Node, state: RunState) -> float:
    """Return the node's score as a number in [0, 1]."""
    return (node.score or Score()).fraction(len(state.targets))


def score_key(node: Node) -> tuple[int, ...]:
    """Return the node's `Score.gain_key`. A patch that was refused untested ranks last."""
    return node.score.gain_key if node.score else (-1,)


def drafts(proposer: Proposer, state: RunState) -> list[Node]:
    """Return the proposer's candidates in order, duplicates included."""
    return [child for each in state.expansions_by(proposer.name) for child in each.children]


@dataclass(frozen=True)
class BestFirst(Strategy):
    """Expands the node with the best score, less a penalty for its wasted expansions."""

    branching: int = 1

    def choose(self, frontier: Sequence[Node], proposer: Proposer, state: RunState) -> NodeChoice:
        wasted = {node: unimproved_expansions(node, proposer) for node in frontier}
        # Nodes with the same outcome are penalised together. Otherwise each of many equivalent
        # nodes would be expanded in turn before any node with a lower score.
        wasted_by_outcome: Counter[object] = Counter()
        for node in frontier:
            wasted_by_outcome[_outcome_key(node)] += wasted[node]

        def priority(node: Node) -> tuple[float, float]:
            penalty = _PENALTY * math.log2(1 + wasted_by_outcome[_outcome_key(node)])
            prior = node.proposed.prior if proposer.traits.screened and node.parent else 1
            freshness = prior / (
                1 + wasted[node] + _FAILED_REVISION_WEIGHT * _revisions_without_gain(node)
            )
            return score_fraction(node, state) - penalty, freshness

        best = max(frontier, key=priority)
        reason = (
            f"best of {len(frontier)}: score {score_fraction(best, state):.2f}, "
            f"{wasted[best]} without improvement"
        )
        return NodeChoice(best, reason, self.branching)


def _outcome_key(node: Node) -> object:
    """Return a key that is equal for nodes that achieve the same."""
    score = node.score or Score()
    fixed = node.validation.fixed if node.validation else ()
    return fixed, bool(score.progress), bool(fixed and score.regressions)


def _revisions_without_gain(node: Node) -> int:
    """Count the revisions in a row that led here without an improvement."""
    return sum(1 for _ in takewhile(lambda n: not n.improved, reversed(node.lineage()[1:])))


@dataclass(frozen=True)
class _Sweep(Strategy):
    """Sweeps the tree in a fixed order.

    A node is never used up, since a proposer can always be asked again. So a sweep expands each
    node once, and when it reaches the end, the next sweep starts from the root.
    """

    branching: int

    @abstractmethod
    def place(self, node: Node) -> _Place:
        """Return the node's position in a sweep."""

    def choose(self, frontier: Sequence[Node], proposer: Proposer, state: RunState) -> NodeChoice:
        ahead = frontier
        if earlier := state.expansions_by(proposer.name):
            reached = self.place(state.nodes[earlier[-1].started.node])
            ahead = [node for node in frontier if self.place(node) > reached]
        node = min(ahead or frontier, key=self.place)
        turn = "next in the sweep" if ahead else "a new sweep"
        reason = f"{turn}: depth {node.depth}, score {score_fraction(node, state):.2f}"
        return NodeChoice(node, reason, self.branching)


class BreadthFirst(_Sweep):
    """Expands every node at one depth before any at the next."""

    def place(self, node: Node) -> _Place:
        return node.depth, _among_peers(node)


class DepthFirst(_Sweep):
    """Follows the best child down to the depth limit, then backtracks."""

    def place(self, node: Node) -> _Place:
        return tuple(map(_among_peers, node.lineage()))


@dataclass(frozen=True)
class Beam(BreadthFirst):
    """Breadth-first search that keeps only the best `width` nodes at each depth."""

    width: int

    def prune(
        self, frontier: Sequence[Node], proposer: Proposer, state: RunState
    ) -> Iterator[tuple[Node, str]]:
        def rank(node: Node) -> _Place:
            # Among equal scores, a node that was expanded in vain comes last.
            better_first, *rest = _among_peers(node)
            return better_first, unimproved_expansions(node, proposer), *rest

        nodes_by_depth = defaultdict(list)
        for node in frontier:
            nodes_by_depth[node.depth].append(node)
        for level in nodes_by_depth.values():
            for node in sorted(level, key=rank)[self.width :]:
                yield node, f"{PruneRule.OUTSIDE_BEAM} of {self.width}"


def _among_peers(node: Node) -> _Place:
    """Sort by score, then in the proposer's own order, since ids depend on timing."""
    proposed = node.proposed
    return [-part for part in score_key(node)], proposed.expansion or 0, -proposed.prior, node.id


@dataclass(frozen=True)
class Thompson(Strategy):
    """Thompson sampling as in REx: each node is a bandit's arm, with its score as the prior."""

    seed: int
    branching: int = 1

    def choose(self, frontier: Sequence[Node], proposer: Proposer, state: RunState) -> NodeChoice:
        turn = len(state.expansions_by(proposer.name))

        def shape(node: Node) -> tuple[float, float]:
            score = score_fraction(node, state)
            alpha = 1 + _THOMPSON_WEIGHT * score
            beta = 1 + _THOMPSON_WEIGHT * (1 - score) + unimproved_expansions(node, proposer)
            return alpha, beta

        def draw(node: Node) -> float:
            # Seeded by the code, not the id, so that neither timing nor resuming changes a draw.
            rng = random.Random(f"{self.seed} {proposer.name} {turn} {node.proposed.dedup_key}")
            return rng.betavariate(*shape(node))

        best = max(frontier, key=draw)
        alpha, beta = shape(best)
        reason = f"drew {draw(best):.2f} from Beta({alpha:g}, {beta:g}), best of {len(frontier)}"
        return NodeChoice(best, reason, self.branching)


class Refine(Strategy):
    """One chain of revisions from the verifier's critique, always from its best patch."""

    needs_model = True

    def choose(
        self, frontier: Sequence[Node], proposer: Proposer, state: RunState
    ) -> NodeChoice | None:
        tip = _tip(proposer, state)
        if tip not in frontier:
            return None
        if tip.parent is None:
            return NodeChoice(tip, "the first draft")
        return NodeChoice(tip, f"the best of the chain: score {score_fraction(tip, state):.2f}")

    def prune(
        self, frontier: Sequence[Node], proposer: Proposer, state: RunState
    ) -> Iterator[tuple[Node, str]]:
        tip = _tip(proposer, state)
        for node in drafts(proposer, state):
            if node.id > tip.id and node in frontier:
                yield node, PruneRule.WORSE_REVISION


def _tip(proposer: Proposer, state: RunState) -> Node:
    """Return the best failing draft. Among equals it is the latest, with the newest critique."""
    chain = [
        node
        for node in drafts(proposer, state)
        if node.validation and not node.passing and node.pruned_by != PruneRule.USER
    ]
    return max(reversed(chain), key=score_key, default=state.nodes[ROOT])


@dataclass(frozen=True)
class SelfRefine(Strategy):
    """Self-Refine: the model criticises and revises its own draft, and sees no test results."""

    min_delta: float

    needs_model = True
    feedback_level = FeedbackLevel.BLIND

    def choose(self, frontier: Sequence[Node], proposer: Proposer, state: RunState) -> Move:
        chain = drafts(proposer, state)
        last = chain[-1] if chain else state.nodes[ROOT]
        if last.proposed.duplicate_of is not None:
            return nothing_new(state.expansions_by(proposer.name)[-1:])
        # Edits that did not apply left nothing to read, and the reason is feedback enough.
        unapplied_edit = last.critique is not None and last.critique.source == "patch"
        if chain and not unapplied_edit and not _feedback(last):
            return RequestFeedback(last)
        if stop := self._end(chain):
            return stop
        reason = f"round {len(chain)} of {_SELF_REFINE_ROUNDS}" if chain else "the first draft"
        return NodeChoice(last, reason) if last in frontier else None

    def _end(self, chain: Sequence[Node]) -> Stop | None:
        latest = _feedback(chain[-1]) if chain else None
        if latest and latest.stop:
            message = f"The critic finds nothing to change, but no draft passes; {_USE_REFINE}."
            return Stop(StopReason.CRITIC_STOP, message)
        points = [100 * f.score for f in map(_feedback, chain) if f and f.score is not None]
        if len(points) > 1 and (gain := round(points[-1] - points[-2], 6)) < self.min_delta:
            message = f"The critic's score changed by {gain:+g}, under --min-delta; {_USE_REFINE}."
            return Stop(StopReason.NO_IMPROVEMENT, message)
        if len(chain) > _SELF_REFINE_ROUNDS:
            message = f"No draft passed in {_SELF_REFINE_ROUNDS} rounds; {_USE_REFINE}."
            return Stop(StopReason.NO_IMPROVEMENT, message)
        return None


def _feedback(node: Node) -> NodeReviewed | None:
    return next((review for review in node.reviews if review.critic == ReviewKind.FEEDBACK), None)


@dataclass(frozen=True)
class Drafts(Strategy):
    """Independent drafts with no revision: one for `one-pass`, and several for `vote`.

    The votes are counted by `ReviewResults.shortlist`, as they are under every strategy.
    """

    number: int

    needs_model = True
    feedback_level = FeedbackLevel.INDEPENDENT

    def choose(self, frontier: Sequence[Node], proposer: Proposer, state: RunState) -> Move:
        root = state.nodes[ROOT]
        wanted = count(self.number, "draft")
        if root not in frontier:
            return None
        made = state.expansions_by(proposer.name)
        if not made:
            return NodeChoice(root, wanted, self.number)
        gained = not all(expansion.unimproved for expansion in made)
        reason = StopReason.FRONTIER_EMPTY if gained else StopReason.NO_IMPROVEMENT
        message = f"No patch passed in {wanted}; use --strategy best-first, which revises them."
        return nothing_new(made) or Stop(reason, message)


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
