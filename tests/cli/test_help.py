import runpy
from pathlib import Path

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
