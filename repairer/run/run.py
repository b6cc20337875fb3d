"""A run from its first event to its result, and applying its patch."""

import errno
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
from typing import Literal, Self

import msgspec
from msgspec.structs import replace

from repairer import __version__
from repairer.llm.anthropic import secret_values
from repairer.project.subprojects import subdirectory_warning
from repairer.publish.hosts import token_values
from repairer.record import events
from repairer.record.events import Result
from repairer.record.log import RECORD_NAME, Recorder
from repairer.record.masking import restore_patches
from repairer.record.runs import PARTIAL_PATCH_NAME, PATCH_NAME, create_run_dir, runs_dir_of
from repairer.record.state import RunState
from repairer.search.inbox import JobQueue
from repairer.settings.model import Settings
from repairer.stops import Stop, StopReason, bad_input
from repairer.text import escape_surrogates, one_line, shorten
from repairer_sandboxes.cancel import Cancel, Cancelled
from repairer_sandboxes.protocol import EnvironmentBroken, SandboxDied, SandboxUnavailable

_CRITIQUE_CHARS = 12_000
_PATHS = ("patch_file", "partial_patch_file", "record")

CommandFunction = Callable[["Run"], Stop]

_UNWIND_SECONDS = 1.0  # After an interrupt. Then the run ends without waiting for its work.


# Noticing that PATH is a part of a project, as in `repairer fix tests` or a workspace member.


# Making the result object from the state of a run that has ended.


def make_result(recorder: Recorder, stop: Stop) -> Result:
    state, directory = recorder.state, recorder.path.parent
    accepted = state.accepted if stop.reason is StopReason.ACCEPTED else None
    partial = directory / PARTIAL_PATCH_NAME
    first = state.first_candidate_at
    result = Result(
        run_id=directory.name,
        stop_reason=stop.reason,
        message=escape_surrogates(stop.message),
        patch_file=str(directory / PATCH_NAME) if accepted else None,
        partial_patch_file=str(partial) if not accepted and partial.exists() else None,
        confidence=accepted.confidence if accepted else None,
        warnings=tuple(
            map(
                escape_surrogates,
                (*(accepted.warnings if accepted else ()), *_warnings(state, stop)),
            )
        ),
        broken_by=state.broken_by,
        set_aside=tuple(state.set_aside.values()),
        critique=None if accepted else _critique(state),
        record=str(recorder.path),
        candidates=state.candidates,
        seconds=round(recorder.seconds, 3),
        search_seconds=0.0 if first is None else round(recorder.seconds - first, 3),
        tokens=state.tokens,
        cost_usd=None if state.cost_usd is None else round(state.cost_usd, 6),
    )
    paths = {name: getattr(result, name) for name in _PATHS}  # These have to stay as they are.
    return replace(recorder.redact(result), **paths)


def _warnings(state: RunState, stop: Stop) -> list[str]:
    lost = [event.message for event in state.disabled.values() if event.message != stop.message]
    return [note.text for note in state.notes if note.warning] + lost


def _critique(state: RunState) -> str | None:
    """The best candidate's failures, or the last one's if none gained anything."""
    if state.best is None or state.best.passing:
        return None
    described = [
        node
        for node in state.nodes.values()
        if node.critique and (node.parent is None or not node.proposed.rule)
    ]
    node = (
        state.best if state.best.parent and state.best.critique else (described or [state.best])[-1]
    )
    return (
        escape_surrogates(shorten(node.critique.text, _CRITIQUE_CHARS)) if node.critique else None
    )


# A run from its first event to its last. However it ends, it gives a result and cleans up.


