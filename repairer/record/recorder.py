"""Writing the record. Every change of a run's state goes through `Recorder.emit`."""

import fcntl
import os
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from repairer.record.events import Event, NodeProposed
from repairer.record.masking import MASK, save_unmasked
from repairer.record.reader import RecordReader
from repairer.stops import bad_input

T = TypeVar("T")
Emit = Callable[[Event], None]

# A local server takes any key, and blanking out one such as "x" or "1" would spoil the JSON.
_SHORTEST_SECRET = 8

_encode = msgspec.json.Encoder().encode


class Recorder:
    """Appends to a new or an existing record, from any thread."""

    def __init__(self, path: Path, secrets: Iterable[str] = ()) -> None:
        self.path = path
        self.listeners: list[Emit] = []
        self._secrets = [
            _encode(secret)[1:-1] for secret in secrets if len(secret) >= _SHORTEST_SECRET
        ]
        self._lock = threading.RLock()
        self._file = path.open("ab", buffering=0)
        try:
            self._claim()
            reader = RecordReader(path)
            self.state = reader.read_state()
        except BaseException:
            self._file.close()
            raise
        self._size = reader.offset
        self._file.truncate(self._size)  # A torn last line would spoil the next one.
        self._zero = time.monotonic() - self.state.seconds

    @property
    def seconds(self) -> float:
        """Running time, without the gap before a resumption."""
        return time.monotonic() - self._zero

    def emit(self, event: Event) -> None:
        with self._lock:
            if self.state.result is not None and self._file.closed:
                return  # A cancelled job that outlived its run; the stop stays the last line.
            event.at = round(self.seconds, 3)
            line = self._line(event)
            if isinstance(event, NodeProposed) and MASK.encode() in line:
                save_unmasked(self.path.parent, event.node, event.patch)
            self._append(line)
            self.state.apply(event)
            for listener in self.listeners:
                listener(event)

    def close(self, last: Event | None = None) -> None:
        with self._lock:
            try:
                if last is not None:
                    self.emit(last)
                    os.fsync(self._file.fileno())
            finally:
                self._file.close()

    def redact(self, value: T) -> T:
        """As the record would hold it, for what is shown without being read back from there."""
        return msgspec.json.decode(self._line(value), type=type(value))

    def _claim(self) -> None:
        # A viewer's `is_live` holds the lock for an instant, so one refusal proves nothing.
        for _ in range(20):
            try:
                return fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.01)
        raise bad_input(f"Run {self.path.parent.name} is still going; follow it with `watch`.")

    def _line(self, event: object) -> bytes:
        try:
            line = _encode(event)
        except UnicodeEncodeError:
            line = _encode(_without_surrogates(msgspec.to_builtins(event)))
        for secret in self._secrets:
            line = line.replace(secret, MASK.encode())
        return line + b"\n"

    def _append(self, line: bytes) -> None:
        try:
            written = 0
            while written < len(line):
                written += self._file.write(line[written:])
        except OSError:
            self._file.truncate(self._size)  # On a full disk, leave only whole lines.
            raise
        self._size += len(line)


def _without_surrogates(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {_without_surrogates(k): _without_surrogates(v) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [_without_surrogates(item) for item in value]
    return value
