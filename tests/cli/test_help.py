import re
import runpy
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from repairer.cli.main import cli

DOCS = Path(__file__).parents[2] / "docs"


def test_the_page_of_options_is_in_step_with_the_parser():
    maker = runpy.run_path(str(DOCS / "make_options.py"))
    tables = maker["PAGE"].read_text(encoding="utf-8").partition(maker["MARK"])[2]
    assert tables == maker["reference"](), "Run: python docs/make_options.py"


def test_help_has_a_heading_for_each_kind_of_option_that_the_command_takes():
    fix, doctor = (CliRunner().invoke(cli, [name, "--help"]).output for name in ("fix", "doctor"))
    assert "The sandbox:\n  --sandbox LIST" in fix and "The model:\n  --model ID" in fix
    assert "The sandbox:" in doctor and "The model:" not in doctor


def listed_options(*arguments):
    output = CliRunner().invoke(cli, arguments, catch_exceptions=False).output
    return set(re.findall(r"^  (?:-h, )?(--[\w-]+)", output, re.MULTILINE))


@pytest.mark.parametrize("command", ["fix", "verify"])
def test_help_lists_at_most_twenty_options_and_help_all_lists_every_one(command):
    short, everything = listed_options(command, "--help"), listed_options(command, "--help-all")
    assert {"--apply", "--help-all"} <= short < everything
    assert len(short) <= 20
    options = [p for p in cli.commands[command].params if isinstance(p, click.Option)]
    assert everything == {o.opts[0] for o in options if not o.hidden} | {"--help", "--help-all"}


def test_publish_lists_all_its_options_at_once():
    assert listed_options("publish", "--help") == listed_options("publish", "--help-all")


def test_the_daily_commands_come_first_and_none_is_left_out():
    output = CliRunner().invoke(cli, ["--help"]).output.partition("Daily commands:")[2]
    listed = re.findall(r"^  (\w+)  ", output, re.MULTILINE)
    assert listed[:4] == ["fix", "apply", "verify", "show"]
    assert sorted(listed) == sorted(cli.commands)
