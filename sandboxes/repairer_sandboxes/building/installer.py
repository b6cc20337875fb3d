"""Runs in the building sandbox, on Python 3.8 or later, with the snapshot as its folder."""

from __future__ import annotations

import json
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

_CERTIFICATE_VARIABLES = (
    *("SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"),
    *("NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO"),
)
_SHARED_FOLDERS = (".cache", ".config", ".local", ".local/share")  # Tests write in these too.
_MOST_KEPT = 100


def install(order: dict[str, Any]) -> None:
    """Its last line of output lists what the build left in the project and in the home folder."""
    folder = order["folder"]
    work, home, venv = (os.path.join(folder, name) for name in ("work", "home", "venv"))
    for path in (work, home):
        os.makedirs(path, exist_ok=True)
    env = {**os.environ, **order["variables"], **_settings(order, work), "HOME": home}
    env.pop("PYTHONPATH", None)
    before = set(_paths("."))
    if order["commands"]:
        uv = order["uv"]
        if not uv:  # The host's own is for another system.
            tools = os.path.join(work, "tools")
            _run([sys.executable, "-m", "pip", "install", "-q", "--target", tools, "uv"], env)
            uv = os.path.join(tools, "bin/uv")
        _run([uv, "venv", "--quiet", "--no-project", "--python", sys.executable, venv], env)
        env["VIRTUAL_ENV"] = env["UV_PROJECT_ENVIRONMENT"] = venv
        env["UV_PYTHON"] = os.path.join(venv, "bin/python")
        env["PATH"] = os.pathsep.join([os.path.join(venv, "bin"), work, env["PATH"]])
        os.symlink(uv, os.path.join(work, "uv"))
        constraints = _write(work, "constraints.txt", order["constraints"])
        for command in order["commands"]:
            words = [constraints if word == "{constraints}" else word for word in command]
            _run([uv, *words, *["--no-index"] * order["no_index"]], env)
    for script in order["setup"]:
        _run(["/bin/sh", "-c", script], env)
    shutil.rmtree(work, ignore_errors=True)

    made = [path for path in _paths(".", before) if path not in before and _is_wanted(path)]
    for path in made:
        os.makedirs(os.path.dirname(os.path.join(folder, "made", path)), exist_ok=True)
        shutil.move(path, os.path.join(folder, "made", path))
    in_home = [path for path in _paths(home, set(_SHARED_FOLDERS)) if path not in _SHARED_FOLDERS]
    if len(made) > _MOST_KEPT:
        print(f"The build wrote over {_MOST_KEPT} files among the project's own.")
        sys.exit(1)
    subprocess.call(["chmod", "-R", "a+rX", folder], stderr=subprocess.DEVNULL)
    print("\n" + json.dumps({"made": made, "home": in_home[:_MOST_KEPT]}))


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
        # A snapshot has no tags to take a version from.
        "SETUPTOOLS_SCM_PRETEND_VERSION": "9999",
        "PDM_BUILD_SCM_VERSION": "9999",
    }
    if order["certificates"]:
        bundle = _write(work, "ca.pem", order["certificates"])
        env.update(dict.fromkeys(_CERTIFICATE_VARIABLES, bundle))
    if order["uv_settings"]:
        _write(work, "config/uv/uv.toml", order["uv_settings"])
        env["XDG_CONFIG_HOME"] = os.path.join(work, "config")
    return env


def _write(folder: str, name: str, text: str) -> str:
    path = os.path.join(folder, name)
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
    folders = [""]
    for folder in folders:
        for entry in sorted(os.scandir(os.path.join(root, folder)), key=lambda each: each.name):
            path = os.path.join(folder, entry.name)
            if os.path.ismount(entry.path):
                continue
            yield path
            if entry.is_dir(follow_symlinks=False) and (entered is None or path in entered):
                folders.append(path)


def _is_wanted(path: str) -> bool:
    name = os.path.basename(path)
    return name not in ("__pycache__", "build", "target", ".eggs") and ".egg-info" not in name
