"""What the search needs from a source of candidates: the `Proposer` and `Reviewer` protocols."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, StrEnum, auto
from typing import Protocol

from repairer.locate.evidence import Evidence, Suspects
from repairer.patch.patch import Patch, PatchedFiles
from repairer.record.events import Critique, NodeReviewed
from repairer.record.state import ModelCall, Node
from repairer_sandboxes.cancel import Cancel


@dataclass(frozen=True)
class Findings:
    """A node's failing tests, and the code that fault localisation suspects."""

    evidence: Evidence
    suspects: Suspects

    def with_patch(self, patch: Patch) -> "Findings":
        """Return the same failures with other code, which needs no test run."""
        files = PatchedFiles(self.evidence.files.original, patch)
        # The line numbers are out of date, but the names still help to place a rewritten function.
        functions = tuple(each for each in self.suspects.functions if each.path in files)
        return Findings(replace(self.evidence, files=files), Suspects((), functions))


class FeedbackLevel(Enum):
    """What a proposer that reads feedback may see when it writes a patch."""

    INFORMED = auto()  # All that the search has found out.
    INDEPENDENT = auto()  # Nothing of other patches, its siblings included.
    BLIND = auto()  # Its parent and what models said of it, but no test's result.


class ReviewKind(StrEnum):
    """The kind of review that a reviewer is asked for."""

    REVIEW = "review"  # Of another proposer's patch, for which it may offer a better one.
    ROOT_CAUSE = "root cause"
    OVERFITTING = "overfitting"
    FEEDBACK = "feedback"  # Self-refine's, without test results.
    OBJECTIONS = "objections"  # Of its own patch, with the assessment's evidence against it.


@dataclass(frozen=True)
class ProposalRequest:
    """One expansion or review of one node. It is served on a thread of its own."""

    expansion: int | None  # None for a review.
    node: Node
    examine: Callable[[Node], Findings]  # Runs a node's failing tests, once for each node.
    cancel: Cancel
    seconds_left: Callable[[], float]
    width: int = 1  # How many distinct children a costly proposer should aim for.
    tried: tuple[Node, ...] = ()  # Other proposers' near misses, then its own latest attempts.
    clues: tuple[Node, ...] = ()  # Edits that pass, but are unlikely to be right.
    lessons: tuple[str, ...] = ()
    hint: str = ""  # From the user.
    earlier_calls: tuple[ModelCall, ...] = ()  # This expansion's calls before a resumption.
    feedback_level: FeedbackLevel = FeedbackLevel.INFORMED
    # Starts testing a proposal before the batch is complete. The batch must still include it.
    offer: "Callable[[Proposal], None]" = lambda proposal: None


@dataclass(frozen=True)
class Proposal:
    """A candidate patch, before it is added to the tree."""

    patch: Patch  # Whole, against the snapshot: see `PatchedFiles.edited`.
    summary: str
    rule: str = ""  # The template rule that made it. Ranking then relies on `prior`.
    location: str = ""  # `path:line`
    prior: float = 0.0  # In [0, 1], comparable between the proposals for one node.
    warnings: tuple[str, ...] = ()  # Each makes the confidence low, should this patch win.
    explanation: str = ""  # A few sentences for whoever reviews the whole patch.
    support: str = ""  # Which outside source names these edits. It counts as evidence for them.
    caveat: str = ""  # What the user should check. It is shown, and does not lower the confidence.
    call: int | None = None  # The model call that submitted it, which a revision continues from.


@dataclass(frozen=True)
class UnappliedEdit:
    """Edits that apply neither to the parent's code nor to the snapshot."""

    edits: str  # As proposed; the same text again is a repeated state.
    summary: str
    critique: str


@dataclass(frozen=True)
class Batch:
    """A proposer's answer to one request."""

    proposals: tuple[Proposal | UnappliedEdit, ...] = ()
    exhausted: bool = False  # There will be no more for this node.
    failure: str = ""  # Why there are no proposals.
    unusable: bool = False  # A reply came, but held no patch.
    warnings: tuple[str, ...] = ()  # About every proposal in it.


@dataclass(frozen=True, kw_only=True)
class ProposerTraits:
    """How the search treats a proposer. Any combination is allowed."""

    costly: bool
    """Each request costs money or much time.

    So it is asked only while no patch passes, its answer is waited for, and its patches are tested
    first. It is disabled when it stops improving.
    """

    screened: bool
    """Its candidates are many, and most are wrong.

    So each must first pass one failing test, and is pruned unless it improves on its parent.
    When one passes, the search continues for a while, to find alternatives to compare it with.
    """

    reads_feedback: bool
    """It uses critiques, earlier attempts and the user's hints.

    So it revises its own candidates, even failed ones. Other proposers build only on candidates
    that improve on their parent and break nothing.
    """


RULE_BASED = ProposerTraits(costly=False, screened=True, reads_feedback=False)
LLM_BASED = ProposerTraits(costly=True, screened=False, reads_feedback=True)


class Proposer(Protocol):
    """A source of candidate patches. A search may have any number of them."""

    name: str  # Unique in a search, and stored in the event log.
    traits: ProposerTraits

    def propose(self, request: ProposalRequest) -> Batch:
        """Return the node's next children, the likeliest first.

        Raising `Stop` disables the proposer, and ends the run if no other is left.
        The reason `test_outdated` ends the run at once.
        """


@dataclass(frozen=True)
class Review:
    """A reviewer's answer, with a better patch if it wrote one."""

    review: NodeReviewed
    improvement: Proposal | None = None


class Reviewer(Protocol):
    """A model that reads patches, and may veto or improve them."""

    name: str  # The name of the proposer whose budget it shares.

    def review(self, request: ProposalRequest, critic: ReviewKind) -> Review:
        """Review the request's node. Raises Stop as a proposer does."""


class CodeRunner(Protocol):
    """Runs code in the sandbox on a patched tree, and discards what it writes."""

    def run_snippet(self, patch: Patch, code: str, cancel: Cancel) -> str:
        """Return what the Python code printed, and its exit status if it failed."""

    def run_test(self, patch: Patch, test_id: str, cancel: Cancel) -> str:
        """Return the test's outcome, with a summary of any failure."""

    def try_patch(self, patch: Patch, cancel: Cancel) -> Critique | None:
        """Test the patch as the search would. Return what is wrong with it, if anything is."""
