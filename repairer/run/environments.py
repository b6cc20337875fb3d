"""Where the tests run: the user's image, an environment at hand, or one that is built."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from repairer.project.discovery import read_test_setup
from repairer.record.events import Phase, PhaseStarted
from repairer.run.access import access_for
from repairer.run.lifecycle import Run
from repairer.run.subfolder import require_workspace_root
from repairer.settings.model import SandboxName, Settings
from repairer.stops import Stop, StopReason, bad_input
from repairer.text import one_line, some_of
from repairer_sandboxes import environment
from repairer_sandboxes.bubblewrap import BubblewrapSandbox
from repairer_sandboxes.building import in_image, interpreters, pins
from repairer_sandboxes.building.declared import Files
from repairer_sandboxes.building.on_host import build_on_host
from repairer_sandboxes.building.plan import AutomatedSetup, Plan, UnknownExtra
from repairer_sandboxes.building.recipe import Built, Recipe
from repairer_sandboxes.docker import daemon, images
from repairer_sandboxes.docker.sandbox import DockerSandbox
from repairer_sandboxes.environment import HostEnvironment, installed_versions, sandbox_root
from repairer_sandboxes.native import is_extension_module, is_native
from repairer_sandboxes.process import ProcessSandbox
from repairer_sandboxes.protocol import (
    MB,
    Access,
    EnvironmentBroken,
    Limits,
    Sandbox,
    SandboxUnavailable,
)
from repairer_sandboxes.reports import TestReport
from repairer_sandboxes.runner import Project

_BUILD_DISK_BYTES = 8192 * MB  # It also caps one file, and some wheels are huge.
_EXTENSION_REMEDY = "install a compiler and Python's headers, or pass --build-cmd"


@dataclass(frozen=True)
class Prepared:
    sandbox: Sandbox
    links: dict[str, str] = field(default_factory=dict)  # To what a build left in the project.
    build_command: str = ""  # Compiles the extensions that the project declares.


def prepare_sandbox(
    run: Run, name: SandboxName, directory: Path, project: Project, machine: daemon.Machine | None
) -> Prepared:
    """`machine` is Docker's, if that is the sandbox."""
    settings = run.settings
    plan = make_plan(project.files, settings)
    limits = replace(_limits(settings), disk_bytes=_BUILD_DISK_BYTES)
    access, root = access_for(directory, settings), sandbox_root(directory)
    recipe = Recipe(project, root, plan, settings.setup_cmd, settings.apt, access, limits)
    recipe = replace(recipe, builds_extensions=plan.has_extensions and not settings.build_cmd)
    if machine and settings.mount and not machine.sees_our_files:
        raise SandboxUnavailable("Docker runs on another machine, which lacks what --mount names")
    if machine and not machine.is_here and settings.python and not settings.image:
        raise SandboxUnavailable("Docker runs on another system, where --python does not")
    if requires_image(settings) or (machine and not machine.is_here):
        return _in_image(run, recipe, plan, directory)

    host = host_environment(directory, settings)
    reason = why_build(plan, host, directory, settings)
    if reason is None and recipe.builds_extensions:
        return _with_extensions(run, name, replace(recipe, plan=None), host, directory)
    if reason is None:
        return Prepared(on_host(name, root, _limits(settings), host, access))
    python = (
        host.python
        if settings.python
        else interpreters.find_interpreter(plan, directory, os.environ)
    )
    if python is None and machine:
        return _in_image(run, recipe, plan, directory)
    if python is None:
        raise Stop(
            StopReason.ENVIRONMENT_BROKEN,
            f"The project needs Python {plan.declared.python}, and none is installed; "
            "install one, or use Docker.",
        )
    require_workspace_root(directory)
    base = environment.find_environment(directory, str(python), os.environ)
    return _built_on_host(run, name, recipe, base, f"an environment with uv{reason}")


def make_plan(files: Files, settings: Settings) -> Plan:
    """What to install, from the project's manifests and from how tox or CI runs its tests."""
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


def _built_on_host(
    run: Run, name: SandboxName, recipe: Recipe, base: HostEnvironment, what: str
) -> Prepared:
    make_sandbox = partial(on_host, name, recipe.root, recipe.limits)
    with _build_progress(run, what) as on_build:
        host, built, kept = build_on_host(recipe, base, make_sandbox, run.cancel, on_build)
    access = _with_home(recipe.access, built, kept)
    sandbox = on_host(name, recipe.root, _limits(run.settings), host, access)
    return _prepared(run, sandbox, recipe, built, kept)


def _with_extensions(
    run: Run, name: SandboxName, recipe: Recipe, host: HostEnvironment, directory: Path
) -> Prepared:
    """Adds the project's extensions to the user's own environment, which still serves without."""
    recipe = replace(recipe, current_binaries=_current_binaries(directory, recipe.project.files))
    try:
        return _built_on_host(run, name, recipe, host, "the project's extensions")
    except EnvironmentBroken as error:
        last_line = one_line(str(error).splitlines()[-1].strip(), 200)
        run.note(
            f"The extensions could not be built ({last_line}); {_EXTENSION_REMEDY}.", warning=True
        )
        return Prepared(on_host(name, recipe.root, _limits(run.settings), host, recipe.access))


def _current_binaries(directory: Path, files: Files) -> tuple[str, ...]:
    """The compiled extensions in the user's folder, unless some native source is newer."""
    binaries = tuple(filter(is_extension_module, files))
    with suppress(OSError, ValueError):  # There may be none, or only in the snapshot.
        built_at = min((directory / path).stat().st_mtime for path in binaries)
        if all((directory / path).stat().st_mtime <= built_at for path in filter(is_native, files)):
            return binaries
    return ()


