"""Measures how often `verify` gives `high` to maintainers' fixes, and to wrong patches.

python -m benchmarks.confidence SOURCE... --out DIR [--wrong DIR] [--python PYTHON]

A source is a suite, or a local clone whose newest fix commits are the tasks. With --wrong, the
patches in DIR/TASK_ID/*.patch are verified in place of the maintainers' fixes. The tasks and the
results are kept in --out, and a second run skips what is already there.
"""

import argparse
import json
import logging
import statistics
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import repairer
from benchmarks.training.tasks import load_cases, mine_tasks
from repairer.batch.environments import environment
from repairer.bench.report import estimate_rate
from repairer.bench.suite import Case, load_suite, prepare
from repairer.verification.assessment import assessor

Row = dict[str, Any]

_FIX_LINES = range(1, 31)
_ALLOWED_SECONDS = 2


class AssessmentTimer(logging.Handler):
    """Adds up the times that the assessor logs."""

    seconds = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        self.seconds += getattr(record, "seconds", 0.0)


def verify(case: Case, patch: Path, python: Path, sandbox: str) -> Row:
    """Verify the patch, and return its confidence, its evidence and the times."""
    events: dict[str, dict[str, Any]] = {}
    timer, log = AssessmentTimer(), logging.getLogger(assessor.__name__)
    log.setLevel(logging.DEBUG)
    log.handlers = [timer]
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
        "evidence": [[item.effect.value, item.kind.value, item.text] for item in result.evidence],
        "seconds": round(timer.seconds, 2),
        "suite_seconds": baseline["seconds"],
    }


def cases_of(source: Path, fixes: int, python: Path | None, out: Path) -> Iterator[Case]:
    """Yield the tasks of a suite, or a clone's newest fixes whose own tests show the bug."""
    if source.is_file():
        yield from map(prepare, load_suite(source).tasks)
        return
    if python is None:
        raise SystemExit(f"The clone {source} needs --python, with its tests' dependencies.")
    mined = out / source.resolve().name
    if not (done := mined / "done").exists():
        mined.mkdir(exist_ok=True)
        list(mine_tasks(source.resolve(), fixes, python.absolute(), mined, _FIX_LINES))
        done.touch()
    yield from load_cases(mined)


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
    parser.add_argument("--out", type=Path, required=True, help="for the tasks and the results")
    parser.add_argument("--wrong", type=Path, help="a directory of wrong patches for each task")
    parser.add_argument("--fixes", type=int, default=4, help="how many to take from each clone")
    parser.add_argument("--python", type=Path, help="in place of one with each task's `requires`")
    parser.add_argument("--sandbox", default="bubblewrap")
    arguments = parser.parse_args()
    out, wrong = arguments.out.absolute(), arguments.wrong

    out.mkdir(parents=True, exist_ok=True)
    results = out / ("wrong.jsonl" if wrong else "right.jsonl")
    results.touch()
    rows = map(json.loads, results.read_text().splitlines())
    row_by_key = {(row["task"], row["patch"]): row for row in rows}
    for source in arguments.sources:
        for case in cases_of(source, arguments.fixes, arguments.python, out):
            task = case.task
            for patch in (
                sorted(wrong.glob(f"{task.id}/*.patch")) if wrong else [case.reference_file]
            ):
                if (key := (task.id, patch.stem)) not in row_by_key:
                    python = arguments.python or environment(task.requires)
                    row_by_key[key] = verify(case, patch, python, arguments.sandbox)
                    with results.open("a") as file:
                        print(json.dumps(row_by_key[key]), file=file)
                print(*key, row_by_key[key]["outcome"], flush=True)
    print(*summary(list(row_by_key.values())), sep="\n")


if __name__ == "__main__":
    main()
