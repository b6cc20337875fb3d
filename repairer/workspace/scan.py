"""Chooses the files that are copied into a snapshot."""

import fnmatch
import os
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from repairer.record.log import RECORD_NAME
from repairer.stops import Stop, bad_input
from repairer.workspace.git import GitListing, list_with_git
from repairer.workspace.store import DIR_NAME

_PATTERNS = (
    *(".env", ".env.*", "*.env", ".envrc", ".netrc", ".npmrc", ".pypirc", ".pgpass", ".htpasswd"),
    *(".git-credentials", "credentials", "credentials.json", "service-account*.json"),
    *("secrets.json", "secrets.toml", "secrets.y*ml", ".secrets*", "*.tfstate", "*.tfvars"),
    *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*"),
    *("*.pem", "*.key", "*.p12", "*.pfx", "*.jks", "*.keystore", "*.kdbx"),
)
_NAME = re.compile("|".join(map(fnmatch.translate, _PATTERNS)), re.IGNORECASE)
_DIRECTORIES = frozenset({".aws", ".gnupg", ".kube", ".ssh"})

_CLUTTER_DIRS = frozenset(
    {
        *("__pycache__", "__pypackages__", "node_modules", "htmlcov", ".hg", ".svn", ".jj"),
        *(".tox", ".nox", ".eggs", ".pixi", ".direnv", ".cache", ".hypothesis", ".terraform"),
        *(".pytest_cache", ".mypy_cache", ".ruff_cache", ".ipynb_checkpoints", ".idea"),
    }
)
_CLUTTER_FILE = re.compile(r".*(\.py[co]|\.sw[op]|~)|\.DS_Store|\.coverage(\..*)?", re.DOTALL)
_BUILD_DIRS = frozenset({"build", "_build", "dist", "out", "site", "target", "tmp"})
_GENERATED_DIR = re.compile(r"_*gen(erated)?_*|.*\.(egg|dist)-info")
_CODE = re.compile(r".*\.(py|pyi|pyd|dylib|dll|so(\.\d+)*|(egg|dist)-info/.*)", re.DOTALL)
_TEST_DIRS = frozenset({"test", "tests", "testing", "testdata", "test_data", "fixtures"})

ENVIRONMENT_PARTS = frozenset({"bin", "conda-meta", "include", "lib", "lib64", "pyvenv.cfg"})

# Each sandbox holds a copy in memory, so more than this would not run anyway.
MAX_FILES = 200_000
MAX_FILE_BYTES = 512 << 20
MAX_TOTAL_BYTES = 2 << 30

# Ignored files that are not code may be a package's built assets, or may be a data set.
SPARE_FILES = 5_000
SPARE_BYTES = 64 << 20


# Telling from its name that a file may hold a credential.


def looks_secret(path: str) -> bool:
    *directories, name = path.split("/")
    return bool(_NAME.match(name)) or not _DIRECTORIES.isdisjoint(directories)


# Telling, of what git does not track, what the code may need from what only lies around.


def is_environment(children: Collection[str]) -> bool:
    return "pyvenv.cfg" in children or "conda-meta" in children


def is_clutter_dir(name: str) -> bool:
    return name in _CLUTTER_DIRS


def is_clutter_file(name: str, *, ignored: bool) -> bool:
    return bool(_CLUTTER_FILE.fullmatch(name)) or (ignored and name.endswith(".log"))


def is_setuptools_output(name: str, children: Collection[str]) -> bool:
    """A second copy of the source, which no ignore file marks where there is no git."""
    return name == "build" and all(c.startswith(("lib", "bdist.", "temp.")) for c in children)


def is_code(path: str) -> bool:
    return bool(_CODE.fullmatch(path))


def holds_generated_code(name: str, children: Collection[str]) -> bool:
    """Whether an ignored folder outside any package is one that code may import from."""
    if "__init__.py" in children or _GENERATED_DIR.fullmatch(name):
        return True
    return name not in _BUILD_DIRS and not name.startswith(".") and any(map(is_code, children))


