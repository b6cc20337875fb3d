"""`repairer audit`: retests dropped candidates, and reports the findings."""

import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from repairer.audit.findings import (
    Ancestor,
    Finding,
    FindingKind,
    Level,
    Reference,
    ancestors,
    classify,
    levels,
    searched,
    winner,
)
from repairer.record.events import Score, ValidationResult
from repairer.record.state import Node, RunState, Status
from repairer.run.reproduce import frozen_test
from repairer.run.run import Run
from repairer.run.setup import open_verifier
from repairer.settings.model import Settings
from repairer.stops import Stop, StopReason
from repairer.text import count, some_of
from repairer.verification.execution import TestMode
from repairer.workspace.snapshot import Snapshot, load_snapshot
from repairer_sandboxes.cancel import Cancel, Cancelled

_Cause = Literal["scoring", "budget", "neither"]

_ADVICE_BY_KIND = {
    FindingKind.FALSELY_ACCEPTED: "Read the patch, and add a test that only a correct one passes.",
    FindingKind.PRUNED_TOO_EARLY: "Try a higher --beam-width or --max-depth, or "
    "--strategy best-first.",
    FindingKind.NEVER_LOCATED: "Name the last good commit with --since, or the place with --issue.",
    FindingKind.NEVER_GENERATED: "Try a model, a stronger one, or a description with --issue.",
    FindingKind.FALSE_CRITIQUE: "Prefer a strategy that reads the tests' results, such as refine.",
    FindingKind.OUT_OF_BUDGET: "`repairer audit --recheck` shows whether an untested candidate "
    "would pass.",
}
_SENTENCE_BY_CAUSE = {
    "scoring": "The scoring was at fault",
    "budget": "The budget was the limit",
    "neither": "None of them was a missed repair",
}


class Recheck(Struct, frozen=True):
    """The result of fully testing the candidates that a search dropped or never reached."""

    cause: _Cause
    eligible: int
    checked: int
    misjudged: tuple[int, ...]  # Dropped, although they pass.
    underrated: tuple[int, ...]  # Dropped, although they fix more than the record says.
    unreached: tuple[int, ...]  # Never tested, and they pass.


def recheck(
    state: RunState, directory: Path, settings: Settings, on_start: Callable[[Run], None]
) -> Recheck:
    """Fully test dropped and untested candidates, for at most `settings.max_seconds`.

    The run's record is not changed. `on_start` is given the temporary run that does the testing.
    """
    nodes = sorted(
        filter(_is_worth_rechecking, searched(state)), key=_recheck_priority, reverse=True
    )
    validations: dict[Node, ValidationResult] = {}
    if nodes:
        snapshot = load_snapshot(directory)
        with tempfile.TemporaryDirectory(prefix="repairer-recheck-") as scratch:
            run = Run.create("fix", snapshot.root, replace(settings, runs_dir=scratch, since=None))
            on_start(run)
            result = run.execute(partial(_validate_all, directory, snapshot, nodes, validations))
        if result.stop_reason is StopReason.INTERRUPTED:
            raise Stop(result.stop_reason, "The recheck was interrupted; run it again.")
        if result.stop_reason is not StopReason.FRONTIER_EMPTY:
            raise Stop(result.stop_reason, result.message)

    passing = [node for node, validation in validations.items() if validation.passed]
    misjudged = sorted(node.id for node in passing if node.validation or node.pruned_by)
    unreached = sorted(node.id for node in passing if node.id not in misjudged)
    underrated = sorted(
        n.id for n, v in validations.items() if not v.passed and _is_underrated(n, v)
    )
    cause: _Cause
    if misjudged or (underrated and not unreached):
        cause = "scoring"
    elif unreached:
        cause = "budget"
    else:
        cause = "neither"
    return Recheck(
        cause,
        eligible=len(nodes),
        checked=len(validations),
        misjudged=tuple(misjudged),
        underrated=tuple(underrated),
        unreached=tuple(unreached),
    )


