"""The types in the event log. Stored logs must keep opening: add fields only with a default."""

from enum import StrEnum
from typing import Any, Literal

import msgspec
from msgspec import Struct

from repairer.patch.patch import Patch
from repairer.stops import StopReason

Confidence = Literal["high", "low"]

FORMAT = 1
ROOT = 0  # The node of the empty patch.


# The result object. Programs depend on its keys: add freely, rename nothing.


class BreakingCommit(Struct, frozen=True):
    commit: str
    subject: str


class SetAsideReason(StrEnum):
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
    schema: int = 1
    run_id: str | None = None
    stop_reason: StopReason
    message: str
    patch_file: str | None = None
    partial_patch_file: str | None = None
    url: str | None = None
    branch: str | None = None  # The one that was pushed.
    confidence: Confidence | None = None
    warnings: tuple[str, ...] = ()
    broken_by: BreakingCommit | None = None
    set_aside: tuple[SetAside, ...] = ()
    critique: str | None = None
    record: str | None = None
    candidates: int = 0
    seconds: float = 0.0
    search_seconds: float = 0.0
    tokens: int = 0
    cost_usd: float | None = 0.0


# What the verifier says of one patch.


class Stage(StrEnum):
    APPLIES = "applies"
    GUARD = "guard"
    COMPILES = "compiles"
    TARGETS = "targets"  # The tests that failed at first.
    COVERING = "covering"  # The passing tests that run the changed code.
    CHECKS = "checks"  # The user's further commands, in the search and again in the confirmation.
    SUITE = "suite"  # This and the next two are the confirmation, in a fresh sandbox.
    REPEAT = "repeat"
    CONTROL = "control"


FINAL_STAGES = (Stage.SUITE, Stage.CHECKS, Stage.REPEAT, Stage.CONTROL)


class StageResult(Struct, frozen=True, array_like=True, gc=False):
    stage: Stage
    passed: bool
    ms: float = 0
    detail: str = ""


class Score(Struct, frozen=True, omit_defaults=True, gc=False):
    fixed: int = 0
    regressions: int = 0
    progress: int = 0  # Targets that now fail further on, and tests that can now be collected.
    size: int = 0

    @property
    def key(self) -> tuple[bool, int, int, int, int]:
        """The one definition of "better": the larger key.

        A clean gain comes first, because a patch that breaks nothing is worth keeping even if
        the search ends there. Then targets fixed: a large suite's pass rate is near 1 for any
        patch, so only they tell patches apart. Progress orders patches that fix half of one
        test. Size comes last, and makes the empty patch better than any that gains nothing.
        """
        clean_gain = self.fixed > 0 and self.regressions == 0
        return clean_gain, self.fixed, -self.regressions, self.progress, -self.size

    def fraction(self, targets: int) -> float:
        """The score in [0, 1], for policies and plots that need a number."""
        gained = min(self.fixed + (0.5 if self.progress else 0), targets) / max(targets, 1)
        return gained / 2 if self.regressions else gained


class Critique(Struct, frozen=True, array_like=True, gc=False):
    source: Literal["patch", "guard", "compiler", "tests", "model"]
    text: str


class ValidationResult(Struct, frozen=True, omit_defaults=True, gc=False):
    checks: tuple[StageResult, ...]  # The rungs climbed, in order.
    score: Score | None = None  # None if no test ran.
    critique: Critique | None = None
    fixed: tuple[str, ...] = ()
    broken: tuple[str, ...] = ()
    # Doubts that do not refuse the patch.
    warnings: tuple[str, ...] = msgspec.field(name="flags", default=())
    # A target was not run, or was cut off by a short deadline.
    inconclusive: bool = msgspec.field(name="unsettled", default=False)
    reused_fork: bool = False  # It failed in a process that had run other candidates.

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    @property
    def failed_stage(self) -> Stage | None:
        return next((check.stage for check in self.checks if not check.passed), None)


# The record's lines. Stored records must keep opening: add fields only with a default.


def _snake_case(name: str) -> str:
    return "".join(f"_{c.lower()}" if c.isupper() else c for c in name).lstrip("_")


class Event(Struct, tag_field="event", tag=_snake_case, omit_defaults=True, kw_only=True, gc=False):
    at: float = 0.0  # Seconds of running time, stamped by the recorder.


class Phase(StrEnum):
    SNAPSHOT = "snapshot"
    SANDBOX = "sandbox"
    ENVIRONMENT = "environment"  # Only when one has to be built.
    BASELINE = "baseline"
    BISECT = "bisect"
    SEARCH = "search"
    MINIMISE = "minimise"
    CONFIRM = "confirm"


class Budget(Struct, frozen=True):
    seconds: float
    cost_usd: float
    candidates: int
    depth: int


