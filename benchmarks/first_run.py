"""Runs a bare `repairer fix` in a fresh clone of each project, with no key and no environment.

python -m benchmarks.first_run CLONE[=COMMIT]... [--out DIR] [--workers N] [-- FIX_OPTIONS]

Each CLONE is a local git repository whose tests were broken by COMMIT. Without COMMIT, the hash is
read from the key `broken_by` of the file CLONE.json.
"""

import argparse
import ast
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Any

# Keys, repairer's settings, and whatever makes a Python environment active.
_WITHHELD_PREFIXES = ("ANTHROPIC_", "OPENAI_", "REPAIRER_", "VIRTUAL_ENV", "CONDA_", "PYTHONPATH")


class Match(StrEnum):
    """How a patch compares with the revert of the breaking commit."""

    EXACT = "exact"
    SAME_AST = "same AST"
    PART = "part"
    OTHER = "other"
    NO_PATCH = "no patch"


class Blame(StrEnum):
    """Whether the result's `broken_by` is the breaking commit."""

    RIGHT = "right"
    WRONG = "wrong"
    NOT_GIVEN = "not given"


@dataclass(frozen=True)
class Project:
    path: Path
    breaking_commit: str


@dataclass(frozen=True)
class Row:
    project: str
    stop_reason: str
    confidence: str | None
    seconds: float
    broken_by: Blame
    patch: Match
    message: str


def git(repo: Path, *arguments: str | Path) -> bytes:
    return subprocess.run(["git", "-C", repo, *arguments], capture_output=True, check=True).stdout


def read_project(argument: str) -> Project:
    """Parse CLONE[=COMMIT], and check that the clone has that commit."""
    directory, _, commit = argument.partition("=")
    path = Path(directory).resolve()
    try:
        commit = commit or json.loads(Path(f"{path}.json").read_bytes())["broken_by"]
        full_hash = git(path, "rev-parse", "--verify", f"{commit}^{{commit}}")
    except (OSError, ValueError, KeyError) as error:
        message = f"cannot read broken_by from {path}.json; write {directory}=COMMIT"
        raise argparse.ArgumentTypeError(message) from error
    except subprocess.CalledProcessError as error:
        message = f"{directory} is not a git repository with the commit {commit}"
        raise argparse.ArgumentTypeError(message) from error
    return Project(path, full_hash.decode().strip())


def bare_environment() -> dict[str, str]:
    """Return this process's variables without keys, settings or an active environment."""
    active = [os.environ.get(name) for name in ("VIRTUAL_ENV", "CONDA_PREFIX")]
    active_bins = {Path(prefix, "bin") for prefix in active if prefix}
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(_WITHHELD_PREFIXES)
    }
    search_path = [
        directory for directory in os.get_exec_path() if Path(directory) not in active_bins
    ]
    environment["PATH"] = os.pathsep.join(search_path)
    return environment


def run_fix(command: list[str], clone: Path, timeout_seconds: float) -> dict[str, Any]:
    """Return the result object, and keep the run's output beside the clone."""
    result_file, stderr_file = clone.with_name("result.json"), clone.with_name("stderr.txt")
    with (
        result_file.open("wb") as stdout,
        stderr_file.open("wb") as stderr,
        subprocess.Popen(
            command,
            cwd=clone,
            env=bare_environment(),
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
        ) as process,
    ):
        try:
            process.wait(timeout_seconds)
        except subprocess.TimeoutExpired:
            process.terminate()  # Not kill: repairer must remove its containers.
    try:
        return dict(json.loads(result_file.read_bytes()))
    except ValueError:
        message = f"Exit status {process.returncode}; see {stderr_file}."
        return {"stop_reason": "no_result", "message": message}


def tree_after(repo: Path, *git_command: str | Path) -> str:
    """Return the tree that a git command stages on top of HEAD."""
    git(repo, "reset", "--hard")
    git(repo, *git_command)
    return git(repo, "write-tree").decode().strip()


def line_distance(repo: Path, old: str, new: str) -> int:
    """Return the fewest added and deleted lines that turn one tree into another."""
    rows = git(repo, "diff-tree", "-r", "--minimal", "--numstat", old, new).splitlines()
    counts = [count for row in rows for count in row.split(b"\t")[:2]]
    return sum(1 if count == b"-" else int(count) for count in counts)  # "-" is a binary file.


def have_same_ast(repo: Path, old: str, new: str) -> bool:
    """Return whether two trees differ only in the layout and comments of Python files."""
    names = git(repo, "diff-tree", "-r", "--name-only", "-z", old, new).split(b"\0")[:-1]
    for path in map(os.fsdecode, names):
        if not path.endswith((".py", ".pyi")):
            return False
        try:
            before, after = (ast.parse(git(repo, "show", f"{tree}:{path}")) for tree in (old, new))
        except (SyntaxError, subprocess.CalledProcessError):  # Newer syntax, or a missing file.
            return False
        if ast.dump(before) != ast.dump(after):
            return False
    return True


