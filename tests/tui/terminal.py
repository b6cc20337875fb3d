"""The UI as a real process on a 160x48 pseudo-terminal."""

import fcntl
import os
import pty
import select
import signal
import struct
import subprocess
import sys
import termios
import time
from contextlib import contextmanager

WATCH = """
import pathlib, sys
from repairer_tui.app import watch
from repairer_tui.commands import Actions
watch(pathlib.Path(sys.argv[1]), Actions())
"""


class Terminal:
    def __init__(self, program, record):
        self.fd, child_fd = pty.openpty()
        fcntl.ioctl(child_fd, termios.TIOCSWINSZ, struct.pack("HHHH", 48, 160, 0, 0))
        env = {**os.environ, "TERM": "xterm-256color", "COLUMNS": "160", "LINES": "48"}
        env.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package is compiled.
        ends = {"stdin": child_fd, "stdout": child_fd, "stderr": child_fd}
        self.process = subprocess.Popen([sys.executable, "-c", program, record], env=env, **ends)
        os.close(child_fd)
        self._file = os.fdopen(self.fd, "wb", buffering=0)

    def wait_for(self, text):
        seen = b""
        deadline = time.monotonic() + 60
        while text.encode() not in seen:
            if time.monotonic() > deadline:
                raise TimeoutError(f"The UI never drew {text!r}.")
            if select.select([self.fd], [], [], 1)[0]:
                seen += os.read(self.fd, 1 << 16)

    def drain(self, seconds):
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            if select.select([self.fd], [], [], left)[0]:
                os.read(self.fd, 1 << 16)

    def press(self, key):
        self._file.write(key.encode())

    def hang_up(self):
        self._file.close()
        self.process.send_signal(signal.SIGHUP)


@contextmanager
def terminal(program, record):
    opened = Terminal(program, record)
    try:
        yield opened
    finally:
        opened.process.kill()
        opened.process.wait()
        opened.hang_up()
