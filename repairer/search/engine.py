"""The search loop."""

from collections.abc import Sequence

from repairer.propose.protocol import Proposer
from repairer.record.events import CommandReceived
from repairer.record.nodes import Node
from repairer.record.recorder import Recorder
from repairer.search import endings
from repairer.search.expanding import FREE, PAID, Expanding
from repairer.search.inbox import Inbox
from repairer.search.judging import JUDGING, SECOND_LOOK, Judging
from repairer.search.policies.protocol import Policy
from repairer.search.rivals import RivalWindow
from repairer.search.tree import Tree, branch
from repairer.stops import Stop
from repairer.verify.verifier import Verifier
from repairer_sandboxes.cancel import Cancel

USER = "the user"

_TICK_SECONDS = 0.1
_PREFETCH = 24  # With so few nodes waiting, the next batch is made while they are judged.
# What the free proposers get before any money is spent: their likeliest candidates come first.
_HEAD_START_SECONDS, _HEAD_START_SHARE = 5.0, 0.1


class Engine:
    def __init__(
        self,
        recorder: Recorder,
        verifier: Verifier,
        proposers: Sequence[Proposer],
        policy: Policy,
        plateau: int,
        inbox: Inbox,
        cancel: Cancel,
    ) -> None:
        self.recorder, self.verifier, self.cancel = recorder, verifier, cancel
        self.state = recorder.state
        self.tree = Tree(recorder, verifier)
        assert self.state.budget and self.state.baseline
        self._budget, self._began = self.state.budget, self.state.baseline.at
        self._inbox = inbox
        self._free = [proposer for proposer in proposers if proposer.free]
        self._paid = [proposer for proposer in proposers if not proposer.free]
        free_names = {proposer.name for proposer in self._free}
        self._judging = Judging(recorder, self.tree, inbox, verifier, free_names)
        self._expanding = Expanding(recorder, self.tree, inbox, policy, plateau, self.seconds_left)
        self._rivals = RivalWindow(recorder, free_names)

    def explore(self) -> Stop | None:
        """Searches until there are passing nodes to choose from, or there is a reason to stop."""
        try:
            while not self._rivals.closed(self.passing()):
                self.cancel.check()
                if stop := self._out_of_budget():
                    return stop
                self._judging.start(self.candidates_left())
                self._expand()
                self._judging.start_second_look(idle=not self._has_work())
                if not self._inbox.running:
                    return endings.nothing_left(self.state)
                if command := self._inbox.next(min(_TICK_SECONDS, self.seconds_left())):
                    self._obey(command)
            return None
        finally:
            self._wind_down()

    def passing(self) -> list[Node]:
        return [node for node in self.state.live.values() if node.passing]

    def seconds_left(self) -> float:
        return self._budget.seconds - (self.recorder.seconds - self._began)

    def candidates_left(self) -> int:
        return self._budget.candidates - self.state.candidates

    def _out_of_budget(self) -> Stop | None:
        if self.seconds_left() <= 0:
            return endings.out_of_time(self._budget)
        return endings.out_of_candidates(self._budget) if self.candidates_left() <= 0 else None

    def _expand(self) -> None:
        running = self._inbox.count_by_kind
        # With one sandbox, each choice sees every earlier verdict, which makes runs repeatable.
        unjudged = len(self.state.waiting) + running[JUDGING]
        if not running[FREE] and unjudged <= (_PREFETCH if self.verifier.jobs > 1 else 0):
            any(map(self._expanding.start, self._free))
        if not running[PAID] and self._paid_turn():
            any(map(self._expanding.start, self._paid))

    def _paid_turn(self) -> bool:
        head_start = min(_HEAD_START_SECONDS, _HEAD_START_SHARE * self._budget.seconds)
        if not self._paid or self.passing():
            return False
        if self.state.seconds_since_baseline < head_start and self._has_work():
            return False
        # A revision needs its parent's critique.
        return all(expansion.settled for expansion in self._expanding.ended_paid())

    def _has_work(self) -> bool:
        running = self._inbox.count_by_kind
        return bool(running[FREE] or running[PAID] or running[JUDGING])

    def _obey(self, command: CommandReceived) -> None:
        """A stop cancels the whole run, and a hint is in the state already."""
        if command.command == "prune":
            doomed = {node.id: node for node in branch(self.state.nodes[command.node])}
            for node in doomed.values():
                if node is self.state.nodes[command.node] or not node.pruned_by:
                    self.tree.prune(node, USER)
            self._inbox.cancel(lambda job: job.node in doomed and job.kind != JUDGING)

    def _wind_down(self) -> None:
        """Ends all jobs. Quick ones may finish, in case the search goes on."""
        going_on = self.seconds_left() > 0 and not self.cancel.is_set() and bool(self.passing())
        self._inbox.cancel(lambda job: not going_on or job.kind in (PAID, SECOND_LOOK))
        while self._inbox.running and not self.cancel.is_set():
            if command := self._inbox.next(_TICK_SECONDS):
                self._obey(command)
