"""A container with no network, no root, no capabilities and nothing of the host's to write to."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from repairer_sandboxes.accounts import check_readable, unprivileged_ids
from repairer_sandboxes.docker import daemon, images
from repairer_sandboxes.docker.channel import ContainerChannel
from repairer_sandboxes.environment import HostEnvironment
from repairer_sandboxes.protocol import (
    NO_ACCESS,
    Access,
    Channel,
    Limits,
    SandboxLayout,
    SandboxUnavailable,
    guest_variables,
    home_in,
    soft_limits,
)
from repairer_sandboxes.storage import Storage

if TYPE_CHECKING:
    from docker import DockerClient


@dataclass(frozen=True)
class DockerSandbox:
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
        with daemon.session() as client:
            image = images.require_image(client, name)
            has_files = partial(images.image_has_files, client, image, Path(root))
            storage = Storage.plan(root, _mounts(None, access), has_files)
            is_podman = daemon.uses_podman(client)
        check_readable(access.mounts)
        python = python or "python3"
        return cls(
            f"image {name}", image + python, image, python, None, storage, limits, access, is_podman
        )

    @classmethod
    def from_host(
        cls, host: HostEnvironment, root: str, limits: Limits, access: Access = NO_ACCESS
    ) -> Self:
        storage = Storage.on_host(root, _mounts(host, access), host.links)
        with daemon.session() as client:
            check_readable((*host.mounts, *access.mounts))
            image = images.empty_image(client, host.links, home_in(storage.temporary))
            is_podman = daemon.uses_podman(client)
        python = str(host.python)
        return cls(
            python, host.fingerprint, image, python, host, storage, limits, access, is_podman
        )

    def start(self, python_arguments: Sequence[str], tree_bytes: int) -> Channel:
        import docker

        layout = self._layout()
        client = daemon.connect()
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
                    stdin_open=True,  # Closed when we go, even by SIGKILL, which ends the guest.
                    labels={daemon.LABEL: daemon.owner()},
                    healthcheck={"Test": ["NONE"]},
                    use_config_proxy=False,
                    host_config=client.api.create_host_config(**self._host_config(tree_bytes)),
                )
                channel = ContainerChannel(client, container["Id"], layout)
                undo.callback(channel.close)
                channel.open()
                _make_writable(client, container["Id"], self._root_owned_directories())
            except (docker.errors.DockerException, OSError) as error:
                message = f"Docker cannot start a container ({daemon.explain(error)})"
                raise SandboxUnavailable(message) from error
            undo.pop_all()
        return channel

    def _root_owned_directories(self) -> list[Path]:
        """Returns those that the engine creates for root, though the tests must write in them."""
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
    of_host = host.mounts if host else ()
    return sorted({*of_host, *access.mounts, *filter(None, [access.writable])})


def _make_writable(client: "DockerClient", container: str, directories: Sequence[Path]) -> None:
    """Runs `chmod` as their owner, root, which has no capabilities in the container either."""
    import docker

    if directories:
        command = ["chmod", "1777", *map(str, directories)]
        # If Python has already exited, its own error is the one to report.
        with suppress(docker.errors.APIError):
            client.api.exec_start(client.api.exec_create(container, command, user="0:0")["Id"])
