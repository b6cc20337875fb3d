"""The commands that work on many runs. Each imports its machinery only when it runs."""

import sys
from collections.abc import Callable
from typing import Any

import click

from repairer.cli.options import (
    F,
    RunCommand,
    committed_option,
    publishing_options,
    runs_dir_option,
    setting_options,
)
from repairer.settings.describe import describe_settings

_SET_BY_THE_SUITE = ("proposer", "seed", "target", "since", "issue", "reproduce", "memory")
_SET_BY_THE_ARMS = ("strategy", "beam_width", "branching")
_FOR_A_RECHECK = ("sandbox", "python", "image", "jobs", "test_timeout", "max_seconds")

_json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
_only_option = click.option(
    "--only", default="", metavar="REGEX", help="Only the tasks whose ids match."
)


def _count_option(flag: str, default: int, about: str) -> Callable[[F], F]:
    kind, text = click.IntRange(1, 1000), f"{about} Default: {default}."
    return click.option(flag, type=kind, default=default, metavar="N", help=text)


def _refused_option(flag: str, reason: str) -> Callable[[F], F]:
    def refuse(context: click.Context, option: click.Parameter, given: bool) -> None:
        if given:
            raise click.UsageError(f"A batch does not take {flag}, because {reason}.")

    return click.option(flag, is_flag=True, hidden=True, expose_value=False, callback=refuse)


def _fleet_options(command: F) -> F:
    options = (
        click.option(
            "--workers",
            type=click.IntRange(1),
            metavar="N",
            help="Tasks at once. Default: one for each core, or all that the cluster can take.",
        ),
        click.option(
            "--scheduler",
            metavar="ADDRESS",
            help="Run on this Dask cluster; `local` starts one on loopback.",
        ),
        click.option(
            "--max-total-cost",
            type=click.FloatRange(0),
            default=20,
            metavar="USD",
            help="Never spend more than this in all, restarts included. Default: 20.",
        ),
        click.option("--fresh", is_flag=True, help="Forget what was finished and spent before."),
    )
    for option in reversed(options):
        command = option(command)
    return command


@click.command(cls=RunCommand)
@click.argument("tasks", metavar="TASKS.jsonl [-- PYTEST_ARGS]")
@click.option("--json", "as_json", is_flag=True, help="Print one result object to a line.")
@click.option("--apply", is_flag=True, help="Put each verified patch in its task's folder.")
@publishing_options
@committed_option
@_refused_option("--tui", "that shows one run; follow a task with `repairer watch RUN`")
@_fleet_options
@setting_options()
def batch(**options: Any) -> None:
    """Repair many repositories, one task to a line. The options of `fix` are their defaults."""
    from repairer.cli.batching import batch_command

    sys.exit(batch_command(**options))


@click.command(cls=RunCommand)
@click.argument("suite")
@click.option(
    "--arms",
    metavar="LIST",
    help="Such as one-pass,refine,beam:4 or keyless. Default: model with a key, else keyless.",
)
@_count_option("--seeds", 3, "Runs of each arm on each task.")
@_only_option
@click.option("--plot", metavar="FILE.svg", help="Also draw success against cost.")
@_json_option
@_fleet_options
@setting_options(without=(*_SET_BY_THE_SUITE, *_SET_BY_THE_ARMS))
def bench(**options: Any) -> None:
    """Compare strategies on SUITE, under equal budgets.

    All start from the same first drafts. The budgets hold for each run, and --max-candidates is
    1000 unless you give it.
    """
    from repairer.cli.benching import bench_command

    sys.exit(bench_command(**options))


@click.command(cls=RunCommand)
@click.argument("suite")
@click.option("--out", required=True, metavar="FILE", help="Where to write the instructions.")
@_count_option("--rounds", 3, "Rewrites to try.")
@_count_option("--seeds", 1, "Runs on each task for one text.")
@_only_option
@_json_option
@_fleet_options
@setting_options(without=_SET_BY_THE_SUITE)
def tune(**options: Any) -> None:
    """Improve the repair instructions on SUITE.

    The result is for `fix --instructions`. The budgets hold for each run, and --strategy is
    one-pass unless you give it.
    """
    from repairer.cli.tuning import tune_command

    sys.exit(tune_command(**options))


@click.command()
@click.argument("run", required=False)
@_json_option
@click.option("--reference", metavar="PATCH", help="The right fix, if you know it.")
@click.option("--recheck", is_flag=True, help="Run the dropped and untested candidates in full.")
@runs_dir_option
@setting_options(without=[s.name for s in describe_settings() if s.name not in _FOR_A_RECHECK])
def audit(**options: Any) -> None:
    """Say why a run's search went as it did. The sandbox's options are for --recheck."""
    from repairer.cli.auditing import audit_command

    audit_command(**options)


@click.command()
@click.argument("runs", nargs=-1, metavar="[RUN]...")
@click.option(
    "--format",
    "form",
    type=click.Choice(["sft", "rewards"]),
    default="sft",
    help="Winning conversations (the default), or every trajectory with its scores.",
)
@click.option("--all", "every", is_flag=True, help="Every run, not only the newest.")
@runs_dir_option
def export(**options: Any) -> None:
    """Print runs as JSON Lines for training a model."""
    from repairer.cli.auditing import export_command

    export_command(**options)


COMMANDS: tuple[click.Command, ...] = (batch, bench, tune, audit, export)
