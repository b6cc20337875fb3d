"""A channel to a child process, for the sandboxes that are one."""

import os
import select
import signal
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress

from repairer_sandboxes.protocol import SandboxLayout

_EXIT_SECONDS = 1.5


class PipeChannel:
    def __init__(
        self,
        command: Sequence[str],
        layout: SandboxLayout,
        env: Mapping[str, str],
        pass_fds: Sequence[int] = (),
    ) -> None:
        self.layout = layout
        self._lock = threading.Lock()
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as the channel
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._stderr,
            bufsize=0,
            cwd="/",
            env=env,
            pass_fds=pass_fds,
            start_new_session=True,  # Away from the terminal and its Ctrl-C.
        )
        assert self._process.stdin and self._process.stdout
        self._stdin, self._stdout = self._process.stdin, self._process.stdout

    def send(self, data: bytes) -> None:
        view = memoryview(data)
        try:
            while view:
                view = view[self._stdin.write(view) :]
        except ValueError as error:
            raise BrokenPipeError from error

    def receive(self, seconds: float) -> bytes:
        try:
            poller = select.poll()
            poller.register(self._stdout, select.POLLIN)
            if not poller.poll(seconds * 1000):
                raise TimeoutError
            return self._stdout.read(1 << 18)
        except ValueError:
            return b""

    def complaints(self) -> str:
        with self._lock:
            if self._stderr.closed:
                return ""
            size = os.fstat(self._stderr.fileno()).st_size
            return os.pread(self._stderr.fileno(), 2000, max(0, size - 2000)).decode(
                errors="replace"
            )

    def close(self) -> None:
        with self._lock:
            self._stdin.close()  # The guest's cue to clean up and leave.
            try:
                self._process.wait(_EXIT_SECONDS)
            except subprocess.TimeoutExpired:
                with suppress(ProcessLookupError):
                    os.killpg(self._process.pid, signal.SIGKILL)
                self._process.wait()
            self._stdout.close()
            self._stderr.close()
