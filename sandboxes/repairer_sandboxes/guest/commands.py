"""A worker's run of a shell command: another test runner, a check, a build or a formatter."""

from __future__ import annotations

import base64
import glob
import os
import select
import subprocess
import time
from contextlib import suppress
from typing import Iterator

from . import system, wire
from .fork_server import Link
from .wire import Message

_GRACE_SECONDS = 5
_END_BYTES = 256 << 10  # Of the output's start, and again of its end.
_FILES_BYTES = 32 << 20


def run_command(job: Message, root: str, link: Link) -> int:
    began = time.monotonic()
    deadline = began + job["startup_seconds"]
    # The deadline is kept here, so that a hung command's output is not lost.
    link.send(wire.COMMAND, job["startup_seconds"] + _GRACE_SECONDS)
    for path in _results(job["results"]):
        os.unlink(path)  # An old report must not speak for this run.
    if job["before"]:
        _shell(job["before"], deadline)
    status, output = _shell(job["command"], deadline)
    text = output.decode(errors="replace")
    for prefix in (f"file://{root}/", f"{root}/"):
        text = text.replace(prefix, "")
    ran = {
        "command": job["command"],
        "status": status,
        "output": text,
        "seconds": time.monotonic() - began,
        "files": dict(_read(job["fetch"])),
        "results": [data for _, data in _read(_results(job["results"]), without=f"{root}/")],
        "is_build": job.get("is_build", False),
    }
    link.send(wire.RAN, ran)
    return 0 if status == 0 else wire.TIMED_OUT_STATUS if status is None or status < 0 else 1


def _shell(command: str, deadline: float) -> tuple[int | None, bytes]:
    process = subprocess.Popen(
        ["/bin/sh", "-c", command],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={"NO_COLOR": "1", "CI": "true", **os.environ},  # Else some runners wait for changes.
        start_new_session=True,
    )
    assert process.stdout
    fd, head, tail = process.stdout.fileno(), b"", b""
    while time.monotonic() < deadline:
        # Not to the end of the output: a server that it left behind may hold that open.
        ended = process.poll() is not None
        chunk = os.read(fd, 1 << 16) if select.select([fd], [], [], 0.02 * (not ended))[0] else None
        if chunk == b"":
            with suppress(subprocess.TimeoutExpired):
                process.wait(deadline - time.monotonic())
        if not chunk and (ended or chunk == b""):
            break
        if len(head) < _END_BYTES:
            head += chunk or b""
        else:
            tail = (tail + (chunk or b""))[-_END_BYTES:]
    status = process.poll()
    system.kill_group(process.pid)
    return status, head + tail


def _results(pattern: str) -> list[str]:
    """A file, the XML files in a folder, or a glob's matches."""
    if os.path.isdir(pattern):
        pattern = os.path.join(glob.escape(pattern), "**", "*.xml")
    found = [pattern] if os.path.isfile(pattern) else glob.glob(pattern, recursive=True)
    return sorted(filter(os.path.isfile, found))


def _read(paths: list[str], without: str = "") -> Iterator[tuple[str, str]]:
    room = _FILES_BYTES
    for path in filter(os.path.isfile, paths):
        with suppress(OSError), open(path, "rb") as file:
            data = file.read(room + 1)
            if len(data) <= room:
                room -= len(data)
                yield path, base64.b64encode(data.replace(os.fsencode(without), b"")).decode()
