import os
import subprocess
import sys
import tarfile
import uuid
from pathlib import Path

import pytest

from repairer_sandboxes import docker
from repairer_sandboxes.docker import DockerSandbox
from tests.sandboxes.helpers import LIMITS, ROOT, open_pool, outcomes, run_suite, snippet
from tests.support.environments import site_packages


def container_of(pool, docker_client):
    identity = snippet(pool, "print(open('/proc/self/mountinfo').read())")
    ours = docker_client.containers.list(
        filters={"label": f"repairer={docker.owner()}"}, ignore_removed=True
    )
    (container,) = [container for container in ours if container.id in identity]
    return container


def test_a_container_is_labelled_walled_in_and_removed(make_sandbox, docker_client):
    with open_pool(make_sandbox("docker"), {}) as pool:
        container = container_of(pool, docker_client)
        walls = container.attrs["HostConfig"]
        assert (walls["NetworkMode"], walls["ReadonlyRootfs"], walls["CapDrop"]) == (
            "none",
            True,
            ["ALL"],
        )
        assert (walls["PidsLimit"], walls["Memory"]) == (LIMITS.processes, LIMITS.memory_bytes)
        assert not any(mount["RW"] for mount in container.attrs["Mounts"])
    assert not docker_client.containers.list(all=True, filters={"id": container.id})


def test_a_killed_container_is_replaced(make_sandbox, docker_client):
    with open_pool(make_sandbox("docker"), {"a.txt": "kept"}) as pool:
        container_of(pool, docker_client).kill()
        assert snippet(pool, "print(open('a.txt').read())") == "kept"


@pytest.fixture
def image(docker_client, lean_python, tmp_path):
    """This interpreter, its libraries and pytest, as an image: no registry is needed."""
    python, stdlib = Path(sys.executable).resolve(), Path(os.__file__).parent
    listing = subprocess.run(
        ["ldd", python, *stdlib.glob("lib-dynload/*.so")], capture_output=True, text=True
    )
    libraries = {word for word in listing.stdout.split() if word[0] == "/" and word[-1] != ":"}
    unneeded = ("site-packages", "test", "idlelib", "config-", "opt-", "ensurepip", "lib2to3")

    def needed(entry):
        name = Path(entry.name).name
        return None if name in unneeded or any(part in name for part in unneeded[3:5]) else entry

    with tarfile.open(tmp_path / "image.tar", "w", dereference=True) as tar:
        for path in (python, stdlib, *libraries):
            tar.add(path, filter=needed)
        tar.add(site_packages(lean_python.parents[1]), "opt/packages")
        link = tarfile.TarInfo("opt/bin/python3")
        link.type, link.linkname = tarfile.SYMTYPE, str(python)
        tar.addfile(link)
    name = f"repairer-test-{uuid.uuid4().hex[:8]}"
    changes = [
        "ENV PATH=/opt/bin",
        "ENV PYTHONPATH=/opt/packages",
        'ENTRYPOINT ["/no/such/program"]',
    ]
    docker_client.api.import_image_from_file(str(tmp_path / "image.tar"), name, changes=changes)
    yield name
    docker_client.api.remove_image(name, force=True)


def test_a_named_image_runs_the_tests_with_its_own_python(image):
    files = {"test_it.py": "import sys\ndef test_it(): assert sys.executable == '/opt/bin/python3'"}
    with open_pool(DockerSandbox.from_image(image, None, ROOT, LIMITS), files) as pool:
        assert outcomes(run_suite(pool)) == {"test_it": "passed"}


def test_the_projects_file_system_hides_nothing_of_an_image(image):
    code = "import os, pytest, tempfile; print(tempfile.gettempdir())"
    with open_pool(DockerSandbox.from_image(image, None, "/opt/work/shop", LIMITS), {}) as pool:
        assert snippet(pool, code) == "/opt/work/repairer-tmp"
