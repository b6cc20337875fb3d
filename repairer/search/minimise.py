"""Dropping hunks from a passing patch until none can go."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from repairer.patch.patch import Hunk, Patch
from repairer.propose.protocol import Proposal
from repairer.record.events import JudgingStarted, Score, ValidationResult
from repairer.record.state import Node
from repairer.search.engine import Engine
from repairer.verification.execution import TestMode

MINIMISER = "minimiser"

_BINDING = re.compile(
    r"^\s*(?:(?:async\s+)?def|class)\s+(\w+)|^\s*(\w+)\s*(?::[^=\n]+)?=[^=]", re.M
)
_IMPORT = re.compile(r"^\s*(?:from\s+\S+\s+)?import\s+(.+)", re.M)
# As a parent's verdict, it makes anything short of a full pass a failure worth no more tests.
_UNBEATABLE = ValidationResult((), Score(fixed=10**9, progress=10**9))


def minimise(node: Node, engine: Engine) -> Node:
    while smaller := next(_passing_parts(node, engine), None):
        node = smaller
    return node


def _passing_parts(node: Node, engine: Engine) -> Iterator[Node]:
    for patch in _without_one_hunk(node.patch):
        proposal = Proposal(patch, node.proposed.summary, location=node.proposed.location)
        state = engine.tree.ast_hash_of(proposal)
        part = engine.tree.duplicate(state)
        if part is node:  # The hunk changes only comments or layout; the tests cannot tell.
            part = engine.tree.add(node, MINIMISER, proposal, f"{state}:{patch.size}")
            assert node.validation
            engine.tree.record_validation(part, node.validation)
        elif part is None and engine.candidates_left() > 0:
            part = engine.tree.add(node, MINIMISER, proposal, state)
            engine.recorder.emit(JudgingStarted(part.id))
            engine.tree.record_validation(
                part,
                engine.verifier.validate(patch, _UNBEATABLE, TestMode.RETEST_LONG, engine.cancel),
            )
            if not part.passing:
                engine.tree.prune(part, "the hunk is needed")
        if part and part.passing and not part.pruned_by and part.patch.size < node.patch.size:
            yield part


def _without_one_hunk(patch: Patch) -> Iterator[Patch]:
    for index, change in enumerate(patch.changes):
        for hunk in change.hunks or [None]:
            kept = tuple(other for other in change.hunks if other is not hunk)
            if hunk and _binds_name_for(hunk, kept):
                continue
            rest = (replace(change, hunks=kept),) if kept else ()
            if smaller := Patch(patch.changes[:index] + rest + patch.changes[index + 1 :]):
                yield smaller


def _binds_name_for(hunk: Hunk, others: tuple[Hunk, ...]) -> bool:
    """Its loss would be a NameError on a path that the tests may never take."""
    names = {name for match in _BINDING.findall(hunk.text) for name in match if name}
    names.update(re.findall(r"\w+", " ".join(_IMPORT.findall(hunk.text))))
    new = names if not hunk.removed or _IMPORT.search(hunk.text) else set()
    return any(not new.isdisjoint(re.findall(r"\w+", other.text)) for other in others)
