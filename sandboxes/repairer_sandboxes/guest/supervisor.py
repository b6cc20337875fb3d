"""The sandbox's first process. It serves the host, and never imports the project or pytest.

The host sends a line of JSON, then the bytes of the files that the line lists. When that pipe
closes the supervisor exits, and the sandbox with it.
"""

from __future__ import annotations

import json
import marshal
import os
import platform
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Any, Callable, Iterator, NamedTuple

from . import system, wire
from .builds import Builder, CommandCache
from .failures import find_syntax_error
from .fork_reuse import ReusePolicy
from .job_monitor import JobMonitor, WorkerProcess
from .paths import after_standard_library
from .requests import (
    BuildMode,
    BuildRequest,
    CommandRequest,
    Mode,
    ProjectConfig,
    Request,
    SandboxLayout,
    SnippetRequest,
    TestRequest,
    from_json,
    request_from_json,
)
from .wire import Action, EntryKind, Job, JsonObject, WorkerConfig
from .worktree import Contents, Worktree, remove

_MODES = tuple(Mode)  # In the order of fallback.
_MAX_SERVER_STARTS = 20  # A suite that breaks its server with every job is faster without one.
# Fixtures are no longer shared once the server has been started this often (the tests keep
# changing what they made), or has declined this many more jobs than it has run.
_MAX_STARTS_WITH_FIXTURES = 4
_MAX_EXCESS_DECLINES = 5


def main() -> None:
    """Serve the host until it closes the pipe."""
    host = wire.Reader(0)
    layout = from_json(SandboxLayout, wire.unpack(host.line()))
    if layout.user is not None:
        for directory in layout.user_directories:
            os.chown(directory, layout.user, layout.user)
        os.setgroups([])
        os.setgid(layout.user)
        os.setuid(layout.user)
    system.adopt_orphans()
    system.hide_descriptors()
    try:
        Supervisor(host, layout).serve()
    except (EOFError, BrokenPipeError):
        pass
    finally:
        system.kill_descendants()
        if layout.remove_at_exit:
            remove(layout.remove_at_exit)


def _guest_for_workers() -> tuple[str, bytes]:
    """Return the boot script, and what it reads in a worker: this package, also compiled."""
    loader: Any = sys.modules[__name__].__loader__
    code = {name: loader.get_code(name) for name in loader.sources}
    parts = (json.dumps(loader.sources).encode(), marshal.dumps(code))
    return loader.sources["boot"], b"".join(map(wire.with_length, parts))


def _send_to_host(data: bytes) -> None:
    wire.write_all(1, data)


class _Result(NamedTuple):
    """How a request ended."""

    monitor: JobMonitor  # That of its last job, or of a build that failed.
    lost: list[str]  # The files that the host must send again.
    mode: Mode = Mode.NEW_PROCESS
    declined: str = ""  # Why a faster mode was not used.


