"""The search loop."""

from collections.abc import Sequence
from dataclasses import dataclass

from repairer.propose.protocol import Critic, Proposer, Reviewer
from repairer.record.events import CommandReceived, Noted
from repairer.record.nodes import Node
from repairer.record.recorder import Recorder
from repairer.search import endings
from repairer.search.choosing import Choosing
from repairer.search.expanding import FREE, PAID, Expanding
from repairer.search.inbox import Inbox
from repairer.search.judging import JUDGING, Judging
from repairer.search.policies.protocol import Choice, Feedback, Policy
from repairer.search.reviews import REVIEWING, Reviews
from repairer.search.rivals import RivalWindow
from repairer.search.stalls import stall
from repairer.search.tree import USER, Tree, branch
from repairer.stops import Stop
from repairer.verify.verifier import Verifier
from repairer_sandboxes.cancel import Cancel

_TICK_SECONDS = 0.1
_PREFETCH = 24  # With so few nodes waiting, the next batch is made while they are judged.
# What the free proposers get before any money is spent: their likeliest candidates come first.
_HEAD_START_SECONDS, _HEAD_START_SHARE = 5.0, 0.1
_RIVALS_BEFORE_REVIEW_SECONDS = 0.5  # A reviewer tells right from wrong better than rivals do.


@dataclass(frozen=True)
class Team:
    """Who searches, and how."""

    proposers: Sequence[Proposer]
    policy: Policy
    plateau: int
    reviewer: Reviewer | None = None
    critics: bool = False


