"""What a batch has finished and spent, kept so that a restart repeats neither."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path
from typing import Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from repairer.batch.orders import BatchTask, Outcome
from repairer.stops import bad_input

FORMAT = 1


class _JournalEntry(Struct):
    """A task's allowance is charged when it starts, and what it left is given back at its end."""

    format: int
    id: str
    usd: float
    fingerprint: str = ""
    outcome: Outcome | None = None


class Journal:
    def __init__(self, path: Path, fresh: bool = False) -> None:
        self.charged_usd = 0.0
        self._outcome_by_task: dict[tuple[str, str], Outcome] = {}
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._file = path.open("a+b")
        except OSError as error:
            message = f"Cannot write to {path.parent} ({error.strerror}); name another --runs-dir."
            raise bad_input(message) from error
        try:
            self._claim()
            whole = b"" if fresh else path.read_bytes().rpartition(b"\n")[0]
            for line in whole.splitlines():
                self._take_in(_decode(line, path))
            self._file.truncate(len(whole) + bool(whole))  # A kill may have torn the last line.
        except BaseException:
            self._file.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with suppress(OSError):  # The write that failed has been reported.
            self._file.close()

    def searched(self, order: BatchTask) -> Outcome | None:
        """The outcome of a search that need not be made again."""
        outcome = self._outcome_by_task.get((order.id, order.fingerprint))
        kept = outcome and os.path.exists(outcome.result.record or "")  # Else `clean` took it.
        return outcome if kept else None

    def begin(self, order: BatchTask, allowance_usd: float) -> None:
        self._append(_JournalEntry(FORMAT, order.id, allowance_usd))

    def end(self, order: BatchTask, allowance_usd: float, outcome: Outcome) -> None:
        lean = replace(outcome, replies={}, files={}, objects=[])
        usd = outcome.spent_usd - allowance_usd
        self._append(_JournalEntry(FORMAT, order.id, usd, order.fingerprint, lean))

    def _claim(self) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise bad_input("Another process is running these tasks; wait for it.") from error

    def _append(self, entry: _JournalEntry) -> None:
        self._file.write(msgspec.json.encode(entry) + b"\n")
        self._file.flush()
        os.fsync(self._file.fileno())
        self._take_in(entry)

    def _take_in(self, entry: _JournalEntry) -> None:
        self.charged_usd = round(self.charged_usd + entry.usd, 9)
        if entry.outcome and (entry.outcome.finished or entry.outcome.undelivered):
            self._outcome_by_task[entry.id, entry.fingerprint] = entry.outcome


def _decode(line: bytes, path: Path) -> _JournalEntry:
    try:
        entry = msgspec.json.decode(line, type=_JournalEntry)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise bad_input(f"{path} is not a readable journal; start over with --fresh.") from error
    if entry.format > FORMAT:
        raise bad_input(f"{path} is from a later release; upgrade repairer, or use --fresh.")
    return entry
