"""Choosing where the tests run: the kind of sandbox, and the Python environment inside it.

The environment is the user's image, an existing one on the host, or one that is built here.
"""

import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from repairer.patch.patch import Patch, PatchedFiles
from repairer.project.discovery import read_test_setup
from repairer.project.model import TestSetup
from repairer.project.subprojects import require_workspace_root
from repairer.record.events import Phase, PhaseStarted
from repairer.record.log import Recorder
from repairer.run.project_setup import pytest_arguments
from repairer.run.run import Run
from repairer.settings.model import SandboxName, Settings
from repairer.stops import Stop, StopReason, bad_input
from repairer.system import available_cores
from repairer.text import one_line, some_of
from repairer.verification.baseline import command_limit, startup_limit
from repairer.verification.measure import usual_roots
from repairer.workspace.git import GitFailed
from repairer.workspace.git_copy import copy_repository
from repairer.workspace.snapshot import Snapshot
from repairer_sandboxes import docker, environment
from repairer_sandboxes.building.build import (
    IMAGE_DIRECTORY,
    build_in_image,
    build_on_host,
    find_interpreters,
    is_allowed,
    wanted_minors,
)
from repairer_sandboxes.building.plan import AutomatedSetup, Plan, UnknownExtra
from repairer_sandboxes.building.recipe import Built, Recipe
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.client import JOB_NUMBER, GitRepository, Project
from repairer_sandboxes.docker import DockerSandbox
from repairer_sandboxes.environment import (
    HostEnvironment,
    installed_versions,
    repository_top,
    sandbox_root,
)
from repairer_sandboxes.local import BubblewrapSandbox, ProcessSandbox
from repairer_sandboxes.manifests import Files, lock_file
from repairer_sandboxes.messages import TestReport
from repairer_sandboxes.native import is_extension_module, is_native
from repairer_sandboxes.pool import Pool
from repairer_sandboxes.protocol import (
    MB,
    Access,
    EnvironmentBroken,
    Limits,
    Sandbox,
    SandboxUnavailable,
)

_RESERVED_MOUNTS = ("/", "/tmp", "/etc", "/proc", "/dev", "/sys")

_BUILD_DISK_BYTES = 8192 * MB  # It also caps one file, and some wheels are huge.
_EXTENSION_REMEDY = "install a compiler and Python's headers, or pass --build-cmd"

_MAX_DEFAULT_JOBS = 8  # Each holds a copy of the snapshot and a collected suite in memory.
_JOB_BYTES = 1024 * MB  # Docker Desktop's machine often has many cores and little memory.

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Prepared:
    """A sandbox with its environment ready, and what the environment's build left for it."""

    sandbox: Sandbox
    links: dict[str, str] = field(default_factory=dict)  # To files that a build put in the project.
    build_command: str = ""  # Compiles the extensions that the project declares.


def open_pool(run: Run, snapshot: Snapshot, added: Patch, setup: TestSetup) -> Pool:
    """Start a pool of the first kind of sandbox that works. `added` holds extra test files."""
    settings = run.settings
    needs_image = requires_image(settings)
    if needs_image and "docker" not in settings.sandbox:
        raise bad_input(
            f"{_image_option(settings)} needs Docker; "
            "add docker to --sandbox, or use --python instead."
        )
    names = ("docker",) if needs_image else settings.sandbox
    problems: list[str] = []
    remedies: list[str] = []
    for name in names:
        _log.debug("Trying the %s sandbox", name)
        try:
            pool = _start(run, name, snapshot, added, setup)
        except SandboxUnavailable as error:
            _log.debug("The %s sandbox is unavailable: %s", name, error)
            problems.append(one_line(str(error), 300))
            if error.remedy:
                remedies.append(error.remedy)
            continue
        if problems:
            run.note(f"Using the {name} sandbox, because {'; '.join(problems)}.")
        if name == "process":
            run.warn("The process sandbox isolates nothing: tests and patches run as you.")
        return pool
    if not needs_image:
        remedies.append("pass `--sandbox process` to run the tests without isolation")
    advice = ", or ".join(remedies) or "check that `docker run` works"
    message = f"No sandbox is usable ({'; '.join(problems)}); {advice}."
    raise Stop(StopReason.SANDBOX_UNAVAILABLE, message)


