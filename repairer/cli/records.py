"""The commands that start from a record: `show`, `runs`, `watch` and `apply`."""

import time
from pathlib import Path

from msgspec.structs import asdict

from repairer.cli.choosing import chosen_record, record_to_apply
from repairer.cli.output import has_terminal, say, say_all, say_json
from repairer.cli.progress import PrintedWarnings
from repairer.record.reader import RecordReader, damaged, is_live, load_state
from repairer.record.runs import RunSummary, find_record, list_runs, runs_dir_of
from repairer.record.state import RunState
from repairer.report.account import RunReport, build_report
from repairer.report.markdown import markdown
from repairer.report.page import page
from repairer.report.progress import event_line
from repairer.report.summary import summary
from repairer.run.applying import apply_run
from repairer.signals import on_ending_signal
from repairer.stops import bad_input

_FOLLOW_SECONDS = 0.2


def apply_command(run: str | None, to: str | None, runs_dir: str | None) -> None:
    on_ending_signal(lambda: None)  # The apply sees the signal, undoes its work and says so.
    record = (find_record if to else record_to_apply)(run, runs_dir_of(runs_dir))
    say(apply_run(record, Path(to).resolve() if to else None))


def show_command(run: str | None, as_json: bool, form: str, runs_dir: str | None) -> None:
    if as_json and form in ("markdown", "html"):
        raise bad_input(f"--json and --format {form} ask for different things; give one.")
    record = chosen_record(run, runs_dir_of(runs_dir))
    state = load_state(record)
    if form == "text" and not as_json:
        _show(state, record)
    elif state.result is None:
        raise bad_input(_unfinished(record))
    elif form == "text":
        say_json(state.result)
    else:
        _show_account(build_report(state, state.result), state, form)


def _show_account(account: RunReport, state: RunState, form: str) -> None:
    if form == "json":
        fields = asdict(account)
        say_json(asdict(fields.pop("result")) | fields)
    else:
        say(markdown(account).rstrip() if form == "markdown" else page(account, state))


def runs_command(as_json: bool, runs_dir: str | None) -> None:
    found = list_runs(runs_dir_of(runs_dir))
    if as_json:
        say_json([_as_object(run) for run in found])
    elif not found:
        say("There are no runs yet; start one with `repairer fix`.")
    else:
        say(f"{'RUN':<24}{'COMMAND':<9}{'OUTCOME':<21}{'TIME':>8}{'COST':>8}  FOLDER", "heading")
        for run in found:
            say(_row(run))


def watch_command(run: str | None, replay: bool, runs_dir: str | None) -> None:
    directory = runs_dir_of(runs_dir)
    record = chosen_record(run, directory)
    if not has_terminal():
        _follow(record)
        return
    from repairer_tui.launch import Actions, watch

    watch(
        record, Actions(apply=apply_run), others=() if run else list_runs(directory), replay=replay
    )


def _follow(record: Path) -> None:
    reader, state, printed = RecordReader(record), RunState(), PrintedWarnings()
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
        time.sleep(_FOLLOW_SECONDS * live)
    say("")
    state.result = state.result and printed.removed_from(state.result)
    _show(state, record)


def _show(state: RunState, record: Path) -> None:
    say_all(summary(state, state.result))
    if state.result is None:
        say(_unfinished(record), "doubt")


def _unfinished(record: Path) -> str:
    run_id = record.parent.name
    if is_live(record):
        return f"Run {run_id} is still going; follow it with `repairer watch {run_id}`."
    return f"The process of run {run_id} died; go on with `repairer resume {run_id}`."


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
