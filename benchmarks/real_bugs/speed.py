"""How many candidates a second the search tests, against a fresh `pytest -x` for each.

python -m benchmarks.real_bugs.speed [PATTERN] [--seconds N]

It takes each package's first bug. The search runs in Docker with its record on. The fresh pytest is
timed as a plain process and in a new container, both on a copy without bytecode.
"""

import argparse
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.real_bugs.corpus import load_cases, python_of, run_fix
from repairer.bench.suite import Case
from repairer.record import events
from repairer.record.log import RecordReader
from repairer_sandboxes import docker
from repairer_sandboxes.environment import find_environment

COLUMNS = (
    "ours ms",
    "process ms",
    "ratio",
    "container ms",
    "ratio",
    "jobs 2 gain",
    "suite s",
    "baseline s",
    "of limit",
)


def pytest_seconds(case: Case, arguments: list[str], repeats: int, prefix: list[str]) -> float:
    command = [*prefix, python_of(case), "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    times = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as scratch:
            copy = shutil.copytree(case.tree, Path(scratch, "copy"), symlinks=True)
            words = [str(word).replace("{copy}", str(copy)) for word in command]
            began = time.monotonic()
            done = subprocess.run([*words, *arguments], cwd=copy, capture_output=True, timeout=300)
            times.append(time.monotonic() - began)
        assert done.returncode == 1, done.stdout + done.stderr
    return statistics.median(times)


def docker_run(case: Case) -> list[str]:
    host = find_environment(case.tree, str(python_of(case)), {})
    with docker.session() as client:
        image = docker.empty_image(client, host.links)
    mounts = [f"--volume={path}:{path}:ro" for path in host.mounts]
    places = ["--tmpfs=/tmp", "--volume={copy}:/work", "--workdir=/work"]
    return ["docker", "run", "--rm", "--network=none", *mounts, *places, image]


def search(case: Case, scratch: Path, jobs: int, seconds: float) -> tuple[float, float]:
    """Return the candidates tested per second while searching, and the baseline's seconds."""
    options = ["--jobs", str(jobs), "--max-seconds", str(seconds), "--min-probability", "0"]
    record = Path(run_fix(case, scratch / f"jobs-{jobs}", options)["record"])
    tested_at: dict[int, float] = {}
    started, baseline, searching = [], 0.0, False
    for event in RecordReader(record).read():
        if isinstance(event, events.PhaseStarted):
            searching = event.phase is events.Phase.SEARCH
        elif isinstance(event, events.BaselineMeasured):
            baseline = event.seconds
        elif searching and isinstance(event, events.JudgingStarted):
            started.append(event.at)
        elif searching and isinstance(event, events.NodeJudged) and event.validation.score:
            tested_at.setdefault(event.node, event.at)
    return len(tested_at) / (max(tested_at.values()) - started[0]), baseline


def measure(case: Case, seconds: float) -> tuple[float, ...]:
    task = case.task
    suite = pytest_seconds(case, list(task.test_args), 1, [])
    options = [word for word in task.test_args if not (case.tree / word).exists()]
    failing = ["-x", *options, *task.fail_to_pass]
    plain, in_container = (
        pytest_seconds(case, failing, 3, prefix) for prefix in ([], docker_run(case))
    )
    with tempfile.TemporaryDirectory() as scratch:
        (one, baseline), (two, _) = (search(case, Path(scratch), j, seconds) for j in (1, 2))
    speeds = (
        1000 / one,
        1000 * plain,
        one * plain,
        1000 * in_container,
        one * in_container,
        two / one,
    )
    return *speeds, suite, baseline, baseline / (2 * suite + 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the ids that match")
    parser.add_argument("--seconds", type=float, default=10, help="of each search")
    arguments = parser.parse_args()
    firsts = {case.task.package: case for case in reversed(list(load_cases(arguments.pattern)))}

    def show(name: str, values: tuple[float, ...]) -> None:
        print(f"{name:<16}" + "".join(f"{value:>13.2f}" for value in values), flush=True)

    print(" " * 16 + "".join(f"{name:>13}" for name in COLUMNS))
    rows = []
    for package, case in sorted(firsts.items()):
        rows.append(measure(case, arguments.seconds))
        show(package, rows[-1])
    show("median", tuple(map(statistics.median, zip(*rows, strict=True))))


if __name__ == "__main__":
    main()
