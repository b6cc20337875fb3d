"""The setup that `fix` and `verify` share: snapshot, sandboxes, baseline and verifier."""

import dataclasses
import json
import logging
import os
import re
import shlex
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from repairer.guard.change import SplitChange
from repairer.guard.commands import Commands
from repairer.guard.guard import Guard
from repairer.locate.evidence import describe_failures
from repairer.patch.patch import Patch
from repairer.project.model import TestSetup
from repairer.record import events
from repairer.record.events import Critique, Phase
from repairer.record.log import Emit, Recorder
from repairer.record.state import RunState
from repairer.run.caches import BaselineCache, BytecodeStore
from repairer.run.earlier_environments import explaining_failed_start
from repairer.run.project_setup import choose_setup, command_line
from repairer.run.run import Run
from repairer.run.sandbox import mounted_within, open_pool
from repairer.run.triage import IsEdited, Triage, suspected_changes
from repairer.run.upgrades import with_upgrades
from repairer.settings.model import Settings
from repairer.stops import Stop, bad_input
from repairer.text import count, some_of
from repairer.upgrades.installed import Installed
from repairer.verification import environment_errors
from repairer.verification.baseline import Baseline
from repairer.verification.comparison import as_failing
from repairer.verification.dependency_updates import MOST_BUMPS, Update, find_bumps
from repairer.verification.execution import Progress
from repairer.verification.final import start_suite_ahead
from repairer.verification.measure import measure_baseline
from repairer.verification.suite import Suite
from repairer.verification.verifier import SandboxVerifier
from repairer.workspace.history import History, RecentChange
from repairer.workspace.snapshot import Snapshot, load_snapshot, take_snapshot
from repairer_sandboxes.building.plan import Plan, is_met
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.environment import installed_versions
from repairer_sandboxes.manifests import (
    Files,
    is_manifest,
    lock_file,
    normalised,
    pinned_versions,
    version_mismatches,
)
from repairer_sandboxes.messages import SnippetRequest, TestReport
from repairer_sandboxes.pool import Pool

_ASK_VERSIONS = """\
import json
from importlib import metadata
found = {}
for name in %s:
    try:
        found[name] = metadata.version(name)
    except Exception:
        pass
print("\\n" + json.dumps(found))
"""

_TOP_LEVEL = re.compile(r"^(\w+)[/.]", re.MULTILINE)

_PROGRESS_SECONDS = 1.0
_NO_TEST = Patch()

_log = logging.getLogger(__name__)


def snapshot_of(run: Run) -> Snapshot:
    """Return the run's snapshot, taking it if the run has none yet."""
    if run.state.snapshot:
        return load_snapshot(run.directory)
    run.emit(events.PhaseStarted(Phase.SNAPSHOT))
    snapshot = take_snapshot(run.project, run.directory)
    record_snapshot(run.recorder, snapshot)
    return snapshot


def record_snapshot(recorder: Recorder, snapshot: Snapshot) -> None:
    """Make this the run's snapshot, and pass on its warnings."""
    recorder.emit(
        events.SnapshotTaken(snapshot.digest, len(snapshot), snapshot.size_bytes, snapshot.commit)
    )
    for note in snapshot.notes:
        recorder.warn(note)


def prepare_verifier(run: Run, snapshot: Snapshot) -> SandboxVerifier:
    """Open the verifier, and record its baseline."""
    verifier = open_verifier(run, snapshot)
    announce_baseline(run.recorder, verifier.baseline)
    return verifier


