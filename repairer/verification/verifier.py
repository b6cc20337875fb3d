"""All that the search asks of the tests, for one snapshot and its baseline."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace

from msgspec import structs

from repairer.guard.guard import Guard
from repairer.locate.evidence import Evidence
from repairer.patch.apply import read_patch
from repairer.patch.patch import Patch
from repairer.patch.render import render
from repairer.python.source import ast_hash
from repairer.record.events import ValidationResult
from repairer.verification.baseline import Baseline
from repairer.verification.dependency_updates import Update
from repairer.verification.evidence import SandboxCodeRunner, gather_evidence
from repairer.verification.execution import PatchTester, Progress, TestMode
from repairer.verification.final import FinalVerification
from repairer.verification.overfitting import OverfittingReport, check_overfitting
from repairer.verification.stages import StageLog, ValidationPipeline
from repairer.verification.suite import Suite
from repairer.workspace.history import RecentChange, reversed_by
from repairer.workspace.reverts import completed_revert
from repairer.workspace.snapshot import Snapshot
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.messages import TestReport

_FLAKY_RECHECKS = 8
_NO_UPDATE, _NO_TEST = Update(), Patch()
_OWN_JUDGE = "The model wrote its own judge, {}; check that it tests what the report means."


class Verifier:
    def __init__(
        self,
        suite: Suite,
        snapshot: Snapshot,
        baseline: Baseline,
        guard: Guard,
        changes: Sequence[RecentChange],
        progress: Progress,
        on_flaky: Callable[[Sequence[str]], None],
        update: Update = _NO_UPDATE,
        own_test: Patch = _NO_TEST,
    ) -> None:
        self.snapshot, self.baseline, self.changes = snapshot, baseline, changes
        self.suite, self.guard, self.update = suite, guard, update
        self.jobs = suite.pool.size
        self.remaining: list[TestReport] = []  # What still failed in the last confirmation.
        self._progress, self._own_test = progress, own_test
        self._on_flaky = on_flaky  # Decides what becomes of targets that turn out to be flaky.
        self._trials = PatchTester(suite, baseline, suite.pool.project.files)
        self._ladder = ValidationPipeline(self._trials, guard)
        self.code_runner = SandboxCodeRunner(self._trials)

    def ast_hash_of(self, patch: Patch) -> str:
        """Equal for two patches that the tests cannot tell apart. A check reads comments too."""
        if not self.suite.commands.checks:
            return ast_hash(patch, self.snapshot)
        contents = repr(patch.contents(self.snapshot)).encode()
        return hashlib.blake2b(contents, digest_size=8).hexdigest()

    def validate(
        self, patch: Patch, parent: ValidationResult, test_mode: TestMode, cancel: Cancel
    ) -> ValidationResult:
        return self._ladder.validate(self._code_of(patch), parent, test_mode, cancel)

    def evidence(self, patch: Patch, validation: ValidationResult, cancel: Cancel) -> Evidence:
        editable = self.guard.editable
        found = gather_evidence(self._trials, editable, self._code_of(patch), validation, cancel)
        return replace(
            found,
            test_lines=self.guard.test_lines(found.files),
            commands=self.suite.commands.summary,
            updates=self.update.for_model(),
        )

    def check_overfitting(
        self, patches: Sequence[Patch], cancel: Cancel
    ) -> list[OverfittingReport]:
        return check_overfitting(self._trials, list(map(self._code_of, patches)), cancel)

    def finished(self, patch: Patch, cancel: Cancel) -> Patch:
        """As it will be confirmed and handed over: formatted, and with the model's own test."""
        code = self._code_of(patch)
        if self.suite.commands.format and not self.guard.inspect(code).refusals:
            code = Patch.between(
                self.snapshot, self.suite.formatted(code.contents(self.snapshot), cancel)
            )
        return self._with_own_test(code)

    def autofixed(self, patch: Patch, paths: Sequence[str], cancel: Cancel) -> Patch:
        contents = self.suite.autofixed(patch.contents(self.snapshot), paths, cancel)
        return Patch.between(self.snapshot, contents)

    def patch_file(self, patch: Patch) -> bytes:
        return render(self._with_own_test(patch), self.snapshot, self.snapshot.prefix)

    def undone_changes(self, patch: Patch) -> list[str]:
        return reversed_by(self._code_of(patch), self.snapshot, self.changes)

    def reverts_breaking_change(self, patch: Patch) -> bool:
        breaking = [change for change in self.changes if change.broke_tests]
        return bool(breaking and reversed_by(self._code_of(patch), self.snapshot, breaking))

    def completed_revert(self, patch: Patch) -> Patch:
        """Return a revert of the breaking change with the hunks that belong with it."""
        if not self.reverts_breaking_change(patch):
            return patch
        change = next(change for change in self.changes if change.broke_tests)
        editable = {path: data for path, data in change.after.items() if self.guard.editable(path)}
        change = replace(change, before={p: change.before[p] for p in editable}, after=editable)
        return completed_revert(self._code_of(patch), self.snapshot, change)

    def run_final_verification(self, patch: Patch, cancel: Cancel) -> ValidationResult:
        as_written = read_patch(self.patch_file(patch), self.snapshot, self.snapshot.prefix)
        stage_log = StageLog(self._code_of(as_written), self._trials.files, self.guard)
        confirmation = FinalVerification(self.suite, self.baseline, cancel, self._progress)
        validation = confirmation.validate(stage_log)
        self.remaining = confirmation.remaining
        self._ladder.regressions.always_run(validation.broken)
        if confirmation.unsteady and self._set_aside(confirmation.unsteady, cancel):
            return self.run_final_verification(patch, cancel)
        own = (_OWN_JUDGE.format(path) for path in self._own_test.paths)
        return structs.replace(validation, warnings=(*validation.warnings, *own))

    def _code_of(self, patch: Patch) -> Patch:
        """Without the model's own test, which every sandbox holds; the guard refuses any other."""
        own = self._own_test.changes
        return Patch(tuple(c for c in patch.changes if c not in own)) if own else patch

    def _with_own_test(self, patch: Patch) -> Patch:
        changes = (*self._code_of(patch).changes, *self._own_test.changes)
        return Patch(tuple(sorted(changes, key=lambda c: c.path))) if self._own_test else patch

    def _set_aside(self, suspects: Sequence[str], cancel: Cancel) -> bool:
        """Set aside the targets that turn out to be flaky, and return whether there were any.

        A flaky test can fail all of the baseline's re-runs by chance.
        """
        baseline = self.baseline
        suspects = [test for test in suspects if test not in baseline.flakiness]
        flaky: set[str] = set()
        for _ in range(_FLAKY_RECHECKS if suspects else 0):
            tests = baseline.with_context(suspects)
            outcomes = self._trials.run(tests, Patch(), {}, TestMode.DIAGNOSE, cancel)
            flaky.update(filter(outcomes.passed, suspects))
        if flaky:
            self._on_flaky(sorted(flaky))
        return bool(flaky)
