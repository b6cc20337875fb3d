"""A bug made from two releases: the one with the fix and its tests, and functions from before."""

import ast
import hashlib
import re
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from repairer.batch.environments import cache_dir, environment, pip
from repairer.bench.suite import BenchTask
from repairer.python.source import Function, Source
from repairer.stops import bad_input

_TELLS_THE_FIX = re.compile(r"(change|history|news|release)[\w-]*(\.(md|rst|txt))?", re.IGNORECASE)


@contextmanager
def whole(destination: Path) -> Iterator[Path]:
    """A path to fill, which becomes the destination only if that succeeds."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination.parent, prefix=".partial-") as scratch:
        yield Path(scratch, "whole")
        if not destination.exists():  # Another process may have been quicker.
            Path(scratch, "whole").rename(destination)


def write_bug(task: BenchTask, tree: Path) -> dict[str, bytes]:
    """Fills `tree`, and gives the fixed contents of the files that it changed."""
    fixed, buggy = release(task, "fixed"), release(task, "buggy")
    shutil.copytree(fixed, tree, symlinks=True, ignore=shutil.ignore_patterns("*.pyc"))
    for revert in task.reverts:
        _put_back(tree / revert.file, buggy / (revert.buggy_file or revert.file), revert.qualname)
    for file in tree.rglob("*"):
        if file.is_file() and _TELLS_THE_FIX.fullmatch(file.name):
            file.write_bytes(b"")
    return {revert.file: (fixed / revert.file).read_bytes() for revert in task.reverts}


def release(task: BenchTask, side: str) -> Path:
    name, version, sha256 = (getattr(task, f"{side}_{k}") for k in ("sdist", "version", "sha256"))
    directory = cache_dir() / "releases" / f"{sha256[:16]}-{name}"
    if directory.exists():
        return Path(directory)
    with whole(directory) as tree:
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


def _put_back(file: Path, older_file: Path, qualname: str) -> None:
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
