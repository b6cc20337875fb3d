"""Python environments made from a list of requirements, and kept for later tasks."""

import fcntl
import hashlib
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import platformdirs

from repairer.stops import Stop, StopReason
from repairer.text import one_line


def cache_dir() -> Path:
    """Return the directory that caches environments, benchmark tasks and model replies."""
    return platformdirs.user_cache_path("repairer-benchmarks")


def environment(requires: Sequence[str]) -> Path:
    """Return the interpreter of an environment with these requirements, creating it if needed."""
    name = hashlib.sha256(" ".join(requires).encode()).hexdigest()[:12]
    venv = cache_dir() / "environments" / name
    python = venv / "bin/python"
    venv.parent.mkdir(parents=True, exist_ok=True)
    with venv.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # A virtual environment cannot be renamed into place, so a marker file shows it is complete.
        if not ((venv / "ready").exists() and python.exists()):
            _run("make an environment", sys.executable, "-I", "-m", "venv", "--clear", venv)
            if requires:
                pip(python, f"install {', '.join(requires)}", "install", "--", *requires)
            (venv / "ready").touch()
    return python


def pip(python: Path, purpose: str, *arguments: str | Path) -> None:
    """Run pip in an environment. `purpose` completes the error message "Cannot …"."""
    _run(purpose, python, "-P", "-m", "pip", "--quiet", "--disable-pip-version-check", *arguments)


def _run(purpose: str, *command: str | Path) -> None:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        cause = one_line((done.stderr or done.stdout).decode(errors="replace"), 300)
        message = f"Cannot {purpose} ({cause}); check the requirement and pip's settings."
        raise Stop(StopReason.ENVIRONMENT_BROKEN, message)
