"""Final verification, the only step that accepts a patch.

It applies the bytes of the patch file in a new sandbox. In a new interpreter it runs the whole
suite, in which every required test has to be reported as passed. Then it repeats the targets, and
last it runs them without the patch to see that they still fail. Only the later repeats and the
flakiness checks run in forks, of an interpreter that has imported nothing of the project.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from repairer.record.events import Critique, Score, Stage, ValidationResult
from repairer.text import count, some_of
from repairer.verification import comparison
from repairer.verification.baseline import Baseline, Flakiness
from repairer.verification.comparison import Unmet, first_reports, unmet_tests
from repairer.verification.execution import (
    Outcomes,
    Progress,
    python_files,
    run_selected,
    run_to_end,
    suite_request,
)
from repairer.verification.flakiness import RECHECKS, find_flaky
from repairer.verification.ids import collectors, function_of, is_check, without_checks
from repairer.verification.stages import MAX_LISTED, PatchUnderTest
from repairer.verification.suite import Suite
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.client import Contents
from repairer_sandboxes.messages import Mode, TestId, TestReport
from repairer_sandboxes.protocol import SandboxDied

_REPEATS = 2  # Each with another hash seed.
# A patch that works half of the time survives two repeats too often. Further ones import the code
# anew in a fork, which is several times quicker, and stop when their time is up.
_QUICK_REPEATS = 5
_QUICK_SECONDS = 2.0
_FLAKY_TARGET_RUNS = 10  # A flaky target may pass by chance, so it is repeated this often.
_MAX_FLAKY = 5  # More tests than this do not fail together by chance.
_SLOW_SECONDS = 30  # A suite or a target that takes longer is run again only once.
_HANG_SECONDS = 2  # Without the patch, a target that hung gets this plus ten times its fixed time.


@dataclass(frozen=True)
class FinalReport:
    """The result of final verification, with the details that the record does not keep."""

    result: ValidationResult
    unfixed: Sequence[TestReport] = ()  # The targets that failed in the run of the suite.
    # The targets that failed when repeated, or that passed without the patch.
    inconsistent: Sequence[TestId] = ()
    unblocked: Sequence[TestId] = ()  # Set aside for what the sandbox lacks, but now passing.


SuiteReview = Callable[[Outcomes], None]
"""Is given the patched suite's results before they are compared, and may change the baseline."""


def verify_in_new_sandbox(
    stages: PatchUnderTest,
    suite: Suite,
    baseline: Baseline,
    cancel: Cancel,
    progress: Progress,
    review: SuiteReview | None = None,
) -> FinalReport:
    """Run the final verification of the patch in `stages`."""
    if stages.inspection.refusals:
        return FinalReport(stages.refused_result())
    with suite.in_new_sandbox() as new_suite:
        try:
            return _FinalVerification(stages, new_suite, baseline, cancel, progress).run(review)
        except SandboxDied as error:
            return FinalReport(stages.sandbox_died_result(Stage.SUITE, error))


def start_suite_ahead(suite: Suite, contents: Contents) -> None:
    """Begin the first step of final verification before the baseline is known.

    Its result is used only if the baseline gives no reason to run the suite in another way.
    """
    if suite.can_overlap:
        suite.pool.run_ahead(suite_request(suite, **_first_run_options(contents)), contents)


def _first_run_options(contents: Contents) -> dict[str, Any]:
    # With the loaded modules, the run can serve as the baseline of a later change.
    return {"compile": python_files(contents), "loaded_modules": True}


@dataclass(frozen=True)
class _Inconsistency:
    """Targets that passed in the run of the suite, for a reason other than the patch."""

    tests: Sequence[TestId]
    critique: Critique


