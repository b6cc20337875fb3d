"""Reading what the user named on the command line."""

import os
import re
import sys
from pathlib import Path

from msgspec.structs import replace

from repairer.patch.parse import MAX_PATCH_BYTES
from repairer.settings.model import Settings
from repairer.stops import bad_input

_MAX_ISSUE_CHARS = 100_000
_FILE_NAME = re.compile(r"[\w./~-]+\.(md|txt|rst)")


def absolute(path: str) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


def with_files_read(settings: Settings) -> Settings:
    """Settings that mean the same from any folder and at any later time, as a resumption needs."""
    python, issue = settings.python, settings.issue
    if python and not settings.image and (os.sep in python or os.path.isdir(python)):
        python = os.path.abspath(os.path.expanduser(python))
    if issue and os.path.isfile(issue):
        issue = _read(issue, "--issue", _MAX_ISSUE_CHARS).decode("utf-8-sig", errors="replace")
    elif issue and _FILE_NAME.fullmatch(issue):
        raise bad_input(f"There is no file {issue} for --issue; check its path, or give the text.")
    return replace(settings, python=python, issue=issue)


def read_patch_file(name: str) -> bytes:
    limit = MAX_PATCH_BYTES + 1  # Enough for the reader to see that it is too large.
    if name != "-":
        return _read(name, "the patch", limit)
    return sys.stdin.buffer.read(limit) if sys.stdin else b""


def _read(name: str, what: str, limit: int) -> bytes:
    try:
        with open(name, "rb") as file:
            return file.read(limit)
    except OSError as error:
        raise bad_input(f"Cannot read {what} {name} ({error.strerror}); check its path.") from error
