"""What every kind of sandbox provides: a process, some limits, and a pipe."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

MB = 1 << 20


class SandboxUnavailable(Exception):
    """This kind of sandbox cannot be had here. The message says why, and what to do."""


class EnvironmentBroken(Exception):
    """The interpreter or the image is of no use. The message says why, and what to do."""


class SandboxDied(Exception):
    """The guest went away, fell silent or talked nonsense."""


@dataclass(frozen=True)
class Limits:
    memory_bytes: int = 4096 * MB
    disk_bytes: int = 1024 * MB  # For the tree, on top of the snapshot, and again for /tmp.
    processes: int = 512  # Threads count.


@dataclass(frozen=True)
class Layout:
    """How things are inside one sandbox."""

    root: str  # Where the snapshot goes.
    env: Mapping[str, str]
    scratch: tuple[str, ...] = ("/tmp", "/dev/shm")  # Emptied after each job.
    mounts: tuple[str, ...] = ()  # Read-only places, which may lie within the two above.
    rlimits: Mapping[str, int] = field(default_factory=dict)
    user: int | None = None  # Whom the guest must become, if it starts as root.
    remove_at_exit: str | None = None


class Channel(Protocol):
    """The standard input and output of a sandbox's first process."""

    layout: Layout

    def send(self, data: bytes) -> None:
        """Raises OSError once the other end is gone."""

    def receive(self, seconds: float) -> bytes:
        """Some bytes, or none at the end of the stream. Raises TimeoutError."""

    def complaints(self) -> str:
        """The end of its standard error."""

    def close(self) -> None:
        """Ends the sandbox and all that runs in it. Safe to repeat, from any thread."""


class Sandbox(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def environment(self) -> str:
        """The interpreter or the image, for people."""

    @property
    def fingerprint(self) -> str:
        """Changes when the environment does."""

    def start(self, python_arguments: Sequence[str], tree_bytes: int) -> Channel:
        """Starts the environment's Python in a new sandbox with room for the snapshot."""


def guest_variables(scratch: str = "/tmp") -> dict[str, str]:
    """The whole environment of the tests: nothing comes from the host's."""
    return {
        "HOME": f"{scratch}/.home",
        "TMPDIR": scratch,
        "USER": "repairer",
        "LOGNAME": "repairer",
        "LANG": "C.UTF-8",
    }


def soft_limits(limits: Limits) -> dict[str, int]:
    # Just under the hard limit, so that a runaway gets a MemoryError with a traceback.
    return {
        "RLIMIT_DATA": limits.memory_bytes * 7 // 8,
        "RLIMIT_FSIZE": limits.disk_bytes,
        "RLIMIT_CORE": 0,
    }
