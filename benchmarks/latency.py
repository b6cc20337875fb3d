"""How long a whole command takes, in plain runs of the project's suite.

python -m benchmarks.latency [--packaging CLONE] [--more-itertools CLONE] [--only REGEX]

It takes one small bug from each of eight packages of the real-bug suite. For a slow suite, it puts
a wrong token into each clone that is named. The suite's time is the median of three plain runs
between the commands, after one that compiles it. The first `verify` has to compile; the other
commands find that bytecode, and only "verify again" finds a baseline.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from pathlib import Path
from shutil import copytree
from typing import NamedTuple

from benchmarks.real_bugs.corpus import load_cases, python_of
from repairer.batch.transfer import archive, extract, snapshot_at
from repairer.bench.suite import BenchTask, Case
from repairer.patch.patch import Patch
from repairer.patch.render import render
from repairer.run.caches import CACHE_DIR
from tests.support.messages_server import MessagesServer, Received, Reply, call, say

SMALL_BUGS = (
    "bytes2human|Schema._deserialize|1.22.3-strf_date_convert|8.0.1-croniter"
    "|DotEnv.dict|3.2.2-_comparator|0.36.0-cron|4.9.0-LRUCache.set"
)
COLUMNS = ("suite s", "first verify", "verify", "verify again", "fix, model", "fix, no key")
CONTEXT_LINES = 8
ENVIRON = {
    name: value
    for name, value in os.environ.items()
    if name != "PYTHONDONTWRITEBYTECODE" and not name.startswith("ANTHROPIC_")
}


Row = list[float | None]


class SeededBug(NamedTuple):
    """A wrong token for a package with a slow suite."""

    commit: str
    path: str
    right: bytes
    wrong: bytes
    test_args: tuple[str, ...]
    requires: tuple[str, ...]


BUG_BY_SLOW_PACKAGE = {
    "packaging": SeededBug(
        "08bb047794f4e70b157dacef4538b3a6e3492743",
        "src/packaging/direct_url.py",
        b'rsplit("@"',
        b'split("@"',
        ("--ignore=tests/property", "--ignore=tests/test_version.py"),
        ("pytest==8.4.2", "pretend==1.0.9", "tomli_w==1.2.0"),
    ),
    "more-itertools": SeededBug(
        "cca32949f12d473fd823e37a5530c30d2faa1332",
        "more_itertools/more.py",
        b"len(chunk) != n",
        b"len(chunk) == n",
        (),
        ("pytest==9.2.0",),
    ),
}


def seeded_case(package: str, clone: Path, scratch: Path) -> Case:
    """Write the package's code with its bug, and the patch that fixes it."""
    bug = BUG_BY_SLOW_PACKAGE[package]
    task = BenchTask(package, package, bug.test_args, bug.requires)
    case = Case(task, scratch / package)
    with tempfile.TemporaryDirectory() as store:
        extract(archive(snapshot_at(str(clone), bug.commit, Path(store))), case.tree)
    right = case.files[bug.path]
    (case.tree / bug.path).write_bytes(right.replace(bug.right, bug.wrong))
    fix = Patch.between(case.files, {bug.path: right})
    case.reference_file.write_bytes(render(fix, case.files))
    return case


def timed(
    command: Sequence[str | Path], directory: Path, variables: Mapping[str, str]
) -> tuple[float, bytes]:
    began = time.monotonic()
    done = subprocess.run(command, cwd=directory, env=ENVIRON | variables, capture_output=True)
    return time.monotonic() - began, done.stdout


