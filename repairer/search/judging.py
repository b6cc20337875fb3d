"""Sending waiting nodes to the verifier, and going back to those that were only screened."""

import time
from collections.abc import Callable, Collection
from functools import partial
from itertools import chain

from repairer.record.events import JudgingStarted, Stage, ValidationResult
from repairer.record.state import NO_GAIN, Node
from repairer.search.inbox import JobQueue
from repairer.search.tree import Tree
from repairer.search.unsettled import Retest, RetestQueue
from repairer.verification.execution import TestMode
from repairer.verification.verifier import Verifier
from repairer_sandboxes.cancel import Cancel, Cancelled

JUDGING, SECOND_LOOK = "judging", "second look"
DEPTH_LIMIT = "depth limit"


class Judging:
    def __init__(
        self, tree: Tree, job_queue: JobQueue, verifier: Verifier, free: Collection[str]
    ) -> None:
        self._tree, self._recorder, self._state = tree, tree.recorder, tree.state
        self._job_queue, self._verifier, self._free = job_queue, verifier, free
        assert self._state.budget
        self._inconclusive = RetestQueue(self._state.nodes.values(), self._state.budget.seconds)
        for node in list(self._state.live.values()):  # A run may have died just after a verdict.
            if node.proposed.expansion is not None:
                self._prune_if_hopeless(node)

    def owes_paid_validation(self) -> bool:
        testing = (self._state.nodes[j.node] for j in self._job_queue.running if j.kind == JUDGING)
        return not all(map(self._is_free, chain(testing, self._state.waiting.values())))

    def start(self, room: int) -> None:
        """Starts at most `room` new candidates, those that were paid for first."""
        # One more than the sandboxes, so that a sandbox never waits for the guard.
        capacity = min(room, self._verifier.jobs + 1) - self._job_queue.count_by_kind[JUDGING]
        waiting = sorted(self._state.waiting.values(), key=self._is_free) if capacity > 0 else []
        for node in waiting[:capacity]:
            self._recorder.emit(JudgingStarted(node.id))
            test_mode = TestMode.FAIL_FAST if self._is_free(node) else TestMode.FULL
            self._job_queue.start(
                JUDGING, node.id, self._work(node, test_mode), partial(self._ended, node)
            )

    def start_second_look(self, idle: bool) -> None:
        self._start_retests(self._inconclusive.next, idle)
        self.retest_in_new_forks(idle)

    def retest_in_new_forks(self, idle: bool) -> bool:
        """Retests what reused forks rejected, unless a patch passes. Returns whether any runs."""
        if any(node.passing for node in self._state.live.values()):
            return False
        self._start_retests(self._inconclusive.next_from_reused_fork, idle)
        return self._job_queue.count_by_kind[SECOND_LOOK] > 0

    def _start_retests(self, choose: Callable[[float, bool], Retest | None], idle: bool) -> None:
        while self._job_queue.count_by_kind[SECOND_LOOK] < (self._verifier.jobs if idle else 1):
            if not (look := choose(self._state.seconds_since_baseline, idle)):
                break
            on_end = partial(self._second_look_ended, look, time.monotonic())
            self._job_queue.start(
                SECOND_LOOK, look.node.id, self._work(look.node, look.test_mode), on_end
            )

    def judge_again(self, node: Node, cancel: Cancel) -> None:
        """At once. A confirmed node keeps its verdict, as the ladder can add nothing to it."""
        if node.validation and all(
            check.stage is not Stage.SUITE for check in node.validation.checks
        ):
            test_mode = TestMode.RETEST_LONG if self._is_free(node) else TestMode.FULL
            self._ended(node, self._work(node, test_mode)(cancel))

    def _work(self, node: Node, test_mode: TestMode) -> "partial[ValidationResult]":
        assert node.parent and node.parent.validation
        return partial(self._verifier.validate, node.patch, node.parent.validation, test_mode)

    def _second_look_ended(
        self, look: Retest, began: float, result: ValidationResult | Exception
    ) -> None:
        self._inconclusive.charge(look, time.monotonic() - began)
        if isinstance(result, Cancelled):
            self._inconclusive.put_back(look)
        self._ended(look.node, result, glanced=True)

    def _ended(
        self, node: Node, result: ValidationResult | Exception, glanced: bool = False
    ) -> None:
        if isinstance(result, Cancelled):
            return
        if isinstance(result, Exception):
            raise result
        self._tree.record_validation(node, result)
        self._inconclusive.add(node, glanced)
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
