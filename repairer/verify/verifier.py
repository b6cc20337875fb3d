"""All that the search asks of the tests, for one snapshot and its baseline."""

from collections.abc import Sequence

from repairer.guard.guard import Guard
from repairer.locate.evidence import Evidence
from repairer.patch.model import Patch
from repairer.patch.render import render
from repairer.record.verdict import Verdict
from repairer.stops import Stop, StopReason
from repairer.text import some_of
from repairer.verify.baseline import Baseline
from repairer.verify.confirm import Confirmation
from repairer.verify.examiner import gather_evidence
from repairer.verify.ladder import Ladder
from repairer.verify.runs import Progress
from repairer.verify.scrutiny import Scrutiny, scrutinise
from repairer.verify.trial import Care, Trials
from repairer.verify.workbench import SandboxWorkbench
from repairer.workspace.changes import RecentChange
from repairer.workspace.snapshot import Snapshot
from repairer.workspace.undo import reversed_by
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.pool import Pool
from repairer_sandboxes.reports import TestReport

_FLAKY_RECHECKS = 8


class Verifier:
    def __init__(
        self,
        pool: Pool,
        snapshot: Snapshot,
        baseline: Baseline,
        guard: Guard,
        changes: Sequence[RecentChange],
        test_timeout: float,
        progress: Progress,
    ) -> None:
        self.snapshot, self.baseline, self.changes = snapshot, baseline, changes
        self.jobs = pool.size
        self.remaining: list[TestReport] = []  # What still failed in the last confirmation.
        self._pool, self._guard, self._progress = pool, guard, progress
        self._trials = Trials(pool, baseline, snapshot, test_timeout)
        self._ladder = Ladder(self._trials, guard)
        self.workbench = SandboxWorkbench(pool, self._trials)

    def judge(self, patch: Patch, parent: Verdict, care: Care, cancel: Cancel) -> Verdict:
        return self._ladder.judge(patch, parent, care, cancel)

    def evidence(self, patch: Patch, verdict: Verdict, cancel: Cancel) -> Evidence:
        return gather_evidence(self._trials, self._guard.editable, patch, verdict, cancel)

    def scrutinise(self, patches: Sequence[Patch], cancel: Cancel) -> list[Scrutiny]:
        return scrutinise(self._trials, patches, cancel)

    def patch_file(self, patch: Patch) -> bytes:
        return render(patch, self.snapshot, self.snapshot.prefix)

    def undone_changes(self, patch: Patch) -> list[str]:
        return reversed_by(patch, self.snapshot, self.changes)

    def confirm(self, patch: Patch, cancel: Cancel) -> Verdict:
        confirmation = Confirmation(
            self._pool, self.baseline, self._trials.timeout, cancel, self._progress
        )
        verdict = confirmation.judge(self.patch_file(patch), self.snapshot, self._guard)
        self.remaining = confirmation.remaining
        self._ladder.regressions.always_run(verdict.broken)
        if confirmation.unsteady and self._set_aside(confirmation.unsteady, cancel):
            return self.confirm(patch, cancel)
        return verdict

    def _set_aside(self, suspects: Sequence[str], cancel: Cancel) -> bool:
        """A flaky test can fail all of the baseline's re-runs by chance. Was it one of these?"""
        baseline = self.baseline
        tests = baseline.with_context(suspects)
        flaky: set[str] = set()
        for _ in range(_FLAKY_RECHECKS):
            outcomes = self._trials.run(tests, Patch(), {}, Care.EXAMINE, cancel)
            flaky.update(filter(outcomes.passed, suspects))
        baseline.flaky += tuple(sorted(flaky))
        baseline.targets = tuple(test for test in baseline.targets if test not in flaky)
        if flaky and not baseline.targets:
            raise flaky_only(baseline.flaky)
        return bool(flaky)


def flaky_only(tests: Sequence[str]) -> Stop:
    message = (
        f"Only flaky tests fail ({some_of(tests)}), so there is nothing to repair; steady them."
    )
    return Stop(StopReason.FLAKY_ONLY, message)
