"""A run's state, replayed from its events: nodes, expansions and model calls."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import takewhile
from typing import Any, Self, get_type_hints

from msgspec.structs import replace

from repairer.patch.patch import FileHunk, Patch
from repairer.record import events
from repairer.record.changes import ChangedExpectation
from repairer.record.events import (
    ROOT,
    BreakingCommit,
    Critique,
    Event,
    Phase,
    PruneRule,
    Result,
    Score,
    SetAside,
    Stage,
    StageResult,
    ValidationResult,
)
from repairer.record.evidence import Effect, Evidence, Measures, Question, with_effect


class Status(StrEnum):
    """The state of a node, as reports show it."""

    WAITING = "waiting"
    TESTING = "testing"
    DUPLICATE = "duplicate"
    REFUSED = "refused"  # Did not apply, get past the guard or compile.
    REGRESSED = "regressed"
    UNCHANGED = "unchanged"
    IMPROVED = "improved"
    PASSING = "passing"  # Passed all that was run, but has not been accepted.
    PRUNED = "pruned"
    ACCEPTED = "accepted"


@dataclass(slots=True, eq=False)
class Node:
    """A candidate patch in the search tree. The root holds the empty patch."""

    proposed: events.NodeProposed
    parent: "Node | None" = field(repr=False)
    depth: int
    children: list["Node"] = field(default_factory=list, repr=False)
    expansions: tuple["Expansion", ...] = field(default=(), repr=False)
    validation: ValidationResult | None = None
    assessed: events.NodeAssessed | None = None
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
    def is_rule_based(self) -> bool:
        """Whether a mechanical rule made it, with no reasoning about the code."""
        return bool(self.proposed.rule)

    @property
    def is_form_of_parent(self) -> bool:
        """Whether it is its parent's patch, minimised or formatted. It repeats the summary."""
        proposed = self.proposed
        is_from_proposer = proposed.expansion is not None or proposed.call is not None
        parent_summary = self.parent.proposed.summary if self.parent else None
        return not is_from_proposer and proposed.summary == parent_summary

    @property
    def supplied_patch(self) -> Patch:
        """The patch as it was before the first edit that no outside source names."""
        supplied = takewhile(
            lambda node: node.proposed.support or node.is_form_of_parent, self.lineage()[1:]
        )
        return [Patch(), *(node.patch for node in supplied)][-1]

    @property
    def evidence(self) -> tuple[Evidence, ...]:
        """What its assessment found, if it has had one."""
        return self.assessed.evidence if self.assessed else ()

    @property
    def objections(self) -> tuple[Evidence, ...]:
        """What its assessment found against it."""
        return with_effect(self.evidence, Effect.AGAINST)

    @property
    def measures(self) -> Measures:
        return self.assessed.measures if self.assessed else Measures()

    @property
    def own_hunks(self) -> list[FileHunk]:
        """The hunks that its parent's patch does not have."""
        inherited = set(self.parent.patch.hunks) if self.parent else set()
        return [each for each in self.patch.hunks if each not in inherited]

    @property
    def submission(self) -> events.NodeProposed:
        """The latest proposal in its lineage that a model or an agent gave an account of."""
        proposals = (node.proposed for node in reversed(self.lineage()))
        explained = (p for p in proposals if p.call is not None or p.explanation or p.caveat)
        return next(explained, self.proposed)

    @property
    def vetoes(self) -> list[events.NodeReviewed]:
        return [review for review in self.reviews if review.veto]

    @property
    def warnings(self) -> tuple[str, ...]:
        """Reasons to think that the patch, even if it passes, is not right."""
        warnings = [warning for node in self.steps() for warning in node.proposed.warnings]
        if self.validation:
            warnings += self.validation.warnings
        return tuple(dict.fromkeys(warnings))

    @property
    def improved(self) -> bool:
        """Whether it achieves more than its parent, whatever its size."""
        if self.score is None or self.parent is None:
            return False
        return self.score.gain_key > (self.parent.score or Score()).gain_key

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
        return self._validated_status(self.validation)

    def _validated_status(self, validation: ValidationResult) -> Status:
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
        """Return the path from the root to this node."""
        return [*self.parent.lineage(), self] if self.parent else [self]

    def steps(self) -> list["Node"]:
        """Return the nodes whose edits make up this patch, without any that were rewritten."""
        if self.parent is None:
            return []
        earlier = self.parent.steps()
        if earlier and not self.is_rule_based:  # A template only adds to what it builds on.
            gone = _added_lines(self.parent.patch) - _added_lines(self.patch)
            earlier = [step for step in earlier if not step._wrote_only(gone)]
        return [*earlier, self]

    def _wrote_only(self, lines: set[tuple[str, str]]) -> bool:
        own = _added_lines(self.patch) - _added_lines(self.parent.patch if self.parent else Patch())
        return bool(own) and own <= lines


