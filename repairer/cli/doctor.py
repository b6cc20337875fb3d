"""`repairer doctor`: checking what a run needs, by trying it."""

import os
import tempfile
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from repairer.cli.output import say
from repairer.files import absolute
from repairer.llm import missing_setup, model_names
from repairer.propose.agent.programs import agent_program
from repairer.record.events import Event, Noted
from repairer.run.run import Run
from repairer.run.sandbox import make_sandbox, requires_image
from repairer.run.setup import check_environment, prepare_verifier, snapshot_of
from repairer.settings.load import load_settings, with_files_read
from repairer.settings.model import SandboxName, Settings
from repairer.stops import Stop, StopReason
from repairer.text import count
from repairer_sandboxes.protocol import EnvironmentBroken, SandboxUnavailable

_TONE_BY_MARK = {"ok": "good", "note": "warning", "FAIL": "bad"}


def doctor_command(path: str, **flags: Any) -> int:
    """Print a line for each check. Return the status that `fix` would fail with, or 0."""
    directory = absolute(path)
    settings = with_files_read(load_settings(flags, directory, os.environ))
    names: tuple[SandboxName, ...] = ("docker",) if requires_image(settings) else settings.sandbox
    for name in names:
        _check_sandbox(name, directory, settings)
    if settings.agent or settings.agent_cmd:
        _check_agent(settings)
    elif missing := missing_setup(settings):
        _line("note", "key", f"the search has only reverts and templates; for a model, {missing}")
    else:
        models = ", ".join(model_names(settings))
        _line("ok", "model", f"{models}, through {settings.provider} (not tried)")
    with tempfile.TemporaryDirectory(prefix="repairer-") as scratch:
        run = Run.create("fix", directory, replace(settings, runs_dir=scratch))
        run.recorder.listeners.append(_show_note)
        result = run.execute(_check_tests)
    if chosen := run.state.sandbox:
        runner = f", pytest {chosen.pytest}" if chosen.pytest else ""
        _line("ok", "environment", f"{chosen.environment} (Python {chosen.python}{runner})")
    status = result.stop_reason.exit_status
    _line("FAIL" if status else "ok", "tests", result.message)
    return status


def _check_sandbox(name: SandboxName, directory: Path, settings: Settings) -> None:
    try:
        make_sandbox(name, directory, settings)
    except SandboxUnavailable as error:
        _line("note", name, f"{error}; {error.remedy}" if error.remedy else str(error))
    except (EnvironmentBroken, Stop) as error:
        _line("note", name, str(error))
    else:
        if name == "process":
            _line("note", name, "isolates nothing")
        else:
            _line("ok", name, "usable")


def _check_agent(settings: Settings) -> None:
    try:
        agent_program(settings)
    except Stop as stop:
        _line("note", "agent", stop.message)
    else:
        _line("ok", "agent", f"{settings.agent or settings.agent_cmd} (not tried)")


def _show_note(event: Event) -> None:
    """Print a note, such as why an environment is being built."""
    if isinstance(event, Noted):
        _line("note", "set-up", event.text)


def _check_tests(run: Run) -> Stop:
    """Run the tests once, and stop with their counts as the message."""
    verifier = prepare_verifier(run, snapshot_of(run))
    baseline = verifier.baseline
    check_environment(
        run.settings, run.state, verifier, [baseline.reports[test] for test in baseline.targets]
    )
    found = f"{count(len(baseline.passing), 'test')} passed, {len(baseline.targets)} failed"
    return Stop(
        StopReason.DRY_RUN, f"{found} and {len(baseline.flaky)} flaky, in {baseline.seconds:.1f} s"
    )


def _line(mark: str, subject: str, text: str) -> None:
    say(f"{mark:<5} {subject:<12} {text}", _TONE_BY_MARK[mark])
