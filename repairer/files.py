"""Finding and reading the files that a user names."""

import os
from pathlib import Path

from repairer.stops import bad_input


def absolute(path: str | os.PathLike[str]) -> Path:
    """Return the absolute path, with `~` expanded and links resolved."""
    return Path(os.path.realpath(os.path.expanduser(path)))


def read_limited(file: Path, max_bytes: int, remedy: str) -> bytes:
    """Return the whole file. Raises Stop if it is unreadable, or with `remedy` if too large."""
    data = read_start(file, max_bytes + 1, str(file))
    if len(data) > max_bytes:
        raise bad_input(f"{file} is over the limit of {max_bytes >> 20} MB; {remedy}.")
    return data


def read_start(file: Path, size: int, description: str) -> bytes:
    """Return at most `size` bytes. Raises Stop, naming `description`, if the file is unreadable."""
    try:
        with file.open("rb") as stream:
            return stream.read(size)
    except OSError as error:
        raise bad_input(f"Cannot read {description} ({error.strerror}); check its path.") from error
