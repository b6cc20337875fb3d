"""Declares the commands. Each imports its implementation only when it runs."""

import sys
from collections.abc import Callable
from typing import Any

import click

from repairer import __version__
from repairer.cli.options import (
    F,
    RunCommand,
    committed_option,
    json_option,
    publishing_options,
    runs_dir_option,
    setting_options,
)
from repairer.cli.output import fail
from repairer.settings.model import describe_settings
from repairer.stops import Stop
from repairer.system import require_supported_system

_SET_BY_THE_SUITE = ("proposer", "seed", "target", "since", "issue", "reproduce", "memory")
_SET_BY_THE_ARMS = ("strategy", "beam_width", "branching")
_FOR_A_RECHECK = ("sandbox", "python", "image", "jobs", "test_timeout", "max_seconds")

_json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
_only_option = click.option(
    "--only", default="", metavar="REGEX", help="Only the tasks whose ids match."
)

_SEARCH_ONLY = (
    *("proposer", "strategy", "seed", "jobs", "max_candidates", "max_depth", "max_seconds"),
    *("beam_width", "branching", "votes", "min_delta", "critics", "memory"),
    *("model", "effort", "issue", "max_cost", "price", "max_tokens", "dry_run"),
    *("instructions", "reproduce"),
)
_FIXED_AT_THE_START = (
    *("target", "test_cmd", "junit_xml", "check", "build_cmd", "reproduce"),
    *("dry_run", "runs_dir"),
)

_apply_option = click.option("--apply", is_flag=True, help="Put the verified patch in the folder.")
_tui_option = click.option(
    "--tui", is_flag=True, help="Watch and steer the search in the terminal UI."
)


# The commands that work on many runs. Each imports its machinery only when it runs.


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
    from repairer.cli.batch import batch_command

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
    from repairer.cli.bench import bench_command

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
    from repairer.cli.bench import tune_command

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
    from repairer.cli.bench import audit_command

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
    from repairer.cli.bench import export_command

    export_command(**options)


COMMANDS: tuple[click.Command, ...] = (batch, bench, tune, audit, export)


# The commands. Each imports its machinery only when it runs, so that `--help` is quick.


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="repairer")
def cli() -> None:
    """Search for a patch that makes failing tests pass, and verify it in a sandbox.

    In your project's folder, run `repairer fix`, read the patch, and then `repairer apply`.
    RUN is a run's id, the end of one, or its folder; by default it is the newest.
    """
    require_supported_system()


@cli.command(cls=RunCommand, options_metavar="[OPTIONS]")
@click.argument("path", default=".", metavar="[PATH] [-- PYTEST_ARGS]")
@json_option
@_apply_option
@publishing_options
@committed_option
@_tui_option
@setting_options()
def fix(**options: Any) -> None:
    """Search for a patch that makes the failing tests in PATH pass."""
    from repairer.cli.fix import fix_command

    sys.exit(fix_command(**options))


@cli.command(cls=RunCommand)
@click.argument("patch")
@click.argument("path", default=".", metavar="[PATH] [-- PYTEST_ARGS]")
@json_option
@_apply_option
@publishing_options
@committed_option
@setting_options(hidden=_SEARCH_ONLY)
def verify(**options: Any) -> None:
    """Judge PATCH, a unified diff from anywhere. "-" reads standard input."""
    from repairer.cli.fix import verify_command

    sys.exit(verify_command(**options))


@cli.command(cls=RunCommand)
@click.argument("run", required=False)
@json_option
@_apply_option
@publishing_options
@_tui_option
@runs_dir_option
@setting_options(without=_FIXED_AT_THE_START)
def resume(**options: Any) -> None:
    """Go on with a run that was interrupted, killed or out of budget.

    It keeps the settings that it began with, but for the flags that you give.
    """
    from repairer.cli.fix import resume_command

    sys.exit(resume_command(**options))


@cli.command()
@click.argument("run", required=False)
@click.option("--to", metavar="PATH", help="Another checkout. Default: the run's own folder.")
@runs_dir_option
def apply(**options: Any) -> None:
    """Put a run's verified patch in its folder, wholly or not at all."""
    from repairer.cli.fix import apply_command

    apply_command(**options)


@cli.command(cls=RunCommand)
@click.argument("run", required=False)
@json_option
@publishing_options
@click.option(
    "--to", metavar="PATH", help="The project in a checkout. Default: here, or a local run's own."
)
@click.option("--allow-edit", metavar="GLOB", multiple=True, help="As for `fix`. Repeatable.")
@click.option("--protect", metavar="GLOB", multiple=True, help="As for `fix`. Repeatable.")
@runs_dir_option
def publish(**options: Any) -> None:
    """Publish a finished run's patch. Runs the guard again, and nothing from the repository."""
    from repairer.cli.fix import publish_command

    sys.exit(publish_command(**options))


@cli.command()
@click.argument("run", required=False)
@json_option
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "markdown", "json", "html"]),
    default="text",
    help="The report for a terminal, a pull request, a program or a browser. Default: text.",
)
@runs_dir_option
def show(**options: Any) -> None:
    """Print a run's patch, what was run, its cost and why it stopped."""
    from repairer.cli.runs import show_command

    show_command(**options)


@cli.command()
@click.argument("run", required=False)
@click.option("--replay", is_flag=True, help="Play the run from its beginning.")
@runs_dir_option
def watch(**options: Any) -> None:
    """Follow or replay a run in the terminal UI."""
    from repairer.cli.runs import watch_command

    watch_command(**options)


@cli.command()
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array.")
@runs_dir_option
def runs(**options: Any) -> None:
    """List the runs, the newest first."""
    from repairer.cli.runs import runs_command

    runs_command(**options)


@cli.command()
@click.argument("path", default=".")
@click.option("--clear", is_flag=True, help="Forget the folder's lessons.")
@runs_dir_option
def lessons(**options: Any) -> None:
    """Print the lessons that `fix --memory` has kept for PATH."""
    from repairer.cli.runs import lessons_command

    lessons_command(**options)


@cli.command(cls=RunCommand)
@click.argument("path", default=".", metavar="[PATH] [-- PYTEST_ARGS]")
@setting_options(hidden=_SEARCH_ONLY)
def doctor(**options: Any) -> None:
    """Check the sandboxes, the environment, the key and the tests."""
    from repairer.cli.doctor import doctor_command

    sys.exit(doctor_command(**options))


@cli.command()
@click.option("--runs", "runs_too", is_flag=True, help="Also delete every run that has ended.")
@runs_dir_option
def clean(**options: Any) -> None:
    """Remove leftover containers, images and caches that repairer made."""
    from repairer.cli.runs import clean_command

    clean_command(**options)


def main() -> None:
    for command in COMMANDS:
        cli.add_command(command)
    try:
        cli(prog_name="repairer")
    except Stop as stop:
        sys.exit(fail(stop))