class Run:
    def __init__(self, recorder: Recorder, settings: Settings) -> None:
        self.recorder, self.settings = recorder, settings
        self.state, self.emit = recorder.state, recorder.emit
        self.directory = recorder.path.parent
        self.cancel = Cancel()
        self.job_queue = JobQueue()
        self.interrupted = False  # A plain flag, so that a signal handler may set it.
        self.shares_baseline = False  # With later runs, even if the suite is quick.
        self.cleanups: list[Callable[[], None]] = []

    @classmethod
    def create(
        cls,
        command: Literal["fix", "verify"],
        path: Path,
        settings: Settings,
        directory: Path | None = None,
    ) -> Self:
        """By default in a new folder among the runs."""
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
                settings=msgspec.to_builtins(settings),
                versions=_versions(),
            )
            run.emit(started)
        except OSError as error:
            raise _cannot_write(runs_dir, error) from error
        return run

    @classmethod
    def reopen(cls, record: Path, settings: Settings) -> Self:
        try:
            run = cls(Recorder(record, secrets()), settings)
            run._restore_patches()
            run.emit(events.RunResumed(_budget(settings), msgspec.to_builtins(settings)))
        except OSError as error:
            raise _cannot_write(record.parent, error) from error
        return run

    def _restore_patches(self) -> None:
        if self.state.started and self.state.started.command == "verify":
            return  # It reads the given patch file again.
        try:
            restore_patches(self.state, self.directory)
        except Stop:
            self.recorder.close()
            raise

    def send(self, command: events.CommandReceived) -> None:
        """From any thread."""
        if command.command == "stop" or command.node in self.state.nodes:
            self.emit(command)
            self.interrupted |= command.command == "stop"
            self.job_queue.post(command)

    def note(self, text: str, warning: bool = False) -> None:
        if all(note.text != text for note in self.state.notes):
            self.emit(events.Noted(text, warning))

    def execute(self, body: CommandFunction) -> Result:
        """The work has a thread of its own, so that an interrupt never waits for it."""
        endings: list[Stop] = []
        worker = threading.Thread(target=lambda: endings.append(self._guarded(body)), daemon=True)
        worker.start()
        try:
            while worker.is_alive() and not self.interrupted:
                worker.join(0.05)
        except KeyboardInterrupt:
            self.interrupted = True
        self.cancel.set()
        self.job_queue.cancel()
        worker.join(_UNWIND_SECONDS)
        for cleanup in self.cleanups:
            with suppress(OSError):  # On a full disk the others, and the result, are still due.
                cleanup()
        return self._finish(endings[0] if endings else self._interruption())

    def _guarded(self, body: CommandFunction) -> Stop:
        try:
            return body(self)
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
        advice = f"go on with `repairer resume {self.directory.name}`"
        return Stop(StopReason.INTERRUPTED, f"The run was interrupted; {advice}.")

    def _internal_error(self, error: Exception) -> Stop:
        log = self.directory / "error.log"
        with suppress(OSError):
            log.write_text("".join(traceback.format_exception(error)), errors="backslashreplace")
        cause = one_line(f"{type(error).__name__}: {error}")
        return Stop(StopReason.INTERNAL_ERROR, f"repairer failed ({cause}); please report {log}.")

    def _finish(self, stop: Stop) -> Result:
        started = self.state.started
        if (
            started
            and self.state.snapshot
            and (warning := subdirectory_warning(Path(started.path), stop.reason))
        ):
            with suppress(OSError):
                self.note(warning, warning=True)
        result = make_result(self.recorder, stop)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        peak_mb = peak / (1 << 20 if sys.platform == "darwin" else 1 << 10)
        with suppress(OSError):  # With a full disk, the result is still worth printing.
            self.recorder.close(
                events.RunStopped(result, round(peak_mb), round(time.process_time(), 2))
            )
        return result


def secrets() -> list[str]:
    return [*secret_values(os.environ), *token_values(os.environ)]


def _cannot_write(directory: Path, error: OSError) -> Stop:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        message = f"The disk that holds {directory} is full; free some space, or use --runs-dir."
        return Stop(StopReason.ENVIRONMENT_BROKEN, message)
    return bad_input(
        f"Cannot keep runs in {directory} ({error.strerror}); name another --runs-dir."
    )


def _budget(settings: Settings) -> events.Budget:
    return events.Budget(
        settings.max_seconds, settings.max_cost, settings.max_candidates, settings.max_depth
    )


def _versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in ("anthropic", "docker")}
    return {"repairer": __version__, "python": platform.python_version(), **libraries}


# Putting a run's verified patch in the user's folder.
