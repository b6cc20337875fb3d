"""The `fix`, `verify`, `resume` and `publish` commands."""

import gc
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

from msgspec.structs import replace

from repairer.cli.output import has_terminal, say, say_all, say_json
from repairer.cli.progress import PrintedWarnings, ProgressDisplay
from repairer.cli.runs import chosen_record
from repairer.files import absolute
from repairer.publish.finished import Finished, load_finished
from repairer.publish.options import Publishing
from repairer.record.events import Result
from repairer.record.log import load_state
from repairer.record.runs import PROMPT_NAME, runs_dir_of
from repairer.record.state import RunState
from repairer.report.summary import stop_line, summary
from repairer.run.apply import apply_run
from repairer.run.commits import on_right_commit
from repairer.run.fix import fix
from repairer.run.publish import publish, record_result
from repairer.run.run import CommandFunction, Run
from repairer.run.verify import read_patch_file, verify
from repairer.settings.load import load_settings, resumed_settings, with_files_read
from repairer.settings.model import Settings
from repairer.stops import Stop, StopReason, bad_input
from repairer.system import interrupt, on_ending_signal

_Command = Literal["fix", "verify"]
_FINAL = (
    *(StopReason.ACCEPTED, StopReason.ALREADY_PASSING, StopReason.REJECTED),
    StopReason.PUBLISH_FAILED,
)


# The commands that run tests: `fix`, `verify` and `resume`.


@dataclass(frozen=True)
class OutputOptions:
    """The options that are not settings: they are never stored, and never a repository's."""

    as_json: bool
    apply: bool
    tui: bool
    committed: bool
    publishing: Publishing
    printed: PrintedWarnings = field(default_factory=PrintedWarnings)

    @classmethod
    def take_from(cls, flags: dict[str, Any]) -> "OutputOptions":
        own = {name: flags.pop(name, False) for name in ("as_json", "apply", "tui", "committed")}
        return cls(**own, publishing=Publishing.take_from(flags))


def fix_command(path: str, **flags: Any) -> int:
    return _start("fix", path, flags, lambda: fix)


def verify_command(patch: str, path: str, **flags: Any) -> int:
    def body() -> CommandFunction:
        return partial(verify, data=read_patch_file(patch))

    return _start("verify", path, flags, body)


def resume_command(run: str | None, runs_dir: str | None, **flags: Any) -> int:
    output_options = OutputOptions.take_from(flags)
    try:
        _check_terminal(output_options.tui)
        record = chosen_record(run, runs_dir_of(runs_dir))
        state = load_state(record)
        if state.result and state.result.stop_reason in _FINAL:
            anew = output_options.publishing or output_options.apply
            result = load_finished(record).result if anew else state.result
            return _conclude(state, result, resumed_settings(state.settings, flags), output_options)
        if state.phase is None:
            raise bad_input(f"Run {record.parent.name} never began; start a new one.")
        settings = replace(with_files_read(resumed_settings(state.settings, flags)), dry_run=False)
        reopened = Run.reopen(record, settings)
    except Stop as stop:
        return report_without_run(stop, output_options.as_json)
    assert state.started
    return _drive(reopened, fix if state.started.command == "fix" else verify, output_options)


def stop_early(command: str, arguments: list[str], stop: Stop) -> int:
    """Answers a command that ends before its run begins."""
    as_json = "--json" in arguments
    if command not in ("fix", "verify") or not as_json:
        return report_without_run(stop, as_json)
    words = [word for argument in arguments for word in argument.split("=", 1)]
    runs_dir = dict(pairwise(words)).get("--runs-dir")
    return _refuse("fix" if command == "fix" else "verify", ".", runs_dir, stop, as_json)


def _start(
    command: _Command, path: str, flags: dict[str, Any], make_body: Callable[[], CommandFunction]
) -> int:
    output_options = OutputOptions.take_from(flags)
    try:
        _check_terminal(output_options.tui)
        settings = with_files_read(load_settings(flags, absolute(path), os.environ))
        body = make_body()
    except Stop as stop:
        return _refuse(command, path, flags.get("runs_dir"), stop, output_options.as_json)
    try:
        run = Run.create(command, absolute(path), settings)
    except Stop as stop:
        return report_without_run(stop, output_options.as_json)
    return _drive(run, body, output_options)


