"""How many candidates a second the search judges, against a fresh `pytest -x` for each.

python -m benchmarks.real_bugs.speed [PATTERN] [--seconds N]

It takes each package's first bug. The search runs in Docker with its record on. The fresh pytest is
a plain process with its bytecode cached, which is its best case.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.real_bugs.corpus import Bug, Task, load_bugs, prepare
from benchmarks.real_bugs.repair import run_fix
from repairer.record import events
from repairer.record.reader import RecordReader

COLUMNS = ("pytest ms", "jobs 1 ms", "ratio", "jobs 2 gain", "suite s", "baseline s", "of limit")


def pytest_seconds(task: Task, copy: Path, arguments: list[str], repeats: int) -> float:
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    times = []
    for _ in range(repeats):
        began = time.monotonic()
        command = [task.python, "-m", "pytest", "-q", *arguments]
        subprocess.run(command, cwd=copy, env=env, capture_output=True, timeout=300)
        times.append(time.monotonic() - began)
    return statistics.median(times)


def search(task: Task, scratch: Path, jobs: int, seconds: float) -> tuple[float, float]:
    """Candidates a second while searching, and the baseline's time."""
    options = ["--jobs", str(jobs), "--max-seconds", str(seconds)]
    record = Path(run_fix(task, scratch / f"jobs-{jobs}", options)["record"])
    judged: dict[int, float] = {}
    started, baseline, searching = [], 0.0, False
    for event in RecordReader(record).read():
        if isinstance(event, events.PhaseStarted):
            searching = event.phase is events.Phase.SEARCH
        elif isinstance(event, events.BaselineMeasured):
            baseline = event.seconds
        elif searching and isinstance(event, events.JudgingStarted):
            started.append(event.at)
        elif searching and isinstance(event, events.NodeJudged) and event.verdict.score:
            judged.setdefault(event.node, event.at)
    return len(judged) / (max(judged.values()) - started[0]), baseline


def measure(bug: Bug, seconds: float) -> tuple[float, ...]:
    task = prepare(bug)
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(shutil.copytree(task.path, Path(scratch, "copy"), symlinks=True))
        suite = pytest_seconds(task, copy, list(task.test_args), repeats=1)
        options = [a for a in task.test_args if a.startswith("-") or not (copy / a).exists()]
        fresh = pytest_seconds(task, copy, ["-x", *options, *bug["fail_to_pass"]], repeats=3)
        (one, baseline), (two, _) = (search(task, Path(scratch), j, seconds) for j in (1, 2))
    limit = 2 * suite + 2
    return fresh * 1000, 1000 / one, one * fresh, two / one, suite, baseline, baseline / limit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the ids that match")
    parser.add_argument("--seconds", type=float, default=10, help="of each search")
    arguments = parser.parse_args()
    firsts = {bug["package"]: bug for bug in reversed(load_bugs(arguments.pattern))}

    def show(name: str, values: tuple[float, ...]) -> None:
        print(f"{name:<16}" + "".join(f"{value:>12.2f}" for value in values), flush=True)

    print(" " * 16 + "".join(f"{name:>12}" for name in COLUMNS))
    rows = []
    for package, bug in sorted(firsts.items()):
        rows.append(measure(bug, arguments.seconds))
        show(package, rows[-1])
    show("median", tuple(map(statistics.median, zip(*rows, strict=True))))


if __name__ == "__main__":
    main()
