"""How `fix` and `verify` grow: a large repository against one a tenth of its size.

python -m benchmarks.scale [--files 20000] [OPTIONS]

The tests run in the `process` sandbox, because only there is their processor time counted as the
command's. Unlike elapsed time, that hardly depends on what else the machine does.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.real_bugs.corpus import lean_python

FIGURES = (
    "seconds",
    "processor seconds",
    "largest process MB",
    "host processor seconds",
    "host peak MB",
)
TESTS_IN_A_FILE = 20
MODULES_IN_A_PACKAGE = 100
SHARED = "def scaled(value, factor):\n    return value * factor\n"
PATCH = """\
--- a/app/shared.py
+++ b/app/shared.py
@@ -1,2 +1,2 @@
-def scaled(value, factor)
+def scaled(value, factor):
     return value * factor
"""


def module(number):
    return f"app.part{number // MODULES_IN_A_PACKAGE}.unit{number}"


def write_project(root, files):
    """Write a project with half as many tests as files. All call one function, and one fails."""
    test_files = files // 2 // TESTS_IN_A_FILE
    contents = {"app/shared.py": SHARED}
    for number in range(files - test_files - 1):
        sign = "-" if number == 0 else "+"
        contents[module(number).replace(".", "/") + ".py"] = (
            "from app.shared import scaled\n\n\n"
            f"def price(n):\n    total = scaled(n, {number + 2})\n"
            f"    return total {sign} n if n == 7 else total + n\n"
        )
    for number in range(test_files):
        contents[f"tests/test_unit{number}.py"] = f"from {module(number)} import price\n" + "".join(
            f"\n\ndef test_{n}():\n    assert price({n}) == {n * (number + 3)}\n"
            for n in range(TESTS_IN_A_FILE)
        )
    for path, text in contents.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)


def run(arguments, patch=""):
    """Return the figures of one command, in the order of FIGURES."""
    command = [sys.executable, "-m", "repairer", *arguments, "--json", "--jobs", "1"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, text=True, **pipes) as process:
        process.stdin.write(patch)
        process.stdin.close()
        result = json.load(process.stdout)
        _, _, usage = os.wait4(process.pid, 0)
    if result["stop_reason"] != "accepted":
        sys.exit(f"{result['stop_reason']}: {result['message']}")
    stop = json.loads(Path(result["record"]).read_bytes().splitlines()[-1])
    whole = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
    return result["seconds"], *whole, stop["cpu_seconds"], stop["peak_memory_mb"]


def measure(files, options):
    """Measure a repair, then the worst case for bookkeeping: no test file can be imported."""
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "project")
        write_project(root, files)
        options = ["--python", str(lean_python()), "--sandbox", "process", *options]
        options += ["--runs-dir", f"{scratch}/runs"]
        search = ["--proposer", "templates", "--min-probability", "0"]
        fixing = run(["fix", str(root), *search, *options])
        (root / "app/shared.py").write_text(SHARED.replace(":", ""))
        (root / "app/part0/unit0.py").write_text(
            "from app.shared import scaled\nprice = (3).__mul__"
        )
        return {"fix": fixing, "verify": run(["verify", "-", str(root), *options], PATCH)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=20_000)
    arguments, options = parser.parse_known_args()
    small, large = (measure(files, options) for files in (arguments.files // 10, arguments.files))
    for case in small:
        for name, low, high in zip(FIGURES, small[case], large[case], strict=True):
            print(f"{case:<7}{name:<24}{low:8.1f}{high:8.1f}{high / low:6.1f}x")


if __name__ == "__main__":
    main()