class _FinalVerification:
    def __init__(
        self,
        stages: PatchUnderTest,
        suite: Suite,
        baseline: Baseline,
        cancel: Cancel,
        progress: Progress,
    ) -> None:
        self._stages = stages
        self._suite = suite
        self._baseline = baseline
        self._cancel = cancel
        self._progress = progress
        self._warnings = list(stages.inspection.warnings)

    def run(self, review: SuiteReview | None) -> FinalReport:
        stages, baseline = self._stages, self._baseline
        outcomes = self._run_required(stages.contents)
        if outcomes.first.not_compiling:
            return FinalReport(stages.not_compiling_result(outcomes.first.not_compiling))
        if review:
            review(outcomes)
        broken = self._regressions(outcomes)
        if stages.inspection.added_tests and not broken:
            with_added = self._run_required(stages.contents_with_tests)
            if with_added.first.not_compiling:
                return FinalReport(stages.not_compiling_result(with_added.first.not_compiling))
            broken = self._failures_with_added_tests(outcomes, with_added)
        unmet = self._unmet_targets(outcomes)
        unfixed = comparison.all_reports(unmet)
        unblocked = self._unblocked(outcomes)
        stages.log_compiled()
        self._log_suite(outcomes, list(unmet), [report.id for report in broken])

        critique = None
        inconsistent: Sequence[TestId] = ()
        if unmet or broken:
            critique = comparison.critique(outcomes, unfixed, broken)
        else:
            self._warn_of_weak_suite(outcomes)
            self._warn_of_uncertain_tests(unblocked)
            if found := self._repeat_targets() or self._run_without_patch(outcomes):
                critique, inconsistent = found.critique, found.tests

        fixed = tuple(t for t in baseline.targets if t not in unmet and t not in inconsistent)
        result = stages.result(
            score=Score(len(fixed), len(broken), size=stages.patch.size),
            critique=critique,
            fixed=fixed,
            broken=tuple(report.id for report in broken[:MAX_LISTED]),
            warnings=tuple(self._warnings),
        )
        return FinalReport(result, unfixed, inconsistent, unblocked)

    def _unmet_targets(self, outcomes: Outcomes) -> Unmet:
        return unmet_tests(self._baseline, outcomes, self._baseline.targets)

    def _unblocked(self, outcomes: Outcomes) -> list[TestId]:
        blocked = self._baseline.blocked_by_sandbox
        unmet = unmet_tests(self._baseline, outcomes, blocked)
        return [test for test in blocked if test not in unmet]

    def _log_suite(self, outcomes: Outcomes, unfixed: list[TestId], broken: list[TestId]) -> None:
        unfixed, broken = without_checks(unfixed), without_checks(broken)
        passed = sum(map(outcomes.passed, without_checks(outcomes.by_id)))
        summary = f"{count(passed, 'test')} passed"
        if unfixed:
            summary += f", {count(len(unfixed), 'target')} unfixed"
        if broken:
            summary += f", {count(len(broken), 'new failure')}"
        self._stages.log(Stage.SUITE, not unfixed and not broken, summary)
        if checks := self._suite.checks.ids:
            passed = sum(map(outcomes.passed, checks))
            summary = f"{passed} of {len(checks)} checks pass"
            self._stages.log(Stage.CHECKS, passed == len(checks), summary)

    # Regressions

    def _regressions(self, outcomes: Outcomes) -> list[TestReport]:
        """Return the new failures that happen again and are not flaky without the patch."""
        first = self._new_failures(outcomes)
        is_rejected = bool(self._unmet_targets(outcomes))  # Then only the critique is at stake.
        once = is_rejected or len(first) > _MAX_FLAKY or self._baseline.seconds > _SLOW_SECONDS
        broken = self._failing_again(first, runs=1 if once else _REPEATS)
        tests = {report.id for report in broken}
        if recovered := [report.id for report in first if report.id not in tests]:
            self._warnings.append(f"{some_of(recovered)} failed with the patch, then passed.")
        if is_rejected or not self._are_all_flaky(broken):
            return broken
        self._warnings.append(
            f"{some_of(sorted(tests))} failed with the patch, but is flaky without it too."
        )
        return []

    def _new_failures(self, outcomes: Outcomes) -> list[TestReport]:
        """Return the tests that passed before and do not now, and any new test that fails."""
        baseline = self._baseline
        unmet = unmet_tests(baseline, outcomes, baseline.passing)
        old = [test for test, report in baseline.reports.items() if report.failed]
        old_collectors = {test for test in old if baseline.reports[test].collector}
        known = {*unmet, *old}
        new = [
            report
            for report in outcomes.failures()
            if report.id not in known and old_collectors.isdisjoint(collectors(report.id))
        ]
        return first_reports(unmet) + new

    def _failing_again(self, broken: list[TestReport], runs: int) -> list[TestReport]:
        """Run the whole suite again, since the tests may fail only in suite order."""
        for _ in range(runs):
            if not broken:
                break
            outcomes = self._run_required(self._stages.contents)
            again = {report.id for report in self._new_failures(outcomes)}
            broken = [report for report in broken if report.id in again]
            if any(report.outcome == "timeout" for report in broken):
                break
        return broken

    def _are_all_flaky(self, broken: Sequence[TestReport]) -> bool:
        """Return whether these are a few quick, ordinary failures, and all of flaky tests."""
        baseline, index = self._baseline, self._baseline.test_index
        tests = index.in_order(report.id for report in broken)
        if not 0 < len(tests) <= _MAX_FLAKY:
            return False
        if not all(r.outcome == "failed" and r.failure and r.failure.frames for r in broken):
            return False
        if any(test not in index or is_check(test) for test in tests):
            return False
        if RECHECKS * sum(map(baseline.usual_seconds, tests)) > _SLOW_SECONDS:
            return False
        runs: list[Outcomes] = []

        def run_unpatched() -> Outcomes:
            runs.append(self._run_tests(tests, {}, Mode.UNCOLLECTED_FORK))
            return runs[-1]

        flaky = find_flaky(tests, run_unpatched, have_failed=False)
        steady = [test for test in tests if test not in flaky]
        if not steady:
            return True
        # The patch itself may have left a file or a service in a state that fails them.
        if any(map(runs[-1].passed, steady)) or not self._suite.pool.is_isolated:
            return False
        # They now always fail without the patch, as a test of speed does on a busy machine. They
        # may just need the tests before them, so only the suite can show that they have changed.
        with self._suite.in_new_sandbox() as untouched:
            request = suite_request(untouched, skip=baseline.known_to_hang)
            unpatched = run_to_end(untouched, request, {}, self._cancel, index, self._progress)
        return all(test in unpatched.by_id and unpatched.by_id[test].failed for test in steady)

    def _failures_with_added_tests(
        self, without: Outcomes, with_added: Outcomes
    ) -> list[TestReport]:
        """Return the added tests that do not pass, and the required tests that they disturb."""
        baseline = self._baseline
        known_functions = set(map(function_of, without.by_id))
        added = [test for test in with_added.by_id if function_of(test) not in known_functions]
        if not added and self._suite.runner.reports_each_test:
            self._warnings.append("The patch adds tests that the suite does not run.")
        required = filter(without.passed, (*baseline.passing, *baseline.targets))
        return first_reports(unmet_tests(baseline, with_added, [*added, *required]))

    # The targets again, with the patch and without it

    def _repeat_targets(self) -> _Inconsistency | None:
        """Run the targets several more times with the patch."""
        baseline, contents = self._baseline, self._stages.contents
        if not without_checks(baseline.targets):  # Checks are taken to be deterministic.
            return None
        seconds = sum(map(baseline.usual_seconds, baseline.with_prerequisites(baseline.targets)))
        repeats = 1 if seconds > _SLOW_SECONDS else _REPEATS
        if any(test in baseline.flakiness for test in baseline.targets):
            repeats = _FLAKY_TARGET_RUNS

        outcomes = self._run_targets(contents, hash_seed=1)
        need_suite = False
        if self._unmet_targets(outcomes):
            # If they always fail alone, they may need the suite now that they get further.
            need_suite = bool(self._unmet_targets(self._run_targets(contents, hash_seed=1)))
            if not need_suite:
                return self._failed_repeat(outcomes)
        last_seed = repeats
        for seed in range(1 if need_suite else 2, last_seed + 1):
            if need_suite:
                outcomes = self._run_suite(contents, hash_seed=seed)
            else:  # The last seed's interpreter stays, for the quick repeats to be forked from.
                mode = Mode.UNCOLLECTED_FORK if seed == last_seed else Mode.NEW_PROCESS
                outcomes = self._run_targets(contents, mode=mode, hash_seed=seed)
            if self._unmet_targets(outcomes):
                return self._failed_repeat(outcomes)

        deadline = time.monotonic() + _QUICK_SECONDS
        for _ in range(_QUICK_REPEATS):
            if need_suite or time.monotonic() + seconds > deadline:
                break
            outcomes = self._run_targets(contents, mode=Mode.UNCOLLECTED_FORK, hash_seed=last_seed)
            if self._unmet_targets(outcomes):
                return self._failed_repeat(outcomes)
            repeats += 1
        self._stages.log(Stage.REPEAT, True, f"the targets passed {count(repeats, 'more time')}")
        return None

    def _failed_repeat(self, outcomes: Outcomes) -> _Inconsistency:
        unmet = self._unmet_targets(outcomes)
        self._stages.log(Stage.REPEAT, False, "a target failed when it was run again")
        details = comparison.critique(outcomes, first_reports(unmet)).text
        critique = Critique("tests", f"The patch passes only some of the time.\n{details}")
        return _Inconsistency(list(unmet), critique)

    def _run_without_patch(self, patched: Outcomes) -> _Inconsistency | None:
        """Check that the targets fail in this sandbox without the patch."""
        baseline = self._baseline
        if not baseline.targets:
            return None
        limits = {
            test: min(self._suite.test_timeout, _HANG_SECONDS + 10 * patched.report(test).seconds)
            for test in filter(baseline.timed_out, baseline.targets)
        }
        unpatched = self._run_targets({}, limits=limits)
        self._warn_of_changed_parameters(patched, unpatched)
        unmet = self._unmet_targets(unpatched)
        if len(unmet) < len(baseline.targets):  # They may fail only in suite order.
            unmet = self._unmet_targets(self._run_suite({}))
        passing = self._never_failing([test for test in baseline.targets if test not in unmet])
        if passing:
            self._stages.log(Stage.CONTROL, False, "a target passed without the patch")
            critique = Critique("tests", f"{some_of(passing)} passed without the patch too.")
            return _Inconsistency(passing, critique)
        self._stages.log(Stage.CONTROL, True, "the targets fail without the patch")
        return None

    def _never_failing(self, passing: list[TestId]) -> list[TestId]:
        """Return those that go on passing without the patch. Flaky ones get more runs to fail."""
        for seed in range(1, 2 * _FLAKY_TARGET_RUNS):
            if not any(test in self._baseline.flakiness for test in passing):
                break
            unmet = self._unmet_targets(self._run_targets({}, hash_seed=seed))
            passing = [test for test in passing if test not in unmet]
        return passing

    # Warnings

    def _warn_of_weak_suite(self, outcomes: Outcomes) -> None:
        status = outcomes.last.exit_info.status
        if status and status > 0 and not outcomes.failures():
            self._warnings.append(f"Every test passes, but pytest exits with status {status}.")
        baseline = self._baseline
        if skipped := [
            file
            for file in baseline.targets
            if baseline.reports[file].collector and file not in baseline.without_tests
            if not any(report.outcome == "passed" for report in outcomes.within(file))
        ]:
            self._warnings.append(f"{some_of(skipped)} now imports, but none of its tests ran.")
        if not without_checks(outcomes.by_id):
            self._warnings.append("No test ran, so only the checks have validated the patch.")
        if not self._suite.runner.reports_each_test:
            self._warnings.append(
                "The test command gives only an exit status, which does not show that every test "
                "ran; pass --junit-xml."
            )

    def _warn_of_uncertain_tests(self, unblocked: Sequence[TestId]) -> None:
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
        blocked = [test for test in baseline.blocked_by_sandbox if test not in unblocked]
        if files := [test for test in blocked if baseline.reports[test].collector]:
            self._warnings.append(f"The tests in {some_of(files)} were not run on the patch.")

    def _warn_of_changed_parameters(self, patched: Outcomes, unpatched: Outcomes) -> None:
        """Warn of a target whose id is stable without the patch, and gone with it.

        A patch to the test's own file is expected to do that.
        """
        collection = unpatched.first.collection
        path_of, edited = self._baseline.test_index.path_of, self._stages.contents
        stable = {t for t in (collection.ids if collection else ()) if path_of(t) not in edited}
        if replaced := [t for t in self._baseline.targets if t in patched.renamed and t in stable]:
            self._warnings.append(
                f"The patch changes the parameters of {some_of(replaced)}, "
                f"which ran as {some_of([patched.renamed[test] for test in replaced])}."
            )

    # Running tests

    def _run_required(self, contents: Contents) -> Outcomes:
        """Run the suite, without the excluded tests that are known to hang or crash."""
        skip = self._baseline.known_to_hang
        return self._run_suite(contents, skip=skip, **_first_run_options(contents))

    def _run_suite(self, contents: Contents, **options: Any) -> Outcomes:
        request, index = suite_request(self._suite, **options), self._baseline.test_index
        return run_to_end(self._suite, request, contents, self._cancel, index, self._progress)

    def _run_targets(self, contents: Contents, **options: Any) -> Outcomes:
        tests = self._baseline.with_prerequisites(self._baseline.targets)
        return self._run_tests(tests, contents, **options)

    def _run_tests(
        self,
        tests: Sequence[TestId],
        contents: Contents,
        mode: Mode = Mode.NEW_PROCESS,
        limits: Mapping[TestId, float] | None = None,
        hash_seed: int = 0,
    ) -> Outcomes:
        timeout = self._suite.test_timeout
        return run_selected(
            self._suite,
            self._baseline,
            {test: (limits or {}).get(test, timeout) for test in tests},
            contents,
            self._cancel,
            mode,
            self._progress,
            test_seconds=timeout,
            detail=True,
            hash_seed=hash_seed,
        )
