"""What a proposer does next: the user's hints first, and then what the policy says."""

from collections.abc import Iterator

from repairer.propose.protocol import Proposer
from repairer.record.state import Expansion, Node
from repairer.search.strategies import BestFirst, Move, Strategy, drafts
from repairer.search.tree import Tree


class Choosing:
    def __init__(self, tree: Tree, strategy: Strategy) -> None:
        self._tree, self._state, self._strategy = tree, tree.state, strategy
        assert self._state.budget
        self._max_depth = self._state.budget.depth
        self.hinted = [node for node in self._state.nodes.values() if node.hint]

    def move(self, proposer: Proposer) -> Move:
        strategy = BestFirst() if proposer.free and self._strategy.needs_model else self._strategy
        frontier = [node for node in self._bases(proposer) if self._is_open(node, proposer)]
        for node, rule in list(strategy.prune(frontier, proposer, self._state)):
            self._tree.prune(node, rule)
        frontier = [node for node in frontier if not node.pruned_by]
        return strategy.choose(frontier, proposer, self._state) if frontier else None

    def next_hint(self) -> tuple[Node, Node] | None:
        """A node with a hint, and the nearest node to it that can be expanded."""
        self.hinted = [node for node in self.hinted if node.hint]
        for hinted in self.hinted:
            node = self._state.first_of(hinted)
            if node.testing or node.id in self._state.waiting:
                continue  # A revision needs its critique.
            while node.parent and (node.validation is None or node.depth >= self._max_depth):
                node = node.parent
            return hinted, node
        return None

    def _bases(self, proposer: Proposer) -> Iterator[Node]:
        """What it may build on. A near miss often only fits a test: to the model it is a hint."""
        live = self._state.live.values()
        if proposer.free:
            return (node for node in live if not node.parent or _clean_gain(node))
        written = set(map(self._state.first_of, drafts(proposer, self._state)))
        return (node for node in live if not node.parent or node in written)

    def _is_open(self, node: Node, proposer: Proposer) -> bool:
        if node.passing or node.depth >= self._max_depth:
            return False
        last = _last_expansion(node, proposer)
        return not (last and last.ended and last.ended.exhausted)


def _last_expansion(node: Node, proposer: Proposer) -> Expansion | None:
    return next((e for e in reversed(node.expansions) if e.started.proposer == proposer.name), None)


def _clean_gain(node: Node) -> bool:
    """A template cannot read a critique, so it builds only on what is better and breaks nothing."""
    return node.improved and node.score is not None and not node.score.regressions
