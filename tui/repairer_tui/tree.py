"""The tree pane. It draws only the rows in sight, so its size costs nothing."""

from typing import ClassVar

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Size
from textual.message import Message

from repairer.record.nodes import Node
from repairer.text import count
from repairer_tui.canvas import Canvas
from repairer_tui.lines import styled
from repairer_tui.outline import Fold, Outline, Row
from repairer_tui.rows import row_text
from repairer_tui.words import FRONTIER

_LEGEND = styled(
    (FRONTIER, "info"), (" frontier  ", "muted"), ("━", "path"), (" path to best", "muted")
)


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
