"""What a run does about an upgrade: notices it, migrates the tests, and advises on a bound."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from repairer.expectations.table import rows_of_patch
from repairer.llm import KEY_VARIABLE
from repairer.patch.patch import Files, Patch, PatchedFiles
from repairer.propose.protocol import Proposer
from repairer.record import events
from repairer.record.events import ROOT
from repairer.record.state import RunState
from repairer.run.run import Run
from repairer.stops import Stop, StopReason
from repairer.text import count, some_of
from repairer.upgrades import bounds, causes, porting, runner
from repairer.upgrades.age import Age, find_age
from repairer.upgrades.causes import Cause
from repairer.upgrades.faults import Fault, Kind, find_faults
from repairer.upgrades.installed import PYTHON, Installed, Package
from repairer.upgrades.migration import Migration, Migrator, may_be_replaced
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
_MAX_ADVISED = 2
# These stops advise more time, which does not help against an upgrade.
_GENERAL_ADVICE = (
    StopReason.TIME_BUDGET,
    StopReason.CANDIDATE_BUDGET,
    StopReason.DEPTH_LIMIT,
    StopReason.FRONTIER_EMPTY,
)


def with_upgrades(
    update: Update,
    run: Run,
    baseline: Baseline,
    files: Files,
    history: History,
    installed: Installed,
) -> Update:
    """Say which upgrades the targets fail on, and return the update with them, for the model."""
    failures = _target_failures(baseline)
    if not find_faults(failures, files):
        return update
    age = find_age(files, history, installed.python.version)
    found = _likely_causes(failures, files, run.state, installed, age)
    certain = [cause for cause in found if cause.is_upgrade]
    for cause in {cause.package.name: cause for cause in reversed(certain)}.values():
        origin = causes.origin_of_version(cause.package, files, update, age)
        run.note(f"{cause.finding}. {origin}".strip())
    return replace(update, upgrades=causes.describe_for_model(found, files, update, age))


def _likely_causes(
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


def _age(verifier: SandboxVerifier, installed: Installed) -> Age:
    return find_age(verifier.project.files, History(verifier.snapshot), installed.python.version)


def _target_failures(baseline: Baseline) -> list[TestReport]:
    return [baseline.reports[test] for test in baseline.targets]


def _failures_with(run: Run, verifier: SandboxVerifier, patch: Patch) -> list[TestReport]:
    """Run the targets on a patch, and return the failures."""
    baseline, files = verifier.baseline, verifier.project.files
    tester = PatchTester(verifier.suite, baseline, files)
    tests = tester.with_prerequisites(baseline.targets)
    try:
        outcomes = tester.run(tests, patch, patch.contents(files), TestMode.FULL, run.cancel)
    except SandboxDied:
        return _target_failures(baseline)
    return all_reports(unmet_tests(baseline, outcomes, baseline.targets))


# Repairing


def unportable_failures(run: Run, verifier: SandboxVerifier) -> list[TestReport]:
    """Return the failing targets, except those that a port solves better than an install."""
    failures = _target_failures(verifier.baseline)
    installed = Installed(verifier.suite.pool, run.cancel)
    faults = find_faults(failures, verifier.project.files)
    portable = {
        test
        for test, fault in faults.items()
        if fault.through == porting.NOSE
        or (fault.through or fault.name) == porting.PKG_RESOURCES
        or (fault.kind is Kind.CONSTRUCT and installed.package(fault))
    }
    return [report for report in failures if report.id not in portable]


def with_upgrade_proposer(
    proposers: Sequence[Proposer], run: Run, verifier: SandboxVerifier
) -> list[Proposer]:
    """Put the upgrade proposer before these proposers, if a target fails on an outside name."""
    faults = find_faults(_target_failures(verifier.baseline), verifier.project.files)
    if not any(map(may_be_replaced, faults.values())):
        return list(proposers)
    upgrades = upgrade_proposer(run, verifier)
    # A commit that broke other tests may still have to be reverted.
    kept = "history" if run.state.breakage else None
    blind = [each for each in proposers if each.traits.screened and each.name != kept]
    return [upgrades, *(WithoutDodges(p, upgrades) if p in blind else p for p in proposers)]


def upgrade_proposer(run: Run, verifier: SandboxVerifier) -> UpgradeProposer:
    return UpgradeProposer(
        _migrator(run, verifier), verifier.guard.is_test_code, run.settings.update_tests
    )


def _migrator(run: Run, verifier: SandboxVerifier) -> Migrator:
    installed = Installed(verifier.suite.pool, run.cancel)
    is_unexplained = run.state.breakage is None  # A name that a commit broke is likelier a mistake.
    return Migrator(
        verifier.project.files,
        installed,
        verifier.guard.editable,
        partial(_failures_with, run, verifier),
        may_guess=is_unexplained,
        is_dated=is_unexplained and _age(verifier, installed).is_dated,
    )


def migrate_with_tests(run: Run, verifier: SandboxVerifier) -> Migration | None:
    """Return the migration of both the code and the tests, if it changes any test."""
    guard, files = verifier.guard, verifier.project.files
    tests = {path for path in files if path.endswith(".py") and guard.is_test_code(path)}
    migrator = _migrator(run, verifier.allowing_edits(tests))
    migration = migrator.migrate(Patch(), _target_failures(verifier.baseline))
    changes = tuple(change for change in migration.patch.changes if change.path in tests)
    if not changes:
        return None
    in_tests = Patch(changes)
    run.emit(events.ExpectationsChanged(tuple(rows_of_patch(in_tests, files))))
    names = count(len(migration.places), "retired name")
    run.note(f"Replacing {names}, with the uses in {some_of(in_tests.paths)}.")
    return migration


# Advising


@contextmanager
def advising_on_upgrades(run: Run, verifier: SandboxVerifier) -> Iterator[None]:
    """Add the package and its version bound to a Stop that leaves the tests failing."""
    try:
        yield
    except Stop as stop:
        advised = with_upgrade_advice(stop, run, verifier)
        if advised is stop:
            raise
        raise advised from stop


def with_upgrade_advice(stop: Stop, run: Run, verifier: SandboxVerifier) -> Stop:
    """Return the Stop with the package and its version bound, if it leaves the tests failing."""
    if stop.reason.exit_status != 1 and stop.reason is not StopReason.ENVIRONMENT_BROKEN:
        return stop
    return Stop(stop.reason, _advised_message(stop, run, verifier))


def _advised_message(stop: Stop, run: Run, verifier: SandboxVerifier) -> str:
    files, installed = verifier.project.files, Installed(verifier.suite.pool, run.cancel)
    failures, age = _target_failures(verifier.baseline), _age(verifier, installed)
    at_start = remaining = _likely_causes(failures, files, run.state, installed, age)
    migrated = PatchedFiles(files, _migration_patch(run.state))
    if migrated.patch:
        failures = _failures_with(run, verifier, migrated.patch)
        remaining = _likely_causes(failures, migrated, run.state, installed, age)
    faults = find_faults(failures, migrated).values()
    sentences = list(dict.fromkeys(filter(None, map(bounds.missing_module_advice, faults))))

    first_by_package: dict[str, Cause] = {}
    for cause in remaining + at_start:
        first_by_package.setdefault(cause.package.name, cause)
    for name, cause in list(first_by_package.items())[:_MAX_ADVISED]:
        same = [each for each in remaining + at_start if each.package.name == name]
        same = [each for each in same if each.is_upgrade == cause.is_upgrade]
        specifiers = causes.earlier_specifiers(cause.package, files, verifier.update)
        bound = min(bounds.find_bound(each, installed, specifiers, age) for each in same)
        opening = "Until the code is ported" if cause.is_upgrade else "If an upgrade caused that"
        # The baseline has that patch, so the faults that it repairs set no bound.
        condition = " once the partial patch is applied" if verifier.test_changes else ""
        sentences.append(f"{cause.finding}. {opening}, {bound.advice}{condition}.")
    if migrated.patch and failures:
        left = some_of([report.id for report in failures])
        sentences.append(f"With the known replacements made, this still fails: {left}.")
    is_explained = bool(remaining) and remaining[0].is_upgrade
    if failures and age.is_dated and not run.state.breakage:
        pytest = installed.package(Fault(Kind.NAME, "pytest"))
        if stop.reason is StopReason.ENVIRONMENT_BROKEN:
            advice = runner.fixture_advice(failures, installed, age)
        else:
            advice = runner.advice(failures, pytest, age) if pytest else None
            is_explained = bool(advice or sentences or verifier.test_changes)
            if not (advice or (faults and sentences)):
                packages = causes.packages_in_use(failures, migrated, installed)
                advice = _general_advice([installed.python, *packages], age)
        sentences += filter(None, [advice])

    if stop.reason is StopReason.TEST_OUTDATED:  # It ends with what to do about the tests.
        return " ".join([*sentences, stop.message])
    if not is_explained or stop.reason not in _GENERAL_ADVICE:
        return " ".join([stop.message, *sentences])
    if not run.state.calls:
        sentences.append(f"To let a model port it, set {KEY_VARIABLE} or pass --agent.")
    return " ".join(["No patch passed.", *sentences])


def _general_advice(packages: Sequence[Package], age: Age) -> str:
    """Return what is newer than a dated project whose failures point to no package."""
    signs, remedies = [], []
    if age.listed_python:
        signs.append(f"lists Python only up to {age.listed_python}")
        remedies.append("try that Python with --python")
    if age.unchanged_since:
        signs.append(f"was last changed on {age.unchanged_since}")
        remedies.append(f"install the packages of that time with {bounds.as_of(age)}")
    return (
        f"The failing code runs on {some_of([each.label for each in packages], len(packages))}. "
        f"The project {' and '.join(signs)}; {', or '.join(remedies)}."
    )


def _migration_patch(state: RunState) -> Patch:
    children = state.nodes[ROOT].children if ROOT in state.nodes else ()
    patches = (node.patch for node in children if node.proposed.proposer == UpgradeProposer.name)
    return next(patches, Patch())
