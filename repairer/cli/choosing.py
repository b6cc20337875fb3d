"""The run that a command means. All projects share one runs folder, so the newest can mislead."""

from collections.abc import Sequence
from pathlib import Path

from repairer.cli.output import say
from repairer.record.reader import RECORD_NAME
from repairer.record.runs import PATCH_NAME, RunSummary, find_record, list_runs
from repairer.stops import bad_input


def chosen_record(run: str | None, runs_dir: Path) -> Path:
    """Says so if the newest run is another project's, and this project has one too."""
    runs = list_runs(runs_dir) if run is None else []
    return _newest_record(runs) if runs else find_record(run, runs_dir)


def record_to_apply(run: str | None, runs_dir: Path) -> Path:
    """Where the newest run has no patch, the error names this project's last one."""
    runs = list_runs(runs_dir) if run is None else []
    if runs and not _has_patch(runs[0]) and (own := _first_here(list(filter(_has_patch, runs)))):
        raise bad_input(
            f"The newest run ({runs[0].outcome}) has no verified patch; "
            f"apply this folder's last one with `repairer apply {own.directory.name}`."
        )
    return _newest_record(runs) if runs else find_record(run, runs_dir)


def _newest_record(runs: Sequence[RunSummary]) -> Path:
    if own := _passed_over(runs):
        warning = (
            f"The newest run is of {_project(runs[0])}; this folder's is {own.directory.name}."
        )
        say(warning, "doubt", err=True)
    return (runs[0].directory / RECORD_NAME).resolve()


def _passed_over(runs: Sequence[RunSummary]) -> RunSummary | None:
    project, here = _project(runs[0]), _working_dir()
    if not project or not here or here.is_relative_to(project) or project.is_relative_to(here):
        return None
    return _first_here(runs)


def _first_here(runs: Sequence[RunSummary]) -> RunSummary | None:
    here = _working_dir()
    return next((r for r in runs if here and (p := _project(r)) and here.is_relative_to(p)), None)


def _project(run: RunSummary) -> Path | None:
    return Path(run.started.path) if run.started else None


def _has_patch(run: RunSummary) -> bool:
    return (run.directory / PATCH_NAME).exists()  # A failed publishing's result names none.


def _working_dir() -> Path | None:
    try:
        return Path.cwd()
    except OSError:  # It was deleted.
        return None
