"""Finds the dependencies whose versions a recent change updated."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from repairer.text import one_line
from repairer.workspace.history import RecentChange
from repairer_sandboxes.manifests import dependency_versions, is_manifest

MOST_BUMPS = 40  # To look up and to show.


@dataclass(frozen=True)
class Bump:
    """One dependency whose version changed."""

    name: str
    old: str  # A version or a specifier.
    new: str
    paths: tuple[str, ...]  # The manifests that changed.
    label: str  # Of the latest change.


@dataclass(frozen=True)
class Update:
    """The recent dependency updates. A patch must adapt the code to them, and not undo them."""

    bumps: Sequence[Bump] = ()
    installed: dict[str, str] = field(default_factory=dict)  # Python packages' versions.
    upgrades: str = ""  # For a prompt: the packages that the tests fail on, and their changelogs.

    @property
    def frozen(self) -> dict[str, str]:
        """The manifests that a patch may not change, each with the reason."""
        reason = "updates {}, and undoing that is never the fix; change the code to suit it"
        return {path: reason.format(bump.name) for bump in self.bumps for path in bump.paths}

    def for_model(self) -> str:
        """Return a description of the updates, for a prompt."""
        lines = []
        for bump in self.bumps[:MOST_BUMPS]:
            versions = f"{one_line(bump.old)} -> {one_line(bump.new)}"
            line = f"{one_line(bump.name)}: {versions}, by {bump.label}"
            if bump.name in self.installed:
                line += f"; {self.installed[bump.name]} is installed"
            lines.append(line)
        return "\n".join([*lines, self.upgrades]).strip()


def find_bumps(changes: Iterable[RecentChange]) -> list[Bump]:
    """Return the dependencies that these changes, given newest first, moved to another version.

    A lock file's exact versions take precedence over a manifest's ranges.
    """
    bumps: dict[str, Bump] = {}
    for change in changes:
        paths = sorted(filter(is_manifest, change.after), key=lambda path: "lock" not in path)
        seen = set()
        for path in paths:
            before = dependency_versions(path, change.before[path] or b"")
            after = dependency_versions(path, change.after[path] or b"")
            for name in before.keys() & after.keys():
                if before[name] != after[name]:
                    last = bumps.get(name) or Bump(name, "", after[name], (), change.label)
                    old = last.old if name in seen else before[name]
                    bumps[name] = Bump(name, old, last.new, (*last.paths, path), last.label)
                    seen.add(name)
    return sorted(bumps.values(), key=lambda bump: bump.name)
