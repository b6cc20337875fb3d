"""A change that is verified where it is: the working tree, or a range of commits."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from repairer.patch.patch import Patch
from repairer.stops import bad_input
from repairer.text import one_line, some_of
from repairer.workspace.committed import CommittedFiles
from repairer.workspace.git import COMMIT, GitFailed, ScratchRepository, read_value
from repairer.workspace.snapshot import (
    CHANGED_NAME,
    FETCHED_NAME,
    Snapshot,
    copy_snapshot,
    load_snapshot,
    save_snapshot,
)

# No name of a commit has a dot beside a slash, so `../fix.patch` is not a range.
_RANGE = re.compile(r"(?P<base>\S*?)(?<![./])\.\.\.?(?![./])(?P<head>\S*)")


@dataclass(frozen=True)
class WorkingTree:
    """The files as they are now, with those that are staged or untracked.

    `start` is the directory of an earlier snapshot to compare them with, in place of a commit.
    """

    start: Path | None = None


@dataclass(frozen=True)
class CommitRange:
    """The commits that `head` has and `base` lacks."""

    base: str
    head: str

    @classmethod
    def parse(cls, text: str) -> "CommitRange | None":
        """Return the range that git would read in the text, or None if it is not one."""
        found = _RANGE.fullmatch(text)
        if found is None or not (found["base"] or found["head"]):
            return None
        return cls(found["base"] or "HEAD", found["head"] or "HEAD")


@dataclass(frozen=True)
class Change:
    """A project's files before and after a change."""

    before: Snapshot
    after: Snapshot
    label: str = ""  # As in "the working tree against HEAD".
    warnings: tuple[str, ...] = ()

    @cached_property
    def patch(self) -> Patch:
        """The change to the contents of regular files."""
        differing = self.before.manifest.files.items() ^ self.after.manifest.files.items()
        return Patch.between(self.before, {path: self.after.get(path) for path, _ in differing})

    @cached_property
    def special_paths(self) -> frozenset[str]:
        """The symbolic links that change, and the files that become or stop being executable."""
        links = {path for path, _ in self.before.links.items() ^ self.after.links.items()}
        return frozenset(links | (self.before.executables ^ self.after.executables))

    @property
    def paths(self) -> list[str]:
        return sorted({*self.patch.paths, *self.special_paths})


def store_change(given: WorkingTree | CommitRange, current: Snapshot, since: str | None) -> Change:
    """Store both sides in the run that `current` was taken for, and return them. Raises Stop."""
    if isinstance(given, CommitRange):
        change = _between_commits(given, current)
    elif given.start:
        before = copy_snapshot(load_snapshot(given.start), current.run_dir)
        change = Change(before, current, "the working tree against its earlier state")
    else:
        change = _since_commit(since or current.manifest.since or "HEAD", current)
    save_snapshot(change.after.manifest, current.run_dir, CHANGED_NAME)
    return change


def load_change(run_dir: Path) -> Change:
    """Load the change that a run stored. Raises Stop."""
    return Change(load_snapshot(run_dir), load_snapshot(run_dir, CHANGED_NAME))


def _since_commit(name: str, current: Snapshot) -> Change:
    with _repository(current) as repository:
        assert current.commit
        base, warnings = _common_ancestor(repository, _commit(name, current), current.commit)
        before = CommittedFiles(repository, base, current).as_checked_out()
    return Change(before, current, f"the working tree against {_named(name, base)}", warnings)


def _between_commits(commits: CommitRange, current: Snapshot) -> Change:
    with _repository(current) as repository:
        head = _commit(commits.head, current)
        base, warnings = _common_ancestor(repository, _commit(commits.base, current), head)
        new, old = (CommittedFiles(repository, commit, current) for commit in (head, base))
        after, before = new.as_checked_out(), old.as_checked_out()  # The last is the run's own.
    if moved := sorted({path for path, _ in new.submodules.items() ^ old.submodules.items()}):
        warnings += (
            f"The change to the submodule {some_of(moved)} is not tested: "
            "both commits are run with the one that is checked out.",
        )
    label = f"{_named(commits.head, head)} against {_named(commits.base, base)}"
    return Change(before, after, label, warnings)


@contextmanager
def _repository(current: Snapshot) -> Iterator[ScratchRepository]:
    """Yield a repository with the checkout's commits, and any that were fetched for the run."""
    if current.commit is None:
        raise bad_input(
            f"{current.root} has no git commit to compare with; commit first, or name a patch file."
        )
    try:
        with tempfile.TemporaryDirectory(prefix="repairer-") as directory:
            repository = ScratchRepository(Path(directory, "git"), current.root)
            if (fetched := current.run_dir / FETCHED_NAME).is_dir():
                repository.borrow_objects(fetched)
            yield repository
    except GitFailed as error:
        raise bad_input(
            f"git cannot read the commits ({one_line(str(error), 200)}); fetch them in full."
        ) from error


def _commit(name: str, current: Snapshot) -> str:
    if name == current.manifest.since:
        return name  # It may only have been fetched for this run.
    verify = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
    if name.isprintable() and (found := read_value(current.root, *verify)):
        return found
    raise bad_input(
        f"{name} is no commit in {current.root}; check the name, and fetch more history if the "
        "clone is shallow."
    )


def _common_ancestor(
    repository: ScratchRepository, base: str, head: str
) -> tuple[str, tuple[str, ...]]:
    """Return where `head` left `base`, so that later work on `base` does not look undone."""
    if ancestor := repository.ask("merge-base", base, head):
        return ancestor, ()
    if base in repository.commit(head).parents:  # A shallow clone hides even this from git.
        return base, ()
    warning = (
        f"{base[:7]} and {head[:7]} have no common ancestor in this clone, so they are compared "
        "as they are; fetch more history if it is shallow."
    )
    return base, (warning,)


def _named(name: str, commit: str) -> str:
    is_id = commit.startswith(name) or COMMIT.match(name)
    return commit[:7] if is_id else f"{name} ({commit[:7]})"
