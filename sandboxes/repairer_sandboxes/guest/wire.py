"""The format of the messages between the host, the supervisor and its workers.

Each message is one line of JSON. Those that travel towards the host start with a one-letter tag.
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from enum import Enum
from typing import Any, Dict, Generic, Mapping, TypeVar

from .originals import os, signal
from .requests import Mode, ProjectConfig, Request, request_to_json

JsonObject = Dict[str, Any]
RequestT = TypeVar("RequestT", bound=Request, covariant=True)

# From a worker to the host. The supervisor forwards these without parsing them.
REPORT = b"R"
COLLECTED = b"C"
FINDINGS = b"L"  # What a request asks for besides reports, such as the loaded modules.
NOT_COMPILING = b"N"
COMMAND_RESULT = b"X"

# From the supervisor to the host.
ENDED = b"E"
SLOW_TEST = b"S"  # The test that has been running for a long time, or "" once it has ended.
REUSED_FORK = b"U"  # The job runs in a fork that has run other jobs.

# From a worker to the supervisor.
READY = b"r"  # A fork server is waiting for jobs.
RUNNING = b"p"  # The id of the process that runs the job.
TEST_STARTED = b"s"  # A test or a file's collection begins, with its deadlines.
COMMAND_STARTED = b"c"  # A command begins, with its deadline.
TIMEOUT_REPORT = b"t"  # The report to use if the current test has to be killed.
TESTS_DONE = b"d"
DECLINED = b"x"  # Why this worker cannot run the job soundly.
EXITED = b"e"  # A fork has ended.
REUSABLE = b"y"  # Whether a fork that has rejected a candidate now waits for the next job.
DATABASE_KEPT = b"b"  # Whether a migrated database remains for the next job.

TIMEOUT_SIGNAL = signal.SIGXCPU  # Tests use the alarm and the user signals themselves.
TIMED_OUT_STATUS = 124  # The exit status of a worker whose command was killed.
MAX_LINE_BYTES = 64 << 20

_LENGTH_DIGITS = 10
_SURROGATE = re.compile("[\ud800-\udfff]")
# Bound now, because tests replace these.
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_decode = json.JSONDecoder().decode


class Action(str, Enum):
    """What a message from the host tells the supervisor to do."""

    PUT_FILES = "put"
    PUT_BYTECODE = "bytecode"
    CONFIGURE = "configure"
    RUN = "run"
    ABORT = "abort"


class EntryKind(str, Enum):
    """The kind of a path that the host sends."""

    FILE = "file"
    EXECUTABLE = "executable"
    LINK = "link"
    DIRECTORY = "directory"
    DELETED = "deleted"


@dataclass(frozen=True)
class WorkerConfig:
    """The supervisor's first message to a worker."""

    mode: Mode
    root: str
    scratch: str  # A writable directory outside `root`.
    rlimits: Mapping[str, int]
    project: ProjectConfig

    def pack(self) -> bytes:
        return pack(b"", {**vars(self), "project": vars(self.project)})


@dataclass(frozen=True)
class Job(Generic[RequestT]):
    """A request as the supervisor hands it to a worker."""

    request: RequestT
    write_bytecode: bool = True
    database_is_ready: bool = False  # An earlier job left a database with the same migrations.
    # How the test fails without a patch. If it is given, the fork may try to be reused.
    expected_failure: JsonObject | None = None

    def pack(self) -> bytes:
        return pack(b"", {**vars(self), "request": request_to_json(self.request)})


def pack(tag: bytes, value: object) -> bytes:
    """Return a message's line. Lone surrogates, which the host would reject, are replaced."""
    text = _encode(value)
    try:
        return tag + text.encode() + b"\n"
    except UnicodeEncodeError:
        return tag + _SURROGATE.sub("\ufffd", text).encode() + b"\n"


def unpack(line: bytes) -> Any:
    """Return the value in a line that has no tag."""
    return _decode(line.decode())


def with_length(data: bytes) -> bytes:
    """Return binary data in the form that the boot script and `Reader.sized` read."""
    return b"%0*d" % (_LENGTH_DIGITS, len(data)) + data


def write_all(fd: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(fd, view) :]


class Reader:
    """A buffered reader of a pipe. Unlike a file object, it can be used together with `poll`."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.buffer = bytearray()

    def fill(self) -> bool:
        """Read once into the buffer. Return False at the end of the stream."""
        chunk = os.read(self.fd, 1 << 16)
        self.buffer += chunk
        return bool(chunk)

    def whole_lines(self) -> list[bytes]:
        """Remove and return the buffer's complete lines, without reading more."""
        end = self.buffer.rfind(b"\n") + 1
        if not end and len(self.buffer) > MAX_LINE_BYTES:
            self.buffer.clear()
        return self.take(end).split(b"\n")[:-1]

    def line(self) -> bytes:
        """Wait for the next line and return it. Raise EOFError at the end of the stream."""
        searched = 0
        while (end := self.buffer.find(b"\n", searched)) < 0:
            searched = len(self.buffer)
            if not self.fill():
                raise EOFError
        return self.take(end + 1)

    def sized(self) -> bytes:
        """Wait for data that `with_length` wrote, and return it."""
        return self.take(int(self.take(_LENGTH_DIGITS)))

    def take(self, size: int) -> bytes:
        """Wait for `size` bytes and return them. Raise EOFError at the end of the stream."""
        while len(self.buffer) < size:
            if not self.fill():
                raise EOFError
        data = bytes(self.buffer[:size])
        del self.buffer[:size]
        return data
