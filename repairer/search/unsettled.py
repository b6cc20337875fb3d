"""Candidates whose result is inconclusive, and when the search can afford to retest one."""

import heapq
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from repairer.record.events import Critique, ValidationResult
from repairer.record.state import NO_GAIN, Node
from repairer.verification.execution import TestMode


class _Entry(NamedTuple):
    rank: int  # The lowest goes first.
    arrival: int
    node: Node
    validation: ValidationResult | None  # The one in doubt. A newer one makes this entry needless.


@dataclass
class _Queue:
    """While there is other work, it gets a share of the time that has passed since its start."""

    test_mode: TestMode
    start: float
    share: float
    spent: float = 0.0
    entries: list[_Entry] = field(default_factory=list)

    def next(self, seconds_searched: float, idle: bool) -> "Retest | None":
        affordable = idle or self.spent < self.share * (seconds_searched - self.start)
        while affordable and self.entries:
            entry = heapq.heappop(self.entries)
            if entry.node.pruned_by in ("", NO_GAIN) and entry.node.validation is entry.validation:
                return Retest(entry, self)
        return None


class Retest(NamedTuple):
    entry: _Entry
    queue: _Queue

    @property
    def node(self) -> Node:
        return self.entry.node

    @property
    def test_mode(self) -> TestMode:
        return self.queue.test_mode


class RetestQueue:
    def __init__(self, nodes: Iterable[Node], budget_seconds: float) -> None:
        # One that gains on its parent and then runs out of time may be the repair, and slow.
        self._promising = _Queue(TestMode.RETEST_LONG, start=0, share=0.25)
        # The others seldom come to anything, and most repairs are found in the first seconds.
        self._screened = _Queue(TestMode.RETEST, start=3, share=0.1)
        self._hanging = _Queue(TestMode.RETEST_LONG, start=20, share=0.2)
        # Each of these retests ends a reused fork, so they wait for the budget's last fifth.
        self._from_reused_fork = _Queue(TestMode.RETEST, start=0.8 * budget_seconds, share=0.5)
        self._count_by_failure: Counter[Critique | None] = Counter()
        self._arrivals = count()
        for node in nodes:
            self.add(node, glanced=False)

    def add(self, node: Node, glanced: bool) -> None:
        """Queues the node if its verdict is inconclusive."""
        validation = node.validation
        if validation and validation.inconclusive:
            timed_out = self._hanging if glanced else self._screened
            self._push(self._promising if node.improved else timed_out, node, rank=0)
        if validation and validation.reused_fork:
            # Most candidates fail alike. One that leftover state spoiled tends to stand out.
            self._count_by_failure[validation.critique] += 1
            self._push(self._from_reused_fork, node, self._count_by_failure[validation.critique])

    def next(self, seconds_searched: float, idle: bool) -> Retest | None:
        """Returns a candidate that was not run on every target, or that ran out of time."""
        for queue in (self._promising, self._screened, self._hanging):
            if look := queue.next(seconds_searched, idle):
                return look
        return None

    def next_from_reused_fork(self, seconds_searched: float, idle: bool) -> Retest | None:
        """Returns a candidate that may have failed on what an earlier one left in its fork."""
        return self._from_reused_fork.next(seconds_searched, idle)

    def charge(self, look: Retest, seconds: float) -> None:
        look.queue.spent += seconds

    def put_back(self, look: Retest) -> None:
        heapq.heappush(look.queue.entries, look.entry)

    def _push(self, queue: _Queue, node: Node, rank: int) -> None:
        heapq.heappush(queue.entries, _Entry(rank, next(self._arrivals), node, node.validation))
