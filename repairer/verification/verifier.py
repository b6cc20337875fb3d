"""The `Verifier` that runs real tests in sandboxes, and gathers evidence for proposers."""

import hashlib
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace

from msgspec import structs

from repairer.guard.guard import Guard
from repairer.locate.evidence import Evidence, FailingTest
from repairer.locate.other_languages import with_named_code
from repairer.patch.apply import read_patch
from repairer.patch.patch import Patch, PatchedFiles
from repairer.patch.render import render
from repairer.python.source import ast_hash
from repairer.record.events import Critique, ValidationResult
from repairer.text import some_of
from repairer.verification import comparison
from repairer.verification.assessment.assessor import Assessment, Assessor
from repairer.verification.baseline import Baseline, as_lines
from repairer.verification.dependency_updates import Update
from repairer.verification.early import EarlyVerification
from repairer.verification.execution import (
    Outcomes,
    PatchTester,
    Progress,
    TestMode,
    run_to_end,
    suite_request,
)
from repairer.verification.final import FinalReport, SuiteReview, verify_in_new_sandbox
from repairer.verification.flakiness import find_flaky
from repairer.verification.ids import is_within
from repairer.verification.stages import PatchUnderTest, RegressionFinder, StagedValidation
from repairer.verification.suite import Suite
from repairer.workspace.history import RecentChange, completed_revert, reversed_by
from repairer.workspace.snapshot import Snapshot
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.client import Project
from repairer_sandboxes.guest.failures import describe_exit
from repairer_sandboxes.messages import SnippetRequest, TestId, TestReport
from repairer_sandboxes.protocol import SandboxDied

_NO_UPDATE = Update()
_NO_TEST = Patch()

_MAX_REGRESSIONS = 5  # They mostly share one cause.
_MAX_REQUESTED_TESTS = 50


