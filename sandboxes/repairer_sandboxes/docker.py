"""The Docker sandbox: a container with no network, no root and no capabilities."""

import hashlib
import io
import os
import socket
import struct
import sys
import tarfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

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
    home_in,
    soft_limits,
    unprivileged_ids,
)

if TYPE_CHECKING:
    from docker import DockerClient
    from docker.types import Mount

LABEL = "repairer"  # Its value on a container is the owner: `host:pid`.
EMPTY_IMAGE = "repairer-empty"
BUILT_IMAGE = "repairer-env"
_TIMEOUT_SECONDS = 60
_CONTAINER_MARKERS = ("/.dockerenv", "/run/.containerenv")
# Each is written when a system or a package is installed, so no other system has the same.
_SAMPLE_FILES = (Path("/etc/ld.so.cache"), Path(__file__))

_SAMPLE_BYTES = 1 << 16  # An archive of a few empty directories is smaller.

_HEADER = struct.Struct(">BxxxI")  # The stream, then the payload's length.
_STDERR = 2
_SEND_SECONDS = 120


def owner() -> str:
    """Return this process's value for the label on its containers."""
    return f"{socket.gethostname()}:{os.getpid()}"


def connect() -> "DockerClient":
    """Return a new client, since one is not safe to share between threads."""
    import docker

    try:
        return docker.from_env(timeout=_TIMEOUT_SECONDS)
    except (docker.errors.DockerException, OSError, ImportError) as error:
        if "Permission" in str(error):
            problem, remedy = "this user may not use Docker", "join the docker group"
        else:
            problem, remedy = "Docker is not running", "start Docker"
        raise SandboxUnavailable(problem, remedy) from error


@contextmanager
def session() -> Iterator["DockerClient"]:
    """Yield a client for a few calls, and turn their failures into SandboxUnavailable."""
    import docker

    with closing(connect()) as client:
        try:
            yield client
        except (docker.errors.DockerException, OSError) as error:
            raise SandboxUnavailable(f"Docker failed ({explain(error)})") from error


@dataclass(frozen=True)
class Machine:
    """The machine on which the daemon runs containers."""

    is_here: bool  # It is this very system, so its interpreters can be mounted.
    sees_our_files: bool  # True of Docker Desktop's virtual machine too.
    cores: int
    memory_bytes: int


def machine() -> Machine:
    with session() as client:
        info = client.info()
        local = client.api.base_url.startswith("http+docker://local")
        if sys.platform != "linux" or "Docker Desktop" in info.get("OperatingSystem", ""):
            is_here, sees_our_files = False, local
        else:
            is_here = sees_our_files = local and _shares_our_files(client, info.get("Name"))
    return Machine(is_here, sees_our_files, info.get("NCPU") or 1, info.get("MemTotal") or 0)


def _shares_our_files(client: "DockerClient", daemon_hostname: str | None) -> bool:
    """Return whether the daemon has our file system. A dev container may use its host's socket."""
    in_container = any(map(os.path.exists, _CONTAINER_MARKERS))
    if daemon_hostname == socket.gethostname() and not in_container:
        return True  # The usual case, which then costs no container.
    return sees_same_files(client, [path for path in _SAMPLE_FILES if path.is_file()])


def sees_same_files(client: "DockerClient", paths: Sequence[Path]) -> bool:
    """Return whether the daemon has files of the same size and age at these paths."""
    import docker

    image = f"{EMPTY_IMAGE}:probe"
    if not client.api.images(image):
        empty_archive = bytes(tarfile.RECORDSIZE)
        client.api.import_image_from_data(
            empty_archive, EMPTY_IMAGE, "probe", [f"LABEL {LABEL}=image"]
        )
    mounts = [
        docker.types.Mount(f"/{number}", str(path), type="bind", read_only=True)
        for number, path in enumerate(paths)
    ]
    try:
        with unstarted_container(client, image, mounts) as container:
            for number, path in enumerate(paths):
                chunks, in_container = client.api.get_archive(container, f"/{number}")
                b"".join(chunks)  # Reading it all releases the container.
                modified = datetime.fromisoformat(in_container["mtime"]).timestamp()
                on_host = path.stat()
                if in_container["size"] != on_host.st_size or abs(modified - on_host.st_mtime) >= 1:
                    return False
    except docker.errors.APIError:  # It has no such path.
        return False
    return True


