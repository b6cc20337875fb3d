"""Command-line options, made from the settings' own descriptions."""

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, TypeVar

import click

from repairer.settings.describe import SettingInfo, describe_settings
from repairer.signals import on_ending_signal
from repairer.stops import Stop, StopReason, bad_input

F = TypeVar("F", bound=Callable[..., Any])

_ARGUMENTS = "repairer.arguments"

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print the result object and nothing else."
)
runs_dir_option = click.option(
    "--runs-dir",
    metavar="DIR",
    envvar="REPAIRER_RUNS_DIR",
    help="Where runs are kept. Default: your state folder.",
)
committed_option = click.option(
    "--committed",
    is_flag=True,
    envvar="REPAIRER_COMMITTED",
    help="Work on the last commit, leaving out uncommitted changes.",
)
_PUBLISHING = (  # The name, the kind of value if it takes one, and the help.
    ("push", None, "Push the verified patch as one commit on a repairer/ branch."),
    ("pr", None, "Push it, and open or update a GitHub pull request."),
    ("comment", None, "Keep one comment with the patch on the failing pull request."),
    ("push-to-head", None, "Push a high-confidence patch to the failing pull request's branch."),
    ("remote", "NAME|URL", "Where to push. Default: origin."),
    ("base", "BRANCH", "The branch that a pull request targets. Default: the failing one."),
)


def publishing_options(command: F) -> F:
    """Not settings, so that no repository's file and no record can hold them."""
    for name, metavar, help_text in reversed(_PUBLISHING):
        variable = f"REPAIRER_{name.upper().replace('-', '_')}"
        command = click.option(
            f"--{name}", is_flag=not metavar, metavar=metavar, envvar=variable, help=help_text
        )(command)
    return command


class RunCommand(click.Command):
    """Gives what follows `--` to pytest, and has a result for a usage error or an interrupt."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        own, test_args = args[:split], tuple(args[split + 1 :])
        try:
            rest = super().parse_args(ctx, list(own))
        except click.UsageError as error:
            from repairer.cli.running import stop_early

            message = f"{error.format_message()} See `repairer {self.name} --help`."
            ctx.exit(stop_early(str(self.name), own, bad_input(message)))
        ctx.params["test_args"] = test_args or None
        ctx.meta[_ARGUMENTS] = own
        return rest

    def invoke(self, ctx: click.Context) -> Any:
        signals: list[None] = []
        # An import must not be cut short, as the answer needs the same modules.
        on_ending_signal(lambda: signals.append(None))
        from repairer.cli.running import stop_early

        with suppress(KeyboardInterrupt):
            on_ending_signal(interrupt)
            if not signals:
                return super().invoke(ctx)
        on_ending_signal(lambda: None)
        stop = Stop(StopReason.INTERRUPTED, "The command was interrupted; run it again.")
        return ctx.exit(stop_early(str(self.name), ctx.meta[_ARGUMENTS], stop))


def interrupt() -> None:
    raise KeyboardInterrupt


def setting_options(
    without: Collection[str] = (), hidden: Collection[str] = ()
) -> Callable[[F], F]:
    """An option that is not given arrives as None, so that weaker sources can speak."""

    def decorate(command: F) -> F:
        for setting in reversed(describe_settings()):
            if setting.name not in (*without, "test_args"):
                command = _option(setting, setting.name in hidden)(command)
        return command

    return decorate


def _option(setting: SettingInfo, hidden: bool) -> Callable[[F], F]:
    if setting.switch:
        return click.option(
            setting.flag, is_flag=True, default=None, help=setting.help, hidden=hidden
        )
    default = ",".join(setting.default) if isinstance(setting.default, tuple) else setting.default
    notes = f" Default: {default}." * (default not in (None, "")) + " Repeatable." * setting.repeat
    return click.option(
        setting.flag,
        metavar=setting.metavar,
        multiple=setting.repeat,
        callback=lambda context, option, value: None if value == () else value,
        help=setting.help + notes,
        hidden=hidden,
    )
