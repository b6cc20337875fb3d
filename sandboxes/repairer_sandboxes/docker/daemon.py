"""Reaching the Docker daemon, and finding what this tool made in it."""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from repairer_sandboxes.protocol import SandboxUnavailable

if TYPE_CHECKING:
    from docker import DockerClient

LABEL = "repairer"  # Its value on a container is the owner: `host:pid`.
EMPTY_IMAGE = "repairer-empty"
BUILT_IMAGE = "repairer-env"
_TIMEOUT_SECONDS = 60


def owner() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


def connect() -> "DockerClient":
    """A new client each time: one is not safe to share between threads."""
    import docker

    try:
        return docker.from_env(timeout=_TIMEOUT_SECONDS)
    except (docker.errors.DockerException, OSError, ImportError) as error:
        denied = "Permission" in str(error)
        problem = "this user may not use Docker" if denied else "Docker is not running"
        raise SandboxUnavailable(problem) from error


@contextmanager
def session() -> Iterator["DockerClient"]:
    """A client for a few calls, whose failures all mean that Docker cannot serve."""
    import docker

    with closing(connect()) as client:
        try:
            yield client
        except (docker.errors.DockerException, OSError) as error:
            raise SandboxUnavailable(f"Docker failed ({explain(error)})") from error


@dataclass(frozen=True)
class Machine:
    """Where the daemon runs containers."""

    is_here: bool  # It is this very system, so its interpreters can be mounted.
    sees_our_files: bool  # True of Docker Desktop's virtual machine too.
    cores: int
    memory_bytes: int


def machine() -> Machine:
    with session() as client:
        about, local = client.info(), client.api.base_url.startswith("http+docker://local")
    desktop = "Docker Desktop" in about.get("OperatingSystem", "")
    here = local and sys.platform == "linux" and not desktop
    return Machine(here, local, about.get("NCPU") or 1, about.get("MemTotal") or 0)


def has_network(name: str) -> bool:
    with session() as client:
        known = client.api.networks()
    return name == "host" or any(name == n["Name"] or n["Id"].startswith(name) for n in known)


def explain(error: Exception) -> str:
    return str(getattr(error, "explanation", None) or error)


def remove_leftovers() -> tuple[int, int]:
    """Removes our containers whose owner is dead, and our unused images; gives both counts."""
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
