"""`repairer audit`: measures a run's tree, retests dropped candidates, and says what went wrong."""

import re
import shutil
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Literal, Self

from msgspec import Struct
from msgspec.structs import replace

from repairer.patch.patch import Files, Patch
from repairer.propose.protocol import ReviewKind
from repairer.python.source import ast_hash
from repairer.record.events import ROOT, NodeReviewed, Score, Stage, ValidationResult
from repairer.record.state import Node, RunState, Status
from repairer.run.reproduce import frozen_test
from repairer.run.run import Run
from repairer.run.setup import open_verifier
from repairer.search.finalise import MINIMISER
from repairer.search.strategies import score_fraction, score_key
from repairer.settings.model import Settings
from repairer.stops import Stop, StopReason
from repairer.text import count, one_line, some_of
from repairer.verification.execution import TestMode
from repairer.workspace.snapshot import Snapshot, load_snapshot
from repairer_sandboxes.cancel import Cancel, Cancelled

_DROPPED = (Status.DUPLICATE, Status.REFUSED, Status.WAITING, Status.TESTING)

_MAX_NODES = 10
_NEAR_LINES = 2  # An insertion belongs to no line, and a fix often wraps the faulty one.
_CONFIDENT_SCORE = 0.8
_BUDGETS = ("candidate_budget", "cost_budget", "time_budget", "depth_limit")
_STALLS = ("no_improvement", "repeated_states", "parser_failures", "critic_stop")
_FINAL_STAGES = (Stage.SUITE, Stage.REPEAT, Stage.CONTROL)

_Cause = Literal["scoring", "budget", "neither"]


class Level(Struct, frozen=True):
    """How many candidates at one depth were proposed, tested, kept and expanded."""

    depth: int
    proposed: int
    tested: int
    kept: int
    expanded: int


class Ancestor(Struct, frozen=True):
    """An ancestor of the winner, and how it ranked at its depth."""

    node: int
    depth: int
    score: float
    rank: int  # Among the nodes of its depth; equals share the best rank.
    of: int
    low: bool  # It did not improve, or another scored higher: a greedy search would drop it.


def searched(state: RunState) -> list[Node]:
    """Return the search's candidates, without the root and the minimiser's attempts."""
    nodes = state.nodes.values()
    return [node for node in nodes if node.parent and node.proposed.proposer != MINIMISER]


def levels(state: RunState) -> list[Level]:
    """Count the candidates at each depth."""
    nodes_by_depth = defaultdict(list)
    for node in searched(state):
        nodes_by_depth[node.depth].append(node)
    return [
        Level(
            depth,
            proposed=len(nodes),
            tested=sum(node.score is not None for node in nodes),
            kept=sum(not node.pruned_by and node.status not in _DROPPED for node in nodes),
            expanded=sum(bool(node.expansions) for node in nodes),
        )
        for depth, nodes in sorted(nodes_by_depth.items())
    ]


def winner(state: RunState) -> Node | None:
    """Return the accepted node as it was proposed, before it was minimised."""
    line = state.nodes[state.accepted.node].lineage() if state.accepted else []
    return next((node for node in reversed(line) if node.proposed.proposer != MINIMISER), None)


def ancestors(state: RunState) -> list[Ancestor]:
    """Rank each node between the root and the winner among the nodes of its depth."""
    winning = winner(state)
    if winning is None:
        return []
    found = []
    for node in winning.lineage()[1:-1]:
        peers = [peer for peer in searched(state) if peer.depth == node.depth and peer.validation]
        rank = 1 + sum(score_key(peer) > score_key(node) for peer in peers)
        low = rank > 1 or not node.improved
        found.append(
            Ancestor(node.id, node.depth, score_fraction(node, state), rank, len(peers), low)
        )
    return found


class FindingKind(StrEnum):
    """The ways in which a search can go wrong."""

    FALSELY_ACCEPTED = "falsely_accepted"
    PRUNED_TOO_EARLY = "pruned_too_early"
    NEVER_LOCATED = "never_located"
    NEVER_GENERATED = "never_generated"
    FALSE_CRITIQUE = "false_critique"
    NEEDLESS_REVISION = "needless_revision"
    STALL = "stall"
    OUT_OF_BUDGET = "out_of_budget"


