"""Installs an environment. Runs in the build sandbox, in the project, on Python 3.8 or later."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_CERTIFICATE_VARIABLES = (
    "SSL_CERT_FILE",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "CARGO_HTTP_CAINFO",
)
_SHARED_DIRS = (".cache", ".config", ".local", ".local/share")  # Tests write in these too.
_MAX_KEPT_PATHS = 100
_VERSION_VARIABLES = (
    "SETUPTOOLS_SCM_PRETEND_VERSION",
    "PDM_BUILD_SCM_VERSION",
    "PBR_VERSION",
    "POETRY_DYNAMIC_VERSIONING_BYPASS",
    "UV_DYNAMIC_VERSIONING_BYPASS",
)
_REQUIRED_VERSION = re.compile(rb"^[ \t]*(tool\.)?(uv\.)?required-version[ \t]*=.*$", re.MULTILINE)
_SHARED_LIBRARY = re.compile(r"\.so(\.\d+)*$")
_BUILD_DIRS = frozenset({"__pycache__", "build", "_skbuild", "target", ".eggs", ".git"})


def install(spec: dict[str, Any]) -> None:
    """Install `spec`. The last line printed lists what was left in the project and in HOME."""
    directory = spec["directory"]
    work, home, venv = (os.path.join(directory, name) for name in ("work", "home", "venv"))
    for path in (work, home):
        os.makedirs(path, exist_ok=True)
    env = {**os.environ, **spec["variables"], **_settings(spec, work), "HOME": home}
    env.pop("PYTHONPATH", None)
    before, old_binaries = set(_paths(".")), _binaries()
    if spec["attempts"] or spec["extensions"]:
        _provide_uv(spec["uv"], work, env)
        _unpin_uv()
    failed_command = ""
    if spec["attempts"]:
        env = _new_venv(venv, env)
        failed_command = _install_packages(spec, _write(work, "pins.txt", spec["constraints"]), env)
    has_binaries = bool(spec["extensions"]) and _keep_extensions(spec, env, old_binaries)
    if has_binaries:  # These are copied into place, so their directories must stay writable.
        before.update(_paths(os.path.join(directory, "extensions/binaries")))
    for script in spec["setup"]:
        _run(["/bin/sh", "-c", script], env)
    shutil.rmtree(work, ignore_errors=True)

    # What each compilation writes must not be linked in read-only.
    rebuilt = (".so", ".o", *spec["native_suffixes"]) if has_binaries else ()
    made = [path for path in _paths(".", before) if path not in before and _should_keep(path)]
    made = [path for path in made if not path.endswith(rebuilt)]
    if not spec["attempts"] and not spec["setup"]:
        made = []  # The user's own environment has had its install.
    for path in made:
        os.makedirs(os.path.dirname(os.path.join(directory, "made", path)), exist_ok=True)
        shutil.move(path, os.path.join(directory, "made", path))
    in_home = [path for path in _paths(home, set(_SHARED_DIRS)) if path not in _SHARED_DIRS]
    if len(made) > _MAX_KEPT_PATHS:
        print(f"The build wrote over {_MAX_KEPT_PATHS} files among the project's own.")
        sys.exit(1)
    subprocess.call(["chmod", "-R", "a+rX", directory], stderr=subprocess.DEVNULL)
    built = {
        "made": made,
        "home": in_home[:_MAX_KEPT_PATHS],
        "has_binaries": has_binaries,
        "failed_command": failed_command,
    }
    print("\n" + json.dumps(built))


def _provide_uv(uv: str, work: str, env: dict[str, str]) -> None:
    """Put uv on the PATH of `env`."""
    if not uv:  # The host's own is for another system.
        tools = os.path.join(work, "tools")
        _run([sys.executable, "-m", "pip", "install", "-q", "--target", tools, "uv"], env)
        uv = os.path.join(tools, "bin/uv")
    os.symlink(uv, os.path.join(work, "uv"))
    env["PATH"] = os.pathsep.join([work, env["PATH"]])


def _unpin_uv() -> None:
    """Remove `required-version` from this copy of the project, as uv has no way to ignore it."""
    for name in filter(os.path.isfile, ("pyproject.toml", "uv.toml")):
        text = Path(name).read_bytes()
        if _REQUIRED_VERSION.search(text):
            Path(name).write_bytes(_REQUIRED_VERSION.sub(b"", text))


def _new_venv(venv: str, env: dict[str, str]) -> dict[str, str]:
    """Create a virtual environment, and return the variables that activate it."""
    _run(["uv", "venv", "--quiet", "--no-project", "--python", sys.executable, venv], env)
    return {
        **env,
        "VIRTUAL_ENV": venv,
        "UV_PROJECT_ENVIRONMENT": venv,
        "UV_PYTHON": os.path.join(venv, "bin/python"),
        "PATH": os.pathsep.join([os.path.join(venv, "bin"), env["PATH"]]),
    }


def _install_packages(spec: dict[str, Any], constraints: str, env: dict[str, str]) -> str:
    """Try each attempt until one works, and return the command that failed before it, if any."""
    failed_command = ""
    for attempt in spec["attempts"]:
        try:
            for command in attempt["commands"]:
                _uv([constraints if w == "{constraints}" else w for w in command], spec, env)
        except SystemExit:
            if attempt is spec["attempts"][-1]:
                raise
            failed_command = shlex.join(["uv", *(w for w in command if "constraints" not in w)])
        else:
            _try_installing(attempt["further"], constraints, spec, env)
            if attempt["unwanted"]:
                _run(["uv", "pip", "uninstall", "--quiet", *attempt["unwanted"]], env)
            break
    return failed_command


def _uv(words: list[str], spec: dict[str, Any], env: dict[str, str]) -> None:
    _run(_uv_command(words, spec), env)


def _uv_command(words: list[str], spec: dict[str, Any]) -> list[str]:
    return ["uv", *words, *(["--no-index"] if spec["no_index"] else [])]


def _try_installing(
    requirements: list[str], constraints: str, spec: dict[str, Any], env: dict[str, str]
) -> None:
    """Install as many as possible. A test that needs one of the others will report it."""
    install = _uv_command(["pip", "install", "--constraints", constraints], spec)
    if requirements and subprocess.call([*install, *requirements], env=env):
        for requirement in requirements:
            subprocess.call([*install, requirement], env=env)


def _keep_extensions(spec: dict[str, Any], env: dict[str, str], old: set[tuple[str, int]]) -> bool:
    """Store the compiled extensions and their build tools. Return False if there are none.

    The tools have an environment of their own, so that they cannot conflict with the tests'.
    """
    settings, home = dict(spec["extensions"]), os.path.join(spec["directory"], "extensions")
    script = _write(home, "extension_builder.py", settings.pop("script"))
    settings["variables"] = _version_variables()
    _write(home, "extensions.json", json.dumps(settings))
    env = _new_venv(os.path.join(home, "tools"), env)
    requirements = _write(home, "requirements.txt", "\n".join(settings["requires"]))
    install = ["pip", "install", "--no-sources", "--requirements", requirements]
    _uv(install, spec, env)
    _run([env["UV_PYTHON"], "-I", script, "requirements"], env)  # The backend may want more.
    _uv(install, spec, env)

    outputs = settings["current_binaries"] or [path for path, _ in _binaries() - old]
    if not outputs:  # Only an editable install compiles in place.
        before = set(_paths("."))
        _run([env["UV_PYTHON"], "-I", script, "compile"], env)
        outputs = [path for path, _ in _binaries() - old]
        outputs += [
            p for p in _paths(".") if p not in before and p.endswith(".py") and _should_keep(p)
        ]
    outputs = list(filter(_should_keep, outputs))
    for path in outputs:
        os.makedirs(os.path.dirname(os.path.join(home, "binaries", path)), exist_ok=True)
        shutil.copy(path, os.path.join(home, "binaries", path))
    return any(path.endswith(".so") for path in outputs)


def _binaries() -> set[tuple[str, int]]:
    """Return the project's shared libraries, each with the time that it last changed."""
    paths = (path for path in _paths(".") if _SHARED_LIBRARY.search(path))
    return {(path, os.lstat(path).st_ctime_ns) for path in paths if _should_keep(path)}