class Supervisor:
    """The owner of a sandbox's files and workers. It runs one request at a time."""

    def __init__(self, host: wire.Reader, layout: SandboxLayout) -> None:
        self._host = host
        self._layout = layout
        self._boot, self._guest_modules = _guest_for_workers()
        self._bytecode: dict[str, bytes] = {}
        self._config = ProjectConfig()

        os.umask(0o022)
        os.makedirs(layout.root, exist_ok=True)
        self._tree = Worktree(layout.root, layout.mounts, watched=True)
        self._make_home()  # Before the scratch directories are scanned, so that they keep it.
        self._scratch = [Worktree(path, [*layout.mounts, layout.root]) for path in layout.scratch]
        self._all_trees = [self._tree, *self._scratch]
        self._lost_git_files: list[str] = []  # Those in a `.git` above the project's root.

        self._servers: dict[Mode, WorkerProcess] = {}
        self._seed_by_mode: dict[Mode, int] = {}  # Each server's hash seed.
        self._server_starts: Counter[Mode] = Counter()
        self._refusal_by_mode: dict[Mode, str] = {}  # Why there can be no such server.
        self._excess_declines = 0
        self._reuse = ReusePolicy(self._config)

        self._command_cache = CommandCache(self._tree, self._scratch[0])
        self._builder = Builder(self._tree, self._build)
        self._last_build: JobMonitor | None = None
        self._kept_migrations: Contents | None = None  # The patched ones in the kept database.

    def serve(self) -> None:
        """Handle the host's messages for ever. An abort that comes after its job is ignored."""
        _send_to_host(wire.pack(wire.ENDED, {"output": platform.python_version()}))
        while True:
            message = wire.unpack(self._host.line())
            action = Action(message["action"])
            entries = self._read_entries(message["files"])
            if action is Action.PUT_FILES:
                for name, kind, data in entries:
                    self._put(name, kind, data)
            elif action is Action.PUT_BYTECODE:
                self._bytecode.update((key, data) for key, _, data in entries)
            elif action is Action.CONFIGURE:
                self._configure(from_json(ProjectConfig, message["body"]))
            elif action is Action.RUN:
                contents: Contents = {}
                for name, kind, data in entries:
                    contents[name] = None if kind is EntryKind.DELETED else data
                    if kind is EntryKind.EXECUTABLE:
                        self._tree.executables.add(name)
                self._run(request_from_json(message["body"]), contents)

    def _read_entries(
        self, listing: list[tuple[str, str, int]]
    ) -> Iterator[tuple[str, EntryKind, bytes]]:
        for name, kind, size in listing:
            yield name, EntryKind(kind), self._host.take(size)

    def _put(self, name: str, kind: EntryKind, data: bytes) -> None:
        if name.startswith("../"):  # The `.git` of a project that is in a subdirectory.
            self._scratch[0].put(os.path.normpath(os.path.join(self._tree.root, name)), kind, data)
        else:
            self._tree.put(name, kind, data)

    def _configure(self, config: ProjectConfig) -> None:
        only_files = replace(self._config, collected_files=config.collected_files) == config
        self._config = config
        self._reuse = ReusePolicy(config)
        self._refusal_by_mode.clear()
        for mode in list(self._servers):
            if mode is Mode.COLLECTED_FORK or not only_files:
                self._stop_server(mode)

    # Requests

    def _run(self, request: Request, contents: Contents) -> None:
        """Run a request on the patched files, restore the files, and send the result."""
        began = time.monotonic()
        if failure := _first_syntax_error(request, contents):
            _send_to_host(wire.pack(wire.NOT_COMPILING, failure) + wire.pack(wire.ENDED, {}))
            return
        reuse = self._reuse.plan(request)
        if not reuse.keep_waiting_fork:
            self._end_reused_fork()
        needs_unpatched_build = request.build in (BuildMode.UNPATCHED, BuildMode.INCREMENTAL)
        if needs_unpatched_build and not self._builder.build_unpatched():
            assert self._last_build
            result = _Result(self._last_build, self._restore_files())
        elif isinstance(request, TestRequest):
            result = self._run_tests(request, contents, reuse.expected_failure)
        else:
            monitor = self._run_job(Mode.NEW_PROCESS, request, contents)
            result = _Result(monitor, self._restore_files())
        exit_info = _exit_info(request, result, time.monotonic() - began)
        _send_to_host(b"".join(result.monitor.unsent) + wire.pack(wire.ENDED, exit_info))

    def _run_tests(
        self, request: TestRequest, contents: Contents, expected_failure: JsonObject | None
    ) -> _Result:
        """Run tests in the requested mode or, if that declines, in the next one that does not."""
        if request.limit_cpu_time and request.build is not BuildMode.CLEAN:
            # Even if this server cannot run the job, it leaves bytecode for the other modes.
            self._ensure_server(Mode.COLLECTED_FORK, request.hash_seed)
        lost: list[str] = []
        declined = ""
        for mode in _MODES[_MODES.index(request.mode) :]:
            if mode is Mode.NEW_PROCESS or self._ensure_server(mode, request.hash_seed):
                monitor = self._run_job(mode, request, contents, expected_failure)
                lost += self._restore_files()
                self._record_fork_reuse(monitor)
                if mode is Mode.COLLECTED_FORK and self._config.prepared_tests:
                    self._record_fixture_sharing(bool(monitor.declined))
                declined = monitor.declined or declined
                # After a loss the host sends the files again, and then asks for the next mode.
                if not monitor.declined or (lost and mode is Mode.COLLECTED_FORK):
                    break
            declined = declined or self._refusal_by_mode.get(mode, "")
            expected_failure = None
            self._end_reused_fork()
        succeeded_in_fork = mode is Mode.COLLECTED_FORK and not lost and not monitor.aborted
        if succeeded_in_fork and self._reuse.needs_unpatched_run:
            # Only after the job, which would otherwise miss any file that this run deletes.
            lost = self._run_unpatched(request)
        return _Result(monitor, lost, mode, declined)

    def _run_job(
        self,
        mode: Mode,
        request: Request,
        contents: Contents,
        expected_failure: JsonObject | None = None,
        forward: Callable[[bytes], None] = _send_to_host,
    ) -> JobMonitor:
        """Apply the patch, build it and run the request in a worker. Do not restore the files."""
        if request.build is None:
            self._tree.overlay(contents)
        elif not self._builder.overlay_and_build(request.build, contents):
            assert self._last_build
            return self._last_build
        if isinstance(request, CommandRequest):
            self._command_cache.restore(request, contents)
        migrations = {name: data for name, data in contents.items() if "migration" in name}
        job = Job(
            request,
            write_bytecode=not contents,
            database_is_ready=migrations == self._kept_migrations,
            expected_failure=expected_failure,
        )
        monitor = self._execute(mode, job, forward)
        if not contents and mode is not Mode.COLLECTED_FORK:
            self._tree.keep_bytecode()
        completed = monitor.status in (0, 1) and not monitor.cut_short
        if isinstance(request, CommandRequest) and completed:
            self._command_cache.save(request, contents)
        if monitor.cut_short or monitor.database_kept is False:
            self._kept_migrations = None
        elif monitor.database_kept:
            self._kept_migrations = migrations
        return monitor

    def _build(self) -> bool:
        """Run the build command on the files as they are. Return whether it succeeded."""
        request = BuildRequest(self._config.build_command, self._config.command_seconds)
        monitor = self._last_build = self._execute(Mode.NEW_PROCESS, Job(request), _send_to_host)
        return monitor.status == 0 and not monitor.aborted

    def _execute(
        self, mode: Mode, job: Job[Request], forward: Callable[[bytes], None]
    ) -> JobMonitor:
        """Hand a job to a worker, wait for its end, and kill any process that it leaves."""
        if mode is Mode.NEW_PROCESS:
            worker = self._start_worker(mode, job)
        else:
            worker = self._servers[mode]
            worker.send(job.pack())
        request = job.request
        seconds = request.startup_seconds if isinstance(request, TestRequest) else request.seconds
        monitor = JobMonitor(worker, seconds, forward, interrupt_first=_wants_detail(request))
        monitor.follow(self._host)
        if mode is Mode.NEW_PROCESS:
            worker.close()
            self._kill_stray_processes()
        elif not monitor.server_is_clean:
            self._stop_server(mode)
            self._kill_stray_processes()
        return monitor

    # Fork reuse

    def _run_unpatched(self, request: TestRequest) -> list[str]:
        """Tell the reuse policy how the test fails without a patch. Return the lost files."""
        if Mode.COLLECTED_FORK not in self._servers:
            return []
        messages: list[bytes] = []
        unpatched = replace(request, edits=())
        monitor = self._run_job(Mode.COLLECTED_FORK, unpatched, {}, forward=messages.append)
        if not monitor.aborted:
            self._reuse.record_unpatched_run(messages + monitor.unsent)
        return self._restore_files()

    def _record_fork_reuse(self, monitor: JobMonitor) -> None:
        files_changed = any(tree.was_modified for tree in self._all_trees)
        if monitor.fork_is_reusable is not None:
            self._reuse.record_attempt(succeeded=monitor.fork_is_reusable and not files_changed)
        if files_changed:
            self._end_reused_fork()  # It may remember a file that is now gone.

    def _end_reused_fork(self) -> None:
        server = self._servers.get(Mode.COLLECTED_FORK)
        if server is None or not server.reused_fork:
            return
        monitor = JobMonitor(server, seconds=0)
        monitor.kill_reused_fork()
        monitor.follow(self._host)
        if not monitor.server_is_clean:
            self._stop_server(Mode.COLLECTED_FORK)
            self._kill_stray_processes()

    # Workers and fork servers

    def _ensure_server(self, mode: Mode, hash_seed: int) -> bool:
        """Start this mode's fork server unless it runs with this seed. Return whether it does."""
        if mode in self._servers:
            if self._seed_by_mode[mode] == hash_seed:
                return True
            self._stop_server(mode)
        if mode in self._refusal_by_mode or self._server_starts[mode] >= _MAX_SERVER_STARTS:
            return False
        self._server_starts[mode] += 1
        # What a shared fixture keeps in a service cannot be restored between jobs.
        restarts_often = self._server_starts[Mode.COLLECTED_FORK] > _MAX_STARTS_WITH_FIXTURES
        if restarts_often or self._config.services:
            self._stop_sharing_fixtures()
        seconds = self._config.startup_seconds
        files = self._config.collected_files if mode is Mode.COLLECTED_FORK else ()
        request = TestRequest(mode, seconds, files=files, hash_seed=hash_seed)
        server = self._servers[mode] = self._start_worker(mode, Job(request))
        self._seed_by_mode[mode] = hash_seed
        monitor = JobMonitor(server, seconds)
        monitor.follow(self._host)
        self._tree.keep_bytecode()
        if monitor.server_is_ready:
            if mode is Mode.COLLECTED_FORK:
                for tree in self._all_trees:
                    tree.keep_server_files()
            return True
        self._stop_server(mode)
        self._kill_stray_processes()
        if monitor.aborted:
            return False
        if mode is Mode.COLLECTED_FORK and self._config.prepared_tests:
            self._stop_sharing_fixtures()
            self._restore_scratch()
            return self._ensure_server(mode, hash_seed)
        self._refusal_by_mode[mode] = monitor.declined or "the tests cannot be collected"
        return False

    def _stop_server(self, mode: Mode) -> None:
        self._servers.pop(mode).close()
        if mode is Mode.COLLECTED_FORK:
            for tree in self._all_trees:
                tree.remove_server_files()

    def _record_fixture_sharing(self, declined: bool) -> None:
        """Stop sharing fixtures if it costs more than it saves: their code cannot be swapped."""
        self._excess_declines += 1 if declined else -1
        if self._excess_declines >= _MAX_EXCESS_DECLINES:
            self._stop_sharing_fixtures()
            if Mode.COLLECTED_FORK in self._servers:
                self._stop_server(Mode.COLLECTED_FORK)

    def _stop_sharing_fixtures(self) -> None:
        self._config = replace(self._config, prepared_tests=())

    def _start_worker(self, mode: Mode, job: Job[Request]) -> WorkerProcess:
        layout = self._layout
        env = self._environment(job.request)
        self._make_home()
        worker = WorkerProcess(self._boot, layout.root, env)
        config = WorkerConfig(mode, layout.root, layout.scratch[0], layout.rlimits, self._config)
        bytecode = self._bytecode if isinstance(job.request, TestRequest) else {}
        worker.send(self._guest_modules + config.pack() + job.pack())
        worker.send(wire.with_length(marshal.dumps(bytecode)))
        return worker

    def _environment(self, request: Request) -> dict[str, str]:
        layout, config = self._layout, self._config
        env = {**os.environ, **layout.env, "PYTHONHASHSEED": str(config.hash_seed)}
        # A snippet is a model's code, which could print a secret in a form that masking misses.
        if not isinstance(request, SnippetRequest):
            env["PYTHONHASHSEED"] = str(config.hash_seed + request.hash_seed)
            env.update(layout.passed)
        roots = [os.path.normpath(os.path.join(layout.root, root)) for root in config.import_roots]
        python_path = os.pathsep.join(filter(None, [*roots, env.get("PYTHONPATH")]))
        env["PYTHONPATH"] = after_standard_library(python_path)
        env["PATH"] = os.pathsep.join(
            [os.path.dirname(sys.executable), *layout.programs, env.get("PATH", os.defpath)]
        )
        return env

    def _kill_stray_processes(self) -> None:
        servers = frozenset(server.process.pid for server in self._servers.values())
        system.kill_descendants(spare=servers)

    # Files

    def _make_home(self) -> None:
        home = self._layout.env["HOME"]
        os.makedirs(home, exist_ok=True)
        for name, text in self._layout.home_files.items():
            with suppress(OSError), open(os.path.join(home, name), "x") as file:
                file.write(text)
        for name, target in self._layout.home_links.items():
            with suppress(OSError):  # It exists, or lies within another link.
                os.makedirs(os.path.dirname(os.path.join(home, name)), exist_ok=True)
                os.symlink(target, os.path.join(home, name))

    def _restore_files(self) -> list[str]:
        """Undo the patch and all that a job wrote. Return the files that the host must resend."""
        restored = self._tree.restore()
        server_lost_scratch_file = self._restore_scratch()
        if restored.server_file_lost or server_lost_scratch_file:
            self._stop_server(Mode.COLLECTED_FORK)
        lost = self._builder.restore_outputs(restored.lost) + self._lost_git_files
        self._lost_git_files = []
        return lost

    def _restore_scratch(self) -> bool:
        """Restore the scratch directories. Return whether a fork server's file is lost."""
        server_file_lost = False
        for scratch in self._scratch:
            restored = scratch.restore()
            server_file_lost |= restored.server_file_lost
            for name in restored.lost:
                if ".git" in name.split("/"):
                    path = os.path.join(scratch.root, name)
                    self._lost_git_files.append(os.path.relpath(path, self._tree.root))
            if restored.lost:  # Perhaps the home directory, or TMPDIR itself.
                self._make_home()
                scratch.track(scratch.untracked())
        return server_file_lost


def _first_syntax_error(request: Request, contents: Contents) -> JsonObject | None:
    if isinstance(request, SnippetRequest):
        return None
    for name in request.compile:
        if failure := find_syntax_error(name, contents[name] or b""):
            return failure
    return None


def _wants_detail(request: Request) -> bool:
    """Return whether the host gets the worker's output, including the traceback of a hang."""
    if isinstance(request, TestRequest):
        return request.detail
    return isinstance(request, (SnippetRequest, BuildRequest))


def _exit_info(request: Request, result: _Result, seconds: float) -> JsonObject:
    """Return the fields of the host's `ExitInfo`."""
    monitor = result.monitor
    timed_out = isinstance(request, CommandRequest) and monitor.status == wire.TIMED_OUT_STATUS
    return {
        "cut_short": monitor.cut_short or timed_out,
        "mode": result.mode,
        "declined": result.declined,
        "finished": monitor.tests_done,
        "status": monitor.status,
        "output": monitor.output.decode(errors="replace") if _wants_detail(request) else "",
        "seconds": seconds,
        "lost": [os.fsencode(name).hex() for name in result.lost],
    }
