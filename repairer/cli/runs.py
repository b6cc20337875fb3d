"""The commands for stored runs: `show`, `runs`, `watch`, `lessons` and `clean`."""

import shutil
import time
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import asdict

from repairer.cli.output import has_terminal, say, say_all, say_json
from repairer.cli.progress import PrintedWarnings
from repairer.files import absolute
from repairer.propose.model.memory import Memory
from repairer.record.log import RECORD_NAME, RecordReader, damaged, is_live, load_state
from repairer.record.runs import PATCH_NAME, RunSummary, find_record, list_runs, runs_dir_of
from repairer.record.state import RunState
from repairer.report.formats import markdown, page, summary
from repairer.report.model import RunReport, build_report
from repairer.report.progress import event_line
from repairer.run.caches import remove_cached
from repairer.run.run import apply_run
from repairer.stops import bad_input
from repairer.text import count
from repairer.workspace.snapshot import remove_unused_objects
from repairer_sandboxes.building.build import remove_environments
from repairer_sandboxes.docker import remove_leftovers
from repairer_sandboxes.protocol import MB, SandboxUnavailable

_FOLLOW_SECONDS = 0.2


def chosen_record(run: str | None, runs_dir: Path) -> Path:
    """Return the record of RUN, or of the newest run.

    All projects share one runs directory, so this warns if the newest run is another project's
    and the current project has one too.
    """
    runs = list_runs(runs_dir) if run is None else []
    return _newest_record(runs) if runs else find_record(run, runs_dir)


def record_to_apply(run: str | None, runs_dir: Path) -> Path:
    """Return the record as `chosen_record` does.

    If the newest run has no patch, raises Stop and names this project's last one that has.
    """
    runs = list_runs(runs_dir) if run is None else []
    own = _first_here([each for each in runs if _has_patch(each)])
    if own and not _has_patch(runs[0]):
        raise bad_input(
            f"The newest run ({runs[0].outcome}) has no verified patch; "
            f"apply this directory's last one with `repairer apply {own.directory.name}`."
        )
    return _newest_record(runs) if runs else find_record(run, runs_dir)


def _newest_record(runs: Sequence[RunSummary]) -> Path:
    if own := _overlooked_local_run(runs):
        warning = (
            f"The newest run is of {_project(runs[0])}; this directory's is {own.directory.name}."
        )
        say(warning, "warning", err=True)
    return (runs[0].directory / RECORD_NAME).resolve()


def _overlooked_local_run(runs: Sequence[RunSummary]) -> RunSummary | None:
    """Return this project's newest run, if the newest of all is an unrelated project's."""
    project, here = _project(runs[0]), _working_dir()
    if not project or not here or here.is_relative_to(project) or project.is_relative_to(here):
        return None
    return _first_here(runs)


def _first_here(runs: Sequence[RunSummary]) -> RunSummary | None:
    """Return the first run whose project contains the working directory."""
    here = _working_dir()
    for run in runs:
        project = _project(run)
        if here and project and here.is_relative_to(project):
            return run
    return None


def _project(run: RunSummary) -> Path | None:
    return Path(run.started.path) if run.started else None


def _has_patch(run: RunSummary) -> bool:
    return (run.directory / PATCH_NAME).exists()  # If publishing failed, the result names none.


def _working_dir() -> Path | None:
    try:
        return Path.cwd()
    except OSError:  # It was deleted.
        return None


def show_command(run: str | None, as_json: bool, form: str, runs_dir: str | None) -> None:
    if as_json and form in ("markdown", "html"):
        raise bad_input(f"--json and --format {form} ask for different things; give one.")
    record = chosen_record(run, runs_dir_of(runs_dir))
    state = load_state(record)
    if form == "text" and not as_json:
        _show(state, record)
    elif state.result is None:
        raise bad_input(_unfinished_message(record))
    elif form == "text":
        say_json(state.result)
    else:
        _show_report(build_report(state, state.result), state, form)


def _show_report(report: RunReport, state: RunState, form: str) -> None:
    if form == "json":
        fields = asdict(report)
        say_json(asdict(fields.pop("result")) | fields)
    else:
        say(markdown(report).rstrip() if form == "markdown" else page(report, state))


