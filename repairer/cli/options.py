"""Command-line options, made from the settings' own descriptions."""

from collections.abc import Callable, Collection
from typing import Any, TypeVar

import click

from repairer.settings.describe import SettingInfo, describe_settings
from repairer.stops import bad_input

F = TypeVar("F", bound=Callable[..., Any])

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print the result object and nothing else."
)
runs_dir_option = click.option(
    "--runs-dir",
    metavar="DIR",
    envvar="REPAIRER_RUNS_DIR",
    help="Where runs are kept. Default: your state folder.",
)


class RunCommand(click.Command):
    """Gives what follows `--` to pytest, and answers a usage error with a result too."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        own, test_args = args[:split], tuple(args[split + 1 :])
        try:
            rest = super().parse_args(ctx, list(own))
        except click.UsageError as error:
            from repairer.cli.running import refuse_usage

            message = f"{error.format_message()} See `repairer {self.name} --help`."
            ctx.exit(refuse_usage(str(self.name), own, bad_input(message)))
        ctx.params["test_args"] = test_args or None
        return rest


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
