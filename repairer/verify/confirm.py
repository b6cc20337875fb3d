"""The only step that accepts a patch.

It uses a new sandbox and new interpreters, the bytes of the patch file, and none of the search's
shortcuts. Every required test has to be reported as passed.
"""

from collections.abc import Sequence
from typing import Any

from repairer.guard.guard import Guard
from repairer.patch.read import read_patch
from repairer.record.verdict import Critique, Rung, Score, Verdict
from repairer.text import count, some_of
from repairer.verify import comparison
from repairer.verify.baseline import Baseline, startup_limit
from repairer.verify.catalogue import is_within
from repairer.verify.climb import MAX_LISTED, Climb
from repairer.verify.runs import Outcomes, Progress, run_to_end
from repairer.verify.trial import python_files
from repairer.workspace.snapshot import Snapshot
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.jobs import Job
from repairer_sandboxes.pool import Pool
from repairer_sandboxes.protocol import SandboxDied
from repairer_sandboxes.reports import TestReport
from repairer_sandboxes.runner import Contents

_REPEATS = 2  # Each with another hash seed.
_SLOW_SECONDS = 30  # A suite or a target that takes longer is run again only once.
_HANG_SECONDS = 2  # For the control of a target that hung, plus ten times its patched time.


class Confirmation:
    """One patch file's confirmation."""

    def __init__(
        self,
        pool: Pool,
        baseline: Baseline,
        test_timeout: float,
        cancel: Cancel,
        progress: Progress,
    ) -> None:
        self.remaining: list[TestReport] = []  # The targets that still fail.
        self.unsteady: list[str] = []  # Targets that both passed and failed on the same code.
        self._pool, self._baseline, self._timeout = pool, baseline, test_timeout
        self._cancel, self._progress = cancel, progress
        self._doubts: list[str] = []

    def judge(self, patch_file: bytes, snapshot: Snapshot, guard: Guard) -> Verdict:
        climb = Climb(read_patch(patch_file, snapshot, snapshot.prefix), snapshot, guard)
        if refusal := climb.refusal():
            return refusal
        with self._pool.untouched() as self._pool:
            try:
                return self._climb(climb)
            except SandboxDied as death:
                return climb.died(Rung.SUITE, death)

    def _climb(self, climb: Climb) -> Verdict:
        targets = self._baseline.targets
        outcomes = self._suite(climb.contents)
        broken: list[TestReport] = []
        if not outcomes.first.not_compiling:
            broken = self._regressions(climb.contents, outcomes)
        if climb.inspection.added_tests and not broken and not outcomes.first.not_compiling:
            with_added = self._suite(climb.whole_contents)
            outcomes.first.not_compiling = with_added.first.not_compiling
            broken = self._added_failures(outcomes, with_added)
        if failure := outcomes.first.not_compiling:
            climb.log(Rung.COMPILES, False)
            return climb.verdict(critique=comparison.compiler_critique(failure))

        short = comparison.shortfalls(self._baseline, outcomes, targets)
        self.remaining = [report for reports in short.values() for report in reports]
        passed = sum(map(outcomes.passed, outcomes.by_id))
        climb.log_compiled()
        climb.log(Rung.SUITE, not short and not broken, f"{count(passed, 'test')} passed")
        critique: Critique | None
        if short or broken:
            critique = comparison.critique(outcomes, self.remaining, broken)
        else:
            self._check_exit_status(outcomes)
            critique = self._repeat(climb) or self._control(climb, outcomes)
        fixed = tuple(test for test in targets if test not in {*short, *self.unsteady})
        return climb.verdict(
            score=Score(len(fixed), len(broken), size=climb.patch.size),
            critique=critique,
            fixed=fixed,
            broken=tuple(report.id for report in broken[:MAX_LISTED]),
            flags=(*climb.inspection.flags, *self._doubts),
        )

    def _suite(self, contents: Contents) -> Outcomes:
        baseline = self._baseline
        fatal = [
            t for t in baseline.ignored if baseline.reports[t].outcome in ("timeout", "crashed")
        ]
        skip = tuple(map(baseline.catalogue.choice, fatal))
        return self._run(contents, skip=skip, compile=python_files(contents))

    def _regressions(self, contents: Contents, outcomes: Outcomes) -> list[TestReport]:
        """Those that fail again in a whole run, since they may fail only in suite order."""
        broken = first = self._broken(outcomes)
        for _ in range(1 if self._baseline.seconds > _SLOW_SECONDS else _REPEATS):
            if broken:
                again = self._suite(contents)
                broken = [report for report in broken if not again.passed(report.id)]
                if any(report.outcome == "timeout" for report in broken):
                    break
        if forgiven := [report.id for report in first if report not in broken]:
            self._doubts.append(f"{some_of(forgiven)} failed once with the patch, then passed.")
        return broken

    def _broken(self, outcomes: Outcomes) -> list[TestReport]:
        baseline = self._baseline
        short = comparison.shortfalls(baseline, outcomes, baseline.passing)
        old = [test for test, report in baseline.reports.items() if report.failed]
        old_files = [test for test in old if baseline.reports[test].collector]
        known = {*short, *old}
        new = [
            report
            for report in outcomes.failures()
            if report.id not in known and not any(is_within(report.id, f) for f in old_files)
        ]
        return [reports[0] for reports in short.values()] + new

    def _added_failures(self, without: Outcomes, with_added: Outcomes) -> list[TestReport]:
        baseline = self._baseline
        known = set(without.by_id)
        functions = {test.partition("[")[0] for test in known}
        added = [
            t for t in with_added.by_id if t not in known and t.partition("[")[0] not in functions
        ]
        required = [t for t in (*baseline.passing, *baseline.targets) if without.passed(t)]
        short = comparison.shortfalls(baseline, with_added, [*added, *required])
        return [reports[0] for reports in short.values()]

    def _check_exit_status(self, outcomes: Outcomes) -> None:
        status = outcomes.last.ending.status
        if status and status > 0 and not outcomes.failures():
            self._doubts.append(f"Every test passes, but pytest exits with status {status}.")

    def _repeat(self, climb: Climb) -> Critique | None:
        baseline = self._baseline
        if not baseline.targets:
            return None
        seconds = sum(map(baseline.usual_seconds, baseline.with_context(baseline.targets)))
        repeats = 1 if seconds > _SLOW_SECONDS else _REPEATS
        for seed in range(1, repeats + 1):
            outcomes = self._targets(climb.contents, hash_seed=seed)
            if short := comparison.shortfalls(baseline, outcomes, baseline.targets):
                # They may need the suite before them, now that they get further.
                outcomes = self._run(climb.contents, hash_seed=seed)
                short = comparison.shortfalls(baseline, outcomes, baseline.targets)
            if short:
                self.unsteady = list(short)
                climb.log(Rung.REPEAT, False)
                text = comparison.critique(outcomes, [r[0] for r in short.values()]).text
                return Critique("tests", f"The patch passes only some of the time.\n{text}")
        climb.log(Rung.REPEAT, True, f"the targets passed {count(repeats, 'more time')}")
        return None

    def _control(self, climb: Climb, patched: Outcomes) -> Critique | None:
        baseline = self._baseline
        if not baseline.targets:
            return None
        limits = {
            test: min(self._timeout, _HANG_SECONDS + 10 * patched.report(test).seconds)
            for test in baseline.targets
            if baseline.reports[test].outcome == "timeout"
        }
        short = comparison.shortfalls(baseline, self._targets({}, limits), baseline.targets)
        if len(short) < len(baseline.targets):
            short = comparison.shortfalls(baseline, self._run({}), baseline.targets)
        self.unsteady = [test for test in baseline.targets if test not in short]
        if self.unsteady:
            climb.log(Rung.CONTROL, False)
            return Critique("tests", f"{some_of(self.unsteady)} passed without the patch too.")
        climb.log(Rung.CONTROL, True, "the targets fail without the patch")
        return None

    def _targets(
        self, contents: Contents, limits: dict[str, float] | None = None, **options: Any
    ) -> Outcomes:
        catalogue = self._baseline.catalogue
        tests: Sequence[str] = self._baseline.with_context(self._baseline.targets)
        select = tuple(catalogue.choice(t, (limits or {}).get(t, self._timeout)) for t in tests)
        return self._run(contents, select=select, files=catalogue.files(tests), **options)

    def _run(self, contents: Contents, **options: Any) -> Outcomes:
        job = Job(
            mode="fresh",
            startup_seconds=startup_limit(self._timeout),
            test_seconds=self._timeout,
            detail=True,
            **options,
        )
        catalogue = self._baseline.catalogue
        return run_to_end(self._pool, job, contents, self._cancel, catalogue, self._progress)
