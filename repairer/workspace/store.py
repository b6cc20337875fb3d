"""File contents, stored by hash and shared by the runs in one folder."""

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


def write_whole(path: Path, data: bytes) -> None:
    """Writes a file that only its owner may read, and that nobody sees half-written."""
    descriptor, partial = tempfile.mkstemp(dir=path.parent, prefix=_PARTIAL)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
        os.replace(partial, path)
    except BaseException:
        Path(partial).unlink(missing_ok=True)
        raise


class ObjectStore:
    def __init__(self, runs_dir: Path) -> None:
        self.directory = runs_dir / DIR_NAME

    def add(self, data: bytes) -> str:
        name = content_hash(data)
        # Comparing costs less than writing, and mends an object that a power cut spoilt.
        if self._bytes(name) != data:
            write_whole(self.directory / name, data)
        return name

    def read(self, name: str) -> bytes | None:
        """None if the object is missing or damaged."""
        data = self._bytes(name) if HASH.fullmatch(name) else None
        return data if data is not None and content_hash(data) == name else None

    @contextmanager
    def locked(self, *, exclusive: bool) -> Iterator[None]:
        """Writers share the lock until a manifest names their objects; a sweep takes it alone."""
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(self.directory, os.O_RDONLY)
        try:
            with suppress(OSError):  # Some network file systems have no locks.
                fcntl.flock(descriptor, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
            yield
        finally:
            os.close(descriptor)

    def sweep(self, keep: set[str]) -> int:
        """Removes the other objects, and nothing that is not ours. Returns the bytes freed."""
        freed_bytes = 0
        for path in list(self.directory.iterdir()):
            ours = HASH.fullmatch(path.name) or path.name.startswith(_PARTIAL)
            if ours and path.name not in keep:
                freed_bytes += path.lstat().st_size
                path.unlink()
        return freed_bytes

    def _bytes(self, name: str) -> bytes | None:
        try:
            return (self.directory / name).read_bytes()
        except OSError:
            return None
