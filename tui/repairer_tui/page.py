"""A scrolling page that lays out what is in sight first, and the rest between keys."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType

from repairer_tui.canvas import Canvas
from repairer_tui.text import Line, styled

_SLICE_LINES = 80  # About 10 ms of work if all of them are code.
_LONGEST_LINE = 10_000  # Characters. Wrapping a minified file would stall the screen.


class Page(Canvas, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "rows(1)"),
        Binding("up,k", "rows(-1)"),
        Binding("home,g", "top"),
        Binding("end,G", "bottom"),
    ]

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id=id)
        self._write: Callable[[], Iterable[Line]] = tuple
        self._unread: Iterator[Line] | None = None
        self._rows: list[Line] = []
        self._width = 0
        self._anchor: int | None = None
        self._seeking = False
        self._continuing = False

    def write(self, lines: Callable[[], Iterable[Line]], *, keep_place: bool = False) -> None:
        self._write = lines
        self._seeking = self._seeking or not keep_place
        self._restart(int(self.scroll_y) if keep_place else 0)

    def _restart(self, top: int) -> None:
        self._width = self.scrollable_content_region.width
        if not self._width:
            return
        self._unread, self._rows, self._anchor = iter(self._write()), [], None
        self._lay_out(top + self.size.height + _SLICE_LINES // 4)
        self.scroll_to_row(top)
        self._seek_anchor()
        self.repaint()

    def _lay_out(self, lines: int | None) -> None:
        if self._unread is None:
            return
        batch = list(islice(self._unread, lines))
        for line in batch:
            if line.anchor and self._anchor is None:
                self._anchor = len(self._rows)
            self._rows += self._wrapped(line)
        self.set_length(len(self._rows))
        if len(batch) != lines:
            self._unread = None
        elif not self._continuing:
            self._continuing = True
            self.set_timer(0.02, self._continue)

    def _continue(self) -> None:
        self._continuing = False
        self._lay_out(_SLICE_LINES)
        self._seek_anchor()

    def _seek_anchor(self) -> None:
        if self._seeking and self._anchor is not None:
            if self._anchor >= self.size.height * 2 // 3:
                self._lay_out(self.size.height)
                self.scroll_to_row(self._anchor - self.size.height // 3)
            self._seeking = False

    def _wrapped(self, line: Line) -> list[Line]:
        margin, body = line.gutter.cell_len, line.body
        room = max(8, self._width - margin)
        if body.cell_len <= room:
            return [line]
        if (excess := len(body) - _LONGEST_LINE) > 0:
            body = styled(body[:_LONGEST_LINE], (f" … and {excess:,} more characters", "warn"))
        first, *rest = body.wrap(self.app.console, room, overflow="fold")
        gutter = styled((line.wrap_mark.rjust(margin), "faint"))
        return [line._replace(body=first), *[Line(part, gutter, line.fill) for part in rest]]

    def row_at(self, index: int, width: int) -> tuple[Text, str]:
        if index >= len(self._rows):
            return Text(), ""
        row = self._rows[index]
        return row.gutter + row.body, row.fill

    def on_resize(self) -> None:
        if self.scrollable_content_region.width != self._width:
            self._restart(int(self.scroll_y))
        self.set_length(len(self._rows))

    def action_rows(self, rows: int) -> None:
        self._seeking = False
        self.scroll_to_row(self.scroll_y + rows)

    def action_top(self) -> None:
        self.scroll_to_row(0)

    def action_bottom(self) -> None:
        self._lay_out(None)
        self.scroll_to_row(len(self._rows))
