"""A container with no network, no root, no capabilities and nothing of the host's to write to."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from repairer_sandboxes.accounts import check_readable, unprivileged_ids
from repairer_sandboxes.docker import daemon, images
from repairer_sandboxes.docker.channel import ContainerChannel
from repairer_sandboxes.environment import HostEnvironment
from repairer_sandboxes.protocol import (
    NO_ACCESS,
    Access,
    Channel,
    Layout,
    Limits,
    SandboxUnavailable,
    folders_above,
    guest_variables,
    soft_limits,
)


@dataclass(frozen=True)
class DockerSandbox:
    environment: str
    fingerprint: str
    _image: str
    _python: str
    _host: HostEnvironment | None
    _root: str
    _limits: Limits
    _access: Access

    name = "docker"

    @classmethod
    def from_image(
        cls, name: str, python: str | None, root: str, limits: Limits, access: Access = NO_ACCESS
    ) -> Self:
        with daemon.session() as client:
            image = images.require_image(client, name)
        check_readable(access.mounts)
        python = python or "python3"
        return cls(f"image {name}", image + python, image, python, None, root, limits, access)

    @classmethod
    def from_host(
        cls, host: HostEnvironment, root: str, limits: Limits, access: Access = NO_ACCESS
    ) -> Self:
        with daemon.session() as client:
            check_readable((*host.mounts, *access.mounts))
            image = images.empty_image(client, host.links)
        python = str(host.python)
        return cls(python, host.fingerprint, image, python, host, root, limits, access)

    def start(self, python_arguments: Sequence[str], tree_bytes: int) -> Channel:
        import docker

        access, of_host = self._access, self._host.mounts if self._host else ()
        mounts = sorted({*of_host, *access.mounts, *filter(None, [access.writable])})
        env = {**guest_variables(), **(self._host.variables if self._host else {})}
        layout = Layout(
            self._root,
            env,
            mounts=tuple(map(str, mounts)),
            rlimits=soft_limits(self._limits),
            **access.layout_fields(),
        )
        client = daemon.connect()
        with ExitStack() as undo:
            undo.callback(client.close)
            try:
                container = client.api.create_container(
                    self._image,
                    entrypoint=[self._python],
                    command=list(python_arguments),
                    user="{}:{}".format(*unprivileged_ids()),
                    hostname="repairer",
                    working_dir="/",
                    stdin_open=True,  # Closed when we go, even by SIGKILL, which ends the guest.
                    labels={daemon.LABEL: daemon.owner()},
                    healthcheck={"Test": ["NONE"]},
                    use_config_proxy=False,
                    host_config=client.api.create_host_config(**self._walls(mounts, tree_bytes)),
                )
                channel = ContainerChannel(client, container["Id"], layout)
                undo.callback(channel.close)
                channel.open()
            except (docker.errors.DockerException, OSError) as error:
                message = f"Docker cannot start a container ({daemon.explain(error)})"
                raise SandboxUnavailable(message) from error
            undo.pop_all()
        return channel

    def _walls(self, mounts: Sequence[Path], tree_bytes: int) -> dict[str, Any]:
        from docker.types import LogConfig, Mount

        limits, access = self._limits, self._access
        writable = "rw,exec,nosuid,nodev,mode=1777,uid={},gid={}".format(*unprivileged_ids())
        memory = limits.memory_bytes + tree_bytes  # A tmpfs counts as memory.
        tree = [self._root, *map(str, folders_above(mounts, self._root))]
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
                for path in mounts
            ],
            "tmpfs": {
                "/tmp": f"{writable},size={limits.disk_bytes}",
                **dict.fromkeys(tree, f"{writable},size={limits.disk_bytes + tree_bytes}"),
            },
        }
