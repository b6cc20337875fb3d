"""The `fix`, `verify`, `resume`, `apply` and `publish` commands, as callers of `repairer.api`."""

import os
import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from repairer import api
from repairer.cli.output import has_terminal, say, say_all, say_json
from repairer.cli.progress import PrintedWarnings, ProgressDisplay
from repairer.cli.question import can_ask
from repairer.cli.runs import chosen_record, record_to_apply
from repairer.files import absolute
from repairer.publish.finished import Finished, load_finished
from repairer.publish.options import Publishing
from repairer.record.events import Result
from repairer.record.runs import PROMPT_NAME, find_record, runs_dir_of
from repairer.record.state import RunState
from repairer.report.formats import stop_line, summary
from repairer.run.given_patch import read_patch_file
from repairer.run.publish import publish, record_result
from repairer.run.run import Command, CommandFunction, Run, apply_run
from repairer.run.verify import Subject
from repairer.settings.load import load_settings
from repairer.settings.model import Settings
from repairer.stops import Stop, StopReason, bad_input
from repairer.system import on_ending_signal
from repairer.workspace.changes import CommitRange, WorkingTree

_NO_TERMINAL = "--tui needs a terminal; leave it out, and use `repairer watch` later."


class TerminalSession(api.Session):
    """A session that shows its progress or the terminal UI, and prints its result."""

    def __init__(self, as_json: bool, tui: bool = False) -> None:
        super().__init__()
        self._as_json, self._tui = as_json, tui
        self._printed = PrintedWarnings()

    def execute(self, run: Run, work: CommandFunction) -> Result:
        on_ending_signal(self.interrupt)
        run.can_ask = self._tui or (not self._as_json and can_ask())
        if self._tui and self.step is api.Step.RUNNING:
            return _execute_in_tui(run, work)
        with ProgressDisplay(run, self._printed):
            return run.execute(work)

    def refuse(
        self, command: Command, path: Path, options: Mapping[str, Any], stop: Stop
    ) -> Result:
        """Record even a refusal, so that a program can count on a record."""
        runs_dir = options.get("runs_dir") or os.environ.get("REPAIRER_RUNS_DIR")
        try:
            run = Run.create(command, path, Settings(runs_dir=runs_dir))
        except Stop:
            return super().refuse(command, path, options, stop)
        self.state = run.state
        return run.execute(lambda run: stop)

    def report(self, result: Result) -> int:
        """Print the result, and return the exit status."""
        if result.stop_reason is StopReason.DRY_RUN and result.record:
            prompt = Path(result.record).with_name(PROMPT_NAME)
            say(prompt.read_text(encoding="utf-8"), err=self._as_json)
        if not self._as_json:
            result = self._printed.removed_from(result)
        return _report(self.state, result, self._as_json)


def fix_command(path: str, as_json: bool, tui: bool, **options: Any) -> int:
    session = TerminalSession(as_json, tui)
    if tui and not has_terminal():
        result = session.refuse("fix", absolute(path), options, bad_input(_NO_TERMINAL))
    else:
        result = session.fix(path, options)
    return session.report(result)


def verify_command(patch: str | None, path: str, as_json: bool, **options: Any) -> int:
    if patch and path == "." and os.path.isdir(patch):  # The only argument is PATH.
        path = patch
        patch = None
    session = TerminalSession(as_json)
    return session.report(session.verify(partial(_read_subject, patch), path, options))


def _read_subject(argument: str | None) -> Subject:
    """Return what the argument of `verify` names. A file wins over a range of the same name."""
    if argument is None:
        return WorkingTree()
    commits = None if os.path.lexists(argument) else CommitRange.parse(argument)
    return commits or read_patch_file(argument)


def resume_command(
    run: str | None, runs_dir: str | None, as_json: bool, tui: bool, **options: Any
) -> int:
    if tui and not has_terminal():
        return _report_stop(bad_input(_NO_TERMINAL), as_json)
    try:
        record = chosen_record(run, runs_dir_of(runs_dir))
    except Stop as stop:
        return _report_stop(stop, as_json)
    session = TerminalSession(as_json, tui)
    on_ending_signal(session.interrupt)  # A finished run is delivered without being executed.
    return session.report(session.resume(record, options))


def apply_command(run: str | None, to: str | None, runs_dir: str | None) -> None:
    on_ending_signal(lambda: None)  # The apply sees the signal itself, undoes its work and says so.
    runs = runs_dir_of(runs_dir)
    record = find_record(run, runs) if to else record_to_apply(run, runs)
    result = api.apply(record, to=to)
    if result.stop_reason is not StopReason.ACCEPTED:
        raise Stop(result.stop_reason, result.message)
    say(result.message)


def publish_command(
    run: str | None, to: str | None, as_json: bool, runs_dir: str | None, **options: Any
) -> int:
    publishing = Publishing.take_from(options)
    try:
        if not publishing:
            raise bad_input("Say what to publish: --push, --pr, --comment or --push-to-head.")
        runs = runs_dir_of(runs_dir)
        finished = load_finished(chosen_record(run, runs))
        checkout = absolute(to) if to else _default_checkout(finished, runs)
        names = ("allow_edit", "protect", "update_tests")
        guard_flags = {name: options[name] or None for name in names}
        settings = load_settings(guard_flags, checkout, os.environ)
    except Stop as stop:
        return _report_stop(stop, as_json)
    result = publish(finished, checkout, publishing, settings)
    if result.url and result.patch_file:
        record_result(result)
    return _report(RunState(), result, as_json)


def stop_early(command: str, arguments: list[str], stop: Stop) -> int:
    """Report a usage error or an early interrupt from the raw arguments, and return the status."""
    as_json = "--json" in arguments
    if command not in ("fix", "verify") or not as_json:
        return _report_stop(stop, as_json)
    words = [word for argument in arguments for word in argument.split("=", 1)]
    options = {"runs_dir": dict(pairwise(words)).get("--runs-dir")}
    session = TerminalSession(as_json)
    recorded_command: Command = "fix" if command == "fix" else "verify"
    return session.report(session.refuse(recorded_command, absolute("."), options, stop))


def _execute_in_tui(run: Run, work: CommandFunction) -> Result:
    from repairer_tui.app import watch  # Textual is slow to import.
    from repairer_tui.commands import Actions

    results: list[Result] = []
    search = threading.Thread(target=lambda: results.append(run.execute(work)))
    search.start()
    try:
        watch(run.recorder.path, Actions(apply=apply_run, send=run.send))
    finally:
        run.interrupt()
        search.join()
    return results[0]


def _report(state: RunState, result: Result, as_json: bool) -> int:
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


def _report_stop(stop: Stop, as_json: bool) -> int:
    return _report(RunState(), Result(stop_reason=stop.reason, message=stop.message), as_json)


def _default_checkout(run: Finished, runs_dir: Path) -> Path:
    """Return the checkout to publish from. A record from elsewhere may not choose it."""
    is_local = run.directory.parent == runs_dir.resolve()
    in_ci = bool(os.environ.get("GITHUB_EVENT_PATH"))
    if is_local and not in_ci and run.state.started and os.path.isdir(run.state.started.path):
        return Path(run.state.started.path)
    return absolute(".")
