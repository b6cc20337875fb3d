"""The commands that run tests: `fix`, `verify` and `resume`."""

import os
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

from msgspec.structs import replace

from repairer.cli.output import has_terminal, say, say_all, say_json
from repairer.cli.progress import ProgressDisplay
from repairer.record.reader import load_state
from repairer.record.result import Result
from repairer.record.runs import PROMPT_NAME, find_record, runs_dir_of
from repairer.record.state import RunState
from repairer.report.summary import stop_line, summary
from repairer.run.applying import apply_run
from repairer.run.fix import fix
from repairer.run.inputs import absolute, read_patch_file, with_files_read
from repairer.run.lifecycle import Body, Run
from repairer.run.verify import verify
from repairer.settings.load import load_settings, resumed_settings
from repairer.settings.model import Settings
from repairer.signals import on_ending_signal
from repairer.stops import Stop, StopReason, bad_input

_Command = Literal["fix", "verify"]
_FINAL = (StopReason.ACCEPTED, StopReason.ALREADY_PASSING, StopReason.REJECTED)


def fix_command(path: str, as_json: bool, apply: bool, tui: bool, **flags: Any) -> int:
    return _start("fix", path, flags, lambda: fix, as_json, apply, tui)


def verify_command(patch: str, path: str, as_json: bool, apply: bool, **flags: Any) -> int:
    def body() -> Body:
        return partial(verify, data=read_patch_file(patch))

    return _start("verify", path, flags, body, as_json, apply, tui=False)


def resume_command(
    run: str | None, runs_dir: str | None, as_json: bool, apply: bool, tui: bool, **flags: Any
) -> int:
    try:
        _check_terminal(tui)
        record = find_record(run, runs_dir_of(runs_dir))
        state = load_state(record)
        if state.result and state.result.stop_reason in _FINAL:
            on_ending_signal(lambda: None)  # As for `repairer apply`.
            return _report(state, state.result, as_json, apply)
        if state.phase is None:
            raise bad_input(f"Run {record.parent.name} never began; start a new one.")
        settings = replace(with_files_read(resumed_settings(state.settings, flags)), dry_run=False)
        reopened = Run.reopen(record, settings)
    except Stop as stop:
        return _report_without_run(stop, as_json)
    assert state.started
    return _drive(reopened, fix if state.started.command == "fix" else verify, as_json, apply, tui)


def stop_early(command: str, arguments: list[str], stop: Stop) -> int:
    """Answers a command that ends before its run begins."""
    as_json = "--json" in arguments
    if command not in ("fix", "verify") or not as_json:
        return _report_without_run(stop, as_json)
    words = [word for argument in arguments for word in argument.split("=", 1)]
    runs_dir = dict(pairwise(words)).get("--runs-dir")
    return _refuse("fix" if command == "fix" else "verify", ".", runs_dir, stop, as_json)


def _start(
    command: _Command,
    path: str,
    flags: Mapping[str, Any],
    make_body: Callable[[], Body],
    as_json: bool,
    apply: bool,
    tui: bool,
) -> int:
    try:
        _check_terminal(tui)
        settings = with_files_read(load_settings(flags, absolute(path), os.environ))
        body = make_body()
    except Stop as stop:
        return _refuse(command, path, flags.get("runs_dir"), stop, as_json)
    try:
        run = Run.create(command, absolute(path), settings)
    except Stop as stop:
        return _report_without_run(stop, as_json)
    return _drive(run, body, as_json, apply, tui)


def _refuse(command: _Command, path: str, runs_dir: str | None, stop: Stop, as_json: bool) -> int:
    """Even a refusal leaves a record, so that a program can count on one."""
    settings = Settings(runs_dir=runs_dir or os.environ.get("REPAIRER_RUNS_DIR"))
    try:
        run = Run.create(command, absolute(path), settings)
    except Stop:
        return _report_without_run(stop, as_json)
    return _report(run.state, run.execute(lambda run: stop), as_json, apply=False)


def _check_terminal(tui: bool) -> None:
    if tui and not has_terminal():
        raise bad_input("--tui needs a terminal; leave it out, and use `repairer watch` later.")


def _drive(run: Run, body: Body, as_json: bool, apply: bool, tui: bool) -> int:
    # A sandbox's answer should not wait the default 5 ms for a thread that makes candidates.
    sys.setswitchinterval(0.0005)
    on_ending_signal(lambda: setattr(run, "interrupted", True))
    if tui:
        result = _execute_in_tui(run, body)
    else:
        with ProgressDisplay(run.recorder):
            result = run.execute(body)
    if result.stop_reason is StopReason.DRY_RUN:
        say((run.folder / PROMPT_NAME).read_text(encoding="utf-8"), err=as_json)
    return _report(run.state, result, as_json, apply)


def _execute_in_tui(run: Run, body: Body) -> Result:
    from repairer_tui.launch import Actions, watch

    results: list[Result] = []
    search = threading.Thread(target=lambda: results.append(run.execute(body)))
    search.start()
    try:
        watch(run.recorder.path, Actions(apply=apply_run, send=run.send))
    finally:
        run.interrupted = True
        search.join()
    return results[0]


def _report(state: RunState, result: Result, as_json: bool, apply: bool) -> int:
    if apply and result.record and result.patch_file:
        result = _applied(result, Path(result.record))
    with suppress(OSError):  # A closed log is no reason to lose the result.
        if as_json:
            say_all([stop_line(result)], err=True)
        elif state.baseline:
            say("", err=True)
    with suppress(BrokenPipeError):
        if as_json:
            say_json(result)
        else:
            say_all(summary(state, result), err=result.stop_reason.exit_status in (2, 3))
    return result.stop_reason.exit_status


def _applied(result: Result, record: Path) -> Result:
    try:
        return replace(result, message=f"{apply_run(record)} Review it, then commit it.")
    except Stop as stop:
        kept = f"The verified patch is in {result.patch_file}."
        refused = replace(result, stop_reason=stop.reason, message=f"{stop.message} {kept}")
        return replace(refused, patch_file=None, confidence=None)


def _report_without_run(stop: Stop, as_json: bool) -> int:
    return _report(
        RunState(), Result(stop_reason=stop.reason, message=stop.message), as_json, False
    )
