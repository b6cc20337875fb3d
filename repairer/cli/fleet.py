"""The commands that work on many runs."""

import click

COMMANDS: tuple[click.Command, ...] = ()
