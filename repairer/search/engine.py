"""The search loop."""

from collections.abc import Sequence
from dataclasses import dataclass

from repairer.propose.protocol import Proposer, Reviewer
from repairer.record.events import CommandReceived, Noted
from repairer.record.log import Recorder
from repairer.record.state import Node
from repairer.search import endings
from repairer.search.allowance import SearchBudget
from repairer.search.expanding import FREE, PAID
from repairer.search.inbox import JobQueue
from repairer.search.judging import JUDGING, Judging
from repairer.search.opinions import ReviewResults
from repairer.search.reviews import REVIEWING, Reviews
from repairer.search.rivals import RivalWindow
from repairer.search.strategies import Strategy
from repairer.search.tree import Tree
from repairer.search.turns import Turns
from repairer.stops import Stop
from repairer.verification.verifier import Verifier
from repairer_sandboxes.cancel import Cancel

_TICK_SECONDS = 0.1
_RIVALS_BEFORE_REVIEW_SECONDS = 0.5  # A reviewer tells right from wrong better than rivals do.


@dataclass(frozen=True)
class SearchConfig:
    """Who searches, and how."""

    proposers: Sequence[Proposer]
    strategy: Strategy
    plateau: int
    reviewer: Reviewer | None = None
    critics: bool = False


class Engine:
    def __init__(
        self,
        recorder: Recorder,
        verifier: Verifier,
        config: SearchConfig,
        job_queue: JobQueue,
        cancel: Cancel,
    ) -> None:
        self.recorder, self.verifier, self.cancel = recorder, verifier, cancel
        self.state, self._job_queue = recorder.state, job_queue
        self.tree = tree = Tree(recorder, verifier)
        self._allowance = allowance = SearchBudget(recorder)
        self.seconds_left, self.candidates_left = allowance.seconds_left, allowance.candidates_left
        self._proposer_names = {proposer.name for proposer in config.proposers}
        free_names = {proposer.name for proposer in config.proposers if proposer.free}
        self._judging = judging = Judging(tree, job_queue, verifier, free_names)
        self.opinions = ReviewResults(self.state, config.reviewer.name if config.reviewer else None)
        self.reviews = Reviews(
            tree, job_queue, config.reviewer, config.critics, self.opinions, self.seconds_left
        )
        self._turns = Turns(
            config.proposers,
            config.strategy,
            config.plateau,
            tree,
            job_queue,
            allowance,
            judging,
            self.reviews,
        )
        self._rivals = RivalWindow(recorder, free_names)
        self._first_pass_at: float | None = None

    def explore(self) -> Stop | None:
        """Searches until there are passing nodes to choose from, or there is a reason to stop."""
        try:
            while not self.found_enough():
                if stop := self._allowance.used_up():
                    if self.seconds_left() <= 0 or not self._judging.retest_in_new_forks(idle=True):
                        return stop
                    self._listen()  # A retest is no new candidate, so only time limits it.
                    continue
                self._judging.start(self.candidates_left())
                if not self.opinions.vetoed():  # After a veto, more blind edits are no use.
                    self._turns.offer_to_free(self.verifier.jobs)
                self._turns.offer_to_model(patch_in_hand=bool(self._standing()))
                self._judging.start_second_look(idle=not self._turns.busy())
                if not self._job_queue.running:
                    return endings.nothing_left(self.state)
                self._listen()
            return None
        finally:
            self._wind_down()

    def hear_out(self) -> None:
        """Takes in the user's commands, the reviews, and the verdict on a reviewer's patch."""
        try:
            self._listen(seconds=0)
            while self._job_queue.count_by_kind[REVIEWING]:
                self._listen()
            while self._judging.owes_paid_validation() and not self._allowance.used_up():
                self._judging.start(self.candidates_left())
                self._listen()
        finally:
            self._wind_down()

    def look_further(self) -> bool:
        """For a better blind edit than a doubtful one. Whether the search will go on."""
        return not self.reviews.dependable and self._rivals.widen() and not self.found_enough()

    def judge_passing_again(self) -> None:
        """After a confirmation has shown the ladder new tests, which may catch the rivals too."""
        for node in self.passing():
            self._judging.judge_again(node, self.cancel)

    def passing(self) -> list[Node]:
        """As they were proposed, without their minimised forms."""
        nodes = (node for node in self.state.live.values() if node.passing)
        return [node for node in nodes if node.proposed.proposer in self._proposer_names]

    def found_enough(self) -> bool:
        """A patch that the model stands behind; or any, once it has rivals or can be reviewed."""
        standing, review_expected = self._standing(), self.reviews.dependable
        # The rivals' time must not run out during the wait for a review that then fails.
        rivals_seen = self._rivals.closed(() if review_expected else standing)
        self._first_pass_at = (self._first_pass_at or self.recorder.seconds) if standing else None
        if self._first_pass_at is None or self._turns.model_is_owed():
            return False
        waited = self.recorder.seconds - self._first_pass_at
        reviewable = review_expected and waited >= _RIVALS_BEFORE_REVIEW_SECONDS
        return self.opinions.endorses_any(standing) or rivals_seen or reviewable

    def can_answer_hint(self) -> bool:
        return self._turns.awaits_hint() and not self._allowance.used_up()

    def _standing(self) -> Sequence[Node]:
        return self.opinions.standing(self.passing())

    def _listen(self, seconds: float = _TICK_SECONDS) -> None:
        self._receive(seconds)
        self.cancel.check()  # Last, or a job that the stop has just ended would be started again.

    def _receive(self, seconds: float) -> None:
        for command in self._job_queue.receive(seconds):
            self._obey(command)

    def _obey(self, command: CommandReceived) -> None:
        """A stop needs nothing here: it cancels the whole run."""
        if command.command == "prune":
            self._turns.prune(self.state.nodes[command.node])
        elif command.command == "hint" and self._turns.model:
            self._turns.hint(self.state.nodes[command.node])
        elif command.command == "hint":
            self.recorder.emit(Noted("Only a model can read a hint, and this run has none."))

    def _wind_down(self) -> None:
        """Ends all jobs. Quick ones may finish, in case the search goes on."""
        going_on = self.seconds_left() > 0 and bool(self.passing())
        self._job_queue.cancel(lambda job: not (going_on and job.kind in (FREE, JUDGING)))
        # Even on an interrupt: a call whose end is not recorded counts at its worst case.
        while any(job.kind in (PAID, REVIEWING) for job in self._job_queue.running):
            self._receive(_TICK_SECONDS)
        while self._job_queue.running:
            if self.seconds_left() <= 0:
                self._job_queue.cancel()
            self._listen()