class Engine:
    def __init__(
        self, recorder: Recorder, verifier: Verifier, team: Team, inbox: Inbox, cancel: Cancel
    ) -> None:
        self.recorder, self.verifier, self.cancel = recorder, verifier, cancel
        self.state = recorder.state
        self.tree = tree = Tree(recorder, verifier)
        assert self.state.budget and self.state.baseline
        self._budget, self._began = self.state.budget, self.state.baseline.at
        self._inbox, self._running, self._plateau = inbox, inbox.count_by_kind, team.plateau
        self._free = [proposer for proposer in team.proposers if proposer.free]
        self._paid = next((proposer for proposer in team.proposers if not proposer.free), None)
        free_names = {proposer.name for proposer in self._free}
        self._proposer_names = {proposer.name for proposer in team.proposers}
        self._judging = Judging(recorder, tree, inbox, verifier, free_names)
        self._choosing = Choosing(tree, team.policy)
        self._expanding = Expanding(recorder, tree, inbox, team.policy.style, self.seconds_left)
        self._rivals = RivalWindow(recorder, free_names)
        self._first_pass_at: float | None = None
        self.reviews = Reviews(
            recorder, tree, inbox, team.reviewer, team.critics, self.seconds_left
        )

    def explore(self) -> Stop | None:
        """Searches until there are passing nodes to choose from, or there is a reason to stop."""
        try:
            while not self._found_enough():
                if stop := self._out_of_budget():
                    return stop
                self._judging.start(self.candidates_left())
                self._expand_freely()
                self._expand_for_money()
                self._judging.start_second_look(idle=not self._has_work())
                if not self._inbox.running:
                    return endings.nothing_left(self.state)
                self._listen()
            return None
        finally:
            self._wind_down()

    def hear_out(self) -> None:
        """Takes in the user's commands, the reviews, and the verdict on a reviewer's patch."""
        try:
            self._listen(seconds=0)
            while self._running[REVIEWING]:
                self._listen()
            while self._judging.owes_paid_verdict() and not self._out_of_budget():
                self._judging.start(self.candidates_left())
                self._listen()
        finally:
            self._wind_down()

    def passing(self) -> list[Node]:
        """As they were proposed, without their minimised forms."""
        nodes = (node for node in self.state.live.values() if node.passing)
        return [node for node in nodes if node.proposed.proposer in self._proposer_names]

    def seconds_left(self) -> float:
        return self._budget.seconds - (self.recorder.seconds - self._began)

    def candidates_left(self) -> int:
        return self._budget.candidates - self.state.candidates

    def _found_enough(self) -> bool:
        standing = self.reviews.standing(self.passing())
        rivals_seen = self._rivals.closed(standing)
        self._first_pass_at = (self._first_pass_at or self.recorder.seconds) if standing else None
        if self._first_pass_at is None or self._model_is_owed():
            return False
        if not self.reviews.votes().keys().isdisjoint(standing):
            return True
        waited = self.recorder.seconds - self._first_pass_at
        return rivals_seen or (self.reviews.at_hand and waited >= _RIVALS_BEFORE_REVIEW_SECONDS)

    def _model_is_owed(self) -> bool:
        """Whether a hint awaits its answer, a patch its verdict, or a draft its siblings."""
        if self._paid is None:
            return False
        going_on = self._running[PAID] or self._paid.name not in self.state.retired
        own = self.state.expansions_by(self._paid.name) if going_on else []
        partway = any(not e.ended and (e.children or e.started.hint) for e in own)
        hinted = any(node.hint for node in self._choosing.hinted)
        return partway or hinted or self._judging.owes_paid_verdict()

    def _out_of_budget(self) -> Stop | None:
        if self.seconds_left() <= 0:
            return endings.out_of_time(self._budget)
        return endings.out_of_candidates(self._budget) if self.candidates_left() <= 0 else None

    def _expand_freely(self) -> None:
        # With one sandbox, each choice sees every earlier verdict, which makes runs repeatable.
        unjudged = len(self.state.waiting) + self._running[JUDGING]
        if self._running[FREE] or unjudged > (_PREFETCH if self.verifier.jobs > 1 else 0):
            return
        if not any(node.vetoes for node in self.passing()):
            any(map(self._take_turn, self._free))

    def _expand_for_money(self) -> None:
        model = self._paid
        if model is None or self._running[PAID] or self._running[REVIEWING]:
            return
        if hint := self._choosing.next_hint():
            self._expanding.start(model, Choice(hint[1], "the user's hint"), hinted=hint[0])
        elif not self._awaits_verdicts() and not self._in_head_start():
            if stop := stall(self._expanding.paid, self._plateau):
                self.tree.retire(model.name, stop)
            if self._model_is_owed() or not self.reviews.standing(self.passing()):
                self._take_turn(model)

    def _take_turn(self, proposer: Proposer) -> bool:
        """Whether the proposer had anything to do."""
        if proposer.name in self.state.retired:
            return False
        if unfinished := self._expanding.unfinished(proposer):
            self._expanding.launch(proposer, unfinished)
            return True
        match self._choosing.move(proposer):
            case Choice() as choice:
                self._expanding.start(proposer, choice)
                return True
            case Feedback(node):
                return self.reviews.start(node, Critic.FEEDBACK)
            case Stop() as stop:
                self.tree.retire(proposer.name, stop)
        return False

    def _awaits_verdicts(self) -> bool:
        """A revision needs its parent's critique. A duplicate's is that of the first."""
        latest = (self.state.first_of(c) for e in self._expanding.paid[-1:] for c in e.children)
        unjudged = any(node.testing or node.id in self.state.waiting for node in latest)
        return unjudged or self._judging.owes_paid_verdict()

    def _in_head_start(self) -> bool:
        head_start = min(_HEAD_START_SECONDS, _HEAD_START_SHARE * self._budget.seconds)
        return self.recorder.seconds - self._began < head_start and self._has_work()

    def _has_work(self) -> bool:
        return any(self._running[kind] for kind in (FREE, PAID, JUDGING, REVIEWING))

    def _listen(self, seconds: float = _TICK_SECONDS) -> None:
        self.cancel.check()
        for command in self._inbox.receive(seconds):
            self._obey(command)

    def _obey(self, command: CommandReceived) -> None:
        """A stop needs nothing here: it cancels the whole run."""
        if command.command == "hint" and self._paid is None:
            self.recorder.emit(Noted("Only a model can read a hint, and this run has none."))
        elif command.command == "hint":
            self._choosing.hinted.append(self.state.nodes[command.node])
        elif command.command == "prune":
            doomed = {node.id: node for node in branch(self.state.nodes[command.node])}
            for node in doomed.values():
                self.tree.prune(node, USER)
            self._expanding.drop(doomed.values())
            self._inbox.cancel(lambda job: job.node in doomed and job.kind != JUDGING)

    def _wind_down(self) -> None:
        """Ends all jobs. Quick ones may finish, in case the search goes on."""
        going_on = self.seconds_left() > 0 and bool(self.passing())
        self._inbox.cancel(lambda job: not (going_on and job.kind in (FREE, JUDGING)))
        while self._inbox.running:
            if self.seconds_left() <= 0:
                self._inbox.cancel()
            self._listen()
