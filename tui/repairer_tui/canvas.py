"""Widgets that draw rows of text, and repaint only the rows that changed."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import ClassVar

from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual.binding import Binding, BindingType
from textual.cache import LRUCache
from textual.geometry import Region, Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from repairer_tui.text import Line, styled

_CACHED_ROWS = 300  # A few screens.
_SLICE_LINES = 80  # About 10 ms of work if all of them are code.
_MAX_LINE_CHARS = 10_000  # Wrapping a minified file would stall the screen.


class Canvas(ScrollView, can_focus=False):
    """The base class of such widgets. A subclass implements `row_at`."""

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id=id)
        self.auto_links = False
        self._labels = (Text(), Text())
        self._style_and_width = (Style(), 0)
        self._painted: dict[int, object] = {}
        self._strips: LRUCache[object, Strip] = LRUCache(_CACHED_ROWS)

    def row_at(self, index: int, width: int) -> tuple[Text, str]:
        """Return a row's text, and the name of the style that fills its whole width."""
        raise NotImplementedError

    def set_length(self, rows: int) -> None:
        """Set the number of rows that can be scrolled through."""
        # Each new size repaints the whole widget, so every length that fits is given as 0.
        self.virtual_size = Size(0, rows if rows > self.size.height else 0)

    def repaint(self) -> None:
        """Refresh the visible rows whose content has changed."""
        width = self._style_and_width[1]
        for y in range(self.size.height):
            if self._painted.get(y) != _key(*self.row_at(y + int(self.scroll_y), width)):
                self.refresh(Region(0, y, width, 1))

    def scroll_to_row(self, index: float) -> None:
        self.scroll_to(y=index, animate=False, force=True)

    def label(self, title: Text, subtitle: Text) -> None:
        """Set the border's title and subtitle."""
        if (title, subtitle) != self._labels:  # Setting either repaints the whole widget.
            self.border_title, self.border_subtitle = self._labels = (title, subtitle)

    def render_lines(self, crop: Region) -> list[Strip]:
        style_and_width = (self.rich_style, self.scrollable_content_region.width)
        if style_and_width != self._style_and_width:  # Another theme, or another width.
            if style_and_width[0] != self._style_and_width[0]:
                self.border_title, self.border_subtitle = self._labels
            self._style_and_width = style_and_width
            self._strips.clear()
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        base, width = self._style_and_width
        text, fill = self.row_at(y + int(self.scroll_y), width)
        key = self._painted[y] = _key(text, fill)
        if (strip := self._strips.get(key)) is None:
            console = self.app.console
            base += console.get_style(fill or "none")
            strip = Strip(Segment.apply_style(text.render(console), base))
            strip = self._strips[key] = strip.adjust_cell_length(width, base)
        return strip


def _key(text: Text, fill: str) -> object:
    return text.plain, *text.spans, fill


class Page(Canvas, can_focus=True):
    """A scrolling page. It lays out the visible lines at once, and the rest in the background."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "rows(1)"),
        Binding("up,k", "rows(-1)"),
        Binding("home,g", "top"),
        Binding("end,G", "bottom"),
    ]

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id=id)
        self._make_lines: Callable[[], Iterable[Line]] = tuple
        self._unread: Iterator[Line] | None = None
        self._rows: list[Line] = []
        self._width = 0
        self._anchor: int | None = None  # The row at which the page should open.
        self._seeking = False  # Whether to scroll to the anchor once it is laid out.
        self._continuing = False  # Whether a timer is set to lay out more.

    def write(self, lines: Callable[[], Iterable[Line]], *, keep_scroll: bool = False) -> None:
        """Replace the content. `lines` is called again whenever the width changes."""
        self._make_lines = lines
        self._seeking = self._seeking or not keep_scroll
        self._restart(int(self.scroll_y) if keep_scroll else 0)

    def _restart(self, top: int) -> None:
        self._width = self.scrollable_content_region.width
        if not self._width:
            return
        self._unread, self._rows, self._anchor = iter(self._make_lines()), [], None
        self._lay_out(top + self.size.height + _SLICE_LINES // 4)
        self.scroll_to_row(top)
        self._seek_anchor()
        self.repaint()

    def _lay_out(self, lines: int | None) -> None:
        """Wrap this many more lines, or with None all of them."""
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
        """Split a line into rows that fit the page."""
        margin, body = line.gutter.cell_len, line.body
        body_width = max(8, self._width - margin)
        if body.cell_len <= body_width:
            return [line]
        if (excess := len(body) - _MAX_LINE_CHARS) > 0:
            body = styled(body[:_MAX_LINE_CHARS], (f" … and {excess:,} more characters", "warn"))
        first, *rest = body.wrap(self.app.console, body_width, overflow="fold")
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
