"""What the verifier says of one patch."""

from enum import StrEnum
from typing import Literal

import msgspec
from msgspec import Struct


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
