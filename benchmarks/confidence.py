"""Measures how often `verify` gives `high` to maintainers' fixes, and to wrong patches.

python -m benchmarks.confidence SOURCE... --out FILE [--wrong DIR] [--python PYTHON] [-- ARGS]

A source is a suite, or a local clone whose newest fix commits are the tasks. With --wrong, the
patches in DIR/TASK_ID/*.patch are verified in place of the maintainers' fixes. Each result is
appended to FILE, and a second run skips what is already there.
"""

import argparse
import json
import statistics
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import repairer
from repairer.batch.environments import environment
from repairer.bench.report import estimate_rate
from repairer.bench.suite import BenchTask, Case, load_suite, prepare, suite_from_git

Row = dict[str, Any]

_FIX_LINES = range(1, 31)
_COMMITS_TRIED_PER_FIX = 3  # Many commits fix no test, or need other dependencies.
_ALLOWED_SECONDS = 2


def verify(case: Case, patch: Path, python: Path, sandbox: str) -> Row:
    """Verify the patch, and return its confidence, its evidence and the times."""
    events: dict[str, dict[str, Any]] = {}
    with tempfile.TemporaryDirectory(prefix="confidence-") as runs_dir:
        result = repairer.verify(
            patch,
            case.tree,
            python=python,
            sandbox=sandbox,
            runs_dir=runs_dir,
            target=case.task.targets,
            test_args=case.task.test_args,
            on_event=lambda event: events.update({event["event"]: event}),
        )
    row: Row = {"task": case.task.id, "patch": patch.stem, "outcome": str(result.stop_reason)}
    if not result.confidence:
        return row | {"message": result.message}
    baseline = events["baseline_measured"]
    return row | {
        "outcome": result.confidence if baseline["targets"] else "no_target",
        "evidence": [[item.effect, item.kind, item.text] for item in result.evidence],
        # Only the assessment comes between the final verification and the acceptance.
        "seconds": round(events["node_accepted"]["at"] - events["node_judged"]["at"], 2),
        "suite_seconds": baseline["seconds"],
    }


def tasks_of(source: Path, fixes: int, test_args: tuple[str, ...]) -> list[BenchTask]:
    if source.is_file():
        return load_suite(source).tasks
    commits = fixes * _COMMITS_TRIED_PER_FIX
    return suite_from_git(source.resolve(), _FIX_LINES, commits, test_args=test_args).tasks


def patches_of(task: BenchTask, wrong: Path | None) -> Iterator[Path]:
    yield from (
        sorted((wrong / task.id).glob("*.patch")) if wrong else [prepare(task).reference_file]
    )


def is_assessed(row: Row) -> bool:
    return row["outcome"] in ("high", "low")


def summary(rows: list[Row]) -> Iterator[str]:
    """Yield the share of `high` among the accepted patches, the reasons for `low` and the times."""
    yield f"Outcomes: {dict(Counter(row['outcome'] for row in rows).most_common())}"
    if not (assessed := list(filter(is_assessed, rows))):
        return
    high = [row["outcome"] == "high" for row in assessed]
    rate = estimate_rate(high)
    yield f"High: {sum(high)} of {len(high)} (95% interval {rate.low:.0%} to {rate.high:.0%})"
    evidence = (item for row in assessed for item in row["evidence"])
    against = Counter(kind for effect, kind, _ in evidence if effect == "against")
    yield f"Evidence against: {dict(against.most_common())}"
    seconds = [row["seconds"] for row in assessed]
    quick = sum(row["seconds"] <= max(_ALLOWED_SECONDS, row["suite_seconds"]) for row in assessed)
    yield (
        f"Assessment: median {statistics.median(seconds):.1f} s, longest {max(seconds):.1f} s; "
        f"{quick} took at most {_ALLOWED_SECONDS} s or one run of the suite"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, required=True, help="the results, as JSON Lines")
    parser.add_argument("--wrong", type=Path, help="a directory of wrong patches for each task")
    parser.add_argument("--fixes", type=int, default=5, help="how many to assess from each clone")
    parser.add_argument("--python", type=Path, help="in place of one with each task's `requires`")
    parser.add_argument("--sandbox", default="bubblewrap")
    words = [*sys.argv[1:], "--"]
    arguments = parser.parse_args(words[: words.index("--")])
    test_args = tuple(words[words.index("--") + 1 : -1])

    arguments.out.touch()
    rows = map(json.loads, arguments.out.read_text().splitlines())
    row_by_key = {(row["task"], row["patch"]): row for row in rows}
    for source in arguments.sources:
        assessed = 0
        for task in tasks_of(source, arguments.fixes, test_args):
            if assessed == arguments.fixes and source.is_dir() and not arguments.wrong:
                break
            for patch in patches_of(task, arguments.wrong):
                if (key := (task.id, patch.stem)) not in row_by_key:
                    python = arguments.python or environment(task.requires)
                    row_by_key[key] = verify(prepare(task), patch, python, arguments.sandbox)
                    with arguments.out.open("a") as file:
                        print(json.dumps(row_by_key[key]), file=file)
                print(*key, row_by_key[key]["outcome"], flush=True)
                assessed += is_assessed(row_by_key[key])
    print(*summary(list(row_by_key.values())), sep="\n")


if __name__ == "__main__":
    main()
