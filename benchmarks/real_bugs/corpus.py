"""The real-bug suite on disk. The manifest holds only facts; the code is downloaded and cached.

A bug is the release that has the fix and its tests, with a few functions as they were in the
release before.
"""

import ast
import hashlib
import json
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs

from repairer.python.source import Function, Source

MANIFEST = Path(__file__).parents[2] / "tasks/real-bugs.jsonl"
CACHE = platformdirs.user_cache_path("repairer-benchmarks")

_TELLS_THE_FIX = re.compile(r"(change|history|news|release)[\w-]*(\.(md|rst|txt))?", re.IGNORECASE)

Bug = dict[str, Any]


@dataclass(frozen=True)
class Task:
    path: Path
    python: Path
    test_args: tuple[str, ...]
    fixed: Path  # The maintainers' release, for scoring only.


def load_bugs(pattern: str = "") -> list[Bug]:
    bugs = map(json.loads, MANIFEST.read_text().splitlines())
    return [bug for bug in bugs if re.search(pattern, bug["id"])]


def prepare(bug: Bug) -> Task:
    fixed, path = _release(bug, "fixed"), CACHE / "bugs" / bug["id"]
    if not path.exists():
        with _whole(path) as tree:
            shutil.copytree(fixed, tree, symlinks=True, ignore=shutil.ignore_patterns("*.pyc"))
            for revert in bug["reverts"]:
                older = _release(bug, "buggy") / revert.get("buggy_file", revert["file"])
                _put_back(tree / revert["file"], older, revert["qualname"])
            for file in tree.rglob("*"):
                if file.is_file() and _TELLS_THE_FIX.fullmatch(file.name):
                    file.write_bytes(b"")
    return Task(path, _environment(bug["requires"]), tuple(bug["test_args"]), fixed)


def lean_python() -> Path:
    """An environment with pytest alone, for projects that need no more."""
    return _environment(["pytest==9.2.0"])


def function_in(source: Source, qualname: str) -> Function:
    (function,) = (function for function in source.functions if function.qualname == qualname)
    return function


def _put_back(file: Path, older_file: Path, qualname: str) -> None:
    newer, older = Source(file.read_bytes()), Source(older_file.read_bytes())
    new, old = function_in(newer, qualname), function_in(older, qualname)
    margin = newer.lines[new.node.lineno - 1][: new.node.col_offset]
    strings = [
        node for node in ast.walk(old.node) if isinstance(node, ast.Constant | ast.JoinedStr)
    ]
    within_string = {n for s in strings for n in range(s.lineno + 1, (s.end_lineno or 0) + 1)}
    lines = []
    for number in range(old.first_line, old.last_line + 1):
        line = older.lines[number - 1].rstrip("\r\n")
        if line.strip() and number not in within_string and not line[: old.node.col_offset].strip():
            line = margin + line[old.node.col_offset :]
        lines.append(line + newer.newline)
    text = "".join([*newer.lines[: new.first_line - 1], *lines, *newer.lines[new.last_line :]])
    file.write_bytes(newer.encode(text))


def _release(bug: Bug, side: str) -> Path:
    name, package = bug[f"{side}_sdist"], bug["package"]
    folder = CACHE / "releases" / name
    if not folder.exists():
        with _whole(folder) as tree:
            wanted = f"{package}=={bug[f'{side}_version']}"
            pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
            subprocess.run(
                [*pip, "--no-binary", package, "--dest", tree.parent, wanted], check=True
            )
            archive = next(tree.parent.iterdir())
            if hashlib.sha256(archive.read_bytes()).hexdigest() != bug[f"{side}_sha256"]:
                sys.exit(f"{name} does not have the hash that the manifest gives.")
            with tarfile.open(archive) as tar:
                tar.extractall(tree.parent / "unpacked", filter="data")
            next(path for path in (tree.parent / "unpacked").iterdir() if path.is_dir()).rename(
                tree
            )
    return folder


def _environment(requires: list[str]) -> Path:
    venv = CACHE / "environments" / hashlib.sha256(" ".join(requires).encode()).hexdigest()[:12]
    if not (venv / "ready").exists():  # A virtual environment cannot be moved into place.
        subprocess.run([sys.executable, "-m", "venv", "--clear", venv], check=True)
        subprocess.run([venv / "bin/python", "-m", "pip", "install", "-q", *requires], check=True)
        (venv / "ready").touch()
    return venv / "bin/python"


@contextmanager
def _whole(destination: Path) -> Iterator[Path]:
    """A path to fill, which becomes the destination only if that succeeds."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        yield Path(scratch, "tree")
        Path(scratch, "tree").rename(destination)
