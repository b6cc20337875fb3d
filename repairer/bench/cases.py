"""A task on disk: the code that a search sees, and apart from it what only the scoring may."""

import ast
import re
import shutil
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from repairer.batch.environments import cache_dir
from repairer.batch.sources import archive, extract, is_url, snapshot_at
from repairer.bench.releases import whole, write_bug
from repairer.bench.suite import BenchTask, digest
from repairer.patch.errors import PatchError
from repairer.patch.model import Files, Patch, PatchedFiles
from repairer.patch.read import read_patch
from repairer.patch.render import render
from repairer.python.source import FunctionNode, Source
from repairer.stops import bad_input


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
    task: BenchTask
    directory: Path

    @property
    def tree(self) -> Path:
        """Without the held-back tests, and without a history that could tell the fix."""
        return self.directory / "tree"

    @property
    def full_tree(self) -> Path:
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
        """In every file, but for layout, comments, docstrings and functions' annotations."""
        ours, theirs = PatchedFiles(self.files, patch), PatchedFiles(self.files, self.reference)
        paths = {*patch.paths, *self.reference.paths}
        return all(_bare(path, ours.get(path)) == _bare(path, theirs.get(path)) for path in paths)


def prepare(task: BenchTask) -> Case:
    """From the cache, if it is there."""
    with tempfile.TemporaryDirectory(prefix="repairer-task-") as scratch:
        unpinned = task.repo and not task.ref and not is_url(task.repo)
        snapshot = snapshot_at(task.repo, None, Path(scratch)) if task.repo and unpinned else None
        key = digest((task, snapshot.digest if snapshot else None))[:16]
        name = re.sub(r"[^A-Za-z0-9.-]+", "_", task.id)[:80]
        case = Case(task, cache_dir() / "tasks" / f"{name}-{key}")
        if not case.directory.exists():
            try:
                with whole(case.directory) as directory:
                    draft = Case(task, directory)
                    if task.repo:
                        snapshot = snapshot or snapshot_at(task.repo, task.ref, Path(scratch))
                        extract(archive(snapshot), draft.tree)
                    _finish(draft)
            except (OSError, PatchError, tarfile.TarError) as error:
                cause = str(error).rstrip(".")
                raise bad_input(f"It cannot be built ({cause}); check the task.") from error
    return case


def _finish(case: Case) -> None:
    task = case.task
    for path, text in task.files.items():
        (case.tree / path).parent.mkdir(parents=True, exist_ok=True)
        (case.tree / path).write_bytes(text.encode())
    if task.reference:
        reference = read_patch(task.reference.encode(), case.files)
    else:
        fixed = write_bug(task, case.tree) if task.reverts else _edited(task, case.files)
        reference = Patch.between(case.files, fixed)
    case.reference_file.write_bytes(render(reference, case.files))
    if task.held_back:
        shutil.copytree(case.tree, case.full_tree, symlinks=True)
    for path in task.held_back:
        if not (case.tree / path).parent.resolve().is_relative_to(case.tree.resolve()):
            raise bad_input(f"held_back names {path}, which is behind a link; name the real file.")
        (case.tree / path).unlink()


def _edited(task: BenchTask, files: Files) -> dict[str, bytes]:
    changed: dict[str, bytes] = {}
    for edit in task.edits:
        data, old = changed.get(edit.path, files.get(edit.path, b"")), edit.old.encode()
        if data.count(old) != 1:
            raise bad_input(f"{edit.path} holds {edit.old!r} {data.count(old)} times; make it one.")
        changed[edit.path] = data.replace(old, edit.new.encode())
    return changed


def _bare(path: str, data: bytes | None) -> object:
    tree = Source(data).tree if data and path.endswith(".py") else None
    if tree is None:
        return data
    for node in ast.walk(tree):
        if isinstance(node, FunctionNode | ast.ClassDef | ast.Module):
            node.body = node.body[ast.get_docstring(node) is not None :]
        if isinstance(node, FunctionNode):
            node.returns = None
        elif isinstance(node, ast.arg):
            node.annotation = None
    return ast.dump(tree)
