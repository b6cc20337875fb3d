"""The search loop: propose, validate, rank, review, finalise.

Worker threads run proposers, tests and reviews, and hand back results. The scheduler's thread
handles those one at a time, and is the only one that changes the tree or the baseline.
"""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from repairer.propose.protocol import FeedbackLevel, Proposer, Reviewer
from repairer.record import events
from repairer.record.events import ROOT, Phase, PruneRule
from repairer.record.evidence import EvidenceKind, Question
from repairer.record.log import Recorder
from repairer.record.state import Node
from repairer.search.clues import ProbabilityFilter
from repairer.search.expansion import Expander
from repairer.search.finalise import Finaliser, accept
from repairer.search.jobs import JobKind, JobQueue
from repairer.search.question import answer_evidence, prune_by_answer
from repairer.search.ranking import Selection, select
from repairer.search.review import ReviewQueue
from repairer.search.stopping import (
    PLATEAU,
    AlternativesWindow,
    Clock,
    DescribeDeadEnd,
    SearchBudget,
    nothing_left,
)
from repairer.search.strategies import Strategy
from repairer.search.tree import Tree
from repairer.search.validation import ValidationQueue
from repairer.stops import Stop
from repairer.verification.protocol import Verifier
from repairer_sandboxes.cancel import Cancel

_log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1
# Final verifications after the time is up. Each may cost a run of the whole suite.
_MAX_LATE_VERIFICATIONS = 3


@dataclass(frozen=True, kw_only=True)
class SearchConfig:
    """The parts that a search is assembled from."""

    proposers: Sequence[Proposer]  # Cheap ones are asked in this order.
    strategy: Strategy
    clock: Clock
    describe_dead_end: DescribeDeadEnd  # Words the stop when a proposer has nothing more.
    plateau: int = PLATEAU  # Expansions without improvement that disable a costly proposer.
    reviewer: Reviewer | None = None
    critics: bool = False  # Whether the reviewer also acts as the specialised critics.
    probability_filter: ProbabilityFilter = field(default_factory=ProbabilityFilter)
    answer_seconds: float = 0  # How long to wait for the user's answer; 0 if nobody can be asked.


class Decision(Enum):
    """Whether the search continues. A search that fails gives a `Stop` instead."""

    CONTINUE = auto()
    ENOUGH = auto()  # There are enough plausible patches to choose from.
    EXHAUSTED = auto()  # It cannot continue, but has a plausible patch to fall back on.


