"""How many candidates a second the search judges, against a fresh `pytest -x` for each.

python -m benchmarks.real_bugs.speed [PATTERN] [--seconds N]

It takes each package's first bug. The search runs in Docker with its record on. The fresh pytest is
a plain process, timed twice: on a clean copy, as a new sandbox has it, and with cached bytecode.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.real_bugs.corpus import load_cases, python_of, run_fix
from repairer.bench.cases import Case
from repairer.record import events
from repairer.record.reader import RecordReader

COLUMNS = (
    *("ours ms", "clean ms", "ratio", "cached ms", "ratio"),
    *("jobs 2 gain", "suite s", "baseline s", "of limit"),
)


def pytest_seconds(
    case: Case, copy: Path, arguments: list[str], repeats: int, cache: bool = False
) -> float:
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    env |= {} if cache else {"PYTHONDONTWRITEBYTECODE": "1"}
    times = []
    for _ in range(repeats):
        began = time.monotonic()
        command = [python_of(case), "-m", "pytest", "-q", *arguments]
        subprocess.run(command, cwd=copy, env=env, capture_output=True, timeout=300)
        times.append(time.monotonic() - began)
    return statistics.median(times)


def search(case: Case, scratch: Path, jobs: int, seconds: float) -> tuple[float, float]:
    """Candidates a second while searching, and the baseline's time."""
    options = ["--jobs", str(jobs), "--max-seconds", str(seconds)]
    record = Path(run_fix(case, scratch / f"jobs-{jobs}", options)["record"])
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


def measure(case: Case, seconds: float) -> tuple[float, ...]:
    task = case.task
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(shutil.copytree(case.tree, Path(scratch, "copy"), symlinks=True))
        suite = pytest_seconds(case, copy, list(task.test_args), repeats=1)
        options = [a for a in task.test_args if a.startswith("-") or not (copy / a).exists()]
        failing = ["-x", *options, *task.fail_to_pass]
        clean, cached = (pytest_seconds(case, copy, failing, 3, cache) for cache in (False, True))
        (one, baseline), (two, _) = (search(case, Path(scratch), j, seconds) for j in (1, 2))
    speeds = 1000 / one, 1000 * clean, one * clean, 1000 * cached, one * cached, two / one
    return *speeds, suite, baseline, baseline / (2 * suite + 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the ids that match")
    parser.add_argument("--seconds", type=float, default=10, help="of each search")
    arguments = parser.parse_args()
    firsts = {case.task.package: case for case in reversed(list(load_cases(arguments.pattern)))}

    def show(name: str, values: tuple[float, ...]) -> None:
        print(f"{name:<16}" + "".join(f"{value:>12.2f}" for value in values), flush=True)

    print(" " * 16 + "".join(f"{name:>12}" for name in COLUMNS))
    rows = []
    for package, case in sorted(firsts.items()):
        rows.append(measure(case, arguments.seconds))
        show(package, rows[-1])
    show("median", tuple(map(statistics.median, zip(*rows, strict=True))))


if __name__ == "__main__":
    main()
