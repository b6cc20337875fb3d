"""Runs `repairer fix`, with templates only, on textbook algorithms with a one-line fault.

python -m benchmarks.textbook.run [--max-seconds N] [--sandbox NAME] [NAME ...]
"""

import argparse
import ast
import json
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.real_bugs.corpus import lean_python

TESTS = """\
import pytest

from algorithm import {name}

CASES = {cases!r}


@pytest.mark.parametrize("arguments, expected", CASES)
def test_{name}(arguments, expected):
    assert {name}(*arguments) == expected
"""


@dataclass(frozen=True)
class Bug:
    id: str
    correct: str
    faulty: str
    tests: str

    def write(self, directory: Path) -> None:
        (directory / "algorithm.py").write_text(self.faulty)
        (directory / "test_algorithm.py").write_text(self.tests)


def bugs() -> Iterator[Bug]:
    algorithms = tomllib.loads(Path(__file__).with_name("algorithms.toml").read_text())
    for name, algorithm in algorithms.items():
        code = algorithm["code"]
        defined: dict = {}
        exec(code, defined)
        calls = [f"({call},)" for call in algorithm["calls"]]
        cases = [(ast.literal_eval(c), defined[name](*ast.literal_eval(c))) for c in calls]
        for number, (old, new) in enumerate(algorithm["faults"], 1):
            assert code.count(old) == 1, f"{name}: {old!r} must occur exactly once"
            tests = TESTS.format(name=name, cases=cases)
            yield Bug(f"{name}-{number}", code, code.replace(old, new), tests)


def repair(bug: Bug, options: list[str]) -> tuple[str, dict]:
    """Repair the bug, and return the outcome and the result object.

    The outcome is `equal` if the code matches the original, and otherwise the stop reason.
    """
    with tempfile.TemporaryDirectory() as scratch:
        project = Path(scratch, "project")
        project.mkdir()
        bug.write(project)
        command = [sys.executable, "-m", "repairer", "fix", project, "--json", "--apply"]
        command += ["--proposer", "templates", "--python", lean_python(), "--jobs", "1"]
        command += ["--runs-dir", Path(scratch, "runs"), *options]
        result = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)
        repaired = (project / "algorithm.py").read_text()
    result["added"] = [
        line.strip() for line in repaired.splitlines() if line not in bug.faulty.splitlines()
    ]
    equal = ast.dump(ast.parse(repaired)) == ast.dump(ast.parse(bug.correct))
    return "equal" if equal else result["stop_reason"], result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only the bugs whose ids start with these")
    parser.add_argument("--max-seconds", default="60")
    parser.add_argument("--sandbox", default="docker,bubblewrap")
    given = parser.parse_args()
    outcomes: Counter[str] = Counter()
    for bug in bugs():
        if bug.id.startswith(tuple(given.names or [""])):
            options = ["--max-seconds", given.max_seconds, "--sandbox", given.sandbox]
            outcome, result = repair(bug, options)
            outcomes[outcome] += 1
            other = " ".join(result["added"]) if outcome == "accepted" else ""
            effort = f"{result['candidates']:5} candidates {result['seconds']:5.1f} s"
            print(
                f"{bug.id:20} {outcome:15} {result['confidence'] or '':4} {effort}  {other}",
                flush=True,
            )
    accepted = outcomes["equal"] + outcomes["accepted"]
    print(f"{accepted} of {outcomes.total()} accepted, {outcomes['equal']} equal to the original")


if __name__ == "__main__":
    main()
