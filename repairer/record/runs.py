"""The directory that holds the runs: creates, lists and finds them."""

import os
import secrets
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import msgspec
import platformdirs

from repairer.record.events import Result, RunStarted, RunStopped
from repairer.record.log import RECORD_NAME, is_live
from repairer.stops import bad_input
from repairer.text import some_of

PATCH_NAME = "fix.patch"
PARTIAL_PATCH_NAME = "partial.patch"
GIVEN_PATCH_NAME = "given.patch"
PROMPT_NAME = "prompt.txt"

_TAIL_BYTES = 1 << 18  # More than any stop event, whose critique is capped.


@dataclass(frozen=True)
class RunSummary:
    """How a run started and, if it has, how it ended."""

    directory: Path
    started: RunStarted | None  # None if the record is unreadable.
    result: Result | None

    @property
    def outcome(self) -> str:
        if self.result:
            return self.result.stop_reason.value
        if is_live(self.directory / RECORD_NAME):
            return "running"
        return "died" if self.started else "unreadable"


def default_runs_dir() -> Path:
    return platformdirs.user_state_path("repairer") / "runs"


def runs_dir_of(setting: str | None) -> Path:
    """Return the directory that --runs-dir names, or the default."""
    return Path(os.path.realpath(os.path.expanduser(setting))) if setting else default_runs_dir()


def create_run_dir(runs_dir: Path) -> Path:
    """Create the directory of a new run. Its name is the run's id."""
    directory = runs_dir / f"{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
    try:
        directory.mkdir(parents=True, mode=0o700)  # A record holds the user's source.
    except OSError as error:
        raise bad_input(
            f"Cannot keep runs in {runs_dir} ({error.strerror}); name another --runs-dir."
        ) from error
    return directory


def list_runs(runs_dir: Path) -> list[RunSummary]:
    """Return a summary of each run, newest first."""
    runs = [summarise(record.parent) for record in runs_dir.glob(f"*/{RECORD_NAME}")]
    return sorted(runs, key=_start_time, reverse=True)


def _start_time(run: RunSummary) -> float:
    # The text itself would sort wrongly across time zones.
    try:
        return datetime.fromisoformat(run.started.started).timestamp() if run.started else 0
    except ValueError:
        return 0


def summarise(directory: Path) -> RunSummary:
    """Summarise a run from the first and last lines of its log."""
    started = result = None
    try:
        with (directory / RECORD_NAME).open("rb") as file:
            started = msgspec.json.decode(file.readline(), type=RunStarted)
            file.seek(max(0, file.seek(0, 2) - _TAIL_BYTES))
            last_line = file.read().rstrip().rpartition(b"\n")[2]
            result = msgspec.json.decode(last_line, type=RunStopped).result
    except (OSError, msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        pass
    return RunSummary(directory, started, result)


def find_record(run: str | None, runs_dir: Path) -> Path:
    """Return the log of a run, given its directory, log, id or id suffix, or else the newest."""
    if run is not None:
        for path in (Path(run, RECORD_NAME), Path(run), runs_dir / run / RECORD_NAME):
            if os.path.isfile(path):
                return path.resolve()
    directories = [summary.directory for summary in list_runs(runs_dir)]
    if not directories:
        raise bad_input(f"There are no runs in {runs_dir}; start one with `repairer fix`.")
    matches = [d for d in directories if d.name.endswith(run)] if run else directories[:1]
    if len(matches) > 1:
        raise bad_input(f"{run!r} fits {some_of([d.name for d in matches])}; give the whole id.")
    if not matches:
        raise bad_input(f"There is no run {run!r} in {runs_dir}; list them with `repairer runs`.")
    return (matches[0] / RECORD_NAME).resolve()
