"""Changes to the search tree. Each one is an event, so the log misses none."""

import hashlib
import threading
from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace

from repairer.locate.obstacles import unparsed_files
from repairer.locate.rank import rank_suspects
from repairer.patch.patch import Patch
from repairer.propose.protocol import Findings, Proposal, UnappliedEdit
from repairer.record import events
from repairer.record.events import Critique, Stage, StageResult, ValidationResult
from repairer.record.evidence import Effect, Evidence, EvidenceKind
from repairer.record.log import Recorder, show_sources
from repairer.record.state import Node
from repairer.search.jobs import JobQueue
from repairer.stops import Stop
from repairer.verification.assessment.assessor import Assessment
from repairer.verification.protocol import Verifier
from repairer.workspace.history import changed_lines
from repairer_sandboxes.cancel import Cancel

_RECORDED_SUSPECTS = 60


class Tree:
    """Adds, prunes and examines nodes.

    Worker threads may use only `dedup_key_of`, `node_with` and the function from `examiner`.
    """

    def __init__(self, recorder: Recorder, verifier: Verifier) -> None:
        self.recorder = recorder
        self.state = recorder.state
        self._verifier = verifier
        self._root_key = verifier.dedup_key_of(Patch())
        self._findings: dict[int, Findings] = {}
        self._lock_by_node: dict[int, threading.Lock] = {}
        self._recorded_findings: set[int] = set()

    def dedup_key_of(self, proposal: Proposal | UnappliedEdit) -> str:
        """Return a hash that is equal for duplicates."""
        if isinstance(proposal, UnappliedEdit):
            words = " ".join(proposal.edits.split()).encode(errors="replace")
            # The prefix is stored, and a resumed run compares with it.
            return f"misfit:{hashlib.blake2b(words, digest_size=8).hexdigest()}"
        return self._verifier.dedup_key_of(proposal.patch)

    def node_with(self, dedup_key: str) -> Node | None:
        """Return the node that already has this code, if there is one."""
        if dedup_key == self._root_key:
            return self.state.nodes[events.ROOT]
        return self.state.node_by_dedup_key.get(dedup_key)

    def add(
        self,
        parent: Node,
        proposer: str,
        proposal: Proposal | UnappliedEdit,
        dedup_key: str,
        expansion: int | None = None,
    ) -> Node:
        """Add a child to `parent`. Unless it is a duplicate, it then waits to be validated."""
        original = self.node_with(dedup_key)
        if isinstance(proposal, UnappliedEdit):
            # The code stays as the parent has it, and can be revised from there.
            applied = Proposal(parent.patch, proposal.summary)
        else:
            applied = proposal
            if original and _says_more(proposal, original, parent):
                original = None
        show_sources(self.recorder, self._verifier.snapshot, applied.patch.paths)
        proposed = events.NodeProposed(
            node=len(self.state.nodes),
            parent=parent.id,
            proposer=proposer,
            summary=applied.summary,
            patch=applied.patch,
            dedup_key=dedup_key,
            expansion=expansion,
            rule=applied.rule,
            location=applied.location,
            prior=round(applied.prior, 4),
            signal=parent.critique.source if parent.critique else "",
            warnings=applied.warnings,
            duplicate_of=original.id if original else None,
            explanation=applied.explanation,
            caveat=applied.caveat,
            call=applied.call,
            support=applied.support,
        )
        self.recorder.emit(proposed)
        node = self.state.nodes[proposed.node]
        if isinstance(proposal, UnappliedEdit) and not original:
            self.record_validation(node, unapplied_edit_result(proposal.critique))
        return node

    def start_validation(self, node: Node) -> None:
        self.recorder.emit(events.JudgingStarted(node.id))

    def record_validation(self, node: Node, validation: ValidationResult) -> None:
        self.recorder.emit(events.NodeJudged(node.id, validation))

    def assess(self, node: Node, cancel: Cancel) -> Assessment:
        """Gather and record the evidence on a passing node."""
        assessment = self._verifier.assess(node.patch, cancel, node.supplied_patch)
        evidence = assessment.evidence
        if any(step.is_rule_based for step in node.steps()):
            evidence = tuple(map(_for_blind_edit, evidence))
        if node.assessed is None or node.evidence != evidence:
            self.recorder.emit(events.NodeAssessed(node.id, evidence, assessment.measures))
        return assessment

    def prune(self, node: Node, rule: str) -> None:
        if node.pruned_by != rule:
            self.recorder.emit(events.NodePruned(node.id, rule))

    def disable(self, proposer: str, stop: Stop) -> None:
        """Record that the proposer is not to be asked again, and why."""
        earlier = self.state.disabled.get(proposer)
        if earlier is None or earlier.reason is not stop.reason:
            self.recorder.emit(events.ProposerRetired(proposer, stop.reason, stop.message))

    def examine(self, node: Node, cancel: Cancel) -> Findings:
        """Run the node's failing tests, and rank and record the suspect lines."""
        findings = self._localise(node, cancel)
        self._record_findings(node, findings)
        return findings

    def examiner(self, jobs: JobQueue, cancel: Cancel) -> Callable[[Node], Findings]:
        """Return `examine` for a worker thread. It leaves the recording to the scheduler."""

        def examine(node: Node) -> Findings:
            findings = self._localise(node, cancel)
            jobs.post(partial(self._record_findings, node, findings))
            return findings

        return examine

    def _localise(self, node: Node, cancel: Cancel) -> Findings:
        """Return the node's findings. Threads wait for each other only on the same node."""
        with self._lock_by_node.setdefault(node.id, threading.Lock()):
            if node.id not in self._findings:
                assert node.validation
                evidence = self._verifier.evidence(node.patch, node.validation, cancel)
                changed = changed_lines(self._verifier.changes, evidence.files)
                self._findings[node.id] = Findings(evidence, rank_suspects(evidence, changed))
            return self._findings[node.id]

    def _record_findings(self, node: Node, findings: Findings) -> None:
        if node.id in self._recorded_findings:
            return
        self._recorded_findings.add(node.id)
        suspects = tuple(
            events.SuspectLine(suspect.path, suspect.line, round(suspect.score, 3))
            for suspect in findings.suspects.lines[:_RECORDED_SUSPECTS]
        )
        show_sources(self.recorder, self._verifier.snapshot, (each.path for each in suspects))
        self.recorder.emit(events.Located(node.id, suspects))
        for path in unparsed_files(findings.evidence, findings.suspects):
            warning = f"{path} could not be parsed, so no template edits it."
            if all(note.text != warning for note in self.state.notes):
                self.recorder.emit(events.Noted(warning, warning=True))


def _says_more(proposal: Proposal, same_code: Node, parent: Node) -> bool:
    """Return whether an author's patch is worth handing over in place of one with the same code.

    It is if it revises the comments of a patch that passes, or if a rule wrote the other.
    """
    if proposal.rule:
        return False
    if same_code is parent:
        return parent.passing and proposal.patch != parent.patch
    return same_code.is_rule_based


def _for_blind_edit(evidence: Evidence) -> Evidence:
    """Count side effects against a template's edit. An author may mean them; a rule cannot."""
    is_side_effect = evidence.kind is EvidenceKind.CHANGED_RESULT
    return replace(evidence, effect=Effect.AGAINST) if is_side_effect else evidence


def unapplied_edit_result(critique: str) -> ValidationResult:
    """Return the validation result of edits that do not apply."""
    return ValidationResult(
        (StageResult(Stage.APPLIES, False),), critique=Critique("patch", critique)
    )


def subtree(node: Node) -> Iterator[Node]:
    """Yield the node and all of its descendants."""
    yield node
    for child in node.children:
        yield from subtree(child)
