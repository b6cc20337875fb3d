"""What every sandbox back end provides, and the helpers that they share."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, Self

from repairer_sandboxes.guest.requests import SandboxLayout as SandboxLayout

MB = 1 << 20

NOBODY = 65534
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"

_TMP = Path("/tmp")
_SHARED_MEMORY = Path("/dev/shm")
_TEMPORARY_NAME = "repairer-tmp"


class SandboxUnavailable(Exception):
    """This kind of sandbox cannot be used here. The message says why."""

    def __init__(self, problem: str, remedy: str | None = None) -> None:
        super().__init__(problem)
        self.remedy = remedy  # What the user can do about it, as a clause: "start Docker".


class EnvironmentBroken(Exception):
    """The interpreter or the image is unusable. The message says why, and what to do."""


class SandboxDied(Exception):
    """The in-sandbox runner exited, stopped answering or sent an invalid message."""


@dataclass(frozen=True)
class Limits:
    """The resource limits of one sandbox."""

    memory_bytes: int = 4096 * MB
    disk_bytes: int = 1024 * MB  # For the tree beyond the snapshot, and again for TMPDIR.
    processes: int = 512  # Threads count.


@dataclass(frozen=True)
class Access:
    """What a sandbox may reach outside itself. By default, nothing."""

    network: str | None = None  # "host", or a Docker network's name.
    variables: Mapping[str, str] = field(default_factory=dict)
    mounts: tuple[Path, ...] = ()  # Read-only, each at its own path.
    home_links: Mapping[str, str] = field(
        default_factory=dict
    )  # From the sandbox's home directory.
    # Only for building an environment.
    writable: Path | None = None
    keeps_changes: bool = False

    def layout_fields(self) -> dict[str, Any]:
        """Return the fields of `SandboxLayout` that follow from this access."""
        programs = [str(mount / "bin") for mount in self.mounts if (mount / "bin").is_dir()]
        home = Path.home()
        # Tools look for `~/.cargo` and the like in the home directory, and the sandbox has its own.
        links = {str(m.relative_to(home)): str(m) for m in self.mounts if home in m.parents}
        return {
            "passed": self.variables,
            "programs": tuple(programs),
            "home_links": {**self.home_links, **links},
        }


NO_ACCESS = Access()


class Channel(Protocol):
    """The standard input and output of a sandbox's first process."""

    layout: SandboxLayout

    def send(self, data: bytes) -> None:
        """Write the data. Raises OSError once the other end is gone."""

    def receive(self, seconds: float) -> bytes:
        """Return some bytes, or none at the end of the stream. Raises TimeoutError."""

    def error_output(self) -> str:
        """Return the end of the process's standard error."""

    def close(self) -> None:
        """End the sandbox and all that runs in it. Safe to repeat, from any thread."""


class Sandbox(Protocol):
    """A back end that starts isolated Python processes."""

    @property
    def name(self) -> str: ...

    @property
    def environment(self) -> str:
        """The interpreter or the image, as shown to the user."""

    @property
    def fingerprint(self) -> str:
        """A value that changes when the environment does."""

    def start(self, python_arguments: Sequence[str], tree_bytes: int) -> Channel:
        """Start the environment's Python in a new sandbox with room for the snapshot."""


def guest_variables(temporary: str) -> dict[str, str]:
    """Return the tests' variables. Of the host's, they get only those that the user passes."""
    return {
        "HOME": home_in(temporary),
        "TMPDIR": temporary,
        "USER": "repairer",
        "LOGNAME": "repairer",
        "LANG": "C.UTF-8",
    }


def home_in(temporary: str) -> str:
    return f"{temporary}/.home"


def soft_limits(limits: Limits) -> dict[str, int]:
    # Just under the hard limit, so that a runaway gets a MemoryError with a traceback.
    return {
        "RLIMIT_DATA": limits.memory_bytes * 7 // 8,
        "RLIMIT_FSIZE": limits.disk_bytes,
        "RLIMIT_CORE": 0,
    }


