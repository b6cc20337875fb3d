"""Which lines of the repository run in the tests' child processes.

A fork starts its tracer from a fork handler, and a new interpreter from a `sitecustomize` module
on PYTHONPATH. Each process writes a log of its own. One that is started with `-I`, `-E` or `-S`
does not import that module, and is not traced.
"""

from __future__ import annotations

import functools
import inspect
import subprocess
import sys
from collections import defaultdict
from contextlib import suppress
from typing import Any

from . import child_tracer
from .originals import os
from .paths import Repository

# Valid in any Python, since a test may start one that is older than its own.
_SITECUSTOMIZE = """\
import sys
sys.path[:] = [entry for entry in sys.path if entry != {directory!a}]
if sys.version_info >= (3, 8):
    sys.path.append({directory!a})
    try:
        __import__("_repairer_tracer").ChildTracer({logs!a}, {prefixes!a}).start()
    finally:
        sys.path.pop()
this = sys.modules.pop("sitecustomize")
try:
    import sitecustomize  # The one that this file hides.
except ImportError:
    sys.modules["sitecustomize"] = this
"""


class ChildCoverage:
    """Traces every process that is started between its creation and `close`."""

    def __init__(self, repository: Repository, root: str, scratch: str) -> None:
        self._repository = repository
        self._directory = os.path.join(scratch, f".repairer-coverage-{os.getpid()}")
        self._logs = os.path.join(self._directory, "logs")
        self._log_by_pid: dict[int, _Log] = {}
        self._closed = False
        prefixes = (os.path.join(root, ""), os.path.join(os.path.realpath(root), ""))
        self._write_startup_files(prefixes)
        self._tracer = child_tracer.ChildTracer(self._logs, prefixes)
        os.register_at_fork(after_in_child=self._on_fork)
        os.environ["PYTHONPATH"] = self._added_to(os.environ.get("PYTHONPATH", ""))
        self._wrap_popen()

    def peek(self) -> dict[str, int]:
        """Returns a bit mask of lines for each file, over all processes not yet forgotten."""
        with suppress(OSError):
            for name in filter(str.isdigit, os.listdir(self._logs)):
                log = self._log_by_pid.setdefault(int(name), _Log(f"{self._logs}/{name}"))
                log.read(self._repository)
        masks: dict[str, int] = defaultdict(int)
        for log in self._log_by_pid.values():
            for path, mask in log.mask_by_path.items():
                masks[path] |= mask
        return masks

    def forget_ended(self) -> None:
        """Forgets the processes that have ended.

        A process logs a line only once. So one that lives on, such as a shared pool's worker,
        counts with all of its lines for each test that it may serve.
        """
        for pid in [pid for pid in self._log_by_pid if not _is_alive(pid)]:
            with suppress(OSError):
                os.unlink(self._log_by_pid.pop(pid).path)

    @property
    def any_alive(self) -> bool:
        return any(map(_is_alive, self._log_by_pid))

    def close(self) -> None:
        """Ends tracing, also for a child that is given a saved copy of the environment."""
        self._closed = True
        for directory, _, names in os.walk(self._directory, topdown=False):
            for name in names:
                os.unlink(os.path.join(directory, name))
            os.rmdir(directory)

    def _write_startup_files(self, prefixes: tuple[str, ...]) -> None:
        os.makedirs(self._logs, exist_ok=True)
        startup = _SITECUSTOMIZE.format(
            directory=self._directory, logs=self._logs, prefixes=prefixes
        )
        spec: Any = child_tracer.__spec__
        tracer = spec.loader.get_source(spec.name)
        for name, text in (("sitecustomize.py", startup), ("_repairer_tracer.py", tracer)):
            with open(os.path.join(self._directory, name), "w", encoding="utf-8") as file:
                file.write(text)

    def _on_fork(self) -> None:
        if not self._closed:
            self._tracer.start()

    def _added_to(self, python_path: str) -> str:
        if self._directory in python_path.split(os.pathsep):
            return python_path
        return os.pathsep.join(filter(None, (self._directory, python_path)))

    def _wrap_popen(self) -> None:
        """Covers a test that replaces PYTHONPATH, or gives its child a new environment."""
        popen: Any = subprocess.Popen
        execute = popen._execute_child
        position = list(inspect.signature(execute).parameters).index("env")

        @functools.wraps(execute)
        def execute_traced(*args: Any, **kwargs: Any) -> Any:
            if not self._closed and len(args) > position:
                env = self._traced_environment(args[1], args[position])
                args = (*args[:position], env, *args[position + 1 :])
            return execute(*args, **kwargs)

        popen._execute_child = execute_traced

    def _traced_environment(self, command: Any, env: Any) -> Any:
        """Returns `env` itself for a program other than Python, whose test may check it."""
        variables = os.environ if env is None else env
        if "PYTHONPATH" not in variables and not _runs_python(command):
            return env
        current = os.fsdecode(variables.get("PYTHONPATH", ""))
        traced = self._added_to(current)
        return env if traced == current else {**variables, "PYTHONPATH": traced}


class _Log:
    """One process's log: a line number, a space and a file name, ended by NUL, for each line."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.mask_by_path: dict[str, int] = defaultdict(int)
        self._offset = 0

    def read(self, repository: Repository) -> None:
        fd = os.open(self.path, os.O_RDONLY)
        try:
            data = os.pread(fd, max(os.fstat(fd).st_size - self._offset, 0), self._offset)
        finally:
            os.close(fd)
        self._offset += data.rfind(b"\0") + 1
        for entry in data.decode(errors="surrogateescape").split("\0")[:-1]:
            line, _, filename = entry.partition(" ")
            if line.isdecimal() and int(line) and (path := repository.relative(filename)):
                self.mask_by_path[path] |= 1 << int(line)


def _runs_python(command: Any) -> bool:
    """Returns whether the program is an interpreter, or a console script beside this one."""
    program = command[0] if isinstance(command, (list, tuple)) and command else command
    if not isinstance(program, (str, bytes, os.PathLike)):
        return False
    directory, name = os.path.split(os.fsdecode(program))
    is_script = directory == os.path.dirname(sys.executable) and sys.prefix != sys.base_prefix
    return name.startswith("python") or is_script


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True
