"""`repairer tune`."""

from collections.abc import Iterator
from typing import Any

from repairer.bench.table import with_interval
from repairer.cli.batching import Bar, dispatching
from repairer.cli.benching import check_key, limits, read_suite, show_plan, writable, write_file
from repairer.cli.output import say, say_json
from repairer.record.runs import runs_dir_of
from repairer.text import count
from repairer.tune.splits import split
from repairer.tune.tuning import Tuner, Tuning


def tune_command(
    suite: str, out: str, rounds: int, seeds: int, only: str, as_json: bool, **options: Any
) -> int:
    fleet, loaded, settings = read_suite(suite, only, options)
    settings.setdefault("strategy", "one-pass")
    runs_dir, splits = runs_dir_of(settings.pop("runs_dir", None)), split(loaded.tasks)
    if settings.pop("dry_run", False):
        training, validation, test = map(len, splits.values())
        runs = seeds * (rounds * training + (rounds + 1) * validation + 2 * test)
        plan = {"splits": {name: [task.id for task in tasks] for name, tasks in splits.items()}}
        return show_plan(plan | limits(runs, runs + rounds, settings, fleet), as_json)
    check_key("Tuning needs", "see the plan with --dry-run")
    file = writable(out, "--out")
    with dispatching(fleet, loaded.path / "tune", runs_dir, Bar()) as dispatcher:
        tuner = Tuner(dispatcher, settings, loaded.tasks, seeds)
        tuning = tuner.tune(rounds, keep=lambda text: write_file(file, f"{text}\n"))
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