def _refuse(command: _Command, path: str, runs_dir: str | None, stop: Stop, as_json: bool) -> int:
    """Even a refusal leaves a record, so that a program can count on one."""
    settings = Settings(runs_dir=runs_dir or os.environ.get("REPAIRER_RUNS_DIR"))
    try:
        run = Run.create(command, absolute(path), settings)
    except Stop:
        return report_without_run(stop, as_json)
    return report(run.state, run.execute(lambda run: stop), as_json)


def _check_terminal(tui: bool) -> None:
    if tui and not has_terminal():
        raise bad_input("--tui needs a terminal; leave it out, and use `repairer watch` later.")


def _drive(run: Run, body: CommandFunction, output_options: OutputOptions) -> int:
    # A sandbox's answer should not wait the default 5 ms for a thread that makes candidates.
    sys.setswitchinterval(0.0005)
    gc.set_threshold(
        20_000, 20, 20
    )  # A search keeps nearly all that it makes, so scans find little.
    on_ending_signal(lambda: setattr(run, "interrupted", True))
    body = on_right_commit(body, output_options.publishing, output_options.committed)
    result = (
        _execute_in_tui(run, body)
        if output_options.tui
        else _execute(run, body, output_options.printed)
    )
    if result.stop_reason is StopReason.DRY_RUN:
        say((run.directory / PROMPT_NAME).read_text(encoding="utf-8"), err=output_options.as_json)
    return _conclude(run.state, result, run.settings, output_options)


def _execute(run: Run, body: CommandFunction, printed: PrintedWarnings) -> Result:
    with ProgressDisplay(run.recorder, printed):
        return run.execute(body)


def _conclude(
    state: RunState, result: Result, settings: Settings, output_options: OutputOptions
) -> int:
    if output_options.publishing and result.record and state.started and state.baseline:
        result = _published(Path(result.record), Path(state.started.path), settings, output_options)
    on_ending_signal(lambda: None)  # An apply sees the signal, undoes its work and says so.
    if output_options.apply and result.record and result.patch_file:
        result = _applied(result, Path(result.record))
    if not output_options.as_json:
        result = output_options.printed.removed_from(result)
    return report(state, result, output_options.as_json)


def _published(
    record: Path, directory: Path, settings: Settings, output_options: OutputOptions
) -> Result:
    on_ending_signal(interrupt)
    execute = partial(_execute, printed=output_options.printed)
    result = publish(load_finished(record), directory, output_options.publishing, settings, execute)
    if result.stop_reason is not StopReason.INTERRUPTED:
        record_result(result)
    return result


def _execute_in_tui(run: Run, body: CommandFunction) -> Result:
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


def report(state: RunState, result: Result, as_json: bool) -> int:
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
        advice = result.message if result.url else "Review it, then commit it."
        return replace(result, message=f"{apply_run(record)} {advice}")
    except Stop as stop:
        kept = f"The verified patch is in {result.patch_file}."
        refused = replace(result, stop_reason=stop.reason, message=f"{stop.message} {kept}")
        return replace(refused, patch_file=None, confidence=None)


def report_without_run(stop: Stop, as_json: bool) -> int:
    return report(RunState(), Result(stop_reason=stop.reason, message=stop.message), as_json)


# `repairer publish`.


def publish_command(
    run: str | None, to: str | None, as_json: bool, runs_dir: str | None, **flags: Any
) -> int:
    options = Publishing.take_from(flags)
    try:
        if not options:
            raise bad_input("Say what to publish: --push, --pr, --comment or --push-to-head.")
        runs = runs_dir_of(runs_dir)
        finished = load_finished(chosen_record(run, runs))
        checkout = absolute(to) if to else _default_checkout(finished, runs)
        guard = {name: flags[name] or None for name in ("allow_edit", "protect")}
        settings = load_settings(guard, checkout, os.environ)
    except Stop as stop:
        return report_without_run(stop, as_json)
    result = publish(finished, checkout, options, settings)
    if result.url and result.patch_file:
        record_result(result)
    return report(RunState(), result, as_json)


def _default_checkout(run: Finished, runs_dir: Path) -> Path:
    """A record from elsewhere may not choose which repository it is pushed to."""
    local = run.directory.parent == runs_dir.resolve() and not os.environ.get("GITHUB_EVENT_PATH")
    if local and run.state.started and os.path.isdir(run.state.started.path):
        return Path(run.state.started.path)
    return absolute(".")
