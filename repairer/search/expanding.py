"""Asking proposers for the children of the nodes that the policy chooses."""

from collections.abc import Callable, Sequence
from functools import partial

from repairer.propose.protocol import Batch, Proposer, Request
from repairer.record import events
from repairer.record.nodes import Expansion, Node
from repairer.record.recorder import Recorder
from repairer.search.inbox import Inbox
from repairer.search.policies.protocol import Policy
from repairer.search.stalls import stall
from repairer.search.tree import Tree
from repairer.stops import Stop, StopReason
from repairer_sandboxes.cancel import Cancel, Cancelled

FREE, PAID = "free expansion", "paid expansion"

_SHOWN_ATTEMPTS, _SHOWN_NEAR_MISSES = 12, 3  # More would crowd the evidence out of a prompt.

_Outcome = tuple[Batch, list[str]]  # With each proposal's state.


class Expanding:
    def __init__(
        self,
        recorder: Recorder,
        tree: Tree,
        inbox: Inbox,
        policy: Policy,
        plateau: int,
        seconds_left: Callable[[], float],
    ) -> None:
        self._recorder, self._tree, self._inbox, self._policy = recorder, tree, inbox, policy
        self._state, self._plateau, self._seconds_left = recorder.state, plateau, seconds_left
        self._paid: list[Expansion] = []  # Since this process began: a resumed run gets new tries.
        self._unfinished = [e for e in self._state.expansions.values() if e.ended is None]

    def start(self, proposer: Proposer) -> bool:
        """Starts the proposer's next expansion, if it has one."""
        if not proposer.free and (stop := stall(self._paid, self._plateau)):
            self._retire(proposer, stop)
        if proposer.name in self._state.retired:
            return False
        width = 1
        if unfinished := [e for e in self._unfinished if e.started.proposer == proposer.name]:
            expansion = unfinished[0]
            self._unfinished.remove(expansion)
        elif (frontier := self._frontier(proposer)) and (
            choice := self._policy.choose(frontier, proposer, self._state)
        ):
            number, node, width = len(self._state.expansions), choice.node, choice.width
            hint = "" if proposer.free else node.hint
            started = events.ExpansionStarted(number, node.id, proposer.name, choice.reason, hint)
            self._recorder.emit(started)
            expansion = self._state.expansions[number]
        else:
            return False
        self._launch(proposer, expansion, width)
        return True

    def ended_paid(self) -> list[Expansion]:
        return [expansion for expansion in self._paid if expansion.ended]

    def _frontier(self, proposer: Proposer) -> list[Node]:
        def is_open(node: Node) -> bool:
            if node.passing or (proposer.free and node.parent and not _clean_gain(node)):
                return False
            own = (e for e in reversed(node.expansions) if e.started.proposer == proposer.name)
            last = next(own, None)
            return not (last and last.ended and last.ended.exhausted)

        frontier = list(filter(is_open, self._state.live.values()))
        hinted = [node for node in frontier if node.hint and not proposer.free]
        return hinted or frontier

    def _launch(self, proposer: Proposer, expansion: Expansion, width: int) -> None:
        node = self._state.nodes[expansion.started.node]
        tried = () if proposer.free else self._tried(proposer)
        lessons, earlier_calls = tuple(self._state.lessons), tuple(expansion.calls)

        def work(cancel: Cancel) -> _Outcome:
            request = Request(
                expansion=expansion.started.expansion,
                node=node,
                examine=partial(self._tree.examine, cancel=cancel),
                cancel=cancel,
                seconds_left=self._seconds_left,
                width=width,
                tried=tried,
                lessons=lessons,
                hint=expansion.started.hint,
                earlier_calls=earlier_calls,
            )
            batch = proposer.propose(request)
            return batch, [self._tree.state_of(proposal) for proposal in batch.proposals]

        if not proposer.free and expansion not in self._paid:
            self._paid.append(expansion)
        kind = FREE if proposer.free else PAID
        self._inbox.start(kind, node.id, work, partial(self._ended, proposer, expansion))

    def _ended(
        self, proposer: Proposer, expansion: Expansion, result: _Outcome | Exception
    ) -> None:
        number, parent = expansion.started.expansion, self._state.nodes[expansion.started.node]
        if parent.pruned_by and (
            isinstance(result, Cancelled) or not isinstance(result, Exception)
        ):
            self._recorder.emit(events.ExpansionEnded(number, failure="its node was pruned"))
        elif isinstance(result, Cancelled):
            self._unfinished.append(expansion)  # Its finished calls are not made again.
        elif isinstance(result, Stop) and result.reason is not StopReason.TEST_OUTDATED:
            self._retire(proposer, result)
        elif isinstance(result, Exception):
            raise result
        else:
            batch, states = result
            duplicates = 0
            for proposal, state in zip(batch.proposals, states, strict=True):
                seen = self._tree.twin(state) is not None
                duplicates += seen
                if not (seen and proposer.free):
                    self._tree.add(parent, proposer.name, proposal, state, number)
            self._recorder.emit(
                events.ExpansionEnded(
                    number, duplicates, batch.exhausted, batch.failure, batch.unusable
                )
            )

    def _retire(self, proposer: Proposer, stop: Stop) -> None:
        if proposer.name not in self._state.retired:
            self._recorder.emit(events.ProposerRetired(proposer.name, stop.reason, stop.message))

    def _tried(self, proposer: Proposer) -> tuple[Node, ...]:
        expansions = self._state.expansions.values()
        own = [c for e in expansions if e.started.proposer == proposer.name for c in e.children]
        others = [n for n in self._state.live.values() if n.improved and n not in own]
        others.sort(key=lambda node: node.score.key if node.score else (), reverse=True)
        judged: Sequence[Node] = [node for node in own if node.verdict]
        return (*others[:_SHOWN_NEAR_MISSES], *judged[-_SHOWN_ATTEMPTS:])


def _clean_gain(node: Node) -> bool:
    """A template cannot read a critique, so it builds only on what is better and breaks nothing."""
    return node.improved and node.score is not None and not node.score.regressions
