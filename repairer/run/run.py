"""One run, from its first event to its result, and applying its verified patch."""

import errno
import logging
import os
import platform
import resource
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any, Literal, Protocol, Self

import msgspec
from msgspec.structs import replace

from repairer import __version__
from repairer.llm import model_names, secret_values
from repairer.patch.patch import Patch, PatchError
from repairer.patch.render import read_rendered
from repairer.project.subprojects import subdirectory_warning
from repairer.propose.agent.programs import agent_secrets
from repairer.publish.remote import token_values
from repairer.record import events
from repairer.record.events import Result
from repairer.record.log import (
    RECORD_NAME,
    Recorder,
    has_mask,
    load_state,
    matches_record,
    restore_patches,
)
from repairer.record.runs import PARTIAL_PATCH_NAME, PATCH_NAME, create_run_dir, runs_dir_of
from repairer.record.state import RunState
from repairer.search.jobs import JobQueue
from repairer.settings.model import Settings
from repairer.stops import Stop, StopReason, bad_input
from repairer.text import escape_surrogates, one_line, shorten, some_of
from repairer.workspace.apply import apply_patch
from repairer.workspace.snapshot import load_snapshot, read_regular_file
from repairer_sandboxes.cancel import Cancel, Cancelled
from repairer_sandboxes.protocol import EnvironmentBroken, SandboxDied, SandboxUnavailable

_CRITIQUE_CHARS = 12_000
_PATH_FIELDS = ("patch_file", "partial_patch_file", "record")

_UNWIND_SECONDS = 1.0  # How long an interrupted run waits for its work to end.
_POLL_SECONDS = 0.05
_LOGGED_EVENT_CHARS = 300
# Too frequent or too large to help in the debug log. The record has them.
_UNLOGGED_EVENTS = (events.SourceShown, events.JudgingStarted, events.RunStarted)

_log = logging.getLogger(__name__)

Command = Literal["fix", "verify"]
CommandFunction = Callable[["Run"], Stop]


class CancelSignal(Protocol):
    """A flag that another thread sets to end a run, such as a `threading.Event`."""

    def is_set(self) -> bool: ...


