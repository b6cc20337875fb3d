"""Decides which proposer expands which node, asks it, and adds its proposals to the tree."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

from repairer.propose.protocol import (
    Batch,
    FeedbackLevel,
    Proposal,
    ProposalRequest,
    Proposer,
    ReviewKind,
)
from repairer.record import events
from repairer.record.events import PruneRule
from repairer.record.state import Expansion, Node, RunState
from repairer.search.clues import ProbabilityFilter
from repairer.search.jobs import JobKind, JobQueue
from repairer.search.review import ReviewQueue
from repairer.search.stopping import (
    NODE_PRUNED,
    DeadEnd,
    DescribeDeadEnd,
    SearchBudget,
    find_plateau,
)
from repairer.search.strategies import (
    BestFirst,
    Move,
    NodeChoice,
    RequestFeedback,
    Strategy,
    drafts,
)
from repairer.search.tree import Tree, subtree
from repairer.search.validation import ValidationQueue
from repairer.stops import Stop, StopReason
from repairer_sandboxes.cancel import Cancel, Cancelled

# How long a cheap proposer's plausible patch waits for the answer of a costly one.
_COSTLY_WAIT_SECONDS = 120
# Cheap proposers would slow down the making of the first request, and they wait for its answer too.
_COSTLY_HEAD_START_SECONDS = 2

# More would crowd the evidence out of a prompt.
_SHOWN_ATTEMPTS = 5
_SHOWN_NEAR_MISSES = 3
_SHOWN_CLUES = 3


class _HashedBatch(NamedTuple):
    batch: Batch
    dedup_keys: list[str]  # One for each proposal, computed on the worker thread.


class Expander:
    """Keeps the proposers busy. Cheap ones take turns, and each costly one runs beside them."""

    def __init__(
        self,
        tree: Tree,
        jobs: JobQueue,
        budget: SearchBudget,
        validations: ValidationQueue,
        reviews: ReviewQueue,
        *,
        proposers: Sequence[Proposer],
        strategy: Strategy,
        plateau: int,
        describe_dead_end: DescribeDeadEnd,
        probability_filter: ProbabilityFilter,
    ) -> None:
        self._tree = tree
        self._state = tree.state
        self._emit = tree.recorder.emit
        self._jobs = jobs
        self._budget = budget
        self._validations = validations
        self._reviews = reviews
        self._strategy = strategy
        self._plateau = plateau
        self._describe_dead_end = describe_dead_end
        self._probability_filter = probability_filter

        self._cheap = [proposer for proposer in proposers if not proposer.traits.costly]
        self._costly = [proposer for proposer in proposers if proposer.traits.costly]
        self._hint_reader = next((each for each in proposers if each.traits.reads_feedback), None)
        self._hinted = [node for node in self._state.nodes.values() if node.hint]
        self._busy: set[str] = set()  # The names of the proposers with a running job.
        self._plausible_since: float | None = None
        self._began = time.monotonic()
        # Only this process's expansions, so that a resumed run gets new tries before a plateau.
        self._launched: defaultdict[str, list[Expansion]] = defaultdict(list)
        # Those that were cancelled, or that an earlier process left.
        self._interrupted = [each for each in self._state.expansions.values() if not each.ended]

    # Which proposer runs next.

    def start_expansions(self, has_plausible_patch: bool) -> None:
        """Start an expansion for each proposer whose turn it is."""
        if not has_plausible_patch:
            self._plausible_since = None
        elif self._plausible_since is None:
            self._plausible_since = self._budget.seconds_spent()
        if self._hinted:
            self._answer_hint()
        for proposer in self._costly:
            if not self._is_ready(proposer, has_plausible_patch):
                continue
            if dead_end := find_plateau(self._launched[proposer.name], self._plateau):
                self._tree.disable(proposer.name, self._describe_dead_end(dead_end))
            else:
                self._expand(proposer)
        if has_plausible_patch and self._awaits_costly_answer():
            return  # That answer tells more than further guesses would.
        if not self._costly_goes_first():
            self._start_cheap(has_plausible_patch)

    def _start_cheap(self, has_plausible_patch: bool) -> None:
        if not self._jobs.count(JobKind.CHEAP_EXPANSION) and self._validations.needs_more():
            for proposer in self._cheap:
                if self._is_ready(proposer, has_plausible_patch):
                    self._expand(proposer)
                if proposer.name in self._busy:
                    break

    def has_work_in_progress(self) -> bool:
        """Return whether stopping now would ignore a hint or waste a costly proposer's work."""
        if self._hint_reader and any(node.hint for node in self._hinted):
            return True
        if self._hint_reader and self._is_partway(self._hint_reader):
            return True
        if self._awaits_costly_answer():
            return True
        return any(map(self._is_partway, self._costly)) or self._validations.has_costly_pending()

    def _is_ready(self, proposer: Proposer, has_plausible_patch: bool) -> bool:
        traits = proposer.traits
        if proposer.name in self._busy or proposer.name in self._state.disabled:
            return False
        if traits.screened and self._reviews.results.vetoed():
            return False  # A veto shows that passing the tests is not enough here.
        if traits.costly and self._validations.has_costly_pending():
            return False
        if (traits.costly or traits.reads_feedback) and self._awaits_feedback(proposer):
            return False
        # Only cheap guesses are worth collecting as alternatives to a patch that passes.
        if has_plausible_patch and (traits.costly or not traits.screened):
            return self._is_partway(proposer)
        return True

    def _costly_goes_first(self) -> bool:
        """Return whether a costly proposer has just begun, or its patch is being tested."""
        is_early = time.monotonic() - self._began < _COSTLY_HEAD_START_SECONDS
        is_asking = is_early and bool(self._jobs.count(JobKind.COSTLY_EXPANSION))
        return is_asking or self._validations.has_costly_pending()

    def _awaits_costly_answer(self) -> bool:
        """Return whether a costly proposer is at work, and only cheap guesses have passed.

        Its answer is paid for already, and is likelier to be right than they are.
        """
        if not self._jobs.count(JobKind.COSTLY_EXPANSION):
            return False
        costly = {proposer.name for proposer in self._costly}
        if any(n.passing and n.proposed.proposer in costly for n in self._state.live.values()):
            return False
        since = self._plausible_since
        return since is None or self._budget.seconds_spent() - since < _COSTLY_WAIT_SECONDS

    def _awaits_feedback(self, proposer: Proposer) -> bool:
        """Return whether a review, or a critique of its latest candidates, is still to come."""
        if self._jobs.count(JobKind.REVIEW):
            return True
        launched = self._launched[proposer.name]
        children = launched[-1].children if launched else []
        return any(self._is_pending(self._state.original_of(child)) for child in children)

    def _is_partway(self, proposer: Proposer) -> bool:
        """Return whether it has yet to finish a batch that it has begun, or a hint's answer."""
        if proposer.name in self._state.disabled and proposer.name not in self._busy:
            return False
        own = self._state.expansions_by(proposer.name)
        return any(not each.ended and (each.children or each.started.hint) for each in own)

    def _is_pending(self, node: Node) -> bool:
        return node.testing or node.id in self._state.waiting

    # Which node it expands.

    def _expand(self, proposer: Proposer) -> None:
        """Resume the proposer's interrupted expansion, or do what the strategy says."""
        for expansion in self._interrupted:
            if expansion.started.proposer == proposer.name and not expansion.ended:
                self._interrupted.remove(expansion)
                self._launch(proposer, expansion)
                return
        match self._next_move(proposer):
            case NodeChoice() as choice:
                self._start(proposer, choice)
            case RequestFeedback(node):
                self._reviews.start(node, ReviewKind.FEEDBACK)
            case DeadEnd() as dead_end:
                self._tree.disable(proposer.name, self._describe_dead_end(dead_end))
            case Stop() as stop:
                self._tree.disable(proposer.name, stop)

    def _next_move(self, proposer: Proposer) -> Move:
        """Let the strategy prune the proposer's frontier, and choose from what is left."""
        strategy = self._strategy
        if strategy.needs_model and not proposer.traits.reads_feedback:
            strategy = BestFirst()
        frontier = _frontier(proposer, self._state, self._budget.limits.depth)
        for node, rule in list(strategy.prune(frontier, proposer, self._state)):
            self._tree.prune(node, rule)
        frontier = [node for node in frontier if not node.pruned_by]
        while frontier:
            move = strategy.choose(frontier, proposer, self._state)
            if not (isinstance(move, NodeChoice) and self._is_hopeless(move.node, proposer)):
                return move
            frontier.remove(move.node)
        return None

    def _is_hopeless(self, node: Node, proposer: Proposer) -> bool:
        """Return whether the proposer's further children of the node would not be offered."""
        latest = _latest_expansion(node, proposer)
        return latest is not None and self._probability_filter.is_hopeless(latest, self._budget)

    # The user's commands.

    def add_hint(self, node: Node) -> None:
        """Have the node expanded next, with its hint."""
        if self._hint_reader:
            self._hinted.append(node)
        else:
            self._emit(events.Noted("Only a model can read a hint, and this run has none."))

    def prune_branch(self, top: Node) -> None:
        """Prune a node and its descendants, and cancel the work on them."""
        nodes = {node.id: node for node in subtree(top)}
        for node in nodes.values():
            self._tree.prune(node, PruneRule.USER)
            for expansion in node.expansions:
                if not expansion.ended:
                    number = expansion.started.expansion
                    self._emit(events.ExpansionEnded(number, failure=NODE_PRUNED))
        self._jobs.cancel(lambda job: job.node in nodes and job.kind is not JobKind.VALIDATION)

    def _answer_hint(self) -> None:
        """Expand the first hinted node, or its nearest ancestor that can be expanded."""
        reader = self._hint_reader
        if reader is None or reader.name in self._busy or self._jobs.count(JobKind.REVIEW):
            return
        self._hinted = [node for node in self._hinted if node.hint]
        max_depth = self._budget.limits.depth
        for hinted in self._hinted:
            node = self._state.original_of(hinted)
            if self._is_pending(node):
                continue  # A revision needs its critique.
            while node.parent and (node.validation is None or node.depth >= max_depth):
                node = node.parent
            self._start(reader, NodeChoice(node, "the user's hint"), hinted)
            return

    # Running one expansion.

    def _start(self, proposer: Proposer, choice: NodeChoice, hinted: Node | None = None) -> None:
        started = events.ExpansionStarted(
            expansion=len(self._state.expansions),
            node=choice.node.id,
            proposer=proposer.name,
            reason=choice.reason,
            hint=hinted.hint if hinted else "",
            hinted=hinted.id if hinted else None,
            width=choice.width if proposer.traits.costly else 1,
        )
        self._emit(started)
        self._launch(proposer, self._state.expansions[started.expansion])

    def _launch(self, proposer: Proposer, expansion: Expansion) -> None:
        started = expansion.started
        node = self._state.nodes[started.node]
        if expansion not in self._launched[proposer.name]:
            self._launched[proposer.name].append(expansion)

        # The state is read here, because the worker would see it change.
        informed = (
            proposer.traits.reads_feedback
            and self._strategy.feedback_level is FeedbackLevel.INFORMED
        )
        tried = _earlier_attempts(proposer, self._state) if informed else ()
        clues = tuple(self._state.clues[:_SHOWN_CLUES]) if informed else ()
        lessons = tuple(self._state.lessons)
        earlier_calls = tuple(expansion.calls)
        offered: Counter[str] = Counter()

        def offer(proposal: Proposal) -> None:
            self._jobs.post(partial(add_offered, proposal, self._tree.dedup_key_of(proposal)))

        def add_offered(proposal: Proposal, dedup_key: str) -> None:
            offered[dedup_key] += 1
            # A resumed expansion offers again what it added before.
            if not expansion.ended and offered[dedup_key] > _child_keys(expansion)[dedup_key]:
                self._tree.add(node, proposer.name, proposal, dedup_key, started.expansion)

        def work(cancel: Cancel) -> _HashedBatch:
            request = ProposalRequest(
                expansion=started.expansion,
                node=node,
                examine=self._tree.examiner(self._jobs, cancel),
                cancel=cancel,
                seconds_left=self._budget.seconds_left,
                width=started.width,
                tried=tried,
                clues=clues,
                lessons=lessons,
                hint=started.hint,
                earlier_calls=earlier_calls,
                feedback_level=self._strategy.feedback_level,
                offer=offer,
            )
            return self._next_batch(proposer, request)

        kind = JobKind.COSTLY_EXPANSION if proposer.traits.costly else JobKind.CHEAP_EXPANSION
        self._busy.add(proposer.name)
        self._jobs.start(kind, node.id, work, partial(self._on_result, proposer, expansion))

    def _next_batch(self, proposer: Proposer, request: ProposalRequest) -> _HashedBatch:
        """Ask the proposer, on a worker thread.

        In a resumed run a cheap proposer starts over, so batches with nothing new are skipped.
        """
        while True:
            batch = proposer.propose(request)
            keys = [self._tree.dedup_key_of(proposal) for proposal in batch.proposals]
            all_known = bool(keys) and all(map(self._tree.node_with, keys))
            skip = all_known and not proposer.traits.costly
            if not skip or batch.exhausted or request.cancel.is_set():
                return _HashedBatch(batch, keys)

    def _on_result(
        self, proposer: Proposer, expansion: Expansion, result: _HashedBatch | Exception
    ) -> None:
        self._busy.discard(proposer.name)
        number = expansion.started.expansion
        if expansion.ended:
            return  # Its node was pruned.
        if isinstance(result, Stop) and result.reason is StopReason.TEST_OUTDATED:
            # End the expansion, so that a resumed run asks again and does not replay this answer.
            self._emit(events.ExpansionEnded(number, failure=result.message))
            raise result
        if isinstance(result, Cancelled | Stop):
            self._interrupted.append(expansion)  # Its finished calls are not made again.
            if isinstance(result, Stop) and result.reason is not StopReason.TIME_BUDGET:
                self._tree.disable(proposer.name, result)
            return
        if isinstance(result, Exception):
            raise result
        duplicates = self._add_children(proposer, expansion, result)
        batch = result.batch
        self._emit(
            events.ExpansionEnded(
                number, duplicates, batch.exhausted, batch.failure, batch.unusable, batch.warnings
            )
        )

    def _add_children(self, proposer: Proposer, expansion: Expansion, result: _HashedBatch) -> int:
        """Add the proposals that were not offered early, and return the number of duplicates."""
        started = expansion.started
        parent = self._state.nodes[started.node]
        already_added = _child_keys(expansion)
        dropped = 0
        for proposal, dedup_key in zip(result.batch.proposals, result.dedup_keys, strict=True):
            if already_added[dedup_key]:
                already_added[dedup_key] -= 1
            elif not proposer.traits.costly and self._tree.node_with(dedup_key):
                dropped += 1  # A costly duplicate is kept, as a vote and as a sign of a plateau.
            else:
                self._tree.add(parent, proposer.name, proposal, dedup_key, started.expansion)
        kept = sum(child.proposed.duplicate_of is not None for child in expansion.children)
        return dropped + kept


