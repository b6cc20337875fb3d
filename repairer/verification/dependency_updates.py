"""Finds the dependencies whose versions a recent change updated."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from repairer.patch.patch import Files
from repairer.text import one_line
from repairer.workspace.history import RecentChange
from repairer_sandboxes.building import declared, pins

MOST_BUMPS = 40  # To look up and to show.

_LOCK = re.compile(r".*\.lock|pylock\.toml")
_PYTHON = re.compile(r"pyproject\.toml|setup\.(py|cfg)")
_LISTS = re.compile(r"(.*/)?(requirements/[^/]*|[^/]*(requirements|constraints)[^/]*)\.(txt|in)")
_SPECIFIER = re.compile(r"[\w.-]+\s*(?:\[.*?\])?\s*\(?([<>=!~][^;#\\)]*)")
_GO_MODULE = re.compile(r"^(?:require)?\s+(\S+) (v\d\S*)", re.MULTILINE)


@dataclass(frozen=True)
class Bump:
    name: str
    old: str  # A version or a specifier.
    new: str
    paths: tuple[str, ...]
    label: str  # Of the change.


@dataclass(frozen=True)
class Update:
    bumps: Sequence[Bump] = ()
    installed: dict[str, str] = field(default_factory=dict)  # The Python packages among them.

    @property
    def frozen(self) -> dict[str, str]:
        reason = "updates {}, and undoing that is never the fix; change the code to suit it"
        return {path: reason.format(bump.name) for bump in self.bumps for path in bump.paths}

    def for_model(self) -> str:
        lines = [
            f"{one_line(bump.name)}: {one_line(bump.old)} -> {one_line(bump.new)}, by {bump.label}"
            + (f"; {self.installed[bump.name]} is installed" if bump.name in self.installed else "")
            for bump in self.bumps[:MOST_BUMPS]
        ]
        return "\n".join(lines)


def is_manifest(path: str) -> bool:
    name = posixpath.basename(path)
    others = name in ("package.json", "package-lock.json", "Cargo.toml", "go.mod")
    return others or bool(
        _LOCK.fullmatch(name) or _PYTHON.fullmatch(name) or _LISTS.fullmatch(path)
    )


def find_bumps(changes: Iterable[RecentChange]) -> list[Bump]:
    """`changes` come newest first. A lock's exact versions win over a manifest's ranges."""
    bumps: dict[str, Bump] = {}
    for change in changes:
        paths = sorted(filter(is_manifest, change.after), key=lambda path: "lock" not in path)
        seen = set()
        for path in paths:
            before, after = (_versions(path, side[path]) for side in (change.before, change.after))
            for name in before.keys() & after.keys():
                if before[name] != after[name]:
                    last = bumps.get(name) or Bump(name, "", after[name], (), change.label)
                    old = last.old if name in seen else before[name]
                    bumps[name] = Bump(name, old, last.new, (*last.paths, path), last.label)
                    seen.add(name)
    return sorted(bumps.values(), key=lambda bump: bump.name)


def _versions(path: str, data: bytes | None) -> dict[str, str]:
    name = posixpath.basename(path)
    return dict(_pairs(path, name, {name: data or b""}))


def _pairs(path: str, name: str, files: Files) -> Iterator[tuple[str, str]]:
    if _LOCK.fullmatch(name):
        yield from ((n, ", ".join(sorted(v))) for n, v in pins.pins(files, name).items())
    elif name == "go.mod":
        yield from _GO_MODULE.findall(declared.text_of(files, name))
    elif name == "package-lock.json":
        for place, entry in declared.table(declared.json_of(files, name), "packages").items():
            if place.count("node_modules/") == 1:
                yield place.partition("node_modules/")[2], _version(entry)
    elif name in ("package.json", "Cargo.toml"):
        document = (declared.json_of if name.endswith("json") else declared.toml_of)(files, name)
        for kind in ("dependencies", "devDependencies", "dev-dependencies"):
            yield from ((n, _version(v)) for n, v in declared.table(document, kind).items())
    else:
        lines = declared.read_declared(files).requirements if _PYTHON.fullmatch(name) else []
        for line in lines or declared.text_of(files, name).splitlines() * bool(
            _LISTS.fullmatch(path)
        ):
            if package := declared.name_in(line):
                match = _SPECIFIER.match(line.strip())
                yield (
                    package,
                    match[1].replace(" ", "").removeprefix("==") if match else "any version",
                )


def _version(entry: object) -> str:
    return str(entry if isinstance(entry, str) else declared.table(entry).get("version", ""))
