"""Reaching the Docker daemon, and finding what this tool made in it."""

import os
import socket
import sys
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from repairer_sandboxes.protocol import SandboxUnavailable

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


def owner() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


def connect() -> "DockerClient":
    """A new client each time: one is not safe to share between threads."""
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
        if sys.platform != "linux" or "Docker Desktop" in about.get("OperatingSystem", ""):
            is_here, sees_our_files = False, local
        else:
            is_here = sees_our_files = local and _shares_our_files(client, about.get("Name"))
    return Machine(is_here, sees_our_files, about.get("NCPU") or 1, about.get("MemTotal") or 0)


def _shares_our_files(client: "DockerClient", daemon_hostname: str | None) -> bool:
    """A local socket does not prove it: a dev container or a CI job may be given its host's."""
    in_container = any(map(os.path.exists, _CONTAINER_MARKERS))
    if daemon_hostname == socket.gethostname() and not in_container:
        return True  # The usual case, which then costs no container.
    return sees_same_files(client, [path for path in _SAMPLE_FILES if path.is_file()])


def sees_same_files(client: "DockerClient", paths: Sequence[Path]) -> bool:
    """Returns whether the daemon has files of the same size and age at these paths."""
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
                chunks, theirs = client.api.get_archive(container, f"/{number}")
                b"".join(chunks)  # Reading it all releases the container.
                modified = datetime.fromisoformat(theirs["mtime"]).timestamp()
                ours = path.stat()
                if theirs["size"] != ours.st_size or abs(modified - ours.st_mtime) >= 1:
                    return False
    except docker.errors.APIError:  # It has no such path.
        return False
    return True


@contextmanager
def unstarted_container(
    client: "DockerClient", image: str, mounts: Sequence["Mount"] = ()
) -> Iterator[str]:
    """Yields the id of a container that runs nothing, to read its files from."""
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