def _version_variables() -> dict[str, str]:
    """Return a stand-in version for projects that take theirs from a git tag, if none exists."""
    if subprocess.run("git describe --tags", shell=True, capture_output=True).returncode == 0:
        return {}
    return dict.fromkeys(_VERSION_VARIABLES, "9999")


def _settings(spec: dict[str, Any], work: str) -> dict[str, str]:
    env = {
        # No cache is shared between builds: one project's code could poison it for the next.
        "UV_CACHE_DIR": os.path.join(work, "cache"),
        "PIP_NO_CACHE_DIR": "1",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "TMPDIR": work,
        "UV_COMPILE_BYTECODE": "1",  # The environment is read-only from here on.
        "UV_PYTHON_DOWNLOADS": "never",
        "NO_COLOR": "1",
        **_version_variables(),
    }
    if spec["certificates"]:
        bundle = _write(work, "ca.pem", spec["certificates"])
        env.update(dict.fromkeys(_CERTIFICATE_VARIABLES, bundle))
    if spec["uv_settings"]:
        _write(work, "config/uv/uv.toml", spec["uv_settings"])
        env["XDG_CONFIG_HOME"] = os.path.join(work, "config")
    return env


def _write(directory: str, name: str, text: str) -> str:
    path = os.path.join(directory, name)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "w", encoding="utf-8") as file:
        file.write(text)
    return path


def _run(command: list[str], env: dict[str, str]) -> None:
    if status := subprocess.call(command, env=env):
        words = [os.path.basename(command[0]), *command[1:]]
        print(f"`{shlex.join(words)}` ended with status {status}")
        sys.exit(1)


def _paths(root: str, entered: set[str] | None = None) -> Iterator[str]:
    """Yield the relative paths below `root`. If `entered` is given, descend only into those."""
    directories = [""]
    for directory in directories:
        for entry in sorted(os.scandir(os.path.join(root, directory)), key=lambda each: each.name):
            path = os.path.join(directory, entry.name)
            if os.path.ismount(entry.path):
                continue
            yield path
            if entry.is_dir(follow_symlinks=False) and (entered is None or path in entered):
                directories.append(path)


def _should_keep(path: str) -> bool:
    """Return False for a temporary build file, or a compiled module that hides its source."""
    directory, name = os.path.split(path)
    if name.endswith(".so") and os.path.exists(os.path.join(directory, name.split(".")[0] + ".py")):
        return False
    parts = {name, path.split("/")[0]}
    return _BUILD_DIRS.isdisjoint(parts) and ".egg-info" not in name
