"""The sandboxes that are child processes: plain processes and bubblewrap."""

import os
import platform
import re
import secrets
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from repairer_sandboxes.environment import HostEnvironment
from repairer_sandboxes.protocol import (
    NO_ACCESS,
    SYSTEM_PATH,
    Access,
    Channel,
    Limits,
    SandboxLayout,
    SandboxUnavailable,
    Storage,
    check_readable,
    etc_files,
    guest_variables,
    soft_limits,
    unprivileged_ids,
)

_EXIT_SECONDS = 1.5

# The process limit counts by user, so each of root's sandboxes becomes a user of its own.
# systemd sets this range aside for such short-lived ones.
_SPARE_USERS = range(61184, 65520)
# On by default since Ubuntu 24.04.
_APPARMOR_RESTRICTION = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")


class PipeChannel:
    """A channel over a child process's pipes."""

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

    def error_output(self) -> str:
        with self._lock:
            if self._stderr.closed:
                return ""
            size = os.fstat(self._stderr.fileno()).st_size
            return os.pread(self._stderr.fileno(), 2000, max(0, size - 2000)).decode(
                errors="replace"
            )

    def close(self) -> None:
        with self._lock:
            self._stdin.close()  # This tells the runner to clean up and exit.
            try:
                self._process.wait(_EXIT_SECONDS)
            except subprocess.TimeoutExpired:
                with suppress(ProcessLookupError):
                    os.killpg(self._process.pid, signal.SIGKILL)
                self._process.wait()
            self._stdout.close()
            self._stderr.close()


class ProcessSandbox:
    """Run tests as plain processes, in a temporary copy. This isolates nothing."""

    name = "process"

    def __init__(self, host: HostEnvironment, limits: Limits, access: Access = NO_ACCESS) -> None:
        self._host = host
        self._limits = limits
        self._access = access

    @property
    def environment(self) -> str:
        return str(self._host.python)

    @property
    def fingerprint(self) -> str:
        return self._host.fingerprint

    def start(self, python_arguments: Sequence[str], tree_bytes: int) -> Channel:
        directory = Path(tempfile.mkdtemp(prefix="repairer-")).resolve()
        layout = SandboxLayout(
            root=str(directory / "tree"),
            env={**guest_variables(str(directory / "tmp")), **self._host.variables},
            scratch=(str(directory),),
            rlimits=soft_limits(self._limits),
            remove_at_exit=str(directory),
            **self._access.layout_fields(),
        )
        command = [str(self._host.python), *python_arguments]
        env = {"PATH": os.environ.get("PATH", os.defpath), **self._host.loader_variables}
        try:
            return _TemporaryDirectoryChannel(command, layout, env)
        except OSError:
            shutil.rmtree(directory)
            raise


class _TemporaryDirectoryChannel(PipeChannel):
    def close(self) -> None:
        super().close()
        # In case the runner was killed before it could do so.
        shutil.rmtree(str(self.layout.remove_at_exit), ignore_errors=True)


