"""The only step that accepts a patch.

It uses a new sandbox and new interpreters, the bytes of the patch file, and none of the search's
shortcuts. Every required test has to be reported as passed.
"""

import time
from collections.abc import Sequence
from typing import Any

from repairer.record.result import SetAsideReason
from repairer.record.verdict import Critique, Rung, Score, Verdict
from repairer.text import count, some_of
from repairer.verify import comparison
from repairer.verify.baseline import Baseline, Flakiness, startup_limit
from repairer.verify.catalogue import collectors, is_check
from repairer.verify.climb import MAX_LISTED, Climb
from repairer.verify.runs import Outcomes, Progress, run_to_end
from repairer.verify.suite import Suite
from repairer.verify.trial import python_files
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.jobs import Job, Mode
from repairer_sandboxes.protocol import SandboxDied
from repairer_sandboxes.reports import TestReport
from repairer_sandboxes.runner import Contents

_REPEATS = 2  # Each with another hash seed.
# A patch that works half of the time survives two repeats too often. Further ones import the code
# anew in a fork, which is several times quicker, and stop when their time is up.
_QUICK_REPEATS, _QUICK_SECONDS = 5, 2.0
# A target that failed only some of the time may pass by chance, so it gets this many runs.
_FLAKY_TARGET_RUNS = 10
_FLAKY_RECHECKS, _MAX_FLAKY = 8, 5  # Many tests that fail together do not fail by chance.
_SLOW_SECONDS = 30  # A suite or a target that takes longer is run again only once.
_HANG_SECONDS = 2  # For the control of a target that hung, plus ten times its patched time.


