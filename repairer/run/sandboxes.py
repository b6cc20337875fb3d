"""Choosing the sandbox from the settings, and starting it."""

import os
from dataclasses import replace
from pathlib import Path

from repairer.patch.model import Patch, PatchedFiles
from repairer.project.model import TestSetup
from repairer.run import environments
from repairer.run.access import access_for, mounted_within
from repairer.run.lifecycle import Run
from repairer.run.project_setup import pytest_arguments
from repairer.settings.model import SandboxName, Settings
from repairer.stops import Stop, StopReason, bad_input
from repairer.text import one_line
from repairer.verify.baseline import command_limit, startup_limit
from repairer.verify.imports import usual_roots
from repairer.workspace.git import GitFailed
from repairer.workspace.git_copy import copy_repository
from repairer.workspace.snapshot import Snapshot
from repairer_sandboxes.docker import daemon
from repairer_sandboxes.environment import sandbox_root
from repairer_sandboxes.pool import Pool
from repairer_sandboxes.protocol import MB, Limits, SandboxUnavailable
from repairer_sandboxes.runner import JOB_NUMBER, GitRepository, Project

_MAX_DEFAULT_JOBS = 8  # Each holds a copy of the snapshot and a collected suite in memory.
_JOB_BYTES = 1024 * MB  # Docker Desktop's machine often has many cores and little memory.


def open_pool(run: Run, snapshot: Snapshot, added: Patch, setup: TestSetup) -> Pool:
    """In the first sandbox that starts."""
    settings = run.settings
    needs_image = environments.requires_image(settings)
    if needs_image and "docker" not in settings.sandbox:
        option = "--image" if settings.image else "--apt" if settings.apt else "--base-image"
        raise bad_input(f"{option} needs Docker; add docker to --sandbox, or use --python instead.")
    names = ("docker",) if needs_image else settings.sandbox
    problems: list[str] = []
    remedies: list[str] = []
    for name in names:
        try:
            pool = _start(run, name, snapshot, added, setup)
        except SandboxUnavailable as error:
            problems.append(one_line(str(error), 300))
            if error.remedy:
                remedies.append(error.remedy)
            continue
        if problems:
            run.note(f"Using {name}, since {'; '.join(problems)}.")
        if name == "process":
            warning = "The process sandbox isolates nothing: tests and patches run as you."
            run.note(warning, warning=True)
        return pool
    if not needs_image:
        remedies.append("pass `--sandbox process` to run the tests without isolation")
    advice = ", or ".join(remedies) or "check that `docker run` works"
    message = f"No sandbox is usable ({'; '.join(problems)}); {advice}."
    raise Stop(StopReason.SANDBOX_UNAVAILABLE, message)


def make_sandbox(name: SandboxName, directory: Path, settings: Settings) -> None:
    """Raises if this kind of sandbox cannot be had. It builds nothing, and runs no test."""
    if name == "docker" and settings.image:
        environments.require_image(settings.image, "--image")
    elif name != "docker" or daemon.machine().is_here:
        host, access = (
            environments.host_environment(directory, settings),
            access_for(directory, settings),
        )
        environments.on_host(name, sandbox_root(directory), Limits(), host, access)


def default_jobs(machine: daemon.Machine | None) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    if machine and not machine.is_here:
        cores = min(machine.cores, machine.memory_bytes // _JOB_BYTES)
    return min(cores or 1, _MAX_DEFAULT_JOBS)


def _start(run: Run, name: SandboxName, snapshot: Snapshot, added: Patch, setup: TestSetup) -> Pool:
    settings = run.settings
    machine = daemon.machine() if name == "docker" else None
    project = replace(
        _project(snapshot, settings, name, setup), repository=_repository(run, snapshot)
    )
    if machine and project.services and not daemon.has_network(str(settings.network)):
        raise bad_input(f"Docker has no network {settings.network}; see `docker network ls`.")
    prepared = environments.prepare_sandbox(run, name, snapshot.root, project, machine)
    project = replace(project, build_command=settings.build_cmd or prepared.build_command)
    made = {
        path: target
        for path, target in prepared.links.items()
        if path not in snapshot and not (settings.build_cmd and path.endswith(".so"))
    }
    files = PatchedFiles(snapshot, added) if added else snapshot
    project = replace(project, files=files, links={**made, **project.links})
    jobs = _jobs_with_services(run) if project.services else settings.jobs or default_jobs(machine)
    pool = Pool(prepared.sandbox, project, jobs)
    run.cleanups += [pool.reset_on_close, pool.close]
    pool.start()
    return pool


def _repository(run: Run, snapshot: Snapshot) -> GitRepository | None:
    try:
        return copy_repository(snapshot)
    except GitFailed as error:
        problem = one_line(str(error), 160)
        run.note(f"The tests get no git repository, as git failed ({problem}).", warning=True)
        return None


def _jobs_with_services(run: Run) -> int:
    """Two jobs that share a database would fail each other's tests."""
    jobs = run.settings.jobs or 1
    if jobs > 1 and not any(JOB_NUMBER in os.environ[name] for name in run.settings.env):
        run.note(
            "The jobs would share the services on the network, so one runs at a time; "
            f"to give each its own, put {JOB_NUMBER} in a variable that --env passes."
        )
        return 1
    return jobs


def _project(
    snapshot: Snapshot, settings: Settings, name: SandboxName, setup: TestSetup
) -> Project:
    mounted = mounted_within(snapshot.root, settings)
    links = dict(snapshot.links)
    extra_roots = [root for root in setup.import_roots if root != "."]
    if name == "process" or sandbox_root(snapshot.root) != str(snapshot.root):
        links |= {path: str(snapshot.root / path) for path in mounted}  # The copy lies elsewhere.
    return Project(
        files=snapshot,
        size_bytes=snapshot.size_bytes,
        executables=snapshot.executables,
        links=links,
        empty_folders=snapshot.empty_folders,
        test_args=pytest_arguments(setup, settings),
        variables=setup.variables,
        import_roots=tuple(dict.fromkeys((*usual_roots(snapshot), *extra_roots))),
        startup_seconds=startup_limit(settings.test_timeout),
        build_command=settings.build_cmd or "",
        reset_command=settings.reset_cmd or "",
        command_seconds=command_limit(settings.test_timeout),
        services=settings.network not in (None, "none"),
    )