def open_verifier(
    run: Run,
    snapshot: Snapshot,
    test_changes: Patch = _NO_TEST,
    setup: TestSetup | None = None,
    is_edited: IsEdited | None = None,
    change: SplitChange | None = None,
    before_baseline: Callable[[], object] | None = None,
) -> SandboxVerifier:
    """Start the sandboxes, measure the baseline, choose the targets and return the verifier.

    `test_changes` add the test that --reproduce wrote, are those of --update-tests, or are part of
    what `verify` is given. They are protected like the project's own tests, and become part of the
    final patch. A failing test for which `is_edited` holds is never set aside. If the `change` to
    verify is known already, its run of the suite begins beside the baseline.
    """
    settings = run.settings
    reproduction = test_changes if settings.reproduce else _NO_TEST
    commands = commands_of(settings)
    # A change that is already made is compared with its base, and with nothing earlier.
    history = History(
        snapshot.with_fields(commit=None, since=None) if run.state.change else snapshot
    )
    since = None if run.state.change else settings.since
    recent = history.changes_since(since)
    Guard({}, allow_edit=settings.allow_edit, protect=settings.protect)  # A bad glob fails now.
    setup = setup or choose_setup(run.command, settings, snapshot, reproduction, run.note)
    run.emit(events.PhaseStarted(Phase.SANDBOX))
    pool = open_pool(run, snapshot, test_changes, setup)
    commands = dataclasses.replace(
        commands, build=pool.project.build_command or None, config_files=setup.config_files
    )
    suite = Suite(pool, commands, settings.junit_xml, settings.test_timeout, run.warn)

    run.emit(events.PhaseStarted(Phase.BASELINE))
    progress = _progress_reporter(run.emit)
    bytecode = BytecodeStore(run, snapshot, suite)
    pool.update(bytecode=bytecode.load())
    if change and change.code:
        start_suite_ahead(suite, change.code.contents(pool.project.files))
    if before_baseline:
        before_baseline()
    with explaining_failed_start(run, snapshot, suite):
        baseline = _load_or_measure_baseline(run, snapshot, suite, test_changes, progress)
    # A candidate's code must not write to the store.
    if not (test_changes or (change and change.affects_baseline)):
        bytecode.save(pool.project.bytecode)
    sandbox, pytest = pool.sandbox, baseline.loaded_modules.pytest
    run.emit(
        events.SandboxChosen(
            sandbox.name,
            sandbox.environment,
            pool.python_version,
            pytest,
            pool.size,
            command_line(setup, settings),
        )
    )
    python, loaded = Path(sandbox.environment), baseline.loaded_modules.installed_modules
    for warning in drift_warnings(snapshot, python, loaded, baseline.reports.values()):
        run.warn(warning)
    update = _find_update(history, recent, since, pool, run.recorder, run.cancel)
    installed = Installed(pool, run.cancel)
    triage = Triage(settings, run.recorder, suite, baseline, history, run.cancel, is_edited)
    # `fix` triages before it updates the tests.
    was_triaged = run.command == "fix" and settings.update_tests and bool(test_changes)
    if run.state.baseline is None and not was_triaged:
        triage.decide(_environment_facts(run.state, baseline, recent, update), installed)
    else:
        triage.restore()
    update = with_upgrades(update, run, baseline, pool.project.files, history, installed)
    _log.debug("Targets: %s", ", ".join(baseline.targets))
    changes = suspected_changes(run.state.breakage, history, recent, since)
    frozen = dict.fromkeys(reproduction.paths, "reproduces the report, and is frozen; fix the code")
    guard = Guard(
        pool.project.files,
        test_files=baseline.test_files,
        test_ids=baseline.collection.ids,
        collected_files=baseline.collected_files,
        plugin_files=baseline.loaded_modules.plugin_files,
        links=[*pool.project.links, *mounted_within(snapshot.root, settings)],
        allow_edit=settings.allow_edit,
        protect=settings.protect,
        commands=commands,
        frozen=update.frozen | frozen,
    )
    return SandboxVerifier(
        suite,
        snapshot,
        baseline,
        guard,
        changes,
        progress,
        triage.drop_flaky_targets,
        update,
        test_changes,
    )


def announce_baseline(recorder: Recorder, baseline: Baseline) -> None:
    """Record the baseline, unless a resumed run has it already."""
    if recorder.state.baseline is None:
        recorder.emit(_baseline_event(baseline))
    if baseline.ignored:
        recorder.note(
            f"{count(len(baseline.ignored), 'failing test')} outside --target may still fail."
        )


def check_environment(
    settings: Settings, state: RunState, verifier: SandboxVerifier, failures: list[TestReport]
) -> None:
    """Raise Stop if one of these failures comes from the environment, which no patch can fix."""
    snapshot, baseline = verifier.snapshot, verifier.baseline
    facts = _environment_facts(state, baseline, verifier.changes, verifier.update)
    variables = verifier.project.variables
    classifier = environment_errors.SandboxFailureClassifier(
        snapshot, baseline, settings, os.environ, variables
    )
    needs = classifier.needs(failures)
    needs |= environment_errors.missing_dependencies(failures, snapshot, facts)
    for report in failures:
        if report.id in needs:
            raise environment_errors.unmet_need(report, needs[report.id])


def _environment_facts(
    state: RunState, baseline: Baseline, changes: Sequence[RecentChange], update: Update
) -> environment_errors.EnvironmentFacts:
    """Return the facts that help to tell a missing dependency from a bug."""
    assert state.sandbox
    deleted = {Path(path).stem for change in changes for path in change.before}
    return environment_errors.EnvironmentFacts(
        state.sandbox.environment,
        known={*baseline.loaded_modules.installed_modules, *deleted},
        updated=bool(update.installed),
    )


def _load_or_measure_baseline(
    run: Run, snapshot: Snapshot, suite: Suite, test_changes: Patch, progress: Progress
) -> Baseline:
    cache = BaselineCache(run, snapshot, suite, test_changes)
    if baseline := cache.load():
        suite.use_baseline(baseline)
        run.note("The files and the environment are as before, so the baseline is reused.")
    else:
        wanted = run.settings.target
        if wanted and run.settings.reproduce and test_changes:
            wanted = test_changes.paths
        expect_failure = run.command == "fix" and not run.settings.reproduce
        baseline = measure_baseline(suite, wanted, run.cancel, progress, expect_failure)
    cache.save(baseline)
    return baseline


