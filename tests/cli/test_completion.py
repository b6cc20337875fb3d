"""Shell completion, through the script that bash is given."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from repairer.record.log import Recorder
from tests.cli.inline import inline
from tests.record.samples import started

IN_BASH = """
eval "$(_REPAIRER_COMPLETE=bash_source repairer)"
COMP_WORDS=(repairer fix --strategy be)
COMP_CWORD=3
_repairer_completion repairer
echo "${COMPREPLY[@]}"
"""


def complete(repairer, line):
    env = {
        "_REPAIRER_COMPLETE": "bash_complete",
        "COMP_WORDS": f"repairer {line}",
        "COMP_CWORD": str(len(line.split(" "))),
    }
    return inline(repairer, env=env).stdout.split()


def test_bash_completes_with_the_script(repairer):
    env = repairer.env | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    output = subprocess.check_output(["bash", "-c", IN_BASH], env=env, text=True)
    assert output.split() == ["beam", "best-first"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("b", ["plain,batch", "plain,bench"]),
        ("fix --verbose --max-d", ["plain,--max-depth"]),
        ("fix --help-", ["plain,--help-all"]),
        ("fix --sandbox docker,b", ["plain,docker,bubblewrap"]),
        ("fix --python .ve", ["file,.ve"]),
        ("verify fix.d", ["file,fix.d"]),
        ("show --format m", ["plain,markdown"]),
    ],
)
def test_commands_options_values_and_paths_are_completed(repairer, line, expected):
    assert complete(repairer, line) == expected


def test_run_ids_are_completed(repairer):
    for name in ("2026-a", "2027-b"):
        (repairer.runs_dir / name).mkdir(parents=True)
        Recorder(repairer.runs_dir / name / "events.jsonl").close(started())
    assert complete(repairer, "apply 2026") == ["plain,2026-a"]
