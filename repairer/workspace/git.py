"""Runs git. No other module starts it.

`run_git` reads the user's checkout. A repository's own config can name programs (a file monitor,
filters, hooks, diff drivers), so callers keep to plumbing commands that start none, such as
`ls-files`, `ls-tree`, `rev-parse`, `rev-list`, `merge-base` and `cat-file`. They never use
`status` or `diff`, which run filters and write the index.

`run_git_with_login` writes, fetches and pushes, and is only for repositories that repairer made.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
REGULAR_MODE = "100644"
EXECUTABLE_MODE = "100755"
SYMLINK_MODE = "120000"
SUBMODULE_MODE = "160000"
LFS_POINTER_START = b"version https://git-lfs"

_TIMEOUT_SECONDS = 900
_SAFE_SETTINGS = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.untrackedCache=false",
    "protocol.ext.allow=never",
    "gc.auto=0",
    "maintenance.auto=false",
)
_SAFE_VARIABLES = {"GIT_TERMINAL_PROMPT": "0", "GIT_LITERAL_PATHSPECS": "1"}
# These say how to connect and who commits. A hook or a CI job may have pointed git's other
# variables at another repository, so those are never inherited.
_LOGIN_VARIABLE = re.compile(
    r"GIT_(SSH|SSL|ASKPASS|PROXY|HTTP|LFS|ALLOW_PROTOCOL|EXEC_PATH|AUTHOR|COMMITTER|CONFIG_)"
)


class GitFailed(Exception):
    """git is missing, timed out or failed. The message is its error output."""


def run_git(directory: Path, *arguments: str, stdin: bytes = b"") -> bytes:
    """Run a read-only command in an untrusted checkout, offline, and return its output."""
    settings = (
        "protocol.allow=never",  # A partial clone would fetch missing objects.
        "safe.directory=*",  # With these settings, another user's checkout is safe to read too.
    )
    variables = {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1"}
    return _execute(directory, arguments, stdin, settings, variables)


def run_git_with_login(
    directory: Path,
    *arguments: str,
    stdin: bytes = b"",
    config: Sequence[tuple[str, str]] = (),
    env: Mapping[str, str] | None = None,
) -> bytes:
    """Run a command with the user's git credentials and identity, and return its output.

    `config` is passed in variables, so a token in it is on no command line and no disk.
    """
    variables = {name: value for name, value in os.environ.items() if _LOGIN_VARIABLE.match(name)}
    variables.update(env or {})
    first_number = int(variables.get("GIT_CONFIG_COUNT") or 0)
    for number, (key, value) in enumerate(config, first_number):
        variables[f"GIT_CONFIG_KEY_{number}"] = key
        variables[f"GIT_CONFIG_VALUE_{number}"] = value
        variables["GIT_CONFIG_COUNT"] = str(number + 1)
    return _execute(directory, arguments, stdin, ["i18n.commitEncoding=UTF-8"], variables)


def _execute(
    directory: Path,
    arguments: Sequence[str],
    stdin: bytes,
    settings: Sequence[str],
    variables: Mapping[str, str],
) -> bytes:
    """Run git with the safe settings, and with no `GIT_*` variables but the given ones."""
    os.environ.setdefault("GIT_PYTHON_REFRESH", "quiet")  # Or the import fails without git.
    import git

    if shutil.which("git") is None:
        raise GitFailed("git cannot be run: it is not installed")
    variables = {**variables, **_SAFE_VARIABLES}
    # GitPython can only add to the environment, so `env` removes from it.
    command = ["env"]
    for name in os.environ:
        if name.startswith("GIT_") and name not in variables:
            command += ["-u", name]
    # With `-C`, because GitPython replaces a missing working directory with the current one.
    command += ["git", "-C", os.path.abspath(directory)]
    for setting in (*_SAFE_SETTINGS, *settings):
        command += ["-c", setting]
    try:
        # The process is terminated when this object is dropped, as after an interrupt.
        running = git.Git(os.sep).execute(
            [*command, *arguments], as_process=True, istream=subprocess.PIPE, env=variables
        )
    except (git.CommandError, OSError) as error:
        raise GitFailed(f"git cannot be run: {error}") from error
    process = running.proc
    assert process is not None
    try:
        output, errors = process.communicate(stdin, _TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        raise GitFailed(f"git took over {_TIMEOUT_SECONDS} s") from None
    if process.returncode:
        raise GitFailed(errors.decode(errors="replace").strip())
    return bytes(output)


class Commit(NamedTuple):
    """The fields of a commit object."""

    tree: str
    parents: tuple[str, ...]
    seconds: int  # The commit time, in seconds since the epoch.
    message: str

    @classmethod
    def parse(cls, data: bytes) -> "Commit":
        """Parse the raw object, which names its parents even in a shallow clone."""
        header, _, message = data.decode(errors="replace").partition("\n\n")
        parents = re.findall(r"^parent (\w+)$", header, re.MULTILINE)
        time = re.search(r"^committer .*> (\d+) ", header, re.MULTILINE)
        return cls(header.split()[1], tuple(parents), int(time[1]) if time else 0, message)


class TreeEntry(NamedTuple):
    """A file, symlink or submodule in a commit."""

    mode: str
    blob: str
    size: int

    @property
    def is_file(self) -> bool:
        return self.mode in (REGULAR_MODE, EXECUTABLE_MODE)


def parse_tree(output: bytes) -> dict[str, TreeEntry]:
    """Return the entries, by path, in the output of `ls-tree -r -z --long`."""
    entries = {}
    for fields, path in parse_records(output):
        mode, _, blob, size = (field.decode() for field in fields)
        entries[os.fsdecode(path)] = TreeEntry(mode, blob, int(size) if size.isdigit() else 0)
    return entries


def is_cached_bytecode(path: str) -> bool:
    """Return whether Python might load this file in place of a source file, and so miss a patch."""
    return path.endswith((".pyc", ".pyo")) and "__pycache__" in path.split("/")


def without_generated(entries: dict[str, TreeEntry]) -> dict[str, TreeEntry]:
    """Leave out bytecode and virtual environments, which no snapshot holds even if committed."""
    markers = [path for path in entries if path.endswith("/pyvenv.cfg")]
    venvs = tuple(
        directory
        for directory in (marker.removesuffix("pyvenv.cfg") for marker in markers)
        if any(path.startswith(f"{directory}bin/") for path in entries)
    )
    return {
        path: entry
        for path, entry in entries.items()
        if not is_cached_bytecode(path) and not path.startswith(venvs)
    }


def parse_raw_diff(output: bytes) -> tuple[dict[str, str], dict[str, str]]:
    """Return each regular file's blob before and after, from `diff-tree -r -z --no-renames`."""
    before, after = {}, {}
    fields = os.fsdecode(output).split("\0")
    for header, path in zip(fields[::2], fields[1::2], strict=False):
        old_mode, new_mode, old_blob, new_blob, _ = header.removeprefix(":").split()
        if old_mode in (REGULAR_MODE, EXECUTABLE_MODE):
            before[path] = old_blob
        if new_mode in (REGULAR_MODE, EXECUTABLE_MODE):
            after[path] = new_blob
    return before, after


