"""Repairs the same tasks with one worker and with two, in local processes and on Dask.

python -m benchmarks.fleet [--tasks N] [--sandbox NAME]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from repairer.batch.environments import environment
from repairer.bench.suite import load_suite, prepare

SUITE = Path(__file__).parents[1] / "tasks/small.toml"
_MAX_SECONDS = 180  # For all four batches.


def seconds_for(tasks: Path, options: list[str], deadline: float) -> float:
    command = [sys.executable, "-m", "repairer", "batch", str(tasks), "--json", *options]
    with tempfile.TemporaryDirectory() as runs:
        began = time.monotonic()
        done = subprocess.run(
            [*command, "--runs-dir", runs], capture_output=True, timeout=deadline - began
        )
        seconds = time.monotonic() - began
    if done.returncode:
        sys.exit(f"Not every task was repaired:\n{done.stderr.decode()}")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=4)
    parser.add_argument("--sandbox", default="bubblewrap")
    arguments = parser.parse_args()
    (task,) = load_suite(SUITE, only="^chunks$").tasks
    repo = prepare(task).tree
    # A count of candidates, so that the work is the same however busy the cores are.
    options = ["--proposer", "templates", "--max-candidates", "100", "--sandbox", arguments.sandbox]
    options += ["--python", str(environment(task.requires))]
    deadline = time.monotonic() + _MAX_SECONDS

    print(f"{arguments.tasks} repairs of {task.id}, {arguments.sandbox}, {os.cpu_count()} cores\n")
    print("| Executor | One worker | Two workers | Speed-up |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        tasks = Path(directory, "tasks.jsonl")
        lines = (json.dumps({"id": n, "repo": str(repo)}) for n in range(arguments.tasks))
        tasks.write_text("\n".join(lines))
        for executor, flags in {"Local processes": [], "Dask": ["--scheduler", "local"]}.items():
            try:
                one, two = (
                    seconds_for(tasks, [*options, *flags, "--workers", n], deadline) for n in "12"
                )
            except subprocess.TimeoutExpired:
                sys.exit(f"It took over {_MAX_SECONDS} s; use a quiet machine, or fewer --tasks.")
            print(f"| {executor} | {one:.1f} s | {two:.1f} s | {one / two:.2f} |", flush=True)


if __name__ == "__main__":
    main()
