"""Runs git without running anything that the repository configures."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

_SAFE_CONFIG = (
    "core.fsmonitor=false",
    "core.untrackedCache=false",
    "core.hooksPath=/dev/null",
    "protocol.allow=never",  # A partial clone would fetch missing objects.
    "safe.directory=*",  # Someone else's checkout is as safe to read as any, given the above.
)

COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")

_PATIENCE_SECONDS = 600
_CONFIG = (
    ("core.hooksPath", os.devnull),
    ("core.fsmonitor", "false"),
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
    ("i18n.commitEncoding", "UTF-8"),
)
# The rest of git's variables could point it at another repository.
_KEPT = re.compile(r"GIT_(SSH|SSL|ASKPASS|PROXY|HTTP|EXEC_PATH|AUTHOR|COMMITTER|CONFIG_)|(?!GIT_)")
_VARIABLES = {
    "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh",  # Any other is a program's name.
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_LITERAL_PATHSPECS": "1",
    "LC_ALL": "C",
}


# Read-only git commands that run nothing from the repository.
#
# A repository's own config can name programs (a file monitor, filters, hooks, diff drivers), so
# callers keep to plumbing that starts none: `ls-files`, `ls-tree`, `rev-parse`, `rev-list`,
# `merge-base` and `cat-file`. Never `status` or `diff`, which run filters and write the index.


class GitFailed(Exception):
    """There is no git, no repository, or no such object."""


def run_git(directory: Path, *arguments: str, stdin: bytes | None = None) -> bytes:
    os.environ.setdefault("GIT_PYTHON_REFRESH", "quiet")  # Else the import fails without git.
    import git

    # A hook or a CI job may have pointed these at another repository.
    env: dict[str, str | None] = {name: None for name in os.environ if name.startswith("GIT_")}
    env |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "GIT_LITERAL_PATHSPECS": "1"}
    unset = [word for name, value in env.items() if value is None for word in ("-u", name)]
    config = [word for setting in _SAFE_CONFIG for word in ("-c", setting)]
    try:
        # A file, since a pipe would block while git waits for its output to be read.
        with tempfile.TemporaryFile() if stdin is not None else nullcontext() as source:
            if source and stdin:
                os.pwrite(source.fileno(), stdin, 0)
            output = git.Git(directory).execute(
                ["env", *unset, "git", *config, *arguments],
                istream=source,
                env={name: value for name, value in env.items() if value is not None},
                with_extended_output=False,
                as_process=False,
                stdout_as_string=False,
                strip_newline_in_stdout=False,
            )
    except git.CommandError as error:
        raise GitFailed(str(error.stderr).strip()) from error
    assert isinstance(output, bytes)
    return output


# What git knows of a folder: which paths it tracks, and which it ignores.


@dataclass(frozen=True)
class GitListing:
    """Paths of files and folders alike. A folder is tracked if anything in it is."""

    tracked: frozenset[str] = frozenset()
    ignored: frozenset[str] = frozenset()  # Nothing below an ignored folder need be listed.


def list_with_git(directory: Path, base: str = "") -> GitListing | None:
    """With `base` before each path. None where git has no say: no repository, or one that
    ignores the whole folder."""
    try:
        tracked = _paths(directory, "--cached")
        ignored = _paths(directory, "--others", "--ignored", "--exclude-standard", "--directory")
    except GitFailed:
        return None
    if "." in ignored:
        return None
    for path in list(tracked):
        while (path := path.rpartition("/")[0]) and path not in tracked:
            tracked.add(path)
    return GitListing(
        frozenset(base + path for path in tracked), frozenset(base + path for path in ignored)
    )


def head_commit(directory: Path) -> str | None:
    return _rev_parse(directory, "--verify", "--quiet", "HEAD") or None


def head_branch(directory: Path) -> str | None:
    name = _rev_parse(directory, "--symbolic-full-name", "HEAD")
    return name.removeprefix("refs/heads/") if name.startswith("refs/heads/") else None


def repo_prefix(directory: Path) -> str:
    return _rev_parse(directory, "--show-prefix")


def _rev_parse(directory: Path, *arguments: str) -> str:
    try:
        return os.fsdecode(run_git(directory, "rev-parse", *arguments)).removesuffix("\n")
    except GitFailed:
        return ""


def _paths(directory: Path, *options: str) -> set[str]:
    output = os.fsdecode(run_git(directory, "ls-files", "-z", *options))
    return {path.removesuffix("/") for path in output.split("\0") if path}


# A bare repository of our own that borrows a checkout's objects.
#
# Fetching, committing and pushing happen here, so the checkout is never written to, and its
# config, hooks and filters never apply. The user's own git settings do.


class Commit(NamedTuple):
    tree: str
    parents: tuple[str, ...]
    seconds: int  # When it was committed, from the epoch.
    message: str

    @classmethod
    def parse(cls, data: bytes) -> "Commit":
        """From the raw object, which names its parents even in a shallow clone."""
        header, _, message = data.decode(errors="replace").partition("\n\n")
        parents = re.findall(r"^parent (\w+)$", header, re.MULTILINE)
        when = re.search(r"^committer .*> (\d+) ", header, re.MULTILINE)
        return cls(header.split()[1], tuple(parents), int(when[1]) if when else 0, message)


class Scratch:
    def __init__(self, directory: Path, checkout: Path) -> None:
        """`folder` is made anew. Raises GitFailed, as every method may."""
        self._directory = directory
        about = ("--show-object-format", "--path-format=absolute", "--git-common-dir")
        answer = os.fsdecode(run_git(checkout, "rev-parse", *about)).removesuffix("\n")
        hashing, _, theirs = answer.partition("\n")
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
        self.git("init", "--quiet", "--bare", "--template=", f"--object-format={hashing}")
        (directory / "objects/info/alternates").write_bytes(os.fsencode(f"{theirs}/objects\n"))
        with suppress(FileNotFoundError):
            shutil.copyfile(f"{theirs}/shallow", directory / "shallow")

    @property
    def shallow(self) -> bool:
        return (self._directory / "shallow").exists()

    def git(
        self,
        *arguments: str,
        stdin: bytes = b"",
        config: Sequence[tuple[str, str]] = (),
        env: Mapping[str, str] | None = None,
    ) -> bytes:
        """`config` travels in variables, so a token in it is on no command line and no disk."""
        variables = {name: value for name, value in os.environ.items() if _KEPT.match(name)}
        variables |= {**_VARIABLES, **(env or {}), "GIT_DIR": str(self._directory)}
        given = variables.get("GIT_CONFIG_COUNT", "")
        for number, (key, value) in enumerate((*_CONFIG, *config), int(given or 0)):
            variables[f"GIT_CONFIG_KEY_{number}"] = key
            variables[f"GIT_CONFIG_VALUE_{number}"] = value
            variables["GIT_CONFIG_COUNT"] = str(number + 1)
        try:
            done = subprocess.run(
                ["git", *arguments],
                cwd=self._directory,
                env=variables,
                input=stdin,
                capture_output=True,
                timeout=_PATIENCE_SECONDS,
            )
        except subprocess.TimeoutExpired as error:
            raise GitFailed(f"no answer in {_PATIENCE_SECONDS} s") from error
        if done.returncode:
            raise GitFailed(done.stderr.decode(errors="replace").strip())
        return done.stdout

    def ask(self, *arguments: str) -> str | None:
        """The answer of a command for which failing means no."""
        try:
            return self.git(*arguments).decode(errors="replace").strip()
        except GitFailed:
            return None

    def has(self, commit: str) -> bool:
        return self.ask("cat-file", "-t", commit) == "commit"

    def commit(self, name: str) -> Commit:
        return Commit.parse(self.git("cat-file", "commit", name))
