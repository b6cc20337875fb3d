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
from repairer_tui.text import APPEARANCE_BY_STATUS, FRONTIER, score_text, spread, styled

_STATUS_MIN_WIDTH = 100  # From this width, a row names its state as well as showing its glyph.
_BOLD_JOINTS = {"├─": "┝━", "└─": "┕━"}

_LEGEND = styled(
    (FRONTIER, "info"), (" frontier  ", "muted"), ("━", "path"), (" path to best", "muted")
)


@dataclass(slots=True, eq=False)
class Fold:
    """A row that groups the unpromising or untested template candidates at one location."""

    parent: Node
    location: str
    latest: Node
    members: dict[int, Node] = field(default_factory=dict)
    cached_counts: Counter[Status] | None = None  # Counted only when the row is on screen.

    def counts(self) -> Counter[Status]:
        if self.cached_counts is None:
            self.cached_counts = Counter(node.status for node in self.members.values())
        return self.cached_counts


Row = Node | Fold


@dataclass(slots=True)
class _Branch:
    """The children of one node: those with their own row, and those in folds."""

    unfolded: dict[int, Node] = field(default_factory=dict)
    folds: dict[str, Fold] = field(default_factory=dict)


class Outline:
    """The search tree as a flat list of rows.

    It is updated node by node, so a change costs little however large the tree is.
    """

    def __init__(self, state: RunState, query: str = "") -> None:
        """With a query, keep only the nodes that match all its words, and their ancestors."""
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
        """Mark nodes as changed, so that `update` places them again."""
        self._unplaced.update(dict.fromkeys(node_ids))

    def update(self, limit: int | None = None) -> None:
        """Place up to `limit` of the changed nodes, and rebuild the rows if needed."""
        for node_id in list(islice(self._unplaced, limit)):
            del self._unplaced[node_id]
            if node := self.state.nodes.get(node_id):
                self._place(node)
        if self.state.best is not self._best:
            self._best = self.state.best
            self._stale = True
            self.best_path = set(self._best.lineage() if self._best else ())
        if self._stale and (root := self.state.nodes.get(ROOT)):
            self.rows = [root]
            self.guides = [""]
            self._stale = False
            self._add_children(root, "")

    def can_open(self, row: Row) -> bool:
        return isinstance(row, Fold) or row.id in self._branches

    def is_open(self, row: Row) -> bool:
        open_by_default = isinstance(row, Node) or bool(self.words)
        return open_by_default != (row in self._toggled)

    def toggle(self, row: Row) -> None:
        if self.can_open(row):
            self._toggled ^= {row}
            self._stale = True
            self.update(0)

    def parent_row(self, row: Row) -> Row | None:
        """Return the row that this one is drawn under."""
        if isinstance(row, Node) and row.parent and (branch := self._branches.get(row.parent.id)):
            fold = branch.folds.get(row.proposed.location)
            if fold and row.id in fold.members:
                return fold
        return row.parent

    def reveal(self, row: Row) -> None:
        """Open every row above this one."""
        above = self.parent_row(row)
        while above:
            if not self.is_open(above):
                self.toggle(above)
            above = self.parent_row(above)

    def index(self, row: Row | None) -> int:
        """Return the row's index or, if it is hidden, that of its nearest visible ancestor."""
        while row:
            try:
                return self.rows.index(row)
            except ValueError:
                row = self.parent_row(row)
        return 0

    def _place(self, node: Node) -> None:
        """Give the node its own row, put it in a fold, or hide it if the filter excludes it."""
        if self.words:
            self._update_match(node)
        wanted = not self.words or node.id in self.matches or node.id in self._branches
        if (parent := node.parent) is None:
            return
        if (branch := self._branches.get(parent.id)) is None:
            if not wanted:
                return
            branch = self._branches[parent.id] = _Branch()
            self._place(parent)
        folded = wanted and self._is_foldable(node)
        self._place_in_fold(node, parent, branch, folded)
        if (wanted and not folded) != (node.id in branch.unfolded):
            self._stale = True
            if branch.unfolded.pop(node.id, None) is None:
                branch.unfolded[node.id] = node

    def _place_in_fold(self, node: Node, parent: Node, branch: _Branch, folded: bool) -> None:
        location = node.proposed.location
        fold = branch.folds.get(location)
        if folded:
            if fold is None:
                fold = branch.folds[location] = Fold(parent, location, node)
            if node.id not in fold.members:
                fold.members[node.id] = node
                self._stale = self._stale or len(fold.members) == 1 or self.is_open(fold)
            fold.latest = node
            fold.cached_counts = None
        elif fold and fold.members.pop(node.id, None):
            fold.latest = next(reversed(fold.members.values()), node)
            fold.cached_counts = None
            self._stale = True

    def _is_foldable(self, node: Node) -> bool:
        """Return whether the node is a template edit that has led nowhere so far."""
        if not (node.is_rule_based and node.proposed.location) or node.children:
            return False
        if node.id in self.state.live or node is self.state.best or node.selected_because:
            return False
        score = node.score
        return not (score and (score.fixed or score.progress) and node.improved)

    def _update_match(self, node: Node) -> None:
        proposed, critique = node.proposed, node.critique
        text = (
            f"#{proposed.node} {node.status} {proposed.proposer} {proposed.rule} "
            f"{proposed.location} {proposed.summary} {' '.join(proposed.patch.paths)} "
            f"{node.pruned_by} {critique.text if critique else ''}"
        ).lower()
        # The space after an id keeps #1 from matching #10.
        if all((f"{word} " if word[0] == "#" else word) in text for word in self.words):
            self.matches.add(proposed.node)
        else:
            self.matches.discard(proposed.node)

    def _add_children(self, node: Node, indent: str) -> None:
        branch = self._branches.get(node.id)
        if branch is None or not self.is_open(node):
            return
        # The path to the best node comes first, so that it reads as one unbroken line.
        children: list[Row] = [child for child in self.best_path if child.id in branch.unfolded]
        children += [c for _, c in sorted(branch.unfolded.items()) if c not in self.best_path]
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


