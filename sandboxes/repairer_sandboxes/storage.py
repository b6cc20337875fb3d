"""Where the writable file systems of a Docker or bubblewrap sandbox are mounted."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from repairer_sandboxes.protocol import Limits

_TMP = Path("/tmp")
_SHARED_MEMORY = Path("/dev/shm")
_TEMPORARY_NAME = "repairer-tmp"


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
