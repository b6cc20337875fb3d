"""The versions that lock files fix."""

import re
from collections.abc import Iterator, Mapping

from repairer_sandboxes.building.declared import (
    Files,
    json_of,
    normalised,
    table,
    text_of,
    toml_of,
)

LOCK_FILES = ("uv.lock", "pylock.toml", "poetry.lock", "pdm.lock", "Pipfile.lock")

_PINNED = re.compile(r"^([A-Za-z0-9][\w.-]*)(?:\[.*?\])? *===? *([\w.+!]+)(?![\w.*])", re.M)


def lock_file(files: Files) -> str | None:
    return next((name for name in LOCK_FILES if name in files), None)


def pins(files: Files, path: str) -> dict[str, set[str]]:
    """A package has several versions where the lock serves several Pythons or systems."""
    versions: dict[str, set[str]] = {}
    for name, version in _pairs(files, path):
        if isinstance(name, str) and isinstance(version, str) and version:
            versions.setdefault(normalised(name), set()).add(version.lstrip("="))
    return versions


def _pairs(files: Files, path: str) -> Iterator[tuple[object, object]]:
    if path.endswith(".txt"):
        yield from _PINNED.findall(text_of(files, path))
    elif path.endswith("Pipfile.lock"):
        document = json_of(files, path)
        entries = table(document, "default") | table(document, "develop")
        yield from ((name, table(entry).get("version")) for name, entry in entries.items())
    else:
        document = toml_of(files, path)
        packages = document.get("package") or document.get("packages")
        for package in map(table, packages if isinstance(packages, list) else ()):
            if {"editable", "virtual"}.isdisjoint(table(package, "source")):  # Not the project.
                yield package.get("name"), package.get("version")


def disagreements(locked: Mapping[str, set[str]], installed: Mapping[str, str]) -> list[str]:
    """A locked package that is absent is none: it may be for another system or extra."""
    return [
        f"{name} is {installed[name]}, not {' or '.join(sorted(versions))}"
        for name, versions in sorted(locked.items())
        if installed.get(name) and _release(installed[name]) not in map(_release, versions)
    ]


def _release(version: str) -> str:
    return re.sub(r"(\.0)+$", "", version.partition("+")[0])
