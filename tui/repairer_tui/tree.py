"""The tree pane: the search tree as a list of rows."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Size
from textual.message import Message

from repairer.record.events import ROOT
from repairer.record.state import Node, RunState, Status
from repairer.text import count, one_line
from repairer_tui.canvas import Canvas
from repairer_tui.text import FRONTIER, LOOK_BY_STATUS, score_text, spread, styled

_ROOM_FOR_STATUS = 100  # From this width, a row names its state as well as showing its glyph.
_HEAVY = {"├─": "┝━", "└─": "┕━"}

_LEGEND = styled(
    (FRONTIER, "info"), (" frontier  ", "muted"), ("━", "path"), (" path to best", "muted")
)


# The search tree as a flat list of rows, with dull candidates folded by location.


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


# The text of the tree's rows.


def row_text(outline: Outline, index: int, width: int) -> Text:
    row, guide = outline.rows[index], outline.guides[index]
    most = width // 6 * 2  # A deep row gives up its indentation before its summary.
    if len(guide) > most:
        guide = f"… {guide[2 - most :]}"
    if isinstance(row, Fold):
        return _fold_text(outline, row, guide, width)
    return _node_text(outline, row, guide, width)


def _node_text(outline: Outline, node: Node, guide: str, width: int) -> Text:
    state, status = outline.state, node.status
    look = LOOK_BY_STATUS[status]
    on_path = node in outline.best_path
    on_frontier = node.id in state.live and not node.passing
    joint = guide[-2:]
    closed = outline.can_open(node) and not outline.is_open(node)
    left = styled(
        (FRONTIER if on_frontier else " ", "info"),
        (f" {guide[:-2]}", "faint"),
        (_HEAVY.get(joint, ""), "path") if on_path else (joint, "faint"),
        (look.glyph, look.style),
        (f" #{node.id} ", "path" if on_path else "muted"),
        (f"▸{len(node.children):,} " if closed else "", "info"),
        (
            one_line(node.proposed.summary, 300),
            "bold" if on_path else "" if node.id in state.live else "muted",
        ),
    )
    score = score_text(node, len(state.targets))
    score.align("right", max(score.cell_len + 1, 7))
    right = styled(
        (" best" if node is state.best and node.parent else "", "path"),
        (f" {status:>9} " if width >= _ROOM_FOR_STATUS else "", look.style),
        (f" {one_line(node.proposed.proposer, 12):<9}", "muted"),
        score,
        " ",
    )
    place = styled((f"  {node.proposed.location.rpartition('/')[2]}", "muted"))
    fits = left.cell_len + place.cell_len + right.cell_len <= width
    if fits and not isinstance(outline.holder(node), Fold):
        left += place
    return spread(left, right, width)


def _fold_text(outline: Outline, fold: Fold, guide: str, width: int) -> Text:
    counts = fold.counts()
    right = styled(
        *[
            (f" {look.glyph} {counts[status]:,} ", look.style)
            for status, look in LOOK_BY_STATUS.items()
            if counts[status]
        ]
    )
    size = f"  {count(len(fold.members), 'candidate')}"
    room = max(12, width - len(guide) - len(size) - right.cell_len - 4)
    # The end of a location tells most: the file's name and the line.
    location = fold.location if len(fold.location) <= room else f"…{fold.location[1 - room :]}"
    left = styled(
        (f"  {guide}", "faint"),
        ("▾ " if outline.is_open(fold) else "▸ ", "info"),
        (location, "warn" if counts[Status.TESTING] else "muted"),
        (size, "muted"),
    )
    return spread(left, right, width)


# The tree pane. It draws only the rows in sight, so its size costs nothing.


class SearchTree(Canvas, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "move(1)"),
        Binding("up,k", "move(-1)"),
        Binding("pagedown", "page(1)"),
        Binding("pageup", "page(-1)"),
        Binding("end,G", "jump(-1)"),
        Binding("home,g", "jump(0)"),
        Binding("right", "open"),
        Binding("left", "close"),
        Binding("enter", "enter"),
    ]

    class Moved(Message):
        """The user moved the cursor."""

    def __init__(self, outline: Outline) -> None:
        super().__init__()
        self.outline = outline
        self._wanted: Row | None = None  # Remembered while a filter or a closed row hides it.
        self._index = 0
        self._fitted = Size()

    @property
    def row(self) -> Row | None:
        return self.outline.rows[self._index] if self._index < len(self.outline.rows) else None

    @property
    def node(self) -> Node | None:
        """The selected node, or the one that stands for the selected fold."""
        row, wanted = self.row, self._wanted
        if not isinstance(row, Fold):
            return row
        return wanted if isinstance(wanted, Node) and wanted.id in row.members else row.latest

    def show(self, outline: Outline, *, following: bool) -> None:
        """Catches up with the outline, and keeps the cursor's row where it is on screen."""
        if outline.state is not self.outline.state:
            self._wanted = None
        elif outline is not self.outline and isinstance(self._wanted, Node):
            outline.reveal(self._wanted)  # What a filter found stays selected without it.
        self.outline = outline
        in_sight = 0 <= self._index - self.scroll_y < self.size.height
        before, self._index = self._index, outline.index(self._wanted)
        self.set_length(len(outline.rows))
        if in_sight and self._index != before:
            if self.scroll_y:
                self.scroll_to_row(self.scroll_y + self._index - before)
            self._keep_in_sight()
        self._label(following)
        self.repaint()

    def select(self, row: Row | None) -> None:
        self._wanted, self._index = row, self.outline.index(row)
        self.set_length(len(self.outline.rows))
        self._keep_in_sight()
        self.repaint()

    def _label(self, following: bool) -> None:
        outline = self.outline
        size = count(len(outline.state.nodes), "node")
        if outline.words:
            size = f"{len(outline.matches):,} of {size} match “{' '.join(outline.words)}”"
            size += "…" if outline.behind else ""
        doing = " · following" if following else ""
        self.label(styled(("Tree", "heading"), (f" {size}", "muted"), (doing, "warn")), _LEGEND)

    def _keep_in_sight(self) -> None:
        if height := self.size.height:
            margin = min(2, (height - 1) // 3)
            lowest, highest = self._index + margin - height + 1, self._index - margin
            self.scroll_to_row(max(lowest, min(highest, self.scroll_y)))

    def row_at(self, index: int, width: int) -> tuple[Text, str]:
        if index >= len(self.outline.rows):
            return Text(), ""
        fill = "" if index != self._index else "cursor" if self.has_focus else "cursor.idle"
        return row_text(self.outline, index, width), fill

    def on_resize(self) -> None:
        if self.size != self._fitted:  # The event also comes when the list grows.
            self._fitted = self.size
            self.set_length(len(self.outline.rows))
            self._keep_in_sight()

    def on_click(self, event: events.Click) -> None:
        if offset := event.get_content_offset(self):
            index = offset.y + self.scroll_offset.y
            if index < len(self.outline.rows):
                row = self.outline.rows[index]
                if isinstance(row, Fold) or event.chain == 2:
                    self.outline.toggle(row)
                self._move_to(row)

    def _move_to(self, row: Row | None) -> None:
        self.select(row)
        self.post_message(self.Moved())

    def action_move(self, rows: int) -> None:
        self.action_jump(max(0, min(len(self.outline.rows) - 1, self._index + rows)))

    def action_page(self, pages: int) -> None:
        self.action_move(pages * max(1, self.size.height - 1))

    def action_jump(self, index: int) -> None:
        if self.outline.rows:
            self._move_to(self.outline.rows[index])

    def action_open(self) -> None:
        if (row := self.row) and self.outline.can_open(row):
            if self.outline.is_open(row):
                self.action_move(1)
            else:
                self._toggle(row)

    def action_close(self) -> None:
        if row := self.row:
            if self.outline.can_open(row) and self.outline.is_open(row):
                self._toggle(row)
            else:
                self._move_to(self.outline.holder(row) or row)

    async def action_enter(self) -> None:
        if isinstance(self.row, Fold):
            self._toggle(self.row)
        else:
            await self.run_action("screen.enlarge")

    def _toggle(self, row: Row) -> None:
        self.outline.toggle(row)
        self._move_to(row)
