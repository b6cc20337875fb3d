"""The search tree as a flat list of rows, with dull candidates folded by location."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

from repairer.record.events import ROOT
from repairer.record.nodes import Node, Status
from repairer.record.state import RunState


@dataclass(slots=True, eq=False)
class Fold:
    """The template candidates of one parent and location that led nowhere, or not yet."""

    parent: Node
    location: str
    latest: Node
    members: dict[int, Node] = field(default_factory=dict)
    tally: Counter[Status] | None = None  # Counted only when the row is on screen.

    def counts(self) -> Counter[Status]:
        if self.tally is None:
            self.tally = Counter(node.status for node in self.members.values())
        return self.tally


Row = Node | Fold


@dataclass(slots=True)
class _Branch:
    standing: dict[int, Node] = field(default_factory=dict)
    folds: dict[str, Fold] = field(default_factory=dict)


class Outline:
    """Kept up to date node by node, so that a change costs little however large the tree is."""

    def __init__(self, state: RunState, query: str = "") -> None:
        """With a query, it keeps the nodes that hold every word of it, and their ancestors."""
        self.state = state
        self.rows: list[Row] = []
        self.guides: list[str] = []  # The tree's lines to the left of each row.
        self.best_path: set[Node] = set()
        self.words = query.lower().split()
        self.matches: set[int] = set()
        self._branches: dict[int, _Branch] = {}
        self._toggled: set[Row] = set()
        self._unplaced = dict.fromkeys(state.nodes)
        self._best: Node | None = None
        self._stale = True

    @property
    def behind(self) -> bool:
        return bool(self._unplaced)

    def touch(self, node_ids: Iterable[int]) -> None:
        self._unplaced.update(dict.fromkeys(node_ids))

    def update(self, most: int | None = None) -> None:
        """Places up to `most` of the touched nodes, and brings the rows up to date."""
        for node_id in list(islice(self._unplaced, most)):
            del self._unplaced[node_id]
            if node := self.state.nodes.get(node_id):
                self._place(node)
        if self.state.best is not self._best:
            self._best, self._stale = self.state.best, True
            self.best_path = set(self._best.lineage() if self._best else ())
        if self._stale and (root := self.state.nodes.get(ROOT)):
            self.rows, self.guides, self._stale = [root], [""], False
            self._add_children(root, "")

    def can_open(self, row: Row) -> bool:
        return isinstance(row, Fold) or row.id in self._branches

    def is_open(self, row: Row) -> bool:
        open_at_first = isinstance(row, Node) or bool(self.words)
        return open_at_first != (row in self._toggled)

    def toggle(self, row: Row) -> None:
        if self.can_open(row):
            self._toggled ^= {row}
            self._stale = True
            self.update(0)

    def holder(self, row: Row) -> Row | None:
        """The row that this one is drawn under."""
        if isinstance(row, Node) and row.parent and (branch := self._branches.get(row.parent.id)):
            fold = branch.folds.get(row.proposed.location)
            if fold and row.id in fold.members:
                return fold
        return row.parent

    def reveal(self, row: Row) -> None:
        above = self.holder(row)
        while above:
            if not self.is_open(above):
                self.toggle(above)
            above = self.holder(above)

    def index(self, row: Row | None) -> int:
        """Where the row is, or else the nearest row that hides it."""
        while row:
            try:
                return self.rows.index(row)
            except ValueError:
                row = self.holder(row)
        return 0

    def _place(self, node: Node) -> None:
        wanted = not self.words or self._match(node) or node.id in self._branches
        if (parent := node.parent) is None:
            return
        if (branch := self._branches.get(parent.id)) is None:
            if not wanted:
                return
            branch = self._branches[parent.id] = _Branch()
            self._place(parent)
        folded = wanted and self._is_dull(node)
        self._place_in_fold(node, parent, branch, folded)
        if (wanted and not folded) != (node.id in branch.standing):
            self._stale = True
            if branch.standing.pop(node.id, None) is None:
                branch.standing[node.id] = node

    def _place_in_fold(self, node: Node, parent: Node, branch: _Branch, folded: bool) -> None:
        location = node.proposed.location
        fold = branch.folds.get(location)
        if folded:
            if fold is None:
                fold = branch.folds[location] = Fold(parent, location, node)
            if node.id not in fold.members:
                fold.members[node.id] = node
                self._stale = self._stale or len(fold.members) == 1 or self.is_open(fold)
            fold.latest, fold.tally = node, None
        elif fold and fold.members.pop(node.id, None):
            fold.latest, fold.tally = next(reversed(fold.members.values()), node), None
            self._stale = True

    def _is_dull(self, node: Node) -> bool:
        if not (node.proposed.rule and node.proposed.location) or node.children:
            return False
        if node.id in self.state.live or node is self.state.best or node.selected_because:
            return False
        score = node.score
        return not (score and (score.fixed or score.progress) and node.improved)

    def _match(self, node: Node) -> bool:
        proposed, critique = node.proposed, node.critique
        text = (
            f"#{proposed.node} {node.status} {proposed.proposer} {proposed.rule} "
            f"{proposed.location} {proposed.summary} {' '.join(proposed.patch.paths)} "
            f"{node.pruned_by} {critique.text if critique else ''}"
        ).lower()
        for word in self.words:
            if (f"{word} " if word[0] == "#" else word) not in text:
                self.matches.discard(proposed.node)
                return False
        self.matches.add(proposed.node)
        return True

    def _add_children(self, node: Node, indent: str) -> None:
        branch = self._branches.get(node.id)
        if branch is None or not self.is_open(node):
            return
        # The way to the best node comes first, so that it reads as one unbroken line.
        children: list[Row] = [child for child in self.best_path if child.id in branch.standing]
        children += [c for _, c in sorted(branch.standing.items()) if c not in self.best_path]
        children += [fold for fold in branch.folds.values() if fold.members]
        guide, below = f"{indent}├─", f"{indent}│ "
        for child in children:
            if child is children[-1]:
                guide, below = f"{indent}└─", f"{indent}  "
            self.rows.append(child)
            self.guides.append(guide)
            if isinstance(child, Node):
                if child.children:
                    self._add_children(child, below)
            elif self.is_open(child):
                self.rows += child.members.values()
                self.guides += [f"{below}├─"] * (len(child.members) - 1) + [f"{below}└─"]
