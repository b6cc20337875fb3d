"""Builds repair tasks from the small fix commits of local clones."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from benchmarks.textbook.run import bugs
from repairer.bench.fix_commits import FixCommit, fix_commits, read_fix
from repairer.bench.suite import BenchTask, BugEdit, Case, prepare
from repairer.guard.files import PYTHON_TEST
from repairer.stops import Stop

FIX_LINES = range(1, 4)  # Templates seldom reach a larger fix.
TEXTBOOK = "textbook"  # Their ids start with this.

_MAX_MISSES = 3  # Commits in a row that give no task. The environment then seldom suits the rest.
_MAX_TEST_SECONDS = 3  # Of processor time, so that a busy machine finds the same tasks.
_MAX_TARGETS = 20  # With more failing tests, the commit is seldom a bug fix.
_PYTEST_OPTIONS = ("-o", "addopts=", "-o", "filterwarnings=")
_FAILED = re.compile(r"^FAILED (.+?)(?: - .*)?$", re.MULTILINE)
_PASSED = re.compile(r"^PASSED (.+)$", re.MULTILINE)
_NOT_A_FIX = re.compile(r"\b(bump|release|version|typo|renam|deprecat)", re.IGNORECASE)


class _Results(NamedTuple):
    """The tests of one run. Both sets are empty if it failed to start, or took too long."""

    passed: frozenset[str] = frozenset()
    failed: frozenset[str] = frozenset()


def load_cases(directory: Path) -> list[Case]:
    """Return the tasks that `mine_tasks` has written to the directory."""
    return [
        Case(msgspec.json.decode(file.read_bytes(), type=BenchTask), file.parent)
        for file in sorted(directory.glob("*/task.json"))
    ]


def mine_tasks(
    clone: Path, wanted: int, python: Path, out: Path, sizes: range = FIX_LINES
) -> Iterator[BenchTask]:
    """Write the clone's newest fixes whose own tests fail before them and pass after them."""
    return TaskWriter(clone, python, out).write(fix_commits(clone, sizes), wanted)


class TaskWriter:
    """Makes tasks of one clone's fixes.

    A task has the whole suite if that is quick, and otherwise the test files that its commit
    changed.
    """

    def __init__(self, clone: Path, python: Path, out: Path) -> None:
        self._clone = clone
        self._python = python
        self._out = out
        self._tries_whole_suite = True  # Until it is too slow once, or does not run.

    def write(self, fixes: Iterable[FixCommit], wanted: int) -> Iterator[BenchTask]:
        """Write the first of these fixes whose own tests fail before them and pass after them."""
        found = misses = 0
        for fix in filter(_may_be_task, fixes):
            if found == wanted or misses == _MAX_MISSES:
                return
            if task := self._write(fix):
                yield task
            found, misses = (found + 1, 0) if task else (found, misses + 1)

    def _write(self, fix: FixCommit) -> BenchTask | None:
        _, tests = read_fix(self._clone, fix.id)
        files = [path for path, data in tests.items() if data and _is_test_module(path)]
        if not files:
            return None
        task = BenchTask(
            f"{self._clone.name}-{fix.id[:7]}",
            repo=str(self._clone),
            ref=fix.details.parents[0],
            fix_commit=fix.id,
            subject=subject_of(fix),
            changed_lines=fix.patch.size,
        )
        if (self._out / task.id).exists():
            return task
        try:
            case = prepare(task)
        except Stop:  # For example, the commit changes a submodule among the tests.
            return None
        failing = _run_tests(case.tree, {}, self._python, files).failed
        if 0 < len(failing) <= _MAX_TARGETS:
            for paths in ([], files) if self._tries_whole_suite else (files,):
                after = _run_tests(case.tree, dict(fix.after), self._python, paths)
                if (targets := failing & after.passed) and len(after.failed) <= _MAX_TARGETS:
                    self._tries_whole_suite = not paths
                    test_args = (*_PYTEST_OPTIONS, *paths)
                    task = replace(task, targets=tuple(sorted(targets)), test_args=test_args)
                    _keep(case, task, self._out)
                    return task
        shutil.rmtree(case.directory)
        return None


def subject_of(fix: FixCommit) -> str:
    return fix.details.message.partition("\n")[0]


def _may_be_task(fix: FixCommit) -> bool:
    return all(path.endswith(".py") for path in fix.after) and not _NOT_A_FIX.search(
        subject_of(fix)
    )


def _is_test_module(path: str) -> bool:
    name = Path(path).name
    return bool(PYTHON_TEST.match(name)) or name in ("test.py", "tests.py")


def _run_tests(tree: Path, changed: dict[str, bytes], python: Path, tests: list[str]) -> _Results:
    """Run the tests under bubblewrap, with the changed files."""
    with tempfile.TemporaryDirectory() as scratch:
        command = ["bwrap", "--unshare-all", "--die-with-parent", "--ro-bind", "/", "/"]
        command += ["--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp", "--clearenv"]
        command += ["--setenv", "PYTHONPATH", "/tmp/tree/src"]
        command += ["--ro-bind", tree, "/tmp/tree", "--chdir", "/tmp/tree"]
        for number, (path, data) in enumerate(changed.items()):
            Path(scratch, str(number)).write_bytes(data)
            command += ["--ro-bind", Path(scratch, str(number)), f"/tmp/tree/{path}"]
        command += ["/usr/bin/prlimit", f"--cpu={_MAX_TEST_SECONDS}", python, "-m", "pytest"]
        command += ["-q", "-rfp", "--tb=no", "--assert=plain", "-p", "no:cacheprovider"]
        try:
            run = subprocess.run(
                [*command, *_PYTEST_OPTIONS, *tests], capture_output=True, timeout=40, check=False
            )
        except subprocess.TimeoutExpired:
            return _Results()
    output = run.stdout.decode(errors="replace") if run.returncode in (0, 1) else ""
    return _Results(frozenset(_PASSED.findall(output)), frozenset(_FAILED.findall(output)))


def write_textbook_tasks(out: Path) -> None:
    """Write the textbook faults as tasks. They show what a patch is worth under thorough tests."""
    for bug in bugs():
        task = BenchTask(
            f"{TEXTBOOK}-{bug.id}",
            files={"algorithm.py": bug.faulty, "test_algorithm.py": bug.tests},
            edits=(BugEdit("algorithm.py", bug.faulty, bug.correct),),
        )
        if not (out / task.id).exists():
            _keep(prepare(task), task, out)


def _keep(case: Case, task: BenchTask, out: Path) -> None:
    shutil.move(case.directory, out / task.id)
    (out / task.id / "task.json").write_bytes(msgspec.json.encode(task))
