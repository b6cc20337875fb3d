"""`repairer bench`, and what `tune` shares with it."""

import os
from pathlib import Path
from typing import Any

from repairer.bench.arms import Method, parse_methods
from repairer.bench.plot import plot as draw
from repairer.bench.running import Bench
from repairer.bench.suite import BenchSuite, load_suite
from repairer.bench.summary import Report, baseline_of, single_drafts, summarise
from repairer.bench.table import report_lines
from repairer.cli.batching import Bar, Fleet, dispatching, fleet_settings
from repairer.cli.output import say, say_json
from repairer.propose.model.credentials import has_credentials
from repairer.propose.model.prices import check_prices, price_of
from repairer.record.runs import runs_dir_of
from repairer.run.inputs import absolute
from repairer.settings.load import resumed_settings
from repairer.stops import Stop, StopReason, bad_input

_CANDIDATES = 1000  # Few enough that keyless arms end on this count, and not on the clock.


def bench_command(
    suite: str,
    arms: str | None,
    seeds: int,
    only: str,
    plot: str | None,
    as_json: bool,
    **options: Any,
) -> int:
    fleet, loaded, settings = read_suite(suite, only, options)
    settings.setdefault("max_candidates", _CANDIDATES)
    runs_dir = runs_dir_of(settings.pop("runs_dir", None))
    chosen = parse_methods(arms or ("model" if has_credentials(os.environ) else "keyless"))
    if settings.pop("dry_run", False):
        return show_plan(_bench_plan(loaded, chosen, seeds, settings, fleet), as_json)
    if any(arm.uses_model for arm in chosen) and fleet.scheduler in (None, "local"):
        check_key("These arms need", "use --arms keyless")
    plot_file = writable(plot, "--plot") if plot else None

    with dispatching(fleet, loaded.path, runs_dir, Bar()) as dispatcher:
        bench, before = Bench(dispatcher, settings), dispatcher.journal.charged_usd
        cases = bench.valid_cases(loaded.tasks)
        trials_by_arm = {arm.name: bench.trials(arm, cases, seeds) for arm in chosen}
    baseline = baseline_of(list(trials_by_arm))
    trials = [trial for each in trials_by_arm.values() for trial in each]
    report = Report(
        suite=loaded.path.stem,
        sha256=loaded.sha256,
        tasks=len(cases),
        seeds=seeds,
        settings=settings,
        baseline=baseline,
        spent_usd=round(dispatcher.journal.charged_usd - before, 6),
        arms=[summarise(each, trials_by_arm[baseline]) for each in trials_by_arm.values() if each],
        drafts=single_drafts(trials),
        invalid=bench.invalid,
        unfinished=bench.unfinished,
        trials=trials,
    )
    if as_json:
        say_json(report)
    else:
        say("\n".join(report_lines(report)))
    if plot_file:
        write_file(plot_file, draw(report))
    return max((run.stop_reason.exit_status for run in bench.unfinished), default=0)


def read_suite(
    suite: str, only: str, options: dict[str, Any]
) -> tuple[Fleet, BenchSuite, dict[str, Any]]:
    fleet, loaded = Fleet.taken_from(options), load_suite(absolute(suite), only)
    if options.pop("test_args"):
        raise bad_input("Each task has its own test_args; leave out what follows `--`.")
    settings = fleet_settings(options)
    check_prices(resumed_settings(settings, {}))
    if not loaded.pinned:
        say(f'To pin these tasks, add sha256 = "{loaded.sha256}" to the suite.', err=True)
    return fleet, loaded, settings


def check_key(who_needs: str, otherwise: str) -> None:
    if not has_credentials(os.environ):
        message = f"{who_needs} a model; set ANTHROPIC_API_KEY, or {otherwise}."
        raise Stop(StopReason.MODEL_UNAVAILABLE, message)


def _bench_plan(
    suite: BenchSuite, arms: list[Method], seeds: int, settings: dict[str, Any], fleet: Fleet
) -> dict[str, Any]:
    each = len(suite.tasks) * seeds
    runs, uses_model = (
        {arm.run_name for arm in arms},
        {arm.run_name for arm in arms if arm.uses_model},
    )
    plan = {"tasks": len(suite.tasks), "seeds": seeds, "arms": [arm.name for arm in arms]}
    return plan | limits(each * len(runs), each * len(uses_model), settings, fleet)


def limits(runs: int, uses_model: int, given: dict[str, Any], fleet: Fleet) -> dict[str, Any]:
    settings = resumed_settings(given, {})
    priced = [price_of(model, settings) is not None for model in settings.model]
    uncapped = uses_model * settings.max_cost * any(priced)
    return {
        "runs": runs,
        "model": list(settings.model) if uses_model else [],
        "seconds_for_a_run": settings.max_seconds,
        "candidates_for_a_run": settings.max_candidates,
        "usd_for_a_run": settings.max_cost * any(priced) * bool(uses_model),
        "most_unpriced_tokens": uses_model * settings.max_tokens * (not all(priced)),
        "most_usd_without_the_total_cap": uncapped,
        "most_usd": min(uncapped, fleet.max_total_cost),
    }


def show_plan(plan: dict[str, Any], as_json: bool) -> int:
    if as_json:
        say_json({"schema": 1, **plan})
        return 0
    for key, value in (plan.pop("splits", {}) | plan).items():
        shown = ", ".join(value) if isinstance(value, list) else f"{value:,.10g}"
        if value or key == "most_usd":
            say(f"{key.replace('_', ' ').replace('usd', 'dollars').capitalize()}: {shown}")
    say("Nothing was run; leave out --dry-run to begin.")
    return 0


def writable(name: str, option: str) -> Path:
    """Checked before the work, which may take hours."""
    file = absolute(name)
    if file.is_dir() or not file.parent.is_dir() or not os.access(file.parent, os.W_OK):
        raise bad_input(f"{option} {name} cannot be written; name a file in a folder that exists.")
    return file


def write_file(file: Path, text: str) -> None:
    try:
        file.write_text(text, encoding="utf-8")
    except OSError as error:
        raise bad_input(f"Cannot write {file} ({error.strerror}); name another file.") from error
