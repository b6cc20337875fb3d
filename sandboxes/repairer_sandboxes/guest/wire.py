"""Messages between the host, the supervisor and its workers: a tag letter, JSON, a line feed."""

from __future__ import annotations

import json
import re
from typing import Any, Dict

from .originals import os

Message = Dict[str, Any]

# To the host. The supervisor passes the first five on from a worker without parsing them.
REPORT = b"R"
COLLECTED = b"C"
LEARNED = b"L"  # Coverage of imports, loaded modules, observed types, recorded calls.
NOT_COMPILING = b"N"
RAN = b"X"  # A shell command.
ENDED = b"E"
SLOW = b"S"  # The test that has been running for long, or "" once it has ended.
REUSED = b"U"  # The job runs in a fork that has run others.

# From a worker to the supervisor alone.
READY = b"r"  # A fork server waits for jobs.
RUNNING = b"p"  # The process that runs the job.
STARTED = b"s"  # A test or a module begins, with its deadline.
STUCK = b"t"  # The report to use if this test must be killed.
TESTS_DONE = b"d"
DECLINED = b"x"  # This worker cannot run the job soundly.
EXITED = b"e"
STAYING = b"y"  # Whether the fork, having rejected a candidate, waits for the next job.
COMMAND = b"c"  # A command begins, with its deadline.
DATABASE = b"b"  # Whether a migrated database is there to be used again.

TIMED_OUT_STATUS = 124  # Of a worker whose command was killed.
MAX_LINE_BYTES = 64 << 20

_SURROGATE = re.compile("[\ud800-\udfff]")
# Bound now, because tests replace these.
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_decode = json.JSONDecoder().decode


def pack(tag: bytes, value: object) -> bytes:
    text = _encode(value)
    try:
        return tag + text.encode() + b"\n"
    except UnicodeEncodeError:
        return tag + _SURROGATE.sub("\ufffd", text).encode() + b"\n"


def unpack(line: bytes) -> Any:
    return _decode(line.decode())


def write_all(fd: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(fd, view) :]


class Reader:
    """Unlike a buffered file, it can be mixed with `poll`."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.buffer = bytearray()

    def fill(self) -> bool:
        """Reads once; False at the end of the stream."""
        chunk = os.read(self.fd, 1 << 16)
        self.buffer += chunk
        return bool(chunk)

    def whole_lines(self) -> list[bytes]:
        end = self.buffer.rfind(b"\n") + 1
        if not end and len(self.buffer) > MAX_LINE_BYTES:
            self.buffer.clear()
        return self.take(end).split(b"\n")[:-1]

    def line(self) -> bytes:
        searched = 0
        while (end := self.buffer.find(b"\n", searched)) < 0:
            searched = len(self.buffer)
            if not self.fill():
                raise EOFError
        return self.take(end + 1)

    def take(self, size: int) -> bytes:
        while len(self.buffer) < size:
            if not self.fill():
                raise EOFError
        data = bytes(self.buffer[:size])
        del self.buffer[:size]
        return data
