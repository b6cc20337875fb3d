"""Looks into the installed packages. `installed.py` runs this file's text in the sandbox.

It runs on the project's interpreter, so it uses only the standard library of Python 3.8.
"""

from __future__ import annotations

import builtins
import difflib
import importlib
import importlib.util
import inspect
import json
import re
import sys
import sysconfig
import warnings
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

_CHANGELOG = re.compile(r"(change(s|log)|history|news|release.?notes)(\.\w+)?", re.IGNORECASE)
_HEADING = re.compile(
    r"(?:#+ (?:[\w-]+ )?|\*\*)?(?:version |release )?\[?v?(\d+\.\d+(?:\.\d+)?)\b.{0,40}", re.I
)
_ENTRY_START = re.compile(r"\s*([-*+] |$)")
_PARAGRAPH_BREAK = re.compile(r"\n\s*\n|\n(?=\s*\.\. \w+::)")
_DIRECTIVE = re.compile(r"\.\. (?:version\w+|deprecated):: *v?(\d+(?:\.\d+)+)")
_NOTICE = re.compile(r"\W*(?:(?:this|\S+) (?:\w+ )?(?:is|has been) )?deprecated", re.IGNORECASE)
_DOCSTRING = re.compile(r'''(?<=:\n) +r?""".*?"""''', re.DOTALL)
_MODULE_METADATA = ("__author__", "__license__", "__version__", "__version_info__")
_MAX_ENTRIES = 4
_TEXT_CHARS = 450  # The sandbox returns only the last 8 KB of the output.
_SOURCE_CHARS = 3000
_MAX_IMPORTS = 10
_MAX_NAMES = 100


def answer(function: str, arguments: list[str]) -> None:
    """Print the function's result as the last line."""
    print("\n" + json.dumps(globals()[function](*arguments), ensure_ascii=False))


def look_up(name: str) -> dict[str, Any]:
    """Return whether the qualified name exists, in which module, and what using it says."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            value = _resolve(name)
        except Exception as error:
            return {"complaint": str(error)[:_TEXT_CHARS]}
    parts = name.split(".")
    prefixes = (".".join(parts[:length]) for length in range(len(parts), 0, -1))
    found: dict[str, Any] = {
        "exists": True,
        "module": next(p for p in prefixes if p in sys.modules),
    }
    messages = (str(warning.message) for warning in caught)
    found["complaint"] = next((text for text in messages if parts[-1] in text), "")[:_TEXT_CHARS]
    with suppress(Exception):
        home = f"{value.__module__}.{value.__qualname__}"
        if _is_public(home) and _resolve(home) is value:
            found["home"] = home
    if callable(value):
        with suppress(TypeError, ValueError):
            found["parameters"] = _parameters(value)[:_MAX_NAMES]
    return {**found, "shape": _shape(value)}


def _is_public(name: str) -> bool:
    return "._" not in f".{name}"


def _shape(value: Any) -> list[str]:
    """Return a class's own public members, or a function's parameters."""
    with suppress(Exception):  # A lazy object may raise when it is asked for its class.
        if inspect.isclass(value):
            return sorted(filter(_is_public, vars(value)))[:_MAX_NAMES]
        if inspect.isfunction(value):
            return list(inspect.signature(value).parameters)
    return []


def shaped_like(owner: str, *shape: str) -> list[str]:
    """Return the owner's public classes and functions that have all of this shape, in its order."""
    found = []
    with suppress(Exception):
        for word, value in vars(_resolve(owner)).items():
            if _is_public(word) and tuple(each for each in _shape(value) if each in shape) == shape:
                found.append(f"{owner}.{word}")
    return found[:_MAX_IMPORTS]


def aliases(name: str) -> list[str]:
    """Return the other public names of a function, a class or a module, the nearest first."""
    with suppress(Exception):
        found = _public_names(_resolve(name), name.rpartition(".")[0])
        return [each for each in found if each != name]
    return []


