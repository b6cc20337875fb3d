"""Finds the dependencies whose versions a recent change updated."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from repairer.text import one_line
from repairer.workspace.history import RecentChange
from repairer_sandboxes.manifests import dependency_versions, is_manifest

MOST_BUMPS = 40  # To look up and to show.


@dataclass(frozen=True)
class Bump:
    name: str
    old: str  # A version or a specifier.
    new: str
    paths: tuple[str, ...]
    label: str  # Of the change.


@dataclass(frozen=True)
class Update:
    bumps: Sequence[Bump] = ()
    installed: dict[str, str] = field(default_factory=dict)  # The Python packages among them.

    @property
    def frozen(self) -> dict[str, str]:
        reason = "updates {}, and undoing that is never the fix; change the code to suit it"
        return {path: reason.format(bump.name) for bump in self.bumps for path in bump.paths}

    def for_model(self) -> str:
        lines = [
            f"{one_line(bump.name)}: {one_line(bump.old)} -> {one_line(bump.new)}, by {bump.label}"
            + (f"; {self.installed[bump.name]} is installed" if bump.name in self.installed else "")
            for bump in self.bumps[:MOST_BUMPS]
        ]
        return "\n".join(lines)


def find_bumps(changes: Iterable[RecentChange]) -> list[Bump]:
    """`changes` come newest first. A lock's exact versions win over a manifest's ranges."""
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
