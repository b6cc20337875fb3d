"""The inputs of one environment, with the host's index settings, and running its installer."""

import configparser
import hashlib
import json
import os
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path

import msgspec

from repairer_sandboxes.building.plan import Plan
from repairer_sandboxes.cancel import Cancel
from repairer_sandboxes.client import Project
from repairer_sandboxes.masking import URL_LOGIN, VariableMasker
from repairer_sandboxes.messages import SnippetRequest
from repairer_sandboxes.native import NATIVE_SUFFIXES, is_native
from repairer_sandboxes.pool import Pool
from repairer_sandboxes.protocol import Access, EnvironmentBroken, Limits

_PASSED_VARIABLE = re.compile(
    r"(?i:(https?|all|no)_proxy)|UV_(DEFAULT_INDEX|(EXTRA_)?INDEX(_\w+)?|FIND_LINKS|INSECURE_HOST"
    r"|HTTP_TIMEOUT|EXCLUDE_NEWER)|NPM_CONFIG_REGISTRY|GOPROXY"
)
# pip's option, uv's variable, and what separates several values there.
_UV_VARIABLE_BY_PIP_OPTION = (
    ("index-url", "UV_INDEX_URL", " "),
    ("extra-index-url", "UV_EXTRA_INDEX_URL", " "),
    ("find-links", "UV_FIND_LINKS", ","),
    ("trusted-host", "UV_INSECURE_HOST", " "),
)

BUILD_SECONDS = 3600

_FORMAT = 3
_LAST_LINES = 20
_NO_RUST = re.compile(r"Rust not found|can't find Rust compiler|Cargo.* is not installed")


@dataclass(frozen=True)
class IndexSettings:
    """Where and how the installer downloads packages."""

    variables: dict[str, str]
    no_index: bool
    certificates: str  # A PEM bundle.
    uv_settings: str  # The user's own uv.toml.
    directories: tuple[Path, ...]  # Local ones that hold packages.


