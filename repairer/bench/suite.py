"""A suite's file: its tasks, and the count and hash that it asserts of them."""

import hashlib
import re
import tomllib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from repairer.batch.sources import is_url
from repairer.batch.tasks import json_object, numbered_lines, read_text
from repairer.patch.errors import UnsafePatch
from repairer.patch.paths import check_path
from repairer.stops import Stop, bad_input

FORMAT = 1

T = TypeVar("T")
_Name = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][\w.+!-]*\Z")]
_Hash = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
_REMEDY = "see the suite format in docs/bench.md"


class BugEdit(Struct, frozen=True, forbid_unknown_fields=True):
    path: str
    old: str
    new: str


class Revert(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    file: str
    qualname: str
    buggy_file: str | None = None


class BenchTask(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    id: Annotated[str, Meta(min_length=1)]
    package: _Name | None = None
    test_args: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()
    held_back: tuple[str, ...] = ()

    # The code is one of: these files, a repository, or a release with functions put back.
    files: dict[str, str] = {}
    repo: str | None = None
    ref: str | None = None
    reverts: tuple[Revert, ...] = ()
    fixed_version: _Name | None = None
    fixed_sdist: _Name | None = None
    fixed_sha256: _Hash | None = None
    buggy_version: _Name | None = None
    buggy_sdist: _Name | None = None
    buggy_sha256: _Hash | None = None

    # The reference fix, unless it is the release's.
    edits: tuple[BugEdit, ...] = ()
    reference: str | None = None  # A patch file's name; once loaded, its text.

    # For the reader.
    kind: str | None = None
    fail_to_pass: tuple[str, ...] = ()
    suite_seconds: float | None = None
    changed_lines: int | None = None


class _SuiteFile(Struct, forbid_unknown_fields=True):
    format: int
    count: int
    sha256: str | None = None
    manifest: str | None = None
    tasks: list[dict[str, Any]] = []


@dataclass(frozen=True)
class BenchSuite:
    path: Path
    sha256: str
    pinned: bool  # Whether its file asserts the hash.
    tasks: list[BenchTask]


def digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()


def load_suite(path: Path, only: str = "") -> BenchSuite:
    """`only` is a pattern for the ids to keep."""
    try:
        document = tomllib.loads(re.sub(r"\r+\n?", "\n", read_text(path)))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise bad_input(f"{path} is not a suite, which is TOML ({error}); {_REMEDY}.") from error
    if isinstance(number := document.get("format"), int) and number > FORMAT:
        raise bad_input(f"{path} is for a later release; upgrade repairer.")
    file = _converted(document, _SuiteFile, path.name)
    described = [(f"Task {n} of {path.name}", fields) for n, fields in enumerate(file.tasks, 1)]
    if file.manifest:
        described += _manifest(path.parent / file.manifest)
    tasks = [_task(fields, where, path.parent) for where, fields in described]

    if repeated := [name for name, times in Counter(t.id for t in tasks).items() if times > 1]:
        raise bad_input(f"{path.name} has two tasks named {repeated[0]}; give each its own id.")
    if len(tasks) != file.count:
        raise bad_input(
            f"{path.name} has count = {file.count} but holds {len(tasks)}; restore the tasks, "
            "or correct the count."
        )
    if file.sha256 not in (None, actual := digest(tasks)):
        raise bad_input(
            f'The tasks of {path.name} have changed; if that was meant, set sha256 = "{actual}".'
        )
    chosen = [_placed(task, path.parent) for task in _matching(tasks, only)]
    return BenchSuite(path, actual, file.sha256 is not None, chosen)


def _manifest(path: Path) -> list[tuple[str, dict[str, Any]]]:
    described = []
    for number, line in numbered_lines(path):
        where = f"Line {number} of {path.name}"
        try:
            described.append((where, json_object(line)))
        except Stop as stop:
            raise bad_input(f"{where}: {stop.message}") from stop
    return described


def _task(fields: dict[str, Any], where: str, directory: Path) -> BenchTask:
    task = _converted(fields, BenchTask, where)
    if sum(map(bool, (task.files, task.repo, task.reverts))) != 1:
        raise bad_input(f"{where} needs one of files, repo and reverts; {_REMEDY}.")
    if sum(map(bool, (task.edits, task.reference, task.reverts))) != 1:
        raise bad_input(f"{where} needs one of edits, reference and reverts; {_REMEDY}.")
    facts = [name for name in BenchTask.__struct_fields__ if name.startswith(("fixed_", "buggy_"))]
    missing = [name for name in ("package", *facts) if not getattr(task, name)]
    if task.reverts and missing:
        raise bad_input(f"{where} has reverts but no {missing[0]}; {_REMEDY}.")
    reverted = (name for r in task.reverts for name in (r.file, r.buggy_file or r.file))
    try:
        for name in (*task.files, *task.held_back, *(e.path for e in task.edits), *reverted):
            check_path(name)
    except UnsafePatch as error:
        raise bad_input(f"{where}: {error}") from error
    return (
        replace(task, reference=read_text(directory / task.reference)) if task.reference else task
    )


def _converted(fields: dict[str, Any], kind: type[T], where: str) -> T:
    try:
        return msgspec.convert(fields, kind)
    except msgspec.ValidationError as error:
        raise bad_input(f"{where}: {error}; {_REMEDY}.") from error


def _matching(tasks: list[BenchTask], only: str) -> list[BenchTask]:
    try:
        chosen = [task for task in tasks if re.search(only, task.id)]
    except re.error as error:
        raise bad_input(f"--only {only} is no regular expression ({error}); correct it.") from error
    if not chosen:
        raise bad_input(f"No task's id matches {only!r}; add a task, or change --only.")
    return chosen


def _placed(task: BenchTask, directory: Path) -> BenchTask:
    if not task.repo or is_url(task.repo):
        return task
    return replace(task, repo=str((directory / Path(task.repo).expanduser()).resolve()))
