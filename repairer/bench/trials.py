"""What one arm did on one task with one seed, read from its record."""

from pathlib import Path

from msgspec import Struct

from repairer.audit.findings import Reference, classify
from repairer.audit.shape import searched
from repairer.batch.orders import Outcome
from repairer.bench.arms import Method
from repairer.bench.cases import Case
from repairer.record.events import ROOT
from repairer.record.nodes import ModelCall
from repairer.record.reader import load_state
from repairer.stops import StopReason


class Trial(Struct, frozen=True, kw_only=True):
    arm: str
    task: str
    seed: int
    run_id: str
    stop_reason: StopReason
    delivered: bool  # The arm handed over a patch.
    accepted: bool
    equal: bool
    held_back: bool | None = None  # None if the task has no such tests.
    drafts: tuple[bool, ...]  # Whether each independent first draft passed.
    candidates: int
    revisions: int
    expanded: int
    pruned: int
    drafting_tokens: int
    revising_tokens: int
    tool_calls: int
    cost_usd: float | None  # Cached replies count at their price.
    seconds: float  # Cached replies count at the time that they first took.
    findings: tuple[str, ...]

    @property
    def success(self) -> bool:
        return self.accepted and self.held_back is not False


def read_trial(arm: Method, case: Case, seed: int, outcome: Outcome) -> Trial:
    result = outcome.result
    assert result.record and result.run_id
    state = load_state(Path(result.record))
    first = state.expansions[0].children if arm.uses_model and state.expansions else []
    patch = state.nodes[state.accepted.node].patch if state.accepted else None
    seconds = result.seconds
    if not arm.verified and first:
        patch, seconds = first[0].patch, first[0].proposed.at
    width = state.expansions[0].started.width if arm.uses_model and state.expansions else 0
    passed = [state.first_of(node).passing for node in first]
    drafting = sum(_tokens(call) for call in state.calls.values() if _is_drafting(call))
    findings = classify(state, Reference.of(case.reference, case.files))
    return Trial(
        arm=arm.name,
        task=case.task.id,
        seed=seed,
        run_id=result.run_id,
        stop_reason=result.stop_reason,
        delivered=bool(patch),
        accepted=state.accepted is not None,
        equal=patch is not None and case.equals_reference(patch),
        drafts=(*passed, *[False] * (width - len(passed))),  # A reply may hold no patch.
        candidates=result.candidates,
        revisions=sum(each.started.node != ROOT for each in state.expansions.values()),
        expanded=sum(bool(node.expansions) for node in state.nodes.values()),
        pruned=sum(bool(node.pruned_by) for node in searched(state)),
        drafting_tokens=drafting,
        revising_tokens=result.tokens - drafting,
        tool_calls=sum(len(call.tools) for call in state.calls.values()),
        cost_usd=result.cost_usd,
        seconds=round(seconds + outcome.replayed_seconds, 3),
        findings=tuple(dict.fromkeys(each.kind.value for each in findings)),
    )


def _is_drafting(call: ModelCall) -> bool:
    return call.asked.node == ROOT and call.asked.purpose in ("draft", "diagnose")


def _tokens(call: ModelCall) -> int:
    return call.replied.usage.total if call.replied else 0
