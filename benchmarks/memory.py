"""The host's memory and the record's size after a long search that finds nothing.

python -m benchmarks.memory [--candidates 50000] [FIX_OPTIONS]
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.real_bugs.corpus import lean_python

STEP = """\
def step{n}(low, high, items):
    total, label = low * {n} + high, str(low)
    if total > high and items:
        total -= len(items) + low
    size = min(total, high) + items[0]
    return total + size + len(label)
"""
TESTS = """\
import steps

def test_total():
    assert sum(getattr(steps, f"step{{n}}")(3, 7, [2, 5]) for n in range({steps})) == 10**9

def test_first():
    assert steps.first() == 1
"""
STEPS = 40


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--candidates", default="50000")
    arguments, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "project")
        root.mkdir()
        # One node has at most 30,000 children, so an easy bug provides a second parent.
        functions = [STEP.format(n=n) for n in range(STEPS)] + ["def first():\n    return 0\n"]
        (root / "steps.py").write_text("\n\n".join(functions))
        (root / "test_steps.py").write_text(TESTS.format(steps=STEPS))
        command = [sys.executable, "-m", "repairer", "fix", root, "--json", "--proposer=templates"]
        command += ["--python", lean_python(), "--runs-dir", f"{scratch}/runs", *options]
        command += ["--max-candidates", arguments.candidates, "--max-seconds", "7200"]
        command += ["--min-probability", "0"]  # Or the search would stop long before.
        result = json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)
        record = Path(result["record"]).read_bytes()
    peak, candidates = json.loads(record.splitlines()[-1])["peak_memory_mb"], result["candidates"]
    print(f"{result['stop_reason']} after {candidates:,} candidates in {result['seconds']:.0f} s")
    print(f"host peak {peak:.0f} MB; record {len(record) / candidates:.0f} bytes a candidate")


if __name__ == "__main__":
    main()
