"""A worker process's entry point: it runs pytest, a shell command or a snippet of Python.

In the two fork modes (see `requests.Mode`) the worker becomes a server that forks for each job.
"""

from __future__ import annotations

import base64
import gc
import glob
import importlib
import linecache
import os
import select
import signal
import subprocess
import sys
import time
import traceback
from contextlib import contextmanager, suppress
from typing import Iterator, NoReturn

from . import system, wire
from .bytecode import BytecodeCache
from .fork_server import ForkServer, SupervisorLink, exit_now
from .paths import Repository
from .random_state import unseeded_generators
from .requests import BuildRequest, CommandRequest, Mode, SnippetRequest, TestRequest

_COMMAND_GRACE_SECONDS = 5
_POLL_SECONDS = 0.02
_OUTPUT_END_BYTES = 256 << 10  # Kept from the start of a command's output, and from its end.
_MAX_FILE_BYTES = 32 << 20  # For all the files that are sent back.


def main() -> NoReturn:
    """Run the supervisor's job."""
    link = SupervisorLink(jobs_fd=int(sys.argv[2]), events_fd=int(sys.argv[3]))
    config = link.read_config()
    job = link.next_job()
    records = isinstance(job.request, TestRequest) and job.request.report_bytecode
    bytecode = BytecodeCache(link.read_bytecode(), records)
    bytecode.install()
    system.limit_resources(config.rlimits)
    system.prefer_for_oom_kill()
    repository = Repository(config.root)
    if config.mode is Mode.UNCOLLECTED_FORK:
        with _long_lived_objects():
            generators = unseeded_generators(lambda: _preload_pytest(config.project.preload))
        if repository.modules():
            link.decline("pytest itself imports the project")
        job = ForkServer(link).fork_for_each_job()
        for generator in generators:
            generator.seed()
    sys.dont_write_bytecode = not job.write_bytecode
    if isinstance(job.request, SnippetRequest):
        exit_now(_run_snippet(job.request.code))
    if isinstance(job.request, CommandRequest):
        exit_now(_run_command(job.request, config.root, link))
    with _long_lived_objects():
        from .pytest_plugin import run_pytest  # A project with only commands may have no pytest.

    exit_now(run_pytest(config, job, link, repository, bytecode))


@contextmanager
def _long_lived_objects() -> Iterator[None]:
    """Keep the garbage collector from examining anything that exists at the block's end."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _preload_pytest(other_modules: tuple[str, ...]) -> None:
    from .pytest_compat import builtin_plugin_modules

    for name in (f"{__package__}.pytest_plugin", *builtin_plugin_modules(), *other_modules):
        with suppress(Exception):
            importlib.import_module(name)


def _run_snippet(code: str) -> int:
    """Run Python code as a script, and return its exit status."""
    signal.signal(wire.TIMEOUT_SIGNAL, signal.default_int_handler)  # Shows where it hung.
    linecache.cache["<snippet>"] = (len(code), None, code.splitlines(True), "<snippet>")
    try:
        exec(compile(code, "<snippet>", "exec", dont_inherit=True), {"__name__": "__main__"})
    except SystemExit as stop:
        return stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except BaseException as error:
        frames = error.__traceback__.tb_next if error.__traceback__ else None
        traceback.print_exception(type(error), error, frames)
        return 1
    return 0


def _run_command(request: CommandRequest, root: str, link: SupervisorLink) -> int:
    """Run a shell command, send its result, and return the worker's exit status."""
    began = time.monotonic()
    # The worker enforces the deadline itself, so that a hung command's output is not lost.
    deadline = began + request.seconds
    link.send(wire.COMMAND_STARTED, request.seconds + _COMMAND_GRACE_SECONDS)
    for path in _result_files(request.results):
        os.unlink(path)  # An old report must not be taken for this run's.
    if request.before:
        _run_shell(request.before, deadline)
    status, output = _run_shell(request.command, deadline)
    text = output.decode(errors="replace")
    for prefix in (f"file://{root}/", f"{root}/"):
        text = text.replace(prefix, "")
    results = _read_files(_result_files(request.results), strip=f"{root}/")
    result = {
        "command": request.command,
        "status": status,
        "output": text,
        "seconds": time.monotonic() - began,
        "files": dict(_read_files(request.fetch)),
        "results": [data for _, data in results],
        "is_build": isinstance(request, BuildRequest),
    }
    link.send(wire.COMMAND_RESULT, result)
    if status is None or status < 0:
        return wire.TIMED_OUT_STATUS
    return 0 if status == 0 else 1


def _run_shell(command: str, deadline: float) -> tuple[int | None, bytes]:
    """Return a command's exit status (None if it timed out) and both ends of its output."""
    process = subprocess.Popen(
        ["/bin/sh", "-c", command],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={"NO_COLOR": "1", "CI": "true", **os.environ},  # Without CI, some runners never exit.
        start_new_session=True,
    )
    assert process.stdout
    fd = process.stdout.fileno()
    head = tail = b""
    while time.monotonic() < deadline:
        has_exited = process.poll() is not None
        if not select.select([fd], [], [], 0 if has_exited else _POLL_SECONDS)[0]:
            if has_exited:
                break  # A server that the command left behind may keep the pipe open.
            continue
        chunk = os.read(fd, 1 << 16)
        if not chunk:
            with suppress(subprocess.TimeoutExpired):
                process.wait(deadline - time.monotonic())
            break
        if len(head) < _OUTPUT_END_BYTES:
            head += chunk
        else:
            tail = (tail + chunk)[-_OUTPUT_END_BYTES:]
    status = process.poll()
    system.kill_group(process.pid)
    return status, head + tail


def _result_files(pattern: str) -> tuple[str, ...]:
    """Return the named file, the XML files in the named directory, or a glob's matches."""
    if os.path.isdir(pattern):
        pattern = os.path.join(glob.escape(pattern), "**", "*.xml")
    found = [pattern] if os.path.isfile(pattern) else glob.glob(pattern, recursive=True)
    return tuple(sorted(filter(os.path.isfile, found)))


def _read_files(paths: tuple[str, ...], strip: str = "") -> Iterator[tuple[str, str]]:
    """Yield each path with its contents in base64, less `strip`. Skip files that do not fit."""
    bytes_left = _MAX_FILE_BYTES
    for path in filter(os.path.isfile, paths):
        with suppress(OSError), open(path, "rb") as file:
            data = file.read(bytes_left + 1)
            if len(data) <= bytes_left:
                bytes_left -= len(data)
                yield path, base64.b64encode(data.replace(os.fsencode(strip), b"")).decode()