class RunStarted(Event):
    format: int
    run_id: str
    command: Literal["fix", "verify"]
    started: str  # ISO 8601.
    path: str
    budget: Budget
    settings: dict[str, Any]
    versions: dict[str, str]


class RunResumed(Event):
    budget: Budget
    settings: dict[str, Any]


class PhaseStarted(Event):
    phase: Phase


class TestsProgressed(Event):
    """A sign of life from a long run of the suite."""

    done: int
    total: int  # 0 while the tests are being collected.
    slow_test: str = ""  # The test or file that has been running for long, and may hang.


class Noted(Event):
    text: str
    warning: bool = False


class SnapshotTaken(Event):
    digest: str
    files: int
    size_bytes: int
    commit: str | None = None


class SandboxChosen(Event):
    sandbox: str
    environment: str
    python: str
    pytest: str
    jobs: int
    test_command: str = ""  # For people to read; empty if --test-cmd runs the tests.


class BaselineMeasured(Event):
    """Also makes the root node."""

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


class TestsSetAside(Event):
    """A patch need not fix these. Any that were targets cease to be."""

    tests: tuple[SetAside, ...]


class SourceShown(Event):
    """A snapshot file, once, before the first event that points into it."""

    path: str
    text: str


class SuspectLine(Struct, frozen=True, array_like=True):
    path: str
    line: int
    score: float  # In [0, 1].


class Located(Event):
    node: int  # Line numbers are those of this node's code.
    suspects: tuple[SuspectLine, ...]


class ExpansionStarted(Event):
    expansion: int
    node: int
    proposer: str
    reason: str  # How the score ordered this node first.
    hint: str = ""
    hinted: int | None = None  # The node that was given the hint; it may stand for another.
    width: int = 1  # How many children a paid proposer aims for.


class ExpansionEnded(Event):
    expansion: int
    duplicates: int = 0  # States already seen. Only a paid proposer's are kept as nodes.
    exhausted: bool = False  # The proposer has no more for this node.
    failure: str = ""  # Why it gave nothing.
    unusable: bool = False  # The reply held no patch.
    # About all of its children.
    warnings: tuple[str, ...] = msgspec.field(name="doubts", default=())


class ProposerRetired(Event):
    proposer: str
    reason: StopReason
    message: str


class Usage(Struct, frozen=True, omit_defaults=True):
    input: int = 0  # Without the cached tokens.
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0

    @property
    def total(self) -> int:
        return self.input + self.output + self.cache_read + self.cache_write


class ModelAsked(Event):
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


class ModelReplied(Event):
    call: int
    content: list[dict[str, Any]]  # The API's content blocks.
    stop_reason: str | None
    usage: Usage
    cost_usd: float | None  # None for a model without a known price.
    error: str = ""


class ToolUsed(Event):
    call: int
    name: str
    input: dict[str, Any]
    output: str
    valid: bool = True


class NodeProposed(Event):
    node: int
    parent: int
    proposer: str
    summary: str
    patch: Patch
    state: str  # Equal for patches that give the same code.
    expansion: int | None = None
    rule: str = ""  # The template's name.
    location: str = ""  # `path:line` of the edit.
    prior: float = 0.0  # The proposer's own belief in [0, 1]; it orders and never accepts.
    signal: str = ""  # The source of the parent's critique that led here.
    warnings: tuple[str, ...] = msgspec.field(name="doubts", default=())
    duplicate_of: int | None = None


class JudgingStarted(Event):
    node: int


class NodeJudged(Event):
    """A later verdict on the same node replaces the earlier one."""

    node: int
    validation: ValidationResult = msgspec.field(name="verdict")


class NodeReviewed(Event):
    """A model's opinion, which may order or veto but never accepts."""

    node: int
    critic: str
    text: str
    score: float | None = None  # In [0, 1].
    veto: bool = False
    stop: bool = False  # The critic sees no use in another round.
    malformed: bool = False  # The reply could not be read, and counts for nothing.


class NodePruned(Event):
    node: int
    rule: str


class NodeSelected(Event):
    """Chosen among the passing nodes, to be confirmed."""

    node: int
    reason: str


class NodeAccepted(Event):
    node: int
    confidence: Confidence
    warnings: tuple[str, ...] = ()


class LessonLearned(Event):
    node: int  # The root, for a lesson from an earlier run.
    text: str


class CommandReceived(Event):
    command: Literal["stop", "prune", "hint"]
    node: int = ROOT
    text: str = ""


class RunStopped(Event):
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
    | SandboxChosen
    | BaselineMeasured
    | BreakageFound
    | TestsSetAside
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
    | NodeReviewed
    | NodePruned
    | NodeSelected
    | NodeAccepted
    | LessonLearned
    | CommandReceived
    | RunStopped
)
