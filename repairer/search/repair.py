"""From the root to an accepted patch: explore, select, minimise, confirm."""

from msgspec.structs import replace

from repairer.record import events
from repairer.record.events import Phase
from repairer.record.nodes import Node
from repairer.record.recorder import Recorder
from repairer.record.verdict import Rung, Verdict
from repairer.search.engine import Engine
from repairer.search.minimise import minimise
from repairer.search.selection import select

_LATE_CONFIRMATIONS = 3  # Once the budget is spent. Each may cost a run of the whole suite.


def repair(engine: Engine) -> Node:
    """The accepted node. Raises Stop if there is none."""
    emit = engine.recorder.emit
    late = 0
    while True:
        emit(events.PhaseStarted(Phase.SEARCH))
        stop = engine.explore()
        late += engine.seconds_left() <= 0
        if stop and (not engine.passing() or late > _LATE_CONFIRMATIONS):
            raise stop

        selection = select(engine.passing(), engine.verifier, engine.cancel)
        emit(events.NodeSelected(selection.node.id, selection.reason))
        emit(events.PhaseStarted(Phase.MINIMISE))
        node = minimise(selection.node, engine)

        emit(events.PhaseStarted(Phase.CONFIRM))
        emit(events.JudgingStarted(node.id))
        engine.tree.judged(
            node, _joined(node.verdict, engine.verifier.confirm(node.patch, engine.cancel))
        )
        if node.passing:
            accept(engine.recorder, node, (*node.doubts, *selection.doubts))
            return node


def accept(recorder: Recorder, node: Node, doubts: tuple[str, ...]) -> None:
    warnings = tuple(dict.fromkeys(doubts))
    recorder.emit(events.NodeAccepted(node.id, "low" if warnings else "high", warnings))


def _joined(search: Verdict | None, confirmation: Verdict) -> Verdict:
    """One ladder from both halves, with the search's doubts kept."""
    assert search
    final = (Rung.SUITE, Rung.REPEAT, Rung.CONTROL)
    first = [check for check in search.checks if check.rung not in final]
    last = [check for check in confirmation.checks if check.rung in final or not check.passed]
    flags = tuple(dict.fromkeys((*search.flags, *confirmation.flags)))
    return replace(confirmation, checks=(*first, *last), flags=flags)