def _start(run: Run, name: SandboxName, snapshot: Snapshot, added: Patch, setup: TestSetup) -> Pool:
    settings = run.settings
    machine = docker.machine() if name == "docker" else None
    project = replace(
        _project(snapshot, settings, name, setup), repository=_repository(snapshot, run.warn)
    )
    if machine and project.services and not docker.has_network(str(settings.network)):
        raise bad_input(f"Docker has no network {settings.network}; see `docker network ls`.")
    preparer = _EnvironmentPreparer(name, settings, run.recorder, run.cancel)
    prepared = preparer.prepare(snapshot.root, project, machine)
    project = replace(project, build_command=settings.build_cmd or prepared.build_command)
    built_links = {
        path: target
        for path, target in prepared.links.items()
        if path not in snapshot and not (settings.build_cmd and path.endswith(".so"))
    }
    files = PatchedFiles(snapshot, added) if added else snapshot
    project = replace(project, files=files, links={**built_links, **project.links})
    if project.services:
        jobs = _jobs_with_services(settings, run.note)
    else:
        jobs = settings.jobs or default_jobs(machine)
    _log.debug("Starting up to %d sandboxes; pytest's arguments: %s", jobs, project.test_args)
    pool = Pool(prepared.sandbox, project, jobs)
    run.cleanups += [pool.reset_on_close, pool.close]
    pool.start()
    return pool


def access_for(directory: Path, settings: Settings) -> Access:
    """Return what the user lets the tests reach: a network, variables and mounts."""
    if unset := [name for name in settings.env if name not in os.environ]:
        raise bad_input(f"--env {unset[0]} names no variable that is set; export it first.")
    network = None if settings.network == "none" else settings.network
    variables = {name: os.environ[name] for name in settings.env}
    mounts = tuple(_checked_mount(Path(mount), directory) for mount in settings.mount)
    return Access(network, variables, mounts)


def mounted_within(directory: Path, settings: Settings) -> list[str]:
    """Return the mounts that lie inside the project, as paths relative to it."""
    paths = (Path(mount).resolve() for mount in settings.mount)
    return [path.relative_to(directory).as_posix() for path in paths if directory in path.parents]


def _checked_mount(path: Path, directory: Path) -> Path:
    """Return the real path of a --mount. Raises Stop if it is missing or unsafe."""
    real, top = path.resolve(), repository_top(directory)
    if not real.exists():
        raise bad_input(f"--mount {path} does not exist; check its path.")
    if real == directory or str(real) in _RESERVED_MOUNTS:
        raise bad_input(
            f"--mount {path} would hide the sandbox's own files; name a directory within it."
        )
    # The repository decides where its links lead, and must not choose what of the host is shown.
    inside = any(above.resolve().is_relative_to(top) for above in path.parents)
    if inside and not real.is_relative_to(top):
        raise bad_input(f"--mount {path} leads out of the repository; if you mean {real}, name it.")
    return real


