"""The `bench`, `tune`, `audit` and `export` commands."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from repairer.audit import export
from repairer.audit.audit import Reference, audit, audit_lines
from repairer.audit.audit import recheck as run_recheck
from repairer.bench.report import (
    Report,
    baseline_of,
    report_lines,
    single_drafts,
    summarise,
    with_interval,
)
from repairer.bench.report import plot as draw_plot
from repairer.bench.run import Bench, Method, Trial, parse_methods
from repairer.bench.suite import (
    SAVED_SUITE_NAME,
    BenchSuite,
    Case,
    load_suite,
    save_suite,
    suite_from_git,
)
from repairer.bench.tune import Tuner, Tuning, split
from repairer.cli.batch import BatchOptions, ProgressBar, open_dispatcher, task_defaults
from repairer.cli.output import say, say_json
from repairer.cli.runs import chosen_record
from repairer.files import absolute
from repairer.llm import missing_setup, model_names
from repairer.llm.budget import check_prices, price_of
from repairer.patch.apply import read_patch
from repairer.patch.patch import PatchError
from repairer.record.log import RECORD_NAME, load_state, restore_patches
from repairer.record.runs import list_runs, runs_dir_of
from repairer.run.given_patch import read_patch_file
from repairer.run.run import Run
from repairer.settings.load import resumed_settings, with_files_read
from repairer.stops import Stop, StopReason, bad_input
from repairer.system import on_ending_signal
from repairer.text import count
from repairer.workspace.snapshot import load_snapshot

_DEFAULT_MAX_CANDIDATES = (
    1000  # Few enough that template-based methods reach this before the time limit.
)

_DEFAULT_SEEDS = 3
_DEFAULT_COMMITS = 20
_DEFAULT_FIX_LINES = "1-120"
_RECHECK_SECONDS = 300


def bench_command(
    suite: str | None,
    from_git: str | None,
    commits: int | None,
    fix_lines: str | None,
    save_tasks: str | None,
    arms: str | None,
    seeds: int | None,
    only: str,
    plot: str | None,
    as_json: bool,
    **options: Any,
) -> int:
    """Run each method on the suite, print the comparison and return the exit status."""
    if from_git and suite is None:
        sizes, test_args = _line_range(fix_lines or _DEFAULT_FIX_LINES), options.pop("test_args")
        limit = commits or _DEFAULT_COMMITS
        loaded = suite_from_git(absolute(from_git), sizes, limit, only, tuple(test_args or ()))
    elif suite is not None and not from_git:
        if commits or fix_lines or save_tasks:
            raise bad_input("--commits, --fix-lines and --save-tasks go only with --from-git.")
        loaded = _read_suite(suite, only, options.pop("test_args"))
    else:
        raise bad_input("Name either a SUITE, or a local clone with --from-git.")
    batch, settings = _batch_and_settings(options)
    settings.setdefault("max_candidates", _DEFAULT_MAX_CANDIDATES)
    runs_dir = runs_dir_of(settings.pop("runs_dir", None))
    has_model = not missing_setup(resumed_settings(settings, {}))
    if from_git:
        arms, seeds = arms or ("best-first" if has_model else "keyless/best-first"), seeds or 1
    else:
        arms, seeds = arms or ("model" if has_model else "keyless"), seeds or _DEFAULT_SEEDS
    chosen = [] if save_tasks else parse_methods(arms)
    if settings.pop("dry_run", False):
        return _show_plan(_bench_plan(loaded, chosen, seeds, settings, batch), as_json)
    if any(method.uses_model for method in chosen) and batch.scheduler in (None, "local"):
        _require_model(settings, "These methods need", "use --arms keyless")
    plot_file = _writable_path(plot, "--plot") if plot else None
    task_dir = _empty_directory(save_tasks) if save_tasks else None

    with open_dispatcher(batch, loaded.path, runs_dir, ProgressBar()) as dispatcher:
        bench, before = Bench(dispatcher, settings), dispatcher.journal.charged_usd
        cases = bench.valid_cases(loaded.tasks)
        if task_dir:
            return _save_tasks(cases, task_dir, as_json)
        trials_by_method = {method.name: bench.trials(method, cases, seeds) for method in chosen}
    baseline = baseline_of(list(trials_by_method))
    trials = [trial for each in trials_by_method.values() for trial in each]
    report = Report(
        suite=loaded.path.name if from_git else loaded.path.stem,
        sha256=loaded.sha256,
        tasks=len(cases),
        seeds=seeds,
        settings=settings,
        baseline=baseline,
        spent_usd=round(dispatcher.journal.charged_usd - before, 6),
        arms=[
            summarise(each, trials_by_method[baseline])
            for each in trials_by_method.values()
            if each
        ],
        drafts=single_drafts(trials),
        invalid=bench.invalid,
        unfinished=bench.unfinished,
        trials=trials,
    )
    if as_json:
        say_json(report)
    else:
        commit_lines = _commit_lines(cases, trials) if from_git else ()
        say("\n".join((*commit_lines, *report_lines(report))))
    if plot_file:
        _write_file(plot_file, draw_plot(report))
    return max((run.stop_reason.exit_status for run in bench.unfinished), default=0)


def _line_range(text: str) -> range:
    bounds = re.fullmatch(r"([0-9]{1,9})-([0-9]{1,9})", text.strip())
    if not bounds or not 1 <= int(bounds[1]) <= int(bounds[2]):
        raise bad_input(f"--fix-lines {text} is not a range of line counts; write it as in 1-20.")
    return range(int(bounds[1]), int(bounds[2]) + 1)


def _empty_directory(name: str) -> Path:
    """Create the directory for --save-tasks now, because checking the tasks may take hours."""
    directory = absolute(name)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        if any(directory.iterdir()):
            raise bad_input(f"--save-tasks {name} is not empty; name a new directory.")
    except OSError as error:
        raise bad_input(f"Cannot create {name} ({error.strerror}); name another.") from error
    return directory


def _save_tasks(cases: Sequence[Case], directory: Path, as_json: bool) -> int:
    save_suite(cases, directory)
    file = directory / SAVED_SUITE_NAME
    if as_json:
        say_json({"schema": 1, "suite": str(file), "tasks": len(cases)})
    else:
        say(f"Saved {count(len(cases), 'task')}; run them with `repairer bench {file}`.")
    return 0


def _commit_lines(cases: Sequence[Case], trials: Sequence[Trial]) -> Iterator[str]:
    """Yield a line for each fix commit, with the best outcome of any trial on it."""
    for case in cases:
        own = [trial for trial in trials if trial.task == case.task.id]
        outcome = "no patch" if own else "not finished"
        if any(trial.accepted and trial.equal for trial in own):
            outcome = "the same fix"
        elif any(trial.accepted for trial in own):
            outcome = "another patch"
        yield f"{case.task.id}  {outcome:<13}  {case.task.subject}"
    yield ""


def _batch_and_settings(options: dict[str, Any]) -> tuple[BatchOptions, dict[str, Any]]:
    """Return the batch options, and the settings for each run."""
    batch = BatchOptions.take_from(options)
    settings = task_defaults(options)
    check_prices(resumed_settings(settings, {}))
    return batch, settings


def _read_suite(suite: str, only: str, test_args: Sequence[str] | None) -> BenchSuite:
    """Return the suite with its chosen tasks."""
    loaded = load_suite(absolute(suite), only)
    if test_args:
        raise bad_input("Each task has its own test_args; leave out what follows `--`.")
    if not loaded.pinned:
        say(f'To pin these tasks, add sha256 = "{loaded.sha256}" to the suite.', err=True)
    return loaded


def _require_model(given: dict[str, Any], subject: str, alternative: str) -> None:
    if missing := missing_setup(resumed_settings(given, {})):
        message = f"{subject} a model; {missing}, or {alternative}."
        raise Stop(StopReason.MODEL_UNAVAILABLE, message)


def _bench_plan(
    suite: BenchSuite,
    methods: list[Method],
    seeds: int,
    settings: dict[str, Any],
    batch: BatchOptions,
) -> dict[str, Any]:
    runs_per_method = len(suite.tasks) * seeds
    runs = {method.run_name for method in methods}
    model_runs = {method.run_name for method in methods if method.uses_model}
    plan = {"tasks": len(suite.tasks), "seeds": seeds, "arms": [method.name for method in methods]}
    return plan | _plan_limits(
        runs_per_method * len(runs), runs_per_method * len(model_runs), settings, batch
    )


def _plan_limits(
    runs: int, model_runs: int, given: dict[str, Any], batch: BatchOptions
) -> dict[str, Any]:
    """Return the most that these runs could take and cost, for --dry-run."""
    settings = resumed_settings(given, {})
    priced = [price_of(model, settings) is not None for model in model_names(settings)]
    usd_per_run = settings.max_cost if model_runs and any(priced) else 0.0
    uncapped = model_runs * usd_per_run
    return {
        "runs": runs,
        "model": list(model_names(settings)) if model_runs else [],
        "seconds_for_a_run": settings.max_seconds,
        "candidates_for_a_run": settings.max_candidates,
        "usd_for_a_run": usd_per_run,
        "most_unpriced_tokens": 0 if all(priced) else model_runs * settings.max_tokens,
        "most_usd_without_the_total_cap": uncapped,
        "most_usd": min(uncapped, batch.max_total_cost),
    }


def _show_plan(plan: dict[str, Any], as_json: bool) -> int:
    if as_json:
        say_json({"schema": 1, **plan})
        return 0
    for key, value in (plan.pop("splits", {}) | plan).items():
        shown = ", ".join(value) if isinstance(value, list) else f"{value:,.10g}"
        if value or key == "most_usd":
            say(f"{key.replace('_', ' ').replace('usd', 'dollars').capitalize()}: {shown}")
    say("Nothing was run; leave out --dry-run to begin.")
    return 0


def _writable_path(name: str, option: str) -> Path:
    """Return an output file's path, checked now because the work may take hours."""
    file = absolute(name)
    if file.is_dir() or not file.parent.is_dir() or not os.access(file.parent, os.W_OK):
        raise bad_input(
            f"{option} {name} cannot be written; name a file in a directory that exists."
        )
    return file


