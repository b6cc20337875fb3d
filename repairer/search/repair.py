"""From the root to an accepted patch: explore, select, review, minimise, confirm."""

from msgspec.structs import replace

from repairer.propose.protocol import Proposal
from repairer.record import events
from repairer.record.events import FINAL_STAGES, Phase, ValidationResult
from repairer.record.log import Recorder
from repairer.record.state import Node
from repairer.search.engine import Engine
from repairer.search.minimise import minimise
from repairer.search.selection import select
from repairer.verification.execution import TestMode

FINISHER = "finisher"

_LATE_CONFIRMATIONS = 3  # Once the budget is spent. Each may cost a run of the whole suite.


def repair(engine: Engine) -> Node:
    """The accepted node. Raises Stop if there is none."""
    emit, opinions = engine.recorder.emit, engine.opinions
    confirmed: dict[Node, Node] = {}
    late = 0
    while True:
        emit(events.PhaseStarted(Phase.SEARCH))
        stop = engine.explore()
        late += engine.seconds_left() <= 0
        if stop and (not engine.passing() or late > _LATE_CONFIRMATIONS):
            engine.tree.examine(engine.state.nodes[events.ROOT], engine.cancel)  # For the report.
            raise stop

        shortlist = opinions.shortlist(engine.passing())
        selection = select(shortlist, engine.verifier, engine.cancel)
        chosen = selection.node
        if selection.weak and not stop and engine.look_further():
            continue
        emit(events.NodeSelected(chosen.id, selection.reason + _votes(chosen, engine)))
        consulted = engine.reviews.consult(chosen, shortlist)  # It reads while the tests run.
        node = confirmed.get(chosen) or _confirm(chosen, engine)
        engine.hear_out()
        if node.pruned_by:
            engine.tree.prune(chosen, node.pruned_by)  # The user refused its minimal form.
        if not node.passing:
            engine.judge_passing_again()
            continue

        confirmed[chosen] = node
        if _still_stands(chosen, consulted, engine):
            warnings = (*node.warnings, *selection.warnings, *opinions.warnings(chosen))
            accept(engine.recorder, node, warnings, selection.notes)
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
    node = chosen if _goes_beyond_tests(chosen, engine) else minimise(chosen, engine)
    node = _with_related_reverts(node, engine)
    emit(events.PhaseStarted(Phase.CONFIRM))
    final = _finished(node, engine)
    emit(events.JudgingStarted(final.id))
    validation = _joined(
        node.validation, engine.verifier.run_final_verification(final.patch, engine.cancel)
    )
    engine.tree.record_validation(final, validation)
    if final is not node and not final.passing:  # It is the code that has to be revised.
        engine.tree.record_validation(node, validation)
        engine.tree.prune(final, "its parent stands for it")
    return final


def _with_related_reverts(node: Node, engine: Engine) -> Node:
    """Return a node that completes a partial revert, if there is one and it passes too."""
    patch = engine.verifier.completed_revert(node.patch)
    if patch == node.patch:
        return node
    summary = f"{node.proposed.summary}, with the related hunks"
    proposal = Proposal(patch, summary, location=node.proposed.location)
    state = f"{node.proposed.ast_hash}:completed"
    completed = engine.tree.duplicate(state)
    if completed is None:
        completed = engine.tree.add(node, FINISHER, proposal, state)
        engine.recorder.emit(events.JudgingStarted(completed.id))
        validation = engine.verifier.validate(
            patch, ValidationResult(()), TestMode.RETEST_LONG, engine.cancel
        )
        engine.tree.record_validation(completed, validation)
    if completed.passing:
        return completed
    engine.tree.prune(completed, "its parent stands for it")
    return node


def _finished(node: Node, engine: Engine) -> Node:
    """The node that holds the very patch to hand over."""
    patch = engine.verifier.finished(node.patch, engine.cancel)
    if patch == node.patch:
        return node
    proposal = Proposal(patch, node.proposed.summary, location=node.proposed.location)
    state = f"{node.proposed.ast_hash}:finished"
    final = engine.tree.duplicate(state) or engine.tree.add(node, FINISHER, proposal, state)
    assert node.validation
    engine.tree.record_validation(final, node.validation)
    return final


def _goes_beyond_tests(node: Node, engine: Engine) -> bool:
    """Whether it was written to better a passing patch. Minimising would only undo that."""
    answers_veto = bool(engine.opinions.vetoed() and engine.opinions.votes()[node])
    return answers_veto or any(earlier.passing for earlier in node.lineage()[:-1])


def _still_stands(chosen: Node, consulted: bool, engine: Engine) -> bool:
    """After all that the model and the user have said while it was confirmed."""
    if chosen not in engine.opinions.shortlist(engine.passing()) or engine.can_answer_hint():
        return False
    return not consulted or engine.found_enough()


def _votes(node: Node, engine: Engine) -> str:
    votes = engine.opinions.votes()[node]
    return f"; the model wrote this code {votes} times" if votes > 1 else ""


def _joined(search: ValidationResult | None, confirmation: ValidationResult) -> ValidationResult:
    """One ladder from both halves, with the search's doubts kept."""
    assert search
    first = [check for check in search.checks if check.stage not in FINAL_STAGES]
    last = [
        check for check in confirmation.checks if check.stage in FINAL_STAGES or not check.passed
    ]
    warnings = tuple(dict.fromkeys((*search.warnings, *confirmation.warnings)))
    return replace(confirmation, checks=(*first, *last), warnings=warnings)
