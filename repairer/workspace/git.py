"""Read-only git commands that run nothing from the repository.

A repository's own config can name programs (a file monitor, filters, hooks, diff drivers), so
callers keep to plumbing that starts none: `ls-files`, `ls-tree`, `rev-parse`, `rev-list`,
`merge-base` and `cat-file`. Never `status` or `diff`, which run filters and write the index.
"""

import os
import tempfile
from contextlib import nullcontext
from pathlib import Path

_SAFE_CONFIG = (
    "core.fsmonitor=false",
    "core.untrackedCache=false",
    "core.hooksPath=/dev/null",
    "protocol.allow=never",  # A partial clone would fetch missing objects.
    "safe.directory=*",  # Someone else's checkout is as safe to read as any, given the above.
)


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
