"""Writes and reads the event log, `events.jsonl`, and the real text of masked patches."""

import fcntl
import glob
import json
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from repairer.masking import MASK, SecretMasker
from repairer.patch.patch import FileChange, Files, Patch
from repairer.record.events import (
    FORMAT,
    AnyEvent,
    Event,
    NodeProposed,
    Noted,
    RunStarted,
    SourceShown,
)
from repairer.record.state import RunState
from repairer.stops import Stop, bad_input
from repairer.text import escape_surrogates

RECORD_NAME = "events.jsonl"

_decoder: msgspec.json.Decoder[Event] = msgspec.json.Decoder(AnyEvent)

T = TypeVar("T")
Emit = Callable[[Event], None]


_encode = msgspec.json.Encoder().encode

# Beside the record, and like the snapshot never part of a CI artifact.
UNMASKED_NAME = "unmasked-patches.jsonl"


class _Header(msgspec.Struct):
    event: str
    format: int = FORMAT


class RecordReader:
    """Reads a log that may be finished, still growing, or cut off in the middle of a line."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.offset = 0  # The end of the last whole line.
        self.torn = False  # Whether an unfinished line follows it.
        self._line_number = 0

    def read(self) -> list[Event]:
        """Return the events that were written since the last call."""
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
        """Replay the whole log. The reader must not have been used yet."""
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
    """Return the error for a log that cannot be read."""
    return bad_input(f"{path} is not a readable record ({cause}); name another run.")


def load_state(path: Path) -> RunState:
    """Replay a log. Raises Stop if it is empty or damaged."""
    state = RecordReader(path).read_state()
    if state.started is None:
        raise damaged(path, "it is empty")
    return state


def is_live(path: Path) -> bool:
    """Return whether a process is writing the log. Its lock ends with it, even on SIGKILL."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        pass
    return False


