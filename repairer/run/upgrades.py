"""What a run does about an upgrade: notices it, and migrates the code and the tests."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, partial

from repairer.expectations.recording import is_assertion_failure
from repairer.expectations.table import rows_of_patch
from repairer.patch.patch import Files, Patch
from repairer.propose.protocol import Proposer
from repairer.record import events
from repairer.record.state import RunState
from repairer.run.earlier_environments import open_last_good, try_earlier_versions
from repairer.run.run import Run
from repairer.text import count, some_of
from repairer.upgrades import causes, porting
from repairer.upgrades.age import Age, find_age
from repairer.upgrades.causes import Cause
from repairer.upgrades.faults import Kind, find_faults
from repairer.upgrades.installed import PYTHON, Installed
from repairer.upgrades.migration import Migration, Migrator, is_needless_import, may_be_replaced
from repairer.upgrades.proposer import UpgradeProposer, WithoutDodges
from repairer.verification.baseline import Baseline
from repairer.verification.comparison import all_reports, unmet_tests
from repairer.verification.dependency_updates import Update
from repairer.verification.execution import PatchTester, TestMode
from repairer.verification.verifier import SandboxVerifier
from repairer.workspace.history import History
from repairer_sandboxes.messages import TestReport
from repairer_sandboxes.protocol import SandboxDied

_MAX_CAUSES = 6  # To look up and to show.


def with_upgrades(
    update: Update,
    run: Run,
    baseline: Baseline,
    files: Files,
    history: History,
    installed: Installed,
) -> Update:
    """Say which upgrades the targets fail on, and return the update with them, for the model."""
    failures = target_failures(baseline)
    if not find_faults(failures, files):
        return update
    age = find_age(files, history, installed.python.version)
    found = likely_causes(failures, files, run.state, installed, age)
    certain = [cause for cause in found if cause.is_upgrade]
    for cause in {cause.package.name: cause for cause in reversed(certain)}.values():
        origin = causes.origin_of_version(cause.package, files, update, age)
        run.note(f"{cause.finding}. {origin}".strip())
    return replace(update, upgrades=causes.describe_for_model(found, files, update, age))


def likely_causes(
    failures: Iterable[TestReport], files: Files, state: RunState, installed: Installed, age: Age
) -> list[Cause]:
    """Return the causes that are upgrades, then those that no commit explains better."""
    faults = list(dict.fromkeys(find_faults(failures, files).values()))
    faults.sort(key=lambda fault: fault.kind is Kind.CALL)
    found = causes.find_causes(faults[:_MAX_CAUSES], installed, Age() if state.breakage else age)
    certain = [cause for cause in found if cause.is_upgrade]
    if state.breakage or not found:
        return certain
    # In a project that is kept up to date, an error in a call of Python's library is a bug.
    others = [c for c in found if c not in certain and (age.is_dated or c.package.name != PYTHON)]
    return certain + sorted(others, key=lambda cause: cause.package.name == PYTHON)


def age_of(verifier: SandboxVerifier, installed: Installed) -> Age:
    return find_age(verifier.project.files, History(verifier.snapshot), installed.python.version)


def target_failures(baseline: Baseline) -> list[TestReport]:
    return [baseline.reports[test] for test in baseline.targets]


def failures_with(run: Run, verifier: SandboxVerifier, patch: Patch) -> list[TestReport]:
    """Run the targets on a patch, and return the failures."""
    baseline, files = verifier.baseline, verifier.project.files
    tester = PatchTester(verifier.suite, baseline, files)
    tests = tester.with_prerequisites(baseline.targets)
    try:
        outcomes = tester.run(tests, patch, patch.contents(files), TestMode.FULL, run.cancel)
    except SandboxDied:
        return target_failures(baseline)
    return all_reports(unmet_tests(baseline, outcomes, baseline.targets))


def unportable_failures(run: Run, verifier: SandboxVerifier) -> list[TestReport]:
    """Return the failing targets, except those that a port solves better than an install."""
    failures = target_failures(verifier.baseline)
    installed = Installed(verifier.suite.pool, run.cancel)
    files = verifier.project.files
    faults = find_faults(failures, files)
    portable = {
        test
        for test, fault in faults.items()
        if fault.through == porting.NOSE
        or (fault.through or fault.name) == porting.PKG_RESOURCES
        or (fault.kind is Kind.CONSTRUCT and installed.package(fault))
        or (is_needless_import(fault, files) and age_of(verifier, installed).is_dated)
    }
    return [report for report in failures if report.id not in portable]


def with_upgrade_proposer(
    proposers: Sequence[Proposer], run: Run, verifier: SandboxVerifier
) -> list[Proposer]:
    """Put the upgrade proposer before these proposers, if a target fails on an outside name."""
    faults = find_faults(target_failures(verifier.baseline), verifier.project.files)
    if not any(map(may_be_replaced, faults.values())):
        return list(proposers)
    # A model would have to wait while earlier versions are tried.
    upgrades = upgrade_proposer(run, verifier, not any(each.traits.costly for each in proposers))
    # A commit that broke other tests may still have to be reverted.
    kept = "history" if run.state.breakage else None
    blind = [each for each in proposers if each.traits.screened and each.name != kept]
    return [upgrades, *(WithoutDodges(p, upgrades) if p in blind else p for p in proposers)]


def upgrade_proposer(run: Run, verifier: SandboxVerifier, may_wait: bool = True) -> UpgradeProposer:
    return UpgradeProposer(
        _migrator(run, verifier, may_wait), verifier.guard.is_test_code, run.settings.update_tests
    )


def _migrator(run: Run, verifier: SandboxVerifier, may_wait: bool = True) -> Migrator:
    installed = Installed(verifier.suite.pool, run.cancel)
    is_unexplained = run.state.breakage is None  # A name that a commit broke is likelier a mistake.

    @cache
    def consult_earlier_versions() -> None:
        if may_wait:
            installed.deprecations = try_earlier_versions(run, verifier).deprecations
            pool = open_last_good(run, verifier.suite)
            installed.earlier = Installed(pool, run.cancel) if pool else None

    return Migrator(
        verifier.project.files,
        installed,
        verifier.guard.editable,
        partial(failures_with, run, verifier),
        may_guess=is_unexplained,
        is_dated=is_unexplained and age_of(verifier, installed).is_dated,
        consult_earlier_versions=consult_earlier_versions,
    )


def migrate_with_tests(run: Run, verifier: SandboxVerifier) -> Migration | None:
    """Return the migration of both the code and the tests, if the tests then have to change."""
    guard, files = verifier.guard, verifier.project.files
    tests = {path for path in files if path.endswith(".py") and guard.is_test_code(path)}
    migrator = _migrator(run, verifier.allowing_edits(tests))
    migration = migrator.migrate(Patch(), target_failures(verifier.baseline))
    in_tests = Patch(tuple(change for change in migration.patch.changes if change.path in tests))
    has_new_values = any(is_assertion_failure(each.failure) for each in migration.failures)
    if not (in_tests or (migration.patch and has_new_values)):
        return None
    names = count(len(migration.places), "retired name")
    if in_tests:
        run.emit(events.ExpectationsChanged(tuple(rows_of_patch(in_tests, files))))
    uses = f", with the uses in {some_of(in_tests.paths)}" if in_tests else ""
    run.note(f"Replacing {names}{uses}.")
    if migration.failures:  # It becomes part of the baseline, so no candidate carries its warnings.
        proposal = UpgradeProposer(migrator, guard.is_test_code, True).proposal(migration)
        for warning in filter(None, (*proposal.warnings, proposal.caveat)):
            run.warn(warning)
    return migration
