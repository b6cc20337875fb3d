"""Runs `fix` with no key on old releases whose tests fail on today's dependencies or Python.

python -m benchmarks.upgrades CLONE... --python PYTHON --out DIR [-- FIX_OPTIONS]

Each clone has its release checked out, and is not changed. PYTHON has today's versions of pytest
and of the projects' dependencies. A run whose closing message advises --update-tests is followed by
one with it. Whether a patch is right is for a reader to say, so each is printed. An
interrupted measurement continues from DIR/results.jsonl.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.first_run import bare_environment


def run_fix(clone: Path, python: Path, out: Path, options: list[str]) -> dict[str, Any]:
    command = [sys.executable, "-m", "repairer", "fix", str(clone), "--json"]
    command += ["--python", str(python), "--runs-dir", str(out / "runs"), *options]
    done = subprocess.run(command, env=bare_environment(), capture_output=True, text=True)
    return {"project": clone.name, **json.loads(done.stdout)}


def measure(clone: Path, python: Path, out: Path, options: list[str]) -> dict[str, Any]:
    result = run_fix(clone, python, out, options)
    if result["patch_file"] or "--update-tests" not in result["message"]:
        return result
    return run_fix(clone, python, out, ["--update-tests", *options]) | {"updates_tests": True}


def show(result: dict[str, Any]) -> None:
    option = " with --update-tests" if result.get("updates_tests") else ""
    print(f"## {result['project']}{option}: {result['stop_reason']} {result['confidence'] or ''}")
    print(Path(result["patch_file"]).read_text() if result["patch_file"] else result["message"])
    print(*result["warnings"], sep="\n", flush=True)


def main() -> None:
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clones", nargs="+", type=Path)
    parser.add_argument("--python", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args(sys.argv[1:split])
    out = arguments.out.absolute()
    out.mkdir(parents=True, exist_ok=True)
    log = out / "results.jsonl"
    stored = map(json.loads, log.read_text().splitlines() if log.exists() else ())
    result_by_project = {result["project"]: result for result in stored}

    for clone in arguments.clones:
        if clone.name not in result_by_project:
            result = measure(clone, arguments.python.absolute(), out, sys.argv[split + 1 :])
            result_by_project[clone.name] = result
            with log.open("a") as file:
                print(json.dumps(result), file=file)
        show(result_by_project[clone.name])
    accepted = sum(result["stop_reason"] == "accepted" for result in result_by_project.values())
    print(f"{accepted} of {len(result_by_project)} have a verified patch")


if __name__ == "__main__":
    main()
