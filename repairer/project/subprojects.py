"""Detects a run that covers only part of a project: a subdirectory or a workspace member."""

import os
import shlex
from contextlib import suppress
from pathlib import Path

from repairer.stops import Stop, StopReason
from repairer.text import some_of
from repairer_sandboxes.environment import repository_top
from repairer_sandboxes.manifests import (
    PACKAGE_MANIFESTS,
    is_member,
    name_in,
    read_declared,
    toml_of,
)

# The user may have chosen a part on purpose, so warn only if tests or code seemed to be missing.
_SYMPTOMS = (StopReason.NO_TESTS, StopReason.ENVIRONMENT_BROKEN, StopReason.FRONTIER_EMPTY)
_NO_PATCH_STATUS = StopReason.FRONTIER_EMPTY.exit_status


def subdirectory_warning(directory: Path, reason: StopReason) -> str | None:
    """Return advice to run from the project's root, if that may be why the run failed."""
    root = _workspace_root(directory)
    if root and reason.exit_status == _NO_PATCH_STATUS and (siblings := _siblings(directory, root)):
        return (
            f"The fault may be in another member of the workspace ({some_of(siblings)}), "
            f"which a run on {directory} cannot edit; {_run_from(root, directory)}."
        )
    if reason not in _SYMPTOMS or _is_project(directory):
        return None
    top = repository_top(directory)
    if top == directory and not os.path.exists(directory / ".git"):
        top = directory.parent  # With no repository, nothing says how far up to look.
    project = next((p for p in directory.parents if p.is_relative_to(top) and _is_project(p)), None)
    if project is None:
        return None
    return (
        f"Only {directory} was copied, and the project seems to begin above it; "
        f"try `repairer fix {shlex.quote(str(project))}`, with any tests to run after `--`."
    )


def require_workspace_root(directory: Path) -> None:
    """Raise Stop for a workspace member that cannot be built without the other members."""
    root = _workspace_root(directory)
    if root and (needed := _siblings(directory, root)):
        raise Stop(
            StopReason.ENVIRONMENT_BROKEN,
            f"{directory} needs other members of its workspace ({some_of(needed)}), so it "
            f"cannot be built alone; {_run_from(root, directory)}.",
        )


def _siblings(member: Path, root: Path) -> list[str]:
    """Return the other members that this one requires. Either manifest may name their source."""
    declared = read_declared(_pyproject(member))
    supplied = {*declared.siblings, *read_declared(_pyproject(root)).siblings}
    required = set(map(name_in, declared.requirements))
    return sorted(name for name in supplied if name in required)


def _run_from(root: Path, member: Path) -> str:
    tests = shlex.quote(str(member.relative_to(root)))
    return f"run from the root: `repairer fix {shlex.quote(str(root))} -- {tests}`"


def _workspace_root(directory: Path) -> Path | None:
    """Return the root of the uv workspace that has this directory as a member."""
    top = repository_top(directory)
    for parent in (parent for parent in directory.parents if parent.is_relative_to(top)):
        if is_member(
            toml_of(_pyproject(parent), "pyproject.toml"), str(directory.relative_to(parent))
        ):
            return parent
    return None


def _pyproject(directory: Path) -> dict[str, bytes]:
    path = directory / "pyproject.toml"
    with suppress(OSError):
        if path.is_file() and not path.is_symlink():
            return {path.name: path.read_bytes()}
    return {}


def _is_project(directory: Path) -> bool:
    return any(os.path.isfile(directory / name) for name in PACKAGE_MANIFESTS)
