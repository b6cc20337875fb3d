"""Runs the keyless search on the real bugs, and counts the accepted and the equal patches.

python -m benchmarks.real_bugs.repair [PATTERN] [--out FOLDER] [-- FIX_OPTIONS]
"""

import argparse
import ast
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.real_bugs.corpus import Bug, Task, function_in, load_bugs, prepare
from repairer.patch.model import PatchedFiles
from repairer.patch.read import read_patch
from repairer.python.source import Source
from repairer.workspace.snapshot import load_snapshot


def run_fix(task: Task, runs_dir: Path, options: list[str]) -> dict[str, Any]:
    command = [sys.executable, "-m", "repairer", "fix", str(task.path), "--json"]
    command += ["--python", str(task.python), "--runs-dir", str(runs_dir)]
    command += ["--proposer", "templates", "--sandbox", "docker", "--max-seconds", "60", *options]
    finished = subprocess.run([*command, "--", *task.test_args], capture_output=True)
    return dict(json.loads(finished.stdout))


def equals_reference(bug: Bug, task: Task, patch_file: Path) -> bool:
    """Whether the patched functions are the maintainers', but for docstrings and annotations."""
    snapshot = load_snapshot(patch_file.parent)
    patched = PatchedFiles(snapshot, read_patch(patch_file.read_bytes(), snapshot))
    return all(
        _bare(patched[revert["file"]], revert["qualname"])
        == _bare((task.fixed / revert["file"]).read_bytes(), revert["qualname"])
        for revert in bug["reverts"]
    )


def _bare(data: bytes, qualname: str) -> str:
    function = function_in(Source(data), qualname).node
    for node in ast.walk(function):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            node.body, node.returns = node.body[ast.get_docstring(node) is not None :], None
        elif isinstance(node, ast.arg):
            node.annotation = None
    return ast.dump(function)


def main() -> None:
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the ids that match")
    parser.add_argument("--out", type=Path, help="where to keep the runs and results.jsonl")
    arguments = parser.parse_args(sys.argv[1:split])
    out = arguments.out or Path(tempfile.mkdtemp(prefix="real-bugs-"))
    out.mkdir(parents=True, exist_ok=True)

    results = []
    for bug in load_bugs(arguments.pattern):
        task = prepare(bug)
        result = run_fix(task, out / "runs", sys.argv[split + 1 :])
        equal = bool(result["patch_file"]) and equals_reference(
            bug, task, Path(result["patch_file"])
        )
        results.append({"id": bug["id"], "equal": equal, **result})
        with (out / "results.jsonl").open("a") as log:
            print(json.dumps(results[-1]), file=log)
        outcome = f"{result['stop_reason']} {result['confidence'] or ''} {'equal' * equal}"
        print(
            f"{bug['id']:<62} {outcome:<22} {result['candidates']:>6} {result['seconds']:>4.0f} s",
            flush=True,
        )
    accepted = sum(result["stop_reason"] == "accepted" for result in results)
    equal_count = sum(result["equal"] for result in results)
    print(f"{accepted} of {len(results)} accepted, {equal_count} equal; the records are in {out}")


if __name__ == "__main__":
    main()