def _frontier(proposer: Proposer, state: RunState, max_depth: int) -> list[Node]:
    """Return the nodes that the proposer may expand."""
    bases: Iterable[Node]
    if proposer.traits.reads_feedback:
        # Another proposer's near miss often only fits a test, so it is shown but not built on.
        own = set(map(state.original_of, drafts(proposer, state)))
        bases = (node for node in state.live.values() if not node.parent or node in own)
    else:
        bases = (
            node
            for node in state.live.values()
            if not node.parent or _improves_without_regressions(node)
        )
    return [
        node
        for node in bases
        if not node.passing and node.depth < max_depth and not _is_exhausted(node, proposer)
    ]


def _improves_without_regressions(node: Node) -> bool:
    return node.improved and node.score is not None and not node.score.regressions


def _is_exhausted(node: Node, proposer: Proposer) -> bool:
    """Return whether the proposer has said that it has no more children for the node."""
    latest = _latest_expansion(node, proposer)
    return bool(latest and latest.ended and latest.ended.exhausted)


def _latest_expansion(node: Node, proposer: Proposer) -> Expansion | None:
    own = (each for each in reversed(node.expansions) if each.started.proposer == proposer.name)
    return next(own, None)


def _earlier_attempts(proposer: Proposer, state: RunState) -> tuple[Node, ...]:
    """Return the best near misses and vetoed patches of others, then the proposer's own latest."""
    distinct = dict.fromkeys(map(state.original_of, drafts(proposer, state)))
    own = [node for node in distinct if node.validation and node.parent]
    others = [
        node
        for node in state.live.values()
        if node not in own and (node.vetoes or (node.improved and not node.passing))
    ]
    others.sort(key=lambda node: node.score.key if node.score else (), reverse=True)
    return (*others[:_SHOWN_NEAR_MISSES], *own[-_SHOWN_ATTEMPTS:])


def _child_keys(expansion: Expansion) -> Counter[str]:
    return Counter(child.proposed.dedup_key for child in expansion.children)
