"""Whose turn it is to propose. The free proposers go first, and the model waits for verdicts."""

from collections.abc import Sequence

from repairer.propose.protocol import Critic, Proposer
from repairer.record.state import Node
from repairer.search.allowance import SearchBudget
from repairer.search.choosing import Choosing
from repairer.search.expanding import FREE, PAID, Expanding
from repairer.search.inbox import JobQueue
from repairer.search.judging import JUDGING, Judging
from repairer.search.reviews import REVIEWING, Reviews
from repairer.search.stalls import stall
from repairer.search.strategies import Feedback, NodeChoice, Strategy
from repairer.search.tree import USER, Tree, branch
from repairer.stops import Stop

_PREFETCH = 24  # With so few nodes waiting, the next batch is made while they are judged.
# What the free proposers get before any money is spent: their likeliest candidates come first.
_HEAD_START_SECONDS, _HEAD_START_SHARE = 5.0, 0.1


class Turns:
    def __init__(
        self,
        proposers: Sequence[Proposer],
        strategy: Strategy,
        plateau: int,
        tree: Tree,
        job_queue: JobQueue,
        allowance: SearchBudget,
        judging: Judging,
        reviews: Reviews,
    ) -> None:
        self.model = next((proposer for proposer in proposers if not proposer.free), None)
        self._free = [proposer for proposer in proposers if proposer.free]
        self._tree, self._state, self._plateau = tree, tree.state, plateau
        self._job_queue, self._running = job_queue, job_queue.count_by_kind
        self._allowance, self._judging, self._reviews = allowance, judging, reviews
        self._choosing = Choosing(tree, strategy)
        self._expanding = Expanding(tree, job_queue, strategy.style, allowance.seconds_left)

    def offer_to_free(self, sandboxes: int) -> None:
        # With one sandbox, each choice sees every earlier verdict, which makes runs repeatable.
        unjudged = len(self._state.waiting) + self._running[JUDGING]
        if not self._running[FREE] and unjudged <= (_PREFETCH if sandboxes > 1 else 0):
            any(map(self._take_turn, self._free))

    def offer_to_model(self, patch_in_hand: bool) -> None:
        model = self.model
        if model is None or self._running[PAID] or self._running[REVIEWING]:
            return
        if hint := self._choosing.next_hint():
            hinted, node = hint
            self._expanding.start(model, NodeChoice(node, "the user's hint"), hinted)
            return
        if (
            model.name in self._state.disabled
            or self._awaits_validations()
            or self._in_head_start()
        ):
            return
        if patch_in_hand and not self.model_is_owed():
            return
        if stop := stall(self._expanding.paid, self._plateau):
            self._tree.disable(model.name, stop)
        self._take_turn(model)

    def hint(self, node: Node) -> None:
        self._choosing.hinted.append(node)

    def prune(self, node: Node) -> None:
        """The node and all below it, with the work that is being done for them."""
        doomed = {each.id: each for each in branch(node)}
        for each in doomed.values():
            self._tree.prune(each, USER)
        self._expanding.drop(doomed.values())
        self._job_queue.cancel(lambda job: job.node in doomed and job.kind != JUDGING)

    def awaits_hint(self) -> bool:
        """Whether the user has given one that the model has yet to read."""
        return self.model is not None and any(node.hint for node in self._choosing.hinted)

    def model_is_owed(self) -> bool:
        """Whether a hint awaits its answer, a patch its verdict, or a draft its siblings."""
        if self.model is None:
            return False
        going_on = self._running[PAID] or self.model.name not in self._state.disabled
        own = self._state.expansions_by(self.model.name) if going_on else []
        partway = any(not e.ended and (e.children or e.started.hint) for e in own)
        return partway or self.awaits_hint() or self._judging.owes_paid_validation()

    def busy(self) -> bool:
        """Second looks aside."""
        return any(self._running[kind] for kind in (FREE, PAID, JUDGING, REVIEWING))

    def _take_turn(self, proposer: Proposer) -> bool:
        """Whether the proposer had anything to do."""
        if proposer.name in self._state.disabled:
            return False
        if unfinished := self._expanding.unfinished(proposer):
            self._expanding.launch(proposer, unfinished)
            return True
        match self._choosing.move(proposer):
            case NodeChoice() as choice:
                self._expanding.start(proposer, choice)
                return True
            case Feedback(node):
                return self._reviews.start(node, Critic.FEEDBACK)
            case Stop() as stop:
                self._tree.disable(proposer.name, stop)
        return False

    def _awaits_validations(self) -> bool:
        """A revision needs its parent's critique. A duplicate's is that of the first."""
        state = self._state
        latest = (state.first_of(c) for e in self._expanding.paid[-1:] for c in e.children)
        unjudged = any(node.testing or node.id in state.waiting for node in latest)
        return unjudged or self._judging.owes_paid_validation()

    def _in_head_start(self) -> bool:
        head_start = min(_HEAD_START_SECONDS, _HEAD_START_SHARE * self._allowance.budget.seconds)
        return self._allowance.seconds_spent() < head_start and self.busy()
