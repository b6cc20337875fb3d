"""The types in the event log. Stored logs must keep opening: add fields only with a default."""

from enum import StrEnum
from typing import Any, Literal

import msgspec
from msgspec import Struct

from repairer.patch.patch import Patch
from repairer.record.changes import ChangedExpectation, TestEdit, TestFailure
from repairer.record.evidence import Confidence as Confidence
from repairer.record.evidence import Evidence, Measures, Question
from repairer.stops import StopReason

FORMAT = 1
ROOT = 0  # The node of the empty patch.


# The result object. Programs depend on its keys: add freely, rename nothing.


class BreakingCommit(Struct, frozen=True):
    """The commit with which the tests began to fail."""

    commit: str
    subject: str


class SetAsideReason(StrEnum):
    """Why a patch need not fix a failing test."""

    FLAKY = "flaky"
    SANDBOX = "sandbox"
    OLD = "old"

    @property
    def description(self) -> str:
        return _DESCRIPTION_BY_REASON[self]


_DESCRIPTION_BY_REASON = {
    SetAsideReason.FLAKY: "flaky",
    SetAsideReason.SANDBOX: "unable to run in the sandbox",
    SetAsideReason.OLD: "failing before the breaking change",
}


class SetAside(Struct, frozen=True):
    """A failing test that a patch need not fix."""

    test: str
    reason: SetAsideReason
    remedy: str


class Result(Struct, frozen=True, kw_only=True):
    """The outcome of a run, as `--json` prints it and the Python API returns it."""

    schema: int = 1
    run_id: str | None = None
    stop_reason: StopReason
    message: str
    patch_file: str | None = None
    partial_patch_file: str | None = None
    url: str | None = None
    branch: str | None = None  # The one that was pushed.
    confidence: Confidence | None = None
    probability: float | None = None  # That the patch is right. Only a template's patch has one.
    warnings: tuple[str, ...] = ()
    evidence: tuple[Evidence, ...] = ()
    question: Question | None = None
    broken_by: BreakingCommit | None = None
    set_aside: tuple[SetAside, ...] = ()
    changed_expectations: tuple[ChangedExpectation, ...] = ()
    # These three come only from `verify`.
    refusals: tuple[str, ...] = ()
    failures: tuple[TestFailure, ...] = ()
    test_edits: tuple[TestEdit, ...] = ()
    critique: str | None = None
    record: str | None = None
    candidates: int = 0
    seconds: float = 0.0
    search_seconds: float = 0.0
    tokens: int = 0
    cost_usd: float | None = 0.0


# The result of validating one patch.


class Stage(StrEnum):
    """A stage of validation. They run in this order."""

    APPLIES = "applies"
    GUARD = "guard"
    COMPILES = "compiles"
    TARGETS = "targets"  # The tests that failed at first.
    COVERING = "covering"  # The passing tests that run the changed code.
    CHECKS = "checks"  # The --check commands, in the search and in final verification.
    SUITE = "suite"  # This and the next two are final verification, in a new sandbox.
    REPEAT = "repeat"  # The targets again, in case they passed by chance.
    CONTROL = "control"  # The targets without the patch, where they must fail.
    TEST_EDITS = "test_edits"  # Only in `verify`, and only if an edit to a test is rejected.


FINAL_STAGES = (Stage.SUITE, Stage.CHECKS, Stage.REPEAT, Stage.CONTROL)


class StageResult(Struct, frozen=True, array_like=True, gc=False):
    """The outcome and duration of one stage."""

    stage: Stage
    passed: bool
    ms: float = 0
    detail: str = ""


class Score(Struct, frozen=True, omit_defaults=True, gc=False):
    """How much a patch achieves, compared with the baseline."""

    fixed: int = 0
    regressions: int = 0
    progress: int = 0  # Targets that now fail further on, and tests that can now be collected.
    size: int = 0

    @property
    def gain_key(self) -> tuple[bool, int, int, int]:
        """The sort key for what a patch achieves, whatever its size. Larger is better.

        A gain without regressions comes first, because such a patch is worth keeping even if
        the search ends there. Then targets fixed: a large suite's pass rate is near 1 for any
        patch, so only they tell patches apart. Progress orders patches that fix half of one
        test.
        """
        clean_gain = self.fixed > 0 and self.regressions == 0
        return clean_gain, self.fixed, -self.regressions, self.progress

    @property
    def key(self) -> tuple[bool, int, int, int, int]:
        """`gain_key`, then the smaller patch. So the empty patch beats any that gains nothing."""
        return *self.gain_key, -self.size

    def fraction(self, targets: int) -> float:
        """Return the score as a number in [0, 1], for strategies and plots."""
        gained = min(self.fixed + (0.5 if self.progress else 0), targets) / max(targets, 1)
        return gained / 2 if self.regressions else gained


