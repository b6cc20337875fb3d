"""Builds and caches a test environment, on one of this machine's interpreters or in an image."""

import fcntl
import os
import re
import secrets
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO

import msgspec
import platformdirs

from repairer_sandboxes import docker
from repairer_sandboxes.building.plan import Plan
from repairer_sandboxes.building.recipe import (
    BUILD_SECONDS,
    Built,
    IndexSettings,
    Recipe,
    read_index_settings,
)
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.docker import ContainerChannel, DockerSandbox
from repairer_sandboxes.environment import HostEnvironment, repository_top
from repairer_sandboxes.guest.worktree import remove
from repairer_sandboxes.manifests import text_of
from repairer_sandboxes.pool import Pool
from repairer_sandboxes.protocol import Access, Channel, Sandbox, SandboxLayout

_in_use: dict[Path, BinaryIO] = {}  # Open until the process ends, so that `clean` spares them.

_OLDEST_MINOR = 8
_NEWEST_MINOR = 15

IMAGE_DIRECTORY = "/opt/repairer"

_OUTPUT_BYTES = 8192


def cache_dir() -> Path:
    return platformdirs.user_cache_path("repairer").resolve() / "environments"


class CacheEntry:
    """One environment's directory in the cache."""

    def __init__(self, key: str) -> None:
        self._home = cache_dir() / key
        # The build may write only here, and the record of its success lies outside.
        self.directory = self._home / "env"
        self._record = self._home / "built.json"

    @contextmanager
    def held(self, cancel: Cancel) -> Iterator[None]:
        """Lock the entry, waiting for any other run that is building it."""
        self._home.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self._home not in _in_use:
            _in_use[self._home] = self._home.with_suffix(".used").open("wb")
            fcntl.flock(_in_use[self._home], fcntl.LOCK_SH)
        self._home.mkdir(mode=0o700, exist_ok=True)
        with (self._home / "lock").open("wb") as lock:
            while not _try_lock(lock):
                cancel.sleep(0.1)
            yield

    def built(self) -> Built | None:
        """Return the result of an earlier build, or None if none has finished."""
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(self._record.read_bytes(), type=Built)
        return None

    def empty(self) -> None:
        """Discard any earlier build, and create the directory for a new one."""
        self._record.unlink(missing_ok=True)
        remove(str(self.directory))
        self.directory.mkdir()
        # The sandbox may be another user; the directory above is ours.
        os.chmod(self.directory, 0o777)

    def finish(self, built: Built) -> None:
        self._record.write_bytes(msgspec.json.encode(built))


@contextmanager
def scratch_directory() -> Iterator[Path]:
    """Provide a directory for temporary environments. `clean` removes one that a crash leaves."""
    directory = cache_dir() / f"scratch-{secrets.token_hex(8)}"
    marker = directory.with_suffix(".used")
    cache_dir().mkdir(mode=0o700, parents=True, exist_ok=True)
    with marker.open("wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        directory.mkdir(mode=0o700)
        try:
            yield directory
        finally:
            remove(str(directory))
            marker.unlink()


def remove_environments() -> int:
    """Remove the environments that no run is using, and return their number."""
    removed = 0
    for marker in cache_dir().glob("*.used"):
        with suppress(OSError), marker.open("wb") as lock:
            if marker.with_suffix("").is_dir() and _try_lock(lock):
                remove(str(marker.with_suffix("")))
                removed += 1
    return removed


def _try_lock(file: BinaryIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def wanted_minors(plan: Plan) -> list[int]:
    """Return the minor versions of Python 3 that the project allows, the best first.

    That is its pinned version, then those that it tests on, then those nearest to ours.
    """
    from packaging.specifiers import SpecifierSet

    ours = sys.version_info.minor
    supported = range(_OLDEST_MINOR, max(_NEWEST_MINOR, ours) + 1)
    minors = sorted(supported, key=lambda minor: (abs(minor - ours), -minor))
    with suppress(ValueError):
        allowed = SpecifierSet(plan.declared.python)
        minors = [m for m in minors if any(allowed.filter(f"3.{m}.{n}" for n in range(30)))]
    minors.sort(key=lambda minor: f"3.{minor}" not in plan.tested_with.python_versions)
    pinned = re.match(r"\s*3\.(\d+)", text_of(plan.files, ".python-version"))
    return sorted(minors, key=lambda minor: not pinned or minor != int(pinned[1]))


def find_interpreters(plan: Plan, project: Path, environ: Mapping[str, str]) -> list[Path]:
    """Return the interpreters that suit the project and lie outside it, the best first."""
    top = repository_top(project)
    prefixes = [
        prefix for prefix in installation_prefixes(environ) if not prefix.is_relative_to(top)
    ]
    found = [
        prefix / f"bin/python3.{minor}"
        for minor in wanted_minors(plan)
        for prefix in prefixes
        if (prefix / f"bin/python3.{minor}").is_file()
        and any(prefix.glob(f"lib*/python3.{minor}/os.py"))
    ]
    if plan.has_extensions:  # A distribution's Python often comes without its C headers.
        found.sort(key=lambda python: not _has_headers(python))
    return found


def is_allowed(plan: Plan, python: Path) -> bool:
    """Return whether the project supports the version that this interpreter's name gives."""
    named = re.fullmatch(r"python3\.(\d+)", python.resolve().name)
    return not named or int(named[1]) in wanted_minors(plan)


def _has_headers(python: Path) -> bool:
    return any(python.parents[1].glob(f"include/{python.name}*/Python.h"))


def installation_prefixes(environ: Mapping[str, str]) -> Iterator[Path]:
    """Yield the directories that may hold a Python installation."""
    yield Path(sys.base_prefix)
    for directory in environ.get("PATH", "").split(os.pathsep):
        if os.path.isabs(directory):
            yield Path(directory).resolve().parent
    home = Path.home()
    yield from sorted(Path(environ.get("PYENV_ROOT") or home / ".pyenv").glob("versions/3.*"))
    yield from sorted(home.glob(".local/share/uv/python/cpython-3*"))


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
