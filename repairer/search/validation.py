"""Sends candidates to the verifier, and retests those whose result was inconclusive."""

import heapq
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, count, filterfalse
from typing import NamedTuple

from repairer.propose.protocol import Proposal, ProposerTraits
from repairer.record.events import Critique, PruneRule, Stage, ValidationResult
from repairer.record.state import Node
from repairer.search.jobs import JobKind, JobQueue
from repairer.search.minimise import without_previous_edit
from repairer.search.stopping import SearchBudget
from repairer.search.tree import Tree
from repairer.verification.execution import TestMode
from repairer.verification.protocol import Verifier
from repairer_sandboxes.cancel import Cancel, Cancelled

_log = logging.getLogger(__name__)

_PREFETCH = 24  # With this few candidates queued, the next batch is made while they are tested.


class ValidationQueue:
    """Starts validations, records their results, and prunes the candidates that lead nowhere."""

    def __init__(
        self,
        tree: Tree,
        jobs: JobQueue,
        verifier: Verifier,
        budget: SearchBudget,
        traits: Mapping[str, ProposerTraits],
    ) -> None:
        self._tree = tree
        self._state = tree.state
        self._jobs = jobs
        self._verifier = verifier
        self._budget = budget
        self._cheap = {name for name, each in traits.items() if not each.costly}
        self._screened = {name for name, each in traits.items() if each.screened}
        self._retests = RetestQueue(self._state.nodes.values(), budget.limits.seconds)
        # A resumed run may have died between a node's result and its pruning.
        for node in list(self._state.live.values()):
            if node.proposed.expansion is not None:
                self._prune_if_hopeless(node)

    def pending(self) -> int:
        """Return how many candidates are waiting or being validated."""
        return len(self._state.waiting) + self._jobs.count(JobKind.VALIDATION)

    def needs_more(self) -> bool:
        """Return whether the queue is short enough for another batch of cheap candidates."""
        # With one sandbox, each choice sees every earlier result, which makes runs repeatable.
        return self.pending() <= (_PREFETCH if self._verifier.jobs > 1 else 0)

    def has_costly_pending(self) -> bool:
        """Return whether a costly proposer's candidate is waiting or being validated."""
        validations = (job for job in self._jobs.running if job.kind is JobKind.VALIDATION)
        running = (self._state.nodes[job.node] for job in validations)
        pending = chain(running, self._state.waiting.values())
        return any(not self._is_cheap(node) for node in pending)

    def start_waiting(self) -> None:
        """Start as many validations as the sandboxes and the budget allow.

        A costly proposer's candidates start at once, and no cheap one starts until they end.
        """
        running = self._jobs.count(JobKind.VALIDATION)
        capacity = self._budget.candidates_left() - running
        waiting = list(self._state.waiting.values())
        if self.has_costly_pending():
            waiting = list(filterfalse(self._is_cheap, waiting))
        else:
            capacity -= self._jobs.count(JobKind.COSTLY_EXPANSION)  # Leave room for their answers.
            # The guard runs on the host, so one extra job keeps every sandbox busy meanwhile.
            capacity = min(capacity, self._verifier.jobs + 1 - running)
        for node in waiting[: max(capacity, 0)]:
            self._start(node)

    def start_retests(self) -> None:
        """Retest candidates whose result is inconclusive, if time allows."""
        if not self.has_costly_pending():
            self._start_retests(self._retests.next)

    def start_fork_retests(self) -> None:
        """Retest what reused forks rejected, unless a patch passes."""
        if not self._any_passing():
            self._start_retests(self._retests.next_from_reused_fork)

    def has_fork_retests(self) -> bool:
        """Return whether a retest is running or `start_fork_retests` has one to start."""
        if self._any_passing():
            return False
        return self._jobs.count(JobKind.RETEST) > 0 or self._retests.has_from_reused_fork()

    def revalidate(self, node: Node, cancel: Cancel) -> None:
        """Validate a plausible patch again, now, unless the whole suite has been run on it."""
        assert node.validation
        if any(result.stage is Stage.SUITE for result in node.validation.stages):
            return
        test_mode = TestMode.RETEST_LONG if self._is_screened(node) else TestMode.FULL
        self._on_result(node, self._validation_of(node, test_mode)(cancel))

    def _start(self, node: Node) -> None:
        self._tree.start_validation(node)
        test_mode = TestMode.FAIL_FAST if self._is_screened(node) else TestMode.FULL
        work = self._validation_of(node, test_mode)
        self._jobs.start(JobKind.VALIDATION, node.id, work, partial(self._on_result, node))

    def _try_without_previous_edit(self, node: Node) -> None:
        """Test whether a passing node's last edit needs the one before it.

        A wrong edit may fix some targets, and so be built on. The right one would then be ranked,
        and perhaps withheld, as half of an unlikely pair.
        """
        patch = without_previous_edit(node)
        if patch is None or self._budget.candidates_left() <= self._jobs.count(JobKind.VALIDATION):
            return
        assert node.parent and node.parent.parent
        made = node.proposed
        proposal = Proposal(
            patch, made.summary, made.rule, made.location, made.prior, made.warnings
        )
        dedup_key = self._tree.dedup_key_of(proposal)
        if self._tree.node_with(dedup_key) is None:
            self._start(self._tree.add(node.parent.parent, made.proposer, proposal, dedup_key))

    def _start_retests(self, choose: "Callable[[float, bool], Retest | None]") -> None:
        only_retests = len(self._jobs.running) == self._jobs.count(JobKind.RETEST)
        idle = only_retests or self._budget.candidates_left() <= 0
        while self._jobs.count(JobKind.RETEST) < (self._verifier.jobs if idle else 1):
            now = self._budget.seconds_spent()
            retest = choose(now, idle)
            if retest is None:
                return
            _log.debug("Retesting #%d with %s", retest.node.id, retest.test_mode.name)
            work = self._validation_of(retest.node, retest.test_mode)
            on_end = partial(self._on_retest_result, retest, now)
            self._jobs.start(JobKind.RETEST, retest.node.id, work, on_end)

    def _validation_of(
        self, node: Node, test_mode: TestMode
    ) -> Callable[[Cancel], ValidationResult]:
        assert node.parent and node.parent.validation
        return partial(self._verifier.validate, node.patch, node.parent.validation, test_mode)

    def _on_retest_result(
        self, retest: "Retest", began: float, result: ValidationResult | Exception
    ) -> None:
        self._retests.charge(retest, self._budget.seconds_spent() - began)
        if isinstance(result, Cancelled):
            self._retests.put_back(retest)
        self._on_result(retest.node, result, retested=True)

    def _on_result(
        self, node: Node, result: ValidationResult | Exception, retested: bool = False
    ) -> None:
        if isinstance(result, Cancelled):
            return
        if isinstance(result, Exception):
            raise result
        self._tree.record_validation(node, result)
        self._retests.add(node, retested)
        self._prune_if_hopeless(node)
        if node.passing and self._is_screened(node):
            self._try_without_previous_edit(node)

    def _prune_if_hopeless(self, node: Node) -> None:
        if node.passing or node.pruned_by:
            return
        if self._is_screened(node) and not node.improved:
            self._tree.prune(node, PruneRule.NO_GAIN)
        elif node.depth >= self._budget.limits.depth:
            self._tree.prune(node, PruneRule.DEPTH_LIMIT)

    def _any_passing(self) -> bool:
        return any(node.passing for node in self._state.live.values())

    def _is_cheap(self, node: Node) -> bool:
        return node.proposed.proposer in self._cheap

    def _is_screened(self, node: Node) -> bool:
        return node.proposed.proposer in self._screened


