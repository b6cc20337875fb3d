"""Chooses the files that are copied into a snapshot, without reading any.

This walks the directory itself, and asks git only which paths are tracked or ignored. So it also
works without git, and no index entry can lead it through a symlink or out of the project.
"""

import fnmatch
import os
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from repairer.record.log import RECORD_NAME
from repairer.stops import Stop, bad_input
from repairer.workspace.git import GitListing, is_cached_bytecode, list_with_git
from repairer.workspace.store import DIR_NAME

_SECRET_FILE_PATTERNS = (
    ".env",
    ".env.*",
    "*.env",
    ".envrc",
    ".netrc",
    ".npmrc",
    ".pypirc",
    ".pgpass",
    ".htpasswd",
    ".git-credentials",
    "credentials",
    "credentials.json",
    "service-account*.json",
    "secrets.json",
    "secrets.toml",
    "secrets.y*ml",
    ".secrets*",
    "*.tfstate",
    "*.tfvars",
    "id_rsa*",
    "id_dsa*",
    "id_ecdsa*",
    "id_ed25519*",
    "*.pem",
    "*.key",
    "*.p12",
    "*.pfx",
    "*.jks",
    "*.keystore",
    "*.kdbx",
)
_SECRET_FILE = re.compile("|".join(map(fnmatch.translate, _SECRET_FILE_PATTERNS)), re.IGNORECASE)
_SECRET_DIRS = frozenset({".aws", ".gnupg", ".kube", ".ssh"})

_CLUTTER_DIRS = frozenset(
    {
        "__pycache__",
        "__pypackages__",
        "node_modules",
        "htmlcov",
        ".hg",
        ".svn",
        ".jj",
        ".tox",
        ".nox",
        ".eggs",
        ".pixi",
        ".direnv",
        ".cache",
        ".hypothesis",
        ".terraform",
        ".pytest_cache",
        ".mypy_cache",
        ".ruff_cache",
        ".ipynb_checkpoints",
        ".idea",
    }
)
_CLUTTER_FILE = re.compile(r".*(\.py[co]|\.sw[op]|~)|\.DS_Store|\.coverage(\..*)?", re.DOTALL)
_BUILD_DIRS = frozenset({"build", "_build", "dist", "out", "site", "target", "tmp"})
_GENERATED_DIR = re.compile(r"_*gen(erated)?_*|.*\.(egg|dist)-info")
_CODE = re.compile(r".*\.(py|pyi|pyd|dylib|dll|so(\.\d+)*|(egg|dist)-info/.*)", re.DOTALL)
_TEST_DIRS = frozenset({"test", "tests", "testing", "testdata", "test_data", "fixtures"})

_ENVIRONMENT_PARTS = frozenset({"bin", "conda-meta", "include", "lib", "lib64", "pyvenv.cfg"})

# Each sandbox holds a copy in memory, so more than this would not run anyway.
MAX_FILES = 200_000
MAX_FILE_BYTES = 512 << 20
MAX_TOTAL_BYTES = 2 << 30

# Ignored files that are not code may be a package's built assets, or may be a data set.
MAX_IGNORED_FILES = 5_000
MAX_IGNORED_BYTES = 64 << 20


def looks_secret(path: str) -> bool:
    """Return whether a file's path suggests that it holds a credential."""
    *directories, name = path.split("/")
    return bool(_SECRET_FILE.match(name)) or not _SECRET_DIRS.isdisjoint(directories)


def _is_environment(children: Collection[str]) -> bool:
    return "pyvenv.cfg" in children or "conda-meta" in children


def is_clutter_dir(name: str) -> bool:
    return name in _CLUTTER_DIRS


def is_clutter_file(name: str, *, ignored: bool) -> bool:
    return bool(_CLUTTER_FILE.fullmatch(name)) or (ignored and name.endswith(".log"))


