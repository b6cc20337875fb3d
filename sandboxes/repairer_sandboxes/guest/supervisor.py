"""The sandbox's first process. It talks to the host and never imports the project or pytest.

The host sends a JSON line, then the bytes of the files that the line lists. When that pipe
closes the supervisor exits, and the sandbox with it.
"""

from __future__ import annotations

import os
import platform
import sys
import time
from contextlib import suppress
from typing import Callable, Iterator

from . import system, wire
from .builds import Builder, CommandOutputs
from .failures import describe_syntax_error
from .job_monitor import JobMonitor, ReusePolicy, Worker
from .wire import Message
from .worktree import Worktree, remove

_MAX_SERVER_STARTS = 20  # A suite that wrecks its server with every job is quicker without one.
_MAX_DECLINES_AHEAD = 5
_MAX_PREPARED_STARTS = (
    4  # Tests that keep changing what the shared fixtures made cannot share them.
)


def main(boot: str, sources: bytes) -> None:
    host = wire.Reader(0)
    setup = wire.unpack(host.line())
    if setup["user"] is not None:
        for directory in setup["user_directories"]:
            os.chown(directory, setup["user"], setup["user"])
        os.setgroups([])
        os.setgid(setup["user"])
        os.setuid(setup["user"])
    system.adopt_orphans()
    system.hide_descriptors()
    try:
        Supervisor(host, setup, boot, sources).serve()
    except (EOFError, BrokenPipeError):
        pass
    finally:
        system.kill_descendants()
        if setup["remove_at_exit"]:
            remove(setup["remove_at_exit"])