class _EnvironmentPreparer:
    """Finds or builds the test environment for one kind of sandbox, and reports on the build."""

    def __init__(
        self, name: SandboxName, settings: Settings, recorder: Recorder, cancel: Cancel
    ) -> None:
        self._name = name
        self._settings = settings
        self._recorder = recorder
        self._cancel = cancel

    def prepare(
        self, directory: Path, project: Project, machine: docker.Machine | None
    ) -> _Prepared:
        """Find or build the environment for the sandbox.

        `machine` describes Docker's host, if the sandbox is Docker.
        """
        settings = self._settings
        plan = make_plan(project.files, settings)
        limits = replace(limits_of(settings), disk_bytes=_BUILD_DISK_BYTES)
        access = access_for(directory, settings)
        root = sandbox_root(directory)
        recipe = Recipe(project, root, plan, settings.setup_cmd, settings.apt, access, limits)
        recipe = replace(recipe, builds_extensions=plan.has_extensions and not settings.build_cmd)
        if machine and settings.mount and not machine.sees_our_files:
            raise SandboxUnavailable(
                "Docker runs on another machine, which lacks what --mount names"
            )
        if machine and not machine.is_here and settings.python and not settings.image:
            raise SandboxUnavailable("Docker runs on another system, where --python does not")
        if requires_image(settings) or (machine and not machine.is_here):
            return self._in_image(recipe, plan, directory)

        host = _host_environment(directory, settings)
        reason = why_build(plan, host, directory, settings)
        _log.debug(
            "Found the interpreter %s; a new environment is needed: %s", host.python, bool(reason)
        )
        if reason is None and recipe.builds_extensions:
            return self._with_extensions(replace(recipe, plan=None), host, directory)
        if reason is None:
            return _Prepared(sandbox_on_host(self._name, root, limits_of(settings), host, access))
        python: Path | None = host.python
        if not settings.python:
            python = next(iter(find_interpreters(plan, directory, os.environ)), None)
        if python is None and machine:
            return self._in_image(recipe, plan, directory)
        if python is None:
            raise Stop(
                StopReason.ENVIRONMENT_BROKEN,
                f"The project needs Python {plan.declared.python}, and none is installed; "
                "install one, or use Docker.",
            )
        require_workspace_root(directory)
        base = environment.find_environment(directory, str(python), os.environ)
        return self._built_on_host(recipe, base, f"an environment for the tests, because {reason}")

    def _built_on_host(self, recipe: Recipe, base: HostEnvironment, what: str) -> _Prepared:
        """Build the recipe on `base`, or reuse a cached build. `what` names it to the user."""
        make_sandbox = partial(sandbox_on_host, self._name, recipe.root, recipe.limits)
        with self._build_progress(what) as on_build:
            host, built, build_dir = build_on_host(
                recipe, base, make_sandbox, self._cancel, on_build
            )
        access = _with_home(recipe.access, built, build_dir)
        sandbox = sandbox_on_host(self._name, recipe.root, limits_of(self._settings), host, access)
        return self._prepared(sandbox, recipe, built, build_dir)

    def _with_extensions(self, recipe: Recipe, host: HostEnvironment, directory: Path) -> _Prepared:
        """Build the project's extensions for the user's environment, or warn if that fails."""
        recipe = replace(
            recipe, current_binaries=_current_binaries(directory, recipe.project.files)
        )
        try:
            return self._built_on_host(recipe, host, "the project's native code")
        except EnvironmentBroken as error:
            last_line = one_line(str(error).splitlines()[-1].strip(), 200)
            self._recorder.warn(
                f"The extensions could not be built ({last_line}); {_EXTENSION_REMEDY}."
            )
            return _Prepared(
                sandbox_on_host(
                    self._name, recipe.root, limits_of(self._settings), host, recipe.access
                )
            )

    def _in_image(self, recipe: Recipe, plan: Plan, directory: Path) -> _Prepared:
        """Prepare a Docker sandbox from an image, adding any dependencies that it needs."""
        settings = self._settings
        python = settings.python if settings.image else None
        minors = wanted_minors(plan)
        default_image = f"python:3.{minors[0]}-slim" if minors else "python:3-slim"
        name = settings.image or settings.base_image or default_image
        try:
            base = _require_image(name, "--image" if settings.image else "--base-image")
        except Stop as stop:
            if requires_image(settings):
                raise
            raise SandboxUnavailable(stop.message.rstrip(".")) from stop  # Try the next sandbox.
        use_unchanged = bool(settings.image) and not settings.build_env
        if use_unchanged:
            recipe = replace(recipe, plan=None, builds_extensions=False)
        else:
            require_workspace_root(directory)
        if recipe.builds_extensions and not (settings.image or settings.base_image):
            recipe = replace(recipe, apt=(*recipe.apt, "build-essential"))  # A slim image has none.
        built = Built()
        if not use_unchanged or settings.apt or settings.setup_cmd:
            with self._build_progress(f"an image for the tests, based on {name}") as on_build:
                name, built = build_in_image(recipe, base, python, self._cancel, on_build)
            python = python if use_unchanged else f"{IMAGE_DIRECTORY}/venv/bin/python"
        access = _with_home(recipe.access, built, IMAGE_DIRECTORY)
        sandbox = DockerSandbox.from_image(name, python, recipe.root, limits_of(settings), access)
        return self._prepared(sandbox, recipe, built, IMAGE_DIRECTORY)

    def _prepared(
        self, sandbox: Sandbox, recipe: Recipe, built: Built, directory: str
    ) -> _Prepared:
        """Return the prepared sandbox, after warning of any part of the build that failed."""
        if built.failed_command:
            self._recorder.warn(
                f"`{one_line(built.failed_command, 160)}` failed, so the environment has only the "
                "project and the packages that its tests import; add others with --setup-cmd."
            )
        if recipe.builds_extensions and not built.has_binaries:
            self._recorder.warn(f"The project's build compiled no extension; {_EXTENSION_REMEDY}.")
        return _Prepared(sandbox, built.links(directory, "made"), built.build_command(directory))

    @contextmanager
    def _build_progress(self, what: str) -> Iterator[Callable[[], None]]:
        """Yield the function to call when a build starts. Its phase lasts until the block ends."""

        def on_build() -> None:
            self._recorder.emit(PhaseStarted(Phase.ENVIRONMENT))
            self._recorder.note(f"Building {what}. Later runs will reuse it.")

        try:
            yield on_build
        finally:
            if self._recorder.state.phase is Phase.ENVIRONMENT and not self._cancel.is_set():
                self._recorder.emit(PhaseStarted(Phase.SANDBOX))


