"""The search strategies, which choose the node to expand next, and their protocol."""

import math
import random
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, ClassVar

from repairer.propose.protocol import Critic, Proposer, Style
from repairer.record.events import ROOT, NodeReviewed, Score
from repairer.record.state import Node, RunState
from repairer.search.stalls import nothing_new
from repairer.search.tree import USER
from repairer.settings.model import Settings, StrategyName
from repairer.stops import Stop, StopReason
from repairer.text import count

# For each doubling of the wasted effort. A patch that fixes half of the targets then gets twice
# the root's effort: most of it, yet a fresh draft is never out of reach.
_PENALTY = 0.5
# A failed attempt is worth one revision before a fresh draft, but not two.
_STALE_STEP = 0.6

_Place = tuple[Any, ...]

_C = 20  # How many observations a score is worth.

_ROUNDS = 4
_ADVICE = "use --strategy refine, which shows the model what the tests say"

_SWEEP_BRANCHING = 3  # With one child for a node, every sweep would be the same chain.


# What the engine asks of a strategy.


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


# Expand the best score, less a penalty for the expansions that it has already wasted.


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


# Breadth-first, depth-first and beam search: sweeps of the tree in a fixed order.
#
# A node is never used up, since a proposer can always be asked again. So a sweep expands each node
# once, and when it reaches the end the next sweep starts from the root.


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


# REx: Thompson sampling, with each node as an arm whose prior is its score.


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
            dice = random.Random(f"{self.seed} {proposer.name} {turn} {node.proposed.ast_hash}")
            return dice.betavariate(*shape(node))

        best = max(frontier, key=draw)
        alpha, beta = shape(best)
        reason = f"drew {draw(best):.2f} from Beta({alpha:g}, {beta:g}), best of {len(frontier)}"
        return NodeChoice(best, reason, self.branching)


# One line of revisions from the verifier's critique, which falls back to its best patch.


class Refine(Strategy):
    needs_model = True

    def choose(
        self, frontier: Sequence[Node], proposer: Proposer, state: RunState
    ) -> NodeChoice | None:
        tip = _tip(proposer, state)
        reason = f"the best of the line: score {value(tip, state):.2f}"
        return (
            NodeChoice(tip, reason if tip.parent else "the first draft")
            if tip in frontier
            else None
        )

    def prune(
        self, frontier: Sequence[Node], proposer: Proposer, state: RunState
    ) -> Iterator[tuple[Node, str]]:
        tip = _tip(proposer, state)
        for node in drafts(proposer, state):
            if node.id > tip.id and node in frontier:
                yield node, "worse than the patch that it revised"


def _tip(proposer: Proposer, state: RunState) -> Node:
    """Of equals the latest, whose critique is the newest."""
    line = [
        node
        for node in drafts(proposer, state)
        if node.validation and not node.passing and node.pruned_by != USER
    ]
    return max(reversed(line), key=merit, default=state.nodes[ROOT])


# Self-Refine: the model criticises and revises its own draft, and sees no test's result.


@dataclass(frozen=True)
class SelfRefine(Strategy):
    min_delta: float

    needs_model = True
    style = Style.BLIND

    def choose(self, frontier: Sequence[Node], proposer: Proposer, state: RunState) -> Move:
        line = drafts(proposer, state)
        last = line[-1] if line else state.nodes[ROOT]
        if last.proposed.duplicate_of is not None:
            return nothing_new(state.expansions_by(proposer.name)[-1:])
        # Edits that did not apply left nothing to read, and the reason is feedback enough.
        unapplied_edit = last.critique is not None and last.critique.source == "patch"
        if line and not unapplied_edit and not _feedback(last):
            return Feedback(last)
        reason = f"round {len(line)} of {_ROUNDS}" if line else "the first draft"
        return self._end(line) or (NodeChoice(last, reason) if last in frontier else None)

    def _end(self, line: Sequence[Node]) -> Stop | None:
        latest = _feedback(line[-1]) if line else None
        if latest and latest.stop:
            message = f"The critic is content, but the verifier accepts no draft; {_ADVICE}."
            return Stop(StopReason.CRITIC_STOP, message)
        points = [100 * f.score for f in map(_feedback, line) if f and f.score is not None]
        if len(points) > 1 and (gain := round(points[-1] - points[-2], 6)) < self.min_delta:
            message = f"The critic's score changed by {gain:+g}, under --min-delta; {_ADVICE}."
            return Stop(StopReason.NO_IMPROVEMENT, message)
        if len(line) > _ROUNDS:
            message = f"No draft passed in {_ROUNDS} rounds; {_ADVICE}."
            return Stop(StopReason.NO_IMPROVEMENT, message)
        return None


def _feedback(node: Node) -> NodeReviewed | None:
    return next((review for review in node.reviews if review.critic == Critic.FEEDBACK), None)


# Independent drafts with no revision: one for `one-pass`, and several for `vote`.
#
# The count is not made here: under every strategy, the passing code that the model wrote most often
# is preferred (see `Opinions.shortlist`).


@dataclass(frozen=True)
class Drafts(Strategy):
    number: int

    needs_model = True
    style = Style.INDEPENDENT

    def choose(self, frontier: Sequence[Node], proposer: Proposer, state: RunState) -> Move:
        root, wanted = state.nodes[ROOT], count(self.number, "draft")
        if root not in frontier:
            return None
        made = state.expansions_by(proposer.name)
        if not made:
            return NodeChoice(root, wanted, self.number)
        gained = not all(expansion.unimproved for expansion in made)
        reason = StopReason.FRONTIER_EMPTY if gained else StopReason.NO_IMPROVEMENT
        message = f"No patch passed in {wanted}; use --strategy best-first, which revises them."
        return nothing_new(made) or Stop(reason, message)


# The strategies by name.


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
