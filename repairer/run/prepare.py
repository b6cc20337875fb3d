"""The steps that `fix` and `verify` share: snapshot, sandbox, baseline."""

import time
from pathlib import Path

from repairer.guard.guard import Guard
from repairer.locate.failures import describe_failures
from repairer.record import events
from repairer.record.events import Phase
from repairer.record.verdict import Critique
from repairer.run.baselines import BaselineStore
from repairer.run.lifecycle import Run
from repairer.run.sandboxes import open_pool
from repairer.text import count, some_of
from repairer.verify import diagnosis
from repairer.verify.baseline import Baseline
from repairer.verify.comparison import as_failing
from repairer.verify.measure import measure_baseline
from repairer.verify.runs import Progress
from repairer.verify.verifier import Verifier
from repairer.workspace.history import read_history
from repairer.workspace.snapshot import Snapshot, load_snapshot, take_snapshot
from repairer_sandboxes.pool import Pool
from repairer_sandboxes.reports import TestReport

_PROGRESS_SECONDS = 1.0


def snapshot_of(run: Run) -> Snapshot:
    if run.state.snapshot:
        return load_snapshot(run.folder)
    assert run.state.started
    run.emit(events.PhaseStarted(Phase.SNAPSHOT))
    snapshot = take_snapshot(Path(run.state.started.path), run.folder)
    run.emit(
        events.SnapshotTaken(snapshot.digest, len(snapshot), snapshot.size_bytes, snapshot.commit)
    )
    for note in snapshot.notes:
        run.note(note, warning=True)
    return snapshot


def prepare_verifier(run: Run, snapshot: Snapshot) -> Verifier:
    settings = run.settings
    changes = read_history(snapshot, settings.since)
    Guard({}, allow_edit=settings.allow_edit, protect=settings.protect)  # A bad glob fails now.
    run.emit(events.PhaseStarted(Phase.SANDBOX))
    pool, problems = open_pool(snapshot, settings, run.cleanups)
    if problems:
        run.note(f"Using {pool.sandbox.name}, since {'; '.join(problems)}.")
    if pool.sandbox.name == "process":
        run.note(
            "The process sandbox isolates nothing: tests and patches run as you.", warning=True
        )

    run.emit(events.PhaseStarted(Phase.BASELINE))
    progress = _progress(run)
    baseline = _baseline(run, snapshot, pool, progress)
    sandbox = pool.sandbox
    run.emit(
        events.SandboxChosen(
            sandbox.name,
            sandbox.environment,
            pool.python_version,
            baseline.survey.pytest,
            pool.size,
        )
    )
    if run.state.baseline is None:
        run.emit(_measured(baseline))
    if baseline.flaky:
        run.note(f"Set aside as flaky: {some_of(baseline.flaky, 20)}.", warning=True)
    if baseline.ignored:
        run.note(f"{count(len(baseline.ignored), 'failing test')} outside --target may still fail.")
    guard = Guard(
        snapshot,
        test_files=baseline.test_files,
        plugin_files=baseline.survey.plugin_files,
        links=snapshot.links,
        allow_edit=settings.allow_edit,
        protect=settings.protect,
    )
    return Verifier(pool, snapshot, baseline, guard, changes, settings.test_timeout, progress)


def check_environment(run: Run, verifier: Verifier, failures: list[TestReport]) -> None:
    assert run.state.sandbox
    deleted = {Path(path).stem for change in verifier.changes for path in change.before}
    known = {*verifier.baseline.survey.installed_modules, *deleted}
    diagnosis.check_environment(failures, verifier.snapshot, known, run.state.sandbox.environment)


def _baseline(run: Run, snapshot: Snapshot, pool: Pool, progress: Progress) -> Baseline:
    settings = run.settings
    store = BaselineStore(run.folder, snapshot, pool.sandbox, settings)
    if baseline := store.load():
        pool.update(import_roots=baseline.import_roots, preload=baseline.survey.standard_modules)
        run.note("The files and the environment are as before, so the baseline is reused.")
    else:
        baseline = measure_baseline(
            pool, settings.target, settings.test_timeout, run.cancel, progress
        )
    store.save(baseline)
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
    last = time.monotonic()

    def report(done: int, total: int) -> None:
        nonlocal last
        if time.monotonic() - last >= _PROGRESS_SECONDS:
            last = time.monotonic()
            run.emit(events.TestsProgressed(min(done, total), total))

    return report