class Finding(Struct, frozen=True):
    """One thing that went wrong. `sure` is false if the record suggests it but cannot prove it."""

    kind: FindingKind
    sure: bool
    evidence: str
    nodes: tuple[int, ...] = ()


@dataclass(frozen=True)
class Reference:
    """A fix that is known to be correct."""

    patch: Patch
    ast_hash: str

    @classmethod
    def of(cls, patch: Patch, files: Files) -> Self:
        return cls(patch, ast_hash(patch, files))

    def is_near(self, path: str, first: int, last: int) -> bool:
        """Return whether the fix changes the lines `first` to `last`, or lines close to them."""
        hunks = (h for change in self.patch.changes if change.path == path for h in change.hunks)
        return any(
            h.start + 1 - _NEAR_LINES <= last and first <= h.stop + _NEAR_LINES for h in hunks
        )


def _finding(kind: FindingKind, sure: bool, evidence: str, nodes: Sequence[Node] = ()) -> Finding:
    return Finding(kind, sure, evidence, tuple(node.id for node in nodes[:_MAX_NODES]))


def classify(state: RunState, reference: Reference | None = None) -> list[Finding]:
    """Return what went wrong in the run's search."""
    if not state.expansions:
        return []
    reference_node = state.node_by_dedup_key.get(reference.ast_hash) if reference else None
    findings = list(_false_acceptances(state, reference_node))
    if not state.accepted:
        findings += _why_unrepaired(state, reference, reference_node)
    findings += _false_critiques(state, reference_node)
    findings += _needless_revisions(state)
    findings += _stalls_and_budgets(state)
    return findings


def _false_acceptances(state: RunState, reference_node: Node | None) -> Iterator[Finding]:
    kind, winning = FindingKind.FALSELY_ACCEPTED, winner(state)
    caught = [
        node
        for node in state.nodes.values()
        if node.validation and node.validation.failed_stage in _FINAL_STAGES
    ]
    if caught:
        passed = count(len(caught), "candidate")
        evidence = f"The search passed {passed} that failed the final verification."
        yield _finding(kind, True, evidence, caught)
    if (
        winning
        and state.accepted
        and reference_node not in (winning, state.nodes[state.accepted.node])
    ):
        if reference_node and reference_node.passing:
            yield _finding(
                kind,
                False,
                "The reference passed too, and lost to the winner.",
                [winning, reference_node],
            )
        elif state.accepted.confidence == "low":
            warning = one_line(next(iter(state.accepted.warnings), ""), 300)
            yield _finding(kind, False, f"The winner has low confidence: {warning}", [winning])


def _why_unrepaired(
    state: RunState, reference: Reference | None, reference_node: Node | None
) -> Iterator[Finding]:
    nodes = searched(state)
    if reference_node:
        if reference_node.validation and not reference_node.passing:
            cause = (
                reference_node.pruned_by or f"it failed at {reference_node.validation.failed_stage}"
            )
            evidence = f"The reference was proposed, and dropped ({cause})."
            yield _finding(FindingKind.PRUNED_TOO_EARLY, True, evidence, [reference_node])
        return
    if dropped := [node for node in nodes if _dropped_with_a_gain(node)]:
        candidates = count(len(dropped), "improving candidate")
        evidence = f"The search pruned {candidates} before expanding ({dropped[0].pruned_by})."
        yield _finding(FindingKind.PRUNED_TOO_EARLY, False, evidence, dropped)
    if not any(node.passing for node in nodes):
        yield _with_reference(reference, state) if reference else _without_reference(state)


def _dropped_with_a_gain(node: Node) -> bool:
    clean = node.improved and node.score is not None and not node.score.regressions
    return clean and bool(node.pruned_by) and not node.expansions


def _with_reference(reference: Reference, state: RunState) -> Finding:
    """Decide whether the search missed the fix's location, or found it but not the edit."""
    suspects = enumerate(state.suspects.get(ROOT, ()), 1)
    rank = next((n for n, s in suspects if reference.is_near(s.path, s.line, s.line)), None)
    edited_there = [
        node
        for node in searched(state)
        if any(
            reference.is_near(change.path, hunk.start + 1, max(hunk.stop, hunk.start + 1))
            for change in node.patch.changes
            for hunk in change.hunks
        )
    ]
    ranked = f"suspect number {rank}" if rank else "not among the recorded suspects"
    evidence = (
        f"The reference's location was {ranked}; {count(len(edited_there), 'candidate')} edited it."
    )
    return _finding(
        FindingKind.NEVER_GENERATED if rank or edited_there else FindingKind.NEVER_LOCATED,
        True,
        evidence,
    )


