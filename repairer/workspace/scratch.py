"""A bare repository of our own that borrows a checkout's objects.

Fetching, committing and pushing happen here, so the checkout is never written to, and its
config, hooks and filters never apply. The user's own git settings do.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from repairer.workspace.git import GitFailed, run_git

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
