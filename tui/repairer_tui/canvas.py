"""The base of widgets that draw rows of text. Only the rows that changed are painted again."""

from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual.cache import LRUCache
from textual.geometry import Region, Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

_REMEMBERED_ROWS = 300  # A few screens.


class Canvas(ScrollView, can_focus=False):
    def __init__(self, id: str | None = None) -> None:
        super().__init__(id=id)
        self.auto_links = False
        self._labels = (Text(), Text())
        self._ground = (Style(), 0)
        self._painted: dict[int, object] = {}
        self._strips: LRUCache[object, Strip] = LRUCache(_REMEMBERED_ROWS)

    def row_at(self, index: int, width: int) -> tuple[Text, str]:
        """The row's text, and the name of a style to lay under its whole width."""
        raise NotImplementedError

    def set_length(self, rows: int) -> None:
        # Each new size repaints the whole widget, so all lengths that fit are one.
        self.virtual_size = Size(0, rows if rows > self.size.height else 0)

    def repaint(self) -> None:
        width = self._ground[1]
        for y in range(self.size.height):
            if self._painted.get(y) != _key(*self.row_at(y + int(self.scroll_y), width)):
                self.refresh(Region(0, y, width, 1))

    def scroll_to_row(self, index: float) -> None:
        self.scroll_to(y=index, animate=False, force=True)

    def label(self, title: Text, subtitle: Text) -> None:
        if (title, subtitle) != self._labels:  # Setting either repaints the whole widget.
            self.border_title, self.border_subtitle = self._labels = (title, subtitle)

    def render_lines(self, crop: Region) -> list[Strip]:
        ground = (self.rich_style, self.scrollable_content_region.width)
        if ground != self._ground:  # Another theme, or another width.
            if ground[0] != self._ground[0]:
                self.border_title, self.border_subtitle = self._labels
            self._ground = ground
            self._strips.clear()
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        base, width = self._ground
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
