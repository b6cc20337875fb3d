"""The commands' declarations. Each imports its code only when it runs, to keep `--help` quick."""

import gc
import sys
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import click

from repairer import __version__
from repairer.cli.hook_agents import AGENTS, install, not_checked, uninstall
from repairer.cli.options import (
    F,
    RunCommand,
    SectionGroup,
    committed_option,
    complete_path,
    json_option,
    path_argument,
    publishing_options,
    run_argument,
    runs_argument,
    runs_dir_option,
    setting_options,
    stacked,
    verbose_option,
)
from repairer.cli.output import say, say_json
from repairer.files import absolute
from repairer.settings.model import describe_settings
from repairer.stops import Stop, bad_input
from repairer.system import require_supported_system, tune_interpreter

_COMMANDS_BY_HEADING = {
    "Daily commands": ("fix", "apply", "verify", "show"),
    "Coding agents": ("hook", "mcp"),
    "Earlier runs": ("runs", "resume", "watch", "publish"),
    "Maintenance": ("doctor", "clean", "lessons"),
    "Many repairs, and research": ("batch", "bench", "tune", "audit", "export"),
}

_SEARCH_ONLY = {
    setting.name
    for setting in describe_settings()
    if setting.section in ("The search", "The model") and setting.name != "since"
} | {"dry_run"}
_FIXED_AT_THE_START = (
    "target",
    "test_cmd",
    "junit_xml",
    "check",
    "build_cmd",
    "reproduce",
    "dry_run",
    "runs_dir",
)
_SET_BY_THE_SUITE = (
    "proposer",
    "agent",
    "agent_cmd",
    "seed",
    "target",
    "since",
    "issue",
    "reproduce",
    "memory",
)
_SET_BY_THE_METHOD = ("strategy", "beam_width", "branching")
_FOR_A_RECHECK = ("sandbox", "python", "image", "jobs", "test_timeout", "max_seconds")

_apply_option = click.option(
    "--apply", is_flag=True, help="Apply the verified patch to your files."
)
_tui_option = click.option(
    "--tui", is_flag=True, help="Watch and steer the search in the terminal UI."
)
_json_report_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
_suite_argument = click.argument("suite", shell_complete=complete_path)
_agent_argument = click.argument("agent", type=click.Choice(list(AGENTS)))
_project_argument = click.argument("path", default=".", shell_complete=complete_path)
_only_option = click.option(
    "--only", default="", metavar="REGEX", help="Use only the tasks whose ids match."
)


def _count_option(flag: str, default: int, help_text: str) -> Callable[[F], F]:
    return click.option(
        flag,
        type=click.IntRange(1, 1000),
        default=default,
        metavar="N",
        help=f"{help_text} Default: {default}.",
    )


def _refused_by_batch(flag: str, reason: str) -> Callable[[F], F]:
    def refuse(context: click.Context, option: click.Parameter, given: bool) -> None:
        if given:
            raise click.UsageError(f"A batch does not take {flag}, because {reason}.")

    return click.option(flag, is_flag=True, hidden=True, expose_value=False, callback=refuse)


def _batch_options() -> Callable[[F], F]:
    return stacked(
        click.option(
            "--workers",
            type=click.IntRange(1),
            metavar="N",
            help="Tasks to run at once. Default: one per core, or all that the cluster can take.",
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
            help="The most to spend on all tasks, restarts included. Default: 20.",
        ),
        click.option(
            "--fresh", is_flag=True, help="Start again, ignoring earlier results and spending."
        ),
    )


@click.group(
    cls=SectionGroup,
    sections=_COMMANDS_BY_HEADING,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="repairer")
def cli() -> None:
    """Search for a patch that makes failing tests pass, and verify it in a sandbox.

    In your project's directory, run `repairer fix`, read the patch, then run `repairer apply`.

    Where a command takes RUN, give a run's id, the end of one, or its directory. The default is
    the newest run.
    """
    require_supported_system()