def make_plan(files: Files, settings: Settings) -> Plan:
    """Return what to install, from the project's manifests and its tox or CI configuration."""
    used = read_test_setup(files).dependencies
    tested_with = AutomatedSetup(
        used.requirements,
        used.requirement_files,
        (*used.extras, *used.groups),
        used.python_versions,
    )
    try:
        return Plan(files, settings.extra, bool(settings.check or settings.format_cmd), tested_with)
    except UnknownExtra as error:
        raise bad_input(f"--extra {error}.") from error


def _current_binaries(directory: Path, files: Files) -> tuple[str, ...]:
    """Return the compiled extensions in the directory, unless a native source file is newer."""
    binaries = tuple(filter(is_extension_module, files))
    with suppress(OSError, ValueError):  # There may be none, or none on disk.
        built_at = min((directory / path).stat().st_mtime for path in binaries)
        if all((directory / path).stat().st_mtime <= built_at for path in filter(is_native, files)):
            return binaries
    return ()


def require_built_extensions(project: Project, reports: Iterable[TestReport]) -> None:
    """Raise Stop if tests may have been skipped because the extensions are not built."""
    skipped = [report.id for report in reports if report.outcome == "skipped"]
    is_built = project.build_command or any(map(is_extension_module, project.files))
    if skipped and not is_built and Plan(project.files).has_extensions:
        raise Stop(
            StopReason.ENVIRONMENT_BROKEN,
            "No test fails, but the project's extensions are not built and some tests were "
            f"skipped ({some_of(skipped)}); {_EXTENSION_REMEDY}.",
        )


def requires_image(settings: Settings) -> bool:
    """Return whether the settings rule out every sandbox but Docker."""
    return _image_option(settings) is not None


def _image_option(settings: Settings) -> str | None:
    """Return an option that was given and works only with a Docker image."""
    if settings.image:
        return "--image"
    if settings.apt:
        return "--apt"
    return "--base-image" if settings.base_image else None