class SandboxVerifier:
    """Tests patches against one snapshot and its baseline. `Verifier` describes most methods.

    `test_changes` are from `--reproduce` or `--update-tests`. Every sandbox holds them, and they
    are part of the delivered patch. `on_flaky` must set aside targets that turn out to be flaky.
    """

    def __init__(
        self,
        suite: Suite,
        snapshot: Snapshot,
        baseline: Baseline,
        guard: Guard,
        changes: Sequence[RecentChange],
        progress: Progress,
        on_flaky: Callable[[Sequence[TestId]], None],
        update: Update = _NO_UPDATE,
        test_changes: Patch = _NO_TEST,
    ) -> None:
        self.snapshot = snapshot
        self.baseline = baseline
        self.guard = guard
        self.changes = changes
        self.update = update
        self.jobs = suite.pool.size
        self.suite = suite
        self._progress = progress
        self._on_flaky = on_flaky
        self.test_changes = test_changes
        self._tester = PatchTester(suite, baseline, suite.pool.project.files)
        self._regressions = RegressionFinder(self._tester)
        self.code_runner = SandboxCodeRunner(self._tester, self.validate)
        self._assessor = Assessor(self._tester, guard)
        self._early = EarlyVerification(self._verify_once, self._tester.files, baseline, progress)

    @property
    def project(self) -> Project:
        """The project as the sandboxes hold it."""
        return self.suite.pool.project

    @property
    def has_checks(self) -> bool:
        return bool(self.suite.checks.ids)

    def allowing_edits(self, paths: Collection[str]) -> "SandboxVerifier":
        """Return a verifier on the same sandboxes whose guard lets a patch change these files."""
        return self.with_guard(self.guard.allowing(paths))

    def with_guard(self, guard: Guard) -> "SandboxVerifier":
        """Return a verifier on the same sandboxes that has this guard."""
        return SandboxVerifier(
            self.suite,
            self.snapshot,
            self.baseline,
            guard,
            self.changes,
            self._progress,
            self._on_flaky,
            self.update,
            self.test_changes,
        )

    def close(self) -> None:
        """Close the sandboxes before the run ends."""
        self.suite.pool.close()

    # During the search

    def prepare_for_screening(self, cancel: Cancel) -> None:
        """Start what screening needs, so that it is ready when the first candidates are."""
        self._tester.start_fork_servers(cancel)

    def dedup_key_of(self, patch: Patch) -> str:
        if not self.has_checks:
            return ast_hash(patch, self.snapshot)
        # A check also reads comments and layout, so only equal bytes are the same to it.
        contents = repr(patch.contents(self.snapshot)).encode()
        return hashlib.blake2b(contents, digest_size=8).hexdigest()

    def validate(
        self, patch: Patch, parent: ValidationResult, test_mode: TestMode, cancel: Cancel
    ) -> ValidationResult:
        stages = self._start_stages(patch)
        validation = StagedValidation(stages, self._tester, self._regressions, test_mode, cancel)
        if not self.suite.can_overlap or self.suite.commands.format or stages.inspection.refusals:
            return validation.validate(parent)
        # A patch that was reasoned out is likely to pass, and a blind edit must first show it.
        is_reasoned = test_mode is TestMode.FULL
        if is_reasoned:
            self._early.start(stages.patch, replace=True)
        result = validation.validate(parent)
        if result.passed:
            self._early.start(stages.patch, replace=False)
        elif is_reasoned:
            self._early.abandon(stages.patch)
        return result

    def evidence(self, patch: Patch, validation: ValidationResult, cancel: Cancel) -> Evidence:
        code = self._without_test_changes(patch)
        evidence = gather_evidence(self._tester, self.guard.editable, code, validation, cancel)
        return replace(
            evidence,
            test_lines=self.guard.test_lines(evidence.files),
            commands=self.suite.commands.summary,
            updates=self.update.for_model(),
        )

    def assess(self, patch: Patch, cancel: Cancel, supplied: Patch | None = None) -> Assessment:
        supplied = self._without_test_changes(supplied or Patch())
        return self._assessor.assess(self._without_test_changes(patch), supplied, cancel)

    def autofixed(self, patch: Patch, paths: Sequence[str], cancel: Cancel) -> Patch:
        """Return the patch with what the checks' own tools fix in these files."""
        files = self._tester.files
        return Patch.between(
            files, self.suite.formatter.autofixed(patch.contents(files), paths, cancel)
        )

    def run_new_tests(self, tests: Patch, cancel: Cancel) -> list[TestReport]:
        """Run the test files that this patch adds, and return the failures that are not known."""
        request = suite_request(self.suite, files=tests.paths, coverage="full")
        outcomes = run_to_end(self.suite, request, tests.contents(self.snapshot), cancel)
        return [report for report in outcomes.failures() if report.id not in self.baseline.excluded]

    # Reverts

    def undone_changes(self, patch: Patch) -> list[str]:
        return reversed_by(self._without_test_changes(patch), self._tester.files, self.changes)

    def reverts_breaking_change(self, patch: Patch) -> bool:
        breaking = [change for change in self.changes if change.broke_tests]
        code = self._without_test_changes(patch)
        return bool(breaking and reversed_by(code, self._tester.files, breaking))

    def completed_revert(self, patch: Patch) -> Patch:
        if not self.reverts_breaking_change(patch):
            return patch
        change = next(change for change in self.changes if change.broke_tests)
        after = {path: data for path, data in change.after.items() if self.guard.editable(path)}
        change = replace(change, before={path: change.before[path] for path in after}, after=after)
        return completed_revert(self._without_test_changes(patch), self._tester.files, change)

    # The delivered patch

    def prepare_for_delivery(self, patch: Patch, cancel: Cancel) -> Patch:
        return self._with_test_changes(self.formatted(self._without_test_changes(patch), cancel))

    def formatted(self, code: Patch, cancel: Cancel) -> Patch:
        """Return a patch against the sandboxes' files, after --format-cmd has run on it."""
        if not self.suite.commands.format or self.guard.inspect(code).refusals:
            return code
        files = self._tester.files
        return Patch.between(files, self.suite.formatter.formatted(code.contents(files), cancel))

    def patch_file(self, patch: Patch) -> bytes:
        """Return the diff that the user gets."""
        return render(self._with_test_changes(patch), self.snapshot, self.snapshot.prefix)

    def run_final_verification(self, patch: Patch, cancel: Cancel) -> ValidationResult:
        return self.final_report(patch, cancel).result

    def final_report(self, patch: Patch, cancel: Cancel) -> FinalReport:
        """Run final verification on the patch as its file will give it."""
        as_written = read_patch(self.patch_file(patch), self.snapshot, self.snapshot.prefix)
        report = self.verify_code(self._without_test_changes(as_written), cancel)
        warnings = list(report.result.warnings)
        for change in self.test_changes.changes:
            if change.kind == "add" and change.path.endswith(".py"):
                warnings.append(
                    f"The model wrote the test that verifies this patch, {change.path}; "
                    "check that it tests what the report means."
                )
            elif self.guard.may_hold_expectations(change.path):  # Else it is migrated code.
                warnings.append(
                    f"{change.path} was updated while other tests still failed; "
                    "check that it does not expect the result of a bug."
                )
        return replace(report, result=structs.replace(report.result, warnings=tuple(warnings)))

    def verify_code(
        self, code: Patch, cancel: Cancel, review: SuiteReview | None = None
    ) -> FinalReport:
        """Run final verification, and again whenever it shows that some targets are flaky.

        `code` is a patch against the sandboxes' files, which hold `test_changes` already.
        """
        self.baseline.add_prerequisites(self._tester.discovered_order)
        while True:
            early = None if review else self._early.take(code, cancel)
            if early and early.result.passed:  # A failure may be due to the search's load.
                return early
            report = self._verify_once(code, cancel, self._progress, review)
            self._regressions.always_run(map(TestId, report.result.broken))
            flaky = self._newly_flaky(report.inconsistent, cancel)
            if not flaky:
                return report
            self._on_flaky(flaky)

    def _verify_once(
        self, code: Patch, cancel: Cancel, progress: Progress, review: SuiteReview | None = None
    ) -> FinalReport:
        stages = PatchUnderTest(code, self._tester.files, self.guard)
        return verify_in_new_sandbox(stages, self.suite, self.baseline, cancel, progress, review)

    def _newly_flaky(self, targets: Sequence[TestId], cancel: Cancel) -> list[TestId]:
        """Return the flaky ones among targets that failed all of the baseline's re-runs."""
        tests = sorted(test for test in targets if test not in self.baseline.flakiness)
        if not tests:
            return []

        def run_unpatched() -> Outcomes:
            selection = self.baseline.with_prerequisites(tests)
            return self._tester.run(selection, Patch(), {}, TestMode.DIAGNOSE, cancel)

        return find_flaky(tests, run_unpatched, have_failed=True)

    def _start_stages(self, patch: Patch) -> PatchUnderTest:
        return PatchUnderTest(self._without_test_changes(patch), self._tester.files, self.guard)

    def _without_test_changes(self, patch: Patch) -> Patch:
        """Return a delivered patch as one against the sandboxes' files, like a candidate."""
        ours = {
            (change.path, hunk) for change in self.test_changes.changes for hunk in change.hunks
        }
        if not any(
            (change.path, hunk) in ours for change in patch.changes for hunk in change.hunks
        ):
            return patch
        return Patch.between(self._tester.files, patch.contents(self.snapshot))

    def _with_test_changes(self, patch: Patch) -> Patch:
        if not self.test_changes:
            return patch
        contents = self._without_test_changes(patch).contents(self._tester.files)
        return PatchedFiles(self.snapshot, self.test_changes).edited(contents)