@cli.command(cls=RunCommand, short_help="Search for a patch that makes the failing tests pass.")
@path_argument
@_apply_option
@json_option
@_tui_option
@verbose_option
@setting_options()
@publishing_options()
@committed_option
def fix(**options: Any) -> None:
    """Search for a patch that makes the failing tests in PATH pass.

    PATH is the project's directory, by default the current one. The tests run on a copy, in a
    sandbox, and your files change only with --apply.
    """
    from repairer.cli.fix import fix_command

    sys.exit(fix_command(**options))


@cli.command()
@run_argument
@click.option(
    "--to",
    metavar="PATH",
    shell_complete=complete_path,
    help="Another checkout to patch. Default: the run's own directory.",
)
@runs_dir_option
def apply(**options: Any) -> None:
    """Apply a run's verified patch to your files.

    Either every file is changed, or none.
    """
    from repairer.cli.fix import apply_command

    apply_command(**options)


@cli.command(cls=RunCommand, short_help="Test a change that you, or another tool, made.")
@click.argument(
    "patch", required=False, metavar="[PATCH | BASE..HEAD]", shell_complete=complete_path
)
@path_argument
@_apply_option
@json_option
@verbose_option
@setting_options(hidden=_SEARCH_ONLY)
@publishing_options()
@committed_option
def verify(**options: Any) -> None:
    """Verify a change against the tests in PATH, and check that it weakens none of them.

    The change is the working tree against HEAD or --since, or else the commits in BASE..HEAD, or
    PATCH: a file that holds a unified diff, or "-" for standard input.
    """
    from repairer.cli.fix import verify_command

    sys.exit(verify_command(**options))


@cli.command()
@run_argument
@json_option
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "markdown", "json", "html"]),
    default="text",
    help="A report for a terminal, a pull request, a program or a browser. Default: text.",
)
@runs_dir_option
def show(**options: Any) -> None:
    """Print a run's patch, its tests, its cost and why it stopped."""
    from repairer.cli.runs import show_command

    show_command(**options)


@cli.group(subcommand_metavar="install AGENT | uninstall AGENT | run")
def hook() -> None:
    """Check a coding agent's work whenever it ends a turn.

    The agent is sent back if it broke a test or weakened one.
    """


@hook.command("install")
@_agent_argument
@_project_argument
def hook_install(agent: str, path: str) -> None:
    """Add the hook to the agent's settings for the project in PATH."""
    say(install(AGENTS[agent], absolute(path)))


@hook.command("uninstall")
@_agent_argument
@_project_argument
def hook_uninstall(agent: str, path: str) -> None:
    """Remove the hook, and keep the other settings."""
    say(uninstall(AGENTS[agent], absolute(path)))


@hook.command("run")
@setting_options(without=(*_SEARCH_ONLY, "since", "target"))
def hook_run(**options: Any) -> None:
    """Answer the agent's event on standard input. The exit status is always 0."""
    from repairer.cli.hook import hook_run_command

    hook_run_command(options)


@cli.command(short_help="Offer verify, locate and fix as an MCP server.")
@_project_argument
@setting_options(without=("since", "target", "issue", "dry_run"))
def mcp(path: str, **options: Any) -> None:
    """Offer verify, locate and fix as an MCP server, on standard input and output.

    A client can name only directories within PATH. The options apply to every call.
    """
    if find_spec("mcp") is None:
        raise bad_input("The MCP server needs the `mcp` extra; install `repairer[mcp]`.")
    from repairer.cli.mcp_server import mcp_command

    mcp_command(path, options)


@cli.command()
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array.")
@runs_dir_option
def runs(**options: Any) -> None:
    """List the runs, newest first."""
    from repairer.cli.runs import runs_command

    runs_command(**options)


