"""Where the tests run: the user's image, an environment at hand, or one that is built."""

import os
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from repairer.run.access import access_for
from repairer.run.lifecycle import Run
from repairer.settings.model import SandboxName, Settings
from repairer.stops import Stop, StopReason, bad_input
from repairer.text import one_line, some_of
from repairer_sandboxes import environment
from repairer_sandboxes.bubblewrap import BubblewrapSandbox
from repairer_sandboxes.building import in_image, interpreters, pins
from repairer_sandboxes.building.on_host import build_on_host
from repairer_sandboxes.building.plan import Plan, UnknownExtra
from repairer_sandboxes.building.recipe import Built, Recipe
from repairer_sandboxes.docker import daemon, images
from repairer_sandboxes.docker.sandbox import DockerSandbox
from repairer_sandboxes.environment import HostEnvironment, installed_versions, sandbox_root
from repairer_sandboxes.process import ProcessSandbox
from repairer_sandboxes.protocol import MB, Access, Limits, Sandbox, SandboxUnavailable
from repairer_sandboxes.runner import Project

_BUILD_DISK_BYTES = 8192 * MB  # It also caps one file, and some wheels are huge.


@dataclass(frozen=True)
class Prepared:
    sandbox: Sandbox
    links: dict[str, str] = field(default_factory=dict)  # To what a build left in the project.


def prepare_sandbox(
    run: Run, name: SandboxName, folder: Path, project: Project, machine: daemon.Machine | None
) -> Prepared:
    """`machine` is Docker's, if that is the sandbox."""
    settings = run.settings
    try:
        plan = Plan(
            project.files, settings.extra, checks_too=bool(settings.check or settings.format_cmd)
        )
    except UnknownExtra as error:
        raise bad_input(f"--extra {error}.") from error
    limits = replace(_limits(settings), disk_bytes=_BUILD_DISK_BYTES)
    access, root = access_for(folder, settings), sandbox_root(folder)
    recipe = Recipe(project, root, plan, settings.setup_cmd, settings.apt, access, limits)
    if machine and settings.mount and not machine.sees_our_files:
        raise SandboxUnavailable("Docker runs on another machine, which lacks what --mount names")
    if machine and not machine.is_here and settings.python and not settings.image:
        raise SandboxUnavailable("Docker runs on another system, where --python does not")
    if needs_image(settings) or (machine and not machine.is_here):
        return _in_image(run, recipe, plan)

    host = host_environment(folder, settings)
    reason = _why_build(plan, host, folder, settings)
    if reason is None:
        _warn_of_drift(run, plan, host)
        return Prepared(on_host(name, root, _limits(settings), host, access))
    python = (
        host.python if settings.python else interpreters.find_interpreter(plan, folder, os.environ)
    )
    if python is None and machine:
        return _in_image(run, recipe, plan)
    if python is None:
        raise Stop(
            StopReason.ENVIRONMENT_BROKEN,
            f"The project needs Python {plan.declared.python}, and none is installed; "
            "install one, or use Docker.",
        )
    host, built, kept = build_on_host(
        recipe,
        environment.find_environment(folder, str(python), os.environ),
        partial(on_host, name, root, limits),
        run.cancel,
        lambda: run.note(f"Building an environment with uv{reason}; later runs will reuse it."),
    )
    sandbox = on_host(name, root, _limits(settings), host, _with_home(access, built, kept))
    return Prepared(sandbox, built.links(kept, "made"))


def needs_image(settings: Settings) -> bool:
    return bool(settings.image or settings.apt or settings.base_image)


def on_host(
    name: SandboxName, root: str, limits: Limits, host: HostEnvironment, access: Access
) -> Sandbox:
    if name == "docker":
        return DockerSandbox.from_host(host, root, limits, access)
    if name == "bubblewrap":
        return BubblewrapSandbox(host, root, limits, access)
    return ProcessSandbox(host, limits, access)


def host_environment(folder: Path, settings: Settings) -> HostEnvironment:
    try:
        return environment.find_environment(folder, settings.python, os.environ)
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


def _why_build(plan: Plan, host: HostEnvironment, folder: Path, settings: Settings) -> str | None:
    """As the end of a clause; None if this environment will do."""
    if settings.build_env or settings.setup_cmd:
        return ""
    if settings.python or environment.projects_own(folder):
        return None
    lacking = plan.lacking(installed_versions(host.python, os.environ))
    return f", as {host.python} lacks {some_of(lacking)}" if lacking else None


def _in_image(run: Run, recipe: Recipe, plan: Plan) -> Prepared:
    settings = run.settings
    python, access, links = settings.python if settings.image else None, recipe.access, {}
    minor = next(iter(interpreters.wanted_minors(plan)), "")
    name = settings.image or settings.base_image or f"python:3.{minor}-slim".replace(".-", "-")
    try:
        base = require_image(name, "--image" if settings.image else "--base-image")
    except Stop as stop:
        if needs_image(settings):
            raise
        raise SandboxUnavailable(stop.message.rstrip(".")) from stop  # The next may need no image.
    as_it_is = bool(settings.image) and not settings.build_env
    if not as_it_is or settings.apt or settings.setup_cmd:
        note = f"Building an image on {name}; later runs will reuse it."
        recipe = replace(recipe, plan=None) if as_it_is else recipe
        name, built = in_image.build_in_image(
            recipe, base, python, run.cancel, lambda: run.note(note)
        )
        python = python if as_it_is else f"{in_image.FOLDER}/venv/bin/python"
        access = _with_home(access, built, in_image.FOLDER)
        links = built.links(in_image.FOLDER, "made")
    sandbox = DockerSandbox.from_image(name, python, recipe.root, _limits(settings), access)
    return Prepared(sandbox, links)


def _with_home(access: Access, built: Built, folder: str) -> Access:
    return replace(access, home_links=built.links(folder, "home"))


def _warn_of_drift(run: Run, plan: Plan, host: HostEnvironment) -> None:
    lock = pins.lock_file(plan.files)
    for path in [lock] if lock else plan.requirements_files:
        installed = installed_versions(host.python, os.environ)
        if drift := pins.disagreements(pins.pins(plan.files, path), installed):
            run.note(
                f"The environment disagrees with {path}: {some_of(drift)}; "
                "sync it, or pass --build-env.",
                warning=True,
            )