def _validate_all(
    directory: Path,
    snapshot: Snapshot,
    nodes: list[Node],
    validations: dict[Node, ValidationResult],
    run: Run,
) -> Stop:
    """Test the nodes in order until time runs out, and put the results in `validations`."""
    for file in directory.glob("reproduction.json"):  # The test that --reproduce wrote.
        shutil.copy(file, run.directory)
    verifier, cancel = open_verifier(run, snapshot, frozen_test(run.directory)), Cancel()
    if not verifier.baseline.targets:
        message = "The run's failing tests now pass without a patch; restore its environment."
        return Stop(StopReason.ENVIRONMENT_BROKEN, message)
    final_verification_lock = threading.Lock()

    def validate(node: Node) -> None:
        with suppress(Cancelled):
            cancel.check()
            validation = verifier.validate(
                node.patch, ValidationResult((), Score()), TestMode.FULL, cancel
            )
            if validation.passed:
                with final_verification_lock:
                    validation = verifier.run_final_verification(node.patch, cancel)
            validations[node] = validation

    timer = threading.Timer(run.settings.max_seconds, cancel.set)
    timer.start()
    run.cleanups.append(timer.cancel)
    with run.cancel.calling(cancel.set), ThreadPoolExecutor(verifier.jobs) as pool:
        list(pool.map(validate, nodes))
    run.cancel.check()
    return Stop(StopReason.FRONTIER_EMPTY, "")


def _is_worth_rechecking(node: Node) -> bool:
    if node.status in (Status.DUPLICATE, Status.REFUSED):
        return False
    return node.validation is None or bool(node.pruned_by) or node.validation.inconclusive


def _recheck_priority(node: Node) -> tuple[bool, bool, float]:
    """Return a sort key that is highest for the nodes about which least is known."""
    return (
        node.validation is None,
        bool(node.validation and node.validation.inconclusive),
        node.proposed.prior,
    )


def _is_underrated(node: Node, validation: ValidationResult) -> bool:
    """Return whether the node, fully tested, fixes more than it or its parent was scored for."""
    assert node.parent
    known = max((each.score or Score()).fixed for each in (node, node.parent))
    now = validation.score or Score()
    return node.validation is not None and now.fixed > known and not now.regressions


class Audit(Struct, frozen=True, kw_only=True):
    """The result of `repairer audit`. Programs depend on its keys, so none may be renamed."""

    schema: int = 1
    run_id: str
    stop_reason: StopReason | None  # None while the run has not ended.
    findings: list[Finding]
    depths: list[Level]
    winner: int | None
    ancestors: list[Ancestor]
    recheck: Recheck | None


def audit(state: RunState, reference: Reference | None, recheck: Recheck | None) -> Audit:
    """Analyse a run, using a known correct fix and a recheck's results if they are given."""
    assert state.started
    findings, winning = classify(state, reference), winner(state)
    if recheck and (recheck.misjudged or recheck.unreached):
        disproved = (FindingKind.NEVER_LOCATED, FindingKind.NEVER_GENERATED)
        findings = [each for each in findings if each.kind not in disproved]
    if recheck and (dropped := (*recheck.misjudged, *recheck.underrated)):
        evidence = f"{count(len(dropped), 'dropped candidate')} did better when fully tested."
        findings.insert(0, Finding(FindingKind.PRUNED_TOO_EARLY, True, evidence, dropped))
    return Audit(
        run_id=state.started.run_id,
        stop_reason=state.result.stop_reason if state.result else None,
        findings=findings,
        depths=levels(state),
        winner=winning.id if winning else None,
        ancestors=ancestors(state),
        recheck=recheck,
    )


def audit_lines(found: Audit) -> Iterator[str]:
    """Yield the audit as text."""
    yield f"Run {found.run_id}: {found.stop_reason or 'not ended'}"
    yield ""
    for each in found.findings:
        title = each.kind.replace("_", " ").capitalize()
        yield title if each.sure else f"{title}, perhaps"
        see = f" See {_node_list(each.nodes)}." if each.nodes else ""
        yield f"  {each.evidence}{see}"
        already_followed = found.recheck and each.kind is FindingKind.OUT_OF_BUDGET
        if each.kind in _ADVICE_BY_KIND and not already_followed:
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
        low = ", scored low" if node.low else ""
        yield f"  #{node.node}: score {node.score:.2f}, {place}{low}"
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
            yield f"  {what}: {_node_list(nodes)}"
    if recheck.checked < recheck.eligible:
        yield "  The time ran out; raise --max-seconds to run the rest."


def _node_list(nodes: tuple[int, ...]) -> str:
    return some_of([f"#{node}" for node in nodes], 10)