@cli.command(cls=RunCommand)
@run_argument
@_apply_option
@json_option
@_tui_option
@verbose_option
@runs_dir_option
@setting_options(without=_FIXED_AT_THE_START)
@publishing_options()
def resume(**options: Any) -> None:
    """Continue a run that was interrupted, killed or out of budget.

    It keeps its original settings, except for the options that you give.
    """
    from repairer.cli.fix import resume_command

    sys.exit(resume_command(**options))


@cli.command()
@run_argument
@click.option("--replay", is_flag=True, help="Play the run from its beginning.")
@runs_dir_option
def watch(**options: Any) -> None:
    """Follow or replay a run in the terminal UI."""
    from repairer.cli.runs import watch_command

    watch_command(**options)


@cli.command(cls=RunCommand)
@run_argument
@publishing_options(in_section=False)
@json_option
@click.option(
    "--to",
    metavar="PATH",
    shell_complete=complete_path,
    help="The project's directory in a checkout. Default: a local run's own, else the current one.",
)
@click.option("--allow-edit", metavar="GLOB", multiple=True, help="As for `fix`. Repeatable.")
@click.option("--protect", metavar="GLOB", multiple=True, help="As for `fix`. Repeatable.")
@click.option("--update-tests", is_flag=True, help="Accept a patch that updates the tests.")
@runs_dir_option
def publish(**options: Any) -> None:
    """Push a run's patch, or put it in a pull request or a comment.

    The guard checks the patch again. No code from the repository is run.
    """
    from repairer.cli.fix import publish_command

    sys.exit(publish_command(**options))


@cli.command(cls=RunCommand)
@path_argument
@verbose_option
@setting_options(hidden=_SEARCH_ONLY)
def doctor(**options: Any) -> None:
    """Check the sandboxes, the environment, the API key and the tests."""
    from repairer.cli.doctor import doctor_command

    sys.exit(doctor_command(**options))


@cli.command()
@click.option("--runs", "runs_too", is_flag=True, help="Also delete every run that has ended.")
@runs_dir_option
def clean(**options: Any) -> None:
    """Remove the containers, images and caches that repairer left."""
    from repairer.cli.runs import clean_command

    clean_command(**options)


@cli.command()
@click.argument("path", default=".", shell_complete=complete_path)
@click.option("--clear", is_flag=True, help="Delete the directory's lessons.")
@runs_dir_option
def lessons(**options: Any) -> None:
    """Print the lessons that `fix --memory` has stored for PATH."""
    from repairer.cli.runs import lessons_command

    lessons_command(**options)


@cli.command(cls=RunCommand)
@click.argument("tasks", metavar="TASKS.jsonl [-- PYTEST_ARGS]", shell_complete=complete_path)
@click.option("--apply", is_flag=True, help="Apply each verified patch to its task's directory.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON result per line.")
@_refused_by_batch("--tui", "that shows one run; follow a task with `repairer watch RUN`")
@_refused_by_batch("--verbose", "that logs one run; debug a task with `repairer fix --verbose`")
@_batch_options()
@setting_options()
@publishing_options()
@committed_option
def batch(**options: Any) -> None:
    """Repair many repositories.

    Each line of TASKS.jsonl is one task. The options of `fix` set the tasks' defaults.
    """
    from repairer.cli.batch import batch_command

    sys.exit(batch_command(**options))