def _public_names(value: Any, beside: str) -> list[str]:
    """Seek the object beside another, and in the packages around its definition."""
    if inspect.ismodule(value):
        return list(filter(_is_public, [value.__name__]))
    if not callable(value):  # Equal constants may be one object.
        return []
    parts = str(getattr(value, "__module__", "")).split(".")
    around = [".".join(parts[:length]) for length in range(1, len(parts) + 1)]
    # A module that merely imports the object from another package does not count.
    owners = [beside] if parts[0] == beside.partition(".")[0] else []
    found: list[str] = []
    for owner in dict.fromkeys([*owners, *filter(_is_public, around)]):
        with suppress(Exception):
            holder = _resolve(owner)
            for word in filter(_is_public, dir(holder)):
                if inspect.getattr_static(holder, word, None) is value:
                    found.append(f"{owner}.{word}")
    return found[:_MAX_IMPORTS]


def definition(name: str) -> dict[str, Any]:
    """Return the notice that an object is deprecated and, for a short function, its source."""
    found: dict[str, Any] = {}
    with suppress(Exception):
        value = _resolve(name)
        notices = filter(_NOTICE.match, _PARAGRAPH_BREAK.split(inspect.getdoc(value) or ""))
        found["notice"] = " ".join(next(notices, "").split())[:_TEXT_CHARS]
        function = inspect.unwrap(getattr(value, "fget", value))
        source = _DOCSTRING.sub("", inspect.getsource(function), count=1)
        used = inspect.getclosurevars(function)
        beside = name.rpartition(".")[0]
        names = {word: _public_names(each, beside) for word, each in used.globals.items()}
        if len(source) < _SOURCE_CHARS and not used.nonlocals:
            found.update(source=source, names_by_global=names)
    return found


def _parameters(function: Any) -> list[str]:
    """Return the parameters, with those of a base class that a constructor passes `**` on to."""
    names: list[str] = []
    for each in getattr(function, "__mro__", [function]):
        parameters = inspect.signature(each).parameters
        names += (name for name in parameters if name not in names)
        if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
            break
    return names


def _resolve(name: str) -> Any:
    first, *rest = name.split(".")
    value: object = importlib.import_module(first)
    for position, part in enumerate(rest, 1):
        try:
            value = getattr(value, part)
        except AttributeError:
            module = ".".join([first, *rest[:position]])
            if not (hasattr(value, "__path__") and importlib.util.find_spec(module)):
                raise
            value = importlib.import_module(module)
    return value


def similar(name: str) -> list[str]:
    """Return the public names beside a missing one that are spelt most like it."""
    owner, _, word = name.rpartition(".")
    with suppress(Exception):
        others = (each for each in dir(_resolve(owner)) if each != word)
        public = [each for each in others if each[0] != "_" or each in _MODULE_METADATA]
        by_letters = {_letters(each): each for each in public}
        closest = difflib.get_close_matches(_letters(word), by_letters, 3, 0.8)
        return [f"{owner}.{by_letters[each]}" for each in closest]
    return []


def _letters(word: str) -> str:
    return word.replace("_", "").lower()


def moved(name: str) -> list[str]:
    """Return where else the package, or one that it imports, has a public object of this name."""
    owner, _, word = name.rpartition(".")
    top = name.partition(".")[0]
    definition = re.compile(rf"^(def {word}\(|class {word}\b|{word} *[:=])", re.MULTILINE)
    loaded = set(sys.modules)
    with suppress(Exception):
        importlib.import_module(owner)
    defining = [module for module, text in _sources(top) if definition.search(text)]
    for module in defining[:_MAX_IMPORTS]:
        with suppress(Exception):
            importlib.import_module(module)
    name_by_object: dict[int, str] = {}
    for module in sorted(sys.modules, key=len):
        is_related = module.partition(".")[0] == top or module not in loaded
        value = getattr(sys.modules[module], "__dict__", {}).get(word)
        if is_related and value is not None and not re.search(r"(^|\.)_", module):
            # A module that merely imports the object from another package does not count.
            # A constant does not say where it is from, so only the package's own is taken.
            home = str(getattr(value, "__module__", top)).partition(".")[0]
            if home == module.partition(".")[0] and not inspect.ismodule(value):
                name_by_object.setdefault(id(value), f"{module}.{word}")
    return [] if hasattr(builtins, word) else list(name_by_object.values())[:_MAX_IMPORTS]


