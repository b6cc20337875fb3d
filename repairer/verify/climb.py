"""One patch on its way up the ladder: the rungs that need no test, and the log of all rungs."""

import time
from sys import intern
from typing import Any

from repairer.guard.guard import Guard
from repairer.patch.model import Files, Patch
from repairer.record.verdict import Critique, Score, Stage, StageResult, ValidationResult
from repairer_sandboxes.protocol import SandboxDied

MAX_LISTED = 50  # Of the tests that a patch breaks; the score has the count.
_COMPILED = StageResult(Stage.COMPILES, True)


class StageLog:
    def __init__(self, patch: Patch, files: Files, guard: Guard) -> None:
        self.patch = patch
        self.checks: list[StageResult] = []
        self._mark = time.monotonic()
        self.whole_contents = patch.contents(files)
        self.log(Stage.APPLIES, True)
        self.inspection = guard.inspect(patch)
        self.log(Stage.GUARD, not self.inspection.refusals)
        # The original tests, unchanged, are the judge.
        added = self.inspection.added_tests
        self.code = (
            Patch(tuple(c for c in patch.changes if c.path not in added)) if added else patch
        )
        self.contents = {path: self.whole_contents[path] for path in self.code.paths}

    def log(self, stage: Stage, passed: bool, detail: str = "") -> None:
        now = time.monotonic()
        self.checks.append(
            StageResult(stage, passed, round((now - self._mark) * 1000, 1), intern(detail))
        )
        self._mark = now

    def log_compiled(self) -> None:
        """The sandbox compiles a patch on its way to the tests, so this rung has no time."""
        self.checks.append(_COMPILED)

    def refusal(self) -> ValidationResult | None:
        refusals = self.inspection.refusals
        return (
            self.validation(critique=Critique("guard", "\n".join(refusals))) if refusals else None
        )

    def died(self, stage: Stage, death: SandboxDied) -> ValidationResult:
        self.log(stage, False, "the sandbox died")
        critique = Critique("tests", f"The patched code brought its sandbox down: {death}.")
        return self.validation(score=Score(size=self.patch.size), critique=critique)

    def validation(self, **fields: Any) -> ValidationResult:
        return ValidationResult(
            tuple(self.checks), **{"warnings": self.inspection.warnings, **fields}
        )