def _added_lines(patch: Patch) -> set[tuple[str, str]]:
    return {(path, line.strip()) for path, hunk in patch.hunks for line in hunk.text.splitlines()}


@dataclass(slots=True, eq=False)
class ModelCall:
    """One request to a model, with its reply and the tools that the reply used."""

    asked: events.ModelAsked
    replied: events.ModelReplied | None = None
    tools: list[events.ToolUsed] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class Expansion:
    """One request to a proposer for the children of a node."""

    started: events.ExpansionStarted
    ended: events.ExpansionEnded | None = None
    children: list[Node] = field(default_factory=list)
    calls: list[ModelCall] = field(default_factory=list)
    _unimproved: bool | None = None

    @property
    def settled(self) -> bool:
        """Whether it has ended and all of its children have been validated."""
        open_states = (Status.WAITING, Status.TESTING)
        return self.ended is not None and not any(c.status in open_states for c in self.children)

    @property
    def unimproved(self) -> bool:
        """Whether it is settled and no child improves on the expanded node."""
        # Cached, because every choice of a node reads it for every expansion.
        if self._unimproved is None and self.settled:
            self._unimproved = not any(child.improved for child in self.children)
        return bool(self._unimproved)


def advances(expansions: Iterable[Expansion]) -> Iterator[tuple[Expansion, bool]]:
    """Yield each expansion with whether it achieved more than all the earlier ones."""
    best = Score().gain_key
    for expansion in expansions:
        gains = (c.score.gain_key for c in expansion.children if c.score and c.improved)
        reached = max(gains, default=best)
        yield expansion, reached > best
        best = max(best, reached)


