"""Runs in the building sandbox, on Python 3.8 or later, with the snapshot as its folder."""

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
    *("SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"),
    *("NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO"),
)
_SHARED_DIRS = (".cache", ".config", ".local", ".local/share")  # Tests write in these too.
_MOST_KEPT = 100
_VERSION_VARIABLES = (
    *("SETUPTOOLS_SCM_PRETEND_VERSION", "PDM_BUILD_SCM_VERSION", "PBR_VERSION"),
    *("POETRY_DYNAMIC_VERSIONING_BYPASS", "UV_DYNAMIC_VERSIONING_BYPASS"),
)
_REQUIRED_VERSION = re.compile(rb"^[ \t]*(tool\.)?(uv\.)?required-version[ \t]*=.*$", re.MULTILINE)
_SHARED_LIBRARY = re.compile(r"\.so(\.\d+)*$")
_BUILD_DIRS = frozenset({"__pycache__", "build", "_skbuild", "target", ".eggs", ".git"})


def install(order: dict[str, Any]) -> None:
    """Its last line of output lists what the build left in the project and in the home folder."""
    directory = order["folder"]
    work, home, venv = (os.path.join(directory, name) for name in ("work", "home", "venv"))
    for path in (work, home):
        os.makedirs(path, exist_ok=True)
    env = {**os.environ, **order["variables"], **_settings(order, work), "HOME": home}
    env.pop("PYTHONPATH", None)
    before, old_binaries = set(_paths(".")), _binaries()
    if order["attempts"] or order["extensions"]:
        _provide_uv(order["uv"], work, env)
        _unpin_uv()
    failed_command = ""
    if order["attempts"]:
        env = _new_venv(venv, env)
        failed_command = _install_packages(
            order, _write(work, "pins.txt", order["constraints"]), env
        )
    has_binaries = bool(order["extensions"]) and _keep_extensions(order, env, old_binaries)
    if has_binaries:  # These are copied into place, so their folders must stay writable.
        before.update(_paths(os.path.join(directory, "extensions/binaries")))
    for script in order["setup"]:
        _run(["/bin/sh", "-c", script], env)
    shutil.rmtree(work, ignore_errors=True)

    # What each compilation writes must not be linked in read-only.
    rebuilt = (".so", ".o", *order["native_suffixes"]) if has_binaries else ()
    made = [path for path in _paths(".", before) if path not in before and _is_wanted(path)]
    made = [path for path in made if not path.endswith(rebuilt)]
    if not order["attempts"] and not order["setup"]:
        made = []  # The user's own environment has had its install.
    for path in made:
        os.makedirs(os.path.dirname(os.path.join(directory, "made", path)), exist_ok=True)
        shutil.move(path, os.path.join(directory, "made", path))
    in_home = [path for path in _paths(home, set(_SHARED_DIRS)) if path not in _SHARED_DIRS]
    if len(made) > _MOST_KEPT:
        print(f"The build wrote over {_MOST_KEPT} files among the project's own.")
        sys.exit(1)
    subprocess.call(["chmod", "-R", "a+rX", directory], stderr=subprocess.DEVNULL)
    built = {
        "made": made,
        "home": in_home[:_MOST_KEPT],
        "has_binaries": has_binaries,
        "failed_command": failed_command,
    }
    print("\n" + json.dumps(built))


def _provide_uv(uv: str, work: str, env: dict[str, str]) -> None:
    """Puts uv on the PATH of `env`."""
    if not uv:  # The host's own is for another system.
        tools = os.path.join(work, "tools")
        _run([sys.executable, "-m", "pip", "install", "-q", "--target", tools, "uv"], env)
        uv = os.path.join(tools, "bin/uv")
    os.symlink(uv, os.path.join(work, "uv"))
    env["PATH"] = os.pathsep.join([work, env["PATH"]])


def _unpin_uv() -> None:
    """Removes `required-version` from this copy of the project, as uv has no way to ignore it."""
    for name in filter(os.path.isfile, ("pyproject.toml", "uv.toml")):
        text = Path(name).read_bytes()
        if _REQUIRED_VERSION.search(text):
            Path(name).write_bytes(_REQUIRED_VERSION.sub(b"", text))


def _new_venv(venv: str, env: dict[str, str]) -> dict[str, str]:
    """Makes a virtual environment, and returns the variables that activate it."""
    _run(["uv", "venv", "--quiet", "--no-project", "--python", sys.executable, venv], env)
    return {
        **env,
        "VIRTUAL_ENV": venv,
        "UV_PROJECT_ENVIRONMENT": venv,
        "UV_PYTHON": os.path.join(venv, "bin/python"),
        "PATH": os.pathsep.join([os.path.join(venv, "bin"), env["PATH"]]),
    }