@contextmanager
def unstarted_container(
    client: "DockerClient", image: str, mounts: Sequence["Mount"] = ()
) -> Iterator[str]:
    """Yield the id of a container that runs nothing, to read its files from."""
    container = client.api.create_container(
        image,
        entrypoint=["never-started"],
        labels={LABEL: owner()},
        host_config=client.api.create_host_config(mounts=list(mounts), network_mode="none"),
    )["Id"]
    try:
        yield container
    finally:
        client.api.remove_container(container, force=True, v=True)


def uses_podman(client: "DockerClient") -> bool:
    return any("Podman" in part["Name"] for part in client.version().get("Components", ()))


def has_network(name: str) -> bool:
    with session() as client:
        known = client.api.networks()
    return name == "host" or any(name == n["Name"] or n["Id"].startswith(name) for n in known)


def explain(error: Exception) -> str:
    return str(getattr(error, "explanation", None) or error)


def remove_leftovers() -> tuple[int, int]:
    """Remove our orphaned containers and unused images, and return both counts."""
    import docker

    containers = images = 0
    with session() as client:
        for container in client.api.containers(all=True, filters={"label": LABEL}):
            if _is_dead(container["Labels"][LABEL]):
                with suppress(docker.errors.APIError):
                    client.api.remove_container(container["Id"], force=True, v=True)
                    containers += 1
        for image in client.api.images(filters={"label": LABEL}):
            for tag in image["RepoTags"] or ():
                # An image that a user built on ours inherits the label, but not the name.
                with suppress(docker.errors.APIError):
                    if tag.startswith((f"{EMPTY_IMAGE}:", f"{BUILT_IMAGE}:")):
                        client.api.remove_image(tag)
                        images += 1
    return containers, images


def _is_dead(container_owner: str) -> bool:
    host, _, pid = container_owner.rpartition(":")
    if host != socket.gethostname() or not pid.isdigit():
        return False
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        pass
    return False


class UnknownImage(Exception):
    """The image is not on this machine and cannot be pulled."""


def require_image(client: "DockerClient", name: str) -> str:
    """Return an image's id, pulling it if need be. Raises UnknownImage."""
    import docker

    try:
        try:
            return str(client.images.get(name).id)
        except docker.errors.NotFound:
            return str(client.images.pull(name).id)
    except docker.errors.DockerException as error:
        raise UnknownImage(explain(error)) from error


def image_has_files(client: "DockerClient", image: str, project: Path, directory: Path) -> bool:
    """Return whether the image has anything in a directory, apart from the path to the project."""
    import docker

    sample = b""
    with unstarted_container(client, image) as container:
        try:
            chunks, _ = client.api.get_archive(container, str(directory), chunk_size=_SAMPLE_BYTES)
        except docker.errors.NotFound:
            return False
        with closing(chunks):
            for chunk in chunks:
                sample += chunk
                if len(sample) >= _SAMPLE_BYTES:
                    return True
    with tarfile.open(fileobj=io.BytesIO(sample)) as archive:
        return not all(
            entry.isdir() and project.is_relative_to(directory.parent / entry.name)
            for entry in archive
        )