class _Entry(NamedTuple):
    rank: int  # The lowest goes first.
    arrival: int
    node: Node
    validation: ValidationResult | None  # The result that is to be checked.

    @property
    def is_current(self) -> bool:
        """Whether the node still has that result, and a better one could bring it back."""
        recoverable = self.node.pruned_by in ("", PruneRule.NO_GAIN)
        return recoverable and self.node.validation is self.validation


@dataclass
class _Tier:
    """One kind of retest, and how much time it may take while there is other work."""

    test_mode: TestMode
    start_seconds: float  # How long the search runs before the first such retest.
    time_share: float  # The share of the time after that which these retests may take.
    spent: float = 0.0
    entries: list[_Entry] = field(default_factory=list)

    def next(self, seconds_searched: float, idle: bool) -> "Retest | None":
        allowed_seconds = self.time_share * (seconds_searched - self.start_seconds)
        affordable = idle or self.spent < allowed_seconds
        while affordable and self.entries:
            entry = heapq.heappop(self.entries)
            if entry.is_current:
                return Retest(entry, self)
        return None


class Retest(NamedTuple):
    """A candidate that was taken from the `RetestQueue`."""

    entry: _Entry
    tier: _Tier

    @property
    def node(self) -> Node:
        return self.entry.node

    @property
    def test_mode(self) -> TestMode:
        return self.tier.test_mode