def compare_with_revert(project: Project, patch_file: Path) -> Match:
    with tempfile.TemporaryDirectory(prefix="first-run-") as directory:
        repo = Path(directory)
        git(repo, "clone", project.path, ".")
        patched = tree_after(repo, "apply", "--index", patch_file)
        reverted = tree_after(repo, "revert", "--no-commit", project.breaking_commit)
        if patched == reverted:
            return Match.EXACT
        if have_same_ast(repo, patched, reverted):
            return Match.SAME_AST
        # A part of the revert leaves the rest of it to do, and nothing to take back.
        done, left = line_distance(repo, "HEAD", patched), line_distance(repo, patched, reverted)
        return Match.PART if done + left == line_distance(repo, "HEAD", reverted) else Match.OTHER


def check_blame(project: Project, broken_by: dict[str, str] | None) -> Blame:
    if not broken_by:
        return Blame.NOT_GIVEN
    return Blame.RIGHT if project.breaking_commit.startswith(broken_by["commit"]) else Blame.WRONG


def try_project(
    project: Project, out: Path, repairer: str, options: list[str], timeout_seconds: float
) -> Row:
    directory = out / project.path.name
    directory.mkdir()
    clone = directory / project.path.name
    git(directory, "clone", project.path, clone)
    command = [repairer, "fix", "--json", "--runs-dir", str(directory / "runs"), *options]
    began = time.monotonic()
    result = run_fix(command, clone, timeout_seconds)
    seconds = time.monotonic() - began

    match = Match.NO_PATCH
    if result.get("patch_file"):
        patch_file = directory / "fix.patch"
        shutil.copyfile(result["patch_file"], patch_file)
        match = compare_with_revert(project, patch_file)
    return Row(
        project=project.path.name,
        stop_reason=result["stop_reason"],
        confidence=result.get("confidence"),
        seconds=round(seconds, 1),
        broken_by=check_blame(project, result.get("broken_by")),
        patch=match,
        message=result["message"],
    )


def print_row(row: Row) -> None:
    cells = [row.project, row.stop_reason, row.confidence or "", f"{row.seconds:.0f}"]
    cells += [row.broken_by, row.patch, " ".join(row.message.split()).replace("|", r"\|")]
    print(f"| {' | '.join(cells)} |", flush=True)


def print_totals(rows: list[Row]) -> None:
    print(f"\nProjects: {len(rows)}, in {sum(row.seconds for row in rows):.0f} s of runs")
    values_by_title: dict[str, list[str]] = {
        "Stop reason": [row.stop_reason for row in rows],
        "Breaking commit": [row.broken_by for row in rows],
        "Patch": [row.patch for row in rows],
        "Patch with high confidence": [row.patch for row in rows if row.confidence == "high"],
    }
    for title, values in values_by_title.items():
        counts = [f"{count} {value}" for value, count in Counter(values).most_common()]
        print(f"{title}: {', '.join(counts) or 'none'}")


def main() -> None:
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("projects", nargs="+", type=read_project, metavar="CLONE[=COMMIT]")
    parser.add_argument("--out", type=Path, help="where to keep the runs and results.jsonl")
    parser.add_argument("--workers", type=int, default=1, help="how many to run at a time")
    parser.add_argument("--timeout", type=float, default=1800, help="seconds for each run")
    parser.add_argument(
        "--repairer",
        metavar="PATH",
        default=str(Path(sys.executable).with_name("repairer")),
        help="the program to run; by default the one beside this Python",
    )
    arguments = parser.parse_args(sys.argv[1:split])
    repairer = shutil.which(arguments.repairer)
    if repairer is None:
        parser.error(f"{arguments.repairer} is not a program; pass --repairer")
    out = (arguments.out or Path(tempfile.mkdtemp(prefix="first-run-"))).resolve()
    for name, count in Counter(project.path.name for project in arguments.projects).items():
        if count > 1:
            parser.error(f"{count} clones are named {name}; rename all but one")
        if (out / name).exists():
            parser.error(f"{out / name} exists; remove it, or choose another --out")
    out.mkdir(parents=True, exist_ok=True)

    run = partial(
        try_project,
        out=out,
        repairer=os.path.abspath(repairer),
        options=sys.argv[split + 1 :],
        timeout_seconds=arguments.timeout,
    )
    print("| Project | Stop reason | Confidence | Seconds | Breaking commit | Patch | Message |")
    print("|---|---|---|---|---|---|---|", flush=True)
    rows = []
    with ThreadPoolExecutor(arguments.workers) as pool:
        try:
            for row in pool.map(run, arguments.projects):
                rows.append(row)
                print_row(row)
                with (out / "results.jsonl").open("a") as log:
                    print(json.dumps(asdict(row)), file=log)
        except subprocess.CalledProcessError as error:
            sys.exit(f"{error}\n{error.stderr.decode(errors='replace')}")
    print_totals(rows)
    print(f"The records are in {out}")


if __name__ == "__main__":
    main()
