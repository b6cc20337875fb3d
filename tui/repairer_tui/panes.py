"""The panes beside the tree, and how they share a screen of any size."""

from collections.abc import Callable, Iterable
from functools import cache, partial

from rich.style import Style
from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Container, Vertical
from textual.geometry import Size
from textual.message import Message
from textual.widget import Widget

from repairer.record.state import Node
from repairer_tui.event_source import EventSource
from repairer_tui.page import Page
from repairer_tui.text import Line, styled
from repairer_tui.tree import Fold, SearchTree
from repairer_tui.views.diff import DIFF
from repairer_tui.views.model import MODEL
from repairer_tui.views.run import RUN, run_lines, run_stamp
from repairer_tui.views.suspects import SUSPECTS
from repairer_tui.views.validation import VALIDATION
from repairer_tui.views.view import View, ViewContext
from repairer_tui.views.why import WHY

VIEWS = (DIFF, VALIDATION, WHY, MODEL, SUSPECTS, RUN)
_WIDE_COLUMNS = 130  # Room for a line of code beside the tree.
_TALL_ROWS = 36  # Room for two panes above each other that are both worth reading.


class Pane(Page):
    """A page with tabs in its border."""

    class Resized(Message):
        """A view may have other lines for another height."""

    def __init__(self, id: str) -> None:
        super().__init__(id)
        self.views: tuple[View, ...] = ()
        self.view = DIFF
        self._subject: object = None
        self._stamp: object = None

    def on_resize(self) -> None:
        self.post_message(self.Resized())

    def hold(self, *views: View) -> None:
        self.views = views
        if views and self.view not in views:
            self.view = views[0]

    def show(
        self, event_source: EventSource, node: Node | None, against_parent: bool, caption: str
    ) -> None:
        lines: Callable[[], Iterable[Line]]
        if node:
            selection = ViewContext(event_source, node, against_parent, self.size)
            view, lines = self.view, partial(self.view.lines, selection)
            stamp = view.stamp(selection)
        else:
            view, lines, stamp = RUN, partial(run_lines, event_source), run_stamp(event_source)
        subject = (view, None if view is RUN else node)
        if (subject, stamp) != (self._subject, self._stamp):
            self.write(lines, keep_place=subject == self._subject)
            self._subject, self._stamp = subject, stamp
        if view is DIFF and node and node.depth > 1:
            caption += f" against {'its parent' if against_parent else 'the original'} · d switches"
        if view is SUSPECTS and node and node.proposed.location:
            caption = f"▶ {node.proposed.location}"  # The file's name may have scrolled away.
        subtitle = styled(("" if view is RUN else caption, "muted"))
        self.label(_tabs(self.views if node else (RUN,), view), subtitle)


@cache
def _tabs(views: tuple[View, ...], current: View) -> Text:
    tabs = []
    for view in views:
        number = VIEWS.index(view) + 1
        tab = styled(
            (f"{number} ", "key" if view is current else "faint"),
            (view.title, "heading" if view is current else "muted"),
        )
        if view is current and len(views) > 1:
            tab.stylize("underline", 2)
        tab.stylize(Style(meta={"@click": f"screen.view({number})"}))
        tabs.append(tab)
    return Text("  ").join(tabs)


class Panes(Container):
    def __init__(self, event_source: EventSource) -> None:
        super().__init__()
        self.event_source = event_source
        self.against_parent = False
        self.enlarged: Widget | None = None
        self.search_tree = SearchTree(event_source.outline)
        self.main, self.details, self.code = Pane("main"), Pane("details"), Pane("code")
        self._left = Vertical(self.search_tree, self.code, id="left")
        self._right = Vertical(self.main, self.details, id="right")
        self._empty = not event_source.state.nodes

    def compose(self) -> ComposeResult:
        yield self._left
        yield self._right

    def on_pane_resized(self) -> None:
        self.show()

    def fit(self, size: Size) -> None:
        wide, tall = size.width >= _WIDE_COLUMNS, size.height >= _TALL_ROWS
        self.set_class(wide, "wide")
        self.set_class(tall, "tall")
        self.code.hold(*([SUSPECTS] if wide and tall else []))
        self.details.hold(*[v for v in VIEWS[1:] if tall and v not in self.code.views])
        self.main.hold(*[v for v in VIEWS if v not in self.code.views + self.details.views])
        gone = isinstance(self.enlarged, Pane) and not self.enlarged.views
        self.enlarge(None if gone else self.enlarged)

    def enlarge(self, pane: Widget | None) -> None:
        """Gives one pane all the room, or with None shares it again."""
        self.enlarged = pane
        alone = self.main if self._empty else pane
        for column in (self._left, self._right):
            column.display = alone is None or alone.parent is column
        for widget in (self.search_tree, self.main, self.details, self.code):
            in_use = not isinstance(widget, Pane) or bool(widget.views)
            widget.display = in_use and alone in (None, widget)
        focused = self.screen.focused
        if alone or focused is None or not focused.display:
            self.screen.set_focus(alone or self.search_tree)
        self.show()

    def open(self, view: View, *, focus: bool) -> None:
        pane = next(pane for pane in (self.main, self.details, self.code) if view in pane.views)
        pane.view = view
        if self.enlarged:
            self.enlarge(pane)
        elif focus and pane.display:
            pane.focus()
        self.show()

    def turn(self, steps: int) -> None:
        """Opens a neighbouring tab, and leaves the keys with the tree if it has them."""
        pane = self.details if self.details.views else self.main
        if isinstance(self.enlarged, Pane):
            pane = self.enlarged
        views = VIEWS if self.enlarged else pane.views
        self.open(views[(views.index(pane.view) + steps) % len(views)], focus=False)

    def show(self) -> None:
        if self._empty != (not self.event_source.state.nodes):
            self._empty = not self._empty
            self.screen.set_focus(None)
            self.enlarge(None)
            return
        row, node = self.search_tree.row, self.search_tree.node
        caption = f"#{node.id}" if node else ""
        if isinstance(row, Fold):
            caption = f"one of {len(row.members):,}: {caption}"
        for pane in (self.main, self.details, self.code):
            if pane.display and pane.views:
                pane.show(self.event_source, node, self.against_parent, caption)
                caption = ""  # Once is enough.