def unprivileged_ids() -> tuple[int, int]:
    """Return the user's own ids, which can read their environment, or nobody's for root."""
    return (os.getuid(), os.getgid() or NOBODY) if os.getuid() else (NOBODY, NOBODY)


def check_readable(mounts: Iterable[Path]) -> None:
    """Raise EnvironmentBroken if only root can read a mount, since tests never run as root."""
    if os.getuid() != 0:
        return
    for path in mounts:
        if path.is_dir() and path.stat().st_mode & 0o005 != 0o005:
            raise EnvironmentBroken(
                f"Tests do not run as root, and only root can read {path}; "
                f"run `chmod -R o+rX {path}`, or name another."
            )


def etc_files(uid: int, gid: int, home: str) -> dict[str, str]:
    """Return the files in /etc that name the tests' user and host."""
    return {
        "/etc/passwd": f"root:x:0:0::/root:/bin/sh\nrepairer:x:{uid}:{gid}::{home}:/bin/sh\n",
        "/etc/group": f"root:x:0:\nrepairer:x:{gid}:\n",
        "/etc/hosts": "127.0.0.1 localhost repairer\n::1 localhost\n",
    }


@dataclass(frozen=True)
class Storage:
    """One tmpfs holds the project, its `.git` and the temporary files, as a user's disk does.

    A file cannot be renamed from one mount to another, and temporary files must not be inside the
    project. So the tmpfs is mounted above the project, wherever that hides nothing.
    """

    root: Path  # The project's directory.
    volume: Path  # Where that tmpfs is mounted: `root`, or a directory above it.
    mounts: Collection[Path]  # Of the host's files.

    @classmethod
    def plan(cls, root: str, mounts: Collection[Path], has_files: Callable[[Path], bool]) -> Self:
        """Choose the mount point. `has_files` says if the sandbox's root has any in a directory."""
        project = Path(root)
        for above in reversed(project.parents[:-1]):
            is_mounted = any(above.is_relative_to(mount) for mount in mounts)
            if not is_mounted and (above == _TMP or not has_files(above)):
                return cls(project, above, mounts)
        return cls(project, project, mounts)

    @classmethod
    def on_host(cls, root: str, mounts: Collection[Path], links: Collection[Path]) -> Self:
        """Plan for a sandbox that has only the host's mounts, some links and a few /etc files."""
        files = [*links, Path("/etc/passwd")]
        return cls.plan(root, mounts, lambda above: any(f.is_relative_to(above) for f in files))

    @property
    def temporary(self) -> str:
        """The directory for TMPDIR. The home directory is in it."""
        is_apart = self.volume not in (self.root, _TMP)
        return str(self.volume / _TEMPORARY_NAME if is_apart else _TMP)

    @property
    def scratch(self) -> tuple[str, ...]:
        """The writable places outside the project. The first holds `temporary`."""
        places = [place for place in (self.volume, _TMP, _SHARED_MEMORY) if place != self.root]
        return tuple(map(str, dict.fromkeys(places)))

    def tmpfs_sizes(self, limits: Limits, tree_bytes: int) -> dict[Path, int]:
        """Return the size in bytes of each tmpfs but /dev/shm, by mount point."""
        return {_TMP: limits.disk_bytes, self.volume: 2 * limits.disk_bytes + tree_bytes}

    def shared_directories(self) -> list[Path]:
        """Return the directories that lead both to a mount point and to the project's files.

        The engine creates them for root alone, so they have to be made writable. The deepest is
        first.
        """
        return sorted(
            {
                above
                for mount in self.mounts
                for above in mount.parents
                if self.volume in above.parents
                and (above.is_relative_to(self.root) or above in self.root.parents)
                and not any(above.is_relative_to(m) for m in self._mounts_in_volume())
            },
            reverse=True,
        )

    def _mounts_in_volume(self) -> list[Path]:
        return [mount for mount in self.mounts if self.volume in mount.parents]