def parse_sizes(output: bytes) -> dict[str, int]:
    """Return each object's size from `cat-file --batch-check`, and 0 for one that is missing."""
    rows = (line.split() for line in output.decode().splitlines())
    return {row[0]: int(row[-1]) if row[-1].isdigit() else 0 for row in rows}


def parse_records(output: bytes) -> Iterator[tuple[list[bytes], bytes]]:
    """Yield the fields and the path of each record from `ls-files -z` or `ls-tree -z`."""
    for record in filter(None, output.split(b"\0")):
        fields, _, path = record.partition(b"\t")
        yield fields.split(), path


def parse_blobs(output: bytes) -> Iterator[bytes]:
    """Yield each blob in the output of `cat-file --batch`. Raises GitFailed if one is missing."""
    position = 0
    while position < len(output):
        start = output.index(b"\n", position) + 1
        size = output[position:start].split()[-1]
        if not size.isdigit():
            raise GitFailed("this partial clone lacks some of the commit's files")
        yield output[start : start + int(size)]
        position = start + int(size) + 1


@dataclass(frozen=True)
class GitListing:
    """The files and directories that git tracks and ignores."""

    tracked: frozenset[str] = frozenset()  # A directory is tracked if anything in it is.
    ignored: frozenset[str] = frozenset()  # May omit what lies below an ignored directory.


