"""Retrains the templates' weights from local clones, and measures them on other clones.

python -m benchmarks.training STEP WORK_DIR [CLONE...] [--python PATH]

Run the steps in the order that --help lists. Each keeps its results in WORK_DIR, and can be
restarted. --python names an environment with pytest and the projects' dependencies.
"""

import argparse
import json
import sys
from itertools import chain
from pathlib import Path

import msgspec

from benchmarks.training import figures
from benchmarks.training.edits import MinedFix, fit_edits, mine_fix, mine_textbook, small_fixes
from benchmarks.training.patches import Labels, fit_patches, labelled_search
from benchmarks.training.searches import load_runs, search
from benchmarks.training.tasks import (
    FIX_LINES,
    TEXTBOOK,
    TaskWriter,
    load_cases,
    write_textbook_tasks,
)
from repairer.bench.fix_commits import fix_commits
from repairer.propose.templates.learned import WEIGHTS_FILE


def mine(given: argparse.Namespace) -> None:
    """Find small fixes in the clones, and make tasks of those that come with a test."""
    for folder in ("fixes", "tasks"):
        (given.work / folder).mkdir(parents=True, exist_ok=True)
    for clone in given.clones:
        file = given.work / "fixes" / f"{clone.name}.json"
        if file.exists():
            continue
        commits = small_fixes(clone, given.fixes)
        fixes = [mine_fix(clone.name, each.id, each.before, each.after) for each in commits]
        reached = [commit for commit, fix in zip(commits, fixes, strict=True) if fix.candidates]
        writer = TaskWriter(clone, given.python, given.work / "tasks")
        tasks = {
            task.id
            for task in chain(
                writer.write(fix_commits(clone, range(1, given.lines + 1)), given.tasks),
                writer.write(reached, len(reached)),
            )
        }
        file.write_bytes(msgspec.json.encode(fixes))
        print(f"{clone.name}: {len(fixes)} fixes, {len(tasks)} tasks", flush=True)
    if given.textbook:
        write_textbook_tasks(given.work / "tasks")
        file = given.work / "fixes" / f"{TEXTBOOK}.json"
        file.write_bytes(msgspec.json.encode(list(mine_textbook())))


def fit_edit_weights(given: argparse.Namespace) -> None:
    """Write the weights that order the edits, and cross-validate them."""
    fixes = _mined_fixes(given.work)
    _save("edit", fit_edits(fixes))
    print(*figures.of_order(fixes), sep="\n")


def run_searches(given: argparse.Namespace) -> None:
    """Search each task. For training, pass `-- --min-probability 0`."""
    for case in load_cases(given.work / "tasks"):
        result = search(case, given.repairer, given.python, given.work / given.runs, given.options)
        print(case.task.id, result["stop_reason"], flush=True)


def fit_patch_weights(given: argparse.Namespace) -> None:
    """Write the weights that give a passing patch its probability, and cross-validate them."""
    labels = Labels()
    runs = load_runs(load_cases(given.work / "tasks"), given.work / given.runs)
    searches = [labelled_search(case, state, labels) for case, state in runs]
    _require_labels(labels, given.work)
    _save("patch", fit_patches(searches))
    print(*figures.of_training(searches), sep="\n")


def report(given: argparse.Namespace) -> None:
    """Print how many of the offered patches are right."""
    labels = Labels()
    runs = list(load_runs(load_cases(given.work / "tasks"), given.work / given.runs))
    lines = list(figures.of_runs(runs, labels))
    _require_labels(labels, given.work)
    print(*lines, sep="\n")


def _mined_fixes(work: Path) -> list[MinedFix]:
    files = sorted(work.glob("fixes/*.json"))
    return [
        f for file in files for f in msgspec.json.decode(file.read_bytes(), type=list[MinedFix])
    ]


def _require_labels(labels: Labels, work: Path) -> None:
    if labels.missing:
        labels.write_missing(file := work / "unlabelled.txt")
        sys.exit(f"Add a label to labels.json for each of the {len(labels.missing)} in {file}.")


def _save(model: str, weights: dict[str, float]) -> None:
    stored = json.loads(WEIGHTS_FILE.read_text())
    stored[model] = {name: round(weight, 2) for name, weight in weights.items()}
    WEIGHTS_FILE.write_text(json.dumps(stored, indent=1, sort_keys=True) + "\n")


_STEPS = {
    "mine": mine,
    "fit-edits": fit_edit_weights,
    "search": run_searches,
    "fit-patches": fit_patch_weights,
    "report": report,
}


def main(arguments: list[str]) -> None:
    split = arguments.index("--") if "--" in arguments else len(arguments)
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(f"{name}: {step.__doc__}" for name, step in _STEPS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("step", choices=_STEPS)
    parser.add_argument("work", type=lambda text: Path(text).absolute())
    parser.add_argument("clones", nargs="*", type=lambda text: Path(text).resolve())
    parser.add_argument("--python", type=lambda text: Path(text).absolute(), default=sys.executable)
    parser.add_argument("--tasks", type=int, default=4, help="the newest tasks, for each project")
    parser.add_argument("--lines", type=int, default=FIX_LINES[-1], help="the most in their fixes")
    parser.add_argument(
        "--fixes",
        type=int,
        default=25,
        help="fixes for each project; those that a rule reproduces become further tasks, so "
        "pass 0 for a test split",
    )
    parser.add_argument("--textbook", action="store_true", help="add the textbook faults")
    parser.add_argument("--repairer", type=Path, default=Path(sys.executable).with_name("repairer"))
    parser.add_argument("--runs", default="runs", help="the folder in WORK_DIR for the searches")
    given = parser.parse_args(arguments[:split])
    given.options = arguments[split + 1 :]
    _STEPS[given.step](given)


if __name__ == "__main__":
    main(sys.argv[1:])
