"""From the root to an accepted patch: explore, select, review, minimise, confirm."""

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
    emit, reviews = engine.recorder.emit, engine.reviews
    confirmed: dict[Node, Node] = {}
    late = 0
    while True:
        emit(events.PhaseStarted(Phase.SEARCH))
        stop = engine.explore()
        late += engine.seconds_left() <= 0
        if stop and (not engine.passing() or late > _LATE_CONFIRMATIONS):
            raise stop

        shortlist = reviews.shortlist(engine.passing())
        selection = select(shortlist, engine.verifier, engine.cancel)
        chosen = selection.node
        emit(events.NodeSelected(chosen.id, selection.reason + _votes(chosen, engine)))
        consulted = reviews.consult(chosen, shortlist)  # The model reads while the tests run.
        node = confirmed.get(chosen) or _confirm(chosen, engine)
        engine.hear_out()
        if not node.passing:
            continue

        confirmed[chosen] = node
        overruled = chosen not in reviews.shortlist(engine.passing())
        if not overruled and not (consulted and chosen.vetoes):
            doubts = (*node.doubts, *selection.doubts, *_models_doubts(chosen, engine))
            accept(engine.recorder, node, doubts, selection.notes)
            return node


def accept(
    recorder: Recorder, node: Node, doubts: tuple[str, ...], notes: tuple[str, ...] = ()
) -> None:
    warnings = tuple(dict.fromkeys((*doubts, *notes)))
    recorder.emit(events.NodeAccepted(node.id, "low" if doubts else "high", warnings))


def _confirm(chosen: Node, engine: Engine) -> Node:
    """Its minimal form, with the verdict of the confirmation."""
    emit = engine.recorder.emit
    emit(events.PhaseStarted(Phase.MINIMISE))
    node = minimise(chosen, engine)
    emit(events.PhaseStarted(Phase.CONFIRM))
    emit(events.JudgingStarted(node.id))
    confirmation = engine.verifier.confirm(node.patch, engine.cancel)
    engine.tree.judged(node, _joined(node.verdict, confirmation))
    return node


def _votes(node: Node, engine: Engine) -> str:
    votes = engine.reviews.votes()[node]
    return f"; the model wrote this code {votes} times" if votes > 1 else ""


def _models_doubts(node: Node, engine: Engine) -> tuple[str, ...]:
    number = node.proposed.expansion
    ended = None if number is None else engine.state.expansions[number].ended
    return (*engine.reviews.doubts(node), *(ended.doubts if ended else ()))


def _joined(search: Verdict | None, confirmation: Verdict) -> Verdict:
    """One ladder from both halves, with the search's doubts kept."""
    assert search
    final = (Rung.SUITE, Rung.REPEAT, Rung.CONTROL)
    first = [check for check in search.checks if check.rung not in final]
    last = [check for check in confirmation.checks if check.rung in final or not check.passed]
    flags = tuple(dict.fromkeys((*search.flags, *confirmation.flags)))
    return replace(confirmation, checks=(*first, *last), flags=flags)
