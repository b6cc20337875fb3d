"""Runs `repairer fix` with no key on tasks, and keeps each run's record."""

import json
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from repairer.bench.suite import Case
from repairer.record.log import load_state
from repairer.record.state import RunState

_RESULT_NAME = "result.json"


def search(case: Case, repairer: Path, python: Path, out: Path, options: Sequence[str]) -> dict:
    """Return the result of a search on the task. One that is in `out` already is not run again."""
    file = out / case.task.id / _RESULT_NAME
    if not file.exists():
        command = [repairer, "fix", case.tree, "--json", "--proposer", "templates", "--jobs", "1"]
        command += ["--sandbox", "bubblewrap", "--python", python, "--runs-dir", file.parent]
        command += [f"--target={target}" for target in case.task.targets]
        command += [*options, "--", *case.task.test_args]
        output = subprocess.run(command, capture_output=True, check=False).stdout
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(json.loads(output)))
    return json.loads(file.read_text())


def load_runs(cases: Sequence[Case], out: Path) -> Iterator[tuple[Case, RunState]]:
    """Yield each task that has a finished search in `out`, with that run's state."""
    for case in cases:
        file = out / case.task.id / _RESULT_NAME
        if file.exists() and (record := json.loads(file.read_text())["record"]):
            yield case, load_state(Path(record))