class Critique(Struct, frozen=True, array_like=True, gc=False):
    """What is wrong with a patch, written for whoever revises it."""

    source: Literal["patch", "guard", "compiler", "tests", "model"]
    text: str


class ValidationResult(Struct, frozen=True, omit_defaults=True, gc=False):
    """The outcome of testing one patch."""

    stages: tuple[StageResult, ...] = msgspec.field(name="checks")  # Those that ran, in order.
    score: Score | None = None  # None if no test ran.
    critique: Critique | None = None
    fixed: tuple[str, ...] = ()
    broken: tuple[str, ...] = ()
    # These lower the confidence, but do not reject the patch.
    warnings: tuple[str, ...] = msgspec.field(name="flags", default=())
    # A target was not run, or was cut off by a short deadline.
    inconclusive: bool = msgspec.field(name="unsettled", default=False)
    reused_fork: bool = False  # It failed in a process that had run other candidates.

    @property
    def passed(self) -> bool:
        return all(result.passed for result in self.stages)

    @property
    def failed_stage(self) -> Stage | None:
        return next((result.stage for result in self.stages if not result.passed), None)


# The events.


def _snake_case(name: str) -> str:
    return "".join(f"_{c.lower()}" if c.isupper() else c for c in name).lstrip("_")


class Event(Struct, tag_field="event", tag=_snake_case, omit_defaults=True, kw_only=True, gc=False):
    """One line of the log. The class name is stored, so it must never change."""

    at: float = 0.0  # Seconds of running time, stamped by the recorder.


class Phase(StrEnum):
    """The part of a run that is in progress."""

    SNAPSHOT = "snapshot"
    SANDBOX = "sandbox"
    ENVIRONMENT = "environment"  # Only when one has to be built.
    BASELINE = "baseline"
    BISECT = "bisect"
    EARLIER_VERSIONS = "earlier_versions"  # The phase that it interrupts starts again afterwards.
    UPDATE_TESTS = "update_tests"
    SEARCH = "search"
    MINIMISE = "minimise"
    CONFIRM = "confirm"  # Final verification. The name is kept for the stored format.


class Budget(Struct, frozen=True):
    """The limits of a search."""

    seconds: float
    cost_usd: float
    candidates: int
    depth: int


class RunStarted(Event):
    """The first event of every log."""

    format: int
    run_id: str
    command: Literal["fix", "verify"]
    started: str  # ISO 8601.
    path: str
    budget: Budget
    settings: dict[str, Any]
    versions: dict[str, str]


class RunResumed(Event):
    """A stopped run continues, possibly with a new budget."""

    budget: Budget
    settings: dict[str, Any]


class PhaseStarted(Event):
    """The run has entered another phase."""

    phase: Phase


class TestsProgressed(Event):
    """The progress of a long run of the test suite."""

    done: int
    total: int  # 0 while the tests are being collected.
    slow_test: str = ""  # The test or file that has been running for long, and may hang.


class Noted(Event):
    """A message for the user."""

    text: str
    warning: bool = False


class SnapshotTaken(Event):
    """The project's files were copied."""

    digest: str
    files: int
    size_bytes: int
    commit: str | None = None


class ChangeFound(Event):
    """`verify` judges a change that is already made, so there is no patch to apply."""

    label: str  # As in "the working tree against HEAD (1a2b3c4)".
    paths: tuple[str, ...]
    base: str | None = None
    head: str | None = None  # None for the working tree.


class SandboxChosen(Event):
    """The sandbox and environment in which the tests run."""

    sandbox: str
    environment: str
    python: str
    pytest: str
    jobs: int
    test_command: str = ""  # For people to read; empty if --test-cmd runs the tests.


class BaselineMeasured(Event):
    """The tests were run without a patch. This also creates the root node."""

    targets: tuple[str, ...]
    passed: int
    skipped: int
    seconds: float
    critique: Critique | None = None
    flaky: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()  # Old failures that `--target` leaves out.


class BreakageFound(Event):
    """The tests were run on earlier states, and began to fail with one of these changes."""

    # Commit ids, the newest first; None is the uncommitted change. Several only if time ran out.
    suspects: tuple[str | None, ...]
    subject: str = ""
    also: tuple[str | None, ...] = ()  # Later changes that may have broken further tests.

    @property
    def is_exact(self) -> bool:
        return len(self.suspects) == 1


