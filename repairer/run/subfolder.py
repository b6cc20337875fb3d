"""Noticing that PATH is a part of a project, as in `repairer fix tests`."""

import os
import shlex
from pathlib import Path

from repairer.stops import StopReason
from repairer_sandboxes.environment import repository_top

_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg")
# A part may well be meant, so only a run that lacked the tests or the code is told.
_SYMPTOMS = (StopReason.NO_TESTS, StopReason.ENVIRONMENT_BROKEN, StopReason.FRONTIER_EMPTY)


def subfolder_warning(folder: Path, reason: StopReason) -> str | None:
    if reason not in _SYMPTOMS or _is_project(folder):
        return None
    top = repository_top(folder)
    if top == folder and not os.path.exists(folder / ".git"):
        top = folder.parent  # With no repository, nothing says how far up to look.
    project = next((p for p in folder.parents if p.is_relative_to(top) and _is_project(p)), None)
    if project is None:
        return None
    return (
        f"Only {folder} was copied, and the project seems to begin above it; "
        f"try `repairer fix {shlex.quote(str(project))}`, with any tests to run after `--`."
    )


def _is_project(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in _MANIFESTS)