def _install_packages(order: dict[str, Any], constraints: str, env: dict[str, str]) -> str:
    """Makes each attempt until one works, and returns the command that failed before it, if any."""
    failed_command = ""
    for attempt in order["attempts"]:
        try:
            for command in attempt["commands"]:
                _uv([constraints if w == "{constraints}" else w for w in command], order, env)
        except SystemExit:
            if attempt is order["attempts"][-1]:
                raise
            failed_command = shlex.join(["uv", *(w for w in command if "constraints" not in w)])
        else:
            _try_installing(attempt["further"], constraints, order, env)
            if attempt["unwanted"]:
                _run(["uv", "pip", "uninstall", "--quiet", *attempt["unwanted"]], env)
            break
    return failed_command


def _uv(words: list[str], order: dict[str, Any], env: dict[str, str]) -> None:
    _run(_uv_command(words, order), env)


def _uv_command(words: list[str], order: dict[str, Any]) -> list[str]:
    return ["uv", *words, *(["--no-index"] if order["no_index"] else [])]


def _try_installing(
    requirements: list[str], constraints: str, order: dict[str, Any], env: dict[str, str]
) -> None:
    """Installs as many as it can. A test that needs one of the others will say so."""
    install = _uv_command(["pip", "install", "--constraints", constraints], order)
    if requirements and subprocess.call([*install, *requirements], env=env):
        for requirement in requirements:
            subprocess.call([*install, requirement], env=env)


def _keep_extensions(order: dict[str, Any], env: dict[str, str], old: set[tuple[str, int]]) -> bool:
    """Stores the compiled extensions, and the tools to compile them again. False if there are none.

    The tools have an environment of their own, so that they cannot conflict with the tests'.
    """
    settings, home = dict(order["extensions"]), os.path.join(order["folder"], "extensions")
    script = _write(home, "extension_builder.py", settings.pop("script"))
    settings["variables"] = _version_variables()
    _write(home, "extensions.json", json.dumps(settings))
    env = _new_venv(os.path.join(home, "tools"), env)
    requirements = _write(home, "requirements.txt", "\n".join(settings["requires"]))
    install = ["pip", "install", "--no-sources", "--requirements", requirements]
    _uv(install, order, env)
    _run([env["UV_PYTHON"], "-I", script, "requirements"], env)  # The backend may want more.
    _uv(install, order, env)

    outputs = settings["current_binaries"] or [path for path, _ in _binaries() - old]
    if not outputs:  # Only an editable install compiles in place.
        before = set(_paths("."))
        _run([env["UV_PYTHON"], "-I", script, "compile"], env)
        outputs = [path for path, _ in _binaries() - old]
        outputs += [
            p for p in _paths(".") if p not in before and p.endswith(".py") and _is_wanted(p)
        ]
    outputs = list(filter(_is_wanted, outputs))
    for path in outputs:
        os.makedirs(os.path.dirname(os.path.join(home, "binaries", path)), exist_ok=True)
        shutil.copy(path, os.path.join(home, "binaries", path))
    return any(path.endswith(".so") for path in outputs)


def _binaries() -> set[tuple[str, int]]:
    """The shared libraries among the project's files, each with the time that it last changed."""
    paths = (path for path in _paths(".") if _SHARED_LIBRARY.search(path))
    return {(path, os.lstat(path).st_ctime_ns) for path in paths if _is_wanted(path)}


def _version_variables() -> dict[str, str]:
    """A version for projects that take theirs from a git tag, if there is no tag to be found."""
    if subprocess.run("git describe --tags", shell=True, capture_output=True).returncode == 0:
        return {}
    return dict.fromkeys(_VERSION_VARIABLES, "9999")


def _settings(order: dict[str, Any], work: str) -> dict[str, str]:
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
    if order["certificates"]:
        bundle = _write(work, "ca.pem", order["certificates"])
        env.update(dict.fromkeys(_CERTIFICATE_VARIABLES, bundle))
    if order["uv_settings"]:
        _write(work, "config/uv/uv.toml", order["uv_settings"])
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
    """Relative ones; if `entered` is given, only from within those folders."""
    directories = [""]
    for directory in directories:
        for entry in sorted(os.scandir(os.path.join(root, directory)), key=lambda each: each.name):
            path = os.path.join(directory, entry.name)
            if os.path.ismount(entry.path):
                continue
            yield path
            if entry.is_dir(follow_symlinks=False) and (entered is None or path in entered):
                directories.append(path)


def _is_wanted(path: str) -> bool:
    """False for a build's scratch files, and for a compiled module that would hide its source."""
    directory, name = os.path.split(path)
    if name.endswith(".so") and os.path.exists(os.path.join(directory, name.split(".")[0] + ".py")):
        return False
    parts = {name, path.split("/")[0]}
    return _BUILD_DIRS.isdisjoint(parts) and ".egg-info" not in name
