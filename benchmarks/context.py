"""Measures whether the model's first request shows the lines that must change. It needs no key.

python -m benchmarks.context SUITE [--only PATTERN] [--python PYTHON] [--out DIR] [--sandbox NAME]

`repairer bench --from-git CLONE --save-tasks DIR` makes a suite from a project's fix commits.
"""

import argparse
import ast
import json
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from repairer.batch.environments import environment
from repairer.bench.suite import Case, load_suite, prepare
from repairer.patch.patch import Files, Hunk, Patch
from repairer.python.source import FunctionNode, Source, load_source, span
from repairer.record.runs import PROMPT_NAME

_CHARS_PER_TOKEN = 3  # Claude's own count needs the API. Code runs at three to four.
_LISTING = re.compile(r'^<(data-\w+) of="([^"\n]*)">\n(@@ .*?)\n</\1>$', re.M | re.DOTALL)
_JUMP = re.compile(r"@@ line (\d+) @@")


def first_prompt(case: Case, python: Path, runs_dir: Path, sandbox: str) -> str:
    command = [sys.executable, "-m", "repairer", "fix", str(case.tree), "--dry-run", "--json"]
    command += ["--python", str(python), "--runs-dir", str(runs_dir), "--sandbox", sandbox]
    command += [f"--target={target}" for target in case.task.targets]
    finished = subprocess.run([*command, "--", *case.task.test_args], capture_output=True)
    result = json.loads(finished.stdout)
    if result["stop_reason"] != "dry_run":
        raise SystemExit(f"{case.task.id}: {result['message']}")
    return Path(result["record"]).with_name(PROMPT_NAME).read_text()


def shown_hunks(files: Files, fix: Patch, prompt: str) -> list[bool]:
    """Return, for each hunk of the fix that changes Python code, whether the prompt shows it.

    It must show every line of code that the hunk replaces, or a line next to an insertion.
    """
    listed = set(_listed_lines(prompt))
    shown = []
    for path, hunk in fix.hunks:
        if not path.endswith(".py"):
            continue
        source = load_source(files.get(path, b""))
        if places := _code_lines(source, hunk):
            found = ((path, n, source.lines[n - 1].rstrip()) in listed for n in places)
            shown.append(all(found) if hunk.removed else any(found))
    return shown


def _listed_lines(prompt: str) -> Iterator[tuple[str, int, str]]:
    """Yield the path, number and text of each line that the prompt shows.

    The prompt's text is parsed here, so that the measurement does not rely on the code that wrote
    it.
    """
    for _, path, listing in _LISTING.findall(prompt):
        number = 0
        for line in listing.split("\n"):
            if jump := _JUMP.fullmatch(line):
                number = int(jump[1])
            else:
                yield path, number, line.rstrip()
                number += 1


def _code_lines(source: Source, hunk: Hunk) -> list[int]:
    """Return the lines of code that the hunk replaces, or the nearest ones to an insertion."""
    owners = ast.Module | ast.ClassDef | FunctionNode
    nodes = (n for n in ast.walk(source.tree or ast.Pass()) if isinstance(n, owners))
    docstrings = {line for n in nodes if ast.get_docstring(n) for line in span(n.body[0])}
    code = [
        number
        for number, text in enumerate(source.lines, 1)
        if text.strip() and not text.lstrip().startswith("#") and number not in docstrings
    ]
    if hunk.removed:
        return [number for number in code if hunk.start < number <= hunk.stop]
    if {hunk.start, hunk.start + 1} <= docstrings:
        return []
    return [n for n in code if n <= hunk.start][-1:] + [n for n in code if n > hunk.start][:1]


def _size(chars: float) -> str:
    return f"{chars:,.0f} characters, about {chars / _CHARS_PER_TOKEN:,.0f} tokens"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path)
    parser.add_argument("--only", default="", help="only the ids that match")
    parser.add_argument("--python", type=Path, help="in place of one with each task's `requires`")
    parser.add_argument("--out", type=Path, help="where to keep the runs, with their prompts")
    parser.add_argument("--sandbox", default="bubblewrap")
    arguments = parser.parse_args()
    out = arguments.out or Path(tempfile.mkdtemp(prefix="context-"))

    sizes = []
    complete = 0
    for case in map(prepare, load_suite(arguments.suite, arguments.only).tasks):
        python = arguments.python or environment(case.task.requires)
        prompt = first_prompt(case, python, out, arguments.sandbox)
        shown = shown_hunks(case.files, case.reference, prompt)
        complete += bool(shown) and all(shown)
        sizes.append(len(prompt))
        print(
            f"{case.task.id:<62} {sum(shown)} of {len(shown)} hunks {len(prompt):>7,}", flush=True
        )
    if not sizes:
        parser.error(f"no task's id matches {arguments.only}")
    print(f"Every place that the maintainers changed: {complete} of {len(sizes)}")
    print(f"Median: {_size(statistics.median(sizes))}")
    print(f"Largest: {_size(max(sizes))}")
    print(f"The prompts are in {out}")


if __name__ == "__main__":
    main()