class BubblewrapSandbox:
    """Run tests in Linux namespaces. It needs no daemon, and starts faster than Docker."""

    name = "bubblewrap"

    def __init__(
        self, host: HostEnvironment, root: str, limits: Limits, access: Access = NO_ACCESS
    ) -> None:
        self._host = host
        self._root = root
        self._limits = limits
        self._access = access
        self._mounts = (*host.mounts, *access.mounts, *filter(None, [access.writable]))
        self._storage = Storage.on_host(root, self._mounts, host.links)
        if access.network not in (None, "host"):
            raise SandboxUnavailable(f"only Docker can join the network {access.network}")
        program = shutil.which("bwrap")
        if program is None:
            remedy = "install bubblewrap" if sys.platform == "linux" else None
            raise SandboxUnavailable("bubblewrap is not installed", remedy)
        self._program = program
        test_run = self._run_bwrap(*_isolation(), "--ro-bind", "/", "/", "--proc", "/proc", "true")
        if test_run.returncode:
            raise _start_failure(program, test_run.stderr.strip())
        check_readable((*host.mounts, *access.mounts))
        self._can_size = "--size" in self._run_bwrap("--help").stdout

    @property
    def environment(self) -> str:
        return str(self._host.python)

    @property
    def fingerprint(self) -> str:
        return self._host.fingerprint

    def start(self, python_arguments: Sequence[str], tree_bytes: int) -> Channel:
        user = secrets.choice(_SPARE_USERS) if os.getuid() == 0 else None
        rlimits = soft_limits(self._limits)
        if user or _counts_processes_by_namespace():
            rlimits["RLIMIT_NPROC"] = self._limits.processes
        owned = [*self._storage.shared_directories(), self._storage.volume]
        layout = SandboxLayout(
            root=self._root,
            env={**guest_variables(self._storage.temporary), **self._host.variables},
            scratch=self._storage.scratch,
            mounts=tuple(map(str, self._mounts)),
            rlimits=rlimits,
            user=user,
            user_directories=tuple(map(str, owned)),
            **self._access.layout_fields(),
        )
        command = [self._program, *_isolation(), *self._file_system(tree_bytes)]
        for name, value in self._host.loader_variables.items():
            command += ["--setenv", name, value]
        uid, gid = (user, user) if user else unprivileged_ids()
        etc = etc_files(uid, gid, layout.env["HOME"])
        if self._access.network:
            command.remove("--unshare-net")
            etc |= _resolver_files(etc["/etc/hosts"])
        with ExitStack() as stack:
            fds = []
            for path, text in etc.items():
                fds.append(stack.enter_context(tempfile.TemporaryFile()).fileno())
                os.pwrite(fds[-1], text.encode(), 0)
                command += ["--perms", "0644", "--file", str(fds[-1]), path]
            command += ["--remount-ro", "/dev", "--remount-ro", "/", "--"]
            command += [str(self._host.python), *python_arguments]
            return PipeChannel(command, layout, {"PATH": SYSTEM_PATH}, fds)

    def _file_system(self, tree_bytes: int) -> Iterator[str]:
        """Yield the bubblewrap arguments that lay out the file system."""
        yield from ("--proc", "/proc", "--dev", "/dev")
        sizes = self._storage.tmpfs_sizes(self._limits, tree_bytes)
        sizes[Path("/dev/shm")] = self._limits.disk_bytes
        # Parents first: an environment may lie in the tree, and the tree under /usr or /tmp.
        placed: list[Path] = []
        for path in sorted({*sizes, *self._mounts, *self._host.links}):
            if not any(path.is_relative_to(m) for m in placed if m in self._mounts):
                yield from ("--dir", str(path.parent))  # Else it is made for its owner alone.
            placed.append(path)
            if path in sizes:
                if self._can_size:
                    yield from ("--size", str(sizes[path]))
                yield from ("--perms", "1777", "--tmpfs", str(path))
            elif path in self._host.links:
                yield from ("--symlink", str(self._host.links[path]), str(path))
            else:
                bind = "--bind" if path == self._access.writable else "--ro-bind"
                yield from (bind, str(path), str(path))

    def _run_bwrap(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        command = [self._program, *arguments]
        return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)


def _start_failure(program: str, error: str) -> SandboxUnavailable:
    is_restricted = False
    with suppress(OSError):
        is_restricted = _APPARMOR_RESTRICTION.read_text().strip() == "1"
    if not is_restricted or os.getuid() == 0:
        return SandboxUnavailable(f"bubblewrap cannot start here ({error})")
    # For this program alone, rather than turning the restriction off for every program.
    rule = f'profile bwrap "{os.path.realpath(program)}" flags=(unconfined) {{ userns, }}'
    return SandboxUnavailable(
        f"AppArmor denies bubblewrap a user namespace ({error})",
        f"allow bubblewrap with `echo 'abi <abi/4.0>, {rule}' | sudo tee /etc/apparmor.d/bwrap "
        "&& sudo systemctl reload apparmor`",
    )


def _isolation() -> list[str]:
    flags = ["--unshare-ipc", "--unshare-pid", "--unshare-net", "--unshare-uts"]
    flags += ["--unshare-cgroup-try", "--hostname", "repairer", "--cap-drop", "ALL"]
    if os.getuid():
        return [*flags, "--unshare-user"]
    # A user namespace would leave root's tests root in the kernel's eyes. Instead the runner
    # gives up root, and these three with it, before it reads the snapshot.
    return [*flags, "--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID", "--cap-add", "CAP_CHOWN"]


def _resolver_files(own_hosts: str) -> dict[str, str]:
    texts = {"/etc/hosts": own_hosts, "/etc/resolv.conf": ""}
    for path in texts:
        with suppress(OSError):
            texts[path] += Path(path).read_text(errors="replace")
    return texts


def _counts_processes_by_namespace() -> bool:
    """Return False before Linux 5.14, where all the user's processes count against the limit."""
    return [int(part) for part in re.findall(r"\d+", platform.release())[:2]] >= [5, 14]