def _write_file(file: Path, text: str) -> None:
    try:
        file.write_text(text, encoding="utf-8")
    except OSError as error:
        raise bad_input(f"Cannot write {file} ({error.strerror}); name another file.") from error


def tune_command(
    suite: str, out: str, rounds: int, seeds: int, only: str, as_json: bool, **options: Any
) -> int:
    """Improve the instructions on the suite, write them to `out` and return the exit status."""
    loaded = _read_suite(suite, only, options.pop("test_args"))
    batch, settings = _batch_and_settings(options)
    settings.setdefault("strategy", "one-pass")
    runs_dir, splits = runs_dir_of(settings.pop("runs_dir", None)), split(loaded.tasks)
    if settings.pop("dry_run", False):
        training, validation, test = map(len, splits.values())
        runs = seeds * (rounds * training + (rounds + 1) * validation + 2 * test)
        plan = {"splits": {name: [task.id for task in tasks] for name, tasks in splits.items()}}
        return _show_plan(plan | _plan_limits(runs, runs + rounds, settings, batch), as_json)
    _require_model(settings, "Tuning needs", "see the plan with --dry-run")
    file = _writable_path(out, "--out")
    with open_dispatcher(batch, loaded.path / "tune", runs_dir, ProgressBar()) as dispatcher:
        tuner = Tuner(dispatcher, settings, loaded.tasks, seeds)
        tuning = tuner.tune(rounds, keep=lambda text: _write_file(file, f"{text}\n"))
    if as_json:
        say_json(tuning)
    else:
        say("\n".join(_tuning_lines(tuning, out)))
    return 0