def row_text(outline: Outline, index: int, width: int) -> Text:
    """Return the text of one row of the outline."""
    row, guide = outline.rows[index], outline.guides[index]
    max_indent = width // 6 * 2  # A deep row loses its indentation before its summary.
    if len(guide) > max_indent:
        guide = f"… {guide[2 - max_indent :]}"
    if isinstance(row, Fold):
        return _fold_text(outline, row, guide, width)
    return _node_text(outline, row, guide, width)


def _node_text(outline: Outline, node: Node, guide: str, width: int) -> Text:
    state, status = outline.state, node.status
    appearance = APPEARANCE_BY_STATUS[status]
    on_path = node in outline.best_path
    on_frontier = node.id in state.live and not node.passing
    joint = guide[-2:]
    closed = outline.can_open(node) and not outline.is_open(node)
    if on_path:
        summary_style = "bold"
    elif node.id in state.live:
        summary_style = ""
    else:
        summary_style = "muted"
    left = styled(
        (FRONTIER if on_frontier else " ", "info"),
        (f" {guide[:-2]}", "faint"),
        (_BOLD_JOINTS.get(joint, ""), "path") if on_path else (joint, "faint"),
        (appearance.glyph, appearance.style),
        (f" #{node.id} ", "path" if on_path else "muted"),
        (f"▸{len(node.children):,} " if closed else "", "info"),
        (one_line(node.proposed.summary, 300), summary_style),
    )
    score = score_text(node, len(state.targets))
    score.align("right", max(score.cell_len + 1, 7))
    right = styled(
        (" best" if node is state.best and node.parent else "", "path"),
        (f" {status:>9} " if width >= _STATUS_MIN_WIDTH else "", appearance.style),
        (f" {one_line(node.proposed.proposer, 12):<9}", "muted"),
        score,
        " ",
    )
    place = styled((f"  {node.proposed.location.rpartition('/')[2]}", "muted"))
    fits = left.cell_len + place.cell_len + right.cell_len <= width
    if fits and not isinstance(outline.parent_row(node), Fold):
        left += place
    return spread(left, right, width)