def sandbox_on_host(
    name: SandboxName, root: str, limits: Limits, host: HostEnvironment, access: Access
) -> Sandbox:
    """Return the named kind of sandbox, using an environment on this machine."""
    if name == "docker":
        return DockerSandbox.from_host(host, root, limits, access)
    if name == "bubblewrap":
        return BubblewrapSandbox(host, root, limits, access)
    return ProcessSandbox(host, limits, access)


def _host_environment(directory: Path, settings: Settings) -> HostEnvironment:
    """Return the environment that --python names, or else the best one that exists."""
    try:
        return environment.find_environment(directory, settings.python, os.environ)
    except FileNotFoundError as error:
        message = f"--python {settings.python} does not exist; name an interpreter or a venv."
        raise bad_input(message) from error


def _require_image(name: str, option: str) -> str:
    """Pull the image if necessary, and return its id. `option` is the flag that names it."""
    try:
        with docker.session() as client:
            return docker.require_image(client, name)
    except docker.UnknownImage as error:
        raise Stop(
            StopReason.SANDBOX_UNAVAILABLE,
            f"The image {name} is not here and cannot be pulled ({one_line(str(error), 160)}); "
            f"build it first, or name another with {option}.",
        ) from error


def limits_of(settings: Settings) -> Limits:
    return Limits(settings.sandbox_memory * MB, settings.sandbox_disk * MB)


def why_build(plan: Plan, host: HostEnvironment, directory: Path, settings: Settings) -> str | None:
    """Return why a new environment is needed, as a clause, or None if `host` is enough."""
    if settings.build_env:
        return "--build-env was given"
    if settings.setup_cmd:
        return "--setup-cmd was given"
    if settings.python or environment.project_interpreter(directory):
        return None
    if lacking := plan.lacking(installed_versions(host.python, os.environ)):
        return f"the project has none of its own and {host.python} lacks {some_of(lacking)}"
    if not is_allowed(plan, host.python):
        return f"the project needs Python {plan.declared.python}"
    if host.python.parents[1] == Path(sys.prefix):  # repairer's own, which happens to have pytest.
        if lock := lock_file(plan.files):
            return f"the project has {lock}"
        if plan.has_build_step:
            return "the project has a build step"
    return None


def _with_home(access: Access, built: Built, directory: str) -> Access:
    return replace(access, home_links=built.links(directory, "home"))


def make_sandbox(name: SandboxName, directory: Path, settings: Settings) -> None:
    """Raise an exception if this kind of sandbox is unusable. Builds nothing and runs no test."""
    if name == "docker" and settings.image:
        _require_image(settings.image, "--image")
    elif name != "docker" or docker.machine().is_here:
        host = _host_environment(directory, settings)
        access = access_for(directory, settings)
        sandbox_on_host(name, sandbox_root(directory), Limits(), host, access)


def default_jobs(machine: docker.Machine | None) -> int:
    """Return how many sandboxes to run in parallel when --jobs is not given."""
    cores = available_cores()
    if machine and not machine.is_here:
        cores = min(machine.cores, machine.memory_bytes // _JOB_BYTES)
    return min(max(cores, 1), _MAX_DEFAULT_JOBS)


def _repository(snapshot: Snapshot, warn: Callable[[str], None]) -> GitRepository | None:
    try:
        return copy_repository(snapshot)
    except GitFailed as error:
        problem = one_line(str(error), 160)
        warn(f"The tests get no git repository, because git failed ({problem}).")
        return None


def _jobs_with_services(settings: Settings, note: Callable[[str], None]) -> int:
    """Return the number of jobs. Two that shared a database would fail each other's tests."""
    jobs = settings.jobs or 1
    if jobs > 1 and not any(JOB_NUMBER in os.environ[name] for name in settings.env):
        note(
            "The jobs would share the services on the network, so one runs at a time; "
            f"to give each its own, put {JOB_NUMBER} in a variable that --env passes."
        )
        return 1
    return jobs


def _project(
    snapshot: Snapshot, settings: Settings, name: SandboxName, setup: TestSetup
) -> Project:
    """Return the description of the project that each sandbox is started with."""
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