def runs_command(as_json: bool, runs_dir: str | None) -> None:
    found = list_runs(runs_dir_of(runs_dir))
    if as_json:
        say_json([_as_object(run) for run in found])
    elif not found:
        say("There are no runs yet; start one with `repairer fix`.")
    else:
        say(f"{'RUN':<24}{'COMMAND':<9}{'OUTCOME':<21}{'TIME':>8}{'COST':>8}  DIRECTORY", "heading")
        for run in found:
            say(_row(run))


def watch_command(run: str | None, replay: bool, runs_dir: str | None) -> None:
    directory = runs_dir_of(runs_dir)
    record = chosen_record(run, directory)
    if not has_terminal():
        _follow(record)
        return
    from repairer_tui.app import watch  # Textual is slow to import.
    from repairer_tui.commands import Actions

    watch(
        record, Actions(apply=apply_run), others=() if run else list_runs(directory), replay=replay
    )


def _follow(record: Path) -> None:
    """Print a run's events as plain lines until it ends, and then its summary."""
    reader = RecordReader(record)
    state = RunState()
    printed = PrintedWarnings()
    live = True
    while live:
        live = is_live(record)  # Asked first, so that the last read sees the last line.
        for event in reader.read():
            try:
                state.apply(event)
            except KeyError as error:
                raise damaged(record, "lines are missing from it") from error
            if (line := event_line(event, state)) and printed.add(event):
                say(line)
        if live:
            time.sleep(_FOLLOW_SECONDS)
    say("")
    if state.result:
        state.result = printed.removed_from(state.result)
    _show(state, record)


def _show(state: RunState, record: Path) -> None:
    say_all(summary(state, state.result))
    if state.result is None:
        say(_unfinished_message(record), "warning")


def _unfinished_message(record: Path) -> str:
    run_id = record.parent.name
    if is_live(record):
        return f"Run {run_id} is still going; follow it with `repairer watch {run_id}`."
    return f"The process of run {run_id} died; continue it with `repairer resume {run_id}`."


def _row(run: RunSummary) -> str:
    command, path = (run.started.command, run.started.path) if run.started else ("", "")
    seconds = f"{run.result.seconds:.1f} s" if run.result else ""
    cost = f"${run.result.cost_usd:.2f}" if run.result and run.result.cost_usd is not None else ""
    confidence = run.result.confidence if run.result else None
    outcome = f"{run.outcome} ({confidence})" if run.outcome == "accepted" else run.outcome
    return f"{run.directory.name:<24}{command:<9}{outcome:<21}{seconds:>8}{cost:>8}  {path}"


def _as_object(run: RunSummary) -> dict[str, object]:
    about = {name: getattr(run.started, name, None) for name in ("command", "started", "path")}
    return {"run_id": run.directory.name, "outcome": run.outcome, **about, "result": run.result}


def lessons_command(path: str, clear: bool, runs_dir: str | None) -> None:
    directory = absolute(path)
    memory = Memory(runs_dir_of(runs_dir), directory)
    if clear and memory.clear():
        say(f"Deleted the lessons for {directory}.")
    elif lessons := memory.read():
        for lesson in lessons:
            say(f"- {lesson}")
    else:
        say(f"There are no lessons for {directory}; `repairer fix --memory` stores them.")


def clean_command(runs_too: bool, runs_dir: str | None) -> None:
    """Remove only what repairer made, and nothing that a live run uses."""
    try:
        containers, images = remove_leftovers()
        say(f"Removed {count(containers, 'container')} and {count(images, 'image')}.")
    except SandboxUnavailable as error:
        say(f"Skipped containers and images: {error}.")
    say(f"Removed {count(remove_environments(), 'built environment')}.")
    directory = runs_dir_of(runs_dir)
    if runs_too:
        say(f"Deleted {count(_delete_ended_runs(directory), 'run')}.")
    cached = remove_cached(directory)
    freed = remove_unused_objects(directory) / MB
    say(f"Removed {count(cached, 'cached baseline')} and {freed:.1f} MB of unused snapshots.")


def _delete_ended_runs(directory: Path) -> int:
    # A directory counts as ours only if it holds a record that names it.
    ours = [
        run
        for run in list_runs(directory)
        if run.started and run.started.run_id == run.directory.name
    ]
    ended = [
        run.directory for run in ours if run.outcome != "running" and not run.directory.is_symlink()
    ]
    for run_dir in ended:
        shutil.rmtree(run_dir)
    return len(ended)