class Run:
    """A run's record, settings and clean-up. However it ends, `execute` returns a result."""

    def __init__(self, recorder: Recorder, settings: Settings) -> None:
        self.recorder = recorder
        self.settings = settings
        self.state = recorder.state
        self.emit = recorder.emit
        self.note = recorder.note
        self.warn = recorder.warn
        self.directory = recorder.path.parent
        self.cancel = Cancel()
        self.job_queue = JobQueue()
        self.interrupted = False  # A plain flag, because a signal handler must take no lock.
        self.shares_baseline = False  # Cache the baseline even if the suite is quick.
        self.can_ask = False  # Whether someone is there to answer the search's question.
        self.cleanups: list[Callable[[], None]] = []
        if _log.isEnabledFor(logging.DEBUG):
            recorder.listeners.append(self._log_event)

    @classmethod
    def create(
        cls,
        command: Command,
        path: Path,
        settings: Settings,
        directory: Path | None = None,
    ) -> Self:
        """Start a run's record, by default in a new directory. Raises Stop if it cannot."""
        runs_dir = runs_dir_of(settings.runs_dir)
        try:
            directory = directory or create_run_dir(runs_dir)
            run = cls(Recorder(directory / RECORD_NAME, secrets()), settings)
            started = events.RunStarted(
                format=events.FORMAT,
                run_id=directory.name,
                command=command,
                started=datetime.now(UTC).isoformat(timespec="microseconds"),
                path=str(path),
                budget=_budget(settings),
                settings=_stored_settings(settings),
                versions=_versions(),
            )
            run.emit(started)
        except OSError as error:
            raise _cannot_write(runs_dir, error) from error
        return run

    @classmethod
    def reopen(cls, record: Path, settings: Settings) -> Self:
        """Open an earlier run's record to continue it. Raises Stop if it cannot."""
        try:
            run = cls(Recorder(record, secrets()), settings)
            run._restore_patches()
            run.emit(events.RunResumed(_budget(settings), _stored_settings(settings)))
        except OSError as error:
            raise _cannot_write(record.parent, error) from error
        return run

    @property
    def id(self) -> str:
        return self.directory.name

    @property
    def command(self) -> Command:
        assert self.state.started
        return self.state.started.command

    @property
    def project(self) -> Path:
        """The directory that is being repaired."""
        assert self.state.started
        return Path(self.state.started.path)

    def _restore_patches(self) -> None:
        if self.command == "verify":
            return  # It reads the given patch file again.
        try:
            restore_patches(self.state, self.directory)
        except Stop:
            self.recorder.close()
            raise

    def send(self, command: events.CommandReceived) -> None:
        """Stop the run, or pass a command to the scheduler. Any thread may call this."""
        if command.command == "stop":
            self.emit(command)
            self.interrupt()
        elif command.node in self.state.nodes:
            self.job_queue.post(command)

    def interrupt(self) -> None:
        """Ask the run to end. Any thread or signal handler may call this."""
        self.interrupted = True

    def execute(self, work: CommandFunction, cancel: CancelSignal | None = None) -> Result:
        """Do the work, clean up, close the record and return the result.

        The work has a thread of its own, so that an interrupt never waits for it.
        """
        self._log_start()
        stops: list[Stop] = []
        worker = threading.Thread(
            target=lambda: stops.append(self._stop_of(work)), name="run", daemon=True
        )
        worker.start()
        try:
            while worker.is_alive() and not self.interrupted:
                if cancel and cancel.is_set():
                    self.interrupt()
                else:
                    worker.join(_POLL_SECONDS)
        except KeyboardInterrupt:
            self.interrupt()
        self.cancel.set()
        self.job_queue.cancel()
        worker.join(_UNWIND_SECONDS)
        for cleanup in self.cleanups:
            with suppress(OSError):  # A full disk must not stop the others, or lose the result.
                cleanup()
        return self._finish(stops[0] if stops else self._interruption())

    def _log_start(self) -> None:
        if not _log.isEnabledFor(logging.DEBUG):
            return
        defaults = msgspec.structs.asdict(Settings())
        settings = msgspec.structs.asdict(self.recorder.redact(self.settings))
        _log.debug("%s on %s, recorded in %s", self.command, self.project, self.directory)
        _log.debug("Versions: %s", _versions())
        for name, value in settings.items():
            if value != defaults[name]:
                _log.debug("Setting %s = %s", name, one_line(repr(value), _LOGGED_EVENT_CHARS))

    def _log_event(self, event: events.Event) -> None:
        if not isinstance(event, _UNLOGGED_EVENTS):
            # Masked before it is shortened, which could cut a secret in two.
            fields = msgspec.to_builtins(self.recorder.redact(event))
            for name in ("at", "patch"):  # The log has its own time, and a patch has a summary.
                fields.pop(name, None)
            kind = fields.pop("event")
            text = msgspec.json.encode(fields).decode()
            _log.debug("%s %s", kind, shorten(text, _LOGGED_EVENT_CHARS))

    def _stop_of(self, work: CommandFunction) -> Stop:
        """Do the work, and turn any exception into a stop."""
        try:
            return work(self)
        except Stop as stop:
            return stop
        except Cancelled:
            return self._interruption()
        except EnvironmentBroken as error:
            return Stop(StopReason.ENVIRONMENT_BROKEN, str(error))
        except (SandboxUnavailable, SandboxDied) as error:
            message = (
                f"The sandbox failed: {error}; see `repairer doctor`, or try another --sandbox."
            )
            return Stop(StopReason.SANDBOX_UNAVAILABLE, message)
        except Exception as error:
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                return _cannot_write(self.directory.parent, error)
            return self._internal_error(error)

    def _interruption(self) -> Stop:
        advice = f"continue it with `repairer resume {self.id}`"
        return Stop(StopReason.INTERRUPTED, f"The run was interrupted; {advice}.")

    def _internal_error(self, error: Exception) -> Stop:
        _log.debug("Internal error", exc_info=error)
        log = self.directory / "error.log"
        with suppress(OSError):
            log.write_text("".join(traceback.format_exception(error)), errors="backslashreplace")
        cause = one_line(f"{type(error).__name__}: {error}")
        return Stop(StopReason.INTERNAL_ERROR, f"repairer failed ({cause}); please report {log}.")

    def _finish(self, stop: Stop) -> Result:
        if self.state.snapshot and (warning := subdirectory_warning(self.project, stop.reason)):
            with suppress(OSError):
                self.warn(warning)
        result = _make_result(self.recorder, stop)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        peak_mb = peak / (1 << 20 if sys.platform == "darwin" else 1 << 10)
        with suppress(OSError):  # With a full disk, the result is still worth printing.
            self.recorder.close(
                events.RunStopped(result, round(peak_mb), round(time.process_time(), 2))
            )
        return result


def secrets() -> list[str]:
    """Return the keys and tokens that no record, log or published patch may hold."""
    return [*secret_values(os.environ), *agent_secrets(os.environ), *token_values(os.environ)]


def _cannot_write(directory: Path, error: OSError) -> Stop:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        message = f"The disk that holds {directory} is full; free some space, or use --runs-dir."
        return Stop(StopReason.ENVIRONMENT_BROKEN, message)
    return bad_input(
        f"Cannot keep runs in {directory} ({error.strerror}); name another --runs-dir."
    )