class RunState:
    """The state that results from a run's events.

    A live run, a resumed run and a viewer all build it with `apply`.
    """

    def __init__(self) -> None:
        self.seconds = 0.0
        self.started: events.RunStarted | None = None
        self.budget: events.Budget | None = None
        self.settings: dict[str, Any] = {}
        self.phase: Phase | None = None
        self.progress: events.TestsProgressed | None = None
        self.notes: list[events.Noted] = []
        self.snapshot: events.SnapshotTaken | None = None
        self.sandbox: events.SandboxChosen | None = None
        self.baseline: events.BaselineMeasured | None = None
        self.targets: tuple[str, ...] = ()
        self.set_aside: dict[str, SetAside] = {}
        self.breakage: events.BreakageFound | None = None
        self.earlier_versions: events.EarlierVersionsTried | None = None
        self.change: events.ChangeFound | None = None
        self.checked = events.ChangeChecked()
        self.changed_expectations: tuple[ChangedExpectation, ...] = ()
        self.sources: dict[str, bytes] = {}
        self.suspects: dict[int, tuple[events.SuspectLine, ...]] = {}

        self.nodes: dict[int, Node] = {}
        self.node_by_dedup_key: dict[str, Node] = {}
        self.waiting: dict[int, Node] = {}
        self.live: dict[int, Node] = {}  # Validated and not pruned.
        self.best: Node | None = None
        self.expansions: dict[int, Expansion] = {}
        self.disabled: dict[str, events.ProposerRetired] = {}
        self.lessons: list[str] = []
        self.learnt_from: set[int] = set()  # The nodes that the lessons are about.
        self.candidates = 0
        self.tried_by_rule: Counter[str] = Counter()
        self.first_candidate_at: float | None = None

        self.probability_by_clue: dict[Node, float] = {}  # The passing edits that are withheld.

        self.calls: dict[int, ModelCall] = {}
        self.tokens = 0
        self.cost_usd: float | None = 0.0

        self.question: Question | None = None  # The one that the user was asked, with any answer.
        self.awaits_answer = False
        self.asked_at = self.seconds_waited = 0.0  # For the answer, which is no time spent.
        self.is_answered = False  # Also if the answer was that no choice is right.

        self.stop_requested = False
        self.accepted: events.NodeAccepted | None = None
        self.result: Result | None = None

    @classmethod
    def of(cls, history: Iterable[Event]) -> Self:
        """Replay the events."""
        state = cls()
        for event in history:
            state.apply(event)
        return state

    def apply(self, event: Event) -> None:
        self.seconds = event.at
        _HANDLER_BY_EVENT[type(event)](self, event)

    @property
    def broken_by(self) -> BreakingCommit | None:
        """The commit that broke the tests, if bisection narrowed it down to one."""
        if self.breakage is None or not self.breakage.is_exact:
            return None
        commit = self.breakage.suspects[0]
        return BreakingCommit(commit, self.breakage.subject) if commit else None

    @property
    def seconds_since_baseline(self) -> float:
        return self.seconds - self.baseline.at if self.baseline else 0.0

    @property
    def clues(self) -> list[Node]:
        """The likeliest withheld edit at each place, the likeliest place first."""
        probabilities = self.probability_by_clue
        node_by_place: dict[str, Node] = {}
        for node in sorted(probabilities, key=probabilities.__getitem__, reverse=True):
            if node.passing and not node.pruned_by:
                node_by_place.setdefault(node.proposed.location, node)
        return list(node_by_place.values())

    def original_of(self, node: Node) -> Node:
        """Return the first node that had this node's code. Only that one is validated."""
        original = node.proposed.duplicate_of
        return node if original is None else self.nodes[original]

    def expansions_by(self, proposer: str) -> list[Expansion]:
        # The copy lets worker threads call this while the scheduler adds an expansion.
        return [e for e in list(self.expansions.values()) if e.started.proposer == proposer]

    def conversation(self, last_call: int) -> list[ModelCall]:
        """Return the turns of the conversation that ends with this call, the earliest first.

        A retry is recorded without its messages. Here it has those of its first attempt.
        """
        call = self.calls[last_call]
        asked = call.asked
        first_attempt = next(
            other.asked
            for other in reversed(list(self.calls.values()))  # Workers add calls meanwhile.
            if other.asked.call <= last_call and other.asked.messages
            if _conversation_key(other.asked) == _conversation_key(asked)
        )
        whole = replace(asked, messages=first_attempt.messages, system=first_attempt.system)
        earlier = [] if asked.follows is None else self.conversation(asked.follows)
        return [*earlier, ModelCall(whole, call.replied, call.tools)]

    def _on_started(self, event: events.RunStarted) -> None:
        self.started = event
        self.budget = event.budget
        self.settings = event.settings

    def _on_resumed(self, event: events.RunResumed) -> None:
        self.budget = event.budget
        self.settings = event.settings
        self.result = None
        self.stop_requested = False
        if not self.is_answered:
            self.question, self.awaits_answer = None, False
        self.disabled.clear()
        self.probability_by_clue.clear()  # --min-probability may have changed.
        self._end_testing()

    def _on_phase(self, event: events.PhaseStarted) -> None:
        self.phase = event.phase
        self.progress = None

    def _on_progress(self, event: events.TestsProgressed) -> None:
        self.progress = event

    def _on_note(self, event: events.Noted) -> None:
        self.notes.append(event)

    def _on_snapshot(self, event: events.SnapshotTaken) -> None:
        self.snapshot = event

    def _on_sandbox(self, event: events.SandboxChosen) -> None:
        self.sandbox = event

    def _on_baseline(self, event: events.BaselineMeasured) -> None:
        self.baseline = event
        self.targets = event.targets
        failing = StageResult(Stage.TARGETS, False, round(event.seconds * 1000))
        self._add_root().validation = ValidationResult((failing,), Score(), event.critique)

    def _add_root(self) -> Node:
        proposed = events.NodeProposed(ROOT, ROOT, "", "the code as it is", Patch(), dedup_key="")
        root = self.best = self.nodes[ROOT] = self.live[ROOT] = Node(proposed, None, depth=0)
        return root

    def _on_change(self, event: events.ChangeFound) -> None:
        self.change = event

    def _on_targets(self, event: events.TargetsChanged) -> None:
        self.targets = event.targets

    def _on_checked(self, event: events.ChangeChecked) -> None:
        self.checked = event

    def _on_expectations(self, event: events.ExpectationsChanged) -> None:
        self.changed_expectations = event.expectations

    def _on_breakage(self, event: events.BreakageFound) -> None:
        self.breakage = event

    def _on_earlier_versions(self, event: events.EarlierVersionsTried) -> None:
        self.earlier_versions = event

    def _on_set_aside(self, event: events.TestsSetAside) -> None:
        self.set_aside.update((entry.test, entry) for entry in event.tests)
        self.targets = tuple(test for test in self.targets if test not in self.set_aside)

    def _on_source(self, event: events.SourceShown) -> None:
        self.sources[event.path] = event.text.encode()

    def _on_located(self, event: events.Located) -> None:
        self.suspects[event.node] = event.suspects

    def _on_expansion(self, event: events.ExpansionStarted) -> None:
        node = self.nodes[event.node]
        expansion = self.expansions[event.expansion] = Expansion(event)
        node.expansions += (expansion,)
        if event.hint:
            self.nodes[event.node if event.hinted is None else event.hinted].hint = ""

    def _on_expansion_end(self, event: events.ExpansionEnded) -> None:
        self.expansions[event.expansion].ended = event

    def _on_disabled(self, event: events.ProposerRetired) -> None:
        self.disabled[event.proposer] = event

    def _on_asked(self, event: events.ModelAsked) -> None:
        call = self.calls[event.call] = ModelCall(event)
        if event.expansion is not None:
            self.expansions[event.expansion].calls.append(call)

    def _on_replied(self, event: events.ModelReplied) -> None:
        self.calls[event.call].replied = event
        self.tokens += event.usage.total
        if self.cost_usd is None or event.cost_usd is None:
            self.cost_usd = None
        else:
            self.cost_usd += event.cost_usd

    def _on_tool(self, event: events.ToolUsed) -> None:
        self.calls[event.call].tools.append(event)

    def _on_proposed(self, event: events.NodeProposed) -> None:
        if not self.nodes:  # `verify` refuses a patch before any baseline is measured.
            self._add_root()
        parent = self.nodes[event.parent]
        node = self.nodes[event.node] = Node(event, parent, parent.depth + 1)
        parent.children.append(node)
        if event.expansion is not None:
            self.expansions[event.expansion].children.append(node)
        if event.duplicate_of is None:
            self.node_by_dedup_key[event.dedup_key] = self.waiting[event.node] = node

    def _on_validation_started(self, event: events.JudgingStarted) -> None:
        self.nodes[event.node].testing = True
        self.waiting.pop(event.node, None)
        if self.first_candidate_at is None:
            self.first_candidate_at = event.at

    def _on_validated(self, event: events.NodeJudged) -> None:
        node = self.nodes[event.node]
        if event.validation.score is not None and node.score is None:
            self.candidates += 1
            self.tried_by_rule[node.proposed.rule or node.proposed.proposer] += 1
        node.validation = event.validation
        node.testing = False
        self.waiting.pop(event.node, None)
        if node.pruned_by == PruneRule.NO_GAIN and node.improved:
            node.pruned_by = ""  # A retest found the gain that screening missed.
        if not node.pruned_by:
            self.live[event.node] = node
        if node is self.best:
            self.best = max(self.nodes.values(), key=_rank)  # Its new result may be worse.
        elif self.best is None or _rank(node) > _rank(self.best):
            self.best = node

    def _on_assessed(self, event: events.NodeAssessed) -> None:
        self.nodes[event.node].assessed = event

    def _on_question(self, event: events.QuestionAsked) -> None:
        self.question, self.awaits_answer = event.question, True
        self.asked_at = event.at

    def _on_reviewed(self, event: events.NodeReviewed) -> None:
        self.nodes[event.node].reviews += (event,)

    def _on_pruned(self, event: events.NodePruned) -> None:
        self.nodes[event.node].pruned_by = event.rule
        self.live.pop(event.node, None)
        self.waiting.pop(event.node, None)

    def _on_withheld(self, event: events.NodeWithheld) -> None:
        self.probability_by_clue[self.nodes[event.node]] = event.probability

    def _on_selected(self, event: events.NodeSelected) -> None:
        self.nodes[event.node].selected_because = event.reason

    def _on_accepted(self, event: events.NodeAccepted) -> None:
        self.accepted = event
        self.best = self.nodes[event.node]
        self.best.accepted = True

    def _on_lesson(self, event: events.LessonLearned) -> None:
        self.lessons.append(event.text)
        self.learnt_from.add(event.node)

    def _on_command(self, event: events.CommandReceived) -> None:
        if event.command == "stop":
            self.stop_requested = True
        elif event.command == "hint":
            node = self.nodes[event.node]
            node.hint = f"{node.hint}\n{event.text}".strip()
        elif event.command in ("answer", "skip") and self.question and self.awaits_answer:
            if event.command == "answer":
                choices = (choice for choice in self.question.choices if choice.node == event.node)
                self.question = replace(self.question, answer=next(choices, None))
                self.is_answered = True
            self.seconds_waited += event.at - self.asked_at
            self.awaits_answer = False

    def _on_stopped(self, event: events.RunStopped) -> None:
        self.awaits_answer = False
        self.result = event.result
        self._end_testing()

    def _end_testing(self) -> None:
        """Put the candidates whose validation was interrupted back in the queue."""
        for node in self.nodes.values():
            if node.testing and node.validation is None and not node.pruned_by:
                self.waiting[node.id] = node
            node.testing = False


def _conversation_key(asked: events.ModelAsked) -> tuple[object, ...]:
    """Return a key that tells apart the conversations which may run at the same time."""
    return asked.expansion, asked.node, asked.purpose, asked.branch


def _rank(node: Node) -> tuple[int, ...]:
    return node.score.key if node.score else ()


# Each `_on_` method handles the type of event that its parameter is annotated with.
_HANDLER_BY_EVENT: dict[type[Event], Callable[[RunState, Any], None]] = {
    get_type_hints(handler)["event"]: handler
    for name, handler in vars(RunState).items()
    if name.startswith("_on_")
}