class Recorder:
    """Appends to a new or an existing log, and keeps `state` in step with it.

    Any thread may emit. Listeners get the events one at a time, in the order of the log. They run
    outside the log's lock, so a slow listener delays only one thread, and `state` may already
    include later events.
    """

    def __init__(self, path: Path, secrets: Iterable[str] = ()) -> None:
        self.path = path
        self.listeners: list[Emit] = []
        # The record is masked as JSON, so each secret is looked for in its escaped form.
        self._mask = SecretMasker(_encode(secret)[1:-1].decode() for secret in secrets)
        self._lock = threading.RLock()  # Guards the file and the state.
        self._undelivered: deque[Event] = deque()
        self._delivery_lock = threading.Lock()
        self._file = path.open("ab", buffering=0)
        try:
            self._lock_file()
            reader = RecordReader(path)
            self.state = reader.read_state()
        except BaseException:
            self._file.close()
            raise
        self._size = reader.offset
        self._file.truncate(self._size)  # An unfinished last line would corrupt the next.
        self._zero = time.monotonic() - self.state.seconds

    @property
    def seconds(self) -> float:
        """Running time, without the gap before a resumption."""
        return time.monotonic() - self._zero

    def emit(self, event: Event) -> None:
        """Write the event, apply it to the state, and pass it to the listeners."""
        self._write(event)
        # If another thread is delivering, it delivers this event too.
        while self._undelivered and self._delivery_lock.acquire(blocking=False):
            try:
                self._deliver()
            finally:
                self._delivery_lock.release()

    def warn(self, text: str) -> None:
        """Tell the user something that also belongs in the result's warnings."""
        self.note(text, warning=True)

    def note(self, text: str, warning: bool = False) -> None:
        """Tell the user something, unless this run has said it already."""
        if all(note.text != text for note in self.state.notes):
            self.emit(Noted(text, warning))

    def close(self, last: Event | None = None) -> None:
        """Write a last event, close the log, and wait until the listeners have every event."""
        with self._lock:
            try:
                if last is not None:
                    self._write(last)
                    os.fsync(self._file.fileno())
            finally:
                self._file.close()
        with self._delivery_lock:
            self._deliver()

    def redact(self, value: T) -> T:
        """Return the value as the log would hold it, with secrets masked."""
        return msgspec.json.decode(self._line(value), type=type(value))

    def _write(self, event: Event) -> None:
        with self._lock:
            if self.state.result is not None and self._file.closed:
                return  # A cancelled job that outlived its run; the stop stays the last line.
            event.at = round(self.seconds, 3)
            line = self._line(event)
            if isinstance(event, NodeProposed) and MASK.encode() in line:
                save_unmasked(self.path.parent, event.node, event.patch)
            self._append(line)
            self.state.apply(event)
            if self.listeners:
                self._undelivered.append(event)

    def _deliver(self) -> None:
        while self._undelivered:
            event = self._undelivered.popleft()
            for listener in tuple(self.listeners):
                listener(event)

    def _lock_file(self) -> None:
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
        if self._mask:
            line = self._mask(line.decode()).encode()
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
        return escape_surrogates(value)
    if isinstance(value, dict):
        return {_without_surrogates(k): _without_surrogates(v) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [_without_surrogates(item) for item in value]
    return value


def show_sources(recorder: Recorder, files: Files, paths: Iterable[str]) -> None:
    """Log the text of each file once, so that a viewer needs nothing but the log."""
    for path in paths:
        if path not in recorder.state.sources and path in files:
            recorder.emit(SourceShown(path, files[path].decode(errors="replace")))


def has_mask(patch: Patch) -> bool:
    """Return whether a secret was masked in the patch."""
    return any(
        MASK in change.path or any(MASK in hunk.text for hunk in change.hunks)
        for change in patch.changes
    )


def save_unmasked(run_dir: Path, node: int, patch: Patch) -> None:
    """Keep a node's real patch for `restore_patches`."""
    path = run_dir / UNMASKED_NAME
    # The standard library's JSON, unlike msgspec's, carries names that are not UTF-8.
    line = json.dumps(msgspec.to_builtins((node, patch))).encode()
    path.touch(mode=0o600)
    with path.open("ab") as file:
        # The newline comes first, so that an unfinished line cannot corrupt this one.
        file.write(b"\n" + line)


def restore_patches(state: RunState, run_dir: Path) -> None:
    """Give each node of a state that was read from a record its real patch. Raises Stop."""
    patch_by_node: dict[int, Patch] = {}
    with suppress(FileNotFoundError):
        for line in (run_dir / UNMASKED_NAME).read_bytes().split(b"\n"):
            with suppress(ValueError, msgspec.ValidationError):
                number, patch = msgspec.convert(json.loads(line), tuple[int, Patch])
                patch_by_node[number] = patch
    for node in state.nodes.values():
        if not has_mask(node.patch):
            continue
        if node.id not in patch_by_node:
            raise bad_input(
                f"Run {run_dir.name} has its patches only with a secret masked, "
                "so they cannot be tested again; start a new run."
            )
        node.proposed.patch = patch_by_node[node.id]


def matches_record(patch: Patch, recorded: Patch) -> bool:
    """Return whether the two patches are the same, where a mask stands for any text."""
    return len(patch.changes) == len(recorded.changes) and all(
        fnmatchcase(_as_text(real), "*".join(map(glob.escape, _as_text(masked).split(MASK))))
        for real, masked in zip(patch.changes, recorded.changes, strict=True)
    )


def _as_text(change: FileChange) -> str:
    """Describe a change in a form that does not depend on how its lines are split into hunks."""
    runs: list[tuple[int, int, bytes]] = []
    for hunk in change.hunks:
        if runs and runs[-1][1] == hunk.start:
            start, _, data = runs.pop()
            runs.append((start, hunk.stop, data + hunk.data))
        elif hunk.removed or hunk.added:
            runs.append((hunk.start, hunk.stop, hunk.data))
    path = change.path.encode(errors="backslashreplace")  # As the record spells it.
    return repr((change.kind, path, runs))