def _baseline_event(baseline: Baseline) -> events.BaselineMeasured:
    failing = as_failing(baseline.reports[test] for test in baseline.targets)
    return events.BaselineMeasured(
        targets=baseline.targets,
        passed=len(baseline.passing),
        skipped=sum(r.outcome in ("skipped", "xfailed") for r in baseline.reports.values()),
        seconds=round(baseline.seconds, 3),
        critique=Critique("tests", describe_failures(failing)) if failing else None,
        flaky=baseline.flaky,
        ignored=baseline.ignored,
    )


def _progress_reporter(emit: Emit) -> Progress:
    """Return a callback that records the tests' progress, at most once a second."""
    reported_at = time.monotonic()
    reported_test = ""

    def report(done: int, total: int, slow_test: str) -> None:
        nonlocal reported_at, reported_test
        if slow_test != reported_test or (
            total and time.monotonic() - reported_at >= _PROGRESS_SECONDS
        ):
            reported_at, reported_test = time.monotonic(), slow_test
            emit(events.TestsProgressed(min(done, total), total, slow_test))

    return report


def commands_of(settings: Settings) -> Commands:
    """Return the commands that the user's settings name."""
    test = settings.test_cmd
    if settings.junit_xml and not test:
        raise bad_input("--junit-xml names the report of --test-cmd; pass both, or neither.")
    if test and settings.test_args:
        test = f"{test} {shlex.join(settings.test_args)}"
    checks = tuple(dict.fromkeys(filter(str.strip, settings.check)))
    return Commands(
        test,
        checks,
        settings.build_cmd,
        settings.format_cmd,
        settings.reset_cmd,
        has_report=bool(settings.junit_xml),
    )


def _find_update(
    history: History,
    changes: Sequence[RecentChange],
    since: str | None,
    pool: Pool,
    recorder: Recorder,
    cancel: Cancel,
) -> Update:
    """Return the recent dependency updates, and warn if the environment lacks them."""
    if not since and history.head and any(map(is_manifest, history.snapshot)):
        with suppress(Stop):  # A bot's update is the last commit; a first commit has no parent.
            changes = history.changes_since(f"{history.head}^")
    bumps = find_bumps(changes)
    if not bumps:
        return Update()
    installed = versions_in_sandbox([bump.name for bump in bumps[:MOST_BUMPS]], pool, cancel)
    recorder.note(
        f"Recently updated: {some_of([f'{b.name} ({b.old} to {b.new})' for b in bumps])}."
    )
    for bump in bumps:
        operator = "==" if bump.new[:1].isdigit() else ""  # A range has its own.
        wanted = f"{bump.name}{operator}{bump.new}"
        if bump.name in installed and not is_met(wanted, installed):
            recorder.warn(
                f"The project now asks for {bump.name} {bump.new}, but the tests run with "
                f"{installed[bump.name]}; update the environment, or pass --build-env."
            )
    return Update(bumps, installed)


def versions_in_sandbox(names: Sequence[str], pool: Pool, cancel: Cancel) -> dict[str, str]:
    """Return the version of each of these Python packages that the tests' environment has."""
    request = SnippetRequest(_ASK_VERSIONS % json.dumps(list(names)), seconds=60)
    answer = pool.run(request, {}, cancel).exit_info.output
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(answer.strip().rpartition("\n")[2], type=dict[str, str])
    return {}


def drift_warnings(
    files: Files, python: Path, loaded_modules: Iterable[str], reports: Iterable[TestReport]
) -> list[str]:
    """Return warnings for packages that are installed at another version than the project pins.

    Only those that the project imports or a failure mentions count. `loaded_modules` are the
    top-level modules that the test run imported from the environment.
    """
    plan, lock = Plan(files), lock_file(files)
    paths = [lock] if lock else plan.requirements_files
    if not paths or not python.is_absolute():  # The tests may run in an image.
        return []
    # Every test imports pytest, and its version is seldom why one fails.
    relevant = plan.imports.anywhere - {"pytest"}
    if loaded := set(loaded_modules):  # Another test runner does not say what it loaded.
        relevant &= loaded
    messages = " ".join(report.failure.message for report in reports if report.failure)
    packages = _packages_providing(relevant | set(re.findall(r"\w+", messages)), python)
    versions = installed_versions(python, os.environ)
    installed = {name: version for name, version in versions.items() if name in packages}
    return [
        f"The environment disagrees with {path}: {some_of(drift)}; sync it, or pass --build-env."
        for path in paths
        if (drift := version_mismatches(pinned_versions(files, path), installed))
    ]


def _packages_providing(modules: set[str], python: Path) -> set[str]:
    """Return the packages that are named like one of the modules, or that contain one."""
    packages = set(map(normalised, modules))
    for record in python.parents[1].glob("lib*/python*/*-packages/*.dist-info/RECORD"):
        with suppress(OSError):
            listing = record.read_text(errors="replace") if record.is_file() else ""
            if not modules.isdisjoint(_TOP_LEVEL.findall(listing)):
                packages.add(normalised(record.parent.name.partition("-")[0]))
    return packages
