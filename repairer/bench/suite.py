"""Benchmark suites: their files, and their tasks on disk."""

import ast
import hashlib
import re
import shutil
import tarfile
import tempfile
import tomllib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from repairer.batch.environments import cache_dir, environment, pip
from repairer.batch.tasks import json_object, numbered_lines, read_text
from repairer.batch.transfer import archive, extract, is_url, snapshot_at
from repairer.bench.fix_commits import fix_commits, read_fix
from repairer.patch.apply import read_patch
from repairer.patch.patch import Files, Patch, PatchedFiles, PatchError, UnsafePatch
from repairer.patch.paths import check_path
from repairer.patch.render import render
from repairer.python.source import Function, FunctionNode, Source
from repairer.stops import Stop, bad_input
from repairer.text import one_line
from repairer.workspace.git import GitFailed, head_commit

FORMAT = 1
SAVED_SUITE_NAME = "suite.toml"

T = TypeVar("T")
_Name = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][\w.+!-]*\Z")]
_Hash = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
_REMEDY = "see the suite format in docs/bench.md"

_CHANGELOG = re.compile(r"(change|history|news|release)[\w-]*(\.(md|rst|txt))?", re.IGNORECASE)


class BugEdit(Struct, frozen=True, forbid_unknown_fields=True):
    """One replacement of text in a task's reference fix."""

    path: str
    old: str
    new: str