class RetestQueue:
    """The candidates whose result may be wrong, and when the search can afford to retest one."""

    def __init__(self, nodes: Iterable[Node], budget_seconds: float) -> None:
        # One that improves on its parent and then times out may be a correct but slow fix.
        self._promising = _Tier(TestMode.RETEST_LONG, start_seconds=0, time_share=0.25)
        # The others are seldom right, and most repairs are found in the first seconds.
        self._screened = _Tier(TestMode.RETEST, start_seconds=3, time_share=0.1)
        self._hanging = _Tier(TestMode.RETEST_LONG, start_seconds=20, time_share=0.2)
        # Each of these retests ends a reused fork, so they wait for the budget's last fifth.
        self._from_reused_fork = _Tier(
            TestMode.RETEST, start_seconds=0.8 * budget_seconds, time_share=0.5
        )
        self._count_by_failure: Counter[Critique | None] = Counter()
        self._arrivals = count()
        for node in nodes:
            self.add(node, retested=False)

    def add(self, node: Node, retested: bool) -> None:
        """Queue the node if its result is inconclusive or came from a reused fork."""
        validation = node.validation
        if validation is None:
            return
        if validation.inconclusive:
            if node.improved:
                self._push(self._promising, node)
            else:
                self._push(self._hanging if retested else self._screened, node)
        if validation.reused_fork:
            # Most candidates fail alike, so one that failed on leftover state tends to stand out.
            self._count_by_failure[validation.critique] += 1
            self._push(self._from_reused_fork, node, self._count_by_failure[validation.critique])

    def next(self, seconds_searched: float, idle: bool) -> Retest | None:
        """Take a candidate that timed out, or was not run on every target or in suite order."""
        for tier in (self._promising, self._screened, self._hanging):
            if retest := tier.next(seconds_searched, idle):
                return retest
        return None

    def next_from_reused_fork(self, seconds_searched: float, idle: bool) -> Retest | None:
        """Take a candidate that may have failed on state that an earlier one left in its fork."""
        return self._from_reused_fork.next(seconds_searched, idle)

    def has_from_reused_fork(self) -> bool:
        return any(entry.is_current for entry in self._from_reused_fork.entries)

    def charge(self, retest: Retest, seconds: float) -> None:
        """Count a retest's duration against its tier's share of the time."""
        retest.tier.spent += seconds

    def put_back(self, retest: Retest) -> None:
        heapq.heappush(retest.tier.entries, retest.entry)

    def _push(self, tier: _Tier, node: Node, rank: int = 0) -> None:
        heapq.heappush(tier.entries, _Entry(rank, next(self._arrivals), node, node.validation))
