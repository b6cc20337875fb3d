"""What every view is given and must provide."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from textual.geometry import Size

from repairer.record.state import Node, RunState
from repairer_tui.event_source import EventSource
from repairer_tui.text import Line


@dataclass(frozen=True)
class ViewContext:
    event_source: EventSource
    node: Node
    against_parent: bool
    room: Size  # Of the pane.

    @property
    def state(self) -> RunState:
        return self.event_source.state


@dataclass(frozen=True)
class View:
    title: str
    lines: Callable[[ViewContext], Iterable[Line]]
    stamp: Callable[[ViewContext], object]
    """Changes whenever the lines of the same node would: only then are they written again."""
