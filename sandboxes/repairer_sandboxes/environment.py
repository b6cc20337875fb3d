"""Finds the user's Python environment, and what of the host a sandbox needs to run it.

A repository's `.venv` may be hostile. So it is only read, never run, and a directory that it
points to is mounted only if that directory is a Python installation.
"""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlparse

from repairer_sandboxes.protocol import EnvironmentBroken

_VENV_NAMES = (".venv", "venv", "env")
_SYSTEM_PATTERNS = (
    *("usr", "bin", "lib", "lib32", "lib64"),
    "sbin/ldconfig*",  # For ctypes. Not all of /sbin, where Docker puts its init.
    *("etc/ld.so.cache", "etc/ld.so.conf*", "etc/alternatives", "etc/ssl/certs", "etc/mime.types"),
    *("etc/services", "etc/protocols", "etc/os-release", "etc/localtime", "etc/fonts"),
    # Debian's Java and Maven link to these. Maven's settings.xml stays out: it can hold passwords.
    *("etc/java-*", "etc/maven/m2.conf", "etc/maven/logging"),
)
_MAX_LINK_HOPS = 20


@dataclass(frozen=True)
class HostEnvironment:
    """A Python environment on this machine, and what a sandbox must mount to run it."""

    python: Path
    mounts: tuple[Path, ...]  # Each is mounted read-only at its own path.
    links: Mapping[Path, Path]  # Symbolic links to make, outside those mounts.
    variables: Mapping[str, str]
    fingerprint: str  # Changes when a package is installed or removed, or an editable one edited.
    loader_variables: Mapping[str, str] = field(default_factory=dict)  # Python needs them to start.


def find_environment(
    project: Path, python: str | None, environ: Mapping[str, str]
) -> HostEnvironment:
    """Return the named interpreter's environment, or the project's, or the first with pytest."""
    if python is not None:
        chosen = _named_interpreter(python, project, environ)
    else:
        chosen = project_interpreter(project) or _first_with_pytest(project, environ)
    return _describe(chosen, project, environ)


def sandbox_root(project: Path) -> str:
    """Return the project's path in a sandbox: its own, so editable installs find the copy."""
    path = str(project)
    unusable = os.pathsep in path or len(project.parts) < 3 or not path.isprintable()
    reserved = project.parts[1:2] in (("proc",), ("sys",), ("dev",))
    return "/workspace/project" if unusable or reserved else path


def _named_interpreter(python: str, project: Path, environ: Mapping[str, str]) -> Path:
    path = Path(os.path.abspath(os.path.expanduser(python)))
    if path.is_dir():
        path /= "bin/python"
    elif os.sep not in python and (found := shutil.which(python, path=environ.get("PATH"))):
        path = Path(os.path.abspath(found))
    if not path.is_file():
        raise FileNotFoundError(python)
    return _resolve_shim(path, project)


def project_interpreter(project: Path) -> Path | None:
    """Return the interpreter of the project's own virtual environment, if it has one."""
    top = repository_top(project)
    parents = [parent for parent in project.parents if parent.is_relative_to(top)]
    for directory in (project, *parents):
        for venv in (directory / name for name in _VENV_NAMES):
            if (venv / "pyvenv.cfg").is_file() and _runs_here(venv / "bin/python"):
                return venv / "bin/python"
    return None


def _runs_here(python: Path) -> bool:
    """Return False for an interpreter that is missing or was made for another platform."""
    if not python.is_file():
        return False
    with suppress(OSError), python.open("rb") as theirs, open(sys.executable, "rb") as ours:
        head, own = theirs.read(20), ours.read(20)
        # The magic number, and in an ELF file the machine type.
        same = (head[:4], head[18:]) == (own[:4], own[18:])
        return same or head.startswith(b"#!") or not own.startswith(b"\x7fELF")
    return False


def installed_versions(python: Path, environ: Mapping[str, str]) -> dict[str, str]:
    """Return each package's version by normalised name, from the metadata directories' names."""
    versions = {}
    for site in site_dirs(python, environ):
        for info in site.glob("*-info"):
            name, _, rest = info.stem.partition("-")
            version = rest.partition("-")[0]
            versions[re.sub(r"[_.]+", "-", name).lower()] = version
    return versions


def _first_with_pytest(project: Path, environ: Mapping[str, str]) -> Path:
    active = [
        Path(environ[n], "bin/python") for n in ("VIRTUAL_ENV", "CONDA_PREFIX") if n in environ
    ]
    on_path = [shutil.which(name, path=environ.get("PATH")) for name in ("python", "python3")]
    for candidate in (*active, *(Path(os.path.abspath(found)) for found in on_path if found)):
        if candidate.is_file():
            python = _resolve_shim(candidate, project)
            if any((site / "pytest").is_dir() for site in site_dirs(python, environ)):
                return python
    return Path(sys.executable)  # Our own has pytest, which is enough for some projects.


def _resolve_shim(python: Path, project: Path) -> Path:
    """Return the interpreter behind a script such as pyenv's. Never run one in the repository."""
    is_in_repository = any(
        path.is_relative_to(repository_top(project)) for path in _symlink_chain(python)
    )
    with suppress(OSError, subprocess.SubprocessError), python.open("rb") as file:
        if not is_in_repository and file.read(2) == b"#!":
            command = [str(python), "-I", "-c", "import sys; print(sys.executable)"]
            answer = subprocess.run(command, cwd="/", capture_output=True, timeout=20, check=True)
            return Path(os.fsdecode(answer.stdout.strip()))
    return python


