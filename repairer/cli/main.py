"""The commands. Each imports its machinery only when it runs, so that `--help` is quick."""

import sys
from typing import Any

import click

from repairer import __version__
from repairer.cli import fleet
from repairer.cli.options import (
    RunCommand,
    committed_option,
    json_option,
    publishing_options,
    runs_dir_option,
    setting_options,
)
from repairer.cli.output import fail
from repairer.stops import Stop
from repairer.system import require_supported_system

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
    from repairer.cli.running import fix_command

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
    from repairer.cli.running import verify_command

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
    from repairer.cli.running import resume_command

    sys.exit(resume_command(**options))


@cli.command()
@click.argument("run", required=False)
@click.option("--to", metavar="PATH", help="Another checkout. Default: the run's own folder.")
@runs_dir_option
def apply(**options: Any) -> None:
    """Put a run's verified patch in its folder, wholly or not at all."""
    from repairer.cli.records import apply_command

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
    from repairer.cli.publishing import publish_command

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
    from repairer.cli.records import show_command

    show_command(**options)


@cli.command()
@click.argument("run", required=False)
@click.option("--replay", is_flag=True, help="Play the run from its beginning.")
@runs_dir_option
def watch(**options: Any) -> None:
    """Follow or replay a run in the terminal UI."""
    from repairer.cli.records import watch_command

    watch_command(**options)


@cli.command()
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array.")
@runs_dir_option
def runs(**options: Any) -> None:
    """List the runs, the newest first."""
    from repairer.cli.records import runs_command

    runs_command(**options)


@cli.command()
@click.argument("path", default=".")
@click.option("--clear", is_flag=True, help="Forget the folder's lessons.")
@runs_dir_option
def lessons(**options: Any) -> None:
    """Print the lessons that `fix --memory` has kept for PATH."""
    from repairer.cli.lessons import lessons_command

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
    from repairer.cli.clean import clean_command

    clean_command(**options)


def main() -> None:
    for command in fleet.COMMANDS:
        cli.add_command(command)
    try:
        cli(prog_name="repairer")
    except Stop as stop:
        sys.exit(fail(stop))
