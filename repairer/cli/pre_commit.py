"""The script that the pre-commit framework runs: `repairer verify`, on a commit or a push."""

import os
import sys
from pathlib import Path

from repairer.cli.main import main
from repairer.cli.output import say
from repairer.workspace.git import head_commit


def _leave_own_environment() -> None:
    """Undo pre-commit's activation of repairer's environment, which is not the project's."""
    if os.environ.get("VIRTUAL_ENV") == sys.prefix:
        del os.environ["VIRTUAL_ENV"]
        own = os.path.join(sys.prefix, "bin")
        os.environ["PATH"] = os.pathsep.join(path for path in os.get_exec_path() if path != own)


def _verify() -> None:
    base, head = os.environ.get("PRE_COMMIT_FROM_REF"), os.environ.get("PRE_COMMIT_TO_REF")
    is_push = "PRE_COMMIT_REMOTE_NAME" in os.environ
    if head_commit(Path.cwd()) is None or (is_push and not (base and head)):
        say("Not checked: there is no earlier commit to compare with.")
        return
    _leave_own_environment()
    pushed = [f"{base}..{head}"] if base and head else []
    sys.argv[1:1] = ["verify", *pushed]
    main()


if __name__ == "__main__":
    _verify()
