"""`repairer audit` and `repairer export`."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from repairer.audit import export
from repairer.audit.findings import Reference
from repairer.audit.recheck import recheck as run_recheck
from repairer.audit.report import audit, audit_lines
from repairer.cli.choosing import chosen_record
from repairer.cli.output import say, say_json
from repairer.patch.errors import PatchError
from repairer.patch.read import read_patch
from repairer.record.masking import restore_patches
from repairer.record.reader import RECORD_NAME, load_state
from repairer.record.runs import list_runs, runs_dir_of
from repairer.run.inputs import read_patch_file, with_files_read
from repairer.run.lifecycle import Run
from repairer.settings.load import resumed_settings
from repairer.signals import on_ending_signal
from repairer.stops import Stop, bad_input
from repairer.text import count
from repairer.workspace.snapshot import load_snapshot

_RECHECK_SECONDS = 300


def audit_command(
    run: str | None,
    as_json: bool,
    recheck: bool,
    reference: str | None,
    runs_dir: str | None,
    **flags: Any,
) -> None:
    record = chosen_record(run, runs_dir_of(runs_dir))
    state = load_state(record)
    if state.started and state.started.command != "fix":
        raise bad_input(f"Run {record.parent.name} made no search; name a run of `repairer fix`.")
    known = _reference(reference, record.parent) if reference else None
    rechecked = None
    if recheck:
        flags["max_seconds"] = flags["max_seconds"] or _RECHECK_SECONDS
        settings = with_files_read(resumed_settings(state.settings, flags))
        restore_patches(state, record.parent)
        rechecked = run_recheck(state, record.parent, settings, _on_recheck)
    found = audit(state, known, rechecked)
    if as_json:
        say_json(found)
    else:
        say("\n".join(audit_lines(found)))


def _on_recheck(run: Run) -> None:
    on_ending_signal(lambda: setattr(run, "interrupted", True))
    say(
        f"Rechecking with --sandbox {','.join(run.settings.sandbox)}, for at most "
        f"{run.settings.max_seconds:g} s.",
        err=True,
    )


def _reference(name: str, directory: Path) -> Reference:
    snapshot = load_snapshot(directory)
    try:
        return Reference.of(read_patch(read_patch_file(name), snapshot, snapshot.prefix), snapshot)
    except PatchError as error:
        raise bad_input(f"--reference does not fit the run's code: {error}") from error


def export_command(runs: tuple[str, ...], form: str, every: bool, runs_dir: str | None) -> None:
    directory = runs_dir_of(runs_dir)
    if every and runs:
        raise bad_input("--all takes no RUN; leave out one or the other.")
    if every:
        records = [run.directory / RECORD_NAME for run in reversed(list_runs(directory))]
    else:
        records = list(dict.fromkeys(chosen_record(run, directory) for run in runs or [None]))
    lines = empty = 0
    with suppress(BrokenPipeError):
        for record in records:
            try:
                state = load_state(record)
            except Stop as stop:
                if not every:
                    raise
                say(f"Skipped: {stop.message}", err=True)
                continue
            before = lines
            for line in export.sft(state) if form == "sft" else export.rewards(state):
                say_json(line)
                lines += 1
            empty += lines == before
    lacking = "model's patch accepted with high confidence" if form == "sft" else "judged patch"
    left_out = f" {empty:,} had no {lacking}." * bool(empty)
    if form == "sft" and empty and not lines:
        left_out += " `--format rewards` takes any search."
    say(f"Wrote {count(lines, 'line')} from {count(len(records), 'run')}.{left_out}", err=True)