def _sources(top: str) -> list[tuple[str, str]]:
    """Return the name and the text of each of the package's modules, other than its tests."""
    sources = []
    for directory in map(Path, getattr(sys.modules.get(top), "__path__", ())):
        for path in sorted(directory.rglob("*.py")):
            parts = [top, *path.relative_to(directory).with_suffix("").parts]
            if not {"tests", "conftest", "__main__"} & set(parts):
                module = ".".join(part for part in parts if part != "__init__")
                sources.append((module, path.read_text(errors="replace")))
    return sources


def notes(name: str, keyword: str, topic: str) -> list[list[str]]:
    """Return the docstrings' paragraphs that quote the keyword or the name, and match `topic`.

    A keyword is sought in its function, and a name in its owner and the owner's public members.
    Each paragraph follows the name of the docstring's object, and the version that it gives.
    """
    owner, _, word = name.rpartition(".")
    quoted = re.compile(rf"[`'\"*.]{keyword or word}[`'\"*(]|\w\.{keyword or word}\b")
    documented = [name] if keyword else [owner]
    with suppress(Exception):
        members = [] if keyword else dir(_resolve(owner))
        documented += [f"{owner}.{each}" for each in members if each[0] != "_"]
    found = []
    for each in documented:
        with suppress(Exception):
            version = ""
            for paragraph in _PARAGRAPH_BREAK.split(inspect.getdoc(_resolve(each)) or ""):
                if directive := _DIRECTIVE.search(paragraph):
                    version = directive[1]
                elif not paragraph.startswith(" "):  # An indented one continues the directive.
                    version = ""
                if quoted.search(paragraph) and re.search(topic, paragraph, re.IGNORECASE):
                    found.append([each, version, " ".join(paragraph.split())[:_TEXT_CHARS]])
    return found[:_MAX_ENTRIES]


def package(top: str, word: str) -> dict[str, Any] | None:
    """Return what provides a top-level module, with its changelog's entries about the word."""
    spec = importlib.util.find_spec(top)
    origin = (spec and spec.origin) or ""
    is_standard = origin.startswith(sysconfig.get_path("stdlib")) and "-packages" not in origin
    if is_standard or origin in ("built-in", "frozen"):
        return {"name": "Python", "version": "{}.{}".format(*sys.version_info)}
    for each in metadata.distributions():
        listing = each.read_text("RECORD") or each.read_text("top_level.txt") or ""
        if re.search(rf"^{top}\b[/.\n]", listing, re.MULTILINE):
            changelog = _entries(_changelog(each), word)
            return {"name": each.metadata["Name"], "version": each.version, "changelog": changelog}
    return None


def plugins_mentioning(word: str) -> list[dict[str, str]]:
    """Return the installed pytest plugins whose code has the word."""
    found = []
    for each in metadata.distributions():
        if any(point.group == "pytest11" for point in each.entry_points):
            sources = (Path(file.locate()) for file in each.files or () if file.suffix == ".py")
            if any(path.is_file() and word.encode() in path.read_bytes() for path in sources):
                found.append({"name": each.metadata["Name"], "version": each.version})
    return found


def _changelog(distribution: metadata.Distribution) -> str:
    """Return the changelog that the package ships: as a file, or in its description."""
    for file in distribution.files or ():
        if _CHANGELOG.fullmatch(file.name) and file.suffix in ("", ".md", ".rst", ".txt"):
            with suppress(OSError):
                return Path(file.locate()).read_text(errors="replace")
    return distribution.read_text("METADATA") or ""


def _entries(changelog: str, word: str) -> list[list[str]]:
    """Return the version and the text of the entries that mention the word, or else the first."""
    entries: list[list[str]] = []
    for line in changelog.splitlines():
        if heading := _HEADING.fullmatch(line):
            entries.append([heading[1], ""])
        elif entries and re.search(r"\w|^\s*$", line):
            if _ENTRY_START.match(line):
                entries.append([entries[-1][0], ""])
            entries[-1][1] += f" {line.strip()}"
    entries = [[version, text.strip()] for version, text in entries if text.strip()]
    mentioning = [entry for entry in entries if re.search(rf"\b{word}\b", entry[1])]
    return [[version, text[:_TEXT_CHARS]] for version, text in mentioning or entries][:_MAX_ENTRIES]
