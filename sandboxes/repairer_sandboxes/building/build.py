"""Builds a test environment, on one of this machine's interpreters or in a Docker image."""

import os
import secrets
import shlex
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from repairer_sandboxes import docker
from repairer_sandboxes.building.cache import CacheEntry
from repairer_sandboxes.building.index import IndexSettings, read_index_settings
from repairer_sandboxes.building.recipe import BUILD_SECONDS, Built, Recipe
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.docker import ContainerChannel, DockerSandbox
from repairer_sandboxes.environment import HostEnvironment
from repairer_sandboxes.pool import Pool
from repairer_sandboxes.protocol import Access, Channel, Sandbox, SandboxLayout

IMAGE_DIRECTORY = "/opt/repairer"

_OUTPUT_BYTES = 8192


def build_on_host(
    recipe: Recipe,
    base: HostEnvironment,
    make_sandbox: Callable[[HostEnvironment, Access], Sandbox],
    cancel: Cancel,
    on_build: Callable[[], None],
) -> tuple[HostEnvironment, Built, str]:
    """Return a virtual environment on `base`, what the build left, and their directory."""
    from uv import find_uv_bin

    real = base.python.resolve()
    key = recipe.key(f"{real} {real.stat().st_mtime_ns}")
    entry = CacheEntry(key)
    with entry.held(cancel):
        built = entry.built()
        if built is None:
            uv = Path(find_uv_bin())
            index = read_index_settings(os.environ, local=True)
            mounts = (*recipe.access.mounts, uv, *index.directories)
            sandbox = make_sandbox(base, Access("host", mounts=mounts, writable=entry.directory))
            on_build()
            entry.empty()
            with closing(Pool(sandbox, recipe.project, size=1)) as pool:
                built = recipe.install(pool, str(entry.directory), str(uv), index, cancel)
            entry.finish(built)
    # The project's code wrote that directory, so nothing in it may decide what is mounted.
    python = entry.directory / "venv/bin/python"
    mounts = (*base.mounts, entry.directory)
    if recipe.plan:
        host = replace(base, python=python, mounts=mounts, variables={}, fingerprint=key)
    else:
        host = replace(base, mounts=mounts, fingerprint=f"{base.fingerprint} {key}")
    return host, built, str(entry.directory)


@dataclass(frozen=True)
class _CommittableSandbox(DockerSandbox):
    """A Docker sandbox that remembers its containers, so that one can become an image."""

    containers: list[str] = field(default_factory=list)

    def start(self, python_arguments: Sequence[str], tree_bytes: int) -> Channel:
        channel = super().start(python_arguments, tree_bytes)
        assert isinstance(channel, ContainerChannel)
        self.containers.append(channel.container)
        return channel


def build_in_image(
    recipe: Recipe, base: str, python: str | None, cancel: Cancel, on_build: Callable[[], None]
) -> tuple[str, Built]:
    """Return the name of the built image, and what the build left in it. `base` is an image id.

    System packages are installed as root, and then the project's as an ordinary user.
    """
    key = recipe.key(f"{base} {python}")
    entry = CacheEntry(key)
    name = f"{docker.BUILT_IMAGE}:{key}"
    with entry.held(cancel):
        built = entry.built()
        if built is None or not _image_exists(name):
            on_build()
            index = read_index_settings(os.environ, local=False)
            system = _with_system_packages(recipe, base, index, cancel)
            access = Access("host", mounts=recipe.access.mounts, keeps_changes=True)
            sandbox = _CommittableSandbox.from_image(
                system, python, recipe.root, recipe.limits, access
            )
            with closing(Pool(sandbox, recipe.project, size=1)) as pool:
                built = recipe.install(pool, IMAGE_DIRECTORY, "", index, cancel)
                _commit(sandbox.containers[-1], name)
            entry.finish(built)
    return name, built


def _with_system_packages(recipe: Recipe, base: str, index: IndexSettings, cancel: Cancel) -> str:
    """Return an image with the apt packages. It holds nothing of the project, so it is shared."""
    name = f"{docker.BUILT_IMAGE}:{base[-12:]}-{recipe.apt_key}"
    if _image_exists(name):
        return name
    success_marker = secrets.token_hex(8)
    with docker.session() as client:
        container = client.api.create_container(
            base,
            entrypoint=["/bin/sh"],
            command=["-s"],
            user="0:0",
            stdin_open=True,
            labels={docker.LABEL: docker.owner()},
            use_config_proxy=False,  # It would stay in the image.
            host_config=client.api.create_host_config(
                network_mode="host",
                auto_remove=True,
                cap_drop=["NET_RAW", "MKNOD"],
                tmpfs={"/tmp": "rw,exec,mode=1777"},
            ),
        )["Id"]
    with closing(ContainerChannel(docker.connect(), container, SandboxLayout("/", {}))) as channel:
        channel.open()
        channel.send(
            f"{_apt_script(recipe.apt, index)} && echo {success_marker} || exit\n".encode()
        )
        output = b""
        with cancel.calling(channel.close), suppress(TimeoutError):
            while success_marker.encode() not in output and (
                chunk := channel.receive(BUILD_SECONDS)
            ):
                output = (output + chunk)[-_OUTPUT_BYTES:]
        cancel.check()
        if success_marker.encode() not in output:
            raise recipe.failure(output.decode(errors="replace"), index.variables)
        _commit(container, name)
    return name


def _apt_script(packages: Sequence[str], index: IndexSettings) -> str:
    steps = [f"mkdir -p -m 777 {IMAGE_DIRECTORY}"]
    if packages:
        proxies = [(n.lower(), v) for n, v in index.variables.items() if "proxy" in n.lower()]
        apt = "apt-get -qq"
        if index.certificates:
            steps.append(f"printf %s {shlex.quote(index.certificates)} >/tmp/ca.pem")
            apt += " -o Acquire::https::CaInfo=/tmp/ca.pem"
        steps += [f"export {name}={shlex.quote(value)}" for name, value in proxies]
        steps += ["export DEBIAN_FRONTEND=noninteractive", f"{apt} update"]
        steps += [f"{apt} install --no-install-recommends -- {shlex.join(packages)}"]
        steps += ["rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb"]
    return f"({' && '.join(steps)}) </dev/null 2>&1"


def _image_exists(name: str) -> bool:
    with docker.session() as client:
        return bool(client.api.images(name))


def _commit(container: str, name: str) -> None:
    repository, _, tag = name.partition(":")
    with docker.session() as client:
        client.api.timeout = BUILD_SECONDS
        client.api.commit(container, repository, tag, changes=f"LABEL {docker.LABEL}=image")