def _describe(python: Path, project: Path, environ: Mapping[str, str]) -> HostEnvironment:
    """Work out the mounts, links and variables that an interpreter needs."""
    system = [path for pattern in _SYSTEM_PATTERNS for path in Path("/").glob(pattern)]
    links = {path: path.readlink() for path in system if path.is_symlink()}
    mounts = [path for path in system if path not in links]
    venv = python.parent.parent if _is_venv(python) else None
    installations = list(_installations(python))
    if not installations:
        raise EnvironmentBroken(
            f"{python} does not lead to a Python installation; name one with --python."
        )
    editables = sorted(_editables(python, project, environ))
    for directory in (*installations, *filter(None, [venv]), *editables):
        mounts += [directory, directory.resolve()]
    variables = {}
    if user_site := _user_site(python, environ):
        mounts.append(user_site)
        variables["PYTHONUSERBASE"] = str(user_site.parents[2])

    outermost: list[Path] = []
    for path in sorted(set(mounts)):
        if not any(path.is_relative_to(outer) for outer in (*outermost, *links)):
            outermost.append(path)
    for step in _symlink_chain(python):
        if step.is_symlink() and not any(step.is_relative_to(p) for p in (*outermost, *links)):
            if step.is_relative_to("/tmp"):  # The sandbox's own /tmp would hide a link.
                outermost.append(step)
            else:
                links[step] = step.resolve()
    sites = sorted((str(s), s.stat().st_mtime_ns) for s in site_dirs(python, environ))
    fingerprint = repr((python, sites, [_dir_digest(directory) for directory in editables]))
    loader = _loader_variables([*outermost, *links], environ)
    return HostEnvironment(python, tuple(outermost), links, variables, fingerprint, loader)


def _loader_variables(visible: list[Path], environ: Mapping[str, str]) -> dict[str, str]:
    """Return the part of LD_LIBRARY_PATH that the sandbox has. Some Pythons need it to start."""
    directories = [
        directory
        for directory in environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
        if any(Path(directory).is_relative_to(path) for path in visible)
    ]
    return {"LD_LIBRARY_PATH": os.pathsep.join(directories)} if directories else {}


def _dir_digest(root: Path) -> str:
    """Hash the names, sizes and change times of a package's files, without reading them."""
    digest = hashlib.sha256()
    for directory, subdirectories, names in os.walk(root):
        subdirectories[:] = sorted(
            name for name in subdirectories if _may_hold_source(Path(directory, name))
        )
        for path in sorted(Path(directory, name) for name in names):
            with suppress(OSError):
                status = path.stat()
                digest.update(repr((path, status.st_size, status.st_ctime_ns)).encode())
    return digest.hexdigest()


def _may_hold_source(directory: Path) -> bool:
    is_cache = directory.name.startswith(".") or directory.name in ("__pycache__", "node_modules")
    return not is_cache and not os.path.exists(directory / "pyvenv.cfg")


def _symlink_chain(python: Path) -> list[Path]:
    chain = [python]
    while chain[-1].is_symlink() and len(chain) < _MAX_LINK_HOPS:
        chain.append(Path(os.path.normpath(chain[-1].parent / chain[-1].readlink())))
    return [*chain, python.resolve()]


def _is_venv(python: Path) -> bool:
    return (python.parent.parent / "pyvenv.cfg").is_file()


def _venv_setting(python: Path, name: str) -> str:
    if _is_venv(python):
        for line in (python.parent.parent / "pyvenv.cfg").read_text(errors="replace").splitlines():
            key, _, value = line.partition("=")
            if key.strip() == name:
                return value.strip()
    return ""


def _installations(python: Path) -> Iterator[Path]:
    home = _venv_setting(python, "home")  # A venv of copies has no link to follow.
    for directory in (
        *(step.parent for step in _symlink_chain(python)),
        Path(os.path.abspath(home or "/")),
    ):
        prefix = directory.parent
        private = Path.home().resolve().is_relative_to(prefix.resolve())
        if not private and any(prefix.glob("lib*/p*3*/os.py")):
            yield prefix


def _sees_system_packages(python: Path) -> bool:
    return not _is_venv(python) or _venv_setting(python, "include-system-site-packages") == "true"


def _user_site(python: Path, environ: Mapping[str, str]) -> Path | None:
    base = Path(environ.get("PYTHONUSERBASE") or Path.home() / ".local")
    site = base / "lib" / python.resolve().name / "site-packages"
    return site if not _is_venv(python) and site.is_dir() else None


def site_dirs(python: Path, environ: Mapping[str, str]) -> Iterator[Path]:
    system = _installations(python) if _sees_system_packages(python) else ()
    for prefix in {python.parent.parent, *system}:
        yield from prefix.glob("lib*/p*3*/*-packages")
        yield from prefix.glob("local/lib/python3*/dist-packages")
    if user_site := _user_site(python, environ):
        yield user_site


def _editables(python: Path, project: Path, environ: Mapping[str, str]) -> Iterator[Path]:
    """Yield the other projects that are installed in editable mode, as in a monorepo."""
    top = repository_top(project)
    for site in site_dirs(python, environ):
        for origin in site.glob("*.dist-info/direct_url.json"):
            with suppress(OSError, ValueError, KeyError, TypeError):
                record = json.loads(origin.read_bytes() if origin.is_file() else b"")
                directory = Path(unquote(urlparse(record["url"]).path)).resolve()
                if (
                    record["dir_info"]["editable"]
                    and any((directory / name).is_file() for name in ("pyproject.toml", "setup.py"))
                    and not (project.is_relative_to(directory) or directory.is_relative_to(project))
                    and (directory.is_relative_to(top) or not python.is_relative_to(top))
                ):
                    yield directory


def repository_top(project: Path) -> Path:
    """Return the root of the project's git repository, or the project if it has none."""
    return next((f for f in (project, *project.parents) if (f / ".git").exists()), project)
