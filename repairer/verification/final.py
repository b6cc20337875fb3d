"""Final verification, the only step that accepts a patch.

It uses a new sandbox and new interpreters, the bytes of the patch file, and none of the search's
shortcuts. Every required test has to be reported as passed.
"""

import time
from collections.abc import Sequence
from typing import Any

from repairer.record.events import Critique, Score, SetAsideReason, Stage, ValidationResult
from repairer.text import count, some_of
from repairer.verification import comparison
from repairer.verification.baseline import Baseline, Flakiness, startup_limit
from repairer.verification.execution import Outcomes, Progress, python_files, run_to_end
from repairer.verification.ids import collectors, is_check
from repairer.verification.stages import MAX_LISTED, StageLog
from repairer.verification.suite import Suite
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.client import Contents
from repairer_sandboxes.messages import Mode, TestReport, TestRequest
from repairer_sandboxes.protocol import SandboxDied

_REPEATS = 2  # Each with another hash seed.
# A patch that works half of the time survives two repeats too often. Further ones import the code
# anew in a fork, which is several times quicker, and stop when their time is up.
_QUICK_REPEATS, _QUICK_SECONDS = 5, 2.0
# A target that failed only some of the time may pass by chance, so it gets this many runs.
_FLAKY_TARGET_RUNS = 10
_FLAKY_RECHECKS, _MAX_FLAKY = 8, 5  # Many tests that fail together do not fail by chance.
_SLOW_SECONDS = 30  # A suite or a target that takes longer is run again only once.
_HANG_SECONDS = 2  # For the control of a target that hung, plus ten times its patched time.