def is_private(path: str, *, ignored: bool) -> bool:
    """A key among the tests is a fixture, unless someone took care to keep it out of git."""
    return looks_secret(path) and (ignored or _TEST_DIRS.isdisjoint(path.split("/")[:-1]))


# Choosing the files of a snapshot, without reading any.
#
# We walk the folder ourselves and ask git only for its opinion of each path. So the same walk
# serves with no git, and nothing in an index can lead it through a symlink or out of the folder.


@dataclass
class Scan:
    size_by_path: dict[str, int] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    empty_folders: list[str] = field(default_factory=list)
    ignored: set[str] = field(default_factory=set)  # Those of the above that git ignores.
    unreadable: list[str] = field(default_factory=list)
    private: list[str] = field(default_factory=list)  # Left out by name, though not ignored.
    bulky: list[str] = field(default_factory=list)  # Ignored data beyond the spare room.


@dataclass(frozen=True)
class _Place:
    base: str  # The folder's relative path with a trailing slash, or "".
    listing: GitListing
    ignored: bool = False
    in_package: bool = False
    tracked_only: bool = False
    group: str | None = None  # The outermost ignored folder, whose data is kept or left as one.


def scan(root: Path, listing: GitListing | None, run_dir: Path) -> Scan:
    return _Scanner(root, run_dir).run(_Place("", listing or GitListing()))