def edits_of(case: Case) -> Iterator[dict[str, str]]:
    """Yield the maintainers' fix as a model would submit it."""
    for path, data in case.reference.contents(case.files).items():
        old, new = (text.decode().splitlines(True) for text in (case.files[path], data or b""))
        for group in SequenceMatcher(None, old, new).get_grouped_opcodes(CONTEXT_LINES):
            (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = group[0], group[-1]
            before, after = "".join(old[old_start:old_end]), "".join(new[new_start:new_end])
            yield {"path": path, "old": before, "new": after}


class Project:
    """A git repository with one task's code, and the commands that are timed in it."""

    def __init__(self, case: Case, python: Path, scratch: Path, sandbox: str) -> None:
        self._case = case
        self._python = python
        self._runs = scratch / "runs"
        self._sandbox = sandbox
        self._tree = copytree(case.tree, scratch / "project", symlinks=True)
        self._plain = copytree(case.tree, scratch / "plain", symlinks=True)
        self._git("init")
        self._git("add", "--all")
        self._git(
            "-c", "user.name=bench", "-c", "user.email=bench@localhost", "commit", "-m", "Bug"
        )

    def measure(self) -> Row:
        """Return the suite's seconds, and each command's time in multiples of that."""
        self._pytest()
        plain = [self._pytest()]
        self._git("apply", self._case.reference_file)
        times = [self._repairer("verify"), self._repairer("verify")]
        with (self._tree / self._case.reference.paths[-1]).open("a") as edited:
            edited.write("# Edited again.\n")
        times.append(self._repairer("verify", keeps_baseline=True))
        self._git("checkout", ".")
        plain.append(self._pytest())
        with MessagesServer(self._answer) as server:
            times.append(self._repairer("fix", server.environ))
        times.append(self._repairer("fix"))
        suite = statistics.median([*plain, self._pytest()])
        return [suite, *(seconds and seconds / suite for seconds in times)]

    def _pytest(self) -> float:
        command = [self._python, "-m", "pytest", "-q", *self._case.task.test_args]
        # pytest itself imports `packaging`, before any setting of its own can change the path.
        seconds, output = timed(command, self._plain, {"PYTHONPATH": "src"})
        if b" passed" not in output:
            sys.exit(f"Plain pytest ran no test of {self._case.task.id}:\n{output.decode()[-500:]}")
        return seconds

    def _answer(self, request: Received) -> Reply:
        if len(request.body["messages"]) > 1:
            return say("APPROVE")
        return call("submit_edits", diagnosis="A slip.", edits=list(edits_of(self._case)))

    def _repairer(
        self, name: str, variables: Mapping[str, str] | None = None, keeps_baseline: bool = False
    ) -> float | None:
        """Return the command's seconds, or None if it accepted no patch."""
        if not keeps_baseline:
            for baseline in (self._runs / CACHE_DIR).glob("*baseline-*"):
                baseline.unlink()
        command: list[str | Path] = [sys.executable, "-m", "repairer", name, "--json"]
        command += ["--python", self._python, "--runs-dir", self._runs, "--sandbox", self._sandbox]
        if name == "fix":
            command += ["--max-seconds", "30"]
        command += ["--", *self._case.task.test_args]
        seconds, output = timed(command, self._tree, variables or {})
        return seconds if json.loads(output)["stop_reason"] == "accepted" else None

    def _git(self, *arguments: str | Path) -> None:
        subprocess.run(["git", *arguments], cwd=self._tree, check=True, capture_output=True)


def show(name: str, values: Row) -> None:
    cells = ("no patch" if value is None else f"{value:.1f}" for value in values)
    print(f"{name[:24]:<24}" + "".join(f"{cell:>14}" for cell in cells), flush=True)


def measure_all(cases: Iterable[Case], sandbox: str) -> list[Row]:
    rows = []
    for case in cases:
        with tempfile.TemporaryDirectory() as scratch:
            rows.append(Project(case, python_of(case), Path(scratch), sandbox).measure())
        show(str(case.task.package), rows[-1])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for package in BUG_BY_SLOW_PACKAGE:
        parser.add_argument(f"--{package}", type=Path, metavar="CLONE", dest=package)
    parser.add_argument("--only", default="", metavar="REGEX", help="the packages to measure")
    parser.add_argument("--sandbox", default="docker")
    arguments = parser.parse_args()
    is_wanted = re.compile(arguments.only).search

    print(" " * 24 + "".join(f"{name:>14}" for name in COLUMNS))
    quick = (case for case in load_cases(SMALL_BUGS) if is_wanted(case.task.id))
    if rows := measure_all(quick, arguments.sandbox):
        columns = [list(filter(None, column)) for column in zip(*rows, strict=True)]
        show("median", [statistics.median(column) if column else None for column in columns])
    with tempfile.TemporaryDirectory() as scratch:
        clones = {package: vars(arguments)[package] for package in BUG_BY_SLOW_PACKAGE}
        slow = (
            seeded_case(package, clone.resolve(), Path(scratch))
            for package, clone in clones.items()
            if clone and is_wanted(package)
        )
        measure_all(slow, arguments.sandbox)


if __name__ == "__main__":
    main()
