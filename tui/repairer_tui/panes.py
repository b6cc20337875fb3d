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
from repairer_tui.canvas import Page
from repairer_tui.event_source import EventSource
from repairer_tui.text import Line, styled
from repairer_tui.tree import Fold, SearchTree
from repairer_tui.views import View, ViewContext
from repairer_tui.views.code import DIFF, SUSPECTS
from repairer_tui.views.model import MODEL
from repairer_tui.views.node import VALIDATION, WHY
from repairer_tui.views.run import RUN, run_lines, run_version

VIEWS = (DIFF, VALIDATION, WHY, MODEL, SUSPECTS, RUN)
_WIDE_COLUMNS = 130  # Room for a line of code beside the tree.
_TALL_ROWS = 36  # Room for two panes above each other that are both worth reading.


class Pane(Page):
    """A page with tabs in its border."""

    class Resized(Message):
        """Posted on a resize, since a view's lines may depend on the pane's height."""

    def __init__(self, id: str) -> None:
        super().__init__(id)
        self.views: tuple[View, ...] = ()
        self.view = DIFF
        self._subject: object = None
        self._version: object = None

    def on_resize(self) -> None:
        self.post_message(self.Resized())

    def set_views(self, views: Iterable[View]) -> None:
        """Set the views that this pane has tabs for."""
        self.views = tuple(views)
        if self.views and self.view not in self.views:
            self.view = self.views[0]

    def show(
        self, event_source: EventSource, node: Node | None, against_parent: bool, caption: str
    ) -> None:
        """Show the current view of the node, or the Run view if there is no node."""
        lines: Callable[[], Iterable[Line]]
        if node:
            context = ViewContext(event_source, node, against_parent, self.size)
            view = self.view
            lines = partial(view.lines, context)
            version = view.version(context)
        else:
            view = RUN
            lines = partial(run_lines, event_source)
            version = run_version(event_source)
        subject = (view, None if view is RUN else node)
        if (subject, version) != (self._subject, self._version):
            self.write(lines, keep_scroll=subject == self._subject)
            self._subject, self._version = subject, version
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
    """The tree and the three panes of views."""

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
        """Distribute the views among as many panes as a screen of this size has room for."""
        wide, tall = size.width >= _WIDE_COLUMNS, size.height >= _TALL_ROWS
        self.set_class(wide, "wide")
        self.set_class(tall, "tall")
        self.code.set_views([SUSPECTS] if wide and tall else [])
        self.details.set_views(v for v in VIEWS[1:] if tall and v not in self.code.views)
        self.main.set_views(v for v in VIEWS if v not in self.code.views + self.details.views)
        is_unused = isinstance(self.enlarged, Pane) and not self.enlarged.views
        self.enlarge(None if is_unused else self.enlarged)

    def enlarge(self, pane: Widget | None) -> None:
        """Give one pane the whole area, or with None restore the layout."""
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
        """Switch to a view, in whichever pane has it."""
        pane = next(pane for pane in (self.main, self.details, self.code) if view in pane.views)
        pane.view = view
        if self.enlarged:
            self.enlarge(pane)
        elif focus and pane.display:
            pane.focus()
        self.show()

    def next_tab(self, steps: int) -> None:
        """Open a neighbouring tab, without moving the focus."""
        pane = self.details if self.details.views else self.main
        if isinstance(self.enlarged, Pane):
            pane = self.enlarged
        views = VIEWS if self.enlarged else pane.views
        self.open(views[(views.index(pane.view) + steps) % len(views)], focus=False)

    def show(self) -> None:
        """Update every visible pane for the selected node."""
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
                caption = ""  # Only the first pane shows it.
