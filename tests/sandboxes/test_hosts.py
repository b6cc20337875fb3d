"""Hosts that differ from a plain Debian with Docker."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from repairer_sandboxes import docker
from repairer_sandboxes.environment import find_environment
from tests.conftest import skip_unless_in_ci
from tests.sandboxes.helpers import ROOT, open_pool, snippet
from tests.support.environments import make_venv


@pytest.mark.parametrize("kind", ["docker", "bubblewrap", "process"])
def test_the_environments_part_of_the_library_path_is_kept(kind, make_sandbox, tmp_path):
    python, libraries = make_venv(tmp_path / "venv"), tmp_path / "venv/lib"
    library = next(line for line in Path("/proc/self/maps").read_text().split() if "/libm." in line)
    shutil.copy(library, libraries / "libneeded.so")
    environ = {"LD_LIBRARY_PATH": f"/private/lib:{libraries}::."}
    host = find_environment(Path(ROOT), str(python), environ)
    code = "import ctypes, os; ctypes.CDLL('libneeded.so'); print(os.environ['LD_LIBRARY_PATH'])"
    with open_pool(make_sandbox(kind, host), {}) as pool:
        assert snippet(pool, code) == str(libraries)


@pytest.mark.parametrize("kind", ["docker", "bubblewrap"])
def test_debians_maven_and_java_start(kind, make_sandbox):
    if not os.path.exists("/etc/maven/m2.conf"):
        skip_unless_in_ci("Debian's Maven is not installed")
    # `validate` runs no plugin, so it needs no network.
    pom = """<project><modelVersion>4.0.0</modelVersion>
        <groupId>shop</groupId><artifactId>shop</artifactId><version>1</version></project>"""
    code = "import os; os.system('MAVEN_OPTS=-Xmx32m /usr/bin/mvn -B --offline validate')"
    with open_pool(make_sandbox(kind), {"pom.xml": pom}) as pool:
        assert "BUILD SUCCESS" in snippet(pool, code)
        assert "settings" not in snippet(pool, "import os; print(os.listdir('/etc/maven'))")


def test_bubblewrap_starts_on_a_python_without_memfd_create(make_sandbox, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with open_pool(make_sandbox("bubblewrap"), {}) as pool:
        assert snippet(pool, "import os, pwd; print(pwd.getpwuid(os.getuid())[0])") == "repairer"


def test_podman_is_not_asked_for_a_tmpfs_owner(make_sandbox, monkeypatch):
    monkeypatch.setattr(docker, "uses_podman", lambda client: True)
    sandbox = make_sandbox("docker")
    options = sandbox._host_config(tree_bytes=0)["tmpfs"].values()
    assert options and not any("uid=" in option for option in options)
    assert Path("/srv") in sandbox._root_owned_directories()


@pytest.mark.parametrize("has_own_files", [True, False])
def test_a_container_with_its_hosts_socket_knows_whether_the_daemon_sees_its_files(
    has_own_files, docker_client, needs_bubblewrap, tmp_path
):
    container = ["bwrap", "--dev-bind", "/", "/", "--unshare-uts", "--hostname", "devcontainer"]
    if has_own_files:
        container += ["--ro-bind", shutil.copy("/etc/ld.so.cache", tmp_path), "/etc/ld.so.cache"]
    code = "from repairer_sandboxes import docker; print(docker.machine().is_here)"
    answer = subprocess.check_output([*container, sys.executable, "-c", code], text=True)
    assert answer.strip() == str(not has_own_files)
