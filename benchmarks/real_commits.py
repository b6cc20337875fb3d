"""Measures how many of a project's real commits `verify` accepts.

python -m benchmarks.real_commits CLONE=PYTHON... --out FILE [--commits N] [--sandbox NAME]

Each CLONE is a local clone, and PYTHON an interpreter that has its test dependencies. The newest
first-parent commits are verified as ranges, and a rejected one again with --update-tests. A commit
whose own suite fails under plain pytest is left out. Each result is appended to FILE, and a second
run skips what is already there.
"""

import argparse
import io
import json
import os
import subprocess
import tarfile
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import repairer
from repairer.workspace.git import run_git

Row = dict[str, Any]

_GOOD = ("accepted", "already_passing")
_TEST_TIMEOUT = 120


def verify(clone: Path, commit: str, python: str, sandbox: Any, update_tests: bool) -> Row:
    """Verify one commit against its first parent."""
    paths: list[str] = []
    with tempfile.TemporaryDirectory(prefix="real-commits-") as runs_dir:
        result = repairer.verify(
            f"{commit}^..{commit}",
            clone,
            python=python,
            sandbox=sandbox,
            runs_dir=runs_dir,
            update_tests=update_tests,
            test_timeout=_TEST_TIMEOUT,
            on_event=lambda event: paths.extend(event.get("paths", ())),
        )
    return {
        "stop": str(result.stop_reason),
        "message": result.message,
        "confidence": result.confidence,
        "critique": result.critique,
        "warnings": result.warnings,
        "set_aside": len(result.set_aside),
        "edits": [[edit.kind, edit.accepted, edit.message] for edit in result.test_edits],
        "changes_python": any(path.endswith(".py") for path in paths),
    }


def is_green(clone: Path, commit: str, python: str) -> bool:
    """Return whether plain pytest passes on the commit. This runs its code without a sandbox."""
    with tempfile.TemporaryDirectory(prefix="real-commits-") as directory:
        with tarfile.open(fileobj=io.BytesIO(run_git(clone, "archive", commit))) as archive:
            archive.extractall(directory, filter="data")
        variables = os.environ | {"PYTHONPATH": os.pathsep.join((f"{directory}/src", directory))}
        command = [python, "-m", "pytest", "-x", "-q"]
        done = subprocess.run(command, cwd=directory, env=variables, capture_output=True)
    return done.returncode == 0


def measure(clone: Path, commit: str, python: str, sandbox: str) -> Row:
    first = verify(clone, commit, python, sandbox, update_tests=False)
    is_clean = first["stop"] in _GOOD and not first["set_aside"]
    row = {"project": clone.name, "commit": commit, "as_is": first}
    row["green"] = is_clean or is_green(clone, commit, python)
    if row["green"] and first["stop"] == "rejected":
        row["updating"] = verify(clone, commit, python, sandbox, update_tests=True)
    return row


def commits_of(clone: Path) -> Iterator[str]:
    listing = run_git(clone, "rev-list", "--first-parent", "--min-parents=1", "HEAD")
    yield from listing.decode().split()


def report(rows: list[Row]) -> None:
    """Print the table, and each commit that was not accepted as it is."""
    columns = ("Commits", "Change Python", "Edit tests", "Accepted", "With --update-tests", "Red")
    totals: dict[str, Counter[str]] = {}
    for row in rows:
        first, last = row["as_is"], row.get("updating", row["as_is"])
        facts = (True, first["changes_python"], bool(first["edits"]), first["stop"] in _GOOD)
        counted = zip(columns, (*facts, last["stop"] in _GOOD), strict=False)
        found = [name for name, holds in counted if holds] if row["green"] else ["Red"]
        totals.setdefault(row["project"], Counter()).update(found)
        if row["green"] and first["stop"] not in _GOOD:
            print(f"{row['project']} {row['commit'][:7]}: {first['message']} Then: {last['stop']}")
    totals["All"] = sum(totals.values(), Counter())
    print(f"\n| Project | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for project, counts in totals.items():
        print(f"| {project} | {' | '.join(str(counts[name]) for name in columns)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("projects", nargs="+", metavar="CLONE=PYTHON")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--commits", type=int, default=20, help="green commits of each project")
    parser.add_argument("--sandbox", default="bubblewrap")
    options = parser.parse_args()
    options.out.touch()
    known = {row["commit"]: row for row in map(json.loads, options.out.read_text().splitlines())}
    rows = []
    for project in options.projects:
        directory, _, python = project.partition("=")
        clone, wanted = Path(directory).resolve(), options.commits
        for commit in commits_of(clone):
            if not wanted:
                break
            if commit not in known:
                known[commit] = measure(clone, commit, os.path.abspath(python), options.sandbox)
                with options.out.open("a") as file:
                    print(json.dumps(known[commit]), file=file)
            rows.append(known[commit])
            wanted -= known[commit]["green"]
    report(rows)


if __name__ == "__main__":
    main()