def list_with_git(directory: Path, base: str = "") -> GitListing | None:
    """Return the directory's listing, with `base` before each path.

    Returns None if the directory is in no repository, or is ignored as a whole.
    """
    try:
        tracked = _list_files(directory, "--cached")
        ignored = _list_files(
            directory, "--others", "--ignored", "--exclude-standard", "--directory"
        )
    except GitFailed:
        return None
    if "." in ignored:
        return None
    for path in list(tracked):
        parent = os.path.dirname(path)
        while parent and parent not in tracked:
            tracked.add(parent)
            parent = os.path.dirname(parent)
    return GitListing(
        frozenset(base + path for path in tracked), frozenset(base + path for path in ignored)
    )


def head_commit(directory: Path) -> str | None:
    return read_value(directory, "rev-parse", "--verify", "--quiet", "HEAD") or None


def head_branch(directory: Path) -> str | None:
    name = read_value(directory, "rev-parse", "--symbolic-full-name", "HEAD")
    return name.removeprefix("refs/heads/") if name.startswith("refs/heads/") else None


def repo_prefix(directory: Path) -> str:
    """Return the directory's path in its repository, such as `lib/`, or "" for the root."""
    return read_value(directory, "rev-parse", "--show-prefix")


def read_value(directory: Path, *arguments: str) -> str:
    """Return a read-only command's output without its final newline, or "" if it fails."""
    try:
        return os.fsdecode(run_git(directory, *arguments)).removesuffix("\n")
    except GitFailed:
        return ""


def _list_files(directory: Path, *options: str) -> set[str]:
    output = os.fsdecode(run_git(directory, "ls-files", "-z", *options))
    return {path.removesuffix("/") for path in output.split("\0") if path}


class ScratchRepository:
    """A temporary bare repository that borrows a checkout's objects.

    Fetching, committing and pushing happen here, so the checkout is never written to, and its
    config, hooks and filters never apply. The user's own git settings do. Any method may raise
    GitFailed.
    """

    def __init__(self, directory: Path, checkout: Path) -> None:
        """Create the repository in `directory`, replacing whatever is there."""
        self.directory = directory
        options = ("--show-object-format", "--path-format=absolute", "--git-common-dir")
        output = os.fsdecode(run_git(checkout, "rev-parse", *options)).removesuffix("\n")
        object_format, _, git_dir = output.partition("\n")
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
        self.git("init", "--quiet", "--bare", "--template=", f"--object-format={object_format}")
        (directory / "objects/info/alternates").write_bytes(os.fsencode(f"{git_dir}/objects\n"))
        with suppress(FileNotFoundError):
            shutil.copyfile(f"{git_dir}/shallow", directory / "shallow")

    def borrow_objects(self, other: Path) -> None:
        """Also use the objects of the scratch repository in `other`, and its shallow boundary."""
        with (self.directory / "objects/info/alternates").open("ab") as file:
            file.write(os.fsencode(f"{other.resolve()}/objects\n"))
        (self.directory / "shallow").unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            shutil.copyfile(other / "shallow", self.directory / "shallow")

    @property
    def shallow(self) -> bool:
        return (self.directory / "shallow").exists()

    def git(
        self,
        *arguments: str,
        stdin: bytes = b"",
        config: Sequence[tuple[str, str]] = (),
        env: Mapping[str, str] | None = None,
    ) -> bytes:
        """Run a command in this repository, as `run_git_with_login` does."""
        variables = {
            **(env or {}),
            "GIT_DIR": os.path.abspath(self.directory),
            # Remotes come from the checkout's config, and any other protocol names a program.
            "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh",
        }
        return run_git_with_login(
            self.directory, *arguments, stdin=stdin, config=config, env=variables
        )

    def ask(self, *arguments: str) -> str | None:
        """Return a command's output, or None if it fails."""
        try:
            return os.fsdecode(self.git(*arguments)).strip()
        except GitFailed:
            return None

    def has(self, commit: str) -> bool:
        return self.ask("cat-file", "-t", commit) == "commit"

    def commit(self, name: str) -> Commit:
        return Commit.parse(self.git("cat-file", "commit", name))
