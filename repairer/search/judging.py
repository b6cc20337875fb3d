"""Sending waiting nodes to the verifier, and going back to those that were only screened."""

import time
from collections.abc import Callable, Collection
from functools import partial
from itertools import chain

from repairer.record.events import JudgingStarted
from repairer.record.nodes import Node
from repairer.record.state import NO_GAIN
from repairer.record.verdict import Rung, Verdict
from repairer.search.inbox import Inbox
from repairer.search.tree import Tree
from repairer.search.unsettled import Look, Unsettled
from repairer.verify.trial import Care
from repairer.verify.verifier import Verifier
from repairer_sandboxes.cancel import Cancel, Cancelled

JUDGING, SECOND_LOOK = "judging", "second look"
DEPTH_LIMIT = "depth limit"


class Judging:
    def __init__(self, tree: Tree, inbox: Inbox, verifier: Verifier, free: Collection[str]) -> None:
        self._tree, self._recorder, self._state = tree, tree.recorder, tree.state
        self._inbox, self._verifier, self._free = inbox, verifier, free
        assert self._state.budget
        self._unsettled = Unsettled(self._state.nodes.values(), self._state.budget.seconds)
        for node in list(self._state.live.values()):  # A run may have died just after a verdict.
            if node.proposed.expansion is not None:
                self._prune_if_hopeless(node)

    def owes_paid_verdict(self) -> bool:
        testing = (self._state.nodes[j.node] for j in self._inbox.running if j.kind == JUDGING)
        return not all(map(self._is_free, chain(testing, self._state.waiting.values())))

    def start(self, room: int) -> None:
        """Starts at most `room` new candidates, those that were paid for first."""
        # One more than the sandboxes, so that a sandbox never waits for the guard.
        capacity = min(room, self._verifier.jobs + 1) - self._inbox.count_by_kind[JUDGING]
        waiting = sorted(self._state.waiting.values(), key=self._is_free) if capacity > 0 else []
        for node in waiting[:capacity]:
            self._recorder.emit(JudgingStarted(node.id))
            care = Care.SCREEN if self._is_free(node) else Care.THOROUGH
            self._inbox.start(JUDGING, node.id, self._work(node, care), partial(self._ended, node))

    def start_second_look(self, idle: bool) -> None:
        self._start_retests(self._unsettled.next, idle)
        self.retest_in_new_forks(idle)

    def retest_in_new_forks(self, idle: bool) -> bool:
        """Retests what reused forks rejected, unless a patch passes. Returns whether any runs."""
        if any(node.passing for node in self._state.live.values()):
            return False
        self._start_retests(self._unsettled.next_from_reused_fork, idle)
        return self._inbox.count_by_kind[SECOND_LOOK] > 0

    def _start_retests(self, choose: Callable[[float, bool], Look | None], idle: bool) -> None:
        while self._inbox.count_by_kind[SECOND_LOOK] < (self._verifier.jobs if idle else 1):
            if not (look := choose(self._state.seconds_since_baseline, idle)):
                break
            on_end = partial(self._second_look_ended, look, time.monotonic())
            self._inbox.start(SECOND_LOOK, look.node.id, self._work(look.node, look.care), on_end)

    def judge_again(self, node: Node, cancel: Cancel) -> None:
        """At once. A confirmed node keeps its verdict, as the ladder can add nothing to it."""
        if node.verdict and all(check.rung is not Rung.SUITE for check in node.verdict.checks):
            care = Care.SETTLE if self._is_free(node) else Care.THOROUGH
            self._ended(node, self._work(node, care)(cancel))

    def _work(self, node: Node, care: Care) -> "partial[Verdict]":
        assert node.parent and node.parent.verdict
        return partial(self._verifier.judge, node.patch, node.parent.verdict, care)

    def _second_look_ended(self, look: Look, began: float, result: Verdict | Exception) -> None:
        self._unsettled.charge(look, time.monotonic() - began)
        if isinstance(result, Cancelled):
            self._unsettled.put_back(look)
        self._ended(look.node, result, glanced=True)

    def _ended(self, node: Node, result: Verdict | Exception, glanced: bool = False) -> None:
        if isinstance(result, Cancelled):
            return
        if isinstance(result, Exception):
            raise result
        self._tree.judged(node, result)
        self._unsettled.add(node, glanced)
        self._prune_if_hopeless(node)

    def _prune_if_hopeless(self, node: Node) -> None:
        if node.passing or node.pruned_by:
            return
        assert self._state.budget
        if self._is_free(node) and not node.improved:
            self._tree.prune(node, NO_GAIN)
        elif node.depth >= self._state.budget.depth:
            self._tree.prune(node, DEPTH_LIMIT)

    def _is_free(self, node: Node) -> bool:
        return node.proposed.proposer in self._free
