"""The command line in this process, for commands that start no sandbox. A start costs more."""

import os
import signal
import sys
from contextlib import chdir
from unittest.mock import patch

import click
from click.testing import CliRunner

from repairer.cli.main import main
from repairer.system import ENDING_SIGNALS
from tests.support.command import Finished


def inline(repairer, *arguments, cwd=".", env=None):
    variables = dict.fromkeys(os.environ) | repairer.env | (env or {})
    handlers = {number: signal.getsignal(number) for number in ENDING_SIGNALS}
    try:
        with chdir(cwd), patch.object(sys, "argv", ["repairer", *map(str, arguments)]):
            done = CliRunner().invoke(click.command(main), env=variables, catch_exceptions=False)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    return Finished(done.exit_code, done.stdout, done.stderr)