def empty_image(client: "DockerClient", links: Mapping[Path, Path], home: str = "/tmp") -> str:
    """Return an image with only a few links and accounts, to mount the host's files into."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for path, text in etc_files(*unprivileged_ids(), home).items():
            entry = tarfile.TarInfo(path.lstrip("/"))
            entry.size = len(text)
            tar.addfile(entry, io.BytesIO(text.encode()))
        for link, target in sorted(links.items()):
            entry = tarfile.TarInfo(str(link).lstrip("/"))
            entry.type, entry.linkname = tarfile.SYMTYPE, str(target)
            tar.addfile(entry)
    tag = hashlib.sha256(archive.getvalue()).hexdigest()[:12]
    if not client.api.images(f"{EMPTY_IMAGE}:{tag}"):
        changes = [f"LABEL {LABEL}=image", f"ENV PATH={SYSTEM_PATH}"]
        client.api.import_image_from_data(archive.getvalue(), EMPTY_IMAGE, tag, changes)
    return f"{EMPTY_IMAGE}:{tag}"


class ContainerChannel:
    """A channel over a container's attached streams."""

    def __init__(self, client: "DockerClient", container: str, layout: SandboxLayout) -> None:
        self.layout = layout
        self._client = client
        self.container = container
        self._lock = threading.Lock()
        self._closed = False
        self._buffer = bytearray()
        self._stderr = b""
        self._attached: Any = None
        self._socket: Any = None

    def open(self) -> None:
        # Attached before the start, since output that arrives with the headers is lost.
        streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
        self._attached = self._client.api.attach_socket(self.container, params=streams)
        self._socket = getattr(self._attached, "_sock", self._attached)
        self._client.api.start(self.container)

    def send(self, data: bytes) -> None:
        self._socket.settimeout(_SEND_SECONDS)
        self._socket.sendall(data)

    def receive(self, seconds: float) -> bytes:
        while not (output := self._take_stdout()):
            try:
                self._socket.settimeout(seconds)
                chunk = self._socket.recv(1 << 18)
            except TimeoutError:
                raise
            except OSError:
                return b""
            if not chunk:
                return b""
            self._buffer += chunk
        return output

    def error_output(self) -> str:
        return self._stderr.decode(errors="replace")

    def close(self) -> None:
        import docker

        with self._lock:
            if self._closed:
                return
            self._closed = True
            if self._socket is not None:
                with suppress(OSError):
                    self._socket.shutdown(socket.SHUT_RDWR)
            with suppress(docker.errors.DockerException, OSError):
                try:
                    self._client.api.remove_container(self.container, force=True, v=True)
                except docker.errors.APIError:  # The daemon is already removing it.
                    self._client.api.wait(self.container, timeout=10, condition="removed")
            if self._socket is not None:
                # The response first: it complains if it finds its socket closed.
                for part in (getattr(self._attached, "_response", None), self._socket):
                    with suppress(AttributeError, OSError, ValueError):
                        part.close()  # type: ignore[union-attr]
            self._client.close()

    def _take_stdout(self) -> bytes:
        """Consume the complete frames in the buffer, and return their standard output."""
        output = bytearray()
        while len(self._buffer) >= _HEADER.size:
            stream, size = _HEADER.unpack_from(self._buffer)
            end = _HEADER.size + size
            if len(self._buffer) < end:
                break
            if stream == _STDERR:
                self._stderr = (self._stderr + self._buffer[_HEADER.size : end])[-2000:]
            else:
                output += self._buffer[_HEADER.size : end]
            del self._buffer[:end]
        return bytes(output)


