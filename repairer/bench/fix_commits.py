"""Finds the commits in a local clone that could be bug fixes, without running anything."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from repairer.guard.files import (
    OTHER_TEST,
    POSSIBLE_TEST_DIR,
    PYTHON_TEST,
    SOURCE_CODE,
    TEST_DIR,
    settings_role,
)
from repairer.patch.patch import Patch
from repairer.workspace.git import (
    EXECUTABLE_MODE,
    REGULAR_MODE,
    Commit,
    GitFailed,
    parse_blobs,
    run_git,
)

_MAX_SOURCE_FILES = 5  # A commit that changes more is a feature or a clean-up.
_COMMITS_PER_READ = 40  # Their files are held in memory together.
_FILE_MODES = (REGULAR_MODE, EXECUTABLE_MODE)
_NOT_PRODUCT_DIRS = ("doc", "docs", "example", "examples", "benchmarks")
# In the output of `diff-tree --raw -z`: a commit's id, or one file that the commit changes.
_RAW_RECORD = re.compile(r":(\d+) (\d+) (\w+) (\w+) \w\0([^\0]*)\0|(\w+)\0")


class _Blobs(NamedTuple):
    """The ids of a file's contents on both sides of a commit. None means no regular file."""

    before: str | None
    after: str | None


class _Changes(NamedTuple):
    """The files that one commit changes, by path."""

    commit: str
    source: dict[str, _Blobs]
    tests: dict[str, _Blobs]


@dataclass(frozen=True)
class FixCommit:
    """A commit that edits existing source files. It is compared with its first parent."""

    id: str
    details: Commit
    before: Mapping[str, bytes]  # Only the source files that it changes.
    after: Mapping[str, bytes]
    changes_tests: bool

    @cached_property
    def patch(self) -> Patch:
        """The change to the source files."""
        return Patch.between(self.before, self.after)


def fix_commits(repo: Path, sizes: range, need_tests: bool = True) -> Iterator[FixCommit]:
    """Yield the commits whose number of changed source lines is in `sizes`, the newest first.

    A merge counts as one commit, since a fix and its test often arrive in separate commits of a
    branch. The same change is yielded only once. Raises GitFailed if the history cannot be read.
    """
    candidates = [
        changes
        for changes in _changes(repo, _parent_by_commit(repo))
        if 0 < len(changes.source) <= min(_MAX_SOURCE_FILES, sizes.stop - 1)
        and all(map(all, changes.source.values()))
        and (changes.tests or not need_tests)
    ]
    seen: set[tuple[str, ...]] = set()
    for start in range(0, len(candidates), _COMMITS_PER_READ):
        for fix in _read_commits(repo, candidates[start : start + _COMMITS_PER_READ]):
            texts = tuple(hunk.text for change in fix.patch.changes for hunk in change.hunks)
            if fix.patch.size in sizes and (key := (*fix.patch.paths, *texts)) not in seen:
                seen.add(key)
                yield fix


def read_fix(repo: Path, commit: str) -> tuple[dict[str, bytes | None], dict[str, bytes | None]]:
    """Return the source files and the test files that the commit changes. None is a deletion."""
    query = ("rev-list", "--max-count=1", "--parents", "--end-of-options", commit, "--")
    full_id, *parents = run_git(repo, *query).decode().split()
    changes = next(_changes(repo, {full_id: parents[0]}), None) if parents else None
    if changes is None:
        raise GitFailed(f"{commit} has no parent, or changes nothing")
    contents = _read(repo, (each.after for each in (changes.source | changes.tests).values()))
    return (
        {path: contents.get(blobs.after) for path, blobs in changes.source.items()},
        {path: contents.get(blobs.after) for path, blobs in changes.tests.items()},
    )


def _parent_by_commit(repo: Path) -> dict[str, str]:
    """Return the first parent of every commit, leaving out merges into side branches."""
    main_line = set(run_git(repo, "rev-list", "--first-parent", "HEAD", "--").decode().split())
    lines = run_git(repo, "rev-list", "--parents", "HEAD", "--").decode().splitlines()
    return {
        commit: parents[0]
        for commit, *parents in map(str.split, lines)
        if len(parents) == 1 or (parents and commit in main_line)
    }


def _changes(repo: Path, parent_by_commit: Mapping[str, str]) -> Iterator[_Changes]:
    """Yield the source files and tests that each commit changes. Other files are left out."""
    pairs = "".join(f"{commit} {parent}\n" for commit, parent in parent_by_commit.items())
    options = ("--stdin", "-r", "--raw", "-z", "--no-renames", "--relative")
    output = os.fsdecode(run_git(repo, "diff-tree", *options, stdin=pairs.encode()))
    found: list[_Changes] = []
    for old_mode, new_mode, old, new, path, commit in _RAW_RECORD.findall(output):
        if commit:
            found.append(_Changes(commit, {}, {}))
            continue
        blobs = _Blobs(
            old if old_mode in _FILE_MODES else None, new if new_mode in _FILE_MODES else None
        )
        if _is_test(path):
            found[-1].tests[path] = blobs
        elif _is_source(path):
            found[-1].source[path] = blobs
    yield from found


def _is_test(path: str) -> bool:
    """Return whether the path is a test or a test's data. The guard has the last word."""
    *directories, name = path.split("/")
    return bool(
        PYTHON_TEST.match(name)
        or OTHER_TEST.match(name)
        or name in ("conftest.py", "test.py")
        or any(TEST_DIR.match(each) or POSSIBLE_TEST_DIR.match(each) for each in directories)
    )


def _is_source(path: str) -> bool:
    return (
        SOURCE_CODE.match(path) is not None
        and path.partition("/")[0] not in _NOT_PRODUCT_DIRS
        and settings_role(path, in_package="/" in path) is None
    )


def _read_commits(repo: Path, commits: list[_Changes]) -> Iterator[FixCommit]:
    blobs = [blob for each in commits for pair in each.source.values() for blob in pair]
    contents = _read(repo, [*blobs, *(each.commit for each in commits)])
    for commit, source, tests in commits:
        yield FixCommit(
            commit,
            Commit.parse(contents[commit]),
            {path: contents[pair.before] for path, pair in source.items()},
            {path: contents[pair.after] for path, pair in source.items()},
            changes_tests=bool(tests),
        )


def _read(repo: Path, ids: Iterable[str | None]) -> dict[str | None, bytes]:
    """Return the contents of these git objects, by id."""
    wanted = list(dict.fromkeys(filter(None, ids)))
    output = run_git(repo, "cat-file", "--batch", stdin="\n".join([*wanted, ""]).encode())
    return dict(zip(wanted, parse_blobs(output), strict=True))