def _stored_settings(settings: Settings) -> dict[str, Any]:
    """Return the settings for the record. The model is named, since the default may change."""
    stored: dict[str, Any] = msgspec.to_builtins(
        replace(settings, model=model_names(settings) or None)
    )
    return stored


def _budget(settings: Settings) -> events.Budget:
    return events.Budget(
        settings.max_seconds, settings.max_cost, settings.max_candidates, settings.max_depth
    )


def _versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in ("anthropic", "docker")}
    return {"repairer": __version__, "python": platform.python_version(), **libraries}


def _make_result(recorder: Recorder, stop: Stop) -> Result:
    state, directory = recorder.state, recorder.path.parent
    accepted = state.accepted if stop.reason is StopReason.ACCEPTED else None
    partial = directory / PARTIAL_PATCH_NAME
    first = state.first_candidate_at
    warnings = _warnings(state, stop)
    if accepted:
        warnings = list(dict.fromkeys([*accepted.warnings, *warnings]))
    result = Result(
        run_id=directory.name,
        stop_reason=stop.reason,
        message=escape_surrogates(stop.message),
        patch_file=str(directory / PATCH_NAME) if accepted and not state.change else None,
        partial_patch_file=str(partial) if not accepted and partial.exists() else None,
        confidence=accepted.confidence if accepted else None,
        probability=accepted.probability if accepted else None,
        warnings=tuple(map(escape_surrogates, warnings)),
        evidence=accepted.evidence if accepted else (),
        question=accepted.question if accepted else None,
        broken_by=state.broken_by,
        set_aside=tuple(state.set_aside.values()),
        changed_expectations=state.changed_expectations,
        refusals=state.checked.refusals,
        failures=state.checked.failures,
        test_edits=state.checked.test_edits,
        critique=None if accepted else _critique(state),
        record=str(recorder.path),
        candidates=state.candidates,
        seconds=round(recorder.seconds, 3),
        search_seconds=0.0 if first is None else round(recorder.seconds - first, 3),
        tokens=state.tokens,
        cost_usd=None if state.cost_usd is None else round(state.cost_usd, 6),
    )
    paths = {name: getattr(result, name) for name in _PATH_FIELDS}  # A masked path is no use.
    return replace(recorder.redact(result), **paths)


def _warnings(state: RunState, stop: Stop) -> list[str]:
    """Return the run's own warnings, and why any proposer was disabled."""
    disabled = [event.message for event in state.disabled.values() if event.message != stop.message]
    return [note.text for note in state.notes if note.warning] + disabled


def _critique(state: RunState) -> str | None:
    """Return the best candidate's critique, or the last one's if none was an improvement."""
    if state.best is None or state.best.passing:
        return None
    described = [
        node
        for node in state.nodes.values()
        if node.critique and (node.parent is None or not node.is_rule_based)
    ]
    node = state.best
    if described and not (node.parent and node.critique):
        node = described[-1]
    if node.critique is None:
        return None
    return escape_surrogates(shorten(node.critique.text, _CRITIQUE_CHARS))


def apply_run(record: Path, directory: Path | None = None) -> str:
    """Apply the run's patch, and return a sentence that says so.

    Raises Stop, having changed nothing, if it cannot.
    """
    state, run_id = load_state(record), record.parent.name
    if state.accepted is None:
        outcome = f"ended in {state.result.stop_reason}" if state.result else "has not ended"
        raise bad_input(f"Run {run_id} {outcome} and has no verified patch; see `repairer runs`.")
    if state.change:
        raise bad_input(f"Run {run_id} verified {state.change.label}; there is nothing to apply.")
    snapshot, recorded = load_snapshot(record.parent), state.nodes[state.accepted.node].patch
    patch = _verified_patch(record.parent / PATCH_NAME, recorded, snapshot.prefix)
    apply_patch(patch, snapshot, directory)
    return f"Applied the patch to {some_of(patch.paths)} in {directory or snapshot.root}."


def _verified_patch(file: Path, recorded: Patch, prefix: str) -> Patch:
    """Return the file's patch, after checking it against the record's masked copy."""
    changed = bad_input(f"{file} is not the patch that was verified; run `repairer verify` on it.")
    try:
        patch = read_rendered(read_regular_file(file)[0], prefix)
    except PatchError as error:
        raise changed from error
    except OSError as error:
        if not has_mask(recorded):
            return recorded  # The file was moved away, but the record's copy is complete.
        raise bad_input(f"Cannot read {file} ({error.strerror}); restore it.") from error
    if not matches_record(patch, recorded):
        raise changed
    return patch
