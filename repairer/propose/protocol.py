"""What the search asks of a proposer."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import Protocol

from repairer.locate.evidence import Evidence, Suspects
from repairer.patch.patch import Patch
from repairer.record.events import NodeReviewed
from repairer.record.state import ModelCall, Node
from repairer_sandboxes.cancel import Cancel


@dataclass(frozen=True)
class Findings:
    evidence: Evidence
    suspects: Suspects


class Style(Enum):
    """What a paid proposer may know when it writes a patch."""

    INFORMED = auto()  # All that the search has found out.
    INDEPENDENT = auto()  # Nothing of other patches, its siblings included.
    BLIND = auto()  # Its parent and what models said of it, but no test's result.


class Critic(StrEnum):
    REVIEW = "review"  # Of a free proposer's patch. It alone may offer a better one.
    ROOT_CAUSE = "root cause"
    OVERFITTING = "overfitting"
    FEEDBACK = "feedback"  # Self-refine's, without test results.


@dataclass(frozen=True)
class ProposalRequest:
    """One expansion or review of one node. It is served on a thread of its own."""

    expansion: int | None  # None for a review.
    node: Node
    examine: Callable[[Node], Findings]  # Runs a node's failing tests, once for each node.
    cancel: Cancel
    seconds_left: Callable[[], float]
    width: int = 1  # How many distinct children a paid proposer should aim for.
    tried: tuple[Node, ...] = ()  # Judged paid attempts, and the free proposers' near misses.
    lessons: tuple[str, ...] = ()
    hint: str = ""  # From the user.
    earlier_calls: tuple[ModelCall, ...] = ()  # This expansion's calls before a resumption.
    style: Style = Style.INFORMED
    # Has a proposal tested while its siblings are still being written. It stays in the batch.
    offer: "Callable[[Proposal], None]" = lambda proposal: None


@dataclass(frozen=True)
class Proposal:
    patch: Patch  # Whole, against the snapshot: see `PatchedFiles.edited`.
    summary: str
    rule: str = ""
    location: str = ""  # `path:line`
    prior: float = 0.0  # In [0, 1], comparable between the proposals for one node.
    warnings: tuple[str, ...] = ()  # Each makes the confidence low, should this patch win.


@dataclass(frozen=True)
class UnappliedEdit:
    """Edits that apply neither to the parent's code nor to the snapshot."""

    edits: str  # As proposed; the same text again is a repeated state.
    summary: str
    critique: str


@dataclass(frozen=True)
class Batch:
    proposals: tuple[Proposal | UnappliedEdit, ...] = ()
    exhausted: bool = False  # There will be no more for this node.
    failure: str = ""  # Why there is nothing.
    unusable: bool = False  # A reply came, but held no patch.
    warnings: tuple[str, ...] = ()  # About every proposal in it.


class Proposer(Protocol):
    name: str
    free: bool  # Its candidates are many and cheap, so they are screened and pruned hard.

    def propose(self, request: ProposalRequest) -> Batch:
        """The node's next children, the likeliest first.

        Raising `Stop` retires the proposer, and ends the run if no other is left.
        `test_outdated` ends it at once.
        """


@dataclass(frozen=True)
class Review:
    review: NodeReviewed
    improvement: Proposal | None = None


class Reviewer(Protocol):
    name: str  # Of the proposer whose money it spends.

    def review(self, request: ProposalRequest, critic: Critic) -> Review:
        """Raises Stop as a proposer does."""


class CodeRunner(Protocol):
    """Runs code in the sandbox on a patched tree, and throws its writes away."""

    def run_snippet(self, patch: Patch, code: str, cancel: Cancel) -> str:
        """What the Python code printed, and how it ended if not well."""

    def run_test(self, patch: Patch, test_id: str, cancel: Cancel) -> str:
        """The test's outcome, with its distilled failure."""