def _is_setuptools_output(name: str, children: Collection[str]) -> bool:
    """Return whether this is setuptools' copy of the source, which needs no ignore rule."""
    return name == "build" and all(c.startswith(("lib", "bdist.", "temp.")) for c in children)


def _is_code(path: str) -> bool:
    return bool(_CODE.fullmatch(path))


def _holds_generated_code(name: str, children: Collection[str]) -> bool:
    """Return whether an ignored directory outside any package may be imported from."""
    if "__init__.py" in children or _GENERATED_DIR.fullmatch(name):
        return True
    return name not in _BUILD_DIRS and not name.startswith(".") and any(map(_is_code, children))


def _is_secret(path: str, *, ignored: bool) -> bool:
    """Return whether to omit a file as secret. One in the tests is a fixture, unless ignored."""
    return looks_secret(path) and (ignored or _TEST_DIRS.isdisjoint(path.split("/")[:-1]))


@dataclass
class Scan:
    """The paths to copy, and those that were left out and need a warning."""

    size_by_path: dict[str, int] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    empty_directories: list[str] = field(default_factory=list)
    ignored: set[str] = field(default_factory=set)  # The paths above that git ignores.
    unreadable: list[str] = field(default_factory=list)
    secret: list[str] = field(default_factory=list)  # Left out by name, though not ignored.
    too_large: list[str] = field(default_factory=list)  # Ignored data over the limits.


@dataclass(frozen=True)
class _Directory:
    """A directory to scan, with what it inherits from its parents."""

    base: str  # The directory's relative path with a trailing slash, or "".
    listing: GitListing
    ignored: bool = False
    in_package: bool = False
    tracked_only: bool = False
    # The outermost ignored directory, whose data is kept or left out as a whole.
    group: str | None = None


def scan(root: Path, listing: GitListing | None, run_dir: Path) -> Scan:
    """Walk the project at `root`. Raises Stop if it is too large for a snapshot."""
    return _Scanner(root, run_dir).run(_Directory("", listing or GitListing()))