class Supervisor:
    def __init__(self, host: wire.Reader, setup: Message, boot: str, sources: bytes) -> None:
        self._host, self._setup, self._boot, self._sources = host, setup, boot, sources
        os.umask(0o022)
        os.makedirs(setup["root"], exist_ok=True)
        self._tree = Worktree(setup["root"], setup["mounts"], watched=True)
        apart = [*setup["mounts"], setup["root"]]
        self._make_home()  # First, so that it outlasts each job.
        self._scratch = [Worktree(directory, apart) for directory in setup["scratch"]]
        self._lost_outside: list[str] = []  # Files of `../.git` that the host must send again.
        self._servers: dict[str, Worker] = {}
        self._starts = {"warm": 0, "cold": 0}
        self._refusal_by_server: dict[str, str] = {}
        self._outputs = CommandOutputs(self._tree, self._scratch[0])
        self._builder = Builder(self._tree, self._build)
        self._declines_ahead = 0
        self._invitations = ReusePolicy()
        self._built: JobMonitor | None = None
        self._migrations: object = None  # Those of the database that is kept, as a patch has them.

    def serve(self) -> None:
        _tell_host(wire.pack(wire.ENDED, {"output": platform.python_version()}))
        while True:
            request = wire.unpack(self._host.line())
            if request["do"] == "put":
                for name, kind, data in self._files(request):
                    self._put(name, kind, data)
            elif request["do"] == "configure":
                self._setup.update(request["job"])
                self._refusal_by_server.clear()
                self._invitations = ReusePolicy()
                for mode in list(self._servers):
                    self._drop_server(mode)
            elif request["do"] == "run":
                contents = {n: None if k == "gone" else d for n, k, d in self._files(request)}
                self._run(request["job"], contents)

    def _put(self, name: str, kind: str, data: bytes) -> None:
        if name.startswith("../"):  # The `.git` of a project that is in a subdirectory.
            self._scratch[0].put(os.path.normpath(os.path.join(self._tree.root, name)), kind, data)
        else:
            self._tree.put(name, kind, data)

    def _files(self, request: Message) -> Iterator[tuple[str, str, bytes]]:
        for name, kind, size in request["files"]:
            yield name, kind, self._host.take(size)

    def _run(self, job: Message, contents: dict[str, bytes | None]) -> None:
        began = time.monotonic()
        for name in job["compile"]:
            if failure := describe_syntax_error(name, contents[name] or b""):
                _tell_host(wire.pack(wire.NOT_COMPILING, failure) + wire.pack(wire.ENDED, {}))
                return
        mode, declined = job["mode"], ""
        lost: list[str] = []
        if not self._invitations.invite(job, self._setup["services"]):
            self._end_reused_fork()
        if job["build"] in ("standing", "incremental") and not self._builder.stand():
            assert self._built
            self._end(job, "fresh", "", self._built, self._tidy(), began)
            return
        if job["limit_cpu_time"] and job["build"] != "clean":
            self._has_server("warm")  # Even if it cannot serve, it leaves bytecode for the others.
        while True:
            if mode == "fresh" or self._has_server(mode):
                follower = self._run_as(mode, job, contents)
                lost += self._tidy()
                self._weigh_stay(follower)
                if mode == "warm" and self._setup["prepared_tests"]:
                    self._weigh_preparation(bool(follower.declined))
                declined = follower.declined or declined
                # After a loss the host must send the files again. It then asks for a cold worker.
                if not follower.declined or (lost and mode == "warm"):
                    break
            declined = declined or self._refusal_by_server.get(mode, "")
            mode, job["control"] = "cold" if mode == "warm" else "fresh", None
            self._end_reused_fork()
        if self._invitations.lacks_control and mode == "warm" and not (lost or follower.aborted):
            lost = self._run_control(job)
        self._end(job, mode, declined, follower, lost, began)

    def _run_control(self, job: Message) -> list[str]:
        """After the job, which would miss the files that this run loses."""
        if "warm" not in self._servers:
            return []
        reports: list[bytes] = []
        follower = self._run_as("warm", {**job, "edits": []}, {}, reports.append)
        if not follower.aborted:
            self._invitations.learn(reports + follower.outbox)
        return self._tidy()

    def _weigh_stay(self, follower: JobMonitor) -> None:
        disturbed = any(tree.disturbed for tree in (self._tree, *self._scratch))
        if follower.stayed is not None:
            self._invitations.note(follower.stayed and not disturbed)
        if disturbed:
            self._end_reused_fork()  # It may remember a file that is now gone.

    def _end_reused_fork(self) -> None:
        server = self._servers.get("warm")
        if server and server.reused_fork and not JobMonitor.end_reused_fork(server, self._host):
            self._drop_server("warm")
            self._kill_strays()

    def _weigh_preparation(self, declined: bool) -> None:
        """Code that the shared fixtures ran cannot be swapped. That may lose more than it saves."""
        self._declines_ahead += 1 if declined else -1
        if self._declines_ahead >= _MAX_DECLINES_AHEAD:
            self._setup["prepared_tests"] = []
            if "warm" in self._servers:
                self._drop_server("warm")

    def _end(
        self,
        job: Message,
        mode: str,
        declined: str,
        follower: JobMonitor,
        lost: list[str],
        began: float,
    ) -> None:
        was_killed = job["command"] and follower.status == wire.TIMED_OUT_STATUS
        ending = {
            "cut_short": bool(follower.cut_short or was_killed),
            "mode": mode,
            "declined": declined,
            "finished": follower.tests_done,
            "status": follower.status,
            "output": follower.output.decode(errors="replace") if job["detail"] else "",
            "seconds": time.monotonic() - began,
            "lost": [os.fsencode(name).hex() for name in lost],
        }
        _tell_host(b"".join(follower.outbox) + wire.pack(wire.ENDED, ending))

    def _run_as(
        self,
        mode: str,
        job: Message,
        contents: dict[str, bytes | None],
        tell: Callable[[bytes], None] | None = None,
    ) -> JobMonitor:
        if not job["build"]:
            self._tree.overlay(contents)
        elif not self._builder.overlay_and_build(job["build"], contents):
            assert self._built
            return self._built
        job = {**job, "write_bytecode": not contents}
        if job["command"]:
            self._outputs.lay(job, contents)
        if self._setup["services"]:
            migrations = {name: data for name, data in contents.items() if "migration" in name}
            job["database_is_ready"] = migrations == self._migrations
        if mode == "fresh":
            worker = self._start(mode, job)
        else:
            worker = self._servers[mode]
            worker.send(wire.pack(b"", job))
        follower = JobMonitor(worker, job, tell or _tell_host)
        follower.follow(self._host)
        if mode == "fresh":
            worker.close()
        elif not follower.clean:
            self._drop_server(mode)
        if not follower.clean:
            self._kill_strays()
        if not contents and mode != "warm":
            self._tree.keep_bytecode()
        if job["command"] and follower.status in (0, 1) and not follower.cut_short:
            self._outputs.keep(job, contents)
        if self._setup["services"] and (follower.database is not None or follower.cut_short):
            self._migrations = migrations if follower.database and not follower.cut_short else None
        return follower

    def _build(self) -> bool:
        job: Message = {"command": self._setup["build_command"], "is_build": True, "detail": True}
        job.update(startup_seconds=self._setup["command_seconds"], before="", results="", fetch=[])
        worker = self._start("fresh", job)
        self._built = JobMonitor(worker, job, _tell_host)
        self._built.follow(self._host)
        worker.close()
        self._kill_strays()
        return self._built.status == 0 and not self._built.aborted

    def _has_server(self, mode: str) -> bool:
        if mode in self._servers:
            return True
        if mode in self._refusal_by_server or self._starts[mode] >= _MAX_SERVER_STARTS:
            return False
        self._starts[mode] += 1
        if self._starts["warm"] > _MAX_PREPARED_STARTS or self._setup["services"]:
            self._setup["prepared_tests"] = []  # Nor can what they keep in a service be restored.
        start = {"detail": False, "startup_seconds": self._setup["startup_seconds"]}
        server = self._servers[mode] = self._start(mode, start)
        follower = JobMonitor(server, start, lambda _: None)
        follower.follow(self._host)
        self._tree.keep_bytecode()
        if follower.ready:
            for tree in (self._tree, *self._scratch) if mode == "warm" else ():
                tree.borrow()
            return True
        self._drop_server(mode)
        self._kill_strays()
        if mode == "warm" and self._setup["prepared_tests"] and not follower.aborted:
            self._setup["prepared_tests"] = []
            self._restore_scratch()
            return self._has_server(mode)
        if not follower.aborted:
            self._refusal_by_server[mode] = follower.declined or "the tests cannot be collected"
        return False

    def _start(self, mode: str, job: Message) -> Worker:
        hash_seed = self._setup.get("hash_seed", 0) + job.get("hash_seed", 0)
        env = {**os.environ, **self._setup["env"], "PYTHONHASHSEED": str(hash_seed)}
        if job.get("snippet") is None:  # A model's own code could print them in any disguise.
            env.update(self._setup["passed"])
        roots = [os.path.join(self._tree.root, root) for root in self._setup["import_roots"]]
        paths = [*map(os.path.normpath, roots), env.get("PYTHONPATH", "")]
        env["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        env["PATH"] = os.pathsep.join(
            [os.path.dirname(sys.executable), *self._setup["programs"], env.get("PATH", os.defpath)]
        )
        self._make_home()
        return Worker(self._boot, self._sources, env, {**self._setup, "mode": mode, "job": job})

    def _make_home(self) -> None:
        home = self._setup["env"]["HOME"]
        os.makedirs(home, exist_ok=True)
        for name, text in self._setup["home_files"].items():
            with suppress(OSError), open(os.path.join(home, name), "x") as file:
                file.write(text)
        for name, target in self._setup["home_links"].items():
            with suppress(OSError):  # It is there, or lies within another.
                os.makedirs(os.path.dirname(os.path.join(home, name)), exist_ok=True)
                os.symlink(target, os.path.join(home, name))

    def _drop_server(self, mode: str) -> None:
        self._servers.pop(mode).close()
        for tree in (self._tree, *self._scratch) if mode == "warm" else ():
            tree.release()

    def _kill_strays(self) -> None:
        system.kill_descendants(frozenset(s.process.pid for s in self._servers.values()))

    def _tidy(self) -> list[str]:
        lost, server_hurt = self._tree.restore()
        server_hurt |= self._restore_scratch()
        if server_hurt:
            self._drop_server("warm")
        lost_outside, self._lost_outside = self._lost_outside, []
        return self._builder.mend(lost) + lost_outside

    def _restore_scratch(self) -> bool:
        """Returns whether a file that the fork server made is lost."""
        server_hurt = False
        for scratch in self._scratch:
            lost, lost_borrowed = scratch.restore()
            server_hurt |= lost_borrowed
            for name in lost:
                if ".git" in name.split("/"):
                    path = os.path.join(scratch.root, name)
                    self._lost_outside.append(os.path.relpath(path, self._tree.root))
            if lost:  # Perhaps the home directory, or TMPDIR itself.
                self._make_home()
                scratch.adopt(scratch.unknown())
        return server_hurt


def _tell_host(data: bytes) -> None:
    wire.write_all(1, data)