class Revert(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A function to take from the buggy release, and put into the fixed one."""

    file: str
    qualname: str
    buggy_file: str | None = None


class BenchTask(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """One task of a suite. The field names are the suite format."""

    id: Annotated[str, Meta(min_length=1)]
    package: _Name | None = None
    test_args: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()
    held_back: tuple[str, ...] = ()  # Held-out test files, which the search does not see.
    targets: tuple[str, ...] = ()  # The failing tests to fix. By default, all of them.

    # The code is one of: these files, a repository, or a release with some functions reverted.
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
    fix_commit: str | None = None  # In `repo`. Its tests are added to the code at `ref`.

    # Information only.
    subject: str | None = None  # The fix commit's.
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
    """A loaded suite, with the hash of all its tasks."""

    path: Path
    sha256: str
    pinned: bool  # Whether its file asserts the hash.
    tasks: list[BenchTask]


def digest(value: object) -> str:
    """Return the SHA-256 of a value's JSON form."""
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()


def load_suite(path: Path, only: str = "") -> BenchSuite:
    """Load and validate a suite, keeping the tasks whose ids match the pattern `only`."""
    try:
        document = tomllib.loads(re.sub(r"\r+\n?", "\n", read_text(path)))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise bad_input(f"{path} is not a suite, which is TOML ({error}); {_REMEDY}.") from error
    version = document.get("format")
    if isinstance(version, int) and version > FORMAT:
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
    chosen = [_with_absolute_repo(task, path.parent) for task in _select_tasks(tasks, only)]
    return BenchSuite(path, actual, file.sha256 is not None, chosen)


def suite_from_git(
    repo: Path, sizes: range, limit: int, only: str = "", test_args: tuple[str, ...] = ()
) -> BenchSuite:
    """Return a task for each of the newest commits that change both source code and tests.

    `sizes` holds the allowed numbers of changed source lines. No test is run here.
    """
    if head_commit(repo) is None:
        raise bad_input(f"{repo} is not a git clone with a commit; name a local clone.")
    tasks = (
        BenchTask(
            f"{repo.name}-{fix.id[:7]}",
            repo=str(repo),
            ref=fix.details.parents[0],
            fix_commit=fix.id,
            test_args=test_args,
            subject=one_line(fix.details.message.partition("\n")[0], 72),
            changed_lines=fix.patch.size,
        )
        for fix in fix_commits(repo, sizes)
    )
    try:
        found = list(tasks if only else islice(tasks, limit))
    except GitFailed as error:
        raise bad_input(
            f"Cannot read the history of {repo} ({error}); use a full clone."
        ) from error
    if not found:
        raise bad_input(
            f"No commit of {repo} changes both its tests and {sizes.start} to {sizes.stop - 1} "
            "lines of its source; widen --fix-lines, or fetch more history if the clone is shallow."
        )
    chosen = _select_tasks(found, only)[:limit]
    return BenchSuite(repo, digest(chosen), pinned=True, tasks=chosen)


def _manifest(path: Path) -> list[tuple[str, dict[str, Any]]]:
    """Return each task of a JSON Lines manifest, with its location for error messages."""
    described = []
    for number, line in numbered_lines(path):
        where = f"Line {number} of {path.name}"
        try:
            described.append((where, json_object(line)))
        except Stop as stop:
            raise bad_input(f"{where}: {stop.message}") from stop
    return described


def _task(fields: dict[str, Any], where: str, directory: Path) -> BenchTask:
    """Validate a task's fields, and read its reference patch."""
    task = _converted(fields, BenchTask, where)
    if sum(map(bool, (task.files, task.repo, task.reverts))) != 1:
        raise bad_input(f"{where} needs one of files, repo and reverts; {_REMEDY}.")
    if sum(map(bool, (task.edits, task.reference, task.reverts, task.fix_commit))) != 1:
        message = f"{where} needs one of edits, reference, reverts and fix_commit; {_REMEDY}."
        raise bad_input(message)
    if task.fix_commit and (not task.repo or not task.ref or is_url(task.repo)):
        raise bad_input(f"{where} has fix_commit, which needs a local repo and a ref; {_REMEDY}.")
    release_fields = [
        name for name in BenchTask.__struct_fields__ if name.startswith(("fixed_", "buggy_"))
    ]
    missing = [name for name in ("package", *release_fields) if not getattr(task, name)]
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


def _select_tasks(tasks: list[BenchTask], only: str) -> list[BenchTask]:
    try:
        chosen = [task for task in tasks if re.search(only, task.id)]
    except re.error as error:
        raise bad_input(f"--only {only} is no regular expression ({error}); correct it.") from error
    if not chosen:
        raise bad_input(f"No task's id matches {only!r}; add a task, or change --only.")
    return chosen


def _with_absolute_repo(task: BenchTask, directory: Path) -> BenchTask:
    if not task.repo or is_url(task.repo):
        return task
    return replace(task, repo=str((directory / Path(task.repo).expanduser()).resolve()))


@contextmanager
def _atomic_directory(destination: Path) -> Iterator[Path]:
    """Yield a path to fill, which is renamed to the destination only on success."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination.parent, prefix=".partial-") as scratch:
        yield Path(scratch, "content")
        if not destination.exists():  # Another process may have been quicker.
            Path(scratch, "content").rename(destination)


def _write_reverted_release(task: BenchTask, tree: Path) -> dict[str, bytes]:
    """Write the fixed release with its buggy functions restored, and return the fixed files.

    Changelogs are emptied, since they could reveal the fix.
    """
    fixed, buggy = _release(task, "fixed"), _release(task, "buggy")
    shutil.copytree(fixed, tree, symlinks=True, ignore=shutil.ignore_patterns("*.pyc"))
    for revert in task.reverts:
        _revert_function(
            tree / revert.file, buggy / (revert.buggy_file or revert.file), revert.qualname
        )
    for file in tree.rglob("*"):
        if file.is_file() and _CHANGELOG.fullmatch(file.name):
            file.write_bytes(b"")
    return {revert.file: (fixed / revert.file).read_bytes() for revert in task.reverts}


def _release(task: BenchTask, side: str) -> Path:
    """Return the unpacked "fixed" or "buggy" release, downloading it if it is not cached."""
    name, version, sha256 = (getattr(task, f"{side}_{k}") for k in ("sdist", "version", "sha256"))
    directory = cache_dir() / "releases" / f"{sha256[:16]}-{name}"
    if directory.exists():
        return Path(directory)
    with _atomic_directory(directory) as tree:
        # With a hash, pip checks the archive before it runs its build backend for the metadata.
        wanted, downloads = tree.parent / "wanted.txt", tree.parent / "downloads"
        wanted.write_text(f"{task.package}=={version} --hash=sha256:{sha256}\n")
        options = ("--no-deps", "--no-binary", str(task.package), "--dest", downloads)
        pip(environment(()), f"download {name}", "download", *options, "-r", wanted)
        archive = next(downloads.iterdir())
        if hashlib.sha256(archive.read_bytes()).hexdigest() != sha256:
            raise bad_input(f"{name} does not have the suite's hash; check pip's index.")
        if not hasattr(tarfile, "data_filter"):
            raise bad_input("Unpacking a release safely needs Python 3.11.4; upgrade Python.")
        with tarfile.open(archive) as tar:
            tar.extractall(downloads, filter="data")
        next(path for path in downloads.iterdir() if path.is_dir()).rename(tree)
    return Path(directory)


def _function(source: Source, qualname: str) -> Function:
    found = [function for function in source.functions if function.qualname == qualname]
    if len(found) != 1:
        raise bad_input(f"A release has {len(found)} functions named {qualname}; check `reverts`.")
    return found[0]


def _revert_function(file: Path, older_file: Path, qualname: str) -> None:
    """Replace a function in `file` with its version in `older_file`, adjusting the indentation."""
    newer, older = Source(file.read_bytes()), Source(older_file.read_bytes())
    new, old = _function(newer, qualname), _function(older, qualname)
    margin = newer.lines[new.node.lineno - 1][: new.node.col_offset]
    strings = [n for n in ast.walk(old.node) if isinstance(n, ast.Constant | ast.JoinedStr)]
    within_string = {n for s in strings for n in range(s.lineno + 1, (s.end_lineno or 0) + 1)}
    lines = []
    for number in range(old.first_line, old.last_line + 1):
        line = older.lines[number - 1].rstrip("\r\n")
        if line.strip() and number not in within_string and not line[: old.node.col_offset].strip():
            line = margin + line[old.node.col_offset :]
        lines.append(line + newer.newline)
    text = "".join([*newer.lines[: new.first_line - 1], *lines, *newer.lines[new.last_line :]])
    file.write_bytes(newer.encode(text))


class _DirectoryFiles(Mapping[str, bytes]):
    def __init__(self, root: Path) -> None:
        self._root = root

    def __getitem__(self, path: str) -> bytes:
        if not (self._root / path).is_file():
            raise KeyError(path)
        return (self._root / path).read_bytes()

    def __iter__(self) -> Iterator[str]:
        files = (path for path in self._root.rglob("*") if path.is_file())
        return (file.relative_to(self._root).as_posix() for file in files)

    def __len__(self) -> int:
        return sum(1 for _ in self)


@dataclass(frozen=True)
class Case:
    """A task on disk: the code that a search sees, and the files that only scoring uses."""

    task: BenchTask
    directory: Path

    @property
    def tree(self) -> Path:
        """The code without the held-out tests, and without a history that could reveal the fix."""
        return self.directory / "tree"

    @property
    def full_tree(self) -> Path:
        """The code with the held-out tests."""
        return self.directory / "full"

    @property
    def files(self) -> Files:
        return _DirectoryFiles(self.tree)

    @property
    def reference_file(self) -> Path:
        return self.directory / "reference.patch"

    @cached_property
    def reference(self) -> Patch:
        return read_patch(self.reference_file.read_bytes(), self.files)

    def equals_reference(self, patch: Patch) -> bool:
        """Return whether the patch gives the same code as the reference fix.

        Layout, comments, docstrings and functions' annotations are ignored.
        """
        ours, theirs = PatchedFiles(self.files, patch), PatchedFiles(self.files, self.reference)
        paths = {*patch.paths, *self.reference.paths}
        return all(
            comparable_form(path, ours.get(path)) == comparable_form(path, theirs.get(path))
            for path in paths
        )


def prepare(task: BenchTask) -> Case:
    """Build the task on disk, or find it in the cache."""
    with tempfile.TemporaryDirectory(prefix="repairer-task-") as scratch:
        unpinned = task.repo and not task.ref and not is_url(task.repo)
        snapshot = snapshot_at(task.repo, None, Path(scratch)) if task.repo and unpinned else None
        key = digest((task, snapshot.digest if snapshot else None))[:16]
        name = re.sub(r"[^A-Za-z0-9.-]+", "_", task.id)[:80]
        case = Case(task, cache_dir() / "tasks" / f"{name}-{key}")
        if not case.directory.exists():
            try:
                with _atomic_directory(case.directory) as directory:
                    draft = Case(task, directory)
                    if task.repo:
                        snapshot = snapshot or snapshot_at(task.repo, task.ref, Path(scratch))
                        extract(archive(snapshot), draft.tree)
                    _build(draft)
            except (OSError, GitFailed, PatchError, tarfile.TarError) as error:
                cause = str(error).rstrip(".")
                raise bad_input(f"It cannot be built ({cause}); check the task.") from error
    return case


def _build(case: Case) -> None:
    """Write the task's files and reference patch, and remove the held-out tests from its tree."""
    task = case.task
    for path, text in task.files.items():
        (case.tree / path).parent.mkdir(parents=True, exist_ok=True)
        (case.tree / path).write_bytes(text.encode())
    if task.reference:
        reference = read_patch(task.reference.encode(), case.files)
    elif task.fix_commit:
        source, tests = read_fix(Path(str(task.repo)), task.fix_commit)
        _write_tests(tests, case.tree)
        reference = Patch.between(case.files, source)
    else:
        fixed = (
            _write_reverted_release(task, case.tree) if task.reverts else _edited(task, case.files)
        )
        reference = Patch.between(case.files, fixed)
    case.reference_file.write_bytes(render(reference, case.files))
    if task.held_back:
        shutil.copytree(case.tree, case.full_tree, symlinks=True)
    for path in task.held_back:
        if not (case.tree / path).parent.resolve().is_relative_to(case.tree.resolve()):
            raise bad_input(f"held_back names {path}, which is behind a link; name the real file.")
        (case.tree / path).unlink()


def _write_tests(contents: Mapping[str, bytes | None], tree: Path) -> None:
    """Write a commit's test files into the tree. None deletes a file."""
    for path, data in contents.items():
        check_path(path)
        file = tree / path
        if not file.parent.resolve().is_relative_to(tree.resolve()):
            raise bad_input(f"Its test file {path} is behind a link that leaves the project.")
        file.unlink(missing_ok=True)  # It may be a link.
        if data is not None:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(data)


def save_suite(cases: Sequence[Case], directory: Path) -> None:
    """Write the tasks as a suite that needs no clone: a directory and a patch for each."""
    tasks = []
    for case in cases:
        name = case.task.id
        shutil.copytree(case.tree, directory / name, symlinks=True)
        shutil.copyfile(case.reference_file, directory / f"{name}.patch")
        task = replace(case.task, repo=name, ref=None, fix_commit=None, reference=f"{name}.patch")
        tasks.append(task)
    (directory / "tasks.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(tasks))
    header = f'format = {FORMAT}\ncount = {len(tasks)}\nmanifest = "tasks.jsonl"\n'
    (directory / SAVED_SUITE_NAME).write_text(header, encoding="utf-8")


def _edited(task: BenchTask, files: Files) -> dict[str, bytes]:
    """Return the contents of the files that the task's `edits` change."""
    changed: dict[str, bytes] = {}
    for edit in task.edits:
        data, old = changed.get(edit.path, files.get(edit.path, b"")), edit.old.encode()
        if data.count(old) != 1:
            raise bad_input(f"{edit.path} holds {edit.old!r} {data.count(old)} times; make it one.")
        changed[edit.path] = data.replace(old, edit.new.encode())
    return changed


def comparable_form(path: str, data: bytes | None) -> object:
    """Return a Python file's AST without docstrings and annotations, or another file's bytes."""
    tree = Source(data).tree if data and path.endswith(".py") else None
    if tree is None:
        return data
    for node in ast.walk(tree):
        if isinstance(node, FunctionNode | ast.ClassDef | ast.Module):
            node.body = node.body if ast.get_docstring(node) is None else node.body[1:]
        if isinstance(node, FunctionNode):
            node.returns = None
        elif isinstance(node, ast.arg):
            node.annotation = None
    return ast.dump(tree)