class Confirmation:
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
        self._doubts: list[str] = []

    def judge(self, climb: Climb) -> Verdict:
        if refusal := climb.refusal():
            return refusal
        with self._judge.untouched() as self._judge:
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

        short = self._short(outcomes)
        self.remaining = [report for reports in short.values() for report in reports]
        climb.log_compiled()
        self._log_suite(climb, outcomes, list(short), [report.id for report in broken])
        critique: Critique | None
        if short or broken:
            critique = comparison.critique(outcomes, self.remaining, broken)
        else:
            self._check_exit_status(outcomes)
            self._warn_of_unsure_tests()
            critique = self._repeat(climb) or self._control(climb, outcomes)
        unfixed = {*short, *self.unsteady}
        fixed = tuple(test for test in targets if test not in unfixed)
        return climb.verdict(
            score=Score(len(fixed), len(broken), size=climb.patch.size),
            critique=critique,
            fixed=fixed,
            broken=tuple(report.id for report in broken[:MAX_LISTED]),
            flags=(*climb.inspection.flags, *self._doubts),
        )

    def _log_suite(
        self, climb: Climb, outcomes: Outcomes, unfixed: list[str], broken: list[str]
    ) -> None:
        tests = [[test for test in each if not is_check(test)] for each in (unfixed, broken)]
        climb.log(Rung.SUITE, not any(tests), _tally(outcomes, *map(len, tests)))
        if checks := self._judge.command_by_check:
            passed = sum(map(outcomes.passed, checks))
            climb.log(Rung.CHECKS, passed == len(checks), f"{passed} of {len(checks)} checks pass")

    def _suite(self, contents: Contents) -> Outcomes:
        baseline = self._baseline
        fatal = [
            t for t in baseline.excluded if baseline.reports[t].outcome in ("timeout", "crashed")
        ]
        skip = tuple(map(baseline.catalogue.choice, fatal))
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
            self._doubts.append(f"{some_of(forgiven)} failed with the patch, then passed.")
        if lost or not self._are_flaky(broken):
            return broken
        self._doubts.append(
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
        if not all(test in baseline.catalogue and not is_check(test) for test in tests):
            return False
        seen = set()
        for _ in range(_FLAKY_RECHECKS):
            outcomes = self._chosen(baseline.catalogue.in_order(tests), {}, mode="cold")
            seen |= {(test, outcomes.passed(test)) for test in tests}
            if len(seen) == 2 * len(tests):
                return True
        return False

    def _broken(self, outcomes: Outcomes) -> list[TestReport]:
        baseline = self._baseline
        short = comparison.shortfalls(baseline, outcomes, baseline.passing)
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
            self._doubts.append("The patch adds tests that the suite does not run.")
        required = [t for t in (*baseline.passing, *baseline.targets) if without.passed(t)]
        short = comparison.shortfalls(baseline, with_added, [*added, *required])
        return [reports[0] for reports in short.values()]

    def _check_exit_status(self, outcomes: Outcomes) -> None:
        status = outcomes.last.ending.status
        if status and status > 0 and not outcomes.failures():
            self._doubts.append(f"Every test passes, but pytest exits with status {status}.")
        if all(map(is_check, outcomes.by_id)):
            self._doubts.append("No test ran, so only the checks have judged the patch.")
        if self._judge.only_exit_status:
            self._doubts.append(
                "The test command gives only an exit status, which does not show that every test "
                "ran; pass --junit-xml."
            )

    def _repeat(self, climb: Climb) -> Critique | None:
        baseline = self._baseline
        if all(map(is_check, baseline.targets)):  # A check has no moods.
            return None
        seconds = sum(map(baseline.usual_seconds, baseline.with_context(baseline.targets)))
        repeats = 1 if seconds > _SLOW_SECONDS else _REPEATS
        if any(test in baseline.flakiness for test in baseline.targets):
            repeats = _FLAKY_TARGET_RUNS
        in_suite = False
        for seed in range(1, repeats + 1):
            outcomes = None if in_suite else self._targets(climb.contents, hash_seed=seed)
            if outcomes and seed == 1 and self._short(outcomes):
                # They may need the suite before them, now that they get further.
                in_suite = bool(self._short(self._targets(climb.contents, hash_seed=seed)))
            if in_suite or not outcomes:
                outcomes = self._run(climb.contents, hash_seed=seed)
            if self._short(outcomes):
                return self._unsteady(climb, outcomes)
        deadline = time.monotonic() + _QUICK_SECONDS
        for _ in range(0 if in_suite else _QUICK_REPEATS):
            if time.monotonic() + seconds > deadline:
                break
            if self._short(outcomes := self._targets(climb.contents, mode="cold")):
                return self._unsteady(climb, outcomes)
            repeats += 1
        climb.log(Rung.REPEAT, True, f"the targets passed {count(repeats, 'more time')}")
        return None

    def _short(self, outcomes: Outcomes) -> dict[str, list[TestReport]]:
        return comparison.shortfalls(self._baseline, outcomes, self._baseline.targets)

    def _unsteady(self, climb: Climb, outcomes: Outcomes) -> Critique:
        short = self._short(outcomes)
        self.unsteady = list(short)
        climb.log(Rung.REPEAT, False, "a target failed when it was run again")
        text = comparison.critique(outcomes, [reports[0] for reports in short.values()]).text
        return Critique("tests", f"The patch passes only some of the time.\n{text}")

    def _control(self, climb: Climb, patched: Outcomes) -> Critique | None:
        baseline = self._baseline
        if not baseline.targets:
            self._control_added(climb)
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
            climb.log(Rung.CONTROL, False, "a target passed without the patch")
            return Critique("tests", f"{some_of(self.unsteady)} passed without the patch too.")
        climb.log(Rung.CONTROL, True, "the targets fail without the patch")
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
            self._doubts.append(
                f"{some_of(random)} failed only some of the time, so it may have passed by chance."
            )
        for name in dict.fromkeys(baseline.unset_variable_by_target.values()):
            self._doubts.append(
                f"A test failed because the variable {name} is not set; if it should be, "
                f"the code was right: export it, and pass --env {name}."
            )
        not_imported = [
            test
            for test, reason in baseline.reason_by_set_aside.items()
            if reason is SetAsideReason.SANDBOX and baseline.reports[test].collector
        ]
        if not_imported:
            self._doubts.append(f"The tests in {some_of(not_imported)} were not run on the patch.")

    def _control_added(self, climb: Climb) -> None:
        """Where nothing failed, a patch's own tests can show what it mends."""
        if climb.inspection.added_tests:
            tests = {path: climb.whole_contents[path] for path in climb.inspection.added_tests}
            known = self._baseline.reports
            failures = self._run(tests).failures()
            if any(report.id not in known for report in failures):
                climb.log(Rung.CONTROL, True, "the added tests fail without the patch")

    def _check_parameters(self, patched: Outcomes, unpatched: Outcomes) -> None:
        """An id that is steady without the patch, and gone with it, is a case that it replaced."""
        steady = set(unpatched.first.collection.ids if unpatched.first.collection else ())
        if replaced := [t for t in self._baseline.targets if t in patched.renamed and t in steady]:
            self._doubts.append(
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
        catalogue = self._baseline.catalogue
        select = tuple(catalogue.choice(t, (limits or {}).get(t, self._timeout)) for t in tests)
        return self._run(contents, select=select, files=catalogue.files(tests), **options)

    def _run(self, contents: Contents, mode: Mode = "fresh", **options: Any) -> Outcomes:
        job = Job(
            mode=mode,
            startup_seconds=startup_limit(self._timeout),
            test_seconds=self._timeout,
            detail=True,
            **options,
        )
        catalogue = self._baseline.catalogue
        return run_to_end(self._judge, job, contents, self._cancel, catalogue, self._progress)


def _tally(outcomes: Outcomes, unfixed: int, broken: int) -> str:
    passed = sum(outcomes.passed(test) for test in outcomes.by_id if not is_check(test))
    parts = [f"{count(passed, 'test')} passed"]
    if unfixed:
        parts.append(f"{count(unfixed, 'target')} unfixed")
    if broken:
        parts.append(count(broken, "new failure"))
    return ", ".join(parts)
