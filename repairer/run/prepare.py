"""The steps that `fix` and `verify` share: snapshot, sandbox, baseline."""

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from repairer.guard.guard import Guard
from repairer.locate.failures import describe_failures
from repairer.patch.model import Patch
from repairer.record import events
from repairer.record.events import Phase
from repairer.record.verdict import Critique
from repairer.run.access import mounted_within
from repairer.run.baselines import BaselineStore
from repairer.run.drift import warn_of_drift
from repairer.run.inputs import commands_of
from repairer.run.lifecycle import Run
from repairer.run.project_setup import choose_setup, command_line
from repairer.run.sandboxes import open_pool
from repairer.run.triage import Triage, suspected_changes
from repairer.run.updates import find_update
from repairer.text import count
from repairer.verify import diagnosis
from repairer.verify.baseline import Baseline
from repairer.verify.bumps import Update
from repairer.verify.comparison import as_failing
from repairer.verify.measure import measure_baseline
from repairer.verify.runs import Progress
from repairer.verify.suite import Suite
from repairer.verify.verifier import Verifier
from repairer.verify.withheld import Withheld
from repairer.workspace.changes import RecentChange
from repairer.workspace.history import History
from repairer.workspace.snapshot import Snapshot, load_snapshot, take_snapshot
from repairer_sandboxes.reports import TestReport

_PROGRESS_SECONDS = 1.0
_NO_TEST = Patch()


def snapshot_of(run: Run) -> Snapshot:
    if run.state.snapshot:
        return load_snapshot(run.directory)
    assert run.state.started
    run.emit(events.PhaseStarted(Phase.SNAPSHOT))
    snapshot = take_snapshot(Path(run.state.started.path), run.directory)
    run.emit(
        events.SnapshotTaken(snapshot.digest, len(snapshot), snapshot.size_bytes, snapshot.commit)
    )
    for note in snapshot.notes:
        run.note(note, warning=True)
    return snapshot


def prepare_verifier(run: Run, snapshot: Snapshot) -> Verifier:
    verifier = open_verifier(run, snapshot)
    announce_baseline(run, verifier.baseline)
    return verifier


def open_verifier(run: Run, snapshot: Snapshot, own_test: Patch = _NO_TEST) -> Verifier:
    """`own_test` adds a file that judges like the project's tests, and joins the final patch."""
    settings, commands = run.settings, commands_of(run.settings)
    history = History(snapshot)
    recent = history.changes_since(history.last_good_commit(settings.since))
    Guard({}, allow_edit=settings.allow_edit, protect=settings.protect)  # A bad glob fails now.
    setup = choose_setup(run, snapshot, own_test)
    run.emit(events.PhaseStarted(Phase.SANDBOX))
    pool = open_pool(run, snapshot, own_test, setup)
    commands = replace(
        commands, build=pool.project.build_command or None, config_files=setup.config_files
    )
    suite = Suite(
        pool, commands, settings.junit_xml, settings.test_timeout, partial(run.note, warning=True)
    )

    run.emit(events.PhaseStarted(Phase.BASELINE))
    progress = _progress(run)
    baseline = _baseline(run, snapshot, suite, own_test, progress)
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
    warn_of_drift(run, snapshot, Path(sandbox.environment), baseline)
    update = find_update(run, snapshot, recent, pool)
    triage = Triage(run, suite, baseline, history)
    if run.state.baseline is None:
        triage.decide(_situation(run, baseline, recent, update))
    else:
        triage.restore()
    changes = suspected_changes(run, history, recent)
    frozen = dict.fromkeys(own_test.paths, "reproduces the report, and is frozen; fix the code")
    guard = Guard(
        pool.project.files,
        test_files=baseline.test_files,
        test_ids=baseline.collection.ids,
        plugin_files=baseline.loaded_modules.plugin_files,
        links=[*pool.project.links, *mounted_within(snapshot.root, settings)],
        allow_edit=settings.allow_edit,
        protect=settings.protect,
        commands=commands,
        frozen=update.frozen | frozen,
    )
    return Verifier(
        suite,
        snapshot,
        baseline,
        guard,
        changes,
        progress,
        triage.drop_flaky_targets,
        update,
        own_test,
    )


def announce_baseline(run: Run, baseline: Baseline) -> None:
    if run.state.baseline is None:
        run.emit(_measured(baseline))
    if baseline.ignored:
        run.note(f"{count(len(baseline.ignored), 'failing test')} outside --target may still fail.")


def check_environment(run: Run, verifier: Verifier, failures: list[TestReport]) -> None:
    """Raise Stop if one of these failures comes from the environment, which no patch can fix."""
    snapshot, baseline = verifier.snapshot, verifier.baseline
    situation = _situation(run, baseline, verifier.changes, verifier.update)
    needs = Withheld(snapshot, baseline, run.settings, os.environ).needs(failures)
    needs |= diagnosis.missing_dependencies(failures, snapshot, situation)
    for report in failures:
        if report.id in needs:
            raise diagnosis.unmet_need(report, needs[report.id])


def _situation(
    run: Run, baseline: Baseline, changes: Sequence[RecentChange], update: Update
) -> diagnosis.Situation:
    assert run.state.sandbox
    deleted = {Path(path).stem for change in changes for path in change.before}
    return diagnosis.Situation(
        run.state.sandbox.environment,
        known={*baseline.loaded_modules.installed_modules, *deleted},
        updated=bool(update.installed),
    )


def _baseline(
    run: Run, snapshot: Snapshot, suite: Suite, own_test: Patch, progress: Progress
) -> Baseline:
    store = BaselineStore(run.directory, snapshot, suite.pool.sandbox, run.settings, own_test)
    if baseline := store.load():
        suite.compare_with(baseline)
        run.note("The files and the environment are as before, so the baseline is reused.")
    else:
        wanted = run.settings.target and (own_test.paths or run.settings.target)
        repairing = bool(run.state.started and run.state.started.command == "fix")
        expect_failure = repairing and not run.settings.reproduce
        baseline = measure_baseline(suite, wanted, run.cancel, progress, expect_failure)
    store.save(baseline, run.shares_baseline)
    return baseline


def _measured(baseline: Baseline) -> events.BaselineMeasured:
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


def _progress(run: Run) -> Progress:
    last, named = time.monotonic(), ""

    def report(done: int, total: int, slow_test: str) -> None:
        nonlocal last, named
        if slow_test != named or (total and time.monotonic() - last >= _PROGRESS_SECONDS):
            last, named = time.monotonic(), slow_test
            run.emit(events.TestsProgressed(min(done, total), total, slow_test))

    return report
