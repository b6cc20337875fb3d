"""The content of the tabs. A view turns the selected node into lines, and uses no widget."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from textual.geometry import Size

from repairer.record.state import Node, RunState
from repairer_tui.event_source import EventSource
from repairer_tui.text import Line


@dataclass(frozen=True)
class ViewContext:
    """What a view is given: the run, the selected node and the pane's size."""

    event_source: EventSource
    node: Node
    against_parent: bool  # Whether to diff against the parent instead of the original code.
    size: Size

    @property
    def state(self) -> RunState:
        return self.event_source.state


@dataclass(frozen=True)
class View:
    """The content of one tab."""

    title: str
    lines: Callable[[ViewContext], Iterable[Line]]
    version: Callable[[ViewContext], object]
    """Return a value that changes whenever the node's lines would. Only then are they remade."""
