"""Growing and pruning the tree. Each change is an event, so the record misses none."""

import hashlib
import threading
from collections.abc import Iterator

from repairer.locate.obstacles import unparsed_files
from repairer.locate.rank import rank_suspects
from repairer.patch.patch import Patch
from repairer.propose.protocol import Findings, Proposal, UnappliedEdit
from repairer.record import events
from repairer.record.events import Critique, Stage, StageResult, ValidationResult
from repairer.record.log import Recorder, show_sources
from repairer.record.state import Node
from repairer.stops import Stop
from repairer.verification.verifier import Verifier
from repairer.workspace.history import changed_lines
from repairer_sandboxes.cancel import Cancel

USER = "the user"  # As a pruning rule.

_RECORDED_SUSPECTS = 60


class Tree:
    def __init__(self, recorder: Recorder, verifier: Verifier) -> None:
        self.recorder, self.state, self._verifier = recorder, recorder.state, verifier
        self._files = verifier.snapshot
        self._root_state = verifier.ast_hash_of(Patch())
        self._findings: dict[int, Findings] = {}
        self._examining = threading.Lock()

    def ast_hash_of(self, proposal: Proposal | UnappliedEdit) -> str:
        if isinstance(proposal, UnappliedEdit):
            words = " ".join(proposal.edits.split()).encode(errors="replace")
            return f"misfit:{hashlib.blake2b(words, digest_size=8).hexdigest()}"
        return self._verifier.ast_hash_of(proposal.patch)

    def duplicate(self, state: str) -> Node | None:
        """The node that already has this state."""
        is_root = state == self._root_state
        return self.state.nodes[events.ROOT] if is_root else self.state.node_by_ast_hash.get(state)

    def add(
        self,
        parent: Node,
        proposer: str,
        proposal: Proposal | UnappliedEdit,
        state: str,
        expansion: int | None = None,
    ) -> Node:
        duplicate = self.duplicate(state)
        # Edits that do not fit leave the code as the parent has it, and can be revised from there.
        fitted = (
            Proposal(parent.patch, proposal.summary)
            if isinstance(proposal, UnappliedEdit)
            else proposal
        )
        show_sources(self.recorder, self._files, fitted.patch.paths)
        proposed = events.NodeProposed(
            node=len(self.state.nodes),
            parent=parent.id,
            proposer=proposer,
            summary=fitted.summary,
            patch=fitted.patch,
            ast_hash=state,
            expansion=expansion,
            rule=fitted.rule,
            location=fitted.location,
            prior=round(fitted.prior, 4),
            signal=parent.critique.source if parent.critique else "",
            warnings=fitted.warnings,
            duplicate_of=duplicate.id if duplicate else None,
        )
        self.recorder.emit(proposed)
        node = self.state.nodes[proposed.node]
        if isinstance(proposal, UnappliedEdit) and not duplicate:
            self.record_validation(node, unapplied_edit_result(proposal.critique))
        return node

    def record_validation(self, node: Node, validation: ValidationResult) -> None:
        self.recorder.emit(events.NodeJudged(node.id, validation))

    def prune(self, node: Node, rule: str) -> None:
        if node.pruned_by != rule:
            self.recorder.emit(events.NodePruned(node.id, rule))

    def disable(self, proposer: str, stop: Stop) -> None:
        earlier = self.state.disabled.get(proposer)
        if earlier is None or earlier.reason is not stop.reason:
            self.recorder.emit(events.ProposerRetired(proposer, stop.reason, stop.message))

    def examine(self, node: Node, cancel: Cancel) -> Findings:
        """From any thread."""
        with self._examining:
            if node.id not in self._findings:
                self._findings[node.id] = self._locate(node, cancel)
            return self._findings[node.id]

    def _locate(self, node: Node, cancel: Cancel) -> Findings:
        assert node.validation
        evidence = self._verifier.evidence(node.patch, node.validation, cancel)
        suspects = rank_suspects(evidence, changed_lines(self._verifier.changes, evidence.files))
        shown = tuple(
            events.SuspectLine(s.path, s.line, round(s.score, 3))
            for s in suspects.lines[:_RECORDED_SUSPECTS]
        )
        show_sources(self.recorder, self._files, (suspect.path for suspect in shown))
        self.recorder.emit(events.Located(node.id, shown))
        for path in unparsed_files(evidence, suspects):
            warning = f"{path} could not be parsed, so no template edits it."
            if all(note.text != warning for note in self.state.notes):
                self.recorder.emit(events.Noted(warning, warning=True))
        return Findings(evidence, suspects)


def unapplied_edit_result(critique: str) -> ValidationResult:
    return ValidationResult(
        (StageResult(Stage.APPLIES, False),), critique=Critique("patch", critique)
    )


def branch(node: Node) -> Iterator[Node]:
    """The node and all below it."""
    yield node
    for child in node.children:
        yield from branch(child)
