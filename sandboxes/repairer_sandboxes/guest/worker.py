"""A worker's start. There are three kinds, each trading more reuse for more conditions.

fresh  Runs one job in a new interpreter. Only this kind can confirm a patch.
cold   Imports pytest once, then forks for each job; the child collects the patched files.
warm   Collects once, then forks for each job; the child swaps the edited functions' code.
"""

from __future__ import annotations

import importlib
import linecache
import signal
import sys
import traceback
from contextlib import suppress
from typing import NoReturn

from . import fork_server, system, wire
from .job_monitor import TIMEOUT_SIGNAL
from .paths import Repository
from .wire import Message


def main(boot: str, sources: bytes) -> NoReturn:
    jobs = wire.Reader(fork_server.move_out_of_reach(int(sys.argv[2])))
    events = fork_server.move_out_of_reach(int(sys.argv[3]))
    setup = wire.unpack(jobs.line())
    system.limit_resources(setup["rlimits"])
    system.volunteer_for_memory_kill()
    link = fork_server.Link(jobs, events)
    repository = Repository(setup["root"])
    job = setup["job"]
    if setup["mode"] == "cold":
        _import_runner(setup["preload"])
        if repository.modules():
            link.decline("pytest itself imports the project")
        job = fork_server.Server(link).next_child()
    sys.dont_write_bytecode = not job.get("write_bytecode", True)
    if job.get("snippet") is not None:
        fork_server.exit_now(_run_snippet(job["snippet"]))
    if job.get("command"):
        from .commands import run_command

        fork_server.exit_now(run_command(job, setup["root"], link))
    from .pytest_plugin import run_pytest

    fork_server.exit_now(run_pytest(setup, job, link, repository))


def _import_runner(preload: list[str]) -> None:
    from _pytest.config import default_plugins

    plugins = [f"_pytest.{name}" for name in default_plugins]
    for name in (f"{__package__}.pytest_plugin", *plugins, *preload):
        with suppress(Exception):
            importlib.import_module(name)


def _run_snippet(code: str) -> int:
    signal.signal(TIMEOUT_SIGNAL, signal.default_int_handler)  # Shows where it was stuck.
    linecache.cache["<snippet>"] = (len(code), None, code.splitlines(True), "<snippet>")
    scope: Message = {"__name__": "__main__"}
    try:
        exec(compile(code, "<snippet>", "exec", dont_inherit=True), scope)
    except SystemExit as stop:
        return stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except BaseException as error:
        frames = error.__traceback__.tb_next if error.__traceback__ else None
        traceback.print_exception(type(error), error, frames)
        return 1
    return 0
