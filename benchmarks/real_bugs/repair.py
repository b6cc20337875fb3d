"""Runs the template-based search on the real bugs, and keeps the results for review.

python -m benchmarks.real_bugs.repair [PATTERN] [--out DIR] [-- FIX_OPTIONS]
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from benchmarks.real_bugs.corpus import load_cases, run_fix
from repairer.patch.apply import read_patch


def main() -> None:
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the ids that match")
    parser.add_argument("--out", type=Path, help="where to keep the runs and results.jsonl")
    arguments = parser.parse_args(sys.argv[1:split])
    out = arguments.out or Path(tempfile.mkdtemp(prefix="real-bugs-"))
    out.mkdir(parents=True, exist_ok=True)

    results = []
    for case in load_cases(arguments.pattern):
        result = run_fix(case, out / "runs", sys.argv[split + 1 :])
        patch = result["patch_file"] and Path(result["patch_file"]).read_bytes()
        equal = bool(patch) and case.equals_reference(read_patch(patch, case.files))
        results.append({"id": case.task.id, "equal": equal, **result})
        with (out / "results.jsonl").open("a") as log:
            print(json.dumps(results[-1]), file=log)
        outcome = f"{result['stop_reason']} {result['confidence'] or ''} {'equal' if equal else ''}"
        effort = f"{result['candidates']:>6} {result['seconds']:>4.0f} s"
        print(f"{case.task.id:<62} {outcome:<22} {effort}", flush=True)
    accepted = sum(result["stop_reason"] == "accepted" for result in results)
    equal_count = sum(result["equal"] for result in results)
    print(f"{accepted} of {len(results)} accepted, {equal_count} equal; the records are in {out}")


if __name__ == "__main__":
    main()