class _Scanner:
    def __init__(self, root: Path, run_dir: Path) -> None:
        self._root = root
        self._runs_dir = str(run_dir.parent)
        self._ours = {str(run_dir), str(run_dir.parent / DIR_NAME)}
        self._found = Scan()
        self._total_bytes = 0
        self._spare_by_group: dict[str, dict[str, int]] = {}

    def run(self, top: _Place) -> Scan:
        pending = [top]  # Not recursion: folders may nest deeper than Python's stack.
        while pending:
            pending += self._visit(pending.pop())
        self._add_spare_files()
        return self._found

    def _visit(self, place: _Place) -> list[_Place]:
        """Takes a folder's files and returns its subfolders."""
        try:
            with os.scandir(self._root / place.base) as iterator:
                entries = {entry.name: entry for entry in iterator}
        except OSError:
            self._found.unreadable.append(place.base or ".")
            return []
        entered = self._enter(place, entries) if place.base else place
        if entered is None:
            return []
        if place.base and not entries and not entered.tracked_only:
            self._found.empty_folders.append(place.base[:-1])
            self._found.ignored.update([place.base[:-1]] * entered.ignored)
        place = replace(entered, in_package=entered.in_package or "__init__.py" in entries)
        environment_here = not place.base and is_environment(entries)  # `venv .`
        below = []
        for name, entry in entries.items():
            path = place.base + name
            unwanted = place.tracked_only or (environment_here and name in ENVIRONMENT_PARTS)
            if name.lower() == ".git" or (unwanted and path not in place.listing.tracked):
                continue
            if not entry.is_dir(follow_symlinks=False):
                self._take(entry, path, place)
            elif child := self._child(entry, path, place):
                below.append(child)
        return below

    def _child(self, entry: os.DirEntry[str], path: str, parent: _Place) -> _Place | None:
        tracked = path in parent.listing.tracked
        clutter = is_clutter_dir(entry.name) or entry.path == self._runs_dir
        if (clutter and not tracked) or entry.name == "__pycache__" or self._is_a_run(entry):
            return None
        ignored = not tracked and (parent.ignored or path in parent.listing.ignored)
        return replace(
            parent,
            base=f"{path}/",
            ignored=ignored,
            tracked_only=parent.tracked_only or clutter,
            group=(parent.group or f"{path}/") if ignored else None,
        )

    def _is_a_run(self, entry: os.DirEntry[str]) -> bool:
        return os.path.dirname(entry.path) == self._runs_dir and (
            entry.path in self._ours or os.path.exists(os.path.join(entry.path, RECORD_NAME))
        )

    def _enter(self, place: _Place, entries: dict[str, os.DirEntry[str]]) -> _Place | None:
        """Judges a subfolder by what it holds; None leaves it out."""
        path = place.base[:-1]
        name = path.rpartition("/")[2]
        tracked = path in place.listing.tracked
        # A tracked marker with no programs beside it is a test's fixture.
        if is_environment(entries) and (not tracked or {"bin", "Scripts"} & set(entries)):
            return None
        if not tracked and entries:
            if "CACHEDIR.TAG" in entries or is_setuptools_output(name, entries):
                return None
            outermost_ignored = place.group == place.base and not place.in_package
            if outermost_ignored and not holds_generated_code(name, entries):
                return None
        if ".git" in entries and not place.ignored:  # A submodule, or a nested repository.
            return replace(
                place, listing=list_with_git(self._root / path, place.base) or GitListing()
            )
        return place

    def _take(self, entry: os.DirEntry[str], path: str, place: _Place) -> None:
        tracked = path in place.listing.tracked
        ignored = not tracked and (place.ignored or path in place.listing.ignored)
        if not tracked and is_clutter_file(entry.name, ignored=ignored):
            return
        if not tracked and is_private(path, ignored=ignored):
            self._found.private += [] if ignored else [path]
            return
        self._found.ignored.update([path] * ignored)
        try:
            if entry.is_symlink():
                if tracked or not _links_to_clutter(entry):
                    self._found.links[path] = os.readlink(entry)
            elif entry.is_file():  # Not a pipe, a socket or a device.
                size = entry.stat().st_size
                if ignored and not is_code(path):
                    group = place.group or (path if size > SPARE_BYTES else f"{place.base}*")
                    self._spare_by_group.setdefault(group, {})[path] = size
                else:
                    self._add(path, size)
        except FileNotFoundError:
            pass  # An editor's or a build's file, gone already.
        except OSError:
            self._found.unreadable.append(path)

    def _add(self, path: str, size: int) -> None:
        sizes = self._found.size_by_path
        sizes[path] = size
        self._total_bytes += size
        if size > MAX_FILE_BYTES:
            raise _too_big(f"{path} has {size >> 20:,} MB, over the {MAX_FILE_BYTES >> 20:,} MB")
        if len(sizes) > MAX_FILES:
            most = _heaviest(dict.fromkeys(sizes, 1))
            raise _too_big(f"{most} takes {self._root} over the {MAX_FILES:,} files")
        if self._total_bytes > MAX_TOTAL_BYTES:
            most = _heaviest(sizes)
            raise _too_big(f"{most} takes {self._root} over the {MAX_TOTAL_BYTES >> 20:,} MB")

    def _add_spare_files(self) -> None:
        files, size = 0, 0
        groups = [(sum(s.values()), group, s) for group, s in self._spare_by_group.items()]
        for group_bytes, group, sizes in sorted(groups):
            if files + len(sizes) > SPARE_FILES or size + group_bytes > SPARE_BYTES:
                self._found.bulky.append(group)
            else:
                files, size = files + len(sizes), size + group_bytes
                self._found.size_by_path |= sizes


def _links_to_clutter(link: os.DirEntry[str]) -> bool:
    # The sandbox mounts an environment at its own path, where a link would be in the way.
    markers = (os.path.join(link.path, name) for name in ("pyvenv.cfg", "conda-meta"))
    return is_clutter_dir(link.name) or any(map(os.path.lexists, markers))


def _heaviest(weight_by_path: dict[str, int]) -> str:
    weights: Counter[str] = Counter()
    for path, weight in weight_by_path.items():
        weights["".join(path.partition("/")[:2])] += weight
    return weights.most_common(1)[0][0]


def _too_big(cause: str) -> Stop:
    return bad_input(
        f"{cause} that a snapshot allows; have git ignore it, move it, or name a smaller folder."
    )
