"""Choosing the sandbox and the environment from the settings."""

import os
from collections.abc import Callable
from pathlib import Path

from repairer.settings.model import SandboxName, Settings
from repairer.stops import Stop, StopReason, bad_input
from repairer.text import one_line
from repairer.verify.baseline import startup_limit
from repairer.verify.imports import usual_roots
from repairer.workspace.snapshot import Snapshot
from repairer_sandboxes.bubblewrap import BubblewrapSandbox
from repairer_sandboxes.docker.images import UnknownImage
from repairer_sandboxes.docker.sandbox import DockerSandbox
from repairer_sandboxes.environment import HostEnvironment, find_environment, sandbox_root
from repairer_sandboxes.pool import Pool
from repairer_sandboxes.process import ProcessSandbox
from repairer_sandboxes.protocol import MB, Limits, Sandbox, SandboxUnavailable
from repairer_sandboxes.runner import Project

_MAX_DEFAULT_JOBS = 8  # Each holds a copy of the snapshot and a collected suite in memory.
_REMEDY_BY_SANDBOX = {"docker": "start Docker", "bubblewrap": "install bubblewrap"}


def open_pool(
    snapshot: Snapshot, settings: Settings, cleanups: list[Callable[[], None]]
) -> tuple[Pool, list[str]]:
    """The first sandbox that starts, and why those before it did not."""
    project = Project(
        files=snapshot,
        size_bytes=snapshot.size_bytes,
        executables=snapshot.executables,
        links=snapshot.links,
        empty_folders=snapshot.empty_folders,
        test_args=settings.test_args,
        import_roots=usual_roots(snapshot),
        startup_seconds=startup_limit(settings.test_timeout),
    )
    if settings.image and "docker" not in settings.sandbox:
        raise bad_input("--image needs Docker; add docker to --sandbox, or use --python instead.")
    names = ("docker",) if settings.image else settings.sandbox
    problems: list[str] = []
    for name in names:
        try:
            sandbox = make_sandbox(name, snapshot.root, settings)
            pool = Pool(sandbox, project, settings.jobs or _default_jobs())
            cleanups.append(pool.close)
            pool.start()
            return pool, problems
        except SandboxUnavailable as error:
            problems.append(one_line(str(error), 300))
    remedies = [_REMEDY_BY_SANDBOX[name] for name in names if name in _REMEDY_BY_SANDBOX]
    if not settings.image:
        remedies.append("pass `--sandbox process` to run the tests without isolation")
    message = f"No sandbox is usable ({'; '.join(problems)}); {', or '.join(remedies)}."
    raise Stop(StopReason.SANDBOX_UNAVAILABLE, message)


def make_sandbox(name: SandboxName, folder: Path, settings: Settings) -> Sandbox:
    limits = Limits(settings.sandbox_memory * MB, settings.sandbox_disk * MB)
    root = sandbox_root(folder)
    if name == "docker" and settings.image:
        try:
            return DockerSandbox.from_image(settings.image, settings.python, root, limits)
        except UnknownImage as error:
            raise Stop(
                StopReason.SANDBOX_UNAVAILABLE,
                f"The image {settings.image} is not here and cannot be pulled "
                f"({one_line(str(error), 160)}); check its name, or build it first.",
            ) from error
    host = host_environment(folder, settings)
    if name == "docker":
        return DockerSandbox.from_host(host, root, limits)
    return (
        BubblewrapSandbox(host, root, limits)
        if name == "bubblewrap"
        else ProcessSandbox(host, limits)
    )


def host_environment(folder: Path, settings: Settings) -> HostEnvironment:
    try:
        return find_environment(folder, settings.python, os.environ)
    except FileNotFoundError as error:
        message = f"--python {settings.python} does not exist; name an interpreter or a venv."
        raise bad_input(message) from error


def _default_jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MAX_DEFAULT_JOBS)