def _tuning_lines(tuning: Tuning, out: str) -> Iterator[str]:
    yield ", ".join(f"{name}: {count(len(ids), 'task')}" for name, ids in tuning.splits.items())
    yield f"At the start: {tuning.validation_before:.0%} on validation."
    for number, each in enumerate(tuning.rounds, 1):
        score = "" if each.validation is None else f"{each.validation:.0%} on validation, "
        failures = count(each.failures, "training failure")
        yield f"Round {number}, from {failures}: {score}{each.outcome.replace('_', ' ')}."
    if not tuning.rounds:
        yield "Nothing fails in training or in validation, so there is nothing to gain."
    before, after = map(with_interval, (tuning.test_before, tuning.test_after))
    yield f"Test: {before} before, {after} after."
    yield f"Spent: ${tuning.spent_usd:.2f}."
    if tuning.test_gain:
        yield f"Use the new text with `repairer fix --instructions {out}`."
    else:
        yield f"No new text did better, so {out} holds the text that tuning began with."


def audit_command(
    run: str | None,
    as_json: bool,
    recheck: bool,
    reference: str | None,
    runs_dir: str | None,
    **flags: Any,
) -> None:
    record = chosen_record(run, runs_dir_of(runs_dir))
    state = load_state(record)
    if state.started and state.started.command != "fix":
        raise bad_input(f"Run {record.parent.name} did not search; name a run of `repairer fix`.")
    known = _reference(reference, record.parent) if reference else None
    rechecked = None
    if recheck:
        flags["max_seconds"] = flags["max_seconds"] or _RECHECK_SECONDS
        settings = with_files_read(resumed_settings(state.settings, flags))
        restore_patches(state, record.parent)
        rechecked = run_recheck(state, record.parent, settings, _on_recheck)
    found = audit(state, known, rechecked)
    if as_json:
        say_json(found)
    else:
        say("\n".join(audit_lines(found)))


