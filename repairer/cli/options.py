"""Command-line options, made from the settings' own descriptions."""

from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import click

from repairer.settings.model import SettingInfo, describe_settings
from repairer.stops import Stop, StopReason, bad_input
from repairer.system import interrupt, on_ending_signal

F = TypeVar("F", bound=Callable[..., Any])

_ARGUMENTS = "repairer.arguments"


class SectionOption(click.Option):
    """Listed under a heading, as some commands have over fifty options."""

    def __init__(self, *arguments: Any, section: str, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.section = section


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
            f"--{name}",
            cls=SectionOption,
            section="Publishing",
            is_flag=not metavar,
            metavar=metavar,
            envvar=variable,
            help=help_text,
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
            from repairer.cli.fix import stop_early

            hint = " Arguments for pytest go after `--`." * self._may_be_for_pytest(error)
            message = f"{error.format_message()}{hint} See `repairer {self.name} --help`."
            ctx.exit(stop_early(str(self.name), own, bad_input(message)))
        ctx.params["test_args"] = test_args or None
        ctx.meta[_ARGUMENTS] = own
        return rest

    def _may_be_for_pytest(self, error: click.UsageError) -> bool:
        if not any("PYTEST_ARGS" in (parameter.metavar or "") for parameter in self.params):
            return False
        if isinstance(error, click.NoSuchOption):
            return not error.possibilities
        return "extra argument" in error.message

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows_by_section: dict[str, list[tuple[str, str]]] = {"Options": []}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(ctx)):
                section = getattr(parameter, "section", "Options")
                rows_by_section.setdefault(section, []).append(row)
        for section, rows in rows_by_section.items():
            with formatter.section(section):
                formatter.write_dl(rows)

    def invoke(self, ctx: click.Context) -> Any:
        signals: list[None] = []
        # An import must not be cut short, as the answer needs the same modules.
        on_ending_signal(lambda: signals.append(None))
        from repairer.cli.fix import stop_early

        with suppress(KeyboardInterrupt):
            on_ending_signal(interrupt)
            if not signals:
                return super().invoke(ctx)
        on_ending_signal(lambda: None)
        stop = Stop(StopReason.INTERRUPTED, "The command was interrupted; run it again.")
        return ctx.exit(stop_early(str(self.name), ctx.meta[_ARGUMENTS], stop))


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
    option = partial(
        click.option, setting.flag, cls=SectionOption, section=setting.section, hidden=hidden
    )
    if setting.switch:
        return option(is_flag=True, default=None, help=setting.help)
    default = ",".join(setting.default) if isinstance(setting.default, tuple) else setting.default
    notes = f" Default: {default}." * (default not in (None, "")) + " Repeatable." * setting.repeat
    return option(
        metavar=setting.metavar,
        multiple=setting.repeat,
        callback=lambda context, option, value: None if value == () else value,
        help=setting.help + notes,
    )