@dataclass(frozen=True)
class DockerSandbox:
    """Run tests in a container with no root, no capabilities and, by default, no network."""

    environment: str
    fingerprint: str
    _image: str
    _python: str
    _host: HostEnvironment | None
    _storage: Storage
    _limits: Limits
    _access: Access
    _is_podman: bool

    name = "docker"

    @classmethod
    def from_image(
        cls, name: str, python: str | None, root: str, limits: Limits, access: Access = NO_ACCESS
    ) -> Self:
        """Return a sandbox that uses an image's own Python."""
        with session() as client:
            image = require_image(client, name)
            has_files = partial(image_has_files, client, image, Path(root))
            storage = Storage.plan(root, _mounts(None, access), has_files)
            is_podman = uses_podman(client)
        check_readable(access.mounts)
        python = python or "python3"
        return cls(
            f"image {name}", image + python, image, python, None, storage, limits, access, is_podman
        )

    @classmethod
    def from_host(
        cls, host: HostEnvironment, root: str, limits: Limits, access: Access = NO_ACCESS
    ) -> Self:
        """Return a sandbox that mounts the host's Python environment."""
        storage = Storage.on_host(root, _mounts(host, access), host.links)
        with session() as client:
            check_readable((*host.mounts, *access.mounts))
            image = empty_image(client, host.links, home_in(storage.temporary))
            is_podman = uses_podman(client)
        python = str(host.python)
        return cls(
            python, host.fingerprint, image, python, host, storage, limits, access, is_podman
        )

    def start(self, python_arguments: Sequence[str], tree_bytes: int) -> Channel:
        import docker

        layout = self._layout()
        client = connect()
        with ExitStack() as undo:
            undo.callback(client.close)
            try:
                container = client.api.create_container(
                    self._image,
                    entrypoint=[self._python],
                    command=list(python_arguments),
                    user="{}:{}".format(*unprivileged_ids()),
                    environment=dict(self._host.loader_variables if self._host else {}),
                    hostname="repairer",
                    working_dir="/",
                    stdin_open=True,  # Closes when we exit, even by SIGKILL, ending the runner.
                    labels={LABEL: owner()},
                    healthcheck={"Test": ["NONE"]},
                    use_config_proxy=False,
                    host_config=client.api.create_host_config(**self._host_config(tree_bytes)),
                )
                channel = ContainerChannel(client, container["Id"], layout)
                undo.callback(channel.close)
                channel.open()
                _make_writable(client, container["Id"], self._root_owned_directories())
            except (docker.errors.DockerException, OSError) as error:
                message = f"Docker cannot start a container ({explain(error)})"
                raise SandboxUnavailable(message) from error
            undo.pop_all()
        return channel

    def _root_owned_directories(self) -> list[Path]:
        """Return the directories that the engine creates for root but the tests must write in."""
        directories = self._storage.shared_directories()
        if self._is_podman:
            # Its tmpfs has no owner option, and takes the mode of the image's directory there.
            directories.append(self._storage.volume)
        return directories

    def _layout(self) -> SandboxLayout:
        storage = self._storage
        env = {**guest_variables(storage.temporary), **(self._host.variables if self._host else {})}
        home_files = {}
        if self._root_owned_directories():
            # Root owns the project's directory, and git refuses another user's repository.
            home_files[".gitconfig"] = "[safe]\ndirectory = *\n"
            env["GIT_CONFIG_SYSTEM"] = f"{env['HOME']}/.gitconfig"  # For code that changes HOME.
        return SandboxLayout(
            str(storage.root),
            env,
            scratch=storage.scratch,
            mounts=tuple(map(str, storage.mounts)),
            rlimits=soft_limits(self._limits),
            home_files=home_files,
            **self._access.layout_fields(),
        )

    def _host_config(self, tree_bytes: int) -> dict[str, Any]:
        from docker.types import LogConfig, Mount

        limits, access = self._limits, self._access
        writable = "rw,exec,nosuid,nodev,mode=1777"
        if self._is_podman:
            writable += ",notmpcopyup"  # Else it copies the image's directories, which root owns.
        else:
            writable += ",uid={},gid={}".format(*unprivileged_ids())
        memory = limits.memory_bytes + tree_bytes  # A tmpfs counts as memory.
        sizes = self._storage.tmpfs_sizes(limits, tree_bytes)
        return {
            "network_mode": access.network or "none",
            "extra_hosts": {"repairer": "127.0.0.1"} if access.network == "host" else None,
            "read_only": not access.keeps_changes,
            "cap_drop": ["ALL"],
            "security_opt": ["no-new-privileges"],
            "init": True,
            "auto_remove": True,
            "mem_limit": memory,
            "memswap_limit": memory,
            "pids_limit": limits.processes,
            "shm_size": limits.disk_bytes,
            "log_config": LogConfig(type="none"),
            "mounts": [
                Mount(str(path), str(path), type="bind", read_only=path != access.writable)
                for path in self._storage.mounts
            ],
            "tmpfs": {str(path): f"{writable},size={size}" for path, size in sizes.items()},
        }


def _mounts(host: HostEnvironment | None, access: Access) -> list[Path]:
    host_mounts = host.mounts if host else ()
    return sorted({*host_mounts, *access.mounts, *filter(None, [access.writable])})


def _make_writable(client: "DockerClient", container: str, directories: Sequence[Path]) -> None:
    """Run `chmod` as their owner, root, which has no capabilities in the container either."""
    import docker

    if directories:
        command = ["chmod", "1777", *map(str, directories)]
        # If Python has already exited, its own error is the one to report.
        with suppress(docker.errors.APIError):
            client.api.exec_start(client.api.exec_create(container, command, user="0:0")["Id"])
