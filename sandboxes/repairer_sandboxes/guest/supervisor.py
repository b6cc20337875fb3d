"""The sandbox's first process. It talks to the host and never imports the project or pytest.

The host sends a JSON line, then the bytes of the files that the line lists. When that pipe
closes the supervisor exits, and the sandbox with it.
"""

from __future__ import annotations

import os
import platform
import sys
import time
from typing import Iterator

from . import linux, processes, wire
from .failures import describe_syntax_error
from .tree import Tree, remove
from .wire import Message
from .workers import Follower, Worker

_MAX_SERVER_STARTS = 20  # A suite that wrecks its server with every job is quicker without one.


def main(boot: str, sources: bytes) -> None:
    host = wire.Reader(0)
    setup = wire.unpack(host.line())
    if setup["user"] is not None:
        os.setgroups([])
        os.setgid(setup["user"])
        os.setuid(setup["user"])
    linux.adopt_orphans()
    linux.hide_descriptors()
    try:
        Supervisor(host, setup, boot, sources).serve()
    except (EOFError, BrokenPipeError):
        pass
    finally:
        processes.kill_descendants()
        if setup["remove_at_exit"]:
            remove(setup["remove_at_exit"])


class Supervisor:
    def __init__(self, host: wire.Reader, setup: Message, boot: str, sources: bytes) -> None:
        self._host, self._setup, self._boot, self._sources = host, setup, boot, sources
        os.umask(0o022)
        self._tree = Tree(setup["root"], setup["mounts"], watched=True)
        apart = [*setup["mounts"], setup["root"]]
        self._scratch = [Tree(folder, apart) for folder in setup["scratch"]]
        self._servers: dict[str, Worker] = {}
        self._starts = {"warm": 0, "cold": 0}
        self._refusal_by_server: dict[str, str] = {}

    def serve(self) -> None:
        _tell_host(wire.pack(wire.ENDED, {"output": platform.python_version()}))
        while True:
            request = wire.unpack(self._host.line())
            if request["do"] == "put":
                for name, kind, data in self._files(request):
                    self._tree.put(name, kind, data)
            elif request["do"] == "configure":
                self._setup.update(request["job"])
                self._refusal_by_server.clear()
                for mode in list(self._servers):
                    self._drop_server(mode)
            elif request["do"] == "run":
                contents = {n: None if k == "gone" else d for n, k, d in self._files(request)}
                self._run(request["job"], contents)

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
        if job["hasty"]:
            self._has_server("warm")  # Even if it cannot serve, it leaves bytecode for the others.
        while True:
            if mode == "fresh" or self._has_server(mode):
                follower = self._run_as(mode, job, contents)
                lost += self._tidy()
                if not follower.declined:
                    break
                declined = follower.declined
            declined = declined or self._refusal_by_server.get(mode, "")
            mode = "cold" if mode == "warm" else "fresh"
        ending = {
            "mode": mode,
            "declined": declined,
            "finished": follower.tests_done,
            "status": follower.status,
            "output": follower.output.decode(errors="replace") if job["detail"] else "",
            "seconds": time.monotonic() - began,
            "lost": [os.fsencode(name).hex() for name in lost],
        }
        _tell_host(b"".join(follower.outbox) + wire.pack(wire.ENDED, ending))

    def _run_as(self, mode: str, job: Message, contents: dict[str, bytes | None]) -> Follower:
        self._tree.overlay(contents)
        job = {**job, "write_bytecode": not contents}
        if mode == "fresh":
            worker = self._start(mode, job)
        else:
            worker = self._servers[mode]
            worker.send(wire.pack(b"", job))
        follower = Follower(worker, job, _tell_host)
        follower.follow(self._host)
        if mode == "fresh":
            worker.close()
        elif not follower.clean:
            self._drop_server(mode)
        if not follower.clean:
            self._kill_strays()
        if not contents and mode != "warm":
            self._tree.keep_bytecode()
        return follower

    def _has_server(self, mode: str) -> bool:
        if mode in self._servers:
            return True
        if mode in self._refusal_by_server or self._starts[mode] >= _MAX_SERVER_STARTS:
            return False
        self._starts[mode] += 1
        start = {"detail": False, "startup_seconds": self._setup["startup_seconds"]}
        server = self._servers[mode] = self._start(mode, start)
        follower = Follower(server, start, lambda _: None)
        follower.follow(self._host)
        self._tree.keep_bytecode()
        if follower.ready:
            for tree in (self._tree, *self._scratch) if mode == "warm" else ():
                tree.borrow()
            return True
        if not follower.aborted:
            self._refusal_by_server[mode] = follower.declined or "the tests cannot be collected"
        self._drop_server(mode)
        self._kill_strays()
        return False

    def _start(self, mode: str, job: Message) -> Worker:
        env = {**os.environ, **self._setup["env"], "PYTHONHASHSEED": str(job.get("hash_seed", 0))}
        roots = [os.path.join(self._tree.root, root) for root in self._setup["import_roots"]]
        paths = [*map(os.path.normpath, roots), os.environ.get("PYTHONPATH", "")]
        env["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        env["PATH"] = os.pathsep.join(
            [os.path.dirname(sys.executable), env.get("PATH", os.defpath)]
        )
        os.makedirs(env["HOME"], exist_ok=True)
        return Worker(self._boot, self._sources, env, {**self._setup, "mode": mode, "job": job})

    def _drop_server(self, mode: str) -> None:
        self._servers.pop(mode).close()
        for tree in (self._tree, *self._scratch) if mode == "warm" else ():
            tree.release()

    def _kill_strays(self) -> None:
        processes.kill_descendants(frozenset(s.process.pid for s in self._servers.values()))

    def _tidy(self) -> list[str]:
        lost, server_hurt = self._tree.restore()
        for scratch in self._scratch:
            server_hurt |= scratch.restore()[1]
        if server_hurt:
            self._drop_server("warm")
        return lost


def _tell_host(data: bytes) -> None:
    wire.write_all(1, data)
