"""Writing to the terminal, with control characters escaped."""

import os
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import click

from repairer.report.escape import for_log, json_for_log

if TYPE_CHECKING:
    from repairer.report.formats import SummaryLine

_STYLE_BY_TONE: dict[str, dict[str, Any]] = {
    "heading": {"bold": True},
    "good": {"fg": "green"},
    "bad": {"fg": "red"},
    "warning": {"fg": "yellow"},
    "faint": {"dim": True},
}


def say(text: str, tone: str = "plain", err: bool = False) -> None:
    """Print a line in the tone's colour, on standard error if `err` is true."""
    encoding = (sys.stderr if err else sys.stdout).encoding or "utf-8"
    text = for_log(text).encode(encoding, errors="backslashreplace").decode(encoding)
    style = {} if os.environ.get("NO_COLOR") else _STYLE_BY_TONE.get(tone, {})
    click.echo(click.style(text, **style) if style else text, err=err)


def say_all(lines: Iterable["SummaryLine"], err: bool = False) -> None:
    for line in lines:
        say(line.text, line.tone, err)


def say_json(value: object) -> None:
    """Print the value as one line of JSON."""
    import json

    import msgspec

    # ASCII only, so no control character gets through.
    click.echo(json_for_log(json.dumps(msgspec.to_builtins(value))))


def has_terminal() -> bool:
    return os.isatty(0) and os.isatty(1)