def gather_evidence(
    tester: PatchTester,
    editable: Callable[[str], bool],
    patch: Patch,
    validation: ValidationResult,
    cancel: Cancel,
) -> Evidence:
    """Return the failures and coverage of the tests that fail with the patch."""
    baseline = tester.baseline
    imported, observations = baseline.imported, baseline.observations
    failing = comparison.as_failing(baseline.reports[test] for test in baseline.targets)
    if patch and validation.score is not None:
        with suppress(SandboxDied):  # Then the baseline's evidence is the best there is.
            failing, outcomes = _run_failing_tests(tester, patch, validation, cancel)
            imported, observations = outcomes.first.imported, outcomes.last.observations

    change_by_path = {change.path: change for change in patch.changes}

    def passing_count(path: str, line: int) -> int:
        change = change_by_path.get(path)
        return baseline.spectrum.count(path, change.original_line(line) if change else line)

    def nearest_passing(test: FailingTest) -> Sequence[str]:
        report = baseline.reports.get(TestId(test.id))
        return baseline.spectrum.most_similar(report.lines, editable) if report else ()

    files = PatchedFiles(tester.files, patch)
    return Evidence(
        files=files,
        failing=tuple(with_named_code(failing, files, editable)),
        editable=editable,
        passed=len(baseline.passing),
        passing_count=passing_count,
        nearest_passing=nearest_passing,
        imported=as_lines(imported),
        observations=observations,
    )


