"""Reads what the older Pythons on this machine say about a name of the standard library.

Their source is parsed and never run, because the project chooses the name.
"""

import ast
import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from repairer.python.source import FunctionNode, load_source, unparse
from repairer_sandboxes.building.build import installation_prefixes

Definition = FunctionNode | ast.ClassDef


class LastSeen(NamedTuple):
    """The newest of those Pythons that has a name."""

    minor: int
    warnings: tuple[str, ...]  # What using the name says there.


@cache
def last_seen(name: str, keyword: str, before_minor: int) -> LastSeen | None:
    """Find a function or a class that is written in Python, and takes the keyword if one is given.

    The warnings are then those about the keyword.
    """
    for minor, library in sorted(_libraries().items(), reverse=True):
        if minor <= before_minor and (found := _definition(library, name)):
            warnings = tuple(filter(lambda text: _is_about(text, keyword), _warnings(found)))
            parameters = (node.arg for node in ast.walk(found) if isinstance(node, ast.arg))
            if not keyword or warnings or keyword in parameters:
                # If today's version has it too, it is missing for another reason.
                return LastSeen(minor, warnings) if minor < before_minor else None
    return None


@cache
def _libraries() -> dict[int, Path]:
    """Return the directory of each minor version's standard library."""
    markers = (
        path
        for prefix in installation_prefixes(os.environ)
        for path in prefix.glob("lib*/python3.*/os.py")
    )
    minors = ((path.parent.name.removeprefix("python3."), path.parent) for path in markers)
    return {int(minor): library for minor, library in minors if minor.isdecimal()}


def _definition(library: Path, name: str) -> Definition | None:
    parts = name.split(".")
    if not all(map(str.isidentifier, parts)):
        return None
    for length in range(len(parts) - 1, 0, -1):
        stem = library.joinpath(*parts[:length])
        # A package such as asyncio imports its names from its modules.
        for path in filter(Path.is_file, (stem.with_suffix(".py"), *sorted(stem.glob("*.py")))):
            data = path.read_bytes()
            if re.search(rf"(def|class) {parts[length]}\b".encode(), data) and (
                found := _member(load_source(data).tree, parts[length:])
            ):
                return found
    return None


def _member(scope: ast.Module | Definition | None, parts: list[str]) -> Definition | None:
    for node in scope.body if scope else ():
        if isinstance(node, Definition) and node.name == parts[0]:
            return _member(node, parts[1:]) if parts[1:] else node
    return None


def _warnings(definition: Definition) -> Iterator[str]:
    """Yield the text of each warning in a function, or in a class's constructor."""
    is_class = isinstance(definition, ast.ClassDef)
    function = _member(definition, ["__init__"]) if is_class else definition
    for node in ast.walk(function) if function else ():
        match node:
            case ast.Call(callee, [ast.Constant(str(text)), *_]) if "warn" in unparse(callee):
                yield text


def _is_about(warning: str, keyword: str) -> bool:
    return not keyword or keyword in re.findall(r"\w+", warning)
