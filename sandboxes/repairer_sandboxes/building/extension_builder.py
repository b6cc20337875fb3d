"""Puts a project's compiled extension modules beside its source. Runs in a sandbox, on Python 3.8+.

The installer copies this script into the environment's directory, next to `extensions.json` and the
binaries of the unpatched snapshot. While the native source is unchanged those binaries are copied
into place. Otherwise the project's build backend runs again, without a network.
"""

from __future__ import annotations

import hashlib
import importlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

_HERE = Path(__file__).parent
_SOURCE_ROOTS = ("src", "python", "lib", "source", ".")


def main(action: str = "build") -> None:
    """Run an action: `build` for the tests, `requirements` or `compile` for the installer."""
    settings = json.loads((_HERE / "extensions.json").read_bytes())
    os.environ.update(settings["variables"])
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    os.environ.pop("PYTHONPATH", None)
    if action == "requirements":
        ask = getattr(_backend(settings), "get_requires_for_build_wheel", list)
        (_HERE / "requirements.txt").write_text("\n".join(ask()), encoding="utf-8")
    elif action == "build" and _is_unchanged(settings["sources"]):
        _copy_files(_HERE / "binaries")
    else:
        os.environ["CARGO_NET_OFFLINE"] = "true" if action == "build" else "false"
        _compile(settings)
        _remove_compiled_python()


def _is_unchanged(digest_by_path: dict[str, str]) -> bool:
    return all(
        os.path.isfile(path) and hashlib.sha256(Path(path).read_bytes()).hexdigest() == digest
        for path, digest in digest_by_path.items()
    )


def _copy_files(directory: Path) -> None:
    for source in filter(Path.is_file, directory.rglob("*")):
        _write(source.relative_to(directory), source.read_bytes())


def _remove_copies(directory: Path) -> None:
    """Undo `_copy_files`, so that a backend sees only the source and no old binary is tested."""
    for source in sorted(directory.rglob("*"), reverse=True):
        copy = source.relative_to(directory)
        if source.is_file():
            copy.unlink(missing_ok=True)
        elif copy.is_dir() and set(os.listdir(copy)) <= {"__pycache__"}:
            shutil.rmtree(copy)


def _compile(settings: dict[str, Any]) -> None:
    # What the install generated, such as `_version.py`, is a read-only link. Builds rewrite it.
    for link in filter(Path.is_symlink, list(Path().rglob("*"))):
        if link.is_file() and _HERE.resolve().parent in link.resolve().parents:
            _write(link, link.read_bytes())
    _remove_copies(_HERE / "binaries")
    with tempfile.TemporaryDirectory() as scratch:
        if settings["backend"].startswith("setuptools."):
            _build_in_place(scratch)
        else:
            _unpack(Path(scratch, _backend(settings).build_wheel(scratch)))


def _build_in_place(scratch: str) -> None:
    script = (
        ["setup.py"] if os.path.exists("setup.py") else ["-c", "import setuptools as s; s.setup()"]
    )
    directories = ["--build-temp", f"{scratch}/temp", "--build-lib", f"{scratch}/lib"]
    if subprocess.call([sys.executable, *script, "build_ext", "--inplace", *directories]):
        sys.exit(1)


def _backend(settings: dict[str, Any]) -> Any:
    sys.path[:0] = map(os.path.abspath, settings["backend_path"])
    module, _, attribute = settings["backend"].partition(":")
    backend = importlib.import_module(module)
    return getattr(backend, attribute) if attribute else backend


def _unpack(wheel: Path) -> None:
    """Write the wheel's binaries, and whatever else the source tree lacks, into its packages."""
    with zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            top = name.partition("/")[0]
            if name.endswith("/") or top.endswith((".dist-info", ".data")):
                continue
            root = next((root for root in _SOURCE_ROOTS if Path(root, top).is_dir()), ".")
            if ".so" in Path(name).suffixes or not Path(root, name).exists():
                _write(Path(root, name), archive.read(name))


def _remove_compiled_python() -> None:
    """Remove binaries that mypyc or Cython made of `.py` files, which would hide every edit."""
    for binary in list(Path().rglob("*.cpython-*.so")):
        source = binary.with_name(binary.name.partition(".")[0] + ".py")
        if source.exists() and os.access(binary.parent, os.W_OK):
            binary.unlink()


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_bytes(data)


if __name__ == "__main__":
    main(*sys.argv[1:])
