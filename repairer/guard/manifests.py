"""What the project declares about itself."""

import re
import tomllib
from collections.abc import Iterator

from repairer.files import decode_text
from repairer.guard.paths import name_of
from repairer.patch.patch import Files

_MANIFESTS = ("pyproject.toml", "setup.cfg", "setup.py")
# The group's name, and its entries up to the end of its list, table or section.
_PLUGIN_GROUP = re.compile(r"pytest11(?:\.|\W*?[:=\]])(.*?)(?:[\]}]|\n\[|\n\s*\n|\Z)", re.DOTALL)
_ENTRY = re.compile(r"=\s*[\"']?([A-Za-z_][\w.]*)")
_REQUIREMENT = re.compile(r"\s*([A-Za-z][\w.-]*)")


def own_plugins(files: Files) -> frozenset[str]:
    """The modules that the project ships as pytest plugins."""
    texts = (_text(files, path) for path in files if name_of(path) in _MANIFESTS)
    groups = (group for text in texts for group in _PLUGIN_GROUP.findall(text))
    return frozenset(module for group in groups for module in _ENTRY.findall(group))


def dependencies(files: Files) -> frozenset[str]:
    """The likely import names of the declared dependencies."""
    try:
        settings = tomllib.loads(_text(files, "pyproject.toml"))
    except tomllib.TOMLDecodeError:
        settings = {}
    project = settings.get("project")
    project = project if isinstance(project, dict) else {}
    tables = [project.get("dependencies"), project.get("optional-dependencies")]
    lines = list(_strings([*tables, settings.get("dependency-groups")]))
    for path in files:
        if path.startswith("requirements") and path.endswith(".txt"):
            lines += _text(files, path).splitlines()
    return frozenset(
        match[1].lower().replace("-", "_") for match in map(_REQUIREMENT.match, lines) if match
    )


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _text(files: Files, path: str) -> str:
    return decode_text(files.get(path, b""), "replace").replace("\r\n", "\n")
