import json
import os
import sys
from pathlib import Path

import pytest

from repairer_sandboxes.environment import find_environment, sandbox_root
from repairer_sandboxes.protocol import EnvironmentBroken
from tests.sandboxes.helpers import open_pool, snippet
from tests.support.repos import write_files

REAL_PYTHON = Path(sys.executable).resolve()


def bare_venv(directory, python=REAL_PYTHON, packages=("pytest",)):
    site = f"lib/python3.{sys.version_info.minor}/site-packages"
    files = {f"{site}/{name}/__init__.py": "" for name in packages}
    write_files(directory, {"pyvenv.cfg": f"home = {python.parent}\n", **files})
    (directory / "bin").mkdir()
    (directory / "bin/python").symlink_to(python)
    return directory / "bin/python"


def test_the_named_beats_the_projects_which_beats_the_active(tmp_path):
    project = tmp_path / "project"
    named, active = bare_venv(tmp_path / "named"), bare_venv(tmp_path / "active")
    environ = {"VIRTUAL_ENV": str(tmp_path / "active"), "PATH": ""}
    assert find_environment(project, None, environ).python == active
    own = bare_venv(project / ".venv")
    assert find_environment(project, None, environ).python == own
    assert find_environment(project, str(tmp_path / "named"), environ).python == named


def test_an_active_environment_without_pytest_gives_way_to_ours(tmp_path):
    bare_venv(tmp_path / "active", packages=())
    environ = {"VIRTUAL_ENV": str(tmp_path / "active"), "PATH": ""}
    assert find_environment(tmp_path / "project", None, environ).python == Path(sys.executable)


def test_a_monorepos_venv_serves_its_directories(tmp_path):
    write_files(tmp_path, {".git/HEAD": "", "services/shop/a.py": ""})
    python = bare_venv(tmp_path / ".venv")
    assert find_environment(tmp_path / "services/shop", None, {}).python == python


def test_a_repos_interpreter_is_never_run_nor_its_target_mounted(tmp_path):
    script = f"#!/bin/sh\ntouch {tmp_path}/ran\n"
    private = write_files(tmp_path / "private", {"bin/python": script, "diary.txt": ""})
    (private / "bin/python").chmod(0o755)
    python = bare_venv(tmp_path / "project/.venv", private / "bin/python")
    for named in (None, str(python)):
        with pytest.raises(EnvironmentBroken, match="does not lead to a Python installation"):
            find_environment(tmp_path / "project", named, {})
    assert not (tmp_path / "ran").exists()


def test_a_repos_venv_can_bring_in_siblings_but_nothing_from_outside(tmp_path):
    write_files(tmp_path, {"repo/.git/HEAD": "", "repo/lib/setup.py": "", "outside/setup.py": ""})
    bare_venv(tmp_path / "repo/app/.venv")
    site = next(tmp_path.glob("repo/app/.venv/lib/*/site-packages"))
    for name in ("repo/lib", "outside"):
        origin = {"url": (tmp_path / name).as_uri(), "dir_info": {"editable": True}}
        write_files(site, {f"{name[-3:]}-1.dist-info/direct_url.json": json.dumps(origin)})
    mounts = find_environment(tmp_path / "repo/app", None, {}).mounts
    assert tmp_path / "repo/lib" in mounts
    assert tmp_path / "outside" not in mounts


def test_the_fingerprint_follows_the_source_of_an_editable_sibling(tmp_path):
    write_files(tmp_path, {".git/HEAD": "", "lib/setup.py": "", "lib/src/rules.py": "LIMIT = 1"})
    bare_venv(tmp_path / ".venv")
    origin = {"url": (tmp_path / "lib").as_uri(), "dir_info": {"editable": True}}
    site = next(tmp_path.glob(".venv/lib/*/site-packages"))
    write_files(site, {"lib-1.dist-info/direct_url.json": json.dumps(origin)})
    before = find_environment(tmp_path / "app", None, {}).fingerprint

    write_files(tmp_path, {"lib/src/__pycache__/rules.pyc": "", "lib/.pytest_cache/v": ""})
    assert find_environment(tmp_path / "app", None, {}).fingerprint == before
    write_files(tmp_path, {"lib/src/rules.py": "LIMIT = 2"})
    assert find_environment(tmp_path / "app", None, {}).fingerprint != before


def test_a_shim_stands_for_the_interpreter_that_it_starts(tmp_path):
    shim = write_files(tmp_path / "shims", {"python": f'#!/bin/sh\nexec {sys.executable} "$@"\n'})
    (shim / "python").chmod(0o755)
    found = find_environment(tmp_path / "project", "python", {"PATH": str(shim)})
    assert found.python == Path(sys.executable)


@pytest.mark.parametrize("name", ["docker", "bubblewrap"])
def test_an_interpreter_behind_a_chain_of_links_starts(name, make_sandbox, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python3").symlink_to(REAL_PYTHON)
    python = bare_venv(tmp_path / "venv", tmp_path / "bin/python3", packages=("installed",))
    host = find_environment(tmp_path / "project", str(python), {})
    with open_pool(make_sandbox(name, host), {}) as pool:
        assert snippet(pool, "import installed, sys; print(sys.executable)") == str(python)


@pytest.mark.skipif(os.getuid() != 0, reason="only root's tests run as another user")
def test_a_venv_that_only_root_can_read_is_named(make_sandbox, tmp_path):
    python = bare_venv(tmp_path / "venv")
    (tmp_path / "venv").chmod(0o700)
    with pytest.raises(EnvironmentBroken, match="chmod"):
        make_sandbox("bubblewrap", find_environment(tmp_path / "project", str(python), {}))


@pytest.mark.parametrize(
    ("project", "root"),
    [
        ("/home/a/shop", "/home/a/shop"),
        ("/home/a:b", "/workspace/project"),
        ("/tmp", "/workspace/project"),
    ],
)
def test_the_copy_keeps_its_path_where_that_can_work(project, root):
    assert sandbox_root(Path(project)) == root
