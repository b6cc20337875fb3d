"""Turns the chosen patch into the one that is delivered: minimised, formatted and verified."""

from collections.abc import Iterable

from msgspec.structs import replace

from repairer.patch.patch import Patch
from repairer.propose.protocol import Proposal
from repairer.record import events
from repairer.record.events import FINAL_STAGES, Phase, PruneRule, ValidationResult
from repairer.record.evidence import (
    Effect,
    Evidence,
    EvidenceKind,
    Question,
    confidence_of,
    with_effect,
)
from repairer.record.log import Recorder
from repairer.record.state import Node
from repairer.search.minimise import smaller_patches
from repairer.search.stopping import SearchBudget
from repairer.search.tree import Tree
from repairer.verification.execution import TestMode
from repairer.verification.protocol import Verifier
from repairer_sandboxes.cancel import Cancel

# Stored as the proposer of the nodes that are made here.
MINIMISER = "minimiser"
FINISHER = "finisher"

_NO_SUPPORT = (
    "Only the tests speak for it: neither nearby inputs nor small changes to it showed more."
)


class Finaliser:
    """Runs the last steps on the scheduler's thread. Each changed form of a patch is a new node."""

    def __init__(
        self, tree: Tree, verifier: Verifier, budget: SearchBudget, cancel: Cancel
    ) -> None:
        self._tree = tree
        self._verifier = verifier
        self._budget = budget
        self._cancel = cancel
        self._verified: dict[Node, Node] = {}  # A patch may be chosen again after a review.

    def minimise_and_verify(self, chosen: Node) -> Node:
        """Return the node with the patch's final form and the result of final verification."""
        if chosen in self._verified:
            return self._verified[chosen]
        self._tree.recorder.emit(events.PhaseStarted(Phase.MINIMISE))
        node = chosen
        files = self._verifier.snapshot
        while smaller := self._first_passing(node, smaller_patches(node.patch, chosen, files)):
            node = smaller
        if chosen.is_rule_based:
            node = self._with_related_reverts(node)

        self._tree.recorder.emit(events.PhaseStarted(Phase.CONFIRM))
        final = self._prepared_for_delivery(node)
        self._tree.start_validation(final)
        assert node.validation
        verification = self._verifier.run_final_verification(final.patch, self._cancel)
        validation = _merge_results(node.validation, verification)
        self._tree.record_validation(final, validation)
        if final.passing:
            self._verified[chosen] = final
        elif final is not node:  # The parent's code is what has to be revised.
            self._tree.record_validation(node, validation)
            self._tree.prune(final, PruneRule.FAILED_VARIANT)
        return final

    def _first_passing(self, node: Node, smaller: Iterable[Patch]) -> Node | None:
        """Return a node for the first of these parts of the node's patch that passes too."""
        for patch in smaller:
            location = next((each.location for each in patch.hunks), "")  # The node's may be gone.
            proposal = Proposal(patch, node.proposed.summary, location=location)
            dedup_key = self._tree.dedup_key_of(proposal)
            part = self._tree.node_with(dedup_key)
            if part is node:  # The hunk changes only comments or layout, so no test is needed.
                dedup_key = f"{dedup_key}:{patch.size}"
                earlier = self._tree.node_with(dedup_key)
                if earlier and not earlier.passing:  # It has failed final verification already.
                    continue
                part = self._tree.add(node, MINIMISER, proposal, dedup_key)
                assert node.validation
                self._tree.record_validation(part, node.validation)
            elif part is None and self._budget.candidates_left() > 0:
                part = self._tree.add(node, MINIMISER, proposal, dedup_key)
                self._validate(part)
                if not part.passing:
                    self._tree.prune(part, PruneRule.HUNK_NEEDED)
            if part and part.passing and not part.pruned_by and part.patch.size < node.patch.size:
                return part
        return None

    def _with_related_reverts(self, node: Node) -> Node:
        """Return a node that completes a partial revert, if there is one and it passes too."""
        patch = self._verifier.completed_revert(node.patch)
        if patch == node.patch:
            return node
        dedup_key = f"{node.proposed.dedup_key}:completed"
        completed = self._tree.node_with(dedup_key)
        if completed is None:
            summary = f"{node.proposed.summary}, with the related hunks"
            proposal = Proposal(patch, summary, location=node.proposed.location)
            completed = self._tree.add(node, FINISHER, proposal, dedup_key)
            self._validate(completed)
        if completed.passing:
            return completed
        self._tree.prune(completed, PruneRule.FAILED_VARIANT)
        return node

    def _prepared_for_delivery(self, node: Node) -> Node:
        """Return the node with the exact patch to deliver: formatted, with any generated test."""
        patch = self._verifier.prepare_for_delivery(node.patch, self._cancel)
        if patch == node.patch:
            return node
        proposal = Proposal(patch, node.proposed.summary, location=node.proposed.location)
        dedup_key = f"{node.proposed.dedup_key}:finished"
        final = self._tree.node_with(dedup_key) or self._tree.add(
            node, FINISHER, proposal, dedup_key
        )
        assert node.validation
        self._tree.record_validation(final, node.validation)
        return final

    def _validate(self, node: Node) -> None:
        """Validate a changed form of a passing patch.

        The regression tests run only if it fixes every target, as it is of no use otherwise.
        """
        assert node.parent and node.parent.validation
        parent = node.parent.validation
        self._tree.start_validation(node)
        result = self._verifier.validate(node.patch, parent, TestMode.RETEST_LONG, self._cancel)
        self._tree.record_validation(node, result)


def accept(
    recorder: Recorder,
    node: Node,
    evidence: Iterable[Evidence],
    question: Question | None = None,
    probability: float | None = None,
) -> None:
    """Record the node as the run's result, with the confidence that the evidence gives.

    The node's own warnings count as evidence against it.
    """
    found = [*map(EvidenceKind.WARNING.evidence, node.warnings), *evidence]
    if caveat := node.submission.caveat:
        text = f"The {node.submission.proposer}'s caveat: {caveat}"
        found.insert(0, EvidenceKind.CAVEAT.evidence(text))
    proposals = [s.proposed for s in node.steps() if s.proposed.proposer != FINISHER]
    if all(each.support for each in proposals):
        found += (EvidenceKind.NAMED_REPLACEMENT.evidence(each.support) for each in proposals)
    if all(item.effect is Effect.NOTE for item in found):
        found.append(EvidenceKind.NO_SUPPORT.evidence(_NO_SUPPORT))
    distinct = tuple(dict.fromkeys(found))
    warnings = tuple(item.text for item in with_effect(distinct, Effect.AGAINST))
    confidence = confidence_of(distinct)
    recorder.emit(
        events.NodeAccepted(node.id, confidence, warnings, distinct, question, probability)
    )


def _merge_results(search: ValidationResult, final: ValidationResult) -> ValidationResult:
    """Return the result of final verification, with the search's stages and warnings added."""
    first = [result for result in search.stages if result.stage not in FINAL_STAGES]
    last = [result for result in final.stages if result.stage in FINAL_STAGES or not result.passed]
    warnings = tuple(dict.fromkeys((*search.warnings, *final.warnings)))
    return replace(final, stages=(*first, *last), warnings=warnings)