def _fold_text(outline: Outline, fold: Fold, guide: str, width: int) -> Text:
    counts = fold.counts()
    right = styled(
        *[
            (f" {appearance.glyph} {counts[status]:,} ", appearance.style)
            for status, appearance in APPEARANCE_BY_STATUS.items()
            if counts[status]
        ]
    )
    size = f"  {count(len(fold.members), 'candidate')}"
    room = max(12, width - len(guide) - len(size) - right.cell_len - 4)
    # Keep the end of a long location: the file's name and the line.
    location = fold.location if len(fold.location) <= room else f"…{fold.location[1 - room :]}"
    left = styled(
        (f"  {guide}", "faint"),
        ("▾ " if outline.is_open(fold) else "▸ ", "info"),
        (location, "warn" if counts[Status.TESTING] else "muted"),
        (size, "muted"),
    )
    return spread(left, right, width)


class SearchTree(Canvas, can_focus=True):
    """The tree pane. It draws only the visible rows, so a large tree is no slower."""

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
        self._selected: Row | None = None  # Remembered while a filter or a closed row hides it.
        self._index = 0
        self._last_size = Size()

    @property
    def row(self) -> Row | None:
        return self.outline.rows[self._index] if self._index < len(self.outline.rows) else None

    @property
    def node(self) -> Node | None:
        """The selected node, or the one that stands for the selected fold."""
        row, wanted = self.row, self._selected
        if not isinstance(row, Fold):
            return row
        return wanted if isinstance(wanted, Node) and wanted.id in row.members else row.latest

    def show(self, outline: Outline, *, following: bool) -> None:
        """Show the outline's current rows, keeping the selected row in place on screen."""
        if outline.state is not self.outline.state:
            self._selected = None
        elif outline is not self.outline and isinstance(self._selected, Node):
            outline.reveal(self._selected)  # What a filter found stays selected without it.
        self.outline = outline
        is_visible = 0 <= self._index - self.scroll_y < self.size.height
        before = self._index
        self._index = outline.index(self._selected)
        self.set_length(len(outline.rows))
        if is_visible and self._index != before:
            if self.scroll_y:
                self.scroll_to_row(self.scroll_y + self._index - before)
            self._scroll_to_cursor()
        self._label(following)
        self.repaint()

    def select(self, row: Row | None) -> None:
        self._selected = row
        self._index = self.outline.index(row)
        self.set_length(len(self.outline.rows))
        self._scroll_to_cursor()
        self.repaint()

    def _label(self, following: bool) -> None:
        outline = self.outline
        size = count(len(outline.state.nodes), "node")
        if outline.words:
            size = f"{len(outline.matches):,} of {size} match “{' '.join(outline.words)}”"
            size += "…" if outline.behind else ""
        doing = " · following" if following else ""
        self.label(styled(("Tree", "heading"), (f" {size}", "muted"), (doing, "warn")), _LEGEND)

    def _scroll_to_cursor(self) -> None:
        if height := self.size.height:
            margin = min(2, (height - 1) // 3)
            lowest, highest = self._index + margin - height + 1, self._index - margin
            self.scroll_to_row(max(lowest, min(highest, self.scroll_y)))

    def row_at(self, index: int, width: int) -> tuple[Text, str]:
        if index >= len(self.outline.rows):
            return Text(), ""
        fill = ""
        if index == self._index:
            fill = "cursor" if self.has_focus else "cursor.idle"
        return row_text(self.outline, index, width), fill

    def on_resize(self) -> None:
        if self.size != self._last_size:  # The event also comes when the list grows.
            self._last_size = self.size
            self.set_length(len(self.outline.rows))
            self._scroll_to_cursor()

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
                self._move_to(self.outline.parent_row(row) or row)

    async def action_enter(self) -> None:
        if isinstance(self.row, Fold):
            self._toggle(self.row)
        else:
            await self.run_action("screen.enlarge")

    def _toggle(self, row: Row) -> None:
        self.outline.toggle(row)
        self._move_to(row)
