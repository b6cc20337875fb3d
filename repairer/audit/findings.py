"""Measures a run's search tree, and classifies why the search went wrong."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from msgspec import Struct

from repairer.patch.patch import Files, Patch
from repairer.propose.protocol import Critic
from repairer.python.source import ast_hash
from repairer.record.events import ROOT, NodeReviewed, Stage
from repairer.record.state import Node, RunState, Status
from repairer.search.minimise import MINIMISER
from repairer.search.strategies import merit, value
from repairer.stops import StopReason
from repairer.text import count, one_line

_DROPPED = (Status.DUPLICATE, Status.REFUSED, Status.WAITING, Status.TESTING)

_MOST_NODES = 10
_NEAR_LINES = 2  # An insertion belongs to no line, and a fix often wraps the faulty one.
_SURE_CRITIC = 0.8
_BUDGETS = ("candidate_budget", "cost_budget", "time_budget", "depth_limit")
_STALLS = ("no_improvement", "repeated_states", "parser_failures", "critic_stop")
_CONFIRMATION = (Stage.SUITE, Stage.REPEAT, Stage.CONTROL)


# The shape of a search's tree: what each depth kept, and how the winner's line was scored.


class Level(Struct, frozen=True):
    depth: int
    proposed: int
    tested: int
    kept: int
    expanded: int


class Ancestor(Struct, frozen=True):
    node: int
    depth: int
    score: float
    rank: int  # Among the nodes of its depth; equals share the best rank.
    of: int
    low: bool  # It gained nothing, or a rival scored higher: a greedy search would have lost it.


def searched(state: RunState) -> list[Node]:
    """The candidates, without the root and the minimiser's trials."""
    nodes = state.nodes.values()
    return [node for node in nodes if node.parent and node.proposed.proposer != MINIMISER]


def levels(state: RunState) -> list[Level]:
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
    """As it was proposed, before it was minimised."""
    line = state.nodes[state.accepted.node].lineage() if state.accepted else []
    return next((node for node in reversed(line) if node.proposed.proposer != MINIMISER), None)


def ancestors(state: RunState) -> list[Ancestor]:
    found, won = [], winner(state)
    for node in won.lineage()[1:-1] if won else ():
        peers = [peer for peer in searched(state) if peer.depth == node.depth and peer.validation]
        rank = 1 + sum(merit(peer) > merit(node) for peer in peers)
        low = rank > 1 or not node.improved
        found.append(Ancestor(node.id, node.depth, value(node, state), rank, len(peers), low))
    return found


# Classifying a trajectory. A record cannot prove everything, so a finding says if it is sure.


class FindingKind(StrEnum):
    FALSELY_ACCEPTED = "falsely_accepted"
    PRUNED_TOO_EARLY = "pruned_too_early"
    NEVER_LOCATED = "never_located"
    NEVER_GENERATED = "never_generated"
    FALSE_CRITIQUE = "false_critique"
    NEEDLESS_REVISION = "needless_revision"
    STALL = "stall"
    OUT_OF_BUDGET = "out_of_budget"


class Finding(Struct, frozen=True):
    kind: FindingKind
    sure: bool
    evidence: str
    nodes: tuple[int, ...] = ()


@dataclass(frozen=True)
class Reference:
    """A fix that is known to be right."""

    patch: Patch
    state: str

    @classmethod
    def of(cls, patch: Patch, files: Files) -> Self:
        return cls(patch, ast_hash(patch, files))

    def is_near(self, path: str, first: int, last: int) -> bool:
        hunks = (h for change in self.patch.changes if change.path == path for h in change.hunks)
        return any(
            h.start + 1 - _NEAR_LINES <= last and first <= h.stop + _NEAR_LINES for h in hunks
        )


def finding(kind: FindingKind, sure: bool, evidence: str, nodes: Sequence[Node] = ()) -> Finding:
    return Finding(kind, sure, evidence, tuple(node.id for node in nodes[:_MOST_NODES]))


def classify(state: RunState, reference: Reference | None = None) -> list[Finding]:
    if not state.expansions:
        return []
    right = state.node_by_ast_hash.get(reference.state) if reference else None
    return [
        *_false_acceptances(state, right),
        *(() if state.accepted else _losses(state, reference, right)),
        *_false_critiques(state, right),
        *_needless_revisions(state),
        *_endings(state),
    ]


def _false_acceptances(state: RunState, right: Node | None) -> Iterator[Finding]:
    kind, won = FindingKind.FALSELY_ACCEPTED, winner(state)
    if caught := [
        node
        for node in state.nodes.values()
        if node.validation and node.validation.failed_stage in _CONFIRMATION
    ]:
        passed = count(len(caught), "candidate")
        yield finding(kind, True, f"The search passed {passed} that confirmation refused.", caught)
    if won and state.accepted and right not in (won, state.nodes[state.accepted.node]):
        if right and right.passing:
            yield finding(
                kind, False, "The reference passed too, and lost to the winner.", [won, right]
            )
        elif state.accepted.confidence == "low":
            warning = one_line(next(iter(state.accepted.warnings), ""), 300)
            yield finding(kind, False, f"The winner has low confidence: {warning}", [won])


