"""Chooses the Python to build on, without running any to ask its version."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from repairer_sandboxes.building.plan import Plan
from repairer_sandboxes.environment import repository_top
from repairer_sandboxes.manifests import text_of

_OLDEST_MINOR = 8
_NEWEST_MINOR = 15


def wanted_minors(plan: Plan) -> list[int]:
    """Return the minor versions of Python 3 that the project allows, the best first.

    That is its pinned version, then those that it tests on, then those nearest to ours.
    """
    from packaging.specifiers import SpecifierSet

    ours = sys.version_info.minor
    supported = range(_OLDEST_MINOR, max(_NEWEST_MINOR, ours) + 1)
    minors = sorted(supported, key=lambda minor: (abs(minor - ours), -minor))
    with suppress(ValueError):
        allowed = SpecifierSet(plan.declared.python)
        minors = [m for m in minors if any(allowed.filter(f"3.{m}.{n}" for n in range(30)))]
    minors.sort(key=lambda minor: f"3.{minor}" not in plan.tested_with.python_versions)
    pinned = re.match(r"\s*3\.(\d+)", text_of(plan.files, ".python-version"))
    return sorted(minors, key=lambda minor: not pinned or minor != int(pinned[1]))


def find_interpreter(plan: Plan, project: Path, environ: Mapping[str, str]) -> Path | None:
    """Return the best interpreter for the project that is installed outside its repository."""
    top = repository_top(project)
    prefixes = [prefix for prefix in _prefixes(environ) if not prefix.is_relative_to(top)]
    found = [
        prefix / f"bin/python3.{minor}"
        for minor in wanted_minors(plan)
        for prefix in prefixes
        if (prefix / f"bin/python3.{minor}").is_file()
        and any(prefix.glob(f"lib*/python3.{minor}/os.py"))
    ]
    if plan.has_extensions:  # A distribution's Python often comes without its C headers.
        found.sort(key=lambda python: not _has_headers(python))
    return found[0] if found else None


def is_allowed(plan: Plan, python: Path) -> bool:
    """Return whether the project supports the version that this interpreter's name gives."""
    named = re.fullmatch(r"python3\.(\d+)", python.resolve().name)
    return not named or int(named[1]) in wanted_minors(plan)


def _has_headers(python: Path) -> bool:
    return any(python.parents[1].glob(f"include/{python.name}*/Python.h"))


def _prefixes(environ: Mapping[str, str]) -> Iterator[Path]:
    """Yield the directories that may hold a Python installation."""
    yield Path(sys.base_prefix)
    for directory in environ.get("PATH", "").split(os.pathsep):
        if os.path.isabs(directory):
            yield Path(directory).resolve().parent
    home = Path.home()
    yield from sorted(Path(environ.get("PYENV_ROOT") or home / ".pyenv").glob("versions/3.*"))
    yield from sorted(home.glob(".local/share/uv/python/cpython-3*"))