def _prepared(run: Run, sandbox: Sandbox, recipe: Recipe, built: Built, directory: str) -> Prepared:
    if built.failed_command:
        run.note(
            f"`{one_line(built.failed_command, 160)}` failed, so the environment has only the "
            "project and the packages that its tests import; add others with --setup-cmd.",
            warning=True,
        )
    if recipe.builds_extensions and not built.has_binaries:
        run.note(f"The project's build compiled no extension; {_EXTENSION_REMEDY}.", warning=True)
    return Prepared(sandbox, built.links(directory, "made"), built.build_command(directory))


def require_built_extensions(project: Project, reports: Iterable[TestReport]) -> None:
    """Stops a run in which nothing fails, if tests may have been skipped for want of a build."""
    skipped = [report.id for report in reports if report.outcome == "skipped"]
    is_built = project.build_command or any(map(is_extension_module, project.files))
    if skipped and not is_built and Plan(project.files).has_extensions:
        raise Stop(
            StopReason.ENVIRONMENT_BROKEN,
            "No test fails, but the project's extensions are not built and some tests were "
            f"skipped ({some_of(skipped)}); {_EXTENSION_REMEDY}.",
        )


@contextmanager
def _build_progress(run: Run, what: str) -> Iterator[Callable[[], None]]:
    """Gives the function to call when a build starts. Progress shows it until the block ends."""

    def on_build() -> None:
        run.emit(PhaseStarted(Phase.ENVIRONMENT))
        run.note(f"Building {what}; later runs will reuse the result.")

    try:
        yield on_build
    finally:
        if run.state.phase is Phase.ENVIRONMENT and not run.cancel.is_set():
            run.emit(PhaseStarted(Phase.SANDBOX))


def requires_image(settings: Settings) -> bool:
    return bool(settings.image or settings.apt or settings.base_image)


def on_host(
    name: SandboxName, root: str, limits: Limits, host: HostEnvironment, access: Access
) -> Sandbox:
    if name == "docker":
        return DockerSandbox.from_host(host, root, limits, access)
    if name == "bubblewrap":
        return BubblewrapSandbox(host, root, limits, access)
    return ProcessSandbox(host, limits, access)


def host_environment(directory: Path, settings: Settings) -> HostEnvironment:
    try:
        return environment.find_environment(directory, settings.python, os.environ)
    except FileNotFoundError as error:
        message = f"--python {settings.python} does not exist; name an interpreter or a venv."
        raise bad_input(message) from error


def require_image(name: str, option: str) -> str:
    try:
        with daemon.session() as client:
            return images.require_image(client, name)
    except images.UnknownImage as error:
        raise Stop(
            StopReason.SANDBOX_UNAVAILABLE,
            f"The image {name} is not here and cannot be pulled ({one_line(str(error), 160)}); "
            f"build it first, or name another with {option}.",
        ) from error


def _limits(settings: Settings) -> Limits:
    return Limits(settings.sandbox_memory * MB, settings.sandbox_disk * MB)


def why_build(plan: Plan, host: HostEnvironment, directory: Path, settings: Settings) -> str | None:
    """As the end of a clause; None if this environment will do."""
    if settings.build_env or settings.setup_cmd:
        return ""
    if settings.python or environment.projects_own(directory):
        return None
    if lacking := plan.lacking(installed_versions(host.python, os.environ)):
        return f", as {host.python} lacks {some_of(lacking)}"
    if not interpreters.is_allowed(plan, host.python):
        return f", as the project needs Python {plan.declared.python}"
    if host.python.parents[1] == Path(sys.prefix):  # Ours has pytest only by chance.
        if lock := pins.lock_file(plan.files):
            return f", as the project has {lock}"
        if plan.has_build_step:
            return ", as the project has a build step"
    return None


def _in_image(run: Run, recipe: Recipe, plan: Plan, directory: Path) -> Prepared:
    settings = run.settings
    python = settings.python if settings.image else None
    minor = next(iter(interpreters.wanted_minors(plan)), "")
    name = settings.image or settings.base_image or f"python:3.{minor}-slim".replace(".-", "-")
    try:
        base = require_image(name, "--image" if settings.image else "--base-image")
    except Stop as stop:
        if requires_image(settings):
            raise
        raise SandboxUnavailable(stop.message.rstrip(".")) from stop  # The next may need no image.
    as_it_is = bool(settings.image) and not settings.build_env
    if as_it_is:
        recipe = replace(recipe, plan=None, builds_extensions=False)
    else:
        require_workspace_root(directory)
    if recipe.builds_extensions and not (settings.image or settings.base_image):
        recipe = replace(recipe, apt=(*recipe.apt, "build-essential"))  # A slim image has none.
    built = Built()
    if not as_it_is or settings.apt or settings.setup_cmd:
        with _build_progress(run, f"an image on {name}") as on_build:
            name, built = in_image.build_in_image(recipe, base, python, run.cancel, on_build)
        python = python if as_it_is else f"{in_image.DIRECTORY}/venv/bin/python"
    access = _with_home(recipe.access, built, in_image.DIRECTORY)
    sandbox = DockerSandbox.from_image(name, python, recipe.root, _limits(settings), access)
    return _prepared(run, sandbox, recipe, built, in_image.DIRECTORY)


def _with_home(access: Access, built: Built, directory: str) -> Access:
    return replace(access, home_links=built.links(directory, "home"))
