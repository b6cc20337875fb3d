"""Asking proposers for the children of the nodes that were chosen."""

from collections import Counter
from collections.abc import Callable, Collection
from functools import partial

from repairer.propose.protocol import (
    Batch,
    Proposal,
    ProposalRequest,
    Proposer,
    Style,
    UnappliedEdit,
)
from repairer.record import events
from repairer.record.state import Expansion, Node
from repairer.search.inbox import JobQueue
from repairer.search.stalls import PRUNED
from repairer.search.strategies import NodeChoice
from repairer.search.tree import Tree
from repairer.stops import Stop, StopReason
from repairer_sandboxes.cancel import Cancel, Cancelled

FREE, PAID = "free expansion", "paid expansion"

_SHOWN_ATTEMPTS, _SHOWN_NEAR_MISSES = 5, 3  # More would crowd the evidence out of a prompt.

_Outcome = tuple[Batch, list[str]]  # With each proposal's state.


class Expanding:
    def __init__(
        self, tree: Tree, job_queue: JobQueue, style: Style, seconds_left: Callable[[], float]
    ) -> None:
        self._recorder, self._tree, self._job_queue = tree.recorder, tree, job_queue
        self._state, self._style, self._seconds_left = tree.state, style, seconds_left
        self.paid: list[Expansion] = []  # Since this process began: a resumed run gets new tries.
        self._unfinished = [e for e in self._state.expansions.values() if e.ended is None]

    def start(self, proposer: Proposer, choice: NodeChoice, hinted: Node | None = None) -> None:
        number = len(self._state.expansions)
        started = events.ExpansionStarted(number, choice.node.id, proposer.name, choice.reason)
        started.width = 1 if proposer.free else choice.width
        if hinted:
            started.hint, started.hinted = hinted.hint, hinted.id
        self._recorder.emit(started)
        self.launch(proposer, self._state.expansions[number])

    def unfinished(self, proposer: Proposer) -> Expansion | None:
        """One that was cancelled, or that the last process left."""
        own = (e for e in self._unfinished if e.started.proposer == proposer.name and not e.ended)
        return next(own, None)

    def drop(self, nodes: Collection[Node]) -> None:
        for expansion in (e for node in nodes for e in node.expansions if not e.ended):
            self._recorder.emit(events.ExpansionEnded(expansion.started.expansion, failure=PRUNED))

    def launch(self, proposer: Proposer, expansion: Expansion) -> None:
        started, node = expansion.started, self._state.nodes[expansion.started.node]
        if expansion in self._unfinished:
            self._unfinished.remove(expansion)
        if not proposer.free and expansion not in self.paid:
            self.paid.append(expansion)
        informed = not proposer.free and self._style is Style.INFORMED
        tried = self._tried(proposer) if informed else ()
        lessons, earlier_calls = tuple(self._state.lessons), tuple(expansion.calls)
        offered: list[str] = []

        def offer(proposal: Proposal) -> None:
            state = self._tree.ast_hash_of(proposal)
            self._job_queue.post(lambda: take(proposal, state))

        def take(proposal: Proposal, state: str) -> None:
            offered.append(state)
            if not expansion.ended and offered.count(state) > _states(expansion)[state]:
                self._tree.add(node, proposer.name, proposal, state, started.expansion)

        def work(cancel: Cancel) -> _Outcome:
            request = ProposalRequest(
                expansion=started.expansion,
                node=node,
                examine=partial(self._tree.examine, cancel=cancel),
                cancel=cancel,
                seconds_left=self._seconds_left,
                width=started.width,
                tried=tried,
                lessons=lessons,
                hint=started.hint,
                earlier_calls=earlier_calls,
                style=self._style,
                offer=offer,
            )
            return self._next_batch(proposer, request)

        kind = FREE if proposer.free else PAID
        self._job_queue.start(kind, node.id, work, partial(self._ended, proposer, expansion))

    def _next_batch(self, proposer: Proposer, request: ProposalRequest) -> _Outcome:
        """After a resumption a free proposer starts from the top, and is run on past the known."""
        while True:
            batch = proposer.propose(request)
            states = [self._tree.ast_hash_of(proposal) for proposal in batch.proposals]
            known = bool(states) and all(map(self._tree.duplicate, states))
            if not (proposer.free and known) or batch.exhausted or request.cancel.is_set():
                return batch, states

    def _ended(
        self, proposer: Proposer, expansion: Expansion, result: _Outcome | Exception
    ) -> None:
        number = expansion.started.expansion
        reason = result.reason if isinstance(result, Stop) else None
        if expansion.ended:
            return  # Its node was pruned.
        if reason is StopReason.TEST_OUTDATED:  # Ended, so that a resumed run asks afresh.
            self._recorder.emit(events.ExpansionEnded(number, failure=str(result)))
        elif isinstance(result, Cancelled | Stop):
            self._unfinished.append(expansion)  # Its finished calls are not made again.
            if isinstance(result, Stop) and reason is not StopReason.TIME_BUDGET:
                self._tree.disable(proposer.name, result)
            return
        if isinstance(result, Exception):
            raise result
        batch, states = result
        duplicates = self._adopt(proposer, expansion, zip(batch.proposals, states, strict=True))
        self._recorder.emit(
            events.ExpansionEnded(
                number, duplicates, batch.exhausted, batch.failure, batch.unusable, batch.warnings
            )
        )

    def _adopt(
        self,
        proposer: Proposer,
        expansion: Expansion,
        proposals: "zip[tuple[Proposal | UnappliedEdit, str]]",
    ) -> int:
        """Adds those that it has not offered already. Returns how many states were known."""
        parent, adopted = self._state.nodes[expansion.started.node], _states(expansion)
        dropped = 0
        for proposal, state in proposals:
            if adopted[state]:
                adopted[state] -= 1
            elif proposer.free and self._tree.duplicate(state):
                dropped += 1
            else:
                self._tree.add(parent, proposer.name, proposal, state, expansion.started.expansion)
        return dropped + sum(c.proposed.duplicate_of is not None for c in expansion.children)

    def _tried(self, proposer: Proposer) -> tuple[Node, ...]:
        """Its own attempts, after the others' best: near misses, and patches that were vetoed."""
        state = self._state
        children = (c for each in state.expansions_by(proposer.name) for c in each.children)
        own = [n for n in dict.fromkeys(map(state.first_of, children)) if n.validation and n.parent]
        others = [
            node
            for node in state.live.values()
            if node not in own and (node.vetoes or (node.improved and not node.passing))
        ]
        others.sort(key=lambda node: node.score.key if node.score else (), reverse=True)
        return (*others[:_SHOWN_NEAR_MISSES], *own[-_SHOWN_ATTEMPTS:])


def _states(expansion: Expansion) -> Counter[str]:
    return Counter(child.proposed.ast_hash for child in expansion.children)
