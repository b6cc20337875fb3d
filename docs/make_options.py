"""Rewrite the tables of options in docs/settings.md from the command line's parser.

python docs/make_options.py
"""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

import click

from repairer.cli.main import cli
from repairer.settings.model import describe_settings

PAGE = Path(__file__).resolve().parent / "settings.md"
MARK = "<!-- docs/make_options.py writes the rest of this page. -->\n"

_COMMANDS = [cli.commands[name] for name in cli.list_commands(click.Context(cli))]
_SETTINGS = {setting.flag: setting for setting in describe_settings()}
_DEFAULT = re.compile(r" Default: (.*?)\.(?= Repeatable|$)")


def reference() -> str:
    """Return the generated part of the page."""
    return "\n".join([*_commands(), *_settings(), *_others()]) + "\n"


def _options(command: click.Command) -> dict[str, click.Option]:
    return {p.opts[0]: p for p in command.params if isinstance(p, click.Option) and not p.hidden}


def _commands() -> Iterator[str]:
    yield "\n## Commands\n\n| Command | The settings that it takes |\n|---|---|"
    for command in _COMMANDS:
        usage = command.collect_usage_pieces(click.Context(command))[1:]
        yield _row(f"`{' '.join([str(command.name), *usage])}`", _taken_by(command))


def _taken_by(command: click.Command) -> str:
    """Describe the settings that the command takes, by the shorter of two lists."""
    flags = [flag for flag in _SETTINGS if flag != "--test-args"]
    taken = [flag for flag in flags if flag in _options(command)]
    if len(taken) < len(flags) / 3:
        return _list(taken)
    left_out = []
    for section, group in groupby(flags, lambda flag: _SETTINGS[flag].section):
        members = list(group)
        missing = [flag for flag in members if flag not in taken]
        if len(missing) == len(members):
            left_out.append(f"the group “{section}”")
        elif len(missing) > len(members) * 3 / 4:
            kept = _list([flag for flag in members if flag in taken])
            left_out.append(f"the group “{section}” (it does take {kept})")
        elif missing:
            left_out.append(_list(missing))
    return f"All except these: {', '.join(left_out)}" if left_out else "All"


def _settings() -> Iterator[str]:
    yield "\n## Settings\n\n✓ marks those that a repository's own files may set."
    options = _options(cli.commands["fix"])
    for section, settings in groupby(_SETTINGS.values(), lambda setting: setting.section):
        yield f"\n### {section}\n\n| Setting | Default | Meaning | |\n|---|---|---|---|"
        for setting in settings:
            option = options.get(setting.flag)
            cells = _cells(option) if option else (f"`{setting.key}`", "none", setting.help)
            yield _row(*cells, "✓" if setting.repo else "")


def _others() -> Iterator[str]:
    yield "\n## Other options\n\nNo file sets these. † marks those that have a variable.\n"
    yield "| Option | Default | Meaning | Commands |\n|---|---|---|---|"
    names_by_cells: dict[tuple[str, ...], list[str]] = {}
    for command in _COMMANDS:
        for flag, option in _options(command).items():
            if flag not in _SETTINGS:
                name, *rest = _cells(option)
                cells = (f"{name} †" if option.envvar else name, *rest)
                names_by_cells.setdefault(cells, []).append(str(command.name))
    for cells, names in names_by_cells.items():
        yield _row(*cells, ", ".join(names))


def _cells(option: click.Option) -> tuple[str, str, str]:
    """Return the option's usage, default and meaning."""
    value = option.metavar or "|".join(getattr(option.type, "choices", ()))
    text = option.help or ""
    if stated := _DEFAULT.search(text):
        default = stated[1]
    elif option.is_flag or option.required:
        default = "off" if option.is_flag else "required"
    else:
        default = option.default if isinstance(option.default, str) and option.default else "none"
    return f"`{f'{option.opts[0]} {value}'.strip()}`", default, _DEFAULT.sub("", text)


def _list(flags: Sequence[str]) -> str:
    return ", ".join(f"`{flag}`" for flag in flags)


def _row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


if __name__ == "__main__":
    written_by_hand = PAGE.read_text(encoding="utf-8").partition(MARK)[0]
    PAGE.write_text(written_by_hand + MARK + reference(), encoding="utf-8")
