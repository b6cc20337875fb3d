"""Retrains the templates' weights from local clones, and measures them on other clones.

python -m benchmarks.training STEP WORK_DIR [CLONE...] [--python PATH]

Run the steps in the order that --help lists. Each keeps its results in WORK_DIR, and can be
restarted. --python names an environment with pytest and the projects' dependencies.
"""

import argparse
import json
import sys
from pathlib import Path

import msgspec

from benchmarks.training import figures
from benchmarks.training.edits import MinedFix, fit_edits, mine_fixes
from benchmarks.training.patches import Labels, fit_patches, labelled_search
from benchmarks.training.searches import load_runs, search
from benchmarks.training.tasks import load_cases, mine_tasks, write_textbook_tasks
from repairer.propose.templates.learned import WEIGHTS_FILE

_FIXES_PER_PROJECT = 25
_TASKS_PER_PROJECT = 4
_SMALLEST_EDIT_WEIGHT = 0.1  # Smaller ones change no order, and would triple the file.


def mine(given: argparse.Namespace) -> None:
    """Find small fixes in the clones, and make tasks of those that come with a test."""
    for folder in ("fixes", "tasks"):
        (given.work / folder).mkdir(parents=True, exist_ok=True)
    for clone in given.clones:
        file = given.work / "fixes" / f"{clone.name}.json"
        if not file.exists():
            tasks = list(mine_tasks(clone, _TASKS_PER_PROJECT, given.python, given.work / "tasks"))
            fixes = list(mine_fixes(clone, _FIXES_PER_PROJECT))
            file.write_bytes(msgspec.json.encode(fixes))
            print(f"{clone.name}: {len(fixes)} fixes, {len(tasks)} tasks", flush=True)
    if given.textbook:
        write_textbook_tasks(given.work / "tasks")


def fit_edit_weights(given: argparse.Namespace) -> None:
    """Write the weights that order the edits."""
    weights = fit_edits(_mined_fixes(given.work))
    _save("edit", {name: w for name, w in weights.items() if abs(w) >= _SMALLEST_EDIT_WEIGHT})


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
    """Print how many of the offered patches are right, and how the real fixes rank."""
    labels = Labels()
    runs = list(load_runs(load_cases(given.work / "tasks"), given.work / given.runs))
    lines = [*figures.of_runs(runs, labels), *figures.of_order(_mined_fixes(given.work))]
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
    parser.add_argument("--textbook", action="store_true", help="add the textbook faults as tasks")
    parser.add_argument("--repairer", type=Path, default=Path(sys.executable).with_name("repairer"))
    parser.add_argument("--runs", default="runs", help="the folder in WORK_DIR for the searches")
    given = parser.parse_args(arguments[:split])
    given.options = arguments[split + 1 :]
    _STEPS[given.step](given)


if __name__ == "__main__":
    main(sys.argv[1:])
