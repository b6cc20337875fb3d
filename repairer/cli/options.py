"""The options that commands share, and the click classes that lay out their help."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import click
from click.shell_completion import CompletionItem

from repairer.settings.model import SettingInfo, describe_settings
from repairer.stops import Stop, StopReason, bad_input
from repairer.system import interrupt, on_ending_signal

F = TypeVar("F", bound=Callable[..., Any])

# Of the options that have a section, `--help` lists only these. `--help-all` lists the rest too.
_COMMON_OPTIONS = frozenset(
    {
        "pr",
        "target",
        "test_cmd",
        "check",
        "sandbox",
        "python",
        "env",
        "allow_edit",
        "since",
        "max_seconds",
        "model",
        "issue",
        "max_cost",
        "dry_run",
    }
)
_PATH_METAVARS = ("PATH", "FILE", "DIR", "TEXT|FILE")
# Keys of click's `Context.meta`.
_ARGUMENTS = "repairer.arguments"
_SHOW_ALL = "repairer.show_all"


class SectionOption(click.Option):
    """An option that is listed under a heading."""

    def __init__(self, *arguments: Any, section: str, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.section = section


class SectionGroup(click.Group):
    """A group that lists its commands under headings, in the given order."""

    def __init__(
        self, *arguments: Any, sections: Mapping[str, Sequence[str]], **keywords: Any
    ) -> None:
        super().__init__(*arguments, **keywords)
        self.sections = sections

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for names in self.sections.values() for name in names]

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for heading, names in self.sections.items():
            rows = [(n.ljust(width), self.commands[n].get_short_help_str(100)) for n in names]
            with formatter.section(heading):
                formatter.write_dl(rows)


class RunCommand(click.Command):
    """A command that prints a result, even for a usage error or an early interrupt.

    What follows `--` goes to pytest. `--help` lists the common options, and `--help-all` all.
    """

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._help_all = click.Option(
            ["--help-all"],
            is_flag=True,
            is_eager=True,
            expose_value=False,
            callback=_show_all_options,
            help="Show every option and exit.",
        )

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        return [*super().get_params(ctx), self._help_all]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        own, test_args = args[:split], tuple(args[split + 1 :])
        try:
            rest = super().parse_args(ctx, list(own))
        except click.UsageError as error:
            from repairer.cli.fix import stop_early

            ctx.exit(stop_early(str(self.name), own, bad_input(self._usage_message(error))))
        ctx.params["test_args"] = test_args or None
        ctx.meta[_ARGUMENTS] = own
        return rest

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows_by_section: dict[str, list[tuple[str, str]]] = defaultdict(list)
        left_out = 0
        for option in self.get_params(ctx):
            row = option.get_help_record(ctx) if isinstance(option, click.Option) else None
            if row is None:
                continue
            if not isinstance(option, SectionOption):
                rows_by_section["Options"].append(row)
            elif option.name in _COMMON_OPTIONS or ctx.meta.get(_SHOW_ALL):
                rows_by_section[option.section].append(row)
            else:
                left_out += 1
        for section in sorted(rows_by_section, key=lambda section: section != "Options"):
            with formatter.section(section):
                formatter.write_dl(rows_by_section[section])
        if left_out:
            formatter.write_paragraph()
            formatter.write_text(f"`{ctx.command_path} --help-all` lists {left_out} more options.")

    def invoke(self, ctx: click.Context) -> Any:
        # A signal must not cut this import short, as reporting it needs the same modules.
        early_signals: list[None] = []
        on_ending_signal(lambda: early_signals.append(None))
        from repairer.cli.fix import stop_early

        with suppress(KeyboardInterrupt):
            on_ending_signal(interrupt)
            if not early_signals:
                return super().invoke(ctx)
        on_ending_signal(lambda: None)
        stop = Stop(StopReason.INTERRUPTED, "The command was interrupted; run it again.")
        return ctx.exit(stop_early(str(self.name), ctx.meta[_ARGUMENTS], stop))

    def _usage_message(self, error: click.UsageError) -> str:
        sentences = [error.format_message()]
        if self._may_be_for_pytest(error):
            sentences.append("Arguments for pytest go after `--`.")
        sentences.append(f"See `repairer {self.name} --help`.")
        return " ".join(sentences)

    def _may_be_for_pytest(self, error: click.UsageError) -> bool:
        if not any("PYTEST_ARGS" in (parameter.metavar or "") for parameter in self.params):
            return False
        if isinstance(error, click.NoSuchOption):
            return not error.possibilities
        return "extra argument" in error.message


def _show_all_options(ctx: click.Context, option: click.Parameter, given: bool) -> None:
    if given and not ctx.resilient_parsing:
        ctx.meta[_SHOW_ALL] = True
        click.echo(ctx.get_help())
        ctx.exit()


def _start_debug_log(ctx: click.Context, option: click.Parameter, given: bool) -> None:
    if given and not ctx.resilient_parsing:
        from repairer.cli.progress import debug_log

        ctx.with_resource(debug_log())


def complete_path(ctx: click.Context, param: click.Parameter, typed: str) -> list[CompletionItem]:
    """Leave the completion of a path to the shell."""
    return [CompletionItem(typed, type="file")]


def _complete_run(ctx: click.Context, param: click.Parameter, typed: str) -> list[CompletionItem]:
    from repairer.record.runs import list_runs, runs_dir_of

    runs = list_runs(runs_dir_of(ctx.params.get("runs_dir")))
    return [
        CompletionItem(run.directory.name, help=run.outcome)
        for run in runs
        if run.directory.name.startswith(typed)
    ]


def _complete_setting(
    setting: SettingInfo, ctx: click.Context, param: click.Parameter, typed: str
) -> list[CompletionItem]:
    if setting.metavar in _PATH_METAVARS:
        return complete_path(ctx, param, typed)
    earlier, comma, last = typed.rpartition(",")
    matches = [choice for choice in setting.choices if choice.startswith(last)]
    return [CompletionItem(earlier + comma + choice) for choice in matches]


run_argument = click.argument("run", required=False, shell_complete=_complete_run)
runs_argument = click.argument("runs", nargs=-1, metavar="[RUN]...", shell_complete=_complete_run)
path_argument = click.argument(
    "path", default=".", metavar="[PATH] [-- PYTEST_ARGS]", shell_complete=complete_path
)
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print only the result, as one JSON object."
)
verbose_option = click.option(
    "--verbose",
    is_flag=True,
    expose_value=False,
    callback=_start_debug_log,
    help="Write a debug log to standard error.",
)
runs_dir_option = click.option(
    "--runs-dir",
    metavar="DIR",
    envvar="REPAIRER_RUNS_DIR",
    shell_complete=complete_path,
    help="Where runs are stored. Default: your state directory.",
)
committed_option = click.option(
    "--committed",
    cls=SectionOption,
    section="Publishing",
    is_flag=True,
    envvar="REPAIRER_COMMITTED",
    help="Work on the last commit, without uncommitted changes.",
)


def stacked(*decorators: Callable[[F], F]) -> Callable[[F], F]:
    """Return one decorator that does the same as these, written one above the other."""

    def decorate(command: F) -> F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def publishing_options(*, in_section: bool = True) -> Callable[[F], F]:
    """Add the options for publishing. They are not settings, so no file or record holds them."""

    def option(name: str, help_text: str, metavar: str | None = None) -> Callable[[F], F]:
        section: dict[str, Any] = {"cls": SectionOption, "section": "Publishing"}
        return click.option(
            f"--{name}",
            is_flag=metavar is None,
            metavar=metavar,
            envvar=f"REPAIRER_{name.upper().replace('-', '_')}",
            help=help_text,
            **(section if in_section else {}),
        )

    return stacked(
        option("push", "Push the verified patch as one commit on a repairer/ branch."),
        option("pr", "Push the verified patch, and open or update a pull or merge request."),
        option("comment", "Post the patch in one comment on the failing pull request."),
        option(
            "push-to-head", "Push a high-confidence patch to the failing pull request's branch."
        ),
        option("remote", "Where to push. Default: origin.", "NAME|URL"),
        option(
            "base", "The branch that a pull request targets. Default: the failing one.", "BRANCH"
        ),
    )


def setting_options(
    without: Collection[str] = (), hidden: Collection[str] = ()
) -> Callable[[F], F]:
    """Add an option for each setting. One that is not given is None, so other sources apply."""
    return stacked(
        *(
            _setting_option(setting, setting.name in hidden)
            for setting in describe_settings()
            if setting.name != "test_args" and setting.name not in without
        )
    )


def _setting_option(setting: SettingInfo, hidden: bool) -> Callable[[F], F]:
    option = partial(
        click.option, setting.flag, cls=SectionOption, section=setting.section, hidden=hidden
    )
    if setting.switch:
        return option(is_flag=True, default=None, help=setting.help)
    help_text = setting.help
    default = ",".join(setting.default) if isinstance(setting.default, tuple) else setting.default
    if default not in (None, ""):
        help_text += f" Default: {default}."
    if setting.repeat:
        help_text += " Repeatable."
    return option(
        metavar=setting.metavar,
        multiple=setting.repeat,
        callback=lambda context, option, value: None if value == () else value,
        shell_complete=partial(_complete_setting, setting),
        help=help_text,
    )
