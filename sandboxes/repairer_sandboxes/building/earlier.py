"""Rebuilds an existing environment as it would have been on an earlier day, or an earlier Python.

Only wheels are installed, and never the project, so nothing that is downloaded runs on the host.
"""

import logging
import os
import re
import subprocess
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import date
from importlib import metadata
from pathlib import Path

from packaging.version import InvalidVersion, Version

from repairer_sandboxes.building.plan import Plan
from repairer_sandboxes.building.recipe import read_index_settings
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.environment import HostEnvironment, site_dirs
from repairer_sandboxes.manifests import name_in

_log = logging.getLogger(__name__)

_UV_SECONDS = 120
_PARALLEL_LOOKUPS = 8
_WITH_EXTRAS = re.compile(r"\w[\w.-]* *\[[\w., -]+\]")

Versions = Mapping[str, str]
"""The version of each package, by its normalised name."""


@dataclass(frozen=True)
class _Distribution:
    version: str
    requires: frozenset[str]  # Those of its extras too.
    site: Path
    files: tuple[Path, ...]  # Relative to `site`.
    is_plugin: bool
    is_from_index: bool


class EarlierEnvironments:
    """Makes variants of one environment, with the packages that a project uses.

    `bases` holds the interpreters to build on, by minor version.
    """

    def __init__(
        self,
        current: HostEnvironment,
        bases: Mapping[int, HostEnvironment],
        plan: Plan,
        directory: Path,
        cancel: Cancel,
    ) -> None:
        self._current = current
        self._bases = bases
        self.minors = bases.keys()
        self._directory = directory
        self._cancel = cancel
        self._installed = _distributions(current.python)
        # These stay as they are installed.
        self._kept = {name for name, each in self._installed.items() if not each.is_from_index}
        self._kept |= {name_in(plan.declared.name) or ""} & self._installed.keys()
        declared = set(map(name_in, plan.declared.requirements))
        # An extra may once have brought a package that it no longer does.
        self._with_extras = [m[0] for m in map(_WITH_EXTRAS.match, plan.declared.requirements) if m]
        self._used = {
            name
            for name, each in self._installed.items()
            if each.is_plugin
            or name in {"pytest", *declared, *self._kept}
            or any(file.parts[0].partition(".")[0] in plan.imports.anywhere for file in each.files)
        }
        self._variables = _uv_variables(directory)

    def has(self, name: str) -> bool:
        """Return whether the existing environment has the package."""
        return name in self._installed

    def keep_unavailable(self, minor: int, day: date) -> bool:
        """From now on, leave the packages that had no wheel on that day as they are installed.

        Return False if the index is out of reach, or gives no upload times.
        """
        names = sorted(self._with_requirements(self._used, self._installed) - self._kept)

        def is_available(name: str) -> bool:
            return self._compile(minor, day, [name], "--no-deps") is not None

        if not is_available("pytest"):
            return False
        with ThreadPoolExecutor(_PARALLEL_LOOKUPS) as threads:
            available = list(threads.map(is_available, names))
        self._kept.update(name for name, has in zip(names, available, strict=True) if not has)
        return True

    def resolve(self, minor: int, day: date, requirements: Iterable[str]) -> Versions | None:
        """Return the newest versions from before that day, none later than the installed one."""
        wanted = self._with_requirements(self._used, self._kept) - self._kept
        # An override with a false marker removes a package, whatever needs it.
        overrides = [f"{name}; python_version < '3'" for name in self._kept]
        options = [f"--overrides={self._write('overrides.txt', overrides)}"] if overrides else []
        limits = [f"{name}<={each.version}" for name, each in self._installed.items()]
        options.append(f"--constraints={self._write('limits.txt', limits)}")
        extras = (each for each in self._with_extras if name_in(each) in wanted)
        return self._compile(minor, day, [*sorted(wanted), *extras, *requirements], *options)

    @contextmanager
    def built(self, minor: int, versions: Versions) -> Iterator[HostEnvironment | None]:
        """Provide an environment with these versions, or None if they cannot be installed."""
        base = self._bases[minor]
        with tempfile.TemporaryDirectory(dir=self._directory) as name:
            venv, python = Path(name), Path(name, "bin/python")
            venv.chmod(0o755)  # The sandbox may be another user.
            pins = [f"{name}=={version}" for name, version in versions.items()]
            # uv starts the new interpreter only while the environment is empty, unless it compiles.
            options = ["--no-deps", "--no-build", "--no-compile-bytecode", "--link-mode=hardlink"]
            steps = (
                ["venv", "--no-project", f"--python={base.python}", name],
                ["pip", "install", *options, f"--python={python}", *pins],
            )
            if any(self._uv(step) is None for step in steps):
                yield None
                return
            self._link_kept(next(venv.glob("lib/python*/site-packages")))
            yield replace(
                base,
                python=python,
                mounts=_outermost([*base.mounts, *self._current.mounts, venv]),
                variables={},
                fingerprint=name,
            )

    def _link_kept(self, site: Path) -> None:
        """Link each file by itself, since packages may share the directory of a namespace."""
        kept = [self._installed[name] for name in self._kept]
        target_by_link = {site / file: each.site / file for each in kept for file in each.files}
        # Every directory comes first, so that none is made through a link.
        for directory in sorted({parent for link in target_by_link for parent in link.parents}):
            if not directory.exists():
                with suppress(OSError):
                    directory.mkdir()
                    directory.chmod(0o755)
        for link, target in target_by_link.items():
            with suppress(OSError):
                link.symlink_to(target)

    def _with_requirements(self, names: Iterable[str], followed: Collection[str]) -> set[str]:
        """Return the names, with the installed packages that those among `followed` need."""
        found = list(names)
        for name in found:
            if name in followed:
                found += (self._installed[name].requires & self._installed.keys()) - set(found)
        return set(found)

    def _compile(
        self, minor: int, day: date, requirements: Iterable[str], *options: str
    ) -> Versions | None:
        command = ["pip", "compile", "-", "--no-build", "--no-header", "--no-annotate", *options]
        command += [f"--python={self._bases[minor].python}", f"--exclude-newer={day}T00:00:00Z"]
        output = self._uv(command, "\n".join(requirements))
        if output is None:
            return None
        pins = (line.partition("==") for line in output.splitlines())
        return {name: version for name, _, version in pins if version}

    def _write(self, name: str, lines: Iterable[str]) -> Path:
        path = self._directory / name
        path.write_text("\n".join(lines), encoding="utf-8")
        return path

    def _uv(self, arguments: list[str], text: str = "") -> str | None:
        """Return uv's output, or None if it fails."""
        from uv import find_uv_bin

        pipe = subprocess.PIPE
        process = subprocess.Popen(
            [find_uv_bin(), *arguments],
            cwd=self._directory,
            env=self._variables,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            encoding="utf-8",
            errors="replace",
            umask=0o022,
        )
        with process, self._cancel.calling(process.kill):
            try:
                output, errors = process.communicate(text, _UV_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                output, errors = "", "It timed out."
        self._cancel.check()
        if process.returncode:
            _log.debug("uv %s failed: %s", " ".join(arguments[:2]), errors[-500:])
        return None if process.returncode else output


def _uv_variables(directory: Path) -> dict[str, str]:
    """Return an environment with the user's index settings, and with no project's."""
    index = read_index_settings(os.environ, local=True)
    variables = {
        **index.variables,
        "HOME": str(Path.home()),  # For `.netrc`.
        "UV_CACHE_DIR": str(directory / "cache"),
        "UV_PYTHON_DOWNLOADS": "never",
        "UV_HTTP_RETRIES": "1",
    }
    for name, text in (
        ("SSL_CERT_FILE", index.certificates),
        ("UV_CONFIG_FILE", index.uv_settings),
    ):
        if text or name == "UV_CONFIG_FILE":  # An empty one keeps uv from looking for another.
            variables[name] = str(directory / name.lower())
            Path(variables[name]).write_text(text, encoding="utf-8")
    return variables


def _distributions(python: Path) -> dict[str, _Distribution]:
    """Read the metadata of the environment's packages."""
    found = {}
    for site in site_dirs(python, os.environ):
        for each in metadata.distributions(path=[str(site)]):
            with suppress(InvalidVersion, KeyError, OSError, TypeError, ValueError):
                inside = (f for f in each.files or () if f.parts and ".." not in f.parts)
                found[name_in(each.name) or ""] = _Distribution(
                    Version(each.version).public,
                    frozenset(filter(None, map(name_in, each.requires or ()))),
                    site,
                    tuple(Path(f) for f in inside if not f.is_absolute() and f.suffix != ".pyc"),
                    is_plugin=any(point.group == "pytest11" for point in each.entry_points),
                    is_from_index=each.read_text("direct_url.json") is None,
                )
    found.pop("", None)
    return found


def _outermost(paths: Collection[Path]) -> tuple[Path, ...]:
    return tuple(sorted({path for path in paths if not any(p in paths for p in path.parents)}))
