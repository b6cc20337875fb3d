"""Reading a record, whether it is finished, still growing or torn by a kill."""

import fcntl
from pathlib import Path

import msgspec

from repairer.record.events import FORMAT, AnyEvent, Event, RunStarted
from repairer.record.state import RunState
from repairer.stops import Stop, bad_input

RECORD_NAME = "events.jsonl"

_decoder: msgspec.json.Decoder[Event] = msgspec.json.Decoder(AnyEvent)


class _Header(msgspec.Struct):
    event: str
    format: int = FORMAT


class RecordReader:
    """Each `read` gives the events that are new since the last one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.offset = 0  # The end of the last whole line.
        self.torn = False  # Whether an unfinished line follows it.
        self._line_number = 0

    def read(self) -> list[Event]:
        try:
            with self.path.open("rb") as file:
                file.seek(self.offset)
                *lines, rest = file.read().split(b"\n")
        except OSError as error:
            raise bad_input(f"Cannot read {self.path}: {error.strerror}.") from error
        found = [event for line in lines if (event := self._decode(line))]
        self.offset += sum(map(len, lines)) + len(lines)
        self.torn = bool(rest)
        return found

    def read_state(self) -> RunState:
        """The fold of a new reader's first `read`."""
        try:
            return RunState.of(self.read())
        except KeyError as error:
            raise damaged(self.path, "lines are missing from it") from error

    def _decode(self, line: bytes) -> Event | None:
        self._line_number += 1
        try:
            if self._line_number == 1:
                self._check_format(msgspec.json.decode(line, type=_Header))
            return _decoder.decode(line)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            # A later release may add kinds of event without changing the format.
            if not line.strip() or str(error).endswith("at `$.event`"):
                return None
            raise damaged(self.path, f"line {self._line_number}: {error}") from error

    def _check_format(self, header: _Header) -> None:
        if header.event != RunStarted.__struct_config__.tag:
            raise damaged(self.path, "it does not begin with a run's start")
        if header.format > FORMAT:
            raise bad_input(
                f"{self.path} has format {header.format} and this repairer reads up to {FORMAT}; "
                "upgrade repairer."
            )


def damaged(path: Path, cause: str) -> Stop:
    return bad_input(f"{path} is not a readable record ({cause}); name another run.")


def load_state(path: Path) -> RunState:
    state = RecordReader(path).read_state()
    if state.started is None:
        raise damaged(path, "it is empty")
    return state


def is_live(path: Path) -> bool:
    """Whether a process is writing the record. Its lock dies with it, even on SIGKILL."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        pass
    return False
