"""Checks that the tests' environment has the dependencies that a change asks for."""

from collections.abc import Sequence

from repairer.patch.patch import Files
from repairer.run.setup import versions_in_sandbox
from repairer.text import one_line, some_of
from repairer.workspace.changes import Change
from repairer_sandboxes.building.plan import Plan, is_met
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.manifests import (
    dependency_versions,
    is_manifest,
    lock_file,
    name_in,
    pinned_versions,
    text_of,
)
from repairer_sandboxes.pool import Pool


def changes_dependencies(change: Change) -> bool:
    """Return whether any manifest names other packages or versions than before."""
    return any(
        dependency_versions(path, change.before.get(path, b""))
        != dependency_versions(path, change.after.get(path, b""))
        for path in filter(is_manifest, change.patch.paths)
    )


def untested_dependencies(change: Change, pool: Pool, cancel: Cancel) -> str | None:
    """Return a warning if the change asks for a Python package that the tests run without."""
    if not any(map(is_manifest, change.patch.paths)):
        return None
    before, after = change.before, change.after
    wanted = sorted(_requirements(after) - _requirements(before))
    pins = sorted(_pins(after) - _pins(before))
    names = sorted({name for name in map(name_in, (*wanted, *pins)) if name})
    if not names:
        return None
    installed = versions_in_sandbox(names, pool, cancel)
    # A lock file also holds packages for other systems, and a marker may rule one out here.
    optional = {*pins, *(line for line in wanted if ";" in line)}
    unmet = [
        line
        for line in (*wanted, *pins)
        if not is_met(line, installed) and (line not in optional or name_in(line) in installed)
    ]
    if not unmet:
        return None
    return (
        f"The changed dependency {some_of(_described(unmet, installed))} is not tested; "
        "update the environment, or pass --build-env."
    )


def _described(lines: Sequence[str], installed: dict[str, str]) -> list[str]:
    return [
        f"{one_line(line)} ({installed.get(name_in(line) or '', 'none')} is installed)"
        for line in lines
    ]


def _requirements(files: Files) -> set[str]:
    """Return what the project and its tests need. Sets for documentation and the like are not."""
    plan = Plan(files)
    declared = plan.declared
    lines = set(declared.main)
    for sets in (declared.extras, declared.groups, declared.tool_sets):
        lines.update(line for name in ("", *plan.chosen) for line in sets.get(name, ()))
    for path in plan.requirements_files:
        lines.update(
            line.partition("#")[0].strip(" \\") for line in text_of(files, path).splitlines()
        )
    return {line for line in lines if name_in(line) not in (None, name_in(declared.name))}


def _pins(files: Files) -> set[str]:
    lock = lock_file(files)
    pinned = pinned_versions(files, lock) if lock else {}
    own = name_in(Plan(files).declared.name)
    return {
        f"{name}=={min(each)}" for name, each in pinned.items() if len(each) == 1 and name != own
    }