def _losses(state: RunState, reference: Reference | None, right: Node | None) -> Iterator[Finding]:
    nodes = searched(state)
    if right:
        if right.validation and not right.passing:
            fate = right.pruned_by or f"it failed at {right.validation.failed_stage}"
            evidence = f"The reference was proposed, and dropped ({fate})."
            yield finding(FindingKind.PRUNED_TOO_EARLY, True, evidence, [right])
        return
    if dropped := [node for node in nodes if _dropped_with_a_gain(node)]:
        evidence = f"{count(len(dropped), 'clean gain')} went unexpanded ({dropped[0].pruned_by})."
        yield finding(FindingKind.PRUNED_TOO_EARLY, False, evidence, dropped)
    if not any(node.passing for node in nodes):
        yield _against(reference, state) if reference else _without_reference(state)


def _dropped_with_a_gain(node: Node) -> bool:
    clean = node.improved and node.score is not None and not node.score.regressions
    return clean and bool(node.pruned_by) and not node.expansions


def _against(reference: Reference, state: RunState) -> Finding:
    suspects = enumerate(state.suspects.get(ROOT, ()), 1)
    rank = next((n for n, s in suspects if reference.is_near(s.path, s.line, s.line)), None)
    there = [
        node
        for node in searched(state)
        if any(
            reference.is_near(change.path, hunk.start + 1, max(hunk.stop, hunk.start + 1))
            for change in node.patch.changes
            for hunk in change.hunks
        )
    ]
    ranked = f"suspect number {rank}" if rank else "not among the recorded suspects"
    evidence = f"The reference's place was {ranked}; {count(len(there), 'candidate')} edited it."
    return finding(
        FindingKind.NEVER_GENERATED if rank or there else FindingKind.NEVER_LOCATED, True, evidence
    )


def _without_reference(state: RunState) -> Finding:
    nodes = searched(state)
    if gains := [node for node in nodes if node.improved]:
        evidence = f"{count(len(gains), 'candidate')} gained, but none passed."
        return finding(FindingKind.NEVER_GENERATED, False, evidence, gains)
    if not state.suspects.get(ROOT):
        return finding(FindingKind.NEVER_LOCATED, False, "No line of editable code was suspected.")
    tested = [node for node in nodes if node.score]
    if tested and not any(_changes_the_failure(node, state) for node in tested):
        evidence = f"{count(len(tested), 'candidate')} left the failures exactly as they were."
        return finding(FindingKind.NEVER_LOCATED, False, evidence)
    evidence = "Edits changed how the tests fail, but none gained."
    return finding(
        FindingKind.NEVER_GENERATED, False, evidence if tested else "No patch reached a test."
    )


def _changes_the_failure(node: Node, state: RunState) -> bool:
    before = state.nodes[ROOT].critique
    if not (node.critique and before):
        return True
    old, causes = " ".join(before.text.split()), node.critique.text.split("\n\n")[1:]
    # A full critique has each error under its test's name; a screening's is "test: kind: error".
    errors = [lines[1] for cause in causes if len(lines := cause.split("\n")) > 1]
    errors = errors or [re.sub(r"^(\w+): \1", r"\1", node.critique.text.partition(": ")[2])]
    return any(" ".join(error.partition("…")[0].split()) not in old for error in errors)


def _false_critiques(state: RunState, right: Node | None) -> Iterator[Finding]:
    for node in searched(state):
        for review in (review for review in node.reviews if not review.malformed):
            said = f"The model's {review.critic}"
            if _approves(review) and node.validation and not node.passing:
                yield finding(
                    FindingKind.FALSE_CRITIQUE, True, f"{said} favoured a failing patch.", [node]
                )
            elif _objects(review) and node in (right, winner(state)):
                what = "reference" if node is right else "winner"
                evidence = f"{said} objected to the {what}: {one_line(review.text, 200)}"
                yield finding(FindingKind.FALSE_CRITIQUE, node is right, evidence, [node])


def _approves(review: NodeReviewed) -> bool:
    return review.critic == Critic.FEEDBACK and (review.score or 0) >= _SURE_CRITIC


def _objects(review: NodeReviewed) -> bool:
    return review.veto or (review.score is not None and review.score <= 1 - _SURE_CRITIC)


def _needless_revisions(state: RunState) -> Iterator[Finding]:
    won = winner(state)
    if revisions := [
        child
        for node in searched(state)
        if node.passing and not node.vetoes
        for child in node.children
        if child.proposed.proposer != MINIMISER
        and child.proposed.duplicate_of is None
        and not (won and child in won.lineage())
    ]:
        evidence = f"{count(len(revisions), 'revision')} of a passing patch came to nothing."
        yield finding(FindingKind.NEEDLESS_REVISION, True, evidence, revisions)


def _endings(state: RunState) -> Iterator[Finding]:
    endings: dict[StopReason, str] = {each.reason: each.message for each in state.disabled.values()}
    if state.result:
        endings[state.result.stop_reason] = state.result.message
    for reason, message in endings.items():
        if reason is StopReason.NO_IMPROVEMENT and len(state.expansions) == 1:
            continue  # One pass and a vote end so, having had no second turn to stall in.
        if reason in _STALLS:
            yield finding(FindingKind.STALL, True, message)
        elif reason in _BUDGETS and not state.accepted:
            untested = f" Left untested: {count(len(state.waiting), 'candidate')}."
            yield finding(FindingKind.OUT_OF_BUDGET, True, message + untested * bool(state.waiting))