class EarlierVersionsTried(Event):
    """The targets were run with the packages and the Pythons that came before today's."""

    bounds: tuple[str, ...] = ()  # They pass with these, such as `click<8.2.0`. Empty if unknown.
    unsearched: str = ""  # If the search was cut short: the rest of that environment, in words.
    suspects: tuple[str, ...] = ()  # A later release of one of these then breaks the targets.
    still_failing: tuple[str, ...] = ()  # These fail with the versions of the last commit too.
    deprecations: tuple[str, ...] = ()  # What the earlier versions warned of.
    # The latest environment in which the targets passed: Python's minor version, and the packages.
    last_good: tuple[int, dict[str, str]] | None = None

    @property
    def found_upgrade(self) -> bool:
        return bool(self.versions)

    @property
    def versions(self) -> str:
        """What the targets pass with, in words."""
        parts = [*(f"`{each}`" for each in self.bounds), self.unsearched]
        *first, last = [each for each in parts if each] or [""]
        return f"{', '.join(first)} and {last}" if first else last


class TestsSetAside(Event):
    """A patch need not fix these tests, so they are no longer targets."""

    tests: tuple[SetAside, ...]


class TargetsChanged(Event):
    """A change edits the tests, so the targets are its own tests that fail on the old code."""

    targets: tuple[str, ...]


class ChangeChecked(Event):
    """What `verify` found in a change, whether or not it is accepted."""

    refusals: tuple[str, ...] = ()
    failures: tuple[TestFailure, ...] = ()
    test_edits: tuple[TestEdit, ...] = ()


class ExpectationsChanged(Event):
    """The patch changes what these tests expect. A later event replaces an earlier one."""

    expectations: tuple[ChangedExpectation, ...]


class SourceShown(Event):
    """The text of a snapshot file, logged once, before the first event that refers to it."""

    path: str
    text: str


class SuspectLine(Struct, frozen=True, array_like=True):
    """A line that may hold the fault."""

    path: str
    line: int
    score: float  # In [0, 1].


class Located(Event):
    """Fault localisation has ranked the suspect lines of a node."""

    node: int  # Line numbers are those of this node's code.
    suspects: tuple[SuspectLine, ...]


class ExpansionStarted(Event):
    """A proposer was asked for children of a node."""

    expansion: int
    node: int
    proposer: str
    reason: str  # Why the strategy chose this node.
    hint: str = ""
    hinted: int | None = None  # The node that was given the hint, which may differ from `node`.
    width: int = 1  # How many children a costly proposer aims for.


class ExpansionEnded(Event):
    """The proposer has answered."""

    expansion: int
    duplicates: int = 0  # Code that was seen before. Only a costly proposer's become nodes.
    exhausted: bool = False  # The proposer has no more for this node.
    failure: str = ""  # Why it gave nothing.
    unusable: bool = False  # The reply held no patch.
    # About all of its children.
    warnings: tuple[str, ...] = msgspec.field(name="doubts", default=())


class ProposerRetired(Event):
    """A proposer is disabled until the run is resumed. The name is kept for the stored format."""

    proposer: str
    reason: StopReason
    message: str


class Usage(Struct, frozen=True, omit_defaults=True):
    """The tokens of one model call."""

    input: int = 0  # Without the cached tokens.
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0

    @property
    def total(self) -> int:
        return self.input + self.output + self.cache_read + self.cache_write


class ModelAsked(Event):
    """A model call has started."""

    call: int
    purpose: str  # Such as draft, revise, review or lesson.
    model: str
    max_tokens: int
    messages: list[dict[str, Any]]  # Only those that are new in this conversation.
    system: str = ""  # Only in a conversation's first call.
    expansion: int | None = None
    node: int | None = None
    reserved_usd: float | None = None  # The call's worst case.
    prompt_tokens: int = 0  # The ceiling that the worst case assumes.
    branch: int = 0  # Tells apart an expansion's parallel conversations.
    follows: int | None = None  # The call with the conversation's previous reply.


class ModelReplied(Event):
    """A model call has ended, with a reply or an error."""

    call: int
    content: list[dict[str, Any]]  # The API's content blocks.
    stop_reason: str | None
    usage: Usage
    cost_usd: float | None  # None for a model without a known price.
    error: str = ""
    refusal: str = ""  # The category of a refusal, if the provider gave one.


class ToolUsed(Event):
    """A tool that the model called has run."""

    call: int
    name: str
    input: dict[str, Any]
    output: str
    valid: bool = True


class NodeProposed(Event):
    """A candidate was added to the tree."""

    node: int
    parent: int
    proposer: str
    summary: str
    patch: Patch
    dedup_key: str = msgspec.field(name="state")  # Equal for patches that give the same code.
    expansion: int | None = None
    rule: str = ""  # The name of the template rule that made it, if one did.
    location: str = ""  # `path:line` of the edit.
    prior: float = 0.0  # The proposer's estimate in [0, 1]. It ranks, and never accepts.
    signal: str = ""  # The source of the parent's critique that led here.
    warnings: tuple[str, ...] = msgspec.field(name="doubts", default=())
    duplicate_of: int | None = None
    explanation: str = ""  # The proposer's own account of the patch, for whoever reviews it.
    caveat: str = ""  # What the proposer wants the user to check.
    call: int | None = None  # The model call that submitted it.
    support: str = ""  # Which outside source, such as a package's own error, names its edits.