class _Scanner:
    def __init__(self, root: Path, run_dir: Path) -> None:
        self._root = root
        self._runs_dir = str(run_dir.parent)
        self._own_paths = {str(run_dir), str(run_dir.parent / DIR_NAME)}
        self._found = Scan()
        self._total_bytes = 0
        self._ignored_data_by_group: dict[str, dict[str, int]] = {}

    def run(self, top: _Directory) -> Scan:
        pending = [top]  # Not recursion: directories may nest deeper than Python's stack.
        while pending:
            pending += self._visit(pending.pop())
        self._add_ignored_data()
        return self._found

    def _visit(self, directory: _Directory) -> list[_Directory]:
        """Scan a directory's files, and return the subdirectories to scan."""
        try:
            with os.scandir(self._root / directory.base) as iterator:
                entries = {entry.name: entry for entry in iterator}
        except OSError:
            self._found.unreadable.append(directory.base or ".")
            return []
        entered = self._enter(directory, entries) if directory.base else directory
        if entered is None:
            return []
        if directory.base and not entries and not entered.tracked_only:
            self._found.empty_directories.append(directory.base[:-1])
            if entered.ignored:
                self._found.ignored.add(directory.base[:-1])
        directory = replace(entered, in_package=entered.in_package or "__init__.py" in entries)
        environment_here = not directory.base and _is_environment(entries)  # `venv .`
        children = []
        for name, entry in entries.items():
            path = directory.base + name
            unwanted = directory.tracked_only or (environment_here and name in _ENVIRONMENT_PARTS)
            if name.lower() == ".git" or (unwanted and path not in directory.listing.tracked):
                continue
            if not entry.is_dir(follow_symlinks=False):
                self._scan_file(entry, path, directory)
            elif child := self._child(entry, path, directory):
                children.append(child)
        return children

    def _child(self, entry: os.DirEntry[str], path: str, parent: _Directory) -> _Directory | None:
        tracked = path in parent.listing.tracked
        clutter = is_clutter_dir(entry.name) or entry.path == self._runs_dir
        if (clutter and not tracked) or self._is_a_run(entry):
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
            entry.path in self._own_paths or os.path.exists(os.path.join(entry.path, RECORD_NAME))
        )

    def _enter(
        self, directory: _Directory, entries: dict[str, os.DirEntry[str]]
    ) -> _Directory | None:
        """Decide from a subdirectory's entries how to scan it. Return None to leave it out."""
        path = directory.base[:-1]
        name = path.rpartition("/")[2]
        tracked = path in directory.listing.tracked
        # A tracked marker with no programs beside it is a test's fixture.
        if _is_environment(entries) and (not tracked or {"bin", "Scripts"} & set(entries)):
            return None
        if not tracked and entries:
            if "CACHEDIR.TAG" in entries or _is_setuptools_output(name, entries):
                return None
            outermost_ignored = directory.group == directory.base and not directory.in_package
            if outermost_ignored and not _holds_generated_code(name, entries):
                return None
        if ".git" in entries and not directory.ignored:  # A submodule, or a nested repository.
            return replace(
                directory, listing=list_with_git(self._root / path, directory.base) or GitListing()
            )
        return directory

    def _scan_file(self, entry: os.DirEntry[str], path: str, directory: _Directory) -> None:
        tracked = path in directory.listing.tracked
        ignored = not tracked and (directory.ignored or path in directory.listing.ignored)
        if is_cached_bytecode(path) or (
            not tracked and is_clutter_file(entry.name, ignored=ignored)
        ):
            return
        if not tracked and _is_secret(path, ignored=ignored):
            if not ignored:
                self._found.secret.append(path)
            return
        if ignored:
            self._found.ignored.add(path)
        try:
            if entry.is_symlink():
                if tracked or not _links_to_clutter(entry):
                    self._found.links[path] = os.readlink(entry)
            elif entry.is_file():  # Not a pipe, a socket or a device.
                size = entry.stat().st_size
                if ignored and not _is_code(path):
                    group = directory.group or (
                        path if size > MAX_IGNORED_BYTES else f"{directory.base}*"
                    )
                    self._ignored_data_by_group.setdefault(group, {})[path] = size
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
            largest = _heaviest(dict.fromkeys(sizes, 1))
            raise _too_big(f"{largest} takes {self._root} over the {MAX_FILES:,} files")
        if self._total_bytes > MAX_TOTAL_BYTES:
            largest = _heaviest(sizes)
            raise _too_big(f"{largest} takes {self._root} over the {MAX_TOTAL_BYTES >> 20:,} MB")

    def _add_ignored_data(self) -> None:
        """Add whole groups of ignored data files, smallest first, up to the limits."""
        files, size = 0, 0
        groups = [(sum(s.values()), group, s) for group, s in self._ignored_data_by_group.items()]
        for group_bytes, group, sizes in sorted(groups):
            if files + len(sizes) > MAX_IGNORED_FILES or size + group_bytes > MAX_IGNORED_BYTES:
                self._found.too_large.append(group)
            else:
                files, size = files + len(sizes), size + group_bytes
                self._found.size_by_path |= sizes


def _links_to_clutter(link: os.DirEntry[str]) -> bool:
    # The sandbox mounts an environment at its own path, where a link would be in the way.
    markers = (os.path.join(link.path, name) for name in ("pyvenv.cfg", "conda-meta"))
    return is_clutter_dir(link.name) or any(map(os.path.lexists, markers))


def _heaviest(weight_by_path: dict[str, int]) -> str:
    """Return the top-level file or directory with the greatest total weight."""
    weights: Counter[str] = Counter()
    for path, weight in weight_by_path.items():
        weights["".join(path.partition("/")[:2])] += weight
    return weights.most_common(1)[0][0]


def _too_big(cause: str) -> Stop:
    return bad_input(
        f"{cause} that a snapshot allows; have git ignore it, move it, or name a smaller directory."
    )
