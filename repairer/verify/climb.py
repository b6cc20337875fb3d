"""One patch on its way up the ladder: the rungs that need no test, and the log of all rungs."""

import time
from sys import intern
from typing import Any

from repairer.guard.guard import Guard
from repairer.patch.model import Files, Patch
from repairer.record.verdict import Check, Critique, Rung, Score, Verdict
from repairer_sandboxes.protocol import SandboxDied

MAX_LISTED = 50  # Of the tests that a patch breaks; the score has the count.
_COMPILED = Check(Rung.COMPILES, True)


class Climb:
    def __init__(self, patch: Patch, files: Files, guard: Guard) -> None:
        self.patch = patch
        self.checks: list[Check] = []
        self._mark = time.monotonic()
        self.whole_contents = patch.contents(files)
        self.log(Rung.APPLIES, True)
        self.inspection = guard.inspect(patch)
        self.log(Rung.GUARD, not self.inspection.refusals)
        # The original tests, unchanged, are the judge.
        added = self.inspection.added_tests
        self.code = (
            Patch(tuple(c for c in patch.changes if c.path not in added)) if added else patch
        )
        self.contents = {path: self.whole_contents[path] for path in self.code.paths}

    def log(self, rung: Rung, passed: bool, detail: str = "") -> None:
        now = time.monotonic()
        self.checks.append(Check(rung, passed, round((now - self._mark) * 1000, 1), intern(detail)))
        self._mark = now

    def log_compiled(self) -> None:
        """The sandbox compiles a patch on its way to the tests, so this rung has no time."""
        self.checks.append(_COMPILED)

    def refusal(self) -> Verdict | None:
        refusals = self.inspection.refusals
        return self.verdict(critique=Critique("guard", "\n".join(refusals))) if refusals else None

    def died(self, rung: Rung, death: SandboxDied) -> Verdict:
        self.log(rung, False, "the sandbox died")
        critique = Critique("tests", f"The patched code brought its sandbox down: {death}.")
        return self.verdict(score=Score(size=self.patch.size), critique=critique)

    def verdict(self, **fields: Any) -> Verdict:
        return Verdict(tuple(self.checks), **{"flags": self.inspection.flags, **fields})