@cli.command(cls=RunCommand)
@click.argument("suite", required=False, shell_complete=complete_path)
@click.option(
    "--from-git",
    metavar="REPO",
    shell_complete=complete_path,
    help="In place of SUITE, build tasks from this local clone's fix commits.",
)
@click.option(
    "--commits",
    type=click.IntRange(1),
    metavar="N",
    help="With --from-git, try the newest N commits that change code and tests. Default: 20.",
)
@click.option(
    "--fix-lines",
    metavar="MIN-MAX",
    help="With --from-git, the number of source lines that a commit may change. Default: 1-120.",
)
@click.option(
    "--save-tasks",
    metavar="DIR",
    shell_complete=complete_path,
    help="With --from-git, write the valid tasks there as a suite, and repair none.",
)
@click.option(
    "--arms",
    metavar="LIST",
    help="The methods to compare, such as one-pass,refine,beam:4 or keyless. "
    "Default: model if a key is set, else keyless; with --from-git, only their best-first.",
)
@click.option(
    "--seeds",
    type=click.IntRange(1, 1000),
    metavar="N",
    help="Runs of each method on each task. Default: 3, or 1 with --from-git.",
)
@_only_option
@click.option(
    "--plot", metavar="FILE.svg", shell_complete=complete_path, help="Plot success against cost."
)
@_json_report_option
@_batch_options()
@setting_options(without=(*_SET_BY_THE_SUITE, *_SET_BY_THE_METHOD))
def bench(**options: Any) -> None:
    """Compare search strategies on SUITE, or see how repairer does on a clone's past bugs.

    All methods start from the same first candidates. The budgets apply to each run, and
    --max-candidates is 1000 unless you give it.
    """
    from repairer.cli.bench import bench_command

    sys.exit(bench_command(**options))


@cli.command(cls=RunCommand)
@_suite_argument
@click.option(
    "--out",
    required=True,
    metavar="FILE",
    shell_complete=complete_path,
    help="Where to write the instructions.",
)
@_count_option("--rounds", 3, "Rewrites of the instructions to try.")
@_count_option("--seeds", 1, "Runs on each task for each rewrite.")
@_only_option
@_json_report_option
@_batch_options()
@setting_options(without=_SET_BY_THE_SUITE)
def tune(**options: Any) -> None:
    """Improve the model's repair instructions on SUITE.

    Pass the result to `fix --instructions`. The budgets apply to each run, and --strategy is
    one-pass unless you give it.
    """
    from repairer.cli.bench import tune_command

    sys.exit(tune_command(**options))


@cli.command()
@run_argument
@_json_report_option
@click.option(
    "--reference",
    metavar="PATCH",
    shell_complete=complete_path,
    help="The correct fix, if you know it.",
)
@click.option("--recheck", is_flag=True, help="Fully test the dropped and untested candidates.")
@runs_dir_option
@setting_options(without=[s.name for s in describe_settings() if s.name not in _FOR_A_RECHECK])
def audit(**options: Any) -> None:
    """Explain why a run's search succeeded or failed.

    The sandbox options apply to --recheck.
    """
    from repairer.cli.bench import audit_command

    audit_command(**options)


@cli.command()
@runs_argument
@click.option(
    "--format",
    "form",
    type=click.Choice(["sft", "rewards"]),
    default="sft",
    help="Conversations that led to an accepted patch, or every trajectory with its scores. "
    "Default: sft.",
)
@click.option("--all", "every", is_flag=True, help="Export every run, not only the newest.")
@runs_dir_option
def export(**options: Any) -> None:
    """Print runs as JSON Lines, for training a model."""
    from repairer.cli.bench import export_command

    export_command(**options)


def _run_hook() -> None:
    """Run `hook run`, and turn any failure into a reply: status 2 would send the agent back."""
    try:
        cli(prog_name="repairer", standalone_mode=False)
    except click.UsageError as error:
        say_json(not_checked(f"Correct the hook's command: {error.format_message()}"))
    except Stop as stop:
        say_json(not_checked(stop.message))
    except Exception as error:
        say_json(not_checked(f"The hook failed ({type(error).__name__}: {error})."))


def main() -> None:
    """Run the command line, and exit with its status."""
    if sys.argv[1:3] == ["hook", "run"]:
        _run_hook()
        return
    tune_interpreter()
    try:
        cli(prog_name="repairer")
    except Stop as stop:
        say(f"{stop.reason}: {stop.message}", "bad", err=True)
        sys.exit(stop.reason.exit_status)
    finally:
        gc.freeze()  # The collections at exit take most of a second once an SDK is loaded.
