"""The cache of built environments, keyed by a hash of their inputs."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import msgspec
import platformdirs

from repairer_sandboxes.building.recipe import Built
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.guest.worktree import remove

_in_use: dict[Path, BinaryIO] = {}  # Open until the process ends, so that `clean` spares them.


def cache_dir() -> Path:
    return platformdirs.user_cache_path("repairer").resolve() / "environments"


class CacheEntry:
    """One environment's directory in the cache."""

    def __init__(self, key: str) -> None:
        self._home = cache_dir() / key
        # The build may write only here, and the record of its success lies outside.
        self.directory = self._home / "env"
        self._record = self._home / "built.json"

    @contextmanager
    def held(self, cancel: Cancel) -> Iterator[None]:
        """Lock the entry, waiting for any other run that is building it."""
        self._home.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self._home not in _in_use:
            _in_use[self._home] = self._home.with_suffix(".used").open("wb")
            fcntl.flock(_in_use[self._home], fcntl.LOCK_SH)
        self._home.mkdir(mode=0o700, exist_ok=True)
        with (self._home / "lock").open("wb") as lock:
            while not _try_lock(lock):
                cancel.sleep(0.1)
            yield

    def built(self) -> Built | None:
        """Return the result of an earlier build, or None if none has finished."""
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(self._record.read_bytes(), type=Built)
        return None

    def empty(self) -> None:
        """Discard any earlier build, and create the directory for a new one."""
        self._record.unlink(missing_ok=True)
        remove(str(self.directory))
        self.directory.mkdir()
        # The sandbox may be another user; the directory above is ours.
        os.chmod(self.directory, 0o777)

    def finish(self, built: Built) -> None:
        self._record.write_bytes(msgspec.json.encode(built))


def remove_environments() -> int:
    """Remove the environments that no run is using, and return their number."""
    removed = 0
    for marker in cache_dir().glob("*.used"):
        with suppress(OSError), marker.open("wb") as lock:
            if marker.with_suffix("").is_dir() and _try_lock(lock):
                remove(str(marker.with_suffix("")))
                removed += 1
    return removed


def _try_lock(file: BinaryIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