def _without_reference(state: RunState) -> Finding:
    """Guess whether the search missed the bug's location or the edit, from how the tests failed."""
    nodes = searched(state)
    if gains := [node for node in nodes if node.improved]:
        evidence = f"{count(len(gains), 'candidate')} improved the score, but none passed."
        return _finding(FindingKind.NEVER_GENERATED, False, evidence, gains)
    if not state.suspects.get(ROOT):
        return _finding(FindingKind.NEVER_LOCATED, False, "No line of editable code was suspected.")
    tested = [node for node in nodes if node.score]
    if tested and not any(_changes_the_failure(node, state) for node in tested):
        evidence = f"{count(len(tested), 'candidate')} left the failures exactly as they were."
        return _finding(FindingKind.NEVER_LOCATED, False, evidence)
    evidence = "Edits changed how the tests fail, but none improved the score."
    return _finding(
        FindingKind.NEVER_GENERATED, False, evidence if tested else "No patch reached a test."
    )


def _changes_the_failure(node: Node, state: RunState) -> bool:
    """Return whether the node's errors differ from the baseline's, or cannot be compared."""
    before = state.nodes[ROOT].critique
    if not (node.critique and before):
        return True
    old, causes = " ".join(before.text.split()), node.critique.text.split("\n\n")[1:]
    # A full critique has each error under its test's name; a fail-fast one is "test: kind: error".
    errors = [lines[1] for cause in causes if len(lines := cause.split("\n")) > 1]
    errors = errors or [re.sub(r"^(\w+): \1", r"\1", node.critique.text.partition(": ")[2])]
    return any(" ".join(error.partition("…")[0].split()) not in old for error in errors)


def _false_critiques(state: RunState, reference_node: Node | None) -> Iterator[Finding]:
    for node in searched(state):
        for review in (review for review in node.reviews if not review.malformed):
            subject = f"The model's {review.critic}"
            if _approves(review) and node.validation and not node.passing:
                yield _finding(
                    FindingKind.FALSE_CRITIQUE,
                    True,
                    f"{subject} approved of a failing patch.",
                    [node],
                )
            elif _objects(review) and node in (reference_node, winner(state)):
                what = "reference" if node is reference_node else "winner"
                evidence = f"{subject} objected to the {what}: {one_line(review.text, 200)}"
                yield _finding(FindingKind.FALSE_CRITIQUE, node is reference_node, evidence, [node])


def _approves(review: NodeReviewed) -> bool:
    return review.critic == ReviewKind.FEEDBACK and (review.score or 0) >= _CONFIDENT_SCORE


def _objects(review: NodeReviewed) -> bool:
    return review.veto or (review.score is not None and review.score <= 1 - _CONFIDENT_SCORE)


def _needless_revisions(state: RunState) -> Iterator[Finding]:
    winning = winner(state)
    revisions = [
        child
        for node in searched(state)
        if node.passing and not node.vetoes
        for child in node.children
        if child.proposed.proposer != MINIMISER
        and child.proposed.duplicate_of is None
        and not (winning and child in winning.lineage())
    ]
    if revisions:
        evidence = f"{count(len(revisions), 'revision')} of a passing patch went unused."
        yield _finding(FindingKind.NEEDLESS_REVISION, True, evidence, revisions)


def _stalls_and_budgets(state: RunState) -> Iterator[Finding]:
    message_by_reason: dict[StopReason, str] = {
        each.reason: each.message for each in state.disabled.values()
    }
    if state.result:
        message_by_reason[state.result.stop_reason] = state.result.message
    for reason, message in message_by_reason.items():
        if reason is StopReason.NO_IMPROVEMENT and len(state.expansions) == 1:
            continue  # One-pass and vote always end this way; it is not a stall.
        if reason in _STALLS:
            yield _finding(FindingKind.STALL, True, message)
        elif reason in _BUDGETS and not state.accepted:
            if state.waiting:
                message += f" Left untested: {count(len(state.waiting), 'candidate')}."
            yield _finding(FindingKind.OUT_OF_BUDGET, True, message)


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
