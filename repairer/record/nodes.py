"""The parts of a run's state: nodes, expansions and model calls."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum

from repairer.patch.model import Patch
from repairer.record import events
from repairer.record.verdict import Critique, Score, Stage, ValidationResult


class Status(StrEnum):
    WAITING = "waiting"
    TESTING = "testing"
    DUPLICATE = "duplicate"
    REFUSED = "refused"  # Did not apply, get past the guard or compile.
    REGRESSED = "regressed"
    UNCHANGED = "unchanged"
    IMPROVED = "improved"
    PASSING = "passing"  # Passed all that was run, but is not confirmed.
    PRUNED = "pruned"
    ACCEPTED = "accepted"


@dataclass(slots=True, eq=False)
class Node:
    proposed: events.NodeProposed
    parent: "Node | None" = field(repr=False)
    depth: int
    children: list["Node"] = field(default_factory=list, repr=False)
    expansions: tuple["Expansion", ...] = field(default=(), repr=False)
    validation: ValidationResult | None = None
    reviews: tuple[events.NodeReviewed, ...] = ()
    testing: bool = False
    pruned_by: str = ""
    selected_because: str = ""
    accepted: bool = False
    hint: str = ""  # From the user, until an expansion has received it.

    @property
    def id(self) -> int:
        return self.proposed.node

    @property
    def patch(self) -> Patch:
        return self.proposed.patch

    @property
    def score(self) -> Score | None:
        return self.validation.score if self.validation else None

    @property
    def critique(self) -> Critique | None:
        return self.validation.critique if self.validation else None

    @property
    def passing(self) -> bool:
        return self.validation is not None and self.validation.passed

    @property
    def vetoes(self) -> list[events.NodeReviewed]:
        return [review for review in self.reviews if review.veto]

    @property
    def warnings(self) -> tuple[str, ...]:
        """Reasons to think that the patch, even if it passes, is not right."""
        inherited = (warning for node in self.steps() for warning in node.proposed.warnings)
        return tuple(
            dict.fromkeys((*inherited, *(self.validation.warnings if self.validation else ())))
        )

    @property
    def improved(self) -> bool:
        """Whether it gains on its parent, size aside."""
        if self.score is None or self.parent is None:
            return False
        return self.score.key[:-1] > (self.parent.score or Score()).key[:-1]

    @property
    def status(self) -> Status:
        if self.accepted:
            return Status.ACCEPTED
        if self.proposed.duplicate_of is not None:
            return Status.DUPLICATE
        if self.testing:
            return Status.TESTING
        if self.validation is None:
            return Status.PRUNED if self.pruned_by else Status.WAITING
        return self._judged_status(self.validation)

    def _judged_status(self, validation: ValidationResult) -> Status:
        if validation.failed_stage in (Stage.APPLIES, Stage.GUARD, Stage.COMPILES):
            return Status.REFUSED
        if validation.broken:
            return Status.REGRESSED
        if self.pruned_by:
            return Status.PRUNED
        if validation.passed:
            return Status.PASSING
        return Status.IMPROVED if self.improved else Status.UNCHANGED

    def lineage(self) -> list["Node"]:
        """The path from the root to this node."""
        return [*self.parent.lineage(), self] if self.parent else [self]

    def steps(self) -> list["Node"]:
        """The edits that make this patch: its lineage, less the root and what was rewritten."""
        if self.parent is None:
            return []
        earlier = self.parent.steps()
        if earlier and not self.proposed.rule:  # A template only adds to what it builds on.
            gone = _added_lines(self.parent.patch) - _added_lines(self.patch)
            earlier = [step for step in earlier if not step._wrote_only(gone)]
        return [*earlier, self]

    def _wrote_only(self, lines: set[tuple[str, str]]) -> bool:
        own = _added_lines(self.patch) - _added_lines(self.parent.patch if self.parent else Patch())
        return bool(own) and own <= lines


def _added_lines(patch: Patch) -> set[tuple[str, str]]:
    hunks = ((change.path, hunk) for change in patch.changes for hunk in change.hunks)
    return {(path, line.strip()) for path, hunk in hunks for line in hunk.text.splitlines()}


@dataclass(slots=True, eq=False)
class ModelCall:
    asked: events.ModelAsked
    replied: events.ModelReplied | None = None
    tools: list[events.ToolUsed] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class Expansion:
    started: events.ExpansionStarted
    ended: events.ExpansionEnded | None = None
    children: list[Node] = field(default_factory=list)
    calls: list[ModelCall] = field(default_factory=list)
    _unimproved: bool | None = None

    @property
    def settled(self) -> bool:
        """Whether it has ended and no child still awaits its verdict."""
        open_states = (Status.WAITING, Status.TESTING)
        return self.ended is not None and not any(c.status in open_states for c in self.children)

    @property
    def unimproved(self) -> bool:
        if self._unimproved is None and self.settled:  # Asked of each expansion at each choice.
            self._unimproved = not any(child.improved for child in self.children)
        return bool(self._unimproved)


def advances(expansions: Iterable[Expansion]) -> Iterator[tuple[Expansion, bool]]:
    """Each, with whether it beat all before it. To regain old ground is no advance."""
    best = Score().key[:-1]
    for expansion in expansions:
        gains = (c.score.key[:-1] for c in expansion.children if c.score and c.improved)
        reached = max(gains, default=best)
        yield expansion, reached > best
        best = max(best, reached)