def read_index_settings(environ: Mapping[str, str], local: bool) -> IndexSettings:
    """Read the user's pip and uv settings. `local` is whether the build can mount host paths."""
    import ssl

    config = Path(environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    pip = _pip_options(environ, config)
    variables = {
        variable: separator.join(pip[option].split())
        for option, variable, separator in _UV_VARIABLE_BY_PIP_OPTION
        if pip.get(option)
    }
    if proxy := pip.get("proxy"):
        variables |= {"http_proxy": proxy, "https_proxy": proxy}
    variables |= {
        name: value for name, value in environ.items() if _PASSED_VARIABLE.fullmatch(name)
    }
    # pip installs uv itself in an image, and a set-up command may call it.
    if index := variables.get("UV_DEFAULT_INDEX") or variables.get("UV_INDEX_URL"):
        variables["PIP_INDEX_URL"] = index.split("=", 1)[1] if re.match(r"\w+=", index) else index
    variables["PIP_TRUSTED_HOST"] = variables.get("UV_INSECURE_HOST", "")

    paths = [p.removeprefix("file://") for p in variables.pop("UV_FIND_LINKS", "").split(",")]
    directories = [Path(p).resolve() for p in paths if local and os.path.isdir(p)]
    variables["UV_FIND_LINKS"] = ",".join(
        [*(p for p in paths if "://" in p), *map(str, directories)]
    )
    bundles = [pip.get("cert"), *map(environ.get, ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"))]
    return IndexSettings(
        {name: value for name, value in variables.items() if value},
        pip.get("no-index", "").lower() in ("1", "true", "yes", "on"),
        _first_text(*bundles, ssl.get_default_verify_paths().cafile if local else None),
        _first_text(environ.get("UV_CONFIG_FILE"), config / "uv/uv.toml", "/etc/uv/uv.toml"),
        tuple(directories),
    )


def _pip_options(environ: Mapping[str, str], config: Path) -> dict[str, str]:
    home = Path.home()
    paths = ["/etc/pip.conf", home / ".pip/pip.conf", config / "pip/pip.conf"]
    paths += [
        home / "Library/Application Support/pip/pip.conf",
        environ.get("PIP_CONFIG_FILE", ""),
    ]
    parser = configparser.RawConfigParser()
    with suppress(configparser.Error, UnicodeError):
        parser.read(map(str, paths))
    pairs = [
        pair for name in ("global", "install") if name in parser for pair in parser[name].items()
    ]
    pairs += [(name[4:], value) for name, value in environ.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value for name, value in pairs}


def _first_text(*paths: str | Path | None) -> str:
    """Return the text of the first file that can be read."""
    for path in filter(None, paths):
        with suppress(OSError):
            return Path(path).read_text(errors="replace")
    return ""


class Built(msgspec.Struct, frozen=True):
    """What a build left beside its packages. The project's code wrote this, so it is untrusted."""

    made: tuple[str, ...] = ()  # In the project, such as `_version.py` or `node_modules`.
    home: tuple[str, ...] = ()
    has_binaries: bool = False  # The project's extensions were compiled.
    failed_command: str = ""  # It failed, so the plan's fallback was installed instead.

    def build_command(self, directory: str) -> str:
        """Return the command that puts the compiled extensions in place, if there are any."""
        if not self.has_binaries:
            return ""
        home = f"{directory}/extensions"
        return shlex.join([f"{home}/tools/bin/python", "-I", f"{home}/extension_builder.py"])

    def links(self, directory: str, place: str) -> dict[str, str]:
        """Return a link target for each path in `made` or in `home`, as `place` chooses."""
        paths = self.made if place == "made" else self.home
        plain = (path for path in paths if {"", ".", ".."}.isdisjoint(path.split("/")))
        return {path: f"{directory}/{place}/{path}" for path in plain}


@dataclass(frozen=True)
class Recipe:
    """Everything that goes into one environment."""

    project: Project
    root: str
    plan: Plan | None  # None leaves the packages of the user's environment or image as they are.
    setup: tuple[str, ...] = ()
    apt: tuple[str, ...] = ()
    access: Access = field(default_factory=Access)
    limits: Limits = field(default_factory=Limits)
    builds_extensions: bool = False
    current_binaries: tuple[str, ...] = ()  # Extensions in the snapshot that need no compiling.

    @property
    def apt_key(self) -> str:
        return hashlib.sha256(repr(sorted(self.apt)).encode()).hexdigest()[:12]

    def key(self, base: str) -> str:
        """Return a hash of all that decides the result. `base` names the interpreter or image."""
        contents, plan = self.project.files, self.plan or Plan(self.project.files)
        words = (word for command in self.setup for word in re.findall(r"[\w./-]+", command))
        paths = {*plan.sources, *self.current_binaries, *(w.removeprefix("./") for w in words)}
        if plan.declared.is_package or self.setup:
            paths.update(filter(is_native, contents))  # Its binaries are kept.
        steps = (self._attempts(), self.setup, sorted(self.apt), self.builds_extensions)
        inputs = (_FORMAT, base, self.root, steps)
        digest = hashlib.sha256(repr(inputs).encode())
        for path in sorted(paths.intersection(contents)):
            digest.update(repr((path, len(contents[path]))).encode() + contents[path])
        return digest.hexdigest()[:24]

    def install(
        self, pool: Pool, directory: str, uv: str, index: IndexSettings, cancel: Cancel
    ) -> Built:
        """Run the installer in the pool's sandbox. Raises EnvironmentBroken."""
        spec = {
            "directory": directory,
            "uv": uv,
            "attempts": self._attempts(),
            "constraints": self.plan.constraints() if self.plan else "",
            "setup": self.setup,
            "variables": {**index.variables, **self.access.variables},
            "no_index": index.no_index,
            "certificates": index.certificates,
            "uv_settings": index.uv_settings,
            "extensions": self._extensions() if self.builds_extensions else None,
            "native_suffixes": NATIVE_SUFFIXES,
        }
        code = f"{_script('installer.py')}\ninstall(json.loads({json.dumps(spec)!r}))"
        job = SnippetRequest(code, BUILD_SECONDS)
        exit_info = pool.run(job, {}, cancel).exit_info
        try:
            if exit_info.status == 0:
                return msgspec.json.decode(exit_info.output.strip().rpartition("\n")[2], type=Built)
        except msgspec.DecodeError:
            pass
        raise self.failure(exit_info.output, index.variables)

    def _attempts(self) -> list[dict[str, object]]:
        """Return the ways to install the packages. The installer uses the first that works."""
        plans = filter(None, [self.plan, self.plan and self.plan.fallback])
        return [
            {
                "commands": list(plan.commands()),
                "further": plan.further_requirements,
                "unwanted": plan.unwanted,
            }
            for plan in plans
        ]

    def _extensions(self) -> dict[str, object]:
        """Return what the installer, and later the tests, need to compile the extensions."""
        plan = self.plan or Plan(self.project.files)
        sources = [*filter(is_native, plan.files), *plan.sources]
        return {
            "script": _script("extension_builder.py"),
            "current_binaries": self.current_binaries,
            "requires": plan.declared.build_requires,
            "backend": plan.declared.backend,
            "backend_path": plan.declared.backend_path,
            "sources": {path: hashlib.sha256(plan.files[path]).hexdigest() for path in sources},
        }

    def failure(self, output: str, variables: Mapping[str, str]) -> EnvironmentBroken:
        """Return the error for a failed build, with the end of its output and no secrets."""
        passwords = {name: value for name, value in variables.items() if "PASSWORD" in name}
        text = VariableMasker({**passwords, **self.access.variables})(
            URL_LOGIN.sub("****@", output)
        )
        lines = [line.rstrip()[:300] for line in text.splitlines() if line.strip()][-_LAST_LINES:]
        remedy = "fix what the installer says, add what it lacks with --apt"
        if _NO_RUST.search(text):
            remedy = 'give it a Rust toolchain with --mount "$(rustc --print sysroot)"'
        return EnvironmentBroken(
            f"The environment could not be built; {remedy}, or name a ready one with --python or "
            "--image. Its last lines:\n" + "\n".join(f"  {line}" for line in lines)
        )


def _script(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")
