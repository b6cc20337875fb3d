"""Nodes that were only screened, and when the search can afford a second look at one."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from repairer.record.nodes import Node
from repairer.record.state import NO_GAIN
from repairer.verify.trial import Care


@dataclass
class _Queue:
    """While there is other work, it gets a share of the time that has passed since its start."""

    care: Care
    start: float
    share: float
    spent: float = 0.0
    nodes: deque[Node] = field(default_factory=deque)


class Look(NamedTuple):
    node: Node
    queue: _Queue

    @property
    def care(self) -> Care:
        return self.queue.care


class Unsettled:
    def __init__(self, nodes: Iterable[Node]) -> None:
        # One that gains on its parent and then runs out of time may be the repair, and slow.
        self._promising = _Queue(Care.SETTLE, start=0, share=0.25)
        # The others seldom come to anything, and most repairs are found in the first seconds.
        self._screened = _Queue(Care.GLANCE, start=3, share=0.1)
        self._hanging = _Queue(Care.SETTLE, start=20, share=0.2)
        for node in nodes:
            if node.verdict and node.verdict.unsettled:
                self.add(node, glanced=False)

    def add(self, node: Node, glanced: bool) -> None:
        queue = self._promising if node.improved else self._hanging if glanced else self._screened
        queue.nodes.append(node)

    def next(self, seconds_searched: float, idle: bool) -> Look | None:
        for queue in (self._promising, self._screened, self._hanging):
            affordable = idle or queue.spent < queue.share * (seconds_searched - queue.start)
            while affordable and queue.nodes:
                if (node := queue.nodes.popleft()).pruned_by in ("", NO_GAIN):
                    return Look(node, queue)
        return None

    def charge(self, look: Look, seconds: float) -> None:
        look.queue.spent += seconds

    def put_back(self, look: Look) -> None:
        look.queue.nodes.appendleft(look.node)
