"""Choosing among patches that all pass."""

from collections.abc import Sequence
from dataclasses import dataclass

from repairer.patch.model import Patch
from repairer.record.nodes import Node
from repairer.verify.verifier import Verifier
from repairer_sandboxes.cancel import Cancel


@dataclass(frozen=True)
class Selection:
    node: Node
    reason: str
    doubts: tuple[str, ...]


def select(passing: Sequence[Node], verifier: Verifier, cancel: Cancel) -> Selection:
    node = max(passing, key=lambda n: (not n.doubts, n.proposed.prior, -n.patch.size))
    return Selection(node, f"the likeliest of {len(passing)}", undo_doubts(node.patch, verifier))


def undo_doubts(patch: Patch, verifier: Verifier) -> tuple[str, ...]:
    undone = " and ".join(verifier.undone_changes(patch))
    doubt = f"It only reverses {undone}; if that change was meant, the test is out of date."
    return (doubt,) if undone else ()
