"""The real-bug suite on disk, and `repairer fix` on one of its bugs."""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from repairer.batch.environments import environment
from repairer.bench.suite import Case, load_suite, prepare

SUITE = Path(__file__).parents[2] / "tasks/real-bugs.toml"


def load_cases(pattern: str = "") -> Iterator[Case]:
    return map(prepare, load_suite(SUITE, pattern).tasks)


def python_of(case: Case) -> Path:
    return environment(case.task.requires)


def lean_python() -> Path:
    """Return the interpreter of an environment that has only pytest."""
    return environment(["pytest==9.2.0"])


def run_fix(case: Case, runs_dir: Path, options: list[str]) -> dict[str, Any]:
    """Run `repairer fix` with templates on the case, and return its result object."""
    command = [sys.executable, "-m", "repairer", "fix", str(case.tree), "--json"]
    command += ["--python", str(python_of(case)), "--runs-dir", str(runs_dir)]
    command += ["--proposer", "templates", "--sandbox", "docker", "--max-seconds", "60", *options]
    finished = subprocess.run([*command, "--", *case.task.test_args], capture_output=True)
    return dict(json.loads(finished.stdout))
