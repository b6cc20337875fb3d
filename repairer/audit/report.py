"""An audit as an object, and as lines of text."""

from collections.abc import Iterator

from msgspec import Struct

from repairer.audit.findings import Finding, FindingKind, Reference, classify
from repairer.audit.recheck import Recheck
from repairer.audit.shape import Ancestor, Level, ancestors, levels, winner
from repairer.record.state import RunState
from repairer.stops import StopReason
from repairer.text import count, some_of

_ADVICE_BY_KIND = {
    FindingKind.FALSELY_ACCEPTED: "Read the patch, and add a test that tells it from its rivals.",
    FindingKind.PRUNED_TOO_EARLY: "Try a higher --beam-width or --max-depth, or "
    "--strategy best-first.",
    FindingKind.NEVER_LOCATED: "Name the last good commit with --since, or the place with --issue.",
    FindingKind.NEVER_GENERATED: "Try a model, a stronger one, or a description with --issue.",
    FindingKind.FALSE_CRITIQUE: "Prefer a strategy that reads the tests' results, such as refine.",
    FindingKind.OUT_OF_BUDGET: "`repairer audit --recheck` tells whether a candidate in "
    "hand would pass.",
}
_SENTENCE_BY_CAUSE = {
    "scoring": "The scoring was at fault",
    "budget": "The budget was the limit",
    "neither": "None of them was a missed repair",
}


class Audit(Struct, frozen=True, kw_only=True):
    """Programs depend on its keys: add freely, rename nothing."""

    schema: int = 1
    run_id: str
    stop_reason: StopReason | None  # None while the run has not ended.
    findings: list[Finding]
    depths: list[Level]
    winner: int | None
    ancestors: list[Ancestor]
    recheck: Recheck | None


def audit(state: RunState, reference: Reference | None, recheck: Recheck | None) -> Audit:
    assert state.started
    findings, won = classify(state, reference), winner(state)
    if recheck and (recheck.misjudged or recheck.unreached):
        disproved = (FindingKind.NEVER_LOCATED, FindingKind.NEVER_GENERATED)
        findings = [each for each in findings if each.kind not in disproved]
    if recheck and (dropped := (*recheck.misjudged, *recheck.underrated)):
        evidence = f"A full run shows more in {count(len(dropped), 'dropped candidate')}."
        findings.insert(0, Finding(FindingKind.PRUNED_TOO_EARLY, True, evidence, dropped))
    return Audit(
        run_id=state.started.run_id,
        stop_reason=state.result.stop_reason if state.result else None,
        findings=findings,
        depths=levels(state),
        winner=won.id if won else None,
        ancestors=ancestors(state),
        recheck=recheck,
    )


def audit_lines(found: Audit) -> Iterator[str]:
    yield f"Run {found.run_id}: {found.stop_reason or 'not ended'}"
    yield ""
    for each in found.findings:
        yield f"{each.kind.replace('_', ' ').capitalize()}{'' if each.sure else ', perhaps'}"
        yield f"  {each.evidence}{f' See {_numbers(each.nodes)}.' * bool(each.nodes)}"
        if each.kind in _ADVICE_BY_KIND and not (
            found.recheck and each.kind is FindingKind.OUT_OF_BUDGET
        ):
            yield f"  {_ADVICE_BY_KIND[each.kind]}"
    if not found.findings:
        yield "The record shows no fault in the search." if found.depths else "No search ran."
    if found.depths:
        yield f"\n{'DEPTH':>5}{'PROPOSED':>10}{'TESTED':>10}{'KEPT':>10}{'EXPANDED':>10}"
    for level in found.depths:
        numbers = (level.proposed, level.tested, level.kept, level.expanded)
        yield f"{level.depth:>5}" + "".join(f"{number:>10,}" for number in numbers)
    if found.winner is not None:
        yield f"\nThe winner, #{found.winner}, " + (
            "descends from:" if found.ancestors else "was proposed straight from the root."
        )
    for node in found.ancestors:
        place = f"rank {node.rank} of {node.of} at depth {node.depth}"
        yield f"  #{node.node}: score {node.score:.2f}, {place}{', scored low' * node.low}"
    if found.recheck:
        yield from _recheck_lines(found.recheck)


def _recheck_lines(recheck: Recheck) -> Iterator[str]:
    eligible = count(recheck.eligible, "dropped or untested candidate")
    yield f"\nRan {recheck.checked:,} of {eligible} in full. {_SENTENCE_BY_CAUSE[recheck.cause]}."
    for what, nodes in (
        ("Dropped, but pass", recheck.misjudged),
        ("Dropped, but fix more than was scored", recheck.underrated),
        ("Never tested, and pass", recheck.unreached),
    ):
        if nodes:
            yield f"  {what}: {_numbers(nodes)}"
    if recheck.checked < recheck.eligible:
        yield "  The time ran out; raise --max-seconds to run the rest."


def _numbers(nodes: tuple[int, ...]) -> str:
    return some_of([f"#{node}" for node in nodes], 10)
