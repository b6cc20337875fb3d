"""Runs an agent on this machine, and leaves none of its processes behind."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import psutil

from repairer.llm.client import CallContext

_POLL_SECONDS = 0.25
_KEPT_OUTPUT_BYTES = 1 << 20  # From the end, where agents print their result.


@dataclass(frozen=True)
class Finished:
    """How a process ended, and the end of what it printed."""

    status: int
    stdout: bytes
    stderr: bytes


def run_process(
    command: Sequence[str],
    stdin: bytes,
    directory: Path,
    environ: Mapping[str, str],
    context: CallContext,
) -> Finished:
    """Run the command to its end. Raise Cancelled or Stop if `context` ends it first."""
    # Files and not pipes, which a child that outlives the agent would hold open.
    with (
        tempfile.TemporaryFile() as given,
        tempfile.TemporaryFile() as stdout,
        tempfile.TemporaryFile() as stderr,
    ):
        given.write(stdin)
        given.seek(0)
        process = subprocess.Popen(
            command,
            stdin=given,
            stdout=stdout,
            stderr=stderr,
            cwd=directory,
            env=environ,
            start_new_session=True,
        )
        tree = _ProcessTree(process.pid)
        try:
            with context.cancel.calling(tree.kill):
                while process.poll() is None:
                    context.check()
                    tree.find_descendants()
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(_POLL_SECONDS)
        finally:
            tree.kill()
            process.wait()
        context.cancel.check()
        return Finished(process.returncode, _tail(stdout), _tail(stderr))


class _ProcessTree:
    """A session leader and its descendants.

    Agents start commands in sessions of their own, so killing the process group is not enough.
    Descendants are remembered because one whose parent has ended can no longer be found.
    """

    def __init__(self, leader: int) -> None:
        self._leader = psutil.Process(leader)
        self._descendants: frozenset[psutil.Process] = frozenset()

    def find_descendants(self) -> None:
        with suppress(psutil.Error):
            found = self._leader.children(recursive=True)
            self._descendants = frozenset(filter(psutil.Process.is_running, self._descendants))
            self._descendants |= frozenset(found)

    def kill(self) -> None:
        self.find_descendants()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._leader.pid, signal.SIGKILL)
        for process in self._descendants:
            with suppress(psutil.Error):
                process.kill()


def _tail(file: IO[bytes]) -> bytes:
    file.seek(max(file.seek(0, os.SEEK_END) - _KEPT_OUTPUT_BYTES, 0))
    return file.read(_KEPT_OUTPUT_BYTES)