class FinalVerification:
    """One patch file's confirmation."""

    def __init__(
        self,
        suite: Suite,
        baseline: Baseline,
        cancel: Cancel,
        progress: Progress,
    ) -> None:
        self.remaining: list[TestReport] = []  # The targets that still fail.
        self.unsteady: list[str] = []  # Targets that both passed and failed on the same code.
        self._judge, self._baseline, self._timeout = suite, baseline, suite.test_timeout
        self._cancel, self._progress = cancel, progress
        self._warnings: list[str] = []

    def validate(self, stage_log: StageLog) -> ValidationResult:
        if refusal := stage_log.refusal():
            return refusal
        with self._judge.untouched() as self._judge:
            try:
                return self._stage_log(stage_log)
            except SandboxDied as death:
                return stage_log.died(Stage.SUITE, death)

    def _stage_log(self, stage_log: StageLog) -> ValidationResult:
        targets = self._baseline.targets
        outcomes = self._suite(stage_log.contents)
        broken: list[TestReport] = []
        if not outcomes.first.not_compiling:
            broken = self._regressions(stage_log.contents, outcomes)
        if stage_log.inspection.added_tests and not broken and not outcomes.first.not_compiling:
            with_added = self._suite(stage_log.whole_contents)
            outcomes.first.not_compiling = with_added.first.not_compiling
            broken = self._added_failures(outcomes, with_added)
        if failure := outcomes.first.not_compiling:
            stage_log.log(Stage.COMPILES, False)
            return stage_log.validation(critique=comparison.compiler_critique(failure))

        short = self._short(outcomes)
        self.remaining = [report for reports in short.values() for report in reports]
        stage_log.log_compiled()
        self._log_suite(stage_log, outcomes, list(short), [report.id for report in broken])
        critique: Critique | None
        if short or broken:
            critique = comparison.critique(outcomes, self.remaining, broken)
        else:
            self._check_exit_status(outcomes)
            self._warn_of_unsure_tests()
            critique = self._repeat(stage_log) or self._control(stage_log, outcomes)
        unfixed = {*short, *self.unsteady}
        fixed = tuple(test for test in targets if test not in unfixed)
        return stage_log.validation(
            score=Score(len(fixed), len(broken), size=stage_log.patch.size),
            critique=critique,
            fixed=fixed,
            broken=tuple(report.id for report in broken[:MAX_LISTED]),
            warnings=(*stage_log.inspection.warnings, *self._warnings),
        )

    def _log_suite(
        self, stage_log: StageLog, outcomes: Outcomes, unfixed: list[str], broken: list[str]
    ) -> None:
        tests = [[test for test in each if not is_check(test)] for each in (unfixed, broken)]
        stage_log.log(Stage.SUITE, not any(tests), _tally(outcomes, *map(len, tests)))
        if checks := self._judge.command_by_check:
            passed = sum(map(outcomes.passed, checks))
            stage_log.log(
                Stage.CHECKS, passed == len(checks), f"{passed} of {len(checks)} checks pass"
            )

    def _suite(self, contents: Contents) -> Outcomes:
        baseline = self._baseline
        fatal = [
            t for t in baseline.excluded if baseline.reports[t].outcome in ("timeout", "crashed")
        ]
        skip = tuple(map(baseline.test_index.choice, fatal))
        return self._run(contents, skip=skip, compile=python_files(contents))

    def _regressions(self, contents: Contents, outcomes: Outcomes) -> list[TestReport]:
        """Those that fail again in a whole run, since they may fail only in suite order."""
        broken = first = self._broken(outcomes)
        lost = bool(self._short(outcomes))  # Then only the critique is at stake.
        once = lost or len(broken) > _MAX_FLAKY or self._baseline.seconds > _SLOW_SECONDS
        for _ in range(1 if once else _REPEATS):
            if broken:
                again = {report.id for report in self._broken(self._suite(contents))}
                broken = [report for report in broken if report.id in again]
                if any(report.outcome == "timeout" for report in broken):
                    break
        steady = {report.id for report in broken}
        if forgiven := [report.id for report in first if report.id not in steady]:
            self._warnings.append(f"{some_of(forgiven)} failed with the patch, then passed.")
        if lost or not self._are_flaky(broken):
            return broken
        self._warnings.append(
            f"{some_of(sorted(steady))} failed with the patch, but is flaky without it too."
        )
        return []

    def _are_flaky(self, broken: Sequence[TestReport]) -> bool:
        """Whether each of them both passes and fails without the patch."""
        baseline, tests = self._baseline, [report.id for report in broken]
        plain = all(r.outcome == "failed" and r.failure and r.failure.frames for r in broken)
        seconds = _FLAKY_RECHECKS * sum(map(baseline.usual_seconds, tests))
        if not plain or not 0 < len(tests) <= _MAX_FLAKY or seconds > _SLOW_SECONDS:
            return False
        if not all(test in baseline.test_index and not is_check(test) for test in tests):
            return False
        seen = set()
        for _ in range(_FLAKY_RECHECKS):
            outcomes = self._chosen(
                baseline.test_index.in_order(tests), {}, mode=Mode.UNCOLLECTED_FORK
            )
            seen |= {(test, outcomes.passed(test)) for test in tests}
            if len(seen) == 2 * len(tests):
                return True
        return False

    def _broken(self, outcomes: Outcomes) -> list[TestReport]:
        baseline = self._baseline
        short = comparison.unmet_tests(baseline, outcomes, baseline.passing)
        old = [test for test, report in baseline.reports.items() if report.failed]
        old_files = {test for test in old if baseline.reports[test].collector}
        known = {*short, *old}
        new = [
            report
            for report in outcomes.failures()
            if report.id not in known and old_files.isdisjoint(collectors(report.id))
        ]
        return [reports[0] for reports in short.values()] + new

    def _added_failures(self, without: Outcomes, with_added: Outcomes) -> list[TestReport]:
        baseline = self._baseline
        known = set(without.by_id)
        functions = {test.partition("[")[0] for test in known}
        added = [
            t for t in with_added.by_id if t not in known and t.partition("[")[0] not in functions
        ]
        if not added and not self._judge.only_exit_status:
            self._warnings.append("The patch adds tests that the suite does not run.")
        required = [t for t in (*baseline.passing, *baseline.targets) if without.passed(t)]
        short = comparison.unmet_tests(baseline, with_added, [*added, *required])
        return [reports[0] for reports in short.values()]

    def _check_exit_status(self, outcomes: Outcomes) -> None:
        status = outcomes.last.exit_info.status
        if status and status > 0 and not outcomes.failures():
            self._warnings.append(f"Every test passes, but pytest exits with status {status}.")
        if all(map(is_check, outcomes.by_id)):
            self._warnings.append("No test ran, so only the checks have judged the patch.")
        if self._judge.only_exit_status:
            self._warnings.append(
                "The test command gives only an exit status, which does not show that every test "
                "ran; pass --junit-xml."
            )

    def _repeat(self, stage_log: StageLog) -> Critique | None:
        baseline = self._baseline
        if all(map(is_check, baseline.targets)):  # A check has no moods.
            return None
        seconds = sum(map(baseline.usual_seconds, baseline.with_context(baseline.targets)))
        repeats = 1 if seconds > _SLOW_SECONDS else _REPEATS
        if any(test in baseline.flakiness for test in baseline.targets):
            repeats = _FLAKY_TARGET_RUNS
        in_suite = False
        for seed in range(1, repeats + 1):
            outcomes = None if in_suite else self._targets(stage_log.contents, hash_seed=seed)
            if outcomes and seed == 1 and self._short(outcomes):
                # They may need the suite before them, now that they get further.
                in_suite = bool(self._short(self._targets(stage_log.contents, hash_seed=seed)))
            if in_suite or not outcomes:
                outcomes = self._run(stage_log.contents, hash_seed=seed)
            if self._short(outcomes):
                return self._unsteady(stage_log, outcomes)
        deadline = time.monotonic() + _QUICK_SECONDS
        for _ in range(0 if in_suite else _QUICK_REPEATS):
            if time.monotonic() + seconds > deadline:
                break
            if self._short(
                outcomes := self._targets(stage_log.contents, mode=Mode.UNCOLLECTED_FORK)
            ):
                return self._unsteady(stage_log, outcomes)
            repeats += 1
        stage_log.log(Stage.REPEAT, True, f"the targets passed {count(repeats, 'more time')}")
        return None

    def _short(self, outcomes: Outcomes) -> dict[str, list[TestReport]]:
        return comparison.unmet_tests(self._baseline, outcomes, self._baseline.targets)

    def _unsteady(self, stage_log: StageLog, outcomes: Outcomes) -> Critique:
        short = self._short(outcomes)
        self.unsteady = list(short)
        stage_log.log(Stage.REPEAT, False, "a target failed when it was run again")
        text = comparison.critique(outcomes, [reports[0] for reports in short.values()]).text
        return Critique("tests", f"The patch passes only some of the time.\n{text}")

    def _control(self, stage_log: StageLog, patched: Outcomes) -> Critique | None:
        baseline = self._baseline
        if not baseline.targets:
            self._control_added(stage_log)
            return None
        limits = {
            test: min(self._timeout, _HANG_SECONDS + 10 * patched.report(test).seconds)
            for test in baseline.targets
            if baseline.reports[test].outcome == "timeout"
        }
        unpatched = self._targets({}, limits)
        self._check_parameters(patched, unpatched)
        short = self._short(unpatched)
        if len(short) < len(baseline.targets):
            short = self._short(self._run({}))
        passed = [test for test in baseline.targets if test not in short]
        self.unsteady = self._never_failing(passed)
        if self.unsteady:
            stage_log.log(Stage.CONTROL, False, "a target passed without the patch")
            return Critique("tests", f"{some_of(self.unsteady)} passed without the patch too.")
        stage_log.log(Stage.CONTROL, True, "the targets fail without the patch")
        return None

    def _never_failing(self, passed: list[str]) -> list[str]:
        """Return those that pass without the patch, giving known flaky ones more runs to fail."""
        flakiness = self._baseline.flakiness
        for seed in range(1, 2 * _FLAKY_TARGET_RUNS):
            if any(test in flakiness for test in passed):
                failing = self._short(self._targets({}, hash_seed=seed))
                passed = [test for test in passed if test not in failing]
        return passed

    def _warn_of_unsure_tests(self) -> None:
        baseline = self._baseline
        if random := [t for t in baseline.targets if baseline.flakiness.get(t) is Flakiness.RANDOM]:
            self._warnings.append(
                f"{some_of(random)} failed only some of the time, so it may have passed by chance."
            )
        for name in dict.fromkeys(baseline.unset_variable_by_target.values()):
            self._warnings.append(
                f"A test failed because the variable {name} is not set; if it should be, "
                f"the code was right: export it, and pass --env {name}."
            )
        not_imported = [
            test
            for test, reason in baseline.reason_by_set_aside.items()
            if reason is SetAsideReason.SANDBOX and baseline.reports[test].collector
        ]
        if not_imported:
            self._warnings.append(
                f"The tests in {some_of(not_imported)} were not run on the patch."
            )

    def _control_added(self, stage_log: StageLog) -> None:
        """Where nothing failed, a patch's own tests can show what it mends."""
        if stage_log.inspection.added_tests:
            tests = {
                path: stage_log.whole_contents[path] for path in stage_log.inspection.added_tests
            }
            known = self._baseline.reports
            failures = self._run(tests).failures()
            if any(report.id not in known for report in failures):
                stage_log.log(Stage.CONTROL, True, "the added tests fail without the patch")

    def _check_parameters(self, patched: Outcomes, unpatched: Outcomes) -> None:
        """An id that is steady without the patch, and gone with it, is a case that it replaced."""
        steady = set(unpatched.first.collection.ids if unpatched.first.collection else ())
        if replaced := [t for t in self._baseline.targets if t in patched.renamed and t in steady]:
            self._warnings.append(
                f"The patch changes the parameters of {some_of(replaced)}, "
                f"which ran as {some_of([patched.renamed[test] for test in replaced])}."
            )

    def _targets(
        self, contents: Contents, limits: dict[str, float] | None = None, **options: Any
    ) -> Outcomes:
        tests = self._baseline.with_context(self._baseline.targets)
        return self._chosen(tests, contents, limits, **options)

    def _chosen(
        self,
        tests: Sequence[str],
        contents: Contents,
        limits: dict[str, float] | None = None,
        **options: Any,
    ) -> Outcomes:
        test_index = self._baseline.test_index
        select = tuple(test_index.choice(t, (limits or {}).get(t, self._timeout)) for t in tests)
        return self._run(contents, select=select, files=test_index.files(tests), **options)

    def _run(self, contents: Contents, mode: Mode = Mode.NEW_PROCESS, **options: Any) -> Outcomes:
        job = TestRequest(
            mode=mode,
            startup_seconds=startup_limit(self._timeout),
            test_seconds=self._timeout,
            detail=True,
            **options,
        )
        test_index = self._baseline.test_index
        return run_to_end(self._judge, job, contents, self._cancel, test_index, self._progress)


def _tally(outcomes: Outcomes, unfixed: int, broken: int) -> str:
    passed = sum(outcomes.passed(test) for test in outcomes.by_id if not is_check(test))
    parts = [f"{count(passed, 'test')} passed"]
    if unfixed:
        parts.append(f"{count(unfixed, 'target')} unfixed")
    if broken:
        parts.append(count(broken, "new failure"))
    return ", ".join(parts)