def _run_failing_tests(
    tester: PatchTester, patch: Patch, validation: ValidationResult, cancel: Cancel
) -> tuple[list[FailingTest], Outcomes]:
    baseline, fixed = tester.baseline, set(validation.fixed)
    unfixed = [test for test in baseline.targets if test not in fixed]
    broken = [TestId(test) for test in validation.broken[:_MAX_REGRESSIONS]]
    selection, contents = tester.with_prerequisites(unfixed + broken), patch.contents(tester.files)
    outcomes = tester.run(
        selection, patch, contents, TestMode.DIAGNOSE, cancel, coverage="full", observe=True
    )
    failing = []
    for test, reports in comparison.unmet_tests(baseline, outcomes, unfixed + broken).items():
        failing += comparison.as_failing(reports, regression=test in broken)
    return failing, outcomes


class SandboxCodeRunner:
    """Runs the snippets and tests that a model asks for, and returns text for it to read."""

    def __init__(
        self,
        tester: PatchTester,
        validate: Callable[[Patch, ValidationResult, TestMode, Cancel], ValidationResult],
    ) -> None:
        self._tester = tester
        self._validate = validate

    def try_patch(self, patch: Patch, cancel: Cancel) -> Critique | None:
        return self._validate(patch, ValidationResult(()), TestMode.FULL, cancel).critique

    def run_snippet(self, patch: Patch, code: str, cancel: Cancel) -> str:
        suite, contents = self._tester.suite, patch.contents(self._tester.files)
        request = SnippetRequest(code, suite.test_timeout)
        try:
            exit_info = suite.run_snippet(request, contents, cancel).exit_info
        except SandboxDied as error:
            return f"[the sandbox died: {error}]"
        if exit_info.seconds >= suite.test_timeout:
            return f"{exit_info.output}\n[stopped after {suite.test_timeout:g} s]"
        if exit_info.status:
            return f"{exit_info.output}\n[it {describe_exit(exit_info.status)}]"
        return exit_info.output

    def run_test(self, patch: Patch, test_id: str, cancel: Cancel) -> str:
        baseline = self._tester.baseline
        tests = [t for t in baseline.reports if is_within(t, test_id)][:_MAX_REQUESTED_TESTS]
        if not tests:
            return f"There is no test {test_id}. The failing ones: {some_of(baseline.targets, 10)}."
        selection, contents = (
            self._tester.with_prerequisites(tests),
            patch.contents(self._tester.files),
        )
        try:
            outcomes = self._tester.run(selection, patch, contents, TestMode.FULL, cancel)
        except SandboxDied as error:
            return f"[the sandbox died: {error}]"
        if outcomes.first.not_compiling:
            return comparison.compiler_critique(outcomes.first.not_compiling).text
        if unmet := comparison.unmet_tests(baseline, outcomes, tests):
            return comparison.critique(outcomes, comparison.all_reports(unmet)).text
        return f"{test_id} passed."