def _on_recheck(run: Run) -> None:
    on_ending_signal(run.interrupt)
    say(
        f"Rechecking with --sandbox {','.join(run.settings.sandbox)}, for at most "
        f"{run.settings.max_seconds:g} s.",
        err=True,
    )


def _reference(name: str, directory: Path) -> Reference:
    snapshot = load_snapshot(directory)
    try:
        return Reference.of(read_patch(read_patch_file(name), snapshot, snapshot.prefix), snapshot)
    except PatchError as error:
        raise bad_input(f"--reference does not fit the run's code: {error}") from error


def export_command(runs: tuple[str, ...], form: str, every: bool, runs_dir: str | None) -> None:
    directory = runs_dir_of(runs_dir)
    if every and runs:
        raise bad_input("--all takes no RUN; leave out one or the other.")
    if every:
        records = [run.directory / RECORD_NAME for run in reversed(list_runs(directory))]
    else:
        records = list(dict.fromkeys(chosen_record(run, directory) for run in runs or [None]))
    convert = export.sft if form == "sft" else export.rewards
    lines = empty = 0
    with suppress(BrokenPipeError):
        for record in records:
            try:
                state = load_state(record)
            except Stop as stop:
                if not every:
                    raise
                say(f"Skipped: {stop.message}", err=True)
                continue
            before = lines
            for line in convert(state):
                say_json(line)
                lines += 1
            if lines == before:
                empty += 1
    lacking = "model's patch accepted with high confidence" if form == "sft" else "tested patch"
    left_out = f" {empty:,} had no {lacking}." if empty else ""
    if form == "sft" and empty and not lines:
        left_out += " `--format rewards` exports any search."
    say(f"Wrote {count(lines, 'line')} from {count(len(records), 'run')}.{left_out}", err=True)
