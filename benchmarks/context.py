"""Measures whether the model's first request shows the lines that must change. It needs no key.

python -m benchmarks.context [PATTERN] [--out DIR] [--sandbox NAME]
"""

import argparse
import difflib
import re
import statistics
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.real_bugs.corpus import load_cases, run_fix
from repairer.bench.suite import Case
from repairer.patch.patch import PatchedFiles
from repairer.python.source import Source, docstring
from repairer.record.runs import PROMPT_NAME

_CHARS_PER_TOKEN = 3  # Claude's own count needs the API. Code runs at three to four.
_LISTING = re.compile(r'^<(data-\w+) of="([^"\n]*)">\n(@@ line .*?)\n</\1>$', re.M | re.DOTALL)
_JUMP = re.compile(r"@@ line (\d+) @@")


@dataclass(frozen=True)
class Measurement:
    lines_shown: bool
    functions_shown: bool
    chars: int


def first_prompt(case: Case, runs_dir: Path, sandbox: str) -> str:
    result = run_fix(case, runs_dir, ["--dry-run", "--jobs", "1", "--sandbox", sandbox])
    if result["stop_reason"] != "dry_run":
        raise SystemExit(f"{case.task.id}: {result['message']}")
    return Path(result["record"]).with_name(PROMPT_NAME).read_text()


def measure(case: Case, prompt: str) -> Measurement:
    shown = set(_listed_lines(prompt))
    to_change, whole = set(), set()
    fixed_files = PatchedFiles(case.files, case.reference)
    for revert in case.task.reverts:
        path, name = revert.file, revert.qualname
        buggy, fixed = _code(case.files[path], name), _code(fixed_files[path], name)
        to_change |= {(path, number, buggy[number]) for number in _must_change(buggy, fixed)}
        whole |= {(path, number, text) for number, text in buggy.items()}
    return Measurement(bool(to_change) and to_change <= shown, whole <= shown, len(prompt))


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


def _code(data: bytes, qualname: str) -> dict[int, str]:
    """Return a function's lines by number, without its docstring, blank lines and comments."""
    source = Source(data)
    (function,) = (each for each in source.functions if each.qualname == qualname)
    return {
        number: text
        for number in range(function.first_line, function.last_line + 1)
        if (text := source.lines[number - 1].rstrip())
        and not text.lstrip().startswith("#")
        and number not in docstring(function.node)
    }


def _must_change(buggy: dict[int, str], fixed: dict[int, str]) -> Iterator[int]:
    """Yield the lines that the maintainers changed or removed, and the neighbours of insertions."""
    numbers = list(buggy)
    matcher = difflib.SequenceMatcher(None, [*buggy.values()], [*fixed.values()], autojunk=False)
    for kind, start, stop, _, _ in matcher.get_opcodes():
        if kind == "insert":
            yield from numbers[max(start - 1, 0) : start + 1]
        elif kind != "equal":
            yield from numbers[start:stop]


def _size(chars: float) -> str:
    return f"{chars:,.0f} characters, about {chars / _CHARS_PER_TOKEN:,.0f} tokens"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the ids that match")
    parser.add_argument("--out", type=Path, help="where to keep the runs, with their prompts")
    parser.add_argument("--sandbox", default="bubblewrap")
    arguments = parser.parse_args()
    out = arguments.out or Path(tempfile.mkdtemp(prefix="context-"))

    found = []
    for case in load_cases(arguments.pattern):
        each = measure(case, first_prompt(case, out, arguments.sandbox))
        found.append(each)
        if each.functions_shown:
            outcome = "whole"
        elif each.lines_shown:
            outcome = "lines"
        else:
            outcome = "MISSED"
        print(f"{case.task.id:<62} {outcome:<6} {each.chars:>7,}", flush=True)
    if not found:
        parser.error(f"no bug's id matches {arguments.pattern}")
    print(f"Every line that must change: {sum(each.lines_shown for each in found)} of {len(found)}")
    print(f"Every faulty function whole: {sum(each.functions_shown for each in found)}")
    print(f"Median: {_size(statistics.median(each.chars for each in found))}")
    print(f"Largest: {_size(max(each.chars for each in found))}")
    print(f"The prompts are in {out}")


if __name__ == "__main__":
    main()
