"""File contents, stored by hash and shared by the runs in one directory."""

import fcntl
import hashlib
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

DIR_NAME = "objects"
HASH = re.compile(r"[0-9a-f]{64}")

_PARTIAL = ".partial-"


def content_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def write_atomically(path: Path, data: bytes) -> None:
    """Write a file atomically, readable only by its owner."""
    descriptor, partial = tempfile.mkstemp(dir=path.parent, prefix=_PARTIAL)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
        os.replace(partial, path)
    except BaseException:
        Path(partial).unlink(missing_ok=True)
        raise


class ObjectStore:
    """A directory of files that are named by the SHA-256 of their contents."""

    def __init__(self, runs_dir: Path) -> None:
        self.directory = runs_dir / DIR_NAME

    def add(self, data: bytes) -> str:
        """Store the data, and return its hash."""
        name = content_hash(data)
        # Comparing costs less than writing, and repairs an object that a crash damaged.
        if self._read_unchecked(name) != data:
            write_atomically(self.directory / name, data)
        return name

    def read(self, name: str) -> bytes | None:
        """Return an object's contents, or None if it is missing or damaged."""
        data = self._read_unchecked(name) if HASH.fullmatch(name) else None
        return data if data is not None and content_hash(data) == name else None

    @contextmanager
    def locked(self, *, exclusive: bool) -> Iterator[None]:
        """Lock the store: shared until a manifest names the new objects, exclusive for a sweep."""
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(self.directory, os.O_RDONLY)
        try:
            with suppress(OSError):  # Some network file systems have no locks.
                fcntl.flock(descriptor, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
            yield
        finally:
            os.close(descriptor)

    def sweep(self, keep: set[str]) -> int:
        """Remove the objects that are not in `keep`, and return the bytes freed."""
        freed_bytes = 0
        for path in list(self.directory.iterdir()):
            is_ours = HASH.fullmatch(path.name) or path.name.startswith(_PARTIAL)
            if is_ours and path.name not in keep:
                freed_bytes += path.lstat().st_size
                path.unlink()
        return freed_bytes

    def _read_unchecked(self, name: str) -> bytes | None:
        try:
            return (self.directory / name).read_bytes()
        except OSError:
            return None