class JudgingStarted(Event):
    """Validation of a candidate has started. The name is kept for the stored format."""

    node: int


class NodeJudged(Event):
    """A candidate was validated. A later result for the same node replaces the earlier one.

    The name is kept for the stored format.
    """

    node: int
    validation: ValidationResult = msgspec.field(name="verdict")


class NodeAssessed(Event):
    """A plausible patch was run beyond its tests. A later assessment replaces the earlier one."""

    node: int
    evidence: tuple[Evidence, ...]
    measures: Measures


class NodeReviewed(Event):
    """A model's review of a patch. It may rank or veto, but never accepts."""

    node: int
    critic: str
    text: str
    score: float | None = None  # In [0, 1].
    veto: bool = False
    stop: bool = False  # The critic sees no use in another round.
    malformed: bool = False  # The reply could not be read, and counts for nothing.


class PruneRule(StrEnum):
    """Why a node was pruned. The values are stored; `describe_prune_rule` words them for users."""

    NO_GAIN = "no gain"  # A screened candidate that is no better than its parent.
    DEPTH_LIMIT = "depth limit"
    USER = "the user"
    ANSWER = "the answer"
    OUTSIDE_BEAM = "outside the beam"  # Stored with the beam's width after it.
    WORSE_REVISION = "worse than the patch that it revised"
    HUNK_NEEDED = "the hunk is needed"  # Minimisation removed too much.
    FAILED_VARIANT = "its parent stands for it"  # A formatted or completed form failed.


_TEXT_BY_PRUNE_RULE: dict[str, str] = {
    PruneRule.NO_GAIN: "no gain over its parent",
    PruneRule.DEPTH_LIMIT: "it is at the depth limit",
    PruneRule.USER: "at the user's request",
    PruneRule.ANSWER: "it contradicts the user's answer",
    PruneRule.HUNK_NEEDED: "it fails without the hunk that minimisation removed",
    PruneRule.FAILED_VARIANT: "this formatted or completed form of its parent failed",
}


def describe_prune_rule(rule: str) -> str:
    """Return the text to show for a stored prune rule. Any other rule is shown as it is stored."""
    return _TEXT_BY_PRUNE_RULE.get(rule, rule)


class NodePruned(Event):
    """A node has left the frontier, and will not be expanded or accepted."""

    node: int
    rule: str  # See `PruneRule`. Not typed as one, since another release may have others.


class NodeWithheld(Event):
    """A passing edit is too unlikely to be offered. It is a clue until the run is resumed."""

    node: int
    probability: float


class NodeSelected(Event):
    """A plausible patch was ranked first, and goes on to final verification."""

    node: int
    reason: str


class NodeAccepted(Event):
    """A patch has passed final verification, and is the result of the run."""

    node: int
    confidence: Confidence
    warnings: tuple[str, ...] = ()  # The texts of the evidence against it.
    evidence: tuple[Evidence, ...] = ()
    question: Question | None = None
    probability: float | None = None


class QuestionAsked(Event):
    """The search waits for the user to say which of the passing patches behaves rightly."""

    question: Question


class LessonLearned(Event):
    """What a model concluded from a failed branch, for later prompts."""

    node: int  # The root, for a lesson from an earlier run.
    text: str


class CommandReceived(Event):
    """The user has stopped the run, pruned a node, given a hint, or dealt with the question."""

    command: Literal["stop", "prune", "hint", "answer", "skip"]
    node: int = ROOT  # In an answer, that of the right choice; the root if none is right.
    text: str = ""


class RunStopped(Event):
    """The last event, unless the run is resumed."""

    result: Result
    peak_memory_mb: float = 0.0
    cpu_seconds: float = 0.0


AnyEvent = (
    RunStarted
    | RunResumed
    | PhaseStarted
    | TestsProgressed
    | Noted
    | SnapshotTaken
    | ChangeFound
    | SandboxChosen
    | BaselineMeasured
    | BreakageFound
    | EarlierVersionsTried
    | TestsSetAside
    | TargetsChanged
    | ChangeChecked
    | ExpectationsChanged
    | SourceShown
    | Located
    | ExpansionStarted
    | ExpansionEnded
    | ProposerRetired
    | ModelAsked
    | ModelReplied
    | ToolUsed
    | NodeProposed
    | JudgingStarted
    | NodeJudged
    | NodeAssessed
    | NodeReviewed
    | NodePruned
    | NodeWithheld
    | NodeSelected
    | NodeAccepted
    | QuestionAsked
    | LessonLearned
    | CommandReceived
    | RunStopped
)