class Scheduler:
    """Runs one search, from the root node to an accepted patch."""

    def __init__(
        self,
        recorder: Recorder,
        verifier: Verifier,
        config: SearchConfig,
        jobs: JobQueue,
        cancel: Cancel,
    ) -> None:
        self._recorder = recorder
        self._state = recorder.state
        self._verifier = verifier
        self._config = config
        self._jobs = jobs
        self._cancel = cancel
        self._traits = {proposer.name: proposer.traits for proposer in config.proposers}

        self.tree = tree = Tree(recorder, verifier)
        self._budget = budget = SearchBudget(self._state, config.clock)
        self._window = AlternativesWindow(
            self._state, config.clock, self._traits, config.probability_filter.estimate
        )
        self._validations = ValidationQueue(tree, jobs, verifier, budget, self._traits)
        self._reviews = ReviewQueue(
            tree,
            jobs,
            budget,
            config.reviewer,
            critics=config.critics,
            shows_objections=config.strategy.feedback_level is FeedbackLevel.INFORMED,
        )
        self._review_results = self._reviews.results
        self._expander = Expander(
            tree,
            jobs,
            budget,
            self._validations,
            self._reviews,
            proposers=config.proposers,
            strategy=config.strategy,
            plateau=config.plateau,
            describe_dead_end=config.describe_dead_end,
            probability_filter=config.probability_filter,
        )
        self._finaliser = Finaliser(tree, verifier, budget, cancel)

        self._idle = False  # No job could be started, and nothing has happened since.
        self._late_verifications = 0

    def run(self) -> Node:
        """Search, and return the accepted node. Raises Stop if there is none."""
        self._recorder.emit(events.PhaseStarted(Phase.SEARCH))
        try:
            while True:
                self._update_window()
                decision = self._decide()
                if decision is Decision.CONTINUE:
                    self._propose()
                    self._validate()
                    self._wait_for_results()
                elif self._jobs.running:
                    self._end_jobs()  # Their last results may change the decision.
                elif isinstance(decision, Stop):
                    self.tree.examine(self._state.nodes[ROOT], self._cancel)  # For the report.
                    raise decision
                else:
                    shortlist = self._review_results.shortlist(self._plausible())
                    selection = self._rank(shortlist, decision)
                    if selection is None:
                        continue
                    self._reviews.start_due(selection.node, shortlist)  # They run meanwhile.
                    if accepted := self._finalise(selection):
                        return accepted
                    self._recorder.emit(events.PhaseStarted(Phase.SEARCH))
        finally:
            self._end_jobs()

    def _decide(self) -> Decision | Stop:
        """Return whether the search continues, without changing any state.

        Three things end a search by raising instead: a proposer's report that the test is
        outdated, setting aside the last target as flaky, and cancellation.
        """
        patches = self._window.patches
        may_choose = patches and not self._expander.has_work_in_progress()
        if may_choose and (self._window.is_closed() or self._review_results.endorses_any(patches)):
            return Decision.ENOUGH

        if self._budget.seconds_left() <= 0:
            stop = self._budget.time_stop()
            if self._late_verifications >= _MAX_LATE_VERIFICATIONS:
                return stop
        elif self._budget.candidates_left() <= 0:
            if self._validations.has_fork_retests():  # A retest is not a new candidate.
                return Decision.CONTINUE
            stop = self._budget.candidate_stop()
        elif self._idle:
            stop = nothing_left(self._state, self._config.describe_dead_end)
        else:
            return Decision.CONTINUE
        return Decision.EXHAUSTED if self._plausible() else stop

    # The steps of the loop.

    def _propose(self) -> None:
        if self._budget.candidates_left() > 0:
            self._expander.start_expansions(has_plausible_patch=bool(self._window.patches))

    def _validate(self) -> None:
        if self._budget.candidates_left() > 0:
            self._validations.start_waiting()
            self._validations.start_retests()
        self._validations.start_fork_retests()

    def _wait_for_results(self) -> None:
        self._idle = not self._jobs.running
        if not self._idle:
            self._receive()

    def _rank(self, shortlist: Sequence[Node], decision: Decision) -> Selection | None:
        """Choose the best plausible patch, or return None to look for a better one first."""
        _log.debug("Ranking %d plausible patches: %s", len(shortlist), decision.name)
        if self._budget.seconds_left() <= 0:
            self._late_verifications += 1
        probability_filter = self._config.probability_filter
        selection = select(
            shortlist, self.tree, self._verifier, self._cancel, probability_filter.estimate
        )
        if decision is Decision.ENOUGH and not self._reviews.is_dependable:
            if selection.worth_searching_longer:
                self._window.widen()
            if self._decide() is Decision.CONTINUE:
                _log.debug("#%d is in doubt, so the search continues", selection.node.id)
                return None
        if selection.question and self._config.answer_seconds and not self._state.question:
            self._ask(selection.question)
        if prune_by_answer(shortlist, self.tree, self._cancel):
            self._idle = False
            return None
        if probability_filter.is_too_low(selection.probability) and not selection.is_confirmed:
            probability_filter.withhold(shortlist, self._recorder)
            self._idle = False
            return None
        reason = selection.reason + self._review_results.describe_votes(selection.node)
        self._recorder.emit(events.NodeSelected(selection.node.id, reason))
        return selection

    def _finalise(self, selection: Selection) -> Node | None:
        """Minimise and verify the chosen patch, and accept it if it is still the best."""
        chosen = selection.node
        results = self._review_results
        final = self._finaliser.minimise_and_verify(chosen)
        self._wait_for_reviews()
        if final.pruned_by == PruneRule.USER:
            self.tree.prune(chosen, PruneRule.USER)  # The user refused its minimised form.
        if not final.passing:
            # The tests that it broke are now run on every candidate, and may catch others too.
            for node in self._plausible():
                self._validations.revalidate(node, self._cancel)
            self._idle = False
            return None

        # A veto, a better patch or a hint may have arrived in the meantime.
        self._update_window()
        if chosen not in results.shortlist(self._plausible()):
            return None
        if self._decide() is Decision.CONTINUE:
            return None
        self.tree.assess(final, self._cancel)
        evidence = [
            *selection.evidence,
            *final.evidence,
            *map(EvidenceKind.REVIEW.evidence, results.warnings(chosen)),
            *answer_evidence(final, self.tree, self._cancel),
        ]
        asked = self._state.question
        question = asked if asked and asked.answer else selection.question
        probability = None if selection.probability is None else round(selection.probability, 3)
        accept(self._recorder, final, evidence, question, probability)
        return final

    def _wait_for_reviews(self) -> None:
        """Handle the user's commands and the reviews, and validate any patch of the reviewer's."""
        self._receive(seconds=0)
        while self._jobs.count(JobKind.REVIEW):
            self._receive()
        while self._validations.has_costly_pending() and not self._budget.is_spent():
            self._validations.start_waiting()
            self._receive()
        self._end_jobs()

    def _ask(self, question: Question) -> None:
        """Wait for the user's answer, but not for ever: they may have walked away."""
        self._recorder.emit(events.QuestionAsked(question))
        deadline = time.monotonic() + self._config.answer_seconds
        while self._state.awaits_answer and time.monotonic() < deadline:
            self._receive()
        if self._state.awaits_answer:
            self._recorder.emit(events.CommandReceived("skip"))
        asked = self._state.question
        is_none_right = self._state.is_answered and asked and not asked.answer
        if is_none_right and any(traits.reads_feedback for traits in self._traits.values()):
            outcomes = " or ".join(choice.outcome for choice in question.choices)
            hint = f"A patch is wrong if `{question.call}` {outcomes}."
            self._on_command(events.CommandReceived("hint", ROOT, hint))

    # Plausible patches.

    def _plausible(self) -> list[Node]:
        """Return the passing candidates as proposed, without minimised forms and clues."""
        clues = self._state.probability_by_clue
        passing = (n for n in self._state.live.values() if n.passing and n not in clues)
        return [node for node in passing if node.proposed.proposer in self._traits]

    def _update_window(self) -> None:
        eligible = self._review_results.worth_stopping_for(self._plausible())
        self._window.update(eligible, review_expected=self._reviews.is_dependable)

    # Results and commands from other threads.

    def _receive(self, seconds: float = _POLL_SECONDS, check_cancel: bool = True) -> None:
        if self._jobs.receive(seconds, self._on_command):
            self._idle = False
        if check_cancel:
            self._cancel.check()  # Last, or a job that a stop has just ended would be restarted.

    def _on_command(self, command: events.CommandReceived) -> None:
        """Record and handle a prune or a hint. A stop never comes here: it cancels the run."""
        self._recorder.emit(command)
        if command.command == "prune":
            self._expander.prune_branch(self._state.nodes[command.node])
        elif command.command == "hint":
            self._expander.add_hint(self._state.nodes[command.node])

    def _end_jobs(self) -> None:
        """Cancel the jobs and wait for them. Quick ones may finish, if the search can continue."""
        may_continue = self._budget.seconds_left() > 0 and bool(self._plausible())
        spared = (JobKind.CHEAP_EXPANSION, JobKind.VALIDATION) if may_continue else ()
        self._jobs.cancel(lambda job: job.kind not in spared)
        # Wait even after an interrupt: a call whose end is not logged counts at its highest cost.
        while self._jobs.count(JobKind.COSTLY_EXPANSION) or self._jobs.count(JobKind.REVIEW):
            self._receive(check_cancel=False)
        while self._jobs.running:
            if self._budget.seconds_left() <= 0:
                self._jobs.cancel()
            self._receive()
